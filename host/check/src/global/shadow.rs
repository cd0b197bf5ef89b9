//! What all the clusters of a launch share: a [`Line`] for each part of memory that was touched.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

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
/// How many regions can be found in one step.
const ROOTS: usize = 256;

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

/// Regions are never removed, so they are found with no lock. Those that want one root form a tree.
struct Region {
    number: u64,
    below: [OnceLock<Box<Region>>; 2],
    pages: [OnceLock<Box<Page>>; PAGES_PER_REGION],
}

impl Region {
    #[cold]
    fn new(number: u64) -> Box<Self> {
        Box::new(Self {
            number,
            below: Default::default(),
            pages: [const { OnceLock::new() }; PAGES_PER_REGION],
        })
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> {
        (self.pages.iter().filter_map(OnceLock::get)).flat_map(|page| page.iter())
    }
}

/// The shadow of global memory, for one launch. It grows with the memory that is touched.
pub struct Shadow {
    pub(super) rules: Rules,
    /// That of the launch's [`GridClock`]s.
    pub(super) height: u32,
    /// That of its tables' cells, if it can have any.
    pub(super) layout: Option<Layout>,
    pub(super) patterns: Patterns,
    roots: Box<[OnceLock<Box<Region>>; ROOTS]>,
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
            roots: Box::new([const { OnceLock::new() }; ROOTS]),
            flags: Mutex::default(),
            finished: Mutex::default(),
            settled: Mutex::default(),
        }
    }

    /// That of the line which has an address.
    #[inline]
    pub(super) fn slot(&self, address: u64) -> &Slot {
        let number = address / REGION_BYTES;
        // The high bits of this product depend on all of the number's, and differ for neighbours.
        let mut path = number
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(ROOTS.ilog2());
        let mut place = &self.roots[path as usize % ROOTS];
        let region = loop {
            let region = place.get_or_init(|| Region::new(number));
            if region.number == number {
                break region;
            }
            path = path.rotate_left(1);
            place = &region.below[path as usize % 2];
        };
        let line = (address % REGION_BYTES) as usize / LINE_BYTES as usize;
        &region.pages[line / LINES_PER_PAGE].get_or_init(Box::default)[line % LINES_PER_PAGE]
    }

    /// About how many bytes its lines take.
    pub fn bytes(&self) -> usize {
        let slots = self.regions().flat_map(Region::slots);
        let lines = slots.map(|slot| size_of::<Slot>() + slot.with(|line| line.bytes()));
        self.regions().count() * size_of::<Region>() + lines.sum::<usize>() + self.patterns.bytes()
    }

    /// Packs every line that can be, however small or busy it is.
    #[cfg(test)]
    pub(crate) fn pack(&self) {
        let slots = self.regions().flat_map(Region::slots);
        slots.for_each(|slot| slot.with(|line| line.pack(&self.patterns)));
    }

    fn regions(&self) -> impl Iterator<Item = &Region> {
        let mut left = Vec::from_iter(self.roots.iter().filter_map(OnceLock::get));
        std::iter::from_fn(move || {
            let region = left.pop()?;
            left.extend(region.below.iter().filter_map(OnceLock::get));
            Some(&**region)
        })
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
