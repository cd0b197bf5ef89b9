//! The accesses of a racing epoch, from which its picture is drawn.

use crate::{Op, Position};

/// What one block did to shared memory between two barriers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// The block's dimensions.
    pub block_size: [u32; 3],
    /// The instructions that the touches name.
    pub sites: Vec<EpochSite>,
    /// The accesses, at most [`Epoch::MAX_TOUCHES`].
    pub touches: Vec<Touch>,
    /// How many more accesses there were.
    pub omitted: u64,
}

/// One instruction, and one variable that it accesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EpochSite {
    /// The innermost line that is the user's.
    pub at: Position,
    /// A read or a write.
    pub op: Op,
    /// The shared variable, as mangled.
    pub symbol: Option<String>,
    /// Bytes accessed.
    pub size: u32,
}

/// One access by one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    /// An index into [`Epoch::sites`].
    pub site: u32,
    /// The thread's number in its block, with x changing fastest.
    pub thread: u32,
    /// Bytes from the start of the variable. Without one, the address.
    pub offset: i64,
    /// Whether it is one side of a race of this finding.
    pub collides: bool,
}

impl Epoch {
    /// The most accesses that are kept.
    pub const MAX_TOUCHES: usize = 8192;

    /// Drops repeated accesses. If too many remain, those that collide are kept first.
    pub fn new(block_size: [u32; 3], sites: Vec<EpochSite>, mut touches: Vec<Touch>) -> Self {
        touches.sort_unstable_by_key(|t| (t.site, t.thread, t.offset, !t.collides));
        touches.dedup_by_key(|t| (t.site, t.thread, t.offset));
        // Low offsets go first, so that what is kept is a whole part of the picture.
        touches.sort_by_key(|t| (!t.collides, t.offset));
        let omitted = touches.len().saturating_sub(Self::MAX_TOUCHES) as u64;
        touches.truncate(Self::MAX_TOUCHES);
        Self {
            block_size,
            sites,
            touches,
            omitted,
        }
    }
}
