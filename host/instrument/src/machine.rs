//! How many blocks a device holds at once.

use grace_ptx::{Shape, WARP_SIZE};

/// The limits of a device that decide how many blocks can be resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The most threads that one holds.
    pub threads_per_multiprocessor: u32,
    /// The most blocks that one holds.
    pub blocks_per_multiprocessor: u32,
    /// Its shared memory, in bytes.
    pub shared_per_multiprocessor: u32,
    /// The most shared memory that one block can ask for.
    pub shared_per_block: u32,
}

impl Machine {
    /// An H100.
    pub const SM_90: Self = Self {
        multiprocessors: 132,
        threads_per_multiprocessor: 2048,
        blocks_per_multiprocessor: 32,
        shared_per_multiprocessor: 228 << 10,
        shared_per_block: 227 << 10,
    };

    /// The blocks that a multiprocessor must hold for the whole grid to be resident, if that is no
    /// more than `original`. Such a grid's blocks may wait for each other, so it must still fit.
    pub(crate) fn one_wave(&self, shape: &Shape, original: u32) -> Option<u32> {
        let needed = u32::try_from(shape.blocks().div_ceil(self.multiprocessors.into())).ok()?;
        (needed <= original).then_some(needed)
    }

    /// The most blocks of this size that one multiprocessor can hold, registers aside.
    pub(crate) fn residency(&self, warps: u32, shared: u32) -> u32 {
        let by_threads = self.threads_per_multiprocessor / (warps * WARP_SIZE);
        let by_shared = self.shared_per_multiprocessor / shared.max(1);
        by_threads
            .min(by_shared)
            .min(self.blocks_per_multiprocessor)
            .max(1)
    }
}
