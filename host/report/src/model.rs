//! What a check found.
//!
//! A type that derives `Serialize` is also its own [JSON form](crate::json), so its fields keep
//! their names.

use serde::{Deserialize, Serialize};

use crate::{Buffer, Epoch, Origin, Work};

/// The result of checking one launch, or of several that were [merged](Report::merge).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// `gpu`, `cpu` or `gpu-sim`.
    pub backend: String,
    /// The card's name, on a GPU.
    pub device: Option<String>,
    /// The checks that were made.
    pub checked: Vec<Check>,
    /// The architecture that the kernels ran as, such as `sm_90`. Several are joined by commas.
    pub arch: Option<String>,
    /// The kernels that were launched, in the order met. With none, the report is incomplete.
    pub kernels: Vec<Launches>,
    /// Whether the user has said that a program may launch nothing, which then passes.
    pub allows_no_launch: bool,
    /// One for each kernel, kind, variable and pair of [call paths](Finding::call_path).
    pub findings: Vec<Finding>,
    /// What was not checked.
    pub unchecked: Vec<Unchecked>,
    /// The kernels that had no PTX, and do not make it incomplete.
    pub without_ptx: Vec<crate::WithoutPtx>,
    /// The pipelines that were not proved safe before their launch, each with what stood in the
    /// way. They were checked as they ran, which costs only time.
    pub traced: Vec<Unchecked>,
    /// What the user should know that does not change the verdict, a sentence each.
    pub warnings: Vec<String>,
    /// How much work was done, summed over the launches.
    pub stats: Stats,
}

/// A family of findings that a run looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Check {
    /// Races in shared memory, with hangs, faults and misused barriers.
    Shared,
    /// Races in global memory, within one launch.
    Global,
    /// Races between launches, copies, fills and the host.
    Streams,
    /// Uses of values that were never written.
    Undefined,
}

/// The memory that an access reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    /// A block's shared memory.
    Shared,
    /// The device's memory, with managed and mapped memory.
    Global,
    /// A multiprocessor's tensor memory.
    Tensor,
}

/// The launches of one kernel that a report covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launches {
    /// The kernel's name, as mangled.
    pub kernel: String,
    /// How many.
    pub count: u64,
}

impl Report {
    /// The report of one launch of `kernel`, with nothing in it yet.
    pub fn of_launch(kernel: impl Into<String>) -> Self {
        let kernel = kernel.into();
        Self {
            kernels: vec![Launches { kernel, count: 1 }],
            ..Self::default()
        }
    }
}

/// What kind of thing was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A read races with a write.
    ReadWrite,
    /// Two writes race.
    WriteWrite,
    /// The kernel cannot finish.
    Hang,
    /// An access lies outside its memory, or is misaligned.
    OutOfBounds,
    /// The kernel stopped itself with `trap` or a failed assertion, or the GPU stopped it.
    Trap,
    /// Lanes of one warp wait at different aligned barriers.
    DivergentBarrier,
    /// Warps of a block meet at different `__syncthreads`.
    MismatchedBarrier,
    /// A lane calls `__syncwarp` with a mask that lacks it.
    SyncwarpMask,
    /// In another schedule a barrier's or an mbarrier's arrivals and waits would pair up differently.
    AmbiguousBarrier,
    /// A barrier is given different counts, or an mbarrier gets more arrivals than it has pending.
    BarrierCount,
    /// An access or a copy may still be in flight when the block that owns the memory exits.
    InFlightAtExit,
    /// A value that was never written reaches an address, a branch or global memory.
    UndefinedValue,
    /// Tensor memory is not freed, or is used against its rules.
    TensorMemory,
}

impl Kind {
    /// Whether it is a data race. After any other error the kernel has not run as written.
    pub fn is_race(self) -> bool {
        matches!(self, Self::ReadWrite | Self::WriteWrite)
    }

    /// The kind under which earlier releases reported it, and which users' files may still name.
    pub(crate) fn former(self) -> Self {
        match self {
            Self::InFlightAtExit => Self::OutOfBounds,
            kind => kind,
        }
    }

    /// Whether a user who names this kind, to allow or suppress it, means `found` too.
    pub fn covers(self, found: Self) -> bool {
        self == found || self == found.former()
    }
}

/// Whether a finding fails the check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// It does.
    Error,
    /// It does not: the writes all store one value, its kind is allowed, or it is suppressed.
    Note,
}

/// How two racing threads are related.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// They are lanes of one warp.
    IntraWarp,
    /// They are in different warps of one block.
    InterWarp,
    /// They are in different blocks of one launch.
    InterBlock,
    /// They are of different launches, or one is a copy, a fill or the host.
    InterLaunch,
}

