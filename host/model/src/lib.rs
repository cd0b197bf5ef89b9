//! The terms of the memory model that both instructions and the checker are described in.
//!
//! They have a crate of their own so that the checker need know nothing of PTX.

/// How a synchronising operation orders the accesses around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ordering {
    /// It orders nothing without a fence.
    Relaxed,
    /// Later accesses follow the release that it observes.
    Acquire,
    /// Earlier accesses precede an acquire that observes it.
    Release,
    /// Both.
    AcqRel,
    /// Both, and all such fences are in one order.
    SeqCst,
}

impl Ordering {
    /// Whether it is at least an acquire.
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcqRel | Self::SeqCst)
    }

    /// Whether it is at least a release.
    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcqRel | Self::SeqCst)
    }
}

/// The threads that an operation can synchronise with, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Those of its block.
    Block,
    /// Those of its cluster.
    Cluster,
    /// Those of its device.
    Device,
    /// Those of every device, and of the host.
    System,
}

/// A thread's asynchronous operations that complete in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Queue {
    /// Copies of up to 16 bytes.
    Copies,
    /// Bulk copies.
    Bulk,
    /// A warpgroup's matrix products. Any lane of a warp may wait for them.
    Products,
}

/// The lanes of a block's tensor memory.
pub const TENSOR_LANES: u32 = 128;
/// Its columns, of 32 bits in each lane.
pub const TENSOR_COLUMNS: u32 = 512;
/// Columns are allocated in multiples of this.
pub const ALLOCATION_UNIT: u32 = 32;

/// Some columns of some lanes of tensor memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// A bit for each lane.
    pub lanes: u128,
    /// The first column.
    pub start: u32,
    /// How many columns.
    pub columns: u32,
}

impl Region {
    /// The column after its last.
    pub fn end(self) -> u32 {
        self.start.saturating_add(self.columns)
    }

    /// What is left of it without `part`, which it holds, in at most three pieces.
    pub fn without(self, part: Self) -> impl Iterator<Item = Self> {
        let left = Self {
            columns: part.start - self.start,
            ..self
        };
        let right = Self {
            start: part.end(),
            columns: self.end() - part.end(),
            ..self
        };
        let beside = Self {
            lanes: self.lanes & !part.lanes,
            ..part
        };
        [left, right, beside]
            .into_iter()
            .filter(|piece| piece.lanes != 0 && piece.columns != 0)
    }

    /// What it has in common with `other`, if anything.
    pub fn intersect(self, other: Self) -> Option<Self> {
        let (lanes, start) = (self.lanes & other.lanes, self.start.max(other.start));
        let columns = self.end().min(other.end()).saturating_sub(start);
        (lanes != 0 && columns != 0).then_some(Self {
            lanes,
            start,
            columns,
        })
    }

    /// The address of its first lane and column.
    pub fn address(self) -> u32 {
        (self.lanes.trailing_zeros() % TENSOR_LANES) << 16 | self.start
    }
}
