//! The forms of `gemm` and `gemv`.

use std::ffi::c_int;

use super::context::Context;
use super::{factor_kind, product};
use crate::arguments::{Parameter, Pointer};
use crate::constants::CUBLAS_COMPUTE_32F;
use crate::error::{Error, Result};
use crate::handles::Handle;
use crate::matrix::Spacing::{self, Listed, Strided};
use crate::matrix::{Batch, View};
use crate::number::Kind;

/// An operand: its first element, its leading dimension or its step, and how its batch is laid out.
type Operand = (Pointer, i64, Spacing);

fn any_gemm(
    handle: Handle, [op_a, op_b]: [c_int; 2], [m, n, k]: [i64; 3], [alpha, beta]: [Parameter; 2],
    [a, b, c]: [Operand; 3], count: i64,
) -> Result {
    let context = Context::of(handle)?;
    let batches = [
        Batch { view: View::operated(op_a, a.0, m, k, a.1)?, spacing: a.2 },
        Batch { view: View::operated(op_b, b.0, k, n, b.1)?, spacing: b.2 },
        Batch { view: View::matrix(c.0, m, n, c.1)?, spacing: c.2 },
    ];
    product::give(context, alpha, batches, beta, count)
}

/// Gives the factors and the operands of an `Ex` function the types that its arguments name.
fn typed(
    compute: c_int, types: [c_int; 3], factors: [Parameter; 2], mut operands: [Operand; 3],
) -> Result<([Parameter; 2], [Operand; 3])> {
    for (operand, code) in operands.iter_mut().zip(types) {
        operand.0.kind = Kind::of(code)?;
    }
    let [a, b, c] = operands.map(|operand| operand.0.kind);
    let kind = factor_kind(compute, a, b, c)?;
    Ok((factors.map(|factor| factor.of(kind)), operands))
}

pub fn gemm(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, lda: i64, b: Pointer, ldb: i64, beta: Parameter, c: Pointer, ldc: i64,
) -> Result {
    strided(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1)
}

pub fn batched(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, lda: i64, b: Pointer, ldb: i64, beta: Parameter, c: Pointer, ldc: i64, count: i64,
) -> Result {
    let operands = [(a, lda, Listed), (b, ldb, Listed), (c, ldc, Listed)];
    any_gemm(handle, [op_a, op_b], [m, n, k], [alpha, beta], operands, count)
}

pub fn strided(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, lda: i64, sa: i64, b: Pointer, ldb: i64, sb: i64, beta: Parameter,
    c: Pointer, ldc: i64, sc: i64, count: i64,
) -> Result {
    let operands = [(a, lda, Strided(sa)), (b, ldb, Strided(sb)), (c, ldc, Strided(sc))];
    any_gemm(handle, [op_a, op_b], [m, n, k], [alpha, beta], operands, count)
}

/// `SgemmEx` and `CgemmEx`, whose factors have a type of their own.
pub fn single_ex(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, a_type: c_int, lda: i64, b: Pointer, b_type: c_int, ldb: i64, beta: Parameter,
    c: Pointer, c_type: c_int, ldc: i64,
) -> Result {
    Error::Invalid.unless(Kind::of(c_type)?.is_complex() == alpha.kind().is_complex())?;
    ex(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, CUBLAS_COMPUTE_32F, 0)
}

pub fn ex(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, a_type: c_int, lda: i64, b: Pointer, b_type: c_int, ldb: i64, beta: Parameter,
    c: Pointer, c_type: c_int, ldc: i64, compute: c_int, _algorithm: c_int,
) -> Result {
    let operands = [(a, lda, Strided(0)), (b, ldb, Strided(0)), (c, ldc, Strided(0))];
    let (factors, operands) = typed(compute, [a_type, b_type, c_type], [alpha, beta], operands)?;
    any_gemm(handle, [op_a, op_b], [m, n, k], factors, operands, 1)
}

pub fn batched_ex(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, a_type: c_int, lda: i64, b: Pointer, b_type: c_int, ldb: i64, beta: Parameter,
    c: Pointer, c_type: c_int, ldc: i64, count: i64, compute: c_int, _algorithm: c_int,
) -> Result {
    let operands = [(a, lda, Listed), (b, ldb, Listed), (c, ldc, Listed)];
    let (factors, operands) = typed(compute, [a_type, b_type, c_type], [alpha, beta], operands)?;
    any_gemm(handle, [op_a, op_b], [m, n, k], factors, operands, count)
}

pub fn strided_ex(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64, alpha: Parameter,
    a: Pointer, a_type: c_int, lda: i64, sa: i64, b: Pointer, b_type: c_int, ldb: i64, sb: i64,
    beta: Parameter, c: Pointer, c_type: c_int, ldc: i64, sc: i64, count: i64, compute: c_int,
    _algorithm: c_int,
) -> Result {
    let operands = [(a, lda, Strided(sa)), (b, ldb, Strided(sb)), (c, ldc, Strided(sc))];
    let (factors, operands) = typed(compute, [a_type, b_type, c_type], [alpha, beta], operands)?;
    any_gemm(handle, [op_a, op_b], [m, n, k], factors, operands, count)
}

fn any_gemv(
    handle: Handle, op: c_int, [m, n]: [i64; 2], [alpha, beta]: [Parameter; 2],
    [a, x, y]: [Operand; 3], count: i64,
) -> Result {
    let context = Context::of(handle)?;
    Error::Invalid.unless(x.1 != 0 && y.1 != 0)?;
    let view = View::matrix(a.0, m, n, a.1)?.apply(op)?;
    // Unlike `gemm`, it leaves its result as it is if the matrix is empty.
    let count = if view.is_empty() { count.min(0) } else { count };
    let batches = [
        Batch { view, spacing: a.2 },
        Batch { view: View::vector(x.0, view.columns as i64, x.1)?, spacing: x.2 },
        Batch { view: View::vector(y.0, view.rows as i64, y.1)?, spacing: y.2 },
    ];
    product::give(context, alpha, batches, beta, count)
}

pub fn gemv(
    handle: Handle, op: c_int, m: i64, n: i64, alpha: Parameter, a: Pointer, lda: i64,
    x: Pointer, incx: i64, beta: Parameter, y: Pointer, incy: i64,
) -> Result {
    gemv_strided(handle, op, m, n, alpha, a, lda, 0, x, incx, 0, beta, y, incy, 0, 1)
}

pub fn gemv_batched(
    handle: Handle, op: c_int, m: i64, n: i64, alpha: Parameter, a: Pointer, lda: i64,
    x: Pointer, incx: i64, beta: Parameter, y: Pointer, incy: i64, count: i64,
) -> Result {
    let operands = [(a, lda, Listed), (x, incx, Listed), (y, incy, Listed)];
    any_gemv(handle, op, [m, n], [alpha, beta], operands, count)
}

pub fn gemv_strided(
    handle: Handle, op: c_int, m: i64, n: i64, alpha: Parameter, a: Pointer, lda: i64, sa: i64,
    x: Pointer, incx: i64, sx: i64, beta: Parameter, y: Pointer, incy: i64, sy: i64, count: i64,
) -> Result {
    let operands = [(a, lda, Strided(sa)), (x, incx, Strided(sx)), (y, incy, Strided(sy))];
    any_gemv(handle, op, [m, n], [alpha, beta], operands, count)
}
