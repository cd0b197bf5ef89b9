//! `grace-rs run`: checks one launch.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use grace_engine::{Backend, Checked, Options, Session};
use grace_examples::Size;
use grace_launch::{Flags, Launch};
use grace_report::{Check, Kind, Report, json, printable};
use serde::Serialize;

use crate::options::{BackendArg, LaunchArgs, ProbeArgs};
use crate::output::{self, OutputFile};
use crate::program;
use crate::reporter::{Format, ReportArgs, Reporter, Stream};
use crate::target::{self, Target};
use crate::tour;
use crate::watch::Watch;

const AFTER_HELP: &str = "\
Examples:
  grace-rs run example
  grace-rs run reduction-racy --backend gpu-sim
  grace-rs run app.cu
  grace-rs run --check shared,global -- ./program
  grace-rs run --kernel-name kns=reduce -- ./program --size 64
  grace-rs run launch.toml --format html -o report.html
  grace-rs run launch.toml --baseline baseline.json --format sarif -o grace.sarif
  grace-rs run kernel.ptx --kernel blur --grid 4,4 --block 16,16 \\
      --arg @image.npy --arg 'f32[4096]' --arg i32=64 --dump-args out

Exit codes: 0 clean or benign; 1 race, hang or fault; 2 bad usage or input; 3 incomplete.";

/// The arguments of `run`.
#[derive(Args)]
#[command(after_help = AFTER_HELP, override_usage = "grace-rs run [OPTIONS] <TARGET>\n       grace-rs run [OPTIONS] -- <PROGRAM> [ARGS]...")]
pub struct RunArgs {
    #[arg(help = format!("{}; `example` is a tour", target::HELP), required_unless_present = "program")]
    pub target: Option<PathBuf>,
    /// Where the kernel runs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub backend: BackendArg,
    #[command(flatten)]
    pub probes: ProbeArgs,
    /// What to look for, separated by commas [default: all that the backend can do]
    ///
    /// The cpu backend can do all four, and the others only `shared`. Whatever stops a kernel, such
    /// as a hang or a fault, is always reported.
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = check_parser())]
    check: Vec<Check>,
    /// Report this kind of finding as a note, which does not fail the check
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kind_parser())]
    allow: Vec<Kind>,
    /// Seed the order in which gpu-sim runs warps
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Take this schedule of the emulator's, as a finding names it; 0 tries only the ordinary one
    #[arg(long, value_name = "N")]
    schedule: Option<u32>,
    /// Stop a kernel that is still running after this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// After the launch, write buffer argument i to DIR/i.bin
    #[arg(long, value_name = "DIR")]
    pub dump_args: Option<PathBuf>,
    #[command(flatten)]
    pub fix: crate::fix::FixArgs,
    #[command(flatten)]
    pub report: ReportArgs,
    #[command(flatten)]
    pub launch: LaunchArgs,
    #[command(flatten)]
    pub programs: program::ProgramArgs,
    #[arg(last = true, hide = true)]
    pub program: Vec<OsString>,
}

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()))
        .try_map(|name| Kind::from_name(&name).context("unknown kind"))
}

fn check_parser() -> impl TypedValueParser<Value = Check> {
    let help = |check: Check| match check {
        Check::Shared => "Races in shared memory, and misused barriers",
        Check::Global => "Races in global memory within one launch",
        Check::Streams => "Races between a program's launches, copies, fills and host",
        Check::Undefined => "Uses of values that were never written",
    };
    let values = Check::ALL
        .iter()
        .map(|&check| PossibleValue::new(check.name()).help(help(check)));
    PossibleValuesParser::new(values)
        .try_map(|name| Check::from_name(&name).context("unknown check"))
}

/// Reads a time limit.
pub fn parse_seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 24.0 * 3600.0;
    let seconds = text.strip_suffix('s').unwrap_or(text).parse::<f64>().ok();
    let seconds = seconds.filter(|&seconds| seconds > 0.0 && seconds <= YEAR);
    let seconds = seconds.context("expected seconds, such as 30 or 0.5: above 0, up to a year")?;
    Ok(Duration::from_secs_f64(seconds))
}

impl RunArgs {
    /// What the engine is to do.
    pub fn options(&self) -> Options {
        let options = self.probes.options();
        Options {
            checks: match self.check.is_empty() {
                true => Check::ALL.to_vec(),
                false => self.check.clone(),
            },
            allow: self.allow.clone(),
            seed: self.seed.unwrap_or(options.seed),
            schedule: self.schedule,
            timeout: self.timeout.or(options.timeout),
            ..options
        }
    }

    /// Fails if `--check` names a check that `backend` cannot make.
    pub fn refuse_checks_beyond(&self, backend: Backend) -> Result<()> {
        if let Some(check) = (self.check.iter()).find(|check| !backend.checks().contains(check)) {
            let (name, subject) = (backend.name(), check.subject());
            bail!(
                "--check {}: the {name} backend does not check {subject}, only shared memory; \
                 use --backend cpu, or leave it out",
                check.name()
            );
        }
        Ok(())
    }

    /// Opens the backend. If that was left to `auto`, says which it took.
    pub fn open_session(&self) -> Result<Session> {
        let session = Session::open(self.backend.into())?;
        self.refuse_checks_beyond(session.backend())?;
        if self.backend == BackendArg::Auto {
            output::note(&match session.no_gpu_reason() {
                Some(reason) => {
                    format!("using --backend cpu, the emulator, as there is no GPU: {reason}")
                }
                None => format!(
                    "using --backend gpu: {}",
                    session.device_name().unwrap_or("card 0")
                ),
            });
        }
        Ok(session)
    }
}

