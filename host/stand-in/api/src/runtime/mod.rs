//! A stand-in for the documented part of NVIDIA's runtime, whether that is shared or static.
//!
//! Like the real one, it calls the driver through `libcuda.so.1`, so whatever lies over the driver
//! sees its calls. Its handles are the driver's.

/// Defines functions that are the driver's under other names, with the same parameters.
macro_rules! renamed {
    ($($($name:ident)|+ = $function:ident;)*) => {
        renamed! { "runtime": $($($name)|+ = $function;)* }
    };
    ($part:literal: $($($name:ident)|+ = $function:ident;)*) => {
        $(grace_cuda::signature! { $function, renamed, @one $part $($name)|+ = $function })*
    };
    (@one $part:literal $($name:ident)|+ = $function:ident ($($argument:ident: $ty:ty),* $(,)?)) => {
        export! { unlisted $part, enter;
            unsafe fn $($name)|+($($argument: $ty),*) {
                // SAFETY: the two functions have the same contract.
                unsafe { DRIVER.$function($($argument),*) }
            }
        }
    };
}

pub mod architecture;
mod array;
mod device;
mod graph;
mod launch;
mod library;
mod memory;
mod peer;
mod properties;
mod register;
mod stream;
mod texture;
mod twelve;
mod volume;

use std::cell::Cell;
use std::ffi::c_int;

use grace_cuda::{DeviceHandle, Driver, Error, ErrorNames, Status, Text, fetch};

use crate::driver::{context, lookup};
use crate::embedder::{self, Refuser, embedder};

// SAFETY: these are the functions of `libcuda.so.1`, which is opened and never closed.
static DRIVER: Driver = unsafe { Driver::new(lookup::public_function) };

thread_local! {
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Runs a call of the program's in a context, and remembers its error.
fn enter(call: impl FnOnce() -> Status) -> c_int {
    remember(embedder::enter(|| start().and_then(|()| call())))
}

/// Likewise for a call that launches. If there is no context to be had, as in a forked child, the
/// embedder hears that the launch was refused.
fn enter_to_launch(call: impl FnOnce() -> Status) -> c_int {
    let refused = |&error: &Error| embedder().refused(None, error, Refuser::Runtime);
    remember(embedder::enter(|| {
        start().inspect_err(refused).and_then(|()| call())
    }))
}

fn remember(code: c_int) -> c_int {
    if code != 0 && code != Error::NOT_READY.0 {
        LAST_ERROR.set(code);
    }
    code
}

/// The runtime uses the thread's context, or else the primary one.
pub fn start() -> Status {
    if context::current().is_ok() {
        return Ok(());
    }
    context::cuInit(0)?;
    context::cuCtxSetCurrent(fetch(|primary| {
        context::cuDevicePrimaryCtxRetain(primary, DeviceHandle(0))
    })?)
}

#[unsafe(export_name = "grace_uncovered_runtime")]
extern "C" fn uncovered_function(name: Text<'_>) -> c_int {
    enter(|| lookup::uncovered(&name.to_string()?))
}

#[unsafe(export_name = "grace_runtime_cudaPeekAtLastError")]
extern "C" fn peek_at_last_error() -> c_int {
    LAST_ERROR.get()
}

#[unsafe(export_name = "grace_runtime_cudaGetLastError")]
extern "C" fn get_last_error() -> c_int {
    LAST_ERROR.take()
}

const UNKNOWN: &std::ffi::CStr = c"unrecognized error code";

#[unsafe(export_name = "grace_runtime_cudaGetErrorName")]
extern "C" fn error_name(code: c_int) -> Text<'static> {
    ErrorNames::of(code)
        .map_or(UNKNOWN, |names| names.in_runtime)
        .into()
}

#[unsafe(export_name = "grace_runtime_cudaGetErrorString")]
extern "C" fn error_string(code: c_int) -> Text<'static> {
    ErrorNames::of(code)
        .map_or(UNKNOWN, |names| names.meaning)
        .into()
}
