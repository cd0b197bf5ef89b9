//! Which bytes of an allocation, or of a cluster's shared memory, are undefined.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use crate::lanes::{self, ALL, Row, low_bits};

/// A bit for each byte. Bytes beyond its end count as defined.
#[derive(Default)]
pub struct Bitmap {
    /// A bit is set where a byte differs from its first state, so memory that nothing touches
    /// costs no pages.
    words: Box<[AtomicU64]>,
    /// All ones if the bytes are undefined at first, and otherwise zero.
    first_state: u64,
    len: usize,
    /// The words before this one have no undefined byte.
    defined_words: AtomicUsize,
    /// Whether only one host thread uses it, so that an update need not be indivisible.
    is_private: bool,
    /// Whether the host can write the memory and not say so. No byte then becomes undefined again.
    pub is_exposed: AtomicBool,
    /// In pitched memory, the bytes of a row that are in use, and the bytes from row to row.
    pub rows: Option<(usize, usize)>,
}

impl Bitmap {
    /// `None` if the host has too little memory.
    pub fn new(len: usize, is_undefined: bool) -> Option<Self> {
        let words = bytemuck::allocation::try_zeroed_slice_box(len.div_ceil(64)).ok()?;
        let bitmap = Self {
            defined_words: (if is_undefined { 0 } else { words.len() }).into(),
            words,
            first_state: if is_undefined { u64::MAX } else { 0 },
            len,
            ..Self::default()
        };
        bitmap.define(len..len.next_multiple_of(64));
        Some(bitmap)
    }

    /// Becomes `len` undefined bytes that only one host thread uses.
    pub fn renew(&mut self, len: usize) {
        if self.len == len {
            (self.words.iter_mut()).for_each(|word| *word.get_mut() = 0);
        } else {
            self.words = (0..len.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        }
        (self.first_state, self.len, self.is_private) = (u64::MAX, len, true);
        *self.defined_words.get_mut() = 0;
        self.define(len..len.next_multiple_of(64));
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// If so, no access needs to look further.
    #[inline(always)]
    pub fn is_all_defined(&self) -> bool {
        self.defined_words.load(Relaxed) == self.words.len()
    }

    /// Lets [`Bitmap::is_all_defined`] learn of what has been written. No other thread may be
    /// making bytes undefined meanwhile.
    #[inline(always)]
    pub fn catch_up(&self) {
        let known = self.defined_words.load(Relaxed);
        let rest = (known..self.words.len()).take_while(|&index| self.word(index) == 0);
        self.defined_words.store(known + rest.count(), Relaxed);
    }

    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        (self.words.get(index)).map_or(0, |word| word.load(Relaxed) ^ self.first_state)
    }

    /// Of each 64 that have any among `bytes` in this state, the range from the first to the last.
    #[inline]
    pub fn positions(
        &self,
        bytes: Range<usize>,
        is_undefined: bool,
    ) -> impl DoubleEndedIterator<Item = Range<usize>> {
        words_of(bytes).filter_map(move |(index, mask)| {
            let bits = mask
                & if is_undefined {
                    self.word(index)
                } else {
                    !self.word(index)
                };
            let (first, last) = (bits.trailing_zeros(), bits.checked_ilog2()?);
            Some(index * 64 + first as usize..index * 64 + last as usize + 1)
        })
    }

    /// A bit for each of `len` bytes, which must not cross a multiple of 64.
    #[inline(always)]
    pub fn get(&self, offset: usize, len: u32) -> u64 {
        self.word(offset / 64) >> (offset % 64) & low_bits(len)
    }

    #[inline(always)]
    pub fn any(&self, bytes: Range<usize>) -> bool {
        words_of(bytes).any(|(index, mask)| self.word(index) & mask != 0)
    }

    /// Those of `lanes` whose `size` aligned bytes, at `start` plus their offset, are not all defined.
    #[inline(always)]
    pub fn undefined_lanes(&self, start: usize, offsets: &Row, lanes: u32, size: u32) -> u32 {
        let (lowest, highest) = extremes(offsets, lanes);
        let near = start + lowest as usize..start + highest as usize + size as usize;
        if lanes == 0 || near.len() <= NEAR && !self.any(near) {
            return 0;
        }
        let mut found = 0;
        lanes::for_each(lanes, |lane| {
            found |= u32::from(self.get(start + offsets[lane] as usize, size) != 0) << lane;
        });
        found
    }

    /// Defines the `size` aligned bytes of each of `lanes`.
    #[inline(always)]
    pub fn define_lanes(&self, start: usize, offsets: &Row, lanes: u32, size: u32) {
        if lanes == ALL && offsets.is_progression(offsets[0], size) {
            let first = start + offsets[0] as usize;
            return self.define(first..first + 32 * size as usize);
        }
        let (mut index, mut mask) = (0, 0);
        for lane in lanes::each(self.undefined_lanes(start, offsets, lanes, size)) {
            let offset = start + offsets[lane] as usize;
            if offset / 64 != index {
                self.change(index, std::mem::take(&mut mask), 0);
                index = offset / 64;
            }
            mask |= low_bits(size) << (offset % 64);
        }
        self.change(index, mask, 0);
        fence(Release);
    }

    /// A thread that sees the data which is written after this also sees that it is defined.
    #[inline(always)]
    pub fn define(&self, bytes: Range<usize>) {
        words_of(bytes).for_each(|(index, mask)| self.change(index, mask, 0));
        fence(Release);
    }

    pub fn undefine(&self, bytes: Range<usize>) {
        if bytes.is_empty() || self.is_exposed.load(Relaxed) {
            return;
        } else if self.defined_words.load(Relaxed) > bytes.start / 64 {
            self.defined_words.fetch_min(bytes.start / 64, Relaxed);
        }
        words_of(bytes).for_each(|(index, mask)| self.change(index, mask, mask));
    }

    /// The undefined bytes among `bytes`, as ranges in ascending order.
    pub fn undefined_runs(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, mask) in words_of(bytes) {
            let mut bits = self.word(index) & mask;
            while bits != 0 {
                let skipped = bits.trailing_zeros();
                let count = (bits >> skipped).trailing_ones();
                bits &= !low_bits(skipped + count);
                let start = index * 64 + skipped as usize;
                match runs.last_mut() {
                    Some(last) if last.end == start => last.end += count as usize,
                    _ => runs.push(start..start + count as usize),
                }
            }
        }
        runs
    }

