//! Vector clocks that share their storage.
//!
//! After a barrier a thousand threads know the same, but for their own progress. So a clock is a
//! shared vector with a few entries on top.

use std::sync::Arc;

use super::ticks::{is_behind, raise};
use crate::clocks::Stamp;

/// More entries than this are folded into the vector.
const MAX_RECENT: usize = 6;

/// A moment of one agent: a thread, or one of the engines that work on its behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Time {
    pub agent: u32,
    /// From 1.
    pub tick: u32,
}

impl Time {
    pub fn stamp(self) -> Stamp {
        u64::from(self.agent) << 32 | u64::from(self.tick)
    }

    pub fn of(stamp: Stamp) -> Self {
        Self {
            agent: (stamp >> 32) as u32,
            tick: stamp as u32,
        }
    }
}

type Vector = Option<Arc<Vec<u32>>>;

fn is_same(a: &Vector, b: &Vector) -> bool {
    matches!((a, b), (Some(a), Some(b)) if Arc::ptr_eq(a, b))
}

fn address(vector: &Vector) -> *const Vec<u32> {
    vector.as_ref().map_or(std::ptr::null(), Arc::as_ptr)
}

/// Two vectors that were joined, and the result.
#[derive(Clone, Default)]
struct Join {
    ours: Vector,
    theirs: Vector,
    result: Vector,
    /// Whether the result is `theirs`.
    was_behind: bool,
}

/// The latest join for each clock of a view. The next lane is likely to need the same.
#[derive(Clone, Default)]
pub(super) struct Joins([Join; 4]);

/// Which order a release hands its knowledge on in. See [`View`].
#[derive(Clone, Copy)]
pub(super) enum Strength {
    Memory,
    OutOfScope,
    Elapsed,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    vector: Vector,
    /// A vector that `vector` is known to cover.
    covered: Vector,
    /// Another, in a clock that gathers. It may be given the same two vectors again and again.
    covered_before: Vector,
    recent: Vec<Time>,
}

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.vector.is_none() && self.recent.is_empty()
    }

    fn in_vector(&self, time: Time) -> bool {
        self.vector
            .as_ref()
            .and_then(|vector| vector.get(time.agent as usize))
            .is_some_and(|&tick| tick >= time.tick)
    }

    pub fn knows(&self, time: Time) -> bool {
        self.in_vector(time)
            || self
                .recent
                .iter()
                .any(|known| known.agent == time.agent && known.tick >= time.tick)
    }

    #[inline]
    pub fn learn(&mut self, time: Time) {
        if let Some(known) = self
            .recent
            .iter_mut()
            .find(|known| known.agent == time.agent)
        {
            known.tick = known.tick.max(time.tick);
        } else if !self.in_vector(time) {
            self.recent.push(time);
            if self.recent.len() > MAX_RECENT {
                self.fold();
            }
        }
    }

    /// Moves the recent entries into the vector, so that those who learn from this can share it.
    pub fn fold(&mut self) {
        if self.recent.is_empty() {
            return;
        }
        if self.covered.is_none() {
            self.covered.clone_from(&self.vector);
        }
        let vector = Arc::make_mut(self.vector.get_or_insert_default());
        let agents = self.recent.iter().map(|time| time.agent as usize + 1);
        vector.resize(agents.fold(vector.len(), usize::max), 0);
        for Time { agent, tick } in self.recent.drain(..) {
            vector[agent as usize] = tick.max(vector[agent as usize]);
        }
    }

    pub fn join(&mut self, other: &Self) {
        if !self.covers_vector_of(other) {
            self.join_vector(other);
            self.drop_covered();
        }
        other.recent.iter().for_each(|&time| self.learn(time));
    }

    /// The same, but if `latest` is a join of the same vectors, its result is shared.
    #[inline]
    fn join_like(&mut self, other: &Self, latest: &mut Join) {
        if !self.covers_vector_of(other) {
            if address(&self.vector) == address(&latest.ours)
                && is_same(&other.vector, &latest.theirs)
            {
                self.vector.clone_from(&latest.result);
                self.covered = other
                    .vector
                    .as_ref()
                    .filter(|_| !latest.was_behind)
                    .cloned();
            } else {
                (latest.ours, latest.theirs) = (self.vector.clone(), other.vector.clone());
                self.join_vector(other);
                latest.result.clone_from(&self.vector);
                latest.was_behind = is_same(&self.vector, &other.vector);
            }
            self.drop_covered();
        }
        other.recent.iter().for_each(|&time| self.learn(time));
    }

    /// Joins all of `clocks`, and folds.
    #[inline]
    fn gather<'a>(&mut self, clocks: impl Iterator<Item = &'a Self>) {
        let mut latest = &None;
        for clock in clocks {
            if !is_same(latest, &clock.vector)
                && !self.covers_vector_of(clock)
                && !is_same(&self.covered_before, &clock.vector)
            {
                self.covered_before = self.covered.clone().or_else(|| self.vector.clone());
                self.join_vector(clock);
            }
            latest = &clock.vector;
            clock.recent.iter().for_each(|&time| self.recent.push(time));
        }
        self.fold();
    }

    /// Whether that is known without comparing their entries.
    #[inline]
    fn covers_vector_of(&self, other: &Self) -> bool {
        other.vector.is_none()
            || is_same(&self.vector, &other.vector)
            || is_same(&self.covered, &other.vector)
    }

    fn join_vector(&mut self, other: &Self) {
        let Some(theirs) = &other.vector else { return };
        let is_covered = is_same(&other.covered, &self.vector);
        match &mut self.vector {
            Some(ours) if !is_covered && !is_behind(ours, theirs) => {
                if !is_behind(theirs, ours) {
                    raise(Arc::make_mut(ours), theirs);
                }
                self.covered.clone_from(&other.vector);
            }
            _ => (self.vector, self.covered) = (other.vector.clone(), None),
        }
    }

    /// Drops the recent entries that the vector has.
    #[inline]
    fn drop_covered(&mut self) {
        let vector = self.vector.as_ref().map_or(&[][..], |vector| vector);
        (self.recent).retain(|time| {
            vector
                .get(time.agent as usize)
                .is_none_or(|&t| t < time.tick)
        });
    }
}

