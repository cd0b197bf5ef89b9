//! Why a kernel ended early.

use std::fmt;

use grace_ptx::{Place, Space};

/// Why a kernel was stopped before all of its threads had exited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// An access was out of bounds or misaligned.
    Fault(Fault),
    /// No thread can make progress.
    Hang(Hang),
    /// A thread ran `trap`, failed an assertion, or did what makes a GPU end a kernel.
    Trap {
        /// The instruction.
        place: Place,
        /// The block's number in the grid.
        block: u64,
        /// The thread's number in its block.
        thread: u32,
        /// What happened.
        message: String,
    },
    /// A thread reached something that the emulator cannot execute.
    Unsupported {
        /// The instruction.
        place: Place,
        /// Its opcode, or the name of the function or special register that is missing.
        what: String,
    },
    /// [`Config::timeout`](crate::Config::timeout) ran out, or the run was interrupted.
    Timeout,
}

/// An access that no GPU allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What is wrong with it.
    pub kind: FaultKind,
    /// The instruction.
    pub place: Place,
    /// The block's number in the grid.
    pub block: u64,
    /// The thread's number in its block.
    pub thread: u32,
    /// The space that the address lies in; for a generic address, the space that it resolves to.
    pub space: Space,
    /// The address. Outside global memory it is the offset from the start of the space, wrapping.
    pub address: u64,
    /// The bytes accessed.
    pub size: u32,
    /// Whether it is a store or an atomic.
    pub write: bool,
    /// The variable, the stack array or the block of `malloc` that it is meant for, if that is known.
    pub object: Option<crate::Object>,
}

/// What is wrong with an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Some of its bytes lie outside every allocation.
    OutOfBounds,
    /// Its address is not a multiple of its size.
    Misaligned,
    /// It writes constant memory or a kernel's parameters.
    ReadOnly,
}

/// The lowest block or cluster that cannot finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hang {
    /// The state of each of its threads.
    pub rows: Vec<Stuck>,
    /// The likely cause, as a clause: "barrier 1 expects 96 threads, and the block has 64".
    pub cause: String,
    /// The offsets in shared memory that threads poll, for a caller that can name them.
    pub polled: std::collections::BTreeSet<u32>,
}

/// Warps of one block that have the same lanes in the same state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stuck {
    /// The block's number in the grid.
    pub block: u64,
    /// The warps' numbers in it.
    pub warps: Vec<u32>,
    /// The lanes of each.
    pub lanes: u32,
    /// The instruction; `None` if they have exited.
    pub place: Option<Place>,
    /// What each does, as a phrase: "waits at barrier 1, where 64 of 96 threads have arrived".
    pub state: String,
    /// The most `atom` and `red` that one of the threads has executed.
    pub atomics: u64,
    /// The most copies that one of the threads has put in groups and not waited for.
    pub pending_copies: u32,
}

impl Stuck {
    /// The number in its block of the lowest of the threads.
    pub fn thread(&self) -> u32 {
        self.warps.first().map_or(0, |warp| warp * 32) + self.lanes.trailing_zeros()
    }
}

impl Fault {
    /// What it is, as a phrase: "misaligned read of 4 bytes".
    pub fn access(&self) -> String {
        let kind = match self.kind {
            FaultKind::OutOfBounds => "out-of-bounds",
            FaultKind::Misaligned => "misaligned",
            FaultKind::ReadOnly => "forbidden",
        };
        let access = if self.write { "write" } else { "read" };
        format!("{kind} {access} of {} bytes", self.size)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at ", self.access())?;
        match self.space {
            Space::Global => write!(f, "global address {:#x}", self.address),
            space => write!(f, "{} offset {}", space.name(), self.address as i64),
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fault(fault) => fault.fmt(f),
            Self::Hang(hang) => write!(f, "the kernel cannot finish: {}", hang.cause),
            Self::Trap { message, .. } => f.write_str(message),
            Self::Unsupported { what, .. } => write!(f, "the emulator cannot execute {what}"),
            Self::Timeout => f.write_str("the time limit ran out"),
        }
    }
}
