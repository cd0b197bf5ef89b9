//! Threads and panics inside someone else's program.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr, thread};

use grace_cuda::threads::STACK_BYTES;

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

/// Lets a handler see this thread's segmentation faults, which would otherwise end the process.
pub fn take_own_faults() {
    let mut faults = MaybeUninit::uninit();
    // SAFETY: the set is filled in before it is read.
    unsafe {
        libc::sigemptyset(faults.as_mut_ptr());
        libc::sigaddset(faults.as_mut_ptr(), libc::SIGSEGV);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, faults.as_ptr(), ptr::null_mut());
    }
}
