//! Prepares the check of global memory for a launch on the emulator.

mod allocations;
mod cas;
mod origins;
mod sites;
mod watch;

use std::ops::Range;

use grace_check::global::{Rules, Shadow};
use grace_emulate::{Program, Shown};
use grace_report::Check;

use crate::Options;
use crate::clusters::Clusters;
use crate::subject::Subject;
use allocations::{Allocations, Pointees};
pub(crate) use cas::seeds_cas;
pub(crate) use sites::{GlobalSite, GlobalSites};

/// The check of one launch.
pub(crate) struct GlobalCheck<'a> {
    sites: &'a GlobalSites,
    clusters: Clusters,
    shadow: Shadow,
    allocations: Allocations,
    /// What the emulator is to show it.
    pub shown: Shown,
    /// See [`grace_emulate::Config::flags`].
    pub flags: Vec<Range<u64>>,
    /// Whether order that passes through other blocks must be handed to the check of shared memory.
    relays: bool,
}

impl<'a> GlobalCheck<'a> {
    /// The kernel's sites, if the check is asked for.
    pub fn sites(
        subject: &'a Subject,
        program: &Program,
        options: &Options,
    ) -> Option<&'a GlobalSites> {
        (options.checks.contains(&Check::Global) && subject.is_checkable())
            .then(|| (subject.global).get_or_init(|| GlobalSites::of(subject, program)))
    }

    /// `None` if it is not asked for, or has nothing to do.
    pub fn new(
        subject: &'a Subject,
        program: &Program,
        params: &[Vec<u8>],
        options: &Options,
    ) -> Option<Self> {
        let sites = Self::sites(subject, program, options)?;
        let clusters = Clusters::of(subject);
        let variables = program.variables().iter();
        let mut variable_bounds = Vec::from_iter(variables.clone().map(|v| v.bytes.start));
        variable_bounds.extend(variables.map(|variable| variable.bytes.end));
        variable_bounds.sort_unstable();
        variable_bounds.dedup();
        let pointees = Pointees::of(sites, program, params);
        let allocations = match subject.class.plan {
            Some(_) => Allocations::sorted(sites, &pointees),
            None => Allocations::ALL_CHECKED,
        };
        let has_others = clusters.count() > 1;
        let excuses_finished_reads = has_others && sites.may_wait && allocations.is_in_place;
        let relays = has_others && sites.orders_grid && subject.method.traces;
        (relays || sites.writes).then(|| Self {
            sites,
            clusters,
            shadow: Shadow::new(Rules {
                threads: subject.shape.threads(),
                blocks: clusters.size(),
                clusters: clusters.count(),
                lockstep: options.lockstep_warps,
                orders_clusters: has_others && sites.orders_grid || excuses_finished_reads,
                excuses_finished_reads,
                variable_bounds,
                ..sites.rules.clone()
            }),
            allocations,
            shown: match sites.has_flags || excuses_finished_reads {
                true => Shown::Flags,
                false => Shown::Barriers,
            },
            flags: pointees.flags(sites),
            relays,
        })
    }
}
