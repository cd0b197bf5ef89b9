//! Applies suppressions and a baseline to a report, and writes it in the form that was asked for.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use grace_launch::read_text;
use grace_report::{Baseline, Report, Sources, Suppressions, json};
use serde::Serialize;

use crate::output::{self, Output, OutputFile, Render};

/// The form of a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// For scripts
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// JUnit XML, for a CI's list of tests
    Junit,
    /// One page, with the source and a picture of each race
    Html,
}

/// How a report is judged and written.
#[derive(Args, Clone)]
#[command(next_help_heading = "Report")]
pub struct ReportArgs {
    /// The form of the report
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Write the report to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show N findings at most in a text report; 0 is all [default: 100 for a program, else all]
    #[arg(long, value_name = "N")]
    pub print_limit: Option<usize>,
    /// Accept the findings that the entries of this TOML file match; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Accept the findings recorded in FILE, so that only new ones fail
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Record this run's errors in the baseline first, and make the file if there is none
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
}

impl ReportArgs {
    /// The most findings that the text form shows. The other forms are always whole.
    pub fn print_limit(&self) -> usize {
        match self.print_limit {
            None | Some(0) => usize::MAX,
            Some(limit) => limit,
        }
    }

    /// Fails if there is a suppression file or a baseline, which `what` has no use for.
    pub fn refuse_acceptance(&self, what: &str) -> Result<()> {
        ensure!(
            self.suppressions.is_empty() && self.baseline.is_none(),
            "{what} takes no --suppressions and no --baseline"
        );
        Ok(())
    }
}

/// Where a report goes when no file is named.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    /// For a program, whose standard output is its own.
    Stderr,
}

/// Everything that a report needs, opened before the run so that no result is lost to a bad file.
pub struct Reporter {
    format: Format,
    /// None for standard error.
    output: Option<Output>,
    suppressions: Vec<Suppressions>,
    baseline: Option<Baseline>,
    /// The baseline's file, if it is to be updated.
    updated: Option<OutputFile>,
    /// Whether the baseline takes in the errors of this run.
    updates: bool,
    limit: usize,
}

/// A JSON report, with where its source files were found.
#[derive(Serialize)]
struct Located<'r> {
    #[serde(flatten)]
    report: &'r Report,
    sources: BTreeMap<&'r str, String>,
}

impl Reporter {
    /// Reads and opens the files that `args` name. None of `inputs` will be overwritten.
    pub fn open(args: &ReportArgs, inputs: &[PathBuf], stream: Stream) -> Result<Self> {
        let read = |path: &PathBuf| {
            let text = read_text(path).context("--suppressions")?;
            Ok(Suppressions::parse(&path.to_string_lossy(), &text)?)
        };
        let suppressions = args.suppressions.iter().map(read).collect::<Result<_>>()?;
        let path = args.baseline.as_deref();
        let baseline = path.map(|path| read_baseline(path, args.update_baseline));
        let baseline = baseline.transpose()?;

        let mut in_use = [inputs, &args.suppressions].concat();
        let updated = path.filter(|_| args.update_baseline);
        let updated = updated.map(|path| OutputFile::open(path, &in_use));
        let updated = updated.transpose()?;
        in_use.extend(args.baseline.clone());
        let output = (args.output.is_some() || stream == Stream::Stdout)
            .then(|| Output::open(args.output.as_deref(), &in_use));
        Ok(Self {
            format: args.format,
            output: output.transpose()?,
            suppressions,
            baseline,
            updates: updated.is_some(),
            updated,
            limit: args.print_limit(),
        })
    }

    /// The same for a part of a run, which is judged as the whole will be, and writes no file.
    #[cfg(checks_programs)]
    pub fn for_part(args: &ReportArgs) -> Result<Self> {
        let reading = ReportArgs {
            output: None,
            baseline: None,
            ..args.clone()
        };
        let path = args.baseline.as_deref();
        let baseline = path.map(|path| read_baseline(path, args.update_baseline));
        Ok(Self {
            baseline: baseline.transpose()?,
            updates: args.update_baseline,
            ..Self::open(&reading, &[], Stream::Stderr)?
        })
    }

