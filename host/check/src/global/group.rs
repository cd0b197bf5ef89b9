//! One site's accesses to one line.
//!
//! Regular accesses make a few runs, and often one. Scattered ones go in tables. Where very many
//! threads share words, older runs move to a crowd, which a new access of the site need not look at.

use super::compare::Visit;
use super::crowd::Crowd;
use super::pieces::Form;
use super::run::{LINE_WORDS, Run, ThreadId, Words, elements};
use super::threads::Threads;

/// How many runs a new one is held against, to join or to replace them.
const RECENT: usize = 16;
const MAX_TABLES: usize = 3;
/// A table's cell has the time in its low bits, and the thread above.
const TIME_BITS: u32 = 24;

/// What is known of the values that a group's accesses stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Held {
    /// Nothing, or they are not stores.
    Nothing,
    /// Memory still has them.
    InMemory,
    /// Each word was given this, and has been overwritten.
    Was(u32),
}

pub(super) struct Group {
    pub site: u32,
    pub form: Form,
    pub held: Held,
    runs: Runs,
}

enum Runs {
    /// It may have no words.
    One(Run),
    Many(Box<Many>),
}

#[derive(Default)]
struct Many {
    /// Includes the words of all the rest.
    words: Words,
    recent: Vec<Run>,
    tables: Vec<Table>,
    crowd: Option<Box<Crowd>>,
}

/// One thread's access to each of some elements.
struct Table {
    words: Words,
    cells: Box<[u64]>,
}

impl Table {
    /// Its accesses to `words`.
    fn runs(&self, words: Words, shift: u8) -> impl Iterator<Item = Run> {
        elements(self.words & words, shift).map(move |(word, words)| {
            let cell = self.cells[(word >> shift) as usize];
            Run::of(cell >> TIME_BITS, words, cell as u32 % (1 << TIME_BITS))
        })
    }

    /// The index and the contents of the cell that can stand for a run, if one can.
    fn cell_of(run: &Run, shift: u8) -> Option<(usize, u64)> {
        let word = run.only_word(shift).filter(|_| run.lanes == 1)?;
        let thread: ThreadId = run.thread_at(word, shift);
        let fits = thread.leading_zeros() >= TIME_BITS && run.time >> TIME_BITS == 0;
        fits.then_some((
            (word >> shift) as usize,
            thread << TIME_BITS | u64::from(run.time),
        ))
    }

    /// Adds a run, if it has room for it.
    fn add(&mut self, run: &Run, shift: u8) -> bool {
        let Some((index, cell)) = Self::cell_of(run, shift) else {
            return false;
        };
        let element = super::run::stretch((index as u32) << shift, 1 << shift);
        let is_free = self.words & element == 0;
        if is_free {
            self.cells[index] = cell;
            self.words |= run.words;
        }
        is_free
    }
}

impl Group {
    pub fn new((site, form, held): (u32, Form, Held), run: Run) -> Self {
        Self {
            site,
            form,
            held,
            runs: Runs::One(run),
        }
    }

    /// The words that it has, and perhaps some that it has lost.
    #[inline]
    pub fn words(&self) -> Words {
        match &self.runs {
            Runs::One(run) => run.words,
            Runs::Many(many) => many.words,
        }
    }

    /// Calls `visit` with its accesses to `words`, but for those of its crowd.
    #[inline]
    pub fn for_each(&self, words: Words, mut visit: impl FnMut(Run)) {
        let runs = match &self.runs {
            Runs::One(run) => std::slice::from_ref(run),
            Runs::Many(many) => {
                for table in &many.tables {
                    table.runs(words, self.form.shift).for_each(&mut visit);
                }
                &many.recent
            }
        };
        for run in runs.iter().filter(|run| run.words & words != 0) {
            visit(run.with_words(run.words & words));
        }
    }

    /// A group like it, with no accesses.
    pub fn outline(&self) -> Self {
        Self::new((self.site, self.form, self.held), Run::of(0, 0, 0))
    }

    pub fn crowd(&mut self) -> Option<&mut Crowd> {
        match &mut self.runs {
            Runs::One(_) => None,
            Runs::Many(many) => many.crowd.as_deref_mut(),
        }
    }

    /// Drops its accesses to `words` that the visitor's can stand for, but for those of its crowd.
    #[inline]
    pub fn drop_earlier(&mut self, words: Words, visit: &Visit<'_>) {
        if self.words() & words == 0 {
            return;
        }
        let (site, shift) = (self.site, self.form.shift);
        let earlier = |run: Run| visit.superseded(site, shift, &run);
        let thin = |run: &mut Run| {
            if run.words & words != 0 {
                run.words &= !earlier(run.with_words(run.words & words));
            }
            run.words != 0
        };
        match &mut self.runs {
            Runs::One(run) => _ = thin(run),
            Runs::Many(many) if many.is_saturated(words, visit.threads.number) => {}
            Runs::Many(many) => {
                many.recent.retain_mut(thin);
                for table in &mut many.tables {
                    let dropped = table
                        .runs(words, shift)
                        .fold(0, |all, run| all | earlier(run));
                    table.words &= !dropped;
                }
            }
        }
    }

