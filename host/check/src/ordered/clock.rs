//! Vector clocks that share their storage.
//!
//! After a barrier a thousand threads know the same, but for their own progress. So a clock is a
//! shared vector with a few entries on top.

use std::sync::Arc;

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

#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    vector: Vector,
    /// A vector that `vector` is known to cover.
    covered: Vector,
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

    pub fn learn(&mut self, time: Time) {
        if self.knows(time) {
            return;
        }
        self.recent.retain(|known| known.agent != time.agent);
        self.recent.push(time);
        if self.recent.len() > MAX_RECENT {
            self.fold();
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
        for Time { agent, tick } in self.recent.drain(..) {
            vector.resize(vector.len().max(agent as usize + 1), 0);
            vector[agent as usize] = tick.max(vector[agent as usize]);
        }
    }

    pub fn join(&mut self, other: &Self) {
        if let Some(theirs) = &other.vector
            && !is_same(&self.vector, &other.vector)
            && !is_same(&self.covered, &other.vector)
        {
            let is_behind = |ours: &[u32]| {
                ours.len() <= theirs.len()
                    && ours
                        .iter()
                        .zip(theirs.iter())
                        .fold(true, |all, (a, b)| all & (a <= b))
            };
            let is_covered = is_same(&other.covered, &self.vector);
            match &mut self.vector {
                Some(ours) if !is_covered && !is_behind(ours) => {
                    let ours = Arc::make_mut(ours);
                    ours.resize(ours.len().max(theirs.len()), 0);
                    ours.iter_mut()
                        .zip(theirs.iter())
                        .for_each(|(a, &b)| *a = b.max(*a));
                    self.covered.clone_from(&other.vector);
                }
                _ => (self.vector, self.covered) = (other.vector.clone(), None),
            }
            let mut recent = std::mem::take(&mut self.recent);
            recent.retain(|&time| !self.in_vector(time));
            self.recent = recent;
        }
        other.recent.iter().for_each(|&time| self.learn(time));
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
