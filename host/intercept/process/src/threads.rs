//! Threads and locks inside someone else's program.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr, thread};

const STACK_BYTES: usize = 16 << 20;

/// Locks, even after a panic: that is in the journal already, and the program should go on.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work`, and tells `on_panic` if it panics.
pub fn contain<T>(work: impl FnOnce() -> T, on_panic: fn()) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(work));
    result.inspect_err(|_| on_panic()).ok()
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(work: impl FnOnce() + Send + 'static, on_panic: fn()) -> io::Result<()> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let builder = thread::Builder::new().name("grace-rs".into());
    let spawned = builder
        .stack_size(STACK_BYTES)
        .spawn(move || contain(work, on_panic));
    // SAFETY: the call above filled it in.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

/// Runs `work` on a stack of our own, since the program's threads may have small ones.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let result = builder.spawn_scoped(scope, work)?.join();
        result.map_err(|_| io::Error::other("grace-rs failed on it; this is a bug in grace-rs"))
    })
}
