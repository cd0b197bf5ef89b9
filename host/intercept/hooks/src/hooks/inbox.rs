//! Empties the rings of all stations, on threads that never call the driver.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use grace_engine::parts::{Evidence, Receiver};

use crate::export::note_panic;
use crate::monitor::prepared::Prepared;
use crate::threads::{contain, lock, spawn};

/// How often idle rings are looked at. A kernel waits for this only if its ring is full.
const POLL: Duration = Duration::from_micros(500);

static INBOXES: Mutex<Vec<Weak<Inbox>>> = Mutex::new(Vec::new());

/// A station's ring, and what is needed to report what comes through it.
pub struct Inbox {
    pub receiver: Receiver,
    pub prepared: Arc<Prepared>,
    is_draining: AtomicBool,
    /// How many of the ring's records are in the journal.
    records: AtomicUsize,
}

impl Inbox {
    pub fn open(receiver: Receiver, prepared: Arc<Prepared>) -> io::Result<Arc<Self>> {
        static HAS_WATCHER: AtomicBool = AtomicBool::new(false);
        let inbox = Arc::new(Self {
            receiver,
            prepared,
            is_draining: AtomicBool::new(false),
            records: AtomicUsize::new(0),
        });
        let mut inboxes = lock(&INBOXES);
        if !HAS_WATCHER.load(Relaxed) {
            spawn(watch, note_panic)?;
            HAS_WATCHER.store(true, Relaxed);
        }
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        Ok(inbox)
    }

    /// A pattern that the host has seen is not sent again, so launches cannot be counted.
    pub fn record(&self, evidence: &Evidence) {
        self.prepared.record(evidence, 0);
    }

    /// Has a thread drain the ring, if it holds anything and none does.
    fn attend(self: &Arc<Self>) {
        if !self.receiver.has_news()
            || self.receiver.is_stopped()
            || self.is_draining.swap(true, Acquire)
        {
            return;
        }
        let inbox = self.clone();
        let drain = move || {
            contain(
                || inbox.receiver.drain(&|evidence| inbox.record(&evidence)),
                note_panic,
            );
            inbox.is_draining.store(false, Release);
        };
        // With no thread to be had now, the watcher tries again.
        if spawn(drain, note_panic).is_err() {
            self.is_draining.store(false, Release);
        }
    }

    /// Puts in the journal all that the kernel has sent so far.
    pub fn catch_up(self: &Arc<Self>) {
        self.attend();
        self.receiver.catch_up();
        let records = self.receiver.record_count();
        if self.records.load(Acquire) != records {
            let mut evidence = Evidence::default();
            self.receiver.read_records(&mut evidence);
            self.record(&evidence);
            self.records.store(records, Release);
        }
    }

    /// Waits for the draining thread's last word: whether any block was left half heard.
    pub fn conclude(&self) {
        self.receiver.stop();
        while self.is_draining.load(Acquire) {
            thread::sleep(POLL / 10);
        }
    }
}

fn all() -> Vec<Arc<Inbox>> {
    lock(&INBOXES).iter().filter_map(Weak::upgrade).collect()
}

fn watch() {
    loop {
        all().iter().for_each(Inbox::attend);
        thread::sleep(POLL);
    }
}

/// The program is about to see some kernel's results, and may crash on them.
pub fn catch_up() {
    all().iter().for_each(Inbox::catch_up);
}
