//! Runs a program under the launcher, and reports.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use grace_engine::{Backend, CopyBack};
use grace_journal::{Invocation, Mode, Settings};
use grace_launch::Flags;
use grace_launcher::Libraries;
use grace_report::{Report, Verdict};

use super::args::{Processes, Switch};
use super::compile::Built;
use super::sources::ProgramSources;
use crate::output;
use crate::reporter::{Reporter, Stream};
use crate::run::RunArgs;

/// The findings that a program's text report shows by default, as in compute-sanitizer.
const PRINT_LIMIT: usize = 100;

pub static LIBRARIES: Libraries = Libraries {
    hooks: grace_embed::shared_library!(grace_hooks),
    emulated: grace_embed::shared_library!(grace_emulated),
    python: super::session::PYTEST_PLUGIN,
};

/// Checks the program, and gives the verdict's exit code or the program's.
pub fn run(args: &RunArgs) -> Result<ExitCode> {
    let (flags, options) = (args.launch.flags(), &args.programs);
    refuse_launch_options(args, &flags)?;
    let subject = match (&args.target, args.program.first()) {
        (Some(source), _) => source.clone(),
        (None, program) => program.context("no program is named")?.into(),
    };
    let mut report_args = args.report.clone();
    report_args.output = report_args.output.or_else(|| options.log_file.clone());
    let inputs: Vec<PathBuf> = args
        .program
        .iter()
        .map(Into::into)
        .chain([subject.clone()])
        .filter(|path| path.exists())
        .collect();
    report_args.print_limit.get_or_insert(PRINT_LIMIT);
    let mut reporter = Reporter::open(&report_args, &inputs, Stream::Stderr)?;

    if args.backend != crate::options::BackendArg::Auto {
        args.refuse_checks_beyond(args.backend.into())?;
    }
    let backend = choose_backend(args.backend.into())?;
    let settings = Settings {
        picture: reporter.wants_picture(),
        ..settings(args, backend)?
    };
    let build = |source: &PathBuf| Built::new(source, flags.arch.as_deref(), backend.card());
    let built = args.target.as_ref().map(build).transpose()?;
    let mut command = Command::new(built.as_ref().map_or(&subject, |built| &built.path));
    command.args(&args.program[usize::from(built.is_none())..]);
    let mut outcome = grace_launcher::run(LIBRARIES, &settings, command)?;

    let sources = ProgramSources {
        subject,
        ptx: outcome.ptx,
        strings: outcome.strings,
    };
    let (folder, report) = (outcome.folder, &mut outcome.report);
    complete(
        args,
        &settings,
        folder.path(),
        &mut reporter,
        &sources,
        report,
    );
    drop(folder);
    grace_launcher::release_ctrl_c();
    reporter.write_report(report, &sources, Some(report))?;
    Ok(exit_code(report.verdict(), outcome.status, options.error_exitcode).into())
}

/// Says what the report covers, accepts what the user has accepted, and looks for fixes for the rest.
pub fn complete(
    args: &RunArgs,
    settings: &Settings,
    folder: &Path,
    reporter: &mut Reporter,
    sources: &ProgramSources,
    report: &mut Report,
) {
    let backend = match settings.mode {
        Mode::Cpu => Backend::Cpu,
        Mode::GpuSim => Backend::GpuSim,
        Mode::Gpu => Backend::Gpu,
    };
    report.checked = args.options().checks_on(backend);
    report.backend = backend.name().into();
    if backend != Backend::Gpu {
        report.device = None;
    }
    reporter.accept(report, sources);
    if let Some(time) = args.fix.time() {
        super::fixes::suggest(folder, &args.options(), sources, time, report);
    }
}

fn refuse_launch_options(args: &RunArgs, flags: &Flags) -> Result<()> {
    if let Some(target) = args
        .target
        .as_ref()
        .filter(|target| !super::is_source(target, flags))
    {
        bail!(
            "give a target or `-- PROGRAM`, not both; only a .cu file with a main takes arguments, and {} is none",
            target.display()
        );
    }
    let arch = flags.arch.clone();
    let only_arch = Flags {
        arch,
        ..Flags::default()
    };
    ensure!(
        *flags == only_arch && args.dump_args.is_none(),
        "a program makes its own launches; choose among them with --kernel-name, and save them with --capture"
    );
    Ok(())
}

