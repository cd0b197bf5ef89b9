//! One site's accesses to one line.
//!
//! Regular accesses make a few runs, and often one. Where very many threads share words, older runs
//! move to a crowd, which a new access of the site need not look at.

use super::compare::Visit;
use super::crowd::Crowd;
use super::pieces::Form;
use super::run::{Run, Words};
use super::threads::Threads;

/// How many runs a new one is held against, to join or to replace them.
const RECENT: usize = 16;

/// What the accesses of a group have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Kind {
    pub site: u32,
    pub form: Form,
    /// If they have values, the bytes of each word that have changed since. Memory has the rest.
    pub lost: u8,
}

impl Kind {
    pub fn new(site: u32, form: Form) -> Self {
        Self {
            site,
            form,
            lost: 0,
        }
    }

    /// The same, once these bytes have changed.
    pub fn losing(self, bytes: u8) -> Self {
        Self {
            lost: self.lost | bytes & self.form.bytes,
            ..self
        }
    }
}

pub(super) struct Group {
    pub kind: Kind,
    runs: Runs,
}

enum Runs {
    /// It may have no words.
    One(Run),
    Many(Bounds, Box<Many>),
}

/// What can be told of many runs without a look at them.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Bounds {
    /// Includes their words.
    words: Words,
    /// The cluster that made them all, or [`SEVERAL`].
    cluster: u64,
    /// None is later than this.
    time: u32,
}

const SEVERAL: u64 = u64::MAX;

impl Bounds {
    fn of(run: &Run, shift: u8) -> Self {
        Self {
            words: run.words,
            cluster: run.only_cluster(shift).unwrap_or(SEVERAL),
            time: run.time,
        }
    }

    #[inline]
    fn include(&mut self, run: &Run, shift: u8) {
        self.words |= run.words;
        self.time = self.time.max(run.time);
        if self.cluster != SEVERAL && run.only_cluster(shift) != Some(self.cluster) {
            self.cluster = SEVERAL;
        }
    }
}

struct Many {
    recent: Vec<Run>,
    crowd: Option<Box<Crowd>>,
}

impl Group {
    pub fn new(kind: Kind, run: Run) -> Self {
        Self {
            kind,
            runs: Runs::One(run),
        }
    }

    /// The words that it has, and perhaps some that it has lost.
    #[inline]
    pub fn words(&self) -> Words {
        match &self.runs {
            Runs::One(run) => run.words,
            Runs::Many(bounds, _) => bounds.words,
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.runs {
            Runs::One(run) => run.words == 0,
            Runs::Many(_, many) => many.recent.is_empty() && many.crowd.is_none(),
        }
    }

    /// Whether its accesses were all made by this cluster, and before `time`. If not, they still may be.
    #[inline]
    pub fn is_before(&self, cluster: u64, time: u32) -> bool {
        match &self.runs {
            Runs::One(run) => {
                run.time < time && run.only_cluster(self.kind.form.shift) == Some(cluster)
            }
            Runs::Many(bounds, _) => bounds.time < time && bounds.cluster == cluster,
        }
    }

    /// Calls `visit` with its accesses to `words`, but for those of its crowd.
    #[inline]
    pub fn for_each(&self, words: Words, mut visit: impl FnMut(Run)) {
        let runs = match &self.runs {
            Runs::One(run) => std::slice::from_ref(run),
            Runs::Many(_, many) => &many.recent,
        };
        for run in runs.iter().filter(|run| run.words & words != 0) {
            visit(run.with_words(run.words & words));
        }
    }

    pub fn crowd(&mut self) -> Option<&mut Crowd> {
        match &mut self.runs {
            Runs::One(_) => None,
            Runs::Many(_, many) => many.crowd.as_deref_mut(),
        }
    }

    /// Leaves each run the words that `kept` gives for it, but for those of its crowd.
    #[inline]
    pub fn thin(&mut self, mut kept: impl FnMut(&Run) -> Words) {
        match &mut self.runs {
            Runs::One(run) if run.words == 0 => {}
            Runs::One(run) => run.words = kept(run),
            Runs::Many(_, many) => many.recent.retain_mut(|run| {
                run.words = kept(run);
                run.words != 0
            }),
        }
    }

    /// Drops its accesses to `words` that the visitor's can stand for, but for those of its crowd.
    #[inline]
    pub fn drop_earlier(&mut self, words: Words, visit: &Visit<'_>) {
        let is_saturated = |crowd: &mut Crowd| crowd.is_saturated(words, visit.threads.number);
        if self.words() & words == 0 || self.crowd().is_some_and(is_saturated) {
            return;
        }
        self.thin(|run| match run.words & words {
            0 => run.words,
            shared => run.words & !visit.superseded(&run.with_words(shared)),
        });
    }

    /// Gives up all its accesses to `words`.
    #[inline]
    pub fn take(&mut self, words: Words, mut taken: impl FnMut(Run)) {
        if self.words() & words == 0 {
            return;
        }
        self.for_each(words, &mut taken);
        self.thin(|run| run.words & !words);
        if let Runs::Many(bounds, many) = &mut self.runs {
            bounds.words &= !words;
            if let Some(crowd) = &mut many.crowd {
                crowd.take(words, taken);
            }
        }
    }

    /// Gives true if that has taken more room.
    #[inline]
    pub fn add(&mut self, run: Run, threads: &Threads<'_>) -> bool {
        let shift = self.kind.form.shift;
        match &mut self.runs {
            Runs::One(only) if only.words == 0 => *only = run,
            Runs::One(only) => {
                if !only.absorb(&run, shift) {
                    let mut bounds = Bounds::of(only, shift);
                    bounds.include(&run, shift);
                    let (recent, crowd) = (vec![*only, run], None);
                    self.runs = Runs::Many(bounds, Box::new(Many { recent, crowd }));
                    return true;
                }
            }
            Runs::Many(bounds, many) => {
                let Many { recent, crowd } = &mut **many;
                let is_spare = |it: &Crowd| it.is_saturated(run.words, run.lowest_cluster(shift));
                if crowd.as_deref().is_some_and(is_spare) {
                    return false;
                }
                bounds.include(&run, shift);
                let is_new = !(recent.iter_mut().rev()).any(|other| other.absorb(&run, shift));
                if is_new && recent.len() == RECENT {
                    let form = (shift, threads.rules().site(self.kind.site).agent);
                    (crowd.get_or_insert_default()).add(recent.drain(..), form, threads);
                }
                recent.extend(is_new.then_some(run));
                match (&recent[..], crowd) {
                    (&[only], None) => self.runs = Runs::One(only),
                    _ => return is_new,
                }
            }
        }
        false
    }

    pub fn extra_bytes(&self) -> usize {
        let Runs::Many(_, many) = &self.runs else {
            return 0;
        };
        let crowd = many.crowd.as_ref().map_or(0, |crowd| crowd.bytes());
        size_of::<Many>() + many.recent.capacity() * size_of::<Run>() + crowd
    }
}
