//! The values of a launch that a proof may rest on, and a record of those that it does.
//!
//! The analysis learns of the grid, the arguments and memory only through [`Inputs`]. So its
//! result holds for every launch, of the same block and shared memory, that agrees with the record.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// Something that may differ between two launches of a kernel with the same block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// The number of blocks along an axis.
    Grid(usize),
    /// A parameter, or a field of one.
    Param {
        /// Which parameter.
        index: u16,
        /// Bytes from its start.
        offset: u64,
        /// The width.
        bits: u8,
    },
    /// Something that only the proofs of pipelines read.
    Argument(Query),
    /// Something that they read only if the arguments do not suffice.
    Memory(Look),
}

/// A look at a program's device memory just before a launch. The kernel may yet find other contents
/// there, so a run must check each word that a proof rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Look {
    /// The very address that is in a parameter, so many bytes from its start.
    Pointer(u16, u32),
    /// 1 if the work before the launch has ended, so that the words are worth reading.
    IsSettled,
    /// 1 if an allocation holds this address.
    IsAllocated(u64),
    /// So many bits at this address.
    Word(u64, u8),
}

/// A question about the arguments of a launch, which whoever makes the launch answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    /// Which parameter.
    pub index: u16,
    /// Bytes from its start.
    pub offset: u32,
    /// What is asked of that place.
    pub subject: Asked,
}

/// See [`Query::subject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asked {
    /// The field of so many bits, which may be an address.
    Field(u8),
    /// The box of the tensor map that lies there, as a number. Its low half is the size in bytes,
    /// and its high half is zero unless the rows are padded.
    Box,
    /// The same for the map that lies so many bytes beyond the address that is stored there.
    BoxBehind(i64),
    /// Whether the address that is stored there, and the one at this parameter and offset, lie in two
    /// allocations. The answer is 1 if they do, and none otherwise.
    IsApartFrom(u16, u32),
    /// How many bytes the first of those lies beyond the second, modulo 2⁶⁴, if one allocation has both.
    Beyond(u16, u32),
}

/// What an input is in one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// Its bits.
    Number(u64),
    /// The address of some buffer.
    Address,
}

/// The inputs of one launch.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// As [`super::plan`] takes them.
    pub params: &'a [Option<&'a [u8]>],
    /// Answers a query, if it can.
    pub answer: &'a (dyn Fn(Query) -> Option<Value> + Sync),
    /// Takes a look, if it can.
    pub look: &'a (dyn Fn(Look) -> Option<u64> + Sync),
}

impl Given<'_> {
    /// The value of an input, if it is known.
    pub fn value(&self, input: Input) -> Option<Value> {
        let (index, offset, bits) = match input {
            Input::Grid(axis) => return Some(Value::Number(self.grid[axis].into())),
            Input::Argument(query) => return (self.answer)(query),
            Input::Memory(look) => return (self.look)(look).map(Value::Number),
            Input::Param {
                index,
                offset,
                bits,
            } => (index, offset, bits),
        };
        let Some(bytes) = *self.params.get(usize::from(index))? else {
            return (offset == 0 && bits == 64).then_some(Value::Address);
        };
        let bytes = bytes.get(usize::try_from(offset).ok()?..)?;
        let bytes = bytes.get(..usize::from(bits.div_ceil(8)))?;
        let number = (bytes.iter()).rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Some(Value::Number(number))
    }
}

/// The values that a proof rests on. A box that was not known counts too, since a launch whose box
/// is known deserves another attempt.
pub type Assumptions = BTreeMap<Input, Option<Value>>;

/// What one analysis is told.
pub struct Inputs<'a> {
    given: Given<'a>,
    /// The inputs whose numbers it is not told, so that its proof holds for any.
    is_withheld: &'a dyn Fn(Input) -> bool,
    assumed: RefCell<Assumptions>,
}

impl<'a> Inputs<'a> {
    /// The inputs of the `given` launch, but for those that are withheld.
    pub fn new(given: Given<'a>, is_withheld: &'a dyn Fn(Input) -> bool) -> Self {
        Self {
            given,
            is_withheld,
            assumed: RefCell::default(),
        }
    }

    /// The value of an input, on which the proof then rests. With `None` it must hold for any.
    pub fn read(&self, input: Input) -> Option<Value> {
        // Only numbers keep changing, so nothing else is withheld.
        let is_steady = matches!(input, Input::Argument(query) if !matches!(query.subject, Asked::Field(_) | Asked::Beyond(..)));
        let value = self.given.value(input);
        let is_told =
            is_steady || value.is_some_and(|v| v == Value::Address || !(self.is_withheld)(input));
        is_told.then(|| *self.assumed.borrow_mut().entry(input).or_insert(value))?
    }

    /// What a look shows. That it shows nothing is recorded too, since another launch may do better.
    pub fn look(&self, look: Look) -> Option<u64> {
        let input = Some(Input::Memory(look)).filter(|&input| !(self.is_withheld)(input))?;
        let mut assumed = self.assumed.borrow_mut();
        match (*assumed
            .entry(input)
            .or_insert_with(|| self.given.value(input)))?
        {
            Value::Number(number) => Some(number),
            Value::Address => None,
        }
    }

    /// Takes back every look, since the result has come to rest on none.
    pub fn forget_looks(&self) {
        (self.assumed.borrow_mut()).retain(|input, _| !matches!(input, Input::Memory(_)));
    }

    /// The number of blocks along an axis, on the terms of [`Inputs::read`].
    pub fn blocks(&self, axis: usize) -> Option<u32> {
        match self.read(Input::Grid(axis))? {
            Value::Number(blocks) => blocks.try_into().ok(),
            Value::Address => None,
        }
    }

    /// Every value that has been read.
    pub fn into_assumptions(self) -> Assumptions {
        self.assumed.into_inner()
    }
}
