//! The steps of the hardware script, `tests/hardware/run`.
//!
//! Each runs in a process of its own, since a fault ends a process's use of the GPU. It prints a
//! line that starts `DISAGREES` for each disagreement, and then exits with 1. A line that starts
//! `NOTED` is for the summary, and is no failure.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use grace_corpus::Case;
use grace_engine::{Backend, CopyBack, Options, Session};
use grace_examples::Size;
use grace_launch::Launch;
use grace_report::{Report, Verdict};

use super::answers::{self, answer};
use super::parse_seconds;
use super::racecheck::{Job, NoAnswer, TOOL};
use super::table::time;
use crate::output::print;
use crate::target::Target;

/// Far longer than any of these small kernels takes.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(20);

type Buffers = [Option<Vec<u8>>];

/// One step. A target is an example's name, or the folder of a corpus case.
#[derive(Debug, Subcommand)]
pub enum Step {
    /// Lists the targets: the examples, then the cases of a corpus that are safe on a GPU
    List { corpus: PathBuf },
    /// Checks a target on the GPU in each mode, and compares the results with its label
    Check { target: PathBuf },
    /// Runs a target under racecheck, and gives its verdict and time beside ours
    Racecheck {
        target: PathBuf,
        /// The file of racecheck's recorded answers
        #[arg(long)]
        answers: Option<PathBuf>,
        /// When to give up
        #[arg(long, value_parser = parse_seconds, default_value = "30")]
        timeout: Duration,
    },
}

impl Step {
    pub fn run(self) -> Result<ExitCode> {
        let problems = match self {
            Self::List { corpus } => list(&corpus).map(|()| Vec::new()),
            Self::Check { target } => check(&Labelled::find(&target)?),
            Self::Racecheck {
                target,
                answers,
                timeout,
            } => racecheck(&target, answers.as_deref(), timeout),
        }?;
        Ok(ExitCode::from(u8::from(!problems.is_empty())))
    }
}

/// A kernel whose right results are known, and which is safe to launch on a GPU.
struct Labelled {
    target: Target,
    /// An example has none.
    case: Option<Case>,
}

impl Labelled {
    fn find(path: &Path) -> Result<Self> {
        if let Some(example) = path.to_str().and_then(grace_examples::find) {
            let target = Target::example(example, Size::Small)?;
            return Ok(Self { target, case: None });
        }
        let case = Case::read(path)?;
        ensure!(
            case.is_safe_on_gpu(),
            "{} is labelled to hang, fault or misuse a barrier, and must not be launched on a GPU",
            case.name
        );
        Ok(Self {
            target: Target::File(Launch::from_file(case.launch_file())?),
            case: Some(case),
        })
    }

    fn launch(&self) -> &Launch {
        self.target.launch()
    }

    fn label(&self) -> &str {
        match (&self.case, &self.target) {
            (Some(case), _) => &case.verdict,
            (None, Target::Example(example, _)) if example.is_racy() => Verdict::Race.name(),
            (None, _) => Verdict::Clean.name(),
        }
    }

    fn compare_report(&self, report: &Report) -> Vec<String> {
        let (verdict, label) = (report.verdict().name(), self.label());
        match &self.case {
            Some(case) => case.compare_report(report),
            None if verdict == label => Vec::new(),
            None => vec![format!("the verdict is {verdict}, not {label}")],
        }
    }

    fn compare_outputs(&self, buffers: &Buffers) -> Vec<String> {
        match (&self.case, self.target.verify(buffers)) {
            (Some(case), _) => case.compare_outputs(buffers),
            (None, Some(Err(error))) if self.label() != Verdict::Race.name() => {
                vec![format!("{error:#}")]
            }
            (None, _) => Vec::new(),
        }
    }

    /// Whether every run leaves the same bytes. An example may add floats in any order.
    fn is_repeatable(&self) -> bool {
        self.case.as_ref().is_some_and(Case::has_outputs)
    }
}

