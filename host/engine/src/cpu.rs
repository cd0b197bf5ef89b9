//! The `cpu` backend: the emulator runs the original kernel, and the checker watches.

use std::num::NonZeroU32;
use std::time::Instant;

use anyhow::{Result, anyhow};
use grace_check::{Checker, Known};
use grace_emulate::{Config, Memory, Program, Schedule};
use grace_launch::Launch;
use grace_report::Check;

use crate::arguments::Bound;
use crate::deadline::Deadline;
use crate::evidence::{Evidence, Interruption};
use crate::global::GlobalCheck;
use crate::pipeline::GuardWatcher;
use crate::schedules::Trials;
use crate::session::Runner;
use crate::subject::Subject;
use crate::trace::{Meaning, TensorMaps};
use crate::watch::{Epochs, Events, Watcher};
use crate::{Backend, Options};

/// One launch of the original kernel, on the emulator.
#[derive(Clone, Copy)]
pub struct Emulation<'a> {
    /// The kernel.
    pub program: &'a Program,
    /// The bytes of each parameter.
    pub params: &'a [Vec<u8>],
    /// With a subject, whose watch `program` was decoded with, the launch is checked.
    pub subject: Option<&'a Subject>,
    /// The tensor maps that it may use.
    pub maps: &'a TensorMaps,
    /// How to check it.
    pub options: &'a Options,
    /// Where to gather what it touches in global memory, if that is wanted.
    pub recording: Option<&'a crate::Recording<'a>>,
}

/// What one run on the emulator gave.
pub(crate) struct EmulatedRun {
    /// What it showed.
    pub evidence: Evidence,
    /// See [`grace_emulate::Outcome::ops`].
    pub ops: u64,
    pub is_abandoned: bool,
    pub polled_host: bool,
    pub needed_room: bool,
}

impl Emulation<'_> {
    /// Runs it on `memory`.
    pub fn run(&self, memory: &Memory) -> Evidence {
        let chosen = self.options.schedule.filter(|_| self.depends_on_schedule());
        let (pooled, none) = (self.pooled(), Known::default());
        let known = pooled.map_or(&none, |subject| &subject.known);
        let run = self.run_as(
            memory,
            self.subject,
            known,
            self.config(chosen.unwrap_or(0)),
        );
        pooled.inspect(|subject| subject.earn_trials(run.ops));
        run.evidence
    }

    /// The subject, if its launches share their findings and their credit for trials.
    pub(crate) fn pooled(&self) -> Option<&Subject> {
        (self.subject).filter(|subject| subject.shared.policy.pools_launches())
    }

    /// The emulator's settings for the schedule with this number. The ordinary one has 0.
    pub(crate) fn config(&self, schedule: u32) -> Config {
        Config {
            timeout: self.options.timeout,
            monitor: self.options.monitor.clone(),
            schedule: NonZeroU32::new(schedule).map(|number| Schedule {
                number,
                split_warps: !self.options.lockstep_warps,
            }),
            ..Config::default()
        }
    }

    /// The checker watches only if `watched` is given.
    pub(crate) fn run_as(
        &self,
        memory: &Memory,
        watched: Option<&Subject>,
        known: &Known,
        config: Config,
    ) -> EmulatedRun {
        let options = self.options;
        let deadline = Deadline::new(&Options {
            timeout: config.timeout,
            ..options.clone()
        });
        let global =
            watched.and_then(|it| GlobalCheck::new(it, self.program, self.params, options));
        let run = (memory, config, global.as_ref());
        match watched.filter(|subject| subject.needs_watching()) {
            None => self.checked_by(run, || ()),
            Some(subject) if !subject.guards().is_empty() => {
                self.checked_by(run, || GuardWatcher::new(subject))
            }
            Some(subject) if subject.method.traces => {
                let meaning = Meaning::new(subject, subject.rules(options), self.maps.clone());
                self.checked_by(run, || Events::new(&meaning, &deadline))
            }
            Some(subject) => {
                let (rules, must_stop) = (subject.rules(options), || deadline.has_passed());
                self.checked_by(run, || {
                    let checker = Checker::new(&rules).knowing(known).until(&must_stop);
                    Epochs::new(subject, checker, options.lockstep_warps)
                })
            }
        }
    }

    /// Puts the check of global memory, if there is one, around each watcher.
    fn checked_by<W: Watcher>(
        &self,
        (memory, mut config, global): (&Memory, Config, Option<&GlobalCheck<'_>>),
        watcher: impl Fn() -> W + Sync,
    ) -> EmulatedRun {
        let Some(global) = global else {
            return self.watched_by(memory, &config, watcher);
        };
        config.shown = config.shown.max(global.shown);
        config.flags.clone_from(&global.flags);
        self.watched_by(memory, &config, || global.around(watcher()))
    }

    fn watched_by<W: Watcher>(
        &self,
        memory: &Memory,
        config: &Config,
        watcher: impl Fn() -> W + Sync,
    ) -> EmulatedRun {
        let Some(recording) = self.recording else {
            return self.observed_by(memory, config, watcher);
        };
        let config = Config {
            shown: config.shown.max(grace_emulate::Shown::Barriers),
            ..config.clone()
        };
        self.observed_by(memory, &config, || recording.around(watcher()))
    }

    fn observed_by<W: Watcher>(
        &self,
        memory: &Memory,
        config: &Config,
        watcher: impl Fn() -> W + Sync,
    ) -> EmulatedRun {
        let start = Instant::now();
        let outcome = grace_emulate::run(self.program, memory, self.params, config, watcher);
        let assumed = (self.subject).map_or(&[][..], |subject| &subject.survey.assumed_elsewhere);
        let mut missed = outcome.reached_shared;
        missed.retain(|place| assumed.binary_search(place).is_ok());
        let mut evidence = Evidence {
            time: start.elapsed(),
            interruption: outcome.stop.map(|stop| Interruption::Emulator(stop, None)),
            last_cluster: outcome.last_cluster,
            thread_instructions: outcome.thread_instructions,
            printed: outcome.printed,
            missed,
            undefined: outcome.undefined,
            names: crate::BufferNames::new(self.program.variables(), self.params),
            ..Evidence::default()
        };
        for mut part in outcome.observers.into_iter().map(W::into_evidence) {
            evidence.interruption = evidence.interruption.or(part.interruption.take());
            evidence.absorb(part);
        }
        EmulatedRun {
            evidence,
            ops: outcome.ops,
            is_abandoned: outcome.is_abandoned,
            polled_host: outcome.polled_host,
            needed_room: outcome.needed_room,
        }
    }
}

