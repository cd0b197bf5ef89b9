//! What an instruction means for the order of accesses.

/// How strongly an operation orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strength {
    /// Whether it acquires.
    pub acquire: bool,
    /// Whether it releases.
    pub release: bool,
    /// Whether its scope goes beyond the block.
    pub wide: bool,
}

/// A thread's asynchronous operations that complete in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// `cp.async`
    Copies,
    /// `cp.async.bulk` with `.bulk_group`
    Bulk,
    /// `wgmma.mma_async`
    Products,
}

/// How a bulk copy is known to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// By its group.
    Group,
    /// By the bytes that it counts on an mbarrier.
    Mbarrier,
}

/// How a bulk copy's length is captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// As a number of bytes.
    Bytes,
    /// As the digest of a tensor map, whose box is copied.
    TensorMap,
}

/// One kind of step, with what is captured of each execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A plain load or store: the address, then each element that is stored.
    Access,
    /// The same with `.volatile`. It races as a plain access, and orders as a relaxed one.
    Volatile {
        /// Whether it is a store.
        writes: bool,
    },
    /// An atomic access: the address, and for a `cas` the value compared and the value found.
    Atomic {
        /// Whether it reads, so that it can acquire. A `red` does not.
        reads: bool,
        /// Whether it makes the new value from the old, and so continues a release sequence.
        updates: bool,
        /// Whether it writes.
        writes: bool,
        /// Its size.
        bytes: u32,
        /// How it orders.
        strength: Strength,
    },
    /// `fence` or `membar`.
    Fence(Strength),
    /// `fence.mbarrier_init`, which releases nothing but its thread's `mbarrier.init`s.
    InitFence,
    /// `fence.proxy.async`
    ProxyFence,
    /// `bar.warp.sync`: the mask.
    WarpSync,
    /// `match.sync` or `elect.sync`, where lanes wait for each other and order no memory: the mask.
    Collective,
    /// A block's barrier: its id, and its count of threads or 0.
    Barrier {
        /// False for `bar.arrive`.
        waits: bool,
        /// Whether the whole warp must be at this instruction.
        aligned: bool,
    },
    /// `barrier.cluster.arrive`
    ClusterArrive(Strength),
    /// `barrier.cluster.wait`
    ClusterWait,
    /// `mbarrier.init`: the address and the count.
    MbarrierInit,
    /// `mbarrier.inval`: the address.
    MbarrierInval,
    /// `mbarrier.arrive`, `expect_tx` or `complete_tx`: the address, the arrivals and the bytes.
    MbarrierUpdate {
        /// Whether later phases expect that many fewer arrivals.
        drops: bool,
        /// Whether the bytes have come, and are not just expected.
        completes: bool,
        /// How it orders.
        strength: Strength,
    },
    /// `mbarrier.test_wait` or `try_wait`: the address, the result, and the parity if it has one.
    MbarrierWait(Strength),
    /// `cp.async.mbarrier.arrive`: the address.
    CopyArrive {
        /// Whether it uses up one of the phase's arrivals.
        counts: bool,
    },
    /// `cp.async`: the destination, the source, and what limits the bytes that are read.
    Copy,
    /// Ends a group.
    Commit(Queue),
    /// Waits until no more than `pending` groups are in flight.
    Wait {
        /// Which groups.
        queue: Queue,
        /// How many of the latest are not waited for.
        pending: u32,
        /// Whether it ends a group first.
        commits: bool,
    },
    /// A bulk copy, `st.async` or `red.async`: the length, the mbarrier or 0, the mask of blocks
    /// that it goes to or 0, then the address of each of its sites, the destination first.
    Bulk {
        /// How the length is captured.
        length: Length,
        /// How it completes.
        completion: Completion,
        /// Whether it goes through the asynchronous proxy.
        proxy: bool,
    },
    /// `ldmatrix` or `stmatrix`: the address of a row, and the four words that are stored there.
    Matrix {
        /// How many lanes give one.
        lanes: u32,
    },
    /// `wmma.load` or `wmma.store`: the address, the elements from one row to the next, and the digest
    /// of the lane's registers that are stored.
    Rows {
        /// How many rows.
        rows: u32,
        /// Elements in a row.
        elements: u32,
        /// Bits in an element.
        bits: u32,
    },
    /// `wgmma.mma_async`: the start of shared memory, then each descriptor; B's comes last.
    Product,
    /// Any other instruction that takes the value of a load, and so waits for it.
    Use,
}
