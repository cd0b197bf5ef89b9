//! The shortcuts save work, which is counted here and not timed, and they lose nothing.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::verdicts;
use crate::clocks::Stamp;
use crate::shadow::{Context, Order, Shadow, Touch};
use crate::{Block, Checker, Known, Races, Row, Rules, Site, Value};

fn load() -> Site {
    Site {
        size: 4,
        ..Site::default()
    }
}

fn store() -> Site {
    Site {
        writes: true,
        value: Value::Stored,
        ..load()
    }
}

/// Each thread is ordered after itself alone. It counts how often it is asked.
struct Counting<'a>(u32, &'a Cell<u32>);

impl Order for Counting<'_> {
    fn now(&self) -> Stamp {
        0
    }

    fn stands_for_its_past(&self) -> bool {
        true
    }

    fn is_concurrent(&self, _site: u32, thread: u32, _stamp: Stamp) -> bool {
        self.1.set(self.1.get() + 1);
        thread != self.0
    }
}

#[test]
fn a_cell_of_many_sites_takes_a_few_comparisons_for_each() {
    let sites = [store(), load()].repeat(1000);
    let (rules, asked) = (Rules::new(sites, 64, 4, false), Cell::new(0));
    let (mut shadow, mut races) = (Shadow::default(), Races::default());
    for site in 0..2000 {
        // One store is another thread's, and races with all the rest.
        let thread = u32::from(site == 100);
        let mut context = Context {
            rules: &rules,
            block: 0,
            order: Counting(thread, &asked),
            races: &mut races,
        };
        let (cell, value) = (0, site);
        shadow.touch(
            Touch {
                cell,
                site,
                thread,
                value,
            },
            &mut context,
        );
    }
    assert_eq!(races.sorted().len(), 1999);
    assert!(asked.get() < 10 * 2000, "{asked:?}");
}

/// A site, a warp, the word of each lane, and the value that they store.
type Access = (u32, u32, fn(u32) -> u32, u32);

/// Runs one epoch that repeats `rows`. Gives its races, and
/// how far the exact check went, in sixteens of rows.
fn launch(rules: &Rules, known: &Known, rows: &[Access]) -> (Races, u32) {
    launch_for(20, rules, known, rows)
}

fn launch_for(length: usize, rules: &Rules, known: &Known, rows: &[Access]) -> (Races, u32) {
    let steps = AtomicU32::new(0);
    let count = || steps.fetch_add(1, Relaxed) == u32::MAX;
    let (mut checker, mut block) = (
        Checker::new(rules).knowing(known).until(&count),
        Block::default(),
    );
    checker.begin(&mut block, 0);
    for &(site, warp, word, value) in rows.iter().cycle().take(length) {
        let offsets = std::array::from_fn(|lane| 4 * word(lane as u32));
        let row = Row {
            site,
            warp,
            lanes: u32::MAX,
            offsets,
        };
        checker.access(
            &mut block,
            &row,
            rules.site(site).stores().then_some(&[value; 32]),
        );
    }
    checker.finish(&mut block);
    (checker.races, steps.load(Relaxed))
}

#[test]
fn a_known_race_is_not_checked_again_but_a_new_scope_is_found() {
    let (rules, known) = (
        Rules::new(vec![store(), load()], 64, 256, false),
        Known::default(),
    );
    let run = |warp, word| {
        let (races, steps) = launch(
            &rules,
            &known,
            &[(0, 0, |l| l, 0), (1, 0, |l| l ^ 1, 0), (1, warp, word, 0)],
        );
        (verdicts(&races)[&(0, 1)], steps)
    };
    assert_eq!(run(0, |l| l), ([true, false, true], 1));
    assert_eq!(run(0, |l| l), ([true, false, true], 0));
    assert_eq!(run(1, |l| l), ([true, true, true], 1));
    // Other addresses can add nothing now, so one example is enough.
    assert_eq!(run(1, |l| l / 2), ([true, false, true], 0));
}

#[test]
fn a_long_epoch_gets_the_shortcuts_once_its_kernel_has_raced() {
    let (rules, known) = (
        Rules::new(vec![store(), load()], 64, 256, false),
        Known::default(),
    );
    let run = || {
        let (races, steps) = launch_for(96, &rules, &known, &[(0, 0, |l| l, 0), (1, 1, |l| l, 0)]);
        assert_eq!(verdicts(&races)[&(0, 1)], [false, true, true]);
        steps
    };
    // The first overflows, the second is held whole, and the third repeats it.
    assert_eq!([run(), run(), run()], [4, 6, 0]);
}

#[test]
fn stores_that_agree_are_not_checked_again_until_they_differ() {
    let (rules, known) = (Rules::new(vec![store()], 64, 256, false), Known::default());
    let run = |one, other| {
        let (races, steps) = launch(&rules, &known, &[(0, 0, |l| l, one), (0, 1, |l| l, other)]);
        (races.sorted()[0].harmful, steps)
    };
    assert_eq!(
        [run(1, 1), run(2, 2), run(2, 3), run(4, 5)],
        [(false, 1), (false, 0), (true, 1), (true, 0)]
    );
}

#[test]
fn a_check_that_must_stop_does_and_says_so() {
    let rules = Rules::new(vec![store()], 64, 256, false);
    let (mut checker, mut block) = (Checker::new(&rules).until(&|| true), Block::default());
    checker.begin(&mut block, 0);
    // Only the last row is the second warp's.
    for warp in (0..20).map(|row| row / 19) {
        let row = Row {
            site: 0,
            warp,
            lanes: 1,
            offsets: [0; 32],
        };
        checker.access(&mut block, &row, Some(&[warp; 32]));
    }
    checker.finish(&mut block);
    assert!(checker.was_stopped && checker.races.sorted().is_empty());
}

#[test]
fn one_pair_that_could_show_more_is_still_checked_when_the_others_are_not() {
    let sites = vec![store(), load(), store(), load()];
    let (rules, known) = (Rules::new(sites, 64, 512, false), Known::default());
    let run = |word, last_warp| {
        let racing: [Access; 3] = [(0, 0, |l| l, 0), (1, 0, word, 0), (1, 1, word, 0)];
        let mut rows = racing.repeat(6);
        rows.extend::<[Access; 2]>([(2, 0, |l| 64 + l, 0), (3, last_warp, |l| 64 + l, 0)]);
        let (races, steps) = launch(&rules, &known, &rows);
        (Vec::from_iter(verdicts(&races).into_keys()), steps)
    };
    assert_eq!(run(|l| l ^ 1, 0), (vec![(0, 1)], 1));
    assert_eq!(run(|l| l ^ 2, 1), (vec![(0, 1), (2, 3)], 0));
}
