//! Finds the rows and predicates that an instruction's operands stand for.

use grace_ptx::{Immediate, Operand, Reg, Space, Type};

use super::instruction::malformed;
use super::symbols::{Symbol, literal};
use super::{Decoded, Decoder, Refusal, SCRATCH_ROWS};
use crate::lanes::Row;
use crate::program::Home;
use crate::registers::{Predicate, Slot, Value};
use crate::space::function_address;

/// How the size of a register must compare with that of the instruction's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Exact,
    /// `ld`, `st` and `cvt` may use a wider register.
    AtLeast,
}

impl<'a> Decoder<'a, '_> {
    pub fn operand(&mut self) -> Decoded<&'a Operand> {
        (self.operands.split_off_first()).ok_or_else(|| malformed("has too few operands"))
    }

    /// The next operand, as a result.
    pub fn destination(&mut self, ty: Type) -> Decoded<Value> {
        let operand = self.operand()?;
        self.written(operand, ty, Fit::Exact)
    }

    /// The next operand, as an input.
    pub fn source(&mut self, ty: Type) -> Decoded<Value> {
        let operand = self.operand()?;
        self.read(operand, ty, Fit::Exact)
    }

    /// The next operand as an input, if there is one.
    pub fn optional(&mut self, ty: Type) -> Decoded<Option<Value>> {
        (!self.operands.is_empty())
            .then(|| self.source(ty))
            .transpose()
    }

    /// The next operand, which must be an integer.
    pub fn number(&mut self) -> Decoded<i64> {
        match *self.operand()? {
            Operand::Immediate(Immediate::Int(n)) => Ok(n),
            _ => Err(malformed("needs a number")),
        }
    }

    /// The next operand, as a predicate that is written.
    pub fn flag(&mut self) -> Decoded<Predicate> {
        let operand = self.operand()?;
        self.written_predicate(operand)
    }

    /// The next operand, as a predicate that is read.
    pub fn condition(&mut self) -> Decoded<Predicate> {
        match *self.operand()? {
            Operand::Reg(reg) => self.predicate_register(reg),
            Operand::Not(reg) => Ok(self.predicate_register(reg)?.negated_if(true)),
            Operand::Immediate(n) => Ok(Predicate::FALSE.negated_if(n.bits(Type::Pred) != 0)),
            Operand::Special(ref name) if &**name == "%is_explicit_cluster" => {
                let kernel = &self.builder.module.functions[self.builder.program.entry];
                Ok(Predicate::FALSE.negated_if(kernel.directive("reqnctapercluster").is_some()))
            }
            Operand::Special(ref name) => Err(Refusal::Unsupported(format!("`{name}`"))),
            _ => Err(malformed("needs a predicate")),
        }
    }

    /// The next operand, as two results of which the second is optional: `d|p`.
    pub fn pair(&mut self) -> Decoded<(&'a Operand, Predicate)> {
        match self.operand()? {
            Operand::Pair(first, second) => Ok((first, self.written_predicate(second)?)),
            only => Ok((only, Predicate::SINK)),
        }
    }

    pub fn written_predicate(&self, operand: &Operand) -> Decoded<Predicate> {
        match *operand {
            Operand::Reg(reg) => self.predicate_register(reg),
            Operand::Sink => Ok(Predicate::SINK),
            _ => Err(malformed("needs a predicate for its result")),
        }
    }

    pub fn predicate_register(&self, reg: Reg) -> Decoded<Predicate> {
        match self.scope.registers[reg.index()].home {
            Home::Predicate(predicate) => Ok(predicate),
            _ => Err(malformed("has a register where a predicate belongs")),
        }
    }

    pub fn register_type(&self, reg: Reg) -> Type {
        self.scope.function.registers[reg.index()]
    }

    /// All rows of a register that is used as a `ty`.
    pub fn register(&self, reg: Reg, ty: Type, fit: Fit) -> Decoded<Vec<Slot>> {
        let declared = self.register_type(reg);
        let (has, needs) = (declared.bytes(), ty.bytes());
        match &self.scope.registers[reg.index()].home {
            Home::Rows(rows) if has == needs || (has > needs && fit == Fit::AtLeast) => {
                Ok(rows.clone().map(Slot::own).collect())
            }
            _ => Err(malformed(format!(
                "has a .{} register where a .{} belongs",
                declared.name(),
                ty.name()
            ))),
        }
    }

    /// The rows that a result goes to: all of its register's.
    pub fn written_rows(&mut self, operand: &Operand, ty: Type, fit: Fit) -> Decoded<Vec<Slot>> {
        match operand.elements() {
            [Operand::Reg(reg)] => self.register(*reg, ty, fit),
            [Operand::Sink] => self.scratch_words(ty.bytes().div_ceil(4) as usize),
            _ => Err(malformed("needs a register for its result")),
        }
    }

    /// The rows of an input: as many as `ty` has.
    pub fn read_rows(&mut self, operand: &Operand, ty: Type, fit: Fit) -> Decoded<Vec<Slot>> {
        let rows = |value: Value| vec![value.low, value.high];
        let mut rows = match operand.elements() {
            [Operand::Reg(reg)] => self.register(*reg, ty, fit)?,
            [Operand::Immediate(number)] => rows(self.constant(literal(*number, ty))),
            [Operand::Special(name)] => rows(self.special(name)?),
            [Operand::Symbol(name, offset)] => rows(self.address_of(name, *offset)?),
            _ => return Err(malformed("needs a register or a number")),
        };
        rows.resize(ty.bytes().div_ceil(4) as usize, Slot::ZERO);
        Ok(rows)
    }

    pub fn written(&mut self, operand: &Operand, ty: Type, fit: Fit) -> Decoded<Value> {
        value(&self.written_rows(operand, ty, fit)?)
    }

    pub fn read(&mut self, operand: &Operand, ty: Type, fit: Fit) -> Decoded<Value> {
        value(&self.read_rows(operand, ty, fit)?)
    }

    pub fn constant(&mut self, bits: u64) -> Value {
        Value {
            low: self.builder.constant(Row::splat(bits as u32)),
            high: self.builder.constant(Row::splat((bits >> 32) as u32)),
        }
    }

    /// Rows that last until the end of this instruction.
    pub fn scratch_words(&mut self, count: usize) -> Decoded<Vec<Slot>> {
        let first = self.scratch_rows + 1;
        self.scratch_rows += count as u32;
        match self.scratch_rows <= SCRATCH_ROWS {
            true => Ok((first..=self.scratch_rows).map(Slot::own).collect()),
            false => Err(self.unsupported()),
        }
    }

    /// Rows for a `ty` that last until the end of this instruction.
    pub fn scratch(&mut self, ty: Type) -> Decoded<Value> {
        self.written(&Operand::Sink, ty, Fit::Exact)
    }

    pub fn symbol(&self, name: &str) -> Decoded<Symbol> {
        let found = self.builder.symbols.find(Some(self.scope.id), name);
        found.ok_or_else(|| Refusal::Unsupported(format!("a use of the external `{name}`")))
    }

    /// The address of a variable in its own space, or of a function.
    fn address_of(&mut self, name: &str, offset: i64) -> Decoded<Value> {
        let (base, start) = match self.symbol(name)? {
            Symbol::Fixed(space, address) => (self.origin_of(space), address),
            Symbol::Function(id) => (Value::ZERO, function_address(id.index())),
            Symbol::Frame { offset, .. } => (Value::narrow(self.scope.frame.base), offset.into()),
        };
        let distance = self.constant(start.wrapping_add_signed(offset));
        if base == Value::ZERO {
            return Ok(distance);
        }
        let address = self.scratch(Type::U64)?;
        self.add(address, base, distance);
        Ok(address)
    }

    /// What a block adds to the fixed addresses of a space.
    pub fn origin_of(&self, space: Space) -> Value {
        match space {
            Space::Shared if self.builder.program.cluster_size() > 1 => Value::narrow(Slot::RANK),
            _ => Value::ZERO,
        }
    }
}

/// One or two rows as a value.
pub fn value(rows: &[Slot]) -> Decoded<Value> {
    match *rows {
        [low] => Ok(Value::narrow(low)),
        [low, high] => Ok(Value { low, high }),
        _ => Err(malformed("cannot use a 128-bit register")),
    }
}
