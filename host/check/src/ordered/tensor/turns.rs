//! Instructions that a whole warp executes as one, though the events of its lanes come one by one.
//!
//! Every lane must come to such an instruction, and give it the same operands.

use grace_model::{Region, TENSOR_LANES};
use rustc_hash::FxHashMap;

use super::super::Cluster;
use super::super::barriers::warp_of;
use super::{Hazard, TensorWitness};

/// How far the lanes of each warp have come.
#[derive(Clone, Default)]
pub(super) struct Turns {
    /// How many of its warp's instructions each thread has come to.
    steps: Vec<u32>,
    /// The instructions that only some lanes have come to, by the warp's first thread and the step.
    open: FxHashMap<(u32, u32), Gathering>,
}

impl Turns {
    pub fn is_unused(&self) -> bool {
        self.steps.is_empty()
    }
}

/// The lanes that have come to one instruction.
#[derive(Clone, Copy)]
struct Gathering {
    count: u32,
    /// The lowest of them.
    lowest: TensorWitness,
    /// The address that it gives.
    address: u32,
}

/// Where a lane is among those of its warp that come to one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Whether no other has come yet.
    pub is_first: bool,
    /// Whether all the others have.
    pub is_last: bool,
    /// The address that the lowest lane so far has given. It stands for the warp's.
    pub address: u32,
    /// Likewise, the count of columns.
    pub columns: u32,
}

impl Cluster<'_> {
    /// The thread comes to an instruction of its whole warp, which reads or `writes` some `columns`
    /// from `address` on.
    pub fn tensor_turn(
        &mut self,
        thread: u32,
        (address, columns): (u32, u32),
        writes: bool,
    ) -> Turn {
        let region = Region {
            lanes: 1 << ((address >> 16) % TENSOR_LANES),
            start: address & 0xFFFF,
            columns,
        };
        let operation = self.mark(thread).operation;
        let own = TensorWitness {
            operation,
            writes,
            region,
        };
        let (warp, turns) = (warp_of(thread), &mut self.tensor.turns);
        turns.steps.resize(self.threads.len(), 0);
        turns.steps[thread as usize] += 1;
        let key = (warp.start, turns.steps[thread as usize]);
        let alone = Gathering {
            count: 0,
            lowest: own,
            address,
        };
        let gathering = turns.open.entry(key).or_insert(alone);
        let before = *gathering;
        if thread < before.lowest.operation.thread {
            *gathering = alone;
        }
        gathering.count = before.count + 1;
        // A block's last warp may be short.
        let existing = self.rules.threads - warp.start % self.rules.threads_per_rank();
        let turn = Turn {
            is_first: before.count == 0,
            is_last: gathering.count == existing.min(warp.len() as u32),
            address: gathering.address,
            columns: gathering.lowest.region.columns,
        };
        if turn.is_last {
            turns.open.remove(&key);
        }
        if (before.address, before.lowest.region.columns) != (address, columns) {
            self.hazard(Hazard::MixedOperands, [before.lowest, own]);
        }
        turn
    }

    /// The thread's block has exited, so the lanes that an instruction still lacks will never come.
    pub(super) fn check_turns(&mut self, thread: u32) {
        let block = self.block_of(thread);
        let open = (self.tensor.turns.open).extract_if(|(warp, _), _| block.contains(warp));
        let mut open = Vec::from_iter(open);
        open.sort_unstable_by_key(|&(key, _)| key);
        for (_, gathering) in open {
            self.hazard(Hazard::PartialWarp, [gathering.lowest; 2]);
        }
    }
}
