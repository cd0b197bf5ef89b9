//! Gives the check of global memory what the emulator shows.

#![warn(clippy::wildcard_enum_match_arm)]

use grace_check::global::{Checker, Flags, Moments, Row, Span, Threads};
use grace_check::lanes;
use grace_emulate::{GlobalAccess, GlobalRange, Observer, Order, SharedAccess};
use grace_ir::{Ordering, Scope};
use grace_ptx::{Place, WARP_SIZE};

use super::GlobalCheck;
use super::allocations::{Use, is_quiet_beside};
use crate::evidence::Evidence;
use crate::watch::Watcher;

/// Watches global memory, around a watcher of shared memory.
pub(crate) struct GlobalWatcher<'a, W> {
    inner: W,
    check: &'a GlobalCheck<'a>,
    checker: Checker<'a>,
    /// The first instruction that may race in an allocation which was taken to need no shadow.
    unforeseen: Option<Place>,
}

impl GlobalCheck<'_> {
    pub fn around<W>(&self, inner: W) -> GlobalWatcher<'_, W> {
        GlobalWatcher {
            inner,
            check: self,
            checker: Checker::new(&self.shadow),
            unforeseen: None,
        }
    }
}

impl<W: Watcher> GlobalWatcher<'_, W> {
    /// Whether an access must go to the shadow.
    #[inline]
    fn is_checked(&mut self, site: u32, base: u64) -> bool {
        let sites = self.check.sites;
        let about = &sites.all[site as usize];
        let Use::Like(like) = self.check.allocations.use_at(base) else {
            return about.is_checked;
        };
        if about.is_checked && !is_quiet_beside(&sites.rules.sites[site as usize], &like) {
            self.unforeseen = self.unforeseen.into_iter().chain([about.place]).min();
        }
        false
    }

    /// Follows a fence or a use of flags. What leaves the cluster by it, or comes back, is passed to
    /// the check of shared memory, which sees no other cluster.
    fn synchronise(
        &mut self,
        (warp, present): (u32, u32),
        (ordering, scope): (Ordering, Scope),
        step: impl FnOnce(&mut Threads<'_>),
    ) {
        let threads = &mut self.checker.threads;
        if !self.check.relays || scope < Scope::Device {
            return step(threads);
        }
        let thread = |lane: usize| warp * WARP_SIZE + lane as u32;
        if ordering.releases() {
            let mark = threads.mark(warp);
            lanes(present).for_each(|lane| self.inner.send_abroad(thread(lane), mark));
        }
        for thread in lanes(threads.learners(warp, step)).map(thread) {
            (self.inner).take_from_abroad(thread, &|other| threads.known_mark(thread, other));
        }
    }
}

impl<W: Watcher> Watcher for GlobalWatcher<'_, W> {
    fn into_evidence(self) -> Evidence {
        Evidence {
            global_races: self.checker.races,
            unforeseen: self.unforeseen,
            ..self.inner.into_evidence()
        }
    }
}

