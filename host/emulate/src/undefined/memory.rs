//! Takes marks from memory and leaves them there, a word at a time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sink;
use super::bitmap::Bitmap;
use super::marks::{Bank, Cause, Handling, Mark, Source};
use super::matrix::FactorKey;
use super::padding::Padding;
use super::tensor_memory::TensorShadow;
use super::uses::Key;
use crate::execute::resolve::Resolved;
use crate::execute::{ClusterState, Context, LaunchState};
use crate::lanes::low_bits;
use crate::memory::POISON;
use crate::space::high_word;

/// What a cluster knows of undefined values, beside its warps' marks.
#[derive(Default)]
pub struct ClusterShadow {
    /// Of its shared memory. It is empty if undefined values are not followed.
    pub bitmap: Bitmap,
    /// By index, the shared words that an undefined value was stored in. The bitmap says which of
    /// their bytes still hold it.
    stored: FxHashMap<usize, Stored>,
    /// The factors of `wgmma` that have been found defined.
    pub defined_factors: FxHashSet<FactorKey>,
    /// By rank, as far as a block has used its tensor memory.
    pub tensor: Vec<TensorShadow>,
    pub reported: FxHashSet<Key>,
}

#[derive(Clone, Copy, Default)]
struct Stored {
    /// The bits that this tells of, and those of them that are undefined.
    known: u32,
    bits: u32,
    /// `None` if atomics have only updated what was never written. The next load is then to blame.
    cause: Option<Cause>,
}

impl ClusterShadow {
    /// Starts a cluster with `bytes` of shared memory that were never written.
    pub fn renew(&mut self, bytes: usize) {
        self.bitmap.renew(bytes);
        self.stored.clear();
        self.defined_factors.clear();
        self.tensor.clear();
        self.reported.clear();
    }
}

/// A byte of one thread's memory.
#[derive(Clone, Copy)]
pub enum Location {
    Local(u32),
    Common(Resolved),
}

impl Location {
    pub fn plus(self, bytes: u32) -> Self {
        match self {
            Self::Local(offset) => Self::Local(offset + bytes),
            Self::Common(resolved) => Self::Common(resolved.plus(bytes as usize)),
        }
    }
}

impl Resolved {
    /// The bitmap of its memory and its offset there, if that memory can be undefined.
    #[inline(always)]
    pub(super) fn bitmap<'a>(
        self,
        cluster: &'a ClusterState,
        launch: &LaunchState<'a>,
    ) -> Option<(&'a Bitmap, usize)> {
        match self {
            _ if !launch.follows_undefined => None,
            Self::Shared(index) => Some((&cluster.undefined.bitmap, index)),
            Self::Global(address) => {
                let (bitmap, start) = launch.segment(high_word(address)).bitmap()?;
                Some((bitmap, start + address as u32 as usize))
            }
        }
    }

    /// Says that `len` bytes from here on are written with defined values.
    #[inline(always)]
    pub fn define(self, cluster: &ClusterState, launch: &LaunchState, len: usize) {
        if let Some((bitmap, offset)) = self.bitmap(cluster, launch)
            && !bitmap.is_all_defined()
        {
            bitmap.define(offset..offset + len);
        }
    }

    /// Whether any of `len` bytes from here on is undefined.
    #[inline(always)]
    pub(super) fn is_undefined(self, cx: &Context, len: usize) -> bool {
        self.bitmap(cx.cluster, cx.launch)
            .is_some_and(|(bitmap, offset)| {
                !bitmap.is_all_defined() && bitmap.any(offset..offset + len)
            })
    }
}

