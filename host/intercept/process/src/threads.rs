//! Threads and panics inside someone else's program.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fs, io, ptr, thread};

use grace_cuda::threads::STACK_BYTES;

/// The name of each thread that [`spawn`] starts, and so of those that they start.
const NAME: &str = "grace-rs";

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
    let builder = thread::Builder::new().name(NAME.into());
    let spawned = builder
        .stack_size(STACK_BYTES)
        .spawn(move || contain(work, on_panic));
    // SAFETY: the call above filled it in.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

/// Whether it is known that the program has no thread but its first.
pub fn has_one_thread() -> bool {
    let first = std::process::id().to_string();
    let is_first_or_ours = |thread: fs::DirEntry| {
        let name = || fs::read_to_string(thread.path().join("comm"));
        // A thread whose name cannot be read has ended.
        thread.file_name() == *first || name().ok().is_none_or(|name| name.trim_end() == NAME)
    };
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.flatten().all(is_first_or_ours))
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
