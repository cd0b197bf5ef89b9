//! Makes each instruction's [`Rule`] for undefined values, from its description and its operands.

mod arithmetic;
mod matrix;
pub mod reductions;

use std::sync::OnceLock;

use grace_ir::{
    self as ir, AccessKind, AsyncCopy, Cache, Collective, Control, Dataflow, Description,
    DeviceFunction, Operation, Operator, Relation, Semantics, Tcgen05,
};
use grace_ptx::{Instruction, Operand, Reg, Space, Statement, Type};

use super::Decoder;
use super::instruction::width;
use super::symbols::Symbol;
use crate::program::Home;
use crate::undefined::Sink;
use crate::undefined::marks::Bank;
use crate::undefined::math_library::is_math_library;
use crate::undefined::rule::{
    AtomicRule, Effect, Elements, Input, Load, Reach, Register, Rule, Sources,
};

impl Decoder<'_, '_> {
    /// The instruction must have been decoded, so that its operands are known to fit it.
    #[warn(clippy::wildcard_enum_match_arm)]
    pub fn rule(&mut self, description: Description<'_>) -> Rule {
        let instruction = self.instruction;
        let sources = instruction.sources();
        let is_address =
            |operand: &&Operand| matches!(operand, Operand::Address(_) | Operand::Indexed(_));
        let addresses = || self.uses(sources.iter().filter(is_address), Sink::Address);
        let (uses, effect) = match description {
            Description::Compute(computation) => {
                (Vec::new(), Effect::Compute(self.assignments(computation)))
            }
            Description::Access(access) => (addresses(), self.access_effect(access)),
            Description::Copy(AsyncCopy::Small { has_policy, .. }) => {
                let size = sources
                    .get(3)
                    .filter(|_| sources.len() > 3 + usize::from(has_policy));
                let effect = Effect::SmallCopy {
                    source: self.registers(&sources[1..2]).pop(),
                    reads: size.map_or(Input::Literal(1), |size| self.bytes_read(size)),
                };
                (
                    self.uses(sources[..1].iter().chain(size), Sink::Address),
                    effect,
                )
            }
            Description::Copy(AsyncCopy::Store { bytes, .. }) => {
                let values = sources[1].elements();
                let each = bytes.unwrap_or(4) / values.len() as u32;
                (
                    addresses(),
                    Effect::Store(self.elements_of(values, each, false)),
                )
            }
            Description::Copy(
                AsyncCopy::Bulk(_) | AsyncCopy::Arrive { .. } | AsyncCopy::Cancel { .. },
            )
            | Description::Fill(_)
            | Description::TensorMap(_)
            | Description::Stack(_) => (self.uses(sources, Sink::Address), Effect::None),
            Description::Texture(texture) => {
                let others = sources.iter().filter(|operand| !is_address(operand));
                let sink = if texture.writes() {
                    Sink::Global
                } else {
                    Sink::Address
                };
                (
                    [addresses(), self.uses(others, sink)].concat(),
                    self.texture_effect(),
                )
            }
            Description::Mbarrier(_) => {
                let others = sources.iter().filter(|operand| !is_address(operand));
                (
                    [addresses(), self.uses(others, Sink::Branch)].concat(),
                    Effect::None,
                )
            }
            // The instructions themselves move the marks of tensor memory.
            Description::Tcgen05(Tcgen05::Access(_)) => (addresses(), Effect::None),
            Description::Tcgen05(_) => (self.uses(sources, Sink::Address), Effect::None),
            Description::Barrier(_) | Description::Control(_) => {
                (self.uses(sources, Sink::Branch), Effect::None)
            }
            Description::Collective(Collective::ActiveMask) => (Vec::new(), Effect::None),
            Description::Collective(_) => {
                let mask = sources.last().filter(|_| instruction.opcode.has("sync"));
                (self.uses(mask, Sink::Branch), Effect::Later)
            }
            Description::Call => self.call_rule(),
            Description::Matrix(matrix) => self.matrix_rule(matrix),
            Description::Fence(_)
            | Description::Group(..)
            | Description::Hint(_)
            | Description::Unknown(_) => (Vec::new(), Effect::None),
        };
        let starts_reduction = description
            .access()
            .is_some_and(|it| it.kind == AccessKind::Load)
            && self.scope.table_pointers.are_read_by(instruction);
        let names_math_library = starts_reduction
            || (instruction.operands.iter()).any(
                |operand| matches!(operand, Operand::Symbol(name, _) if is_math_library(name)),
            );
        Rule {
            reach: self.reach(description, names_math_library),
            names_math_library,
            starts_reduction,
            sources: self.sources_of_result(),
            detour: OnceLock::new(),
            function: self.scope.id.0,
            position: self.scope.positions[self.place.statement as usize],
            guard: (instruction.guard).and_then(|guard| self.parts_of(guard.reg).next()),
            is_selectable: matches!(effect, Effect::Compute(_) | Effect::Load(_)),
            is_access: description.access().is_some(),
            loads_upper_word: self.loads_upper_word(),
            uses,
            results: self.registers(instruction.results()),
            effect,
        }
    }

