//! The accesses to one line of memory that later ones may race with.
//!
//! Values are not kept, since memory has them. A store is made under its line's lock, and one that
//! changes a word first marks the stores that it overwrites.

use smallvec::SmallVec;

use super::compare::Visit;
use super::group::{Group, Kind};
use super::patterns::{Packed, Patterns};
use super::prefetch::Hint;
use super::run::{Run, Words, lowest};
use super::table::{Layout, Table};
use super::threads::Threads;

/// A line whose groups take more bytes than this is worth packing.
const LARGE: usize = 600;
/// A line whose pattern has been new so many times running is not regular, and stays open.
const MAX_MISSES: u8 = 4;
/// So many small runs move to the table, if they have half as many threads and elements.
const SCATTERED: u32 = 12;

#[derive(Default)]
pub(super) struct Line {
    contents: Contents,
    /// Whether it waits for its turn to be packed.
    is_queued: bool,
    misses: u8,
}

enum Contents {
    Open(Accesses),
    Packed(Packed),
}

impl Default for Contents {
    fn default() -> Self {
        Self::Open(Accesses::default())
    }
}

/// Each access is in a group or in the table.
#[derive(Default)]
struct Accesses {
    groups: Vec<Group>,
    table: Table,
}

impl Line {
    /// Checks a piece of an access, and adds it. Gives true if the line should now be queued.
    #[inline]
    pub fn access(&mut self, visit: &mut Visit<'_>) -> bool {
        let was_packed = matches!(self.contents, Contents::Packed(_));
        let may_queue = !self.is_queued && self.misses < MAX_MISSES;
        let open = self.open(visit.threads);
        let has_grown = open.access(visit) || was_packed;
        let has_table = open.table.depth() > 0;
        visit.is_regular = !has_grown && !has_table;
        let is_due = may_queue && has_grown && !has_table && open.bytes() > LARGE;
        self.is_queued |= is_due;
        is_due
    }

    #[inline]
    fn open(&mut self, threads: &Threads<'_>) -> &mut Accesses {
        if let Contents::Packed(packed) = &self.contents {
            self.contents = Contents::Open(Accesses::unpacked(packed, threads));
        }
        match &mut self.contents {
            Contents::Open(open) => open,
            Contents::Packed(_) => unreachable!("it has just been opened"),
        }
    }

    /// Shares its contents with the lines that are like it, unless it has a table or a crowd.
    pub fn pack(&mut self, patterns: &Patterns) {
        self.is_queued = false;
        let Contents::Open(Accesses { groups, table }) = &mut self.contents else {
            return;
        };
        if table.depth() > 0 || groups.iter_mut().any(|group| group.crowd().is_some()) {
            self.misses = self.misses.saturating_add(1);
            return;
        }
        let mut runs = Vec::with_capacity(groups.len());
        for group in groups {
            group.for_each(Words::MAX, |run| runs.push((group.kind, run)));
        }
        let (packed, was_known) = patterns.pack(runs);
        self.misses = match was_known {
            true => 0,
            false => self.misses.saturating_add(1),
        };
        self.contents = Contents::Packed(packed);
    }

    pub fn forget(&mut self, words: Words, threads: &Threads<'_>) {
        let open = self.open(threads);
        (open.groups.iter_mut()).for_each(|group| group.take(words, |_| {}));
        (open.table).retain(words, threads.shadow.layout, |_, _| false);
    }

    /// Where its next access will look.
    #[inline]
    pub fn hint(&self) -> Hint {
        match &self.contents {
            Contents::Open(Accesses { groups, table }) => match table.depth() {
                0 => Hint::new(groups.as_ptr().addr(), 0),
                depth => Hint::new(table.address(), depth),
            },
            Contents::Packed(_) => Hint::default(),
        }
    }

    /// Those that it shares are not counted.
    pub fn bytes(&self) -> usize {
        match &self.contents {
            Contents::Open(open) => open.bytes(),
            Contents::Packed(_) => 0,
        }
    }
}

impl Accesses {
    #[cold]
    fn unpacked(packed: &Packed, threads: &Threads<'_>) -> Self {
        let mut groups: Vec<Group> = Vec::with_capacity(packed.runs().len());
        for (kind, run) in packed.runs() {
            match groups.last_mut().filter(|group| group.kind == kind) {
                Some(group) => _ = group.add(run, threads),
                None => groups.push(Group::new(kind, run)),
            }
        }
        Self {
            groups,
            table: Table::default(),
        }
    }

