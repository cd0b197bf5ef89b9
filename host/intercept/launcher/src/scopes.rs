//! Reports on a program that is still running: on some of its scopes, or on all of it so far.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use grace_journal::Settings;
use grace_report::{Report, Unchecked};

use crate::origin::Resolver;

/// What all the processes that share `folder` have found so far.
pub fn report_so_far(folder: &Path, settings: &Settings) -> Report {
    crate::gather::report(folder, settings, ExitStatus::default(), false)
}

/// What was found in these scopes. A process that is still running answers for the rest of its
/// launches later, so it does not make this report incomplete.
pub fn report_on_scopes(folder: &Path, scopes: &[PathBuf]) -> Report {
    let (mut report, mut resolver) = (Report::default(), Resolver::new(folder));
    let mut gaps = Vec::new();
    for scope in scopes.iter().filter(|scope| scope.exists()) {
        for entry in grace_journal::read_all(scope).unwrap_or_else(|error| vec![Err(error)]) {
            match entry {
                Ok(mut entry) => {
                    if !entry.is_closed && !Path::new(&format!("/proc/{}", entry.pid)).exists() {
                        gaps.push(format!(
                            "a process ({}) crashed or was killed, so only what it did until then \
                             was checked",
                            entry.program
                        ));
                    }
                    resolver.resolve(&mut entry);
                    report.merge(entry.report);
                }
                Err(error) => gaps.push(format!("what a process found was lost: {error:#}")),
            }
        }
    }
    report
        .unchecked
        .extend(gaps.into_iter().map(|reason| Unchecked {
            kernel: String::new(),
            reason,
            at: None,
        }));
    report.findings.sort_by_key(|finding| finding.severity);
    report
}
