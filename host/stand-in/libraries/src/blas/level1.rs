//! Functions of vectors. As in BLAS, a count below one is no error, and means an empty vector.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use grace_stand_in_api::library::{self, CardMemory};

use super::context::Context;
use super::product::combine;
use crate::arguments::{Parameter, Pointer};
use crate::dense::Dense;
use crate::error::{Error, Result};
use crate::handles::Handle;
use crate::matrix::View;
use crate::number::{Kind, Number};
use crate::work;

fn vector(start: Pointer, n: i64, step: i64) -> Result<View> {
    View::vector(start, n.max(0), step)
}

/// For the functions of one vector, which take it for empty unless its step is positive.
fn forward(start: Pointer, n: i64, step: i64) -> Result<View> {
    vector(start, if step > 0 { n } else { 0 }, step)
}

pub fn axpy(handle: Handle, n: i64, alpha: Parameter, x: Pointer, incx: i64, y: Pointer, incy: i64) -> Result {
    let (context, x, y) = (Context::of(handle)?, vector(x, n, incx)?, vector(y, n, incy)?);
    if y.is_empty() {
        return Ok(());
    }
    let alpha = context.factor(alpha)?;
    let work = move |memory: &CardMemory| match alpha.get(memory)? {
        Number::ZERO => Ok(()),
        alpha => y.store(memory, &combine(alpha, x.load(memory)?, Number::real(1.0), y, memory)?),
    };
    work::give(context.stream, alpha.reads(&[x, y]), Box::new(work))
}

pub fn scal(handle: Handle, n: i64, alpha: Parameter, x: Pointer, incx: i64) -> Result {
    let (context, x) = (Context::of(handle)?, forward(x, n, incx)?);
    if x.is_empty() {
        return Ok(());
    }
    let alpha = context.factor(alpha)?;
    let work = move |memory: &CardMemory| {
        let alpha = alpha.get(memory)?;
        x.store(memory, &x.load(memory)?.map(|_, _, x| alpha * x))
    };
    work::give(context.stream, [alpha.reads(&[]), vec![x]].concat(), Box::new(work))
}

pub fn copy(handle: Handle, n: i64, x: Pointer, incx: i64, y: Pointer, incy: i64) -> Result {
    let (context, x, y) = (Context::of(handle)?, vector(x, n, incx)?, vector(y, n, incy)?);
    let work = move |memory: &CardMemory| y.store_bytes(memory, &x.load_bytes(memory)?);
    work::give(context.stream, vec![x, y], Box::new(work))
}

pub fn swap(handle: Handle, n: i64, x: Pointer, incx: i64, y: Pointer, incy: i64) -> Result {
    let (context, x, y) = (Context::of(handle)?, vector(x, n, incx)?, vector(y, n, incy)?);
    let work = move |memory: &CardMemory| {
        let (old_x, old_y) = (x.load_bytes(memory)?, y.load_bytes(memory)?);
        x.store_bytes(memory, &old_y).and(y.store_bytes(memory, &old_x))
    };
    work::give(context.stream, vec![x, y], Box::new(work))
}

/// Gives `f` of the vectors as the result. If that is on the host, the call waits for it.
fn reduce(handle: Handle, vectors: Vec<View>, result: Parameter, f: fn(&[Dense]) -> Number) -> Result {
    let (context, mut operands) = (Context::of(handle)?, vectors.clone());
    let compute = move |memory: &CardMemory| {
        let vectors: Result<Vec<_>> = vectors.iter().map(|vector| vector.load(memory)).collect();
        let mut bytes = Vec::new();
        result.kind().encode(f(&vectors?), &mut bytes);
        Ok::<_, Error>(bytes)
    };
    if context.is_on_card() {
        let place = View::element(result.on_card()?);
        operands.push(place);
        let work = move |memory: &CardMemory| place.store_bytes(memory, &compute(memory)?);
        return work::give(context.stream, operands, Box::new(work));
    }
    result.on_host()?;
    library::start()?;
    // A stream that is being captured cannot be waited for, and must not get the work.
    library::wait(context.stream)?;
    let answer = Arc::new(OnceLock::new());
    let place = answer.clone();
    let work = move |memory: &CardMemory| compute(memory).map(|bytes| drop(place.set(bytes)));
    work::give(context.stream, operands, Box::new(work))?;
    library::wait(context.stream)?;
    // SAFETY: these are the bytes of one element of the result's type.
    unsafe { result.write(answer.get().ok_or(Error::Driver)?) }
}

fn inner_product(vectors: &[Dense]) -> Number {
    (vectors[0].elements().zip(vectors[1].elements())).map(|(x, y)| x * y).sum()
}

