//! What can be timed, and the names that it goes by.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result};
use grace_examples::{Example, Size};
use grace_launch::{Flags, Launch};
use grace_ptx::{Operand, Shape};
use grace_report::Verdict;
use serde::Serialize;

use super::suite::{self, KERNELS, PIPELINED, SuiteKernel};
use crate::target::Target;

const SUITE_PREFIX: &str = "suite:";
const RACY_SUFFIX: &str = "-racy";

/// A kernel with its launch, which is made only when it is needed: the inputs are large.
#[derive(Clone, Debug)]
pub enum Subject {
    Suite {
        kernel: &'static SuiteKernel,
        racy: bool,
    },
    Example(Example),
    File(PathBuf),
}

/// Which part of the results a subject belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Suite,
    Pipelined,
    BarrierDeleted,
    Other,
}

impl Subject {
    /// The thirteen kernels, the pipelined GEMM, the thirteen's racy twins, and the clean examples.
    pub fn all() -> Vec<Self> {
        let kernels = |racy| {
            KERNELS
                .iter()
                .map(move |kernel| Self::Suite { kernel, racy })
        };
        let examples = grace_examples::all().filter(|example| !example.is_racy());
        let pipelined = Self::Suite {
            kernel: &PIPELINED,
            racy: false,
        };
        let suite = kernels(false).chain([pipelined]).chain(kernels(true));
        suite.chain(examples.map(Self::Example)).collect()
    }

    /// Finds `suite:NAME`, `suite:NAME-racy`, an example or a launch file.
    pub fn named(target: &OsStr) -> Result<Self> {
        let name = target.to_string_lossy();
        if let Some(name) = name.strip_prefix(SUITE_PREFIX) {
            let clean = name.strip_suffix(RACY_SUFFIX).unwrap_or(name);
            let kernel = suite::kernels().find(|kernel| kernel.name == clean);
            let kernel = kernel.with_context(|| {
                let names = Vec::from_iter(suite::kernels().map(|kernel| kernel.name)).join(", ");
                format!("the suite has no kernel `{clean}`; it has {names}")
            })?;
            let racy = clean != name;
            return Ok(Self::Suite { kernel, racy });
        }
        let example = grace_examples::find(&name);
        Ok(example.map_or_else(|| Self::File(target.into()), Self::Example))
    }

    /// The name that [`Subject::named`] finds it by.
    pub fn name(&self) -> OsString {
        match self {
            Self::Suite { kernel, racy } => {
                let suffix = if *racy { RACY_SUFFIX } else { "" };
                format!("{SUITE_PREFIX}{}{suffix}", kernel.name).into()
            }
            Self::Example(example) => example.name().into(),
            Self::File(path) => path.into(),
        }
    }

    pub fn group(&self) -> Group {
        match self {
            Self::Suite { kernel, racy } if kernel.name == PIPELINED.name => {
                if *racy {
                    Group::Other
                } else {
                    Group::Pipelined
                }
            }
            Self::Suite { racy: false, .. } => Group::Suite,
            Self::Suite { racy: true, .. } => Group::BarrierDeleted,
            _ => Group::Other,
        }
    }

    /// Whether it is one of the suite's kernels whose addresses depend on their data.
    pub fn is_data_dependent(&self) -> bool {
        matches!(self, Self::Suite { kernel, .. } if kernel.data_dependent)
    }

    /// The right verdict, where it is known.
    pub fn verdict(&self) -> Option<Verdict> {
        let racy = match self {
            Self::Suite { racy, .. } => *racy,
            Self::Example(example) => example.is_racy(),
            Self::File(_) => return None,
        };
        Some(if racy { Verdict::Race } else { Verdict::Clean })
    }

    /// Makes its launch. With a limit on blocks, an example has its small input.
    pub fn launch(&self, most_blocks: Option<u64>) -> Result<Launch> {
        if let Self::Suite { kernel, racy } = self {
            return kernel.launch(*racy);
        }
        let size = most_blocks.map_or(Size::Large, |_| Size::Small);
        let flags = Flags {
            card: grace_engine::Backend::Auto.card(),
            ..Flags::default()
        };
        Ok(match Target::resolve(self.name().as_ref(), &flags, size)? {
            Target::Example(_, case) => case.launch,
            Target::File(launch) => launch,
        })
    }

    /// Whether part of its grid is known to be safe to run, and to be less work. A user's blocks
    /// may wait for each other, and a kernel that reads the grid's size shares out all its work.
    pub fn can_shrink(&self, launch: &Launch) -> bool {
        let is_grid_size =
            |o: &Operand| matches!(o, Operand::Special(n) if n.starts_with("%nctaid"));
        let mut operands = launch
            .kernel()
            .instructions()
            .flat_map(|(_, i)| &i.operands);
        !matches!(self, Self::File(_)) && !operands.any(is_grid_size)
    }
}

/// The shape of `launch` with about `most_blocks` blocks: it keeps whole clusters.
pub fn cut(launch: &Launch, most_blocks: Option<u64>) -> Shape {
    let shape = shrink(launch.shape, most_blocks.unwrap_or(u64::MAX));
    let cluster = launch.kernel().cluster();
    let grid = std::array::from_fn(|axis| shape.grid[axis].next_multiple_of(cluster[axis]));
    Shape { grid, ..shape }
}

/// The largest corner of `shape`'s grid that has whole rows and at most `blocks` blocks.
pub fn shrink(shape: Shape, blocks: u64) -> Shape {
    let mut left = blocks;
    let grid = shape.grid.map(|extent| {
        let kept = left.min(extent.into()).max(1);
        left /= kept;
        kept as u32
    });
    Shape { grid, ..shape }
}
