//! The boundary at which a program's calls enter.

use std::cell::Cell;
use std::ffi::c_int;

use grace_cuda::{Error, Status};

use crate::threads::contain;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Runs a call of the program's. A panic becomes an error, once `on_panic` has been told.
pub fn run(call: impl FnOnce() -> Status, on_panic: fn()) -> c_int {
    DEPTH.set(DEPTH.get() + 1);
    let status = contain(call, on_panic).unwrap_or(Err(Error::UNKNOWN));
    DEPTH.set(DEPTH.get() - 1);
    status.map_or_else(|error| error.0, |()| 0)
}

/// Whether this thread is in a call, as it may be when a signal handler runs.
pub fn is_inside() -> bool {
    DEPTH.get() > 0
}
