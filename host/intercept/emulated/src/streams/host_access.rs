//! Turns a fault on a protected page into a finding, and lets the program go on.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use grace_cuda::threads::lock;
use grace_hooks::monitor;
use grace_hooks::origin::{self, LaunchOrigin};
use grace_process::threads::contain;
use grace_stand_in_api::{catch_up_now, guardable_addresses};
use grace_streams::CHUNK;

use super::{STATE, findings, guard};
use crate::allocations;

/// The bit of a page fault's error code that says that it was a write.
const WRITE_FAULT: i64 = 2;

/// What the program had asked to be done with a fault. None is ever freed.
static PREVIOUS: AtomicPtr<libc::sigaction> = AtomicPtr::new(null_mut());

/// Makes sure that faults come here first, and gives whether they do. The program may have put a
/// handler of its own in place since the last call.
pub fn catch_faults() -> bool {
    let ours = on_fault as *const () as usize;
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: all zeros is a valid `sigaction`, and `on_fault` has the type that `SA_SIGINFO` asks for.
    unsafe {
        libc::sigaction(libc::SIGSEGV, null(), action.as_mut_ptr());
        let mut action = action.assume_init();
        if action.sa_sigaction == ours {
            return true;
        }
        PREVIOUS.store(Box::into_raw(action.into()), Release);
        // A report needs more room than a signal's own stack has.
        (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGSEGV, &action, null_mut()) == 0
    }
}

extern "C" fn on_fault(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system gives a handler these two, and `errno` is this thread's own.
    let (address, is_sent, writes, errno) = unsafe {
        let registers = &(*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
        let writes = registers[libc::REG_ERR as usize] & WRITE_FAULT != 0;
        let (address, is_sent) = ((*info).si_addr() as u64, (*info).si_code <= 0);
        (address, is_sent, writes, *libc::__errno_location())
    };
    let is_ours = !is_sent && guardable_addresses().contains(&address);
    // SAFETY: `PREVIOUS` was set before this handler was, and the other calls take no pointer.
    unsafe {
        if !(is_ours && handle(address, writes)) {
            // The instruction runs again, and its fault then goes where the program wants it.
            libc::sigaction(libc::SIGSEGV, PREVIOUS.load(Acquire), null_mut());
            if is_sent {
                libc::raise(libc::SIGSEGV);
            }
        }
        *libc::__errno_location() = errno;
    }
}

/// Reports the access, and gives whether it can now be made.
///
/// The fault is the thread's own, in code that uses managed or pinned memory. That is never the C
/// library's allocator, nor code that holds one of the locks which are taken here.
fn handle(address: u64, writes: bool) -> bool {
    let mut pages = guard::pages_around(&(address..address + 1));
    // A forked child may have inherited a lock that nothing will release.
    if !monitor::is_forked() {
        let report = || {
            let is_foreseen = !lock(&STATE).guard.foreseen(&pages).is_empty();
            if is_foreseen {
                catch_up_now();
            }
            let (mut state, mut earlier) = (lock(&STATE), Vec::new());
            state.read_signals(address..address + 1);
            let (host, byte) = (state.timeline.host(), (address % CHUNK) as usize);
            let after = state.host_function.as_ref().unwrap_or(host);
            state.history.visit(address..address + 1, |touch, _, mask| {
                let conflicts = (writes || touch.writes) && !touch.about.is_shared_with_host;
                if conflicts && mask.has(byte) && !after.knows(touch.epoch) {
                    earlier.push((touch.clone(), host.knows(touch.epoch)));
                }
            });
            drop(state);
            if !earlier.is_empty() {
                origin::note_call();
                findings::report_host(&earlier, address, writes, &LaunchOrigin::current());
            }
            allocations::extent(address).filter(|(bytes, _)| bytes.contains(&address))
        };
        // One finding stands for the whole allocation, until more work uses it.
        if let Some((allocation, _)) = contain(report, grace_hooks::note_panic).flatten() {
            pages = guard::pages_around(&allocation);
        }
    }
    guard::allow(pages, libc::PROT_READ | libc::PROT_WRITE)
}
