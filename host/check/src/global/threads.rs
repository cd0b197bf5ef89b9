//! What each thread of a cluster knows to have happened.
//!
//! Lanes that know the same share one [`View`], so a warp usually has one. A warp's time moves on
//! only if it has made an access since it last released, so barriers between which global memory
//! is left alone cost next to nothing.

use std::collections::VecDeque;
use std::sync::Arc;

use grace_model::Scope;

use super::barriers::Barriers;
use super::clock::Clock;
use super::flags::OwnFlags;
use super::grid_clock::GridClock;
use super::rules::{Agent, Rules};
use super::run::{THREAD_BITS, ThreadId, cluster_of, thread_of};
use super::shadow::Shadow;

/// How many scopes are told apart: the block, the cluster, and the device or more.
pub(super) const LEVELS: usize = 3;

pub(super) fn level_of(scope: Scope) -> usize {
    (scope as usize).min(LEVELS - 1)
}

/// Accesses that are known to have happened.
#[derive(Clone, Debug, Default)]
pub(super) struct Knowledge {
    /// Those of the cluster itself.
    pub own: Clock,
    /// Those of others. What it has of the cluster itself is in `own` too.
    pub others: GridClock,
    /// Those of any cluster that a proxy fence has followed, so that bulk copies see them.
    pub fenced: GridClock,
    /// Those of any cluster that flags show to be over, with or without order. Only reads count.
    pub finished: GridClock,
}

impl Knowledge {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty()
            && self.others.is_empty()
            && self.fenced.is_empty()
            && self.finished.is_empty()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.own.is_same(&other.own)
            && self.others.is_same(&other.others)
            && self.fenced.is_same(&other.fenced)
            && self.finished.is_same(&other.finished)
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.own.covers(&other.own)
            && self.others.covers(&other.others)
            && self.fenced.covers(&other.fenced)
            && self.finished.covers(&other.finished)
    }

    pub fn join(&mut self, other: &Self) {
        self.own.join(&other.own);
        self.others.join(&other.others);
        self.fenced.join(&other.fenced);
        self.finished.join(&other.finished);
    }
}

/// Times that each lane has of itself, and not of its neighbours: one for each [`Agent`], and then
/// that of its latest proxy fence.
pub(super) type OwnTimes = [u32; Agent::COUNT + 1];
const PROXY_FENCE: usize = Agent::COUNT;

/// What some lanes' fences have to do with their flags, by level.
#[derive(Clone, Debug, Default)]
pub(super) struct Fences {
    /// What they knew at their latest fence of at least that scope.
    pub released: [(Knowledge, OwnTimes); LEVELS],
    /// What their relaxed reads have found, which their next such fence acquires.
    pub observed: [Knowledge; LEVELS],
}

/// What some lanes know.
#[derive(Clone, Debug, Default)]
pub(super) struct View {
    pub known: Knowledge,
    /// The copies that each has waited for, and its latest proxy fence.
    pub waited: OwnTimes,
    pub fences: Option<Arc<Fences>>,
}

impl View {
    pub fn fences_mut(&mut self) -> &mut Fences {
        Arc::make_mut(self.fences.get_or_insert_default())
    }
}

#[derive(Default)]
pub(super) struct Warp {
    /// The time of its next access.
    pub now: u32,
    /// Whether it has made one at that time.
    pub has_accessed: bool,
    /// Whether it has issued a copy that was checked.
    pub has_copied: bool,
    /// The lanes that have not exited. Those that never existed stay among them.
    pub live: u32,
    /// Each lane is in one of these.
    pub views: Vec<(u32, View)>,
    /// Its groups of small and of bulk copies, oldest first, as their lanes and their time.
    pub commits: [VecDeque<(u32, u32)>; 2],
}

impl Warp {
    /// A time that covers its accesses so far, and no later one.
    pub fn tick(&mut self) -> u32 {
        let is_used = std::mem::take(&mut self.has_accessed);
        self.now = self.now.saturating_add(is_used.into());
        self.now - 1
    }

    /// The views of these lanes, each with its share of them.
    pub fn views_of(&self, lanes: u32) -> impl Iterator<Item = (u32, &View)> {
        let shares = self
            .views
            .iter()
            .map(move |(mask, view)| (mask & lanes, view));
        shares.filter(|(mask, _)| *mask != 0)
    }

    /// Changes the views of these lanes.
    pub fn update(&mut self, lanes: u32, mut change: impl FnMut(&mut View)) {
        for index in 0..self.views.len() {
            let (mask, view) = &mut self.views[index];
            if *mask & !lanes == 0 {
                change(view);
            } else if *mask & lanes != 0 {
                let mut part = (*mask & lanes, view.clone());
                *mask &= !lanes;
                change(&mut part.1);
                self.views.push(part);
            }
        }
    }

    /// Gives these lanes one view.
    pub fn assign(&mut self, lanes: u32, view: View) {
        self.views.retain_mut(|(mask, _)| {
            *mask &= !lanes;
            *mask != 0
        });
        self.views.push((lanes, view));
    }
}

