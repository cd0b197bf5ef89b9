//! A warp's registers.
//!
//! A register of up to 32 bits is one row, and a wider one is several, low word first. The bits
//! above a narrow register's width are arbitrary, so whatever reads it cuts them off. A predicate
//! is a mask of lanes. Literals are rows of a table that all warps share.

use std::marker::PhantomData;

use crate::lanes::Row;

/// Names a row: a warp's own, or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

impl Slot {
    const CONSTANT: u32 = 1 << 31;
    /// The first constant of every program.
    pub const ZERO: Self = Self::constant(0);

    /// The row of every warp that holds its block's rank, as shared addresses have it.
    pub const RANK: Self = Self::own(0);

    pub const fn own(index: u32) -> Self {
        Self(index)
    }

    pub const fn constant(index: u32) -> Self {
        Self(index | Self::CONSTANT)
    }

    /// Its index among a warp's own rows, unless it is a constant.
    pub fn index(self) -> Option<u32> {
        (self.0 & Self::CONSTANT == 0).then_some(self.0)
    }
}

/// The rows of an operand of up to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    pub low: Slot,
    /// [`Slot::ZERO`] if the operand has one row.
    pub high: Slot,
}

impl Value {
    pub const ZERO: Self = Self::narrow(Slot::ZERO);

    pub const fn narrow(low: Slot) -> Self {
        let high = Slot::ZERO;
        Self { low, high }
    }

    pub fn is_wide(self) -> bool {
        self.high != Slot::ZERO
    }
}

/// Names a predicate, or its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predicate {
    index: u32,
    flip: u32,
}

impl Predicate {
    /// No instruction writes this one.
    pub const FALSE: Self = Self::new(0);
    pub const TRUE: Self = Self::FALSE.negated_if(true);
    /// The carry flag of `add.cc` and its kin.
    pub const CARRY: Self = Self::new(1);
    /// Takes results that nothing reads.
    pub const SINK: Self = Self::new(2);
    /// Two that hold a result from one step of an instruction to the next.
    pub const SCRATCH: [Self; 2] = [Self::new(3), Self::new(4)];
    /// How many come before those of the program.
    pub const RESERVED: u32 = 5;

    pub const fn new(index: u32) -> Self {
        Self { index, flip: 0 }
    }

    pub const fn index(self) -> u32 {
        self.index
    }

    pub const fn negated_if(self, negate: bool) -> Self {
        let flip = if negate { !self.flip } else { self.flip };
        Self { flip, ..self }
    }
}

/// A type that one lane of a register can be read or written as.
pub trait Lane: Copy + 'static {
    const ROWS: u32;

    fn from_bits(bits: u64) -> Self;
    fn to_bits(self) -> u64;
}

macro_rules! lanes {
    ($($ty:ty, $rows:literal, $from:expr, $to:expr;)*) => {$(
        impl Lane for $ty {
            const ROWS: u32 = $rows;

            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                $from(bits)
            }

            #[inline(always)]
            fn to_bits(self) -> u64 {
                $to(self)
            }
        }
    )*};
}

lanes! {
    (), 0, |_| (), |()| 0;
    u32, 1, |bits| bits as u32, u64::from;
    i32, 1, |bits| bits as i32, |n| u64::from(n as u32);
    f32, 1, |bits| f32::from_bits(bits as u32), |x: f32| u64::from(x.to_bits());
    u64, 2, |bits| bits, |n| n;
    i64, 2, |bits| bits as i64, |n| n as u64;
    f64, 2, f64::from_bits, f64::to_bits;
}

/// An operand's lanes, as values of type `T`.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    low: &'a Row,
    high: &'a Row,
    lane: PhantomData<T>,
}

impl<T: Lane> View<'_, T> {
    #[inline(always)]
    pub fn get(self, lane: usize) -> T {
        T::from_bits(u64::from(self.high[lane]) << 32 | u64::from(self.low[lane]))
    }
}

/// The registers of the warp that is running.
pub struct Registers<'a> {
    pub rows: &'a mut [Row],
    pub constants: &'a [Row],
    pub predicates: &'a mut [u32],
}

impl Registers<'_> {
    #[inline(always)]
    pub fn row(&self, slot: Slot) -> &Row {
        let is_own = slot.0 & Slot::CONSTANT == 0;
        let table = if is_own { &*self.rows } else { self.constants };
        &table[(slot.0 & !Slot::CONSTANT) as usize]
    }

    /// The row of a slot that is not a constant.
    #[inline(always)]
    pub fn row_mut(&mut self, slot: Slot) -> &mut Row {
        &mut self.rows[slot.0 as usize]
    }

    #[inline(always)]
    pub fn write(&mut self, slot: Slot, lanes: u32, words: &Row) {
        self.row_mut(slot).assign(lanes, words);
    }

    #[inline(always)]
    pub fn view<T: Lane>(&self, value: Value) -> View<'_, T> {
        let row = |slot, index| match T::ROWS > index {
            true => self.row(slot),
            false => &Row::ZERO,
        };
        View {
            low: row(value.low, 0),
            high: row(value.high, 1),
            lane: PhantomData,
        }
    }

    pub fn get(&self, value: Value, lane: usize) -> u64 {
        self.view(value).get(lane)
    }

    /// Writes as many of `bits` as `value` has rows for.
    pub fn set(&mut self, value: Value, lane: usize, bits: u64) {
        self.row_mut(value.low)[lane] = bits as u32;
        if value.is_wide() {
            self.row_mut(value.high)[lane] = (bits >> 32) as u32;
        }
    }

    /// The lanes in which `predicate` holds.
    #[inline(always)]
    pub fn test(&self, predicate: Predicate) -> u32 {
        self.predicates[predicate.index as usize] ^ predicate.flip
    }

    #[inline(always)]
    pub fn write_predicate(&mut self, predicate: Predicate, lanes: u32, holds: u32) {
        let mask = &mut self.predicates[predicate.index as usize];
        *mask = *mask & !lanes | holds & lanes;
    }
}
