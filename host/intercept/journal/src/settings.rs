//! How a program is to be checked.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use grace_report::Check;
use serde::{Deserialize, Serialize};

use crate::Filter;

const FILE: &str = "settings.json";

/// What runs the kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Hooks on NVIDIA's driver launch instrumented kernels.
    Gpu,
    /// The stand-in driver runs the original kernels, and watches them.
    #[default]
    Cpu,
    /// The hooks, on the stand-in driver.
    GpuSim,
}

/// The same for every process of a program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// What runs the kernels.
    pub mode: Mode,
    /// The checks to make, all of which that mode can.
    pub checks: Vec<Check>,
    /// The architecture of the emulated card, if the user chose one.
    pub architecture: Option<u32>,
    /// Whether every epoch's tables go to the host.
    pub every_epoch: bool,
    /// Whether sites that are proved safe are checked all the same.
    pub no_static: bool,
    /// Whether lanes of a warp race only inside one instruction.
    pub lockstep_warps: bool,
    /// The names of the kinds of finding that are notes.
    pub allow: Vec<String>,
    /// Chooses the schedule of [`Mode::GpuSim`].
    pub seed: u64,
    /// The one numbered schedule that the emulator is to try.
    pub schedule: Option<u32>,
    /// How long one kernel may run.
    pub timeout: Option<Duration>,
    /// Whether racing epochs are kept, for a report that draws them.
    pub picture: bool,
    /// Whether the inputs of launches that race are saved, for verified fixes.
    pub saves_races: bool,
    /// Whether a program that launches nothing passes.
    pub allows_no_launch: bool,
    /// How grace-rs was run.
    pub invocation: Invocation,
    /// Which launches are checked.
    pub filter: Filter,
    /// If this is set, only a child of the process with this id is checked.
    pub only_child_of: Option<u32>,
    /// The absolute path of the folder in which launches are saved.
    pub capture: Option<OsString>,
}

/// What it takes to report on a part of the run as on the whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    /// The path of grace-rs.
    pub binary: String,
    /// Its working directory.
    pub directory: OsString,
    /// What followed `run`.
    pub arguments: Vec<OsString>,
}

impl Settings {
    /// Writes them in the shared folder.
    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(folder.join(FILE), serde_json::to_vec(self)?)?)
    }

    /// Reads them from the shared folder.
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(FILE))?)?)
    }
}
