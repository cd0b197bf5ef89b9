//! One card: its memory, its compiler, and how it runs a kernel.

use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use grace_cuda::threads::lock;
use grace_cuda::{Card, Error};
use grace_emulate::{Config, Hostile, Memory, MemoryError, Monitor, Outcome, Program, Variables};
use grace_ptx::Module;
use grace_ptxas::Registers;

use crate::{AcceptedLaunch, Refusal, require};

/// An emulated GPU.
pub struct Gpu {
    card: Card,
    hostile: Option<Hostile>,
    /// Whether `ptxas` compiles each module.
    counts_registers: bool,
    /// A running kernel holds this for reading.
    memory: RwLock<Memory>,
    /// The variables of modules that are gone, until the memory is next changed.
    unloaded: Mutex<Vec<Variables>>,
}

/// What may end a run early.
#[derive(Clone, Default)]
pub struct RunLimits {
    /// The longest that it may take.
    pub timeout: Option<Duration>,
    /// Where it shows its progress, and looks for an interrupt.
    pub monitor: Option<Arc<Monitor>>,
}

impl Gpu {
    /// A card with nothing in its memory.
    pub fn new(card: Card, hostile: Option<Hostile>) -> Self {
        Self {
            card,
            hostile,
            counts_registers: false,
            memory: RwLock::default(),
            unloaded: Mutex::default(),
        }
    }

    /// Gives it the size of the card that `GRACE_CARD` names, if any, and has `ptxas` compile for it.
    pub fn sized_as_chosen(mut self) -> Self {
        if let Some(chosen) = Card::chosen() {
            (self.card, self.counts_registers) = (self.card.sized_as(chosen), true);
        }
        self
    }

    /// Its name and its limits.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Whether it is as unhelpful as hardware may be.
    pub fn is_hostile(&self) -> bool {
        self.hostile.is_some()
    }

    /// The memory, to read, to write and to run a kernel on.
    pub fn memory(&self) -> RwLockReadGuard<'_, Memory> {
        self.memory.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// The memory, to allocate and to free. This waits for the kernel that is running, so the
    /// caller must hold no lock.
    pub fn memory_mut(&self) -> RwLockWriteGuard<'_, Memory> {
        let mut memory = self.memory.write().unwrap_or_else(PoisonError::into_inner);
        for variables in lock(&self.unloaded).drain(..) {
            // It fails only for variables that are not loaded.
            let _ = memory.unload(variables);
        }
        memory
    }

    /// Allocates device memory. It is undefined, and on a hostile card it holds garbage.
    pub fn allocate(&self, bytes: usize) -> Result<u64, MemoryError> {
        match self.is_hostile() {
            true => self.memory_mut().allocate_poisoned(bytes),
            false => self.memory_mut().allocate_undefined(bytes),
        }
    }

    /// Gives up a module's variables. It does not wait, so a `Drop` may call it.
    pub fn unload(&self, variables: Variables) {
        lock(&self.unloaded).push(variables);
    }

    /// Refuses a module that is for another card.
    pub fn check_target(&self, module: &Module) -> Result<(), Refusal> {
        let (target, own) = (module.architecture().unwrap_or(0), self.card.architecture);
        require!(
            module.runs_on(own),
            NO_BINARY_FOR_GPU,
            "the PTX is for sm_{target}, and the simulated GPU is sm_{own}"
        );
        Ok(())
    }

    /// The registers of each kernel of `module`, whose text is `ptx`. There are none unless this
    /// card asks `ptxas`, and then a refusal has its complaints.
    pub fn count_registers(&self, ptx: &str, module: &Module) -> Result<Registers, Refusal> {
        if !self.counts_registers {
            return Ok(Registers::new());
        }
        grace_ptxas::registers(ptx, module).map_err(|error| Refusal {
            error: Error::INVALID_PTX,
            reason: format!("{error:#}"),
        })
    }

    /// Runs `program`, which is the launch's kernel decoded for its shape, on [`Gpu::memory`].
    pub fn run(
        &self,
        memory: &Memory,
        launch: &AcceptedLaunch,
        program: &Program,
        arguments: &[Vec<u8>],
        RunLimits { timeout, monitor }: RunLimits,
    ) -> Outcome<()> {
        let config = Config {
            multiprocessors: self.card.multiprocessors,
            blocks_per_multiprocessor: launch.occupancy,
            timeout,
            monitor,
            hostile: self.hostile,
            ..Config::default()
        };
        grace_emulate::run(program, memory, arguments, &config, || ())
    }
}
