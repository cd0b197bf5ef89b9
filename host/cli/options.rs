//! The options that several commands share.

use clap::{Args, ValueEnum};
use grace_engine::{Backend, CopyBack, Options};
use grace_launch::Flags;

/// Where a kernel runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum BackendArg {
    /// The GPU if there is one, else cpu
    #[default]
    Auto,
    /// An NVIDIA GPU
    Gpu,
    /// The emulator, on the original PTX
    Cpu,
    /// The emulator, on the instrumented PTX: the whole GPU path with no GPU
    GpuSim,
}

impl From<BackendArg> for Backend {
    fn from(backend: BackendArg) -> Self {
        match backend {
            BackendArg::Auto => Self::Auto,
            BackendArg::Gpu => Self::Gpu,
            BackendArg::Cpu => Self::Cpu,
            BackendArg::GpuSim => Self::GpuSim,
        }
    }
}

/// Which tables go to the host.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum CopyBackArg {
    /// Those that may hold a race
    Suspect,
    /// All of them, at every barrier epoch
    EveryEpoch,
}

/// The options that change how a kernel is instrumented.
#[derive(Args)]
pub struct ProbeArgs {
    /// Which tables go to the host; the findings are the same [default: suspect]
    #[arg(long, value_enum, value_name = "WHICH", ignore_case = true)]
    pub copy_back: Option<CopyBackArg>,
    /// Instrument every site, even those proved safe; the findings are the same
    #[arg(long)]
    no_static: bool,
    /// Use GRace's 2011 model: lanes of a warp race only inside one instruction
    #[arg(long)]
    lockstep_warps: bool,
}

impl ProbeArgs {
    /// The default options, with these changes.
    pub fn options(&self) -> Options {
        Options {
            copy_back: match self.copy_back {
                None | Some(CopyBackArg::Suspect) => CopyBack::Suspect,
                Some(CopyBackArg::EveryEpoch) => CopyBack::EveryEpoch,
            },
            prune: !self.no_static,
            lockstep_warps: self.lockstep_warps,
            ..Options::default()
        }
    }
}

/// The flags that describe a launch.
#[derive(Args)]
#[command(next_help_heading = "Launch (for a .ptx or .cu file, or to override a launch file)")]
pub struct LaunchArgs {
    /// The kernel's name, mangled or not; needed if there are several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y[,Z]]")]
    grid: Option<String>,
    /// Threads in a block
    #[arg(long, value_name = "X[,Y[,Z]]")]
    block: Option<String>,
    /// Blocks in a cluster, if the PTX does not fix them
    #[arg(long, value_name = "X[,Y[,Z]]")]
    cluster: Option<String>,
    /// Dynamic shared memory for each block [default: 0]
    #[arg(long, value_name = "BYTES")]
    shared_bytes: Option<String>,
    /// One argument, in order: u32=1024, 'f32[64]', 'f32[64]=iota', 'f32[]=@in.bin' or @in.npy
    ///
    /// Types: u8 i8 u16 i16 u32 i32 u64 i64 f16 f32 f64. A buffer is filled with zeros, iota,
    /// random, one number, or a list of them. A launch file's forms work too, such as
    /// '{ struct = [{ u32 = 1 }, { f32 = 0.5 }] }'.
    #[arg(long = "arg", value_name = "ARG")]
    args: Vec<String>,
    /// The architecture that nvcc compiles a .cu file for, and of a program's emulated card, such as sm_80
    #[arg(long, value_name = "SM")]
    arch: Option<String>,
}

impl LaunchArgs {
    /// The same, as the launch reader takes them.
    pub fn flags(&self) -> Flags {
        Flags {
            kernel: self.kernel.clone(),
            grid: self.grid.clone(),
            block: self.block.clone(),
            cluster: self.cluster.clone(),
            shared_bytes: self.shared_bytes.clone(),
            arch: self.arch.clone(),
            args: self.args.clone(),
            card: None,
        }
    }
}