    /// Gives true if that has taken more room.
    #[inline]
    fn access(&mut self, visit: &mut Visit<'_>) -> bool {
        let (piece, rules) = (visit.piece, &visit.shadow.rules);
        let (words, own) = (piece.run.words, Kind::new(visit.number, piece.form));
        visit.compare_lanes();
        let (mut overwrites, mut atomic) = (false, 0);
        // Whether an earlier access has any of the visitor's bytes.
        let mut meets = |kind: Kind, overlap: Words| {
            let bytes = kind.form.bytes & piece.form.bytes;
            let meets = overlap != 0 && bytes != 0;
            if meets {
                let site = rules.site(kind.site);
                overwrites |= site.has_values && bytes & !kind.lost != 0;
                atomic |= if site.atomic.is_some() { overlap } else { 0 };
            }
            meets
        };
        for group in &mut self.groups {
            let overlap = group.words() & words;
            if meets(group.kind, overlap) {
                visit.compare(group, overlap);
            }
        }
        let mut has_own_cells = false;
        self.table.retain(words, visit.shadow.layout, |kind, run| {
            if meets(kind, run.words) {
                visit.compare_cell(kind, run);
                has_own_cells |= kind == own;
            }
            true
        });
        visit.finish_comparing();
        let has_grown = overwrites && visit.site.writes && self.overwrite(visit);
        if has_own_cells {
            self.table.drop_earlier(own, words, visit);
        }
        let index = self.index_of(own);
        if let Some(index) = index {
            self.groups[index].drop_earlier(words, visit);
        }
        let has_grown = self.add((own, index), piece.run, visit.threads) | has_grown;
        visit.store(atomic);
        has_grown
    }

    #[inline]
    fn index_of(&self, kind: Kind) -> Option<usize> {
        self.groups.iter().position(|group| group.kind == kind)
    }

    /// Adds a run of a kind, whose group has that index. Gives true if that has taken more room.
    #[inline]
    fn add(
        &mut self,
        (kind, index): (Kind, Option<usize>),
        mut run: Run,
        threads: &Threads<'_>,
    ) -> bool {
        run.words = self.table.add(kind, &run, threads);
        let has_grown = match index {
            _ if run.words == 0 => false,
            Some(index) => self.groups[index].add(run, threads),
            None => {
                let count = self.groups.len();
                if count == self.groups.capacity() {
                    self.groups.reserve_exact(if count < 4 { 1 } else { count });
                }
                self.groups.push(Group::new(kind, run));
                true
            }
        };
        let takes = |layout: &Layout| has_grown && layout.takes(&run, kind.form.shift);
        if let Some(layout) = threads.shadow.layout.filter(takes) {
            self.tabulate(layout, threads);
        }
        has_grown
    }

    /// Moves the small runs to the table, if there are many and they seem to be scattered.
    fn tabulate(&mut self, layout: Layout, threads: &Threads<'_>) {
        if !self.table.can_grow() {
            return;
        }
        // `hashes` has a bit for each thread, or nearly.
        let (mut count, mut starts, mut hashes) = (0, Words::MIN, 0u64);
        for group in &self.groups {
            let shift = group.kind.form.shift;
            group.for_each(Words::MAX, |run| {
                if layout.takes(&run, shift) {
                    let word = lowest(run.words);
                    (count, starts) = (count + 1, starts | 1 << word);
                    hashes |= 1 << (run.thread_at(word, shift) % 61);
                }
            });
        }
        let places = starts.count_ones();
        if count < SCATTERED || places.min(hashes.count_ones()) < SCATTERED / 2 {
            return;
        }
        self.table.grow(((count + places / 2) / places) as usize);
        self.groups.retain_mut(|group| {
            let kind = group.kind;
            group.thin(|run| self.table.add(kind, run, threads));
            !group.is_empty()
        });
        self.groups.shrink_to_fit();
    }

    /// Marks the stores whose values the visitor is about to replace with others. Gives true if that
    /// has taken more room.
    fn overwrite(&mut self, visit: &Visit<'_>) -> bool {
        let (form, rules) = (visit.piece.form, &visit.shadow.rules);
        let mut taken = SmallVec::<[(Kind, Run); 4]>::new();
        for (bytes, words) in visit.changes().by_bytes() {
            // The visitor stands for its site's older stores that have lost just these bytes. Whatever
            // differs from one of those, and agrees with the visitor, differs from what is overwritten.
            let older = Kind::new(visit.number, form).losing(bytes);
            let loses = |kind: Kind| kind.losing(bytes) != kind && rules.site(kind.site).has_values;
            for group in &mut self.groups {
                let kind = group.kind;
                if kind == older {
                    group.drop_earlier(words, visit);
                } else if loses(kind) {
                    group.take(words, |run| taken.push((kind.losing(bytes), run)));
                }
            }
            self.table.retain(words, visit.shadow.layout, |kind, run| {
                taken.extend(loses(kind).then_some((kind.losing(bytes), *run)));
                !(loses(kind) || kind == older && visit.superseded(run) != 0)
            });
        }
        let add = |(kind, run)| self.add((kind, self.index_of(kind)), run, visit.threads);
        taken.into_iter().map(add).filter(|&grew| grew).count() > 0
    }

    fn bytes(&self) -> usize {
        let groups: usize = self.groups.iter().map(Group::extra_bytes).sum();
        self.groups.capacity() * size_of::<Group>() + groups + self.table.bytes()
    }
}
