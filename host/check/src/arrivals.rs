//! Finds threads that arrive at one barrier from different instructions.

use std::collections::BTreeMap;

use crate::LANES;

/// A way to misuse a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misuse {
    /// Lanes of one warp are at different aligned barriers.
    Divergent,
    /// Warps meet at different aligned barriers for the whole block.
    Mismatched,
    /// A warp barrier's mask lacks the calling lane.
    Mask,
}

/// For each misuse and two barriers, the lower first: the lowest block that showed it, and a thread
/// of that block at each barrier. A misuse of one barrier names it twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Misuses(pub BTreeMap<(Misuse, [u32; 2]), (u64, [u32; 2])>);

impl Misuses {
    /// Notes that a thread misused the barrier with this number.
    pub fn add(&mut self, misuse: Misuse, barrier: u32, block: u64, thread: u32) {
        self.add_pair(misuse, block, [(barrier, thread); 2]);
    }

    /// Notes that two threads of a block met, each given after the number of its barrier.
    pub fn add_pair(&mut self, misuse: Misuse, block: u64, mut sides: [(u32, u32); 2]) {
        sides.sort_unstable();
        let witness = (block, sides.map(|(_, thread)| thread));
        let barriers = sides.map(|(barrier, _)| barrier);
        let known = self.0.entry((misuse, barriers)).or_insert(witness);
        *known = witness.min(*known);
    }

    /// Adds another set's.
    pub fn merge(&mut self, other: &Self) {
        for (&(misuse, [one, two]), &(block, [first, second])) in &other.0 {
            self.add_pair(misuse, block, [(one, first), (two, second)]);
        }
    }
}

/// A thread at an aligned barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arrival {
    /// The instruction's number.
    pub barrier: u32,
    /// The thread.
    pub thread: u32,
    /// Whether the instruction names no count of threads, as `__syncthreads` does not.
    pub is_for_all: bool,
}

/// Who has come to one barrier so far: a thread for each warp and instruction.
#[derive(Clone, Debug, Default, Hash)]
pub struct Arrivals(Vec<Arrival>);

impl Arrivals {
    /// Adds an arrival, and what it shows to `misuses`.
    pub fn arrive(&mut self, new: Arrival, block: u64, misuses: &mut Misuses) {
        let same_warp = |other: &Arrival| other.thread / LANES as u32 == new.thread / LANES as u32;
        if self
            .0
            .iter()
            .any(|other| other.barrier == new.barrier && same_warp(other))
        {
            return;
        }
        for other in self.0.iter().filter(|other| other.barrier != new.barrier) {
            let misuse = if same_warp(other) {
                Misuse::Divergent
            } else {
                Misuse::Mismatched
            };
            if same_warp(other) || (other.is_for_all && new.is_for_all) {
                let sides = [*other, new].map(|side| (side.barrier, side.thread));
                misuses.add_pair(misuse, block, sides);
            }
        }
        self.0.push(new);
    }

    /// Starts afresh, once the barrier has let its threads go.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
