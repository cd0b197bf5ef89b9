//! The bytes of global memory that a launch touches, line by line, for the check of streams.

mod recorder;
mod sites;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use grace_streams::ByteSet;

pub(crate) use self::recorder::Recorded;
use self::recorder::Recorder;
pub use self::sites::{GlobalSite, GlobalSites};

/// What one launch touched.
#[derive(Default)]
pub struct Footprint {
    /// Its accesses.
    pub parts: Vec<FootprintPart>,
    /// What it got from `malloc`, which an earlier launch may have had before.
    pub allocated: ByteSet,
    /// Whether some block waited for the launch before this one, and only then let the next start.
    pub waits_before_trigger: bool,
    /// Whether some block let the next launch start before it had exited.
    pub triggers: bool,
}

/// What the instructions of one site did in one stretch of a launch.
pub struct FootprintPart {
    /// Their index in [`GlobalSites::all`].
    pub site: usize,
    /// When they ran.
    pub phase: Phase,
    /// Whether they write.
    pub writes: bool,
    /// Whether they also read what they write, as an atomic does.
    pub updates: bool,
    /// Whether a flag may have ordered them after another launch: each block first read one.
    pub follows_flag: bool,
    /// Whether a flag may order them before another launch: each block then wrote one.
    pub precedes_flag: bool,
    /// Whether each block first ran them after its last volatile write or system-wide atomic.
    pub follows_last_signal: bool,
    /// Whether each warp first ran a fence for the whole system.
    pub follows_system_fence: bool,
    /// What they touched.
    pub bytes: ByteSet,
}

/// When, in its block's life, an access was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Phase {
    /// The launch may overlap the one before it, and its thread had not waited for that.
    pub is_early: bool,
    /// It is a read that is over before a dependent launch can start.
    pub precedes_trigger: bool,
    /// Its block had made its last launch or copy through the device runtime.
    pub follows_children: bool,
}

/// Asks an [`Emulation`](crate::Emulation) for its footprint.
pub struct Recording<'a> {
    sites: &'a GlobalSites,
    may_start_early: bool,
    before_write: &'a (dyn Fn(Range<u64>) + Sync),
    /// What the emulator's threads have gathered.
    gathered: Mutex<Option<recorder::Gathered>>,
}

impl<'a> Recording<'a> {
    /// For a kernel with these sites. `before_write` is called with the numbers of chunks before
    /// a plain store first changes them.
    pub fn new(
        sites: &'a GlobalSites,
        may_start_early: bool,
        before_write: &'a (dyn Fn(Range<u64>) + Sync),
    ) -> Self {
        Self {
            sites,
            may_start_early,
            before_write,
            gathered: Mutex::default(),
        }
    }

    /// An observer that records, and passes all that it is shown to `inner`.
    pub(crate) fn around<W>(&'a self, inner: W) -> Recorded<'a, W> {
        Recorded::new(inner, Recorder::new(self))
    }

    /// What the run touched.
    pub fn finish(self) -> Footprint {
        let gathered = self.gathered.into_inner();
        let gathered = gathered.unwrap_or_else(PoisonError::into_inner);
        gathered.map_or_else(Footprint::default, recorder::Gathered::finish)
    }
}
