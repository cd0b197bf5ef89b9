//! The `gpu` and `gpu-sim` backends: a device runs the instrumented kernel, and sends its tables.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grace_check::TableError;
use grace_emulate::Stop;
use grace_gpu::{Completion, Ending, ExclusiveDevice, KernelId};
use grace_instrument::Detail;
use grace_launch::Launch;

use crate::arguments::Bound;
use crate::buffers::LogBuffers;
use crate::compile::{InstrumentedKernel, Original, Rewritten};
use crate::drain::Workers;
use crate::evidence::{Evidence, Interruption};
use crate::session::Runner;
use crate::subject::Subject;
use crate::{Costs, Options};

const UNFINISHED: &str = "the blocks that had not ended were not checked; `--copy-back every-epoch` \
    checks a block as it runs, and shows what each warp did last";

/// A kernel and its arguments, on a device.
pub(crate) struct DeviceRunner<'a> {
    device: &'a mut dyn ExclusiveDevice,
    kernel: KernelId,
    /// How long the original took to load.
    pub compilation: Duration,
    bound: Bound<'a>,
    timeout: Option<Duration>,
    /// The kernel, if it is instrumented, and what it logs into.
    instrumented: Option<(InstrumentedKernel, LogBuffers)>,
    /// Why the kernel runs unchecked, if it should have been instrumented.
    refusal: Option<String>,
    /// Whether the device can still be read.
    is_usable: bool,
}

impl<'a> DeviceRunner<'a> {
    /// Loads the original kernel.
    pub fn plain(
        device: &'a mut dyn ExclusiveDevice,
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
            instrumented: None,
            refusal: None,
            is_usable: true,
        })
    }

    /// Swaps the kernel for one with probes, if it needs them. If it cannot have them it stays as
    /// it is, and its runs say so.
    pub fn instrument(
        &mut self,
        subject: &Subject,
        options: &Options,
        costs: &mut Costs,
    ) -> Result<()> {
        let original = Original {
            registers: self.device.registers(self.kernel)?,
            static_shared: self.device.static_shared(self.kernel)?,
            locate: None,
        };
        match subject.compile(self.device, &original, options, costs) {
            Ok(None) => {}
            Ok(Some(kernel)) => {
                let maps = self.bound.tensor_maps.clone();
                let buffers = LogBuffers::new(self.device, subject, &kernel, options, maps)?;
                costs.extra_device_bytes = kernel.device_bytes() as u64;
                self.kernel = kernel.id;
                self.bound.params.push(buffers.argument().into());
                self.instrumented = Some((kernel, buffers));
            }
            Err(cause) => {
                self.refusal = Some(format!("the kernel could not be instrumented: {cause:#}"));
            }
        }
        Ok(())
    }

    fn run_logged(
        &mut self,
        kernel: &InstrumentedKernel,
        buffers: &LogBuffers,
    ) -> Result<Evidence> {
        buffers.reset(self.device)?;
        let (completion, time, mut drained) = buffers.drain_during(|| self.timed_launch().0);
        let mut evidence = self.conclude(completion?, time, Some(&kernel.rewritten));
        evidence.bytes_copied_back = drained.bytes_copied_back;
        let stopped = TableError::Stopped.to_string();
        if drained.gaps.contains(&stopped) {
            evidence.interruption.get_or_insert(Interruption::TimedOut);
        }
        if evidence.interruption.is_some() {
            // A kernel that was cut short leaves tables unsent, and the report says so already.
            drained
                .gaps
                .retain(|gap| gap != Workers::LOST && *gap != stopped);
        } else if drained.gaps.is_empty() {
            buffers.audit(self.device, &mut drained)?;
        }
        if let Some(interruption) = &evidence.interruption
            && kernel.rewritten.instrumented.histories.is_some()
        {
            let is_timeout = matches!(
                interruption,
                Interruption::TimedOut | Interruption::Emulator(Stop::Timeout, _)
            );
            drained.wants_detail = (self.is_usable && !is_timeout).then_some(Detail::Events);
            evidence.gap(UNFINISHED);
        }
        evidence.absorb(drained);
        buffers.read_records(&mut evidence);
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

impl Runner for DeviceRunner<'_> {
    fn run(&mut self) -> Result<Evidence> {
        for (address, contents) in &self.bound.inputs {
            self.device.write(*address, contents)?;
        }
        let Some((kernel, buffers)) = self.instrumented.take() else {
            let (completion, time) = self.timed_launch();
            return Ok(self.conclude(completion?, time, None));
        };
        let evidence = self.run_logged(&kernel, &buffers);
        self.instrumented = Some((kernel, buffers));
        evidence
    }

    fn buffers(&mut self) -> Result<Vec<Option<Vec<u8>>>> {
        if !self.is_usable {
            return Ok(vec![None; self.bound.argument_count()]);
        }
        self.bound
            .read_back(|at, bytes| self.device.read(at, bytes))
    }
}
