//! Runs a cluster's warps as a [`Schedule`] says.
//!
//! The warps stand in a queue, and the first that can run does. One that keeps polling is parked.
//! It runs again when another signals, or when all are parked. So a warp that is further back gets
//! only as far as those before it need.

use rustc_hash::FxHashMap;

use super::Context;
use super::paths::{Path, Paths};
use super::warp::Trace;
use crate::Schedule;
use crate::lanes;
use crate::program::state::GLOBAL;
use crate::random::{Random, mix};
use crate::step::{Flow, Step};

/// How often a poll is repeated in vain the first time that a cluster waits there, so that a wait
/// with a limit gives up. A limit that is meant to catch a hang is higher. Each later wait there is
/// a quarter as long as the one before.
const FIRST_REPEATS: u32 = 1 << 11;
/// The same after the first few clusters, which would otherwise use up a trial's budget.
const LATER_CLUSTERS_REPEATS: u32 = 1 << 7;
const PATIENT_CLUSTERS: u64 = 2;
const FEWEST_REPEATS: u32 = 2;
/// The nanoseconds that each repeat takes, so that a wait with a time limit gives up too.
const REPEAT_TIME: u64 = 1_000;
/// A wait ends after this many nanoseconds, however few its repeats. One that sleeps for longer and
/// then gives up is watching for a hang.
const LONGEST_WAIT: u64 = 10_000_000;

/// The queue of one cluster.
pub struct Pacer {
    schedule: Schedule,
    random: Random,
    /// The warps' numbers in the cluster.
    queue: Vec<usize>,
    warps: Vec<WarpState>,
    patience: Patience,
    /// Whether a warp has polled global memory since one last paused.
    has_polled: bool,
}

/// How often each poll of a cluster is repeated before its warp is parked.
struct Patience {
    at_first: u32,
    /// By op, for the polls at which some warp has been parked.
    later: FxHashMap<u32, u32>,
}

#[derive(Clone, Copy, Default)]
struct WarpState {
    is_parked: bool,
    /// The op of its latest poll, and how often it has gone back to one since it last signalled.
    last_poll: Option<u32>,
    repeats: u32,
    /// The clock when it began to repeat.
    since: u64,
    /// Lanes that have let the others go first, and have not run since.
    deferred: u32,
    /// Whether it has paused before the signal that it gives next.
    has_paused: bool,
}

/// Follows one warp for one time slice, and ends that at a signal or when the warp is parked.
pub struct Pace<'a> {
    warp: &'a mut WarpState,
    patience: &'a mut Patience,
    has_polled: &'a mut bool,
    reverses_lanes: bool,
    takes_turns: bool,
    pub ops: u64,
    pub polls: u64,
    pub has_signalled: bool,
    /// Whether the warp has stopped short of a signal, so that the others poll first.
    pub is_paused: bool,
}

impl Pacer {
    pub fn new(schedule: Schedule, cluster: u64, warps: usize) -> Self {
        let mut queue: Vec<usize> = (0..warps).collect();
        queue.sort_by_key(|&warp| schedule.rank(cluster << 16 | warp as u64));
        Self {
            schedule,
            random: Random::new(mix(cluster) ^ schedule.seed()),
            queue,
            warps: vec![WarpState::default(); warps],
            patience: Patience {
                at_first: match cluster {
                    ..PATIENT_CLUSTERS => FIRST_REPEATS,
                    _ => LATER_CLUSTERS_REPEATS,
                },
                later: FxHashMap::default(),
            },
            has_polled: false,
        }
    }

    /// The warp that runs next, unless all that are ready are parked.
    pub fn next(&self, is_ready: impl Fn(usize) -> bool) -> Option<usize> {
        let mut queue = self.queue.iter().copied();
        queue.find(|&warp| !self.warps[warp].is_parked && is_ready(warp))
    }

