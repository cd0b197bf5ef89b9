//! What one event does to the order of accesses.

use grace_analyze::Moment;
use grace_check::{Misuse, Threads};
use grace_ir::{Atomic, Bulk, Completion, Event, MbarrierEvent, Ordering, Queue, Scope};

use super::Execution;

/// How a `.volatile` access orders.
const VOLATILE: (Ordering, Scope) = (Ordering::Relaxed, Scope::System);

impl Execution<'_, '_> {
    /// Gives the checker the synchronisation of the traced instruction with this number.
    pub(super) fn synchronise(&mut self, number: u32) {
        let (thread, threads, words) = (self.thread, self.threads, self.words);
        let among = |mask: u64| {
            let lanes = threads.lanes & mask as u32;
            (lanes != 0).then_some(Threads { lanes, ..threads })
        };
        let cluster = &mut self.follower.cluster;
        match self.traced.event {
            // Only a flag is sent in the order in which it took effect.
            Event::Access { .. } | Event::Atomic(_) if self.traced.moment != Moment::Together => {}
            Event::Access {
                address, writes, ..
            } => match writes {
                true => cluster.atomic_write(thread, words[address], false, VOLATILE),
                false => self.read_flag(words[address], VOLATILE),
            },
            Event::Atomic(ref atomic) => self.atomic(atomic),
            Event::Fence(ordering, scope) => cluster.fence(thread, (ordering, scope)),
            Event::InitFence => cluster.init_fence(thread),
            Event::ProxyFence => cluster.proxy_fence(thread),
            Event::RestrictedProxyFence(ordering) => {
                cluster.restricted_proxy_fence(thread, ordering)
            }
            Event::WarpSync { mask } => {
                among(words[mask]).inspect(|&named| cluster.warp_sync(named, words[mask] as u32));
                if let Some(others) = among(!words[mask]) {
                    let block = self.follower.block;
                    (self.evidence.misuses).add(Misuse::Mask, number, block, others.first());
                }
            }
            Event::Collective { mask } => {
                among(words[mask])
                    .inspect(|&named| cluster.warp_collective(named, words[mask] as u32));
            }
            Event::Barrier {
                id,
                threads: count,
                waits,
                aligned,
            } => cluster.barrier(
                threads,
                (words[id] as u32 % 16, words[count] as u32),
                waits,
                aligned.then_some(number),
                &mut self.evidence.misuses,
            ),
            Event::ClusterArrive(ordering) => cluster.cluster_arrive(threads, ordering.releases()),
            Event::ClusterWait => cluster.cluster_wait(threads),
            Event::Mbarrier { address, action } => self.mbarrier(words[address], action),
            Event::Copy { .. } => cluster.issue(thread, Queue::Copies),
            Event::Commit(queue) => threads
                .each()
                .for_each(|thread| cluster.commit(thread, queue)),
            Event::Wait {
                queue,
                pending,
                commits,
            } => {
                for thread in threads.each() {
                    if commits {
                        cluster.commit(thread, queue);
                    }
                    cluster.wait(thread, queue, pending);
                }
            }
            Event::Bulk(ref bulk) => match bulk.completion {
                Completion::Group => cluster.issue(thread, Queue::Bulk),
                Completion::Mbarrier => self.count_bytes(bulk),
            },
            Event::Tcgen05(ref event) => self.tcgen05(event),
            Event::Product { .. } => cluster.issue_product(threads),
            Event::EditMap(ref edit) => self.follower.meaning.tensor_maps.edit(edit, words),
            Event::Tiles { .. }
            | Event::Rows(_)
            | Event::Fill { .. }
            | Event::PublishMap { .. }
            | Event::Use => {}
        }
    }

    fn read_flag(&mut self, address: u64, order: (Ordering, Scope)) {
        (self.follower.cluster).atomic_read(self.thread, address, order);
        self.follower.latest[self.thread as usize].polled = Some(address);
    }

    fn atomic(&mut self, atomic: &Atomic) {
        if self.tile_barrier(atomic) {
            return;
        }
        let (address, order) = (self.words[atomic.address], (atomic.ordering, atomic.scope));
        let unused_bits = 64_u32.saturating_sub(8 * atomic.bytes);
        let failed = atomic.comparison.is_some_and(|[compared, found]| {
            (self.words[compared] ^ self.words[found]) << unused_bits != 0
        });
        if atomic.reads {
            self.read_flag(address, order);
        }
        if atomic.writes && !failed {
            (self.follower.cluster).atomic_write(self.thread, address, atomic.updates, order);
        }
    }

    /// An mbarrier that is outside shared memory orders nothing. Its access has been reported.
    fn mbarrier(&mut self, pointer: u64, action: MbarrierEvent) {
        let Some(at) = self.flatten(pointer) else {
            return;
        };
        let (thread, words, cluster) = (self.thread, self.words, &mut self.follower.cluster);
        match action {
            MbarrierEvent::Init { count } => cluster.mbarrier_init(at, words[count] as u32),
            MbarrierEvent::Invalidate => cluster.mbarrier_invalidate(thread, at),
            MbarrierEvent::Update {
                arrivals,
                bytes,
                drops,
                completes,
                ordering,
                scope,
            } => {
                if self.traced.keeps_token {
                    cluster.mbarrier_arrive_and_wait(thread, at);
                }
                let arrivals = (words[arrivals] as u32, drops);
                let bytes = i64::from(words[bytes] as u32) * if completes { -1 } else { 1 };
                cluster.mbarrier_update(thread, at, arrivals, bytes, (ordering, scope));
            }
            MbarrierEvent::Wait { succeeded, .. } if words[succeeded] == 0 => {
                for thread in self.threads.each() {
                    self.follower.latest[thread as usize].polled = Some(pointer);
                }
            }
            MbarrierEvent::Wait {
                parity,
                ordering,
                scope,
                ..
            } => {
                let parity = parity.map(|parity| words[parity] as u32);
                cluster.mbarrier_wait(self.threads, at, parity, (ordering, scope));
            }
            MbarrierEvent::CopyArrive { counts } => cluster.copy_arrive(thread, at, counts),
        }
    }

    fn count_bytes(&mut self, bulk: &Bulk) {
        let bytes = self.bulk_image(bulk.length).counted;
        for pointer in self.signalled(bulk) {
            if let Some(at) = self.flatten(pointer) {
                self.follower.cluster.count_bytes(self.thread, at, bytes);
            }
        }
    }
}
