//! The stand-in as the device of a launch file, as unhelpful as hardware may be.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grace_cuda::constants::function_attribute::{
    MAX_DYNAMIC_SHARED_SIZE_BYTES, NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
};
use grace_cuda::{Card, Grouping};
use grace_emulate::{Hostile, Memory, Monitor, Program, Stop, TensorMap};
use grace_ptx::{Module, Shape};
use grace_stand_in::{AcceptedLaunch, CompiledKernel, Gpu, RunLimits};

use crate::signature::Signature;
use crate::{Completion, Device, Ending, ExclusiveDevice, KernelId, Mapped};

/// The size of a simulated GPU, and how it schedules.
#[derive(Clone, Copy, Debug)]
pub struct SimConfig {
    /// Decides the order in which warps run and stores arrive.
    pub seed: u64,
    /// Whether lanes that could run together are sometimes run apart.
    pub split_warps: bool,
    /// The architecture of the code that it is to run. It is an sm_90 card unless that is newer.
    pub architecture: u32,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The most blocks that one multiprocessor holds.
    pub blocks_per_multiprocessor: u32,
}

impl Default for SimConfig {
    /// Small enough that a grid of a few blocks has to reuse its tables.
    fn default() -> Self {
        Self {
            seed: 0,
            split_warps: true,
            architecture: Card::SIMULATED.architecture,
            multiprocessors: Card::SIMULATED.multiprocessors,
            blocks_per_multiprocessor: Card::SIMULATED.blocks_per_multiprocessor,
        }
    }
}

/// A simulated card. It runs the PTX text that a GPU would get.
pub struct Simulated {
    gpu: Gpu,
    kernels: Vec<LoadedKernel>,
    monitor: Option<Arc<Monitor>>,
    timed_out: bool,
}

struct LoadedKernel {
    program: Program,
    signature: Signature,
    launch: AcceptedLaunch,
}

impl Simulated {
    /// A device with nothing loaded.
    pub fn new(config: SimConfig) -> Self {
        let card = Card {
            multiprocessors: config.multiprocessors.max(1),
            blocks_per_multiprocessor: config.blocks_per_multiprocessor.max(1),
            ..Card::SIMULATED.at_least(config.architecture)
        };
        let SimConfig {
            seed, split_warps, ..
        } = config;
        Self {
            gpu: Gpu::new(card, Some(Hostile { seed, split_warps })),
            kernels: Vec::new(),
            monitor: None,
            timed_out: false,
        }
    }

    /// A real GPU is lost when a kernel runs out of time, so this one is too.
    fn ensure_not_lost(&self) -> Result<()> {
        ensure!(
            !self.timed_out,
            "the simulated GPU cannot be used again: a kernel ran out of time"
        );
        Ok(())
    }

    fn kernel(&self, id: KernelId) -> Result<&LoadedKernel> {
        self.ensure_not_lost()?;
        self.kernels.get(id.0).context("the kernel was released")
    }
}

impl Device for Simulated {
    fn card(&self) -> &Card {
        self.gpu.card()
    }

    fn load(&mut self, ptx: &str, entry: &str, shape: &Shape) -> Result<KernelId> {
        self.load_parsed(ptx, &grace_ptx::parse(ptx)?, entry, shape)
    }

    fn registers(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.kernel(kernel).map(|_| None)
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.ensure_not_lost()?;
        Ok(self.gpu.allocate(bytes)?)
    }

    fn map(&mut self, bytes: usize) -> Result<Mapped> {
        self.ensure_not_lost()?;
        let len = bytes.div_ceil(size_of::<u64>());
        let mut words = Vec::new();
        words
            .try_reserve_exact(len)
            .with_context(|| format!("cannot map {bytes} bytes of host memory"))?;
        words.resize_with(len, AtomicU64::default);
        let words = Arc::new(words);
        let address = self.gpu.memory_mut().map(words.clone());
        Ok(Mapped { address, words })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.ensure_not_lost()?;
        Ok(self.gpu.memory().write(address, bytes)?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.ensure_not_lost()?;
        Ok(self.gpu.memory().read(address, bytes)?)
    }
}

impl ExclusiveDevice for Simulated {
    fn load_parsed(
        &mut self,
        _ptx: &str,
        module: &Module,
        entry: &str,
        shape: &Shape,
    ) -> Result<KernelId> {
        self.ensure_not_lost()?;
        let signature = Signature::of(module, entry)?;
        self.gpu.check_target(module)?;
        let kernel = CompiledKernel::new(self.gpu.card(), module, signature.entry, None)?;
        // It opts in to all that it needs, as it does on a real card.
        kernel.set_attribute(MAX_DYNAMIC_SHARED_SIZE_BYTES, shape.shared_bytes)?;
        kernel.set_attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        self.kernels.push(LoadedKernel {
            launch: kernel.accept(shape, Grouping::default())?,
            program: Program::decode(module, signature.entry, shape, |_| None)?,
            signature,
        });
        Ok(KernelId(self.kernels.len() - 1))
    }

    fn static_shared(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.kernel(kernel).map(|_| None)
    }

    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; 128]> {
        map.encode().context("the tensor map is not valid")
    }

    fn monitor(&mut self, monitor: Option<Arc<Monitor>>) {
        self.monitor = monitor;
    }

    fn launch(
        &mut self,
        kernel: KernelId,
        params: &[Vec<u8>],
        timeout: Option<Duration>,
    ) -> Result<Completion> {
        let kernel = self.kernel(kernel)?;
        kernel.signature.check(params)?;
        let monitor = self.monitor.clone();
        let limits = RunLimits { timeout, monitor };
        let outcome = (self.gpu).run(
            &self.gpu.memory(),
            &kernel.launch,
            &kernel.program,
            params,
            limits,
        );
        let ending = match outcome.stop {
            None => Ending::Finished,
            Some(Stop::Timeout) => Ending::TimedOut,
            Some(stop) => Ending::Stopped(stop),
        };
        self.timed_out = matches!(ending, Ending::TimedOut);
        Ok(Completion {
            ending,
            thread_instructions: outcome.thread_instructions,
            printed: outcome.printed,
        })
    }

    fn release(&mut self) {
        self.kernels.clear();
        *self.gpu.memory_mut() = Memory::new();
    }
}
