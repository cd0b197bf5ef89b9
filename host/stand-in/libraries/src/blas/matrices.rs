//! Functions of matrices other than `gemm` and `gemv`.

use std::ffi::c_int;

use grace_stand_in_api::library::CardMemory;

use super::context::Context;
use super::product::{self, combine};
use crate::arguments::{Factor, Parameter, Pointer};
use crate::constants::*;
use crate::error::{Error, Result};
use crate::handles::Handle;
use crate::matrix::View;
use crate::number::Number;
use crate::work;

/// Whether `value` is the first of an enumeration's two values.
fn is_first(value: c_int, [first, second]: [c_int; 2]) -> Result<bool> {
    Error::Invalid.unless(value == first || value == second).map(|()| value == first)
}

fn is_left(side: c_int) -> Result<bool> {
    is_first(side, [CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT])
}

fn is_lower(fill: c_int) -> Result<bool> {
    is_first(fill, [CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER])
}

/// `A += alpha x op(y)`.
fn outer(
    handle: Handle, op: c_int, [m, n]: [i64; 2], alpha: Parameter, [x, y, a]: [(Pointer, i64); 3],
) -> Result {
    let (context, a) = (Context::of(handle)?, View::matrix(a.0, m, n, a.1)?);
    Error::Invalid.unless(x.1 != 0 && y.1 != 0)?;
    if a.is_empty() {
        return Ok(());
    }
    let views = [View::vector(x.0, m, x.1)?, View::vector(y.0, n, y.1)?.apply(op)?, a];
    let one = Factor::Known(Number::real(1.0));
    product::give_with(context, context.factor(alpha)?, views.map(Into::into), one, 1)
}

pub fn ger(
    handle: Handle, m: i64, n: i64, alpha: Parameter, x: Pointer, incx: i64, y: Pointer, incy: i64,
    a: Pointer, lda: i64,
) -> Result {
    outer(handle, CUBLAS_OP_T, [m, n], alpha, [(x, incx), (y, incy), (a, lda)])
}

pub fn gerc(
    handle: Handle, m: i64, n: i64, alpha: Parameter, x: Pointer, incx: i64, y: Pointer, incy: i64,
    a: Pointer, lda: i64,
) -> Result {
    outer(handle, CUBLAS_OP_C, [m, n], alpha, [(x, incx), (y, incy), (a, lda)])
}

/// `C = alpha op(A) + beta op(B)`.
pub fn geam(
    handle: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, alpha: Parameter, a: Pointer, lda: i64,
    beta: Parameter, b: Pointer, ldb: i64, c: Pointer, ldc: i64,
) -> Result {
    let context = Context::of(handle)?;
    let may_overlap = |x: Pointer, op, ld| x.address != c.address || (op == CUBLAS_OP_N && ld == ldc);
    let is_safe = may_overlap(a, op_a, lda) && may_overlap(b, op_b, ldb);
    let (a, b) = (View::operated(op_a, a, m, n, lda)?, View::operated(op_b, b, m, n, ldb)?);
    let c = View::matrix(c, m, n, ldc)?;
    if c.is_empty() {
        return Ok(());
    }
    Error::Invalid.unless(is_safe)?;
    let (alpha, beta) = (context.factor(alpha)?, context.factor(beta)?);
    let operands = [alpha.reads(&[a]), beta.reads(&[b]), vec![c]].concat();
    let work = move |memory: &CardMemory| {
        let (alpha, beta) = (alpha.get(memory)?, beta.get(memory)?);
        c.store(memory, &combine(alpha, a.load_unless_zero(alpha, memory)?, beta, b, memory)?)
    };
    work::give(context.stream, operands, Box::new(work))
}

