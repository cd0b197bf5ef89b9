//! Matrices and vectors in the card's memory.

use std::ffi::c_int;

use grace_stand_in_api::library::CardMemory;

use crate::arguments::Pointer;
use crate::constants::{CUBLAS_OP_C, CUBLAS_OP_N, CUBLAS_OP_T};
use crate::dense::Dense;
use crate::error::{Error, Result, size};
use crate::number::{Kind, Number};

/// Where the elements of a matrix are. A vector is a matrix of one column.
#[derive(Clone, Copy)]
pub struct View {
    /// The element with the lowest address.
    pub start: Pointer,
    pub rows: usize,
    pub columns: usize,
    /// The distance in elements from one row to the next. If it is negative, the last row is first.
    down: i64,
    /// Likewise for columns.
    across: i64,
    is_conjugated: bool,
}

impl View {
    /// A matrix that is stored column by column, `leading` elements apart.
    pub fn matrix(start: Pointer, rows: i64, columns: i64, leading: i64) -> Result<Self> {
        Error::Invalid.unless(leading >= rows.max(1))?;
        Ok(Self { columns: size(columns)?, across: leading, ..Self::vector(start, rows, 1)? })
    }

    /// A matrix that has this shape once a `cublasOperation_t` has been applied to it.
    pub fn operated(
        operation: c_int, start: Pointer, rows: i64, columns: i64, leading: i64,
    ) -> Result<Self> {
        match operation {
            CUBLAS_OP_N => Self::matrix(start, rows, columns, leading),
            _ => Self::matrix(start, columns, rows, leading)?.apply(operation),
        }
    }

    pub fn vector(start: Pointer, count: i64, step: i64) -> Result<Self> {
        Ok(Self { rows: size(count)?, down: step, ..Self::element(start) })
    }

    pub fn element(start: Pointer) -> Self {
        Self { start, rows: 1, columns: 1, down: 1, across: 1, is_conjugated: false }
    }

