//! The options for programs. All but `--capture` are compute-sanitizer's.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use grace_journal::{Filter, Pattern};

/// Which processes are checked.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Processes {
    /// The program and all its descendants
    All,
    /// The program's first process
    ApplicationOnly,
}

/// The value of a switch.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Switch {
    Yes,
    No,
}

/// The patterns of one option.
#[derive(Clone, PartialEq, Eq)]
struct Patterns(Vec<Pattern>);

fn parse_patterns(text: &str) -> Result<Patterns> {
    Pattern::parse_list(text).map(Patterns)
}

/// How a program is checked.
#[derive(Args, Default, PartialEq, Eq)]
#[command(next_help_heading = "Program (for `-- PROGRAM`, or a .cu file with a main)")]
pub struct ProgramArgs {
    /// Check only kernels whose mangled name matches: kns=SUBSTRING, kne=NAME or regex=EXPRESSION
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_patterns)]
    kernel_name: Vec<Patterns>,
    /// Do not check kernels whose mangled name matches
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = parse_patterns)]
    kernel_name_exclude: Vec<Patterns>,
    /// Leave out the first N launches of those kernels
    #[arg(short = 's', long, value_name = "N")]
    launch_skip: Option<u64>,
    /// Check N launches at most; 0 is all
    #[arg(short = 'c', long, value_name = "N")]
    launch_count: Option<u64>,
    /// Which processes to check [default: all]
    #[arg(long, value_enum, value_name = "WHICH", ignore_case = true)]
    pub target_processes: Option<Processes>,
    /// With `no`, a program that launches nothing passes [default: yes]
    #[arg(
        long,
        value_enum,
        value_name = "yes|no",
        ignore_case = true,
        hide_possible_values = true
    )]
    pub require_cuda_init: Option<Switch>,
    /// Exit with this code, not 1, if an error is found; 0 keeps the program's own
    #[arg(long, value_name = "CODE")]
    pub error_exitcode: Option<u8>,
    /// Like -o; %p is the id of this process, %q{NAME} a variable of the environment, and %% is %
    #[arg(long, value_name = "FILE", value_parser = expand, conflicts_with = "output")]
    pub log_file: Option<PathBuf>,
    /// Save launches in DIR as launch files, with their PTX and inputs
    #[arg(long, value_name = "DIR")]
    pub capture: Option<PathBuf>,
    /// Accepted, so that a command line of compute-sanitizer's needs no other change
    #[arg(long, value_parser = ["racecheck", "synccheck", "memcheck", "initcheck"], hide = true)]
    tool: Option<String>,
}

impl ProgramArgs {
    /// Fails if any was given, since the target is a single launch.
    pub fn refuse(&self) -> Result<()> {
        ensure!(
            *self == Self::default(),
            "--kernel-name, --launch-count, --capture and the like are for a program: `-- PROGRAM`, or a .cu file with a main"
        );
        Ok(())
    }

    /// The tool of compute-sanitizer's that was asked for, if it looks at more than shared memory.
    pub fn tool_beyond_shared_memory(&self) -> Option<&str> {
        (self.tool.as_deref()).filter(|tool| matches!(*tool, "memcheck" | "initcheck"))
    }

    /// Which launches to check.
    pub fn filter(&self) -> Filter {
        let all = |lists: &[Patterns]| lists.iter().flat_map(|list| list.0.clone()).collect();
        Filter {
            include: all(&self.kernel_name),
            exclude: all(&self.kernel_name_exclude),
            skip: self.launch_skip.unwrap_or(0),
            count: self.launch_count.unwrap_or(0),
        }
    }
}

/// Replaces the escapes in the name of a log file.
fn expand(mut pattern: &str) -> Result<PathBuf> {
    let mut path = std::ffi::OsString::new();
    while let Some((plain, escape)) = pattern.split_once('%') {
        path.push(plain);
        let variable = escape
            .strip_prefix("q{")
            .and_then(|rest| rest.split_once('}'));
        let value;
        (value, pattern) = match (escape.split_at_checked(1), variable) {
            (Some(("%", rest)), _) => ("%".into(), rest),
            (Some(("p", rest)), _) => (std::process::id().to_string().into(), rest),
            (_, Some((name, rest))) => (std::env::var_os(name).unwrap_or_default(), rest),
            _ => bail!("% must be followed by p, q{{NAME}} or %"),
        };
        path.push::<std::ffi::OsString>(value);
    }
    path.push(pattern);
    Ok(path.into())
}
