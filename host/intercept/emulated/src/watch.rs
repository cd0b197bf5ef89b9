//! Runs the stand-in's kernels through the engine, and puts what goes wrong in the journal.
//!
//! On `cpu` a launch is checked here. On `gpu-sim` the hooks check it, and only the trials of other
//! schedules are made here.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Result, anyhow};
use grace_cuda::threads::with_deep_stack;
use grace_cuda::{Card, Error, Status};
use grace_emulate::{Choices, Hostile, Memory, Program, Stop, TensorMap, Watch};
use grace_engine::{
    Arguments, Backend, BoxShape, Emulation, Evidence, GlobalSites, Interruption, KernelCache,
    KernelCode, Policy, Recent, Trials,
};
use grace_hooks::monitor::{self, Analysed, KernelName, PendingLaunch, TENSOR_MAPS};
use grace_hooks::origin::{self, LaunchOrigin};
use grace_hooks::{Live, originals, system};
use grace_ptx::{Place, Shape};
use grace_report::Check;
use grace_stand_in_api::order::OrderWatcher;
use grace_stand_in_api::{
    Allocation, Embedder, Execution, QueuedLaunch, Refuser, allocation_at, own_stream,
};

use crate::memory::MemoryBefore;
use crate::{allocations, inputs, streams};

thread_local! {
    /// Where the host made the launch that this thread is running. Its children have that origin too.
    static RUNNING: RefCell<Option<LaunchOrigin>> = const { RefCell::new(None) };
}

pub struct Watcher;

impl Embedder for Watcher {
    /// It is chosen when the program first uses CUDA, and stays.
    fn card(&self) -> Option<Card> {
        static CARD: LazyLock<Option<Card>> = LazyLock::new(|| {
            let asked = monitor::get().settings.architecture;
            Card::emulated(asked.unwrap_or_else(grace_stand_in_api::suitable_architecture))
        });
        *CARD
    }

    fn hostile(&self) -> Option<Hostile> {
        let monitor = monitor::get();
        monitor.has_hooks().then_some(Hostile {
            seed: monitor.options.seed,
            split_warps: !monitor.options.lockstep_warps,
        })
    }

    fn follows_undefined(&self) -> bool {
        let monitor = monitor::get();
        !monitor.has_hooks()
            && monitor
                .options
                .checks
                .contains(&grace_report::Check::Undefined)
    }

    /// With no hooks above, this is where a launch is chosen for checking.
    fn prepare(&self, launch: &QueuedLaunch) -> Status<Execution> {
        let (monitor, name) = (monitor::get(), &state(launch).name);
        let undecoded = |reason: anyhow::Error| {
            monitor.gap(&name.text, format!("{reason:#}"));
            Error::INVALID_PTX
        };
        if monitor.has_hooks() || !monitor.admit(name)? {
            let run = Unwatched {
                program: decode_unwatched(launch).map_err(undecoded)?,
                launch: launch.clone(),
                origin: LaunchOrigin::current(),
            };
            return Ok(Box::new(move |memory| {
                RUNNING.set(Some(run.origin.clone()));
                run.execute(memory)
            }));
        }
        let watched = Watched::new(launch, None).map_err(undecoded)?;
        let pending = PendingLaunch {
            analysed: &watched.class.analysed,
            arguments: &Vec::from_iter(launch.arguments.iter().map(Vec::as_slice)),
            // SAFETY: the stand-in is the driver, and its own stream lasts as long as the process.
            stream: unsafe { Live::new(own_stream()) },
            variable: &|name| launch.kernel.variable(name).map(u64::from),
        };
        pending.offer();
        monitor.launched(name, watched.class.analysed.subject.stats());
        let origin = LaunchOrigin::current();
        Ok(Box::new(move |memory| {
            RUNNING.set(Some(origin.clone()));
            watched.saving(memory, &origin, || {
                let trials = watched.emulation().try_schedules(memory, Backend::Cpu);
                watched.run(memory, &trials, &origin)
            })
        }))
    }

