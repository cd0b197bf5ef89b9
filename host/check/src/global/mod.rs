//! The check of global memory: within a warp, within a block and between blocks.
//!
//! The definition is that of shared memory. All of a launch's blocks share one [`Shadow`], which
//! keeps, for each site and word, the accesses that no later one there stands for. Each resident
//! cluster has a [`Checker`], which follows what its threads know by vector clocks, and holds each
//! access against the shadow as it is made. A cluster is usually a single block.
//!
//! It finds every pair of sites that race in the execution that it is given, and no other, in
//! whichever order the blocks come. Calls must agree with happens-before, and flags at one address
//! must come in the order in which they took effect. Three things are approximate:
//!
//! - Two stores that agree may be taken to differ, if they race with writes that do differ.
//! - A read is taken to have observed every atomic write to its word, until the value changes.
//! - A thread's bulk loads are taken to complete in order, even if they signal different mbarriers.

mod barriers;
mod clock;
mod compare;
mod crowd;
mod finished;
mod flags;
mod grid_clock;
mod grid_flag;
mod group;
mod harm;
mod line;
mod observations;
mod patterns;
mod pieces;
mod prefetch;
mod races;
mod rules;
mod run;
mod shadow;
mod table;
mod threads;
mod values;

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use compare::Visit;
pub use flags::{Flags, Reading};
pub use grid_flag::Moments;
use observations::Observations;
use pieces::Piece;
pub use pieces::{Row, Span};
pub use races::{Lapse, Race, Races, Side};
pub use rules::{Agent, Atomicity, Rules, Site};
use run::ThreadId;
pub use shadow::Shadow;
pub use threads::Threads;
use values::Values;

/// Checks one cluster after another.
pub struct Checker<'s> {
    /// The order between the cluster's threads.
    pub threads: Threads<'s>,
    /// What has been found in all of them.
    pub races: Races,
    shadow: &'s Shadow,
    observations: Observations,
    /// Whether the latest access was regular. Those come back to the same lines, and need no prefetch.
    is_regular: bool,
}

impl<'s> Checker<'s> {
    /// One that has yet to [begin](Checker::begin) a cluster.
    pub fn new(shadow: &'s Shadow) -> Self {
        Self {
            threads: Threads::new(shadow),
            races: Races::default(),
            shadow,
            observations: Observations::default(),
            is_regular: false,
        }
    }

    /// The cluster of this number starts. Numbers go from 0 to [`Rules::clusters`].
    pub fn begin(&mut self, cluster: u64) {
        self.threads.begin(cluster);
        self.observations.clear();
    }

    /// Checks a warp's access. A store must not have happened yet, and is made here.
    pub fn access(&mut self, row: &Row<'_>) {
        let site = self.shadow.rules.site(row.site);
        let (first, time) = self.stamp(row.warp, site);
        let values = match site.has_values {
            true => Values::OfLanes(row),
            false => Values::Unknown,
        };
        if site.writes {
            self.races.writers.add(row.site, values);
        }
        if !self.is_regular {
            prefetch::row(row, self.shadow);
        }
        row.pieces(site, first, time, |piece| {
            self.visit(row.site, (row.base, row.memory), piece, values);
        });
        if site.observes {
            self.observations.add(row, site, time);
        }
    }

    /// Checks a thread's access to a range, likewise.
    pub fn access_span(&mut self, span: &Span<'_>) {
        let site = self.shadow.rules.site(span.site);
        let (first, time) = self.stamp(span.warp, site);
        let values = match site.has_values {
            true => Values::OfSpan(span),
            false => Values::Unknown,
        };
        if site.writes {
            self.races.writers.add(span.site, values);
        }
        span.pieces(first + u64::from(span.lane), time, |piece| {
            self.visit(span.site, (span.base, span.memory), piece, values);
        });
    }

    /// Forgets the accesses to memory that has been allocated anew. It starts on a word.
    pub fn forget(&mut self, addresses: Range<u64>) {
        for (address, words) in pieces::lines_of(addresses) {
            let slot = self.shadow.slot(address);
            slot.with(|line| line.forget(words, &self.threads));
        }
    }

    /// The warp's first thread, and the time of an access that it makes now.
    fn stamp(&mut self, warp: u32, site: &Site) -> (ThreadId, u32) {
        if self.shadow.rules.lockstep {
            self.threads.warp_barrier(warp, u32::MAX);
        }
        let time = self.threads.time_of_access(warp, site.agent);
        (self.threads.id(warp * 32), time)
    }

    fn visit(
        &mut self,
        site: u32,
        (base, memory): (u64, &[AtomicU32]),
        piece: &Piece,
        values: Values<'_>,
    ) {
        let address = base + u64::from(piece.line);
        let mut visit = Visit {
            shadow: self.shadow,
            threads: &self.threads,
            races: &mut self.races,
            observations: &mut self.observations,
            number: site,
            site: self.shadow.rules.site(site),
            address,
            memory: &memory[piece.line as usize / 4..],
            piece,
            values,
            changes: OnceCell::new(),
            despite_order: Vec::new(),
            is_regular: false,
        };
        let (slot, patterns) = (self.shadow.slot(address), &self.shadow.patterns);
        if slot.with(|line| line.access(&mut visit))
            && let Some(oldest) = patterns.enqueue(address)
        {
            self.shadow.slot(oldest).with(|line| line.pack(patterns));
        }
        self.is_regular = visit.is_regular;
    }
}
