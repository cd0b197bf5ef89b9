//! What this process has found, and when that is written down.
//!
//! The journal is written when something new is found, and not for each launch.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::{Error, Status};
use grace_journal::{Entry, Journal};
use grace_process::image::Unit;
use grace_report::{Launches, Report, Severity, Stats};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct JournalWriter {
    pub entry: Entry,
    folder: PathBuf,
    journal: Option<Journal>,
    /// Whether the journal says that launches are under way.
    is_open: bool,
    /// Where each kernel's count is in the report.
    kernels: FxHashMap<String, usize>,
    kept_ptx: FxHashSet<String>,
}

/// Grows whenever a report says something new.
fn substance(report: &Report) -> usize {
    let weight =
        |f: &grace_report::Finding| 1 + f.scopes.len() + usize::from(f.severity == Severity::Error);
    report.findings.iter().map(weight).sum::<usize>()
        + (report.findings.iter().flat_map(|f| &f.origin))
            .map(|o| o.other_tests.len())
            .sum::<usize>()
        + report.unchecked.len()
        + report.traced.len()
        + report.warnings.len()
}

/// Makes a journal in the shared folder, or in a scope's, which may be new.
fn create(folder: &Path) -> std::io::Result<Journal> {
    if folder != super::folder() && super::folder().exists() {
        std::fs::create_dir_all(folder)?;
    }
    Journal::create(folder)
}

impl JournalWriter {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            ..Self::default()
        }
    }

    pub fn open(&mut self, has_settings: bool) -> Status {
        if self.is_open {
            return Ok(());
        }
        if self.journal.is_none() && has_settings {
            self.journal = create(&self.folder).ok();
            self.entry.pid = std::process::id();
            self.entry.program = program();
        }
        self.entry.is_closed = false;
        self.is_open = self.write();
        Error::OPERATING_SYSTEM.unless(self.is_open)
    }

    /// A write that fails leaves the journal open, so what it held is not silently lost.
    fn write(&self) -> bool {
        (self.journal.as_ref()).is_some_and(|journal| journal.write(&self.entry).is_ok())
    }

    pub fn count(&mut self, kernel: &str, stats: Stats) {
        let report = &mut self.entry.report;
        report.stats.sites += stats.sites;
        report.stats.sites_instrumented += stats.sites_instrumented;
        if let Some(&index) = self.kernels.get(kernel) {
            report.kernels[index].count += 1;
            if let Some(journal) = &mut self.journal {
                journal.count(index, report.kernels[index].count);
            }
            return;
        }
        self.kernels.insert(kernel.into(), report.kernels.len());
        report.kernels.push(Launches {
            kernel: kernel.into(),
            count: 1,
        });
        self.write();
    }

    pub fn add(&mut self, report: Report, unit: Option<&Arc<Unit>>) {
        if let Some((unit, journal)) = unit.zip(self.journal.as_ref())
            && names_file(&report, &unit.name)
            && self.kept_ptx.insert(unit.name.clone())
        {
            // The report then lacks a listing, and no more.
            let _ = journal.keep_ptx(&unit.name, &unit.text);
        }
        if self.entry.report.findings.is_empty() && !report.findings.is_empty() {
            self.entry.ctest = crate::origin::ctest_child();
        }
        let before = substance(&self.entry.report);
        self.entry.report.merge(report);
        if substance(&self.entry.report) != before {
            self.write();
        }
    }

    pub fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.entry.is_closed = true;
            self.write();
        }
    }
}

fn names_file(report: &Report, file: &str) -> bool {
    let accesses = report.findings.iter().flat_map(|finding| &finding.accesses);
    let unchecked = report.unchecked.iter().flat_map(|unchecked| &unchecked.at);
    (accesses.map(|access| &access.at).chain(unchecked)).any(|at| at.file == file)
}

fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Records the first thing that a forked child has to say, in a journal of its own.
pub fn write_alone(report: Report) {
    static IS_WRITTEN: AtomicBool = AtomicBool::new(false);
    let entry = Entry {
        is_closed: true,
        report,
        ..Entry::default()
    };
    let mut folders = super::journals::inherited_scopes();
    folders.push(super::folder().into());
    let write = || (folders.iter()).try_for_each(|folder| create(folder)?.write(&entry));
    if !IS_WRITTEN.load(Relaxed) && write().is_ok() {
        IS_WRITTEN.store(true, Relaxed);
    }
}
