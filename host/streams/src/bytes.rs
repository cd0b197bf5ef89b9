//! Sets of addresses: runs of whole chunks, and a bit for each byte of the other chunks.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// The bytes in a chunk. Chunks are numbered by their address divided by this.
pub const CHUNK: u64 = 1024;
const WORDS: usize = CHUNK as usize / 64;

/// Some of the bytes of one chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask([u64; WORDS]);

impl Mask {
    const EMPTY: Self = Self([0; WORDS]);
    /// All of them.
    pub const FULL: Self = Self([u64::MAX; WORDS]);

    /// Adds the bytes from `start` to `end`, of which there is at least one.
    #[inline(always)]
    fn set(&mut self, start: usize, end: usize) {
        let (first, last) = (start / 64, (end - 1) / 64);
        let (low, high) = (u64::MAX << (start % 64), u64::MAX >> (63 - (end - 1) % 64));
        if first == last {
            self.0[first] |= low & high;
        } else {
            self.0[first] |= low;
            (first + 1..last).for_each(|word| self.0[word % WORDS] = u64::MAX);
            self.0[last] |= high;
        }
    }

    fn combine(&self, other: &Self, word: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|i| word(self.0[i], other.0[i])))
    }

    pub(crate) fn both(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & theirs)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours & !theirs)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }

    /// Whether it has the byte at this offset.
    pub fn has(&self, byte: usize) -> bool {
        self.0[byte / 64] >> (byte % 64) & 1 != 0
    }

    /// From the first to the last of its bytes, if it stands for each of these chunks. It must have one.
    pub fn hull_in(&self, chunks: &Range<u64>) -> Range<u64> {
        let mut bytes = (0..CHUNK).filter(|&byte| self.has(byte as usize));
        let first = bytes.next().unwrap_or(0);
        let last = bytes.next_back().unwrap_or(first);
        chunks.start * CHUNK + first..(chunks.end - 1) * CHUNK + last + 1
    }

    /// The offsets of its first run of neighbouring bytes.
    pub(crate) fn first_run(&self) -> Range<u64> {
        let size = CHUNK as usize;
        let start = (0..size).find(|&byte| self.has(byte)).unwrap_or(size);
        let end = (start..size).find(|&byte| !self.has(byte)).unwrap_or(size);
        start as u64..end as u64
    }
}

/// Whole chunks, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub chunks: Range<u64>,
    /// `None` for whole chunks.
    pub mask: Option<Box<Mask>>,
}

/// A set of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ByteSet {
    /// In order, and apart.
    pub(crate) pieces: Vec<Piece>,
}

impl ByteSet {
    /// The number of each chunk that it reaches, with its bytes there.
    pub fn chunks(&self) -> impl Iterator<Item = (u64, &Mask)> {
        self.pieces.iter().flat_map(|piece| {
            let mask = piece.mask.as_deref().unwrap_or(&Mask::FULL);
            piece.chunks.clone().map(move |chunk| (chunk, mask))
        })
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    /// The addresses of each run of chunks that it has in full.
    pub fn whole_runs(&self) -> impl Iterator<Item = Range<u64>> {
        let whole = self.pieces.iter().filter(|piece| piece.mask.is_none());
        whole.map(Piece::addresses)
    }

    /// The addresses of the chunks that it has any of, a piece at a time.
    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.pieces.iter().map(Piece::addresses)
    }
}

impl Piece {
    fn addresses(&self) -> Range<u64> {
        self.chunks.start * CHUNK..self.chunks.end.saturating_mul(CHUNK)
    }
}

impl From<Range<u64>> for ByteSet {
    fn from(bytes: Range<u64>) -> Self {
        let mut builder = ByteSetBuilder::default();
        builder.insert(bytes, |_| ());
        builder.finish()
    }
}

/// Gathers a [`ByteSet`] from accesses that come in any order.
#[derive(Default)]
pub struct ByteSetBuilder {
    /// Where each chunk is in `masks`.
    positions: FxHashMap<u64, usize>,
    masks: Vec<(u64, Mask)>,
    /// The position of the one that was last used.
    latest: usize,
    /// What has been added right after the latest other addition, and is in neither list yet. Most
    /// kernels walk through a buffer, and so only make this longer.
    tail: Range<u64>,
    /// Runs of whole chunks, which may overlap.
    runs: Vec<Range<u64>>,
    /// How many there were when they were last put in order.
    sorted_runs: usize,
}

