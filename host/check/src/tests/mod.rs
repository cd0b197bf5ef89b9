//! The checker answers to a slow version that is plainly right, fed directly and through tables.

mod costs;
mod global;
mod ordered;
mod ranges;
mod reference;
mod sieve;
mod trace;

use grace_device::tables::{Column, Entry, Message, flags};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::{Block, Checker, Known, LANES, Probe, Races, Row, TableError, TableReader, lanes};
use reference::Verdicts;
use trace::{Event, THREADS, Trace, any_trace};

fn verdicts(races: &Races) -> Verdicts {
    let verdict = |race: crate::Race| {
        let [a, b] = race.accesses.map(|access| access.site);
        (
            (a.min(b), a.max(b)),
            [race.intra_warp, race.inter_warp, race.harmful],
        )
    };
    races.sorted().into_iter().map(verdict).collect()
}

/// The rows of one access, each with its values.
fn rows(trace: &Trace, site: u32, warp: u32, lanes: u32, seed: u64) -> Vec<(Row, [u32; LANES])> {
    let operands: [_; LANES] = std::array::from_fn(|lane| trace.operands(site, seed, lane));
    let info = trace.sites[site as usize];
    let row = |piece: u32| {
        let offsets = operands.map(|(offset, _)| offset + 4 * piece);
        (
            Row {
                site,
                warp,
                lanes,
                offsets,
            },
            operands.map(|(_, words)| words[piece as usize]),
        )
    };
    (0..info.size / info.piece()).map(row).collect()
}

fn check_directly(trace: &Trace) -> Races {
    let rules = trace.rules();
    feed(trace, Checker::new(&rules)).races
}

fn feed<'r>(trace: &Trace, mut checker: Checker<'r>) -> Checker<'r> {
    let mut block = Block::default();
    checker.begin(&mut block, 0);
    for event in &trace.events {
        match *event {
            Event::Access {
                site,
                warp,
                lanes,
                seed,
            } => {
                let info = trace.sites[site as usize];
                if trace.lockstep && info.writes {
                    checker.warp_sync(&mut block, warp, lanes);
                }
                for (row, values) in rows(trace, site, warp, lanes, seed) {
                    checker.access(&mut block, &row, info.stores().then_some(&values));
                }
            }
            Event::WarpSync { warp, lanes } => checker.warp_sync(&mut block, warp, lanes),
            Event::Barrier => checker.barrier(&mut block),
            Event::Exit { warp, lanes } => checker.exit(&mut block, warp, lanes),
        }
    }
    checker.finish(&mut block);
    checker
}

/// The columns of a block, filled and sent as the device does it.
struct Tables<'r> {
    reader: TableReader<'r>,
    columns: Vec<Vec<Entry>>,
    exited: [u32; 3],
}

impl Tables<'_> {
    fn append(&mut self, warp: u32, mask: u32, entry: impl Fn(usize) -> Entry) {
        lanes(mask).for_each(|lane| self.columns[warp as usize * LANES + lane].push(entry(lane)));
    }

    fn send(&mut self, kind: u32, warps: std::ops::Range<u32>, mask: u32) {
        let mut rows: Vec<[Entry; LANES]> = Vec::new();
        for warp in warps.clone().map(|warp| warp as usize) {
            let first = rows.len();
            rows.push(
                [Entry {
                    head: !0,
                    value: !0,
                }; LANES],
            );
            for lane in lanes(mask).filter(|lane| warp * LANES + lane < THREADS as usize) {
                let column = std::mem::take(&mut self.columns[warp * LANES + lane]);
                let has_exited = kind != Message::SPILL && self.exited[warp] >> lane & 1 == 1;
                let state = Column::new(
                    0,
                    column.len() as u32,
                    u32::from(has_exited) * flags::EXITED,
                );
                rows[first][lane] = bytemuck::cast(state);
                rows.resize(
                    rows.len().max(first + 1 + column.len()),
                    [Entry::default(); LANES],
                );
                column
                    .into_iter()
                    .zip(&mut rows[first + 1..])
                    .for_each(|(entry, row)| row[lane] = entry);
            }
        }
        let message = Message {
            kind,
            warp: warps.start,
            lanes: mask,
            ..bytemuck::Zeroable::zeroed()
        };
        self.reader.read(&message, &rows).unwrap();
    }
}

