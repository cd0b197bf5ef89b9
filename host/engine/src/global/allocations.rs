//! Sorts the allocations of a launch by what it does to them.
//!
//! Most buffers need no shadow: the launch only reads them, or only updates them with atomics that
//! cannot race. Which those are is worked out from where each address comes from, and every access
//! is held against the answer as it is made.

use std::ops::Range;

use grace_check::global::Site;
use grace_emulate::{Program, Region, region_of};
use grace_ir::Scope;

use super::GlobalSites;
use super::origins::{Origin, Source};

pub(super) struct Allocations {
    /// What is done to each allocation that the arguments or the variables point into.
    named: Vec<(Range<u64>, Use)>,
    /// What is done to all other memory.
    others: Use,
    /// Whether a plain read may reach memory that is written.
    pub is_in_place: bool,
}

/// What the sites that are expected to reach an allocation do there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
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
pub(super) fn is_quiet_beside(site: &Site, like: &Site) -> bool {
    let size = |site: &Site| {
        let atomic = site.atomic.filter(|atomic| atomic.scope >= Scope::Device);
        atomic.map(|atomic| atomic.bytes)
    };
    match size(like).filter(|_| like.writes) {
        Some(bytes) => size(site) == Some(bytes),
        None => !site.writes && !like.writes,
    }
}

/// The allocation that each of a kernel's [`Source`]s points into.
pub(super) struct Pointees(Vec<Option<Range<u64>>>);

impl Pointees {
    pub fn of(sites: &GlobalSites, program: &Program, params: &[Vec<u8>]) -> Self {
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
        Self(sites.sources.iter().map(allocation).collect())
    }

    fn reached(&self, origin: Origin) -> impl Iterator<Item = &Range<u64>> {
        origin.sources().filter_map(|at| self.0[at].as_ref())
    }

    fn is_anywhere(&self, origin: Origin) -> bool {
        origin.is_unknown() || !origin.is_elsewhere() && self.reached(origin).next().is_none()
    }

    /// The memory in which a thread may use what a volatile or atomic read finds.
    pub fn flags(&self, sites: &GlobalSites) -> Vec<Range<u64>> {
        let mut flags = Vec::new();
        for &(origin, _) in sites.uses.iter().filter(|(_, site)| site.observes) {
            flags.extend(self.is_anywhere(origin).then_some(0..u64::MAX));
            flags.extend(self.reached(origin).cloned());
        }
        flags
    }
}

impl Allocations {
    pub const ALL_CHECKED: Self = Self {
        named: Vec::new(),
        others: Use::Checked,
        is_in_place: true,
    };

    pub fn sorted(sites: &GlobalSites, pointees: &Pointees) -> Self {
        let (reached, is_anywhere) = (|it| pointees.reached(it), |it| pointees.is_anywhere(it));
        let mut others = Use::Nothing;
        for (_, site) in sites.uses.iter().filter(|(origin, _)| is_anywhere(*origin)) {
            others.add(site);
        }
        let mut named: Vec<(Range<u64>, Use)> = Vec::new();
        for (origin, site) in &sites.uses {
            for addresses in reached(*origin) {
                let index = named.iter().position(|(other, _)| other == addresses);
                let index = index.unwrap_or_else(|| {
                    named.push((addresses.clone(), others));
                    named.len() - 1
                });
                named[index].1.add(site);
            }
        }
        let is_checked = |addresses: &Range<u64>| {
            (named.iter()).any(|(other, usage)| other == addresses && *usage == Use::Checked)
        };
        let mut reads =
            (sites.uses.iter()).filter(|(_, site)| !site.writes && site.atomic.is_none());
        let is_in_place =
            reads.any(|&(origin, _)| is_anywhere(origin) || reached(origin).any(is_checked));
        Self {
            named,
            others,
            is_in_place,
        }
    }

    pub fn use_at(&self, address: u64) -> Use {
        let mut named = self.named.iter();
        let found = named.find(|(addresses, _)| addresses.contains(&address));
        found.map_or(self.others, |&(_, usage)| usage)
    }
}
