//! Takes launches through the stages, on one backend.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use grace_cuda::Card;
use grace_gpu::{ExclusiveDevice, SimConfig, Simulated};
use grace_launch::Launch;
use grace_report::{Check, Report};

use crate::cache::KernelCache;
use crate::code::KernelCode;
use crate::cpu::EmulatorRunner;
use crate::device::DeviceRunner;
use crate::evidence::{Evidence, Interruption};
use crate::schedules::Trials;
use crate::subject::Subject;
use crate::{Arguments, Backend, Options, Policy};

/// How many kernels a session keeps the analyses of.
const CACHED_KERNELS: usize = 16;

/// What a check cost, apart from the run itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// Finding the sites and analysing them.
    pub analysis: Duration,
    /// Rewriting the PTX.
    pub instrumentation: Duration,
    /// The driver's compilation, or the emulator's decoding.
    pub compilation: Duration,
    /// Checking tables on the host, over all its threads. This overlaps the run.
    pub checking: Duration,
    /// Device memory for the tables, in bytes.
    pub extra_device_bytes: u64,
}

/// The result of [`Session::check`].
#[derive(Clone, Debug)]
pub struct Checked {
    /// What was found.
    pub report: Report,
    /// What each buffer argument holds afterwards. A GPU that faulted or timed out gives none.
    pub buffers: Vec<Option<Vec<u8>>>,
    /// What an emulated kernel printed. A GPU prints for itself.
    pub printed: Vec<u8>,
    /// What it cost.
    pub costs: Costs,
}

/// The result of [`Session::measure`].
#[derive(Clone, Debug)]
pub struct Measured {
    /// What the last run found.
    pub report: Report,
    /// What it cost.
    pub costs: Costs,
    /// Each run, from the launch until the last table was checked.
    pub times: Vec<Duration>,
}

/// The result of [`Session::run_plain`].
#[derive(Clone, Debug)]
pub struct Plain {
    /// What each buffer argument holds afterwards.
    pub buffers: Vec<Option<Vec<u8>>>,
    /// Each run, from the launch until the kernel ended.
    pub times: Vec<Duration>,
}

/// A kernel that is ready to run on some backend.
pub(crate) trait Runner {
    /// Restores the inputs and runs it once.
    fn run(&mut self) -> Result<Evidence>;

    /// What each buffer argument holds now.
    fn buffers(&mut self) -> Result<Vec<Option<Vec<u8>>>>;

    /// Runs it `runs` times, at least once, or until a run is cut short. Gives the last evidence.
    fn repeat(&mut self, runs: usize) -> Result<(Evidence, Vec<Duration>)> {
        let mut times = Vec::new();
        loop {
            let evidence = self.run()?;
            times.push(evidence.time);
            if times.len() >= runs || evidence.interruption.is_some() {
                return Ok((evidence, times));
            }
        }
    }
}

/// An open backend. Use it from the thread that opened it.
pub struct Session {
    backend: Backend,
    gpu: Option<Box<dyn ExclusiveDevice>>,
    no_gpu_reason: Option<String>,
    /// The latest used is last. A device keeps no kernel from one launch to the next.
    kernels: Vec<KernelCache<()>>,
}

impl Session {
    /// Opens a backend. For [`Backend::Gpu`] the error says what is missing.
    pub fn open(backend: Backend) -> Result<Self> {
        let (backend, gpu, no_gpu_reason) = match backend {
            Backend::Gpu => (backend, Some(grace_gpu::open()?), None),
            Backend::Auto => match grace_gpu::open() {
                Ok(gpu) => (Backend::Gpu, Some(gpu), None),
                Err(reason) => (Backend::Cpu, None, Some(format!("{reason:#}"))),
            },
            Backend::Cpu | Backend::GpuSim => (backend, None, None),
        };
        Ok(Self {
            backend,
            gpu,
            no_gpu_reason,
            kernels: Vec::new(),
        })
    }

    /// The backend in use. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The card's name, on a GPU.
    pub fn device_name(&self) -> Option<&str> {
        self.gpu.as_ref().map(|gpu| gpu.card().name)
    }

    /// Why [`Backend::Auto`] did not take a GPU.
    pub fn no_gpu_reason(&self) -> Option<&str> {
        self.no_gpu_reason.as_deref()
    }

    /// Runs a launch once, and checks it. An error means that it could not be run.
    pub fn check(&mut self, launch: &Launch, options: &Options) -> Result<Checked> {
        let (Measured { report, costs, .. }, printed, buffers) =
            self.checked(launch, options, None, |runner| runner.buffers())?;
        Ok(Checked {
            report,
            buffers,
            printed,
            costs,
        })
    }

    /// Prepares a launch once, and times `runs` checks of it. No other schedule is tried.
    pub fn measure(&mut self, launch: &Launch, options: &Options, runs: usize) -> Result<Measured> {
        Ok(self.checked(launch, options, Some(runs), |_| Ok(()))?.0)
    }

    /// Times `runs` runs of the uninstrumented kernel. It is an error if one does not finish.
    pub fn run_plain(&mut self, launch: &Launch, runs: usize) -> Result<Plain> {
        let (options, mut costs) = (Options::default(), Costs::default());
        self.with_runner(launch, None, &options, (&mut costs, None), |runner| {
            let (evidence, times) = runner.repeat(runs)?;
            let path = launch.path.display();
            match evidence.interruption {
                None => Ok(Plain {
                    buffers: runner.buffers()?,
                    times,
                }),
                Some(Interruption::Emulator(stop, _)) => bail!("{path}: {stop}"),
                Some(Interruption::Gpu(error)) => {
                    bail!("{path}: the GPU stopped the kernel: {error}")
                }
                Some(Interruption::TimedOut) => bail!("{path}: the time limit ran out"),
            }
        })
    }

