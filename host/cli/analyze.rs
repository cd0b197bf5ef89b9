//! `grace-rs analyze`: shows what static analysis decides, with no run.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use grace_engine::{Analysis, SiteSummary, Treatment};
use grace_examples::Size;
use grace_report::{Position, Stats, json, plural, printable};
use serde::Serialize;

use crate::options::LaunchArgs;
use crate::output::{Output, columns};
use crate::target::{self, Target};

const AFTER_HELP: &str = "\
Examples:
  grace-rs analyze reduction-racy
  grace-rs analyze launch.toml --format json

Only a run reports a race, so the exit code is 0 whatever is predicted.";

/// The arguments of `analyze`.
#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct AnalyzeArgs {
    #[arg(help = target::HELP)]
    target: PathBuf,
    /// The form of the output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// Write to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// For scripts
    Json,
}

/// Analyses the target.
pub fn run(args: &AnalyzeArgs) -> Result<ExitCode> {
    let target = Target::resolve(&args.target, &args.launch.flags(), Size::Small)?;
    let output = Output::open(args.output.as_deref(), &target.inputs())?;
    let analysis = grace_engine::analyze(target.launch());
    output.write(&match args.format {
        Format::Text => to_text(&analysis),
        Format::Json => json::to_string(&AnalysisJson::from(&analysis)),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// What is known of a site before a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Proved,
    BoundsOnly,
    RunTime,
    Racy,
}

impl Status {
    fn of(site: &SiteSummary) -> Self {
        match (site.predicted_race, site.treatment) {
            (Some(_), _) => Self::Racy,
            (None, Treatment::Pruned) => Self::Proved,
            (None, Treatment::BoundsOnly) => Self::BoundsOnly,
            (None, Treatment::Logged) => Self::RunTime,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Proved => "proved",
            Self::BoundsOnly => "bounds-only",
            Self::RunTime => "run-time",
            Self::Racy => "racy",
        }
    }
}

fn to_text(analysis: &Analysis) -> String {
    let mut text = String::new();
    if !analysis.sites.is_empty() {
        let header = ["site", "source", "access", "status", "reason"].map(String::from);
        let rows = analysis.sites.iter().enumerate().map(row);
        text += &columns(&std::iter::once(header).chain(rows).collect::<Vec<_>>());
        text += "\n";
    }
    for unchecked in &analysis.unchecked {
        let at = unchecked.at.as_ref().map(|at| place(at) + ": ");
        let reason = printable(&unchecked.reason);
        text += &format!("unchecked: {}{reason}\n", at.unwrap_or_default());
    }
    if let Some(doubt) = &analysis.doubt {
        let at = doubt.at.as_ref().map(|at| place(at) + ": ");
        let reason = printable(&doubt.reason);
        text += &format!("traced: {}{reason}\n", at.unwrap_or_default());
    }
    for guard in &analysis.guards {
        let at = place(guard);
        text += &format!("guarded: {at}: a run checks that this load is too small to overflow\n");
    }
    text + &summary(analysis)
}

fn row((index, site): (usize, &SiteSummary)) -> [String; 5] {
    let atomic = if site.atomic { "atomic " } else { "" };
    let variable = site.symbol.as_deref().map(grace_demangle::variable);
    let variable = variable.map_or(String::new(), |name| format!(" of `{}`", printable(&name)));
    let status = Status::of(site).name();
    [
        index.to_string(),
        place(&site.at),
        format!("{}-byte {atomic}{}{variable}", site.size, site.op.name()),
        match site.predicted_race {
            Some(other) => format!("{status} with {other}"),
            None => status.into(),
        },
        printable(&site.reason),
    ]
}

fn place(at: &Position) -> String {
    format!("{}:{}", printable(&at.file), at.line)
}

fn summary(analysis: &Analysis) -> String {
    let meanings = [
        (Status::Proved, "proved safe"),
        (Status::BoundsOnly, "left with only a bounds check"),
        (Status::RunTime, "left to run time"),
        (
            Status::Racy,
            "predicted to race, which only a run can confirm",
        ),
    ];
    let part = |(status, meaning)| {
        let count = analysis
            .sites
            .iter()
            .filter(|site| Status::of(site) == status)
            .count();
        (count > 0).then(|| format!("; {count} {meaning}"))
    };
    format!(
        "kernel `{}` has {}{}\n",
        printable(&grace_demangle::function(&analysis.kernel)),
        plural(analysis.sites.len(), "shared-memory site"),
        meanings.into_iter().filter_map(part).collect::<String>()
    )
}

#[derive(Serialize)]
struct AnalysisJson<'a> {
    schema: u32,
    #[serde(flatten)]
    kernel: json::KernelName,
    sites: Vec<SiteJson<'a>>,
    unchecked: Vec<json::Unchecked>,
    traced: Option<json::Unchecked>,
    guarded: &'a [Position],
    stats: Stats,
}

#[derive(Serialize)]
struct SiteJson<'a> {
    op: &'static str,
    atomic: bool,
    #[serde(flatten)]
    at: &'a Position,
    ptx_line: u32,
    symbol: Option<String>,
    size: u32,
    status: &'static str,
    races_with: Option<usize>,
    reason: &'a str,
}

impl<'a> From<&'a Analysis> for AnalysisJson<'a> {
    fn from(analysis: &'a Analysis) -> Self {
        Self {
            schema: json::SCHEMA,
            kernel: analysis.kernel.as_str().into(),
            sites: analysis.sites.iter().map(Into::into).collect(),
            unchecked: analysis.unchecked.iter().map(Into::into).collect(),
            traced: analysis.doubt.as_ref().map(Into::into),
            guarded: &analysis.guards,
            stats: analysis.stats,
        }
    }
}

impl<'a> From<&'a SiteSummary> for SiteJson<'a> {
    fn from(site: &'a SiteSummary) -> Self {
        Self {
            op: site.op.name(),
            atomic: site.atomic,
            at: &site.at,
            ptx_line: site.ptx_line,
            symbol: site.symbol.as_deref().map(grace_demangle::variable),
            size: site.size,
            status: Status::of(site).name(),
            races_with: site.predicted_race,
            reason: &site.reason,
        }
    }
}
