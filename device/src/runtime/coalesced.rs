//! A coalesced group, as in CUDA's cooperative groups: the lanes of a warp that happen to be converged.
//!
//! It may be one lane or the whole warp. It shares a job that is off the hot path, and waits for no
//! other lane.

use super::{group, machine};
use crate::warp;

#[derive(Clone, Copy)]
pub struct CoalescedGroup(pub u32);

impl CoalescedGroup {
    /// The lanes that are executing this together. They must all make the same calls on it.
    #[inline(always)]
    pub fn gather() -> Self {
        Self(machine::active_lanes())
    }

    #[inline(always)]
    pub fn size(self) -> u32 {
        self.0.count_ones()
    }

    /// How many members are below the calling lane.
    #[inline(always)]
    pub fn rank(self) -> u32 {
        (self.0 & ((1 << warp::lane_id()) - 1)).count_ones()
    }

    #[inline(always)]
    pub fn leads(self) -> bool {
        self.rank() == 0
    }

    /// Orders the members' earlier accesses before their later ones.
    #[inline(always)]
    pub fn sync(self) {
        // SAFETY: every member makes this call.
        unsafe { warp::sync_warp(self.0) }
    }

    #[inline(always)]
    pub fn any(self, mine: bool) -> bool {
        // SAFETY: every member makes this call.
        unsafe { warp::warp_vote_any(self.0, mine) }
    }

    /// The leader's value.
    #[inline(always)]
    pub fn broadcast(self, mine: u64) -> u64 {
        let leader = self.0.trailing_zeros();
        // SAFETY: every member makes this call, and the leader is one.
        let (low, high) = unsafe {
            let low = warp::warp_shuffle_idx(self.0, mine as u32, leader);
            (
                low,
                warp::warp_shuffle_idx(self.0, (mine >> 32) as u32, leader),
            )
        };
        u64::from(high) << 32 | u64::from(low)
    }

    /// The sum of the values of the members below the calling lane, and that of all.
    #[inline(always)]
    pub fn sums(self, mine: u32) -> (u32, u32) {
        // SAFETY: every member makes this call.
        let mut left = unsafe { warp::warp_vote_ballot(self.0, mine != 0) };
        let (mut below, mut all) = (0, 0);
        while left != 0 {
            let lane = left.trailing_zeros();
            // SAFETY: every member makes this call, and `lane` is one.
            all += unsafe { warp::warp_shuffle_idx(self.0, mine, lane) };
            below = if lane < warp::lane_id() { all } else { below };
            left &= left - 1;
        }
        (below, all)
    }

    /// The greatest of the members' values, which are all below `limit`, a power of two.
    #[inline(always)]
    pub fn max(self, mine: u32, limit: u32) -> u32 {
        group::greatest(mine, limit, |holds| self.any(holds))
    }

    /// Calls `visit` with the calling member's share of the numbers below `count`.
    #[inline(always)]
    pub fn share(self, count: u32, mut visit: impl FnMut(u32)) {
        let mut number = self.rank();
        while number < count {
            visit(number);
            number += self.size();
        }
    }
}
