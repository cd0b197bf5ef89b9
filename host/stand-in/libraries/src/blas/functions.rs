//! The signatures of cuBLAS's functions.

use std::ffi::{c_int, c_longlong};

use grace_cuda::{Out, StreamHandle};

use super::{context, gemm, level1, matrices, transfer};
use crate::arguments::{Address, Addresses, Complex, DoubleComplex, Either, Half, Void};
use crate::handles::Handle;

functions! { "cublas", super::status;
    context::create(handle: Out<Handle>) as cublasCreate_v2;
    context::destroy(handle: Handle) as cublasDestroy_v2;
    context::version(handle: Handle, version: Out<c_int>) as cublasGetVersion_v2;
    super::property(which: c_int, value: Out<c_int>) as cublasGetProperty;
    context::set_workspace(handle: Handle, workspace: Address<Void>, bytes: usize) as
        cublasSetWorkspace_v2;
    context::set_stream(handle: Handle, value: StreamHandle) as cublasSetStream_v2;
    context::stream(handle: Handle, value: Out<StreamHandle>) as cublasGetStream_v2;
    context::set_pointer_mode(handle: Handle, value: c_int) as cublasSetPointerMode_v2;
    context::pointer_mode(handle: Handle, value: Out<c_int>) as cublasGetPointerMode_v2;
    context::set_math_mode(handle: Handle, value: c_int) as cublasSetMathMode;
    context::math_mode(handle: Handle, value: Out<c_int>) as cublasGetMathMode;
    context::set_atomics_mode(handle: Handle, value: c_int) as cublasSetAtomicsMode;
    context::atomics_mode(handle: Handle, value: Out<c_int>) as cublasGetAtomicsMode;
    context::set_multiprocessors(handle: Handle, value: c_int) as cublasSetSmCountTarget;
    context::multiprocessors(handle: Handle, value: Out<c_int>) as cublasGetSmCountTarget;
    context::set_emulation(handle: Handle, value: c_int) as cublasSetEmulationStrategy;
    context::emulation(handle: Handle, value: Out<c_int>) as cublasGetEmulationStrategy;

    transfer::set::vector(
        n: I, size: I, from: Either<Void>, from_step: I, to: Either<Void>, to_step: I,
    ) as cublasSetVector | cublasSetVector_64;
    transfer::set::vector_async(
        n: I, size: I, from: Either<Void>, from_step: I, to: Either<Void>, to_step: I,
        stream: StreamHandle,
    ) as cublasSetVectorAsync | cublasSetVectorAsync_64;
    transfer::get::vector(
        n: I, size: I, from: Either<Void>, from_step: I, to: Either<Void>, to_step: I,
    ) as cublasGetVector | cublasGetVector_64;
    transfer::get::vector_async(
        n: I, size: I, from: Either<Void>, from_step: I, to: Either<Void>, to_step: I,
        stream: StreamHandle,
    ) as cublasGetVectorAsync | cublasGetVectorAsync_64;
    transfer::set::matrix(
        rows: I, columns: I, size: I, from: Either<Void>, from_ld: I, to: Either<Void>, to_ld: I,
    ) as cublasSetMatrix | cublasSetMatrix_64;
    transfer::set::matrix_async(
        rows: I, columns: I, size: I, from: Either<Void>, from_ld: I, to: Either<Void>, to_ld: I,
        stream: StreamHandle,
    ) as cublasSetMatrixAsync | cublasSetMatrixAsync_64;
    transfer::get::matrix(
        rows: I, columns: I, size: I, from: Either<Void>, from_ld: I, to: Either<Void>, to_ld: I,
    ) as cublasGetMatrix | cublasGetMatrix_64;
    transfer::get::matrix_async(
        rows: I, columns: I, size: I, from: Either<Void>, from_ld: I, to: Either<Void>, to_ld: I,
        stream: StreamHandle,
    ) as cublasGetMatrixAsync | cublasGetMatrixAsync_64;

    level1::axpy(
        handle: Handle, n: I, alpha: Either<T>, x: Address<T>, incx: I, y: Address<T>, incy: I,
    ) as
        cublasSaxpy_v2 | cublasSaxpy_v2_64 <f32>, cublasDaxpy_v2 | cublasDaxpy_v2_64 <f64>,
        cublasCaxpy_v2 | cublasCaxpy_v2_64 <Complex>,
        cublasZaxpy_v2 | cublasZaxpy_v2_64 <DoubleComplex>;
    level1::scal(handle: Handle, n: I, alpha: Either<R>, x: Address<T>, incx: I) as
        cublasSscal_v2 | cublasSscal_v2_64 <f32, f32>,
        cublasDscal_v2 | cublasDscal_v2_64 <f64, f64>,
        cublasCscal_v2 | cublasCscal_v2_64 <Complex, Complex>,
        cublasZscal_v2 | cublasZscal_v2_64 <DoubleComplex, DoubleComplex>,
        cublasCsscal_v2 | cublasCsscal_v2_64 <Complex, f32>,
        cublasZdscal_v2 | cublasZdscal_v2_64 <DoubleComplex, f64>;
    level1::copy(handle: Handle, n: I, x: Address<T>, incx: I, y: Address<T>, incy: I) as
        cublasScopy_v2 | cublasScopy_v2_64 <f32>, cublasDcopy_v2 | cublasDcopy_v2_64 <f64>,
        cublasCcopy_v2 | cublasCcopy_v2_64 <Complex>,
        cublasZcopy_v2 | cublasZcopy_v2_64 <DoubleComplex>;
    level1::swap(handle: Handle, n: I, x: Address<T>, incx: I, y: Address<T>, incy: I) as
        cublasSswap_v2 | cublasSswap_v2_64 <f32>, cublasDswap_v2 | cublasDswap_v2_64 <f64>,
        cublasCswap_v2 | cublasCswap_v2_64 <Complex>,
        cublasZswap_v2 | cublasZswap_v2_64 <DoubleComplex>;
    level1::dot(
        handle: Handle, n: I, x: Address<T>, incx: I, y: Address<T>, incy: I, result: Either<T>,
    ) as
        cublasSdot_v2 | cublasSdot_v2_64 <f32>, cublasDdot_v2 | cublasDdot_v2_64 <f64>,
        cublasCdotu_v2 | cublasCdotu_v2_64 <Complex>,
        cublasZdotu_v2 | cublasZdotu_v2_64 <DoubleComplex>;
    level1::dotc(
        handle: Handle, n: I, x: Address<T>, incx: I, y: Address<T>, incy: I, result: Either<T>,
    ) as
        cublasCdotc_v2 | cublasCdotc_v2_64 <Complex>,
        cublasZdotc_v2 | cublasZdotc_v2_64 <DoubleComplex>;
    level1::nrm2(handle: Handle, n: I, x: Address<T>, incx: I, result: Either<R>) as
        cublasSnrm2_v2 | cublasSnrm2_v2_64 <f32, f32>,
        cublasDnrm2_v2 | cublasDnrm2_v2_64 <f64, f64>,
        cublasScnrm2_v2 | cublasScnrm2_v2_64 <Complex, f32>,
        cublasDznrm2_v2 | cublasDznrm2_v2_64 <DoubleComplex, f64>;
    level1::asum(handle: Handle, n: I, x: Address<T>, incx: I, result: Either<R>) as
        cublasSasum_v2 | cublasSasum_v2_64 <f32, f32>,
        cublasDasum_v2 | cublasDasum_v2_64 <f64, f64>,
        cublasScasum_v2 | cublasScasum_v2_64 <Complex, f32>,
        cublasDzasum_v2 | cublasDzasum_v2_64 <DoubleComplex, f64>;
    level1::amax(handle: Handle, n: I, x: Address<T>, incx: I, result: Either<I>) as
        cublasIsamax_v2 | cublasIsamax_v2_64 <f32>, cublasIdamax_v2 | cublasIdamax_v2_64 <f64>,
        cublasIcamax_v2 | cublasIcamax_v2_64 <Complex>,
        cublasIzamax_v2 | cublasIzamax_v2_64 <DoubleComplex>;
    level1::amin(handle: Handle, n: I, x: Address<T>, incx: I, result: Either<I>) as
        cublasIsamin_v2 | cublasIsamin_v2_64 <f32>, cublasIdamin_v2 | cublasIdamin_v2_64 <f64>,
        cublasIcamin_v2 | cublasIcamin_v2_64 <Complex>,
        cublasIzamin_v2 | cublasIzamin_v2_64 <DoubleComplex>;
    level1::axpy_ex(
        handle: Handle, n: I, alpha: Either<Void>, alpha_type: c_int, x: Address<Void>,
        x_type: c_int, incx: I, y: Address<Void>, y_type: c_int, incy: I, compute: c_int,
    ) as cublasAxpyEx | cublasAxpyEx_64;
    level1::scal_ex(
        handle: Handle, n: I, alpha: Either<Void>, alpha_type: c_int, x: Address<Void>,
        x_type: c_int, incx: I, compute: c_int,
    ) as cublasScalEx | cublasScalEx_64;
    level1::dot_ex(
        handle: Handle, n: I, x: Address<Void>, x_type: c_int, incx: I, y: Address<Void>,
        y_type: c_int, incy: I, result: Either<Void>, result_type: c_int, compute: c_int,
    ) as cublasDotEx | cublasDotEx_64;
    level1::dotc_ex(
        handle: Handle, n: I, x: Address<Void>, x_type: c_int, incx: I, y: Address<Void>,
        y_type: c_int, incy: I, result: Either<Void>, result_type: c_int, compute: c_int,
    ) as cublasDotcEx | cublasDotcEx_64;
    level1::nrm2_ex(
        handle: Handle, n: I, x: Address<Void>, x_type: c_int, incx: I, result: Either<Void>,
        result_type: c_int, compute: c_int,
    ) as cublasNrm2Ex | cublasNrm2Ex_64;

    gemm::gemm(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<T>, a: Address<T>,
        lda: I, b: Address<T>, ldb: I, beta: Either<T>, c: Address<T>, ldc: I,
    ) as
        cublasSgemm_v2 | cublasSgemm_v2_64 <f32>, cublasDgemm_v2 | cublasDgemm_v2_64 <f64>,
        cublasCgemm_v2 | cublasCgemm_v2_64 <Complex>,
        cublasZgemm_v2 | cublasZgemm_v2_64 <DoubleComplex>, cublasHgemm | cublasHgemm_64 <Half>,
        cublasCgemm3m | cublasCgemm3m_64 <Complex>,
        cublasZgemm3m | cublasZgemm3m_64 <DoubleComplex>;
    gemm::batched(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<T>,
        a: Addresses<T>, lda: I, b: Addresses<T>, ldb: I, beta: Either<T>, c: Addresses<T>, ldc: I,
        count: I,
    ) as
        cublasSgemmBatched | cublasSgemmBatched_64 <f32>,
        cublasDgemmBatched | cublasDgemmBatched_64 <f64>,
        cublasCgemmBatched | cublasCgemmBatched_64 <Complex>,
        cublasZgemmBatched | cublasZgemmBatched_64 <DoubleComplex>,
        cublasHgemmBatched | cublasHgemmBatched_64 <Half>;
    gemm::strided(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<T>, a: Address<T>,
        lda: I, stride_a: c_longlong, b: Address<T>, ldb: I, stride_b: c_longlong, beta: Either<T>,
        c: Address<T>, ldc: I, stride_c: c_longlong, count: I,
    ) as
        cublasSgemmStridedBatched | cublasSgemmStridedBatched_64 <f32>,
        cublasDgemmStridedBatched | cublasDgemmStridedBatched_64 <f64>,
        cublasCgemmStridedBatched | cublasCgemmStridedBatched_64 <Complex>,
        cublasZgemmStridedBatched | cublasZgemmStridedBatched_64 <DoubleComplex>,
        cublasHgemmStridedBatched | cublasHgemmStridedBatched_64 <Half>;
    gemm::single_ex(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<T>,
        a: Address<Void>, a_type: c_int, lda: I, b: Address<Void>, b_type: c_int, ldb: I,
        beta: Either<T>, c: Address<Void>, c_type: c_int, ldc: I,
    ) as cublasSgemmEx | cublasSgemmEx_64 <f32>, cublasCgemmEx | cublasCgemmEx_64 <Complex>;
    gemm::ex(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<Void>,
        a: Address<Void>, a_type: c_int, lda: I, b: Address<Void>, b_type: c_int, ldb: I,
        beta: Either<Void>, c: Address<Void>, c_type: c_int, ldc: I, compute: c_int,
        algorithm: c_int,
    ) as cublasGemmEx | cublasGemmEx_64;
    gemm::batched_ex(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<Void>,
        a: Addresses<Void>, a_type: c_int, lda: I, b: Addresses<Void>, b_type: c_int, ldb: I,
        beta: Either<Void>, c: Addresses<Void>, c_type: c_int, ldc: I, count: I, compute: c_int,
        algorithm: c_int,
    ) as cublasGemmBatchedEx | cublasGemmBatchedEx_64;
    gemm::strided_ex(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, k: I, alpha: Either<Void>,
        a: Address<Void>, a_type: c_int, lda: I, stride_a: c_longlong, b: Address<Void>,
        b_type: c_int, ldb: I, stride_b: c_longlong, beta: Either<Void>, c: Address<Void>,
        c_type: c_int, ldc: I, stride_c: c_longlong, count: I, compute: c_int, algorithm: c_int,
    ) as cublasGemmStridedBatchedEx | cublasGemmStridedBatchedEx_64;
    gemm::gemv(
        handle: Handle, op: c_int, m: I, n: I, alpha: Either<T>, a: Address<T>, lda: I,
        x: Address<T>, incx: I, beta: Either<T>, y: Address<T>, incy: I,
    ) as
        cublasSgemv_v2 | cublasSgemv_v2_64 <f32>, cublasDgemv_v2 | cublasDgemv_v2_64 <f64>,
        cublasCgemv_v2 | cublasCgemv_v2_64 <Complex>,
        cublasZgemv_v2 | cublasZgemv_v2_64 <DoubleComplex>;
    gemm::gemv_batched(
        handle: Handle, op: c_int, m: I, n: I, alpha: Either<T>, a: Addresses<T>, lda: I,
        x: Addresses<T>, incx: I, beta: Either<T>, y: Addresses<T>, incy: I, count: I,
    ) as
        cublasSgemvBatched | cublasSgemvBatched_64 <f32>,
        cublasDgemvBatched | cublasDgemvBatched_64 <f64>,
        cublasCgemvBatched | cublasCgemvBatched_64 <Complex>,
        cublasZgemvBatched | cublasZgemvBatched_64 <DoubleComplex>;
    gemm::gemv_strided(
        handle: Handle, op: c_int, m: I, n: I, alpha: Either<T>, a: Address<T>, lda: I,
        stride_a: c_longlong, x: Address<T>, incx: I, stride_x: c_longlong, beta: Either<T>,
        y: Address<T>, incy: I, stride_y: c_longlong, count: I,
    ) as
        cublasSgemvStridedBatched | cublasSgemvStridedBatched_64 <f32>,
        cublasDgemvStridedBatched | cublasDgemvStridedBatched_64 <f64>,
        cublasCgemvStridedBatched | cublasCgemvStridedBatched_64 <Complex>,
        cublasZgemvStridedBatched | cublasZgemvStridedBatched_64 <DoubleComplex>;

    matrices::ger(
        handle: Handle, m: I, n: I, alpha: Either<T>, x: Address<T>, incx: I, y: Address<T>,
        incy: I, a: Address<T>, lda: I,
    ) as
        cublasSger_v2 | cublasSger_v2_64 <f32>, cublasDger_v2 | cublasDger_v2_64 <f64>,
        cublasCgeru_v2 | cublasCgeru_v2_64 <Complex>,
        cublasZgeru_v2 | cublasZgeru_v2_64 <DoubleComplex>;
    matrices::gerc(
        handle: Handle, m: I, n: I, alpha: Either<T>, x: Address<T>, incx: I, y: Address<T>,
        incy: I, a: Address<T>, lda: I,
    ) as
        cublasCgerc_v2 | cublasCgerc_v2_64 <Complex>,
        cublasZgerc_v2 | cublasZgerc_v2_64 <DoubleComplex>;
    matrices::geam(
        handle: Handle, op_a: c_int, op_b: c_int, m: I, n: I, alpha: Either<T>, a: Address<T>,
        lda: I, beta: Either<T>, b: Address<T>, ldb: I, c: Address<T>, ldc: I,
    ) as
        cublasSgeam | cublasSgeam_64 <f32>, cublasDgeam | cublasDgeam_64 <f64>,
        cublasCgeam | cublasCgeam_64 <Complex>, cublasZgeam | cublasZgeam_64 <DoubleComplex>;
    matrices::dgmm(
        handle: Handle, side: c_int, m: I, n: I, a: Address<T>, lda: I, x: Address<T>, incx: I,
        c: Address<T>, ldc: I,
    ) as
        cublasSdgmm | cublasSdgmm_64 <f32>, cublasDdgmm | cublasDdgmm_64 <f64>,
        cublasCdgmm | cublasCdgmm_64 <Complex>, cublasZdgmm | cublasZdgmm_64 <DoubleComplex>;
    matrices::syrk(
        handle: Handle, fill: c_int, op: c_int, n: I, k: I, alpha: Either<T>, a: Address<T>, lda: I,
        beta: Either<T>, c: Address<T>, ldc: I,
    ) as
        cublasSsyrk_v2 | cublasSsyrk_v2_64 <f32>, cublasDsyrk_v2 | cublasDsyrk_v2_64 <f64>,
        cublasCsyrk_v2 | cublasCsyrk_v2_64 <Complex>,
        cublasZsyrk_v2 | cublasZsyrk_v2_64 <DoubleComplex>;
    matrices::trsm(
        handle: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: I, n: I,
        alpha: Either<T>, a: Address<T>, lda: I, b: Address<T>, ldb: I,
    ) as
        cublasStrsm_v2 | cublasStrsm_v2_64 <f32>, cublasDtrsm_v2 | cublasDtrsm_v2_64 <f64>,
        cublasCtrsm_v2 | cublasCtrsm_v2_64 <Complex>,
        cublasZtrsm_v2 | cublasZtrsm_v2_64 <DoubleComplex>;
}
