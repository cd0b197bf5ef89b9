//! Finds which of a kernel's arguments and variables each address may derive from.
//!
//! The answer is only a forecast, which the run checks. It takes a value that is multiplied or
//! shifted up for an index, and not for a pointer.

use grace_ir::{Dataflow, Description, Operation, Operator, describe};
use grace_ptx::{Base, Function, FunctionId, Instruction, Module, Name, Operand, Reg, Space, Type};
use rustc_hash::FxHashMap;

/// Something that may hold a pointer when the kernel starts.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Source {
    /// Eight bytes of a parameter, by its index and their offset.
    Word(usize, usize),
    /// A variable's own address.
    Variable(Name),
}

/// A set of [`Source`]s, by their indices, and of two other origins.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Origin(u128);

impl Origin {
    /// It may point anywhere.
    pub const UNKNOWN: Self = Self(1 << 127);
    /// It is the address of something that is not in global memory.
    const ELSEWHERE: Self = Self(1 << 126);
    const MAX_SOURCES: usize = 126;

    fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_unknown(self) -> bool {
        self.0 & Self::UNKNOWN.0 != 0
    }

    pub fn is_elsewhere(self) -> bool {
        self.0 & Self::ELSEWHERE.0 != 0
    }

    pub fn sources(self) -> impl Iterator<Item = usize> {
        let mut left = self.0 % (1 << Self::MAX_SOURCES);
        std::iter::from_fn(move || {
            let index = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(index)
        })
    }
}

/// The origins of one function's registers.
pub(super) struct Origins<'m> {
    module: &'m Module,
    function: &'m Function,
    registers: Vec<Origin>,
    /// The instruction that writes each register, if just one does.
    definitions: FxHashMap<Reg, Option<&'m Instruction>>,
}

impl<'m> Origins<'m> {
    /// `sources` gets those that it lacks.
    pub fn of(module: &'m Module, id: FunctionId, sources: &mut Vec<Source>) -> Self {
        let function = module.function(id);
        let mut origins = Self {
            module,
            function,
            registers: vec![Origin::default(); function.registers.len()],
            definitions: FxHashMap::default(),
        };
        let is_wide = |reg: Reg| matches!(function.registers[reg.index()].bytes(), 8..);
        let mut writes = Vec::new();
        for (_, instruction) in function.instructions() {
            let mut position = 0;
            instruction.visit_written(&mut |reg| {
                if is_wide(reg) && function.registers[reg.index()] != Type::F64 {
                    writes.push((reg, position, instruction));
                    let definition = origins.definitions.entry(reg);
                    definition
                        .and_modify(|only| *only = None)
                        .or_insert(Some(instruction));
                }
                position += 1;
            });
        }
        for reg in function.params.iter().filter_map(|param| param.register) {
            origins.registers[reg.index()] = Origin::UNKNOWN;
        }
        let mut flows = Vec::new();
        for (reg, position, instruction) in writes {
            let own = origins.written_by(instruction, position, sources, &mut |from| {
                flows.push((from, reg));
            });
            origins.registers[reg.index()] = origins.registers[reg.index()].or(own);
        }
        origins.spread(&flows);
        origins
    }

    /// Lets each register's origin flow to the other of each pair, until nothing changes.
    fn spread(&mut self, flows: &[(Reg, Reg)]) {
        let mut users = vec![Vec::new(); self.registers.len()];
        flows
            .iter()
            .for_each(|(from, to)| users[from.index()].push(to.index()));
        let mut pending = Vec::from_iter(flows.iter().rev().map(|(from, _)| from.index()));
        while let Some(from) = pending.pop() {
            for &to in &users[from] {
                let joined = self.registers[to].or(self.registers[from]);
                if std::mem::replace(&mut self.registers[to], joined) != joined {
                    pending.push(to);
                }
            }
        }
    }