impl Context<'_> {
    /// The cause for all bytes of a read, in the common case that nothing near them was written.
    #[inline]
    pub(super) fn untouched(&self, lane: usize, (start, size): (Location, u32)) -> Option<Cause> {
        let Location::Common(at) = start else {
            return None;
        };
        let (bitmap, offset) = at.bitmap(self.cluster, self.launch)?;
        if !bitmap.is_far_from_written(offset, size) {
            return None;
        }
        let (source, address) = match at {
            Resolved::Global(address) => (Source::Global, address),
            Resolved::Shared(index) => {
                let is_fresh = |word: usize| {
                    self.cluster.shared[word] == POISON as u32
                        && !self.cluster.undefined.stored.contains_key(&word)
                };
                let mut words = index / 4..(index + size as usize) / 4;
                (
                    Source::Shared,
                    words.all(is_fresh).then(|| self.offset_in_block(index))?,
                )
            }
        };
        Some(self.cause(lane, source, address, size))
    }

    /// Of a byte of the cluster's shared memory.
    fn offset_in_block(&self, index: usize) -> u64 {
        let stride = self.launch.program.shared_start(1) * 4;
        (if index < stride {
            index
        } else {
            index % stride
        }) as u64
    }

    /// The mark of `len` bytes within one word. They are `skipped` bytes into a read of `size`
    /// bytes that `lane` makes at `start`.
    pub(super) fn mark_at(
        &self,
        lane: usize,
        (start, size): (Location, u32),
        skipped: u32,
        len: u32,
    ) -> Mark {
        let at = match start.plus(skipped) {
            Location::Common(at) => at,
            Location::Local(offset) => {
                let word = self.activity.marks.get(Bank::Local.cell(offset / 4), lane);
                return word.field(offset % 4 * 8, len * 8);
            }
        };
        let Some((bitmap, offset)) = at.bitmap(self.cluster, self.launch) else {
            return Mark::default();
        };
        let bytes = bitmap.get(offset, len);
        let bits = (0..len).fold(0, |bits, n| bits | ((bytes >> n & 1) * 0xFF) << (8 * n));
        if bits == 0 {
            return Mark::default();
        }
        let first = offset + bytes.trailing_zeros() as usize;
        let is_half = || size == 4 && self.rule().is_some_and(|rule| rule.loads_upper_word);
        let fresh = |source, address: u64| Cause {
            padding: bitmap.padding(
                first,
                if is_half() {
                    8
                } else {
                    1 << size.min(32).ilog2()
                },
            ),
            ..self.cause(lane, source, address - u64::from(skipped), size)
        };
        let index = match at {
            Resolved::Shared(index) => index,
            Resolved::Global(address) => {
                let cause = fresh(Source::Global, address);
                return Mark { bits, cause };
            }
        };
        let fresh = || fresh(Source::Shared, self.offset_in_block(index));
        let stored = self.cluster.undefined.stored.get(&(index / 4));
        let shift = index % 4 * 8;
        match stored.filter(|stored| u64::from(stored.known >> shift) & bits != 0) {
            Some(stored) => Mark {
                bits: bits & u64::from((stored.bits | !stored.known) >> shift),
                cause: (stored.cause).unwrap_or_else(|| fresh().handled(Handling::Computed)),
            },
            // The operations on an mbarrier write its words and leave the bitmap alone.
            None if bitmap.get(index - index % 4, 4) == 0xF
                && self.cluster.shared[index / 4] != POISON as u32 =>
            {
                Mark::default()
            }
            None => Mark {
                bits,
                cause: fresh(),
            },
        }
    }

    /// Leaves a mark on `len` bytes within one word, which `lane` writes. Shared and global bytes
    /// must have been defined first.
    pub(super) fn leave_mark(&mut self, lane: usize, at: Location, len: u32, mark: Mark) {
        match at {
            Location::Local(offset) => {
                let (cell, shift) = (Bank::Local.cell(offset / 4), offset % 4 * 8);
                let old = self.activity.marks.get(cell, lane);
                let rest = old.with_bits(old.bits & !(low_bits(len * 8) << shift));
                (self.activity.marks).set(cell, lane, mark.shifted(shift).or(rest));
            }
            _ if mark.bits == 0 => {}
            Location::Common(Resolved::Shared(index)) => {
                self.leave_in_shared(index, len, mark.bits, Some(mark.cause));
            }
            Location::Common(Resolved::Global(address)) => {
                self.leave_in_global(lane, address, len, mark);
            }
        }
    }

    pub(super) fn leave_in_shared(
        &mut self,
        index: usize,
        len: u32,
        bits: u64,
        cause: Option<Cause>,
    ) {
        let shadow = &mut self.cluster.undefined;
        for byte in (0..len as usize).filter(|byte| bits >> (8 * byte) & 0xFF != 0) {
            shadow.bitmap.undefine(index + byte..index + byte + 1);
        }
        let shift = index % 4 * 8;
        let field = (low_bits(len * 8) << shift) as u32;
        let stored = shadow.stored.entry(index / 4).or_default();
        *stored = Stored {
            known: stored.known | field,
            bits: stored.bits & !field | (bits << shift) as u32,
            cause,
        };
        if !shadow.defined_factors.is_empty() {
            shadow.defined_factors.clear();
        }
    }

    /// What is only copied stays undefined where it lands. Anything else is reported once, here,
    /// and not again by whatever reads it.
    fn leave_in_global(&mut self, lane: usize, address: u64, len: u32, mark: Mark) {
        let Mark { bits, cause } = mark;
        let is_put_back = cause.is_kept_from(address, len);
        match cause.excuse() {
            Padding::Yes => {}
            Padding::No if !is_put_back => return self.report_use(lane, cause, Sink::Global),
            Padding::No | Padding::Likely => self.report_use(lane, cause, Sink::Copy),
        }
        if let Some((bitmap, offset)) = Resolved::Global(address).bitmap(self.cluster, self.launch)
        {
            // A byte that has a bit field written counts as defined.
            for byte in (0..len as usize).filter(|byte| bits >> (8 * byte) & 0xFF == 0xFF) {
                bitmap.undefine(offset + byte..offset + byte + 1);
            }
        }
    }
}
