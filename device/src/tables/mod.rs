//! The layouts that the device runtime writes and the host reads.
//!
//! ```text
//! device memory   Workspace | a flag for each Violation record | slot 0 | slot 1 | ...
//! one slot        warp 0's table | warp 1's table | ... | Board and map, if not in shared memory
//! one table       a row of 32 Entry, a row of 32 Entry, ... | a row of 32 Column
//! host memory     Mailbox | Violation records | a stamp for each row of the ring | the ring's rows
//! one message     a row with a Message | for each warp: a row of 32 Column, then its Entry rows
//! ```
//!
//! If a kernel's barriers are uniform it has no slots: each column is in its thread's local memory.
//! A traced kernel's column holds records instead: a step's number, then a word for each capture.
//! If it keeps a [`history`], the column holds only the values that its thread stores.

mod facts;
pub mod history;
mod settings;

use bytemuck::{Pod, Zeroable};

pub use facts::{FACTS, Fact, Pair};
pub use settings::Settings;
#[cfg(all(target_arch = "nvptx64", feature = "runtime"))]
pub(crate) use settings::linked;

/// Lanes in a warp.
pub const LANES: u32 = 32;
/// Bytes in a row: eight for each lane, so that a converged warp writes one row at a time.
pub const ROW_BYTES: u32 = LANES * size_of::<Entry>() as u32;

/// A column in local memory has fewer entries than this, with those that were held in registers.
pub const LOCAL_ROWS_LIMIT: u32 = 128;

/// An owner, which a cell of the map holds, is an epoch's tag above this many bits that name a
/// thread or a class of atomics.
pub const OWNER_BITS: u32 = 11;
/// Two owners are different writers of one epoch if their exclusive or, less one, is below this.
pub const FOREIGN: u32 = (1 << OWNER_BITS) - 1;

/// One event in a lane's column of its warp's table.
///
/// ```text
/// head   31        18 17          0
///        |   probe   |   offset   |
/// ```
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Entry {
    /// Which probe wrote it, and the offset in shared memory.
    pub head: u32,
    /// A warp barrier's mask, up to four bytes that a store wrote, or any other access's [`AccessRun`].
    pub value: u32,
}

impl Entry {
    /// Bits of the offset. No GPU gives a block more than 256 KiB.
    pub const OFFSET_BITS: u32 = 18;
    /// How many probe numbers there are.
    pub const PROBES: u32 = 1 << (32 - Self::OFFSET_BITS);
    /// The probe number of a warp barrier. Accesses follow: stores of one byte, of two, of words,
    /// then atomic updates, then reads. [`Settings`] says where each class starts.
    pub const WARP_SYNC: u32 = 0;

    /// The head of an entry.
    #[inline(always)]
    pub const fn head(probe: u32, offset: u32) -> u32 {
        (probe << Self::OFFSET_BITS) + offset
    }

    /// Which probe wrote this.
    #[inline(always)]
    pub const fn probe(self) -> u32 {
        self.head >> Self::OFFSET_BITS
    }

    /// The offset in shared memory.
    #[inline(always)]
    pub const fn offset(self) -> u32 {
        self.head & ((1 << Self::OFFSET_BITS) - 1)
    }
}

/// Accesses of one size at equal distances, which one probe covers.
///
/// ```text
/// 31      21 20       18 17        0
/// |  count  | log2 size |  stride  |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessRun(pub u32);

impl AccessRun {
    /// The most accesses in a run.
    pub const MAX_COUNT: u32 = (1 << 11) - 1;

    /// `count` accesses of `size` bytes, `stride` bytes apart.
    #[inline(always)]
    pub const fn new(count: u32, size: u32, stride: u32) -> Self {
        Self(count << 21 | size.trailing_zeros() << 18 | stride)
    }

    /// How many accesses.
    #[inline(always)]
    pub const fn count(self) -> u32 {
        self.0 >> 21
    }

    /// Bytes in each.
    #[inline(always)]
    pub const fn size(self) -> u32 {
        1 << (self.0 >> 18 & 7)
    }

    /// Bytes from the start of one to the start of the next.
    #[inline(always)]
    pub const fn stride(self) -> u32 {
        self.0 & ((1 << 18) - 1)
    }
}

/// What a thread has done in the current epoch.
pub mod flags {
    /// It logged a write.
    pub const WROTE: u32 = 1;
    /// It logged a read.
    pub const READ: u32 = 2;
    /// It wrote a cell of the map that another thread had written.
    pub const COLLIDED: u32 = 4;
    /// It sent a full table ahead, so the rest of the epoch must follow.
    pub const SPILLED: u32 = 8;
    /// Every epoch of its block goes to the host, which keeps the block's state between them.
    pub const FOLLOWED: u32 = 16;
    /// It has exited.
    pub const EXITED: u32 = 32;
    /// Its column is counted in the board's signature.
    pub const SIGNED: u32 = 64;
    /// It has taken the launch's first turn with the host, for its block.
    pub const FIRST: u32 = 128;
    /// Those that make an epoch suspect whatever the other threads did.
    pub const TROUBLE: u32 = COLLIDED | SPILLED | FOLLOWED;
}

/// How far a lane's column is filled. It is written when an epoch closes or the thread exits.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Column {
    /// The tag of the epoch that the entries belong to.
    pub tag: u32,
    /// The number of entries in the upper half, and the thread's [`flags`] in the lower.
    pub state: u32,
}

impl Column {
    /// A column of `rows` entries.
    #[inline(always)]
    pub const fn new(tag: u32, rows: u32, flags: u32) -> Self {
        Self {
            tag,
            state: rows << 16 | flags,
        }
    }

