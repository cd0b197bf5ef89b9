//! Many accesses in a few bytes: those to one line whose threads follow from their addresses.

/// Bytes in a line, the unit of the shadow.
pub(super) const LINE_BYTES: u32 = 512;
pub(super) const LINE_WORDS: u32 = LINE_BYTES / 4;

/// Some of the words of a line, one bit each.
pub(super) type Words = u128;

/// A thread of the grid: its cluster's number, and below that its own in the cluster.
pub(super) type ThreadId = u64;
pub(super) const THREAD_BITS: u32 = 14;

pub(super) fn cluster_of(id: ThreadId) -> u64 {
    id >> THREAD_BITS
}

pub(super) fn thread_of(id: ThreadId) -> u32 {
    id as u32 % (1 << THREAD_BITS)
}

/// `count` words from `first` on, where there is at least one.
pub(super) fn stretch(first: u32, count: u32) -> Words {
    Words::MAX >> (LINE_WORDS - count) << first
}

pub(super) fn lowest(words: Words) -> u32 {
    words.trailing_zeros()
}

pub(super) fn highest(words: Words) -> u32 {
    words.ilog2()
}

/// The index of each of `words`, lowest first.
#[inline]
pub(super) fn indices(mut words: Words) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let word = (words != 0).then(|| lowest(words))?;
        words &= words - 1;
        Some(word)
    })
}

/// Splits `words` by element, where an element has `1 << shift` words. Each part comes with its
/// lowest word.
pub(super) fn elements(mut words: Words, shift: u8) -> impl Iterator<Item = (u32, Words)> {
    std::iter::from_fn(move || {
        let word = (words != 0).then(|| lowest(words))?;
        let part = words & stretch(word >> shift << shift, 1 << shift);
        words ^= part;
        Some((word, part))
    })
}

/// Accesses that were made at one time, to some elements of a line. The element of index `i` was
/// accessed by the thread `first + i / pitch * step`, and by the lanes after it that `lanes` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C, packed(2))]
pub(super) struct Run {
    pub words: Words,
    pub first: ThreadId,
    pub step: i32,
    /// Bit 0 is always set. All are lanes of one warp.
    pub lanes: u32,
    pub time: u32,
    /// More than 1 where neighbouring threads are elements apart, as in an array of structures.
    pub pitch: u8,
}

impl Run {
    /// Accesses that one thread made.
    pub fn of(thread: ThreadId, words: Words, time: u32) -> Self {
        Self {
            words,
            first: thread,
            step: 0,
            lanes: 1,
            time,
            pitch: 1,
        }
    }

    pub fn with_words(self, words: Words) -> Self {
        Self { words, ..self }
    }

    /// The first thread that accessed a word.
    #[inline]
    pub fn thread_at(&self, word: u32, shift: u8) -> ThreadId {
        let index = match self.pitch {
            0 | 1 => word >> shift,
            pitch => (word >> shift) / u32::from(pitch),
        };
        (self.first).wrapping_add_signed(i64::from(self.step) * i64::from(index))
    }

    /// All the threads that did.
    pub fn threads_at(&self, word: u32, shift: u8) -> impl Iterator<Item = ThreadId> + use<> {
        let first = self.thread_at(word, shift);
        crate::lanes(self.lanes).map(move |lane| first + lane as u64)
    }

    /// The lowest cluster that has a part in it.
    pub fn lowest_cluster(&self, shift: u8) -> u64 {
        let word = if self.step < 0 {
            highest(self.words)
        } else {
            lowest(self.words)
        };
        cluster_of(self.thread_at(word, shift))
    }

    /// The lowest and the highest of its elements' first threads.
    #[inline]
    pub fn ends(&self, shift: u8) -> [ThreadId; 2] {
        let [a, b] = [lowest(self.words), highest(self.words)].map(|it| self.thread_at(it, shift));
        [a.min(b), a.max(b)]
    }

    /// The cluster that made all of it, if one did.
    #[inline]
    pub fn only_cluster(&self, shift: u8) -> Option<u64> {
        let [low, high] = self.ends(shift).map(cluster_of);
        (low == high).then_some(low)
    }

    /// What decides the threads of each element.
    pub fn pattern(&self) -> (ThreadId, i32, u8, u32) {
        (self.first, self.step, self.pitch, self.lanes)
    }

    /// Its only element's lowest word, if it has just one.
    #[inline]
    pub fn only_word(&self, shift: u8) -> Option<u32> {
        let word = lowest(self.words);
        (word >> shift == highest(self.words) >> shift).then_some(word)
    }

    /// Takes in `other`, if one run can stand for both.
    #[inline]
    pub fn absorb(&mut self, other: &Self, shift: u8) -> bool {
        if (self.time, self.lanes) != (other.time, other.lanes) {
            return false;
        }
        let agree_at = |word| self.thread_at(word, shift) == other.thread_at(word, shift);
        let words = self.words | other.words;
        if self.pattern() == other.pattern() || other.only_word(shift).is_some_and(agree_at) {
            self.words = words;
            return true;
        }
        let pattern = match (self.only_word(shift), other.only_word(shift)) {
            (Some(word), _) if agree_at(word) => Some(*other),
            (Some(ours), Some(theirs)) => self.through(ours, other, theirs, shift),
            _ => None,
        };
        (pattern.inspect(|pattern| *self = pattern.with_words(words))).is_some()
    }

    /// A run that has this one's thread at the word `ours`, and `other`'s at `theirs`.
    fn through(&self, ours: u32, other: &Self, theirs: u32, shift: u8) -> Option<Self> {
        let start = self.thread_at(ours, shift);
        let rise = other
            .thread_at(theirs, shift)
            .wrapping_sub(start)
            .cast_signed();
        let index = (ours >> shift).cast_signed();
        let (rise, distance) = (
            i32::try_from(rise).ok()?,
            (theirs >> shift).cast_signed() - index,
        );
        let (step, pitch) = match rise.checked_rem(distance)? {
            0 => (rise / distance, 1),
            _ if distance % rise == 0 => ((distance / rise).signum(), (distance / rise).abs()),
            _ => return None,
        };
        Some(Self {
            first: start.wrapping_add_signed(-i64::from(step) * i64::from(index / pitch)),
            step,
            pitch: pitch as u8,
            ..*self
        })
    }
}
