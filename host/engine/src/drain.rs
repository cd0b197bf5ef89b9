//! Empties the ring while the kernel runs.
//!
//! Every worker follows the whole chain of messages, and checks those of its own blocks. A row is
//! handed back to the device once the slowest has passed it. No worker calls the driver.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use grace_check::TableError;
use grace_cuda::threads::lock;
use grace_device::tables::Message;

use crate::announcer::Announced;
use crate::decoder::{Decoder, Reader};
use crate::evidence::Evidence;
use crate::ring::{ROW_WORDS, Ring, WORD};

/// More threads than this cannot be fed by the link to the GPU.
const MAX_WORKERS: usize = 12;
/// How long a worker sleeps when the ring is empty.
const NAP: Duration = Duration::from_micros(100);
/// How long a busy worker keeps its findings from the listener, and an idle one waits for more.
const PATIENCE: Duration = Duration::from_millis(20);

/// Asking for it reads several files, which is too slow for each launch.
pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Someone who wants findings before the draining ends.
#[derive(Clone, Copy)]
pub(crate) struct Listener<'a> {
    pub listen: &'a (dyn Fn(Evidence) + Sync),
    /// The ticket up to which every worker has told it what it found.
    pub reported: &'a AtomicU64,
    /// How many workers still expected more tables of some block when they last did so.
    pub waiting: &'a AtomicUsize,
}

/// A ticket for each worker.
struct Tickets(Vec<AtomicU64>);

impl Tickets {
    /// Moves one worker's on, and `slowest` to the least of all.
    fn advance(&self, worker: usize, ticket: u64, slowest: &AtomicU64) {
        self.0[worker].store(ticket, SeqCst);
        let least = self.0.iter().map(|ticket| ticket.load(SeqCst)).min();
        slowest.fetch_max(least.unwrap_or(ticket), Release);
    }
}

/// The threads that drain one ring.
pub(crate) struct Workers<'a> {
    ring: Ring<'a>,
    decoder: &'a Decoder,
    announced: &'a Mutex<Announced>,
    listener: Option<Listener<'a>>,
    first_ticket: u64,
    reached: Tickets,
    told: Tickets,
    /// The ticket at which each worker could stop. If all name the same, they do.
    resting: Mutex<Vec<Option<u64>>>,
}

/// When it is dropped by a panic, the workers stop and the kernel no longer waits for them.
struct AbortOnPanic<'a>(Ring<'a>);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.abort();
        }
    }
}

fn gather(workers: Vec<ScopedJoinHandle<'_, Evidence>>) -> Evidence {
    let mut all = Evidence::default();
    for worker in workers {
        all.absorb((worker.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    }
    all
}

impl<'a> Workers<'a> {
    pub const LOST: &'static str = "some tables did not reach the host";

    pub fn new(
        ring: Ring<'a>,
        decoder: &'a Decoder,
        announced: &'a Mutex<Announced>,
        listener: Option<Listener<'a>>,
    ) -> Self {
        let workers = match ring.settings.ring_rows {
            0 => 0,
            // Two at least, so that a small machine tests what a large one does.
            _ => (*CORES - 1).clamp(2, MAX_WORKERS),
        };
        let first_ticket = ring.consumed().load(Acquire);
        let tickets = || Tickets((0..workers).map(|_| first_ticket.into()).collect());
        Self {
            ring,
            decoder,
            announced,
            listener,
            first_ticket,
            reached: tickets(),
            told: tickets(),
            resting: Mutex::new(vec![None; workers]),
        }
    }

    fn spawn<'s>(
        &'s self,
        scope: &'s thread::Scope<'s, '_>,
    ) -> Vec<ScopedJoinHandle<'s, Evidence>> {
        let spawn = |index| scope.spawn(move || self.work(index));
        (0..self.reached.0.len()).map(spawn).collect()
    }

    /// Drains while `launch` runs, and what it leaves. Also returns how long the two took.
    pub fn during<T>(&self, launch: impl FnOnce() -> T) -> (T, Duration, Evidence) {
        thread::scope(|scope| {
            let _guard = AbortOnPanic(self.ring);
            let workers = self.spawn(scope);
            let wake = || workers.iter().for_each(|worker| worker.thread().unpark());

            let start = Instant::now();
            let result = launch();
            let is_late = || self.decoder.deadline.has_passed();
            while self.ring.has_message() && !self.ring.is_aborted() && !is_late() {
                wake();
                thread::yield_now();
            }
            let (time, is_unread) = (start.elapsed(), self.ring.has_message() && is_late());
            self.ring.abort();
            wake();
            let mut evidence = gather(workers);
            if is_unread {
                evidence.gap(TableError::Stopped.to_string());
            }
            (result, time, evidence)
        })
    }

    /// Drains until the ring has been empty for a while, and no block has tables to come.
    pub fn until_quiet(&self) -> Evidence {
        thread::scope(|scope| {
            let _guard = AbortOnPanic(self.ring);
            gather(self.spawn(scope))
        })
    }

    /// Says at which ticket a worker could stop, if at any. Returns whether all have stopped.
    fn rest(&self, worker: usize, ticket: Option<u64>) -> bool {
        let mut resting = lock(&self.resting);
        let has_stopped = |all: &[Option<u64>]| all.iter().all(|&at| at.is_some() && at == all[0]);
        if !has_stopped(&resting) {
            resting[worker] = ticket;
        }
        has_stopped(&resting)
    }

    fn work(&self, index: usize) -> Evidence {
        let _guard = AbortOnPanic(self.ring);
        let mut worker = Worker {
            pool: self,
            index,
            reader: self.decoder.reader(),
            own: Evidence::default(),
            rows: Vec::new(),
            ticket: self.first_ticket,
            is_waiting: false,
            discoveries: 0,
        };
        let (mut told, mut told_at, mut is_resting) = (worker.ticket, Instant::now(), false);
        while !self.ring.is_aborted() {
            let has_message = self.ring.is_published(worker.ticket);
            if let Some(listener) = self.listener {
                let is_due = told_at.elapsed() > PATIENCE;
                if told != worker.ticket && (is_due || !has_message) {
                    worker.tell(listener);
                    (told, told_at) = (worker.ticket, Instant::now());
                    self.told.advance(index, told, listener.reported);
                }
                let could_stop = is_due && !has_message && worker.reader.is_complete();
                let was_resting = std::mem::replace(&mut is_resting, could_stop);
                if (could_stop || was_resting) && self.rest(index, could_stop.then_some(told)) {
                    break;
                }
            }
            if has_message {
                worker.take_message();
            } else {
                thread::park_timeout(NAP);
            }
        }
        worker.finish()
    }
}

