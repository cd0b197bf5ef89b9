//! A stand-in for the documented part of NVIDIA's runtime, for programs built with `-cudart shared`.
//!
//! It makes the public driver calls that the real one makes, through the hooks if there are any.

/// Calls a driver function that may have a hook.
macro_rules! front {
    ($name:ident($($argument:expr),* $(,)?)) => {
        front!($name($($argument),*), $crate::driver::$name($($argument),*))
    };
    ($name:ident($($argument:expr),* $(,)?), $plain:expr) => {
        match $crate::monitor::get().has_hooks() {
            true => $crate::hooks::$name($($argument),*),
            false => $plain,
        }
    };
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
use crate::{driver, export};

thread_local! {
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Runs a call of the program's in a context, and remembers its error.
fn enter(call: impl FnOnce() -> Status) -> c_int {
    remember(export::enter(|| start().and_then(|()| call())))
}

/// Likewise for a call that launches. If there is no context to be had, as in a forked child, the
/// journal says that the launch was refused.
fn enter_to_launch(call: impl FnOnce() -> Status) -> c_int {
    let refused = |&error: &Error| crate::monitor::get().refused(None, error);
    remember(export::enter(|| {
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

/// What the hooks do after a call in which the program has waited, for a call that has no hook.
fn waited(result: Status) -> Status {
    match crate::monitor::get().has_hooks() {
        true => crate::hooks::after_waiting(result),
        false => result,
    }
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
