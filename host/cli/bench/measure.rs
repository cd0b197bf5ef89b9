//! Fills in the results, the cheapest and most telling figures first.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use grace_engine::{Backend, CopyBack, Options, Session};
use grace_launch::Launch;
use grace_ptx::Shape;
use grace_report::{Report, Verdict, printable, printable_lines};

use super::racecheck::{self, Job, NoAnswer, Racecheck};
use super::results::{Base, Beside, Cell, Check, Row};
use super::subject::{Group, Subject, cut, shrink};
use super::timing::{Budget, Runner, Timing};

/// A launch is given up after this many budgets, and no fewer seconds; racecheck after half.
const PATIENCE: u32 = 60;

/// One sweep over the subjects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    /// The uninstrumented kernel, the default check and `--no-static`.
    Base,
    Racecheck,
    EveryEpoch,
}

/// Each pass with each subject's index: every base first, then the rest of the suite's figures.
pub fn schedule(subjects: &[Subject]) -> Vec<(Pass, usize)> {
    let passes = [Pass::Base, Pass::Racecheck, Pass::EveryEpoch];
    let steps = (0..subjects.len()).flat_map(|index| passes.map(|pass| (pass, index)));
    let mut steps: Vec<_> = steps.collect();
    steps.sort_by_key(|&(pass, index)| {
        let can_wait = pass != Pass::Base && subjects[index].group() != Group::Suite;
        (can_wait, pass)
    });
    steps
}

/// A device, and the limits on what is spent on it.
pub struct Bench {
    pub session: Session,
    pub budget: Budget,
    pub most_blocks: Option<u64>,
    pub deadline: Option<Instant>,
    /// The right verdict for a subject that does not know its own.
    pub expected: Option<Verdict>,
}

/// A subject with its inputs made.
struct Loaded<'a> {
    subject: &'a Subject,
    launch: Launch,
    /// The shape to time, which `launch` has only while it is being run.
    shape: Shape,
}

impl Bench {
    /// A row in which nothing is measured yet.
    pub fn empty_row(subject: &Subject) -> Row {
        let why = match subject.group() {
            Group::BarrierDeleted => "a twin is timed in the default mode only",
            _ => "the time ran out",
        };
        Row {
            name: printable(&subject.name().to_string_lossy()),
            group: subject.group(),
            data_dependent: subject.is_data_dependent(),
            blocks: None,
            base: Cell::Absent("the time ran out".into()),
            no_static: Cell::Absent(why.into()),
            every_epoch: Cell::Absent(why.into()),
            racecheck: Cell::Absent(why.into()),
        }
    }

    /// Measures what `pass` covers. An error is one in the subject's own files.
    pub fn fill(&mut self, pass: Pass, subject: &Subject, row: &mut Row) -> Result<()> {
        let is_twin = row.group == Group::BarrierDeleted;
        if self.time_left().is_zero() {
            return Ok(());
        }
        match (pass, row.base.get()) {
            (Pass::Base, _) => self.fill_base(subject, row)?,
            (Pass::Racecheck, Some(base)) if !is_twin => {
                row.racecheck = self.racecheck(subject, base).unwrap_or_else(failed);
            }
            (Pass::EveryEpoch, Some(base)) if !is_twin => {
                row.every_epoch = self.every_epoch(subject, base).unwrap_or_else(failed);
            }
            _ => {}
        }
        Ok(())
    }

    fn fill_base(&mut self, subject: &Subject, row: &mut Row) -> Result<()> {
        let mut loaded = self.load(subject)?;
        let is_twin = row.group == Group::BarrierDeleted;
        row.blocks = Some(loaded.shape.blocks());
        let base = self.base(&mut loaded, is_twin);
        row.base = base.map_or_else(failed, Cell::Measured);
        match row.base.get() {
            _ if is_twin => {}
            Some(base) => {
                let options = Options {
                    prune: false,
                    ..self.options()
                };
                let check = self.check_beside(&mut loaded, &options, base);
                row.no_static = check.map_or_else(failed, Cell::Measured);
            }
            None => {
                let why = "the default check failed";
                row.no_static = Cell::Absent(why.into());
                row.every_epoch = Cell::Absent(why.into());
                row.racecheck = Cell::Absent(why.into());
            }
        }
        Ok(())
    }

