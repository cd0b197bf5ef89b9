//! Puts what the engine finds in a program's kernel in the journal.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use grace_engine::{Evidence, Subject, TensorMaps, Trials};
use grace_process::image::Unit;
use grace_report::{Finding, Origin, Report, Severity};

use crate::origin::{InFlight, LaunchOrigin};

/// Every tensor map that the program has encoded.
pub static TENSOR_MAPS: LazyLock<TensorMaps> = LazyLock::new(TensorMaps::default);

/// A class of launches, with the PTX that its kernel came from.
pub struct Analysed {
    pub(crate) unit: Arc<Unit>,
    /// Its analysis.
    pub subject: Arc<Subject>,
    /// Whether one of them has raced.
    pub(crate) has_raced: AtomicBool,
    /// Whether a GPU's first launch of them, and its first after a race, have been saved for a fix.
    pub(crate) is_saved: [AtomicBool; 2],
}

impl Analysed {
    /// `subject` is that of a kernel of `unit`.
    pub fn new(unit: &Arc<Unit>, subject: &Arc<Subject>) -> Arc<Self> {
        Arc::new(Self {
            unit: unit.clone(),
            subject: subject.clone(),
            has_raced: AtomicBool::new(false),
            is_saved: Default::default(),
        })
    }

    /// Records what a device has sent. It sends a pattern only once, so launches are not counted.
    ///
    /// A thread that drains tables repeats all that it has found as it ends, which may be long after
    /// the launches of `senders` have. `may_repeat` says that this is such a thread's.
    pub(crate) fn record(&self, evidence: &Evidence, senders: &InFlight, may_repeat: bool) {
        let monitor = super::get();
        let mut report = (self.subject).report(evidence, &Trials::default(), &monitor.options);
        self.mark(&mut report, 0, |findings| senders.attribute(findings));
        let is_late = || may_repeat && senders.newest().is_none();
        monitor.add_unless_late(report, Some(&self.unit), is_late);
    }

    /// Records that a launch repeats one in which these were found.
    pub(crate) fn record_again(&self, findings: Vec<Finding>, origin: &LaunchOrigin) {
        if !findings.is_empty() {
            let mut report = Report {
                findings,
                ..Report::default()
            };
            self.mark(&mut report, 0, |_| Some(origin.describe()));
            super::get().add(report, Some(&self.unit));
        }
    }

    /// Records what a run and its trials showed, as seen in that many launches; 0 if that is not
    /// known.
    pub fn record_run(
        &self,
        evidence: &Evidence,
        trials: &Trials,
        launches: u64,
        origin: &LaunchOrigin,
    ) {
        let monitor = super::get();
        let mut report = self.subject.report(evidence, trials, &monitor.options);
        self.mark(&mut report, launches, |_| Some(origin.describe()));
        monitor.add(report, Some(&self.unit));
    }

    /// Gives each finding its count of launches and its origin.
    fn mark(
        &self,
        report: &mut Report,
        launches: u64,
        origin: impl FnOnce(&[Finding]) -> Option<Origin>,
    ) {
        let origin = (!report.findings.is_empty()).then(|| origin(&report.findings));
        for finding in &mut report.findings {
            (finding.launches, finding.origin) = (launches, origin.clone().flatten());
            if finding.kind.is_race() && finding.severity == Severity::Error {
                self.has_raced.store(true, Relaxed);
            }
        }
    }
}
