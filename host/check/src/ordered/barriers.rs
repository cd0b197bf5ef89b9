//! Barriers of a warp, of a block and of the cluster, and exits, which can complete any of them.

use std::ops::Range;

use super::clock::{Strength, View};
use super::digest::Parts;
use super::pairing::{Breach, Mark};
use super::{Cluster, Status, Threads};
use crate::{Arrival, Arrivals, LANES, Misuses};

const WARP: u32 = LANES as u32;

/// One of a block's barriers, until it next completes. It counts whole warps.
#[derive(Clone, Default)]
pub(super) struct Barrier {
    gathered: View,
    /// The warps that have arrived, as a mask over the block's.
    warps: u32,
    /// How many arrivals that makes: a warp that does not wait may come twice.
    arrivals: u32,
    /// The threads that are expected, or 0 for all that have not exited.
    expected: u32,
    instructions: Arrivals,
    /// The arrivals so far.
    arrived: Vec<WarpArrival>,
}

/// One warp's arrival at a barrier.
#[derive(Clone)]
pub(super) struct WarpArrival {
    /// That of each lane which has not exited.
    lanes: Vec<Mark>,
    /// The threads that it expects, where a barrier with no count expects the whole block.
    count: u32,
}

#[derive(Clone)]
pub(super) struct ClusterBarrier {
    gathered: View,
    completed: View,
    /// How many times it has completed.
    phases: u32,
    /// Threads that have neither arrived nor exited.
    missing: u32,
}

impl ClusterBarrier {
    pub fn new(threads: u32) -> Self {
        Self {
            gathered: View::default(),
            completed: View::default(),
            phases: 0,
            missing: threads,
        }
    }
}

pub(super) fn warp_of(thread: u32) -> Range<u32> {
    thread / WARP * WARP..(thread / WARP + 1) * WARP
}