    /// Moves all its accesses to `words` into `taken`.
    pub fn take(&mut self, words: Words, taken: &mut Vec<Run>) {
        self.for_each(words, |run| taken.push(run));
        match &mut self.runs {
            Runs::One(run) => run.words &= !words,
            Runs::Many(many) => {
                many.words &= !words;
                many.recent.retain_mut(|run| {
                    run.words &= !words;
                    run.words != 0
                });
                many.tables
                    .iter_mut()
                    .for_each(|table| table.words &= !words);
                if let Some(crowd) = &mut many.crowd {
                    crowd.take(words, taken);
                }
            }
        }
    }

    #[inline]
    pub fn add(&mut self, run: Run, threads: &Threads<'_>) {
        let (shift, agent) = (self.form.shift, threads.rules().site(self.site).agent);
        match &mut self.runs {
            Runs::One(only) if only.words == 0 => *only = run,
            Runs::One(only) => {
                if !only.absorb(&run, shift) {
                    self.runs = Runs::Many(Box::new(Many {
                        words: only.words | run.words,
                        recent: vec![*only, run],
                        ..Many::default()
                    }));
                }
            }
            Runs::Many(many) => {
                let is_spare = !threads.rules().orders_clusters && many.has_two_below(&run, shift);
                if !is_spare && !many.add(run, shift) {
                    let crowd = many.crowd.get_or_insert_default();
                    crowd.add(many.recent.drain(..), (shift, agent), threads);
                    many.recent.push(run);
                }
            }
        }
    }

    pub fn extra_bytes(&self) -> usize {
        let Runs::Many(many) = &self.runs else {
            return 0;
        };
        let tables = many
            .tables
            .iter()
            .map(|table| size_of::<Table>() + size_of_val(&*table.cells));
        let crowd = many.crowd.as_ref().map_or(0, |crowd| crowd.bytes());
        size_of::<Many>()
            + many.recent.capacity() * size_of::<Run>()
            + tables.sum::<usize>()
            + crowd
    }
}

impl Many {
    fn is_saturated(&self, words: Words, cluster: u64) -> bool {
        (self.crowd.as_ref()).is_some_and(|crowd| crowd.is_saturated(words, cluster))
    }

    /// Whether the tables have two clusters below that of `run` at its only element. They stand for
    /// it, as in a crowd that is saturated.
    fn has_two_below(&self, run: &Run, shift: u8) -> bool {
        if self.tables.len() < 2 || run.only_word(shift).is_none() {
            return false;
        }
        let whole = self
            .tables
            .iter()
            .filter(|table| run.words & !table.words == 0);
        let others = whole.flat_map(|table| table.runs(run.words, shift));
        let clusters = others.map(|other| other.lowest_cluster(shift));
        let mut below = clusters.filter(|&cluster| cluster < run.lowest_cluster(shift));
        below
            .next()
            .is_some_and(|first| below.any(|other| other != first))
    }

    /// Returns false if there is no room.
    fn add(&mut self, run: Run, shift: u8) -> bool {
        if self.crowd.is_some() && self.is_saturated(run.words, run.lowest_cluster(shift)) {
            return true;
        }
        self.words |= run.words;
        if self.tables.iter_mut().any(|table| table.add(&run, shift))
            || self
                .recent
                .iter_mut()
                .rev()
                .any(|other| other.absorb(&run, shift))
        {
            return true;
        }
        if self.recent.len() == RECENT && self.tables.len() < MAX_TABLES {
            self.tabulate(shift);
        }
        let has_room = self.recent.len() < RECENT;
        self.recent.extend(has_room.then_some(run));
        has_room
    }

    /// Moves the recent runs to a new table, if they are scattered over the line.
    fn tabulate(&mut self, shift: u8) {
        let is_small = |run: &Run| run.lanes == 1 && { run.words }.count_ones() >> shift <= 2;
        let small = self.recent.iter().filter(|run| is_small(run));
        if small.fold(0, |all, run| all | run.words).count_ones() >> shift < RECENT as u32 / 2 {
            return;
        }
        let mut table = Table {
            words: 0,
            cells: vec![0; (LINE_WORDS >> shift) as usize].into(),
        };
        self.recent.retain_mut(|run| {
            if is_small(run) {
                for (_, words) in elements(run.words, shift) {
                    if table.add(&run.with_words(words), shift) {
                        run.words &= !words;
                    }
                }
            }
            run.words != 0
        });
        self.recent.shrink_to_fit();
        self.tables.reserve_exact(1);
        self.tables.push(table);
    }
}
