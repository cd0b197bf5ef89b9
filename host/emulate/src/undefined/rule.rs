//! What each instruction does with undefined values. `decode::undefined` makes these.

use std::sync::OnceLock;

use grace_ptx::Space;

use super::Sink;
use super::detour::Detour;
use super::formula::Formula;
use super::marks::{Bank, Cell, Mark, Marks};
use super::matrix::MatrixRule;
use crate::execute::access::Access;
use crate::registers::{Predicate, Registers, Value};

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
pub enum Reach {
    /// It computes, or branches.
    Registers,
    Load(Box<Load>),
    /// It stores to local memory, in an optimised build.
    Stack(Option<Box<Access>>),
    /// It is a debug build's store, which may be to what an optimised build has in a register.
    Variable(Option<Box<Access>>),
    /// It may write its thread's frame in another way: as a store of a parameter, or a call within
    /// the math library.
    Frame,
    Beyond,
}

/// A plain load that may be of shared, local, constant or read-only memory, or of a parameter.
pub struct Load {
    /// `None` if the instruction has yet to work out its address.
    pub access: Option<Access>,
    pub space: Option<Space>,
    /// Whether the math library makes loads of this kind.
    pub suits_math_library: bool,
}

/// What the result of a computation is made of, for its [span](super::spans).
#[derive(Clone, Copy)]
pub enum Sources {
    /// The values of its inputs.
    Inputs,
    /// The same, for a comparison that holds if its formula's does not.
    Opposite,
    /// It is a shared variable's address, or one that `cvta` gives: a base plus an offset.
    Address(Value, u64),
    /// Something whose value no input has, such as a special register.
    Other,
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
    pub sources: Sources,
    pub reach: Reach,
    /// Whether it names or reads a table, or names an inner function of the math library.
    pub names_math_library: bool,
    /// Whether it loads from the table with which that reduces a large angle.
    pub starts_reduction: bool,
    /// For a branch. It is looked for when the guard is first undefined.
    pub detour: OnceLock<Option<Box<Detour>>>,
}

impl Rule {
    /// Its computation, if that has one result.
    pub fn only_assignment(&self) -> Option<&Assignment> {
        let Effect::Compute(all) = &self.effect else {
            return None;
        };
        all.first().filter(|_| all.len() == 1)
    }

    /// Whether it is anything but a computation that mixes all its bits, as those of floats do.
    pub fn may_keep_spans(&self) -> bool {
        matches!(self.sources, Sources::Address(..))
            || (self.only_assignment()).is_none_or(|it| !matches!(it.formula, Formula::Mix))
    }

    pub fn load(&self) -> Option<&Load> {
        match &self.reach {
            Reach::Load(load) => Some(load),
            Reach::Registers
            | Reach::Stack(_)
            | Reach::Variable(_)
            | Reach::Frame
            | Reach::Beyond => None,
        }
    }
}
