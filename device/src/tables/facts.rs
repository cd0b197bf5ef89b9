//! What the host tells the device of the races that it has found, so that they are not sent again.

use super::{Entry, fold};

/// The most facts that one workspace is told. Races beyond those are sent every time.
pub const FACTS: usize = 1 << 13;

/// A write and an access that race, by the numbers of their probes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair {
    /// The probe that writes.
    pub writer: u32,
    /// The other probe.
    pub other: u32,
    /// Which of the other probe's sites, counted from its lowest address.
    pub member: u32,
}

/// Something that the host has found.
///
/// ```text
/// 63       34     33        32     31      16 15       0
/// |  member  | in warp | harmful |  writer  |  other   |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fact(pub u64);

impl Fact {
    /// The pair races within a warp, or else between warps. With `harmful` it is also an error;
    /// without, it may be only two stores of one value.
    #[inline(always)]
    pub const fn race(pair: Pair, in_warp: bool, harmful: bool) -> Self {
        let probes = pair.writer << 16 | pair.other;
        let rest = pair.member << 2 | (in_warp as u32) << 1 | harmful as u32;
        Self((rest as u64) << 32 | probes as u64)
    }

    /// Every race that this probe's reads could be part of is known, within warps and between them.
    #[inline(always)]
    pub const fn exhausted(reader: u32) -> Self {
        Self(reader as u64)
    }

    /// The probe that this says is exhausted, if it does. No writer has the number 0.
    #[inline(always)]
    pub const fn exhausted_reader(self) -> Option<u32> {
        if self.0 < Entry::PROBES as u64 {
            Some(self.0 as u32)
        } else {
            None
        }
    }

    /// Its key in a set, which no other fact has. It is never 0.
    #[inline(always)]
    pub const fn key(self) -> u64 {
        fold(0, self.0)
    }
}