    /// Applies a `cublasOperation_t`.
    pub fn apply(self, operation: c_int) -> Result<Self> {
        match operation {
            CUBLAS_OP_N => Ok(self),
            CUBLAS_OP_T => Ok(self.transposed()),
            CUBLAS_OP_C => Ok(self.transposed().conjugated()),
            _ => Err(Error::Invalid),
        }
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, down: self.across, across: self.down, ..self }
    }

    pub fn conjugated(self) -> Self {
        Self { is_conjugated: !self.is_conjugated, ..self }
    }

    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// The same elements at the address that the emulator knows, if all lie in one allocation.
    pub fn checked(mut self, memory: &CardMemory) -> Result<Self> {
        if self.is_empty() {
            return Ok(self);
        }
        let (address, element) = (self.start.address, self.start.kind.bytes() as u64);
        let span = |count: usize, step: i64| (count as u64 - 1).saturating_mul(step.unsigned_abs());
        let last = span(self.rows, self.down).saturating_add(span(self.columns, self.across));
        let bytes = last.saturating_add(1).saturating_mul(element);
        let fault = |what| Error::BadMemory(format!("an operand of {bytes} bytes {what}"));
        self.start.address = (memory.reach(address, bytes))
            .ok_or_else(|| fault("does not lie within one allocation that the GPU can reach"))?;
        match address % element {
            0 => Ok(self),
            _ => Err(fault("is misaligned")),
        }
    }

    /// Whether it is quicker to move its rows than its columns.
    fn is_by_rows(self) -> bool {
        self.down != 1 && self.across == 1 && self.columns > 1
    }

    /// Calls `visit` with the address, the first row and the column of each run of neighbouring
    /// elements, and the run's length. The view must have been checked.
    fn runs(self, visit: &mut dyn FnMut(u64, usize, usize, usize) -> Result) -> Result {
        const LONGEST: usize = 1 << 16;
        let longest = if self.down == 1 { LONGEST } else { 1 };
        let offset = |index: usize, count: usize, step: i64| {
            (if step < 0 { count - 1 - index } else { index }) as u64 * step.unsigned_abs()
        };
        for column in (0..self.columns).take_while(|_| self.rows > 0) {
            for row in (0..self.rows).step_by(longest) {
                let index = offset(row, self.rows, self.down) + offset(column, self.columns, self.across);
                let address = self.start.address + index * self.start.kind.bytes() as u64;
                visit(address, row, column, longest.min(self.rows - row))?;
            }
        }
        Ok(())
    }

    pub fn load(self, memory: &CardMemory) -> Result<Dense> {
        if self.is_by_rows() {
            return Ok(self.transposed().load(memory)?.transposed());
        }
        let (view, kind) = (self.checked(memory)?, self.start.kind);
        let (mut dense, mut bytes) = (Dense::zeros(self.rows, self.columns)?, Vec::new());
        view.runs(&mut |address, first, column, length| {
            bytes.resize(length * kind.bytes(), 0);
            memory.read(address, &mut bytes)?;
            for (row, element) in (first..).zip(bytes.chunks_exact(kind.bytes())) {
                dense.set(row, column, kind.decode(element));
            }
            Ok(())
        })?;
        Ok(if self.is_conjugated { dense.conjugated() } else { dense })
    }

    /// As BLAS reads an operand that has this factor: if that is zero, not at all.
    pub fn load_unless_zero(self, factor: Number, memory: &CardMemory) -> Result<Dense> {
        match factor == Number::ZERO {
            true => Dense::zeros(self.rows, self.columns),
            false => self.load(memory),
        }
    }

    pub fn store(self, memory: &CardMemory, dense: &Dense) -> Result {
        let (is_by_rows, mut bytes) = (self.is_by_rows(), Vec::new());
        let view = if is_by_rows { self.transposed() } else { self };
        view.checked(memory)?.runs(&mut |address, first, j, length| {
            bytes.clear();
            for i in first..first + length {
                let value = if is_by_rows { dense.get(j, i) } else { dense.get(i, j) };
                self.start.kind.encode(value, &mut bytes);
            }
            Ok(memory.write(address, &bytes)?)
        })
    }

    /// The bytes of the elements, column by column. Unlike [`View::load`], it changes no NaN.
    pub fn load_bytes(self, memory: &CardMemory) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.checked(memory)?.runs(&mut |address, _, _, length| {
            let (start, more) = (bytes.len(), length * self.start.kind.bytes());
            bytes.try_reserve(more).or(Err(Error::OutOfMemory))?;
            bytes.resize(start + more, 0);
            Ok(memory.read(address, &mut bytes[start..])?)
        })?;
        Ok(bytes)
    }

    pub fn store_bytes(self, memory: &CardMemory, mut bytes: &[u8]) -> Result {
        self.checked(memory)?.runs(&mut |address, _, _, length| {
            let run;
            (run, bytes) = bytes.split_at(length * self.start.kind.bytes());
            Ok(memory.write(address, run)?)
        })
    }
}

/// How the matrices of a batch are found.
#[derive(Clone, Copy)]
pub enum Spacing {
    /// They are this many elements apart.
    Strided(i64),
    /// The view's address is that of an array of their addresses.
    Listed,
}

/// Matrices of one shape.
#[derive(Clone, Copy)]
pub struct Batch {
    pub view: View,
    pub spacing: Spacing,
}

impl From<View> for Batch {
    fn from(view: View) -> Self {
        Self { view, spacing: Spacing::Strided(0) }
    }
}

impl Batch {
    /// The matrix of this index, or for a list, the place of its address.
    fn place(self, index: usize) -> View {
        let (mut view, stride) = match self.spacing {
            Spacing::Strided(stride) => (self.view, stride),
            Spacing::Listed => (View::element(self.view.start.of(Kind::U64)), 1),
        };
        let bytes = stride.saturating_mul(index as i64).saturating_mul(view.start.kind.bytes() as i64);
        view.start.address = view.start.address.saturating_add_signed(bytes);
        view
    }

    pub fn at(self, index: usize, memory: &CardMemory) -> Result<View> {
        let (place, mut view) = (self.place(index), self.view);
        view.start.address = match self.spacing {
            Spacing::Listed if !view.is_empty() => {
                let bytes = place.load_bytes(memory)?;
                u64::from_le_bytes(bytes.try_into().or(Err(Error::Internal))?)
            }
            Spacing::Listed | Spacing::Strided(_) => place.start.address,
        };
        Ok(view)
    }

    /// What can be checked of `count` matrices before earlier work has run: the first and the last.
    pub fn ends(self, count: usize) -> Vec<View> {
        match count == 0 || self.view.is_empty() {
            true => Vec::new(),
            false => vec![self.place(0), self.place(count - 1)],
        }
    }
}
