//! When the host's check must stop.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use grace_emulate::Monitor;

use crate::Options;

/// A time limit, and the user's interrupt.
pub(crate) struct Deadline {
    origin: Instant,
    /// The nanoseconds from `origin` to the latest start.
    started: AtomicU64,
    limit: Option<Duration>,
    monitor: Option<Arc<Monitor>>,
}

impl Deadline {
    /// One whose time runs from now.
    pub fn new(options: &Options) -> Self {
        Self {
            origin: Instant::now(),
            started: AtomicU64::new(0),
            limit: options.timeout,
            monitor: options.monitor.clone(),
        }
    }

    /// Makes its time run from now.
    pub fn restart(&self) {
        let now = self.origin.elapsed().as_nanos() as u64;
        self.started.store(now, Relaxed);
    }

    /// The time that is left, if there is a limit.
    pub fn left(&self) -> Option<Duration> {
        let end = (self.limit?).saturating_add(Duration::from_nanos(self.started.load(Relaxed)));
        Some(end.saturating_sub(self.origin.elapsed()))
    }

    pub fn has_passed(&self) -> bool {
        (self.monitor.as_ref()).is_some_and(|monitor| monitor.interrupted.load(Relaxed))
            || self.left() == Some(Duration::ZERO)
    }
}