pub fn dot(handle: Handle, n: i64, x: Pointer, incx: i64, y: Pointer, incy: i64, result: Parameter) -> Result {
    reduce(handle, vec![vector(x, n, incx)?, vector(y, n, incy)?], result, inner_product)
}

pub fn dotc(handle: Handle, n: i64, x: Pointer, incx: i64, y: Pointer, incy: i64, result: Parameter) -> Result {
    let vectors = vec![vector(x, n, incx)?.conjugated(), vector(y, n, incy)?];
    reduce(handle, vectors, result, inner_product)
}

pub fn nrm2(handle: Handle, n: i64, x: Pointer, incx: i64, result: Parameter) -> Result {
    reduce(handle, vec![forward(x, n, incx)?], result, |x| {
        // The squares are those of ratios to the largest part, so that none overflows.
        let parts = || x[0].elements().flat_map(|x| [x.re.abs(), x.im.abs()]);
        let largest = parts().fold(0.0, f64::max).clamp(f64::MIN_POSITIVE, f64::MAX);
        let scale = largest.log2().floor().min(1023.0).exp2();
        Number::real(parts().map(|x| (x / scale).powi(2)).fold(0.0, |a, b| a + b).sqrt() * scale)
    })
}

pub fn asum(handle: Handle, n: i64, x: Pointer, incx: i64, result: Parameter) -> Result {
    reduce(handle, vec![forward(x, n, incx)?], result, |x| {
        x[0].elements().map(|x| Number::real(x.magnitude())).sum()
    })
}

/// The position, from 1, of the first element whose magnitude no other beats; or 0 if there is none.
fn best(x: &Dense, beats: fn(&f64, &f64) -> bool) -> Number {
    let magnitudes = x.elements().map(Number::magnitude).zip(1_u64..);
    let best = magnitudes.reduce(|best, next| if beats(&next.0, &best.0) { next } else { best });
    Number::real(best.map_or(0, |(_, position)| position) as f64)
}

pub fn amax(handle: Handle, n: i64, x: Pointer, incx: i64, result: Parameter) -> Result {
    reduce(handle, vec![forward(x, n, incx)?], result, |x| best(&x[0], f64::gt))
}

pub fn amin(handle: Handle, n: i64, x: Pointer, incx: i64, result: Parameter) -> Result {
    reduce(handle, vec![forward(x, n, incx)?], result, |x| best(&x[0], f64::lt))
}

pub fn axpy_ex(
    handle: Handle, n: i64, alpha: Parameter, alpha_type: c_int, x: Pointer, x_type: c_int, incx: i64,
    y: Pointer, y_type: c_int, incy: i64, _compute: c_int,
) -> Result {
    let (x, y) = (x.of(Kind::of(x_type)?), y.of(Kind::of(y_type)?));
    axpy(handle, n, alpha.of(Kind::of(alpha_type)?), x, incx, y, incy)
}

pub fn scal_ex(
    handle: Handle, n: i64, alpha: Parameter, alpha_type: c_int, x: Pointer, x_type: c_int, incx: i64,
    _compute: c_int,
) -> Result {
    scal(handle, n, alpha.of(Kind::of(alpha_type)?), x.of(Kind::of(x_type)?), incx)
}

pub fn dot_ex(
    handle: Handle, n: i64, x: Pointer, x_type: c_int, incx: i64, y: Pointer, y_type: c_int, incy: i64,
    result: Parameter, result_type: c_int, _compute: c_int,
) -> Result {
    let (x, y) = (x.of(Kind::of(x_type)?), y.of(Kind::of(y_type)?));
    dot(handle, n, x, incx, y, incy, result.of(Kind::of(result_type)?))
}

pub fn dotc_ex(
    handle: Handle, n: i64, x: Pointer, x_type: c_int, incx: i64, y: Pointer, y_type: c_int, incy: i64,
    result: Parameter, result_type: c_int, _compute: c_int,
) -> Result {
    let (x, y) = (x.of(Kind::of(x_type)?), y.of(Kind::of(y_type)?));
    dotc(handle, n, x, incx, y, incy, result.of(Kind::of(result_type)?))
}

pub fn nrm2_ex(
    handle: Handle, n: i64, x: Pointer, x_type: c_int, incx: i64, result: Parameter, result_type: c_int,
    _compute: c_int,
) -> Result {
    // A norm is real, even if its type is given as that of a complex vector.
    let kind = match Kind::of(result_type)? {
        Kind::C32 => Kind::F32,
        Kind::C64 => Kind::F64,
        kind => kind,
    };
    nrm2(handle, n, x.of(Kind::of(x_type)?), incx, result.of(kind))
}
