//! Matrices in the host's memory.

use crate::error::{Error, Result};
use crate::number::Number;

/// A vector is a matrix of one column.
#[derive(Clone)]
pub struct Dense {
    pub rows: usize,
    pub columns: usize,
    /// Whether the elements are stored row by row.
    is_transposed: bool,
    re: Vec<f64>,
    /// Empty while every element is real.
    im: Vec<f64>,
}

impl Dense {
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let (count, mut re) = (rows.saturating_mul(columns), Vec::new());
        re.try_reserve_exact(count).or(Err(Error::OutOfMemory))?;
        re.resize(count, 0.0);
        Ok(Self { rows, columns, is_transposed: false, re, im: Vec::new() })
    }

    pub fn scalar(value: Number) -> Result<Self> {
        Ok(Self::zeros(1, 1)?.map(|_, _, _| value))
    }

    fn steps(&self) -> (usize, usize) {
        if self.is_transposed { (self.columns, 1) } else { (1, self.rows) }
    }

    fn index(&self, row: usize, column: usize) -> usize {
        let (down, across) = self.steps();
        row * down + column * across
    }

    pub fn get(&self, row: usize, column: usize) -> Number {
        let index = self.index(row, column);
        Number { re: self.re[index], im: self.im.get(index).copied().unwrap_or(0.0) }
    }

    pub fn set(&mut self, row: usize, column: usize, value: Number) {
        let index = self.index(row, column);
        self.re[index] = value.re;
        if value.im != 0.0 || !self.im.is_empty() {
            self.im.resize(self.re.len(), 0.0);
            self.im[index] = value.im;
        }
    }

    /// The elements, column by column.
    pub fn elements(&self) -> impl Iterator<Item = Number> {
        (0..self.columns).flat_map(move |j| (0..self.rows).map(move |i| self.get(i, j)))
    }

    /// Replaces each element by `f` of its row, its column and its value.
    pub fn map(mut self, mut f: impl FnMut(usize, usize, Number) -> Number) -> Self {
        for column in 0..self.columns {
            for row in 0..self.rows {
                self.set(row, column, f(row, column, self.get(row, column)));
            }
        }
        self
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, is_transposed: !self.is_transposed, ..self }
    }

    pub fn conjugated(mut self) -> Self {
        self.im.iter_mut().for_each(|im| *im = -*im);
        self
    }

    /// The sum of each row.
    pub fn row_sums(&self) -> Result<Self> {
        let sum = |row, _, _| (0..self.columns).map(|column| self.get(row, column)).sum();
        Ok(Self::zeros(self.rows, 1)?.map(sum))
    }

    pub fn times(&self, other: &Self) -> Result<Self> {
        assert_eq!(self.columns, other.rows);
        let mut product = Self::zeros(self.rows, other.columns)?;
        let (m, k, n) = (self.rows, self.columns, other.columns);
        let ((a_down, a_across), (b_down, b_across)) = (self.steps(), other.steps());
        let add = |sum: &mut [f64], sign: f64, a: &[f64], b: &[f64]| {
            if a.is_empty() || b.is_empty() {
                return;
            }
            assert_eq!([a.len(), b.len(), sum.len()], [m * k, k * n, m * n]);
            // SAFETY: the slices have those sizes, and the steps reach each element once.
            unsafe {
                matrixmultiply::dgemm(
                    m, k, n, sign,
                    a.as_ptr(), a_down as isize, a_across as isize,
                    b.as_ptr(), b_down as isize, b_across as isize,
                    1.0, sum.as_mut_ptr(), 1, m as isize,
                );
            }
        };
        add(&mut product.re, 1.0, &self.re, &other.re);
        if !self.im.is_empty() || !other.im.is_empty() {
            product.im = Self::zeros(m, n)?.re;
            add(&mut product.re, -1.0, &self.im, &other.im);
            add(&mut product.im, 1.0, &self.re, &other.im);
            add(&mut product.im, 1.0, &self.im, &other.re);
        }
        Ok(product)
    }
}
