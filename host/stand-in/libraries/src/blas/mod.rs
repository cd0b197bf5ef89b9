//! cuBLAS.

mod context;
mod functions;
mod gemm;
mod level1;
mod matrices;
mod product;
mod transfer;
mod types;

use std::ffi::{CStr, c_int};

use grace_cuda::{Out, Text};

pub use self::context::is_handle;
pub use self::functions::FAMILIES;
pub use self::types::factor_kind;
use crate::constants::*;
use crate::error::{Error, Result, size};

/// The version of cuBLAS whose interface this is: major, minor and patch.
const VERSION: [c_int; 3] = [13, 1, 0];
const VERSION_NUMBER: c_int = VERSION[0] * 10_000 + VERSION[1] * 100 + VERSION[2];

const STATUSES: [(c_int, &CStr, &CStr); 10] = [
    (CUBLAS_STATUS_SUCCESS, c"CUBLAS_STATUS_SUCCESS", c"success"),
    (CUBLAS_STATUS_NOT_INITIALIZED, c"CUBLAS_STATUS_NOT_INITIALIZED", c"there is no handle"),
    (CUBLAS_STATUS_ALLOC_FAILED, c"CUBLAS_STATUS_ALLOC_FAILED", c"out of memory"),
    (CUBLAS_STATUS_INVALID_VALUE, c"CUBLAS_STATUS_INVALID_VALUE", c"an argument is invalid"),
    (CUBLAS_STATUS_ARCH_MISMATCH, c"CUBLAS_STATUS_ARCH_MISMATCH", c"the GPU lacks a feature"),
    (CUBLAS_STATUS_MAPPING_ERROR, c"CUBLAS_STATUS_MAPPING_ERROR", c"a copy failed"),
    (CUBLAS_STATUS_EXECUTION_FAILED, c"CUBLAS_STATUS_EXECUTION_FAILED", c"the work did not run"),
    (CUBLAS_STATUS_INTERNAL_ERROR, c"CUBLAS_STATUS_INTERNAL_ERROR", c"an internal error"),
    (CUBLAS_STATUS_NOT_SUPPORTED, c"CUBLAS_STATUS_NOT_SUPPORTED", c"not supported"),
    (CUBLAS_STATUS_LICENSE_ERROR, c"CUBLAS_STATUS_LICENSE_ERROR", c"there is no licence"),
];

pub fn status(error: &Error) -> c_int {
    match error {
        Error::NoHandle => CUBLAS_STATUS_NOT_INITIALIZED,
        Error::Invalid | Error::WrongGenerator | Error::NotMultiple => CUBLAS_STATUS_INVALID_VALUE,
        Error::NotCovered(_) => CUBLAS_STATUS_NOT_SUPPORTED,
        Error::BadMemory(_) | Error::Driver => CUBLAS_STATUS_EXECUTION_FAILED,
        Error::OutOfMemory => CUBLAS_STATUS_ALLOC_FAILED,
        Error::Internal => CUBLAS_STATUS_INTERNAL_ERROR,
    }
}

pub fn property(which: c_int, value: Out<'_, c_int>) -> Result {
    Ok(value.set(*VERSION.get(size(which.into())?).ok_or(Error::Invalid)?)?)
}

fn describe(status: c_int) -> (&'static CStr, &'static CStr) {
    let found = STATUSES.iter().find(|row| row.0 == status);
    found.map_or((c"<unknown>", c"<unknown>"), |row| (row.1, row.2))
}

/// Exports a function that returns no status, under each of its names.
macro_rules! plain {
    ([$($name:ident)|+] $parameters:tt -> $result:ty $body:block) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("grace_cublas_", stringify!($name)))]
            extern "C" fn entry $parameters -> $result $body
        };
    )+};
}

plain! {
    [cublasGetStatusName | cublasLtGetStatusName](status: c_int) -> Text<'static> {
        describe(status).0.into()
    }
}
plain! {
    [cublasGetStatusString | cublasLtGetStatusString](status: c_int) -> Text<'static> {
        describe(status).1.into()
    }
}
plain! { [cublasGetCudartVersion | cublasLtGetCudartVersion]() -> usize { 13_000 } }
plain! { [cublasLtGetVersion]() -> usize { VERSION_NUMBER as usize } }

#[unsafe(export_name = "grace_uncovered_cublas")]
extern "C" fn uncovered(name: Text<'_>) -> c_int {
    crate::export::uncovered(name, status)
}
