//! Ranges and whole warps give the races that single cells and single threads do.

use grace_model::Queue;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Cluster, Issue, Misuses, Races, Rules, Site, Threads, Value};

const THREADS: u32 = 64;
/// A block's memory ends inside its second page.
const BYTES: u32 = 1104;
/// Each site: whether it writes, its size, its value, and who makes its accesses.
const SITES: [(bool, u32, Value, Issue); 7] = [
    (false, 16, Value::Unknown, Issue::Now),
    (true, 16, Value::Source, Issue::Queue(Queue::Copies)),
    (true, 8, Value::Source, Issue::Queue(Queue::Copies)),
    (true, 16, Value::Fragment, Issue::Now),
    (false, 16, Value::Unknown, Issue::Queue(Queue::Bulk)),
    (true, 4, Value::Stored, Issue::Now),
    (false, 2, Value::Unknown, Issue::Now),
];

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A site, a rank, the first chunk, how many, and a value.
    Access(usize, u32, u32, u32, u32),
    Wait(Queue),
    ProxyFence,
    WarpSync {
        orders: bool,
    },
    Barrier,
    ClusterSync,
}

fn any_step() -> impl Strategy<Value = (u32, Step)> {
    let access = (0..SITES.len(), 0..2_u32, 61..66_u32, 1..4_u32, 0..8_u32);
    let step = prop_oneof![
        12 => access.prop_map(|(site, rank, first, count, value)| {
            Step::Access(site, rank, first, count, value.saturating_sub(5))
        }),
        4 => prop::sample::select(&[Queue::Copies, Queue::Bulk][..]).prop_map(Step::Wait),
        3 => Just(Step::ProxyFence),
        2 => any::<bool>().prop_map(|orders| Step::WarpSync { orders }),
        3 => Just(Step::Barrier),
        3 => Just(Step::ClusterSync),
    ];
    (prop::sample::select(&[0, 0, 1, 32, 64][..]), step)
}

fn check(steps: &[(u32, Step)], is_whole: bool) -> Vec<([u32; 3], [bool; 4])> {
    let sites = SITES.map(|(writes, size, value, issue)| Site {
        writes,
        size: if is_whole { size } else { size.min(4) },
        value,
        proxy: issue == Issue::Queue(Queue::Bulk),
        ..Site::default()
    });
    let mut rules = Rules::new(sites.into(), THREADS, BYTES, false);
    rules.variable_starts = vec![0, 992, 1056];
    let (mut cluster, mut races) = (Cluster::new(&rules, 0, 2), Races::default());
    let groups = |warps: std::ops::Range<u32>| -> Vec<Threads> {
        match is_whole {
            true => warps.map(|warp| Threads { warp, lanes: !0 }).collect(),
            false => (warps.start * 32..warps.end * 32)
                .map(Threads::from)
                .collect(),
        }
    };
    for &(thread, step) in steps {
        let (warp, block) = (thread / 32, thread / THREADS);
        match step {
            Step::Access(site, rank, first, count, value) => {
                let (_, size, _, issue) = SITES[site];
                let start = rank * BYTES + first * 16 + count * size % 16;
                let bytes = start..start + count * size;
                cluster.access_range(thread, site as u32, bytes, |_| value, issue, &mut races);
            }
            Step::Wait(queue) => {
                cluster.commit(thread, queue);
                cluster.wait(thread, queue, 0);
            }
            Step::ProxyFence => cluster.proxy_fence(thread),
            Step::WarpSync { orders } => {
                groups(warp..warp + 1)
                    .into_iter()
                    .for_each(|group| match orders {
                        true => cluster.warp_sync(group, !0),
                        false => cluster.warp_collective(group, !0),
                    })
            }
            Step::Barrier => groups(2 * block..2 * block + 2)
                .into_iter()
                .for_each(|group| {
                    cluster.barrier(group, (0, 0), true, None, &mut Misuses::default());
                }),
            Step::ClusterSync => groups(0..4).into_iter().for_each(|group| {
                cluster.cluster_arrive(group, true);
                cluster.cluster_wait(group);
            }),
        }
    }
    let summary = |race: crate::Race| {
        let [a, b] = race.accesses.map(|access| access.site);
        let extent = [
            race.intra_warp,
            race.inter_warp,
            race.inter_block,
            race.harmful,
        ];
        ([a.min(b), a.max(b), race.variable], extent)
    };
    races.sorted().into_iter().map(summary).collect()
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn ranges_and_warps_agree_with_cells_and_threads(steps in prop::collection::vec(any_step(), 0..60)) {
        prop_assert_eq!(check(&steps, true), check(&steps, false));
    }
}
