//! Happens-before for a block or a cluster that synchronises by more than barriers.
//!
//! Events must come in an order that agrees with happens-before, and atomics on one address in the
//! order in which they took effect. Threads are numbered across the cluster, as
//! [`Rules::threads_per_rank`] says, and so are bytes.
//!
//! A method that takes [`Threads`] does for several lanes what it would for each in turn, but faster.
//!
//! An asynchronous access is made by an agent of its own, which starts from what its thread knew.
//! Nothing is ordered after it until a wait hands on that agent's time.

mod abroad;
mod accesses;
mod atomics;
mod barriers;
mod causes;
mod clock;
mod digest;
mod groups;
mod lifetime;
mod loads;
mod mbarriers;
mod pairing;
mod tensor;
mod ticks;
mod warpgroups;
mod warps;

use grace_model::Queue;
use rustc_hash::FxHashMap;

use crate::{LANES, Rules};
use abroad::Abroad;
use accesses::Shadows;
use atomics::{Fences, Location};
use barriers::{Barrier, ClusterBarrier, WarpArrival};
use clock::{Joins, Time, View};
use groups::Groups;
use lifetime::Lifetime;
pub use lifetime::Outliving;
pub use loads::Executions;
use loads::Loads;
pub use mbarriers::Mbarrier;
pub use pairing::{Breach, Breaches, Operation};
use tensor::Tensor;
pub use tensor::{Effect, Hazard, Hazards, Sighting, TensorWitness, Turn, Unit};
use warpgroups::Warpgroup;
pub use warps::Threads;

/// Who makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issue {
    /// The thread itself.
    Now,
    /// The thread itself, as it sets up an mbarrier. That can be released on its own.
    Init,
    /// An engine whose work the thread waits for in groups.
    Queue(Queue),
    /// An engine that counts its bytes on the mbarrier at this offset.
    Mbarrier(u32),
    /// The latest operation that the thread or its warp has issued to this unit of the tensor cores.
    Tensor(Unit),
}

impl Issue {
    fn is_product(self) -> bool {
        matches!(self, Self::Queue(Queue::Products) | Self::Tensor(_))
    }
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    /// Nothing holds it.
    #[default]
    Running,
    /// It waits at a warp barrier with this mask.
    InWarp(u32),
    /// It is at the block's barrier with this id.
    AtBarrier {
        /// Which of the sixteen.
        id: u32,
        /// False if it will go on as soon as the rest of its warp has come.
        waits: bool,
    },
    /// It waits at the cluster's barrier.
    InCluster,
    /// It has exited, or is beyond the end of its block.
    Exited,
}

/// What can be told of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadState {
    /// What it is doing.
    pub status: Status,
    /// At a block's barrier, the threads that have arrived and that are expected.
    pub progress: Option<(u32, u32)>,
    /// Its asynchronous operations that it has not waited for.
    pub pending: u32,
}

#[derive(Clone, Default)]
struct Thread {
    status: Status,
    /// In lock-step, only the first lane's view and tick are used.
    view: View,
    tick: u32,
    fences: Fences,
    queues: [Groups; 4],
    /// How many times it has arrived at the cluster's barrier.
    cluster_arrivals: u32,
    /// Whether it has exited, and the rest of its block has since passed a barrier.
    missed_barrier: bool,
    /// The number of its latest traced instruction.
    instruction: u32,
    /// The count of threads that it gave at its latest block barrier.
    barrier_count: u32,
    /// Whether the warp-level instruction that it waits at orders memory.
    orders_warp: bool,
    loads: Loads,
    /// The latest group of products that it has waited for, until it frees a buffer after them.
    unclaimed_products: Option<u32>,
}

