//! Runs the stand-in's kernels under the engine's eyes, and puts what goes wrong in the journal.
//!
//! On `cpu` a launch is checked here. On `gpu-sim` the hooks check it, and only the trials of other
//! schedules are made here.

use std::ffi::CStr;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use grace_emulate::{Hostile, Memory, Program, Stop, TensorMap};
use grace_engine::Backend;
use grace_engine::parts::{Emulation, Evidence, Interruption, Known, Trials};
use grace_hooks::monitor::capture::Moment;
use grace_hooks::monitor::manner::{Manner, Planner};
use grace_hooks::monitor::prepared::{self, Prepared, TENSOR_MAPS};
use grace_hooks::monitor::{self, Named};
use grace_hooks::recent::Recent;
use grace_hooks::{export, originals, real, system};
use grace_process::error::{Error, Status};
use grace_process::threads::{lock, with_deep_stack};
use grace_stand_in_api::{Embedder, Execution, Launch, Refuser, own_stream};

/// The ops that a kernel's trials may take before its launches have earned any. Each launch earns
/// as many as it takes itself, so a kernel that is launched often is about half as fast at worst.
const FIRST_CREDIT: i64 = 1 << 24;

pub struct Watcher;

impl Embedder for Watcher {
    fn hostile(&self) -> Option<Hostile> {
        let monitor = monitor::get();
        monitor.has_hooks().then_some(Hostile {
            seed: monitor.options.seed,
            split_warps: !monitor.options.lockstep_warps,
        })
    }

    /// With no hooks above, this is where a launch is chosen for checking.
    fn prepare(&self, launch: &Launch) -> Status<Execution> {
        let (monitor, named) = (monitor::get(), &state(launch).named);
        let is_watched = !monitor.has_hooks() && monitor.admit(named)?;
        let decoded = decoded(launch, is_watched).map_err(|reason| {
            monitor.gap(&named.name, reason);
            Error::INVALID_PTX
        })?;
        if let Some(prepared) = &decoded.prepared {
            let moment = Moment {
                prepared,
                arguments: &launch
                    .arguments
                    .iter()
                    .map(Vec::as_slice)
                    .collect::<Vec<_>>(),
                stream: own_stream(),
                variable: &|name| launch.kernel.variable(name),
            };
            moment.offer();
            monitor.launched(named, prepared.stats);
        }
        let run = Run {
            launch: launch.clone(),
            decoded,
            original: monitor.has_hooks().then(|| original(launch)).flatten(),
        };
        Ok(Box::new(move |memory| run.execute(memory)))
    }

    /// Hooks, if there are any, have counted the call already.
    fn launching(&self, call: &mut dyn FnMut() -> Status) -> Status {
        match monitor::get().has_hooks() {
            true => call(),
            false => system::launching(call),
        }
    }

    fn driver_function(&self, name: &CStr) -> Option<usize> {
        real::symbol(name)
    }

    fn tensor_map_encoded(&self, map: &TensorMap, bytes: &[u8; 128]) {
        if !monitor::get().has_hooks() {
            TENSOR_MAPS.insert(bytes, map.box_bytes() as u32);
        }
    }

    fn not_covered(&self, kernel: &str, reason: &str) {
        monitor::get().gap(kernel, reason);
    }

    fn runs_other_code(&self, kernel: &str, reason: &str) {
        if Named::new(kernel.into()).is_admitted() {
            monitor::get().gap(kernel, reason);
        }
    }

    fn not_compiled(&self, reason: &str) {
        monitor::get().warn(reason.into());
    }

    /// Hooks record a launch call's refusal themselves, unless they go on to launch in another way.
    fn refused(&self, kernel: Option<&str>, error: Error, by: Refuser) {
        if by != Refuser::LaunchCall || !monitor::get().has_hooks() {
            monitor::get().refused(kernel.map(|name| Named::new(name.into())).as_ref(), error);
        }
    }

    fn panicked(&self) {
        export::note_panic();
    }
}

