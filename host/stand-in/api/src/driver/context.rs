//! Contexts. They share one address space, which is cleared when the last of them ends.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::card::check_device;
use super::table::{Table, new_handle};
use super::{memory, queue};
use crate::abi::Handle;
use crate::embedder::enter;
use crate::error::{Error, Status};
use crate::pointer::{Opaque, Out};
use crate::threads::lock;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);
/// As with NVIDIA's driver, a child that is forked after `cuInit` cannot use CUDA.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Each live context's id.
static CONTEXTS: Table<u64> = Table::new();
/// The primary context keeps its handle for the life of the process.
const PRIMARY: Handle = 0x100;
static PRIMARY_USERS: Mutex<u32> = Mutex::new(0);
/// By `CUlimit`. The first three are the stack, the buffer of `printf`, and the heap.
static LIMITS: Mutex<[usize; 7]> = Mutex::new([1 << 10, 1 << 20, 8 << 20, 0, 0, 0, 0]);

thread_local! {
    /// The current context. It has no destructor, so it can be used while the process exits.
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
    static BELOW: RefCell<ManuallyDrop<Vec<Handle>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub fn initialised() -> Status {
    Error::NOT_INITIALIZED.unless(IS_INITIALISED.load(Relaxed) && !IS_FORKED.load(Relaxed))
}

pub fn current() -> Status<Handle> {
    initialised()?;
    CONTEXTS
        .get(CURRENT.get())
        .or(Err(Error::INVALID_CONTEXT))?;
    Ok(CURRENT.get())
}

/// Checks that there is a current context, which no kernel has ruined.
pub fn ready() -> Status {
    current().and_then(|_| queue::health())
}

fn start(handle: Handle) {
    CONTEXTS.insert(handle, (new_handle() as u64).into());
}

fn end(handle: Handle) -> Status {
    CONTEXTS.remove(handle).or(Err(Error::INVALID_CONTEXT))?;
    queue::finish();
    if CONTEXTS.is_empty() {
        queue::recover();
        memory::free_all();
    }
    Ok(())
}

fn create(result: Out<'_, Handle>, device: c_int) -> Status {
    check_device(device)?;
    let handle = new_handle();
    start(handle);
    cuCtxPushCurrent_v2(handle).and(result.set(handle))
}

extern "C" fn note_fork() {
    IS_FORKED.store(true, Relaxed);
}

export! { "driver", enter;
    fn cuInit(flags: c_uint) {
        Error::INVALID_VALUE.unless(flags == 0)?;
        if !IS_INITIALISED.swap(true, Relaxed) {
            // SAFETY: the handler only sets a flag, and lasts as long as the process.
            unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        }
        initialised()
    }

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) {
        check_device(device)?;
        *lock(&PRIMARY_USERS) += 1;
        if CONTEXTS.get(PRIMARY).is_err() {
            start(PRIMARY);
        }
        context.set(PRIMARY)
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: c_int) {
        check_device(device)?;
        let mut users = lock(&PRIMARY_USERS);
        *users = users.checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
        if *users == 0 {
            cuDevicePrimaryCtxReset(device)
        } else {
            Ok(())
        }
    }

    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: c_int) {
        check_device(device)?;
        CONTEXTS.get(PRIMARY).map_or(Ok(()), |_| end(PRIMARY))
    }

    fn cuDevicePrimaryCtxGetState(device: c_int, flags: Out<c_uint>, is_active: Out<c_int>) {
        check_device(device)?;
        flags
            .set(0)
            .and(is_active.set(CONTEXTS.get(PRIMARY).is_ok().into()))
    }

    /// The flags say how to wait, which changes no result.
    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: c_int, _flags: c_uint) {
        check_device(device)
    }

    fn cuCtxCreate_v2(result: Out<Handle>, _flags: c_uint, device: c_int) {
        create(result, device)
    }

    fn cuCtxCreate_v3(
        result: Out<Handle>,
        _affinity: Opaque,
        _count: c_int,
        _flags: c_uint,
        device: c_int,
    ) {
        create(result, device)
    }

    fn cuCtxCreate_v4(result: Out<Handle>, _params: Opaque, _flags: c_uint, device: c_int) {
        create(result, device)
    }

    fn cuCtxDestroy | cuCtxDestroy_v2(context: Handle) {
        initialised().and_then(|()| end(context))?;
        if CURRENT.get() == context {
            cuCtxPopCurrent_v2(Out::NULL)
        } else {
            Ok(())
        }
    }

    fn cuCtxSetCurrent(context: Handle) {
        initialised().inspect(|()| CURRENT.set(context))
    }

    fn cuCtxGetCurrent(context: Out<Handle>) {
        initialised().and_then(|()| context.set(CURRENT.get()))
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        initialised()?;
        Error::INVALID_CONTEXT.unless(context == PRIMARY || CONTEXTS.get(context).is_ok())?;
        BELOW.with_borrow_mut(|below| below.push(CURRENT.replace(context)));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: Out<Handle>) {
        Error::INVALID_CONTEXT.unless(CURRENT.get() != 0)?;
        context.offer(CURRENT.replace(BELOW.with_borrow_mut(|below| below.pop().unwrap_or(0))));
        Ok(())
    }

    fn cuCtxGetId(context: Handle, id: Out<u64>) {
        let context = if context == 0 { current()? } else { context };
        id.set(*CONTEXTS.get(context).or(Err(Error::INVALID_CONTEXT))?)
    }

    fn cuCtxGetDevice | cuCtxGetFlags | cuCtxGetCacheConfig | cuCtxGetSharedMemConfig(
        zero: Out<c_int>,
    ) {
        current().and_then(|_| zero.set(0))
    }

    fn cuCtxGetDevice_v2(device: Out<c_int>, _context: Handle) {
        initialised().and_then(|()| device.set(0))
    }

    fn cuCtxGetApiVersion(_context: Handle, version: Out<c_uint>) {
        version.set(3020)
    }

    fn cuCtxSynchronize() {
        current().and_then(|_| queue::wait())
    }

    fn cuCtxSynchronize_v2(_context: Handle) {
        initialised().and_then(|()| queue::wait())
    }

    /// These tune a real card, and change no result.
    fn cuCtxSetCacheConfig
    | cuCtxSetSharedMemConfig
    | cuCtxSetFlags
    | cuProfilerStart
    | cuProfilerStop()
     {
        ready()
    }

    /// The emulator's own limits stay as they are.
    fn cuCtxSetLimit(limit: c_int, value: usize) {
        ready()?;
        *lock(&LIMITS)
            .get_mut(limit as usize)
            .ok_or(Error::INVALID_VALUE)? = value;
        Ok(())
    }

    fn cuCtxGetLimit(value: Out<usize>, limit: c_int) {
        value.set(
            *lock(&LIMITS)
                .get(limit as usize)
                .ok_or(Error::INVALID_VALUE)?,
        )
    }

    fn cuCtxGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        least.offer(0);
        greatest.offer(0);
        ready()
    }
}