/// Logs the trace, with some lanes sending their columns ahead after each event.
fn check_through_tables(trace: &Trace, spills: &[u32]) -> Races {
    let rules = trace.rules();
    let probe = |site| Probe {
        sites: vec![site],
        stride: 0,
    };
    let probes: Vec<Probe> = [Probe::default()]
        .into_iter()
        .chain((0..12).map(probe))
        .collect();
    let reader = TableReader::new(&rules, &probes);
    let mut tables = Tables {
        reader,
        columns: vec![Vec::new(); 3 * LANES],
        exited: [0; 3],
    };
    let sync = |mask| {
        move |_| Entry {
            head: Entry::head(Entry::WARP_SYNC, 0),
            value: mask,
        }
    };
    for (event, &spilling) in trace.events.iter().zip(spills.iter().cycle()) {
        match *event {
            Event::Access {
                site,
                warp,
                lanes,
                seed,
            } => {
                if trace.lockstep && trace.sites[site as usize].writes {
                    tables.append(warp, lanes, sync(lanes));
                }
                for (row, values) in rows(trace, site, warp, lanes, seed) {
                    let entry = |lane: usize| Entry {
                        head: Entry::head(site + 1, row.offsets[lane]),
                        value: values[lane],
                    };
                    tables.append(warp, lanes, entry);
                }
            }
            // A mask may name lanes that have exited.
            Event::WarpSync { warp, lanes } => {
                tables.append(warp, lanes, sync(lanes | tables.exited[warp as usize]))
            }
            Event::Barrier => tables.send(Message::FOLLOWED, 0..3, u32::MAX),
            Event::Exit { warp, lanes } => tables.exited[warp as usize] |= lanes,
        }
        if spilling != 0 {
            tables.send(Message::SPILL, 0..1, spilling);
        }
    }
    tables.send(Message::EPOCH, 0..3, u32::MAX);
    assert!(tables.reader.is_complete());
    tables.reader.into_races()
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_checker_agrees_with_all_pairs(trace in any_trace()) {
        prop_assert_eq!(verdicts(&check_directly(&trace)), reference::races(&trace));
    }

    #[test]
    fn what_is_known_hides_no_race(trace in any_trace(), other in any_trace()) {
        let mut other = Trace { events: other.events, ..trace.clone() };
        other.events.retain(|event| !trace.lockstep || !matches!(event, Event::WarpSync { .. }));
        let (rules, known) = (trace.rules(), Known::default());
        let (mut found, mut expected) = (Races::default(), Races::default());
        for trace in [&trace, &other, &trace, &other] {
            let (races, exact) = (feed(trace, Checker::new(&rules).knowing(&known)).races, check_directly(trace));
            prop_assert!(verdicts(&races).keys().eq(verdicts(&exact).keys()));
            found.merge(&races);
            expected.merge(&exact);
            prop_assert_eq!(verdicts(&found), verdicts(&expected));
        }
    }

    #[test]
    fn tables_give_the_same_races_however_they_are_split(
        trace in any_trace(),
        spills in prop::collection::vec(prop_oneof![Just(0), Just(1), any::<u32>()], 1..8),
    ) {
        prop_assert_eq!(verdicts(&check_through_tables(&trace, &spills)), reference::races(&trace));
    }
}

#[test]
fn a_damaged_table_is_an_error() {
    let site = crate::Site {
        writes: true,
        atomic: false,
        size: 4,
        value: crate::Value::Stored,
        ..crate::Site::default()
    };
    let rules = crate::Rules::new(vec![site], 1, 16, false);
    let probes = [
        Probe::default(),
        Probe {
            sites: vec![0],
            stride: 0,
        },
    ];
    let message = Message {
        kind: Message::EPOCH,
        lanes: u32::MAX,
        ..bytemuck::Zeroable::zeroed()
    };
    let read = |filled: u32, head: u32| {
        let rows = [
            [bytemuck::cast(Column::new(0, filled, 0)); LANES],
            [Entry { head, value: 0 }; LANES],
        ];
        TableReader::new(&rules, &probes).read(&message, &rows)
    };
    assert_eq!(read(1, Entry::head(1, 12)), Ok(true));
    assert_eq!(
        read(1, Entry::head(1, 16)),
        Err(TableError::Damaged),
        "an offset past the end"
    );
    assert_eq!(
        read(1, Entry::head(2, 0)),
        Err(TableError::Damaged),
        "an unknown probe"
    );
    assert_eq!(
        read(2, Entry::head(1, 0)),
        Err(TableError::Damaged),
        "a missing row"
    );
    assert_eq!(
        read(0, Entry::head(1, 0)),
        Err(TableError::Damaged),
        "a row too many"
    );
}