impl Cluster<'_> {
    fn status(&self, thread: u32) -> Status {
        self.threads[thread as usize].status
    }

    fn set_status(&mut self, thread: u32, status: Status) {
        self.threads[thread as usize].status = status;
    }

    pub(super) fn rank(&self, thread: u32) -> u32 {
        thread / self.rules.threads_per_rank()
    }

    pub(super) fn block_of(&self, thread: u32) -> Range<u32> {
        let size = self.rules.threads_per_rank();
        self.rank(thread) * size..(self.rank(thread) + 1) * size
    }

    /// The threads come to a warp barrier whose mask holds them.
    pub fn warp_sync(&mut self, threads: impl Into<Threads>, mask: u32) {
        self.wait_in_warp(threads.into(), mask, true);
    }

    /// The threads come to an instruction that waits for the lanes of `mask`, but orders no memory.
    pub fn warp_collective(&mut self, threads: impl Into<Threads>, mask: u32) {
        self.wait_in_warp(threads.into(), mask, false);
    }

    fn wait_in_warp(&mut self, threads: Threads, mask: u32, orders: bool) {
        for thread in threads.each() {
            self.threads[thread as usize].orders_warp = orders;
            self.set_status(thread, Status::InWarp(mask));
        }
        self.try_warp_sync(threads.first(), mask);
    }

    fn try_warp_sync(&mut self, thread: u32, mask: u32) {
        let named = warp_of(thread).filter(|other| mask >> (other % WARP) & 1 == 1);
        // Lanes mostly come in order, so the last are the likeliest to be missing.
        if !named
            .clone()
            .rev()
            .all(|other| [Status::InWarp(mask), Status::Exited].contains(&self.status(other)))
        {
            return;
        }
        let present =
            Threads::beside(thread, mask).filter(|lane| self.status(lane) != Status::Exited);
        let ordering = present.filter(|lane| self.threads[lane as usize].orders_warp);
        let others = Threads::beside(thread, present.lanes & !ordering.lanes);
        let mut gathered = View::default();
        self.gather(ordering, Strength::Memory, &mut gathered);
        self.gather(others, Strength::Elapsed, &mut gathered);
        self.let_go(present.each(), &mut gathered);
    }

    fn let_go(&mut self, threads: impl IntoIterator<Item = u32>, gathered: &mut View) {
        gathered.fold();
        for thread in threads {
            self.acquire(thread, gathered);
            self.set_status(thread, Status::Running);
        }
    }

    /// The threads come to barrier `id` of their block, which expects `count` threads, or all if that
    /// is 0. `aligned` is the instruction's number, if the whole warp must be there.
    pub fn barrier(
        &mut self,
        threads: impl Into<Threads>,
        (id, count): (u32, u32),
        waits: bool,
        aligned: Option<u32>,
        misuses: &mut Misuses,
    ) {
        let threads: Threads = threads.into();
        let thread = threads.first();
        let (rank, block) = (self.rank(thread), self.block);
        let barrier = self.barriers.entry((rank, id)).or_default();
        barrier.expected = count;
        // A warp that does not wait may be at another barrier before this one completes.
        if let Some(number) = aligned.filter(|_| waits) {
            barrier.instructions.arrive(
                Arrival {
                    barrier: number,
                    thread,
                    is_for_all: count == 0,
                },
                block,
                misuses,
            );
        }
        for thread in threads.each() {
            self.threads[thread as usize].barrier_count = count;
            self.finish_loads(thread);
            if waits {
                self.acquire_counted_bytes(thread);
            }
            self.set_status(thread, Status::AtBarrier { id, waits });
        }
        self.try_warp_arrival(thread, id);
    }

    /// Counts the thread's warp, if all that is left of it has come to barrier `id`.
    fn try_warp_arrival(&mut self, thread: u32, id: u32) {
        let is_there =
            |status| matches!(status, Status::AtBarrier { id: other, .. } if other == id);
        if !warp_of(thread)
            .rev()
            .all(|lane| is_there(self.status(lane)) || self.status(lane) == Status::Exited)
        {
            return;
        }
        let key = (self.rank(thread), id);
        let mut barrier = self.barriers.remove(&key).unwrap_or_default();
        barrier.arrivals += 1;
        let arrival = self.check_arrival(thread, key, &barrier);
        barrier.arrived.push(arrival);
        let present = Threads::beside(thread, u32::MAX).filter(|lane| is_there(self.status(lane)));
        self.gather(present, Strength::Memory, &mut barrier.gathered);
        for lane in present.each() {
            if self.status(lane) == (Status::AtBarrier { id, waits: true }) {
                barrier.warps |= 1 << (thread % self.rules.threads_per_rank() / WARP);
            } else {
                self.set_status(lane, Status::Running);
            }
        }
        self.barriers.insert(key, barrier);
        self.try_barrier(thread, id);
    }

    /// Checks that the warp of `thread`, which is all at `barrier`, agrees on the count with those
    /// that came before it, and could not have come before the barrier last completed.
    fn check_arrival(&mut self, thread: u32, key: (u32, u32), barrier: &Barrier) -> WarpArrival {
        let present = warp_of(thread).filter(|&lane| self.status(lane) != Status::Exited);
        let lanes: Vec<Mark> = present.map(|lane| self.mark(lane)).collect();
        let count_of =
            |mark: &Mark| match self.threads[mark.operation.thread as usize].barrier_count {
                0 => self.rules.threads_per_rank(),
                count => count,
            };
        let (own, count) = (lanes[0], count_of(&lanes[0]));
        let follows = |earlier: &WarpArrival| {
            lanes.iter().any(|lane| {
                let view = &self.threads[lane.time.agent as usize].view;
                earlier.lanes.iter().any(|mark| view.has_elapsed(mark.time))
            })
        };
        let previous = self.generations.get(&key).into_iter().flatten();
        // A barrier for one warp pairs it with no other.
        let overtaken = previous
            .filter(|earlier| (earlier.count, count) != (WARP, WARP))
            .find(|earlier| !follows(earlier));
        let mut others = barrier.arrived.first().into_iter().chain(overtaken);
        let other_count = (others
            .find(|other| other.count != count)
            .map(|other| &other.lanes[0]))
        .or_else(|| lanes.iter().find(|lane| count_of(lane) != count));
        let breach = match (other_count, overtaken) {
            _ if !count.is_multiple_of(WARP) => Some((Breach::PartialWarp, own)),
            (Some(&other), _) => Some((Breach::MixedCounts, other)),
            (None, earlier) => earlier.map(|earlier| (Breach::BarrierOvertaken, earlier.lanes[0])),
        };
        if let Some((breach, other)) = breach {
            self.breach(breach, [other, own]);
        }
        WarpArrival { lanes, count }
    }

    /// The warps of the thread's block that have not exited, as a mask.
    fn live_warps(&self, thread: u32) -> u32 {
        let is_live = |first: u32| warp_of(first).any(|lane| self.status(lane) != Status::Exited);
        self.block_of(thread)
            .step_by(LANES)
            .zip(0..)
            .fold(0, |live, (first, warp)| {
                live | u32::from(is_live(first)) << warp
            })
    }

    /// The threads that have arrived, and that are expected. Only a barrier with no count does
    /// without the warps that have exited.
    fn progress(&self, thread: u32, barrier: &Barrier) -> (u32, u32) {
        let expected = match barrier.expected {
            0 => self.live_warps(thread).count_ones() * WARP,
            count => count,
        };
        (barrier.arrivals * WARP, expected)
    }

    pub(super) fn barrier_progress(&self, thread: u32) -> Option<(u32, u32)> {
        let Status::AtBarrier { id, .. } = self.status(thread) else {
            return None;
        };
        Some(self.progress(thread, self.barriers.get(&(self.rank(thread), id))?))
    }

    fn try_barrier(&mut self, thread: u32, id: u32) {
        let key = (self.rank(thread), id);
        let progress = self
            .barriers
            .get(&key)
            .map(|barrier| self.progress(thread, barrier));
        let is_complete =
            progress.is_some_and(|(arrived, expected)| arrived > 0 && arrived >= expected);
        let Some(mut barrier) = is_complete.then(|| self.barriers.remove(&key)).flatten() else {
            return;
        };
        let block = self.block_of(thread);
        let is_counted = |other: u32| barrier.warps >> ((other - block.start) / WARP) & 1 == 1;
        let is_waiting = |&other: &u32| {
            is_counted(other) && self.status(other) == Status::AtBarrier { id, waits: true }
        };
        let waiting: Vec<u32> = block.clone().filter(is_waiting).collect();
        for other in block.clone().filter(|_| barrier.expected == 0) {
            let other = &mut self.threads[other as usize];
            other.missed_barrier = other.status == Status::Exited;
        }
        let is_everyone = waiting.len() as u32 == self.live;
        self.let_go(waiting, &mut barrier.gathered);
        self.generations.insert(key, barrier.arrived);
        if is_everyone {
            self.common = Some(barrier.gathered);
        }
    }

    /// The threads arrive at the cluster's barrier. Unless that `releases`, each hands on only what
    /// came before its latest fence.
    pub fn cluster_arrive(&mut self, threads: impl Into<Threads>, releases: bool) {
        let threads: Threads = threads.into();
        let mut gathered = std::mem::take(&mut self.cluster_barrier.gathered);
        if releases {
            for thread in threads.each() {
                self.finish_loads(thread);
                self.acquire_counted_bytes(thread);
            }
            self.gather(threads, Strength::Memory, &mut gathered);
        } else {
            let fenced =
                (threads.each()).map(|thread| &self.threads[thread as usize].fences.released[1]);
            gathered.gather(fenced, Strength::Memory);
            self.gather(threads, Strength::Elapsed, &mut gathered);
        }
        self.cluster_barrier.gathered = gathered;
        let phases = self.cluster_barrier.phases;
        for thread in threads.each() {
            let state = &mut self.threads[thread as usize];
            if state.cluster_arrivals == phases {
                state.cluster_arrivals += 1;
                self.count_in_cluster();
            }
        }
    }

    /// Each thread waits for the phase that it last arrived in.
    pub fn cluster_wait(&mut self, threads: impl Into<Threads>) {
        let completed = std::mem::take(&mut self.cluster_barrier.completed);
        for thread in threads.into().each() {
            if self.threads[thread as usize].cluster_arrivals > self.cluster_barrier.phases {
                self.set_status(thread, Status::InCluster);
            } else {
                self.acquire(thread, &completed);
            }
        }
        self.cluster_barrier.completed = completed;
    }

    fn count_in_cluster(&mut self) {
        self.cluster_barrier.missing -= 1;
        if self.cluster_barrier.missing > 0 {
            return;
        }
        let mut gathered = std::mem::take(&mut self.cluster_barrier.gathered);
        let waiting = (0..self.threads.len() as u32)
            .filter(|&thread| self.status(thread) == Status::InCluster);
        self.let_go(Vec::from_iter(waiting), &mut gathered);
        let phases = self.cluster_barrier.phases + 1;
        self.cluster_barrier = ClusterBarrier {
            completed: gathered,
            phases,
            ..ClusterBarrier::new(self.live)
        };
    }

    /// The thread exits. That orders nothing, but only a barrier with a count still needs it.
    pub fn exit(&mut self, thread: u32) {
        self.set_status(thread, Status::Exited);
        self.live -= 1;
        self.depart(thread);
        self.check_tensor_exit(thread);
        if self.threads[thread as usize].cluster_arrivals == self.cluster_barrier.phases {
            self.count_in_cluster();
        }
        let mut barrier = None;
        for lane in warp_of(thread) {
            match self.status(lane) {
                Status::InWarp(mask) => self.try_warp_sync(lane, mask),
                Status::AtBarrier { id, .. } => barrier = Some(id),
                _ => {}
            }
        }
        if let Some(id) = barrier {
            self.try_warp_arrival(thread, id);
        } else if warp_of(thread).all(|lane| self.status(lane) == Status::Exited) {
            let rank = self.rank(thread);
            let ids: Vec<u32> = self
                .barriers
                .keys()
                .filter(|key| key.0 == rank)
                .map(|key| key.1)
                .collect();
            ids.into_iter().for_each(|id| self.try_barrier(thread, id));
        }
    }
}

impl Barrier {
    pub fn describe<'a>(&'a self, parts: &mut Parts<'a>) {
        let Self {
            gathered,
            warps,
            arrivals,
            expected,
            instructions,
            arrived,
        } = self;
        parts.plain((warps, arrivals, expected, instructions));
        parts.view(gathered);
        WarpArrival::describe(arrived, parts);
    }
}

impl WarpArrival {
    pub fn describe(all: &[Self], parts: &mut Parts<'_>) {
        parts.plain(all.len());
        for Self { lanes, count } in all {
            parts.plain(count);
            parts.marks(lanes);
        }
    }
}

impl ClusterBarrier {
    /// Gives its count of phases, which threads' arrivals are relative to.
    pub fn describe<'a>(&'a self, parts: &mut Parts<'a>) -> u32 {
        let Self {
            gathered,
            completed,
            phases,
            missing,
        } = self;
        parts.plain(missing);
        parts.view(gathered);
        parts.view(completed);
        *phases
    }
}
