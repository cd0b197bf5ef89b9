//! What is known of the values in shared memory, for addresses that are loaded from there.
//!
//! Bytes are known once every thread has certainly passed a barrier after some thread certainly
//! stored to them, with no race. A load may use that only if nothing writes its bytes in its own
//! epoch, which is checked when the epoch has run.

use std::ops::Range as Bytes;

use super::Explorer;
use crate::SiteId;
use crate::prove::access::{AccessId, Log, Reach, overlap, runs};
use crate::prove::domain::{Merge, Origin, Range, ValueId};

/// The most regions that are known at once.
const MAX_REGIONS: usize = 64;

/// Consecutive numbers of one width, each of which is in a range.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Region {
    bytes: Bytes<u32>,
    value: Range,
}

/// The regions that are known, in order. They do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Contents(Vec<Region>);

/// The loads and stores of one epoch whose values are followed.
#[derive(Default)]
pub struct Traffic {
    /// Loads that took their bytes to be unchanged since the barrier.
    pub trusting: Vec<AccessId>,
    /// Each execution of a write, with the value that it stores if that is followed. Executions
    /// that look alike share an id, so what one of them stores says nothing of the others.
    pub stores: Vec<(AccessId, Option<ValueId>)>,
}

impl Contents {
    fn same_region(&self, like: &Region) -> Option<Range> {
        let is_same = |r: &&Region| r.bytes == like.bytes && r.value.bits == like.value.bits;
        Some(self.0.iter().find(is_same)?.value)
    }

    /// What holds in either.
    pub fn merge(&self, other: &Self, merge: Merge) -> Self {
        let common = self.0.iter().filter_map(|region| {
            let value = merge.ranges(region.value, other.same_region(region)?);
            let bytes = region.bytes.clone();
            Some(Region { bytes, value })
        });
        Self(common.collect())
    }

    /// Whether all that is known here is known in `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let holds = |r: &Region| other.same_region(r).is_some_and(|new| r.value.covers(new));
        self.0.iter().all(holds)
    }

    /// A range that holds each number of `bits` bits in `bytes`.
    fn read(&self, bytes: &Bytes<u32>, bits: u8) -> Option<Range> {
        let (mut next, mut value) = (bytes.start, None);
        for region in self.0.iter().filter(|region| overlap(&region.bytes, bytes)) {
            if region.bytes.start > next || region.value.bits != bits {
                return None;
            }
            next = region.bytes.end;
            value = Some(value.map_or(region.value, |value| region.value.join(value)));
        }
        value.filter(|_| next >= bytes.end)
    }

    /// Notes a store that happens.
    fn overwrite(&mut self, bytes: Bytes<u32>, value: Range) {
        let surrounds = |r: &Region| r.bytes.start <= bytes.start && bytes.end <= r.bytes.end;
        if self.0.iter().any(|r| surrounds(r) && r.bytes != bytes) {
            return;
        }
        self.0.retain(|region| !overlap(&region.bytes, &bytes));
        if self.0.len() < MAX_REGIONS {
            let index = self.0.partition_point(|r| r.bytes.start < bytes.start);
            self.0.insert(index, Region { bytes, value });
        }
    }

    /// Notes a write that may happen to any of `bytes`.
    fn weaken(&mut self, bytes: &Bytes<u32>, value: Option<Range>) {
        self.0.retain_mut(|region| match value {
            _ if !overlap(&region.bytes, bytes) => true,
            Some(value) if value.bits == region.value.bits => {
                region.value = region.value.join(value);
                true
            }
            _ => false,
        });
    }
}

impl Explorer<'_> {
    /// What a load finds if its bytes have not changed since the barrier, where that says anything:
    /// a range, and whether all threads read one address.
    pub(super) fn read_shared(
        &mut self,
        contents: &Contents,
        load: AccessId,
        bits: u8,
    ) -> Option<(Range, bool)> {
        let (access, footprint) = self.accesses.get(load);
        if !self.subject.through_shared
            || !footprint.is_safe
            || self.distrusted.contains(&access.site)
        {
            return None;
        }
        let address = self.values.hull(access.address, &access.threads);
        let known = contents.read(&footprint.bytes, bits);
        let is_shared = matches!(address.origin, Origin::Shared { .. });
        (is_shared && (known.is_some() || address.is_exact()))
            .then(|| (known.unwrap_or(Range::unknown(bits)), address.is_exact()))
    }

    /// The sites of trusting loads whose bytes the epoch may write.
    pub(super) fn misled(&mut self, traffic: &Traffic, log: &Log) -> Vec<SiteId> {
        self.values.work += (traffic.trusting.len() * log.accesses.len()) as u64;
        let sites = &self.subject.kernel.sites;
        let all = log.accesses.iter().map(|&id| self.accesses.get(id));
        let writes = all.filter(|(access, _)| sites[access.site.index()].writes);
        let loads = traffic.trusting.iter().map(|&id| self.accesses.get(id));
        let misled =
            loads.filter(|(_, own)| writes.clone().any(|w| overlap(&w.1.bytes, &own.bytes)));
        misled.map(|(access, _)| access.site).collect()
    }

    /// The contents after an epoch. If it `is_certain`, each thread made each of its accesses.
    pub(super) fn write_shared(
        &mut self,
        mut contents: Contents,
        traffic: &Traffic,
        log: &Log,
        is_certain: bool,
    ) -> Contents {
        let mut weak = Vec::new();
        for &id in &log.accesses {
            let (access, footprint) = self.accesses.get(id);
            let site = &self.subject.kernel.sites[access.site.index()];
            if !site.writes {
                continue;
            }
            self.values.work += (MAX_REGIONS + traffic.stores.len()) as u64;
            let stored = traffic.stores.iter().filter(|store| store.0 == id);
            let value = stored.map(|store| Some(self.values.hull(store.1?, &access.threads)));
            let is_race_free = self.findings.sites[access.site.index()].conflict.is_none();
            let value = value.reduce(|a, b| Some(a?.join(b?))).flatten();
            let value = value.filter(|value| is_race_free && value.origin == Origin::Number);
            if let Some(value) = value
                && is_certain
                && footprint.is_safe
                && footprint.is_exact
            {
                for bytes in self.bytes_of(id).into_iter().take(MAX_REGIONS) {
                    contents.overwrite(bytes, value);
                }
            }
            weak.push((&footprint.bytes, value));
        }
        for (bytes, value) in weak {
            contents.weaken(bytes, value);
        }
        contents
    }

    /// The runs of bytes that an access with known addresses touches.
    fn bytes_of(&self, id: AccessId) -> Vec<Bytes<u32>> {
        let (kernel, (access, _)) = (self.subject.kernel, self.accesses.get(id));
        let site = &kernel.sites[access.site.index()];
        let address = |thread| self.values[access.address].of(thread);
        let reach = |thread| Reach::new(kernel, site, address(thread), access.offset).starts;
        let starts = access.threads.iter().filter_map(reach);
        runs(starts.map(|at| at.first..at.first + site.size).collect())
    }
}
