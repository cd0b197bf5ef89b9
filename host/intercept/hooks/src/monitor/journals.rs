//! This process's main journal, and those of the scopes that it is in.

use std::path::PathBuf;
use std::sync::Arc;

use grace_cuda::Status;
use grace_journal::{SCOPES_VARIABLE, scope_folders};
use grace_process::image::Unit;
use grace_report::{Report, Severity, Stats, Unchecked};

use super::writer::JournalWriter;

/// Whatever is recorded goes to all of them.
pub struct Journals {
    pub main: JournalWriter,
    scopes: Vec<JournalWriter>,
    /// What holds of every launch of some kernels, and is said only once.
    lasting_gaps: Vec<Unchecked>,
    /// The launch that last showed a race that one of them lacked.
    new_race: Option<u64>,
}

/// The folders of the scopes that this process was started in.
pub fn inherited_scopes() -> Vec<PathBuf> {
    let list = std::env::var(SCOPES_VARIABLE).unwrap_or_default();
    scope_folders(super::folder(), &list)
}

impl Default for Journals {
    fn default() -> Self {
        Self {
            main: JournalWriter::new(super::folder().into()),
            scopes: Vec::from_iter(inherited_scopes().into_iter().map(JournalWriter::new)),
            lasting_gaps: Vec::new(),
            new_race: None,
        }
    }
}

impl Journals {
    fn all(&mut self) -> impl Iterator<Item = &mut JournalWriter> {
        std::iter::once(&mut self.main).chain(&mut self.scopes)
    }

    pub fn enter(&mut self, list: &str) {
        self.scopes.iter_mut().for_each(JournalWriter::close);
        let folders = scope_folders(super::folder(), list).into_iter();
        self.scopes = folders.map(JournalWriter::new).collect();
    }

    pub fn open(&mut self, has_settings: bool) -> Status {
        self.all().try_for_each(|writer| writer.open(has_settings))
    }

    pub fn keep_gap(&mut self, kernel: &str, reason: &str) {
        self.lasting_gaps.push(Unchecked {
            kernel: kernel.into(),
            reason: reason.into(),
            at: None,
        });
    }

    pub fn count(&mut self, kernel: &str, stats: Stats) {
        self.all().for_each(|writer| writer.count(kernel, stats));
        for gap in self.lasting_gaps.iter().filter(|gap| gap.kernel == kernel) {
            let report = Report {
                unchecked: vec![gap.clone()],
                ..Report::default()
            };
            (self.scopes.iter_mut()).for_each(|scope| scope.add(report.clone(), None));
        }
    }

    pub fn add(&mut self, report: Report, unit: Option<&Arc<Unit>>) {
        let origin = report.findings.iter().find_map(|f| f.origin.as_ref());
        let launch = origin.map(|origin| origin.launch);
        let before = launch.map(|_| self.races());
        (self.scopes.iter_mut()).for_each(|scope| scope.add(report.clone(), None));
        self.main.add(report, unit);
        if before.is_some_and(|before| before != self.races()) {
            self.new_race = launch;
        }
    }

    /// Each race counts once for each of its scopes, since a wider one needs a stronger barrier.
    fn races(&mut self) -> usize {
        let findings = self.all().flat_map(|writer| &writer.entry.report.findings);
        let races = findings.filter(|f| f.kind.is_race() && f.severity == Severity::Error);
        races.map(|race| race.scopes.len()).sum()
    }

    pub fn take_new_race(&mut self, launch: u64) -> bool {
        self.new_race.take_if(|new| *new == launch).is_some()
    }

    pub fn close(&mut self) {
        self.all().for_each(JournalWriter::close);
    }
}
