//! One thread may free a buffer for its whole warpgroup.
//!
//! The four warps execute a `wgmma.mma_async` as one operation. So a thread that has waited for it
//! may arrive at an mbarrier, or issue a bulk copy, on behalf of all four. That covers the product's
//! reads, and the loads that had finished when it was issued, such as those of its register operand.
//! It hands on no ordinary write.

use std::collections::BTreeMap;

use super::clock::{Strength, Time, View};
use super::groups::PRODUCTS;
use super::{Cluster, Threads};
use crate::LANES;

const THREADS: u32 = 4 * LANES as u32;
/// Groups that are older than this many are taken together.
const MAX_GROUPS: usize = 16;

/// For the latest groups of a warpgroup's products, by tick: what its threads had done when they issued them.
#[derive(Default)]
pub(super) struct Warpgroup(BTreeMap<u32, View>);

impl Cluster<'_> {
    /// The first thread of the thread's warpgroup.
    fn warpgroup_of(&self, thread: u32) -> u32 {
        thread - thread % self.rules.threads_per_rank() % THREADS
    }

    /// The threads take part in a matrix product.
    pub fn issue_product(&mut self, threads: impl Into<Threads>) {
        let mut left: Threads = threads.into();
        let first = self.warpgroup_of(left.first());
        let Warpgroup(mut groups) = self.warpgroups.remove(&first).unwrap_or_default();
        while left.lanes != 0 {
            let tick = self.queue_time(left.first(), PRODUCTS).tick;
            let same =
                left.filter(|thread| self.threads[thread as usize].queues[PRODUCTS].tick() == tick);
            left.lanes &= !same.lanes;
            self.gather(same, Strength::OutOfScope, groups.entry(tick).or_default());
            if groups.len() > MAX_GROUPS
                && let Some((_, oldest)) = groups.pop_first()
                && let Some(mut next) = groups.first_entry()
            {
                next.get_mut().join(&oldest);
            }
        }
        self.warpgroups.insert(first, Warpgroup(groups));
    }

    /// The thread is about to free a buffer, after the products that it has waited for.
    pub fn claim_products(&mut self, thread: u32) {
        let Some(tick) = self.threads[thread as usize].unclaimed_products.take() else {
            return;
        };
        let (first, owner) = (self.warpgroup_of(thread), self.owner(thread));
        let end = (first + THREADS).min(self.block_of(thread).end);
        for warp in (first..end).step_by(LANES) {
            let agent = self.queue_time(warp, PRODUCTS).agent;
            self.view(thread).known.learn(Time { agent, tick });
        }
        let groups = self.warpgroups.get(&first).into_iter();
        for (_, issued) in groups.flat_map(|groups| groups.0.range(..=tick)) {
            self.threads[owner].view.join(issued);
        }
    }
}
