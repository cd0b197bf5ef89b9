//! Lets work end before the call that gave it returns, if the host can reach the same memory.
//!
//! Only then is it known which bytes the work touches, and so which of the host's next accesses
//! race with it. The program cannot tell this from a fast GPU, and the order does not count as one
//! that it has asked for.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::memory;
use super::queue::{self, Lane};

/// How long to wait for work that may be waiting for the host, and for any other.
const PATIENCE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];
/// After this many of either kind of wait have been in vain, no more of them are made.
const MOST_IN_VAIN: u32 = 3;

static IN_VAIN: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];

/// Whether every launch that was given while there was managed or pinned memory has ended before
/// its call returned, or is still in that call.
pub fn has_always_caught_up() -> bool {
    IN_VAIN.iter().all(|count| count.load(Relaxed) == 0)
}

pub fn after_giving(lane: Lane) {
    if !memory::has_guardable() {
        return;
    }
    let mut kind = 0;
    let has_ended = queue::wait_within(lane, |may_wait_for_host| {
        kind = usize::from(!may_wait_for_host);
        PATIENCE[kind] * u32::from(IN_VAIN[kind].load(Relaxed) < MOST_IN_VAIN)
    });
    if !has_ended && IN_VAIN[kind].load(Relaxed) < MOST_IN_VAIN {
        IN_VAIN[kind].fetch_add(1, Relaxed);
    }
}
