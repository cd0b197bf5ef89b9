//! Merges the columns of a warp's table into one order that agrees with its barriers.
//!
//! Each lane logs on its own, and may send its column ahead of the others. What a lane logged after
//! a warp barrier waits here until the entries of every lane of that barrier have arrived up to it.

use std::collections::VecDeque;

use grace_device::tables::Entry;
use rustc_hash::FxHashMap;

use crate::{LANES, lanes};

/// A backlog shorter than this is not worth thinning.
const THIN_FROM: usize = if cfg!(test) { 4 } else { 1 << 14 };

/// The next thing that a warp did.
pub(crate) enum Step<'a> {
    /// These lanes have an entry of one probe.
    Access {
        lanes: u32,
        probe: u32,
        entries: &'a [Entry; LANES],
    },
    /// These lanes met.
    Sync { lanes: u32 },
}

/// The entries of one warp that have not been checked yet.
#[derive(Default)]
pub(crate) struct Backlog {
    columns: [VecDeque<Entry>; LANES],
    /// Each column's length when it was last thinned.
    thinned: [usize; LANES],
    /// Lanes that will log nothing more in this epoch.
    pub complete: u32,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.columns.iter().map(VecDeque::len).sum()
    }

    pub fn extend(&mut self, lane: usize, entries: impl Iterator<Item = Entry>) {
        self.columns[lane].extend(entries);
    }

    /// Passes on every step whose place in the order is known. If every lane is complete, that is
    /// all of them.
    pub fn drain<E>(&mut self, mut take: impl FnMut(Step<'_>) -> Result<(), E>) -> Result<(), E> {
        let mut fronts = [Entry::default(); LANES];
        loop {
            let (mut accessing, mut waiting) = (0, 0);
            for (lane, column) in self.columns.iter().enumerate() {
                let Some(&front) = column.front() else {
                    continue;
                };
                fronts[lane] = front;
                *(if is_sync(front) {
                    &mut waiting
                } else {
                    &mut accessing
                }) |= 1 << lane;
            }
            let taken = if let Some(first) = lanes(accessing).next() {
                let probe = fronts[first].probe();
                let lanes = select(accessing, |lane| fronts[lane].probe() == probe);
                take(Step::Access {
                    lanes,
                    probe,
                    entries: &fronts,
                })?;
                lanes
            } else if let Some(lanes) = self.complete_barrier(waiting, &fronts) {
                take(Step::Sync { lanes })?;
                lanes
            } else if waiting != 0 && self.complete == u32::MAX {
                // The masks do not match up, which PTX leaves undefined. Such a barrier orders nothing.
                1 << waiting.trailing_zeros()
            } else {
                return Ok(());
            };
            for lane in lanes(taken) {
                self.columns[lane].pop_front();
            }
        }
    }

    /// Lanes that wait with one mask, which names no lane that is still to come.
    fn complete_barrier(&self, waiting: u32, fronts: &[Entry; LANES]) -> Option<u32> {
        let finished = self.complete & !waiting;
        lanes(waiting).find_map(|first| {
            let mask = fronts[first].value;
            let present = select(waiting & mask, |lane| fronts[lane].value == mask);
            (present != 0 && mask & !present & !finished == 0).then_some(present)
        })
    }

    /// Drops waiting entries that repeat an earlier one between the same two barriers. A store is
    /// kept if one of its bytes differs for the first time, which is all that a verdict depends on.
    pub fn thin(&mut self) {
        for (column, thinned) in self.columns.iter_mut().zip(&mut self.thinned) {
            *thinned = column.len().min(*thinned);
            if column.len() < THIN_FROM.max(2 * *thinned) {
                continue;
            }
            let mut earlier: FxHashMap<u32, (u32, u8)> = FxHashMap::default();
            column.retain(|&entry| {
                if is_sync(entry) {
                    earlier = FxHashMap::default();
                    return true;
                }
                let is_new = !earlier.contains_key(&entry.head);
                let (first, varied) = earlier.entry(entry.head).or_insert((entry.value, 0));
                let difference = (*first ^ entry.value).to_le_bytes();
                let differing = select(0b1111, |byte| difference[byte] != 0) as u8;
                is_new | (std::mem::replace(varied, *varied | differing) != *varied)
            });
            *thinned = column.len();
        }
    }
}

fn is_sync(entry: Entry) -> bool {
    entry.probe() == Entry::WARP_SYNC
}

fn select(mask: u32, test: impl Fn(usize) -> bool) -> u32 {
    lanes(mask).fold(0, |selected, lane| selected | u32::from(test(lane)) << lane)
}
