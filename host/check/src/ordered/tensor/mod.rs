//! Tensor memory, and the order of the operations on it.
//!
//! Each warp has an agent for its loads and one for its stores, and each thread one for its copies,
//! shifts and products. A wait or a commit hands on that agent's time. Tensor memory has no cache,
//! so order of execution is enough there, and any barrier or mbarrier gives that.

mod hazards;
mod memory;
mod order;
mod turns;

use grace_model::Region;
use rustc_hash::FxHashMap;

use super::barriers::warp_of;
use super::clock::{Time, View};
use super::{Cluster, Executions, Operation, Status};
pub use hazards::{Hazard, Hazards, Sighting, TensorWitness};
use memory::{Memory, Record};
pub use turns::Turn;
use turns::Turns;

/// What carries out an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// `tcgen05.ld`
    Load,
    /// `tcgen05.st`
    Store,
    /// `tcgen05.alloc` or `dealloc`, which is done when its warp goes on.
    Allocator,
    /// `tcgen05.cp`
    Copy,
    /// `tcgen05.shift`
    Shift,
    /// `tcgen05.mma`
    Product,
}

impl Unit {
    /// Whether one thread issues its operations, and not a whole warp.
    fn is_pipelined(self) -> bool {
        matches!(self, Self::Copy | Self::Shift | Self::Product)
    }
}

/// What an operation does to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It reads it.
    Read,
    /// It writes it.
    Write,
    /// It adds to what is there.
    Sum,
}

/// Operations that are done in the order in which they were issued.
#[derive(Clone, Copy)]
struct Stream {
    /// The agent whose ticks they are. The next one's ticks are those that a fence has followed.
    agent: u32,
    issued: u32,
}

impl Stream {
    fn done(self) -> Time {
        let (agent, tick) = (self.agent, self.issued);
        Time { agent, tick }
    }

    fn fenced(self) -> Time {
        fenced(self.done())
    }
}

/// The time of the fence, or of the issue of the commit, that follows what is `done` then.
pub(super) fn fenced(done: Time) -> Time {
    let agent = done.agent + 1;
    Time { agent, ..done }
}

/// A cluster's use of tensor memory.
#[derive(Clone, Default)]
pub(super) struct Tensor {
    /// By rank.
    memories: FxHashMap<u32, Memory>,
    /// By [`stream_key`].
    streams: FxHashMap<(u32, u8), Stream>,
    turns: Turns,
    /// What each thread knew at its latest `fence::after_thread_sync`.
    after_fence: FxHashMap<u32, View>,
    /// For each warp and load, its latest execution and the tick of the one before.
    loads: FxHashMap<Operation, (Record, u32)>,
    /// For each mbarrier that has been invalidated, what its thread knew then.
    invalidations: FxHashMap<u32, View>,
    hazards: Hazards,
}

impl Tensor {
    /// What was known when an mbarrier at `offset` was last invalidated.
    pub fn invalidation(&self, offset: u32) -> Option<&View> {
        self.invalidations.get(&offset)
    }
}

/// The thread that a stream belongs to, and which of its streams it is.
fn stream_key(thread: u32, unit: Unit) -> (u32, u8) {
    match unit.is_pipelined() {
        true => (thread, Unit::Product as u8),
        false => (warp_of(thread).start, unit as u8),
    }
}

