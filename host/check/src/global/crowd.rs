//! The older accesses of a site whose words very many threads share.
//!
//! They are thinned out each time that they have doubled, so adding one takes constant time.

use rustc_hash::FxHashMap;

use super::grid_clock::GridClock;
use super::rules::Agent;
use super::run::{LINE_WORDS, Run, Words, cluster_of, elements, thread_of};
use super::threads::Threads;

#[derive(Default)]
pub(super) struct Crowd {
    /// Oldest first.
    runs: Vec<Run>,
    /// Includes their words.
    pub words: Words,
    /// How many there were when they were last thinned out.
    thinned: usize,
    /// Words that two clusters have accessed, neither of them above `highest`, in a launch where
    /// nothing orders clusters. Whatever would race with a third races with one of those two.
    saturated: Words,
    highest: u64,
    /// A clock that covers so many of the runs. Whoever knows as much need not look at them.
    covered: (GridClock, usize),
}

impl Crowd {
    /// Whether accesses to `words` by this cluster need not be kept.
    pub fn is_saturated(&self, words: Words, cluster: u64) -> bool {
        words & !self.saturated == 0 && cluster > self.highest
    }

    /// The runs that a thread which knows `known` may not follow.
    pub fn beyond(
        &mut self,
        known: &GridClock,
        form: (u8, Agent),
        threads: &Threads<'_>,
    ) -> &[Run] {
        if known.is_empty() {
            return &self.runs;
        }
        let (shift, agent) = form;
        let start = if known.covers(&self.covered.0) {
            self.covered.1
        } else {
            0
        };
        let is_known = |run: &&Run| {
            elements(run.words, shift).all(|(word, _)| {
                let id = run.thread_at(word, shift);
                let (entry, lane) = (threads.entry(agent as usize, thread_of(id) / 32), id % 32);
                let clock = known.get(threads.shadow.height, cluster_of(id));
                clock.is_some_and(|clock| clock.knows(entry, run.lanes << lane, run.time))
            })
        };
        let end = start + self.runs[start..].iter().take_while(is_known).count();
        if end > self.covered.1 {
            self.covered = (known.clone(), end);
        }
        &self.runs[end..]
    }

    pub fn take(&mut self, words: Words, taken: impl FnMut(Run)) {
        if self.words & words == 0 {
            return;
        }
        let overlapping = self.runs.iter().filter(|run| run.words & words != 0);
        (overlapping.map(|run| run.with_words(run.words & words))).for_each(taken);
        self.retain(|run| run.words & !words);
        self.saturated &= !words;
        self.thinned = self.thinned.min(self.runs.len());
    }

    /// Leaves each run the words that `kept` gives for it.
    fn retain(&mut self, mut kept: impl FnMut(&Run) -> Words) {
        self.runs.retain_mut(|run| {
            run.words = kept(run);
            run.words != 0
        });
        self.words = self.runs.iter().fold(0, |all, run| all | run.words);
        self.covered = Default::default();
    }

    pub fn add(
        &mut self,
        runs: impl Iterator<Item = Run>,
        form: (u8, Agent),
        threads: &Threads<'_>,
    ) {
        self.runs
            .extend(runs.inspect(|run| self.words |= run.words));
        if self.runs.len() < 2 * self.thinned {
            return;
        }
        let (shift, agent) = form;
        self.drop_repeats();
        if agent == Agent::Thread && !threads.common.is_empty() {
            self.drop_earlier_epochs(shift, threads);
        }
        if !threads.rules().orders_clusters {
            self.keep_two_clusters(shift);
        }
        self.runs.shrink_to_fit();
        self.thinned = self.runs.len();
    }

    /// A thread's latest access to a word stands for its earlier ones.
    fn drop_repeats(&mut self) {
        let mut order = Vec::from_iter(0..self.runs.len());
        order.sort_by_key(|&index| std::cmp::Reverse((self.runs[index].time, index)));
        // For each pattern, the words that later runs have, and the oldest of those runs.
        let mut seen: FxHashMap<_, (Words, usize)> = FxHashMap::default();
        for index in order {
            let run = self.runs[index];
            let (later, last) = seen.entry(run.pattern()).or_insert((0, index));
            self.runs[index].words = 0;
            if self.runs[*last].time != run.time {
                *last = index;
            }
            self.runs[*last].words |= run.words & !*later;
            *later |= run.words;
        }
        self.retain(|run| run.words);
    }

    /// The cluster's accesses since its latest barrier stand for its earlier ones.
    fn drop_earlier_epochs(&mut self, shift: u8, threads: &Threads<'_>) {
        let own_words = |run: &Run, wanted: bool| {
            let is_wanted = |&(word, _): &(u32, Words)| {
                let id = run.thread_at(word, shift);
                let (warp, lanes) = (thread_of(id) as usize / 32, run.lanes << (id % 32));
                cluster_of(id) == threads.number
                    && match wanted {
                        true => threads.common.knows(warp, lanes, run.time),
                        false => run.time >= threads.epoch,
                    }
            };
            elements(run.words, shift)
                .filter(is_wanted)
                .fold(0, |all, (_, words)| all | words)
        };
        let fresh = self
            .runs
            .iter()
            .fold(0, |all, run| all | own_words(run, false));
        self.retain(|run| run.words & !own_words(&run.with_words(run.words & fresh), true));
    }

    /// Keeps the accesses of each word's two lowest clusters.
    fn keep_two_clusters(&mut self, shift: u8) {
        let mut lowest = [[u64::MAX; 2]; LINE_WORDS as usize];
        for run in &self.runs {
            for (word, _) in elements(run.words, 0) {
                let cluster = cluster_of(run.thread_at(word, shift));
                let [first, second] = &mut lowest[word as usize];
                if cluster != *first {
                    (*first, *second) = (cluster.min(*first), cluster.max(*first).min(*second));
                }
            }
        }
        self.retain(|run| {
            let is_kept = |&(word, _): &(u32, Words)| {
                cluster_of(run.thread_at(word, shift)) <= lowest[word as usize][1]
            };
            elements(run.words, 0)
                .filter(is_kept)
                .fold(0, |all, (_, words)| all | words)
        });
        (self.saturated, self.highest) = (0, 0);
        for (word, &[_, second]) in lowest.iter().enumerate() {
            if second != u64::MAX {
                self.saturated |= 1 << word;
                self.highest = self.highest.max(second);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.runs.capacity() * size_of::<Run>()
    }
}
