//! The memory that an instrumented kernel logs into: a workspace on the device, and a ring and a
//! mailbox on the host.
//!
//! Two launches must not use the same buffers at the same time. Nothing else is needed between
//! them, so a program's launches follow each other with no reset.

use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use grace_cuda::threads::lock;
use grace_device::tables::{ROW_BYTES, Workspace};
use grace_gpu::{Device, Mapped};
use grace_instrument::Geometry;

use crate::Options;
use crate::announcer::Announced;
use crate::compile::InstrumentedKernel;
use crate::decoder::Decoder;
use crate::drain::{Listener, Workers};
use crate::evidence::Evidence;
use crate::ring::Ring;
use crate::subject::Subject;
use crate::trace::TensorMaps;

/// The log buffers of one instrumented kernel, with what is needed to check what it sends.
pub struct LogBuffers {
    decoder: Decoder,
    geometry: Geometry,
    mapped: Mapped,
    /// The workspace's address.
    workspace: u64,
    /// The ticket up to which every message has been reported to a listener.
    reported: AtomicU64,
    /// How many workers then still expected more tables of some block.
    waiting: AtomicUsize,
    /// How many rows have been counted in some evidence.
    counted: AtomicU64,
    announced: Mutex<Announced>,
}

impl InstrumentedKernel {
    /// The device memory that its log buffers take.
    pub(crate) fn device_bytes(&self) -> usize {
        self.geometry().workspace_bytes + self.geometry().workspace_alignment
    }

    /// The memory that its log buffers take, on the device and on the host.
    pub fn buffer_bytes(&self) -> usize {
        self.device_bytes() + self.geometry().mapped_bytes
    }
}

impl LogBuffers {
    /// Allocates them on `device`, ready for a launch of `kernel`, which was compiled for `subject`.
    pub fn new(
        device: &mut dyn Device,
        subject: &Subject,
        kernel: &InstrumentedKernel,
        options: &Options,
        maps: TensorMaps,
    ) -> Result<Self> {
        let geometry = *kernel.geometry();
        let allocation = device.allocate(kernel.device_bytes())?;
        let buffers = Self {
            mapped: device.map(geometry.mapped_bytes)?,
            decoder: Decoder::new(subject, &kernel.rewritten.instrumented, options, maps),
            geometry,
            workspace: allocation.next_multiple_of(geometry.workspace_alignment as u64),
            reported: AtomicU64::new(0),
            waiting: AtomicUsize::new(0),
            counted: AtomicU64::new(0),
            announced: Mutex::default(),
        };
        buffers.reset(device)?;
        Ok(buffers)
    }

    pub(crate) fn ring(&self) -> Ring<'_> {
        Ring {
            words: (*self.mapped.words).as_ref(),
            settings: &self.geometry.settings,
        }
    }

    fn pool<'a>(&'a self, listener: Option<Listener<'a>>) -> Workers<'a> {
        Workers::new(self.ring(), &self.decoder, &self.announced, listener)
    }

    /// The kernel's last argument.
    pub fn argument(&self) -> [u8; 8] {
        self.workspace.to_le_bytes()
    }

    /// Forgets earlier launches, so that the next one sends all that it finds.
    pub(crate) fn reset(&self, device: &mut dyn Device) -> Result<()> {
        self.ring().reset();
        self.reported.store(0, Relaxed);
        self.counted.store(0, Relaxed);
        *lock(&self.announced) = Announced::default();
        self.decoder
            .dictionary
            .as_ref()
            .inspect(|dictionary| dictionary.clear());
        let mut header = vec![0; self.geometry.zeroed_bytes];
        header[offset_of!(Workspace, mailbox)..][..size_of::<u64>()]
            .copy_from_slice(&self.mapped.address.to_le_bytes());
        device.write(self.workspace, &header)
    }

    /// Calls `launch` while the ring is drained. The time that is returned runs from that call
    /// until the last table has been checked.
    pub(crate) fn drain_during<T>(&self, launch: impl FnOnce() -> T) -> (T, Duration, Evidence) {
        self.decoder.deadline.restart();
        let (result, time, mut evidence) = self.pool(None).during(launch);
        self.count_traffic(&mut evidence);
        (result, time, evidence)
    }

    /// Drains the ring until it is empty and no block has tables to come, or until it is aborted.
    /// `listen` is told of what has been found, as it is found. One thread at a time may call this.
    pub(crate) fn drain(&self, listen: &(dyn Fn(Evidence) + Sync)) {
        let listener = Listener {
            listen,
            reported: &self.reported,
            waiting: &self.waiting,
        };
        let mut evidence = self.pool(Some(listener)).until_quiet();
        self.count_traffic(&mut evidence);
        listen(evidence);
    }

    /// Waits until the listener has been told of every message that had been sent before this call.
    pub(crate) fn catch_up(&self) {
        let ring = self.ring();
        let enough = ring.consumed().load(Acquire) + u64::from(ring.settings.ring_rows);
        loop {
            let reported = self.reported.load(Acquire);
            let is_level = !ring.has_message() && reported == ring.consumed().load(Acquire);
            if is_level || reported >= enough || ring.is_aborted() {
                return;
            }
            thread::sleep(Duration::from_micros(20));
        }
    }

    /// Adds the mailbox's records of out-of-bounds accesses and misused barriers to `evidence`.
    pub(crate) fn read_records(&self, evidence: &mut Evidence) {
        self.decoder.read_records(self.ring(), evidence);
    }

    /// Notes a gap in `evidence` if the kernel sent more rows than were read, or only some of a
    /// block's tables. Its launches must have ended, and the ring must have been drained.
    pub fn audit(&self, device: &mut dyn Device, evidence: &mut Evidence) -> Result<()> {
        let mut sent = [0; size_of::<u64>()];
        let ticket = self.workspace + offset_of!(Workspace, ticket) as u64;
        device.read(ticket, &mut sent)?;
        self.count_traffic(evidence);
        let read = self.ring().consumed().load(Acquire);
        if u64::from_le_bytes(sent) != read || self.waiting.load(Acquire) != 0 {
            evidence.gap(Workers::LOST);
        }
        Ok(())
    }

    /// Adds to `evidence` the bytes that no other has counted.
    fn count_traffic(&self, evidence: &mut Evidence) {
        let rows = self.ring().consumed().load(Acquire);
        let new = rows.saturating_sub(self.counted.fetch_max(rows, Relaxed));
        evidence.bytes_copied_back += new * u64::from(ROW_BYTES);
    }
}
