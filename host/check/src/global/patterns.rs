//! Lets lines share their contents, where those differ only by a shift of thread and time.
//!
//! Each block of a regular kernel leaves the same runs as the one before it. So a line with many
//! sites is packed when it has not been opened for a while, and is opened again by its next access.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::group::Kind;
use super::run::{LINE_BYTES, Run, ThreadId, lowest};
use super::shadow::lock;

/// The set and the queue are each in so many parts, so that cores seldom wait for each other.
const SHARDS: usize = 16;
/// How many large lines each part of the queue leaves open.
const OPEN_LINES: usize = 64;

/// A line's runs, with the first one's thread and time taken as 0.
type Pattern = Arc<[(Kind, Run)]>;

/// The contents of a line.
pub(super) struct Packed {
    pattern: Pattern,
    thread: ThreadId,
    time: u32,
}

impl Packed {
    /// Its runs. Those of one kind follow each other.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = (Kind, Run)> {
        self.pattern.iter().map(|&(kind, mut run)| {
            run.first = run.first.wrapping_add(self.thread);
            run.time = run.time.wrapping_add(self.time);
            (kind, run)
        })
    }
}

#[derive(Default)]
struct Known {
    patterns: FxHashSet<Pattern>,
    /// How many were left when those that no line has were last dropped.
    swept: usize,
}

/// The patterns of one launch.
#[derive(Default)]
pub(super) struct Patterns {
    known: [Mutex<Known>; SHARDS],
    /// The addresses of the large lines that are open, oldest first.
    open: [Mutex<VecDeque<u64>>; SHARDS],
}

fn shard_of(key: impl std::hash::Hash) -> usize {
    FxBuildHasher.hash_one(key) as usize % SHARDS
}

impl Patterns {
    /// Notes a large line that is open. May give another, whose turn it is to be packed.
    pub fn enqueue(&self, address: u64) -> Option<u64> {
        let mut open = lock(&self.open[shard_of(address / u64::from(LINE_BYTES))]);
        open.push_back(address);
        let is_full = open.len() > OPEN_LINES;
        open.pop_front_if(|_| is_full)
    }

    /// Packs some runs, and tells whether their pattern was known.
    pub fn pack(&self, mut runs: Vec<(Kind, Run)>) -> (Packed, bool) {
        runs.sort_unstable_by_key(|&(kind, run)| (kind, run.words, run.time, run.first));
        let (thread, time) = runs.first().map_or((0, 0), |(kind, run)| {
            (run.thread_at(lowest(run.words), kind.form.shift), run.time)
        });
        for (_, run) in &mut runs {
            run.first = run.first.wrapping_sub(thread);
            run.time = run.time.wrapping_sub(time);
        }
        let mut known = lock(&self.known[shard_of((runs.len(), runs.last()))]);
        let found = known.patterns.get(&runs[..]).cloned();
        let was_known = found.is_some();
        let pattern = found.unwrap_or_else(|| known.add(runs.into()));
        let packed = Packed {
            pattern,
            thread,
            time,
        };
        (packed, was_known)
    }

    pub fn bytes(&self) -> usize {
        let bytes = |known: &Mutex<Known>| {
            let patterns = &lock(known).patterns;
            let runs: usize = patterns.iter().map(|it| size_of_val(&**it)).sum();
            runs + patterns.capacity() * size_of::<Pattern>()
        };
        self.known.iter().map(bytes).sum()
    }
}

impl Known {
    fn add(&mut self, pattern: Pattern) -> Pattern {
        if self.patterns.len() > 2 * self.swept + OPEN_LINES {
            self.patterns.retain(|it| Arc::strong_count(it) > 1);
            self.swept = self.patterns.len();
        }
        self.patterns.insert(pattern.clone());
        pattern
    }
}
