//! A cluster's checker against plain vector clocks, over every kind of synchronisation and of range.
//!
//! In the reference each access is an agent of its own, so a clock is just a set of accesses.

use std::collections::{BTreeMap, BTreeSet};

use grace_model::{Ordering, Queue, Scope};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Cluster, Issue, Misuses, Races, Rules, Site, Value, lanes};

/// Two blocks of two warps. These threads do the work, and the rest only come to barriers.
const ACTORS: [u32; 6] = [0, 1, 32, 64, 65, 96];
const THREADS: u32 = 128;
/// Each block's memory. Accesses are to the four chunks from `FIRST`, across the end of a page.
const BYTES: u32 = 1104;
const FIRST: u32 = 992;
const MBARRIERS: [u32; 2] = [8, BYTES + 8];
const ARRIVALS: i64 = 2;
const QUEUES: [Queue; 3] = [Queue::Copies, Queue::Bulk, Queue::Products];

/// What an access touches, in chunks of 16 bytes.
#[derive(Clone, Copy, Debug)]
enum Extent {
    /// The first word of one.
    Word(u32),
    /// The first and the last, and those between.
    Range(u32, u32),
    /// Those of a mask.
    Scattered(u32),
}

impl Extent {
    fn mask(self) -> u32 {
        match self {
            Self::Word(chunk) => 1 << chunk,
            Self::Range(first, last) => (2 << last) - (1 << first),
            Self::Scattered(mask) => mask,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Access {
        writes: bool,
        rank: u32,
        extent: Extent,
        issue: Issue,
    },
    Commit(usize),
    Wait(usize, u32),
    WarpSync,
    /// The actor's warp waits, and the other warp of its block waits too or only arrives.
    Barrier {
        both_wait: bool,
    },
    ClusterSync {
        releases: bool,
    },
    Arrive {
        mbarrier: u32,
        order: (Ordering, Scope),
        bytes: i64,
    },
    CopyArrive {
        mbarrier: u32,
        counts: bool,
    },
    MbarrierWait {
        mbarrier: u32,
        order: (Ordering, Scope),
    },
    Atomic {
        address: u64,
        reads: bool,
        writes: bool,
        order: (Ordering, Scope),
    },
    Fence((Ordering, Scope)),
    InitFence,
    ProxyFence,
    Exit,
}

fn any_step() -> impl Strategy<Value = (u32, Step)> {
    let scope_of = |beyond_block| {
        if beyond_block {
            Scope::Device
        } else {
            Scope::Block
        }
    };
    let order = || {
        any::<[bool; 3]>().prop_map(move |[acquires, releases, beyond_block]| {
            let ordering = match (acquires, releases) {
                (false, false) => Ordering::Relaxed,
                (true, false) => Ordering::Acquire,
                (false, true) => Ordering::Release,
                (true, true) => Ordering::AcqRel,
            };
            (ordering, scope_of(beyond_block))
        })
    };
    let mbarrier = || prop_oneof![3 => Just(MBARRIERS[0]), 1 => Just(MBARRIERS[1])];
    let issue = prop_oneof![4 => Just(Issue::Now), 1 => Just(Issue::Init), 3 => (0..3_usize).prop_map(|queue| Issue::Queue(QUEUES[queue])), 1 => mbarrier().prop_map(Issue::Mbarrier)];
    let mostly = || prop::bool::weighted(0.8);
    let mostly_ordering = || {
        (mostly(), any::<bool>()).prop_map(move |(orders, beyond_block)| {
            let ordering = if orders {
                Ordering::AcqRel
            } else {
                Ordering::Relaxed
            };
            (ordering, scope_of(beyond_block))
        })
    };
    let extent = prop_oneof![
        (1..3_u32).prop_map(Extent::Word),
        (0..4_u32, 0..4_u32).prop_map(|(a, b)| Extent::Range(a.min(b), a.max(b))),
        (1..16_u32).prop_map(Extent::Scattered),
    ];
    let step = prop_oneof![
        8 => (any::<bool>(), 0..2_u32, extent, issue)
            .prop_map(|(writes, rank, extent, issue)| Step::Access { writes, rank, extent, issue }),
        4 => (0..3_usize).prop_map(Step::Commit),
        4 => (0..3_usize, 0..2_u32).prop_map(|(queue, pending)| Step::Wait(queue, pending)),
        2 => Just(Step::WarpSync),
        2 => any::<bool>().prop_map(|both_wait| Step::Barrier { both_wait }),
        1 => mostly().prop_map(|releases| Step::ClusterSync { releases }),
        5 => (mbarrier(), mostly_ordering(), prop_oneof![8 => Just(0_i64), 1 => Just(16), 1 => Just(-16)])
            .prop_map(|(mbarrier, order, bytes)| Step::Arrive { mbarrier, order, bytes }),
        1 => (mbarrier(), any::<bool>()).prop_map(|(mbarrier, counts)| Step::CopyArrive { mbarrier, counts }),
        4 => (mbarrier(), mostly_ordering()).prop_map(|(mbarrier, order)| Step::MbarrierWait { mbarrier, order }),
        8 => (0..2_u64, mostly(), mostly(), order())
            .prop_map(|(address, reads, writes, order)| Step::Atomic { address, reads, writes, order }),
        5 => order().prop_map(Step::Fence),
        3 => Just(Step::ProxyFence),
        2 => Just(Step::InitFence),
        1 => Just(Step::Exit),
    ];
    (prop::sample::select(&ACTORS[..]), step)
}

/// Each step is a site, so that every pair of accesses has a verdict of its own.
fn site(step: Step) -> Site {
    let Step::Access {
        writes,
        extent,
        issue,
        ..
    } = step
    else {
        return Site {
            size: 4,
            ..Site::default()
        };
    };
    let value = if issue == Issue::Queue(Queue::Copies) && writes {
        Value::Source
    } else {
        Value::Unknown
    };
    Site {
        writes,
        size: if matches!(extent, Extent::Word(_)) {
            4
        } else {
            16
        },
        value,
        proxy: !matches!(
            issue,
            Issue::Now | Issue::Init | Issue::Queue(Queue::Copies)
        ),
        ..Site::default()
    }
}

fn members(thread: u32, span: u32, live: &[bool]) -> Vec<u32> {
    (thread / span * span..(thread / span + 1) * span)
        .filter(|&other| live[other as usize])
        .collect()
}

/// Lane 0 issues a warp's matrix products, and all its lanes commit them. Only the block that owns
/// an mbarrier waits on it.
fn is_possible(thread: u32, step: Step, live: &[bool]) -> bool {
    live[thread as usize]
        && !matches!(step, Step::MbarrierWait { mbarrier, .. } if mbarrier / BYTES != thread / 64)
        && (thread.is_multiple_of(32)
            || !matches!(
                step,
                Step::Access {
                    issue: Issue::Queue(Queue::Products),
                    ..
                }
            ))
}

fn check(steps: &[(u32, Step)]) -> BTreeSet<(u32, u32, usize)> {
    let rules = Rules::new(
        steps.iter().map(|&(_, step)| site(step)).collect(),
        64,
        BYTES,
        false,
    );
    let (mut cluster, mut races, mut live) = (
        Cluster::new(&rules, 0, 2),
        Races::default(),
        [true; THREADS as usize],
    );
    MBARRIERS
        .iter()
        .for_each(|&at| cluster.mbarrier_init(at, ARRIVALS as u32));
    for (number, &(thread, step)) in (0..).zip(steps) {
        if !is_possible(thread, step, &live) {
            continue;
        }
        assert!(cluster.is_running(thread));
        match step {
            Step::Access {
                rank,
                extent,
                issue,
                ..
            } => {
                let (at, races) = (|chunk| rank * BYTES + FIRST + 16 * chunk, &mut races);
                match extent {
                    Extent::Word(chunk) => {
                        cluster.access(thread, number, at(chunk), number, issue, races)
                    }
                    Extent::Range(first, last) => {
                        let bytes = at(first)..at(last + 1);
                        cluster.access_range(thread, number, bytes, |_| number, issue, races)
                    }
                    Extent::Scattered(mask) => {
                        let offsets = Vec::from_iter(lanes(mask).map(|chunk| at(chunk as u32)));
                        cluster.access_chunks(thread, number, &offsets, issue, races)
                    }
                }
            }
            Step::Commit(2) => members(thread, 32, &live)
                .into_iter()
                .for_each(|lane| cluster.commit(lane, Queue::Products)),
            Step::Commit(queue) => cluster.commit(thread, QUEUES[queue]),
            Step::Wait(queue, pending) => cluster.wait(thread, QUEUES[queue], pending),
            Step::WarpSync => members(thread, 32, &live)
                .into_iter()
                .for_each(|lane| cluster.warp_sync(lane, !0)),
            Step::Barrier { both_wait } => {
                members(thread, 64, &live).into_iter().for_each(|other| {
                    cluster.barrier(
                        other,
                        (1, 64),
                        both_wait || other / 32 == thread / 32,
                        None,
                        &mut Misuses::default(),
                    );
                })
            }
            Step::ClusterSync { releases } => {
                members(0, THREADS, &live).into_iter().for_each(|other| {
                    cluster.cluster_arrive(other, releases);
                    cluster.cluster_wait(other);
                })
            }
            Step::Arrive {
                mbarrier,
                order,
                bytes,
            } => cluster.mbarrier_update(thread, mbarrier, (1, false), bytes, order),
            Step::CopyArrive { mbarrier, counts } => cluster.copy_arrive(thread, mbarrier, counts),
            Step::MbarrierWait { mbarrier, order } => {
                cluster.mbarrier_wait(thread, mbarrier, None, order)
            }
            Step::Atomic {
                address,
                reads,
                writes,
                order,
            } => {
                if reads {
                    cluster.atomic_read(thread, address, order);
                }
                if writes {
                    cluster.atomic_write(thread, address, reads, order);
                }
            }
            Step::Fence(order) => cluster.fence(thread, order),
            Step::InitFence => cluster.init_fence(thread),
            Step::ProxyFence => cluster.proxy_fence(thread),
            Step::Exit => {
                live[thread as usize] = false;
                cluster.exit(thread);
            }
        }
    }
    let pair = |race: crate::Race| {
        let relation = [race.intra_warp, race.inter_warp, race.inter_block]
            .iter()
            .position(|&is| is)
            .unwrap();
        (race.accesses[0].site, race.accesses[1].site, relation)
    };
    races.sorted().into_iter().map(pair).collect()
}

/// The accesses that happen before, and those that happen before a proxy fence that does.
#[derive(Clone, Copy, Default)]
struct Past(u128, u128);

impl std::ops::BitOrAssign for Past {
    fn bitor_assign(&mut self, other: Self) {
        *self = Self(self.0 | other.0, self.1 | other.1);
    }
}

#[derive(Clone, Default)]
struct Thread {
    past: Past,
    /// By scope: the block's, then the wider one.
    at_fence: [Past; 2],
    unacquired: [Past; 2],
    /// By address and scope: what it has released there, and what its relaxed reads found there.
    released_at: [[Past; 2]; 2],
    read_at: [[Past; 2]; 2],
    inits: u128,
    /// The copies in the phases that it has seen complete, by a wait of any strength.
    counted: u128,
    issued: [u128; 3],
    /// What had been issued at each commit.
    groups: [Vec<u128>; 3],
}

impl Thread {
    fn hands_on(&self, releases: bool, scope: usize) -> Past {
        if releases {
            self.past
        } else {
            self.at_fence[scope]
        }
    }

    fn takes(&mut self, past: Past, acquires: bool, scope: usize) {
        *(if acquires {
            &mut self.past
        } else {
            &mut self.unacquired[scope]
        }) |= past;
    }
}

#[derive(Default)]
struct Phases {
    arrived: i64,
    bytes: i64,
    /// For waits of any scope, then from other blocks for those of the wider one.
    gathered: [Past; 2],
    completed: [Past; 2],
    /// The copies that count their bytes here: all so far, and those of complete phases.
    copies: u128,
    counted: u128,
}

impl Phases {
    fn update(&mut self, past: Past, arrivals: i64, bytes: i64) {
        self.gathered[0] |= past;
        (self.arrived, self.bytes) = (self.arrived + arrivals, self.bytes + bytes);
        if (self.arrived, self.bytes) == (ARRIVALS, 0) {
            (self.completed, self.arrived) = (self.gathered, 0);
            self.counted = self.copies;
        }
    }
}

fn acquire_counted(threads: &mut [Thread], takers: &[u32]) {
    for &thread in takers {
        let thread = &mut threads[thread as usize];
        thread.past.0 |= thread.counted;
    }
}

fn meet(threads: &mut [Thread], givers: &[u32], takers: &[u32], releases: bool) {
    let mut all = Past::default();
    givers
        .iter()
        .for_each(|&thread| all |= threads[thread as usize].hands_on(releases, 1));
    takers
        .iter()
        .for_each(|&thread| threads[thread as usize].past |= all);
}

type Pairs = BTreeSet<(u32, u32, usize)>;

/// The accesses of products, by block and by the number of their group. A block is one warpgroup.
type Products = BTreeMap<(u32, usize), u128>;

/// A wait for a group covers the other warp's share of it, even if that comes later in the trace.
/// So a first pass finds the groups.
fn reference(steps: &[(u32, Step)]) -> Pairs {
    let mut products = Products::new();
    races_among(steps, &mut products);
    races_among(steps, &mut products)
}

fn races_among(steps: &[(u32, Step)], products: &mut Products) -> Pairs {
    let (mut threads, mut live) = (
        vec![Thread::default(); THREADS as usize],
        [true; THREADS as usize],
    );
    let mut mbarriers: BTreeMap<u32, Phases> = BTreeMap::new();
    // What each address carries to block 0, to block 1, and to any block.
    let mut carried = [[Past::default(); 3]; 2];
    let (mut accesses, mut races) = (Vec::<(u32, u32, u32)>::new(), BTreeSet::new());
    for (number, &(thread, step)) in (0..).zip(steps) {
        if !is_possible(thread, step, &live) {
            continue;
        }
        let (warp, block) = (members(thread, 32, &live), members(thread, 64, &live));
        let me = &mut threads[thread as usize];
        match step {
            Step::Access {
                writes,
                rank,
                extent,
                issue,
            } => {
                let chunks = extent.mask() << (4 * rank);
                for &(earlier, other, _) in accesses.iter().filter(|access| access.2 & chunks != 0)
                {
                    let theirs = site(steps[earlier as usize].1);
                    let past = if site(step).proxy && !theirs.proxy {
                        me.past.1
                    } else {
                        me.past.0
                    };
                    if (writes || theirs.writes) && past >> earlier & 1 == 0 {
                        races.insert((
                            earlier,
                            number,
                            usize::from(other / 32 != thread / 32)
                                + usize::from(other / 64 != thread / 64),
                        ));
                    }
                }
                accesses.push((number, thread, chunks));
                match issue {
                    Issue::Now => me.past.0 |= 1 << number,
                    Issue::Init => {
                        (me.past.0, me.inits) = (me.past.0 | 1 << number, me.inits | 1 << number)
                    }
                    Issue::Queue(Queue::Products) => {
                        *products
                            .entry((thread / 64, me.groups[2].len()))
                            .or_default() |= 1 << number;
                    }
                    Issue::Queue(queue) => me.issued[queue as usize] |= 1 << number,
                    Issue::Mbarrier(at) => {
                        let phases = mbarriers.entry(at).or_default();
                        phases.gathered[0].0 |= 1 << number;
                        phases.copies |= 1 << number;
                    }
                    Issue::Tensor(_) => unreachable!("these traces have no `tcgen05` operations"),
                }
            }
            Step::Commit(queue) => {
                for lane in warp
                    .into_iter()
                    .filter(|&lane| queue == 2 || lane == thread)
                {
                    let lane = &mut threads[lane as usize];
                    lane.groups[queue].push(lane.issued[queue]);
                }
            }
            Step::Wait(2, pending) => {
                let finished = me.groups[2].len().saturating_sub(pending as usize);
                for (_, accesses) in products.range((thread / 64, 0)..(thread / 64, finished)) {
                    me.past.0 |= accesses;
                }
            }
            Step::Wait(queue, pending) => {
                me.past.0 |= me.groups[queue]
                    .iter()
                    .rev()
                    .nth(pending as usize)
                    .unwrap_or(&0)
            }
            Step::WarpSync => meet(&mut threads, &warp, &warp, true),
            Step::Barrier { both_wait } => {
                let waiting = if both_wait { &block } else { &warp };
                acquire_counted(&mut threads, waiting);
                meet(&mut threads, &block, waiting, true);
            }
            Step::ClusterSync { releases } => {
                let everyone = members(0, THREADS, &live);
                if releases {
                    acquire_counted(&mut threads, &everyone);
                }
                meet(&mut threads, &everyone, &everyone, releases);
            }
            Step::Arrive {
                mbarrier,
                order,
                bytes,
            } => {
                let (phases, mut local) = (mbarriers.entry(mbarrier).or_default(), Past::default());
                if mbarrier / BYTES == thread / 64 {
                    local = me.hands_on(order.0.releases(), 0);
                } else if order.1 > Scope::Block {
                    phases.gathered[1] |= me.hands_on(order.0.releases(), 1);
                }
                phases.update(local, 1, bytes);
            }
            Step::CopyArrive { mbarrier, counts } => mbarriers.entry(mbarrier).or_default().update(
                Past(me.issued[0], 0),
                counts.into(),
                0,
            ),
            Step::MbarrierWait { mbarrier, order } => {
                me.counted |= mbarriers.entry(mbarrier).or_default().counted;
                for scope in 0..=usize::from(order.1 > Scope::Block) {
                    me.takes(
                        mbarriers.entry(mbarrier).or_default().completed[scope],
                        order.0.acquires(),
                        scope,
                    );
                }
            }
            Step::Atomic {
                address,
                reads,
                writes,
                order,
            } => {
                let carried = &mut carried[address as usize];
                let scopes = || {
                    [thread as usize / 64, 2]
                        .into_iter()
                        .enumerate()
                        .take(1 + usize::from(order.1 > Scope::Block))
                };
                for (scope, place) in scopes().filter(|_| reads) {
                    me.read_at[address as usize][scope] |= carried[place];
                    let found = if order.0.acquires() {
                        me.read_at[address as usize][scope]
                    } else {
                        carried[place]
                    };
                    me.takes(found, order.0.acquires(), scope);
                }
                if writes && !reads {
                    *carried = Default::default();
                }
                for (scope, place) in scopes().filter(|_| writes) {
                    if order.0.releases() {
                        me.released_at[address as usize][scope] = me.past;
                    }
                    carried[place] |= me.at_fence[scope];
                    carried[place] |= me.released_at[address as usize][scope];
                }
            }
            Step::Fence(order) => {
                let scopes = 0..=usize::from(order.1 > Scope::Block);
                scopes
                    .clone()
                    .filter(|_| order.0.acquires())
                    .for_each(|scope| me.past |= me.unacquired[scope]);
                scopes
                    .filter(|_| order.0.releases())
                    .for_each(|scope| me.at_fence[scope] = me.past);
            }
            Step::InitFence => me.at_fence.iter_mut().for_each(|past| past.0 |= me.inits),
            Step::ProxyFence => me.past.1 = me.past.0,
            Step::Exit => live[thread as usize] = false,
        }
    }
    races
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_cluster_agrees_with_plain_vector_clocks(steps in prop::collection::vec(any_step(), 0..128)) {
        prop_assert_eq!(check(&steps), reference(&steps));
    }
}
