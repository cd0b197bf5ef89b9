//! Cuts an access into pieces that each lie in one line, and have the form of a [`Run`].

use std::ops::Range;
use std::sync::atomic::AtomicU32;

use super::rules::Site;
use super::run::{LINE_BYTES, LINE_WORDS, Run, ThreadId, Words, stretch};
use crate::{LANES, lanes};

/// One warp's execution of a load, a store or an atomic. Each lane's bytes are aligned and in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Its index in [`Rules::sites`](super::Rules::sites).
    pub site: u32,
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The lanes that take part: at least one.
    pub lanes: u32,
    /// The address that the offsets count from: a multiple of 4 GiB.
    pub base: u64,
    /// Each lane's offset.
    pub offsets: &'a [u32; LANES],
    /// Bytes for each lane: a power of two, up to 32.
    pub size: u32,
    /// If the site has values, `words[w][lane]`. A value narrower than a word is in the low bits.
    pub words: &'a [&'a [u32; LANES]],
    /// The memory from `base` on.
    pub memory: &'a [AtomicU32],
}

/// One thread's access to consecutive bytes, which are in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    /// See [`Row::site`].
    pub site: u32,
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The thread's lane.
    pub lane: u32,
    /// See [`Row::base`].
    pub base: u64,
    /// Where the bytes start.
    pub offset: u32,
    /// How many there are: at least one.
    pub len: u32,
    /// If the site has values, those bytes.
    pub bytes: &'a [u8],
    /// The memory from `base` on.
    pub memory: &'a [AtomicU32],
}

/// Which bytes of its words a site accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Form {
    /// The bytes of each word, one bit each.
    pub bytes: u8,
    /// An element, which is what one thread accesses, has `1 << shift` words.
    pub shift: u8,
}

impl Form {
    /// All the bytes of a word.
    pub const WHOLE: u8 = 0xF;

    /// The bits of a word that are in `bytes`.
    pub fn bits(bytes: u8) -> u32 {
        ((u32::from(bytes) * 0x0020_4081) & 0x0101_0101) * 0xFF
    }
}

/// A part of one access. Its threads are all in one warp.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    /// The offset of its line.
    pub line: u32,
    pub form: Form,
    pub run: Run,
    /// The lanes that have a part in it.
    pub lanes: u32,
}

