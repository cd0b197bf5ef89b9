//! `grace-rs bench`, and the hidden commands behind it and the hardware script.

mod answers;
mod chart;
mod evidence;
mod measure;
mod racecheck;
mod results;
mod subject;
mod suite;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod timing;

use std::ffi::OsString;
use std::fs;
use std::num::{NonZeroU16, NonZeroU64};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use grace_engine::{Backend, Session};
use grace_report::Verdict;
use serde::Serialize;

use self::measure::{Bench, schedule};
use self::results::Results;
use self::subject::Subject;
use self::summary::{Summary, summarize};
use self::timing::Budget;
use crate::options::BackendArg;
use crate::output::{self, OutputFile};

/// The blocks that the emulator is given unless the user says otherwise.
const CPU_BLOCKS: u64 = 64;
const GPU_SIM_BLOCKS: u64 = 8;

/// The arguments of `grace-rs bench`.
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  grace-rs bench\n  grace-rs bench launch.toml suite:scan -o figures"
)]
pub struct BenchArgs {
    /// Examples, launch files, or kernels of the suite as suite:NAME [default: the whole suite]
    #[arg(value_name = "TARGET")]
    targets: Vec<OsString>,
    /// Where the kernels run
    #[arg(long, value_enum, default_value = "auto")]
    backend: BackendArg,
    /// Launch at most this many blocks [default: all on a GPU, 64 on cpu, 8 on gpu-sim]
    #[arg(long, value_name = "N")]
    blocks: Option<NonZeroU64>,
    /// Take the median of up to this many runs, after a warm-up
    #[arg(long, value_name = "N", default_value = "7")]
    runs: NonZeroU16,
    /// The time for one figure's runs; a mode that is too slow for it gets fewer blocks
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = parse_seconds)]
    budget: Duration,
    /// Start no measurement after this long, and show the rest as absent
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// Fail unless each launch file's verdict is clean
    #[arg(long)]
    expect_clean: bool,
    /// The folder for bench.txt, bench.json and bench.svg
    #[arg(short, long, value_name = "DIR", default_value = "grace-bench")]
    output: PathBuf,
}

/// The commands that only this program and the hardware script call.
#[derive(Debug, Subcommand)]
pub enum Hidden {
    /// Launches a kernel with no instrumentation, and prints its time
    #[command(hide = true, name = racecheck::CHILD_COMMAND)]
    Launch(racecheck::Job),
    /// One step of the hardware script
    #[command(hide = true, subcommand)]
    Evidence(evidence::Step),
}

/// Runs a hidden command.
pub fn run_hidden(command: Hidden) -> Result<ExitCode> {
    match command {
        Hidden::Launch(job) => job.launch().map(|()| ExitCode::SUCCESS),
        Hidden::Evidence(step) => step.run(),
    }
}

/// Runs the benchmark. It exits with 1 if a measurement failed; a missed target is no failure.
pub fn run(args: &BenchArgs) -> Result<ExitCode> {
    let deadline = args.time_limit.and_then(|t| Instant::now().checked_add(t));
    let subjects = subjects(&args.targets)?;
    let inputs = inputs(&subjects)?;
    let session = Session::open(args.backend.into())?;
    if let Some(reason) = session.no_gpu_reason() {
        output::note(&format!("timing the emulator, since {reason}"));
    }
    let default_blocks = match session.backend() {
        Backend::Gpu => None,
        Backend::GpuSim => Some(GPU_SIM_BLOCKS),
        Backend::Cpu | Backend::Auto => Some(CPU_BLOCKS),
    };
    let mut results = Results {
        backend: session.backend().name(),
        device: session.device_name().map(str::to_owned),
        most_blocks: args.blocks.map(NonZeroU64::get).or(default_blocks),
        rows: subjects.iter().map(Bench::empty_row).collect(),
    };
    let mut bench = Bench {
        session,
        budget: Budget {
            runs: args.runs.get().into(),
            time: args.budget,
        },
        most_blocks: results.most_blocks,
        deadline,
        expected: args.expect_clean.then_some(Verdict::Clean),
    };
    let folder = &args.output;
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    save(&results, folder, &inputs)?;
    for (pass, index) in schedule(&subjects) {
        bench.fill(pass, &subjects[index], &mut results.rows[index])?;
        // After every step, so that a run that is killed leaves what it has measured.
        save(&results, folder, &inputs)?;
    }
    output::print(&table::render(&results, &summarize(&results)))?;
    output::note(&format!(
        "wrote bench.txt, bench.json and bench.svg to {}",
        folder.display()
    ));
    Ok(ExitCode::from(u8::from(results.any_failed())))
}

fn subjects(targets: &[OsString]) -> Result<Vec<Subject>> {
    match targets {
        [] => Ok(Subject::all()),
        _ => targets.iter().map(|name| Subject::named(name)).collect(),
    }
}

/// Reads the user's files, so that a mistake shows before anything is timed, and lists them.
fn inputs(subjects: &[Subject]) -> Result<Vec<PathBuf>> {
    let mut inputs = Vec::new();
    for file in subjects.iter().filter(|s| matches!(s, Subject::File(_))) {
        inputs.extend(file.launch(None)?.inputs);
    }
    Ok(inputs)
}

fn save(results: &Results, folder: &Path, inputs: &[PathBuf]) -> Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        #[serde(flatten)]
        results: &'a Results,
        summary: &'a [Summary],
    }
    let summary = &summarize(results);
    let json = serde_json::to_string_pretty(&Document {
        schema: 1,
        results,
        summary,
    })?;
    for (name, text) in [
        ("bench.txt", table::render(results, summary)),
        ("bench.json", json + "\n"),
        ("bench.svg", chart::render(results)),
    ] {
        OutputFile::open(&folder.join(name), inputs)?.write(text.as_bytes())?;
    }
    Ok(())
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(!seconds.is_zero(), "it must be more than 0");
    Ok(seconds)
}