    /// No hooks see such a launch, so it is watched directly on either backend. The host's launches
    /// run ahead of it, so it has no number among them, and only its name can leave it out.
    fn run_child(&self, launch: &QueuedLaunch, memory: &Memory) -> Status<Ending> {
        let (monitor, name) = (monitor::get(), &state(launch).name);
        let undecoded = |reason: anyhow::Error| {
            monitor.gap(&name.text, format!("{reason:#}"));
            Error::INVALID_PTX
        };
        let origin = RUNNING.with_borrow(Clone::clone).ok_or(Error::UNKNOWN)?;
        if !(name.is_admitted() && monitor.is_target()) {
            let run = Unwatched {
                program: decode_unwatched(launch).map_err(undecoded)?,
                launch: launch.clone(),
                origin,
            };
            return Ok(run.run(memory, None));
        }
        let watched = Watched::new(launch, None).map_err(undecoded)?;
        monitor.launched(name, watched.class.analysed.subject.stats());
        Ok(watched.saving(memory, &origin, || {
            let trials = watched.emulation().try_schedules(memory, Backend::Cpu);
            watched.run(memory, &trials, &origin)
        }))
    }

    /// Hooks, if there are any, have counted the call already.
    fn launching(&self, call: &mut dyn FnMut() -> Status) -> Status {
        match monitor::get().has_hooks() {
            true => call(),
            false => {
                origin::note_call();
                system::launching(call)
            }
        }
    }

    fn driver_function(&self, name: &CStr) -> Option<usize> {
        grace_hooks::driver_function(name)
    }

    fn order_watcher(&self) -> Option<&'static dyn OrderWatcher> {
        let monitor = monitor::get();
        static IS_WANTED: OnceLock<bool> = OnceLock::new();
        let is_wanted = || monitor.options.checks.contains(&Check::Streams) && monitor.is_target();
        IS_WANTED
            .get_or_init(is_wanted)
            .then_some(&streams::Streams)
    }

    fn allocated(&self, allocation: Allocation, variable: Option<&str>) {
        if !monitor::get().has_hooks() {
            allocations::note(allocation, variable);
        }
    }

    fn freed(&self, allocation: Allocation) {
        allocations::forget(allocation);
    }

    fn tensor_map_encoded(&self, map: &TensorMap, bytes: &[u8; 128]) {
        if !monitor::get().has_hooks() {
            TENSOR_MAPS.insert(bytes, BoxShape::of(map));
        }
    }

    fn not_covered(&self, kernel: &str, reason: &str) {
        monitor::get().gap(kernel, reason);
    }

    fn nvidias_runtime_starts(&self, address: usize) {
        monitor::get().gap("", crate::static_runtime::why_unreached(address));
    }

    fn runs_other_code(&self, kernel: &str, reason: &str) {
        if KernelName::new(kernel.into()).is_admitted() {
            monitor::get().lasting_gap(kernel, reason);
        }
    }

    fn library_works(&self) {
        monitor::get().allow_no_launch();
    }

    fn not_compiled(&self, reason: &str) {
        monitor::get().warn(reason.into());
    }

    /// Hooks record a launch call's refusal themselves, unless they go on to launch in another way.
    fn refused(&self, kernel: Option<&str>, error: Error, by: Refuser) {
        if by != Refuser::LaunchCall || !monitor::get().has_hooks() {
            monitor::get().refused(
                kernel.map(|name| KernelName::new(name.into())).as_ref(),
                error,
            );
        }
    }

    fn panicked(&self) {
        grace_hooks::note_panic();
    }
}

/// What is kept for each kernel.
struct KernelState {
    name: KernelName,
    /// The error is why the emulator cannot run a class.
    watched: KernelCache<Result<Arc<WatchedClass>, String>>,
    /// By the shape and the cluster.
    unwatched: Recent<(Shape, Option<[u32; 3]>), Arc<Program>>,
    /// Whether it has been decoded, and found to [poll](polls).
    polls: AtomicBool,
}

/// A kernel that is decoded so that the engine sees its accesses.
pub struct WatchedClass {
    pub analysed: Arc<Analysed>,
    program: Program,
    global_sites: OnceLock<GlobalSites>,
}

impl WatchedClass {
    pub fn global_sites(&self) -> &GlobalSites {
        (self.global_sites).get_or_init(|| GlobalSites::new(&self.analysed.subject, &self.program))
    }

    /// See [`GlobalSites::choices_by`].
    pub fn choices_by(&self, site: usize) -> Choices {
        self.global_sites().choices_by(&self.program, site)
    }

    pub fn polls(&self) -> bool {
        polls_global(&self.program)
    }
}

fn polls_global(program: &Program) -> bool {
    program.choices().polls_global && program.choices().by_flags
}

/// Whether what a flag in global memory holds may decide what a kernel does. It must be decoded.
pub fn polls(launch: &QueuedLaunch) -> bool {
    state(launch).polls.load(Relaxed)
}

