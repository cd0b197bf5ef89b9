//! Everything in which the check of a launch file differs from that of a program's launch.

use anyhow::Result;
use grace_cuda::threads::with_deep_stack;

/// Who launches a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// A launch file, or a caller of the library. The launch is waited for, has a report of its
    /// own, and can be run again from its inputs.
    LaunchFile,
    /// A running program. The launch is asynchronous, is one of many that share a report, and
    /// happens only once.
    Program,
}

impl Policy {
    /// Whether a kernel can be checked by epochs first, and traced only if those show a conflict.
    pub(crate) fn can_run_again(self) -> bool {
        self == Self::LaunchFile
    }

    /// Whether the module already has the launch's cluster in it, and trimmed loads.
    pub(crate) fn is_module_prepared(self) -> bool {
        self == Self::LaunchFile
    }

    /// Whether launches share their costs and their findings. Then grids of about one size share
    /// an instrumented kernel, trials of other schedules are rationed, and the emulator's checker
    /// remembers the races of earlier launches.
    pub(crate) fn pools_launches(self) -> bool {
        self == Self::Program
    }

    /// The rows of a ring, where the options ask for `wanted`. Asynchronous launches need many
    /// rings at once, and each is pinned, so theirs have 2 MiB.
    pub(crate) fn ring_rows(self, wanted: u32) -> u32 {
        match self {
            Self::LaunchFile => wanted,
            Self::Program => wanted.min(1 << 13),
        }
    }

    /// Runs a pass over PTX. A program's threads may have stacks that are too small for one.
    pub(crate) fn run_pass<T: Send>(self, pass: impl FnOnce() -> T + Send) -> Result<T> {
        match self {
            Self::LaunchFile => Ok(pass()),
            Self::Program => Ok(with_deep_stack(pass)?),
        }
    }
}
