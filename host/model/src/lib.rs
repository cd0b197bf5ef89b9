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
