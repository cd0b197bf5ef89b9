//! Matrices of raw elements.

use grace_ir::Packing;

use crate::lanes::low_bits;
use crate::step::run_vectorized;

/// The bits of a matrix's elements, row after row, with nothing between them.
#[derive(Default)]
pub struct Packed {
    /// Of one element: a power of two, up to 64.
    bits: usize,
    rows: usize,
    columns: usize,
    /// It may be longer than the matrix.
    words: Vec<u32>,
    spare: Vec<u32>,
}

impl Packed {
    /// Gives it a shape that fills whole words. What it then holds is arbitrary.
    #[inline]
    pub fn reshape(&mut self, bits: u32, shape: [u32; 2]) {
        self.bits = bits as usize;
        [self.rows, self.columns] = shape.map(|extent| extent as usize);
        if self.words.len() < self.len() {
            self.words.resize(self.len(), 0);
        }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [u32; 2] {
        [self.rows as u32, self.columns as u32]
    }

    #[inline]
    fn len(&self) -> usize {
        self.rows * self.columns * self.bits / 32
    }

    #[inline]
    pub fn words(&self) -> &[u32] {
        &self.words[..self.len()]
    }

    #[inline]
    pub fn words_mut(&mut self) -> &mut [u32] {
        let len = self.len();
        &mut self.words[..len]
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.words())
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.words_mut())
    }

    /// Turns its rows into columns.
    pub fn transpose(&mut self) {
        let mut result = std::mem::take(&mut self.spare);
        result.resize(result.len().max(self.len()), 0);
        let (from, shape) = (self.bytes(), [self.rows, self.columns]);
        let to = bytemuck::cast_slice_mut(&mut result[..self.len()]);
        match self.bits {
            8 => transpose_whole::<1>(from, shape, to),
            16 => transpose_whole::<2>(from, shape, to),
            32 => transpose_whole::<4>(from, shape, to),
            64 => transpose_whole::<8>(from, shape, to),
            bits => transpose_bits(bits, from, shape, to),
        }
        self.spare = std::mem::replace(&mut self.words, result);
        (self.rows, self.columns) = (self.columns, self.rows);
    }
}

/// Gives each of the sixteen elements at the start of each 16 bytes a byte of its own. With
/// `as_factor` it lies there as in a [`Scalar::Padded`](super::Scalar::Padded), and else at the bottom.
pub fn widen(bytes: &mut [u8], packing: Packing, as_factor: bool) {
    let bits = packing.bits();
    let shift = if as_factor { 6 - bits } else { 0 };
    for chunk in bytes.as_chunks_mut::<16>().0 {
        let packed = u128::from_le_bytes(*chunk);
        *chunk = std::array::from_fn(|index| {
            ((packed >> (index as u32 * bits)) as u8 & low_bits(bits) as u8) << shift
        });
    }
}

/// For elements of `SIZE` bytes.
fn transpose_whole<const SIZE: usize>(from: &[u8], [rows, columns]: [usize; 2], to: &mut [u8]) {
    const SIDE: usize = 8;
    let (from, to) = (from.as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
    if !rows.is_multiple_of(SIDE) || !columns.is_multiple_of(SIDE) {
        for (index, element) in to.iter_mut().enumerate() {
            *element = from[index % rows * columns + index / rows];
        }
        return;
    }
    let (from, to) = (from.as_chunks::<SIDE>().0, to.as_chunks_mut::<SIDE>().0);
    let (down, across) = (rows / SIDE, columns / SIDE);
    run_vectorized(
        #[inline(always)]
        || {
            for (y, x) in (0..down).flat_map(|y| (0..across).map(move |x| (y, x))) {
                let mut square = [[[0; SIZE]; SIDE]; SIDE];
                for (row, elements) in square.iter_mut().enumerate() {
                    *elements = from[(y * SIDE + row) * across + x];
                }
                for column in 0..SIDE {
                    let turned = &mut to[(x * SIDE + column) * down + y];
                    for (element, row) in turned.iter_mut().zip(&square) {
                        *element = row[column];
                    }
                }
            }
        },
    );
}

/// For elements of less than a byte.
fn transpose_bits(bits: usize, from: &[u8], [rows, columns]: [usize; 2], to: &mut [u8]) {
    to.fill(0);
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let (old, new) = (
            (row * columns + column) * bits,
            (column * rows + row) * bits,
        );
        to[new / 8] |= (from[old / 8] >> (old % 8) & low_bits(bits as u32) as u8) << (new % 8);
    }
}
