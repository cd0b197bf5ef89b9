//! The check of global memory answers to plain vector clocks, whatever the order of the blocks.

mod costs;
mod reference;
mod trace;

use crate::global::{Race, Side};
use trace::{BASE, Mix, Trace};

fn sites(race: &Race) -> (u32, u32) {
    let [a, b] = race.sides.map(|side| side.site);
    (a.min(b), a.max(b))
}

/// Gives how many pairs of sites race.
fn assert_agrees(seed: u64, mix: Mix) -> usize {
    let trace = Trace::random(seed, mix);
    let (found, truths) = (trace.check().sorted(), reference::races(&trace));
    assert_eq!(
        Vec::from_iter(found.iter().map(sites)),
        Vec::from_iter(truths.keys().copied()),
        "seed {seed}"
    );
    let mut harms = [false; 2];
    for race in &found {
        let truth = &truths[&sites(race)];
        let [a, b] = race.sides.map(|side| (side.cluster, side.thread));
        let byte = (race.sides[0].address.max(race.sides[1].address) - BASE) as u32;
        assert!(
            truth.pairs.contains(&(a.min(b), a.max(b), byte)),
            "seed {seed}: {race:?}"
        );
        let mut scopes = std::iter::zip(race.scopes(), truth.scopes);
        assert!(
            scopes.all(|(found, is_true)| is_true || !found),
            "seed {seed}: {race:?}"
        );
        if !mix.has_flags {
            assert_eq!(
                race.is_between_clusters(),
                truth.is_between_clusters,
                "seed {seed}"
            );
        }
        match race
            .sides
            .map(|side| trace.rules.sites[side.site as usize].has_values)
        {
            [true, true] => harms = [harms[0] | race.is_harmful, harms[1] | truth.is_harmful],
            _ => assert!(race.is_harmful, "seed {seed}: {race:?}"),
        }
    }
    // A write with no value may be what has changed a word, and then races itself.
    let has_other_harm = (found.iter()).any(|race| {
        let pair = race.sides.map(|side| trace.rules.sites[side.site as usize]);
        pair.iter().all(|site| site.writes) && pair.iter().any(|site| !site.has_values)
    });
    assert!(
        harms[0] == harms[1] || has_other_harm,
        "seed {seed}: {harms:?}"
    );
    found.len()
}

fn assert_all_agree(seeds: u64, mix: Mix) {
    let seeds = std::env::var("GRACE_SEEDS").map_or(seeds, |seeds| seeds.parse().unwrap());
    let races: usize = (0..seeds).map(|seed| assert_agrees(seed, mix)).sum();
    assert!(races as u64 > seeds, "only {races} races");
}

#[test]
fn barriers_and_copies_agree_with_vector_clocks() {
    assert_all_agree(
        400,
        Mix {
            has_flags: false,
            is_crowded: false,
        },
    );
}

#[test]
fn flags_and_fences_agree_with_vector_clocks() {
    assert_all_agree(
        400,
        Mix {
            has_flags: true,
            is_crowded: false,
        },
    );
}

#[test]
fn crowded_lines_agree_with_vector_clocks() {
    for has_flags in [false, true] {
        assert_all_agree(
            40,
            Mix {
                has_flags,
                is_crowded: true,
            },
        );
    }
}

/// On more cores, blocks interleave in other ways.
#[test]
fn findings_do_not_depend_on_the_order_of_blocks() {
    for seed in 0..300 {
        let mut trace = Trace::random(
            seed,
            Mix {
                has_flags: false,
                is_crowded: seed % 4 == 0,
            },
        );
        let reported = |side: Side| {
            (
                side.cluster,
                side.thread,
                side.site,
                side.address,
                side.size,
            )
        };
        let summary = |trace: &Trace| {
            let races = trace.check().sorted().into_iter();
            Vec::from_iter(races.map(|race| (race.sides.map(reported), race.scopes())))
        };
        let interleaved = summary(&trace);
        let assert_same = |trace: &Trace| {
            let other = summary(trace);
            assert_eq!(other.len(), interleaved.len(), "seed {seed}");
            std::iter::zip(&other, &interleaved).for_each(|(a, b)| assert_eq!(a, b, "seed {seed}"));
        };
        trace.events.sort_by_key(|event| event.cluster);
        assert_same(&trace);
        trace
            .events
            .sort_by_key(|event| std::cmp::Reverse(event.cluster));
        assert_same(&trace);
    }
}
