//! The atomic writes that a cluster's threads have read.
//!
//! A relaxed read acquires nothing else, but the writes that it observes do come before whatever
//! follows it: that is the observation order of the PTX memory model. So the thread that draws the
//! last ticket may reset the counter with a plain store.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::pieces::Row;
use super::rules::{Agent, Site};
use super::run::ThreadId;
use super::threads::Threads;
use crate::lanes;

/// How many words are kept. With more, the older ones are forgotten.
const KEPT: usize = 4096;

/// Some lanes' read of a word.
struct Reader {
    site: u32,
    warp: u32,
    lanes: u32,
    time: u32,
}

/// By the address of a word, the value that it was left with, and who has read it since. While it
/// has that value, they are taken to have observed all its atomic writes.
#[derive(Default)]
pub(super) struct Observations([FxHashMap<u64, (u32, Vec<Reader>)>; 2]);

impl Observations {
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(FxHashMap::clear);
    }

    /// Notes a read that has just been made.
    pub fn add(&mut self, row: &Row<'_>, site: &Site, time: u32) {
        if self.0[0].len() > KEPT {
            self.0.swap(0, 1);
            self.0[0].clear();
        }
        let words = lanes(row.lanes).flat_map(|lane| {
            (0..row.size.div_ceil(4)).map(move |word| (1 << lane, row.offsets[lane] / 4 + word))
        });
        for (lane, word) in words {
            let now = row.memory[word as usize].load(Relaxed);
            let (value, readers) = self.0[0].entry(row.base + 4 * u64::from(word)).or_default();
            if std::mem::replace(value, now) != now {
                readers.clear();
            }
            let is_this = |it: &Reader| (it.site, it.warp, it.time) == (row.site, row.warp, time);
            let has_read = readers
                .iter()
                .any(|it| it.warp == row.warp && it.lanes & lane != 0);
            match readers.iter_mut().find(|reader| is_this(reader)) {
                // Lanes update in turn, so only the last has seen what they all wrote.
                Some(reader) if site.writes => reader.lanes = lane,
                Some(reader) => reader.lanes |= lane,
                // A thread's earliest read is the one that most can follow.
                None if has_read => {}
                None => readers.push(Reader {
                    site: row.site,
                    warp: row.warp,
                    lanes: lane,
                    time,
                }),
            }
        }
    }

    /// Whether `thread` follows a read that has observed a write by `writer` to the word at
    /// `address`, which now has `value`.
    pub fn covers(
        &self,
        (address, value): (u64, u32),
        (site, writer): (&Site, ThreadId),
        thread: ThreadId,
        threads: &Threads<'_>,
    ) -> bool {
        let known = self.0.iter().find_map(|words| words.get(&address));
        let readers = known
            .filter(|(then, _)| *then == value)
            .map(|(_, readers)| readers);
        readers.into_iter().flatten().any(|reader| {
            lanes(reader.lanes).any(|lane| {
                let id = threads.id(32 * reader.warp + lane as u32);
                let distance = threads.distance(id, writer);
                threads.knows(thread, Agent::Thread, id, reader.time)
                    && !threads
                        .rules()
                        .site(reader.site)
                        .conflicts_with(site, distance)
            })
        })
    }

    /// A plain store has changed a word, which is no new atomic write to observe.
    pub fn stored(&mut self, address: u64, [old, new]: [u32; 2]) {
        let known = self.0.iter_mut().find_map(|words| words.get_mut(&address));
        if let Some((value, _)) = known.filter(|(value, _)| *value == old) {
            *value = new;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0[0].is_empty()
    }
}
