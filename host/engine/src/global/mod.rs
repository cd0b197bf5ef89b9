//! Prepares the check of global memory for a launch on the emulator.

mod allocations;
mod origins;
mod sites;
mod watch;

use grace_check::global::{Rules, Shadow};
use grace_emulate::{Program, Shown};
use grace_report::Check;

use crate::Options;
use crate::clusters::Clusters;
use crate::subject::Subject;
use allocations::Allocations;
pub(crate) use sites::{GlobalSite, GlobalSites};

/// The check of one launch.
pub(crate) struct GlobalCheck<'a> {
    sites: &'a GlobalSites,
    clusters: Clusters,
    shadow: Shadow,
    allocations: Allocations,
    /// What the emulator is to show it.
    pub shown: Shown,
    /// Whether order that passes through other blocks must be handed to the check of shared memory.
    relays: bool,
}

impl<'a> GlobalCheck<'a> {
    /// `None` if it is not asked for, or has nothing to do.
    pub fn new(
        subject: &'a Subject,
        program: &Program,
        params: &[Vec<u8>],
        options: &Options,
    ) -> Option<Self> {
        if !options.checks.contains(&Check::Global) || !subject.is_checkable() {
            return None;
        }
        let sites = (subject.global).get_or_init(|| GlobalSites::of(subject, program));
        let clusters = Clusters::of(subject);
        let variables = program.variables().iter();
        let mut variable_bounds = Vec::from_iter(variables.clone().map(|v| v.bytes.start));
        variable_bounds.extend(variables.map(|variable| variable.bytes.end));
        variable_bounds.sort_unstable();
        variable_bounds.dedup();
        let allocations = match subject.class.plan {
            Some(_) => Allocations::sorted(sites, program, params),
            None => Allocations::ALL_CHECKED,
        };
        let has_others = clusters.count() > 1;
        let loads_flags =
            (sites.uses.iter()).any(|(_, site)| site.atomic.is_some() && !site.writes);
        let excuses_finished_reads = has_others && loads_flags && allocations.is_in_place;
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
            relays,
        })
    }
}