    fn sources_of_result(&self) -> Sources {
        let is_input = |operand: &Operand| {
            matches!(
                operand,
                Operand::Reg(_) | Operand::Not(_) | Operand::Immediate(_)
            )
        };
        let sources = self.instruction.sources();
        if self.scope.tags.contains_key(&self.place.statement) {
            return Sources::Other;
        }
        if let [Operand::Symbol(name, offset)] = sources
            && self.instruction.opcode.name() == "mov"
            && let Ok(Symbol::Fixed(Space::Shared, address)) = self.symbol(name)
        {
            let base = self.origin_of(Space::Shared);
            return Sources::Address(base, address.wrapping_add_signed(*offset));
        }
        let is_opposite = Operation::of(self.instruction).is_some_and(|it| {
            matches!(
                it.operator,
                Operator::Setp(Some(Relation::Ne | Relation::Ge | Relation::Gt))
            )
        });
        match self.shifted {
            Some((base, distance)) => Sources::Address(base, distance),
            None if !sources.iter().all(is_input) => Sources::Other,
            None if is_opposite => Sources::Opposite,
            None => Sources::Inputs,
        }
    }

    fn reach(&self, description: Description<'_>, names_math_library: bool) -> Reach {
        if matches!(
            description,
            Description::Compute(_) | Description::Control(Control::Branch)
        ) {
            return Reach::Registers;
        }
        if matches!(description, Description::Call) && names_math_library {
            return Reach::Frame;
        }
        let Some(access) = description
            .access()
            .filter(|it| it.semantics == Semantics::Weak)
        else {
            return Reach::Beyond;
        };
        // A debug build does not say which accesses these are. But it does not inline the library,
        // so a detour that names that has no code of the user's.
        let is_debug = self.builder.module.is_debug();
        let is_own = is_debug || matches!(access.space, Some(Space::Local | Space::Param));
        let is_constant = access.space == Some(Space::Const) || access.cache == Cache::ReadOnly;
        match access.kind {
            AccessKind::Load if is_own || is_constant || access.space != Some(Space::Global) => {
                Reach::Load(Box::new(Load {
                    access: self.direct_access,
                    space: access.space,
                    suits_math_library: is_own || is_constant,
                }))
            }
            AccessKind::Store if !is_debug && access.space == Some(Space::Local) => {
                Reach::Stack(self.direct_access.map(Box::new))
            }
            AccessKind::Store if is_debug && matches!(access.space, None | Some(Space::Local)) => {
                Reach::Variable(self.direct_access.map(Box::new))
            }
            AccessKind::Store if is_own => Reach::Frame,
            AccessKind::Load | AccessKind::Store | AccessKind::Atom(_) | AccessKind::Red(_) => {
                Reach::Beyond
            }
        }
    }

    fn access_effect(&self, access: ir::Access) -> Effect {
        let (instruction, ty) = (self.instruction, access.ty.unwrap_or(Type::B32));
        let elements = |operand: Option<&Operand>| {
            self.elements_of(
                operand.map_or(&[], Operand::elements),
                ty.bytes(),
                ty.is_signed(),
            )
        };
        let values = &instruction.sources()[1..];
        match access.kind {
            AccessKind::Load => Effect::Load(elements(instruction.destination())),
            AccessKind::Store => Effect::Store(elements(values.first())),
            AccessKind::Atom(update) | AccessKind::Red(update) => {
                let given = &values[..1 + usize::from(update == ir::Update::CompareAndSwap)];
                let inputs = |operand: &Operand| self.chunks(operand.elements(), width(ty));
                Effect::Atomic(Box::new(AtomicRule {
                    update,
                    results: elements(instruction.destination()),
                    operands: given.iter().map(inputs).collect(),
                }))
            }
        }
    }

    fn texture_effect(&self) -> Effect {
        let results = match self.instruction.destination() {
            Some(Operand::Pair(results, _)) => results.elements(),
            Some(results) => results.elements(),
            None => return Effect::None,
        };
        let bytes = self
            .instruction
            .opcode
            .types()
            .next()
            .map_or(4, Type::bytes);
        Effect::Load(self.elements_of(results, bytes, false))
    }

