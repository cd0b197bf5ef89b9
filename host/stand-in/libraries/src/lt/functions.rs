//! The signatures of cuBLASLt's functions.

use std::ffi::c_int;

use grace_cuda::{InArray, Out, OutArray, StreamHandle};

use super::Heuristic;
use super::attributes::{Algorithm, Layout, Operation, Preference};
use super::descriptor::{Described, Descriptor};
use crate::arguments::{Address, Either, Void};
use crate::blas;
use crate::handles::Handle;

functions! { "cublas", blas::status;
    super::create(handle: Out<Handle>) as cublasLtCreate;
    super::destroy(handle: Handle) as cublasLtDestroy;
    blas::property(which: c_int, value: Out<c_int>) as cublasLtGetProperty;

    super::create_layout(
        result: Out<Described<Layout>>, kind: c_int, rows: u64, columns: u64, leading: i64,
    ) as cublasLtMatrixLayoutCreate;
    super::initialise_layout(
        place: Described<Layout>, room: usize, kind: c_int, rows: u64, columns: u64, leading: i64,
    ) as cublasLtMatrixLayoutInit_internal;

    super::create_operation(result: Out<Described<Operation>>, compute: c_int, scale: c_int) as
        cublasLtMatmulDescCreate;
    super::initialise_operation(
        place: Described<Operation>, room: usize, compute: c_int, scale: c_int,
    ) as cublasLtMatmulDescInit_internal;

    super::create_preference(result: Out<Described<Preference>>) as cublasLtMatmulPreferenceCreate;
    super::initialise_preference(place: Described<Preference>, room: usize) as
        cublasLtMatmulPreferenceInit_internal;

    T::destroy(descriptor: Described<T>) as
        cublasLtMatrixLayoutDestroy <Layout>, cublasLtMatmulDescDestroy <Operation>,
        cublasLtMatmulPreferenceDestroy <Preference>;
    T::set(descriptor: Described<T>, attribute: c_int, value: InArray<u8>, bytes: usize) as
        cublasLtMatrixLayoutSetAttribute <Layout>, cublasLtMatmulDescSetAttribute <Operation>,
        cublasLtMatmulPreferenceSetAttribute <Preference>,
        cublasLtMatmulAlgoConfigSetAttribute <Algorithm>;
    T::get(
        descriptor: Described<T>, attribute: c_int, value: OutArray<u8>, bytes: usize,
        written: Out<usize>,
    ) as
        cublasLtMatrixLayoutGetAttribute <Layout>, cublasLtMatmulDescGetAttribute <Operation>,
        cublasLtMatmulPreferenceGetAttribute <Preference>,
        cublasLtMatmulAlgoConfigGetAttribute <Algorithm>;

    super::heuristic(
        handle: Handle, operation: Described<Operation>, a: Described<Layout>, b: Described<Layout>,
        c: Described<Layout>, d: Described<Layout>, preference: Described<Preference>,
        wanted: c_int, results: Out<Heuristic>, count: Out<c_int>,
    ) as cublasLtMatmulAlgoGetHeuristic;
    super::check(
        handle: Handle, operation: Described<Operation>, a: Described<Layout>, b: Described<Layout>,
        c: Described<Layout>, d: Described<Layout>, algorithm: Described<Algorithm>,
        result: Out<Heuristic>,
    ) as cublasLtMatmulAlgoCheck;
    super::matmul(
        handle: Handle, operation: Described<Operation>, alpha: Either<Void>, a: Address<Void>,
        a_layout: Described<Layout>, b: Address<Void>, b_layout: Described<Layout>,
        beta: Either<Void>, c: Address<Void>, c_layout: Described<Layout>, d: Address<Void>,
        d_layout: Described<Layout>, algorithm: Described<Algorithm>, workspace: Address<Void>,
        workspace_bytes: usize, stream: StreamHandle,
    ) as cublasLtMatmul;
}
