//! One block's tensor memory: which columns it has, which cells are written, and who used them last.

use std::collections::VecDeque;

use grace_model::{ALLOCATION_UNIT, Region, TENSOR_COLUMNS};

use super::super::clock::Time;
use super::{Effect, TensorWitness, Unit};
use crate::Operation;

/// The latest use of a region by one instruction of one warp or thread.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub operation: Operation,
    pub unit: Unit,
    pub effect: Effect,
    pub region: Region,
    /// Whoever knows this time knows that it has been issued.
    pub issued: Time,
    /// Likewise, that a `tcgen05.fence::before_thread_sync` has followed it.
    pub fenced: Time,
    /// Likewise, that it is done.
    pub done: Time,
    /// Another time that tells as much: the end of the warp's own load of what it has stored, or of
    /// the peer's side of a pair's allocation.
    pub implied: Option<Time>,
}

impl Record {
    /// Whether one who `knows` some times can tell that it is done.
    pub fn is_done(&self, knows: impl Fn(Time) -> bool) -> bool {
        knows(self.done) || self.implied.is_some_and(knows)
    }

    /// Whether it is a store, and `later` a load by the same warp.
    pub fn is_read_back_by(&self, later: &Self) -> bool {
        (self.unit, later.unit) == (Unit::Store, Unit::Load)
            && self.operation.thread == later.operation.thread
    }
}

/// What has become of 32 columns.
#[derive(Clone, Copy, Default)]
enum Columns {
    #[default]
    Untouched,
    Allocated(Operation),
    Freed(Record),
}

#[derive(Clone)]
pub(super) struct Memory {
    units: [Columns; (TENSOR_COLUMNS / ALLOCATION_UNIT) as usize],
    /// For each column, the lanes that have been written since it was allocated.
    written: Vec<u128>,
    pub records: Vec<Record>,
    /// What gave up the right to allocate.
    pub relinquished: Option<Operation>,
    /// The narrowest of its allocations so far.
    pub narrowest: Option<TensorWitness>,
    /// Its pair's allocations that the peer's warp has come to, and its own has not.
    pub awaited: VecDeque<Record>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            units: Default::default(),
            written: vec![0; TENSOR_COLUMNS as usize],
            records: Vec::new(),
            relinquished: None,
            narrowest: None,
            awaited: VecDeque::new(),
        }
    }
}

/// The indices of the units that a region has columns in.
fn units_of(region: Region) -> std::ops::Range<usize> {
    (region.start / ALLOCATION_UNIT) as usize..region.end().div_ceil(ALLOCATION_UNIT) as usize
}

fn unit(index: usize) -> Region {
    Region {
        lanes: u128::MAX,
        start: index as u32 * ALLOCATION_UNIT,
        columns: ALLOCATION_UNIT,
    }
}

impl Memory {
    fn set(&mut self, region: Region, state: Columns) {
        let units = units_of(region);
        (self.units.iter_mut().take(units.end).skip(units.start)).for_each(|unit| *unit = state);
    }

    fn written_in(&mut self, region: Region) -> impl Iterator<Item = (u32, &mut u128)> {
        let columns = (0..region.end()).zip(&mut self.written);
        columns.skip(region.start as usize)
    }

    pub fn allocate(&mut self, by: Record) {
        self.set(by.region, Columns::Allocated(by.operation));
        self.written_in(by.region).for_each(|(_, lanes)| *lanes = 0);
        self.remember(by);
    }

    /// The allocation that `first` stands for is also done when `second` is.
    pub fn join_allocation(&mut self, first: &Record, second: &Record) {
        if let Some(known) = self
            .records
            .iter_mut()
            .find(|known| known.done == first.done)
        {
            known.implied = Some(second.done);
        }
    }

    /// Notes that the end of `load` is also that of its warp's stores, in the cells that it reads.
    pub fn read_back(&mut self, load: &Record, stores: &[Record]) {
        let is_same = |a: &Record, b: &Record| (a.done, a.region) == (b.done, b.region);
        (self.records).retain(|known| !stores.iter().any(|store| is_same(known, store)));
        for &store in stores {
            let Some(read) = store.region.intersect(load.region) else {
                continue;
            };
            for region in store.region.without(read) {
                self.remember(Record { region, ..store });
            }
            self.remember(Record {
                region: read,
                implied: Some(load.done),
                ..store
            });
        }
    }

    /// Whatever has used the columns has been held against `free`, and is now forgotten.
    pub fn free(&mut self, free: Record) {
        self.set(free.region, Columns::Freed(free));
        let is_gone = |record: &Record| record.region.intersect(free.region) == Some(record.region);
        self.records.retain(|record| !is_gone(record));
    }

    /// The columns that are allocated, a unit at a time.
    pub fn allocations(&self) -> Vec<(Region, Operation)> {
        let allocated = |(index, state): (usize, &Columns)| match *state {
            Columns::Allocated(by) => Some((unit(index), by)),
            Columns::Untouched | Columns::Freed(_) => None,
        };
        Vec::from_iter(self.units.iter().enumerate().filter_map(allocated))
    }

    /// The first part of `region` that is not allocated, with what freed it.
    pub fn unallocated(&self, region: Region) -> Option<(Region, Option<Record>)> {
        units_of(region).find_map(|index| {
            let freed = match self.units.get(index).copied().unwrap_or_default() {
                Columns::Allocated(_) => return None,
                Columns::Untouched => None,
                Columns::Freed(free) => Some(free),
            };
            Some((region.intersect(unit(index))?, freed))
        })
    }

    /// Marks `region` as written, and gives the first column of it that was not.
    pub fn write(&mut self, region: Region) -> Option<Region> {
        let mut first = None;
        for (start, written) in self.written_in(region) {
            let lanes = region.lanes & !*written;
            if lanes != 0 {
                first.get_or_insert(Region {
                    lanes,
                    start,
                    columns: 1,
                });
            }
            *written |= lanes;
        }
        first
    }

    /// Keeps only the later of `record` and its instruction's last on the same region. The earlier
    /// was done first.
    pub fn remember(&mut self, record: Record) {
        let key = |record: &Record| (record.operation, record.effect, record.region);
        match (self.records.iter_mut()).find(|known| key(known) == key(&record)) {
            Some(known) if known.done.tick > record.done.tick => {}
            Some(known) => *known = record,
            None => self.records.push(record),
        }
    }
}
