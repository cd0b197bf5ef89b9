//! Keeps luck in timing from hiding races between host threads and host functions.
//!
//! The program's own locks and flags cannot be seen, so what one thread learns counts for all from
//! then on. The first few times, it learns a little late. Work that another thread gives without
//! waiting for it is then not taken to follow.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(20);
/// How many of each kind are made.
const MOST_DELAYS: u32 = 16;

/// Whether any thread but the process's first has given work.
static HAS_THREADS: AtomicBool = AtomicBool::new(false);

fn next_delay(count: &AtomicU32) -> Duration {
    if count.load(Relaxed) >= MOST_DELAYS {
        return Duration::ZERO;
    }
    count.fetch_add(1, Relaxed);
    DELAY
}

fn is_first_thread() -> bool {
    // SAFETY: neither call takes an argument.
    unsafe { libc::gettid() == libc::getpid() }
}

/// This thread is giving work.
pub fn note_thread() {
    thread_local! {
        static IS_FIRST: bool = is_first_thread();
    }
    if !IS_FIRST.with(|&is_first| is_first) {
        HAS_THREADS.store(true, Relaxed);
    }
}

pub fn of_host_function() -> Duration {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    next_delay(&COUNT)
}

pub fn before_wait_ends() {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    if HAS_THREADS.load(Relaxed) {
        std::thread::sleep(next_delay(&COUNT));
    }
}