struct Worker<'a> {
    pool: &'a Workers<'a>,
    index: usize,
    reader: Reader<'a>,
    own: Evidence,
    rows: Vec<[u64; ROW_WORDS]>,
    ticket: u64,
    /// Whether it is counted in [`Listener::waiting`].
    is_waiting: bool,
    /// How many discoveries its races had when the device was last told of them.
    discoveries: u64,
}

impl Worker<'_> {
    fn tell(&mut self, listener: Listener<'_>) {
        (listener.listen)(self.reader.so_far());
        let is_waiting = !self.reader.is_complete();
        match (self.is_waiting, is_waiting) {
            (false, true) => _ = listener.waiting.fetch_add(1, SeqCst),
            (true, false) => _ = listener.waiting.fetch_sub(1, SeqCst),
            _ => {}
        }
        self.is_waiting = is_waiting;
    }

    fn take_message(&mut self) {
        let Workers {
            ring,
            decoder,
            reached,
            ..
        } = self.pool;
        let message: Message =
            bytemuck::cast(ring.row::<{ size_of::<Message>() / WORD }>(self.ticket));
        if !(1..=ring.settings.ring_rows).contains(&message.rows) {
            self.own.gap(TableError::Damaged.to_string());
            return ring.abort();
        }
        let end = self.ticket + u64::from(message.rows);
        if decoder.route(&message) % reached.0.len() as u64 == self.index as u64 {
            let start = Instant::now();
            // The drain does not see where a program's launches begin, so the time limit
            // applies to each message.
            if self.pool.listener.is_some() {
                decoder.deadline.restart();
            }
            self.rows.clear();
            self.rows
                .extend((self.ticket..end).map(|row| ring.row(row)));
            self.reader.read(&message, &self.rows, *ring);
            self.announce();
            self.own.checking += start.elapsed();
        }
        self.ticket = end;
        reached.advance(self.index, end, ring.consumed());
    }

    fn announce(&mut self) {
        let pool = self.pool;
        if let Some(races) = self.reader.races()
            && std::mem::replace(&mut self.discoveries, races.discoveries()) != races.discoveries()
        {
            (pool.decoder.announcer).announce(races, &mut lock(pool.announced), pool.ring);
        }
    }

    fn finish(mut self) -> Evidence {
        let is_complete = self.reader.is_complete();
        self.own.absorb(self.reader.finish());
        if !is_complete && self.own.gaps.is_empty() {
            self.own.gap(Workers::LOST);
        }
        self.own
    }
}
