//! What the workers of a launch agree on: which block is next, and whether to stop.
//!
//! A cluster counts as one block here.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::context::ClusterState;
use crate::Stop;

/// Ranks the stop of a block that waits for others after every other block's.
const WAITING: u64 = 1 << 63;

/// A number on a cache line of its own.
#[repr(align(128))]
struct Counter(AtomicU64);

impl Counter {
    fn new(value: u64) -> Self {
        Self(AtomicU64::new(value))
    }
}

pub struct Grid {
    /// The next block to start.
    next: Counter,
    /// The blocks from this one on are not to run: they do not exist, or a lower one has stopped.
    end: AtomicU64,
    /// How many blocks in a row are claimed at once.
    stride: u64,
    /// How many more blocks than one for each worker can be resident.
    spare_seats: AtomicU64,
    /// For each worker, a number no higher than that of the block that it runs.
    running: Vec<Counter>,
    /// Whether blocks still communicate in the order of their numbers.
    in_order: AtomicBool,
    /// Counts changes to global memory.
    version: Counter,
    ending: Mutex<Ending>,
}

struct Ending {
    /// The stop of the lowest block that has one.
    stop: Option<(u64, Stop)>,
    workers: Vec<Activity>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Busy,
    /// All of its blocks are stalled at this version of global memory.
    Stalled(u64),
    Retired,
}

impl Grid {
    /// Each worker starts with the claim of its own number.
    pub fn new((blocks, stride): (u64, u64), workers: usize, seats: u64) -> Self {
        Self {
            next: Counter::new(workers as u64 * stride),
            stride,
            end: AtomicU64::new(blocks),
            spare_seats: AtomicU64::new(seats - workers as u64),
            running: (0..workers as u64)
                .map(|worker| Counter::new(worker * stride))
                .collect(),
            in_order: AtomicBool::new(workers > 1),
            version: Counter::new(0),
            ending: Mutex::new(Ending {
                stop: None,
                workers: vec![Activity::Busy; workers],
            }),
        }
    }

    /// The next block, for a seat that `worker` already has.
    pub fn claim(&self, worker: usize) -> Option<u64> {
        self.enter(worker, self.next.0.fetch_add(self.stride, Relaxed))
    }

    /// Has `worker` go on to a block that it has claimed, if that is still to run.
    pub fn enter(&self, worker: usize, number: u64) -> Option<u64> {
        self.running[worker].0.store(number, Release);
        self.wants(number).then_some(number)
    }

    /// The next block, if the machine has room for one more.
    pub fn claim_with_seat(&self, worker: usize) -> Option<u64> {
        self.take_seat().then(|| self.claim(worker))?
    }

    /// Whether the machine had room for one more block, which is now taken.
    pub fn take_seat(&self) -> bool {
        let taken = (self.spare_seats).try_update(SeqCst, SeqCst, |seats| seats.checked_sub(1));
        taken.is_ok()
    }

    /// Whether the outcome can still depend on this block.
    pub fn wants(&self, block: u64) -> bool {
        block < self.end.load(Relaxed)
    }

    pub fn has_unstarted(&self) -> bool {
        self.wants(self.next.0.load(Relaxed))
    }

    /// Waits for all lower blocks to finish. A block does so before it first reads what others may
    /// be writing, so that results do not depend on how fast each worker is.
    #[inline]
    pub fn wait_until_oldest(&self, block: &mut ClusterState) {
        while !block.is_oldest {
            let is_lower = |other: &Counter| other.0.load(Acquire) < block.number;
            block.is_oldest = !self.in_order.load(Relaxed) || !self.running.iter().any(is_lower);
            if !block.is_oldest {
                std::thread::yield_now();
            }
        }
    }

    /// Lets blocks overtake each other, since a lower one waits for a higher.
    pub fn give_up_order(&self) {
        self.in_order.store(false, Relaxed);
    }

    pub fn memory_changed(&self) {
        self.version.0.fetch_add(1, SeqCst);
    }

    pub fn memory_version(&self) -> u64 {
        self.version.0.load(SeqCst)
    }

    /// Says that all of `worker`'s blocks are stalled at `version`. Returns whether every block is.
    pub fn stall(&self, worker: usize, version: u64) -> bool {
        let mut ending = self.ending();
        let stalled = Activity::Stalled(version);
        ending.workers[worker] = stalled;
        (ending.workers.iter()).all(|&other| other == stalled || other == Activity::Retired)
            && self.memory_version() == version
    }

    /// Says that `worker` will run nothing more.
    pub fn retire(&self, worker: usize) {
        self.running[worker].0.store(u64::MAX, Release);
        self.ending().workers[worker] = Activity::Retired;
    }

    /// Ends `block` and those above it. Lower ones go on, in case they stop too.
    pub fn stop(&self, block: u64, stop: Stop) {
        self.end.fetch_min(block, Relaxed);
        self.record(block, stop);
    }

    /// Says that `block` waits for others in vain.
    pub fn stop_waiting(&self, block: u64, stop: Stop) {
        self.record(WAITING | block, stop);
    }

    /// Ends every block.
    pub fn time_out(&self) {
        self.end.store(0, Relaxed);
        self.record(u64::MAX, Stop::Timeout);
    }

    /// Ends every block, with nothing to report.
    pub fn abandon(&self) {
        self.end.store(0, Relaxed);
    }

    /// Whether a block has stopped for a reason of its own.
    pub fn has_failed(&self) -> bool {
        (self.ending().stop.as_ref()).is_some_and(|&(rank, _)| rank < WAITING)
    }

    /// The block up to which each has run until it ended or stopped, unless the time ran out.
    pub fn last_finished(&self) -> u64 {
        (self.ending().stop.as_ref()).map_or(u64::MAX, |&(rank, _)| rank)
    }

    /// The lowest block that stopped for a reason of its own, if no block ever waited for a higher.
    pub fn stopped_in_order(&self) -> Option<u64> {
        (self.has_failed() && self.in_order.load(Relaxed)).then(|| self.last_finished())
    }

    pub fn take_stop(&self) -> Option<Stop> {
        self.ending().stop.take().map(|(_, stop)| stop)
    }

    fn record(&self, rank: u64, stop: Stop) {
        let mut ending = self.ending();
        if ending.stop.as_ref().is_none_or(|(best, _)| rank < *best) {
            ending.stop = Some((rank, stop));
        }
    }

    fn ending(&self) -> MutexGuard<'_, Ending> {
        self.ending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
