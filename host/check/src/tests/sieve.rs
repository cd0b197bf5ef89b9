//! The sieve changes no race and no example, and leaves little for the exact check.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::trace::{Event, Trace, any_trace};
use super::{feed, reference, verdicts};
use crate::screen::Screen;
use crate::sieve::Sieve;
use crate::{Checker, Known, Row, Rules, Site, Value, block};

/// One epoch that is short enough to be held, in which a few sites meet again and again.
fn any_epoch() -> impl Strategy<Value = Trace> {
    let shape = (1..=12_u32, any::<bool>(), any::<bool>());
    (any_trace(), shape).prop_map(|(mut trace, (sites, has_syncs, is_dense))| {
        trace.events.retain_mut(|event| match event {
            Event::Access {
                site,
                warp,
                lanes,
                seed,
            } => {
                *site %= sites;
                if is_dense && *warp < 2 {
                    *lanes |= (*seed >> 32) as u32 & 0xff;
                }
                true
            }
            Event::WarpSync { .. } => has_syncs,
            Event::Barrier | Event::Exit { .. } => false,
        });
        trace.events.truncate(12);
        trace
    })
}

proptest! {
    #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_picks_give_the_same_races_and_examples(
        trace in any_epoch(),
        variable_starts in prop::sample::subsequence(vec![0, 16, 20, 32], 0..=4),
    ) {
        // Scenes need every collision, so they turn the sieve off.
        let [sieved, whole] = [false, true].map(|keeps_scenes| {
            let rules = Rules { keeps_scenes, variable_starts: variable_starts.clone(), ..trace.rules() };
            feed(&trace, Checker::new(&rules).knowing(&Known::default())).races
        });
        prop_assert_eq!(sieved.sorted(), whole.sorted());
        if variable_starts.is_empty() {
            prop_assert_eq!(verdicts(&sieved), reference::races(&trace));
        }
    }
}

#[test]
fn a_race_on_every_cell_takes_one_cell_for_each_scope() {
    let load = Site {
        size: 4,
        ..Site::default()
    };
    let store = Site {
        writes: true,
        value: Value::Stored,
        ..load
    };
    let rules = Rules::new(vec![store, load], 1024, 4096, false);
    // Each thread stores its own word and loads one of a later thread.
    let row = |warp: u32, site: u32| Row {
        site,
        warp,
        lanes: u32::MAX,
        offsets: std::array::from_fn(|lane| (32 * warp + lane as u32 + 7 * site) % 1024 * 4),
    };
    let rows = Vec::from_iter((0..64).map(|index| row(index / 2, index % 2)));
    let events = Vec::from_iter((0..64).map(|row| block::Event::Access { row, values: None }));
    let (mut screen, mut sieve) = (Screen::default(), Sieve::default());
    screen.begin(&rules);
    (0..1024).for_each(|cell| screen.contest(cell));
    assert!(sieve.pick(&rules, &screen, &events, &rows, &[]));
    let is_picked = sieve.picked(0, 0);
    assert_eq!(
        Vec::from_iter((0..1024).filter(|&cell| is_picked(cell))),
        [7, 32]
    );
}