/// The order between the threads of one cluster, and what they know of other clusters. Warps and
/// threads are numbered across the cluster, with whole warps for each block.
pub struct Threads<'s> {
    pub(super) shadow: &'s Shadow,
    /// The cluster's number in the grid.
    pub(super) number: u64,
    pub(super) warps: Vec<Warp>,
    /// What all threads knew after the latest barrier at which they all met.
    pub(super) common: Clock,
    /// The time at which the warps went on from there. Those that had exited have no later one.
    pub(super) epoch: u32,
    /// All threads follow whatever any did itself before this time.
    pub(super) past: u32,
    /// Whether a thread may have exited after an access that is not past, which then never will be.
    pub(super) has_strays: bool,
    /// Whether nothing has happened since that barrier which another such barrier would hand on.
    pub(super) is_settled: bool,
    pub(super) barriers: Barriers,
    pub(super) flags: OwnFlags,
}

impl<'s> Threads<'s> {
    pub(super) fn new(shadow: &'s Shadow) -> Self {
        let count = shadow.rules.blocks * shadow.rules.warps_per_block();
        Self {
            shadow,
            number: 0,
            warps: (0..count).map(|_| Warp::default()).collect(),
            common: Clock::default(),
            epoch: 0,
            past: 1,
            has_strays: false,
            is_settled: true,
            barriers: Barriers::default(),
            flags: OwnFlags::default(),
        }
    }

    pub(super) fn begin(&mut self, cluster: u64) {
        (self.number, self.common, self.is_settled) = (cluster, Clock::default(), true);
        (self.epoch, self.barriers, self.flags) = Default::default();
        (self.past, self.has_strays) = (1, false);
        for warp in &mut self.warps {
            (warp.now, warp.live) = (1, u32::MAX);
            (warp.has_accessed, warp.has_copied) = (false, false);
            warp.assign(u32::MAX, View::default());
            warp.commits.iter_mut().for_each(VecDeque::clear);
        }
    }

    /// Lanes have exited. What they did since they last released stays unordered.
    pub fn exit(&mut self, warp: u32, lanes: u32) {
        let warp = &mut self.warps[warp as usize];
        warp.live &= !lanes;
        self.has_strays |= warp.has_accessed || warp.now > self.past;
    }

    /// Marks a moment in the warp's execution. Whatever it releases from now on includes that.
    pub fn mark(&mut self, warp: u32) -> u32 {
        self.warps[warp as usize].tick();
        self.time_of_access(warp, Agent::Thread)
    }

    /// Takes a step, and gives the lanes of `warp` that it has told more of their own cluster.
    pub fn learners(&mut self, warp: u32, step: impl FnOnce(&mut Self)) -> u32 {
        let before = self.warps[warp as usize].views.clone();
        step(self);
        let mut learners = 0;
        for (lanes, before) in before {
            for (lanes, after) in self.warps[warp as usize].views_of(lanes) {
                learners |= if before.known.own.covers(&after.known.own) {
                    0
                } else {
                    lanes
                };
            }
        }
        learners
    }

    /// The latest [mark](Threads::mark) of the thread `other` that happens before what `thread` does now.
    pub fn known_mark(&self, thread: u32, other: u32) -> u32 {
        let known = &self.view_of(thread).known.own;
        known.get(other as usize / 32, other as usize % 32)
    }

