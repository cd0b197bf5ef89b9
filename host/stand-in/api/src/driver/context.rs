//! Contexts. They share one address space, which is cleared when the last of them ends.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::abi::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::card::check_device;
use super::table::{Table, new_handle};
use super::{memory, queue};
use crate::embedder::{embedder, enter};

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);
/// As with NVIDIA's driver, a child that is forked after `cuInit` cannot use CUDA.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Each live context's id.
static CONTEXTS: Table<ContextHandle, u64> = Table::new();
/// The primary context keeps its handle for the life of the process.
const PRIMARY: ContextHandle = ContextHandle(0x100);
static PRIMARY_USERS: Mutex<u32> = Mutex::new(0);
/// By `CUlimit`. The first three are the stack, the buffer of `printf`, and the heap.
static LIMITS: Mutex<[usize; 7]> = Mutex::new([1 << 10, 1 << 20, 8 << 20, 0, 0, 0, 0]);

thread_local! {
    /// The current context. It has no destructor, so it can be used while the process exits.
    static CURRENT: Cell<ContextHandle> = const { Cell::new(ContextHandle::NULL) };
    static BELOW: RefCell<ManuallyDrop<Vec<ContextHandle>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Whether this process was forked after `cuInit`. It may then hold locks that no thread releases.
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

pub fn initialised() -> Status {
    Error::NOT_INITIALIZED.unless(IS_INITIALISED.load(Relaxed) && !IS_FORKED.load(Relaxed))
}

pub fn current() -> Status<ContextHandle> {
    initialised()?;
    let context = CURRENT.get();
    Error::INVALID_CONTEXT.unless(CONTEXTS.has(context))?;
    Ok(context)
}

/// Checks that there is a current context, which no kernel has ruined.
pub fn ready() -> Status {
    current().and_then(|_| queue::health())
}

/// Likewise, for a call that only a strict driver is sure to refuse otherwise.
pub fn strictly_ready() -> Status {
    if embedder().is_strict() {
        ready()
    } else {
        Ok(())
    }
}

fn start(handle: ContextHandle) {
    CONTEXTS.insert(handle, (new_handle::<usize>() as u64).into());
}

/// The primary context's handle can be made current even while that context is not active.
fn check_handle(context: ContextHandle) -> Status {
    initialised()?;
    Error::INVALID_CONTEXT.unless(context == PRIMARY || CONTEXTS.has(context))
}

/// Waits for the work of a context that was removed, and clears the card if it was the last.
fn clean_up() {
    queue::finish();
    crate::order::host_waited_for(queue::Lane::All);
    // These are listed first, so that a context that starts meanwhile keeps what it allocates.
    let allocations = memory::allocations();
    if CONTEXTS.is_empty() {
        queue::recover();
        super::texture::forget_all();
        super::array::forget_all();
        allocations.into_iter().for_each(memory::release);
    }
}

fn create(result: Out<'_, ContextHandle>, device: DeviceHandle) -> Status {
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
        embedder().card().ok_or(Error::NO_DEVICE)?;
        memory::initialise();
        super::texture::initialise();
        if !IS_INITIALISED.swap(true, Relaxed) {
            // SAFETY: the handler only sets a flag, and lasts as long as the process.
            unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
        }
        initialised()
    }

    fn cuDevicePrimaryCtxRetain(context: Out<ContextHandle>, device: DeviceHandle) {
        check_device(device)?;
        let mut users = lock(&PRIMARY_USERS);
        *users += 1;
        if !CONTEXTS.has(PRIMARY) {
            start(PRIMARY);
        }
        context.set(PRIMARY)
    }

    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: DeviceHandle) {
        check_device(device)?;
        let mut users = lock(&PRIMARY_USERS);
        *users = users.checked_sub(1).ok_or(Error::INVALID_CONTEXT)?;
        let has_ended = *users == 0 && CONTEXTS.remove(PRIMARY).is_ok();
        drop(users);
        if has_ended {
            clean_up();
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: DeviceHandle) {
        check_device(device)?;
        if CONTEXTS.remove(PRIMARY).is_ok() {
            clean_up();
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(device: DeviceHandle, flags: Out<c_uint>, is_active: Out<c_int>) {
        check_device(device)?;
        flags
            .set(0)
            .and(is_active.set(CONTEXTS.has(PRIMARY).into()))
    }

    /// The flags say how to wait, which changes no result.
    fn cuDevicePrimaryCtxSetFlags | cuDevicePrimaryCtxSetFlags_v2(device: DeviceHandle, ..) {
        check_device(device)
    }

    fn cuCtxCreate_v2(result: Out<ContextHandle>, _flags: c_uint, device: DeviceHandle) {
        create(result, device)
    }

    fn cuCtxCreate_v3(
        result: Out<ContextHandle>,
        _affinity: Opaque,
        _count: c_int,
        _flags: c_uint,
        device: DeviceHandle,
    ) {
        create(result, device)
    }

    fn cuCtxCreate_v4(
        result: Out<ContextHandle>, _params: Opaque, _flags: c_uint, device: DeviceHandle,
    ) {
        create(result, device)
    }

    fn cuCtxDestroy | cuCtxDestroy_v2(context: ContextHandle) {
        initialised()?;
        CONTEXTS.remove(context).or(Err(Error::INVALID_CONTEXT))?;
        clean_up();
        if CURRENT.get() == context {
            cuCtxPopCurrent_v2(Out::NULL)
        } else {
            Ok(())
        }
    }

    fn cuCtxSetCurrent(context: ContextHandle) {
        let checked = if context.is_null() { initialised() } else { check_handle(context) };
        checked.inspect(|()| CURRENT.set(context))
    }

    fn cuCtxGetCurrent(context: Out<ContextHandle>) {
        initialised().and_then(|()| context.set(CURRENT.get()))
    }

    fn cuCtxPushCurrent_v2(context: ContextHandle) {
        check_handle(context)?;
        BELOW.with_borrow_mut(|below| below.push(CURRENT.replace(context)));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: Out<ContextHandle>) {
        Error::INVALID_CONTEXT.unless(!CURRENT.get().is_null())?;
        let below = BELOW.with_borrow_mut(|below| below.pop().unwrap_or_default());
        context.offer(CURRENT.replace(below));
        Ok(())
    }

    fn cuCtxGetId(context: ContextHandle, id: Out<u64>) {
        let context = if context.is_null() { current()? } else { context };
        id.set(*CONTEXTS.get(context).or(Err(Error::INVALID_CONTEXT))?)
    }

    fn cuCtxGetDevice(device: Out<DeviceHandle>) {
        current().and_then(|_| device.set(DeviceHandle(0)))
    }

    fn cuCtxGetDevice_v2(device: Out<DeviceHandle>, ..) {
        initialised().and_then(|()| device.set(DeviceHandle(0)))
    }

    fn cuCtxGetFlags(flags: Out<c_uint>) {
        current().and_then(|_| flags.set(0))
    }

    fn cuCtxGetCacheConfig | cuCtxGetSharedMemConfig(config: Out<c_int>) {
        current().and_then(|_| config.set(0))
    }

    fn cuCtxGetApiVersion(_context: ContextHandle, version: Out<c_uint>) {
        version.set(3020)
    }

    fn cuCtxSynchronize() {
        current().and_then(|_| queue::synchronize())
    }

    fn cuCtxSynchronize_v2(_context: ContextHandle) {
        initialised().and_then(|()| queue::synchronize())
    }

    /// These tune a real card, and change no result.
    fn cuCtxSetCacheConfig
    | cuCtxSetSharedMemConfig
    | cuCtxSetFlags
    | cuCtxResetPersistingL2Cache
    | cuProfilerStart
    | cuProfilerStop(..) {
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
        least.offer(*super::stream::PRIORITIES.end());
        greatest.offer(*super::stream::PRIORITIES.start());
        ready()
    }
}
