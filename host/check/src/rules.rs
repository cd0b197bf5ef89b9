//! What the checker is told about a kernel.

/// What tells whether two writes agree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Value {
    /// Nothing, so they are never taken to.
    #[default]
    Unknown,
    /// The bytes that are stored.
    Stored,
    /// A number that stands for where they are copied from.
    Source,
    /// A number that stands for one lane's part of a matrix, and for where the matrix goes.
    Fragment,
}

/// What a site takes its bytes for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Anything but an mbarrier.
    #[default]
    Data,
    /// An mbarrier, which it sets up or operates on.
    Mbarrier,
    /// An mbarrier that it invalidates, or a tensor map that its whole warp publishes. That is
    /// checked only between warps.
    Invalidation,
    /// The address of tensor memory that it has allocated.
    Allocation,
}

/// One instruction that accesses shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// Whether it writes.
    pub writes: bool,
    /// Whether it is atomic.
    pub atomic: bool,
    /// Bytes accessed: a power of two. Its addresses are multiples of that.
    pub size: u32,
    /// What comes with each of its accesses.
    pub value: Value,
    /// Whether it is atomic only among the threads of its block.
    pub block_scope: bool,
    /// Whether it goes through the asynchronous proxy, and so follows an ordinary access only after
    /// a proxy fence.
    pub proxy: bool,
    /// What it takes its bytes for.
    pub role: Role,
}

impl Site {
    /// Whether it is a plain store, whose value is logged.
    pub fn stores(self) -> bool {
        self.value == Value::Stored
    }

    /// Whether it is the destination of a `cp.async`.
    pub fn is_copy(self) -> bool {
        self.value == Value::Source
    }

    /// Whether the manual wants a proxy fence between it and a `later` access to the same bytes.
    pub fn needs_proxy_fence_before(self, later: Self) -> bool {
        let conflicts = match self.role {
            Role::Data | Role::Allocation => self.writes || later.writes,
            Role::Mbarrier => self.writes,
            Role::Invalidation => false,
        };
        later.proxy && !self.proxy && conflicts
    }

    /// Bytes in one row of its accesses. A store comes a word at a time, each with its value.
    pub fn piece(self) -> u32 {
        if self.stores() {
            self.size.min(4)
        } else {
            self.size
        }
    }

    /// Whether a race between the two does no harm if their values are equal.
    pub fn can_agree_with(self, other: Self) -> bool {
        self.value == other.value && self.value != Value::Unknown
    }

    /// Whether overlapping, unordered accesses of the two race. Aligned atomics of one size that
    /// overlap are on identical bytes.
    pub(crate) fn conflicts_with(self, other: Self, same_block: bool) -> bool {
        let in_scope = same_block || !(self.block_scope || other.block_scope);
        let same_bytes = self.size == other.size && self.proxy == other.proxy;
        (self.writes || other.writes) && !(self.atomic && other.atomic && same_bytes && in_scope)
    }
}

/// The sites and dimensions of one launch.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(crate) sites: Vec<Site>,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
    pub(crate) lockstep: bool,
    /// Whether each race's example keeps the accesses of its epoch.
    pub keeps_scenes: bool,
    /// The offset at which each shared variable starts, in order. Races on each are kept apart.
    pub variable_starts: Vec<u32>,
    /// log2 of a cell's size. No access covers only part of a cell.
    pub(crate) grain: u32,
}

impl Rules {
    /// With `lockstep`, lanes of a warp race only within one instruction. Warp barriers are then not
    /// given to the checker; instead the lanes that execute each write meet just before it.
    pub fn new(sites: Vec<Site>, threads: u32, shared_bytes: u32, lockstep: bool) -> Self {
        let grain = sites.iter().map(|site| site.size).fold(4, u32::min).ilog2();
        Self {
            sites,
            threads,
            shared_bytes,
            lockstep,
            keeps_scenes: false,
            variable_starts: Vec::new(),
            grain,
        }
    }

    /// Threads of a cluster are numbered on from block to block, with this many for each.
    pub fn threads_per_rank(&self) -> u32 {
        self.threads.next_multiple_of(crate::LANES as u32)
    }

    /// Its shared memory is likewise one range, with this many bytes for each block.
    pub fn bytes_per_rank(&self) -> u32 {
        bytes_per_rank(self.shared_bytes)
    }

    /// A number for the variable that holds the byte at `offset`, in any block of a cluster.
    pub fn variable_at(&self, offset: u32) -> u32 {
        let offset = offset % self.bytes_per_rank();
        self.variable_starts
            .partition_point(|&start| start <= offset) as u32
    }

    /// Threads in a block.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    /// The site with this number.
    pub fn site(&self, id: u32) -> Site {
        self.sites[id as usize]
    }

    pub(crate) fn cells(&self) -> usize {
        self.shared_bytes.div_ceil(1 << self.grain) as usize
    }

    pub(crate) fn warps(&self) -> usize {
        (self.threads as usize).div_ceil(crate::LANES)
    }

    /// The lanes of `warp` that exist.
    pub(crate) fn lanes_of(&self, warp: usize) -> u32 {
        let beyond = self.threads.saturating_sub((warp * crate::LANES) as u32);
        !u32::MAX.unbounded_shl(beyond)
    }
}

/// The room that a block with this much shared memory has in its cluster's range of offsets.
pub fn bytes_per_rank(shared_bytes: u32) -> u32 {
    shared_bytes.next_multiple_of(16).max(16)
}