    pub(super) fn rules(&self) -> &'s Rules {
        &self.shadow.rules
    }

    pub(super) fn id(&self, thread: u32) -> ThreadId {
        self.number << THREAD_BITS | u64::from(thread)
    }

    pub(super) fn rank_of(&self, warp: u32) -> usize {
        (warp / self.rules().warps_per_block()) as usize
    }

    /// The narrowest scope that has both threads.
    pub(super) fn distance(&self, a: ThreadId, b: ThreadId) -> Scope {
        let rank = |id| self.rank_of(thread_of(id) / 32);
        if cluster_of(a) != cluster_of(b) {
            Scope::Device
        } else if self.rules().blocks > 1 && rank(a) != rank(b) {
            Scope::Cluster
        } else {
            Scope::Block
        }
    }

    pub(super) fn time_of_access(&mut self, warp: u32, agent: Agent) -> u32 {
        let warp = self.changed(warp);
        warp.has_accessed = true;
        warp.has_copied |= agent != Agent::Thread;
        warp.now
    }

    /// A warp, for a change that a barrier may have to hand on.
    pub(super) fn changed(&mut self, warp: u32) -> &mut Warp {
        self.is_settled = false;
        &mut self.warps[warp as usize]
    }

    pub(super) fn view_of(&self, thread: u32) -> &View {
        let mut views = self.warps[thread as usize / 32].views_of(1 << (thread % 32));
        views.next().expect("each lane has a view").1
    }

    /// Whether a thread exited after an access at `time`, and the others have met at a barrier since.
    pub(super) fn missed_barrier(&self, thread: u32, time: u32) -> bool {
        self.warps[thread as usize / 32].live >> (thread % 32) & 1 == 0 && time < self.epoch
    }

    /// Where a [`Clock`] has an agent of a warp.
    pub(super) fn entry(&self, agent: usize, warp: u32) -> usize {
        agent * self.warps.len() + warp as usize
    }

    /// Adds to `into` what these lanes have of themselves.
    pub(super) fn add_own(&self, into: &mut Knowledge, warp: u32, lanes: u32, times: OwnTimes) {
        for (agent, &time) in times[..Agent::COUNT].iter().enumerate() {
            into.own.learn(self.entry(agent, warp), lanes, time);
        }
        if times[PROXY_FENCE] != 0 {
            let mut own = Clock::default();
            own.learn(warp as usize, lanes, times[PROXY_FENCE]);
            into.fenced = into.fenced.with(self.shadow.height, self.number, &own);
        }
    }

    /// Lanes have executed a `fence.proxy.async` that covers global memory.
    pub fn proxy_fence(&mut self, warp: u32, lanes: u32) {
        let (height, number) = (self.shadow.height, self.number);
        let warp = self.changed(warp);
        let now = warp.tick();
        warp.update(lanes, |View { known, waited, .. }| {
            (known.fenced).join(&known.others.with(height, number, &known.own));
            waited[PROXY_FENCE] = now;
        });
    }

    /// Whether a proxy fence lies between an access by `other` at `time`, and what `thread` does now.
    pub(super) fn knows_fenced(&self, thread: ThreadId, other: ThreadId, time: u32) -> bool {
        let (view, theirs) = (self.view_of(thread_of(thread)), thread_of(other) as usize);
        let clock = view.known.fenced.get(self.shadow.height, cluster_of(other));
        thread == other && view.waited[PROXY_FENCE] >= time
            || clock.is_some_and(|clock| clock.get(theirs / 32, theirs % 32) >= time)
    }

    /// Adds to `into` all that these lanes know and have done.
    pub(super) fn release(&mut self, into: &mut Knowledge, warp: u32, lanes: u32) {
        let now = self.warps[warp as usize].tick();
        for (lanes, view) in self.warps[warp as usize].views_of(lanes) {
            into.join(&view.known);
            self.add_own(into, warp, lanes, with_thread(view.waited, now));
        }
    }

    /// These lanes come to know `found`.
    pub(super) fn acquire(&mut self, warp: u32, lanes: u32, found: &Knowledge) {
        let is_known = |(_, view): (u32, &View)| view.known.covers(found);
        if !self.warps[warp as usize].views_of(lanes).all(is_known) {
            self.catch_up(warp);
            self.changed(warp)
                .update(lanes, |view| view.known.join(found));
        }
    }

    /// A time that is later than every access of the cluster so far.
    pub(super) fn latest(&self) -> u32 {
        let times = self.warps.iter();
        times.fold(0, |latest, warp| {
            latest.max(warp.now.saturating_add(warp.has_accessed.into()))
        })
    }

    /// Moves a warp's time on, so that what it does next is later than whatever it has learnt of.
    pub(super) fn catch_up(&mut self, warp: u32) {
        let latest = self.latest();
        let warp = &mut self.warps[warp as usize];
        (warp.now, warp.has_accessed) = (latest, false);
    }

    /// The clock that `known` has for a thread's cluster.
    pub(super) fn clock_of<'k>(&self, known: &'k Knowledge, id: ThreadId) -> Option<&'k Clock> {
        match cluster_of(id) {
            own if own == self.number => Some(&known.own),
            other => known.others.get(self.shadow.height, other),
        }
    }

    /// Whether all threads that may yet race with an access by these lanes of the warp `earlier` are
    /// as far from it as from the warp `later`: in the same warp, in the same block or in another.
    pub(super) fn are_as_far(
        &self,
        [earlier, later]: [u32; 2],
        (agent, lanes, time): (Agent, u32, u32),
    ) -> bool {
        let entry = self.entry(agent as usize, earlier);
        let follows = |warp: u32| {
            let state = &self.warps[warp as usize];
            let mut views = state.views_of(state.live & !self.absent_lanes(warp));
            views.all(|(_, view)| view.known.own.knows(entry, lanes, time))
        };
        earlier == later
            || match self.rank_of(earlier) == self.rank_of(later) {
                true => follows(earlier) && follows(later),
                false => (0..self.warps.len() as u32).all(follows),
            }
    }

    /// Whether an access by an agent of `other` at `time` happens before what `thread` does now.
    pub(super) fn knows(&self, thread: ThreadId, agent: Agent, other: ThreadId, time: u32) -> bool {
        let (view, theirs) = (self.view_of(thread_of(thread)), thread_of(other));
        let entry = self.entry(agent as usize, theirs / 32);
        let clock = self.clock_of(&view.known, other);
        thread == other && (agent == Agent::Thread || view.waited[agent as usize] >= time)
            || clock.is_some_and(|clock| clock.get(entry, theirs as usize % 32) >= time)
    }
}

/// `times`, with `now` for the thread itself.
pub(super) fn with_thread(mut times: OwnTimes, now: u32) -> OwnTimes {
    times[Agent::Thread as usize] = now;
    times
}
