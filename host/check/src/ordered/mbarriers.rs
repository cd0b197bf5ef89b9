//! Mbarriers, with their phases and transaction counts.
//!
//! A bulk copy's bytes are counted when it is issued, which decides its phase. Its accesses are in
//! the past only of a thread that has seen that phase complete.
//!
//! Only the block that owns an mbarrier can wait on it. So an arrival from another block
//! synchronises with a wait only if both have the cluster's scope.

use std::collections::BTreeMap;

use grace_model::{Ordering, Scope};

use super::atomics::level_of;
use super::clock::{Time, View};
use super::digest::Parts;
use super::groups::COPIES;
use super::pairing::{Breach, Mark};
use super::{Cluster, Threads};
use crate::LANES;

/// The operations that one phase needs to complete.
#[derive(Clone, Default)]
struct Phase {
    arrivals: Vec<Mark>,
    /// One that takes effect some time after it is issued, if there is any.
    asynchronous: Option<Mark>,
}

impl Phase {
    /// An operation that `view` does not know to have taken effect.
    fn outstanding(&self, view: &View) -> Option<Mark> {
        let is_unknown = |arrival: &&Mark| !view.has_elapsed(arrival.time);
        (self.asynchronous).or_else(|| self.arrivals.iter().find(is_unknown).copied())
    }
}

/// One mbarrier object.
#[derive(Clone, Default)]
pub struct Mbarrier {
    /// How many phases have completed.
    pub phases: u32,
    /// The arrivals that the current phase still needs.
    pub pending: i64,
    /// The bytes that it still expects.
    pub bytes: i64,
    /// The arrivals that a new phase needs.
    count: i64,
    /// Whether it was set up for an arrival of each thread of the block.
    is_for_block: bool,
    /// The agent of the copies that count their bytes here. Each phase is one of its ticks.
    agent: u32,
    /// What arrivals have released to a wait of any scope.
    gathered: View,
    /// What those of other blocks have released to a wait at the cluster's scope.
    remote: View,
    /// What the phases have taken from copies: their accesses, and what came before their issue.
    copied: View,
    /// What the latest phase hands to a wait at the block's scope, and at the cluster's.
    completed: [View; 2],
    /// The current phase, then the two before it.
    recent: [Phase; 3],
    /// The operations that make the current phase wait for a copy, but are not arrivals.
    expectations: Vec<Mark>,
    /// The latest thread that raised the bytes expected.
    expecter: Option<u32>,
    /// Each thread's latest wait that saw the previous phase complete, by warp and lane.
    waits: BTreeMap<u32, Box<[Option<Mark>; LANES]>>,
    /// Whether it has had a breach that is an error. Later ones would only follow from that.
    is_broken: bool,
}

impl Mbarrier {
    /// When the phase that is `back` before the current one completes.
    fn end_of_phase(&self, back: u32) -> Time {
        Time {
            agent: self.agent,
            tick: self.phases.saturating_add(1).saturating_sub(back),
        }
    }

    /// What `mark`, which knows `view`, could come before, so as to count towards the previous phase.
    fn overtaken(&self, view: &View, mark: Mark) -> Option<(Breach, Mark)> {
        let is_early = self.phases > 0 && !view.has_elapsed(self.end_of_phase(1));
        is_early.then(|| match self.recent[1].outstanding(view) {
            Some(other) => (Breach::PhaseOvertaken, other),
            None => (Breach::Unwaited, mark),
        })
    }

    /// Whether some arrival so far comes after `mark`.
    fn has_arrival_after(&self, mark: &Mark) -> bool {
        self.gathered.has_elapsed(mark.time) || self.remote.has_elapsed(mark.time)
    }

