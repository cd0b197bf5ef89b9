//! The tables from which kernels start Sobol sequences of their own.

use std::ffi::c_int;
use std::sync::LazyLock;

use grace_cuda::Out;

use super::sobol::{self, Directions, MOST_DIMENSIONS};
use crate::constants::*;
use crate::error::{Error, Result};

/// Points to a table on the host, which lasts as long as the process.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Table<T>(*const T);

static DIRECTIONS: LazyLock<Vec<Directions>> =
    LazyLock::new(|| sobol::dimensions().take(MOST_DIMENSIONS).collect());
static SCRAMBLES: LazyLock<Vec<u64>> = LazyLock::new(|| sobol::scrambles().take(MOST_DIMENSIONS).collect());

fn upper(fraction: &u64) -> u32 {
    (fraction >> 32) as u32
}

pub fn directions_32(vectors: Out<'_, Table<u32>>, set: c_int) -> Result {
    static NARROW: LazyLock<Vec<u32>> =
        LazyLock::new(|| DIRECTIONS.iter().flat_map(|all| &all[..32]).map(upper).collect());
    let sets = [CURAND_DIRECTION_VECTORS_32_JOEKUO6, CURAND_SCRAMBLED_DIRECTION_VECTORS_32_JOEKUO6];
    Error::Invalid.unless(sets.contains(&set))?;
    Ok(vectors.set(Table(NARROW.as_ptr()))?)
}

pub fn directions_64(vectors: Out<'_, Table<u64>>, set: c_int) -> Result {
    let sets = [CURAND_DIRECTION_VECTORS_64_JOEKUO6, CURAND_SCRAMBLED_DIRECTION_VECTORS_64_JOEKUO6];
    Error::Invalid.unless(sets.contains(&set))?;
    Ok(vectors.set(Table(DIRECTIONS.as_flattened().as_ptr()))?)
}

pub fn scrambles_32(constants: Out<'_, Table<u32>>) -> Result {
    static NARROW: LazyLock<Vec<u32>> = LazyLock::new(|| SCRAMBLES.iter().map(upper).collect());
    Ok(constants.set(Table(NARROW.as_ptr()))?)
}

pub fn scrambles_64(constants: Out<'_, Table<u64>>) -> Result {
    Ok(constants.set(Table(SCRAMBLES.as_ptr()))?)
}
