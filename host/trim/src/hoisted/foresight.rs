//! Tells, before a barrier, which threads will not use a value after it.
//!
//! That is known only where it follows from an *invariant* predicate: one that is computed from the
//! thread's indices and the kernel's parameters alone, such as `threadIdx.x == 0`.

use std::collections::BTreeSet;

use grace_ir::flow::Node;
use grace_ir::{Control, Dataflow, Operation, Operator, control, describe, written};
use grace_ptx::{Base, Guard, Instruction, Operand, Reg, Space, Type};
use rustc_hash::FxHashSet;

use super::body::{Body, Gate, is_logic};
use super::spread::Spread;
use crate::code::Code;
use crate::registers::Registers;

/// The longest chain of instructions through which a predicate is followed.
const MAX_STEPS: u32 = 6;
/// The most predicates that are tried.
const MAX_PREDICATES: usize = 8;

/// Invariant conditions, each of which holds in every thread that uses what `carrier` has at `node`.
pub fn conditions(
    body: &Body<'_>,
    spread: &Spread,
    node: Node,
    carrier: Reg,
) -> Option<Vec<Guard>> {
    let mut tested = BTreeSet::new();
    let is_used =
        |assumed, tested: &mut _| may_be_used(body, spread, (node, carrier), assumed, tested);
    is_used(None, &mut tested)?;
    let mut invariants = BTreeSet::new();
    for predicate in tested {
        find_invariants(body.registers, predicate, MAX_STEPS, &mut invariants);
    }
    let mut conditions = Vec::new();
    for reg in invariants.into_iter().take(MAX_PREDICATES) {
        for value in [false, true] {
            if !is_used(Some((reg, value)), &mut BTreeSet::new())? {
                conditions.push(Guard {
                    reg,
                    negated: value,
                });
                break;
            }
        }
    }
    Some(conditions)
}

/// Computes an invariant register anew, since its own definition may not have run yet.
pub fn recompute(code: &mut Code<'_>, registers: &Registers<'_>, reg: Reg) -> Reg {
    let definition = registers.definition(reg).expect("it is invariant");
    let mut sources = definition.sources().to_vec();
    for source in &mut sources {
        if let Operand::Reg(source) = source {
            *source = recompute(code, registers, *source);
        }
    }
    let result = code.register(code.type_of(reg));
    sources.insert(0, result.into());
    code.push(None, definition.opcode.clone(), sources);
    result
}

/// Whether a thread in which a predicate has the `assumed` value may use what a carrier has after a
/// statement. The predicates of the guards and gates on the way are added to `tested`.
fn may_be_used(
    body: &Body<'_>,
    spread: &Spread,
    (start, carrier): (Node, Reg),
    assumed: Option<(Reg, bool)>,
    tested: &mut BTreeSet<Reg>,
) -> Option<bool> {
    let mut holds = |condition: Option<Guard>| {
        let Some(Guard { reg, negated }) = condition else {
            return Some(true);
        };
        tested.insert(reg);
        Some(value_of(body.registers, reg, assumed?, MAX_STEPS)? != negated)
    };
    let (mut open, mut seen, mut is_used) =
        (vec![(start + 1, carrier)], FxHashSet::default(), false);
    while let Some((node, reg)) = open.pop() {
        body.spend()?;
        let (mut next, mut carriers) = (body.graph.successors(node).to_vec(), vec![reg]);
        if let Some(instruction) = body.instruction(node) {
            let runs = holds(instruction.guard);
            let decides = instruction.guard.is_some_and(|guard| guard.reg == reg);
            is_used |= spread.uses.contains(&(node, reg)) && (decides || runs != Some(false));
            match runs {
                Some(false) => next = vec![node + 1],
                Some(true) if next.len() == 2 && control(instruction) != Some(Control::Switch) => {
                    next.retain(|&next| next != node + 1);
                }
                _ => {}
            }
            carriers.retain(|&reg| !body.overwrites(node, reg));
            for (source, gate) in spread.passed_by(body, node) {
                let is_closed =
                    matches!(gate, Some(Gate::Holds(gate)) if holds(Some(gate)) == Some(false));
                if source == reg && runs != Some(false) && !is_closed {
                    carriers.extend(written(instruction));
                }
            }
        }
        let live = spread.live_after.get(&node).copied().unwrap_or(0);
        for reg in carriers
            .into_iter()
            .filter(|&reg| live & spread.bit(reg) != 0)
        {
            open.extend(
                next.iter()
                    .map(|&next| (next, reg))
                    .filter(|&state| seen.insert(state)),
            );
        }
    }
    Some(is_used)
}

