//! How `wgmma` finds its matrices in shared memory.

use grace_ir::{Description, Matrix, describe};
use grace_ptx::{Immediate, Instruction, Operand};

use crate::tensor_map::swizzle;

/// The rows of A and of the result that each warp of the four takes.
pub(crate) const ROWS_PER_WARP: u32 = 16;

/// One of the two matrices that are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    /// The left one, of M by K elements.
    A,
    /// The right one, of K by N elements.
    B,
}

/// The part of a factor that one warp reads. A line is a row of A or a column of B.
#[derive(Clone, Copy)]
pub(crate) struct SharedFactor {
    factor: Factor,
    pub lines: u32,
    pub depth: u32,
    element_bytes: u32,
    /// Whether neighbours in memory are in neighbouring lines, not in one line.
    is_transposed: bool,
}

/// Sixteen bytes of a factor.
pub(crate) struct Chunk {
    pub address: u32,
    /// The index of its first element, as `line * depth + k`, and the distance to the next.
    pub first: u32,
    pub step: u32,
}

impl SharedFactor {
    pub fn of(instruction: &Instruction, factor: Factor) -> Option<Self> {
        let Description::Matrix(Matrix::Product {
            shape: [_, n, depth],
            factor: ty,
        }) = describe(instruction)
        else {
            return None;
        };
        let element_bytes = ty?.bytes();
        let a_is_shared = !matches!(instruction.operands.get(1)?, Operand::Vector(_));
        let (lines, flag) = match factor {
            Factor::A => (a_is_shared.then_some(ROWS_PER_WARP)?, 6),
            Factor::B => (n, 6 + usize::from(a_is_shared)),
        };
        (depth * element_bytes == 32 && lines.is_multiple_of(8)).then(|| Self {
            factor,
            lines,
            depth,
            element_bytes,
            is_transposed: element_bytes == 2
                && instruction.operands.get(flag) == Some(&Operand::Immediate(Immediate::Int(1))),
        })
    }

    pub fn chunks(self, descriptor: u64, warp_in_group: u32) -> impl Iterator<Item = Chunk> {
        let field = |shift: u32| (descriptor >> shift) as u32 % (1 << 14) * 16;
        let (start, leading, stride) = (field(0), field(16), field(32));
        let phase = (descriptor >> 49) as u32 % 8;
        let span = [16, 128, 64, 32][(descriptor >> 62) as usize];
        let skipped = match self.factor {
            Factor::A => warp_in_group % 4 * ROWS_PER_WARP,
            Factor::B => 0,
        };
        // Eight rows of `span` bytes make an atom. These lead to the next atom across and down.
        let (across, down) = match self.is_transposed && span == 16 {
            true => (stride, leading),
            false => (leading, stride),
        };
        let per_chunk = 16 / self.element_bytes;
        (0..self.lines * 2).map(move |index| {
            let (line, k, step) = match self.is_transposed {
                true => (
                    index / self.depth * per_chunk,
                    index % self.depth,
                    self.depth,
                ),
                false => (index / 2, index % 2 * per_chunk, 1),
            };
            let (row, column) = match self.is_transposed {
                true => (k, skipped + line),
                false => (skipped + line, k),
            };
            let byte = column * self.element_bytes;
            let atom = start + row / 8 * down + byte / span * across;
            Chunk {
                address: swizzle(atom + row % 8 * span + byte % span, span, phase),
                first: line * self.depth + k,
                step,
            }
        })
    }
}

/// The 16-byte chunks of a factor that one warp of a `wgmma.mma_async` reads, given the factor's
/// descriptor. They are shared addresses, without the bits that hold a block's rank in its cluster.
///
/// `None` if the factor is in registers, or if the instruction is sparse or not understood.
pub fn wgmma_reads(
    instruction: &Instruction,
    factor: Factor,
    descriptor: u64,
    warp_in_group: u32,
) -> Option<Vec<u32>> {
    let chunks = SharedFactor::of(instruction, factor)?.chunks(descriptor, warp_in_group);
    Some(chunks.map(|chunk| chunk.address).collect())
}
