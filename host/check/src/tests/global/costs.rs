//! The shadow is small for regular accesses, and does not grow with repeated ones.

use std::sync::atomic::AtomicU32;

use crate::global::{Checker, Row, Rules, Shadow, Site};

const WORDS: u32 = 1 << 16;
const SITES: usize = 64;
const THREADS: u32 = 256;
const READ: u32 = 0;
const WRITE: u32 = 1;

/// The shadow's bytes for each byte of memory, after each warp of each block has run `kernel`.
/// That is given the block, the turn and a thread, and gives a site and a word. Odd sites write.
fn cost(blocks: u32, turns: u32, kernel: impl Fn(u32, u32, u32) -> (u32, u32)) -> f64 {
    cost_in(WORDS, blocks, turns, kernel)
}

/// The same, in a memory of so many words.
fn cost_in(
    size: u32,
    blocks: u32,
    turns: u32,
    kernel: impl Fn(u32, u32, u32) -> (u32, u32),
) -> f64 {
    let store = Site {
        writes: true,
        has_values: true,
        ..Site::default()
    };
    let shadow = Shadow::new(Rules {
        sites: [Site::default(), store].repeat(SITES / 2).into(),
        threads: THREADS,
        blocks: 1,
        clusters: blocks.into(),
        ..Rules::default()
    });
    let memory = &Vec::from_iter((0..size).map(|_| AtomicU32::new(0)))[..];
    let mut checker = Checker::new(&shadow);
    for block in 0..blocks {
        checker.begin(block.into());
        for turn in 0..turns {
            for warp in 0..THREADS / 32 {
                let of_lane = |lane: usize| kernel(block, turn, 32 * warp + lane as u32);
                let (site, offsets) = (
                    of_lane(0).0,
                    &std::array::from_fn(|lane| 4 * of_lane(lane).1),
                );
                let values = [turn; 32];
                let words = &[&values][..];
                checker.access(&Row {
                    site,
                    warp,
                    lanes: u32::MAX,
                    base: 0,
                    offsets,
                    size: 4,
                    words,
                    memory,
                });
            }
            checker.threads.barrier_open(0, 0, 0xFF);
        }
    }
    assert_eq!(checker.races.sorted(), []);
    shadow.bytes() as f64 / f64::from(4 * size)
}

#[test]
fn regular_accesses_take_under_two_bytes_for_each() {
    let blocks = WORDS / THREADS;
    let in_place = cost(blocks, 2, |block, turn, thread| {
        (turn, block * THREADS + thread)
    });
    let by_columns = cost(blocks, 1, |block, _, thread| {
        (WRITE, thread * blocks + block)
    });
    let in_tiles = cost(blocks, 2, |block, turn, thread| {
        (
            turn,
            (block / 16 * 16 + thread / 16) * 256 + block % 16 * 16 + thread % 16,
        )
    });
    assert!(
        in_place < 0.4 && by_columns < 0.3 && in_tiles < 2.0,
        "{in_place} {by_columns} {in_tiles}"
    );
}

#[test]
fn a_field_of_each_structure_takes_one_run_a_line() {
    for pitch in [2, 3, 5, 16] {
        let bytes = cost(WORDS / THREADS / pitch, 2, |block, turn, thread| {
            (turn, (block * THREADS + thread) * pitch + 1)
        });
        assert!(bytes < 0.4, "{pitch}: {bytes}");
    }
}

#[test]
fn a_random_scatter_takes_under_four() {
    let mut order = Vec::from_iter(0..WORDS);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let bytes = cost(WORDS / THREADS, 1, |block, _, thread| {
        (WRITE, order[(block * THREADS + thread) as usize])
    });
    assert!(bytes < 4.0, "{bytes}");
}

#[test]
fn a_scatter_takes_no_more_for_having_many_sites() {
    let mut order = Vec::from_iter(0..WORDS);
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let bytes = cost(WORDS / THREADS / 16, 32, |block, turn, thread| {
        (
            turn,
            order[((block * 16 + turn / 2) * THREADS + thread) as usize],
        )
    });
    assert!(bytes < 5.0, "{bytes}");
}

/// Only the latest thousand lines are open, so each further one costs next to nothing.
#[test]
fn lines_with_many_sites_share_a_pattern() {
    let bytes = |blocks: u32| {
        let size = blocks * THREADS * 32;
        let each = cost_in(size, blocks, 64, |block, turn, thread| {
            (turn, (block * THREADS + thread) * 32 + turn / 2)
        });
        each * f64::from(size)
    };
    let each = (bytes(48) - bytes(24)) / f64::from(24 * THREADS * 32);
    assert!(each < 0.3, "{each}");
}

#[test]
fn stores_that_overwrite_each_other_take_two_runs_a_line() {
    let bytes = cost(WORDS / THREADS, 4, |block, _, thread| {
        (WRITE, block * THREADS + thread)
    });
    assert!(bytes < 0.4, "{bytes}");
}

/// There are more regions of the shadow here than it has roots for.
#[test]
fn far_addresses_keep_their_own_lines() {
    let store = Site {
        writes: true,
        ..Site::default()
    };
    let shadow = Shadow::new(Rules {
        sites: [store; 2].into(),
        threads: THREADS,
        blocks: 1,
        clusters: 1,
        ..Rules::default()
    });
    let mut checker = Checker::new(&shadow);
    checker.begin(0);
    let mut write = |site, warp, allocation: u64| {
        checker.access(&Row {
            site,
            warp,
            lanes: 1,
            base: allocation << 32,
            offsets: &[0; 32],
            size: 4,
            words: &[],
            memory: &[AtomicU32::new(0)],
        });
        checker.races.sorted().len()
    };
    assert!((0..1000).all(|allocation| write(0, allocation % 8, allocation.into()) == 0));
    assert_eq!(write(1, 0, 999), 1);
}

#[test]
fn more_turns_and_more_readers_take_no_more() {
    let iterate = |turns| {
        cost(1, turns, |_, turn, thread| {
            (turn % 2, (thread * 7 + turn) % THREADS)
        })
    };
    assert!(iterate(1000) < 1.2 * iterate(100));
    let broadcast = |blocks| cost(blocks, 4, |_, turn, thread| (READ, turn + thread / 128));
    assert!(broadcast(1000) < 1.2 * broadcast(100));
}
