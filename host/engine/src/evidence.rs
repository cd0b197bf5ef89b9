//! What one run of a kernel shows, on any backend.

use std::collections::BTreeMap;
use std::time::Duration;

use grace_analyze::SiteId;
use grace_check::{Breaches, Hazards, Misuses, Races};
use grace_emulate::Stop;
use grace_ptx::{Module, Place};

/// Which thread made an access, and where to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadAccess {
    /// The block's number in the grid.
    pub block: u64,
    /// The thread's number in its block.
    pub thread: u32,
    /// The offset in shared memory, wrapping.
    pub offset: u32,
}

/// An access that may come after the block whose memory it is in has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Late {
    /// Whether it is that block's own bulk store or `cp.async`, which is only a note.
    pub is_tolerated: bool,
    /// The access.
    pub at: ThreadAccess,
}

/// Why a kernel did not run to its end.
#[derive(Clone, Debug)]
pub enum Interruption {
    /// The emulator stopped it. The places are in this module, if not in the launch's own.
    Emulator(Stop, Option<Box<Module>>),
    /// The GPU stopped it, with this error.
    Gpu(String),
    /// The time ran out, or the user interrupted it.
    TimedOut,
}

/// The last known state of a cluster that did not finish.
#[derive(Clone, Debug)]
pub struct Stall {
    /// The number in the grid of its first block.
    pub block: u64,
    /// Whether all its threads wait at barriers, so that it never can.
    pub is_deadlock: bool,
    /// Its threads, numbered across the cluster.
    pub threads: Vec<Stalled>,
}

/// One thread of a [`Stall`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stalled {
    /// Its latest traced instruction, unless it has exited or has had none.
    pub place: Option<Place>,
    /// What it does, as a phrase.
    pub state: String,
    /// Its asynchronous operations that it has not waited for.
    pub pending: u32,
}

/// What a run, or a part of one, has shown.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The races, by site.
    pub races: Races,
    /// Those in global memory.
    pub global_races: grace_check::global::Races,
    /// An instruction that may race in an allocation which was taken to need no check.
    pub unforeseen: Option<Place>,
    /// The first access of each site that left its bounds.
    pub out_of_bounds: BTreeMap<SiteId, ThreadAccess>,
    /// The first of each site that may come after the block whose memory it is in has exited.
    pub outliving: BTreeMap<SiteId, Late>,
    /// Misused barriers, by the numbers of their traced instructions.
    pub misuses: Misuses,
    /// Barriers and mbarriers with wrong counts or a doubtful pairing, numbered likewise.
    pub breaches: Breaches,
    /// What is wrong with the use of tensor memory, numbered likewise.
    pub hazards: Hazards,
    /// The undefined values that were used.
    pub undefined: Vec<grace_emulate::UndefinedUse>,
    /// Why the kernel ended early, if it did.
    pub interruption: Option<Interruption>,
    /// The cluster at which it ended, if higher ones ran only because other cores had started them.
    pub last_cluster: Option<u64>,
    /// What the tables tell of a cluster that did not finish.
    pub stall: Option<Stall>,
    /// The generic accesses that are not sites, and yet reached shared memory on the emulator.
    pub missed: Vec<Place>,
    /// A load whose value left the range that a proof rests on.
    pub out_of_range: Option<Place>,
    /// Why some accesses were not checked.
    pub gaps: Vec<String>,
    /// What the run's global addresses can be named by.
    pub names: crate::BufferNames,
    /// A fuller trace, which would show what this run's histories could not.
    pub wants_detail: Option<grace_instrument::Detail>,
    /// The races of two writes whose values were not kept. In `races` they seem to agree.
    pub undecided: Vec<grace_check::Race>,
    /// What an emulated kernel printed.
    pub printed: Vec<u8>,
    /// Instructions that the emulator executed, per active lane.
    pub thread_instructions: u64,
    /// Bytes of tables that the device sent.
    pub bytes_copied_back: u64,
    /// From the launch until the last table was checked.
    pub time: Duration,
    /// What the host spent on tables, over all its threads.
    pub checking: Duration,
}

impl Evidence {
    /// Notes an access that left its bounds. The lowest block's is kept.
    pub fn add_out_of_bounds(&mut self, site: SiteId, access: ThreadAccess) {
        let known = self.out_of_bounds.entry(site).or_insert(access);
        if access.block < known.block {
            *known = access;
        }
    }

    /// Notes why something was not checked.
    pub fn gap(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if !self.gaps.contains(&reason) {
            self.gaps.push(reason);
        }
    }

    /// Keeps `stall` if it tells more than the one that is known: a deadlock, or a lower block.
    pub fn stalled(&mut self, stall: Option<Stall>) {
        let both = self.stall.take().into_iter().chain(stall);
        self.stall = both.min_by_key(|stall| (!stall.is_deadlock, stall.block));
    }

    /// Adds what was found in other blocks of the same run.
    pub fn absorb(&mut self, other: Self) {
        self.races.merge(&other.races);
        self.global_races.merge(&other.global_races);
        self.unforeseen = self.unforeseen.into_iter().chain(other.unforeseen).min();
        self.out_of_range = self
            .out_of_range
            .into_iter()
            .chain(other.out_of_range)
            .min();
        self.misuses.merge(&other.misuses);
        self.breaches.merge(&other.breaches);
        self.hazards.merge(&other.hazards);
        other
            .out_of_bounds
            .into_iter()
            .for_each(|(site, access)| self.add_out_of_bounds(site, access));
        other.gaps.into_iter().for_each(|gap| self.gap(gap));
        for (site, access) in other.outliving {
            let known = self.outliving.entry(site).or_insert(access);
            *known = access.min(*known);
        }
        self.stalled(other.stall);
        self.checking += other.checking;
        self.wants_detail = self.wants_detail.max(other.wants_detail);
        for race in other.undecided {
            let sites = |race: &grace_check::Race| race.accesses.map(|access| access.site);
            if !self
                .undecided
                .iter()
                .any(|known| sites(known) == sites(&race))
            {
                self.undecided.push(race);
            }
        }
    }

    /// Adds what an `earlier` run of the launch showed, with a lesser trace. Its threads may have
    /// taken other paths.
    pub(crate) fn keep_findings_of(&mut self, mut earlier: Self) {
        self.interruption = self.interruption.take().or(earlier.interruption.take());
        self.bytes_copied_back += earlier.bytes_copied_back;
        if self.breaches.has_error() && earlier.breaches.has_error() {
            // Barriers can pair up in several ways, and a report is of the one that a run took.
            return;
        }
        let is_unseen = |race: &grace_check::Race| self.races.like(race).is_none();
        if std::mem::take(&mut earlier.undecided).iter().any(is_unseen) {
            self.gap(
                "two writes raced in one run, and not in the run that was to compare their values",
            );
        }
        (earlier.wants_detail, earlier.gaps) = (None, Vec::new());
        self.absorb(earlier);
    }
}
