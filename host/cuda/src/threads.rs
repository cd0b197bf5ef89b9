//! Threads and locks that are safe to use inside someone else's program.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

/// Enough stack for any pass over PTX that the parser accepts.
pub const STACK_BYTES: usize = 16 << 20;

/// Locks, even after a panic: that is reported where it is caught, and a program should go on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a large stack, which the program's threads may lack. A panic becomes an error.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let result = builder.spawn_scoped(scope, work)?.join();
        result.map_err(|_| io::Error::other("grace-rs failed on it; this is a bug in grace-rs"))
    })
}
