//! The layouts of a trace that is kept as histories.
//!
//! ```text
//! history    a chain of links, each of which starts with the name of the one before, or 0
//! link       names of segments, and counts of the segments that were predicted between them
//! segment    records, each an instruction's number and its captures in halves of words
//! message    a Message, then at once its items: an Item, a name, and that many words
//! ```
//!
//! Segments and links are known by the hash of their words, which is their name.

use super::fold;

/// The most words in a segment.
pub const SEGMENT_WORDS: u32 = 64;
/// The most words in a link.
pub const LINK_WORDS: u32 = 32;
/// How many segments a thread remembers. A loop whose period is no longer adds nothing to its history.
pub const REMEMBERED: u32 = 32;
/// Rows at the end of a thread's column that are not for values: its history's name, then its base
/// with the number of its values above that.
pub const CLOSING_ROWS: u32 = 2;
/// The base of a thread that has made no access. No offset that is taken for a base has this bit.
pub const NO_BASE: u32 = 1 << 31;

/// The hash of no words. If it were 0, a first record whose word is 0 would leave no mark.
pub const EMPTY_HASH: u64 = 0x243f_6a88_85a3_08d3;

/// The bit that tells a name from a count.
pub const NAMED: u64 = 1 << 63;

/// The name of the words that have this hash.
#[inline(always)]
pub const fn name_of(hash: u64) -> u64 {
    fold(hash, 0) | NAMED
}

/// What a thread keeps in local memory.
#[repr(C)]
pub struct Memo {
    /// The segment that is open.
    pub segment: [u64; SEGMENT_WORDS as usize],
    /// The link that is open.
    pub link: [u64; LINK_WORDS as usize],
    /// The segments that it remembers. When there is no room for another it forgets them all.
    pub names: [u64; REMEMBERED as usize],
    /// For each, the one that followed it last, or at first itself. That is the prediction.
    pub successors: [u32; REMEMBERED as usize],
    /// Which of them came last.
    pub current: u32,
    /// How many have been predicted since the link's last word.
    pub predicted: u32,
    /// How many it remembers.
    pub remembered: u32,
    /// How many words the link has.
    pub linked: u32,
}

/// Takes the place of a board's summaries.
#[repr(C)]
pub struct Closing {
    /// The sum of a hash for each thread that has exited.
    pub signature: u64,
    /// [`Closing::HAS_VALUES`] and [`Closing::MUST_SEND`].
    pub flags: u32,
    /// The block's rank in its cluster.
    pub rank: u32,
    /// One more than the slot of the cluster's block that ended before this one, or 0.
    pub earlier: u32,
}

const _: () = assert!(size_of::<Closing>() <= core::mem::offset_of!(super::Board, exited));

impl Closing {
    /// Some thread has kept a value.
    pub const HAS_VALUES: u32 = 1;
    /// The host holds something of this cluster's, and so expects the rest.
    pub const MUST_SEND: u32 = 2;
}

/// The first word of an item.
///
/// ```text
/// 63    56 55    48 47      32 31       0
/// | kind  |  rank  |  thread  |  words  |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item(pub u64);

impl Item {
    /// A segment or a link that is sent once for all clusters.
    pub const SHARED: u32 = 1;
    /// One that is sent for this cluster alone, since the set of names has no room for it.
    pub const PRIVATE: u32 = 2;
    /// A thread's next values.
    pub const VALUES: u32 = 3;
    /// The histories of a block's next threads: each a [`Bases`], then a name unless that has `back`.
    pub const THREADS: u32 = 4;
    /// The same, and the cluster's last item. Its values have not been sent.
    pub const PATTERN: u32 = 5;
    /// The same, but all its values have.
    pub const WHOLE: u32 = 6;

    /// An item of this kind, about one thread.
    #[inline(always)]
    pub const fn new(kind: u32, rank: u32, thread: u32, words: u32) -> Self {
        Self(((kind << 24 | rank << 16 | thread) as u64) << 32 | words as u64)
    }

    /// One of the constants above.
    #[inline(always)]
    pub const fn kind(self) -> u32 {
        (self.0 >> 56) as u32
    }

    /// The rank of the thread's block.
    pub const fn rank(self) -> u32 {
        (self.0 >> 48) as u8 as u32
    }

    /// The thread's number in its block.
    pub const fn thread(self) -> u32 {
        (self.0 >> 32) as u16 as u32
    }

    /// How many words follow its name.
    #[inline(always)]
    pub const fn words(self) -> u32 {
        self.0 as u32
    }
}

/// The bases of threads that follow each other and have one history. A thread's base is the offset
/// of its first access, and its records have the distances of the others from that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bases {
    /// The first thread's.
    pub first: u32,
    /// From each to the next.
    pub step: i16,
    /// How many threads.
    pub count: u16,
    /// How many threads before the first is one with the same history, or 0.
    pub back: u16,
}

impl Bases {
    /// The most that `back` can be.
    pub const MAX_BACK: u16 = 31;

    /// That of the thread with this index among them.
    #[inline(always)]
    pub const fn at(self, index: u16) -> u32 {
        (self.first).wrapping_add_signed((self.step as i32).wrapping_mul(index as i32))
    }

    /// The word that stands for them.
    #[inline(always)]
    pub const fn encode(self) -> u64 {
        ((self.count << 5 | self.back) as u64) << 48
            | (self.step as u16 as u64) << 32
            | self.first as u64
    }

    /// The inverse of [`Bases::encode`].
    pub const fn decode(word: u64) -> Self {
        Self {
            first: word as u32,
            step: (word >> 32) as i16,
            count: (word >> 53) as u16,
            back: (word >> 48) as u16 & Self::MAX_BACK,
        }
    }
}

/// What the host says of a cluster's signature, in the mailbox, where the set of names has that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum Answer {
    /// No values could add a finding.
    Settled = 1,
    /// Two writes race, and their values decide whether that is an error.
    SendValues = 2,
}
