//! What one execution of an instruction means for the order of accesses.

mod read;
mod tcgen05;
mod words;

use grace_ptx::Address;

use crate::named::named;
use crate::{Capture, Completion, Fragment, Ordering, Queue, Scope, Space};
pub use read::observe;
pub use tcgen05::{LeftFactor, ProductOperands, Tcgen05Event, TensorAddress};
pub use words::{Word, Words};

/// An instruction, as the checker must see it.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation<'i> {
    /// What each execution means.
    pub event: Event,
    /// The values to take from each lane. The event's [`Word`]s index them.
    pub captures: Vec<Capture>,
    /// The memory that it accesses, the destination first, unless that is certainly global.
    pub reaches: Vec<Reach<'i>>,
}

/// Memory that an instruction accesses, in pieces of one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach<'i> {
    /// `None` where a matrix descriptor stands for it.
    pub address: Option<&'i Address>,
    /// `None` for a generic address.
    pub space: Option<Space>,
    /// Whether it writes.
    pub writes: bool,
    /// Whether each piece is atomic.
    pub atomic: bool,
    /// Bytes in a piece.
    pub size: u32,
}

/// One kind of event. Each address is a word that encodes a [`crate::Pointer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A load or a store that is not atomic.
    Access {
        /// Where.
        address: Word,
        /// Each element that is stored; none if one of them does not fit a word.
        stored: Words,
        /// Bits in an element, up to 64.
        bits: u32,
        /// Whether it is a store.
        writes: bool,
        /// Whether it is `.volatile`, in memory that another thread can reach.
        volatile: bool,
    },
    /// `st.bulk`
    Fill {
        /// Where the zeros start.
        address: Word,
        /// How many bytes.
        bytes: Word,
    },
    /// An atomic access.
    Atomic(Atomic),
    /// `fence` or `membar`.
    Fence(Ordering, Scope),
    /// `fence.mbarrier_init`
    InitFence,
    /// `fence.proxy.async`, if it covers shared memory.
    ProxyFence,
    /// A proxy fence that also releases or acquires, at the cluster's scope.
    RestrictedProxyFence(Ordering),
    /// `bar.warp.sync`
    WarpSync {
        /// The lanes that wait for each other.
        mask: Word,
    },
    /// `match.sync` or `elect.sync`, which order no memory.
    Collective {
        /// The lanes that wait for each other.
        mask: Word,
    },
    /// One of the block's barriers.
    Barrier {
        /// Which of the sixteen.
        id: Word,
        /// How many threads take part, or 0 for all.
        threads: Word,
        /// False for `bar.arrive`.
        waits: bool,
        /// Whether the whole warp must be at this instruction.
        aligned: bool,
    },
    /// `barrier.cluster.arrive`
    ClusterArrive(Ordering),
    /// `barrier.cluster.wait`
    ClusterWait,
    /// An operation on an mbarrier.
    Mbarrier {
        /// Where the mbarrier is.
        address: Word,
        /// What is done to it.
        action: MbarrierEvent,
    },
    /// `cp.async`
    Copy {
        /// The destination.
        to: Word,
        /// The source.
        from: Word,
        /// What limits the bytes that are read: a number, or a predicate.
        limit: Word,
    },
    /// Ends a group.
    Commit(Queue),
    /// Waits for groups.
    Wait {
        /// Which groups.
        queue: Queue,
        /// How many of the latest are not waited for.
        pending: u32,
        /// Whether it ends a group first.
        commits: bool,
    },
    /// A bulk copy, `st.async`, `red.async` or the answer to a request to cancel a cluster.
    Bulk(Bulk),
    /// `ldmatrix` or `stmatrix`.
    Tiles {
        /// Where the lane's row is.
        address: Word,
        /// The four 32-bit words that are stored there, if they can be captured.
        stored: Words,
        /// How many lanes give the address of a row.
        lanes: u32,
    },
    /// `wmma.load` or `wmma.store`.
    Rows(Rows),
    /// `wgmma.mma_async`
    Product {
        /// The address at which shared memory starts.
        shared_base: Word,
        /// A's descriptor, unless A is in registers.
        a: Option<Word>,
        /// B's descriptor.
        b: Word,
    },
    /// `tcgen05`
    Tcgen05(Tcgen05Event),
    /// `tensormap.replace`
    EditMap(MapEdit),
    /// `tensormap.cp_fenceproxy`
    PublishMap {
        /// The map in shared memory that the warp copies.
        address: Word,
    },
    /// Any other instruction that consumes the value of a load, and so waits for it.
    Use,
}

/// See [`Event::Atomic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// Where.
    pub address: Word,
    /// For a `cas`, the value compared and the value found, if they are captured.
    pub comparison: Option<[Word; 2]>,
    /// What it does to single bits, if it may be part of a cooperative-groups tile's barrier.
    pub bits: Option<Bits>,
    /// Whether it reads, so that it can acquire. A `red` does not.
    pub reads: bool,
    /// Whether it makes the new value from the old, and so continues a release sequence.
    pub updates: bool,
    /// Whether it writes.
    pub writes: bool,
    /// Its size.
    pub bytes: u32,
    /// How it orders.
    pub ordering: Ordering,
    /// With which threads.
    pub scope: Scope,
}

/// See [`Atomic::bits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bits {
    /// It is an `or` of these, which releases at block scope.
    Set(Word),
    /// It is a `red.and` with these, at block scope.
    Keep(Word),
}