impl<W: Watcher> Observer for GlobalWatcher<'_, W> {
    fn begin_block(&mut self, block: u64) {
        self.checker.begin(self.check.clusters.number_of(block));
        self.inner.begin_block(block);
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        self.inner.access(access)
    }

    fn trace(&mut self, id: u32, warp: u32, lanes: u32, values: &[[u64; 32]]) {
        self.inner.trace(id, warp, lanes, values);
    }

    fn global_access(&mut self, access: &GlobalAccess<'_>) {
        self.inner.global_access(access);
        if self.is_checked(access.site, access.base) {
            self.checker.access(&Row {
                site: access.site,
                warp: access.warp,
                lanes: access.lanes,
                base: access.base,
                offsets: access.offsets,
                size: access.size,
                words: access.words,
                memory: access.memory,
            });
        }
    }

    fn global_range(&mut self, range: &GlobalRange<'_>) {
        self.inner.global_range(range);
        if self.is_checked(range.site, range.base) {
            self.checker.access_span(&Span {
                site: range.site,
                warp: range.warp,
                lane: range.lane,
                base: range.base,
                offset: range.offset,
                len: range.len,
                bytes: range.bytes,
                memory: range.memory,
            });
        }
    }

    fn order(&mut self, order: Order<'_>) {
        self.inner.order(order.clone());
        let (threads, sites) = (&mut self.checker.threads, &self.check.sites.all);
        match order {
            Order::BarrierArrive { warp, id } => threads.barrier_arrive(warp, id),
            Order::BarrierOpen { rank, id, warps } => threads.barrier_open(rank, id, warps),
            Order::ClusterArrive {
                warp,
                lanes,
                ordering,
            } => threads.cluster_arrive(warp, lanes, ordering),
            Order::ClusterComplete => threads.cluster_complete(),
            Order::ClusterPass { warp, lanes } => threads.cluster_pass(warp, lanes),
            Order::Fence {
                warp,
                lanes,
                ordering,
                scope,
            } => {
                let order = (ordering, scope);
                self.synchronise((warp, lanes), order, |threads| {
                    threads.fence(warp, lanes, order)
                });
            }
            Order::ProxyFence { warp, lanes } if self.check.sites.has_bulk_copies => {
                threads.proxy_fence(warp, lanes);
            }
            Order::Flag {
                site,
                warp,
                lanes,
                written,
                is_shared,
                base,
                offsets,
                moments,
            } => {
                let site = &sites[site as usize];
                let flags = Flags {
                    warp,
                    readers: if site.observes { lanes } else { 0 },
                    reading: site.reading,
                    writers: written,
                    updates: site.updates,
                    order: site.order,
                    is_shared,
                    // No memory of a kernel's own lies as low as a cluster's ranks reach.
                    base: if is_shared { base << 32 } else { base },
                    offsets,
                    moments: moments.map(|moments| Moments {
                        now: moments.now,
                        backdated: moments.backdated,
                        changed: moments.changed,
                        of_lanes: &moments.of_lanes,
                    }),
                };
                match is_shared {
                    true => threads.use_flags(&flags),
                    false => self.synchronise((warp, written), site.order, |threads| {
                        threads.use_flags(&flags)
                    }),
                }
            }
            Order::MbarrierInit { mbarrier } => threads.mbarrier_init(mbarrier),
            Order::MbarrierArrive {
                site,
                warp,
                lanes,
                mbarrier,
                parity,
            } => {
                threads.mbarrier_arrive(
                    (warp, lanes),
                    (mbarrier, parity),
                    sites[site as usize].order,
                );
            }
            Order::MbarrierPass {
                site,
                warp,
                lanes,
                mbarrier,
                parity,
            } => {
                threads.mbarrier_pass(
                    (warp, lanes),
                    (mbarrier, parity),
                    sites[site as usize].order,
                );
            }
            Order::CopySignal {
                warp,
                lane,
                queue,
                mbarrier,
                parity,
            } => {
                threads.copy_signal((warp, lane), (mbarrier, parity), queue);
            }
            Order::Commit { warp, lanes, queue } => threads.commit(warp, lanes, queue),
            // A copy that completes in a bulk group reads only shared memory.
            Order::Wait {
                only_reads: true, ..
            } => {}
            Order::Wait {
                warp,
                lanes,
                queue,
                spared,
                ..
            } => threads.wait(warp, lanes, queue, spared),
            Order::Allocated(addresses) => self.checker.forget(addresses),
            Order::ProxyFence { .. } | Order::Grid { .. } => {}
        }
    }

    fn warp_sync(&mut self, warp: u32, lanes: u32) {
        self.checker.threads.warp_barrier(warp, lanes);
        self.inner.warp_sync(warp, lanes);
    }

    fn block_barrier(&mut self) {
        self.inner.block_barrier();
    }

    fn exit(&mut self, warp: u32, lanes: u32) {
        self.checker.threads.exit(warp, lanes);
        self.inner.exit(warp, lanes);
    }

    fn end_block(&mut self) {
        self.inner.end_block();
    }
}