/// Finds out whether there is a GPU without making a context on it, which the program may need.
pub fn choose_backend(asked: Backend) -> Result<Backend> {
    if !matches!(asked, Backend::Auto | Backend::Gpu) {
        return Ok(asked);
    }
    let card = grace_gpu::describe().and_then(|driver| {
        let oldest = grace_cuda::Card::OLDEST_ARCHITECTURE;
        let card = driver
            .cards
            .into_iter()
            .find(|card| card.architecture >= oldest);
        card.with_context(|| format!("no card is sm_{oldest} or newer"))
    });
    match (asked, card) {
        (Backend::Auto, Ok(card)) => output::note(&format!("using --backend gpu: {}", card.name)),
        (Backend::Auto, Err(reason)) => {
            output::note(&format!(
                "using --backend cpu, the emulator, as there is no GPU: {reason:#}"
            ));
            return Ok(Backend::Cpu);
        }
        (_, card) => drop(card?),
    }
    Ok(Backend::Gpu)
}

/// What the program's processes are told.
pub fn settings(args: &RunArgs, backend: Backend) -> Result<Settings> {
    let (options, programs) = (args.options(), &args.programs);
    ensure!(
        backend != Backend::Gpu || options.timeout.is_none(),
        "--timeout cannot stop a program's kernel on a GPU; run grace-rs under timeout(1), \
         which ends the program and still gives the findings so far"
    );
    let is_alone = programs.target_processes == Some(Processes::ApplicationOnly);
    args.refuse_checks_beyond(backend)?;
    if let Some(tool) = programs
        .tool_beyond_shared_memory()
        .filter(|_| backend != Backend::Cpu)
    {
        let name = backend.name();
        bail!("--tool {tool}: the {name} backend checks only shared memory; use --backend cpu");
    }
    Ok(Settings {
        checks: options.checks_on(backend),
        mode: match backend {
            Backend::Cpu => Mode::Cpu,
            Backend::GpuSim => Mode::GpuSim,
            Backend::Gpu | Backend::Auto => Mode::Gpu,
        },
        architecture: super::card::chosen(args, backend)?,
        every_epoch: options.copy_back == CopyBack::EveryEpoch,
        no_static: !options.prune,
        lockstep_warps: options.lockstep_warps,
        allow: options
            .allow
            .iter()
            .map(|kind| kind.name().into())
            .collect(),
        seed: options.seed,
        schedule: options.schedule,
        timeout: options.timeout,
        picture: false,
        saves_races: args.fix.time().is_some(),
        allows_no_launch: programs.require_cuda_init == Some(Switch::No),
        invocation: invocation(),
        filter: programs.filter(),
        only_child_of: is_alone.then(std::process::id),
        capture: programs
            .capture
            .as_deref()
            .map(capture_folder)
            .transpose()?,
    })
}

fn invocation() -> Invocation {
    let arguments = std::env::args_os().skip(1);
    let arguments = arguments.skip_while(|word| word != "run" && word != "hold");
    let binary = std::env::current_exe().unwrap_or_default();
    Invocation {
        binary: binary.to_string_lossy().into_owned(),
        directory: std::env::current_dir().unwrap_or_default().into(),
        arguments: arguments.skip(1).collect(),
    }
}

/// Makes the folder, and gives a path that holds wherever the program goes.
fn capture_folder(folder: &Path) -> Result<OsString> {
    let make = || {
        std::fs::create_dir_all(folder)?;
        tempfile::tempfile_in(folder)?;
        folder.canonicalize()
    };
    let made = make().with_context(|| format!("--capture: cannot write in {}", folder.display()));
    made.map(Into::into)
}

/// An error that was found comes first, then the program's own failure, then `incomplete`.
fn exit_code(verdict: Verdict, status: ExitStatus, on_error: Option<u8>) -> u8 {
    let own = status.code().or(status.signal().map(|signal| 128 + signal));
    let own = own.map_or(u8::MAX, |code| code as u8);
    match (verdict >= Verdict::Race, on_error) {
        (true, Some(0)) => own,
        (true, Some(code)) => code,
        (false, _) if own != 0 => own,
        _ => verdict.exit_code(),
    }
}
