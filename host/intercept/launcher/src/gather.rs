//! Makes one report of the journals, with everything that may have gone unchecked.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use grace_journal::Settings;
use grace_report::{Report, Unchecked};

use crate::origin::Resolver;

/// `is_cut_short` says that a process that was to be checked is still running.
pub fn report(
    folder: &Path,
    settings: &Settings,
    status: ExitStatus,
    is_cut_short: bool,
) -> Report {
    let (mut report, mut gaps, mut left_out) = (Report::default(), Vec::new(), 0);
    let entries = grace_journal::read_all(folder).unwrap_or_else(|error| vec![Err(error)]);
    let (mut reports, mut open) = (Vec::new(), Vec::new());
    let mut resolver = Resolver::new(folder);
    for entry in entries {
        match entry {
            Ok(mut entry) => {
                resolver.resolve(&mut entry);
                reports.push(entry.report);
                left_out += entry.left_out;
                open.extend((!entry.is_closed).then_some(entry.program));
            }
            Err(error) => gaps.push(format!("what a process found was lost: {error:#}")),
        }
    }
    report.merge_all(reports);
    report.allows_no_launch = settings.allows_no_launch;
    if let Some(signal) = status.signal() {
        gaps.push(format!(
            "the program was ended by signal {signal}, so only what it did until then was checked"
        ));
    } else {
        gaps.extend(open.iter().map(|program| {
            format!(
                "a process ({program}) crashed, was killed or replaced, ended in a signal handler \
                 or during a launch, or is still running, so only what it did until then was checked"
            )
        }));
    }
    if is_cut_short {
        gaps.push(
            "a process outlives the program, and what it launches from now on is not reported; \
             make the program wait for it"
                .into(),
        );
    }
    let launches = |count| format!("{count} launch{}", if count == 1 { "" } else { "es" });
    match (report.kernels.is_empty(), left_out) {
        (true, 0) if report.unchecked.is_empty() && !report.allows_no_launch => gaps.push(
            "no kernel launch was seen; if the program makes one, see that it and its children \
             keep LD_PRELOAD and LD_LIBRARY_PATH, and are not setuid or in a container; if it \
             need not, add --require-cuda-init no"
                .into(),
        ),
        (_, 0) => {}
        (true, _) => gaps.push(format!(
            "the filters leave out all of {}",
            launches(left_out)
        )),
        (false, _) => {
            (report.warnings).push(format!("the filters leave out {}", launches(left_out)))
        }
    }
    let about_the_run = |reason| Unchecked {
        kernel: String::new(),
        reason,
        at: None,
    };
    report.merge(Report {
        unchecked: gaps.into_iter().map(about_the_run).collect(),
        ..Report::default()
    });
    report.findings.sort_by_key(|finding| finding.severity);
    report
}
