//! What all the clusters of a launch share: a [`Line`] for each part of memory that was touched.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::grid_clock::GridClock;
use super::grid_flag::GridFlag;
use super::line::Line;
use super::patterns::Patterns;
use super::prefetch::Hint;
use super::races::{Key, Settled};
use super::rules::Rules;
use super::run::LINE_BYTES;
use super::table::Layout;

const LINES_PER_PAGE: usize = 32;
const PAGES_PER_REGION: usize = 256;
const REGION_BYTES: u64 = LINE_BYTES as u64 * (LINES_PER_PAGE * PAGES_PER_REGION) as u64;
/// How many regions a checker finds with no lock.
const CACHED_REGIONS: usize = 64;

/// A line under its lock. It fills one line of the host's cache.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Slot {
    line: Mutex<Line>,
    hint: AtomicU64,
}

impl Slot {
    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&mut Line) -> T) -> T {
        let mut line = lock(&self.line);
        let result = work(&mut line);
        self.hint.store(line.hint().0, Relaxed);
        result
    }

    pub fn hint(&self) -> Hint {
        Hint(self.hint.load(Relaxed))
    }
}

type Page = [Slot; LINES_PER_PAGE];
type Region = [OnceLock<Box<Page>>; PAGES_PER_REGION];

/// The shadow of global memory, for one launch. It grows with the memory that is touched.
pub struct Shadow {
    pub(super) rules: Rules,
    /// That of the launch's [`GridClock`]s.
    pub(super) height: u32,
    /// That of its tables' cells, if it can have any.
    pub(super) layout: Option<Layout>,
    pub(super) patterns: Patterns,
    regions: Mutex<FxHashMap<u64, Arc<Region>>>,
    pub(super) flags: Mutex<FxHashMap<u64, GridFlag>>,
    /// By a flag's address, the reads that were over when it was written, as what it carries.
    pub(super) finished: Mutex<FxHashMap<u64, GridFlag>>,
    /// The races between clusters that any checker has found.
    pub(super) settled: Mutex<FxHashMap<Key, Settled>>,
}

impl Shadow {
    /// That of a launch which has not started.
    pub fn new(rules: Rules) -> Self {
        Self {
            height: GridClock::height(rules.clusters),
            layout: Layout::of(&rules),
            rules,
            patterns: Patterns::default(),
            regions: Mutex::default(),
            flags: Mutex::default(),
            finished: Mutex::default(),
            settled: Mutex::default(),
        }
    }

    /// About how many bytes its lines take.
    pub fn bytes(&self) -> usize {
        let mut bytes = lock(&self.regions).len() * size_of::<Region>() + self.patterns.bytes();
        self.for_each_line(|line| bytes += size_of::<Slot>() + line.bytes());
        bytes
    }

    /// Packs every line that can be, however small or busy it is.
    #[cfg(test)]
    pub(crate) fn pack(&self) {
        self.for_each_line(|line| line.pack(&self.patterns));
    }

    fn for_each_line(&self, mut work: impl FnMut(&mut Line)) {
        for region in lock(&self.regions).values() {
            let pages = region.iter().filter_map(OnceLock::get);
            (pages.flat_map(|page| page.iter())).for_each(|slot| slot.with(&mut work));
        }
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One checker's way to the lines.
pub(super) struct Cursor([Option<(u64, Arc<Region>)>; CACHED_REGIONS]);

impl Default for Cursor {
    fn default() -> Self {
        Self([const { None }; CACHED_REGIONS])
    }
}

impl Cursor {
    #[inline]
    pub fn slot(&mut self, shadow: &Shadow, address: u64) -> &Slot {
        let number = address / REGION_BYTES;
        // Allocations are a large power of two apart, so the high bits count too.
        let cached = &mut self.0[(number + (number >> 16) * 11) as usize % CACHED_REGIONS];
        cached.take_if(|(other, _)| *other != number);
        let (_, region) = cached.get_or_insert_with(|| {
            let empty = || Arc::new([const { OnceLock::new() }; PAGES_PER_REGION]);
            (
                number,
                lock(&shadow.regions)
                    .entry(number)
                    .or_insert_with(empty)
                    .clone(),
            )
        });
        let line = (address % REGION_BYTES) as usize / LINE_BYTES as usize;
        let page = region[line / LINES_PER_PAGE].get_or_init(Box::default);
        &page[line % LINES_PER_PAGE]
    }
}
