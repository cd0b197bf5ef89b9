//! A stand-in for the documented part of NVIDIA's runtime, for programs built with `-cudart shared`.
//!
//! As the real one does, it launches, loads and waits through `libcuda.so.1`, so whatever lies over
//! the driver sees those calls.

/// Calls a function of `libcuda.so.1`.
macro_rules! public {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::LazyLock<Option<usize>> = std::sync::LazyLock::new(|| {
            $crate::driver::public_function(&std::ffi::CString::new(stringify!($name)).ok()?)
        });
        ADDRESS.ok_or($crate::error::Error::NOT_SUPPORTED).and_then(|address| {
            // SAFETY: the arguments have the types of `cuda.h`.
            let function = unsafe { std::mem::transmute::<usize, extern "C" fn($(public!(@type $argument)),*) -> std::ffi::c_int>(address) };
            $crate::error::status(function($($argument),*))
        })
    }};
    (@type $argument:expr) => { _ };
}

mod device;
mod launch;
mod memory;
mod register;
mod stream;

use std::cell::Cell;
use std::ffi::c_int;

use crate::error::{self, Error, Status};
use crate::pointer::{Text, fetch};
use crate::{driver, embedder};

thread_local! {
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Runs a call of the program's in a context, and remembers its error.
fn enter(call: impl FnOnce() -> Status) -> c_int {
    remember(embedder::enter(|| start().and_then(|()| call())))
}

/// Likewise for a call that launches. If there is no context to be had, as in a forked child, the
/// journal says that the launch was refused.
fn enter_to_launch(call: impl FnOnce() -> Status) -> c_int {
    let refused =
        |&error: &Error| embedder::embedder().refused(None, error, embedder::Refuser::Runtime);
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
fn start() -> Status {
    if driver::current().is_ok() {
        return Ok(());
    }
    driver::cuInit(0)?;
    driver::cuCtxSetCurrent(fetch(|context| {
        driver::cuDevicePrimaryCtxRetain(context, 0)
    })?)
}

#[unsafe(export_name = "grace_uncovered_runtime")]
extern "C" fn uncovered_function(name: Text<'_>) -> c_int {
    enter(|| driver::uncovered(&name.to_string()?))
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
    error::words(code)
        .map_or(UNKNOWN, |words| words.in_runtime)
        .into()
}

#[unsafe(export_name = "grace_runtime_cudaGetErrorString")]
extern "C" fn error_string(code: c_int) -> Text<'static> {
    error::words(code)
        .map_or(UNKNOWN, |words| words.meaning)
        .into()
}
