//! On more cores, blocks interleave in other ways. That changes no finding.

use super::trace::{Event, Instruction, Mix, Step, THREADS, Trace};
use super::{seed_count, sites};
use crate::global::{Race, Rules, Side, Site};

/// All that a report tells of a race.
fn reported(race: &Race) -> impl PartialEq + std::fmt::Debug + use<> {
    let side = |it: Side| (it.cluster, it.thread, it.site, it.address, it.size);
    (
        race.sides.map(side),
        race.scopes(),
        race.is_harmful,
        race.lapse,
    )
}

fn assert_same(found: &[Race], trace: &Trace, case: u64) {
    let other = trace.check().sorted();
    assert_eq!(other.len(), found.len(), "case {case}");
    for (a, b) in std::iter::zip(&other, found) {
        assert_eq!(reported(a), reported(b), "case {case}");
    }
}

#[test]
fn findings_do_not_depend_on_the_order_of_blocks() {
    for seed in 0..seed_count(300) {
        let mix = Mix {
            has_flags: false,
            is_crowded: seed % 4 == 0,
        };
        let mut trace = Trace::random(seed, mix);
        let interleaved = trace.check().sorted();
        trace.events.sort_by_key(|event| event.cluster);
        assert_same(&interleaved, &trace, seed);
        (trace.events).sort_by_key(|event| std::cmp::Reverse(event.cluster));
        assert_same(&interleaved, &trace, seed);
    }
}

/// Some lanes of a warp of block 0 store to a word each.
fn store(site: u32, (warp, lanes): (u32, u32), values: [u32; 32]) -> Event {
    let offsets = std::array::from_fn(|lane| 4 * lane as u32);
    Event {
        cluster: 0,
        warp,
        lanes,
        step: Step::Access {
            site,
            offsets,
            values,
        },
    }
}

/// The same store, with all its lanes at one offset.
fn store_at(offset: u32, mut store: Event) -> Event {
    if let Step::Access { offsets, .. } = &mut store.step {
        offsets.fill(offset);
    }
    store
}

/// The races of block 0's `events`, which are the same wherever block 1's `stranger` lands among them.
/// There are three sites, which store so many bytes.
fn races_around(sizes: [u32; 3], events: &[Event], stranger: Event) -> Vec<Race> {
    let instructions = sizes.map(|size| Instruction {
        site: Site {
            writes: true,
            has_values: true,
            ..Site::default()
        },
        size,
        ordering: grace_model::Ordering::Relaxed,
        updates: false,
    });
    let trace = |place: usize| {
        let mut events = events.to_vec();
        events.insert(
            place,
            Event {
                cluster: 1,
                ..stranger.clone()
            },
        );
        Trace {
            rules: Rules {
                sites: instructions.map(|it| it.site).into(),
                threads: THREADS,
                blocks: 1,
                clusters: 2,
                has_narrow_stores: sizes != [4; 3],
                ..Rules::default()
            },
            instructions: instructions.into(),
            events,
            packs_every: usize::MAX,
            idle_bits: 0,
        }
    };
    let found = trace(0).check().sorted();
    (1..=events.len()).for_each(|place| assert_same(&found, &trace(place), place as u64));
    found
}

#[test]
fn a_store_that_lands_between_two_others_does_not_decide_their_severity() {
    let errors = |ours: [u32; 32], theirs: [u32; 32]| {
        let events = [store(0, (0, 0xF), ours), store(1, (1, 0xF), ours)];
        let races = races_around([4; 3], &events, store(2, (0, 0xF), theirs));
        assert_eq!(
            Vec::from_iter(races.iter().map(sites)),
            [(0, 1), (0, 2), (1, 2)]
        );
        Vec::from_iter(races.iter().map(|race| race.is_harmful))
    };
    let varied = std::array::from_fn(|lane| lane as u32);
    assert_eq!(errors(varied, varied), [false; 3]);
    assert_eq!(errors(varied, [9; 32]), [true; 3]);
    assert_eq!(errors([1; 32], [9; 32]), [false, true, true]);
}

/// The second store of site 0 follows the first, but is in another warp.
#[test]
fn a_store_that_lands_between_two_others_does_not_decide_their_scopes() {
    let first = store(0, (0, 0b01), [1; 32]);
    let hand_over = Event {
        step: Step::HandOver,
        ..first.clone()
    };
    let neighbour = store_at(0, store(1, (0, 0b10), [1; 32]));
    let events = [first, hand_over, store(0, (1, 0b01), [1; 32]), neighbour];
    let races = races_around([4; 3], &events, store(2, (0, 0b01), [2; 32]));
    assert_eq!(
        (sites(&races[0]), races[0].scopes()),
        ((0, 1), [true, true, false])
    );
}

/// One thread stores a word, changes its first byte, and stores the word again. Another block stores
/// its second byte, as the last of those does.
#[test]
fn a_store_is_remembered_for_the_bytes_that_have_not_changed() {
    let is_error = |first: u32| {
        let stores = [(0, first), (1, 7), (0, 0x0100)];
        let events = stores.map(|(site, value)| store(site, (0, 1), [value; 32]));
        let races = races_around([4, 1, 1], &events, store_at(1, store(2, (0, 1), [1; 32])));
        assert_eq!(Vec::from_iter(races.iter().map(sites)), [(0, 2)]);
        races[0].is_harmful
    };
    assert_eq!([0x0100, 0x0200].map(is_error), [false, true]);
}
