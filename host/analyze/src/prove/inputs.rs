//! The values of a launch that a proof may rest on, and a record of those that it does.
//!
//! The analysis learns of the grid and of the arguments only through [`Inputs::read`]. So its
//! result holds for every launch, of the same block and shared memory, that agrees with the record.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// Something that may differ between two launches of a kernel with the same block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    /// The number of blocks along an axis.
    Grid(usize),
    /// A parameter, or a field of one.
    Param { index: u16, offset: u64, bits: u8 },
}

/// What an input is in one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Number(u64),
    /// The address of some buffer.
    Address,
}

/// The inputs of one launch.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    pub grid: [u32; 3],
    /// As [`super::plan`] takes them.
    pub params: &'a [Option<&'a [u8]>],
}

impl Given<'_> {
    /// The value of an input, if it is known.
    pub fn value(&self, input: Input) -> Option<Value> {
        let (index, offset, bits) = match input {
            Input::Grid(axis) => return Some(Value::Number(self.grid[axis].into())),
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

/// The values that a proof rests on.
pub type Assumptions = BTreeMap<Input, Value>;

/// What one analysis is told.
pub struct Inputs<'a> {
    given: Given<'a>,
    /// The inputs whose numbers it is not told, so that its proof holds for any.
    is_withheld: &'a dyn Fn(Input) -> bool,
    assumed: RefCell<Assumptions>,
}

impl<'a> Inputs<'a> {
    pub fn new(given: Given<'a>, is_withheld: &'a dyn Fn(Input) -> bool) -> Self {
        Self {
            given,
            is_withheld,
            assumed: RefCell::default(),
        }
    }

    /// The value of an input, on which the proof then rests. With `None` it must hold for any.
    pub fn read(&self, input: Input) -> Option<Value> {
        let value = self.given.value(input)?;
        let is_told = value == Value::Address || !(self.is_withheld)(input);
        is_told.then(|| *self.assumed.borrow_mut().entry(input).or_insert(value))
    }

    /// The number of blocks along an axis, on the same terms.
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