/// The value of a predicate, if it follows from the one that is assumed.
fn value_of(registers: &Registers<'_>, reg: Reg, assumed: (Reg, bool), steps: u32) -> Option<bool> {
    if reg == assumed.0 {
        return Some(assumed.1);
    }
    let (definition, steps) = (registers.definition(reg)?, steps.checked_sub(1)?);
    let source = |index: usize| match definition.sources().get(index)? {
        Operand::Reg(source) => value_of(registers, *source, assumed, steps),
        _ => None,
    };
    // One side settles `and` if it is false, and `or` if it is true.
    let settled_by = |value| match [source(0), source(1)] {
        sides if sides.contains(&Some(value)) => Some(value),
        [Some(_), Some(_)] => Some(!value),
        _ => None,
    };
    let operation = Operation::of(definition)?;
    match (operation.operator, operation.ty) {
        (Operator::Not, Type::Pred) => source(0).map(|value| !value),
        (Operator::And, Type::Pred) => settled_by(false),
        (Operator::Or, Type::Pred) => settled_by(true),
        _ => agrees(definition, registers.definition(assumed.0)?).map(|same| same == assumed.1),
    }
}

/// Whether two comparisons of the same integers always give the same answer, or always opposite ones.
fn agrees(a: &Instruction, b: &Instruction) -> Option<bool> {
    let [first, second] = [a, b].map(|setp| {
        let operation =
            Operation::of(setp).filter(|op| op.is_integer() && setp.sources().len() == 2)?;
        let Operator::Setp(relation) = operation.operator else {
            return None;
        };
        Some((relation?, operation.ty))
    });
    let ((first, ty), (second, other)) = (first?, second?);
    let is_opposite = first == second.negated();
    let is_comparable = ty == other && a.sources() == b.sources();
    (is_comparable && (first == second || is_opposite)).then_some(!is_opposite)
}

/// Adds a predicate if it is invariant, and otherwise the invariant ones that it is made of.
fn find_invariants(registers: &Registers<'_>, reg: Reg, steps: u32, found: &mut BTreeSet<Reg>) {
    if is_invariant(registers, reg, MAX_STEPS) {
        found.insert(reg);
    } else if let Some(definition) = registers.definition(reg)
        && is_logic(definition)
        && steps > 0
    {
        for source in definition.sources() {
            source.visit_registers(&mut |reg| find_invariants(registers, reg, steps - 1, found));
        }
    }
}

fn is_invariant(registers: &Registers<'_>, reg: Reg, steps: u32) -> bool {
    const INDICES: [&str; 5] = ["%tid.", "%ntid.", "%ctaid.", "%nctaid.", "%laneid"];
    let Some(definition) = registers.definition(reg).filter(|_| steps > 0) else {
        return false;
    };
    let (function, description) = (registers.function, describe(definition));
    let reads_param = (description.access())
        .is_some_and(|access| !access.writes() && access.space == Some(Space::Param));
    let is_fixed = |source: &Operand| match source {
        Operand::Reg(source) => is_invariant(registers, *source, steps - 1),
        Operand::Immediate(_) => true,
        Operand::Special(name) => INDICES.iter().any(|index| name.starts_with(index)),
        Operand::Address(address) => {
            let mut names = function.params.iter().map(|param| param.name.clone());
            function.is_entry && names.any(|name| address.base == Base::Symbol(name))
        }
        _ => false,
    };
    (description.is_pure() || reads_param) && definition.sources().iter().all(is_fixed)
}