/// `C = diag(x) A`, or `A diag(x)`.
pub fn dgmm(
    handle: Handle, side: c_int, m: i64, n: i64, a: Pointer, lda: i64, x: Pointer, incx: i64,
    c: Pointer, ldc: i64,
) -> Result {
    let (context, is_left) = (Context::of(handle)?, is_left(side)?);
    let (a, c) = (View::matrix(a, m, n, lda)?, View::matrix(c, m, n, ldc)?);
    if c.is_empty() {
        return Ok(());
    }
    let x = View::vector(x, if is_left { m } else { n }, incx)?;
    let work = move |memory: &CardMemory| {
        let x = x.load(memory)?;
        let scaled = a.load(memory)?.map(|i, j, a| a * x.get(if is_left { i } else { j }, 0));
        c.store(memory, &scaled)
    };
    work::give(context.stream, vec![a, x, c], Box::new(work))
}

/// `C = alpha op(A) op(A)ᵀ + beta C`, in one triangle of `C`.
pub fn syrk(
    handle: Handle, fill: c_int, op: c_int, n: i64, k: i64, alpha: Parameter, a: Pointer, lda: i64,
    beta: Parameter, c: Pointer, ldc: i64,
) -> Result {
    let (context, is_lower) = (Context::of(handle)?, is_lower(fill)?);
    Error::Invalid.unless(op != CUBLAS_OP_C || !a.kind.is_complex())?;
    let (a, c) = (View::operated(op, a, n, k, lda)?, View::matrix(c, n, n, ldc)?);
    if c.is_empty() {
        return Ok(());
    }
    let (alpha, beta) = (context.factor(alpha)?, context.factor(beta)?);
    let operands = [alpha.reads(&[a]), beta.reads(&[]), vec![c]].concat();
    let work = move |memory: &CardMemory| {
        let (alpha, beta) = (alpha.get(memory)?, beta.get(memory)?);
        let a = a.load_unless_zero(alpha, memory)?;
        let whole = combine(alpha, a.times(&a.clone().transposed())?, beta, c, memory)?;
        let pick = |i, j, old| if i == j || (i > j) == is_lower { whole.get(i, j) } else { old };
        c.store(memory, &c.load(memory)?.map(pick))
    };
    work::give(context.stream, operands, Box::new(work))
}

/// Solves `op(A) X = alpha B`, or `X op(A) = alpha B`, for a triangular `A`. `X` replaces `B`.
pub fn trsm(
    handle: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
    alpha: Parameter, a: Pointer, lda: i64, b: Pointer, ldb: i64,
) -> Result {
    let (context, is_left) = (Context::of(handle)?, is_left(side)?);
    let is_unit = is_first(diagonal, [CUBLAS_DIAG_UNIT, CUBLAS_DIAG_NON_UNIT])?;
    let order = if is_left { m } else { n };
    let (a, b) = (View::operated(op, a, order, order, lda)?, View::matrix(b, m, n, ldb)?);
    // Transposing both sides moves `A` to the left. Each transposition swaps its triangles.
    let (a, b) = if is_left { (a, b) } else { (a.transposed(), b.transposed()) };
    let is_lower = is_lower(fill)? ^ (op != CUBLAS_OP_N) ^ !is_left;
    if b.is_empty() {
        return Ok(());
    }
    let alpha = context.factor(alpha)?;
    let work = move |memory: &CardMemory| {
        let alpha = alpha.get(memory)?;
        let mut x = b.load_unless_zero(alpha, memory)?;
        if alpha != Number::ZERO {
            let a = a.load(memory)?;
            let row = |step: usize| if is_lower { step } else { a.rows - 1 - step };
            for (j, step) in (0..x.columns).flat_map(|j| (0..a.rows).map(move |step| (j, step))) {
                let i = row(step);
                let known = (0..step).map(row).map(|k| a.get(i, k) * x.get(k, j)).sum();
                let rest = alpha * x.get(i, j) - known;
                x.set(i, j, if is_unit { rest } else { rest / a.get(i, i) });
            }
        }
        b.store(memory, &x)
    };
    work::give(context.stream, [alpha.reads(&[a]), vec![b]].concat(), Box::new(work))
}
