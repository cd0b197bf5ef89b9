//! Names for the values that one execution of an instruction works on.

use grace_ptx::{Address, Operand, Space};

/// A value that can be taken from each lane that executes an instruction, as 64 bits.
#[derive(Clone, Debug, PartialEq)]
pub enum Capture {
    /// Where a memory operand points before the instruction, encoded as a [`Pointer`]. The space
    /// is `None` for a generic address.
    Address(Address, Option<Space>),
    /// A register or an integer before the instruction, zero-extended. A predicate is 0 or 1.
    Before(Operand),
    /// A register after the instruction, likewise.
    After(Operand),
    /// The 32 bits that the instruction has stored in shared memory, for its whole warp.
    StoredWord(Address, Option<Space>),
    /// The address at which the block's shared memory starts, as `mov` would give it.
    SharedBase,
    /// The [`digest`] of the 128 bytes at the generic address in this operand.
    TensorMap(Operand),
    /// The [`digest`] of the tensor map that the instruction edits.
    EditedMap {
        /// Where the map is.
        address: Address,
        /// `None` for a generic address.
        space: Option<Space>,
        /// Whether it is taken after the instruction, and not before.
        is_after: bool,
    },
    /// The [`digest`] of these registers before the instruction.
    Digest(Vec<Operand>),
    /// One word of the row whose address the lane gives to a `stmatrix`. Other lanes hold it.
    RowWord {
        /// The instruction's registers, one for each matrix.
        matrices: Vec<Operand>,
        /// Whether it transposes them.
        transposes: bool,
        /// Which of the row's four words.
        word: u32,
    },
}

impl Capture {
    /// Whether it is taken once the instruction has run.
    pub fn is_after(&self) -> bool {
        matches!(
            self,
            Self::After(_) | Self::StoredWord(..) | Self::EditedMap { is_after: true, .. }
        )
    }
}

/// An address, in a form that is the same on every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pointer {
    /// In the shared memory of a block of the cluster.
    Shared {
        /// The block's rank in its cluster.
        rank: u32,
        /// Bytes from the start of its shared memory, wrapping.
        offset: u32,
    },
    /// Anywhere else, by its generic address.
    Other(u64),
}

impl Pointer {
    /// The upper word of a shared pointer of rank 0. No generic address is that high.
    pub const SHARED: u32 = 0x8000_0000;

    /// The 64 bits that stand for it.
    pub fn encode(self) -> u64 {
        match self {
            Self::Shared { rank, offset } => {
                u64::from(Self::SHARED | rank) << 32 | u64::from(offset)
            }
            Self::Other(address) => address,
        }
    }

    /// The pointer that `bits` stand for.
    pub fn decode(bits: u64) -> Self {
        match ((bits >> 32) as u32).checked_sub(Self::SHARED) {
            Some(rank) => Self::Shared {
                rank,
                offset: bits as u32,
            },
            None => Self::Other(bits),
        }
    }
}

/// The multiplier of [`digest`].
pub const DIGEST_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// Identifies some words, such as the sixteen little-endian ones of an opaque tensor map.
pub fn digest<const N: usize>(words: &[u64; N]) -> u64 {
    words.iter().fold(0, |hash: u64, &word| {
        hash.wrapping_mul(DIGEST_FACTOR).wrapping_add(word)
    })
}