impl ByteSetBuilder {
    /// Adds `bytes`. Before that it calls `on_new` with the numbers of any chunks that may be new.
    #[inline(always)]
    pub fn insert(&mut self, bytes: Range<u64>, mut on_new: impl FnMut(Range<u64>)) {
        if bytes.start == self.tail.end && bytes.start < bytes.end {
            let chunks = bytes.start.div_ceil(CHUNK)..bytes.end.div_ceil(CHUNK);
            if !chunks.is_empty() {
                on_new(chunks);
            }
            self.tail.end = bytes.end;
        } else if bytes.start < bytes.end {
            self.end_tail();
            self.tail = bytes.end..bytes.end;
            self.add(bytes, &mut on_new);
        }
    }

    #[inline(always)]
    fn end_tail(&mut self) {
        if !self.tail.is_empty() {
            let tail = std::mem::take(&mut self.tail);
            self.add(tail, &mut |_| ());
        }
    }

    #[inline]
    fn add(&mut self, bytes: Range<u64>, on_new: &mut impl FnMut(Range<u64>)) {
        let Range { mut start, end } = bytes;
        while start < end {
            let (chunk, offset) = (start / CHUNK, start % CHUNK);
            if offset == 0 && end - start >= CHUNK {
                on_new(chunk..end / CHUNK);
                self.add_run(chunk..end / CHUNK);
                start = end - end % CHUNK;
                continue;
            }
            let length = (end - start).min(CHUNK - offset);
            let mask = self.mask(chunk, on_new);
            mask.set(offset as usize, (offset + length) as usize);
            start += length;
        }
    }

    /// Adds the bytes of `mask` in each of these chunks.
    pub fn insert_chunks(&mut self, chunks: Range<u64>, mask: &Mask) {
        if *mask == Mask::FULL {
            return self.add_run(chunks);
        }
        for chunk in chunks {
            let own = self.mask(chunk, &mut |_| ());
            *own = own.combine(mask, |ours, theirs| ours | theirs);
        }
    }

    #[inline(always)]
    fn mask(&mut self, chunk: u64, on_new: &mut impl FnMut(Range<u64>)) -> &mut Mask {
        if self.masks.get(self.latest).is_none_or(|it| it.0 != chunk) {
            self.latest = *self.positions.entry(chunk).or_insert_with(|| {
                on_new(chunk..chunk + 1);
                self.masks.push((chunk, Mask::EMPTY));
                self.masks.len() - 1
            });
        }
        &mut self.masks[self.latest].1
    }

    fn add_run(&mut self, chunks: Range<u64>) {
        match self.runs.last_mut() {
            Some(last) if last.end == chunks.start => last.end = chunks.end,
            _ => self.runs.push(chunks),
        }
        if self.runs.len() > 2 * self.sorted_runs + 16 {
            self.sort_runs();
        }
    }

    fn sort_runs(&mut self) {
        self.runs.sort_unstable_by_key(|run| run.start);
        self.runs.dedup_by(|next, run| {
            let is_joined = next.start <= run.end;
            if is_joined {
                run.end = run.end.max(next.end);
            }
            is_joined
        });
        self.sorted_runs = self.runs.len();
    }

    /// Adds all that `other` has.
    pub fn absorb(&mut self, mut other: Self) {
        if other.masks.len() > self.masks.len() {
            std::mem::swap(self, &mut other);
        }
        other.end_tail();
        self.runs.append(&mut other.runs);
        for (chunk, mask) in &other.masks {
            self.insert_chunks(*chunk..chunk + 1, mask);
        }
    }

    /// The set.
    pub fn finish(mut self) -> ByteSet {
        self.end_tail();
        let mut partial = Vec::new();
        for (chunk, mask) in std::mem::take(&mut self.masks) {
            match mask == Mask::FULL {
                true => self.add_run(chunk..chunk + 1),
                false => partial.push((chunk, Box::new(mask))),
            }
        }
        self.sort_runs();
        partial.retain(|(chunk, _)| {
            let run = self.runs.partition_point(|run| run.end <= *chunk);
            self.runs.get(run).is_none_or(|run| !run.contains(chunk))
        });
        let partial = partial.into_iter().map(|(chunk, mask)| Piece {
            chunks: chunk..chunk + 1,
            mask: Some(mask),
        });
        let whole = (self.runs.into_iter()).map(|chunks| Piece { chunks, mask: None });
        let mut pieces = Vec::from_iter(whole.chain(partial));
        pieces.sort_unstable_by_key(|piece| piece.chunks.start);
        ByteSet { pieces }
    }
}