impl Row<'_> {
    /// Calls `visit` with each piece. `first` is the warp's first thread.
    #[inline]
    pub(super) fn pieces(
        &self,
        site: &Site,
        first: ThreadId,
        time: u32,
        mut visit: impl FnMut(&Piece),
    ) {
        let (low, count) = (self.lanes.trailing_zeros(), self.lanes.count_ones());
        let origin = self.offsets[low as usize].wrapping_sub(low * self.size);
        let is_in_step =
            |lane: u32| self.offsets[lane as usize] == origin.wrapping_add(lane * self.size);
        let is_dense = self.lanes >> low == u32::MAX >> (32 - count) && self.size >= 4;
        if is_dense && (low..low + count).fold(true, |all, lane| all & is_in_step(lane)) {
            return self.consecutive(low..low + count, first, time, visit);
        }
        if self.size >= 4 {
            return self.scattered(self.lanes, site, (first, time), &mut visit);
        }
        // Lanes at the same place in their words go together.
        let mut by_byte = [0; 4];
        lanes(self.lanes).for_each(|lane| by_byte[self.offsets[lane] as usize % 4] |= 1 << lane);
        for lanes in by_byte {
            self.scattered(lanes, site, (first, time), &mut visit);
        }
    }

    fn form(&self, offset: u32) -> Form {
        Form {
            bytes: ((1 << self.size.min(4)) - 1) << (offset % 4),
            shift: self.size.max(4).ilog2() as u8 - 2,
        }
    }

    /// The pieces of lanes whose elements follow each other.
    #[inline]
    fn consecutive(
        &self,
        mut lanes: Range<u32>,
        first: ThreadId,
        time: u32,
        mut visit: impl FnMut(&Piece),
    ) {
        let form = self.form(0);
        while !lanes.is_empty() {
            let offset = self.offsets[lanes.start as usize];
            let word = offset % LINE_BYTES / 4;
            let count = (lanes.end - lanes.start).min((LINE_WORDS - word) >> form.shift);
            let thread = first + u64::from(lanes.start);
            visit(&Piece {
                line: offset - offset % LINE_BYTES,
                form,
                run: Run {
                    words: stretch(word, count << form.shift),
                    first: thread.wrapping_sub((word >> form.shift).into()),
                    step: 1,
                    lanes: 1,
                    time,
                    pitch: 1,
                },
                lanes: u32::MAX >> (32 - count) << lanes.start,
            });
            lanes.start += count;
        }
    }

    /// The pieces of any lanes of one form.
    fn scattered(
        &self,
        mut left: u32,
        site: &Site,
        (first, time): (ThreadId, u32),
        visit: &mut impl FnMut(&Piece),
    ) {
        while left != 0 {
            let mut piece = self.element(left, site, (first, time));
            left &= !piece.lanes;
            let line = piece.line;
            let is_in_line = |lane: usize| self.offsets[lane].wrapping_sub(line) < LINE_BYTES;
            while lanes(left).next().is_some_and(is_in_line) {
                let next = self.element(left, site, (first, time));
                if piece.run.words & next.run.words != 0
                    || !piece.run.absorb(&next.run, piece.form.shift)
                {
                    break;
                }
                piece.lanes |= next.lanes;
                left &= !next.lanes;
                if piece.lanes.count_ones() == 2 {
                    let (lanes, words) = self.continuation(piece.lanes, left, piece.form.shift);
                    piece.lanes |= lanes;
                    piece.run.words |= words;
                    left &= !lanes;
                }
            }
            visit(&piece);
        }
    }

    /// The piece of the first of these lanes, and of those after it that share its element.
    #[inline(always)]
    fn element(&self, left: u32, site: &Site, (first, time): (ThreadId, u32)) -> Piece {
        let lane = left.trailing_zeros() as usize % LANES;
        let offset = self.offsets[lane];
        let joins = |&other: &usize| {
            let agrees = |words: &&[u32; LANES]| words[other] == words[lane];
            // Lanes that share an element are not held against each other's values.
            self.offsets[other] == offset && (!site.has_values || self.words.iter().all(agrees))
        };
        let others = lanes(left & (left - 1)).take_while(joins);
        let together = others.fold(1 << lane, |mask, lane| mask | 1 << lane);
        let form = self.form(offset);
        let words = stretch(offset % LINE_BYTES / 4, 1 << form.shift);
        Piece {
            line: offset - offset % LINE_BYTES,
            form,
            run: Run {
                lanes: together >> lane,
                ..Run::of(first + lane as u64, words, time)
            },
            lanes: together,
        }
    }

    /// The first lanes of `left` that go on in the steps of a `pair`, within its line, and their words.
    #[inline]
    fn continuation(&self, pair: u32, left: u32, shift: u8) -> (u32, Words) {
        let [before, mut last] = [pair.trailing_zeros(), pair.ilog2()].map(|lane| lane as usize);
        let (gap, line) = (last - before, self.offsets[last] / LINE_BYTES);
        let stride = self.offsets[last].wrapping_sub(self.offsets[before]);
        let (mut taken, mut starts) = (0, [0u64; 2]);
        for lane in lanes(left) {
            let offset = self.offsets[last].wrapping_add(stride);
            if lane != last + gap || self.offsets[lane] != offset || offset / LINE_BYTES != line {
                break;
            }
            let word = offset % LINE_BYTES / 4;
            starts[word as usize / 64] |= 1 << (word % 64);
            (taken, last) = (taken | 1 << lane, lane);
        }
        let starts = Words::from(starts[1]) << 64 | Words::from(starts[0]);
        (taken, starts * stretch(0, 1 << shift))
    }
}

impl Span<'_> {
    /// Calls `visit` with each piece.
    pub(super) fn pieces(&self, thread: ThreadId, time: u32, mut visit: impl FnMut(&Piece)) {
        let (mut at, end) = (
            u64::from(self.offset),
            u64::from(self.offset) + u64::from(self.len),
        );
        while at < end {
            let (byte, word) = (at as u32 % 4, at as u32 % LINE_BYTES / 4);
            let left = (end - at) as u32;
            let (count, bytes) = match (byte, left / 4) {
                (0, whole @ 1..) => (whole.min(LINE_WORDS - word), 4),
                _ => (1, left.min(4 - byte)),
            };
            visit(&Piece {
                line: at as u32 - at as u32 % LINE_BYTES,
                form: Form {
                    bytes: ((1 << bytes) - 1) << byte,
                    shift: 0,
                },
                run: Run::of(thread, stretch(word, count), time),
                lanes: 1 << self.lane,
            });
            at += u64::from(count * bytes);
        }
    }
}

/// The address of each line that a range touches, with the words that it touches there.
pub(super) fn lines_of(range: Range<u64>) -> impl Iterator<Item = (u64, Words)> {
    let size = u64::from(LINE_BYTES);
    let first = if range.is_empty() {
        range.end
    } else {
        range.start - range.start % size
    };
    (first..range.end).step_by(size as usize).map(move |line| {
        let start = range.start.saturating_sub(line) / 4;
        let end = (range.end - line).min(size).div_ceil(4);
        (line, stretch(start as u32, (end - start) as u32))
    })
}
