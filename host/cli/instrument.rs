//! `grace-rs instrument`: writes the PTX that a GPU would get.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use grace_engine::Options;
use grace_examples::Size;

use crate::options::{LaunchArgs, ProbeArgs};
use crate::output::Output;
use crate::target::{self, Target};

/// The arguments of `instrument`.
#[derive(Args)]
#[command(after_help = "Example:\n  grace-rs instrument launch.toml --no-static -o out.ptx")]
pub struct InstrumentArgs {
    #[arg(help = target::HELP)]
    target: PathBuf,
    #[command(flatten)]
    probes: ProbeArgs,
    /// The registers that the original kernel uses, from which the instrumented one's budget follows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    registers: Option<u32>,
    /// Write the PTX to FILE instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchArgs,
}

/// Instruments the target.
pub fn run(args: &InstrumentArgs) -> Result<ExitCode> {
    let target = Target::resolve(&args.target, &args.launch.flags(), Size::Small)?;
    let output = Output::open(args.output.as_deref(), &target.inputs())?;
    let options = Options {
        registers: args.registers,
        ..args.probes.options()
    };
    let mut ptx = grace_engine::instrument(target.launch(), &options)?;
    if output.path().is_none() && std::io::stdout().is_terminal() {
        ptx = grace_report::printable_lines(&ptx) + "\n";
    }
    output.write(&ptx)?;
    Ok(ExitCode::SUCCESS)
}
