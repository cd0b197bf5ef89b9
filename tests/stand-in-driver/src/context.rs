//! The primary context and its streams.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use grace_emulate::Memory;

use crate::card::on_device;
use crate::errors::{self, Error, require};
use crate::kernels::{Compiled, Kernel};
use crate::memory::Pinned;

/// What the driver gives out for an object. No two are ever the same.
pub type Handle = usize;

static PRIMARY: Mutex<Option<Context>> = Mutex::new(None);

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
}

pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    NEXT.fetch_add(1, Relaxed)
}

#[derive(Default)]
pub struct Context {
    handle: Handle,
    references: u32,
    streams: HashSet<Handle>,
    fault: Option<Error>,
    pub running: Option<JoinHandle<Result<(), Error>>>,
    pub memory: Arc<Memory>,
    pub allocations: HashSet<u64>,
    pub pinned: HashMap<usize, Pinned>,
    pub modules: HashMap<Handle, Arc<Compiled>>,
    pub kernels: HashMap<Handle, Kernel>,
}

impl Context {
    /// Waits for the running kernel, and returns the fault that ruined the context, if any did.
    pub fn finish(&mut self) -> Result<(), Error> {
        if let Some(kernel) = self.running.take() {
            self.fault = kernel.join().unwrap_or(Err(errors::LAUNCH_FAILED)).err();
        }
        self.fault.map_or(Ok(()), Err)
    }

    pub fn check_stream(&self, stream: Handle) -> Result<(), Error> {
        let known = stream == 0 || self.streams.contains(&stream);
        require(known, errors::INVALID_HANDLE)
    }
}

fn primary() -> MutexGuard<'static, Option<Context>> {
    PRIMARY.lock().expect("a panic in a driver call aborts")
}

/// Runs a call in the calling thread's context.
pub fn in_context(call: impl FnOnce(&mut Context) -> Result<(), Error>) -> c_int {
    on_device(0, || {
        let mut primary = primary();
        let context = primary.as_mut().filter(|c| c.handle == CURRENT.get());
        let context = context.ok_or(errors::INVALID_CONTEXT)?;
        context.fault.map_or_else(|| call(context), Err)
    })
}

/// The same, for a call that may wait for the running kernel.
pub fn when_idle(call: impl FnOnce(&mut Context) -> Result<(), Error>) -> c_int {
    in_context(|context| context.finish().and_then(|()| call(context)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(handle: &mut Handle, device: c_int) -> c_int {
    on_device(device, || {
        let mut primary = primary();
        let context = primary.get_or_insert_with(|| Context {
            handle: new_handle(),
            ..Context::default()
        });
        context.references += 1;
        *handle = context.handle;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> c_int {
    on_device(device, || {
        let mut primary = primary();
        let context = primary.as_mut().ok_or(errors::INVALID_CONTEXT)?;
        context.references -= 1;
        if context.references == 0 {
            // A ruined context is destroyed like any other.
            let _ = context.finish();
            *primary = None;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(handle: Handle) -> c_int {
    on_device(0, || {
        let live = primary().as_ref().is_some_and(|c| c.handle == handle);
        require(live || handle == 0, errors::INVALID_CONTEXT)?;
        CURRENT.set(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> c_int {
    in_context(Context::finish)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreateWithPriority(stream: &mut Handle, flags: c_uint, _: c_int) -> c_int {
    in_context(|context| {
        require(flags <= 1, errors::INVALID_VALUE)?;
        *stream = new_handle();
        context.streams.insert(*stream);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> c_int {
    in_context(|context| require(context.streams.remove(&stream), errors::INVALID_HANDLE))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> c_int {
    in_context(|context| {
        context.check_stream(stream)?;
        let idle = context.running.as_ref().is_none_or(JoinHandle::is_finished);
        require(idle, errors::NOT_READY)?;
        context.finish()
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> c_int {
    when_idle(|context| context.check_stream(stream))
}