/// What is kept for each kernel.
struct KernelState {
    named: Named,
    planner: Planner,
    /// By manner, and by whether it is checked here.
    decoded: Mutex<Recent<(Manner, bool), Arc<Decoded>>>,
    /// The ops that may still be spent on other schedules of its launches.
    credit: AtomicI64,
}

struct Decoded {
    program: Program,
    /// What it is checked against, unless hooks do the checking or the filters leave it out.
    prepared: Option<Prepared>,
    /// The races of its launches so far.
    known: Known,
}

fn state(launch: &Launch) -> &KernelState {
    launch.kernel.state(|| KernelState {
        named: Named::new(launch.kernel.name().into()),
        planner: Planner::default(),
        decoded: Mutex::default(),
        credit: FIRST_CREDIT.into(),
    })
}

/// The kernel, ready for this launch.
fn decoded(launch: &Launch, is_watched: bool) -> Result<Arc<Decoded>, String> {
    let (kernel, state) = (&launch.kernel, state(launch));
    let mut manner = Manner::unproved(launch.shape, launch.grouping);
    if is_watched {
        let planned =
            (state.planner).plan(kernel.module(), kernel.entry(), manner, &launch.arguments);
        manner = planned.map_err(|error| error.to_string())?;
    }
    let key = (manner, is_watched);
    if let Some(decoded) = lock(&state.decoded).get(&key) {
        return Ok(decoded);
    }
    let decoded = with_deep_stack(|| decode(launch, &key.0, is_watched));
    let decoded = Arc::new(decoded.unwrap_or_else(|error| Err(error.to_string()))?);
    lock(&state.decoded).insert(key, decoded.clone());
    Ok(decoded)
}

fn decode(launch: &Launch, manner: &Manner, is_watched: bool) -> Result<Decoded, String> {
    let kernel = &launch.kernel;
    let (module, variables, entry) = (kernel.module(), kernel.variables(), kernel.entry());
    let prepared = is_watched.then(|| Prepared::new(kernel.unit(), module, entry, manner));
    let program = match prepared.as_ref().map(Prepared::subject) {
        Some(subject) => Program::decode_with(
            &subject.launch.module,
            variables,
            entry,
            &manner.shape,
            |place| subject.watch(place),
        ),
        None => {
            let module = prepared::excerpt(module, entry, manner.grouping);
            Program::decode_with(&module, variables, entry, &manner.shape, |_| None)
        }
    };
    let program = program.map_err(|error| {
        format!(
            "the emulator cannot run line {} of its PTX: {}",
            error.line, error.cause
        )
    })?;
    Ok(Decoded {
        program,
        prepared,
        known: Known::default(),
    })
}

/// The program's own launch, if this is the launch of an instrumented kernel.
fn original(launch: &Launch) -> Option<Launch> {
    let original = originals::original(&launch.arguments)?;
    let arguments = launch.arguments.split_last()?.1;
    (launch.of_other(original.function, original.shared_bytes, arguments)).ok()
}

struct Run {
    launch: Launch,
    decoded: Arc<Decoded>,
    /// What the program launched, if this is its instrumented kernel.
    original: Option<Launch>,
}

/// What a kernel printed, and why it ended early.
type Ending = (Vec<u8>, Option<Stop>);

/// A launch of the program's own code, which the emulator can watch.
struct Watched<'a> {
    launch: &'a Launch,
    decoded: &'a Decoded,
    prepared: &'a Prepared,
}

impl<'a> Watched<'a> {
    fn new(launch: &'a Launch, decoded: &'a Decoded) -> Option<Self> {
        let prepared = decoded.prepared.as_ref()?;
        Some(Self {
            launch,
            decoded,
            prepared,
        })
    }

