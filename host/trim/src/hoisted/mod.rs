//! Makes a hoisted load an access only for the threads that use its value.
//!
//! A compiler hoists only a load that cannot fault: one at a fixed place in a shared or global
//! variable of known size. Any other load is made wherever the source makes it.
//!
//! The load stays, as a *fetch* that no stage takes for an access. Each register that may carry its
//! value gets a predicate, its *mark*, which says whether it does so now. Where a marked value is
//! used, a guarded load of the same bytes is the access. Only synchronisation orders one thread's
//! accesses against another's, so the verdict is the same as long as none lies between the two.
//! Before any that would, a value that may still be used counts as used.
//!
//! ```text
//! ld.shared.f32 %f1, [best];         ld.shared.f32 %f1, [best];      // the fetch
//! selp.f32 %f2, %f1, %f0, %p1;       selp.f32 %f2, %f1, %f0, %p1;
//!                                    @%p1 ld.shared.b32 %r9, [best]; // the access
//! st.global.f32 [%rd1], %f2;         st.global.f32 [%rd1], %f2;
//! ```

mod body;
mod conflicts;
mod foresight;
mod spread;

use std::cell::LazyCell;

use grace_ir::flow::{Graph, Node};
use grace_ir::{
    Cache, Computation, Dataflow, Description, Operation, Operator, Variant, describe, written,
};
use grace_ptx::{
    Address, Base, Function, Guard, Instruction, Module, Name, Operand, Reg, Space, Type,
};
use rustc_hash::FxHashMap;

use self::body::{Body, Gate};
use self::conflicts::Conflicts;
use self::spread::{Access, Spread};
use crate::code::{Code, Edits, bit_type, when};
use crate::registers::Registers;
use crate::widened::Load;

/// How many instructions may lie between a variable's name and an address that is taken for fixed.
const ADDRESS_STEPS: u32 = 4;

/// A load that a compiler may have hoisted.
struct Candidate<'a> {
    node: Node,
    load: Load<'a>,
    variable: &'a Name,
    offset: i64,
}

pub fn guard(module: &Module, function: &Function) -> Edits {
    let mut edits = Edits::new(function);
    let registers = Registers::new(module, function);
    let mut candidates = candidates(&registers);
    if candidates.is_empty() {
        return edits;
    }
    let graph = Graph::new(function);
    let conflicts = Conflicts::new(&registers, &graph);
    let written = LazyCell::new(|| conflicts::written_globals(&registers));
    candidates.retain(|candidate| match candidate.is_global() {
        // No barrier keeps another block's write away.
        true => written.contains(&candidate.variable),
        false => {
            (conflicts.as_ref()).is_none_or(|it| it.may_race(candidate.node, candidate.variable))
        }
    });
    let body = Body::new(&registers, graph, candidates.iter().map(|found| found.node));
    for candidate in &candidates {
        let spread = |element: &Operand| match *element {
            Operand::Reg(reg) => Spread::new(&body, candidate.node, reg),
            _ => None,
        };
        let spreads: Vec<_> = candidate.load.elements.iter().map(spread).collect();
        if spreads.iter().all(Option::is_none) {
            continue;
        }
        for (element, spread) in (0..).zip(&spreads) {
            match spread {
                Some(spread) => candidate.follow(&mut edits, element, spread, &body),
                None => {
                    let mut code = edits.before(candidate.node, candidate.load.instruction);
                    candidate.access(&mut code, element, None);
                }
            }
        }
        let fetch = Instruction {
            is_fetch: true,
            ..candidate.load.instruction.clone()
        };
        edits.replace(candidate.node, Some(fetch));
    }
    edits
}

fn candidates<'a>(registers: &Registers<'a>) -> Vec<Candidate<'a>> {
    let variables = registers
        .variables()
        .filter(|v| matches!(v.space, Space::Shared | Space::Global));
    let variables: FxHashMap<&Name, _> = variables
        .map(|variable| (&variable.name, variable))
        .collect();
    let candidate = |(node, instruction): (Node, &'a Instruction)| {
        let load = Load::new(instruction).filter(|_| instruction.guard.is_none())?;
        describe(instruction)
            .access()
            .filter(|access| access.cache != Cache::ReadOnly)?;
        let (variable, offset, is_generic) = match &load.address.base {
            Base::Symbol(name) => (name, 0, load.space.is_none()),
            Base::Reg(reg) => fixed_address(registers, *reg, ADDRESS_STEPS)?,
            Base::Absolute => return None,
        };
        let offset = offset.checked_add(load.address.offset)?;
        let (start, size) = (u64::try_from(offset).ok()?, u64::from(load.size()));
        let declared = variables.get(variable)?;
        let cannot_fault = load.space == (!is_generic).then_some(declared.space)
            && (declared.space == Space::Shared || !is_generic)
            && start + size <= declared.size()
            && (start | u64::from(declared.alignment())).is_multiple_of(size);
        cannot_fault.then_some(Candidate {
            node,
            load,
            variable,
            offset,
        })
    };
    let instructions = registers.function.instructions();
    instructions.filter_map(candidate).collect()
}

