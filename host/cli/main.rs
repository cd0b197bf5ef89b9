//! The command line. Nothing else in the project prints.

mod analyze;
mod bench;
mod completions;
mod doctor;
mod fix;
mod instrument;
mod kernel_crate;
mod options;
mod output;
mod output_file;
mod program;
mod reporter;
mod run;
mod sources;
mod stored;
mod target;
mod tour;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// The exit code for bad usage or bad input.
const BAD_INPUT: u8 = 2;

const AFTER_HELP: &str = "\
Examples:
  grace-rs run example          A tour: a clean Rust kernel and its racy twin
  grace-rs run launch.toml      Any PTX kernel, described by a launch file
  grace-rs run kernel.cu --grid 4 --block 256 --arg 'f32[1024]=random' --arg u32=1024
  grace-rs analyze launch.toml  What can be proved without a run

Exit codes: 0 clean or benign; 1 race, hang or fault; 2 bad usage or input; 3 incomplete.";

/// Finds data races in GPU kernels, on a GPU or without one.
#[derive(Parser)]
#[command(name = "grace-rs", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a kernel and check it for races
    Run(Box<run::RunArgs>),
    /// Merge stored JSON reports, and write them in any form
    Report(stored::StoredArgs),
    /// Make a crate of Rust kernels, for `run` to build and check
    New(kernel_crate::NewArgs),
    /// List the built-in examples
    List,
    /// Show what static analysis decides for each shared-memory access
    Analyze(analyze::AnalyzeArgs),
    /// Write the instrumented PTX that a card would get
    Instrument(instrument::InstrumentArgs),
    /// Time the check beside the uninstrumented kernel, and beside racecheck
    Bench(bench::BenchArgs),
    /// Look for a driver, a GPU and NVIDIA's tools, and say what to do about the rest
    Doctor,
    /// Write a script that completes commands and options in a shell
    Completions(completions::CompletionsArgs),
    /// What the Python package asks for
    #[cfg(checks_programs)]
    #[command(hide = true, subcommand)]
    Session(program::session::Step),
    #[command(flatten)]
    Hidden(bench::Hidden),
}

fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => execute(cli.command),
        Err(usage) if usage.use_stderr() => {
            // The message quotes the arguments, which may hold anything.
            output::status(&grace_report::printable_lines(&usage.to_string()));
            Ok(ExitCode::from(BAD_INPUT))
        }
        Err(help) => output::print(&help.render().ansi().to_string()).map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        output::error(&format!("{error:#}"));
        ExitCode::from(BAD_INPUT)
    })
}

fn execute(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Report(args) => stored::run(&args),
        Command::New(args) => kernel_crate::new(&args),
        Command::List => list(),
        Command::Analyze(args) => analyze::run(&args),
        Command::Instrument(args) => instrument::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Doctor => doctor::run(),
        Command::Completions(args) => completions::run(&args, &Cli::command()),
        #[cfg(checks_programs)]
        Command::Session(step) => program::session::run(&step),
        Command::Hidden(command) => bench::run_hidden(command),
    }
}

fn list() -> Result<ExitCode> {
    let rows =
        grace_examples::all().map(|example| [example.name(), example.summary()].map(Into::into));
    output::print(&output::columns(&rows.collect::<Vec<_>>()))?;
    Ok(ExitCode::SUCCESS)
}
