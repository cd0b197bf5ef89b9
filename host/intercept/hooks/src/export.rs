//! The boundary at which a program's calls enter.

use std::ffi::c_int;

use crate::error::Status;

/// Runs a call of the program's. A panic becomes an error, and makes the check incomplete.
pub fn enter(call: impl FnOnce() -> Status) -> c_int {
    grace_process::export::run(call, note_panic)
}

/// Says in the journal that our own code has panicked.
pub fn note_panic() {
    let reason = "grace-rs failed inside the program; this is a bug in grace-rs";
    crate::monitor::get().gap("", reason);
}
