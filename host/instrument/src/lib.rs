//! Rewrites a kernel so that it logs its shared-memory accesses.
//!
//! The result computes what the original does. It keeps all its shared memory in the dynamic part,
//! in the order of the kernel's layout, and takes one more parameter: the address of a workspace.

mod access;
pub mod alias;
mod barriers;
mod budget;
mod calls;
mod emit;
mod exits;
mod geometry;
mod guards;
mod history;
mod layout;
mod module;
mod operands;
mod parameter;
mod polls;
mod probes;
mod reserve;
mod rewrite;
mod runtime;
mod tidy;
mod trace;
mod uniform;

use grace_analyze::{Method, Plan, SiteId, SurveyedKernel};
use grace_device::tables::Entry;
use grace_ptx::Module;

pub use budget::Budget;
pub use geometry::{Geometry, Limits};
pub use layout::{Detail, Field, Layout};
pub use probes::Probe;
pub use runtime::Runtime;

use history::Histories;
use probes::Probes;
use reserve::Reserves;
use uniform::{Divergence, Epochs};

/// How to instrument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    /// The device that will run the kernel.
    pub card: grace_cuda::Card,
    /// Caps on the tables and the ring.
    pub limits: Limits,
    /// The registers that a thread of the original kernel uses, if that is known.
    pub registers: Option<u32>,
    /// How few registers the instrumented kernel is held to.
    pub budget: Budget,
    /// Whether every epoch is sent to the host, and not only the suspect ones.
    pub every_epoch: bool,
    /// The least that a trace holds.
    pub detail: Detail,
    /// Whether to log which lanes write together, in place of warp barriers.
    pub lockstep: bool,
}

/// An instrumented kernel, with what the host needs to launch it and to read its tables.
#[derive(Clone, Debug)]
pub struct Instrumented {
    /// The new module. The kernel keeps its name.
    pub module: Module,
    /// The sizes and offsets of its memory.
    pub geometry: Geometry,
    /// The probes that log, by the number in their entries. Number 0, a warp barrier, has no sites.
    pub probes: Vec<Probe>,
    /// Sets of those numbers. Probes can run in one epoch only if some set has both.
    pub epochs: Vec<Vec<u32>>,
    /// The site of each record of an access that left its bounds. Unless the kernel is traced, two
    /// records follow for each barrier in doubt: a misuse within a warp, and one between warps.
    pub bounds_checked_sites: Vec<SiteId>,
    /// The layout of each traced instruction's records, if the threads keep histories.
    pub histories: Option<Vec<Layout>>,
}

/// Why a kernel cannot be instrumented.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An entry has no room to say which probe wrote it.
    #[error("it needs {0} probes, and the tables can tell apart {max}", max = Entry::PROBES - 1)]
    TooManyProbes(usize),
    /// An entry has no room for the offset.
    #[error("it has {0} bytes of shared memory, which is more than the tables can address")]
    TooMuchShared(u32),
    /// The load at this line would find the workspace's address, where it finds nothing now.
    #[error("line {0} of its PTX reads past its last parameter")]
    ReadsPastParameters(u32),
}

/// Instruments `kernel` as `plan` and `method` say. Gives `None` if no site needs a probe, so that the original
/// code can run.
pub fn instrument(
    kernel: &SurveyedKernel<'_>,
    plan: &Plan,
    method: &Method,
    runtime: &Runtime,
    config: &Config,
) -> Result<Option<Instrumented>, Error> {
    if kernel.layout.size > 1 << Entry::OFFSET_BITS {
        return Err(Error::TooMuchShared(kernel.layout.size));
    }
    let mut probes = Probes::choose(kernel, plan, method, config.lockstep)?;
    let guards = plan
        .guards
        .as_ref()
        .filter(|guards| !guards.loads.is_empty());
    if probes.is_empty() && guards.is_none() {
        return Ok(None);
    }
    if let Some(line) = parameter::read_past_last(kernel.module.function(kernel.entry)) {
        return Err(Error::ReadsPastParameters(line));
    }
    if let Some(guards) = guards {
        return Ok(Some(guards::instrument(kernel, guards, &probes, config)));
    }
    if let Some(flow) = (!probes.traces).then(|| Divergence::of(kernel)).flatten() {
        probes.has_uniform_barriers = true;
        // Sending every epoch, and the lock-step model, both need every entry in its order.
        let is_screened = probes.has_tables() && !config.every_epoch && !config.lockstep;
        if is_screened && geometry::map_fits_in_shared(kernel, &probes, config) {
            probes.epochs = Epochs::plan(kernel, &probes, &flow);
        }
    }
    let stateful = calls::stateful_functions(kernel, &probes);
    if probes.traces && !config.every_epoch && !config.lockstep {
        let layouts = Layout::of_all(kernel.module, probes.traced, config.detail);
        probes.histories =
            layouts.map(|all| Histories::plan(kernel, probes.traced, &stateful, all));
    }
    let reserves = |capacity| Reserves::place(kernel, &probes, &stateful, capacity);
    let geometry = Geometry::new(kernel, &probes, probes.records(), config, |capacity| {
        reserves(capacity).peak
    });
    let rewriter = rewrite::Rewriter {
        kernel,
        reserves: &reserves(geometry::capacity(&geometry.settings, &probes)),
        probes: &probes,
        stateful: &stateful,
        runtime: &runtime.link(&geometry.settings),
        polls: &polls::Polls::new(&method.traced),
        settings: &geometry.settings,
    };
    Ok(Some(Instrumented {
        module: module::assemble(&rewriter, config, geometry.shared_bytes),
        geometry,
        probes: probes.by_number(),
        epochs: match &probes.epochs {
            Some(epochs) => epochs.numbers(kernel, &probes),
            None => vec![probes.logged().filter_map(|probe| probe.number).collect()],
        },
        bounds_checked_sites: probes
            .all()
            .iter()
            .flat_map(|probe| probe.sites.clone())
            .collect(),
        histories: probes.histories.map(|histories| histories.layouts),
    }))
}
