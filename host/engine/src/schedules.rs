//! Tries other schedules of a launch, before the run whose results count.
//!
//! Each trial runs the original kernel on a scratch copy of memory, and what it prints is dropped.
//! So neither the program nor the real run can tell that there were any.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use grace_analyze::Moment;
use grace_check::Known;
use grace_emulate::{Config, Memory, MemoryError, Schedule, Stop};
use grace_ptx::Place;
use grace_report::{Kind, Report};

use crate::cpu::{EmulatedRun, Emulation};
use crate::deadline::Deadline;
use crate::drain::CORES;
use crate::evidence::{Evidence, Interruption};
use crate::global::GlobalCheck;
use crate::subject::Subject;
use crate::{Backend, Options, findings};

/// How many schedules are tried where flags or locks choose: the fixed ones, and two at random.
const FOR_FLAGS: u32 = Schedule::FIXED + 2;
/// Where only tests of mbarriers do, or tickets choose addresses. In the first two, each warp is
/// late for each other one.
const FOR_ORDER: u32 = 2;
/// The ops after which each of those is abandoned.
const BUDGET: u64 = 1 << 20;
/// The same where threads only take tickets. Each block does so on its own, so the first few show
/// what the order can do, and a compaction or a sort costs next to nothing more.
const TICKETS_BUDGET: u64 = 1 << 17;
/// The same for the ordinary one. It is enough for the emulator to call any loop a hang.
const ORDINARY_BUDGET: u64 = 1 << 25;
/// The ops that the trials of a kernel with pooled launches may take before it has earned any.
pub(crate) const FIRST_CREDIT: i64 = 1 << 24;

impl Subject {
    /// Notes that a launch took `ops` on the emulator. Trials may take as many, so a kernel that
    /// is launched often is about half as fast at worst.
    pub fn earn_trials(&self, ops: u64) {
        self.shared.credit.fetch_add(ops.cast_signed(), Relaxed);
    }
}

/// What other schedules of a launch showed.
#[derive(Default)]
pub struct Trials {
    /// Each with its schedule's number.
    runs: Vec<(u32, Evidence)>,
    /// Why some were not run to the kernel's end.
    shortfall: Option<String>,
    /// Whether the kernel hangs in some schedule.
    pub can_hang: bool,
    /// How the ordinary schedule ended, if by a fault or a trap.
    ordinary_end: Option<Evidence>,
    /// Whether its blocks wait for later ones, so that many must be resident at once.
    pub(crate) needs_room: bool,
    /// What they cost, in the emulator's ops.
    ops: u64,
}