fn list(corpus: &Path) -> Result<()> {
    let mut cases = grace_corpus::cases(corpus)?;
    cases.retain(Case::is_safe_on_gpu);
    cases.sort_by_key(|case| case.tier != "core");
    let examples = grace_examples::all().map(|example| format!("{}\n", example.name()));
    let cases = cases
        .iter()
        .map(|case| format!("{}\n", case.folder.display()));
    print(&examples.chain(cases).collect::<String>())
}

fn options(prune: bool, copy_back: CopyBack) -> Options {
    Options {
        checks: vec![grace_report::Check::Shared],
        prune,
        copy_back,
        timeout: Some(LAUNCH_TIMEOUT),
        ..Options::default()
    }
}

/// Prints each problem at once, so that it is not lost if a later launch never returns.
fn disagree(mode: &str, found: Vec<String>, problems: &mut Vec<String>) -> Result<()> {
    for problem in &found {
        print(&format!("DISAGREES {mode}: {problem}\n"))?;
    }
    problems.extend(found);
    Ok(())
}

fn check(target: &Labelled) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    let mut session = Session::open(Backend::Gpu)?;
    let plain = session.run_plain(target.launch(), 1)?.buffers;
    disagree(
        "uninstrumented",
        target.compare_outputs(&plain),
        &mut problems,
    )?;
    for (mode, options) in [
        ("default", options(true, CopyBack::Suspect)),
        ("--no-static", options(false, CopyBack::Suspect)),
        ("every-epoch", options(true, CopyBack::EveryEpoch)),
    ] {
        let checked = session.check(target.launch(), &options).context(mode)?;
        let report = &checked.report;
        print(&format!(
            "{mode}: {}, {:?}\n",
            report.verdict().name(),
            report.stats
        ))?;
        let mut found = target.compare_report(report);
        found.extend(target.compare_outputs(&checked.buffers));
        if target.is_repeatable() && checked.buffers != plain {
            found.push("the outputs differ from the uninstrumented kernel's".into());
        }
        if !found.is_empty() {
            print(&format!("{report:#?}\n"))?;
        }
        disagree(mode, found, &mut problems)?;
    }
    Ok(problems)
}

/// racecheck and the labels do not define a race alike, so only a change from its own recorded
/// answer is a problem.
fn racecheck(path: &Path, answers: Option<&Path>, timeout: Duration) -> Result<Vec<String>> {
    let target = Labelled::find(path)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let recorded = answers.map_or(Ok(None), |file| answers::recorded(file, &name))?;
    let job = Job {
        target: path.into(),
        blocks: Some(target.launch().shape.blocks()),
        runs: 0,
        seconds: timeout,
        timeout,
    };
    let theirs = match job.run() {
        Err(error) if error.is::<NoAnswer>() => {
            print(&format!("RESULT racecheck skipped: {error}\n"))?;
            return Ok(Vec::new());
        }
        theirs => theirs?.with_context(|| format!("{TOOL} is not on PATH"))?,
    };
    print(&theirs.log)?;

    let (label, errors, warnings) = (target.label(), theirs.errors, theirs.warnings);
    let counts = format!("{errors} errors, {warnings} warnings");
    let mut session = Session::open(Backend::Gpu)?;
    let (answer, card) = (answer(errors, warnings), session.device_name());
    let card = card.unwrap_or_default();
    print(&format!("ANSWER {name}\t{answer}\t{label}\t{card}\n"))?;
    let mut problems = Vec::new();
    if let Some(recorded) = recorded.filter(|&recorded| recorded != answer) {
        let problem = format!("{counts}, where its recorded answer is `{recorded}`");
        disagree("racecheck", vec![problem], &mut problems)?;
    } else if !grace_corpus::racecheck_agrees(label, errors, warnings) {
        print(&format!("NOTED {counts}, where the label is {label}\n"))?;
    }

    let options = options(true, CopyBack::Suspect);
    let ours = session.measure(target.launch(), &options, 1)?;
    print(&format!(
        "RESULT label {label}; grace-rs {} in {}; racecheck {counts} in {}\n",
        ours.report.verdict().name(),
        time(ours.times.iter().sum::<Duration>().as_secs_f64()),
        time(theirs.timing.seconds),
    ))?;
    Ok(problems)
}