    /// Gives the bits of `mask` in one word the values that they have in `undefined`.
    #[inline(always)]
    fn change(&self, index: usize, mask: u64, undefined: u64) {
        let Some(word) = self.words.get(index) else {
            return;
        };
        let changed = |old: u64| old & !mask | (undefined ^ self.first_state) & mask;
        let old = word.load(Relaxed);
        if changed(old) == old {
        } else if self.is_private || mask == u64::MAX {
            word.store(changed(old), Relaxed);
        } else {
            word.update(Relaxed, Relaxed, changed);
        }
    }
}

/// If a warp's accesses lie within so many bytes, testing all of those beats testing each lane's.
const NEAR: usize = 1024;

/// The least and the greatest offset of `lanes`.
#[inline(always)]
fn extremes(offsets: &Row, lanes: u32) -> (u32, u32) {
    let mut active = Row::splat(offsets[lanes::first(lanes)]);
    active.assign(lanes, offsets);
    (active.0.iter()).fold((u32::MAX, 0), |(low, high), &n| (low.min(n), high.max(n)))
}

/// The index of each word that has bits for these bytes, and those bits.
#[inline(always)]
fn words_of(Range { start, end }: Range<usize>) -> impl DoubleEndedIterator<Item = (usize, u64)> {
    (start / 64..end.div_ceil(64)).map(move |index| {
        let below = |offset: usize| low_bits(offset.saturating_sub(index * 64).min(64) as u32);
        (index, below(end) & !below(start))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LEN: usize = 3000;

    proptest! {
        #[test]
        fn it_agrees_with_a_flag_for_each_byte(
            is_undefined: bool,
            edits in prop::collection::vec((0..LEN, 0..700_usize, 0..3, any::<u32>()), 0..12),
            size in (0..4_u32).prop_map(|shift| 1_u32 << shift),
            stride in 0..12_u32,
        ) {
            let (bitmap, mut plain) = (Bitmap::new(LEN, is_undefined).unwrap(), [is_undefined; LEN]);
            let offsets = Row::from_fn(|lane| lane as u32 * stride * size);
            let bytes_of = |lane: usize| offsets[lane] as usize..(offsets[lane] + size) as usize;
            for (start, len, action, lanes) in edits {
                let (bytes, lanes) = (start..LEN.min(start + len), if len < 300 { ALL } else { lanes });
                match action {
                    0 => bitmap.define(bytes.clone()),
                    1 => bitmap.undefine(bytes.clone()),
                    _ => bitmap.define_lanes(0, &offsets, lanes, size),
                }
                match action {
                    0 | 1 => plain[bytes].fill(action == 1),
                    _ => lanes::each(lanes).for_each(|lane| plain[bytes_of(lane)].fill(false)),
                }
                bitmap.catch_up();
                prop_assert_eq!(bitmap.is_all_defined(), !plain.contains(&true));
                let listed = Vec::from_iter(bitmap.undefined_runs(0..LEN).into_iter().flatten());
                prop_assert_eq!(listed, Vec::from_iter((0..LEN).filter(|&at| plain[at])));
                let expected = lanes::mask_where(|lane| plain[bytes_of(lane)].contains(&true));
                prop_assert_eq!(bitmap.undefined_lanes(0, &offsets, lanes, size), expected & lanes);
            }
        }
    }
}
