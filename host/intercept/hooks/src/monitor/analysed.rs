//! Puts what the engine finds in a program's kernel in the journal.

use std::sync::{Arc, LazyLock};

use grace_engine::{Evidence, Subject, TensorMaps, Trials};
use grace_process::image::Unit;

/// Every tensor map that the program has encoded.
pub static TENSOR_MAPS: LazyLock<TensorMaps> = LazyLock::new(TensorMaps::default);

/// A class of launches, with the PTX that its kernel came from.
pub struct Analysed {
    pub(crate) unit: Arc<Unit>,
    /// Its analysis.
    pub subject: Arc<Subject>,
}

impl Analysed {
    /// `subject` is that of a kernel of `unit`.
    pub fn new(unit: &Arc<Unit>, subject: &Arc<Subject>) -> Arc<Self> {
        Arc::new(Self {
            unit: unit.clone(),
            subject: subject.clone(),
        })
    }

    /// Records what a device has sent. It sends a pattern only once, so launches are not counted.
    pub(crate) fn record(&self, evidence: &Evidence) {
        self.record_run(evidence, &Trials::default(), 0);
    }

    /// Records what a run and its trials showed, as seen in that many launches; 0 if that is not
    /// known.
    pub fn record_run(&self, evidence: &Evidence, trials: &Trials, launches: u64) {
        let monitor = super::get();
        let mut report = self.subject.report(evidence, trials, &monitor.options);
        for finding in &mut report.findings {
            finding.launches = launches;
        }
        monitor.add(report, Some(&self.unit));
    }
}
