//! One of the program's contexts, and how to work in it unnoticed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use grace_cuda::constants::{capture_mode, limit, stream_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Card, ContextHandle, DeviceHandle, Error, Status, StreamHandle, fetch};
use grace_engine::{Evidence, Interruption, Trials};
use grace_journal::Mode;

use crate::device::Modules;
use crate::handles::Live;
use crate::monitor::{self, Analysed};
use crate::origin::LaunchOrigin;
use crate::real::DRIVER;

/// A context, as whatever owns memory or code in it needs it.
pub struct DriverContext {
    pub handle: ContextHandle,
    /// Tells it from an earlier one with the same handle.
    pub id: u64,
    pub device: DeviceHandle,
    pub card: Card,
    /// For our own copies, inside [`DriverContext::with`]. It waits for no other stream.
    pub stream: Live<StreamHandle>,
    /// The device memory that was free when it was first seen.
    pub free_bytes: usize,
    pub modules: Modules,
    /// The kernel that was launched last, which is blamed for a fault.
    pub latest: Mutex<Option<(Arc<Analysed>, LaunchOrigin)>>,
    is_gone: AtomicBool,
    /// The limit on the stack that we last set.
    stack: Mutex<usize>,
}

impl Live<ContextHandle> {
    /// The driver's number for it, or 0 if it has none.
    pub(crate) fn id(self) -> u64 {
        // SAFETY: the context is live.
        fetch(|id| unsafe { DRIVER.cuCtxGetId(self.handle(), id) }).unwrap_or(0)
    }

    /// Runs `work` with it current, in a way that spoils no capture of a graph.
    fn within<T, E: From<Error>>(self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut mode = capture_mode::RELAXED;
        // SAFETY: the call only swaps the thread's mode with `mode`.
        let mut exchange =
            || unsafe { DRIVER.cuThreadExchangeStreamCaptureMode((&mut mode).into()) };
        // SAFETY: the context is live.
        unsafe { DRIVER.cuCtxPushCurrent_v2(self.handle()) }?;
        let exchanged = exchange();
        let result = work();
        let restored = exchanged.and_then(|()| exchange());
        // SAFETY: it pops what was pushed above.
        let popped = fetch(|context| unsafe { DRIVER.cuCtxPopCurrent_v2(context) });
        let value = result?;
        restored.and(popped)?;
        Ok(value)
    }
}

impl DriverContext {
    pub fn new(context: Live<ContextHandle>, id: u64) -> Status<Self> {
        // SAFETY: a context is current, and these calls only write their results. The stream lasts
        // as long as the context, which `with` asks after.
        context.within(|| unsafe {
            let device = fetch(|device| DRIVER.cuCtxGetDevice(device))?;
            let stream = fetch(|stream| DRIVER.cuStreamCreate(stream, stream_flag::NON_BLOCKING));
            Ok(Self {
                handle: context.handle(),
                id,
                device,
                card: Card::read(&DRIVER, device)?,
                stream: Live::new(stream?),
                free_bytes: fetch(|free| DRIVER.cuMemGetInfo_v2(free, (&mut 0).into()))?,
                modules: Modules::default(),
                latest: Mutex::new(None),
                is_gone: AtomicBool::new(false),
                stack: Mutex::new(0),
            })
        })
    }

    pub fn mark_gone(&self) {
        self.is_gone.store(true, Relaxed);
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(Relaxed)
    }

    /// Runs `work` in this context, unless it has ended and its handles mean nothing.
    pub fn with<T, E: From<Error>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        Error::INVALID_CONTEXT.unless(!self.is_gone())?;
        // SAFETY: no hook has seen it end. If it has ended unseen, the driver refuses the handle or
        // gives the number of another context, and then nothing more is done with it.
        let context = unsafe { Live::new(self.handle) };
        Error::INVALID_CONTEXT.unless(context.id() == self.id)?;
        context.within(work)
    }

    /// The driver sizes the stack for a kernel unless it is recursive, and an instrumented
    /// kernel's frames are several times the original's.
    pub fn deepen_stack(&self) -> Status {
        const FACTOR: usize = 8;
        let mut ours = lock(&self.stack);
        // SAFETY: the context is current, and the calls take only numbers.
        self.with(|| unsafe {
            let bytes = fetch(|bytes| DRIVER.cuCtxGetLimit(bytes, limit::STACK_SIZE))?;
            if bytes != *ours {
                DRIVER.cuCtxSetLimit(limit::STACK_SIZE, bytes * FACTOR)?;
                *ours = bytes * FACTOR;
            }
            Ok(())
        })
    }

    /// Records that the GPU has stopped a kernel, which ruins the context.
    pub fn fault(&self, error: Error) {
        // The emulator gives this for a hang, which it has recorded with its dump.
        if error == Error::LAUNCH_TIMEOUT && monitor::get().settings.mode == Mode::GpuSim {
            return;
        }
        if crate::originals::STOP_IS_RECORDED.load(std::sync::atomic::Ordering::Relaxed) {
            return;
        }
        let Some((latest, origin)) = lock(&self.latest).clone() else {
            return monitor::get().gap("", format!("the GPU stopped a kernel: {error}"));
        };
        let cause = format!("{error}, in this launch or another");
        let evidence = Evidence {
            interruption: Some(Interruption::Gpu(cause)),
            ..Evidence::default()
        };
        latest.record_run(&evidence, &Trials::default(), 0, &origin);
    }
}
