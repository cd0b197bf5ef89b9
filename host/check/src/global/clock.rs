//! A vector clock over the threads of one cluster, and their engines.
//!
//! It has an entry for each warp, which is one number unless the lanes differ. Copies share their
//! storage, and a join that adds nothing keeps sharing it.

use std::sync::Arc;

use crate::{LANES, lanes};

/// The latest time that is known of each lane of a warp. Times start at 1.
#[derive(Clone, Debug)]
enum Entry {
    All(u32),
    Each(Arc<[u32; LANES]>),
}

impl Entry {
    fn of(&self, lane: usize) -> u32 {
        match self {
            Self::All(time) => *time,
            Self::Each(times) => times[lane],
        }
    }

    fn times(&self) -> [u32; LANES] {
        match self {
            Self::All(time) => [*time; LANES],
            Self::Each(times) => **times,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All(ours), Self::All(theirs)) => ours >= theirs,
            (Self::Each(ours), Self::Each(theirs)) if Arc::ptr_eq(ours, theirs) => true,
            _ => {
                std::iter::zip(self.times(), other.times()).fold(true, |all, (a, b)| all & (a >= b))
            }
        }
    }

    fn from_times(times: [u32; LANES]) -> Self {
        match times == [times[0]; LANES] {
            true => Self::All(times[0]),
            false => Self::Each(Arc::new(times)),
        }
    }

    fn join(&mut self, other: &Self) {
        if other.covers(self) {
            self.clone_from(other);
        } else if !self.covers(other) {
            *self = Self::from_times(std::array::from_fn(|lane| {
                self.of(lane).max(other.of(lane))
            }));
        }
    }
}

/// See the module. Entries beyond its end are 0.
#[derive(Clone, Debug, Default)]
pub(super) struct Clock(Option<Arc<Vec<Entry>>>);

impl Clock {
    fn entries(&self) -> &[Entry] {
        self.0.as_ref().map_or(&[], |entries| entries)
    }

    fn entries_mut(&mut self, len: usize) -> &mut [Entry] {
        let entries = Arc::make_mut(self.0.get_or_insert_default());
        entries.resize(entries.len().max(len), Entry::All(0));
        entries
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the two share their storage.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn get(&self, entry: usize, lane: usize) -> u32 {
        self.entries().get(entry).map_or(0, |entry| entry.of(lane))
    }

    /// Whether it has `time` for each of these lanes.
    pub fn knows(&self, entry: usize, mask: u32, time: u32) -> bool {
        match self.entries().get(entry) {
            None => time == 0 || mask == 0,
            Some(Entry::All(known)) => *known >= time || mask == 0,
            Some(Entry::Each(known)) => lanes(mask).all(|lane| known[lane] >= time),
        }
    }

    pub fn learn(&mut self, entry: usize, mask: u32, time: u32) {
        if self.knows(entry, mask, time) {
            return;
        }
        let entry = &mut self.entries_mut(entry + 1)[entry];
        if let (Entry::All(known), u32::MAX) = (&mut *entry, mask) {
            *known = time;
        } else {
            let mut times = entry.times();
            lanes(mask).for_each(|lane| times[lane] = times[lane].max(time));
            *entry = Entry::from_times(times);
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.entries(), other.entries());
        self.is_same(other)
            || ours.len() >= theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.covers(b))
    }

    pub fn join(&mut self, other: &Self) {
        if self.covers(other) {
        } else if other.covers(self) {
            self.clone_from(other);
        } else {
            let ours = self.entries_mut(other.entries().len());
            (ours.iter_mut().zip(other.entries())).for_each(|(ours, theirs)| ours.join(theirs));
        }
    }
}
