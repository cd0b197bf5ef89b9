//! What the analysis may spend. Whatever runs out, the sites concerned are logged.

use std::fmt;

/// Calls stop being inlined once the program has this many operations and blocks.
pub const MAX_INLINED_SIZE: usize = 500_000;
/// The most operations and blocks in a program.
pub const MAX_PROGRAM_SIZE: usize = 2_000_000;
/// The most live slots, or deciding branches, summed over the blocks.
pub const MAX_NOTES: usize = 20_000_000;
/// The most memory for values in one attempt.
pub const MAX_VALUE_BYTES: usize = 400 << 20;
/// The deepest nest of inlined calls, or of loops.
pub const MAX_NESTING: usize = 48;
/// The most shared memory, which is far more than any card has.
pub const MAX_SHARED_BYTES: u32 = 1 << 22;

/// The most blocks along each axis of a grid, on any card.
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// Why an analysis ended with nothing proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GaveUp {
    TooLarge,
    Malformed,
    NotInlined,
    OutOfBudget,
    /// An earlier attempt did as well as this one can.
    NoBetter,
}

impl fmt::Display for GaveUp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooLarge => "the kernel is too large to analyse",
            Self::Malformed => "the kernel has a branch or a call of an unknown form",
            Self::NotInlined => "the kernel has a call that is recursive or goes through a pointer",
            Self::OutOfBudget | Self::NoBetter => "the analysis ran out of its budget",
        })
    }
}

/// How many turns of a loop are followed one by one, before the rest are summarised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unrolling {
    /// For a loop whose end depends on values of which little is known.
    pub open: usize,
    /// For another loop that a thread may or may not have left.
    pub uncertain: usize,
    /// For a loop whose turns are known.
    pub counted: usize,
}

impl Unrolling {
    /// Enough for most kernels.
    pub const USUAL: Self = Self {
        open: 12,
        uncertain: 34,
        counted: 34,
    };
    /// For when the usual leaves doubts.
    pub const DEEP: Self = Self {
        open: 12,
        uncertain: 260,
        counted: 4100,
    };
    /// For when the usual costs too much.
    pub const NONE: Self = Self {
        open: 1,
        uncertain: 1,
        counted: 1,
    };
}

/// The work that one attempt may do on a program of `operations`. A unit is one operation for one
/// thread: a few nanoseconds.
pub fn budget(operations: usize, threads: usize) -> u64 {
    (6_000_000 + 24 * operations as u64 * (threads as u64 + 32)).min(200_000_000)
}
