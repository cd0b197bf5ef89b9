//! How `wgmma` finds its matrices in shared memory.

use grace_ir::{Description, Matrix, describe};
use grace_ptx::{Immediate, Instruction, Operand};

use crate::tile::Descriptor;

/// The rows of A and of the result that each warp of the four takes.
pub(crate) const ROWS_PER_WARP: u32 = 16;

/// One of the two matrices that are multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    /// The left one, of M by K elements.
    A,
    /// The right one, of K by N elements.
    B,
}

/// The part of a factor that one warp reads. A line is a row of A or a column of B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedFactor {
    factor: Factor,
    lines: u32,
    pub(crate) depth: u32,
    pub(crate) element_bytes: u32,
    /// Whether neighbours in memory are in neighbouring lines, not in one line.
    pub(crate) is_transposed: bool,
}

impl SharedFactor {
    /// `None` if the factor is in registers, or if the instruction is not understood.
    pub fn of(instruction: &Instruction, factor: Factor) -> Option<Self> {
        let Description::Matrix(Matrix::Product {
            shape: [_, n, k],
            factor: ty,
            is_sparse,
        }) = describe(instruction)
        else {
            return None;
        };
        let element_bytes = ty?.bytes();
        let a_is_shared = !matches!(instruction.operands.get(1)?, Operand::Vector(_));
        let (stored, flags) = if is_sparse { (k / 2, 8) } else { (k, 6) };
        let (lines, depth, flag) = match factor {
            Factor::A => (a_is_shared.then_some(ROWS_PER_WARP)?, stored, flags),
            Factor::B => (n, k, flags + usize::from(a_is_shared)),
        };
        (stored * element_bytes == 32 && lines.is_multiple_of(8)).then(|| Self {
            factor,
            lines,
            depth,
            element_bytes,
            is_transposed: element_bytes == 2
                && instruction.operands.get(flag) == Some(&Operand::Immediate(Immediate::Int(1))),
        })
    }

    /// Its rows and columns, where a row is what lies together in memory.
    pub(crate) fn shape_in_memory(self) -> [u32; 2] {
        match self.is_transposed {
            true => [self.depth, self.lines],
            false => [self.lines, self.depth],
        }
    }

    /// The 16-byte chunks that the warp with this number in its block reads, given the factor's
    /// descriptor. They are shared addresses, without the bits that hold a block's rank in its cluster.
    #[inline]
    pub fn chunks(self, descriptor: u64, warp: u32) -> impl Iterator<Item = u32> {
        let first = match self.factor {
            Factor::A => warp % 4 * ROWS_PER_WARP,
            Factor::B => 0,
        };
        let (mut rows, mut columns) = (first..first + self.lines, 0..self.depth);
        if self.is_transposed {
            std::mem::swap(&mut rows, &mut columns);
        }
        let bytes = columns.start * self.element_bytes..columns.end * self.element_bytes;
        Descriptor::of_wgmma(descriptor).chunks(rows, bytes, self.is_transposed)
    }
}
