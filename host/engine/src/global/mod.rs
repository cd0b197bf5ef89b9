//! Prepares the check of global memory for a launch on the emulator.
//!
//! Most buffers need no shadow: the launch only reads them, or only updates them with atomics that
//! cannot race. Which those are is worked out from where each address comes from, and every access
//! is held against the answer as it is made.

mod origins;
mod sites;
mod watch;

use std::ops::Range;

use grace_check::global::{Rules, Shadow, Site};
use grace_emulate::{Program, Region, Shown, region_of};
use grace_ir::Scope;
use grace_report::Check;

use crate::Options;
use crate::clusters::Clusters;
use crate::subject::Subject;
use origins::{Origin, Source};
pub(crate) use sites::{GlobalSite, GlobalSites};

/// The check of one launch.
pub(crate) struct GlobalCheck<'a> {
    sites: &'a GlobalSites,
    clusters: Clusters,
    shadow: Shadow,
    /// What is done to each allocation that the arguments or the variables point into.
    named: Vec<(Range<u64>, Use)>,
    /// What is done to all other memory.
    others: Use,
    /// Whether order that passes through other blocks must be handed to the check of shared memory.
    relays: bool,
}

/// What the sites that are expected to reach an allocation do there.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Nothing,
    /// None of them can race with another, and this is one of them.
    Like(Site),
    Checked,
}

impl Use {
    fn add(&mut self, site: &Site) {
        *self = match *self {
            Self::Nothing if is_quiet_beside(site, site) => Self::Like(*site),
            Self::Like(like) if like.writes && is_quiet_beside(site, &like) => Self::Like(like),
            Self::Like(like) if site.writes && is_quiet_beside(&like, site) => Self::Like(*site),
            Self::Like(like) if !like.writes && !site.writes => Self::Like(Site {
                atomic: like.atomic.filter(|_| like.atomic == site.atomic),
                ..like
            }),
            Self::Nothing | Self::Like(_) | Self::Checked => Self::Checked,
        };
    }
}

/// Whether both only read, or both are atomics of one size for the whole device.
fn is_quiet_beside(site: &Site, like: &Site) -> bool {
    let size = |site: &Site| {
        let atomic = site.atomic.filter(|atomic| atomic.scope >= Scope::Device);
        atomic.map(|atomic| atomic.bytes)
    };
    match size(like).filter(|_| like.writes) {
        Some(bytes) => size(site) == Some(bytes),
        None => !site.writes && !like.writes,
    }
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
        let orders_clusters = sites.orders_grid && clusters.count() > 1;
        let mut check = Self {
            sites,
            clusters,
            shadow: Shadow::new(Rules {
                threads: subject.shape.threads(),
                blocks: clusters.size(),
                clusters: clusters.count(),
                lockstep: options.lockstep_warps,
                orders_clusters,
                variable_bounds,
                ..sites.rules.clone()
            }),
            named: Vec::new(),
            others: Use::Checked,
            relays: orders_clusters && subject.method.traces,
        };
        if subject.class.plan.is_some() {
            check.sort_allocations(program, params);
        }
        (check.relays || sites.writes).then_some(check)
    }

    fn sort_allocations(&mut self, program: &Program, params: &[Vec<u8>]) {
        let allocation = |source: &Source| {
            let address = match source {
                &Source::Word(param, byte) => {
                    u64::from_le_bytes(*params.get(param)?.get(byte..)?.first_chunk()?)
                }
                Source::Variable(name) => {
                    let mut variables = program.variables().iter();
                    variables.find(|v| v.name == *name)?.bytes.start
                }
            };
            match region_of(address) {
                Region::Allocation(addresses) => Some(addresses),
                // In a launch file the variables are not in an allocation.
                Region::Other if matches!(source, Source::Variable(_)) => {
                    Some(address >> 32 << 32..address | u64::from(u32::MAX))
                }
                Region::Heap(_) | Region::Other => None,
            }
        };
        let allocations = Vec::from_iter(self.sites.sources.iter().map(allocation));
        let reached = |origin: Origin| origin.sources().filter_map(|at| allocations[at].as_ref());
        let is_anywhere = |origin: Origin| {
            origin.is_unknown() || !origin.is_elsewhere() && reached(origin).next().is_none()
        };
        self.others = Use::Nothing;
        for (_, site) in self
            .sites
            .uses
            .iter()
            .filter(|(origin, _)| is_anywhere(*origin))
        {
            self.others.add(site);
        }
        for (origin, site) in &self.sites.uses {
            for addresses in reached(*origin) {
                let index = self.named.iter().position(|(other, _)| other == addresses);
                let index = index.unwrap_or_else(|| {
                    self.named.push((addresses.clone(), self.others));
                    self.named.len() - 1
                });
                self.named[index].1.add(site);
            }
        }
    }

    fn use_at(&self, address: u64) -> Use {
        let mut named = self.named.iter();
        let found = named.find(|(addresses, _)| addresses.contains(&address));
        found.map_or(self.others, |&(_, usage)| usage)
    }

    /// What the emulator is to show it.
    pub fn shown(&self) -> Shown {
        match self.sites.has_flags {
            true => Shown::Flags,
            false => Shown::Barriers,
        }
    }
}
