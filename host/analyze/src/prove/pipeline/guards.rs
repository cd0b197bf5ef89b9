//! What a proof takes loads of global memory to give, and a run must therefore check.

use std::collections::BTreeMap;
use std::ops::Range;

use grace_ir::Dataflow;
use grace_ptx::{Module, Operand, Place};

use crate::prove::domain::{ones, sign_extend};

/// All that a run of a proved pipeline must check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guards {
    /// In order of place.
    pub loads: Vec<Guard>,
    /// What they must give.
    pub expected: Expected,
}

/// See [`Guards::expected`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Expected {
    /// A number in [`Guard::RANGE`].
    #[default]
    InRange,
    /// The word that this has for their [key](Guard::key), if it has one.
    Words(BTreeMap<u64, u64>),
}

/// A number that a kernel loads from global memory, and that a run can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guard {
    /// The load, or the atomic.
    pub place: Place,
    /// Which element of its vector.
    pub element: u8,
    /// 32 or 64. The register may be wider.
    pub bits: u8,
}

impl Guard {
    /// What it must be to be in range, as a signed number. No sum or difference of two such numbers wraps.
    pub const RANGE: Range<i32> = -(1 << 20)..(1 << 30) - (1 << 20);

    /// The register that gets it.
    pub fn register(self, module: &Module) -> Option<&Operand> {
        let results = module.instruction(self.place)?.destination()?.elements();
        results.get(usize::from(self.element))
    }

    /// How far it lies beyond its instruction's address.
    pub fn offset(self) -> u64 {
        u64::from(self.element) * u64::from(self.bits / 8)
    }

    /// What names the word at this address. That is aligned, so the lowest bit can tell the width.
    pub fn key(self, address: u64) -> u64 {
        address.wrapping_add((self.bits == 64).into())
    }

    /// Whether a register's contents are this word.
    pub fn gives(self, contents: u64, word: u64) -> bool {
        contents & ones(self.bits) == word
    }

    /// Whether a register's contents are in range.
    pub fn admits(self, contents: u64) -> bool {
        i32::try_from(sign_extend(contents, self.bits)).is_ok_and(|n| Self::RANGE.contains(&n))
    }
}