/// The state of one cluster, which may be a single block.
#[derive(Clone)]
pub struct Cluster<'r> {
    rules: &'r Rules,
    /// The number in the grid of the block with rank 0.
    block: u64,
    threads: Vec<Thread>,
    /// How many have not exited.
    live: u32,
    /// How many agents there are. Threads come first.
    agents: u32,
    barriers: FxHashMap<(u32, u32), Barrier>,
    /// The arrivals with which each of those last completed.
    generations: FxHashMap<(u32, u32), Vec<WarpArrival>>,
    cluster_barrier: ClusterBarrier,
    mbarriers: FxHashMap<u32, Box<Mbarrier>>,
    /// By their first threads.
    warpgroups: FxHashMap<u32, Warpgroup>,
    breaches: Breaches,
    /// Whether it can matter that a load is still in flight.
    follows_loads: bool,
    locations: FxHashMap<u64, Location>,
    abroad: Abroad,
    /// What every thread has come to know, if the shadow has not been cleared of it yet.
    common: Option<View>,
    /// Each block's, by rank.
    lifetimes: Vec<Lifetime>,
    outliving: Vec<Outliving>,
    shadows: Shadows,
    map_stores: causes::MapStores,
    joins: Joins,
    tensor: Tensor,
}

impl<'r> Cluster<'r> {
    /// A cluster of `blocks` blocks, at its start.
    pub fn new(rules: &'r Rules, block: u64, blocks: u32) -> Self {
        let agents = blocks * rules.threads_per_rank();
        let thread = |number: u32| {
            let exists = number % rules.threads_per_rank() < rules.threads;
            let mut thread = Thread {
                status: if exists {
                    Status::Running
                } else {
                    Status::Exited
                },
                tick: 1,
                ..Thread::default()
            };
            thread.view.known.learn(Time {
                agent: number,
                tick: 1,
            });
            thread
        };
        Self {
            rules,
            block,
            threads: (0..agents).map(thread).collect(),
            live: blocks * rules.threads,
            agents,
            barriers: FxHashMap::default(),
            cluster_barrier: ClusterBarrier::new(blocks * rules.threads),
            generations: FxHashMap::default(),
            mbarriers: FxHashMap::default(),
            warpgroups: FxHashMap::default(),
            breaches: Breaches::default(),
            follows_loads: blocks > 1 || rules.sites.iter().any(|site| site.proxy && site.writes),
            locations: FxHashMap::default(),
            abroad: Abroad::default(),
            lifetimes: (0..blocks).map(|_| Lifetime::new(rules.threads)).collect(),
            outliving: Vec::new(),
            common: None,
            map_stores: FxHashMap::default(),
            shadows: Shadows::default(),
            joins: Joins::default(),
            tensor: Tensor::default(),
        }
    }

    /// Whether the thread exists and nothing holds it. Only such a thread may have an event.
    pub fn is_running(&self, thread: u32) -> bool {
        self.threads
            .get(thread as usize)
            .is_some_and(|thread| thread.status == Status::Running)
    }

    /// What each thread is doing.
    pub fn states(&self) -> impl Iterator<Item = ThreadState> {
        (0..)
            .zip(&self.threads)
            .map(|(number, thread)| ThreadState {
                status: thread.status,
                progress: self.barrier_progress(number),
                pending: thread.queues.iter().map(Groups::pending).sum(),
            })
    }

    /// In lock-step, ends the instruction that this thread's warp is executing.
    pub fn end_instruction(&mut self, thread: u32) {
        if self.rules.lockstep {
            self.advance(thread);
        }
    }

    /// The thread whose clock `thread` goes by.
    fn owner(&self, thread: u32) -> usize {
        let thread = thread as usize;
        if self.rules.lockstep {
            thread / LANES * LANES
        } else {
            thread
        }
    }

    /// The time of what the thread does now.
    fn now(&self, thread: u32) -> Time {
        let owner = self.owner(thread);
        Time {
            agent: owner as u32,
            tick: self.threads[owner].tick,
        }
    }

    fn view(&mut self, thread: u32) -> &mut View {
        let owner = self.owner(thread);
        &mut self.threads[owner].view
    }

    fn advance(&mut self, thread: u32) {
        let owner = self.owner(thread);
        let state = &mut self.threads[owner];
        state.tick = state.tick.saturating_add(1);
        state.view.known.learn(Time {
            agent: owner as u32,
            tick: state.tick,
        });
    }

    /// What the thread hands on to whoever acquires from it. Its later accesses are not covered.
    fn release(&mut self, thread: u32) -> View {
        let view = self.view(thread).clone();
        self.note_release(thread);
        view
    }

    fn note_release(&mut self, thread: u32) {
        self.threads[thread as usize].loads.released = self.now(thread).tick;
        self.advance(thread);
    }

    fn new_agent(&mut self) -> u32 {
        self.agents += 1;
        self.agents - 1
    }
}
