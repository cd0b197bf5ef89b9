//! Lets users accept findings that they know of, by a suppression file or a baseline.
//!
//! Invariant: accepting turns an error into a note and does nothing else. What was not checked
//! stays in the report, so `incomplete` is never hidden.

mod baseline;
mod entry;
mod suppressions;

pub use baseline::Baseline;
pub use suppressions::Suppressions;

use crate::{Report, Severity, Unchecked};

/// Why a suppression file or a baseline cannot be used: `FILE:LINE: cause`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FileError(String);

impl Report {
    /// Makes the finding at `index` a note, if it is an error.
    fn accept(&mut self, index: usize, reason: &str) {
        let finding = &mut self.findings[index];
        if finding.severity == Severity::Note {
            return;
        }
        finding.severity = Severity::Note;
        finding.suppressed = Some(reason.into());
        if finding.kind.is_race() {
            return;
        }
        let unchecked = Unchecked {
            kernel: finding.kernel.clone(),
            reason: "the kernel did not run as written, so not all of it was checked".into(),
            at: None,
        };
        if !self.unchecked.contains(&unchecked) {
            self.unchecked.push(unchecked);
        }
    }
}
