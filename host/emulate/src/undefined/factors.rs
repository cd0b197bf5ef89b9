//! Which rows of A, and which columns of B, have an undefined element. Either is called a line.

use super::marks::{Mark, union};
use super::memory::Location;
use crate::execute::Context;
use crate::execute::resolve::Resolved;
use crate::space::SHARED_BASE;

/// A mark for each line of a factor. It is empty while all are defined.
#[derive(Default)]
pub struct Lines(Vec<Mark>);

impl Lines {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, line: u32) -> Mark {
        self.0.get(line as usize).copied().unwrap_or_default()
    }

    pub fn add(&mut self, line: u32, mark: Mark) {
        if mark.bits != 0 {
            let count = self.0.len().max(line as usize + 1);
            self.0.resize(count, Mark::default());
            self.0[line as usize] = self.get(line).or(mark);
        }
    }
}

/// How the elements of a factor fill its 16-byte chunks in shared memory.
#[derive(Clone, Copy)]
pub struct Chunking {
    /// The elements in a chunk, and the bits of each. What they leave over is padding.
    pub per_chunk: u32,
    pub bits: u32,
    /// The elements that follow each other: those of one line, or one of each line.
    pub per_row: u32,
    pub is_transposed: bool,
}

impl Context<'_> {
    /// Those of a factor that `lane` reads at these shared addresses of the block of this rank.
    pub(super) fn shared_lines(
        &self,
        (lane, rank): (usize, u32),
        chunks: impl Iterator<Item = u32>,
        chunking: Chunking,
    ) -> Lines {
        let mut lines = Lines::default();
        if self.cluster.undefined.bitmap.is_all_defined() {
            return lines;
        }
        for (chunk, address) in (0..).zip(chunks) {
            let Some(at) = self.undefined_chunk(rank, address) else {
                continue;
            };
            for index in 0..chunking.per_chunk {
                let element = chunk * chunking.per_chunk + index;
                let line = match chunking.is_transposed {
                    true => element % chunking.per_row,
                    false => element / chunking.per_row,
                };
                if lines.get(line).bits == 0 {
                    lines.add(line, self.mark_in_chunk(lane, at, index, chunking.bits));
                }
            }
        }
        lines
    }

    /// The 16 bytes at a shared address of the block of this rank, unless all are defined. Bytes
    /// that are out of bounds are a fault of their own.
    #[inline]
    pub(super) fn undefined_chunk(&self, rank: u32, address: u32) -> Option<Location> {
        let (program, offset) = (self.launch.program, address.wrapping_sub(SHARED_BASE));
        let at = Resolved::Shared(program.shared_start(rank) * 4 + offset as usize);
        (offset < program.shared_bytes && at.is_undefined(self, 16)).then_some(Location::Common(at))
    }

    /// The mark of one of the elements of `bits` each, at most 32, with which a chunk starts.
    pub(super) fn mark_in_chunk(&self, lane: usize, at: Location, index: u32, bits: u32) -> Mark {
        let (start, read) = (index * bits, (at, 16));
        if bits.is_multiple_of(8) {
            return self.mark_at(lane, read, start / 8, bits / 8);
        }
        let bytes = (start / 8..(start + bits).div_ceil(8)).zip([0, 8]);
        let marks = bytes.map(|(byte, up)| self.mark_at(lane, read, byte, 1).shifted(up));
        union(marks).field(start % 8, bits)
    }
}
