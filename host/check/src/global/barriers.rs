//! Barriers of warps, blocks and clusters, mbarriers, and the completion of copies.

use grace_model::{Ordering, Queue, Scope};
use rustc_hash::FxHashMap;

use super::flags::Carried;
use super::rules::Agent;
use super::threads::{Knowledge, OwnTimes, Threads, View, level_of};
use crate::lanes;

/// How many groups of copies a warp can have in flight. Older ones complete with the next.
const MAX_GROUPS: usize = 4096;

#[derive(Default)]
pub(super) struct Barriers {
    /// What the warps that have arrived and gone on hand to each barrier, by rank and id.
    arrived: FxHashMap<(u32, u32), View>,
    /// What the cluster's barrier has been given, and what of that is in complete phases.
    cluster: [Knowledge; 2],
    /// What each mbarrier has been given, by the parity of the phase.
    mbarriers: FxHashMap<u32, [Phase; 2]>,
}

#[derive(Clone, Default)]
struct Phase {
    arrivals: Carried,
    /// The copies that it waits for, which need no scope.
    copies: Knowledge,
}

impl Threads<'_> {
    /// Adds to `met` what these lanes bring to a barrier. That includes their fences: a fence and
    /// a flag work together though they are different threads', if a barrier lies between them.
    fn bring(&mut self, met: &mut View, warp: u32, lanes: u32) {
        self.release(&mut met.known, warp, lanes);
        for (lanes, view) in self.warps[warp as usize].views_of(lanes) {
            let Some(fences) = &view.fences else {
                continue;
            };
            let all = met.fences_mut();
            for ((into, _), (known, own)) in all.released.iter_mut().zip(&fences.released) {
                into.join(known);
                self.add_own(into, warp, lanes, *own);
            }
            (all.observed.iter_mut().zip(&fences.observed))
                .for_each(|(into, seen)| into.join(seen));
        }
    }

    /// Lanes of one warp have met.
    pub fn warp_barrier(&mut self, warp: u32, lanes: u32) {
        let state = &self.warps[warp as usize];
        let is_whole = state.live & !(lanes | self.absent_lanes(warp)) == 0;
        let lanes = if is_whole {
            state.live
        } else {
            lanes & state.live
        };
        let is_idle = self.is_settled
            || matches!(&state.views[..], [(_, view)] if !state.has_accessed
                && view.fences.is_none()
                && view.waited == OwnTimes::default()
                && view.known.own.knows(warp as usize, lanes, state.now - 1));
        if !is_idle {
            let mut met = View::default();
            self.bring(&mut met, warp, lanes);
            self.changed(warp).assign(lanes, met);
        }
    }

    /// The lanes that lie beyond the end of their block.
    pub(super) fn absent_lanes(&self, warp: u32) -> u32 {
        let rules = self.rules();
        match rules.threads % 32 {
            0 => 0,
            _ => u32::MAX.unbounded_shl(rules.threads - warp % rules.warps_per_block() * 32),
        }
    }

    /// A warp has arrived at a barrier of its block, and goes on.
    pub fn barrier_arrive(&mut self, warp: u32, id: u32) {
        if !self.is_settled {
            let key = (self.rank_of(warp) as u32, id);
            let mut met = self.barriers.arrived.remove(&key).unwrap_or_default();
            self.bring(&mut met, warp, self.warps[warp as usize].live);
            self.barriers.arrived.insert(key, met);
        }
    }

    /// A barrier of the block of this rank opens for these of its warps, one bit each.
    pub fn barrier_open(&mut self, rank: u32, id: u32, waiting: u32) {
        if self.is_settled {
            return;
        }
        let first = rank * self.rules().warps_per_block();
        let warps = || lanes(waiting).map(|warp| first + warp as u32);
        let mut met = self
            .barriers
            .arrived
            .remove(&(rank, id))
            .unwrap_or_default();
        for warp in warps() {
            self.bring(&mut met, warp, self.warps[warp as usize].live);
        }
        let is_running =
            |&warp: &u32| self.warps[warp as usize].live & !self.absent_lanes(warp) != 0;
        let running = (0..self.warps.len() as u32).filter(is_running).count();
        let is_for_all = running == waiting.count_ones() as usize;
        let now = self.latest();
        for warp in warps() {
            // With one time, their next accesses can share runs.
            self.warps[warp as usize].now = now;
            self.warps[warp as usize].assign(u32::MAX, met.clone());
        }
        if is_for_all {
            (self.common, self.epoch) = (met.known.own, now);
            self.past = if self.has_strays { self.past } else { now };
            self.is_settled = self.barriers.arrived.is_empty();
        }
    }

    /// Lanes have arrived at the cluster's barrier.
    pub fn cluster_arrive(&mut self, warp: u32, lanes: u32, ordering: Ordering) {
        let mut given = std::mem::take(&mut self.barriers.cluster[0]);
        self.add_fenced(&mut given, warp, lanes, level_of(Scope::Cluster));
        if ordering.releases() {
            self.release(&mut given, warp, lanes);
        }
        self.barriers.cluster[0] = given;
    }

    /// A phase of the cluster's barrier is complete.
    pub fn cluster_complete(&mut self) {
        self.barriers.cluster[1] = self.barriers.cluster[0].clone();
    }

    /// Lanes have got past the cluster's barrier.
    pub fn cluster_pass(&mut self, warp: u32, lanes: u32) {
        self.acquire(warp, lanes, &self.barriers.cluster[1].clone());
    }

    /// An mbarrier, which may be known by any number, starts afresh.
    pub fn mbarrier_init(&mut self, mbarrier: u32) {
        self.barriers.mbarriers.remove(&mbarrier);
    }

    /// Lanes have arrived in the phase of this parity.
    pub fn mbarrier_arrive(
        &mut self,
        (warp, lanes): (u32, u32),
        (mbarrier, parity): (u32, bool),
        order: (Ordering, Scope),
    ) {
        let given = self.given(warp, lanes, order);
        if !given[0].is_empty() {
            let rank = self.rank_of(warp);
            self.phase(mbarrier, parity).arrivals.add(rank, &given);
        }
    }

    /// Lanes have seen the phase of this parity complete, and so all before it.
    pub fn mbarrier_pass(
        &mut self,
        (warp, lanes): (u32, u32),
        (mbarrier, parity): (u32, bool),
        (ordering, scope): (Ordering, Scope),
    ) {
        let rank = self.rank_of(warp);
        let Some(phases) = self.barriers.mbarriers.get_mut(&mbarrier) else {
            return;
        };
        let complete = phases[usize::from(parity)].clone();
        let next = &mut phases[usize::from(!parity)];
        next.arrivals.join(&complete.arrivals);
        next.copies.join(&complete.copies);
        self.acquire(warp, lanes, &complete.copies);
        let found = complete.arrivals.found(rank);
        for (level, found) in found.iter().enumerate().take(level_of(scope) + 1) {
            self.observe(warp, lanes, found, level, ordering.acquires());
        }
    }

    /// The phase of this parity will wait for a lane's copies of this kind so far.
    pub fn copy_signal(
        &mut self,
        (warp, lane): (u32, u32),
        (mbarrier, parity): (u32, bool),
        queue: Queue,
    ) {
        let agent = match queue {
            Queue::Copies => Agent::Copies,
            Queue::Bulk => Agent::BulkSignals,
            Queue::Products => {
                // `tcgen05.commit` releases all that its thread knows, to any block.
                let mut given = std::mem::take(&mut self.phase(mbarrier, parity).copies);
                self.release(&mut given, warp, 1 << lane);
                self.phase(mbarrier, parity).copies = given;
                return;
            }
        };
        if self.warps[warp as usize].has_copied {
            let (entry, time) = (self.entry(agent as usize, warp), self.changed(warp).tick());
            (self.phase(mbarrier, parity).copies.own).learn(entry, 1 << lane, time);
        }
    }

    fn phase(&mut self, mbarrier: u32, parity: bool) -> &mut Phase {
        &mut self.barriers.mbarriers.entry(mbarrier).or_default()[usize::from(parity)]
    }

    /// Lanes have committed a group of copies.
    pub fn commit(&mut self, warp: u32, lanes: u32, queue: Queue) {
        let warp = &mut self.warps[warp as usize];
        if let Some((index, _)) = grouped(queue).filter(|_| warp.has_copied) {
            let time = warp.tick();
            let commits = &mut warp.commits[index];
            if commits.len() == MAX_GROUPS {
                commits.pop_front();
            }
            commits.push_back((lanes, time));
        }
    }

    /// Lanes have waited for all but their latest `spared` groups.
    pub fn wait(&mut self, warp: u32, lanes: u32, queue: Queue, spared: u32) {
        let has_copied = self.warps[warp as usize].has_copied;
        let Some((index, agent)) = grouped(queue).filter(|_| has_copied) else {
            return;
        };
        let warp = self.changed(warp);
        let mut commits = std::mem::take(&mut warp.commits[index]);
        let (mut later, mut done) = ([0; 32], 0);
        for (mask, time) in commits.iter_mut().rev() {
            let mut reached = 0;
            for lane in crate::lanes(*mask & lanes & !done) {
                reached |= u32::from(later[lane] == spared) << lane;
                later[lane] += 1;
            }
            warp.update(reached, |view| view.waited[agent as usize] = *time);
            done |= reached;
            *mask &= !done;
        }
        commits.retain(|(mask, _)| *mask != 0);
        warp.commits[index] = commits;
    }
}

/// Which of a warp's lists has a queue's groups, and whose accesses they are.
fn grouped(queue: Queue) -> Option<(usize, Agent)> {
    match queue {
        Queue::Copies => Some((0, Agent::Copies)),
        Queue::Bulk => Some((1, Agent::BulkGroups)),
        Queue::Products => None,
    }
}
