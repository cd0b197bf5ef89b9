//! The host API of cuRAND.
//!
//! | Modules | Job |
//! |---|---|
//! | `generator` | Handles, their options, and the calls that generate |
//! | `source` | Lays a generator's sequences out in the documented order |
//! | `xorwow`, `mrg`, `philox`, `sobol` | The sequences |
//! | `distribution` | Turns them into values |
//! | `tables` | What kernels need for Sobol sequences of their own |

mod distribution;
mod functions;
mod generator;
mod mrg;
mod philox;
mod sobol;
mod source;
mod tables;
mod xorwow;

use std::ffi::c_int;

use grace_cuda::{Out, Text};

pub use self::functions::FAMILIES;
use crate::constants::*;
use crate::error::{Error, Result, size};

/// The version of cuRAND whose interface this is: major, minor and patch.
const VERSION: [c_int; 3] = [10, 4, 0];

fn status(error: &Error) -> c_int {
    match error {
        Error::NoHandle => CURAND_STATUS_NOT_INITIALIZED,
        Error::Invalid => CURAND_STATUS_OUT_OF_RANGE,
        Error::WrongGenerator => CURAND_STATUS_TYPE_ERROR,
        Error::NotMultiple => CURAND_STATUS_LENGTH_NOT_MULTIPLE,
        // cuRAND has no other status for a feature that is missing.
        Error::NotCovered(_) => CURAND_STATUS_ARCH_MISMATCH,
        Error::BadMemory(_) => CURAND_STATUS_LAUNCH_FAILURE,
        Error::OutOfMemory => CURAND_STATUS_ALLOCATION_FAILED,
        Error::Driver => CURAND_STATUS_PREEXISTING_FAILURE,
        Error::Internal => CURAND_STATUS_INTERNAL_ERROR,
    }
}

fn version(version: Out<'_, c_int>) -> Result {
    Ok(version.set(VERSION[0] * 1000 + VERSION[1] * 100 + VERSION[2])?)
}

fn property(which: c_int, value: Out<'_, c_int>) -> Result {
    Ok(value.set(*VERSION.get(size(which.into())?).ok_or(Error::Invalid)?)?)
}

#[unsafe(export_name = "grace_uncovered_curand")]
extern "C" fn uncovered(name: Text<'_>) -> c_int {
    crate::export::uncovered(name, status)
}

/// `base` to the power of `exponent`, applied to `value`. It skips ahead in a linear sequence.
fn power<M, V>(mut base: M, mut exponent: u128, mut value: V, square: fn(&M) -> M, apply: fn(&M, V) -> V) -> V {
    while exponent != 0 {
        if exponent & 1 == 1 {
            value = apply(&base, value);
        }
        (base, exponent) = (square(&base), exponent >> 1);
    }
    value
}
