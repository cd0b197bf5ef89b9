//! `D = epilogue(alpha A B + beta C)`, as its descriptors give it.

use std::ffi::c_int;

use grace_cuda::StreamHandle;
use grace_stand_in_api::library::CardMemory;

use super::attributes::{Layout, Operation};
use super::descriptor::Values;
use super::epilogue::{Epilogue, Scaling, scale};
use crate::arguments::{Factor, Parameter, Pointer};
use crate::blas::factor_kind;
use crate::constants::*;
use crate::error::{Error, Result, size};
use crate::matrix::{Batch, Spacing, View};
use crate::number::{Kind, Number};
use crate::work;

/// The attributes that are covered only at their default values, and what another value asks for.
const FIXED: [(c_int, c_int, &str); 5] = [
    (CUBLASLT_MATMUL_DESC_FILL_MODE, CUBLAS_FILL_MODE_FULL, "a triangular result"),
    (CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 0, "more than one scale for A"),
    (CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 0, "more than one scale for B"),
    (CUBLASLT_MATMUL_DESC_C_SCALE_MODE, 0, "more than one scale for C"),
    (CUBLASLT_MATMUL_DESC_D_SCALE_MODE, 0, "more than one scale for D"),
];

pub struct Problem {
    operation: Values<Operation>,
    /// A, B and C with their operations applied, and D.
    matrices: [Batch; 4],
    count: usize,
    factor_kind: Kind,
    epilogue: Epilogue,
}

/// Alpha and beta may each be one number, or one for each row.
#[derive(Clone, Copy)]
enum RowFactor {
    One(Factor),
    Each(Batch),
}

impl RowFactor {
    fn get(self, index: usize, rows: usize, memory: &CardMemory) -> Result<Vec<Number>> {
        match self {
            Self::One(factor) => Ok(vec![factor.get(memory)?; rows]),
            Self::Each(batch) => Ok(batch.at(index, memory)?.load(memory)?.elements().collect()),
        }
    }

    fn reads(self, operands: &[View], count: usize) -> Vec<View> {
        match self {
            Self::One(factor) => factor.reads(operands),
            Self::Each(batch) => batch.ends(count),
        }
    }
}

fn batch(layout: &Values<Layout>, address: u64, operation: c_int) -> Result<Batch> {
    let start = Pointer { address, kind: Kind::of(layout.code(CUBLASLT_MATRIX_LAYOUT_TYPE))? };
    let rows = layout.get(CUBLASLT_MATRIX_LAYOUT_ROWS);
    let columns = layout.get(CUBLASLT_MATRIX_LAYOUT_COLS);
    let leading = layout.get(CUBLASLT_MATRIX_LAYOUT_LD);
    let view = match layout.code(CUBLASLT_MATRIX_LAYOUT_ORDER) {
        CUBLASLT_ORDER_COL => View::matrix(start, rows, columns, leading)?,
        CUBLASLT_ORDER_ROW => View::matrix(start, columns, rows, leading)?.transposed(),
        _ => return Err(Error::NotCovered("a tiled order of elements".into())),
    };
    if layout.get(CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET) != 0 {
        return Err(Error::NotCovered("complex numbers in two planes".into()));
    }
    let spacing = match layout.code(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE) {
        CUBLASLT_BATCH_MODE_POINTER_ARRAY => Spacing::Listed,
        // One matrix can serve a whole batch.
        CUBLASLT_BATCH_MODE_STRIDED if layout.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) == 1 => Spacing::Strided(0),
        CUBLASLT_BATCH_MODE_STRIDED => Spacing::Strided(layout.get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)),
        _ => return Err(Error::Invalid),
    };
    Ok(Batch { view: view.apply(operation)?, spacing })
}

impl Problem {
    pub fn new(operation: Values<Operation>, layouts: [Values<Layout>; 4], addresses: [u64; 4]) -> Result<Self> {
        if let Some(row) = FIXED.iter().find(|row| operation.code(row.0) != row.1) {
            return Err(Error::NotCovered(row.2.into()));
        }
        let operated = |index: usize, id| batch(&layouts[index], addresses[index], operation.code(id));
        let matrices = [
            operated(0, CUBLASLT_MATMUL_DESC_TRANSA)?,
            operated(1, CUBLASLT_MATMUL_DESC_TRANSB)?,
            operated(2, CUBLASLT_MATMUL_DESC_TRANSC)?,
            batch(&layouts[3], addresses[3], CUBLAS_OP_N)?,
        ];
        let [a, b, c, d] = matrices.map(|batch| batch.view);
        let shapes = [(a.rows, b.columns), (c.rows, c.columns)];
        Error::Invalid.unless(a.columns == b.rows && shapes == [(d.rows, d.columns); 2])?;
        let counts = layouts.map(|layout| layout.get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT));
        Error::Invalid.unless(counts.iter().all(|&count| count == 1 || count == counts[3]))?;

