//! `tcgen05`: the tensor cores of sm_100, and the tensor memory that they work in.

use crate::Space;
use crate::named::named;

/// One `tcgen05` instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tcgen05 {
    /// `alloc`, which waits for free columns and stores their address in shared memory.
    Allocate {
        /// Whose tensor memory.
        group: CtaGroup,
        /// The space of the word that it stores.
        space: Option<Space>,
    },
    /// `dealloc`
    Free(CtaGroup),
    /// `relinquish_alloc_permit`
    Relinquish,
    /// `ld` or `st`.
    Access(TensorAccess),
    /// `wait::ld` or `wait::st`.
    Wait {
        /// Whether it waits for stores.
        for_stores: bool,
    },
    /// `cp`, from shared memory.
    Copy(TensorCopy),
    /// `shift`
    Shift(CtaGroup),
    /// `mma`
    Product(TensorProduct),
    /// `commit`, which arrives at an mbarrier once the thread's copies, shifts and products are done.
    Commit {
        /// The mbarrier's space.
        space: Option<Space>,
        /// Whether an operand names several blocks whose mbarriers get an arrival.
        is_multicast: bool,
    },
    /// `fence::before_thread_sync` or `fence::after_thread_sync`.
    Fence {
        /// Whether it is the former.
        is_before: bool,
    },
}

impl Tcgen05 {
    /// Whether all lanes of a warp execute it together.
    pub fn is_aligned(self) -> bool {
        match self {
            Self::Allocate { .. }
            | Self::Free(_)
            | Self::Relinquish
            | Self::Access(_)
            | Self::Wait { .. } => true,
            Self::Copy(_)
            | Self::Shift(_)
            | Self::Product(_)
            | Self::Commit { .. }
            | Self::Fence { .. } => false,
        }
    }
}

named! {
    /// The blocks that an instruction works on.
    pub enum CtaGroup {
        /// Its own.
        One = "cta_group::1",
        /// Its own and its peer, whose rank differs in the lowest bit.
        Pair = "cta_group::2",
    }
}

impl CtaGroup {
    /// The ranks of those blocks, for an instruction of the block with this rank.
    pub fn ranks(self, rank: u32) -> std::ops::Range<u32> {
        match self {
            Self::One => rank..rank + 1,
            Self::Pair => rank & !1..(rank | 1) + 1,
        }
    }
}

/// A warp's load from tensor memory, or its store there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorAccess {
    /// Whether it is a store.
    pub writes: bool,
    /// The lanes and bits that one repeat covers.
    pub shape: AccessShape,
    /// How often the shape is repeated along the columns.
    pub repeats: u32,
    /// Whether each register holds the low halves of two columns.
    pub packs: bool,
    /// Whether a load also gives each thread the least or the greatest of its values.
    pub reduces: bool,
}

named! {
    /// The lanes of tensor memory that a [`TensorAccess`] covers, and the bits of each.
    pub enum AccessShape {
        Lanes32Bits32 = "32x32b",
        Lanes16Bits64 = "16x64b",
        Lanes16Bits128 = "16x128b",
        Lanes16Bits256 = "16x256b",
        /// Each half of the warp has columns of its own.
        Lanes16Bits32Twice = "16x32bx2",
    }
}

/// A copy from shared memory to tensor memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorCopy {
    /// The blocks that each copy from their own shared memory.
    pub group: CtaGroup,
    /// The rows that are read.
    pub rows: u32,
    /// Bytes in a row.
    pub row_bytes: u32,
    /// Which warps get the same rows.
    pub multicast: Option<WarpMulticast>,
    /// The narrow elements that are each widened to a byte.
    pub source: Option<Packing>,
}

named! {
    /// The warps whose lanes of tensor memory get the same rows of a [`TensorCopy`].
    pub enum WarpMulticast {
        Alternate = "warpx2::02_13",
        Neighbours = "warpx2::01_23",
        All = "warpx4",
    }
}

named! {
    /// Sixteen elements that are narrower than a byte, padded to sixteen bytes.
    pub enum Packing {
        Bits4 = "b4x16_p64",
        Bits6 = "b6x16_p32",
    }
}

impl Packing {
    /// Bits in an element.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bits4 => 4,
            Self::Bits6 => 6,
        }
    }
}

/// A product that is summed in tensor memory. Its shape and types are in an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorProduct {
    /// The blocks that share it.
    pub group: CtaGroup,
    /// The family of its factors' types.
    pub kind: ProductKind,
    /// `.sp`: only half of A's elements are stored.
    pub is_sparse: bool,
    /// `.ws`, which lays out a short result over all lanes.
    pub is_weight_stationary: bool,
    /// How many scale factors each row of A and each column of B has, or 0.
    pub scales: u32,
    /// `.ashift`: A's rows in tensor memory are shifted afterwards.
    pub shifts_a: bool,
}

named! {
    /// The types that a product's factors can have.
    pub enum ProductKind {
        F16 = "kind::f16",
        Tf32 = "kind::tf32",
        F8F6F4 = "kind::f8f6f4",
        I8 = "kind::i8",
        MxF8F6F4 = "kind::mxf8f6f4",
        MxF4 = "kind::mxf4",
        MxF4NvF4 = "kind::mxf4nvf4",
    }
}
