//! The bytes of shared memory that one event touches.

use std::hash::BuildHasher;

use grace_analyze::SiteId;
use grace_check::Issue;
use grace_emulate::{Factor, SharedFactor};
use grace_ir::{Bulk, Completion, Event, MbarrierEvent, Pointer, Queue, Rows, digest};
use grace_ptx::WARP_SIZE;
use rustc_hash::FxBuildHasher;

use super::Execution;
use super::tensor_maps::MAP_BYTES;
use crate::evidence::ThreadAccess;

impl Execution<'_, '_> {
    /// Gives the event's accesses to the checker.
    pub(super) fn accesses(&mut self) {
        let Some(site) = self.traced.site else { return };
        let (words, lane) = (self.words, self.thread % WARP_SIZE);
        let size = self.follower.meaning.sites[site.index()].size;
        match self.traced.event {
            Event::Access {
                address,
                stored,
                bits,
                ..
            } => {
                let stored = words[stored].iter().rev().fold(0, |later: u128, &element| {
                    later << bits | u128::from(element & u64::MAX >> (64 - bits))
                });
                self.touch(site, words[address], size, Issue::Now, |piece| {
                    (stored >> (32 * piece)) as u32
                });
            }
            Event::Atomic(atomic) => {
                self.touch(site, words[atomic.address], size, Issue::Now, |_| 0)
            }
            Event::Mbarrier { address, action } => {
                let (issue, value) = match action {
                    MbarrierEvent::Init { count } => (Issue::Init, words[count] as u32),
                    MbarrierEvent::Invalidate
                    | MbarrierEvent::Update { .. }
                    | MbarrierEvent::Wait { .. }
                    | MbarrierEvent::CopyArrive { .. } => (Issue::Now, 0),
                };
                self.touch(site, words[address], size, issue, |_| value);
            }
            Event::Tiles { lanes, .. } if lane >= lanes => {}
            Event::Tiles {
                address, stored, ..
            } => self.touch(site, words[address], size, Issue::Now, |piece| {
                words[stored]
                    .get(piece as usize)
                    .map_or(0, |&word| word as u32)
            }),
            Event::Copy { to, from, limit } => {
                // Two copies agree if they take the same bytes to the same place.
                let distance = words[from].wrapping_sub(words[to]) ^ words[limit] << 56;
                let source = (distance.wrapping_mul(grace_ir::DIGEST_FACTOR) >> 32) as u32;
                self.touch(site, words[to], size, Issue::Queue(Queue::Copies), |_| {
                    source
                });
            }
            Event::Fill { address, bytes } => {
                self.touch(site, words[address], words[bytes] as u32, Issue::Now, |_| 0);
            }
            Event::Tcgen05(_) => {}
            Event::Rows(ref rows) => self.rows(site, rows),
            Event::Bulk(ref bulk) => self.bulk(site, bulk),
            Event::EditMap(edit) => {
                self.touch(site, words[edit.address], MAP_BYTES, Issue::Now, |_| 0);
            }
            Event::Product { .. } | Event::PublishMap { .. } if lane != 0 => {}
            Event::PublishMap { address } => {
                self.touch(site, words[address], MAP_BYTES, Issue::Now, |_| 0);
                if let Some(start) = self.flatten(words[address]) {
                    self.follower.cluster.publish_map(start..start + MAP_BYTES);
                }
            }
            Event::Product { shared_base, a, b } => {
                let factors = a.map(|a| (Factor::A, words[a])).into_iter();
                self.product(
                    site,
                    words[shared_base] as u32,
                    factors.chain([(Factor::B, words[b])]),
                );
            }
            Event::Fence(..)
            | Event::InitFence
            | Event::ProxyFence
            | Event::RestrictedProxyFence(_)
            | Event::WarpSync { .. }
            | Event::Collective { .. }
            | Event::Barrier { .. }
            | Event::ClusterArrive(_)
            | Event::ClusterWait
            | Event::Commit(_)
            | Event::Wait { .. }
            | Event::Use => {}
        }
    }

    /// Which lane takes which element is not specified. Here no lane has a whole row, nor a half
    /// that a kernel's own layout would give it, so a missing warp barrier shows.
    fn rows(&mut self, site: SiteId, access: &Rows) {
        let Pointer::Shared { rank, offset } = Pointer::decode(self.words[access.address]) else {
            return;
        };
        let (fragment, stride) = (access.fragment, self.words[access.stride] as u32);
        // Two stores agree if they are of one form, and each lane gives both the same.
        let form = (fragment.role, fragment.shape, fragment.by_rows, fragment.ty);
        let value = (digest(&[FxBuildHasher.hash_one((form, self.words)), 0]) >> 32) as u32;
        let half_row = access.row_bytes / 2;
        for (half, shift) in [(0, 5), (1, 13)] {
            let row = (self.thread + shift) % WARP_SIZE;
            let start = u64::from(row * fragment.bits) * u64::from(stride) / 8;
            let offset = offset
                .wrapping_add(start as u32)
                .wrapping_add(half * half_row);
            let bytes = if row < access.rows { half_row } else { 0 };
            let pointer = Pointer::Shared { rank, offset }.encode();
            self.touch(site, pointer, bytes, Issue::Now, |_| value);
        }
    }