/// Checks the target, and gives the verdict's exit code.
pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let flags = args.launch.flags();
    let path = match (&args.target, args.program.as_slice()) {
        (Some(path), []) if !program::is_source(path, &flags) => path,
        _ => return program::run(args),
    };
    args.programs.refuse()?;
    ensure!(
        args.check.is_empty() || args.check.iter().any(|&check| check != Check::Streams),
        "--check streams looks for races between a program's launches, and this is one launch; \
         add another check, or give `-- PROGRAM`"
    );
    if args.backend != BackendArg::Auto {
        args.refuse_checks_beyond(args.backend.into())?;
    }
    if path.as_os_str() == tour::NAME {
        target::refuse_flags(&flags)?;
        ensure!(
            args.dump_args.is_none(),
            "--dump-args needs one kernel, and the tour runs two"
        );
        return tour::run(args);
    }
    let card = Backend::from(args.backend).card();
    let target = Target::resolve(path, &Flags { card, ..flags }, Size::Small)?;
    let mut in_use = target.inputs();
    let dumps = open_dumps(args.dump_args.as_deref(), target.launch(), &in_use)?;
    in_use.extend(dumps.iter().map(|(_, file)| file.path().to_owned()));
    let mut reporter = Reporter::open(&args.report, &in_use, Stream::Stdout)?;

    let mut checked = check(args, &target, &reporter)?;
    output::kernel(&checked.printed);
    reporter.accept(&mut checked.report, &target);
    let outcome = Outcome::new(&target, &checked);
    let report = &checked.report;
    let written = match (&target, args.report.format) {
        (Target::Example(..), Format::Text) => {
            reporter.write(&outcome.to_text(args.report.print_limit()), Some(report))
        }
        (Target::Example(..), Format::Json) => {
            reporter.write(&json::to_string(&outcome.to_json()), Some(report))
        }
        _ => reporter.write_report(report, &target, Some(report)),
    };
    written.and(write_dumps(dumps, &checked))?;
    if outcome.is_miscomputed() {
        output::error(
            "the example has no race, yet its output is wrong; this is a bug in grace-rs",
        );
        return Ok(ExitCode::FAILURE);
    }
    Ok(checked.report.verdict().exit_code().into())
}

/// Runs the launch, with its progress shown and Ctrl-C caught.
fn check(args: &RunArgs, target: &Target, reporter: &Reporter) -> Result<Checked> {
    let mut session = args.open_session()?;
    let watch = Watch::start()?;
    let options = Options {
        picture: reporter.wants_picture(),
        monitor: Some(watch.monitor()),
        ..args.options()
    };
    let mut checked = session.check(target.launch(), &options)?;
    args.fix
        .suggest(target.launch(), &options, target, &mut checked.report);
    Ok(checked)
}

fn open_dumps(
    folder: Option<&Path>,
    launch: &Launch,
    inputs: &[PathBuf],
) -> Result<Vec<(usize, OutputFile)>> {
    let Some(folder) = folder else {
        return Ok(Vec::new());
    };
    std::fs::create_dir_all(folder)
        .with_context(|| format!("--dump-args: cannot make the folder {}", folder.display()))?;
    let open = |index| {
        let file = OutputFile::open(&folder.join(format!("{index}.bin")), inputs);
        Ok((index, file.context("--dump-args")?))
    };
    let arguments = launch.arguments.iter().enumerate();
    let buffers = arguments.filter(|(_, argument)| argument.contents().is_some());
    buffers.map(|(index, _)| open(index)).collect()
}

fn write_dumps(dumps: Vec<(usize, OutputFile)>, checked: &Checked) -> Result<()> {
    for (index, file) in dumps {
        match checked.buffers.get(index).and_then(Option::as_ref) {
            Some(bytes) => file.write(bytes)?,
            None => output::note(&format!(
                "{} was not written, as the kernel did not finish",
                file.path().display()
            )),
        }
    }
    Ok(())
}

/// A report and, for an example, how its output compares with the CPU reference.
pub struct Outcome<'a> {
    target: &'a Target,
    report: &'a Report,
    reference: Option<Result<()>>,
}

/// The JSON form of an [`Outcome`].
#[derive(Serialize)]
pub struct OutcomeJson<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches_reference: Option<bool>,
}

impl<'a> Outcome<'a> {
    /// Compares the output, if `target` is an example.
    pub fn new(target: &'a Target, checked: &'a Checked) -> Self {
        Self {
            target,
            report: &checked.report,
            reference: target.verify(&checked.buffers),
        }
    }

    /// Whether the output is wrong although the verdict passes and there is no race to blame.
    pub fn is_miscomputed(&self) -> bool {
        let is_race_free = matches!(self.target, Target::Example(example, _) if !example.is_racy());
        let passes = self.report.verdict().exit_code() == 0;
        is_race_free && passes && matches!(self.reference, Some(Err(_)))
    }

    /// The text report, after a line about the reference if there is one.
    pub fn to_text(&self, limit: usize) -> String {
        let reference = match &self.reference {
            None => String::new(),
            Some(Ok(())) if self.report.findings.is_empty() => {
                "output: matches the CPU reference\n".into()
            }
            Some(Ok(())) => "output: matches the CPU reference this time\n\n".into(),
            Some(Err(difference)) => {
                format!("output: {}\n\n", printable(&format!("{difference:#}")))
            }
        };
        reference + &self.report.to_text_limited(self.target, limit)
    }

    /// The JSON report, with `matches_reference` if there is one.
    pub fn to_json(&self) -> OutcomeJson<'a> {
        OutcomeJson {
            report: self.report,
            matches_reference: self.reference.as_ref().map(Result::is_ok),
        }
    }
}
