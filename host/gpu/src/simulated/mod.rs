//! A small GPU that the emulator plays, as unhelpful as hardware may be.

mod limits;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use grace_cuda::Card;
use grace_emulate::{Config, Hostile, Memory, Monitor, Program, Stop, TensorMap};
use grace_ptx::{Module, Shape, WARP_SIZE};

use crate::signature::Signature;
use crate::{Completion, Device, Ending, ExclusiveDevice, KernelId, Mapped};

/// The size of a simulated GPU, and how it schedules.
#[derive(Clone, Copy, Debug)]
pub struct SimConfig {
    /// Decides the order in which warps run and stores arrive.
    pub seed: u64,
    /// Whether lanes that could run together are sometimes run apart.
    pub split_warps: bool,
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
            multiprocessors: 2,
            blocks_per_multiprocessor: 2,
        }
    }
}

/// A simulated sm_90 card. It runs the PTX text that a GPU would get.
pub struct Simulated {
    card: Card,
    hostile: Hostile,
    memory: Memory,
    kernels: Vec<Kernel>,
    monitor: Option<Arc<Monitor>>,
    timed_out: bool,
}

struct Kernel {
    program: Program,
    signature: Signature,
    /// The most blocks that are resident on one multiprocessor.
    occupancy: u32,
}

impl Simulated {
    /// A device with nothing loaded.
    pub fn new(config: SimConfig) -> Self {
        Self {
            card: Card {
                multiprocessors: config.multiprocessors.max(1),
                blocks_per_multiprocessor: config.blocks_per_multiprocessor.max(1),
                ..Card::SIMULATED
            },
            hostile: Hostile {
                seed: config.seed,
                split_warps: config.split_warps,
            },
            memory: Memory::new(),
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

    fn kernel(&self, id: KernelId) -> Result<&Kernel> {
        self.ensure_not_lost()?;
        self.kernels.get(id.0).context("the kernel was released")
    }
}

impl Device for Simulated {
    fn card(&self) -> &Card {
        &self.card
    }

    fn load(&mut self, ptx: &str, entry: &str, shape: &Shape) -> Result<KernelId> {
        self.load_parsed(ptx, &grace_ptx::parse(ptx)?, entry, shape)
    }

    fn registers(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.kernel(kernel).map(|_| None)
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.ensure_not_lost()?;
        Ok(self.memory.allocate_poisoned(bytes)?)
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
        let address = self.memory.map(words.clone());
        Ok(Mapped { address, words })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.ensure_not_lost()?;
        Ok(self.memory.write(address, bytes)?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.ensure_not_lost()?;
        Ok(self.memory.read(address, bytes)?)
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
        let shared = limits::check(module, signature.entry, shape)?;
        let by_threads = limits::THREADS_PER_MULTIPROCESSOR / (shape.warps() * WARP_SIZE);
        let by_shared = limits::SHARED_PER_MULTIPROCESSOR
            / (shared + limits::RESERVED_SHARED).next_multiple_of(limits::SHARED_GRANULE);
        let by_blocks = self.card.blocks_per_multiprocessor;
        self.kernels.push(Kernel {
            program: Program::decode(module, signature.entry, shape, |_| None)?,
            signature,
            occupancy: by_blocks.min(by_threads).min(by_shared),
        });
        Ok(KernelId(self.kernels.len() - 1))
    }

    fn static_shared(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.kernel(kernel).map(|_| None)
    }

    fn zero(&mut self, address: u64, bytes: usize) -> Result<()> {
        self.ensure_not_lost()?;
        Ok(self.memory.zero(address, bytes)?)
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
        let config = Config {
            multiprocessors: self.card.multiprocessors,
            blocks_per_multiprocessor: kernel.occupancy,
            timeout,
            monitor: self.monitor.clone(),
            hostile: Some(self.hostile),
            ..Config::default()
        };
        let outcome = grace_emulate::run(&kernel.program, &self.memory, params, &config, || ());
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
        self.memory = Memory::new();
    }
}
