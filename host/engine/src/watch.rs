//! Does for the emulator what the probes and the tables do on a GPU.

use grace_analyze::{SiteId, Treatment};
use grace_check::{Arrival, Arrivals, Block, Checker, Misuse, Row, Threads, lanes};
use grace_emulate::{Observer, SharedAccess, Watch};
use grace_ir::Event;
use grace_ptx::{Place, WARP_SIZE};

use crate::deadline::Deadline;
use crate::evidence::{Evidence, Interruption, ThreadAccess};
use crate::subject::Subject;
use crate::trace::{Follower, Meaning};

impl Subject {
    /// What the emulator is to show of the instruction at `place`, for an
    /// [`Emulation`](crate::Emulation) to check the kernel.
    pub fn watch(&self, place: Place) -> Option<Watch> {
        if let Some((id, traced)) = self.method.traced.at(place) {
            let captures = traced.captures.clone();
            return Some(Watch::Trace { id, captures });
        }
        if let Some(watch) = self.watch_guards(place) {
            return Some(watch);
        }
        let by_epoch = self.is_checkable() && !self.method.traces;
        let site = self.survey.site_at(place).filter(|_| by_epoch)?;
        (self.plan.treatment(site) != Treatment::Pruned).then_some(Watch::Access(site.0))
    }
}

/// An observer that gathers evidence.
pub(crate) trait Watcher: Observer + Send {
    fn into_evidence(self) -> Evidence;

    /// See [`grace_check::Cluster::send_abroad`]. Only a trace follows such order.
    fn send_abroad(&mut self, _thread: u32, _mark: u32) {}

    /// See [`grace_check::Cluster::take_from_abroad`].
    fn take_from_abroad(&mut self, _thread: u32, _known: &dyn Fn(u32) -> u32) {}
}

impl Watcher for () {
    fn into_evidence(self) -> Evidence {
        Evidence::default()
    }
}

/// Watches a kernel by barrier epoch.
pub(crate) struct Epochs<'a> {
    subject: &'a Subject,
    lockstep: bool,
    checker: Checker<'a>,
    block: Block,
    number: u64,
    arrivals: Arrivals,
    evidence: Evidence,
}

impl<'a> Epochs<'a> {
    pub fn new(subject: &'a Subject, checker: Checker<'a>, lockstep: bool) -> Self {
        let (block, arrivals, evidence) = Default::default();
        Self {
            subject,
            lockstep,
            checker,
            block,
            number: 0,
            arrivals,
            evidence,
        }
    }

    /// The lanes whose access is aligned and in bounds. The first of the others is noted.
    fn admit(&mut self, id: SiteId, access: &SharedAccess<'_>) -> u32 {
        let site = &self.subject.survey.sites[id.index()];
        let (first, positions) = site.positions(site.size);
        let outside = access.lanes_outside(first, positions, site.size);
        if let Some(lane) = lanes(outside).next() {
            let first = ThreadAccess {
                block: self.number,
                thread: access.warp * WARP_SIZE + lane as u32,
                offset: access.offsets[lane],
            };
            self.evidence.add_out_of_bounds(id, first);
        }
        access.lanes & !outside
    }
}

impl Watcher for Epochs<'_> {
    fn into_evidence(self) -> Evidence {
        Evidence {
            races: self.checker.races,
            interruption: self.checker.was_stopped.then_some(Interruption::TimedOut),
            ..self.evidence
        }
    }
}

