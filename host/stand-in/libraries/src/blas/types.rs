//! The combinations of types that a product can have.

use std::ffi::c_int;

use crate::constants::*;
use crate::error::{Error, Result};
use crate::number::Kind::{self, *};

/// The type of alpha and beta in a product of `a` and `b` that is stored as `result`.
///
/// `compute` is a `cublasComputeType_t`, or the `cudaDataType` that older programs give in its place.
pub fn factor_kind(compute: c_int, a: Kind, b: Kind, result: Kind) -> Result<Kind> {
    let precision = match compute {
        CUBLAS_COMPUTE_16F | CUBLAS_COMPUTE_16F_PEDANTIC | CUDA_R_16F => F16,
        CUBLAS_COMPUTE_32F
        | CUBLAS_COMPUTE_32F_PEDANTIC
        | CUBLAS_COMPUTE_32F_FAST_16F
        | CUBLAS_COMPUTE_32F_FAST_16BF
        | CUBLAS_COMPUTE_32F_FAST_TF32
        | CUBLAS_COMPUTE_32F_EMULATED_16BFX9
        | CUDA_R_32F
        | CUDA_C_32F => F32,
        CUBLAS_COMPUTE_64F
        | CUBLAS_COMPUTE_64F_PEDANTIC
        | CUBLAS_COMPUTE_64F_EMULATED_FIXEDPOINT
        | CUDA_R_64F
        | CUDA_C_64F => F64,
        CUBLAS_COMPUTE_32I | CUBLAS_COMPUTE_32I_PEDANTIC | CUDA_R_32I => I32,
        _ => return Err(Error::Invalid),
    };
    match (precision, a, b, result) {
        (F32, C32, C32, C32) | (F64, C64, C64, C64) => Ok(result),
        (I32, I8, I8, I8) => Ok(F32),
        (F16, F16, F16, F16)
        | (F32, F16, F16, F16 | F32)
        | (F32, BF16, BF16, BF16 | F32)
        | (F32, F32, F32, F32)
        | (F32, I8, I8, F32)
        | (F32, E4M3 | E5M2, E4M3 | E5M2, E4M3 | E5M2 | F16 | BF16 | F32)
        | (F64, F64, F64, F64)
        | (I32, I8, I8, I32) => Ok(precision),
        _ => Err(Error::NotCovered(format!(
            "a product of {a:?} and {b:?} that is computed as {precision:?} and stored as {result:?}"
        ))),
    }
}
