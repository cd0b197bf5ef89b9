//! The memory that a twin logs into: a workspace on the device, and a ring on the host.
//!
//! Two launches must not use one station at the same time. Nothing else is needed between them.

use std::ffi::c_uint;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use grace_engine::parts::{Decoder, Evidence, Receiver};

use super::inbox::Inbox;
use super::place::Place;
use super::twin::{Compiled, Twin};
use crate::abi::{Address, Handle};
use crate::error::{Error, Status};
use crate::monitor::prepared::{Prepared, TENSOR_MAPS};
use crate::originals::{self, Original};
use crate::pages::Pages;
use crate::pointer::{In, fetch};
use crate::{monitor, real, system};

/// `CU_MEMHOSTREGISTER_DEVICEMAP`.
const DEVICE_MAP: c_uint = 2;
/// `CU_EVENT_DISABLE_TIMING`.
const NO_TIMING: c_uint = 2;
/// How long a process that exits waits for a kernel that it has left running.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// Marks the end of the latest launch on some stations.
pub struct Event {
    pub place: Arc<Place>,
    pub handle: Handle,
}

impl Event {
    pub fn new(place: &Arc<Place>) -> Status<Arc<Self>> {
        let handle = fetch(|event| real::cuEventCreate(event, NO_TIMING))?;
        Ok(Arc::new(Self {
            place: place.clone(),
            handle,
        }))
    }

    pub fn is_pending(&self) -> bool {
        self.place.with(|| real::cuEventQuery(self.handle)) == Err(Error::NOT_READY)
    }

    fn wait(&self) -> Status {
        let start = Instant::now();
        loop {
            match real::cuEventQuery(self.handle) {
                Err(Error::NOT_READY)
                    if !system::is_exiting() || start.elapsed() < GRACE_PERIOD => {}
                result => return result,
            }
            thread::sleep((start.elapsed() / 16).min(Duration::from_millis(5)));
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Nothing can be done about an event that stays.
        let _ = self.place.with(|| real::cuEventDestroy_v2(self.handle));
    }
}

/// What a station has from the driver.
///
/// The ring is our own memory, and is only registered. So a context that ends in a way that no
/// hook sees cannot take it from under the threads that read it.
struct Memory {
    place: Arc<Place>,
    allocation: Address,
    bytes: usize,
    ring: Option<Arc<Pages>>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.place.bytes.fetch_sub(self.bytes, Relaxed);
        // Nothing can be done about memory that stays.
        let _ = self.place.with(|| real::cuMemFree_v2(self.allocation));
        if let Some(ring) = self.ring.take() {
            let is_released = self
                .place
                .with(|| real::cuMemHostUnregister(ring.address()))
                .is_ok();
            if !is_released && !self.place.is_gone() {
                // A kernel may still write to it.
                std::mem::forget(ring);
            }
        }
    }
}

pub struct Station {
    inbox: Arc<Inbox>,
    pub event: Arc<Event>,
    pub compiled: Arc<Compiled>,
    /// The dynamic shared memory that the twin needs.
    pub shared_bytes: u32,
    /// The twin's last argument.
    pub workspace: [u8; 8],
    /// Whether there has been a launch since it was last settled.
    is_in_use: AtomicBool,
    memory: Memory,
}

impl Station {
    /// The memory that one takes, on the device and on the host.
    pub fn bytes(twin: &Twin) -> usize {
        let geometry = &twin.instrumented.geometry;
        Receiver::device_bytes(geometry) + geometry.mapped_bytes
    }

    /// The context is current.
    pub fn new(prepared: &Arc<Prepared>, twin: &Twin, event: Arc<Event>) -> Result<Self> {
        let (place, geometry) = (event.place.clone(), twin.instrumented.geometry);
        let allocation =
            fetch(|address| real::cuMemAlloc_v2(address, Receiver::device_bytes(&geometry)));
        let mut memory = Memory {
            place: place.clone(),
            allocation: allocation.context("there is no device memory for its tables")?,
            bytes: Self::bytes(twin),
            ring: None,
        };
        place.bytes.fetch_add(memory.bytes, Relaxed);
        let failed = "host memory cannot be mapped for its tables";
        let ring = Arc::new(Pages::new(geometry.mapped_bytes, None).context(failed)?);
        real::cuMemHostRegister_v2(ring.address(), ring.size(), DEVICE_MAP).context(failed)?;
        memory.ring = Some(ring.clone());
        let mapped =
            fetch(|address| real::cuMemHostGetDevicePointer_v2(address, ring.address(), 0))
                .context(failed)?;

        let options = &monitor::get().options;
        let decoder = Decoder::new(
            prepared.subject(),
            &twin.instrumented,
            options,
            TENSOR_MAPS.clone(),
        );
        let receiver = Receiver::new(decoder, geometry, memory.allocation, ring);
        let header = receiver.start(mapped);
        real::cuMemcpyHtoDAsync_v2(
            receiver.workspace(),
            In::array(&header),
            header.len(),
            place.stream,
        )?;
        real::cuStreamSynchronize(place.stream)?;
        let workspace = receiver.workspace().to_le_bytes();
        let inbox = Inbox::open(receiver, prepared.clone())?;
        let original = Original {
            function: twin.original,
            shared_bytes: prepared.subject().launch.shape.shared_bytes,
        };
        originals::register(workspace, original);
        Ok(Self {
            workspace,
            inbox,
            event,
            compiled: twin.compiled.clone(),
            shared_bytes: geometry.shared_bytes,
            is_in_use: AtomicBool::new(false),
            memory,
        })
    }

    /// The twin's `kernelParams`.
    pub fn pointers<'a>(&'a self, arguments: &[&'a [u8]]) -> Vec<In<'a, u8>> {
        let all = arguments.iter().copied().chain([&self.workspace[..]]);
        all.map(In::array).collect()
    }

    /// Notes a launch, before it is made.
    pub fn engage(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    /// Whether the host has stopped listening, so that another launch would not be checked.
    pub fn is_spent(&self) -> bool {
        self.inbox.receiver.is_stopped()
    }

    /// Waits for its launches, and makes sure that all they sent is in the journal.
    pub fn settle(&self) {
        if !self.is_in_use.swap(false, Relaxed) {
            return;
        }
        let (place, receiver) = (&self.memory.place, &self.inbox.receiver);
        let sent = place.with(|| {
            self.event.wait()?;
            real::read(receiver.ticket_address(), size_of::<u64>(), place.stream)
        });
        self.inbox.catch_up();
        let mut evidence = Evidence::default();
        match &sent {
            Ok(sent) => receiver.audit(u64::from_le_bytes(sent.as_chunks().0[0]), &mut evidence),
            Err(error) if error.is_fault() => place.fault(*error),
            Err(Error::NOT_READY) => evidence.gap("it was still running when the program ended"),
            Err(error) => {
                evidence.gap(format!("the driver does not say whether it ended: {error}"))
            }
        }
        self.inbox.record(&evidence);
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        self.settle();
        self.inbox.conclude();
        originals::forget(self.workspace);
    }
}
