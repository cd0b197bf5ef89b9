//! What a caller can watch while a kernel runs.

use grace_ir::Capture;

use crate::lanes::mask_where;
use crate::step::run_vectorized;
use crate::{GlobalAccess, GlobalRange, Order};

/// How an instruction is shown to the [`Observer`].
#[derive(Clone, Debug, PartialEq)]
pub enum Watch {
    /// An `ld`, `st`, `atom` or `red` goes to [`Observer::access`], with this as its site.
    Access(u32),
    /// Any instruction goes to [`Observer::trace`].
    Trace {
        /// The number that it is known by.
        id: u32,
        /// The values to take. They may name only registers that the instruction names.
        captures: Vec<Capture>,
    },
}

/// One warp's execution of an `ld`, `st`, `atom` or `red`, for the lanes that reach shared memory.
#[derive(Clone, Copy, Debug)]
pub struct SharedAccess<'a> {
    /// The number that the caller gave this instruction when the program was decoded.
    pub site: u32,
    /// The warp's number in its block.
    pub warp: u32,
    /// The lanes that take part.
    pub lanes: u32,
    /// Each lane's address, less the start of the block's shared memory, wrapping.
    pub offsets: &'a [u32; 32],
    /// For an `st`, the little-endian words that it stores: `words[w][lane]`. A store narrower
    /// than a word has its value in the low bits. Empty for other instructions.
    pub words: &'a [[u32; 32]],
}

impl SharedAccess<'_> {
    /// The lanes whose offset is none of `count` that start at `first` and lie `size` bytes apart.
    /// `size` is a power of two.
    pub fn lanes_outside(&self, first: u32, count: u32, size: u32) -> u32 {
        let shift = size.trailing_zeros();
        let index = |lane: usize| self.offsets[lane].wrapping_sub(first).rotate_right(shift);
        run_vectorized(
            #[inline(always)]
            || self.lanes & mask_where(|lane| index(lane) >= count),
        )
    }
}

/// Watches one block at a time. Calls come in the order of execution.
///
/// The blocks of a cluster count as one: it has the number of the block of rank 0, and its warps
/// are numbered on from block to block.
pub trait Observer {
    /// A block starts. `block` is its number in the grid.
    fn begin_block(&mut self, block: u64);

    /// A watched instruction is about to run. Returns the lanes that may go ahead; the others
    /// store nothing and load zero. A lane that goes ahead is still held to the block's bounds.
    fn access(&mut self, access: &SharedAccess<'_>) -> u32;

    /// `lanes` have executed a traced instruction, and nothing has happened since. `values` has a
    /// row for each capture. At a barrier, this is called when the lanes arrive.
    fn trace(&mut self, _id: u32, _warp: u32, _lanes: u32, _values: &[[u64; 32]]) {}

    /// Lanes access global memory. This and the next two are called only as far as
    /// [`Config::shown`](crate::Config::shown) asks.
    fn global_access(&mut self, _access: &GlobalAccess<'_>) {}

    /// A thread accesses a range of global memory.
    fn global_range(&mut self, _range: &GlobalRange<'_>) {}

    /// Something has happened that may order threads.
    fn order(&mut self, _order: Order<'_>) {}

    /// `lanes` have met at a `bar.warp.sync`. Lanes that have exited are not among them.
    fn warp_sync(&mut self, warp: u32, lanes: u32);

    /// Every thread that has not exited has met at a barrier.
    fn block_barrier(&mut self);

    /// `lanes` have exited.
    fn exit(&mut self, warp: u32, lanes: u32);

    /// The block has finished, or was stopped.
    fn end_block(&mut self);
}

/// Watches nothing.
impl Observer for () {
    fn begin_block(&mut self, _block: u64) {}

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }

    fn warp_sync(&mut self, _warp: u32, _lanes: u32) {}

    fn block_barrier(&mut self) {}

    fn exit(&mut self, _warp: u32, _lanes: u32) {}

    fn end_block(&mut self) {}
}