    /// Whether it loads the upper word of eight bytes, just before or after a load of a lower
    /// one. That is how a debug build copies a structure.
    fn loads_upper_word(&self) -> bool {
        let (function, statement) = (self.scope.function, self.place.statement);
        let offset = |other: &Instruction| {
            let is_alike = other.opcode.name() == "ld" && other.opcode == self.instruction.opcode;
            Some(
                other
                    .operands
                    .get(1)
                    .filter(|_| is_alike)?
                    .address()?
                    .offset
                    % 8,
            )
        };
        let (before, rest) = function.body.split_at(statement as usize);
        let neighbours = [
            before.iter().rev().find_map(Statement::instruction),
            rest[1..].iter().find_map(Statement::instruction),
        ];
        offset(self.instruction) == Some(4)
            && (neighbours.into_iter().flatten()).any(|other| offset(other) == Some(0))
    }

    /// What is not zero if a `cp.async` reads, given its size or its predicate that says not to.
    fn bytes_read(&self, operand: &Operand) -> Input {
        match self.input(operand, 32) {
            Input::Register(register) if register.width == 1 => Input::Negated(register),
            Input::Negated(register) => Input::Register(register),
            size => size,
        }
    }

    fn call_rule(&self) -> (Vec<(Register, Sink)>, Effect) {
        let Some(call) = self.instruction.call() else {
            return (Vec::new(), Effect::None);
        };
        let Operand::Symbol(name, _) = call.callee else {
            return (self.uses([call.callee], Sink::Branch), Effect::Later);
        };
        match self.builder.symbols.function(name) {
            Some(id) if self.builder.module.function(id).is_defined => (Vec::new(), Effect::Later),
            // It copies whole structures, with their padding.
            _ if DeviceFunction::from_symbol(name).is_some() => (Vec::new(), Effect::None),
            _ => (self.uses(call.arguments, Sink::Call), Effect::Builtin),
        }
    }

    fn uses<'o>(
        &self,
        operands: impl IntoIterator<Item = &'o Operand>,
        sink: Sink,
    ) -> Vec<(Register, Sink)> {
        let registers = self.registers(operands).into_iter();
        registers.map(|register| (register, sink)).collect()
    }

    /// All that these operands name.
    fn registers<'o>(&self, operands: impl IntoIterator<Item = &'o Operand>) -> Vec<Register> {
        let mut registers = Vec::new();
        for operand in operands {
            operand.visit_registers(&mut |reg| registers.extend(self.parts_of(reg)));
        }
        registers
    }

    /// A register, or its two halves if it has 128 bits.
    fn parts_of(&self, reg: Reg) -> impl Iterator<Item = Register> + use<> {
        let (first, bits) = match &self.scope.registers[reg.index()].home {
            Home::Predicate(predicate) => (predicate.cell(), 1),
            Home::Rows(rows) => (Bank::Rows.cell(rows.start), width(self.register_type(reg))),
            Home::Nowhere => (Bank::Rows.cell(0), 0),
        };
        (0..bits.div_ceil(64)).map(move |half| Register {
            first: first.bank.cell(first.index + 2 * half),
            width: bits.min(64),
        })
    }

    /// The low `width` bits of an operand, of which there are at most 64.
    fn input(&self, operand: &Operand, width: u32) -> Input {
        let cut = |reg| {
            self.parts_of(reg).next().map(|register| Register {
                width: register.width.min(width),
                ..register
            })
        };
        let found = match *operand {
            Operand::Reg(reg) | Operand::Selected { reg, .. } => cut(reg).map(Input::Register),
            Operand::Not(reg) => cut(reg).map(Input::Negated),
            Operand::Vector(ref parts) if parts.len() == 1 => Some(self.input(&parts[0], width)),
            Operand::Immediate(number) => {
                let ty = if width > 32 { Type::B64 } else { Type::B32 };
                Some(Input::Literal(match width {
                    1 => (number.bits(ty) != 0).into(),
                    _ => number.bits(ty),
                }))
            }
            _ => None,
        };
        found.unwrap_or(Input::Literal(0))
    }

    /// Operands of `width` bits each, with those of 128 bits as their halves.
    fn chunks(&self, operands: &[Operand], width: u32) -> Vec<Input> {
        let mut chunks = Vec::new();
        for operand in operands {
            match *operand {
                Operand::Reg(reg) if width > 64 => {
                    chunks.extend(self.parts_of(reg).map(Input::Register))
                }
                _ if width > 64 => chunks.extend([self.input(operand, 64), Input::Literal(0)]),
                _ => chunks.push(self.input(operand, width)),
            }
        }
        chunks
    }

    fn elements_of(&self, operands: &[Operand], bytes: u32, is_signed: bool) -> Elements {
        let whole = self.chunks(operands, (bytes * 8).max(64));
        Elements {
            registers: whole.into_iter().map(Input::register).collect(),
            bytes: bytes.min(8),
            is_signed,
        }
    }
}