    /// What could have come too late for the phase that is now complete.
    fn stragglers(&self) -> Option<(Breach, Mark)> {
        let mut expectations = self.expectations.iter();
        if let Some(&late) = expectations.find(|mark| !self.has_arrival_after(mark)) {
            return Some((Breach::LateExpectation, late));
        }
        let is_safe =
            |wait: &Mark| self.has_arrival_after(wait) || self.copied.has_elapsed(wait.time);
        let has_safe_sibling = |wait: &Mark| {
            let warp = &self.waits[&(wait.operation.thread / LANES as u32)];
            warp.iter().flatten().any(|other| {
                other.operation.instruction == wait.operation.instruction && is_safe(other)
            })
        };
        let waits = self.waits.values().flat_map(|warp| warp.iter().flatten());
        let mut lapped = waits.filter(|wait| !is_safe(wait)).peekable();
        let first = **lapped.peek()?;
        Some(match lapped.find(|wait| !has_safe_sibling(wait)) {
            Some(&wait) => (Breach::Lapped, wait),
            None => (Breach::LaneLapped, first),
        })
    }

    fn start_next_phase(&mut self) {
        self.copied.known.learn(self.end_of_phase(0));
        let mut in_block = self.gathered.clone();
        in_block.join(&self.copied);
        in_block.fold();
        let mut in_cluster = in_block.clone();
        in_cluster.join(&self.remote);
        in_block.join_out_of_scope(&self.remote);
        self.completed = [in_block, in_cluster];
        self.completed.iter_mut().for_each(View::fold);
        self.recent.rotate_right(1);
        self.recent[0] = Phase::default();
        self.expectations.clear();
        self.waits.values_mut().for_each(|warp| warp.fill(None));
        (self.phases, self.pending) = (self.phases.wrapping_add(1), self.count);
    }
}