impl Emulation<'_> {
    /// How many schedules, from 1 on, are tried by default.
    fn default_count(&self) -> u32 {
        let Some(subject) = self.subject else {
            return 0;
        };
        let choices = self.program.choices();
        let by_flags = choices.by_flags && choices.may_wait;
        let by_tickets = choices.by_flags || choices.by_addresses && subject.has_probes();
        // Even with no branch, the schedule chooses which release an acquire finds.
        if by_flags || self.orders_by_flags() || self.chooses_global_races(subject) {
            FOR_FLAGS
        } else if choices.by_mbarriers && subject.plan.guards.is_none() || by_tickets {
            FOR_ORDER
        } else {
            0
        }
    }

    fn orders_by_flags(&self) -> bool {
        let mut instructions = (self.subject.iter()).flat_map(|subject| &subject.method.traced.all);
        instructions.any(|traced| traced.moment == Moment::Together)
    }

    /// Whether global memory is checked, and what a poll finds may order it or choose an address there.
    fn chooses_global_races(&self, subject: &Subject) -> bool {
        let choices = self.program.choices();
        choices.may_wait
            && GlobalCheck::sites(subject, self.program, self.options)
                .is_some_and(|sites| sites.has_flags || choices.by_global_addresses)
    }

    /// The schedules that are tried by default.
    fn defaults(&self) -> Vec<u32> {
        let count = self.default_count();
        let cancels = self.subject.is_some() && self.program.choices().by_cancelling;
        let extra = (cancels && count < Schedule::NO_CANCELLING).then_some(Schedule::NO_CANCELLING);
        (1..=count).chain(extra).collect()
    }

    /// Whether nothing but tickets in shared memory can let the schedule choose.
    fn has_only_tickets(&self) -> bool {
        !self.program.choices().may_wait && !self.orders_by_flags()
    }

    pub(crate) fn depends_on_schedule(&self) -> bool {
        !self.defaults().is_empty()
    }

    /// Whether an access with no probe may reach shared memory. On `gpu-sim` only the trial of the
    /// ordinary schedule shows that, so it is then neither cut short nor left out to save time.
    fn may_miss(&self) -> bool {
        self.subject.is_some_and(|Subject { survey, .. }| {
            survey.layout.size > 0 && !survey.assumed_elsewhere.is_empty()
        })
    }

    /// The schedules to try beside a run on `backend`.
    pub(crate) fn schedules(&self, backend: Backend) -> Vec<u32> {
        let (depends, is_simulated) = (self.depends_on_schedule(), backend == Backend::GpuSim);
        let others = match self.options.schedule {
            None => self.defaults(),
            // On `cpu` the real run takes it.
            Some(number @ 1..) if depends && is_simulated => vec![number],
            Some(_) => Vec::new(),
        };
        // A thread that waits in vain keeps sending what its probes log, which looks like progress.
        // So the ordinary schedule is run too, just to see how the kernel ends.
        let is_probed = self.subject.is_some_and(Subject::has_probes);
        let ordinary = (is_simulated && (is_probed || self.may_miss() || depends)).then_some(0);
        ordinary.into_iter().chain(others).collect()
    }

    /// Tries the schedules that come before a run on `backend`. `memory` stays as it is.
    pub fn try_schedules(&self, memory: &Memory, backend: Backend) -> Trials {
        let (mut schedules, next) = (self.schedules(backend), AtomicUsize::new(0));
        let mut trials = Trials::default();
        let credit = self.pooled().map(|subject| &subject.shared.credit);
        let is_spent = credit.is_some_and(|credit| credit.load(Relaxed) <= 0);
        if is_spent && self.options.schedule.is_none() {
            schedules.retain(|&number| number == 0 && self.may_miss());
            let matters = self.depends_on_schedule() && !self.has_only_tickets();
            trials.shortfall = matters.then(|| "it is launched very often".into());
        }
        if schedules.is_empty() {
            return trials;
        }
        let deadline = Deadline::new(&Options {
            timeout: self.options.timeout.map(|limit| limit / 2),
            ..self.options.clone()
        });
        let work = || {
            let mine = std::iter::from_fn(|| schedules.get(next.fetch_add(1, Relaxed)));
            Vec::from_iter(mine.map(|&number| (number, self.trial(memory, number, &deadline))))
        };
        let mut results = thread::scope(|scope| {
            let helpers =
                Vec::from_iter((1..(*CORES).min(schedules.len())).map(|_| scope.spawn(work)));
            let mut results = work();
            for helper in helpers {
                results.extend(
                    (helper.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            results
        });
        results.sort_by_key(|&(number, _)| number);
        (results.into_iter()).for_each(|(number, result)| trials.add(number, result));
        credit.inspect(|credit| _ = credit.fetch_sub(trials.ops.cast_signed(), Relaxed));
        trials
    }

    fn trial(
        &self,
        memory: &Memory,
        number: u32,
        deadline: &Deadline,
    ) -> Result<EmulatedRun, MemoryError> {
        let scratch = memory.scratch()?;
        let config = Config {
            workers: 1,
            timeout: deadline.left(),
            budget: match number {
                0 if self.may_miss() => None,
                0 => Some(ORDINARY_BUDGET),
                _ if self.options.schedule.is_some() => None,
                _ if self.has_only_tickets() => Some(TICKETS_BUDGET),
                _ => Some(BUDGET),
            },
            ..self.config(number)
        };
        let watched = self.subject.filter(|_| number != 0);
        let mut run = self.run_as(&scratch, watched, &Known::default(), config);
        let is_late = |stop: &mut Interruption| {
            matches!(
                stop,
                Interruption::TimedOut | Interruption::Emulator(Stop::Timeout, _)
            )
        };
        // To stop after the first blocks was the plan, and is no shortfall.
        run.is_abandoned &= !self.has_only_tickets();
        run.is_abandoned |= run.evidence.interruption.take_if(is_late).is_some();
        if scratch.is_stale() {
            (run.evidence, run.is_abandoned, run.polled_host) = (Evidence::default(), true, true);
        } else if run.polled_host {
            // It may have given up on a host that would have answered.
            let gave_up =
                |stop: &mut _| matches!(stop, Interruption::Emulator(Stop::Trap { .. }, _));
            run.is_abandoned |= run.evidence.interruption.take_if(gave_up).is_some();
        }
        Ok(run)
    }
}

/// The instruction at which a run ended, if by a fault or a trap.
fn stop_place(interruption: &Interruption) -> Option<Place> {
    let Interruption::Emulator(stop, _) = interruption else {
        return None;
    };
    match stop {
        Stop::Fault(fault) => Some(fault.place),
        Stop::Trap { place, .. } => Some(*place),
        Stop::Hang(_) | Stop::Unsupported { .. } | Stop::Timeout => None,
    }
}

impl Trials {
    /// Whether they have nothing to add to a report.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.shortfall.is_none()
    }

    fn add(&mut self, number: u32, result: Result<EmulatedRun, MemoryError>) {
        let run = match result {
            Ok(run) => run,
            Err(error) => return self.shortfall = Some(error.to_string()),
        };
        self.ops += run.ops;
        self.can_hang |= matches!(
            run.evidence.interruption,
            Some(Interruption::Emulator(Stop::Hang(_), _))
        );
        if number == 0 {
            self.needs_room = run.needed_room;
            self.ordinary_end = (run.evidence.interruption)
                .filter(|it| stop_place(it).is_some())
                .map(|stop| Evidence {
                    interruption: Some(stop),
                    ..Evidence::default()
                });
            let evidence = Evidence {
                missed: run.evidence.missed,
                ..Evidence::default()
            };
            (self.runs).extend((!evidence.missed.is_empty()).then_some((number, evidence)));
            return;
        }
        if run.is_abandoned {
            self.shortfall = Some(match run.polled_host {
                true => "it uses memory that the host may write".into(),
                false => "the launch is long".into(),
            });
        }
        self.runs.push((number, run.evidence));
    }

    /// Whether they report the fault or the trap that ends the ordinary schedule.
    pub fn show_ordinary_end(&self) -> bool {
        let place = |evidence: &Evidence| stop_place(evidence.interruption.as_ref()?);
        let ordinary = self.ordinary_end.as_ref().and_then(place);
        ordinary.is_some() && self.evidence().any(|other| place(other) == ordinary)
    }

    pub(crate) fn evidence(&self) -> impl Iterator<Item = &Evidence> {
        self.runs.iter().map(|(_, evidence)| evidence)
    }

    /// Adds to the real run's `report` what only other schedules showed, each with its replay.
    pub(crate) fn add_to(&self, report: &mut Report, subject: &Subject, options: &Options) {
        let ordinary = (self.ordinary_end.as_ref()).map_or_else(Vec::new, |end| {
            findings::report(subject, end, options).findings
        });
        for (number, evidence) in &self.runs {
            let Report {
                mut findings,
                unchecked,
                ..
            } = findings::report(subject, evidence, options);
            // One hang tends to leave threads at other lines in every schedule.
            let hangs = report.findings.iter().any(|known| known.kind == Kind::Hang);
            findings.retain(|finding| !(hangs && finding.kind == Kind::Hang));
            for finding in &mut findings {
                // All of these runs are one launch.
                finding.launches = 0;
                let is_ordinary = ordinary.iter().any(|known| known.is_same(finding));
                finding.replay = (!is_ordinary).then(|| format!("--schedule {number}"));
            }
            report.merge(Report {
                findings,
                unchecked,
                ..Report::default()
            });
        }
        (report.findings.iter_mut()).for_each(|finding| finding.launches = 1);
        report.findings.sort_by_key(|finding| finding.severity);
        report.warnings.extend(self.shortfall.as_ref().map(|reason| {
            format!(
                "other schedules of `{}` were tried only in part, since {reason}; `--schedule N`, with N from 1, takes one to its end",
                grace_demangle::short_function(&subject.name())
            )
        }));
    }
}
