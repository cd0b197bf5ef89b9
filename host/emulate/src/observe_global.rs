//! What an [`Observer`](crate::Observer) can be shown of global memory, and of the order between
//! threads. [`Config::shown`](crate::Config::shown) asks for it.

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use grace_ir::{Ordering, Queue, Scope};

/// How much an observer is shown, beside the instructions that it watches. Each level includes
/// those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shown {
    /// Nothing more.
    #[default]
    Watched,
    /// Every [`GlobalAccess`] and [`GlobalRange`].
    Accesses,
    /// Every [`Order`] but flags.
    Barriers,
    /// Every [`Order::Flag`] too. No other block's flag is used between the use of one in global
    /// memory and the call that shows it.
    Flags,
}

/// What an access does to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// It reads them.
    Read,
    /// It writes them.
    Write,
    /// It is an atomic or a reduction, and does both.
    Update,
}

/// One warp's execution of an `ld`, `st`, `atom`, `red` or `tex`, for the lanes that reach one
/// allocation of global memory. They are in bounds and aligned. A store is shown just before it happens, and
/// the others just after.
#[derive(Clone, Copy, Debug)]
pub struct GlobalAccess<'a> {
    /// The instruction's index in [`Program::memory_instructions`](crate::Program::memory_instructions).
    pub site: u32,
    /// What it does.
    pub effect: Effect,
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The lanes that take part: at least one.
    pub lanes: u32,
    /// The generic address that the offsets count from: a multiple of 4 GiB.
    pub base: u64,
    /// Each lane's offset.
    pub offsets: &'a [u32; 32],
    /// Bytes for each lane: a power of two, up to 32.
    pub size: u32,
    /// For an `st`, the little-endian words that it stores: `words[w][lane]`. A store narrower than
    /// a word has its value in the low bits, and anything above. Empty for other instructions.
    pub words: &'a [&'a [u32; 32]],
    /// The memory from `base` on. An observer may make a store's writes itself, so that they fall
    /// under a lock of its own. The emulator then makes them again.
    pub memory: &'a [AtomicU32],
}

impl GlobalAccess<'_> {
    /// The lanes whose bytes are neither those of the lane before, nor the next after those. A lane
    /// is among them too if the one before takes no part.
    #[inline]
    pub fn breaks(&self) -> u32 {
        let step = |lane: usize| self.offsets[lane].wrapping_sub(self.offsets[lane.max(1) - 1]);
        let jumps = crate::step::run_vectorized(
            #[inline(always)]
            || crate::lanes::mask_where(|lane| step(lane) & !self.size != 0),
        );
        self.lanes & (jumps | !(self.lanes << 1))
    }
}

/// Consecutive bytes of global memory that one thread's copy, or a matrix or surface
/// instruction, accesses. They are in bounds. A copy is shown as it is issued, and a warp's matrix
/// is shown as its first lane's.
#[derive(Clone, Copy, Debug)]
pub struct GlobalRange<'a> {
    /// See [`GlobalAccess::site`].
    pub site: u32,
    /// What it does.
    pub effect: Effect,
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The thread's lane.
    pub lane: u32,
    /// See [`GlobalAccess::base`].
    pub base: u64,
    /// Where the bytes start.
    pub offset: u32,
    /// How many there are: at least one.
    pub len: u32,
    /// What a matrix or a surface is about to be given. Empty otherwise.
    pub bytes: &'a [u8],
    /// See [`GlobalAccess::memory`].
    pub memory: &'a [AtomicU32],
}

/// Something that may order threads' accesses, other than a warp barrier or an exit. Warps are
/// numbered across the cluster.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Order<'a> {
    /// A warp has arrived at a barrier of its block, and goes on without waiting.
    BarrierArrive { warp: u32, id: u32 },
    /// A barrier of the block of this rank has opened for these of its warps, one bit each.
    BarrierOpen { rank: u32, id: u32, warps: u32 },
    /// Lanes have executed `barrier.cluster.arrive`.
    ClusterArrive {
        warp: u32,
        lanes: u32,
        ordering: Ordering,
    },
    /// A phase of `barrier.cluster` is complete.
    ClusterComplete,
    /// Lanes have got past `barrier.cluster.wait`.
    ClusterPass { warp: u32, lanes: u32 },
    /// Lanes have executed a fence for memory.
    Fence {
        warp: u32,
        lanes: u32,
        ordering: Ordering,
        scope: Scope,
    },
    /// Lanes have executed a `fence.proxy.async` that covers global memory.
    ProxyFence { warp: u32, lanes: u32 },
    /// Lanes have used a volatile or atomic instruction, in the order of their numbers. The
    /// offsets are in the shared memory of the block of rank `base`, or else as in
    /// [`GlobalAccess`]. `written` lacks the lanes that only read, as a failed `cas` does.
    Flag {
        site: u32,
        warp: u32,
        lanes: u32,
        written: u32,
        is_shared: bool,
        base: u64,
        offsets: &'a [u32; 32],
        moments: Option<&'a Moments>,
    },
    /// An mbarrier has been initialised. It is known by its word in the cluster's shared memory.
    MbarrierInit { mbarrier: u32 },
    /// Lanes have arrived in the phase of this parity, by the instruction `site`.
    MbarrierArrive {
        site: u32,
        warp: u32,
        lanes: u32,
        mbarrier: u32,
        parity: bool,
    },
    /// Lanes have seen the phase of this parity complete.
    MbarrierPass {
        site: u32,
        warp: u32,
        lanes: u32,
        mbarrier: u32,
        parity: bool,
    },
    /// The phase of this parity will wait for a lane's copies so far: its small ones, the bulk
    /// copy that it has just issued, or the products that it has just committed.
    CopySignal {
        warp: u32,
        lane: u32,
        queue: Queue,
        mbarrier: u32,
        parity: bool,
    },
    /// Lanes have committed a group of copies.
    Commit { warp: u32, lanes: u32, queue: Queue },
    /// Lanes have waited for all but their latest `spared` groups, or just for those groups' reads.
    Wait {
        warp: u32,
        lanes: u32,
        queue: Queue,
        spared: u32,
        only_reads: bool,
    },
    /// `malloc` has handed out these addresses, which another thread may have freed.
    Allocated(Range<u64>),
    /// Lanes have done something that orders their grid with another.
    Grid {
        warp: u32,
        lanes: u32,
        event: GridEvent,
    },
}

/// When a use of flags in global memory took place, in a kernel that has a read of one whose value
/// is only compared. Moments grow with each use, on any flag.
#[derive(Clone, Debug, Default)]
pub struct Moments {
    /// That of this use.
    pub now: u64,
    /// The lanes whose read would have gone the same way at any time since their moment.
    pub backdated: u32,
    /// The lanes whose write has changed a value. No later read there goes back beyond their moment.
    pub changed: u32,
    /// Each of those lanes' moments.
    pub of_lanes: [u64; 32],
}

/// What orders one grid with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridEvent {
    /// `griddepcontrol.wait`
    Wait,
    /// `griddepcontrol.launch_dependents`
    Trigger,
    /// A launch, a copy or a fill through the device runtime.
    Launch,
}
