//! Times `compute-sanitizer --tool racecheck`, by running this program under it.
//!
//! The child launches the uninstrumented kernel and prints the launch's time, so that starting
//! the tool and compiling the kernel are not counted against racecheck.

use std::ffi::OsString;
use std::io::{ErrorKind, Read, Seek};
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use grace_engine::{Backend, Session};
use serde::Serialize;

use super::parse_seconds;
use super::subject::{Subject, cut};
use super::timing::{Budget, Timing};
use crate::output::print;

pub const TOOL: &str = "compute-sanitizer";

/// The name of the hidden subcommand that is the child.
pub const CHILD_COMMAND: &str = "launch-uninstrumented";

/// Starts the line that gives the child's [`Timing`].
const TIMING_PREFIX: &str = "grace-rs timing:";

/// How long the tool is given to end after its child should have.
const GRACE: Duration = Duration::from_secs(2);

/// What racecheck is to run.
#[derive(Args, Clone, Debug)]
pub struct Job {
    /// What to launch
    pub target: OsString,
    /// The most blocks to launch
    #[arg(long)]
    pub blocks: Option<u64>,
    /// The most runs to take the median of; 0 launches the kernel once, with no warm-up
    #[arg(long)]
    pub runs: usize,
    /// The time for those runs
    #[arg(long, value_parser = parse_seconds)]
    pub seconds: Duration,
    /// When to give up
    #[arg(long, value_parser = parse_seconds)]
    pub timeout: Duration,
}

/// What racecheck said, over all of a job's launches.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Racecheck {
    #[serde(flatten)]
    pub timing: Timing,
    pub errors: u64,
    pub warnings: u64,
    /// All that it printed.
    #[serde(skip)]
    pub log: String,
}

impl Job {
    /// Runs the job under racecheck. Returns `None` if the tool is not on `PATH`.
    pub fn run(&self) -> Result<Option<Racecheck>> {
        // A file, since a pipe would fill up, and would stay open while any descendant lives.
        let mut output = tempfile::tempfile().context("cannot make a temporary file")?;
        let mut command = Command::new(TOOL);
        command
            .args(["--tool", "racecheck"])
            .arg(env::current_exe()?)
            .arg(CHILD_COMMAND)
            .args(self.blocks.map(|blocks| format!("--blocks={blocks}")))
            .arg(format!("--runs={}", self.runs))
            .arg(format!("--seconds={}", self.seconds.as_secs_f64()))
            .arg(format!("--timeout={}", self.timeout.as_secs_f64()))
            .arg("--")
            .arg(&self.target)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?);
        let started = Instant::now();
        let child = match command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            child => child.with_context(|| format!("cannot start {TOOL}"))?,
        };
        let status = wait(child, self.timeout.saturating_add(GRACE))?;
        ensure!(
            status.success() || started.elapsed() < self.timeout,
            NoAnswer(format!("racecheck did not finish in {:.0?}", self.timeout))
        );
        let mut log = Vec::new();
        output.rewind()?;
        output.read_to_end(&mut log)?;
        let log = String::from_utf8_lossy(&log);
        ensure_checked(&log)?;
        ensure!(status.success(), "{TOOL} failed ({status}):\n{log}");
        let result = parse(&log).map_err(|error| anyhow::anyhow!("{error}:\n{log}"))?;
        Ok(Some(result))
    }

    /// The child's part: launches the kernel on the GPU, and prints its time.
    pub fn launch(&self) -> Result<()> {
        // Killing the tool would leave this process holding the GPU, so it ends itself.
        let timeout = self.timeout;
        thread::spawn(move || {
            thread::sleep(timeout);
            process::exit(124);
        });
        let subject = Subject::named(&self.target)?;
        let mut launch = subject.launch(self.blocks)?;
        let shape = cut(&launch, self.blocks);
        let can_shrink = subject.can_shrink(&launch);
        let mut session = Session::open(Backend::Gpu)?;
        let run = |shape, runs| {
            launch.shape = shape;
            Ok(session.run_plain(&launch, runs)?.times)
        };
        let (runs, time) = (self.runs, self.seconds);
        let timing = match runs {
            0 => Budget::ONCE.time(shape, run),
            _ if can_shrink => Budget { runs, time }.time_part(shape, run),
            _ => Budget { runs, time }.time(shape, run),
        }?;
        let Timing {
            blocks,
            runs,
            seconds,
        } = timing;
        print(&format!("\n{TIMING_PREFIX} {blocks} {runs} {seconds}\n"))
    }
}

/// Why racecheck gave no answer, through no fault of the kernel or of this program.
#[derive(Debug)]
pub struct NoAnswer(String);

impl std::fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn wait(mut child: Child, timeout: Duration) -> Result<ExitStatus> {
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < timeout {
        thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    Ok(child.wait()?)
}

/// Fails with [`NoAnswer`] if the tool could not work. It then still prints a summary, of no hazards.
fn ensure_checked(log: &str) -> Result<()> {
    for failure in [
        "Internal Sanitizer",
        "Device not supported",
        "Failed to initialize",
    ] {
        ensure!(
            !log.contains(failure),
            NoAnswer(format!("{TOOL} did not check the kernel ({failure})"))
        );
    }
    Ok(())
}

fn parse(log: &str) -> Result<Racecheck> {
    let after = |prefix| {
        log.lines()
            .rev()
            .find_map(|line| Some(line.split_once(prefix)?.1))
    };
    let timing = after(TIMING_PREFIX).context("the launch was not timed")?;
    let [blocks, runs, seconds] = *timing.split_whitespace().collect::<Vec<_>>() else {
        bail!("the launch's time cannot be read");
    };
    // RACECHECK SUMMARY: 3 hazards displayed (1 error, 2 warnings)
    let summary = after("RACECHECK SUMMARY:").context("racecheck printed no summary")?;
    let words: Vec<_> = summary.split([' ', '(']).collect();
    let count = |noun| {
        let pair = words.windows(2).find(|pair| pair[1].starts_with(noun));
        pair.and_then(|pair| pair[0].parse().ok())
            .context("racecheck's summary cannot be read")
    };
    Ok(Racecheck {
        timing: Timing {
            blocks: blocks.parse()?,
            runs: runs.parse()?,
            seconds: seconds.parse()?,
        },
        errors: count("error")?,
        warnings: count("warning")?,
        log: log.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(tool_output: &str) -> Option<(u64, u64)> {
        let log = format!("========= COMPUTE-SANITIZER\n{TIMING_PREFIX} 4 1 0.5\n{tool_output}\n");
        parse(&log).ok().map(|found| (found.errors, found.warnings))
    }

    #[test]
    fn counts_are_read_in_the_singular_and_the_plural() {
        let summary = |text| counts(&format!("========= RACECHECK SUMMARY: {text}"));
        assert_eq!(
            summary("0 hazards displayed (0 errors, 0 warnings)"),
            Some((0, 0))
        );
        assert_eq!(
            summary("1 hazard displayed (1 error, 0 warnings)"),
            Some((1, 0))
        );
        assert_eq!(
            summary("13 hazards displayed (12 errors, 1 warning)"),
            Some((12, 1))
        );
        assert_eq!(summary("1 hazard displayed"), None);
    }

    #[test]
    fn a_tool_that_did_not_check_is_not_taken_for_clean() {
        let clean = "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)";
        assert_eq!(counts("========= ERROR SUMMARY: 0 errors"), None);
        let refused = ensure_checked(&format!("========= Error: Device not supported.\n{clean}"));
        assert!(refused.unwrap_err().is::<NoAnswer>());
        assert!(parse(clean).is_err());
    }
}
