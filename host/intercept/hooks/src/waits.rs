//! The calls after which a program may see a kernel's results, or lose its context.

use grace_cuda::{Error, Status, abi::*, fetch};
use grace_engine::BackgroundDrain;

use crate::context;
use crate::export::is_active;
use crate::handles::current_context;
use crate::real::DRIVER;

/// Records a fault that the driver is telling the program about.
pub fn note_fault(result: Status) -> Status {
    if let Err(error) = result
        && error.is_fault()
        && let Ok(current) = current_context()
        && let Some(context) = context::find(current.handle())
    {
        context.driver.fault(error);
    }
    result
}

/// A wrong result is how a race shows, and many programs abort on one. By then it must be recorded.
fn after_waiting(result: Status) -> Status {
    if !is_active() || result == Err(Error::NOT_READY) {
        return result;
    }
    let contexts = context::all();
    let ended = Vec::from_iter(contexts.iter().flat_map(|context| context.buffers.ended()));
    BackgroundDrain::catch_up_all();
    (ended.iter()).for_each(|(in_flight, number)| in_flight.end(*number));
    note_fault(result)
}

/// Accounts for the launches of a context that may be about to end.
fn settle(handle: ContextHandle) {
    context::find(handle).inspect(|context| context.settle());
}

fn is_primary_active(device: DeviceHandle) -> bool {
    // SAFETY: the driver checks the device's number, and only writes the two results.
    let state =
        fetch(|state| unsafe { DRIVER.cuDevicePrimaryCtxGetState(device, (&mut 0).into(), state) });
    state.is_ok_and(|is_active| is_active != 0)
}

/// Makes a call that may end a device's primary context.
fn releasing(device: DeviceHandle, release: impl FnOnce() -> Status, is_reset: bool) -> Status {
    if !is_active() || !is_primary_active(device) {
        return release();
    }
    // SAFETY: the program holds a reference, so ours neither starts the context nor ends it.
    let primary = unsafe {
        let primary = fetch(|context| DRIVER.cuDevicePrimaryCtxRetain(context, device))?;
        DRIVER.cuDevicePrimaryCtxRelease_v2(device)?;
        primary
    };
    settle(primary);
    release()?;
    if is_reset || !is_primary_active(device) {
        context::forget(primary);
    }
    Ok(())
}

hooks! {
    cuCtxSynchronize | cuCtxSynchronize_v2 | cuEventSynchronize | cuEventQuery
    | cuStreamSynchronize | cuStreamSynchronize_ptsz | cuStreamQuery | cuStreamQuery_ptsz
    | cuMemcpy | cuMemcpy_ptds | cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds
    | cuMemcpyAsync | cuMemcpyAsync_ptsz | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz
    | cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds | cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds
    | cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz
    | cuMemcpyAtoH_v2 | cuMemcpyAtoH_v2_ptds | cuMemcpyAtoHAsync_v2 | cuMemcpyAtoHAsync_v2_ptsz
    | cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz
    | cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds(..) => |forward| after_waiting(forward());

    cuCtxDestroy | cuCtxDestroy_v2(handle,) => |forward| {
        if !is_active() {
            return forward();
        }
        settle(handle);
        forward().inspect(|()| context::forget(handle))
    };
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device,) => |forward| {
        releasing(device, forward, false)
    };
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device,) => |forward| {
        releasing(device, forward, true)
    };

    // The program must not run out of memory because our tables hold it.
    cuMemAlloc_v2 | cuArrayCreate_v2 | cuArray3DCreate_v2 | cuMipmappedArrayCreate(..) => |forward| {
        let shrink = || context::all().iter().filter(|context| context.buffers.shrink()).count();
        match forward() {
            Err(Error::OUT_OF_MEMORY) if is_active() && shrink() > 0 => forward(),
            result => result,
        }
    };
}
