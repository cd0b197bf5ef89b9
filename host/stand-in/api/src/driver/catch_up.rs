//! Lets work end before the call that gave it returns, if the host can reach the same memory.
//!
//! Only then is it known which bytes the work touches, and so which of the host's next accesses
//! race with it. The program cannot tell this from a fast GPU, and the order does not count as one
//! that it has asked for.
//!
//! To catch up with work behind a delayed host function would end that delay. So such work is left
//! behind if its use of that memory can be foreseen.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use grace_cuda::threads::lock;

use super::memory;
use super::queue::{self, Lane, Mark};
use crate::order;

/// How long to wait for work that may be waiting for the host, and for any other.
const PATIENCE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];
/// After this many of either kind of wait have been in vain, no more of them are made.
const MOST_IN_VAIN: u32 = 3;

static IN_VAIN: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
static LEFT_BEHIND: Mutex<Vec<(Mark, Foreseen)>> = Mutex::new(Vec::new());

/// Some addresses of managed or pinned memory, and whether they are written.
pub type HostRun = (Range<u64>, bool);

/// What some work will do with managed and pinned memory.
#[derive(Clone)]
pub enum Foreseen {
    /// It is a copy or a fill, which uses just these.
    Runs(Vec<HostRun>),
    /// It is a launch that has been given none.
    Launch,
}

/// The work that was left behind, and has yet to end.
fn left_behind() -> Vec<(Mark, Foreseen)> {
    let mut left = lock(&LEFT_BEHIND);
    left.retain(|&(mark, _)| !queue::has_reached(mark));
    left.clone()
}

/// What the copies and fills that were left behind will use.
pub fn foreseen_runs() -> Vec<HostRun> {
    let runs = |(_, foreseen)| match foreseen {
        Foreseen::Runs(runs) => runs,
        Foreseen::Launch => Vec::new(),
    };
    left_behind().into_iter().flat_map(runs).collect()
}

/// Lets the work that was left behind end after all.
pub fn catch_up_now() {
    left_behind().into_iter().for_each(|(mark, _)| wait(mark));
}

/// Whether every launch that was given while there was managed or pinned memory has ended before
/// its call returned, or is still in that call. Those that were left behind count until they end.
pub fn has_always_caught_up() -> bool {
    IN_VAIN.iter().all(|count| count.load(Relaxed) == 0)
        && !(left_behind().iter()).any(|(_, foreseen)| matches!(foreseen, Foreseen::Launch))
}

pub fn after_giving(lane: Lane, foresee: impl FnOnce() -> Option<Foreseen>) {
    if !memory::has_guardable() {
        return;
    }
    let mark = queue::mark(lane);
    let Some(foreseen) = queue::is_delayed(mark).then(foresee).flatten() else {
        return wait(mark);
    };
    lock(&LEFT_BEHIND).push((mark, foreseen));
    order::watcher().inspect(|watcher| watcher.left_behind());
}

fn wait(mark: Mark) {
    let mut kind = 0;
    let has_ended = queue::wait_within(mark, |may_wait_for_host| {
        kind = usize::from(!may_wait_for_host);
        PATIENCE[kind] * u32::from(IN_VAIN[kind].load(Relaxed) < MOST_IN_VAIN)
    });
    if !has_ended && IN_VAIN[kind].load(Relaxed) < MOST_IN_VAIN {
        IN_VAIN[kind].fetch_add(1, Relaxed);
    }
}
