//! Drains log buffers whose launches nobody waits for, on threads that never call the driver.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use grace_cuda::threads::lock;

use crate::buffers::LogBuffers;
use crate::evidence::Evidence;

/// How often idle rings are looked at. A kernel waits for this only if its ring is full.
const POLL: Duration = Duration::from_micros(500);

static DRAINS: Mutex<Vec<Weak<BackgroundDrain>>> = Mutex::new(Vec::new());

/// Starts a thread.
pub type Spawn = fn(Box<dyn FnOnce() + Send>) -> io::Result<()>;

/// Log buffers, and where to report what comes through them.
pub struct BackgroundDrain {
    /// The buffers.
    pub buffers: LogBuffers,
    record: Box<dyn Fn(&Evidence) + Send + Sync>,
    spawn: Spawn,
    is_draining: AtomicBool,
    /// How many of the mailbox's records have been reported.
    records: AtomicUsize,
}

impl BackgroundDrain {
    /// Watches `buffers` from now on, and calls `record` with what is found there.
    pub fn start(
        buffers: LogBuffers,
        record: impl Fn(&Evidence) + Send + Sync + 'static,
        spawn: Spawn,
    ) -> io::Result<Arc<Self>> {
        static HAS_POLLER: AtomicBool = AtomicBool::new(false);
        let drain = Arc::new(Self {
            buffers,
            record: Box::new(record),
            spawn,
            is_draining: AtomicBool::new(false),
            records: AtomicUsize::new(0),
        });
        let mut drains = lock(&DRAINS);
        if !HAS_POLLER.load(Relaxed) {
            spawn(Box::new(poll))?;
            HAS_POLLER.store(true, Relaxed);
        }
        drains.retain(|drain| drain.strong_count() > 0);
        drains.push(Arc::downgrade(&drain));
        Ok(drain)
    }

    /// Has a thread drain the ring, if it holds anything and none does.
    fn attend(self: &Arc<Self>) {
        let ring = self.buffers.ring();
        if !ring.has_message() || ring.is_aborted() || self.is_draining.swap(true, Acquire) {
            return;
        }
        let drain = self.clone();
        // With no thread to be had now, the poller tries again.
        if (self.spawn)(Box::new(move || drain.run())).is_err() {
            self.is_draining.store(false, Release);
        }
    }

    fn run(&self) {
        let drain = || self.buffers.drain(&|evidence| (self.record)(&evidence));
        if catch_unwind(AssertUnwindSafe(drain)).is_err() {
            let mut evidence = Evidence::default();
            evidence.gap("grace-rs failed inside the program; this is a bug in grace-rs");
            // If even that fails, the rows that were not read make the audit fail.
            let _ = catch_unwind(AssertUnwindSafe(|| (self.record)(&evidence)));
        }
        self.is_draining.store(false, Release);
    }

    /// Returns once all that the kernel has sent so far has been recorded.
    pub fn catch_up(self: &Arc<Self>) {
        self.attend();
        self.buffers.catch_up();
        let records = self.buffers.ring().records().flatten().count();
        if self.records.load(Acquire) != records {
            let mut evidence = Evidence::default();
            self.buffers.read_records(&mut evidence);
            (self.record)(&evidence);
            self.records.store(records, Release);
        }
    }

    /// The same for all buffers of this process.
    pub fn catch_up_all() {
        all().iter().for_each(Self::catch_up);
    }

    /// Whether draining has ended, so that another launch would not be checked.
    pub fn is_stopped(&self) -> bool {
        self.buffers.ring().is_aborted()
    }

    /// Ends the draining, and returns once any block whose tables came only in part has been
    /// recorded. A thread of the kernel that then waits for the host traps.
    pub fn stop(&self) {
        self.buffers.ring().abort();
        while self.is_draining.load(Acquire) {
            thread::sleep(POLL / 10);
        }
    }
}

fn all() -> Vec<Arc<BackgroundDrain>> {
    lock(&DRAINS).iter().filter_map(Weak::upgrade).collect()
}

fn poll() {
    loop {
        all().iter().for_each(BackgroundDrain::attend);
        thread::sleep(POLL);
    }
}
