//! What all the clusters of a launch share: a [`Line`] for each part of memory that was touched.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use super::grid_clock::GridClock;
use super::grid_flag::GridFlag;
use super::line::Line;
use super::races::{Key, Settled};
use super::rules::Rules;
use super::run::LINE_BYTES;

const LINES_PER_PAGE: usize = 32;
const PAGES_PER_REGION: usize = 256;
const REGION_BYTES: u64 = LINE_BYTES as u64 * (LINES_PER_PAGE * PAGES_PER_REGION) as u64;
/// How many regions a checker finds with no lock.
const CACHED_REGIONS: usize = 64;

type Page = [Mutex<Line>; LINES_PER_PAGE];
type Region = [OnceLock<Box<Page>>; PAGES_PER_REGION];

/// The shadow of global memory, for one launch. It grows with the memory that is touched.
pub struct Shadow {
    pub(super) rules: Rules,
    /// That of the launch's [`GridClock`]s.
    pub(super) height: u32,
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
            rules,
            regions: Mutex::default(),
            flags: Mutex::default(),
            finished: Mutex::default(),
            settled: Mutex::default(),
        }
    }

    /// About how many bytes its lines take.
    pub fn bytes(&self) -> usize {
        let regions = lock(&self.regions);
        let pages = regions
            .values()
            .flat_map(|region| region.iter().filter_map(OnceLock::get));
        let page_bytes = |page: &Page| page.iter().map(|line| lock(line).bytes()).sum::<usize>();
        let pages: usize = pages.map(|page| size_of::<Page>() + page_bytes(page)).sum();
        regions.len() * size_of::<Region>() + pages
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
    pub fn line(&mut self, shadow: &Shadow, address: u64) -> &Mutex<Line> {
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
