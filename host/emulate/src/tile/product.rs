//! Matrices of exact values, and their product.

use super::{Packed, Scalar};
use crate::step::run_vectorized;

/// The rows and the columns of the sums that are kept in vector registers at once.
const HEIGHT: usize = 4;
const WIDTH: usize = 8;

/// The values of a matrix's elements, row after row.
#[derive(Default)]
pub struct Tile {
    rows: usize,
    columns: usize,
    /// It may be longer than the matrix.
    values: Vec<f64>,
}

impl Tile {
    /// Gives it a shape. What it then holds is arbitrary.
    #[inline]
    pub fn reshape(&mut self, shape: [u32; 2]) {
        [self.rows, self.columns] = shape.map(|extent| extent as usize);
        if self.values.len() < self.rows * self.columns {
            self.values.resize(self.rows * self.columns, 0.0);
        }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [u32; 2] {
        [self.rows as u32, self.columns as u32]
    }

    #[inline]
    pub fn values(&self) -> &[f64] {
        &self.values[..self.rows * self.columns]
    }

    #[inline]
    pub fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values[..self.rows * self.columns]
    }

    /// Takes the shape and the values of `packed`, whose elements are of type `scalar`.
    pub fn decode(&mut self, scalar: Scalar, packed: &Packed) {
        self.reshape(packed.shape());
        run_vectorized(
            #[inline(always)]
            || scalar.decode(packed.bytes(), self.values_mut()),
        );
    }

    /// Rounds it into `packed`. Integers wrap, unless it `saturates`.
    pub fn encode(&self, scalar: Scalar, saturates: bool, packed: &mut Packed) {
        packed.reshape(scalar.bits(), [self.rows as u32, self.columns as u32]);
        run_vectorized(
            #[inline(always)]
            || scalar.encode(self.values(), saturates, packed.bytes_mut()),
        );
    }

    /// Cuts each row into `blocks`, and multiplies each by `scale(row, block)`.
    pub fn scale_rows(&mut self, blocks: u32, scale: impl Fn(u32, u32) -> f64) {
        let length = self.columns / blocks as usize;
        for (index, values) in (0..).zip(self.values_mut().chunks_mut(length)) {
            let scale = scale(index / blocks, index % blocks);
            values.iter_mut().for_each(|value| *value *= scale);
        }
    }

    /// Likewise for each of up to 256 columns.
    pub fn scale_columns(&mut self, blocks: u32, scale: impl Fn(u32, u32) -> f64) {
        let (columns, mut scales) = (self.columns, [0.0; 256]);
        let length = self.rows / blocks as usize * columns;
        for (block, rows) in (0..).zip(self.values_mut().chunks_mut(length)) {
            (0..)
                .zip(&mut scales[..columns])
                .for_each(|(column, x)| *x = scale(column, block));
            for row in rows.chunks_mut(columns) {
                row.iter_mut()
                    .zip(&scales)
                    .for_each(|(value, scale)| *value *= scale);
            }
        }
    }

    /// Adds the product of `a`, which is M by K, and `b`, which is K by N. M is a multiple of 4, and
    /// N of 8.
    pub fn add_product(&mut self, a: &Self, b: &Self) {
        let (depth, across) = (a.columns, self.columns / WIDTH);
        assert_eq!(
            [a.rows, depth, b.columns],
            [self.rows, b.rows, self.columns]
        );
        assert!(self.rows.is_multiple_of(HEIGHT) && self.columns.is_multiple_of(WIDTH));
        let (a, b) = (a.values(), b.values().as_chunks::<WIDTH>().0);
        let sums = self.values_mut().as_chunks_mut::<WIDTH>().0;
        run_vectorized(
            #[inline(always)]
            || {
                let bands = sums.chunks_exact_mut(HEIGHT * across);
                for (sums, a) in bands.zip(a.chunks_exact(HEIGHT * depth)) {
                    add_band(sums, a, b, [depth, across]);
                }
            },
        );
    }
}

/// Adds the product to [`HEIGHT`] rows of sums, given those rows of A.
#[inline(always)]
fn add_band(sums: &mut [[f64; WIDTH]], a: &[f64], b: &[[f64; WIDTH]], [depth, across]: [usize; 2]) {
    let a: [&[f64]; HEIGHT] = std::array::from_fn(|row| &a[row * depth..][..depth]);
    for x in 0..across {
        let mut held = [[0.0; WIDTH]; HEIGHT];
        for (row, held) in held.iter_mut().enumerate() {
            *held = sums[row * across + x];
        }
        for k in 0..depth {
            let b = &b[k * across + x];
            for (held, a) in held.iter_mut().zip(a) {
                for (sum, &b) in held.iter_mut().zip(b) {
                    *sum = a[k].mul_add(b, *sum);
                }
            }
        }
        for (row, held) in held.iter().enumerate() {
            sums[row * across + x] = *held;
        }
    }
}
