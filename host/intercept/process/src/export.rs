//! The boundary at which a program's calls enter.

use std::cell::Cell;
use std::ffi::c_int;

use grace_cuda::{Error, Status};

use crate::threads::contain;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// Whether the call that this thread is in, or is entering, has a default stream per thread.
    static IS_PER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call of the program's. A panic becomes an error, once `on_panic` has been told.
pub fn run(call: impl FnOnce() -> Status, on_panic: fn()) -> c_int {
    DEPTH.set(DEPTH.get() + 1);
    let status = contain(call, on_panic).unwrap_or(Err(Error::UNKNOWN));
    DEPTH.set(DEPTH.get() - 1);
    if !is_inside() {
        IS_PER_THREAD.set(false);
    }
    status.map_or_else(|error| error.0, |()| 0)
}

/// Whether this thread is in a call, as it may be when a signal handler runs.
pub fn is_inside() -> bool {
    DEPTH.get() > 0
}

/// Says that the call which this thread is entering is a `_ptsz` or `_ptds` variant.
pub fn set_per_thread() {
    IS_PER_THREAD.set(true);
}

/// Whether the null stream is the thread's own in the call that this thread is in.
pub fn is_per_thread() -> bool {
    IS_PER_THREAD.get()
}