/// What an [`Event::Mbarrier`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierEvent {
    /// `mbarrier.init`
    Init {
        /// The arrivals that each phase needs.
        count: Word,
    },
    /// `mbarrier.inval`
    Invalidate,
    /// `mbarrier.arrive`, `expect_tx` or `complete_tx`.
    Update {
        /// How many arrivals it makes.
        arrivals: Word,
        /// How many bytes it counts.
        bytes: Word,
        /// Whether later phases expect that many fewer arrivals.
        drops: bool,
        /// Whether the bytes have come, and are not just expected.
        completes: bool,
        /// How it orders.
        ordering: Ordering,
        /// With which threads.
        scope: Scope,
    },
    /// `mbarrier.test_wait` or `try_wait`.
    Wait {
        /// Whether it found the phase complete.
        succeeded: Word,
        /// The phase's parity, if it is named by that.
        parity: Option<Word>,
        /// How it orders.
        ordering: Ordering,
        /// With which threads.
        scope: Scope,
    },
    /// `cp.async.mbarrier.arrive`
    CopyArrive {
        /// Whether it uses up one of the phase's arrivals.
        counts: bool,
    },
}

/// See [`Event::Bulk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulk {
    /// How much it copies.
    pub length: Length,
    /// The mbarrier that it completes on, or 0.
    pub mbarrier: Word,
    /// The mask of blocks that it goes to, or 0 for the one that its address names.
    pub blocks: Word,
    /// Which blocks get its bytes and its signal.
    pub receivers: Receivers,
    /// The address of each [`Reach`].
    pub addresses: Words,
    /// How it completes.
    pub completion: Completion,
    /// Whether it goes through the asynchronous proxy.
    pub proxy: bool,
}

/// See [`Bulk::receivers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receivers {
    /// Each of [`Bulk::blocks`] gets both.
    Named,
    /// Each of those gets the bytes. The signal goes to the block of its pair whose rank has the
    /// same parity as that of the mbarrier's address.
    Pairs,
    /// Every block of the cluster gets both.
    All,
}

/// How a bulk copy's length is captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// As a number of bytes.
    Bytes(Word),
    /// As the digest of a tensor map, whose box is copied.
    TensorMap(Word),
    /// Likewise, for a map whose box is one row, of which four are copied.
    FourRows(Word),
}

/// See [`Event::EditMap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapEdit {
    /// Where the map is.
    pub address: Word,
    /// What is replaced, if the size of the map's box depends on it.
    pub field: Option<MapField>,
    /// Along which dimension, or 0.
    pub dimension: u32,
    /// The field's new value.
    pub value: Word,
    /// The digest of the map's opaque bytes before the edit.
    pub before: Word,
    /// Their digest after it.
    pub after: Word,
}

named! {
    /// A field of a tensor map that decides which bytes of shared memory a copy moves.
    pub enum MapField {
        /// Its value is one less than the number of dimensions.
        Rank = "rank",
        BoxExtent = "box_dim",
        ElementStride = "element_stride",
        Element = "elemtype",
        Interleave = "interleave_layout",
        Swizzle = "swizzle_mode",
    }
}

/// See [`Event::Rows`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Where the first row is.
    pub address: Word,
    /// The elements from one row to the next.
    pub stride: Word,
    /// The digest of the lane's registers that are stored, if they can be captured.
    pub stored: Option<Word>,
    /// How many rows.
    pub rows: u32,
    /// Bytes in a row.
    pub row_bytes: u32,
    /// The operand that the rows hold.
    pub fragment: Fragment,
}

impl Event {
    /// Whether it is a `cp.async.commit_group`, or a wait for such groups.
    pub fn is_copy_group(self) -> bool {
        matches!(self, Self::Commit(queue) | Self::Wait { queue, .. } if queue == Queue::Copies)
    }

    /// Whether it is an access by the thread itself, to memory in any space.
    pub fn is_direct_access(self) -> bool {
        matches!(
            self,
            Self::Access { .. } | Self::Atomic(_) | Self::Tiles { .. } | Self::Rows(_)
        )
    }

    /// Whether it is the kind of atomic that lets a wide cooperative-groups tile past its barrier.
    pub fn may_open_tile_barrier(self) -> bool {
        matches!(self, Self::Atomic(atomic) if matches!(atomic.bits, Some(Bits::Keep(_))))
    }

    /// Whether it is `bar.warp.sync`.
    pub fn is_warp_sync(self) -> bool {
        matches!(self, Self::WarpSync { .. })
    }

    /// Whether it is `mbarrier.test_wait` or `try_wait`.
    pub fn is_mbarrier_wait(self) -> bool {
        matches!(self, Self::Mbarrier { action, .. } if matches!(action, MbarrierEvent::Wait { .. }))
    }

    /// Whether it is `mbarrier.arrive`, `expect_tx` or `complete_tx`.
    pub fn is_mbarrier_update(self) -> bool {
        matches!(self, Self::Mbarrier { action, .. } if matches!(action, MbarrierEvent::Update { .. }))
    }

    /// Whether it is a load, or an atomic that gives its thread the value found.
    pub fn can_observe(self) -> bool {
        matches!(
            self,
            Self::Access { writes: false, .. } | Self::Atomic(Atomic { reads: true, .. })
        )
    }

    /// Where a load, a store or an atomic is, which other threads may use as a flag.
    pub fn flag_address(self) -> Option<Word> {
        let (Self::Access { address, .. } | Self::Atomic(Atomic { address, .. })) = self else {
            return None;
        };
        Some(address)
    }
}

impl Observation<'_> {
    /// Leaves out whether a `cas` succeeded, which matters only to what it orders.
    pub fn forget_comparison(&mut self) {
        if let Event::Atomic(atomic) = &mut self.event
            && let Some(words) = atomic.comparison.take()
        {
            self.captures.truncate(self.captures.len() - words.len());
        }
    }
}
