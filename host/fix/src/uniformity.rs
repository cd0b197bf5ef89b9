//! Measures, on a run, among how many threads each branch goes the same way every time.
//!
//! Threads reach a place together if every branch that controls it does. Waiting to see whether
//! a barrier opens would not show that: it also opens when the threads that skipped it exit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;
use grace_emulate::{Config, Memory, Observer, Outcome, Program, SharedAccess, Watch};
use grace_engine::Options;
use grace_ir::{Capture, Control, control};
use grace_launch::Launch;
use grace_ptx::{Instruction, Module, Operand, Place, Reg, Type, WARP_SIZE};
use grace_report::Barrier;

use crate::Stop;

/// For each branch, the widest barrier that it lets through whole; `None` if it splits a warp.
pub type Uniformity = BTreeMap<Place, Option<Barrier>>;

/// Runs `launch`, and watches `branches`. Gives `None` if the kernel does not end.
pub fn measure(
    launch: &Launch,
    branches: &BTreeSet<Place>,
    options: &Options,
) -> Result<Option<Uniformity>, Stop> {
    let (module, marks) = mark(&launch.module, branches);
    let blocks: u32 = launch.kernel().cluster().iter().product();
    let outcome = watch(launch, &module, &marks, options, || Paths {
        threads: launch.shape.threads() as usize,
        stride: (launch.shape.warps() * WARP_SIZE) as usize,
        blocks: blocks as usize,
        hashes: BTreeMap::new(),
        widest: vec![Some(Barrier::Cluster); branches.len()],
    })?;
    let widest = |index: usize| {
        let all = outcome.observers.iter().map(|paths| paths.widest[index]);
        all.min().flatten()
    };
    match outcome.stop {
        None => Ok(Some(
            branches.iter().copied().zip((0..).map(widest)).collect(),
        )),
        Some(_) => Ok(None),
    }
}

/// Runs `launch` with the code of `module`, and tells observers of the instructions at `marks`.
pub fn watch<O: Observer + Send>(
    launch: &Launch,
    module: &Module,
    marks: &BTreeMap<Place, Watch>,
    options: &Options,
    observer: impl Fn() -> O + Sync,
) -> Result<Outcome<O>, Stop> {
    let watched = |place| marks.get(&place).cloned();
    let program = Program::decode(module, launch.entry, &launch.shape, watched)
        .map_err(|error| anyhow!("line {}: {}", error.line, error.cause))?;
    let mut memory = Memory::new();
    let params = grace_engine::bind_emulated(launch, &mut memory)?;
    let config = Config {
        timeout: options.timeout,
        monitor: options.monitor.clone(),
        ..Config::default()
    };
    Ok(grace_emulate::run(
        &program, &memory, &params, &config, observer,
    ))
}

/// Puts an instruction that every lane executes before each branch, to be traced.
fn mark(original: &Module, branches: &BTreeSet<Place>) -> (Module, BTreeMap<Place, Watch>) {
    let mut module = original.clone();
    let mut marks = BTreeMap::new();
    let numbered: BTreeMap<Place, u32> = branches.iter().copied().zip(0..).collect();
    for id in BTreeSet::from_iter(branches.iter().map(|place| place.function)) {
        let function = &mut module.functions[id.index()];
        let scratch = Reg(function.registers.len() as u32);
        function.registers.push(Type::B32);
        let place = |statement| Place {
            function: id,
            statement,
        };
        for (node, statement) in (0..).zip(std::mem::take(&mut function.body)) {
            if let (Some(&id), Some(branch)) = (numbered.get(&place(node)), statement.instruction())
            {
                let captures = deciders(branch).map(Capture::Before).collect();
                marks.insert(
                    place(function.body.len() as u32),
                    Watch::Trace { id, captures },
                );
                function.body.push(reading(branch, scratch).into());
            }
            function.body.push(statement);
        }
    }
    (module, marks)
}

/// The operands that say which way a branch goes.
fn deciders(branch: &Instruction) -> impl Iterator<Item = Operand> {
    let index = branch
        .operands
        .first()
        .filter(|_| control(branch) == Some(Control::Switch));
    let guard = branch.guard.map(|guard| guard.reg.into());
    guard.into_iter().chain(index.cloned())
}

/// An instruction that reads the deciders of `branch`, and changes only `scratch`.
fn reading(branch: &Instruction, scratch: Reg) -> Instruction {
    let guards = usize::from(branch.guard.is_some());
    let index = deciders(branch).nth(guards).unwrap_or(Operand::int(1));
    match branch.guard {
        Some(guard) => {
            let operands = [scratch.into(), index, Operand::int(0), guard.reg.into()];
            Instruction::new("selp.b32", operands)
        }
        None => Instruction::new("mov.b32", [scratch.into(), index]),
    }
}

/// Watches a block, or the blocks of a cluster.
struct Paths {
    threads: usize,
    /// A block's threads, rounded up to whole warps.
    stride: usize,
    blocks: usize,
    /// For each branch that has run, a hash of the ways that each thread took.
    hashes: BTreeMap<u32, Vec<u64>>,
    widest: Vec<Option<Barrier>>,
}

impl Paths {
    fn agreement(&self, hashes: &[u64]) -> Option<Barrier> {
        let same = |threads: &[u64]| threads.iter().all(|&hash| hash == threads[0]);
        let blocks = || {
            hashes
                .chunks(self.stride)
                .map(|block| &block[..self.threads])
        };
        if !blocks().all(|block| block.chunks(WARP_SIZE as usize).all(same)) {
            None
        } else if !blocks().all(same) {
            Some(Barrier::Warp)
        } else if blocks().any(|block| block[0] != hashes[0]) {
            Some(Barrier::Block)
        } else {
            Some(Barrier::Cluster)
        }
    }
}

/// One step of a hash that depends on order and on length.
fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value)
        .wrapping_add(2)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

impl Observer for Paths {
    fn trace(&mut self, id: u32, warp: u32, lanes: u32, values: &[[u64; 32]]) {
        let size = self.stride * self.blocks;
        let hashes = self.hashes.entry(id).or_insert_with(|| vec![0; size]);
        let hashes = &mut hashes[(warp * WARP_SIZE) as usize..][..WARP_SIZE as usize];
        for (lane, hash) in hashes.iter_mut().enumerate() {
            if lanes >> lane & 1 == 1 {
                *hash = values.iter().fold(*hash, |hash, row| mix(hash, row[lane]));
            }
        }
    }

    fn end_block(&mut self) {
        for (id, hashes) in std::mem::take(&mut self.hashes) {
            let agreement = self.agreement(&hashes);
            let widest = &mut self.widest[id as usize];
            *widest = agreement.min(*widest);
        }
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }

    fn begin_block(&mut self, _block: u64) {}

    fn warp_sync(&mut self, _warp: u32, _lanes: u32) {}

    fn block_barrier(&mut self) {}

    fn exit(&mut self, _warp: u32, _lanes: u32) {}
}
