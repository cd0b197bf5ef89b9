//! cuBLASLt. It has one algorithm, which needs no workspace.

mod attributes;
mod descriptor;
mod epilogue;
mod functions;
mod problem;

use std::ffi::c_int;

use grace_cuda::{Out, StreamHandle};
use grace_stand_in_api::library;

use self::attributes::{Algorithm, Layout, Operation, Preference};
use self::descriptor::{Described, Descriptor, Values};
pub use self::functions::FAMILIES;
use self::problem::Problem;
use crate::arguments::{Parameter, Pointer};
use crate::blas;
use crate::constants::*;
use crate::error::{Error, Result};
use crate::handles::{Handle, Handles};

static HANDLES: Handles<()> = Handles::new();

/// `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heuristic {
    /// The algorithm's configuration.
    pub algorithm: [u8; Algorithm::ROOM],
    /// The workspace that it needs.
    pub workspace_bytes: usize,
    /// A `cublasStatus_t`.
    pub status: c_int,
    /// How many times it fills the card.
    pub waves: f32,
    reserved: [c_int; 4],
}

impl Heuristic {
    fn only() -> Result<Self> {
        let algorithm = Values::<Algorithm>::new(&[]).into_bytes();
        Ok(Self {
            algorithm: algorithm.try_into().or(Err(Error::Internal))?,
            workspace_bytes: 0,
            status: CUBLAS_STATUS_SUCCESS,
            waves: 1.0,
            reserved: [0; 4],
        })
    }
}

fn create(handle: Out<'_, Handle>) -> Result {
    library::start().or(Err(Error::NoHandle))?;
    Error::Invalid.unless(!handle.is_null())?;
    Ok(handle.set(HANDLES.add(()))?)
}

fn destroy(handle: Handle) -> Result {
    HANDLES.remove(handle)
}

fn layout(kind: c_int, rows: u64, columns: u64, leading: i64) -> Values<Layout> {
    Values::new(&[
        (CUBLASLT_MATRIX_LAYOUT_TYPE, kind.into()),
        (CUBLASLT_MATRIX_LAYOUT_ROWS, rows.cast_signed()),
        (CUBLASLT_MATRIX_LAYOUT_COLS, columns.cast_signed()),
        (CUBLASLT_MATRIX_LAYOUT_LD, leading),
    ])
}

fn create_layout(result: Out<'_, Described<Layout>>, kind: c_int, rows: u64, columns: u64, leading: i64) -> Result {
    layout(kind, rows, columns, leading).create(result)
}

fn initialise_layout(place: Described<Layout>, room: usize, kind: c_int, rows: u64, columns: u64, leading: i64) -> Result {
    layout(kind, rows, columns, leading).write(place, room)
}

fn operation(compute: c_int, scale: c_int) -> Values<Operation> {
    Values::new(&[
        (CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute.into()),
        (CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale.into()),
    ])
}

fn create_operation(result: Out<'_, Described<Operation>>, compute: c_int, scale: c_int) -> Result {
    operation(compute, scale).create(result)
}

fn initialise_operation(place: Described<Operation>, room: usize, compute: c_int, scale: c_int) -> Result {
    operation(compute, scale).write(place, room)
}

fn create_preference(result: Out<'_, Described<Preference>>) -> Result {
    Values::new(&[]).create(result)
}

fn initialise_preference(place: Described<Preference>, room: usize) -> Result {
    Values::new(&[]).write(place, room)
}

/// A handle of cuBLAS serves as one of cuBLASLt too.
fn problem(
    handle: Handle, operation: Described<Operation>, layouts: [Described<Layout>; 4], addresses: [u64; 4],
) -> Result<Problem> {
    if !blas::is_handle(handle) {
        HANDLES.with(handle, |()| Ok(()))?;
    }
    let [a, b, c, d] = layouts.map(Described::read);
    Problem::new(operation.read()?, [a?, b?, c?, d?], addresses)
}

fn heuristic(
    handle: Handle, operation: Described<Operation>, a: Described<Layout>, b: Described<Layout>,
    c: Described<Layout>, d: Described<Layout>, preference: Described<Preference>, wanted: c_int,
    first: Out<'_, Heuristic>, count: Out<'_, c_int>,
) -> Result {
    count.set(0)?;
    problem(handle, operation, [a, b, c, d], [0; 4])?;
    preference.read()?;
    Error::Invalid.unless(wanted > 0)?;
    first.set(Heuristic::only()?)?;
    Ok(count.set(1)?)
}

fn check(
    handle: Handle, operation: Described<Operation>, a: Described<Layout>, b: Described<Layout>,
    c: Described<Layout>, d: Described<Layout>, algorithm: Described<Algorithm>, result: Out<'_, Heuristic>,
) -> Result {
    problem(handle, operation, [a, b, c, d], [0; 4])?;
    let algorithm = algorithm.read()?.into_bytes().try_into().or(Err(Error::Internal))?;
    Ok(result.set(Heuristic { algorithm, ..Heuristic::only()? })?)
}

fn matmul(
    handle: Handle, operation: Described<Operation>, alpha: Parameter, a: Pointer,
    a_layout: Described<Layout>, b: Pointer, b_layout: Described<Layout>, beta: Parameter, c: Pointer,
    c_layout: Described<Layout>, d: Pointer, d_layout: Described<Layout>, _algorithm: Described<Algorithm>,
    _workspace: Pointer, _workspace_bytes: usize, stream: StreamHandle,
) -> Result {
    let addresses = [a, b, c, d].map(|pointer| pointer.address);
    let layouts = [a_layout, b_layout, c_layout, d_layout];
    problem(handle, operation, layouts, addresses)?.give(alpha, beta, stream)
}
