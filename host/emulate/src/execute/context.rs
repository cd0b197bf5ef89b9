//! What a step can reach while it runs.

use grace_ptx::{Place, Space};

use super::call::Stack;
use super::delayed::DelayedStores;
use super::flag_test::LatestTest;
use super::launch::LaunchState;
use super::tcgen05::{Hold, TensorMemory};
use super::transfer::{Copies, InFlight};
use crate::lanes::Row;
use crate::program::Program;
use crate::registers::Registers;
use crate::tile::Scratch;
use crate::undefined::ClusterShadow;
use crate::undefined::marks::Marks;
use crate::{Fault, FaultKind, Observer, Stop};

/// The running warp, and its surroundings.
pub struct Context<'a> {
    pub regs: Registers<'a>,
    pub stack: &'a mut Stack,
    pub activity: &'a mut Activity,
    /// The warp's number in its block.
    pub warp: u32,
    pub warp_in_cluster: u32,
    pub block: BlockId,
    pub cluster: &'a mut ClusterState,
    pub launch: &'a LaunchState<'a>,
    pub observer: &'a mut dyn Observer,
    /// Present in a hostile run.
    pub delayed: Option<&'a mut DelayedStores>,
    /// What is left of the warp's time slice, in ops.
    pub budget: i32,
    /// How often the warp has polled memory since it last stored to shared memory.
    pub polls: u32,
    /// The op that is running.
    pub pc: u32,
}

/// Which block a warp is in.
#[derive(Clone, Copy, Default)]
pub struct BlockId {
    /// Its number in the grid.
    pub number: u64,
    /// `%ctaid`
    pub index: [u32; 3],
    /// Its number in its cluster.
    pub rank: u32,
}

impl BlockId {
    pub fn new(program: &Program, cluster: u64, rank: u32) -> Self {
        let shape = program.cluster_shape();
        let (outer, inner) = (shape.block_index(cluster), shape.thread_index(rank));
        let index = [0, 1, 2].map(|axis| outer[axis] * shape.block[axis] + inner[axis]);
        let axes = index.iter().zip(program.shape.grid).rev();
        Self {
            number: axes.fold(0, |number, (&at, extent)| {
                number * u64::from(extent) + u64::from(at)
            }),
            index,
            rank,
        }
    }
}

/// What each lane of a warp has set going.
pub struct Activity {
    pub atomics: Row,
    pub copies: Copies,
    /// Why the warp must try its latest instruction again, once tensor memory has changed.
    pub hold: Option<Hold>,
    /// The undefined values that it holds.
    pub marks: Marks,
}

/// What the warps of a cluster share.
#[derive(Default)]
pub struct ClusterState {
    /// The cluster's number in the grid.
    pub number: u64,
    /// Its position among those that are resident.
    pub seat: u32,
    /// The shared memory of one block after another.
    pub shared: Vec<u32>,
    pub undefined: ClusterShadow,
    pub in_flight: InFlight,
    pub tensor: TensorMemory,
    /// The clusters that it can still cancel. What it leaves of them starts in its seat.
    pub unstarted: std::ops::Range<u64>,
    /// How many it has cancelled.
    pub cancelled: u64,
    /// A bit for each block that has found that a cancellation failed, by rank.
    pub refused: u32,
    /// Whether a thread has arrived in this phase of `barrier.cluster`.
    pub barrier_in_use: bool,
    /// Room for the values of a traced instruction.
    pub captured: Vec<[u64; 32]>,
    /// Cycles, or nanoseconds: it depends on the cluster's own execution alone.
    pub clock: u64,
    /// The ops that it has run since its worker last took this.
    pub ops: u64,
    pub effects: Effects,
    /// Whether an atomic whose result is read has changed a value since this was last taken.
    pub has_updated: bool,
    /// Whether a store counts as a change only if it changes a value, which costs a load.
    pub compares_stores: bool,
    /// Whether it has waited for every lower cluster to finish, or to have its turn.
    pub is_oldest: bool,
    /// Whether one of its threads has executed a fence.
    pub has_fenced: bool,
    pub latest_test: LatestTest,
    pub printed: Vec<u8>,
    /// Room for a matrix product.
    pub scratch: Option<Box<Scratch>>,
}

/// What a cluster has done to memory outside itself.
#[derive(Clone, Copy, Default)]
pub struct Effects {
    pub changed_global: bool,
    pub read_global: bool,
    pub polled_global: bool,
    pub read_host: bool,
    pub polled_host: bool,
}

impl Effects {
    pub fn add(&mut self, other: Self) {
        self.changed_global |= other.changed_global;
        self.read_global |= other.read_global;
        self.polled_global |= other.polled_global;
        self.read_host |= other.read_host;
        self.polled_host |= other.polled_host;
    }
}

impl Context<'_> {
    /// Notes that the warp may be waiting for another thread, and shortens its slice.
    #[inline(always)]
    pub fn poll(&mut self) {
        self.polls = self.polls.saturating_add(1);
        self.budget -= 16;
    }

    /// Makes the op that is running the last of the warp's slice.
    pub fn end_slice(&mut self) {
        self.budget = self.budget.min(0);
    }

    /// Identifies the block among those that are resident.
    pub fn block_seat(&self) -> u32 {
        self.cluster.seat * self.launch.program.cluster_size() + self.block.rank
    }

    /// Identifies the warp among those that are resident.
    pub fn resident_warp(&self) -> u32 {
        self.block_seat() * 32 + self.warp
    }
}

/// Why a lane cannot go on.
pub enum Halt {
    Fault {
        lane: usize,
        kind: FaultKind,
        space: Space,
        address: u64,
        size: u32,
        write: bool,
    },
    Trap {
        lane: usize,
        message: String,
    },
    Unsupported(String),
}

impl Halt {
    #[cold]
    pub fn trap(lane: usize, message: impl Into<String>) -> Box<Self> {
        let message = message.into();
        Box::new(Self::Trap { lane, message })
    }

    /// Adds where it happened.
    #[cold]
    pub fn at(self, place: Place, block: u64, warp: u32) -> Box<Stop> {
        let thread = |lane| warp * 32 + lane as u32;
        Box::new(match self {
            Self::Fault {
                lane,
                kind,
                space,
                address,
                size,
                write,
            } => Stop::Fault(Fault {
                kind,
                place,
                block,
                thread: thread(lane),
                space,
                address,
                size,
                write,
                object: None,
            }),
            Self::Trap { lane, message } => Stop::Trap {
                place,
                block,
                thread: thread(lane),
                message,
            },
            Self::Unsupported(what) => Stop::Unsupported { place, what },
        })
    }
}
