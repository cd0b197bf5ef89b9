//! Keeps what memory held before some work wrote over an earlier write, to tell whether the two
//! have stored the same values.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_streams::{CHUNK, Clock, Mask};

use super::STATE;

/// The most chunks that one piece of work keeps for writes that it is ordered after. Those matter
/// only to a third write, as when a loop sets a flag that another stream sets too.
const MOST_ORDERED: usize = 16;

/// Those of one piece of work.
#[derive(Default)]
pub struct Snapshots {
    /// What it comes after.
    start: Clock,
    /// By the numbers of their chunks.
    taken: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl Snapshots {
    pub fn new(start: &Clock) -> Self {
        Self {
            start: start.clone(),
            ..Self::default()
        }
    }

    /// The work is about to write to these chunks.
    pub fn take(&self, chunks: Range<u64>, memory: &Memory) {
        let (mut taken, mut wanted) = (lock(&self.taken), Vec::new());
        let mut room = MOST_ORDERED.saturating_sub(taken.len());
        let addresses = chunks.start * CHUNK..chunks.end * CHUNK;
        lock(&STATE).history.visit(addresses, |earlier, chunks, _| {
            if earlier.writes && !self.start.knows(earlier.epoch) {
                wanted.push(chunks);
            } else if earlier.writes && (chunks.end - chunks.start) as usize <= room {
                room -= (chunks.end - chunks.start) as usize;
                wanted.push(chunks);
            }
        });
        for chunk in wanted.into_iter().flatten() {
            taken.entry(chunk).or_insert_with(|| read(chunk, memory));
        }
    }

    /// Tells, once the work has run, whether some bytes of a chunk are known to be as they were.
    pub fn comparison(&self, memory: &Memory, is_whole: bool) -> impl Fn(u64, &Mask) -> bool {
        let mut taken = std::mem::take(&mut *lock(&self.taken));
        taken.retain(|_, _| is_whole);
        move |chunk, mask| {
            taken.get(&chunk).is_some_and(|before| {
                let now = read(chunk, memory);
                let mut pairs = std::iter::zip(before, &now).enumerate();
                *before == now || pairs.all(|(byte, (old, new))| old == new || !mask.has(byte))
            })
        }
    }
}

/// As much of a chunk as lies in its allocation.
pub fn read(chunk: u64, memory: &Memory) -> Vec<u8> {
    let mut bytes = vec![0; CHUNK as usize];
    let (mut readable, mut step) = (0, bytes.len());
    while step > 0 && readable < bytes.len() {
        let next = &mut bytes[readable..readable + step];
        if memory.read(chunk * CHUNK + readable as u64, next).is_ok() {
            readable += step;
        }
        step /= 2;
    }
    bytes.truncate(readable);
    bytes
}
