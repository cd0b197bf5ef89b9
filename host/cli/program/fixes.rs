//! Verifies fixes for a program's races, on the launches that its processes have saved.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use grace_engine::{Backend, Options, Session};
use grace_journal::{SavedLaunch, saved_launches};
use grace_launch::{Argument, Flags, Launch};
use grace_ptx::{Directive, Immediate, Initial, Shape, Type};
use grace_report::{Finding, Fix, Report, Sources};

const NOT_SAVED: &str = "the launch's inputs were too large to save, or could not be followed; \
                         check a smaller launch";
const NOT_SAVED_ON_GPU: &str =
    "on a GPU the launch's inputs could not be saved cheaply; `--backend cpu` saves them";
const NOT_SHOWN: &str = "the race does not show when its launch is run on its own, as happens \
                         with textures, tensor maps and memory that the host writes";
const NARROWER: &str = "the launches that were saved show the race only between nearer threads; \
                        check the other launch on its own";
const LATE: &str = "the search ran out of time";

/// Gives each race of `report` a fix, or the reason why it has none. It gives up after about `time`.
///
/// A saved launch is first checked as it is. A fix counts only for a race that shows there too, in
/// its widest scope.
pub fn suggest(
    folder: &Path,
    options: &Options,
    sources: &dyn Sources,
    time: Duration,
    report: &mut Report,
) {
    let (deadline, mut tried) = (Instant::now() + time, BTreeSet::new());
    let is_on_gpu = report.backend == Backend::Gpu.name();
    for index in 0..report.findings.len() {
        let mut reason = None;
        for path in candidates(folder, &report.findings[index]) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                reason = Some(LATE.into());
                break;
            };
            if !report.findings[index].awaits_fix() || !tried.insert(path.clone()) {
                reason.get_or_insert(NOT_SHOWN.into());
                continue;
            }
            match replay(
                &path,
                &report.findings[index].kernel,
                options,
                sources,
                left,
            ) {
                Ok(None) => _ = tried.remove(&path),
                Ok(Some(mut replayed)) => {
                    grace_launcher::gather_strings(folder, &mut replayed);
                    adopt(&replayed, report);
                    let is_late = Instant::now() >= deadline;
                    let is_shown = same_race(&replayed, &report.findings[index]).is_some();
                    let cause = if is_shown { NARROWER } else { NOT_SHOWN };
                    reason = Some(if is_late { LATE } else { cause }.into());
                }
                Err(error) => reason = Some(format!("the launch cannot be run again: {error:#}")),
            }
        }
        let finding = &mut report.findings[index];
        if finding.awaits_fix() {
            let unsaved = if is_on_gpu {
                NOT_SAVED_ON_GPU
            } else {
                NOT_SAVED
            };
            finding.settle_fix(Fix::NotFound(reason.unwrap_or(unsaved.into())));
        }
    }
}

/// The folder of the race's own launch. If that was not saved, or another may have widened the
/// race's scope, those of its process's later ones too.
fn candidates(folder: &Path, race: &Finding) -> Vec<PathBuf> {
    let Some(origin) = race.origin.as_ref().filter(|_| race.awaits_fix()) else {
        return Vec::new();
    };
    let parent = saved_launches(folder, origin.pid);
    let entries = std::fs::read_dir(&parent).into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let numbers: BTreeSet<u64> = numbers.collect();
    let is_saved = numbers.contains(&origin.launch) && origin.last_launch.is_none();
    let last = match is_saved && race.scopes.len() <= 1 {
        true => origin.launch,
        false => u64::MAX,
    };
    let chosen = numbers.range(origin.launch..=last);
    chosen.map(|n| parent.join(n.to_string())).collect()
}

/// Checks a saved launch, and looks for fixes. Gives `None` if it is of another kernel.
fn replay(
    path: &Path,
    kernel: &str,
    options: &Options,
    sources: &dyn Sources,
    time: Duration,
) -> Result<Option<Report>> {
    let start = Instant::now();
    let launch = match path.join("launch.toml") {
        file if file.exists() => Launch::load(file, &Flags::default())?,
        _ => restore(SavedLaunch::read(path)?)?,
    };
    if *launch.kernel().name != *kernel {
        return Ok(None);
    }
    let options = Options {
        timeout: Some(time),
        ..options.clone()
    };
    let mut report = Session::open(Backend::Cpu)?
        .check(&launch, &options)?
        .report;
    if let Some(left) = time.checked_sub(start.elapsed()) {
        grace_fix::suggest(&launch, &options, sources, left, &mut report);
    }
    Ok(Some(report))
}

/// Takes the fixes of a saved launch for the races that it shares with `report`.
fn adopt(replayed: &Report, report: &mut Report) {
    for race in report.findings.iter_mut().filter(|race| race.awaits_fix()) {
        let same =
            same_race(replayed, race).filter(|same| same.scopes.last() >= race.scopes.last());
        if let Some(fix) = same.and_then(|same| same.fix.clone()) {
            race.settle_fix(fix);
        }
    }
}

fn same_race<'a>(replayed: &'a Report, race: &Finding) -> Option<&'a Finding> {
    replayed.findings.iter().find(|other| other.is_same(race))
}

fn restore(saved: SavedLaunch) -> Result<Launch> {
    let shape = Shape {
        grid: saved.grid,
        block: saved.block,
        shared_bytes: saved.shared_bytes,
    };
    let arguments = saved.arguments.into_iter().map(Argument::Value).collect();
    let mut launch = Launch::new(saved.unit, &saved.ptx, &saved.kernel, shape, arguments)?;
    launch.memory = saved.memory.into();
    let kernel = &mut launch.module.functions[launch.entry.index()];
    if kernel.cluster() != saved.cluster {
        kernel.directives.retain(|old| old.name != "maxclusterrank");
        kernel.directives.push(Directive {
            name: "reqnctapercluster".into(),
            values: saved.cluster.into(),
        });
    }
    for (name, bytes) in saved.variables {
        let mut variables = launch.module.variables.iter_mut();
        if let Some(variable) = variables.find(|variable| *variable.name == *name) {
            (variable.align, variable.ty) = (Some(variable.alignment()), Type::B8);
            (variable.vector, variable.dims) = (1, vec![bytes.len() as u64]);
            let number = |byte: u8| Initial::Number(Immediate::Int(byte.into()));
            variable.init = bytes.into_iter().map(number).collect();
            variable.linkage.take_if(|linkage| linkage == "extern");
        }
    }
    Ok(launch)
}
