//! Keeps a query from succeeding only because the emulator is quick.
//!
//! A program may ignore a query's answer. If that was "done", it would be taken to have waited. So
//! where the order is watched, the first query of work that has only just been given says "not
//! ready", as a GPU may. A program that cares asks again, and is not put off twice in a row, even if
//! it has given more work.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status};

use super::queue::Lane;
use crate::order;

/// A program that lets this much time pass may count on a GPU's having finished.
const RECENT: Duration = Duration::from_millis(1);

/// When the latest call that gave work to each stream ended, unless a query has followed it.
static UNASKED: Mutex<BTreeMap<Lane, Instant>> = Mutex::new(BTreeMap::new());
/// The streams whose latest query was put off.
static PUT_OFF: Mutex<BTreeSet<Lane>> = Mutex::new(BTreeSet::new());

/// A call that has given work to this stream is about to return.
pub fn note_work(lane: Lane) {
    if order::watcher().is_some() {
        let (mut unasked, now) = (lock(&UNASKED), Instant::now());
        unasked.retain(|_, given| now.duration_since(*given) < RECENT);
        unasked.insert(lane, now);
    }
}

/// The answer for a stream whose work has run.
pub fn answer_for_stream(lane: Lane) -> Status {
    let given = lock(&UNASKED).remove(&lane);
    let was_put_off = lock(&PUT_OFF).remove(&lane);
    let given = given.filter(|_| !was_put_off);
    answer(given, || order::has_host_waited_for(lane))
        .inspect_err(|_| _ = lock(&PUT_OFF).insert(lane))
}

/// The answer for work that has run. `given` says when it was given, if this is its first query.
pub fn answer(given: Option<Instant>, has_host_waited: impl FnOnce() -> bool) -> Status {
    let is_recent = given.is_some_and(|given| given.elapsed() < RECENT);
    Error::NOT_READY.unless(!is_recent || has_host_waited())
}
