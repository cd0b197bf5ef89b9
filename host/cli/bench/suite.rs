//! The kernels of `tests/bench`, embedded so that the binary alone can run them.

use std::fs;

use anyhow::{Context, Result};
use grace_ir::{Arrival, Barrier, Description, describe};
use grace_launch::{Flags, Launch};
use grace_ptx::Statement;

const PTX: &str = include_str!("../../../tests/bench/kernels.ptx");

/// One race-free kernel of the suite.
#[derive(Debug)]
pub struct SuiteKernel {
    pub name: &'static str,
    /// Whether its shared-memory addresses depend on its input.
    pub data_dependent: bool,
    /// Which of its `bar.sync`s its racy twin lacks, counted from 0 in the PTX. Twins run on GPUs,
    /// so each deletion keeps the kernel in bounds whatever its racing loads return.
    barrier: usize,
    launch_file: &'static str,
    /// The module that holds it.
    module: &'static str,
}

macro_rules! kernel {
    ($name:literal, data_dependent: $dependent:literal, barrier: $barrier:literal) => {
        SuiteKernel {
            name: $name,
            data_dependent: $dependent,
            barrier: $barrier,
            launch_file: include_str!(concat!("../../../tests/bench/", $name, ".toml")),
            module: PTX,
        }
    };
}

pub static KERNELS: [SuiteKernel; 13] = [
    // In these nine, no address and no loop's bound depends on a value that a race can change.
    kernel!("reduce", data_dependent: false, barrier: 0),
    kernel!("transpose", data_dependent: false, barrier: 0),
    kernel!("gemm_tiled", data_dependent: false, barrier: 1),
    kernel!("gemm_double_buffered", data_dependent: false, barrier: 0),
    kernel!("histogram", data_dependent: false, barrier: 1),
    kernel!("scan", data_dependent: false, barrier: 1),
    kernel!("bitonic", data_dependent: false, barrier: 1),
    kernel!("stencil", data_dependent: false, barrier: 0),
    kernel!("kmeans", data_dependent: false, barrier: 1),
    // After the scatter. Other warps' counts may then be a round ahead, but none is above 32.
    kernel!("radix_split", data_dependent: true, barrier: 1),
    // Before the count is read, which is then at most its final value.
    kernel!("compact", data_dependent: true, barrier: 1),
    // In the last round, whose result is not followed.
    kernel!("pointer_jump", data_dependent: true, barrier: 7),
    // After the scatter, whose result is only copied out.
    kernel!("counting_sort", data_dependent: true, barrier: 2),
];

/// The GEMM on `cp.async`, which has a target of its own. No address in it depends on its data.
pub static PIPELINED: SuiteKernel = SuiteKernel {
    name: "gemm_pipelined",
    data_dependent: false,
    barrier: 0,
    launch_file: include_str!("../../../tests/bench/pipelined/gemm_pipelined.toml"),
    module: include_str!("../../../tests/bench/pipelined/gemm_pipelined.ptx"),
};

/// The thirteen, then the pipelined GEMM.
pub fn kernels() -> impl Iterator<Item = &'static SuiteKernel> {
    KERNELS.iter().chain([&PIPELINED])
}

impl SuiteKernel {
    /// Its launch, or with `racy` its twin's, in a module of its own.
    pub fn launch(&self, racy: bool) -> Result<Launch> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let launch_file = folder.path().join("launch.toml");
        let lines = self.launch_file.split_inclusive('\n');
        let keys: String = lines.filter(|line| !line.starts_with("ptx")).collect();
        fs::write(&launch_file, keys)?;
        let ptx = folder.path().join("kernel.ptx");
        fs::write(&ptx, self.ptx(racy)?)?;
        let mut launch = Launch::load_with_ptx(launch_file, &ptx, &Flags::default())?;
        launch.path = format!("{}.ptx", self.name).into();
        Ok(launch)
    }

    /// A module that holds only this kernel, or its twin.
    pub fn ptx(&self, racy: bool) -> Result<String> {
        let mut module = grace_ptx::parse(self.module)?;
        module.functions.retain(|f| &*f.name == self.name);
        let kernel = module.functions.first_mut().context("no such kernel")?;
        if racy {
            let is_barrier = |s: &Statement| {
                let description = s.instruction().map(describe);
                matches!(
                    description,
                    Some(Description::Barrier(Barrier::Block {
                        arrival: Arrival::Sync,
                        ..
                    }))
                )
            };
            let mut barriers = (0..kernel.body.len()).filter(|&i| is_barrier(&kernel.body[i]));
            let place = barriers.nth(self.barrier).context("no such barrier")?;
            kernel.body.remove(place);
        }
        Ok(module.to_string())
    }
}
