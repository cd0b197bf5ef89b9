//! What the workers of a launch agree on: which block is next, whose turn it is, and whether to stop.
//!
//! A cluster counts as one block here.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::context::ClusterState;
use crate::Stop;

/// Ranks the stop of a block that waits for others after every other block's.
const WAITING: u64 = 1 << 63;

/// A worker that is done with this round, and one that has no blocks left.
const RESTING: u64 = u64::MAX - 1;
const RETIRED: u64 = u64::MAX;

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
    /// For each worker, a number no higher than that of the block that it runs; or [`RESTING`] or
    /// [`RETIRED`].
    running: Vec<Counter>,
    /// Whether the blocks that wait have begun to take turns.
    is_in_rounds: AtomicBool,
    /// Whether it has timed out or been abandoned.
    is_cut_short: AtomicBool,
    /// Counts changes to global memory.
    changes: Counter,
    /// That count when the round began, in a run that has rounds.
    changes_before_round: Option<AtomicU64>,
    /// The stop of the lowest block that has one.
    stop: Mutex<Option<(u64, Stop)>>,
}

impl Grid {
    /// Each worker starts with the claim of its own number.
    pub fn new((blocks, stride): (u64, u64), workers: usize, seats: u64, has_rounds: bool) -> Self {
        Self {
            next: Counter::new(workers as u64 * stride),
            stride,
            end: AtomicU64::new(blocks),
            spare_seats: AtomicU64::new(seats - workers as u64),
            running: (0..workers as u64)
                .map(|worker| Counter::new(worker * stride))
                .collect(),
            is_in_rounds: AtomicBool::new(false),
            is_cut_short: AtomicBool::new(false),
            changes: Counter::new(0),
            changes_before_round: has_rounds.then(AtomicU64::default),
            stop: Mutex::default(),
        }
    }

    /// The next block, for a seat that is already taken.
    pub fn claim(&self) -> Option<u64> {
        let number = self.next.0.fetch_add(self.stride, Relaxed);
        self.wants(number).then_some(number)
    }

    /// The next block, if the machine has room for one more.
    pub fn claim_with_seat(&self) -> Option<u64> {
        self.take_seat().then(|| self.claim())?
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

    /// Says that `worker`'s blocks below this one have had their turn.
    pub fn enter(&self, worker: usize, number: u64) {
        let running = &self.running[worker].0;
        // Other workers may be polling this line of the cache.
        if running.load(Relaxed) != number {
            running.store(number, Release);
        }
    }

    /// Says that all of `worker`'s blocks have had their turn.
    pub fn rest(&self, worker: usize) {
        self.enter(worker, RESTING);
    }

    /// Says that `worker` will run nothing more.
    pub fn retire(&self, worker: usize) {
        self.enter(worker, RETIRED);
    }

    /// Gives every block a new turn. All workers must be at rest.
    pub fn begin_round(&self) {
        self.is_in_rounds.store(true, Relaxed);
        if let Some(before) = &self.changes_before_round {
            before.store(self.changes.0.load(SeqCst), SeqCst);
        }
        for running in &self.running {
            _ = running.0.compare_exchange(RESTING, 0, SeqCst, SeqCst);
        }
    }

    pub fn is_in_rounds(&self) -> bool {
        self.is_in_rounds.load(Relaxed)
    }

    /// Waits until all lower blocks have had their turn. A block does so before it uses what others
    /// may be using, so that results do not depend on how fast each worker is.
    #[inline]
    pub fn wait_until_oldest(&self, block: &mut ClusterState) {
        while !block.is_oldest {
            let is_lower = |other: &Counter| other.0.load(Acquire) < block.number;
            block.is_oldest = self.running.len() == 1 || !self.running.iter().any(is_lower);
            if !block.is_oldest {
                std::thread::yield_now();
            }
        }
    }

    pub fn memory_changed(&self) {
        self.changes.0.fetch_add(1, SeqCst);
    }

    /// Differs once global memory has changed. In a run that has rounds, only from the next on.
    pub fn memory_version(&self) -> u64 {
        (self
            .changes_before_round
            .as_ref()
            .unwrap_or(&self.changes.0))
        .load(SeqCst)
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
        self.abandon();
        self.record(u64::MAX, Stop::Timeout);
    }

    /// Ends every block, with nothing to report.
    pub fn abandon(&self) {
        self.is_cut_short.store(true, Relaxed);
        self.end.store(0, Relaxed);
    }

    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short.load(Relaxed)
    }

    /// Whether a block has stopped for a reason of its own.
    pub fn has_failed(&self) -> bool {
        (self.lowest_stop().as_ref()).is_some_and(|&(rank, _)| rank < WAITING)
    }

    /// The block up to which each has run until it ended or stopped, unless the time ran out.
    pub fn last_finished(&self) -> u64 {
        (self.lowest_stop().as_ref()).map_or(u64::MAX, |&(rank, _)| rank)
    }

    /// The lowest block that stopped for a reason of its own, if higher ones may have run only
    /// because other workers had started them.
    pub fn stopped_in_order(&self) -> Option<u64> {
        let was_overtaken = self.running.len() > 1 && !self.is_in_rounds();
        (self.has_failed() && was_overtaken).then(|| self.last_finished())
    }

    pub fn take_stop(&self) -> Option<Stop> {
        self.lowest_stop().take().map(|(_, stop)| stop)
    }

    fn record(&self, rank: u64, stop: Stop) {
        let mut lowest = self.lowest_stop();
        if lowest.as_ref().is_none_or(|(best, _)| rank < *best) {
            *lowest = Some((rank, stop));
        }
    }

    fn lowest_stop(&self) -> MutexGuard<'_, Option<(u64, Stop)>> {
        self.stop.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