/// A launch with its arguments in the emulator's memory.
pub(crate) struct EmulatorRunner<'a> {
    subject: Option<&'a Subject>,
    options: &'a Options,
    program: Program,
    memory: Memory,
    bound: Bound<'a>,
}

impl<'a> EmulatorRunner<'a> {
    pub fn new(
        launch: &'a Launch,
        subject: Option<&'a Subject>,
        options: &'a Options,
    ) -> Result<Self> {
        let program = Program::decode(&launch.module, launch.entry, &launch.shape, |place| {
            subject?.watch(place)
        });
        let program =
            program.map_err(|e| anyhow!("{}:{}: {}", launch.path.display(), e.line, e.cause))?;
        let mut memory = Memory::default();
        if subject.is_some() && options.checks.contains(&Check::Undefined) {
            memory.follow_undefined();
        }
        let bound = Bound::new(launch, &mut memory)?;
        Ok(Self {
            subject,
            options,
            program,
            memory,
            bound,
        })
    }

    fn emulation(&self) -> Emulation<'_> {
        Emulation {
            program: &self.program,
            params: &self.bound.params,
            subject: self.subject,
            maps: &self.bound.tensor_maps,
            options: self.options,
            recording: None,
        }
    }

    fn restore_inputs(&self) -> Result<()> {
        let mut inputs = self.bound.inputs.iter();
        Ok(inputs.try_for_each(|(address, contents)| self.memory.write(*address, contents))?)
    }

    /// Tries the schedules that come before a run on `backend`.
    pub fn try_schedules(&self, backend: Backend) -> Result<Trials> {
        let emulation = self.emulation();
        if !emulation.schedules(backend).is_empty() {
            self.restore_inputs()?;
        }
        Ok(emulation.try_schedules(&self.memory, backend))
    }
}

impl Runner for EmulatorRunner<'_> {
    fn run(&mut self) -> Result<Evidence> {
        self.restore_inputs()?;
        Ok(self.emulation().run(&self.memory))
    }

    fn buffers(&mut self) -> Result<Vec<Option<Vec<u8>>>> {
        self.bound
            .read_back(|address, bytes| Ok(self.memory.read(address, bytes)?))
    }
}