    fn bulk(&mut self, first: SiteId, bulk: &Bulk) {
        let (words, image) = (self.words, self.bulk_image(bulk.length));
        let issue = |mbarrier| match bulk.completion {
            Completion::Group => Issue::Queue(Queue::Bulk),
            Completion::Mbarrier => Issue::Mbarrier(self.flatten(mbarrier).unwrap_or(u32::MAX)),
        };
        let mbarriers = self.signalled(bulk);
        let issues: Vec<Issue> = mbarriers.into_iter().map(issue).collect();
        for (site, &pointer) in (first.0..).map(SiteId).zip(&words[bulk.addresses]) {
            let is_destination = self.follower.meaning.sites[site.index()].writes;
            let pointers = if is_destination {
                self.multicast(bulk, pointer)
            } else {
                vec![pointer]
            };
            for (pointer, &issue) in pointers.into_iter().zip(&issues) {
                let Pointer::Shared { rank, offset } = Pointer::decode(pointer) else {
                    continue;
                };
                for (distance, bytes) in image.parts(offset) {
                    let offset = offset.wrapping_add(distance);
                    let pointer = Pointer::Shared { rank, offset }.encode();
                    self.touch(site, pointer, bytes, issue, |_| 0);
                }
            }
        }
    }

    /// `factors` are those in shared memory, each with its descriptor.
    fn product(&mut self, first: SiteId, base: u32, factors: impl Iterator<Item = (Factor, u64)>) {
        let per_rank = self.follower.meaning.clusters.threads_per_rank();
        let (rank, warp) = (self.thread / per_rank, self.thread % per_rank / WARP_SIZE);
        for (site, (operand, descriptor)) in (first.0..).map(SiteId).zip(factors) {
            let Some(factor) = SharedFactor::of(self.instruction, operand) else {
                return self.follower.give_up(
                    "a matrix product had a shape or a layout that is not known",
                    self.evidence,
                );
            };
            // A descriptor has only the low bits of an address, without the block's rank.
            let chunks = factor.chunks(descriptor, warp);
            let offsets = chunks.map(|address| address.wrapping_sub(base % (1 << 18)));
            self.touch_chunks(site, rank, offsets, Issue::Queue(Queue::Products));
        }
    }

    /// Checks the 16 bytes at each of `offsets` in the block of this rank, as one access.
    pub(super) fn touch_chunks(
        &mut self,
        id: SiteId,
        rank: u32,
        offsets: impl Iterator<Item = u32>,
        issue: Issue,
    ) {
        let (meaning, mut chunks) = (
            self.follower.meaning,
            std::mem::take(&mut self.follower.chunks),
        );
        chunks.clear();
        offsets.for_each(|offset| chunks.push(offset));
        let bounds = &meaning.sites[id.index()].bounds;
        let (start, end) = (
            bounds.start,
            bounds
                .end
                .min(meaning.rules.bytes_per_rank())
                .saturating_sub(15),
        );
        let is_inside =
            |offset: u32| (offset >= start) & (offset < end) & offset.is_multiple_of(16);
        let are_inside = chunks
            .iter()
            .fold(true, |all, &offset| all & is_inside(offset));
        if are_inside && rank < meaning.clusters.size() && self.follower.tile_memory.is_empty() {
            let first = rank * meaning.rules.bytes_per_rank();
            chunks.iter_mut().for_each(|offset| *offset += first);
            let races = &mut self.evidence.races;
            (self.follower.cluster).access_chunks(self.thread, id.0, &chunks, issue, races);
        } else {
            for &offset in &chunks {
                self.touch(
                    id,
                    Pointer::Shared { rank, offset }.encode(),
                    16,
                    issue,
                    |_| 0,
                );
            }
        }
        self.follower.chunks = chunks;
    }

    /// Checks `bytes` from `pointer`, if they are shared memory. `value` gives each piece's word.
    pub(super) fn touch(
        &mut self,
        id: SiteId,
        pointer: u64,
        bytes: u32,
        issue: Issue,
        value: impl Fn(u32) -> u32,
    ) {
        let (Pointer::Shared { offset, .. }, 1..) = (Pointer::decode(pointer), bytes) else {
            return;
        };
        let meaning = self.follower.meaning;
        let site = &meaning.sites[id.index()];
        let is_inside = offset >= site.bounds.start
            && offset
                .checked_add(bytes)
                .is_some_and(|end| end <= site.bounds.end);
        let Some(start) = self
            .flatten(pointer)
            .filter(|_| is_inside && offset.is_multiple_of(site.size))
        else {
            let (block, thread) = meaning.clusters.locate(self.follower.block, self.thread);
            // Of a range that runs over the end, the first piece that does.
            let over = site.bounds.end.saturating_sub(offset) / site.size * site.size;
            let offset = if site.bounds.contains(&offset) && over < bytes {
                offset + over
            } else {
                offset
            };
            return self.evidence.add_out_of_bounds(
                id,
                ThreadAccess {
                    block,
                    thread,
                    offset,
                },
            );
        };
        if self.follower.tile_memory.locate(start).is_some() {
            return;
        }
        let (cluster, races) = (&mut self.follower.cluster, &mut self.evidence.races);
        // Each lane of a warp reads the mbarrier that it waits on. Any other access is one thread's.
        let is_each = self.traced.event.is_mbarrier_wait();
        let threads = if is_each {
            self.threads
        } else {
            self.thread.into()
        };
        let end = start + (bytes & !(meaning.rules.site(id.0).piece() - 1));
        for thread in threads.each().filter(|_| start < end) {
            cluster.access_range(thread, id.0, start..end, &value, issue, races);
        }
    }
}
