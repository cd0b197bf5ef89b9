//! The scattered accesses to one line, of all sites: a few cells for each word.
//!
//! A word's cells lie together, so an access looks at one place however many sites use the line.

use super::compare::Visit;
use super::group::Kind;
use super::pieces::Form;
use super::rules::Rules;
use super::run::{LINE_WORDS, Run, THREAD_BITS, Words, cluster_of, indices, thread_of};
use super::threads::Threads;

/// A table that has so many cells for each word grows no further.
const MAX_DEPTH: usize = 32;

/// One thread's access to one word. From the low bits up, it has the bytes, the shift, the lost
/// bytes, the site, the thread, its cluster and the time. An empty one is 0.
type Cell = u64;
const SITE_START: u32 = 10;

/// Where a [`Cell`] has the fields whose widths depend on the launch.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    thread: u32,
    cluster: u32,
    time: u32,
}

fn field(cell: Cell, start: u32, end: u32) -> u64 {
    (cell & ((1 << end) - 1)) >> start
}

impl Layout {
    /// `None` if the launch is too large for cells.
    pub fn of(rules: &Rules) -> Option<Self> {
        let bits = |count: u64| u64::BITS - count.saturating_sub(1).leading_zeros();
        let thread = SITE_START + bits(rules.sites.len() as u64);
        let cluster = thread + bits((32 * rules.blocks * rules.warps_per_block()).into());
        let time = cluster + bits(rules.clusters);
        (time < Cell::BITS).then_some(Self {
            thread,
            cluster,
            time,
        })
    }

    /// Whether a run belongs in cells: it has single threads at one or two elements.
    #[inline]
    pub fn takes(self, run: &Run, shift: u8) -> bool {
        let time_fits = u64::from(run.time).leading_zeros() >= self.time;
        run.lanes == 1 && time_fits && { run.words }.count_ones() >> shift <= 2
    }

    fn kind_bits(Kind { site, form, lost }: Kind) -> Cell {
        let low = Cell::from(form.bytes | form.shift << 4) | Cell::from(lost) << 6;
        low | Cell::from(site) << SITE_START
    }

    fn has_kind(self, cell: Cell, kind: Kind) -> bool {
        field(cell, 0, self.thread) == Self::kind_bits(kind)
    }

    fn kind(self, cell: Cell) -> Kind {
        Kind {
            site: field(cell, SITE_START, self.thread) as u32,
            form: Form {
                bytes: field(cell, 0, 4) as u8,
                shift: field(cell, 4, 6) as u8,
            },
            lost: field(cell, 6, SITE_START) as u8,
        }
    }

    fn cluster(self, cell: Cell) -> u64 {
        field(cell, self.cluster, self.time)
    }

    fn run(self, cell: Cell, word: u32) -> Run {
        let thread = self.cluster(cell) << THREAD_BITS | field(cell, self.thread, self.cluster);
        Run::of(thread, 1 << word, (cell >> self.time) as u32)
    }

    fn cell(self, kind: Kind, run: &Run, word: u32) -> Cell {
        let id = run.thread_at(word, kind.form.shift);
        Self::kind_bits(kind)
            | Cell::from(thread_of(id)) << self.thread
            | cluster_of(id) << self.cluster
            | Cell::from(run.time) << self.time
    }
}

/// See the module. Most lines have one with no cells.
#[derive(Default)]
pub(super) struct Table(Box<[Cell]>);

impl Table {
    /// How many cells each word has.
    pub fn depth(&self) -> usize {
        self.0.len() / LINE_WORDS as usize
    }

    pub fn can_grow(&self) -> bool {
        self.depth() < MAX_DEPTH
    }

    /// Gives each word at least so many more cells.
    pub fn grow(&mut self, more: usize) {
        let old = self.depth();
        let new = MAX_DEPTH.min(old + more.max(old / 2));
        let mut cells = vec![0; new * LINE_WORDS as usize].into_boxed_slice();
        for (to, from) in cells.chunks_mut(new).zip(self.0.chunks(old.max(1))) {
            to[..old].copy_from_slice(from);
        }
        self.0 = cells;
    }

    #[inline]
    fn cells(&mut self, word: u32) -> &mut [Cell] {
        let depth = self.depth();
        &mut self.0[word as usize * depth..][..depth]
    }

    /// Shows `keeps` each access to `words`, and drops those for which it gives false.
    #[inline]
    pub fn retain(
        &mut self,
        words: Words,
        layout: Option<Layout>,
        mut keeps: impl FnMut(Kind, &Run) -> bool,
    ) {
        let Some(layout) = layout.filter(|_| !self.0.is_empty()) else {
            return;
        };
        for word in indices(words) {
            for cell in self.cells(word) {
                if *cell != 0 && !keeps(layout.kind(*cell), &layout.run(*cell, word)) {
                    *cell = 0;
                }
            }
        }
    }

    /// Drops the accesses of one kind to `words` that the visitor's can stand for.
    #[inline]
    pub fn drop_earlier(&mut self, kind: Kind, words: Words, visit: &Visit<'_>) {
        self.retain(words, visit.shadow.layout, |other, run| {
            other != kind || visit.superseded(run) == 0
        });
    }

    /// Adds what it can of a run, and gives the words that are left.
    #[inline]
    pub fn add(&mut self, kind: Kind, run: &Run, threads: &Threads<'_>) -> Words {
        let takes = |layout: &Layout| !self.0.is_empty() && layout.takes(run, kind.form.shift);
        let Some(layout) = threads.shadow.layout.filter(takes) else {
            return run.words;
        };
        let mut left = 0;
        for word in indices(run.words) {
            let (cells, new) = (self.cells(word), layout.cell(kind, run, word));
            // Two lower clusters stand for this one, as in a crowd that is saturated.
            let alike = cells.iter().filter(|&&cell| layout.has_kind(cell, kind));
            let clusters = alike.map(|&cell| layout.cluster(cell));
            let mut below = clusters.filter(|&cluster| cluster < layout.cluster(new));
            let is_spare = !threads.rules().orders_clusters
                && (below.next()).is_some_and(|first| below.any(|other| other != first));
            match cells.iter_mut().find(|cell| **cell == 0 || **cell == new) {
                _ if is_spare => {}
                Some(cell) => *cell = new,
                None => left |= 1 << word,
            }
        }
        left
    }

    /// The address of its first cell.
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