impl Cluster<'_> {
    /// What is wrong with the use of tensor memory so far.
    pub fn hazards(&self) -> &Hazards {
        &self.tensor.hazards
    }

    fn stream(&self, thread: u32, unit: Unit) -> Option<Stream> {
        self.tensor.streams.get(&stream_key(thread, unit)).copied()
    }

    /// The time at which the latest operation of the thread's `unit` is done.
    pub(super) fn tensor_time(&self, thread: u32, unit: Unit) -> Time {
        (self.stream(thread, unit)).map_or_else(|| self.now(thread), Stream::done)
    }

    /// The thread, or its warp, issues an operation. The accesses that follow belong to that.
    pub fn tensor_issue(&mut self, thread: u32, unit: Unit) {
        let stream = self.stream(thread, unit).unwrap_or_else(|| {
            let (agent, _) = (self.new_agent(), self.new_agent());
            Stream { agent, issued: 0 }
        });
        let issued = stream.issued.saturating_add(1);
        (self.tensor.streams).insert(stream_key(thread, unit), Stream { issued, ..stream });
    }

    /// The thread waits for what its warp has issued to `unit`.
    pub fn tensor_wait(&mut self, thread: u32, unit: Unit) {
        let done = self.tensor_time(thread, unit);
        self.view(thread).known.learn(done);
    }

    /// The thread executes `tcgen05.fence::before_thread_sync`, or the one for after.
    pub fn tensor_fence(&mut self, thread: u32, is_before: bool) {
        if !is_before {
            self.follow_flags(thread);
            let view = self.view(thread).clone();
            self.tensor.after_fence.insert(thread, view);
            return;
        }
        for unit in [Unit::Load, Unit::Store, Unit::Product] {
            if let Some(stream) = self.stream(thread, unit) {
                self.view(thread).known.learn(stream.fenced());
            }
        }
        self.precede_flags(thread);
    }

    /// The thread's latest operation is a commit, which arrives at the mbarrier at `offset`.
    pub fn tensor_commit(&mut self, thread: u32, offset: u32) {
        if let Some(stream) = self.stream(thread, Unit::Product) {
            self.view(thread).known.learn(stream.fenced());
            self.arrive_when(thread, offset, stream.done());
        }
    }

    /// The thread invalidates the mbarrier at `offset`, at which a commit may still arrive.
    pub fn mbarrier_invalidate(&mut self, thread: u32, offset: u32) {
        if !self.tensor.streams.is_empty() {
            let view = self.view(thread).clone();
            self.tensor.invalidations.insert(offset, view);
        }
    }

    /// The thread uses the registers of a `tcgen05.ld`, which makes it wait for that load.
    pub fn take_tensor_value(&mut self, thread: u32, instruction: u32, which: Executions) {
        let load = Operation {
            instruction,
            thread: warp_of(thread).start,
        };
        let Some(&(latest, before)) = self.tensor.loads.get(&load) else {
            return;
        };
        let tick = match which {
            Executions::All => latest.done.tick,
            Executions::Earlier => before,
        };
        let done = Time {
            tick,
            ..latest.done
        };
        if tick > 0 && !self.view(thread).has_elapsed(done) {
            self.view(thread).known.learn(done);
            self.hazard(Hazard::UnwaitedLoad, [latest.witness(latest.region); 2]);
        }
    }

    /// The thread's warp has been given `region` in its block, or with `is_pair` in both of its pair.
    pub fn tensor_allocate(&mut self, thread: u32, region: Region, is_pair: bool) {
        let record = self.record(thread, Unit::Allocator, Effect::Write, region);
        let (rank, own) = (self.rank(thread), record.witness(region));
        if let Some(operation) = self.memory(rank).relinquished {
            self.hazard(
                Hazard::Relinquished,
                [own, TensorWitness { operation, ..own }],
            );
        }
        let narrowest = self.memory(rank).narrowest.get_or_insert(own);
        if region.columns <= narrowest.region.columns {
            *narrowest = own;
        } else {
            let earlier = *narrowest;
            self.hazard(Hazard::Growing, [own, earlier]);
        }
        if !is_pair {
            return self.memory(rank).allocate(record);
        }
        // Either warp may go on, and use the other's block, before the other's event has come.
        let first = self.memory(rank).awaited.pop_front();
        for rank in [rank, rank ^ 1] {
            match first {
                Some(first) => self.memory(rank).join_allocation(&first, &record),
                None => self.memory(rank).allocate(record),
            }
        }
        if first.is_none() {
            self.memory(rank ^ 1).awaited.push_back(record);
        }
    }

    /// The thread's warp frees `region` of its block.
    pub fn tensor_free(&mut self, thread: u32, region: Region) {
        let record = self.record(thread, Unit::Allocator, Effect::Write, region);
        let rank = self.rank(thread);
        self.check(record, rank);
        self.memory(rank).free(record);
    }

    /// The thread gives up its block's right to allocate.
    pub fn tensor_relinquish(&mut self, thread: u32) {
        let operation = self.operation(thread, Unit::Allocator);
        (self.memory(self.rank(thread)).relinquished).get_or_insert(operation);
    }

    /// The latest operation of the thread's `unit` uses a region of the block with this rank.
    pub fn tensor_access(
        &mut self,
        (thread, unit): (u32, Unit),
        rank: u32,
        region: Region,
        effect: Effect,
    ) {
        let record = self.record(thread, unit, effect, region);
        if unit == Unit::Load {
            let (latest, before) =
                (self.tensor.loads.entry(record.operation)).or_insert((record, 0));
            if latest.done != record.done {
                (*latest, *before) = (record, latest.done.tick);
            }
        }
        let is_allocated = self.check(record, rank);
        let memory = self.memory(rank);
        memory.remember(record);
        if effect != Effect::Read
            && let Some(unwritten) = memory.write(region)
            && effect == Effect::Sum
            && is_allocated
        {
            self.hazard(Hazard::Unwritten, [record.witness(unwritten); 2]);
        }
    }

    /// The thread's latest operation of `unit` names the lanes of `region`, and is not to.
    pub fn tensor_misaddressed(
        &mut self,
        (thread, unit): (u32, Unit),
        region: Region,
        hazard: Hazard,
    ) {
        let effect = if unit == Unit::Load {
            Effect::Read
        } else {
            Effect::Write
        };
        let record = self.record(thread, unit, effect, region);
        self.hazard(hazard, [record.witness(region); 2]);
    }

    /// The thread has exited. If it was its block's last, every lane must have come to each of its
    /// warp's instructions, and all columns must be free.
    pub(super) fn check_tensor_exit(&mut self, thread: u32) {
        if self.tensor.turns.is_unused() {
            return;
        }
        let has_exited = |other: u32| self.threads[other as usize].status == Status::Exited;
        if !self.block_of(thread).rev().all(has_exited) {
            return;
        }
        self.check_turns(thread);
        for (region, operation) in self.memory(self.rank(thread)).allocations() {
            let witness = TensorWitness {
                operation,
                writes: true,
                region,
            };
            self.hazard(Hazard::Leak, [witness; 2]);
        }
    }

    fn memory(&mut self, rank: u32) -> &mut Memory {
        self.tensor.memories.entry(rank).or_default()
    }

    fn operation(&self, thread: u32, unit: Unit) -> Operation {
        Operation {
            thread: stream_key(thread, unit).0,
            ..self.mark(thread).operation
        }
    }

    fn record(&self, thread: u32, unit: Unit, effect: Effect, region: Region) -> Record {
        let (issued, stream) = (self.now(thread), self.stream(thread, unit));
        Record {
            operation: self.operation(thread, unit),
            unit,
            effect,
            region,
            issued,
            fenced: stream.map_or(issued, Stream::fenced),
            done: stream.map_or(issued, Stream::done),
            implied: None,
        }
    }
}