    fn emulation(&self) -> Emulation<'a> {
        Emulation {
            program: &self.decoded.program,
            params: &self.launch.arguments,
            subject: Some(self.prepared.subject()),
            maps: &TENSOR_MAPS,
            options: &monitor::get().options,
        }
    }

    fn try_schedules(&self, memory: &Memory, backend: Backend) -> Trials {
        let (emulation, credit) = (self.emulation(), &state(self.launch).credit);
        if !emulation.has_trials(backend) {
            return Trials::default();
        }
        if credit.load(Relaxed) <= 0 && emulation.options.schedule.is_none() {
            return Trials::skipped(&emulation, "it is launched very often");
        }
        let trials = emulation.try_schedules(memory, backend);
        credit.fetch_sub(trials.ops.cast_signed(), Relaxed);
        trials
    }

    fn earn(&self, ops: u64) {
        state(self.launch)
            .credit
            .fetch_add(ops.cast_signed(), Relaxed);
    }

    fn run(&self, memory: &Memory, trials: &Trials) -> Ending {
        let run = self.emulation().run(memory, &self.decoded.known);
        self.earn(run.ops);
        let evidence = run.evidence;
        self.prepared.record_with(&evidence, trials, 1);
        match evidence.interruption {
            Some(Interruption::Emulator(stop, _)) => (evidence.printed, Some(stop)),
            _ => (evidence.printed, None),
        }
    }
}

impl Run {
    fn execute(&self, memory: &Memory) -> Ending {
        match Watched::new(&self.launch, &self.decoded) {
            Some(watched) => watched.run(memory, &watched.try_schedules(memory, Backend::Cpu)),
            None if monitor::get().has_hooks() => self.under_hooks(memory),
            None => self.plain(memory, None),
        }
    }

    /// Runs what the hooks have launched: an instrumented kernel, one that needs no probe, or one
    /// that they leave out.
    fn under_hooks(&self, memory: &Memory) -> Ending {
        let launch = self.original.as_ref().unwrap_or(&self.launch);
        let is_wanted = state(launch).named.is_admitted() && monitor::get().is_target();
        let decoded = is_wanted.then(|| decoded(launch, true).ok()).flatten();
        let watched = decoded
            .as_ref()
            .and_then(|decoded| Watched::new(launch, decoded));
        let is_checked = |watched: &Watched| {
            self.original.is_some() || !watched.prepared.subject().needs_watching()
        };
        let Some(watched) = watched.filter(is_checked) else {
            return self.plain(memory, None);
        };
        let trials = watched.try_schedules(memory, Backend::GpuSim);
        if trials.can_hang {
            return watched.run(memory, &trials);
        }
        let (printed, mut stop) = self.plain(memory, Some(&watched));
        let mut evidence = Evidence::default();
        if let Some(Stop::Hang(hang)) = &mut stop {
            if self.original.is_some() {
                // These are places in the instrumented kernel, which the hooks do not keep.
                hang.rows.iter_mut().for_each(|row| row.place = None);
            }
            evidence.interruption = Some(Interruption::Emulator(Stop::Hang(hang.clone()), None));
        }
        if evidence.interruption.is_some() || !trials.is_empty() {
            watched.prepared.record_with(&evidence, &trials, 0);
        }
        (printed, stop)
    }

    /// Runs it unwatched. A hang is the caller's to record, if it has the kernel as `watched`.
    fn plain(&self, memory: &Memory, watched: Option<&Watched>) -> Ending {
        let monitor = monitor::get();
        let outcome = (self.launch).run(&self.decoded.program, memory, monitor.options.timeout);
        watched.inspect(|watched| watched.earn(outcome.ops));
        // Hooks hear of a fault as they would from a GPU. Nothing else would tell of these.
        let is_ours = |stop: &&Stop| match stop {
            Stop::Unsupported { .. } | Stop::Timeout => true,
            Stop::Hang(_) => watched.is_none(),
            Stop::Fault(_) | Stop::Trap { .. } => !monitor.has_hooks(),
        };
        if let Some(stop) = outcome.stop.as_ref().filter(is_ours) {
            monitor.gap(
                self.launch.kernel.name(),
                format!("it did not run to its end: {stop}"),
            );
        }
        (outcome.printed, outcome.stop)
    }
}
