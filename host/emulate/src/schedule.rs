//! The numbered schedules, in which some threads are as late as they can be.
//!
//! A schedule only delays: it chooses which warp or block runs, and when a copy tells its mbarrier
//! that it is done. A wait fails only while its phase really is incomplete, and blocks start in
//! the order of their numbers. So a GPU may take any of these schedules.

use std::num::NonZeroU32;

use crate::random::mix;

/// One order in which to run a kernel's threads.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Which one. A number means the same on every host.
    pub number: NonZeroU32,
    /// Whether lanes that could run together may be run apart.
    pub split_warps: bool,
}

impl Schedule {
    /// How many schedules, from number 1 on, have a fixed order. Later ones are random.
    pub const FIXED: u32 = 4;

    /// The one in which every `clusterlaunchcontrol.try_cancel` fails.
    pub const NO_CANCELLING: u32 = 3;

    fn is_odd(self) -> bool {
        self.number.get() % 2 == 1
    }

    /// Whether its order comes from its seed.
    pub(crate) fn is_random(self) -> bool {
        self.number.get() > Self::FIXED
    }

    pub(crate) fn seed(self) -> u64 {
        mix(self.number.get().into())
    }

    /// Of the warps or blocks that can run, the one whose number has the least rank does.
    pub(crate) fn rank(self, number: u64) -> u64 {
        match self.is_odd() {
            _ if self.is_random() => mix(number ^ self.seed()),
            true => number,
            false => !number,
        }
    }

    /// Whether a cluster can cancel another. A card that has room starts them all, and none can.
    pub(crate) fn lets_cancel(self) -> bool {
        self.number.get() != Self::NO_CANCELLING
    }

    /// Whether a thread that signals then lets all the others run. They find its lock taken. After
    /// a poll of global memory it does so before it signals too, and they find what it found.
    pub(crate) fn takes_turns(self) -> bool {
        matches!(self.number.get(), 3 | 4)
    }

    /// Whether a copy completes its mbarrier's phase only once every thread waits.
    pub(crate) fn delays_copies(self) -> bool {
        !self.number.get().is_multiple_of(4)
    }

    /// Whether the lanes of a warp that would come first come last.
    pub(crate) fn reverses_lanes(self) -> bool {
        self.split_warps && !self.is_odd()
    }
}
