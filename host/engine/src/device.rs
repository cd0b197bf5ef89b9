//! The `gpu` and `gpu-sim` backends: a device runs the instrumented kernel, and sends its tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grace_check::TableError;
use grace_gpu::{Completion, Device, Ending, KernelId};
use grace_launch::Launch;
use grace_ptx::Shape;

use crate::analysis::Subject;
use crate::arguments::Bound;
use crate::decoder::Decoder;
use crate::drain::Team;
use crate::evidence::{Evidence, Interruption};
use crate::fit::Fit;
use crate::receiver::Receiver;
use crate::rewriting::{Cache, Rewritten};
use crate::session::Runner;
use crate::{Costs, Options};

/// A kernel and its arguments, on a device.
pub(crate) struct Loaded<'a> {
    device: &'a mut dyn Device,
    kernel: KernelId,
    /// How long the original took to load.
    pub compilation: Duration,
    bound: Bound<'a>,
    timeout: Option<Duration>,
    /// What an instrumented kernel logs into.
    tables: Option<Tables>,
    /// Why the kernel runs unchecked, if it should have been instrumented.
    refusal: Option<String>,
    /// Whether the device can still be read.
    is_usable: bool,
}

struct Tables {
    rewritten: Arc<Rewritten>,
    receiver: Receiver,
    /// The device's address for the mapped memory.
    mapped: u64,
}

impl<'a> Loaded<'a> {
    /// Loads the original kernel.
    pub fn plain(
        device: &'a mut dyn Device,
        launch: &'a Launch,
        options: &Options,
    ) -> Result<Self> {
        device.monitor(options.monitor.clone());
        let start = Instant::now();
        let name = &launch.kernel().name;
        let kernel = device.load_parsed(&launch.ptx, &launch.module, name, &launch.shape);
        let compilation = start.elapsed();
        let kernel = kernel.with_context(|| launch.path.display().to_string())?;
        let bound = Bound::new(launch, device)?;
        Ok(Self {
            device,
            kernel,
            compilation,
            bound,
            timeout: options.timeout,
            tables: None,
            refusal: None,
            is_usable: true,
        })
    }

    /// Swaps the kernel for one with probes, if it needs them. If it cannot have them it stays as
    /// it is, and its runs say so.
    pub fn instrument(
        &mut self,
        subject: &Subject<'_>,
        options: &Options,
        cache: &mut Cache,
        costs: &mut Costs,
    ) -> Result<()> {
        if !subject.needs_watching() {
            return Ok(());
        }
        let device = &mut *self.device;
        let registers = options.registers.or(device.registers(self.kernel)?);
        let static_shared = device.static_shared(self.kernel)?;
        let fit = Fit::new(subject, options, *device.card(), registers, static_shared);
        costs.instrumentation = Duration::ZERO;
        let loaded = fit.search(|config| {
            let start = Instant::now();
            let rewritten = cache.rewrite(subject, config);
            costs.instrumentation += start.elapsed();
            let Some(rewritten) = rewritten? else {
                return Ok(None);
            };
            let geometry = &rewritten.instrumented.geometry;
            let shape = Shape {
                shared_bytes: geometry.shared_bytes,
                ..subject.launch.shape
            };
            let start = Instant::now();
            let kernel = device.load(&rewritten.ptx, &subject.name(), &shape);
            costs.compilation += start.elapsed();
            let kernel = kernel?;
            fit.check(geometry, device.registers(kernel)?)?;
            Ok(Some((kernel, rewritten)))
        });
        self.refusal = loaded
            .as_ref()
            .err()
            .map(|cause| format!("the kernel could not be instrumented: {cause:#}"));
        let Ok(Some((kernel, rewritten))) = loaded else {
            return Ok(());
        };

        let geometry = rewritten.instrumented.geometry;
        let bytes = Receiver::device_bytes(&geometry);
        let allocation = self.device.allocate(bytes)?;
        let mapped = self.device.map(geometry.mapped_bytes)?;
        costs.extra_device_bytes = bytes as u64;
        let maps = self.bound.tensor_maps.clone();
        let decoder = Decoder::new(subject, &rewritten.instrumented, options, maps);
        let receiver = Receiver::new(decoder, geometry, allocation, mapped.words);
        self.kernel = kernel;
        let workspace = receiver.workspace().to_le_bytes();
        self.bound.params.push(workspace.into());
        self.tables = Some(Tables {
            rewritten,
            receiver,
            mapped: mapped.address,
        });
        Ok(())
    }

    fn run_with_tables(&mut self, tables: &Tables) -> Result<Evidence> {
        let receiver = &tables.receiver;
        self.device
            .write(receiver.workspace(), &receiver.start(tables.mapped))?;
        let (completion, time, mut drained) = receiver.drain_during(|| self.timed_launch().0);
        let mut evidence = self.conclude(completion?, time, Some(&tables.rewritten));
        evidence.bytes_copied_back = drained.bytes_copied_back;
        let stopped = TableError::Stopped.to_string();
        if drained.gaps.contains(&stopped) {
            evidence.interruption.get_or_insert(Interruption::TimedOut);
        }
        if evidence.interruption.is_some() {
            // A kernel that was cut short leaves blocks half heard, and the report says so already.
            drained
                .gaps
                .retain(|gap| gap != Team::LOST && *gap != stopped);
        } else if drained.gaps.is_empty() {
            let mut sent = [0; size_of::<u64>()];
            self.device.read(receiver.ticket_address(), &mut sent)?;
            receiver.audit(u64::from_le_bytes(sent), &mut drained);
        }
        evidence.absorb(drained);
        receiver.read_records(&mut evidence);
        Ok(evidence)
    }

    fn timed_launch(&mut self) -> (Result<Completion>, Duration) {
        let start = Instant::now();
        let completion = self
            .device
            .launch(self.kernel, &self.bound.params, self.timeout);
        (completion, start.elapsed())
    }

    fn conclude(
        &mut self,
        completion: Completion,
        time: Duration,
        rewritten: Option<&Rewritten>,
    ) -> Evidence {
        self.is_usable = matches!(completion.ending, Ending::Finished | Ending::Stopped(_));
        let interruption = match completion.ending {
            Ending::Finished => None,
            Ending::Stopped(stop) => Some(Interruption::Emulator(
                stop,
                rewritten.and_then(Rewritten::as_loaded).map(Box::new),
            )),
            Ending::Faulted(error) => Some(Interruption::Gpu(error)),
            Ending::TimedOut => Some(Interruption::TimedOut),
        };
        let (gaps, thread_instructions) = (
            Vec::from_iter(self.refusal.clone()),
            completion.thread_instructions,
        );
        Evidence {
            interruption,
            gaps,
            thread_instructions,
            printed: completion.printed,
            time,
            ..Evidence::default()
        }
    }
}

impl Runner for Loaded<'_> {
    fn run(&mut self) -> Result<Evidence> {
        for (address, contents) in &self.bound.inputs {
            self.device.write(*address, contents)?;
        }
        let Some(tables) = self.tables.take() else {
            let (completion, time) = self.timed_launch();
            return Ok(self.conclude(completion?, time, None));
        };
        let evidence = self.run_with_tables(&tables);
        self.tables = Some(tables);
        evidence
    }

    fn buffers(&mut self) -> Result<Vec<Option<Vec<u8>>>> {
        let buffers = self.bound.read_back(|at, bytes| {
            if self.is_usable {
                self.device.read(at, bytes)
            } else {
                Ok(())
            }
        })?;
        Ok(buffers
            .into_iter()
            .map(|buffer| buffer.filter(|_| self.is_usable))
            .collect())
    }
}
