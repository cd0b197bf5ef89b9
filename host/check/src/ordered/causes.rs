//! Decides whether an earlier access is ordered before a later one, and if not, what is missing.

use rustc_hash::FxHashMap;

use super::clock::{Time, View};
use super::groups::PRODUCTS;
use super::tensor::fenced;
use super::warpgroups::warps_around;
use super::{Issue, Thread};
use crate::clocks::Stamp;
use crate::shadow::Order;
use crate::{Cause, LANES, Role, Rules};

/// For each site and thread, when it last stored part of a tensor map that has since been published.
pub(super) type MapStores = FxHashMap<(u32, u32), Time>;

/// The order in a cluster, as one access sees it.
pub(super) struct InCluster<'a> {
    pub rules: &'a Rules,
    pub threads: &'a [Thread],
    pub map_stores: &'a MapStores,
    /// What its thread knows.
    pub view: &'a View,
    /// If it sets up an mbarrier where one has been invalidated, what was known at that time.
    pub invalidation: Option<&'a View>,
    pub site: u32,
    pub thread: u32,
    pub issue: Issue,
    pub now: Time,
}

impl InCluster<'_> {
    /// Whether the access is known to be over, by any mbarrier, whatever its scope. An ordinary
    /// write never is: it may have left its thread, and not yet be visible.
    fn has_finished(&self, site: u32, thread: u32, time: Time) -> bool {
        let is_asynchronous = time.agent as usize >= self.threads.len();
        let earlier = self.rules.site(site);
        let knows = |time| self.view.knows_at_any_scope(time);
        if is_asynchronous && earlier.role == Role::Data {
            return knows(time);
        }
        let loads = &self.threads[thread as usize].loads;
        let own = (loads.finish_of(site, time.tick)).map(|tick| Time { tick, ..time });
        let product = loads.product_after(time.tick).map(|(product, _)| product);
        !earlier.writes && own.into_iter().chain(product).any(knows)
    }

    /// Whether `time` is the share of `thread`'s warp in a product that another of the four warps is
    /// known to have waited for.
    fn has_waited_for_product(&self, thread: u32, time: Time) -> bool {
        let products = |warp: u32| &self.threads[warp as usize].queues[PRODUCTS];
        let is_known = |agent| self.view.known.knows(Time { agent, ..time });
        products(thread - thread % LANES as u32).has(time)
            && warps_around(self.rules, thread)
                .any(|warp| products(warp).agent().is_some_and(is_known))
    }
}

impl Order for InCluster<'_> {
    fn now(&self) -> Stamp {
        self.now.stamp()
    }

    fn exited_before_barrier(&self, thread: u32, _stamp: Stamp) -> bool {
        let rank = |thread| thread / self.rules.threads_per_rank();
        self.threads[thread as usize].missed_barrier && rank(thread) == rank(self.thread)
    }

    fn stands_for_its_past(&self) -> bool {
        self.issue == Issue::Now && self.rules.site(self.site).role == Role::Data
    }

    fn is_concurrent(&self, site: u32, thread: u32, stamp: Stamp) -> bool {
        let (earlier, later) = (self.rules.site(site), self.rules.site(self.site));
        let (view, time) = (self.view, Time::of(stamp));
        if self.rules.lockstep && time == self.now && site == self.site && thread != self.thread {
            return true;
        }
        let is_same_warp = thread / LANES as u32 == self.thread / LANES as u32;
        let is_ordered = match (earlier.role, later.role) {
            (Role::Invalidation, _) | (_, Role::Invalidation) if is_same_warp => true,
            (Role::Mbarrier, Role::Invalidation) => view.has_elapsed(time),
            _ if earlier.needs_proxy_fence_before(later) => view.fenced.knows(time),
            (Role::Mbarrier, _) if earlier.atomic => view.knows_at_any_scope(time),
            // A bulk copy refills a buffer that a product or another copy is known to be done with.
            // Neither passes through a thread, so no thread's scope matters.
            (Role::Data, Role::Data) if earlier.proxy && later.proxy && later.writes => {
                view.knows_at_any_scope(time) || self.has_waited_for_product(thread, time)
            }
            _ => view.known.knows(time) || self.has_waited_for_product(thread, time),
        };
        !is_ordered
    }

    fn cause(&self, site: u32, thread: u32, stamp: Stamp) -> Cause {
        let (earlier, later) = (self.rules.site(site), self.rules.site(self.site));
        let (view, time) = (self.view, Time::of(stamp));
        let has_finished = || self.has_finished(site, thread, time);
        let has_site = |role| self.rules.sites.iter().any(|site| site.role == role);
        let is_init = earlier.role == Role::Mbarrier && !earlier.atomic;
        if is_init
            && (later.role, later.atomic) == (Role::Mbarrier, true)
            && view.has_elapsed(time)
            && has_site(Role::Allocation)
        {
            return Cause::InitWithoutFence;
        }
        // No other operation on an mbarrier is made by an engine.
        let is_commit = earlier.role == Role::Mbarrier
            && earlier.atomic
            && time.agent as usize >= self.threads.len();
        let follows_issue = |view: &View| view.has_elapsed(fenced(time));
        if is_commit && follows_issue(view) && !view.knows_at_any_scope(time) {
            return match later.role {
                Role::Invalidation => Cause::CommitInFlight,
                _ if self.invalidation.is_some_and(follows_issue) => Cause::CommitBeforeReuse,
                _ => Cause::UnwaitedCommit,
            };
        }
        if !view.knows_at_any_scope(time) || time == self.now {
            return Cause::Unordered;
        }
        let lacks_fence = earlier.needs_proxy_fence_before(later);
        let is_same_block =
            thread / self.rules.threads_per_rank() == self.thread / self.rules.threads_per_rank();
        match (earlier.writes, view.known.knows(time)) {
            (false, _) if !has_finished() => Cause::LoadInFlight,
            (false, true) => Cause::ReadWithoutProxyFence,
            (true, true) if earlier.is_copy() && self.issue.is_product() => {
                Cause::CopyWithoutProxyFence
            }
            (true, true) if earlier.role == Role::Allocation => Cause::AddressWithoutProxyFence,
            (true, true) if earlier.role == Role::Mbarrier && has_site(Role::Invalidation) => {
                Cause::MbarrierWithoutProxyFence
            }
            (true, true) if self.map_stores.get(&(site, thread)) == Some(&time) => {
                Cause::MapWithoutProxyFence
            }
            (true, true) => Cause::WriteWithoutProxyFence,
            (false, false) => Cause::FreedOutOfScope,
            (true, false) if later.writes && !lacks_fence && has_finished() => {
                Cause::FreedOutOfScope
            }
            (true, false) if is_same_block => Cause::Unordered,
            (true, false) => Cause::OutOfScope,
        }
    }
}
