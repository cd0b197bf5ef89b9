//! One thread may free a buffer for its whole warpgroup.
//!
//! The four warps execute a `wgmma.mma_async` as one operation. So a thread that has waited for it
//! may arrive at an mbarrier, or issue a bulk copy, on behalf of all four. That covers the product's
//! reads, and the loads that came before it was issued, such as those of its register operand.
//! It hands on no ordinary write. The thread, or one that follows it, may also store over what the
//! product has read. All this takes the four to commit their groups alike, as `.aligned` requires.

use std::collections::BTreeMap;

use super::clock::{Strength, Time, View};
use super::digest::Parts;
use super::groups::PRODUCTS;
use super::{Cluster, Status, Threads};
use crate::{LANES, Rules};

const THREADS: u32 = 4 * LANES as u32;
/// Groups that are older than this many are taken together.
const MAX_GROUPS: usize = 16;

/// For the latest groups of a warpgroup's products, by tick: what its threads had done when they issued them.
#[derive(Clone, Default)]
pub(super) struct Warpgroup(BTreeMap<u32, View>);

/// The first thread of the thread's warpgroup.
pub(super) fn warpgroup_of(rules: &Rules, thread: u32) -> u32 {
    thread - thread % rules.threads_per_rank() % THREADS
}

/// The first thread of each warp of the thread's warpgroup.
pub(super) fn warps_around(rules: &Rules, thread: u32) -> impl Iterator<Item = u32> + use<> {
    let (first, per_rank) = (warpgroup_of(rules, thread), rules.threads_per_rank());
    (first..(first + THREADS).min((first / per_rank + 1) * per_rank)).step_by(LANES)
}

impl Cluster<'_> {
    /// The threads take part in a matrix product.
    pub fn issue_product(&mut self, threads: impl Into<Threads>) {
        let mut left: Threads = threads.into();
        let first = warpgroup_of(self.rules, left.first());
        if self.follows_loads {
            left.each()
                .for_each(|thread| self.put_product_behind_loads(thread));
        }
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
        let (first, owner) = (warpgroup_of(self.rules, thread), self.owner(thread));
        for warp in warps_around(self.rules, thread) {
            let agent = self.queue_time(warp, PRODUCTS).agent;
            self.view(thread).known.learn(Time { agent, tick });
        }
        let groups = self.warpgroups.get(&first).into_iter();
        for (_, issued) in groups.flat_map(|groups| groups.0.range(..=tick)) {
            self.threads[owner].view.join(issued);
        }
    }
}

impl Cluster<'_> {
    /// For the warpgroup that starts at `first`: the earliest tick of its products that a thread can
    /// still wait for or claim, and the latest that one has come to.
    pub(super) fn open_products(&self, first: u32) -> Option<(u32, u32)> {
        let end = (first + THREADS).min(self.block_of(first).end);
        let threads = self.threads[first as usize..end as usize].iter();
        let ticks = threads
            .filter(|thread| thread.status != Status::Exited)
            .map(|thread| {
                let groups = &thread.queues[PRODUCTS];
                (
                    thread.unclaimed_products.unwrap_or(groups.oldest()),
                    groups.tick(),
                )
            });
        ticks.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Joins the groups that every later claim takes together anyway.
    pub fn merge_claimed_groups(&mut self) {
        for first in Vec::from_iter(self.warpgroups.keys().copied()) {
            let floor = self.open_products(first).map(|(floor, _)| floor);
            let Warpgroup(groups) = self.warpgroups.entry(first).or_default();
            let Some(floor) = floor else {
                groups.clear();
                continue;
            };
            while let Some(oldest) = groups.first_entry().filter(|oldest| *oldest.key() < floor) {
                let view = oldest.remove();
                groups.entry(floor).or_default().join(&view);
            }
        }
    }
}

impl Warpgroup {
    pub fn describe<'a>(&'a self, floor: u32, parts: &mut Parts<'a>) {
        parts.plain(self.0.len());
        for (tick, view) in &self.0 {
            parts.plain(tick.wrapping_sub(floor));
            parts.view(view);
        }
    }
}
