//! Whether barriers and mbarriers pair their operations the same way in every schedule.
//!
//! This is the well-synchronisation of Weft (Sharma, Bauer and Aiken, PLDI 2015). If every operation
//! on one phase is ordered after the end of the phase before it, and every wait is ordered before the
//! end of the next, then one schedule speaks for all. The order here is that of execution, which
//! relaxed mbarrier operations and those of any scope also give: see [`View::has_elapsed`].
//!
//! [`View::has_elapsed`]: super::clock::View::has_elapsed

use std::collections::BTreeMap;

use super::Cluster;
use super::clock::Time;

/// A way in which the use of a barrier or an mbarrier breaks the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// A barrier is given two different counts of threads.
    MixedCounts,
    /// A barrier's count of threads is not a multiple of the warp size.
    PartialWarp,
    /// An mbarrier gets more arrivals than it has pending.
    OverArrival,
    /// A warp's arrival at a barrier could take the place of one that is needed earlier.
    BarrierOvertaken,
    /// An arrival or a copy could count towards an mbarrier's previous phase.
    PhaseOvertaken,
    /// An mbarrier's phase could complete before it is told to wait for a copy.
    LateExpectation,
    /// A wait could come so early that it takes an older phase of the same parity for its own.
    EarlyWait,
    /// The next phase could complete before a thread has seen its own.
    Lapped,
    /// The same, but another lane of the warp waits at the same instruction and cannot be lapped.
    LaneLapped,
    /// An arrival follows all those of the previous phase, but no wait that saw that phase complete.
    Unwaited,
}

impl Breach {
    /// Whether real kernels rely on it, so that it is a note.
    pub fn is_tolerated(self) -> bool {
        matches!(self, Self::LaneLapped | Self::Unwaited)
    }
}

/// One thread's execution of one traced instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Operation {
    /// The number that was given to [`Cluster::begin_instruction`].
    pub instruction: u32,
    /// The thread's number in its cluster.
    pub thread: u32,
}

/// For each breach and pair of instructions, the lowest block that has it, and the two operations there.
/// A breach by one operation names that one twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breaches(pub BTreeMap<(Breach, [u32; 2]), (u64, [Operation; 2])>);

impl Breaches {
    fn add(&mut self, breach: Breach, block: u64, operations: [Operation; 2]) {
        let key = (breach, operations.map(|operation| operation.instruction));
        let known = self.0.entry(key).or_insert((block, operations));
        *known = (block, operations).min(*known);
    }

    /// Adds another set's.
    pub fn merge(&mut self, other: &Self) {
        for (&(breach, _), &(block, operations)) in &other.0 {
            self.add(breach, block, operations);
        }
    }

    /// Whether another schedule could have paired some barrier's operations differently.
    pub fn has_error(&self) -> bool {
        self.0.keys().any(|(breach, _)| !breach.is_tolerated())
    }
}

/// An operation, and its thread's time then. Whoever knows that time comes after it.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub operation: Operation,
    pub time: Time,
}

impl Cluster<'_> {
    /// Names the instruction that the thread's next events belong to.
    pub fn begin_instruction(&mut self, thread: u32, instruction: u32) {
        self.threads[thread as usize].instruction = instruction;
    }

    /// Whether there are any to take.
    #[inline]
    pub fn has_breaches(&self) -> bool {
        !self.breaches.0.is_empty()
    }

    /// The breaches that were found since this was last called.
    pub fn take_breaches(&mut self) -> Breaches {
        std::mem::take(&mut self.breaches)
    }

    /// What the thread is doing now.
    pub(super) fn mark(&self, thread: u32) -> Mark {
        let instruction = self.threads[thread as usize].instruction;
        Mark {
            operation: Operation {
                instruction,
                thread,
            },
            time: self.now(thread),
        }
    }

    pub(super) fn breach(&mut self, breach: Breach, marks: [Mark; 2]) {
        let mut operations = marks.map(|mark| mark.operation);
        operations.sort_unstable();
        self.breaches.add(breach, self.block, operations);
    }
}
