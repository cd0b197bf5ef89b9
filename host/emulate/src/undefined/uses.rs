//! The uses of undefined values that a launch has made.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use grace_ptx::Place;

use super::marks::{Cause, Source};
use crate::execute::{BlockId, Context};

/// What an undefined value has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// An address, a coordinate or the size of a copy.
    Address,
    /// A branch, the guard of more than a computation, or an operand of a barrier.
    Branch,
    /// Global memory.
    Global,
    /// An argument of `printf`, `malloc` or `free`.
    Call,
    /// Global memory, but as a plain copy of what seems to be padding, or back where it came from.
    Copy,
}

/// What gave an undefined value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UndefinedSource {
    /// Shared memory at this offset.
    Shared(u32),
    /// Global memory at this address.
    Global(u64),
    /// Tensor memory at this address.
    Tensor(u32),
    /// A shuffle from this lane, which takes no part in it.
    Lane(u32),
    /// The block's index in the answer to a `clusterlaunchcontrol.try_cancel` that failed.
    Refusal,
}

/// One thread at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// The instruction.
    pub place: Place,
    /// The block's number in the grid.
    pub block: u64,
    /// The thread's number in its block.
    pub thread: u32,
}

/// The first use, in the lowest cluster, of the undefined values that one instruction has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UndefinedUse {
    /// The read.
    pub read: Visit,
    /// What it read.
    pub source: UndefinedSource,
    /// How many bytes.
    pub size: u32,
    /// The use.
    pub used: Visit,
    /// What the value reached there.
    pub sink: Sink,
}

/// Tells the uses apart that are kept: by the op that read, and by whether it is a plain copy.
pub type Key = (u32, bool);

/// The uses of a launch, each with its cluster's number.
#[derive(Default)]
pub struct Uses(Mutex<BTreeMap<Key, (u64, UndefinedUse)>>);

impl Uses {
    /// Those of the clusters up to `last`. How far a later one got may depend on timing.
    pub fn take(&self, last: u64) -> Vec<UndefinedUse> {
        let all = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        let kept = all.into_values().filter(|&(cluster, _)| cluster <= last);
        kept.map(|(_, found)| found).collect()
    }
}

impl Context<'_> {
    /// The cause for a value that `lane` reads at the running op.
    #[inline]
    pub(super) fn cause(&self, lane: usize, source: Source, address: u64, size: u32) -> Cause {
        Cause {
            source,
            address,
            size,
            pc: self.pc,
            rank: self.block.rank as u8,
            thread: self.warp as u16 * 32 + lane as u16,
            ..Cause::default()
        }
    }

    /// Notes that `lane` uses an undefined value at the running op.
    #[cold]
    pub(super) fn report_use(&mut self, lane: usize, cause: Cause, sink: Sink) {
        if self.is_on_detour(lane) {
            return;
        }
        let (program, cluster) = (self.launch.program, self.cluster.number);
        let key = (cause.pc, sink == Sink::Copy);
        if !self.cluster.undefined.reported.insert(key) {
            return;
        }
        let found = UndefinedUse {
            read: Visit {
                place: program.place(cause.pc),
                block: BlockId::new(program, cluster, cause.rank.into()).number,
                thread: cause.thread.into(),
            },
            source: match cause.source {
                Source::Shared => UndefinedSource::Shared(cause.address as u32),
                Source::Global => UndefinedSource::Global(cause.address),
                Source::Tensor => UndefinedSource::Tensor(cause.address as u32),
                Source::Lane => UndefinedSource::Lane(cause.address as u32),
                Source::Refusal => UndefinedSource::Refusal,
            },
            size: cause.size,
            used: Visit {
                place: program.place(self.pc),
                block: self.block.number,
                thread: self.warp * 32 + lane as u32,
            },
            sink,
        };
        let mut all = (self.launch.undefined_uses.0.lock()).unwrap_or_else(PoisonError::into_inner);
        let known = all.entry(key).or_insert((cluster, found));
        if cluster < known.0 {
            *known = (cluster, found);
        }
    }
}