fn state(launch: &QueuedLaunch) -> &KernelState {
    let kernel = &launch.kernel;
    kernel.state(|| {
        let code = KernelCode {
            path: kernel.unit().name.clone().into(),
            module: kernel.module().clone(),
            entry: kernel.entry(),
        };
        KernelState {
            name: KernelName::new(kernel.name().into()),
            watched: KernelCache::new(code, Policy::Program),
            unwatched: Recent::default(),
            polls: AtomicBool::new(false),
        }
    })
}

fn decode(
    launch: &QueuedLaunch,
    code: &KernelCode,
    watch: impl Fn(Place) -> Option<Watch>,
) -> Result<Program> {
    let variables = launch.kernel.variables();
    let program = Program::decode_with(&code.module, variables, code.entry, &launch.shape, watch);
    let note = |program: &_| _ = state(launch).polls.fetch_or(polls_global(program), Relaxed);
    program.inspect(note).map_err(|error| {
        let (line, cause) = (error.line, error.cause);
        anyhow!("the emulator cannot run line {line} of its PTX: {cause}")
    })
}

fn decode_unwatched(launch: &QueuedLaunch) -> Result<Arc<Program>> {
    let (state, cluster) = (state(launch), launch.accepted.grouping.cluster);
    let work = || decode(launch, &state.watched.code().excerpt(cluster), |_| None);
    let make = |_: &_| with_deep_stack(work)?.map(Arc::new);
    state.unwatched.get_or_make((launch.shape, cluster), make)
}

/// The program's own launch, if this is the launch of an instrumented kernel. That is known until
/// it has run, since freeing its buffers and unloading the original both wait for it.
fn original(launch: &QueuedLaunch) -> Option<QueuedLaunch> {
    let original = originals::original(&launch.arguments)?;
    let arguments = launch.arguments.split_last()?.1;
    (launch.of_other(original.function, original.shared_bytes, arguments)).ok()
}

/// What a kernel printed, and why it ended early.
type Ending = (Vec<u8>, Option<Stop>);

/// A launch of the program's own code, which the engine watches on the emulator.
struct Watched {
    launch: QueuedLaunch,
    class: Arc<WatchedClass>,
}

impl Watched {
    /// `cpu` gives no `memory`: it would gain little by a proof that a run could refute.
    fn new(launch: &QueuedLaunch, memory: Option<&MemoryBefore<'_>>) -> Result<Self> {
        let values = Arguments::OfProgram {
            bytes: &Vec::from_iter(launch.arguments.iter().map(Vec::as_slice)),
            maps: &TENSOR_MAPS,
            allocation_of: |address| Some(allocation_at(address)?.0),
            memory: memory.map(|memory| memory as _),
        };
        let (cache, options) = (&state(launch).watched, &monitor::get().options);
        let prepared = cache.prepare(
            launch.shape,
            launch.accepted.grouping.cluster,
            values,
            options,
        )?;
        let subject = &prepared.subject;
        let make = || {
            let work = || decode(launch, &subject.code, |place| subject.watch(place));
            anyhow::Ok(Arc::new(WatchedClass {
                program: with_deep_stack(work)??,
                analysed: Analysed::new(launch.kernel.unit(), subject),
                global_sites: OnceLock::new(),
            }))
        };
        let class = (prepared.runnable).get_or_init(|| make().map_err(|error| error.to_string()));
        Ok(Self {
            launch: launch.clone(),
            class: class.clone().map_err(anyhow::Error::msg)?,
        })
    }

    fn emulation(&self) -> Emulation<'_> {
        Emulation {
            program: &self.class.program,
            params: &self.launch.arguments,
            subject: Some(&self.class.analysed.subject),
            maps: &TENSOR_MAPS,
            options: &monitor::get().options,
            recording: None,
        }
    }

    /// Calls `run`, and saves the launch's inputs if it shows a new race.
    fn saving(
        &self,
        memory: &Memory,
        origin: &LaunchOrigin,
        run: impl FnOnce() -> Ending,
    ) -> Ending {
        let subject = &self.class.analysed.subject;
        inputs::saving((&self.launch, origin.number), subject, memory, run)
    }

    fn run(&self, memory: &Memory, trials: &Trials, origin: &LaunchOrigin) -> Ending {
        let kernel = (&self.class, self.launch.kernel.unit());
        let evidence = streams::run_recorded(self.emulation(), kernel, memory);
        self.class.analysed.record_run(&evidence, trials, 1, origin);
        match evidence.interruption {
            Some(Interruption::Emulator(stop, _)) => (evidence.printed, Some(stop)),
            _ => (evidence.printed, None),
        }
    }
}