impl Observer for Epochs<'_> {
    fn begin_block(&mut self, block: u64) {
        self.number = block;
        self.arrivals.clear();
        self.checker.begin(&mut self.block, block);
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        let id = SiteId(access.site);
        let lanes = self.admit(id, access);
        if lanes == 0 || self.subject.plan.treatment(id) != Treatment::Logged {
            return lanes;
        }
        let site = &self.subject.survey.sites[id.index()];
        if self.lockstep && site.writes {
            self.checker.warp_sync(&mut self.block, access.warp, lanes);
        }
        let mut row = Row {
            site: access.site,
            warp: access.warp,
            lanes,
            offsets: *access.offsets,
        };
        if !site.writes || site.atomic {
            self.checker.access(&mut self.block, &row, None);
            return lanes;
        }
        for word in access.words {
            self.checker.access(&mut self.block, &row, Some(word));
            row.offsets = row.offsets.map(|offset| offset.wrapping_add(4));
        }
        lanes
    }

    fn trace(&mut self, id: u32, warp: u32, present: u32, values: &[[u64; 32]]) {
        let (traced, misuses) = (
            &self.subject.method.traced.all[id as usize],
            &mut self.evidence.misuses,
        );
        let thread = |lane: usize| warp * WARP_SIZE + lane as u32;
        if let Event::WarpSync { mask } = traced.event {
            if let Some(lane) = lanes(present).find(|&lane| values[mask][lane] >> lane & 1 == 0) {
                misuses.add(Misuse::Mask, id, self.number, thread(lane));
            }
        } else if let Some(lane) = lanes(present).next() {
            let arrival = Arrival {
                barrier: id,
                thread: thread(lane),
                is_for_all: traced.is_for_all(),
            };
            self.arrivals.arrive(arrival, self.number, misuses);
        }
    }

    fn warp_sync(&mut self, warp: u32, lanes: u32) {
        if !self.lockstep {
            self.checker.warp_sync(&mut self.block, warp, lanes);
        }
    }

    fn block_barrier(&mut self) {
        self.arrivals.clear();
        self.checker.barrier(&mut self.block);
    }

    fn exit(&mut self, warp: u32, lanes: u32) {
        self.checker.exit(&mut self.block, warp, lanes);
    }

    fn end_block(&mut self) {
        self.checker.finish(&mut self.block);
    }
}

/// Watches a kernel event by event.
pub(crate) struct Events<'a> {
    meaning: &'a Meaning,
    deadline: &'a Deadline,
    follower: Option<Follower<'a>>,
    evidence: Evidence,
}

impl<'a> Events<'a> {
    pub fn new(meaning: &'a Meaning, deadline: &'a Deadline) -> Self {
        Self {
            meaning,
            deadline,
            follower: None,
            evidence: Evidence::default(),
        }
    }
}

impl Watcher for Events<'_> {
    fn send_abroad(&mut self, thread: u32, mark: u32) {
        if let Some(follower) = &mut self.follower {
            follower.cluster.send_abroad(thread, mark);
        }
    }

    fn take_from_abroad(&mut self, thread: u32, known: &dyn Fn(u32) -> u32) {
        if let Some(follower) = &mut self.follower {
            follower.cluster.take_from_abroad(thread, known);
        }
    }

    fn into_evidence(self) -> Evidence {
        self.evidence
    }
}

impl Observer for Events<'_> {
    fn begin_block(&mut self, block: u64) {
        self.follower = Some(Follower::new(self.meaning, block));
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }

    fn trace(&mut self, id: u32, warp: u32, present: u32, values: &[[u64; 32]]) {
        // The emulator looks at the time only between turns, and one event can take long here.
        if self.follower.is_some() && self.deadline.has_passed() {
            self.end_block();
            self.evidence.interruption = Some(Interruption::TimedOut);
        }
        let Some(follower) = &mut self.follower else {
            return;
        };
        let threads = Threads {
            warp,
            lanes: present,
        };
        follower.warp_event(threads, id, values, &mut self.evidence);
        follower.end_instruction(warp * WARP_SIZE);
    }

    // Barriers are traced, so these two calls add nothing.
    fn warp_sync(&mut self, _warp: u32, _lanes: u32) {}

    fn block_barrier(&mut self) {}

    fn exit(&mut self, warp: u32, gone: u32) {
        let Some(follower) = &mut self.follower else {
            return;
        };
        lanes(gone)
            .for_each(|lane| follower.exit(warp * WARP_SIZE + lane as u32, &mut self.evidence));
    }

    fn end_block(&mut self) {
        if let Some(mut follower) = self.follower.take() {
            follower.finish(&mut self.evidence);
        }
    }
}
