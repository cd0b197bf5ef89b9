//! The check of global memory answers to plain vector clocks, whatever the order of the blocks.

mod costs;
mod order;
mod reference;
mod trace;

use crate::global::Race;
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
    let errors = reference::errors(&trace, &truths);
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
        // Where order does not cure a race, only each site's latest access counts for its scopes.
        let pair = race.sides.map(|side| trace.rules.sites[side.site as usize]);
        if !pair.iter().any(|site| site.is_incoherent || site.is_bulk()) {
            let [intra_warp, inter_warp, _] = truth.early_scopes;
            match (truth.is_between_clusters, race.is_between_clusters()) {
                (false, _) => assert_eq!(race.scopes(), truth.scopes, "seed {seed}"),
                (true, true) => {
                    assert_eq!(race.scopes(), [intra_warp, inter_warp, true], "seed {seed}")
                }
                // Flags have let an access of one cluster stand for another's.
                (true, false) => {}
            }
        }
        assert_eq!(
            race.is_harmful,
            errors.contains(&sites(race)),
            "seed {seed}: {race:?}"
        );
        assert!(
            race.is_harmful || !truth.is_harmful,
            "seed {seed}: {race:?}"
        );
    }
    found.len()
}

/// So many, unless `GRACE_SEEDS` asks for another number.
fn seed_count(usual: u64) -> u64 {
    std::env::var("GRACE_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

fn assert_all_agree(seeds: u64, mix: Mix) {
    let seeds = seed_count(seeds);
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