    /// The number of entries.
    #[inline(always)]
    pub const fn rows(self) -> u32 {
        self.state >> 16
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub const fn has(self, flags: u32) -> bool {
        self.state & flags != 0
    }
}

/// What the threads of a block did in one epoch. A field holds the epoch's tag if any thread did
/// the thing, so nothing needs clearing.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Summary {
    /// Logged a write.
    pub wrote: u32,
    /// Logged a read.
    pub read: u32,
    /// Had one of [`flags::TROUBLE`].
    pub trouble: u32,
    /// Exited after logging an access.
    pub left: u32,
}

/// The per-block table.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Board {
    /// For even and odd epochs: a thread may finish the next while another still reads this one.
    pub summaries: [Summary; 2],
    /// The sum of the threads' hashes, in two halves.
    pub signature: [u32; 2],
    /// The union of the signing threads' flags.
    pub flags: u32,
    /// Whether a coalesced group has been chosen to close this epoch.
    pub has_closer: u32,
    /// Whether a thread has exited without signing its entries.
    pub unsigned: u32,
    /// How many threads have exited.
    pub exited: u32,
    /// Which slot the block holds.
    pub slot: u32,
    /// Pads the board to its alignment.
    pub unused: u32,
}

/// Follows the board in a kernel whose barriers are in doubt. For even and odd epochs, a word for
/// the block and one for each warp, with the barrier that some thread of it is at.
pub type ArrivalWords = [[u32; 1 + LANES as usize]; 2];

/// How many signatures a set holds.
pub const SIGNATURES: usize = 1 << 14;
/// How many of them share a bucket.
pub const WAYS: usize = 4;
/// The most slots in a pool.
pub const MAX_SLOTS: usize = 1 << 13;

/// Folds `word` into `hash`. For a given `word` it is a bijection that spreads every bit.
#[inline(always)]
pub(crate) const fn fold(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    mixed ^ mixed >> 32
}

/// Where a signature's bucket starts in a set.
#[inline(always)]
pub const fn bucket(signature: u64) -> usize {
    signature as usize % (SIGNATURES / WAYS) * WAYS
}

/// The start of a launch's device memory. All but `mailbox` is zero when the kernel starts.
#[repr(C)]
pub struct Workspace {
    /// The device's address for the [`Mailbox`].
    pub mailbox: u64,
    /// How many rows of the ring have been handed out.
    pub ticket: u64,
    /// A value that [`Mailbox::consumed`] has had. This copy is quicker to read.
    pub consumed: u64,
    /// How many of the host's facts have been learnt.
    pub learnt: u64,
    /// Twice `learnt`, plus 1 once a block has gone to the host with that much known, or plus 2 once
    /// that block has its answer.
    pub turn: u64,
    /// One more than the number of the block that first suspected an epoch while it was still open.
    pub witness: u64,
    /// Aligns the buckets.
    pub unused: [u64; 26],
    /// Signatures of epochs that can add no finding.
    pub seen: [u64; SIGNATURES],
    /// The races that have been learnt, as a set like `seen`.
    pub known: [u64; SIGNATURES],
    /// For each probe, whether it has been learnt to be [exhausted](Fact::exhausted).
    pub exhausted: [u8; Entry::PROBES as usize],
    /// For each slot, whether a block holds it.
    pub claimed: [u32; MAX_SLOTS],
}

/// The start of the mapped host memory. Only the host writes it.
#[repr(C)]
pub struct Mailbox {
    /// How many rows of the ring the host has finished with.
    pub consumed: u64,
    /// Nonzero when the host has stopped draining. A thread that waits then traps.
    pub abort: u64,
    /// How many `facts` have been written.
    pub announced: u64,
    /// Aligns the buckets.
    pub unused: [u64; 29],
    /// Signatures of epochs whose races are all errors already, whatever values are stored. For
    /// histories, an [`Answer`](history::Answer) for each position of [`Workspace::seen`].
    pub settled: [u64; SIGNATURES],
    /// The races that the host has found, each as a [`Fact`].
    pub facts: [u64; FACTS],
}

/// The first access of one site that left its bounds, or the first misuse of one barrier.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Violation {
    /// The block's number in the grid.
    pub block: u64,
    /// The offset in shared memory, wrapping. For threads that met at different barriers, it is the
    /// other thread's number, with its barrier's above [`OWNER_BITS`].
    pub offset: u32,
    /// The thread's number plus one; 0 if the record is empty.
    pub thread: u32,
}

/// The first row of a message in the ring. It is complete once its stamp is its ticket plus one.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Message {
    /// The block's number in the grid.
    pub block: u64,
    /// The signature that the host may settle, or 0.
    pub signature: u64,
    /// Rows in the message, this one included.
    pub rows: u32,
    /// One of the constants below.
    pub kind: u32,
    /// In a spill, the warp. The two kinds with the rest of an epoch hold every warp.
    pub warp: u32,
    /// The lanes whose columns are present, or the number of words of items.
    pub lanes: u32,
    /// In a spill, lanes that have exited and have nothing more to send.
    pub gone: u32,
    /// Pads the message to its alignment.
    pub unused: u32,
}

impl Message {
    /// Some lanes' full columns, from inside an epoch.
    pub const SPILL: u32 = 0;
    /// The rest of an epoch that needs nothing kept for later ones.
    pub const EPOCH: u32 = 1;
    /// The rest of an epoch of a block whose later epochs will all follow.
    pub const FOLLOWED: u32 = 2;
    /// The end of an epoch whose columns have all come as spills. It has no other rows.
    pub const END: u32 = 3;
    /// Items of histories. They follow in the same row.
    pub const ITEMS: u32 = 4;
}