/// The variable and the offset that a register always points to, and whether it is a generic address.
fn fixed_address<'a>(
    registers: &Registers<'a>,
    reg: Reg,
    steps: u32,
) -> Option<(&'a Name, i64, bool)> {
    let (definition, steps) = (registers.definition(reg)?, steps.checked_sub(1)?);
    let (name, offset, is_generic) = match definition.sources().first()? {
        Operand::Symbol(name, offset) => (name, *offset, false),
        Operand::Reg(source) => fixed_address(registers, *source, steps)?,
        _ => return None,
    };
    let to_generic = Description::Compute(Computation::ConvertAddress {
        space: Space::Shared,
        to_generic: true,
    });
    let operation = Operation::of(definition).filter(|op| op.is_integer() && op.ty.bytes() >= 4)?;
    let (is_plain, types) = (
        operation.variant == Variant::Plain,
        (operation.ty, operation.source_ty),
    );
    match operation.operator {
        Operator::Mov if is_plain => Some((name, offset, is_generic)),
        Operator::Cvt if is_plain && !is_generic && types == (Type::U64, Type::U32) => {
            Some((name, offset, false))
        }
        Operator::Cvta
            if !is_generic && types.0 == Type::U64 && describe(definition) == to_generic =>
        {
            Some((name, offset, true))
        }
        Operator::Add if is_plain => {
            let added = registers.constant(definition.sources().get(1)?)?;
            Some((name, offset.checked_add(added as i64)?, is_generic))
        }
        _ => None,
    }
}

fn is_open(code: &mut Code<'_>, gate: Gate) -> Guard {
    match gate {
        Gate::Holds(condition) => condition,
        Gate::NonZero(reg) => {
            let opcode = format!("setp.ne.b{}", 8 * code.type_of(reg).bytes());
            when(code.compute(Type::Pred, &opcode, &[reg.into(), Operand::int(0)]))
        }
    }
}

impl Candidate<'_> {
    fn is_global(&self) -> bool {
        self.load.space == Some(Space::Global)
    }

    /// Accesses the bytes of one element.
    fn access(&self, code: &mut Code<'_>, element: u32, guard: Option<Guard>) {
        let size = self.load.ty.bytes();
        let address = Address {
            base: Base::Symbol(self.variable.clone()),
            offset: self.offset + i64::from(element * size),
        };
        let scratch = code.register(bit_type(size.max(2)));
        let space = if self.is_global() { "global" } else { "shared" };
        let opcode = format!("ld.{space}.b{}", 8 * size);
        code.push(
            guard,
            &*opcode,
            vec![scratch.into(), Operand::Address(address)],
        );
    }

    /// Writes the code that keeps the marks of one element, and that accesses it where it is used.
    fn follow(&self, edits: &mut Edits, element: u32, spread: &Spread, body: &Body<'_>) {
        let origin = self.load.instruction;
        let marks = spread.carriers.iter();
        let marks: FxHashMap<Reg, Reg> = marks
            .map(|&reg| (reg, edits.register(Type::Pred)))
            .collect();
        let set = |code: &mut Code<'_>, guard, reg: Reg, value: Operand| {
            code.push(guard, "mov.pred", vec![marks[&reg].into(), value]);
        };
        for &reg in spread.carriers.iter().filter(|&&reg| !body.is_local(reg)) {
            set(&mut edits.at_entry(origin), None, reg, Operand::int(0));
        }
        for access in &spread.accesses {
            let Access { node, carrier, .. } = *access;
            let mut code = edits.before(body.outside_call(node), origin);
            let foreseen = access.foreseen.iter().map(|condition| Guard {
                reg: foresight::recompute(&mut code, body.registers, condition.reg),
                ..*condition
            });
            let conditions: Vec<_> = foreseen.chain(access.guard).collect();
            let is_used = code.all(marks[&carrier], conditions);
            self.access(&mut code, element, Some(when(is_used)));
            set(&mut code, access.guard, carrier, Operand::int(0));
        }
        for node in spread.writers(body) {
            let instruction = body.registers.at(node);
            let mut code = edits.before(body.outside_call(node), origin);
            let mut is_marked = None;
            for (source, gate) in spread.passed_by(body, node) {
                let is_open = gate.map(|gate| is_open(&mut code, gate));
                let term = code.all(marks[&source], is_open);
                is_marked = Some(is_marked.map_or(term, |others: Reg| {
                    code.compute(Type::Pred, "or.pred", &[others.into(), term.into()])
                }));
            }
            for reg in written(instruction) {
                let is_loaded = node == self.node && reg == spread.carriers[0];
                if marks.contains_key(&reg) {
                    let value = is_marked.map_or(Operand::int(is_loaded), Operand::Reg);
                    set(&mut code, instruction.guard, reg, value);
                }
            }
        }
    }
}