    fn analyse(&mut self, launch: &Launch, options: &Options) -> Result<Arc<Subject>> {
        let known = (self.kernels.iter()).rposition(|cache| cache.code().is_of(launch));
        let cache = match known {
            Some(position) => self.kernels.remove(position),
            None => KernelCache::new(KernelCode::of(launch), Policy::LaunchFile),
        };
        let prepared = cache.prepare(launch.shape, None, Arguments::OfLaunch(launch), options);
        if self.kernels.len() == CACHED_KERNELS {
            self.kernels.remove(0);
        }
        self.kernels.push(cache);
        Ok(prepared?.subject.clone())
    }

    fn checked<T>(
        &mut self,
        launch: &Launch,
        options: &Options,
        timed_runs: Option<usize>,
        afterwards: impl Fn(&mut dyn Runner) -> Result<T>,
    ) -> Result<(Measured, Vec<u8>, T)> {
        let (start, checks) = (Instant::now(), options.checks_on(self.backend));
        ensure!(
            checks.iter().any(|&check| check != Check::Streams),
            "the {} backend can make none of the chosen checks on one launch",
            self.backend.name()
        );
        let options = &Options {
            checks,
            ..options.clone()
        };
        let mut subject = self.analyse(launch, options)?;
        let mut costs = Costs {
            analysis: start.elapsed(),
            ..Costs::default()
        };
        let (runs, mut trials) = (timed_runs.unwrap_or(1), Trials::default());
        let mut earlier = None;
        let ((evidence, times), extra) = loop {
            let results = (&mut costs, timed_runs.is_none().then_some(&mut trials));
            let work = |runner: &mut dyn Runner| Ok((runner.repeat(runs)?, afterwards(runner)?));
            let mut outcome = self.with_runner(launch, Some(&subject), options, results, work)?;
            if let Some(earlier) = earlier.take() {
                outcome.0.0.keep_findings_of(earlier);
            }
            let evidence = &outcome.0.0;
            let shown = || trials.evidence().chain([evidence]);
            // A proof that has failed explains no fault either. Only an emulator goes on after one.
            let is_out_of_range = shown().any(|seen| seen.out_of_range.is_some())
                && (self.gpu.is_none() || evidence.interruption.is_none());
            subject = if let Some(detail) = evidence.wants_detail.filter(|&d| d > subject.detail) {
                earlier = Some(outcome.0.0);
                Arc::new(subject.traced_in(detail))
            } else if evidence.interruption.is_some() && !is_out_of_range {
                break outcome;
            } else if subject.class.plan.is_some()
                && (is_out_of_range
                    || shown().any(|seen| !seen.missed.is_empty() || seen.unforeseen.is_some()))
            {
                // No proof counted on that access, so none of them holds.
                let unpruned = Options {
                    prune: false,
                    ..options.clone()
                };
                self.analyse(launch, &unpruned)?
            } else if shown().any(|seen| subject.needs_trace(seen)) {
                Arc::new(subject.traced())
            } else {
                break outcome;
            };
            costs.instrumentation = Duration::ZERO;
        };
        costs.checking = evidence.checking;
        let report = Report {
            backend: self.backend.name().into(),
            device: self.device_name().map(Into::into),
            ..subject.report(&evidence, &trials, options)
        };
        Ok((
            Measured {
                report,
                costs,
                times,
            },
            evidence.printed,
            extra,
        ))
    }

    /// Makes the launch ready on this backend, to be checked if there is a `subject`, and calls `work`.
    /// If there is a place for `trials`, an emulated backend makes them first.
    fn with_runner<T>(
        &mut self,
        launch: &Launch,
        subject: Option<&Subject>,
        options: &Options,
        (costs, trials): (&mut Costs, Option<&mut Trials>),
        work: impl FnOnce(&mut dyn Runner) -> Result<T>,
    ) -> Result<T> {
        let mut simulated;
        let device: &mut dyn ExclusiveDevice = match &mut self.gpu {
            Some(gpu) => gpu.as_mut(),
            None if self.backend == Backend::GpuSim => {
                let mut card = SimConfig::default();
                // The device gives the better reason for a launch that cannot be made.
                let options = &Options {
                    checks: options.checks_on(self.backend),
                    ..options.clone()
                };
                if let Some(trials) = trials
                    && let Ok(mut original) = EmulatorRunner::new(launch, subject, options)
                {
                    *trials = original.try_schedules(self.backend)?;
                    if trials.can_hang {
                        return work(&mut original);
                    }
                    if trials.needs_room {
                        card.multiprocessors = Card::H100.multiprocessors;
                        card.blocks_per_multiprocessor = Card::H100.blocks_per_multiprocessor;
                    }
                }
                let split_warps = !options.lockstep_warps;
                simulated = Simulated::new(SimConfig {
                    seed: options.seed,
                    split_warps,
                    architecture: launch.module.architecture().unwrap_or(0),
                    ..card
                });
                &mut simulated
            }
            None => {
                let start = Instant::now();
                let mut runner = EmulatorRunner::new(launch, subject, options)?;
                costs.compilation = start.elapsed();
                if let Some(trials) = trials {
                    *trials = runner.try_schedules(self.backend)?;
                }
                return work(&mut runner);
            }
        };
        let result = DeviceRunner::plain(device, launch, options).and_then(|mut runner| {
            costs.compilation = runner.compilation;
            if let Some(subject) = subject {
                runner.instrument(subject, options, costs)?;
            }
            work(&mut runner)
        });
        device.release();
        result
    }
}
