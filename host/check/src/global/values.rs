//! What a store writes, and what that changes in memory.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::pieces::{Form, Piece, Row, Span};
use super::run::{LINE_BYTES, Words, elements};
use crate::{LANES, lanes};

/// What a store writes.
#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    Unknown,
    OfLanes(&'a Row<'a>),
    OfSpan(&'a Span<'a>),
}

/// For each byte of a word, the words of a line in which a write may change it.
#[derive(Clone, Copy)]
pub(super) struct Changes([Words; 4]);

impl Changes {
    /// The words in which any of these bytes changes.
    pub fn of(&self, bytes: u8) -> Words {
        lanes(bytes.into()).fold(0, |all, byte| all | self.0[byte])
    }

    /// Each set of bytes that change together, with the words in which just those do.
    pub fn by_bytes(self) -> impl Iterator<Item = (u8, Words)> {
        let mut left = self.of(Form::WHOLE);
        std::iter::from_fn(move || {
            let word = (left != 0).then(|| left & left.wrapping_neg())?;
            let (mut bytes, mut words) = (0, left);
            for (byte, &changed) in self.0.iter().enumerate() {
                let is_changed = changed & word != 0;
                bytes |= u8::from(is_changed) << byte;
                words &= if is_changed { changed } else { !changed };
            }
            left ^= words;
            Some((bytes, words))
        })
    }
}

impl Values<'_> {
    /// What `piece` stores in a word of its line. Bytes that it does not store hold anything.
    pub fn at(self, piece: &Piece, word: u32) -> Option<u32> {
        let Form { bytes, shift } = piece.form;
        match self {
            Self::Unknown => None,
            Self::OfLanes(row) => {
                let lane = piece.run.thread_at(word, shift) as usize % LANES;
                let value = row.words[word as usize % (1 << shift)][lane];
                Some(value << (8 * bytes.trailing_zeros()))
            }
            Self::OfSpan(span) => {
                let start = (piece.line + 4 * word).wrapping_sub(span.offset);
                let byte = |index| span.bytes.get(start.wrapping_add(index) as usize);
                let bytes = [0, 1, 2, 3].map(|index| byte(index).copied().unwrap_or(0));
                Some(u32::from_le_bytes(bytes))
            }
        }
    }

    /// What `piece` is about to change in its line's `memory`. Unless it is told `by_byte`, a word
    /// changes as a whole.
    pub fn changes(self, piece: &Piece, memory: &[AtomicU32], by_byte: bool) -> Changes {
        let whole = match self {
            Self::Unknown if !by_byte => piece.run.words,
            Self::OfLanes(row) if !by_byte && row.size >= 4 => {
                let mut halves = [0u64; 2];
                for (index, values) in row.words.iter().enumerate() {
                    for lane in lanes(piece.lanes) {
                        let word = (row.offsets[lane] % LINE_BYTES / 4) as usize + index;
                        let differs = memory[word].load(Relaxed) != values[lane];
                        halves[word / 64] |= u64::from(differs) << (word % 64);
                    }
                }
                Words::from(halves[1]) << 64 | Words::from(halves[0])
            }
            Self::Unknown | Self::OfLanes(_) | Self::OfSpan(_) => {
                let mut changes = Changes([0; 4]);
                for (word, bit) in elements(piece.run.words, 0) {
                    let old = memory[word as usize].load(Relaxed);
                    let flipped = self.at(piece, word).map_or(u32::MAX, |new| old ^ new);
                    for byte in lanes(piece.form.bytes.into()) {
                        changes.0[byte] |= if flipped.to_le_bytes()[byte] != 0 {
                            bit
                        } else {
                            0
                        };
                    }
                }
                if by_byte {
                    return changes;
                }
                changes.of(Form::WHOLE)
            }
        };
        Changes([whole; 4])
    }

    /// The two words that it writes in turn wherever it writes, if that describes it.
    pub fn constant(self) -> Option<[u32; 2]> {
        let Self::OfLanes(row) = self else {
            return None;
        };
        let word = |index: usize, lane: usize| match (row.size, row.words[index][lane]) {
            (1, value) => (value & 0xFF) * 0x0101_0101,
            (2, value) => (value & 0xFFFF) * 0x0001_0001,
            (_, value) => value,
        };
        let (first, count) = (lanes(row.lanes).next()?, row.words.len());
        let pair = [0, 1usize.checked_rem(count)?].map(|index| word(index, first));
        let agrees = |index| lanes(row.lanes).all(|lane| word(index, lane) == pair[index % 2]);
        (0..count).all(agrees).then_some(pair)
    }

    /// Makes the writes of `piece` in its line's `memory`.
    pub fn store(self, piece: &Piece, memory: &[AtomicU32]) {
        match self {
            Self::Unknown => {}
            Self::OfLanes(row) if row.size >= 4 => {
                for (word, values) in row.words.iter().enumerate() {
                    let memory = &row.memory[word..];
                    let store = |lane: usize| {
                        memory[row.offsets[lane] as usize / 4].store(values[lane], Relaxed);
                    };
                    lanes(piece.lanes).for_each(store);
                }
            }
            Self::OfLanes(_) | Self::OfSpan(_) => {
                let bits = Form::bits(piece.form.bytes);
                for (word, _) in elements(piece.run.words, 0) {
                    let (cell, new) = (&memory[word as usize], self.at(piece, word).unwrap_or(0));
                    match bits {
                        u32::MAX => cell.store(new, Relaxed),
                        _ => _ = cell.update(Relaxed, Relaxed, |old| old & !bits | new & bits),
                    }
                }
            }
        }
    }
}
