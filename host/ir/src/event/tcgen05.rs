//! What one execution of a `tcgen05` instruction means.

use super::{Word, Words};
use crate::{CtaGroup, TensorAccess, TensorCopy, TensorProduct};

/// An address in tensor memory: a lane in its upper half, and a column in its lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorAddress {
    /// The operand's register.
    pub base: Word,
    /// What the operand adds to it.
    pub offset: u32,
}

impl TensorAddress {
    /// Its value in one record.
    pub fn of(self, words: &[u64]) -> u32 {
        (words[self.base] as u32).wrapping_add(self.offset)
    }
}

/// See [`Event::Tcgen05`](super::Event::Tcgen05).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tcgen05Event {
    /// `alloc`, once it has its columns.
    Allocate {
        /// Whose tensor memory.
        group: CtaGroup,
        /// Where in shared memory it stores their address.
        result: Word,
        /// How many.
        columns: Word,
        /// The address that it has stored.
        address: Word,
    },
    /// `dealloc`
    Free {
        /// The first column.
        address: Word,
        /// How many.
        columns: Word,
    },
    /// `relinquish_alloc_permit`
    Relinquish,
    /// `ld` or `st`.
    Access {
        /// Its shape.
        access: TensorAccess,
        /// Where it starts.
        address: TensorAddress,
        /// The columns from there to those of the warp's upper half, if that has its own.
        split: u32,
    },
    /// `wait::ld` or `wait::st`.
    Wait {
        /// Whether it waits for stores.
        for_stores: bool,
    },
    /// `cp`
    Copy {
        /// Its shape.
        copy: TensorCopy,
        /// The address at which shared memory starts.
        shared_base: Word,
        /// The destination.
        to: TensorAddress,
        /// The source's descriptor.
        from: Word,
    },
    /// `shift`
    Shift(CtaGroup, TensorAddress),
    /// `mma`
    Product(ProductOperands),
    /// `commit`
    Commit {
        /// Where the mbarrier is.
        mbarrier: Word,
        /// The mask of blocks that get an arrival, or 0 for the one that its address names.
        blocks: Word,
    },
    /// `fence::before_thread_sync` or `fence::after_thread_sync`.
    Fence {
        /// Whether it is the former.
        is_before: bool,
    },
}

/// See [`Tcgen05Event::Product`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProductOperands {
    /// What its opcode says.
    pub product: TensorProduct,
    /// The address at which shared memory starts.
    pub shared_base: Word,
    /// The result.
    pub d: TensorAddress,
    /// The left factor.
    pub a: LeftFactor,
    /// The right factor's descriptor.
    pub b: Word,
    /// Where a sparse A has its elements.
    pub metadata: Option<TensorAddress>,
    /// The instruction descriptor.
    pub descriptor: Word,
    /// The scale factors of A and of B.
    pub scales: Option<[TensorAddress; 2]>,
    /// The lanes that keep their contents: four words for each block, or none.
    pub disabled: Words,
    /// A predicate that says whether the old result is added.
    pub adds: Word,
    /// Whether that predicate is negated.
    pub is_negated: bool,
    /// The descriptor of the columns of B that count as zero.
    pub zero_columns: Option<Word>,
}

/// Where the A of a `tcgen05.mma` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftFactor {
    /// In shared memory, by this descriptor.
    Shared(Word),
    /// In tensor memory.
    Tensor(TensorAddress),
}
