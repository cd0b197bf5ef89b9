//! Puts the reports of several launches together.

use crate::{Finding, Report, Stats};

impl Report {
    /// How many launches the report covers.
    pub fn launches(&self) -> u64 {
        let counts = self.kernels.iter().map(|launches| launches.count);
        counts.fold(0, u64::saturating_add)
    }

    /// Adds `other`. A finding that both have is kept once, with the gravest and then the earliest
    /// witness, so the report grows with what is found and not with the number of launches.
    pub fn merge(&mut self, other: Self) {
        if self.backend.is_empty() {
            self.backend = other.backend;
        }
        self.device = self.device.take().or(other.device);
        // The newest is kept, and `sm_100` is newer than `sm_90`.
        let architectures = self.arch.take().into_iter().chain(other.arch);
        self.arch = architectures.max_by_key(|name| (name.len(), name.clone()));
        add_new(&mut self.checked, other.checked);
        for launches in other.kernels {
            match self
                .kernels
                .iter_mut()
                .find(|l| l.kernel == launches.kernel)
            {
                Some(known) => known.count = known.count.saturating_add(launches.count),
                None => self.kernels.push(launches),
            }
        }
        for finding in other.findings {
            match self.findings.iter_mut().find(|f| f.is_same(&finding)) {
                Some(known) => known.absorb(finding),
                None => self.findings.push(finding),
            }
        }
        add_new(&mut self.unchecked, other.unchecked);
        add_new(&mut self.warnings, other.warnings);
        self.stats = self.stats.plus(other.stats);
    }
}

fn add_new<T: PartialEq>(known: &mut Vec<T>, more: Vec<T>) {
    for item in more {
        if !known.contains(&item) {
            known.push(item);
        }
    }
}

impl Finding {
    /// The files and lines of the witness, sorted and without repeats.
    pub fn lines(&self) -> Vec<(&str, u32)> {
        let places = self.accesses.iter().map(|access| &access.at);
        let mut lines: Vec<_> = places.map(|at| (at.file.as_str(), at.line)).collect();
        lines.sort_unstable();
        lines.dedup();
        lines
    }

    /// Whether both have one kernel, one kind and the same lines.
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind && self.kernel == other.kernel && self.lines() == other.lines()
    }

    fn absorb(&mut self, mut other: Self) {
        // An error sorts before a note.
        if other.severity < self.severity {
            std::mem::swap(self, &mut other);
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