/// One race, hang or fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// What it is.
    pub kind: Kind,
    /// Whether it fails the check.
    pub severity: Severity,
    /// The kernel's name, as mangled. In a race between launches it is the first access's that has
    /// one, and empty if neither has.
    pub kernel: String,
    /// For a race, every relation between two threads that was seen.
    pub scopes: Vec<Scope>,
    /// One witness. A race has two accesses, a write first. A hang has one for each place where
    /// threads are stuck. A fault that a GPU reports has none.
    pub accesses: Vec<Access>,
    /// A sentence that says more: why this is a note, what the bounds are, what is waited for.
    pub detail: Option<String>,
    /// For a hang, the state of every warp of the block or cluster. `detail` is the likely cause.
    pub warps: Vec<WarpState>,
    /// In how many launches it was seen.
    pub launches: u64,
    /// For a race, what cures it, if that was tried.
    pub fix: Option<Fix>,
    /// For a race, the accesses of the witness's epoch, if they were asked for.
    pub epoch: Option<Epoch>,
    /// Why the user accepts it, if a suppression file or a baseline made it a note.
    pub suppressed: Option<String>,
    /// If only some schedules show it, the flags that run one which does.
    pub replay: Option<String>,
    /// In a program, the launch that the witness is from.
    pub origin: Option<Origin>,
}

impl Finding {
    /// An error that was seen in one launch of `kernel`, with no witness yet.
    pub fn new(kind: Kind, kernel: impl Into<String>) -> Self {
        Self {
            kind,
            severity: Severity::Error,
            kernel: kernel.into(),
            scopes: Vec::new(),
            accesses: Vec::new(),
            detail: None,
            warps: Vec::new(),
            launches: 1,
            fix: None,
            epoch: None,
            suppressed: None,
            replay: None,
            origin: None,
        }
    }
}

/// The outcome of the search for a barrier that cures a race.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fix {
    /// With these barriers, at least one, the witness's launch was checked again and the race was gone.
    Verified(Vec<Insertion>),
    /// No barrier can help, for this reason.
    NoBarrier(String),
    /// A barrier might help, but none was verified, for this reason.
    NotFound(String),
}

/// A barrier to add.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Insertion {
    /// Whom it synchronises.
    pub barrier: Barrier,
    /// It goes on a line of its own, before this line.
    #[serde(flatten)]
    pub before: Position,
    /// The statement in the kernel's own language, such as `__syncwarp();`.
    pub text: String,
}

/// Whom a barrier synchronises, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Barrier {
    /// The lanes of a warp.
    Warp,
    /// The threads of a block.
    Block,
    /// The threads of a cluster.
    Cluster,
}

/// Warps of one block that are all in the same state. A warp whose lanes differ is in several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarpState {
    /// The block's index.
    pub block: [u32; 3],
    /// The warps' numbers in it.
    pub warps: Vec<u32>,
    /// The lanes of each that are in this state.
    pub lanes: u32,
    /// Where they are; `None` if they have exited, or if that is not known.
    #[serde(flatten)]
    pub at: Option<Position>,
    /// What they do, as a phrase: "waits at barrier 1, where 64 of 96 threads have arrived".
    pub state: String,
    /// The most atomics that one of them has issued, if that is known.
    pub atomics: Option<u64>,
    /// The most asynchronous copies that one of them has not yet waited for.
    pub pending_copies: u32,
}

/// What a thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    /// It loaded.
    Read,
    /// It stored, or did an atomic update.
    Write,
    /// It waits or spins here.
    Wait,
    /// It executed a trap.
    Trap,
    /// It used an undefined value.
    Use,
}

/// One thread at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// What it did.
    pub op: Op,
    /// Whether the access is atomic.
    pub atomic: bool,
    /// The outermost inlined call site; the PTX file and line where there is no line information.
    pub at: Position,
    /// The inlined frames inside `at`, innermost first.
    pub stack: Vec<Position>,
    /// The instruction's line in the PTX.
    pub ptx_line: u32,
    /// The block's index.
    pub block: [u32; 3],
    /// The thread's index.
    pub thread: [u32; 3],
    /// The memory that it reaches. A wait, a trap, and an access to any other state space have none.
    pub space: Option<Space>,
    /// The variable, as mangled.
    pub symbol: Option<String>,
    /// The buffer, if it is global memory and no variable's.
    pub buffer: Option<Box<Buffer>>,
    /// In a race between launches, what it is a part of. `block` and `thread` are then zeros, and
    /// unless that is a launch, `at` is the host's line. With no debug information that has the
    /// program for a file, and line 0.
    pub work: Option<Box<Work>>,
    /// Bytes from the start of the variable or the buffer. With neither, the address in its state
    /// space.
    pub offset: i64,
    /// Bytes accessed; 0 for a wait or a trap.
    pub size: u32,
}

/// A place in a source file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    /// The path, as the PTX gives it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column as the compiler wrote it, or 0.
    #[serde(default)]
    pub column: u32,
}

/// Something that was not checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unchecked {
    /// The kernel's name, as mangled; empty if this is about the run as a whole.
    pub kernel: String,
    /// What was not checked, and why.
    pub reason: String,
    /// The instruction that is the cause, if one is.
    pub at: Option<Position>,
}

/// How much work a check did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Instructions that may access shared memory.
    pub sites: u64,
    /// Those of them that kept a probe.
    pub sites_instrumented: u64,
    /// Instructions that the emulator executed, per active lane.
    pub thread_instructions: u64,
    /// Bytes of tables that the device sent to the host.
    pub bytes_copied_back: u64,
}
