//! The calls after which a program may see a kernel's results, or lose its context.

use std::ffi::c_int;

use super::context;
use super::{inbox, is_active};
use crate::abi::{Address, Handle};
use crate::error::{Error, Status};
use crate::export::enter;
use crate::pointer::{Opaque, Out, fetch};
use crate::real::{self, call};
use crate::threads::lock;

/// Records a fault that the driver is telling the program about.
pub(super) fn note_fault(result: Status) -> Status {
    if let Err(error) = result
        && error.is_fault()
        && let Some(context) = fetch(real::cuCtxGetCurrent).ok().and_then(context::find)
    {
        context.place.fault(error);
    }
    result
}

/// A wrong result is how a race shows, and many programs abort on one. By then it must be recorded.
pub fn after_waiting(result: Status) -> Status {
    if !is_active() || result == Err(Error::NOT_READY) {
        return result;
    }
    inbox::catch_up();
    note_fault(result)
}

macro_rules! waits {
    ($($($name:ident)|+: $parameters:tt;)*) => {$($(waits!(@one $name $parameters);)+)*};
    (@one $name:ident ($($argument:ident: $ty:ty),*)) => {
        export! { "hook", enter;
            fn $name($($argument: $ty),*) {
                after_waiting(call!($name($($argument: $ty),*)))
            }
        }
    };
}

waits! {
    cuCtxSynchronize: ();
    cuCtxSynchronize_v2 | cuEventSynchronize | cuEventQuery: (object: Handle);
    cuStreamSynchronize | cuStreamSynchronize_ptsz | cuStreamQuery | cuStreamQuery_ptsz: (stream: Handle);
    cuMemcpy | cuMemcpy_ptds | cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds: (to: u64, from: u64, bytes: usize);
    cuMemcpyAsync | cuMemcpyAsync_ptsz | cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz: (
        to: u64, from: u64, bytes: usize, stream: Handle
    );
    cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds | cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds: (copy: Opaque);
    cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz: (copy: Opaque, stream: Handle);
    cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds: (copy: Opaque);
}

fn destroying(handle: Handle, destroy: impl FnOnce() -> Status) -> Status {
    if !is_active() {
        return destroy();
    }
    context::settle(handle);
    destroy().inspect(|()| context::forget(handle))
}

fn is_primary_active(device: c_int) -> bool {
    fetch(|is_active| real::cuDevicePrimaryCtxGetState(device, (&mut 0).into(), is_active))
        .is_ok_and(|n| n != 0)
}

/// Makes a call that may end a device's primary context.
fn releasing(device: c_int, release: impl FnOnce() -> Status, is_reset: bool) -> Status {
    if !is_active() || !is_primary_active(device) {
        return release();
    }
    // The program holds a reference, so this one neither starts the context nor ends it.
    let primary = fetch(|context| real::cuDevicePrimaryCtxRetain(context, device))?;
    real::cuDevicePrimaryCtxRelease_v2(device)?;
    context::settle(primary);
    release()?;
    if is_reset || !is_primary_active(device) {
        context::forget(primary);
    }
    Ok(())
}

export! { "hook", enter;
    fn cuCtxDestroy(context: Handle) {
        destroying(context, || call!(cuCtxDestroy(context: Handle)))
    }

    fn cuCtxDestroy_v2(context: Handle) {
        destroying(context, || call!(cuCtxDestroy_v2(context: Handle)))
    }

    fn cuDevicePrimaryCtxRelease(device: c_int) {
        releasing(
            device,
            || call!(cuDevicePrimaryCtxRelease(device: c_int)),
            false,
        )
    }

    fn cuDevicePrimaryCtxRelease_v2(device: c_int) {
        releasing(device, || real::cuDevicePrimaryCtxRelease_v2(device), false)
    }

    fn cuDevicePrimaryCtxReset(device: c_int) {
        releasing(
            device,
            || call!(cuDevicePrimaryCtxReset(device: c_int)),
            true,
        )
    }

    fn cuDevicePrimaryCtxReset_v2(device: c_int) {
        releasing(
            device,
            || call!(cuDevicePrimaryCtxReset_v2(device: c_int)),
            true,
        )
    }

    /// The program must not run out of memory because our tables hold it.
    fn cuMemAlloc_v2(address: Out<Address>, bytes: usize) {
        let shrink = || {
            context::all()
                .iter()
                .filter(|context| lock(&context.state).shrink())
                .count()
        };
        match real::cuMemAlloc_v2(address, bytes) {
            Err(Error::OUT_OF_MEMORY) if is_active() && shrink() > 0 => {
                real::cuMemAlloc_v2(address, bytes)
            }
            result => result,
        }
    }
}
