//! One of the program's contexts, and how to work in it unnoticed.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use grace_engine::parts::{Evidence, Interruption, Machine};
use grace_journal::Mode;
use grace_report::Report;

use crate::abi::{Handle, device};
use crate::error::{Error, Status};
use crate::monitor::prepared::Prepared;
use crate::pointer::{Out, fetch};
use crate::threads::lock;
use crate::{monitor, real};

/// The least memory that stations may take. They may have up to a quarter of what is free.
const MIN_BUDGET: usize = 256 << 20;
/// `CU_STREAM_NON_BLOCKING`, and `CU_STREAM_CAPTURE_MODE_RELAXED`.
const NON_BLOCKING: u32 = 1;
const RELAXED: c_int = 2;

/// A context, as those who own things in it need it.
pub struct Place {
    pub handle: Handle,
    /// Tells it from an earlier one with the same handle.
    pub id: u64,
    pub device: c_int,
    pub machine: Machine,
    /// For our own copies. It waits for no other stream.
    pub stream: Handle,
    /// The memory that stations hold, and may hold.
    pub bytes: AtomicUsize,
    pub budget: usize,
    is_gone: AtomicBool,
    /// The limit on the stack that we last set.
    stack: AtomicUsize,
    /// The kernel that was launched last.
    pub latest: Mutex<Option<Arc<Prepared>>>,
}

/// Runs `work` with `context` current, in a way that spoils no capture of a graph.
pub fn within<T>(context: Handle, work: impl FnOnce() -> Status<T>) -> Status<T> {
    real::cuCtxPushCurrent_v2(context)?;
    let mut mode = RELAXED;
    let exchanged = real::cuThreadExchangeStreamCaptureMode((&mut mode).into());
    let result = work();
    let restored =
        exchanged.and_then(|()| real::cuThreadExchangeStreamCaptureMode((&mut mode).into()));
    let popped = fetch(real::cuCtxPopCurrent_v2);
    result.and_then(|value| restored.and(popped).map(|_| value))
}

pub fn id_of(context: Handle) -> u64 {
    fetch(|id| real::cuCtxGetId(context, id)).unwrap_or(0)
}

impl Place {
    /// The context is current.
    pub fn new(handle: Handle, id: u64) -> Status<Self> {
        let device = fetch(real::cuCtxGetDevice)?;
        let get = |which| {
            fetch(|value| real::cuDeviceGetAttribute(value, which, device))
                .map(c_int::cast_unsigned)
        };
        let free = fetch(|free| real::cuMemGetInfo_v2(free, (&mut 0).into()))?;
        Ok(Self {
            handle,
            id,
            device,
            machine: Machine {
                architecture: get(device::MAJOR)? * 10 + get(device::MINOR)?,
                multiprocessors: get(device::MULTIPROCESSORS)?,
                threads_per_multiprocessor: get(device::THREADS_PER_MULTIPROCESSOR)?,
                blocks_per_multiprocessor: get(device::BLOCKS_PER_MULTIPROCESSOR)?,
                shared_per_multiprocessor: get(device::SHARED_PER_MULTIPROCESSOR)?,
                shared_per_block: get(device::SHARED_PER_BLOCK_OPTIN)?,
            },
            stream: fetch(|stream| real::cuStreamCreate(stream, NON_BLOCKING))?,
            bytes: AtomicUsize::new(0),
            budget: MIN_BUDGET.max(free / 4),
            is_gone: AtomicBool::new(false),
            stack: AtomicUsize::new(0),
            latest: Mutex::new(None),
        })
    }

    pub fn mark_gone(&self) {
        self.is_gone.store(true, Relaxed);
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    /// Runs `work` in this context, unless it has ended and its handles mean nothing.
    pub fn with<T>(&self, work: impl FnOnce() -> Status<T>) -> Status<T> {
        Error::INVALID_CONTEXT.unless(!self.is_gone() && id_of(self.handle) == self.id)?;
        within(self.handle, work)
    }

    /// The driver sizes the stack for a kernel unless it is recursive, and a twin's frames are
    /// several times the original's. The context is current.
    pub fn deepen_stack(&self) -> Status {
        const STACK_SIZE: c_int = 0;
        const FACTOR: usize = 8;
        let own = fetch(|bytes| real::cuCtxGetLimit(bytes, STACK_SIZE))?;
        if own != self.stack.load(Relaxed) {
            real::cuCtxSetLimit(STACK_SIZE, own * FACTOR)?;
            self.stack.store(own * FACTOR, Relaxed);
        }
        Ok(())
    }

    /// Puts the card's name in the journal.
    pub fn announce(&self) {
        let mut name = [0_u8; 256];
        let place = Out::<c_char>::bytes(&mut name[..255]);
        let known = real::cuDeviceGetName(place, 255, self.device).ok();
        let name = known.and_then(|()| CStr::from_bytes_until_nul(&name).ok());
        let report = Report {
            device: name.map(|name| name.to_string_lossy().into_owned()),
            ..Report::default()
        };
        monitor::get().add(report, None);
    }

    /// Records that the GPU has stopped a kernel, which ruins the context.
    pub fn fault(&self, error: Error) {
        // The emulator gives this for a hang, which it has recorded with its dump.
        if error == Error::LAUNCH_TIMEOUT && monitor::get().settings.mode == Mode::GpuSim {
            return;
        }
        let Some(prepared) = lock(&self.latest).clone() else {
            return monitor::get().gap("", format!("the GPU stopped a kernel: {error}"));
        };
        let evidence = Evidence {
            interruption: Some(Interruption::Gpu(format!(
                "{error}, in this launch or another"
            ))),
            ..Evidence::default()
        };
        prepared.record(&evidence, 0);
    }
}
