//! How a launch is run.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::{Schedule, Shown};

/// Asking reads several files, which would be too slow for each launch.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));

/// The machine that is emulated, and how its threads are scheduled.
#[derive(Clone, Debug)]
pub struct Config {
    /// How many host threads run blocks.
    pub workers: usize,
    /// How many multiprocessors there are.
    pub multiprocessors: u32,
    /// The most blocks that one multiprocessor holds.
    pub blocks_per_multiprocessor: u32,
    /// The longest that the run may take, by the wall clock.
    pub timeout: Option<Duration>,
    /// Where to show progress, and to look for an interrupt.
    pub monitor: Option<Arc<Monitor>>,
    /// With `None`, a worker runs one block to its end, and takes on more only while that block
    /// waits for another.
    pub hostile: Option<Hostile>,
    /// Makes some threads late, in a run that is not hostile.
    pub schedule: Option<Schedule>,
    /// The [`Outcome::ops`](crate::Outcome::ops) after which the run is abandoned.
    pub budget: Option<u64>,
    /// What the observer is shown of global memory, and of the order between threads.
    pub shown: Shown,
    /// The global memory that is expected to hold flags. Volatile and atomic writes there keep the
    /// order of their blocks, as reads of flags always do.
    pub flags: Vec<Range<u64>>,
}

impl Config {
    /// Whether it is the ordinary schedule, which alone runs on several workers.
    pub(crate) fn is_fair(&self) -> bool {
        self.hostile.is_none() && self.schedule.is_none()
    }
}

/// Makes the emulator as unhelpful as hardware may be: every resident block and every warp is
/// interleaved at random, fresh memory holds garbage, and stores to mapped host memory are late
/// and out of order until their thread fences at `.sys` scope.
#[derive(Clone, Copy, Debug)]
pub struct Hostile {
    /// Decides every random choice.
    pub seed: u64,
    /// Whether lanes that could run together are sometimes run apart.
    pub split_warps: bool,
}

impl Default for Config {
    /// Every core, and the residency of an H100.
    fn default() -> Self {
        Self {
            workers: *CORES,
            multiprocessors: 132,
            blocks_per_multiprocessor: 32,
            timeout: None,
            monitor: None,
            hostile: None,
            schedule: None,
            budget: None,
            shown: Shown::Watched,
            flags: Vec::new(),
        }
    }
}

/// Lets another thread follow a run, and end it.
#[derive(Debug, Default)]
pub struct Monitor {
    /// Blocks that have finished.
    pub done: AtomicU64,
    /// Blocks in the grid.
    pub total: AtomicU64,
    /// Once this is set, the run ends as if its time had run out.
    pub interrupted: AtomicBool,
}
