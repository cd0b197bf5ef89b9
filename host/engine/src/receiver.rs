//! The host's end of one workspace and its ring.
//!
//! A launch file uses it for one launch at a time. A live program launches the same kernel on it
//! again and again, with nothing reset in between.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use grace_device::tables::{ROW_BYTES, Workspace};
use grace_emulate::HostWords;
use grace_instrument::Geometry;

use crate::announcer::Announced;
use crate::decoder::Decoder;
use crate::drain::{Listener, Team};
use crate::evidence::Evidence;
use crate::ring::Ring;

/// Receives and checks what one instrumented kernel sends.
pub struct Receiver {
    decoder: Decoder,
    geometry: Geometry,
    words: HostWords,
    /// The workspace's address.
    workspace: u64,
    /// The ticket up to which a listener has heard everything.
    heard: AtomicU64,
    /// How many workers then had some block half heard.
    waiting: AtomicUsize,
    /// How many rows have been counted in some evidence.
    counted: AtomicU64,
    announced: Mutex<Announced>,
}

impl Receiver {
    /// How much device memory a kernel of this geometry needs.
    pub fn device_bytes(geometry: &Geometry) -> usize {
        geometry.workspace_bytes + geometry.workspace_alignment
    }

    /// `allocation` has [`Receiver::device_bytes`], and `words` the geometry's mapped bytes, zeroed.
    pub fn new(decoder: Decoder, geometry: Geometry, allocation: u64, words: HostWords) -> Self {
        Self {
            decoder,
            geometry,
            words,
            workspace: allocation.next_multiple_of(geometry.workspace_alignment as u64),
            heard: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            counted: AtomicU64::new(0),
            announced: Mutex::default(),
        }
    }

    fn ring(&self) -> Ring<'_> {
        Ring {
            words: (*self.words).as_ref(),
            settings: &self.geometry.settings,
        }
    }

    fn team<'a>(&'a self, listener: Option<Listener<'a>>) -> Team<'a> {
        Team::new(self.ring(), &self.decoder, &self.announced, listener)
    }

    /// The kernel's last argument.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// Forgets earlier launches. Returns what to write at [`Receiver::workspace`] before the next,
    /// given the device's address for the mapped memory.
    pub fn start(&self, mapped: u64) -> Vec<u8> {
        self.ring().reset();
        self.heard.store(0, Relaxed);
        self.counted.store(0, Relaxed);
        *self
            .announced
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Announced::default();
        let mut header = vec![0; self.geometry.zeroed_bytes];
        header[offset_of!(Workspace, mailbox)..][..size_of::<u64>()]
            .copy_from_slice(&mapped.to_le_bytes());
        header
    }

    /// Calls `launch` while the ring is drained. The time that is returned runs from that call
    /// until the last table has been checked.
    pub fn drain_during<T>(&self, launch: impl FnOnce() -> T) -> (T, Duration, Evidence) {
        self.decoder.deadline.restart();
        let (result, time, mut evidence) = self.team(None).during(launch);
        self.count_traffic(&mut evidence);
        (result, time, evidence)
    }

    /// Whether a message waits to be checked.
    pub fn has_news(&self) -> bool {
        self.ring().has_news()
    }

    /// Drains the ring until it is empty and no block is half heard, or until [`Receiver::stop`].
    /// `listen` is told of what has been found, as it is found. One thread at a time may call this.
    pub fn drain(&self, listen: &(dyn Fn(Evidence) + Sync)) {
        let listener = Listener {
            listen,
            heard: &self.heard,
            waiting: &self.waiting,
        };
        let mut evidence = self.team(Some(listener)).until_quiet();
        self.count_traffic(&mut evidence);
        listen(evidence);
    }

    /// Waits until the listener has heard of every message that had been sent before this call.
    pub fn catch_up(&self) {
        let ring = self.ring();
        let enough = ring.consumed().load(Acquire) + u64::from(ring.settings.ring_rows);
        loop {
            let heard = self.heard.load(Acquire);
            let is_level = !ring.has_news() && heard == ring.consumed().load(Acquire);
            if is_level || heard >= enough || ring.is_aborted() {
                return;
            }
            thread::sleep(Duration::from_micros(20));
        }
    }

    /// Ends the draining. A thread of the kernel that then waits for the host traps.
    pub fn stop(&self) {
        self.ring().abort();
    }

    /// Whether the draining has ended, by [`Receiver::stop`] or on a message that made no sense.
    pub fn is_stopped(&self) -> bool {
        self.ring().is_aborted()
    }

    /// How many accesses out of bounds and misused barriers the kernel has recorded.
    pub fn record_count(&self) -> usize {
        self.ring().records().flatten().count()
    }

    /// Adds those records to `evidence`.
    pub fn read_records(&self, evidence: &mut Evidence) {
        let ring = self.ring();
        self.decoder
            .read_records(|record| ring.stray(record), evidence);
    }

    /// Where the device counts the rows that it has sent, in eight bytes.
    pub fn ticket_address(&self) -> u64 {
        self.workspace + offset_of!(Workspace, ticket) as u64
    }

    /// Notes in `evidence` if a kernel that has finished `sent` more rows than came, or left a
    /// block half heard.
    pub fn audit(&self, sent: u64, evidence: &mut Evidence) {
        self.count_traffic(evidence);
        if sent != self.ring().consumed().load(Acquire) || self.waiting.load(Acquire) != 0 {
            evidence.gap(Team::LOST);
        }
    }

    /// Adds to `evidence` the bytes that no other has counted.
    fn count_traffic(&self, evidence: &mut Evidence) {
        let rows = self.ring().consumed().load(Acquire);
        let new = rows.saturating_sub(self.counted.fetch_max(rows, Relaxed));
        evidence.bytes_copied_back += new * u64::from(ROW_BYTES);
    }
}
