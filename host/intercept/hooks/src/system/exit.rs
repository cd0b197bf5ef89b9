//! Accounts for a process's launches as it ends, and closes its journal if all are.

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use grace_cuda::Status;

use crate::{context, export, monitor};

/// How long `_exit` may be held up.
const WATCHDOG_SECONDS: c_uint = 60;
const CRASHES: [c_int; 5] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
];

/// Waits for the work of a driver that reports on kernels itself, as the stand-in does.
pub static WAIT_FOR_DRIVER: OnceLock<fn()> = OnceLock::new();

/// Whether the process is ending.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// How many of the program's launching calls have begun, and how many of them have returned.
static BEGUN: AtomicU64 = AtomicU64::new(0);
static RETURNED: AtomicU64 = AtomicU64::new(0);

/// Python's child processes, among others, leave this way, and run no handler.
#[unsafe(export_name = "grace_system__exit")]
extern "C" fn exit_at_once(code: c_int) -> ! {
    // A signal handler may call this, and may have interrupted `malloc` or the driver.
    if monitor::is_owner() && !may_be_handling(1..=libc::SIGRTMAX()) {
        start_watchdog(code);
        finish();
    }
    end_process(code)
}

#[unsafe(export_name = "grace_system__Exit")]
extern "C" fn exit_at_once_in_c(code: c_int) -> ! {
    exit_at_once(code)
}

fn end_process(code: c_int) -> ! {
    loop {
        // SAFETY: it takes no pointer, and does not return.
        unsafe { libc::syscall(libc::SYS_exit_group, code) };
    }
}

/// Whether this thread blocks one of these signals, as it does while that signal's handler runs.
fn may_be_handling(signals: impl IntoIterator<Item = c_int>) -> bool {
    let mut mask = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: a zeroed set is valid, and with no new mask the call only fills it in.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), mask.as_mut_ptr());
        signals
            .into_iter()
            .any(|signal| libc::sigismember(mask.as_ptr(), signal) == 1)
    }
}

/// Ends the process in time even if a handler that blocks no signal has made [`finish`] deadlock.
fn start_watchdog(code: c_int) {
    static CODE: AtomicI32 = AtomicI32::new(0);
    extern "C" fn give_up(_: c_int) {
        end_process(CODE.load(SeqCst))
    }
    CODE.store(code, SeqCst);
    // SAFETY: the handler makes one system call. The program has no more use for its own alarm.
    unsafe {
        libc::alarm(WATCHDOG_SECONDS);
        libc::signal(libc::SIGALRM, give_up as *const () as usize);
    }
}

/// Handlers run latest first, so this one runs before those that shut the driver down.
pub fn finish_at_exit() {
    // SAFETY: the function lasts as long as the process.
    unsafe { libc::atexit(finish) };
}

/// Waits for the launches that are under way, and closes the journal.
extern "C" fn finish() {
    // A signal handler that interrupted us must not wait for our locks, and one that follows a
    // crash must not hide it. The journal stays open.
    if monitor::is_owner() && !grace_process::export::is_inside() && !may_be_handling(CRASHES) {
        IS_EXITING.store(true, SeqCst);
        export::enter(|| {
            finish_if_exiting();
            Ok(())
        });
    }
}

pub fn is_exiting() -> bool {
    IS_EXITING.load(SeqCst)
}

/// Runs a call of the program's that launches kernels. The journal cannot be closed meanwhile.
pub fn launching(call: impl FnOnce() -> Status) -> Status {
    BEGUN.fetch_add(1, SeqCst);
    let result = call();
    RETURNED.fetch_add(1, SeqCst);
    // A destructor may launch a kernel after `finish` has run, and nothing will run after that.
    finish_if_exiting();
    result
}

fn finish_if_exiting() {
    if is_exiting() && monitor::is_owner() {
        account_for_launches();
    }
}

/// Waits for the launches that are under way, and closes the journal unless another has begun.
pub fn account_for_launches() {
    // Only these launches are sure to be waited for.
    let returned = RETURNED.load(SeqCst);
    WAIT_FOR_DRIVER.get().inspect(|wait| wait());
    context::all().iter().for_each(|context| context.settle());
    monitor::get().close_if(|| BEGUN.load(SeqCst) == returned);
}
