//! One run of a kernel on the emulator, and the trials of other schedules that come before it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use grace_emulate::{Config, FaultKind, Hostile, Memory, Stop};
use grace_engine::Backend;
use grace_engine::parts::{Emulation, Evidence, Interruption, Trials};
use grace_ptx::Shape;

use super::kernel::{Decoded, Launch};
use super::{card, memory, queue};
use crate::error::{Error, Status};
use crate::monitor;
use crate::monitor::prepared::{Prepared, TENSOR_MAPS};

/// The ops that a kernel's trials may take before its launches have earned any. Each launch earns
/// as many as it takes itself, so a kernel that is launched often is about half as fast at worst.
pub const FIRST_CREDIT: i64 = 1 << 24;

pub struct Run {
    pub launch: Launch,
    pub shape: Shape,
    pub decoded: Arc<Decoded>,
    /// What the program launched, if this is its instrumented kernel.
    pub original: Option<Launch>,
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
        let (emulation, credit) = (self.emulation(), &self.launch.kernel.credit);
        if !emulation.has_trials(backend) {
            return Trials::default();
        }
        if credit.load(Relaxed) <= 0 && emulation.options.schedule.is_none() {
            return Trials::skipped(&emulation, "it is launched very often");
        }
        memory::measure_arena(memory);
        let trials = emulation.try_schedules(memory, backend);
        credit.fetch_sub(trials.ops.cast_signed(), Relaxed);
        trials
    }

    fn earn(&self, ops: u64) {
        (self.launch.kernel.credit).fetch_add(ops.cast_signed(), Relaxed);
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
    pub fn execute(&self) -> Status {
        let memory = &memory::shared();
        let (printed, stop) = match Watched::new(&self.launch, &self.decoded) {
            Some(watched) => watched.run(memory, &watched.try_schedules(memory, Backend::Cpu)),
            None if monitor::get().has_hooks() => self.under_hooks(memory),
            None => self.plain(memory, None),
        };
        queue::print(&printed);
        stop.map_or(Ok(()), |stop| Err(self.error(&stop)))
    }

    /// Runs what the hooks have launched: an instrumented kernel, one that needs no probe, or one
    /// that they leave out.
    fn under_hooks(&self, memory: &Memory) -> Ending {
        let launch = self.original.as_ref().unwrap_or(&self.launch);
        let is_wanted = launch.kernel.named.is_admitted() && monitor::get().is_target();
        let decoded = is_wanted.then(|| launch.watched()).flatten();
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
        let (monitor, kernel) = (monitor::get(), &self.launch.kernel);
        let hostile = Hostile {
            seed: monitor.options.seed,
            split_warps: !monitor.options.lockstep_warps,
        };
        let config = Config {
            multiprocessors: card::machine().multiprocessors,
            blocks_per_multiprocessor: kernel
                .occupancy(self.shape.threads(), self.shape.shared_bytes),
            timeout: monitor.options.timeout,
            hostile: monitor.has_hooks().then_some(hostile),
            ..Config::default()
        };
        let (program, arguments) = (&self.decoded.program, &self.launch.arguments);
        let outcome = grace_emulate::run(program, memory, arguments, &config, || ());
        watched.inspect(|watched| watched.earn(outcome.ops));
        // Hooks hear of a fault as they would from a GPU. Nothing else would tell of these.
        let is_ours = |stop: &&Stop| match stop {
            Stop::Unsupported { .. } | Stop::Timeout => true,
            Stop::Hang(_) => watched.is_none(),
            Stop::Fault(_) | Stop::Trap { .. } => !monitor.has_hooks(),
        };
        if let Some(stop) = outcome.stop.as_ref().filter(is_ours) {
            monitor.gap(
                &kernel.named.name,
                format!("it did not run to its end: {stop}"),
            );
        }
        (outcome.printed, outcome.stop)
    }

    /// What a driver would tell the program.
    fn error(&self, stop: &Stop) -> Error {
        match stop {
            Stop::Fault(fault) if fault.kind == FaultKind::Misaligned => Error::MISALIGNED_ADDRESS,
            Stop::Fault(_) => Error::ILLEGAL_ADDRESS,
            Stop::Trap {
                message,
                block,
                thread,
                ..
            } if message.starts_with("assertion") => {
                let (block, thread) = (
                    self.shape.block_index(*block),
                    self.shape.thread_index(*thread),
                );
                queue::print_error(&format!("block {block:?}, thread {thread:?}: {message}"));
                Error::ASSERT
            }
            Stop::Trap { .. } => Error::LAUNCH_FAILED,
            Stop::Hang(_) => Error::LAUNCH_TIMEOUT,
            Stop::Unsupported { .. } | Stop::Timeout => Error::NOT_SUPPORTED,
        }
    }
}