    pub fn pace(&mut self, warp: usize) -> Pace<'_> {
        Pace {
            warp: &mut self.warps[warp],
            patience: &mut self.patience,
            reverses_lanes: self.schedule.reverses_lanes(),
            has_polled: &mut self.has_polled,
            takes_turns: self.schedule.takes_turns(),
            is_paused: false,
            ops: 0,
            polls: 0,
            has_signalled: false,
        }
    }

    pub fn wake_all(&mut self) {
        (self.warps.iter_mut()).for_each(|warp| warp.is_parked = false);
    }

    /// `warp` has done what another may be waiting for, or is about to. Returns whether it goes to the back.
    pub fn signalled(&mut self, warp: usize) -> bool {
        self.wake_all();
        self.warps[warp].repeats = 0;
        let gives_way =
            self.schedule.takes_turns() || self.schedule.is_random() && self.random.below(3) == 0;
        if gives_way {
            self.queue.retain(|&other| other != warp);
            self.queue.push(warp);
        }
        gives_way
    }
}

impl Pace<'_> {
    /// Notes a poll, and returns whether the warp is now parked.
    fn poll(&mut self, pc: u32, clock: &mut u64) -> bool {
        let (warp, patience) = (&mut *self.warp, &mut *self.patience);
        // A long wait is made on purpose, and is no sign of a hang.
        self.polls += u64::from(warp.repeats < LATER_CLUSTERS_REPEATS);
        if warp.repeats == 0 {
            warp.since = *clock;
        }
        if warp.last_poll.replace(pc).is_some_and(|last| pc <= last) {
            warp.repeats += 1;
            *clock += REPEAT_TIME;
        }
        let most = *patience.later.get(&pc).unwrap_or(&patience.at_first);
        if warp.repeats >= most || *clock - warp.since > LONGEST_WAIT {
            patience.later.insert(pc, FEWEST_REPEATS.max(most / 4));
            (warp.is_parked, warp.repeats) = (true, 0);
        }
        warp.is_parked
    }
}

impl Trace for Pace<'_> {
    fn op(&mut self, _cx: &Context, _pc: u32, _lanes: u32) {
        self.ops += 1;
    }

    fn pauses(&mut self, cx: &Context, pc: u32, lanes: u32) -> bool {
        if !self.takes_turns || !*self.has_polled || lanes == 0 {
            return false;
        }
        let origin = &cx.launch.program.origins[pc as usize];
        let signals = origin.signals && !origin.only_reads && origin.writes.contains(&GLOBAL);
        self.is_paused = signals && !self.warp.has_paused;
        if self.is_paused {
            (self.warp.has_paused, *self.has_polled) = (true, false);
        }
        self.is_paused
    }

    fn defers(&mut self, cx: &Context, Path { pc, lanes }: Path, others: &Paths) -> bool {
        let origin = &cx.launch.program.origins[pc as usize];
        if !self.reverses_lanes || !(origin.signals || origin.polled.is_some()) {
            return false;
        }
        let is_first = self.warp.deferred == 0 && !others.is_empty();
        self.warp.deferred = if is_first {
            lanes
        } else {
            self.warp.deferred & !lanes
        };
        is_first
    }

    fn step(&mut self, cx: &mut Context, step: &Step, pc: u32, lanes: u32) -> Flow {
        let origin = &cx.launch.program.origins[pc as usize];
        let polls = origin.polled.is_some();
        cx.cluster.has_updated = false;
        if self.reverses_lanes && polls && origin.signals {
            let mut highest_first = lanes::each(lanes.reverse_bits());
            highest_first.try_for_each(|lane| step(cx, 1 << (31 - lane)))?;
        } else {
            step(cx, lanes)?;
        }
        *self.has_polled |= polls && cx.cluster.effects.polled_global;
        // An atomic that polls is a signal only if it changes something.
        self.has_signalled |= origin.signals && (!polls || cx.cluster.has_updated);
        self.warp.has_paused &= !self.has_signalled;
        if self.has_signalled || polls && self.poll(pc, &mut cx.cluster.clock) {
            cx.end_slice();
        }
        Ok(())
    }
}