/// What a thread knows, or what has been released to a synchronising object.
///
/// The last two clocks are weaker orders than happens-before. Each holds only what it adds to the
/// one before, so they stay empty in a kernel that has no use for them.
#[derive(Clone, Debug, Default)]
pub(super) struct View {
    /// What happens before.
    pub known: Clock,
    /// What happens before a proxy fence that happens before.
    pub fenced: Clock,
    /// What would happen before, if every mbarrier operation had the cluster's scope, and a thread
    /// that frees a buffer released for its whole warpgroup.
    out_of_scope: Clock,
    /// What has been executed before, though its effects on memory may not be visible.
    elapsed: Clock,
}

impl View {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty() && self.elapsed.is_empty()
    }

    pub fn knows_at_any_scope(&self, time: Time) -> bool {
        self.known.knows(time) || self.out_of_scope.knows(time)
    }

    pub fn has_elapsed(&self, time: Time) -> bool {
        self.knows_at_any_scope(time) || self.elapsed.knows(time)
    }

    pub fn join(&mut self, other: &Self) {
        self.known.join(&other.known);
        self.fenced.join(&other.fenced);
        self.out_of_scope.join(&other.out_of_scope);
        self.elapsed.join(&other.elapsed);
    }

    /// Like [`View::join`], for one of several threads that take the same.
    #[inline]
    pub fn join_like(&mut self, other: &Self, Joins(latest): &mut Joins) {
        self.known.join_like(&other.known, &mut latest[0]);
        self.fenced.join_like(&other.fenced, &mut latest[1]);
        self.out_of_scope
            .join_like(&other.out_of_scope, &mut latest[2]);
        self.elapsed.join_like(&other.elapsed, &mut latest[3]);
    }

    /// Joins all of `views`, as [`View::join`] or one of the weaker joins would, and folds.
    pub fn gather<'a>(
        &mut self,
        views: impl Iterator<Item = &'a Self> + Clone,
        strength: Strength,
    ) {
        let known = views.clone().map(|view| &view.known);
        let out_of_scope = views.clone().map(|view| &view.out_of_scope);
        match strength {
            Strength::Memory => {
                self.known.gather(known);
                self.fenced.gather(views.clone().map(|view| &view.fenced));
                self.out_of_scope.gather(out_of_scope);
            }
            Strength::OutOfScope => self.out_of_scope.gather(known.chain(out_of_scope)),
            Strength::Elapsed => self.elapsed.gather(known.chain(out_of_scope)),
        }
        self.elapsed.gather(views.map(|view| &view.elapsed));
    }

    /// Takes what comes through a release and an acquire whose scopes do not include each other.
    pub fn join_out_of_scope(&mut self, other: &Self) {
        self.out_of_scope.join(&other.known);
        self.out_of_scope.join(&other.out_of_scope);
        self.elapsed.join(&other.elapsed);
    }

    /// Takes what comes through an operation that waits for another, but orders no memory.
    pub fn join_elapsed(&mut self, other: &Self) {
        self.elapsed.join(&other.known);
        self.elapsed.join(&other.out_of_scope);
        self.elapsed.join(&other.elapsed);
    }

    pub fn fold(&mut self) {
        self.known.fold();
        self.fenced.fold();
        self.out_of_scope.fold();
        self.elapsed.fold();
    }
}

impl Clock {
    /// The vector that it may share with others, and the entries on top, which may be lower.
    pub fn parts(&self) -> (&[u32], &[Time]) {
        (
            self.vector.as_deref().map_or(&[], Vec::as_slice),
            &self.recent,
        )
    }
}

impl View {
    pub fn clocks(&self) -> [&Clock; 4] {
        [&self.known, &self.fenced, &self.out_of_scope, &self.elapsed]
    }
}
