//! Matrices whose elements are spread over a warp's registers.

use grace_ir::Role;

use crate::lanes::Row;
use crate::registers::{Registers, Slot};
use crate::step::run_vectorized;
use crate::tile::{Packed, Scalar};

/// A matrix in registers. B is kept transposed, so that a row of either factor runs along K.
///
/// It is made of tiles of eight rows. Four lanes share a row of one, and each has 1, 2 or 4
/// neighbouring words of it, in as many registers.
pub struct Fragment {
    pub scalar: Scalar,
    pub rows: u32,
    pub columns: u32,
    pub words: Vec<Slot>,
    /// The words that a lane has of each tile.
    run: usize,
    /// For each tile that the registers hold, the index of its first word in the packed matrix.
    starts: Vec<usize>,
}

impl Fragment {
    /// `None` unless the words hold the matrix, once or several times over.
    pub fn new(
        role: Role,
        scalar: Scalar,
        [rows, columns]: [u32; 2],
        words: Vec<Slot>,
    ) -> Option<Self> {
        let run = match role {
            Role::Accumulator => 2 * scalar.bits() / 32,
            Role::A | Role::B => scalar.bits().div_ceil(32),
        };
        let (down, across) = (rows / 8, (columns * scalar.bits()).checked_div(128 * run)?);
        let tiles_exactly = down * 8 == rows && across * 128 * run == columns * scalar.bits();
        let held = words.len() as u32;
        if !tiles_exactly || held == 0 || !held.is_multiple_of(down * across * run) {
            return None;
        }
        let start = |tile: u32| {
            let tile = tile % (down * across);
            let (y, x) = match role {
                Role::B => (tile / across, tile % across),
                Role::A | Role::Accumulator => (tile % down, tile / down),
            };
            ((y * 8 * across + x) * 4 * run) as usize
        };
        Some(Self {
            scalar,
            rows,
            columns,
            words,
            run: run as usize,
            starts: (0..held / run).map(start).collect(),
        })
    }

    /// Words from one row of the packed matrix to the next.
    fn pitch(&self) -> usize {
        (self.columns * self.scalar.bits() / 32) as usize
    }

    /// Gathers the matrix.
    pub fn read(&self, regs: &Registers, packed: &mut Packed) {
        packed.reshape(self.scalar.bits(), [self.rows, self.columns]);
        run_vectorized(
            #[inline(always)]
            || match self.run {
                1 => self.gather::<1>(regs, packed.words_mut()),
                2 => self.gather::<2>(regs, packed.words_mut()),
                _ => self.gather::<4>(regs, packed.words_mut()),
            },
        );
    }

    /// Gives `lanes` their elements of a matrix of this shape and type.
    pub fn write(&self, regs: &mut Registers, lanes: u32, packed: &Packed) {
        run_vectorized(
            #[inline(always)]
            || match self.run {
                1 => self.scatter::<1>(regs, lanes, packed.words()),
                2 => self.scatter::<2>(regs, lanes, packed.words()),
                _ => self.scatter::<4>(regs, lanes, packed.words()),
            },
        );
    }

    #[inline(always)]
    fn gather<const RUN: usize>(&self, regs: &Registers, matrix: &mut [u32]) {
        let pitch = self.pitch();
        for (slots, &start) in self.words.as_chunks::<RUN>().0.iter().zip(&self.starts) {
            let held = slots.map(|slot| regs.row(slot));
            let mut tile = [[0; RUN]; 32];
            for (lane, words) in tile.iter_mut().enumerate() {
                for (word, held) in words.iter_mut().zip(held) {
                    *word = held[lane];
                }
            }
            for (row, words) in tile.as_flattened().chunks_exact(4 * RUN).enumerate() {
                matrix[start + row * pitch..][..4 * RUN].copy_from_slice(words);
            }
        }
    }

    #[inline(always)]
    fn scatter<const RUN: usize>(&self, regs: &mut Registers, lanes: u32, matrix: &[u32]) {
        let pitch = self.pitch();
        for (slots, &start) in self.words.as_chunks::<RUN>().0.iter().zip(&self.starts) {
            let mut tile = [[0; RUN]; 32];
            for (row, words) in tile
                .as_flattened_mut()
                .chunks_exact_mut(4 * RUN)
                .enumerate()
            {
                words.copy_from_slice(&matrix[start + row * pitch..][..4 * RUN]);
            }
            for (index, &slot) in slots.iter().enumerate() {
                regs.write(slot, lanes, &Row::from_fn(|lane| tile[lane][index]));
            }
        }
    }
}