    /// Whether the report draws racing epochs, which the engine must then record.
    pub fn wants_picture(&self) -> bool {
        self.format == Format::Html
    }

    /// Judges `report` and writes it. The exit code follows from the report that is returned.
    pub fn finish(mut self, mut report: Report, sources: &dyn Sources) -> Result<Report> {
        self.accept(&mut report, sources);
        self.write_report(&report, sources, Some(&report))?;
        Ok(report)
    }

    /// Makes notes of the errors that the suppressions and the baseline match.
    pub fn accept(&mut self, report: &mut Report, sources: &dyn Sources) {
        for suppressions in &self.suppressions {
            suppressions.apply(report);
        }
        if let Some(baseline) = &mut self.baseline {
            if self.updates {
                baseline.update(report, sources);
            }
            baseline.apply(report, sources);
        }
    }

    /// Writes `report` in the form that was asked for. `summed_up` is as for [`Self::write`].
    pub fn write_report(
        self,
        report: &Report,
        sources: &dyn Sources,
        summed_up: Option<&Report>,
    ) -> Result<()> {
        let (format, limit) = (self.format, self.limit);
        self.write_with(
            &|out| render(report, format, limit, sources, out),
            summed_up,
        )
    }

    /// Writes `text`, and the baseline if it is to be updated. If the text goes to a file, the
    /// warnings and the verdict of `report` go to standard error.
    pub fn write(self, text: &str, report: Option<&Report>) -> Result<()> {
        self.write_with(&|out| out.write_all(text.as_bytes()), report)
    }

    fn write_with(self, render: Render<'_>, report: Option<&Report>) -> Result<()> {
        let is_in_file = self.output.as_ref().and_then(Output::path).is_some();
        let written = match self.output {
            Some(output) => output.write_with(render),
            None => {
                output::status_with(render);
                Ok(())
            }
        };
        if let (true, Some(report)) = (is_in_file, report) {
            report
                .warnings
                .iter()
                .for_each(|text| output::warning(text));
            output::status(&report.summary());
        }
        if let (Some(file), Some(baseline)) = (self.updated, self.baseline) {
            let path = file.path().display().to_string();
            file.write_with(|out| baseline.write(out))?;
            output::note(&format!("the baseline {path} was written"));
        }
        written
    }
}

/// Writes `report` a finding at a time, so that the memory taken does not grow with the text.
fn render(
    report: &Report,
    format: Format,
    limit: usize,
    sources: &dyn Sources,
    out: &mut dyn Write,
) -> io::Result<()> {
    let here = env::current_dir().and_then(|path| path.canonicalize());
    let here = here.unwrap_or_default();
    match format {
        Format::Text => report.write_text(sources, limit, out),
        Format::Json => {
            let sources = locate(report, sources, &here);
            json::write(&Located { report, sources }, out)
        }
        Format::Sarif => report.write_sarif(sources, repository(&here), out),
        Format::Junit => report.write_junit(sources, out),
        Format::Html => report.write_html(sources, out),
    }
}

fn read_baseline(path: &Path, may_be_new: bool) -> Result<Baseline> {
    let name = path.to_string_lossy();
    let text = if path.exists() {
        read_text(path).context("--baseline")?
    } else {
        ensure!(
            may_be_new,
            "there is no baseline {name}; add --update-baseline to make it"
        );
        String::new()
    };
    if may_be_new && text.trim().is_empty() {
        return Ok(Baseline::empty(&name));
    }
    Ok(Baseline::parse(&name, &text)?)
}

/// The path of each source file that was found, relative to `here` if it lies inside.
fn locate<'r>(report: &'r Report, sources: &dyn Sources, here: &Path) -> BTreeMap<&'r str, String> {
    let found = |file: &'r str| {
        let path = sources.locate(file)?;
        let path = path.strip_prefix(here).unwrap_or(&path).to_str()?.into();
        Some((file, path))
    };
    report.files().into_iter().filter_map(found).collect()
}

/// The Git checkout that holds `folder`, since code scanning wants paths from its root; else `folder`.
fn repository(folder: &Path) -> &Path {
    let mut above = folder.ancestors();
    above
        .find(|path| path.join(".git").exists())
        .unwrap_or(folder)
}