impl Cluster<'_> {
    /// The mbarrier at `offset`, if one has been used there.
    pub fn mbarrier(&self, offset: u32) -> Option<&Mbarrier> {
        self.mbarriers.get(&offset).map(Box::as_ref)
    }

    /// Calls `work` with the mbarrier at `offset`. One that was never initialised never completes.
    fn with_mbarrier<T>(
        &mut self,
        offset: u32,
        work: impl FnOnce(&mut Self, &mut Mbarrier) -> T,
    ) -> T {
        let known = self.mbarriers.remove(&offset);
        let mut mbarrier = known.unwrap_or_else(|| self.new_mbarrier(u32::MAX));
        let result = work(self, &mut mbarrier);
        self.mbarriers.insert(offset, mbarrier);
        result
    }

    fn new_mbarrier(&mut self, count: u32) -> Box<Mbarrier> {
        Box::new(Mbarrier {
            count: count.into(),
            pending: count.into(),
            is_for_block: count == self.rules.threads,
            agent: self.new_agent(),
            ..Mbarrier::default()
        })
    }

    pub(super) fn mbarrier_time(&mut self, offset: u32) -> Time {
        self.with_mbarrier(offset, |_, mbarrier| mbarrier.end_of_phase(0))
    }

    /// Sets up an mbarrier that expects `count` arrivals in each phase.
    pub fn mbarrier_init(&mut self, offset: u32, count: u32) {
        let mbarrier = self.new_mbarrier(count);
        self.mbarriers.insert(offset, mbarrier);
    }

    fn mbarrier_breach(&mut self, mbarrier: &mut Mbarrier, breach: Breach, marks: [Mark; 2]) {
        if !mbarrier.is_broken {
            mbarrier.is_broken = !breach.is_tolerated();
            self.breach(breach, marks);
        }
    }

    /// Checks that what the thread does now can count towards no phase but the current one.
    fn enter_phase(&mut self, thread: u32, mbarrier: &mut Mbarrier) -> Mark {
        let mark = self.mark(thread);
        if let Some((breach, other)) = mbarrier.overtaken(self.view(thread), mark) {
            self.mbarrier_breach(mbarrier, breach, [other, mark]);
        }
        mark
    }

    /// The thread has an engine arrive at its time `done`, and hand on what the thread knows now.
    pub(super) fn arrive_when(&mut self, thread: u32, offset: u32, done: Time) {
        self.with_mbarrier(offset, |this, mbarrier| {
            let mark = Mark {
                time: done,
                ..this.mark(thread)
            };
            let mut view = this.release(thread);
            view.known.learn(done);
            if let Some((breach, other)) = mbarrier.overtaken(&view, mark) {
                this.mbarrier_breach(mbarrier, breach, [other, mark]);
            }
            mbarrier.gathered.join(&view);
            this.count(mbarrier, mark, 1, 0);
        });
    }

    /// Counts what `mark` brings, and completes the phase if that was all it lacked.
    fn count(&mut self, mbarrier: &mut Mbarrier, mark: Mark, arrivals: u32, bytes: i64) {
        if i64::from(arrivals) > mbarrier.pending {
            self.mbarrier_breach(mbarrier, Breach::OverArrival, [mark; 2]);
        }
        // One that is broken may never complete, and must not grow for ever.
        if arrivals > 0 && !mbarrier.is_broken {
            mbarrier.recent[0].arrivals.push(mark);
        }
        mbarrier.pending -= i64::from(arrivals);
        mbarrier.bytes += bytes;
        if mbarrier.pending == 0 && mbarrier.bytes == 0 {
            if let Some((breach, late)) = mbarrier.stragglers() {
                let last = mbarrier.recent[0].arrivals.last().copied();
                self.mbarrier_breach(mbarrier, breach, [late, last.unwrap_or(mark)]);
            }
            mbarrier.start_next_phase();
        }
    }

    /// The thread makes `arrivals`, and adds `bytes` to those expected; a negative number has come.
    /// With `drops`, later phases expect that many fewer arrivals.
    pub fn mbarrier_update(
        &mut self,
        thread: u32,
        offset: u32,
        (arrivals, drops): (u32, bool),
        bytes: i64,
        (ordering, scope): (Ordering, Scope),
    ) {
        if arrivals == 0 && bytes < 0 {
            return self.count_bytes(thread, offset, bytes.unsigned_abs() as u32);
        }
        let is_remote = offset / self.rules.bytes_per_rank() != self.rank(thread);
        self.with_mbarrier(offset, |this, mbarrier| {
            let mark = this.enter_phase(thread, mbarrier);
            // Bytes that this thread has expected, and that no copy has brought, hold the phase open.
            let is_held = mbarrier.bytes > 0 && mbarrier.expecter == Some(thread);
            mbarrier.expecter = (bytes > 0).then_some(thread).or(mbarrier.expecter);
            if arrivals > 0 {
                this.hand_to(mbarrier, thread, (ordering, scope), is_remote);
            } else if !is_held {
                mbarrier.expectations.push(mark);
            }
            mbarrier.count -= i64::from(arrivals) * i64::from(drops);
            this.count(mbarrier, mark, arrivals, bytes);
        });
    }

    /// The thread is about to arrive, and then to wait for that same phase. If the whole block takes
    /// part, its loads count as finished, as at a block barrier: `cuda::barrier` is used as one.
    pub fn mbarrier_arrive_and_wait(&mut self, thread: u32, offset: u32) {
        if self
            .mbarrier(offset)
            .is_some_and(|mbarrier| mbarrier.is_for_block)
        {
            self.finish_loads(thread);
        }
    }

    /// Gives the mbarrier what the thread's arrival releases.
    fn hand_to(
        &mut self,
        mbarrier: &mut Mbarrier,
        thread: u32,
        (ordering, scope): (Ordering, Scope),
        is_remote: bool,
    ) {
        if ordering.releases() && scope > Scope::Block {
            // At this scope the release is a fence in the machine's code.
            self.finish_loads(thread);
        }
        let now = self.release(thread);
        if !ordering.releases() {
            mbarrier.gathered.join_elapsed(&now);
        }
        let [in_block, in_cluster] = match ordering.releases() {
            true => [&now; 2],
            false => self.threads[thread as usize].fences.released.each_ref(),
        };
        if !is_remote {
            return mbarrier.gathered.join(in_block);
        }
        if scope > Scope::Block {
            mbarrier.remote.join(in_cluster);
        }
        if !(scope > Scope::Block && ordering.releases()) {
            mbarrier.gathered.join_out_of_scope(in_block);
        }
    }

    /// Counts the bytes of a copy that the thread issues. That releases nothing but the copy.
    pub fn count_bytes(&mut self, thread: u32, offset: u32, bytes: u32) {
        self.with_mbarrier(offset, |this, mbarrier| {
            let mark = this.enter_phase(thread, mbarrier);
            mbarrier.copied.join_elapsed(&this.release(thread));
            mbarrier.recent[0].asynchronous = Some(mark);
            this.count(mbarrier, mark, 0, -i64::from(bytes));
        });
    }

    /// The thread has the current phase wait for its copies so far. That `counts` as an arrival, or not.
    pub fn copy_arrive(&mut self, thread: u32, offset: u32, counts: bool) {
        self.with_mbarrier(offset, |this, mbarrier| {
            let mark = this.enter_phase(thread, mbarrier);
            mbarrier.copied.known.learn(this.cut(thread, COPIES));
            mbarrier.recent[0].asynchronous = Some(mark);
            if counts {
                mbarrier.gathered.join_elapsed(&this.release(thread));
            } else {
                mbarrier.expectations.push(mark);
            }
            this.count(mbarrier, mark, counts.into(), 0);
        });
    }

    /// The threads have seen the latest phase complete, or the latest with this parity.
    pub fn mbarrier_wait(
        &mut self,
        threads: impl Into<Threads>,
        offset: u32,
        parity: Option<u32>,
        (ordering, scope): (Ordering, Scope),
    ) {
        self.with_mbarrier(offset, |this, mbarrier| {
            for thread in threads.into().each() {
                this.check_wait(thread, mbarrier, parity);
                let (views, level) = (&mbarrier.completed, level_of(scope));
                if !ordering.acquires() {
                    this.view(thread).join_elapsed(&views[0]);
                    this.observe(thread, &views[0], false, 0);
                    if mbarrier.phases > 0 {
                        let counted = &mut this.threads[thread as usize].fences.counted;
                        counted.known.learn(mbarrier.end_of_phase(1));
                    }
                }
                this.observe(thread, &views[level], ordering.acquires(), level);
            }
        });
    }

    /// Checks that a wait which has succeeded could have seen no earlier phase. That it could have
    /// seen no later one is checked when the next phase completes.
    fn check_wait(&mut self, thread: u32, mbarrier: &mut Mbarrier, parity: Option<u32>) {
        let (mark, view) = (self.mark(thread), self.view(thread));
        let warp = mbarrier.waits.entry(thread / LANES as u32).or_default();
        warp[thread as usize % LANES] = Some(mark);
        if parity.is_some_and(|parity| parity % 2 == mbarrier.phases % 2) {
            // On a GPU, all that the next phase needs was on its way while this wait succeeded.
            let last = mbarrier.recent[1].arrivals.last().copied();
            self.mbarrier_breach(mbarrier, Breach::Lapped, [last.unwrap_or(mark), mark]);
        } else if mbarrier.phases > 1
            && !view.has_elapsed(mbarrier.end_of_phase(2))
            && let Some(other) = mbarrier.recent[2].outstanding(view)
        {
            self.mbarrier_breach(mbarrier, Breach::EarlyWait, [other, mark]);
        }
    }
}

impl Mbarrier {
    pub(super) fn agent(&self) -> u32 {
        self.agent
    }

    pub(super) fn describe<'a>(&'a self, parts: &mut Parts<'a>) {
        let Self {
            phases,
            pending,
            bytes,
            count,
            is_for_block,
            agent: _,
            gathered,
            remote,
            copied,
            completed,
            recent,
            expectations,
            expecter,
            waits,
            is_broken,
        } = self;
        parts.plain((
            phases % 2,
            phases.min(&2),
            pending,
            bytes,
            count,
            is_for_block,
            expecter,
            is_broken,
        ));
        for back in 0..=2.min(*phases) {
            parts.moment(self.end_of_phase(back));
            parts.entry(self.end_of_phase(back));
        }
        [gathered, remote, copied]
            .into_iter()
            .chain(completed)
            .for_each(|view| parts.view(view));
        for Phase {
            arrivals,
            asynchronous,
        } in recent
        {
            parts.marks(arrivals);
            parts.marks(asynchronous);
        }
        parts.marks(expectations);
        parts.marks(waits.values().flat_map(|warp| warp.iter().flatten()));
    }
}