    fn load<'a>(&self, subject: &'a Subject) -> Result<Loaded<'a>> {
        let launch = subject.launch(self.most_blocks)?;
        Ok(Loaded {
            subject,
            shape: cut(&launch, self.most_blocks),
            launch,
        })
    }

    fn time_left(&self) -> Duration {
        let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
        self.deadline.map_or(Duration::MAX, left)
    }

    fn patience(&self) -> Duration {
        let budget = self.budget.time.max(Duration::from_secs(1));
        budget.saturating_mul(PATIENCE)
    }

    fn options(&self) -> Options {
        // The emulator knows a hang when it sees one, and may be slow for good reason.
        let on_gpu = self.session.backend() == Backend::Gpu;
        Options {
            // That is what racecheck looks for, and all that a GPU does.
            checks: vec![grace_report::Check::Shared],
            timeout: on_gpu.then(|| self.patience()),
            ..Options::default()
        }
    }

    /// The check comes first, so that a kernel that hangs or faults is never run unwatched.
    fn base(&mut self, loaded: &mut Loaded<'_>, is_slow: bool) -> Result<Base> {
        let default = self.check(loaded, &self.options(), is_slow)?;
        let shape = shrink(loaded.shape, default.timing.blocks);
        let uninstrumented = self.budget.time(shape, |shape, runs| {
            loaded.launch.shape = shape;
            Ok(self.session.run_plain(&loaded.launch, runs)?.times)
        })?;
        Ok(Base {
            uninstrumented,
            default,
        })
    }

    /// Times a check. One that `is_slow` may use part of the grid: it could flood the link to the
    /// host, and a launch that runs out of time takes the GPU with it.
    fn check(
        &mut self,
        loaded: &mut Loaded<'_>,
        options: &Options,
        is_slow: bool,
    ) -> Result<Check> {
        let (subject, shape) = (loaded.subject, loaded.shape);
        let may_shrink = is_slow && subject.can_shrink(&loaded.launch);
        // Only the first run's costs are those of a kernel that no cache holds.
        let (mut costs, mut report) = (None, None);
        let run = |shape, runs| {
            loaded.launch.shape = shape;
            let measured = self.session.measure(&loaded.launch, options, runs)?;
            ensure_timeable(&measured.report, subject.verdict().or(self.expected))?;
            costs.get_or_insert(measured.costs);
            report = Some(measured.report);
            Ok(measured.times)
        };
        let timing = time(self.budget, shape, may_shrink, run)?;
        let (costs, report) = costs.zip(report).context("nothing was timed")?;
        Ok(Check {
            timing,
            verdict: report.verdict().name(),
            sites: report.stats.sites,
            sites_instrumented: report.stats.sites_instrumented,
            analysis_seconds: (costs.analysis + costs.instrumentation).as_secs_f64(),
            compile_seconds: costs.compilation.as_secs_f64(),
            bytes_copied_back: report.stats.bytes_copied_back,
            extra_device_bytes: costs.extra_device_bytes,
        })
    }

    fn every_epoch(&mut self, subject: &Subject, base: &Base) -> Result<Cell<Beside<Check>>> {
        if self.session.backend() == Backend::Cpu {
            return Ok(Cell::Absent("the cpu backend copies no tables".into()));
        }
        let options = Options {
            copy_back: CopyBack::EveryEpoch,
            ..self.options()
        };
        let check = self.check_beside(&mut self.load(subject)?, &options, base);
        check.map(Cell::Measured)
    }

    /// Times a check in another mode, which must give the default mode's verdict.
    fn check_beside(
        &mut self,
        loaded: &mut Loaded<'_>,
        options: &Options,
        base: &Base,
    ) -> Result<Beside<Check>> {
        let measured = self.check(loaded, options, true)?;
        let base = self.base_on(measured.timing.blocks, loaded.subject, base)?;
        let (verdict, default) = (measured.verdict, base.default.verdict);
        ensure!(
            verdict == default,
            "the verdict is {verdict}, but {default} in the default mode"
        );
        Ok(Beside { measured, base })
    }

    fn racecheck(&mut self, subject: &Subject, base: &Base) -> Result<Cell<Beside<Racecheck>>> {
        if self.session.backend() != Backend::Gpu {
            return Ok(Cell::Absent("racecheck needs a GPU".into()));
        }
        let job = Job {
            target: subject.name(),
            blocks: self.most_blocks,
            runs: self.budget.runs,
            seconds: self.budget.time,
            timeout: (self.patience() / 2).min(self.time_left()),
        };
        Ok(match job.run() {
            Ok(Some(measured)) => {
                let base = self.base_on(measured.timing.blocks, subject, base)?;
                Cell::Measured(Beside { measured, base })
            }
            Ok(None) => Cell::Absent(format!("{} is not on PATH", racecheck::TOOL)),
            Err(error) if error.is::<NoAnswer>() => Cell::Absent(error.to_string()),
            Err(error) => return Err(error),
        })
    }

    /// The base on a grid of `blocks`, which is `known` if that is its size.
    fn base_on(&mut self, blocks: u64, subject: &Subject, known: &Base) -> Result<Base> {
        if blocks == known.uninstrumented.blocks {
            return Ok(known.clone());
        }
        let mut loaded = self.load(subject)?;
        loaded.shape = shrink(loaded.shape, blocks);
        self.base(&mut loaded, false)
    }
}

fn time(budget: Budget, shape: Shape, may_shrink: bool, run: impl Runner) -> Result<Timing> {
    if may_shrink {
        budget.time_part(shape, run)
    } else {
        budget.time(shape, run)
    }
}

fn failed<T>(error: anyhow::Error) -> Cell<T> {
    Cell::Failed(printable_lines(&format!("{error:#}")))
}

/// The time of a check that was wrong, stopped early or left something out would mislead.
fn ensure_timeable(report: &Report, expected: Option<Verdict>) -> Result<()> {
    let verdict = report.verdict();
    let details = report.findings.iter().filter_map(|f| f.detail.as_deref());
    let mut reasons = details.chain(report.unchecked.iter().map(|u| &*u.reason));
    let why = reasons.next().map(|why| format!(": {why}"));
    let (name, why) = (verdict.name(), why.unwrap_or_default());
    if let Some(expected) = expected.filter(|&expected| expected != verdict) {
        bail!("the verdict is {name}, not {}{why}", expected.name());
    }
    let finished = matches!(verdict, Verdict::Clean | Verdict::Benign | Verdict::Race);
    ensure!(finished, "the verdict is {name}{why}");
    Ok(())
}
