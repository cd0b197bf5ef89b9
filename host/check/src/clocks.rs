//! Happens-before among the lanes of one warp, within one epoch.

use crate::shadow::Order;
use crate::{LANES, lanes};

/// When an access happened: the number of its lane's latest warp barrier, or 0.
pub(crate) type Stamp = u64;

/// The stamp of an access that nothing can ever be ordered after.
pub(crate) const FOREVER: Stamp = Stamp::MAX;

/// Vector clocks over a warp's barriers, which are numbered from 1.
#[derive(Clone, Default)]
pub(crate) struct Clocks {
    barriers: Stamp,
    /// The latest barrier that every lane was at.
    pub whole: Stamp,
    /// `known[a][b]` is the latest barrier of lane `b` that happens before lane `a`'s present.
    /// Most warps have no barrier of their own, and then this is empty.
    known: Vec<[Stamp; LANES]>,
}

impl Clocks {
    pub fn reset(&mut self) {
        (self.barriers, self.whole) = (0, 0);
        self.known.clear();
    }

    /// The lanes of `mask` meet, in a warp that has those of `existing`.
    pub fn meet(&mut self, mask: u32, existing: u32) {
        self.barriers += 1;
        if mask == existing {
            self.whole = self.barriers;
        }
        self.known.resize(LANES, [0; LANES]);
        let mut joined = [self.barriers; LANES];
        for absent in lanes(!mask) {
            joined[absent] = lanes(mask)
                .map(|lane| self.known[lane][absent])
                .max()
                .unwrap_or(0);
        }
        lanes(mask).for_each(|lane| self.known[lane] = joined);
    }

    pub fn now(&self, lane: usize) -> Stamp {
        self.known.get(lane).map_or(0, |known| known[lane])
    }

    /// Whether what `earlier` did at `stamp` happens before `lane`'s present.
    pub fn orders(&self, earlier: usize, stamp: Stamp, lane: usize) -> bool {
        self.known
            .get(lane)
            .is_some_and(|known| stamp < known[earlier])
    }
}

/// The order within an epoch, as one thread at one site sees it.
pub(crate) struct InEpoch<'a> {
    /// The clocks of its warp.
    pub clocks: &'a Clocks,
    pub site: u32,
    pub thread: u32,
    pub lockstep: bool,
}

impl Order for InEpoch<'_> {
    fn now(&self) -> Stamp {
        self.clocks.now(self.thread as usize % LANES)
    }

    fn stands_for_its_past(&self) -> bool {
        true
    }

    fn is_concurrent(&self, site: u32, thread: u32, stamp: Stamp) -> bool {
        let (theirs, ours) = (thread as usize, self.thread as usize);
        match () {
            () if theirs / LANES != ours / LANES => true,
            () if theirs == ours => false,
            () if self.lockstep => site == self.site && stamp == self.now(),
            () => !self.clocks.orders(theirs % LANES, stamp, ours % LANES),
        }
    }
}
