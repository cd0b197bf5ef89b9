//! What a caller can choose.

use std::sync::Arc;
use std::time::Duration;

use grace_emulate::Monitor;
use grace_instrument::Limits;
use grace_report::{Check, Kind};

/// What runs the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The GPU if there is one, else [`Backend::Cpu`].
    #[default]
    Auto,
    /// An NVIDIA GPU runs the instrumented kernel.
    Gpu,
    /// The emulator runs the original kernel, and is watched directly.
    Cpu,
    /// The emulator runs the instrumented kernel, as a hostile GPU might.
    GpuSim,
}

impl Backend {
    /// The architecture of the GPU that this backend would run on, as the number in `sm_90`.
    pub fn card(self) -> Option<u32> {
        matches!(self, Self::Auto | Self::Gpu).then(grace_gpu::architecture)?
    }

    /// The checks that it can make.
    pub fn checks(self) -> &'static [Check] {
        match self {
            Self::Cpu => Check::ALL,
            Self::Auto | Self::Gpu | Self::GpuSim => &[Check::Shared],
        }
    }

    /// The name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::GpuSim => "gpu-sim",
        }
    }
}

/// Which tables the device sends to the host. The findings are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CopyBack {
    /// Those that may hold a new race.
    #[default]
    Suspect,
    /// All of them, at every barrier. A trace is sent as it goes.
    EveryEpoch,
}

/// How to check a launch.
#[derive(Clone, Debug)]
pub struct Options {
    /// The checks to make, as far as the backend [can](Backend::checks). The default is all.
    pub checks: Vec<Check>,
    /// Which tables go to the host.
    pub copy_back: CopyBack,
    /// Whether sites that are proved safe go unchecked. The findings are the same.
    pub prune: bool,
    /// Whether lanes of a warp race only inside one instruction.
    pub lockstep_warps: bool,
    /// Kinds of finding to report as notes.
    pub allow: Vec<Kind>,
    /// Chooses the schedule on [`Backend::GpuSim`].
    pub seed: u64,
    /// The one numbered schedule to try, where the schedule can choose a kernel's path. With 0 none
    /// is tried, and by default several are. A GPU takes its own.
    pub schedule: Option<u32>,
    /// How long the kernel may run. If it runs out, the check is incomplete.
    pub timeout: Option<Duration>,
    /// Caps on the device's tables and ring.
    pub limits: Limits,
    /// The registers that the original kernel uses, from which the instrumented one's budget
    /// follows. A GPU is asked if this is not given.
    pub registers: Option<u32>,
    /// Whether each race comes with the accesses of its epoch.
    pub picture: bool,
    /// Where to show progress, and to look for an interrupt.
    pub monitor: Option<Arc<Monitor>>,
}

impl Options {
    /// The checks that a run on `backend` makes.
    pub fn checks_on(&self, backend: Backend) -> Vec<Check> {
        let possible = backend.checks().iter().copied();
        Vec::from_iter(possible.filter(|check| self.checks.contains(check)))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            checks: Check::ALL.to_vec(),
            copy_back: CopyBack::default(),
            prune: true,
            lockstep_warps: false,
            allow: Vec::new(),
            seed: 0,
            schedule: None,
            timeout: None,
            limits: Limits::default(),
            registers: None,
            picture: false,
            monitor: None,
        }
    }
}