    /// What an instruction itself gives its result at `position`. It calls `flows` with each
    /// register whose origin that result has too.
    fn written_by(
        &self,
        instruction: &Instruction,
        position: usize,
        sources: &mut Vec<Source>,
        flows: &mut impl FnMut(Reg),
    ) -> Origin {
        let description = describe(instruction);
        if description.is_load() {
            let word = instruction.address().and_then(|address| {
                let (param, offset) = self.param_at(&address.base)?;
                Some((param, offset + address.offset + 8 * position as i64))
            });
            return word.map_or(Origin::UNKNOWN, |word| number_of_word(word, sources));
        } else if !matches!(description, Description::Compute(_)) {
            return Origin::UNKNOWN;
        }
        let operands = instruction.sources();
        let operands = match Operation::of(instruction).map(|operation| operation.operator) {
            Some(Operator::Mul | Operator::Shl) => &[],
            Some(Operator::Mad) => operands.get(2..).unwrap_or_default(),
            _ => operands,
        };
        let of_operand = |operand: &Operand| {
            if let Operand::Symbol(name, _) = operand {
                return self.of_symbol(name, sources);
            }
            operand.visit_registers(flows);
            match matches!(operand, Operand::Vector(_)) {
                true => Origin::UNKNOWN,
                false => Origin::default(),
            }
        };
        operands
            .iter()
            .map(of_operand)
            .fold(Origin::default(), Origin::or)
    }

    fn of_symbol(&self, name: &Name, sources: &mut Vec<Source>) -> Origin {
        let mut variables = self.function.variables().chain(&self.module.variables);
        match variables.find(|variable| variable.name == *name) {
            Some(variable) if matches!(variable.space, Space::Global | Space::Const) => {
                number(Source::Variable(name.clone()), sources)
            }
            _ => Origin::ELSEWHERE,
        }
    }

    /// The kernel's parameter that a base points into, and how far.
    fn param_at(&self, base: &Base) -> Option<(usize, i64)> {
        let mut operand = match base {
            Base::Reg(reg) => &Operand::Reg(*reg),
            Base::Symbol(name) => &Operand::Symbol(name.clone(), 0),
            Base::Absolute => return None,
        };
        let mut offset = 0_i64;
        for _ in 0..16 {
            if let Operand::Symbol(name, more) = operand {
                let mut params = self.function.params.iter();
                let param = params.position(|param| param.name == *name);
                return param
                    .filter(|_| self.function.is_entry)
                    .zip(offset.checked_add(*more));
            }
            let Operand::Reg(reg) = operand else {
                return None;
            };
            let definition = (*self.definitions.get(reg)?)?;
            operand = match (Operation::of(definition)?.operator, definition.sources()) {
                (Operator::Mov | Operator::Cvta, [from]) => from,
                (Operator::Add, [from, Operand::Immediate(more)]) => {
                    offset = offset.checked_add(more.bits(Type::S64).cast_signed())?;
                    from
                }
                _ => return None,
            };
        }
        None
    }

    /// The origin of the memory that an operand addresses. A tensor map stands for its tensor.
    pub fn of_memory(&self, operand: &Operand, sources: &mut Vec<Source>) -> Origin {
        if let Some(address) = operand.address() {
            return match &address.base {
                Base::Reg(reg) => self.registers[reg.index()],
                Base::Symbol(name) => self.of_symbol(name, sources),
                Base::Absolute => Origin::UNKNOWN,
            };
        }
        let map = match operand {
            Operand::Indexed(parts) if let Some(Operand::Reg(reg)) = parts.first() => {
                self.param_at(&Base::Reg(*reg))
            }
            _ => None,
        };
        // The emulator's tensor maps start with their tensor's address.
        map.map_or(Origin::UNKNOWN, |word| number_of_word(word, sources))
    }
}

fn number_of_word((param, byte): (usize, i64), sources: &mut Vec<Source>) -> Origin {
    usize::try_from(byte).map_or(Origin::UNKNOWN, |byte| {
        number(Source::Word(param, byte), sources)
    })
}

fn number(source: Source, sources: &mut Vec<Source>) -> Origin {
    let index = sources.iter().position(|other| *other == source);
    match index.unwrap_or(sources.len()) {
        Origin::MAX_SOURCES.. => Origin::UNKNOWN,
        index => {
            sources.extend((index == sources.len()).then_some(source));
            Origin(1 << index)
        }
    }
}
