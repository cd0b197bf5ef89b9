//! A private copy of an address space, for a run whose results nobody is to see.
//!
//! A page is copied when a kernel first touches it, so the cost follows what the kernel uses.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};

use crate::memory::{Buffer, HostWords};
use crate::random::mix;
use crate::{Memory, MemoryError};

const PAGE_BYTES: usize = 4096;
const PAGE_WORDS: usize = PAGE_BYTES / size_of::<u64>();

/// Some words of one mapping, which the system zeroes and backs only as they are used.
struct Slice {
    mapping: Arc<MmapRaw>,
    words: Range<usize>,
}

impl AsRef<[AtomicU64]> for Slice {
    fn as_ref(&self) -> &[AtomicU64] {
        let (start, len) = (self.mapping.as_ptr(), self.mapping.len() / size_of::<u64>());
        // SAFETY: the mapping is writable, aligned to a page and alive for as long as `self`. Any
        // bits are a valid `AtomicU64`, and it is reached in no other way.
        let all = unsafe { std::slice::from_raw_parts(start.cast(), len) };
        &all[self.words.clone()]
    }
}

/// Where the pages of a scratch buffer come from.
pub(crate) struct Source {
    original: HostWords,
    copy: Slice,
    /// A bit for each page that has been copied.
    present: Slice,
    /// Each page that has been copied, with a hash of what it held.
    fetched: Mutex<Vec<(usize, u64)>>,
}

impl Source {
    /// Copies the pages of these bytes, which are in bounds, unless that has been done.
    pub fn fetch(&self, offset: usize, len: usize) {
        for page in offset / PAGE_BYTES..(offset + len).div_ceil(PAGE_BYTES) {
            let (bits, bit) = (&self.present.as_ref()[page / 64], 1 << (page % 64));
            if bits.load(Acquire) & bit != 0 {
                continue;
            }
            let mut fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
            if bits.load(Acquire) & bit == 0 {
                let copy = &self.copy.as_ref()[page * PAGE_WORDS..];
                let words = self.page(page).zip(copy).map(|(word, to)| {
                    to.store(word, Relaxed);
                    word
                });
                fetched.push((page, hash(words)));
                bits.fetch_or(bit, Release);
            }
        }
    }

    fn page(&self, page: usize) -> impl Iterator<Item = u64> {
        let words = &(*self.original).as_ref()[..self.copy.words.len()];
        let words = words[page * PAGE_WORDS..].iter().take(PAGE_WORDS);
        words.map(|word| word.load(Relaxed))
    }

    fn is_stale(&self) -> bool {
        let fetched = self.fetched.lock().unwrap_or_else(PoisonError::into_inner);
        (fetched.iter()).any(|&(page, then)| hash(self.page(page)) != then)
    }
}

fn hash(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(1, |hash, word| mix(hash ^ word))
}

impl Memory {
    /// A copy for [`run`](crate::run), and for nothing else. What a kernel does to it leaves this
    /// memory, and the host's, as they are.
    pub fn scratch(&self) -> Result<Self, MemoryError> {
        let sizes = |buffer: &Buffer| {
            let words = buffer.used.load(Relaxed).div_ceil(size_of::<u64>());
            (words, words.div_ceil(64 * PAGE_WORDS))
        };
        let heap = self.heap.get();
        let all = self.buffers.iter().flatten();
        let all = all.chain(heap.map(|heap| &heap.buffer)).map(sizes);
        let bytes = all.map(|(words, bits)| words + bits).sum::<usize>() * size_of::<u64>();
        let mapping = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
        let mapping = Arc::new(MmapRaw::from(
            mapping.map_err(|_| MemoryError::Exhausted(bytes))?,
        ));
        let mut end = 0;
        let mut copy = |buffer: &Buffer| {
            let (words, bits) = sizes(buffer);
            let (start, middle) = (end, end + words);
            end = middle + bits;
            let slice = |words| Slice {
                mapping: mapping.clone(),
                words,
            };
            let source = Source {
                original: buffer.words.clone(),
                copy: slice(start..middle),
                present: slice(middle..end),
                fetched: Mutex::default(),
            };
            let words = Arc::new(slice(start..middle));
            Buffer {
                source: Some(source),
                objects: buffer.objects.clone(),
                ..Buffer::new(words, buffer.used.load(Relaxed), buffer.mapped)
            }
        };
        let mut scratch = Self::new();
        let buffers = self.buffers.iter();
        scratch.buffers = buffers.map(|slot| slot.as_ref().map(&mut copy)).collect();
        if let Some(heap) = heap {
            scratch.heap = heap.copied_to(copy(&heap.buffer)).into();
        }
        scratch.set_device_runtime(self.device_runtime().map(|runtime| runtime.for_trial()));
        scratch.is_scratch = true;
        scratch.textures = self.textures.clone();
        Ok(scratch)
    }

    /// Whether the host has changed mapped memory since this scratch copy took it. A kernel may
    /// then have seen a mixture of old and new that it never could.
    pub fn is_stale(&self) -> bool {
        let mapped = self.buffers.iter().flatten().filter(|buffer| buffer.mapped);
        mapped
            .flat_map(|buffer| &buffer.source)
            .any(Source::is_stale)
    }
}