/// A launch that the filters leave out, or one that the hooks have made.
struct Unwatched {
    launch: QueuedLaunch,
    program: Arc<Program>,
    origin: LaunchOrigin,
}

impl Unwatched {
    fn execute(&self, memory: &Memory) -> Ending {
        let original = original(&self.launch);
        let Some(watched) = self.checked_by_hooks(original.as_ref(), memory) else {
            return self.run(memory, None);
        };
        let log = originals::log(&self.launch.arguments);
        let origin = log.as_ref().and_then(originals::Log::origin);
        let origin = origin.as_ref().unwrap_or(&self.origin);
        watched.saving(memory, origin, || {
            let ending = self.run_checked(memory, &watched, origin, original.is_some());
            log.inspect(|log| log.finish(origin));
            ending
        })
    }

    fn run_checked(
        &self,
        memory: &Memory,
        watched: &Watched,
        origin: &LaunchOrigin,
        is_instrumented: bool,
    ) -> Ending {
        if watched.class.analysed.subject.uses_device_runtime() {
            let trials = watched.emulation().try_schedules(memory, Backend::Cpu);
            return watched.run(memory, &trials, origin);
        }
        let trials = watched.emulation().try_schedules(memory, Backend::GpuSim);
        if trials.can_hang {
            return watched.run(memory, &trials, origin);
        }
        let (printed, mut stop) = self.run(memory, Some(watched));
        if matches!(stop, Some(Stop::Fault(_) | Stop::Trap { .. })) && trials.show_ordinary_end() {
            originals::STOP_IS_RECORDED.store(true, Relaxed);
        }
        let mut evidence = Evidence::default();
        if let Some(Stop::Hang(hang)) = &mut stop {
            if is_instrumented {
                // These are places in the instrumented kernel, which the hooks do not keep.
                hang.rows.iter_mut().for_each(|row| row.place = None);
            }
            evidence.interruption = Some(Interruption::Emulator(Stop::Hang(hang.clone()), None));
        }
        if evidence.interruption.is_some() || !trials.is_empty() {
            watched
                .class
                .analysed
                .record_run(&evidence, &trials, 0, origin);
        }
        (printed, stop)
    }

    /// The program's own launch, if the hooks check it: by probes, or by a proof that it needs none.
    /// They leave one that calls the device runtime to be watched here.
    fn checked_by_hooks(
        &self,
        original: Option<&QueuedLaunch>,
        memory: &Memory,
    ) -> Option<Watched> {
        let (monitor, launch) = (monitor::get(), original.unwrap_or(&self.launch));
        let is_wanted = monitor.has_hooks() && state(launch).name.is_admitted();
        let watched = (is_wanted && monitor.is_target())
            .then(|| Watched::new(launch, Some(&MemoryBefore(memory))).ok())??;
        let subject = &watched.class.analysed.subject;
        let runs_as_it_is = !subject.needs_watching() || subject.uses_device_runtime();
        (original.is_some() || runs_as_it_is).then_some(watched)
    }

    /// A hang is the caller's to record, if it has the kernel as `watched`.
    fn run(&self, memory: &Memory, watched: Option<&Watched>) -> Ending {
        let monitor = monitor::get();
        let outcome = (self.launch).run(&self.program, memory, monitor.options.timeout);
        watched.inspect(|watched| watched.class.analysed.subject.earn_trials(outcome.ops));
        if outcome.stop.is_some() {
            originals::STOP_IS_RECORDED.store(false, Relaxed);
        }
        // The hooks learn of a fault from an error code, as on a GPU. No code stands for the rest.
        let is_ours = |stop: &&Stop| match stop {
            Stop::Unsupported { .. } | Stop::Timeout => true,
            Stop::Hang(_) => watched.is_none(),
            Stop::Fault(_) | Stop::Trap { .. } => !monitor.has_hooks(),
        };
        if let Some(stop) = outcome.stop.as_ref().filter(is_ours) {
            let reason = format!("it did not run to its end: {stop}");
            monitor.gap(self.launch.kernel.name(), reason);
        }
        (outcome.printed, outcome.stop)
    }
}
