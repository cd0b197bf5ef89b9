//! `grace-rs report`: merges stored JSON reports, and writes them in any form.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use grace_launch::read_text;
use grace_report::{Report, Sources};
use serde::Deserialize;

use crate::reporter::{ReportArgs, Reporter, Stream};

const AFTER_HELP: &str = "\
Examples:
  grace-rs report scan.json sort.json
  grace-rs report reports/*.json --baseline baseline.json --format sarif -o grace.sarif

The exit code is that of the merged verdict, as for `run`.";

/// The arguments of `report`.
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct StoredArgs {
    /// Reports that `run --format json` wrote
    #[arg(required = true, value_name = "REPORT")]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    report: ReportArgs,
}

/// Where the run found each source file.
#[derive(Deserialize)]
struct Located {
    #[serde(default)]
    sources: HashMap<String, String>,
}

/// Source files, by their paths from the working directory.
struct OnDisk<'a> {
    first_report: &'a Path,
}

/// Merges the reports, and gives the verdict's exit code.
pub fn run(args: &StoredArgs) -> Result<ExitCode> {
    let mut merged = Report::default();
    // Each is merged before the next is read, so that what they share is held once.
    let mut failure = None;
    let reports = args.reports.iter().map(|path| read(path));
    merged.merge_all(reports.map_while(|report| report.map_err(|e| failure = Some(e)).ok()));
    failure.map_or(Ok(()), Err)?;
    let sources = merged.files().into_iter().map(PathBuf::from);
    let mut inputs = args.reports.clone();
    inputs.extend(sources.filter(|path| path.exists()));
    let reporter = Reporter::open(&args.report, &inputs, Stream::Stdout)?;
    let first_report = &args.reports[0];
    let report = reporter.finish(merged, &OnDisk { first_report })?;
    Ok(report.verdict().exit_code().into())
}

/// Reads a report, and names its files by their paths, since two kernels may each have a `kernel.cu`.
fn read(path: &Path) -> Result<Report> {
    let text = read_text(path)?;
    let name = || path.display().to_string();
    let mut report = Report::from_json(&text).with_context(name)?;
    let Located { sources } = serde_json::from_str(&text).with_context(name)?;
    for at in report.positions_mut() {
        if let Some(found) = sources.get(&at.file) {
            at.file.clone_from(found);
        }
    }
    Ok(report)
}

impl Sources for OnDisk<'_> {
    fn text(&self, file: &str) -> Option<String> {
        match self.locate(file) {
            Some(path) => read_text(&path).ok(),
            None => grace_examples::source(file).map(Into::into),
        }
    }

    fn is_ptx(&self, file: &str) -> bool {
        let extension = Path::new(file).extension();
        extension.is_some_and(|extension| extension.eq_ignore_ascii_case("ptx"))
    }

    fn locate(&self, file: &str) -> Option<PathBuf> {
        let path = Path::new(file).canonicalize().ok();
        path.filter(|path| path.is_file())
    }

    fn remedy(&self) -> &'static str {
        "run this in the folder where the report was made"
    }

    fn subject(&self) -> Option<PathBuf> {
        self.first_report.canonicalize().ok()
    }
}
