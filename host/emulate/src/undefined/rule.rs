//! What each instruction does with undefined values. `decode::undefined` makes these.

use std::sync::OnceLock;

use super::Sink;
use super::detour::Detour;
use super::formula::Formula;
use super::marks::{Bank, Cell, Mark, Marks};
use super::matrix::MatrixRule;
use crate::registers::{Predicate, Registers};

/// A register or a predicate of up to 64 bits, or the low bits of one.
#[derive(Clone, Copy)]
pub struct Register {
    pub first: Cell,
    pub width: u32,
}

impl Register {
    #[inline]
    pub fn cells(self) -> impl Iterator<Item = Cell> {
        (0..self.width.div_ceil(32)).map(move |word| self.first.bank.cell(self.first.index + word))
    }
}

/// A source of an instruction.
#[derive(Clone, Copy)]
pub enum Input {
    Register(Register),
    /// `!p`
    Negated(Register),
    /// A number, or anything else that is always defined.
    Literal(u64),
}

impl Input {
    pub fn register(self) -> Option<Register> {
        match self {
            Self::Register(register) | Self::Negated(register) => Some(register),
            Self::Literal(_) => None,
        }
    }

    #[inline]
    pub fn mark(self, marks: &Marks, lane: usize) -> Mark {
        (self.register()).map_or_else(Mark::default, |register| marks.of(register, lane))
    }

    /// The bits above its width are arbitrary.
    #[inline]
    pub fn value(self, regs: &Registers, lane: usize) -> u64 {
        let word = |cell: Cell| match cell.bank {
            Bank::Predicates => regs.test(Predicate::new(cell.index)) >> lane & 1,
            Bank::Rows | Bank::Local => regs.rows[cell.index as usize][lane],
        };
        let bits = |register: Register| {
            let words = register.cells().zip([0, 32]);
            words.fold(0, |bits, (cell, up)| bits | u64::from(word(cell)) << up)
        };
        match self {
            Self::Register(register) => bits(register),
            Self::Negated(register) => bits(register) ^ 1,
            Self::Literal(number) => number,
        }
    }
}

/// One result of an instruction.
pub struct Assignment {
    pub to: Register,
    pub inputs: Vec<Input>,
    pub formula: Formula,
}

/// The registers that a load, a store or an atomic moves, in the order of their bytes. One of 128
/// bits counts as two.
#[derive(Default)]
pub struct Elements {
    pub registers: Vec<Option<Register>>,
    /// The size of each in memory.
    pub bytes: u32,
    pub is_signed: bool,
}

/// What an instruction does beside using its addresses.
pub enum Effect {
    /// Its results, if it has any, are always defined.
    None,
    Compute(Vec<Assignment>),
    Load(Elements),
    Store(Elements),
    Atomic(Box<AtomicRule>),
    /// A `cp.async`, whose source is not read if `reads` is zero.
    SmallCopy {
        source: Option<Register>,
        reads: Input,
    },
    Matrix(Box<MatrixRule>),
    /// A call of `vprintf`, `malloc` or `free`, which use all that they load.
    Builtin,
    /// Its marks move when its lanes have met, or when they enter or leave a function.
    Later,
}

/// An `atom` or a `red`.
pub struct AtomicRule {
    pub update: grace_ir::Update,
    pub results: Elements,
    /// The last is the value that an exchange stores.
    pub operands: Vec<Vec<Input>>,
}

/// How far an instruction reaches, for a [detour](super::detour).
#[derive(Clone, Copy)]
pub enum Reach {
    /// It computes, or branches.
    Registers,
    /// It is a plain load of local, constant or read-only memory, or of a parameter.
    Load,
    /// It may write its thread's frame: a store there, or a call within the math library.
    Frame,
    Beyond,
}

/// The rule of one instruction.
pub struct Rule {
    /// The function's id, and the instruction's position in [its order](crate::program::Routine::lifetimes).
    pub function: u32,
    pub position: u32,
    pub guard: Option<Register>,
    /// Whether it only writes registers, so that an undefined guard is no more than a select.
    pub is_selectable: bool,
    /// Whether it is an `ld`, `st`, `atom` or `red`.
    pub is_access: bool,
    /// Whether it seems to load half of eight bytes that are copied together.
    pub loads_upper_word: bool,
    /// The sources that must be defined.
    pub uses: Vec<(Register, Sink)>,
    pub results: Vec<Register>,
    pub effect: Effect,
    pub reach: Reach,
    /// Whether it names a table or an inner function of the math library.
    pub names_math_library: bool,
    /// For a branch. It is looked for when the guard is first undefined.
    pub detour: OnceLock<Option<Box<Detour>>>,
}
