//! The hidden commands behind `pytest --grace` and `grace_rs.check()`.
//!
//! A Python process that grace-rs did not start runs `session hold`, and takes over the environment
//! that this prints. In either case it runs `session judge` for a report on a part of its run.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use grace_journal::Settings;
use grace_report::{Report, json};

use super::check;
use super::sources::ProgramSources;
use crate::output;
use crate::reporter::{Reporter, Stream};
use crate::run::RunArgs;

macro_rules! from_wheel {
    ($name:literal) => {
        ($name, include_str!(concat!("../../wheel/python/", $name)))
    };
}

/// The wheel's pytest plugin, with an entry point by which pytest finds it on its path. So under
/// `grace-rs run -- pytest` the test that races fails, with nothing installed.
pub const PYTEST_PLUGIN: &[(&str, &str)] = &[
    from_wheel!("_grace_rs_check/__init__.py"),
    from_wheel!("_grace_rs_check/plugin.py"),
    from_wheel!("_grace_rs_check/session.py"),
    from_wheel!("_grace_rs_check/start.py"),
    (
        "grace_rs_run.dist-info/METADATA",
        concat!(
            "Metadata-Version: 2.1\nName: grace-rs-run\nVersion: ",
            env!("CARGO_PKG_VERSION"),
        ),
    ),
    (
        "grace_rs_run.dist-info/entry_points.txt",
        "[pytest11]\ngrace_rs = _grace_rs_check.plugin\n",
    ),
];

/// What Python asks for.
#[derive(Subcommand)]
pub enum Step {
    /// Prints a checked program's environment, and keeps its libraries until standard input ends
    #[command(args_override_self = true)]
    Hold(Box<RunArgs>),
    /// Prints, as JSON, the verdict and the text of a report on what has run so far
    Judge {
        /// The folder that the program shares with grace-rs
        folder: PathBuf,
        /// Only these scopes. Without them the report file and the baseline are written too
        #[arg(long, value_name = "LIST")]
        scopes: Option<String>,
        /// Whether the scopes must have launched a kernel
        #[arg(long)]
        require_launch: bool,
        /// More options of `run`
        #[arg(last = true)]
        options: Vec<OsString>,
    },
}

#[derive(Parser)]
#[command(name = "grace-rs run", args_override_self = true)]
struct Invoked {
    #[command(flatten)]
    args: RunArgs,
}

/// Takes one step.
pub fn run(step: &Step) -> Result<ExitCode> {
    match step {
        Step::Hold(args) => hold(args),
        Step::Judge {
            folder,
            scopes,
            require_launch,
            options,
        } => {
            let settings = Settings::load(folder).context("the run has ended")?;
            std::env::set_current_dir(&settings.invocation.directory)?;
            let given = &settings.invocation.arguments;
            let (given, program) = given.split_at(given.iter().take_while(|a| *a != "--").count());
            let name = [OsString::new()];
            let args = Invoked::try_parse_from([&name, given, options, program].concat())?.args;
            let (reporter, mut report) = match scopes {
                Some(list) => {
                    let scopes = grace_journal::scope_folders(folder, list);
                    let report = Report {
                        allows_no_launch: !require_launch,
                        ..grace_launcher::report_on_scopes(folder, &scopes)
                    };
                    (Reporter::for_part(&args.report)?, report)
                }
                None => (
                    Reporter::open(&args.report, &[], Stream::Stderr)?,
                    grace_launcher::report_so_far(folder, &settings),
                ),
            };
            let sources = ProgramSources {
                subject: args.program.first().cloned().unwrap_or_default().into(),
                ptx: grace_journal::read_ptx(folder)?.into_iter().collect(),
                strings: grace_launcher::gather_strings(folder, &mut report),
            };
            let run = (&args, &settings, folder.as_path());
            judge(run, reporter, report, &sources, scopes.is_none())
        }
    }
}

fn hold(args: &RunArgs) -> Result<ExitCode> {
    const HOLDER: &str = r"cat /proc/$$/environ; printf '\0'; exec cat >/dev/null 2>&1";
    // A bad file is found now, and not after the tests.
    Reporter::open(&args.report, &[], Stream::Stderr)?;
    let mut command = Command::new("sh");
    command.args(["-c", HOLDER]);
    let settings = Settings {
        picture: args.report.format == crate::reporter::Format::Html,
        ..check::settings(args, check::choose_backend(args.backend.into())?)?
    };
    grace_launcher::run(check::LIBRARIES, &settings, command)?;
    Ok(ExitCode::SUCCESS)
}

fn judge(
    (args, settings, folder): (&RunArgs, &Settings, &std::path::Path),
    mut reporter: Reporter,
    mut report: Report,
    sources: &ProgramSources,
    is_whole: bool,
) -> Result<ExitCode> {
    let warnings = report.warnings.len();
    check::complete(args, settings, folder, &mut reporter, sources, &mut report);
    if !is_whole {
        // That a suppression matched nothing in one test means nothing.
        report.warnings.truncate(warnings);
    }
    let plain = |text: &str| anstream::adapter::strip_str(text).to_string();
    let answer = serde_json::json!({
        "text": plain(&report.to_text_limited(sources, args.report.print_limit())),
        "summary": plain(report.summary().trim_end()),
        "report": report,
    });
    if is_whole {
        // With no file named, this goes to standard error, which Python does not show.
        reporter.write_report(&report, sources, None)?;
    }
    output::print(&json::to_string(&answer))?;
    Ok(ExitCode::SUCCESS)
}