        let compute = operation.code(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
        let usual = factor_kind(compute, a.start.kind, b.start.kind, d.start.kind)?;
        let factor_kind = Kind::of(operation.code(CUBLASLT_MATMUL_DESC_SCALE_TYPE))?;
        // The factors of a product in half precision may be in single precision.
        Error::Invalid.unless(factor_kind == usual || (factor_kind, usual) == (Kind::F32, Kind::F16))?;
        let epilogue = Epilogue::new(&operation, c.start.kind, d)?;
        Ok(Self { operation, matrices, count: size(counts[3])?, factor_kind, epilogue })
    }

    fn factors(&self, alpha: Parameter, beta: Parameter) -> Result<[RowFactor; 2]> {
        let one = |factor: Parameter, is_on_card| factor.of(self.factor_kind).factor(is_on_card).map(RowFactor::One);
        let each = |factor: Parameter, stride| {
            let rows = self.matrices[3].view.rows as i64;
            let view = View::vector(factor.on_card()?.of(self.factor_kind), rows, 1)?;
            Ok::<_, Error>(RowFactor::Each(Batch { view, spacing: Spacing::Strided(stride) }))
        };
        let stride = self.operation.get(CUBLASLT_MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE);
        let zero = RowFactor::One(Factor::Known(Number::ZERO));
        Ok(match self.operation.code(CUBLASLT_MATMUL_DESC_POINTER_MODE) {
            CUBLASLT_POINTER_MODE_HOST => [one(alpha, false)?, one(beta, false)?],
            CUBLASLT_POINTER_MODE_DEVICE => [one(alpha, true)?, one(beta, true)?],
            CUBLASLT_POINTER_MODE_DEVICE_VECTOR => [each(alpha, 0)?, each(beta, 0)?],
            CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO => [each(alpha, stride)?, zero],
            CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST => [each(alpha, stride)?, one(beta, false)?],
            _ => return Err(Error::Invalid),
        })
    }

    pub fn give(self, alpha: Parameter, beta: Parameter, stream: StreamHandle) -> Result {
        let ([a, b, c, d], count) = (self.matrices, self.count);
        if count == 0 || d.view.is_empty() {
            return Ok(());
        }
        let [alpha, beta] = self.factors(alpha, beta)?;
        let operands = [
            [a, b, d].map(|batch| batch.ends(count)).concat(),
            alpha.reads(&[], count),
            beta.reads(&c.ends(count), count),
            self.epilogue.operands(count),
        ];
        let work = move |memory: &CardMemory| {
            let scale = |id| scale(&self.operation, id).get(memory);
            let product_scale = scale(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER)? * scale(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER)?;
            let c_scale = scale(CUBLASLT_MATMUL_DESC_C_SCALE_POINTER)?;
            let ids = [CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER];
            let (scaling, rows) = (Scaling::new(&self.operation, ids), d.view.rows);
            (0..count).try_for_each(|index| {
                let load = |batch: Batch| batch.at(index, memory)?.load(memory);
                let (a, b, d) = (load(a)?, load(b)?, d.at(index, memory)?);
                d.checked(memory)?;
                let (alpha, beta) = (alpha.get(index, rows, memory)?, beta.get(index, rows, memory)?);
                let mut sum = a.times(&b)?.map(|i, _, x| alpha[i] * product_scale * x);
                if beta.iter().any(|&beta| beta != Number::ZERO) {
                    let c = load(c)?;
                    sum = sum.map(|i, j, x| x + beta[i] * c_scale * c.get(i, j));
                }
                let result = self.epilogue.apply(sum, [a, b], index, memory)?;
                scaling.store(d, result, index, memory)
            })
        };
        work::give(stream, operands.concat(), Box::new(work))
    }
}
