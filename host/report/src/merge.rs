//! Puts the reports of several launches together.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use crate::{Finding, FindingIndex, Launches, Report, Stats};

impl Report {
    /// How many launches the report covers.
    pub fn launches(&self) -> u64 {
        let counts = self.kernels.iter().map(|launches| launches.count);
        counts.fold(0, u64::saturating_add)
    }

    /// Adds `other`. A finding that both have is kept once, with the gravest and then the earliest
    /// witness, so the report grows with what is found and not with the number of launches.
    pub fn merge(&mut self, other: Self) {
        self.merge_all([other]);
    }

    /// [Merges](Self::merge) each of `others`, in time that is linear in the size of them all.
    pub fn merge_all(&mut self, others: impl IntoIterator<Item = Self>) {
        let mut findings = Merger::default();
        let (mut kernels, mut unchecked, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for other in others {
            if self.backend.is_empty() {
                self.backend = other.backend;
            }
            self.device = self.device.take().or(other.device);
            self.allows_no_launch |= other.allows_no_launch;
            self.arch = join(self.arch.take(), other.arch);
            add_new(&mut self.checked, other.checked);
            for finding in other.findings {
                findings.add(&mut self.findings, finding);
            }
            add_new(&mut self.without_ptx, other.without_ptx);
            add_new(&mut self.traced, other.traced);
            kernels.extend(other.kernels);
            unchecked.extend(other.unchecked);
            warnings.extend(other.warnings);
            self.stats = self.stats.plus(other.stats);
        }
        self.drop_racing_reads();
        add_launches(&mut self.kernels, kernels);
        add_new(&mut self.unchecked, unchecked);
        add_new(&mut self.warnings, warnings);
    }
}

/// Adds findings to a list. Only the kernels that they are of are indexed, since a program merges a
/// small report after each launch.
#[derive(Default)]
struct Merger {
    index: FindingIndex,
    /// For each kernel that has not been indexed, the positions of the findings that the list had.
    waiting: Option<HashMap<String, Vec<usize>>>,
}

impl Merger {
    fn add(&mut self, list: &mut Vec<Finding>, finding: Finding) {
        let waiting = self.waiting.get_or_insert_with(|| by_kernel(list));
        for position in waiting.remove(&finding.kernel).unwrap_or_default() {
            self.index.find_or_note(list, &list[position], position);
        }
        match self.index.find_or_note(list, &finding, list.len()) {
            Some(known) => list[known].absorb(finding),
            None => list.push(finding),
        }
    }
}

fn by_kernel(findings: &[Finding]) -> HashMap<String, Vec<usize>> {
    let (mut positions, mut start) = (HashMap::<String, Vec<usize>>::new(), 0);
    for run in findings.chunk_by(|a, b| a.kernel == b.kernel) {
        let known = positions.entry(run[0].kernel.clone()).or_default();
        known.extend(start..start + run.len());
        start += run.len();
    }
    positions
}

/// The architectures of both, each once.
fn join(ours: Option<String>, theirs: Option<String>) -> Option<String> {
    let names = ours.iter().chain(&theirs).flat_map(|list| list.split(','));
    let names: BTreeSet<&str> = names.collect();
    (!names.is_empty()).then(|| Vec::from_iter(names).join(","))
}

fn add_launches(known: &mut Vec<Launches>, more: Vec<Launches>) {
    if more.is_empty() {
        return;
    }
    let names = known.iter().map(|launches| launches.kernel.clone());
    let mut positions: HashMap<String, usize> = names.zip(0..).collect();
    for launches in more {
        let position = positions.entry(launches.kernel.clone());
        let position = *position.or_insert(known.len());
        match known.get_mut(position) {
            Some(same) => same.count = same.count.saturating_add(launches.count),
            None => known.push(launches),
        }
    }
}

fn add_new<T: Clone + Eq + Hash>(known: &mut Vec<T>, more: Vec<T>) {
    if more.is_empty() {
        return;
    }
    let mut seen: HashSet<&T> = known.iter().collect();
    let new = more.iter().filter(|item| seen.insert(item));
    let new: Vec<T> = new.cloned().collect();
    known.extend(new);
}

impl Finding {
    fn absorb(&mut self, mut other: Self) {
        // An error sorts before a note.
        if other.severity < self.severity {
            std::mem::swap(self, &mut other);
        }
        // A finding that the default schedule shows needs no flags.
        if other.severity == self.severity && other.replay.is_none() {
            self.replay = None;
        }
        // A test in which it is only a note does not share the blame for an error.
        match (&mut self.origin, other.origin) {
            (Some(ours), Some(theirs)) if other.severity == self.severity => ours.absorb(theirs),
            (ours @ None, theirs) if other.severity == self.severity => *ours = theirs,
            _ => {}
        }
        self.launches = self.launches.saturating_add(other.launches);
        add_new(&mut self.scopes, other.scopes);
        self.scopes.sort_unstable();
    }
}

impl Stats {
    fn plus(self, other: Self) -> Self {
        let sum = |field: fn(Self) -> u64| field(self).saturating_add(field(other));
        Self {
            sites: sum(|stats| stats.sites),
            sites_instrumented: sum(|stats| stats.sites_instrumented),
            thread_instructions: sum(|stats| stats.thread_instructions),
            bytes_copied_back: sum(|stats| stats.bytes_copied_back),
        }
    }
}
