//! Lanes of a warp that do the same thing at once.
//!
//! Such lanes mostly share their clocks' vectors, and differ only in a few recent entries. So a
//! vector is gathered, or joined with another, once for all of them.

use super::Cluster;
use super::clock::{Strength, View};
use crate::{LANES, lanes};

/// Some lanes of one warp, of which there is at least one. A thread's number converts to this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The lanes, as a mask.
    pub lanes: u32,
}

impl From<u32> for Threads {
    fn from(thread: u32) -> Self {
        Self {
            warp: thread / LANES as u32,
            lanes: 1 << (thread % LANES as u32),
        }
    }
}

impl Threads {
    /// The number of the lowest.
    pub fn first(self) -> u32 {
        self.warp * LANES as u32 + self.lanes.trailing_zeros()
    }

    /// The number of each, lowest first.
    #[inline]
    pub fn each(self) -> impl Iterator<Item = u32> + Clone {
        lanes(self.lanes).map(move |lane| self.warp * LANES as u32 + lane as u32)
    }

    /// Those that pass `test`, which may be none.
    pub(super) fn filter(self, test: impl Fn(u32) -> bool) -> Self {
        let bit = |thread: u32| u32::from(test(thread)) << (thread % LANES as u32);
        let lanes = self.each().fold(0, |lanes, thread| lanes | bit(thread));
        Self { lanes, ..self }
    }

    /// The lanes of `mask` in the warp of `thread`.
    pub(super) fn beside(thread: u32, mask: u32) -> Self {
        Self {
            warp: thread / LANES as u32,
            lanes: mask,
        }
    }
}

impl Cluster<'_> {
    /// Adds what each of the threads [releases](Cluster::release) to `gathered`.
    pub(super) fn gather(&mut self, threads: Threads, strength: Strength, gathered: &mut View) {
        let views = (threads.each()).map(|thread| &self.threads[self.owner(thread)].view);
        gathered.gather(views, strength);
        threads.each().for_each(|thread| self.note_release(thread));
    }

    /// The thread comes to know what `view` does.
    pub(super) fn acquire(&mut self, thread: u32, view: &View) {
        let owner = self.owner(thread);
        self.threads[owner].view.join_like(view, &mut self.joins);
    }
}
