//! What the check of global memory is told about a launch.

use grace_model::Scope;

/// Who makes a site's accesses, for the thread that executes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Agent {
    /// The thread itself.
    #[default]
    Thread,
    /// The engine of its small copies.
    Copies,
    /// That of its bulk copies which complete in groups.
    BulkGroups,
    /// That of its bulk copies which complete on mbarriers.
    BulkSignals,
}

impl Agent {
    pub(super) const COUNT: usize = 4;
}

/// How a site is atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Atomicity {
    /// Among which threads.
    pub scope: Scope,
    /// The size of its elements. With none, it is atomic beside those of any size.
    pub bytes: Option<u32>,
}

/// One instruction that accesses global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Whether it writes.
    pub writes: bool,
    /// Whether its writes come with their values, so that two which agree do no harm.
    pub has_values: bool,
    /// Whether it reads through a cache that does not see the launch's writes.
    pub is_incoherent: bool,
    /// How it is atomic, if it is.
    pub atomic: Option<Atomicity>,
    /// Whether it is an atomic read whose thread uses what it finds.
    pub observes: bool,
    /// Who makes its accesses.
    pub agent: Agent,
}

impl Site {
    /// Whether it is a bulk copy, which goes through the asynchronous proxy.
    pub fn is_bulk(&self) -> bool {
        matches!(self.agent, Agent::BulkGroups | Agent::BulkSignals)
    }

    /// Whether it follows what `earlier` does only if a proxy fence lies between them.
    pub fn needs_proxy_fence_after(&self, earlier: &Self) -> bool {
        self.is_bulk() && earlier.writes && earlier.agent == Agent::Thread
    }

    /// Whether unordered, overlapping accesses of the two race, where `distance` is the narrowest
    /// scope that has both threads. Aligned atomics of one size that overlap are on identical bytes.
    pub fn conflicts_with(&self, other: &Self, distance: Scope) -> bool {
        let are_atomic = self.atomic.zip(other.atomic).is_some_and(|(a, b)| {
            a.scope.min(b.scope) >= distance && a.bytes.zip(b.bytes).is_none_or(|(a, b)| a == b)
        });
        (self.writes || other.writes) && !are_atomic
    }
}

/// The sites and dimensions of one launch.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// By number.
    pub sites: std::sync::Arc<[Site]>,
    /// Threads in a block.
    pub threads: u32,
    /// Blocks in a cluster.
    pub blocks: u32,
    /// Clusters in the grid.
    pub clusters: u64,
    /// Whether lanes of a warp race only within one instruction.
    pub lockstep: bool,
    /// Whether a release in one cluster can synchronise with an acquire in another.
    pub orders_clusters: bool,
    /// Whether a write is excused by flags which show that a read is over. It needs `orders_clusters`.
    pub excuses_finished_reads: bool,
    /// Whether a fence or an atomic may have a scope narrower than the device.
    pub has_narrow_scopes: bool,
    /// Whether a read of a flag may acquire by itself, with no fence.
    pub has_acquires: bool,
    /// Whether a flag may be stored to, and not only updated.
    pub has_stores: bool,
    /// Whether a site with values may store only a part of a word.
    pub has_narrow_stores: bool,
    /// Where variables start and end, in order. Races on each are kept apart.
    pub variable_bounds: Vec<u64>,
}

impl Rules {
    pub(super) fn site(&self, number: u32) -> &Site {
        &self.sites[number as usize]
    }

    pub(super) fn warps_per_block(&self) -> u32 {
        self.threads.div_ceil(32)
    }

    /// A number for the variable at `address`, or 0.
    pub(super) fn variable_at(&self, address: u64) -> u32 {
        let bounds = &self.variable_bounds;
        match bounds.partition_point(|&bound| bound <= address) {
            beyond if beyond == bounds.len() => 0,
            variable => variable as u32,
        }
    }
}
