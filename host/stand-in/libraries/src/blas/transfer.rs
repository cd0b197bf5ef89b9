//! Copies vectors and matrices between the host and the card.

use grace_cuda::StreamHandle;
use grace_stand_in_api::library::{self, Side};

use crate::arguments::Parameter;
use crate::error::{Error, Result};

/// Each side has its leading dimension. A vector is a matrix of one row.
fn copy(
    [rows, columns, size]: [i64; 3], from: (Parameter, i64), to: (Parameter, i64), is_to_card: bool,
    stream: Option<StreamHandle>,
) -> Result {
    Error::Invalid.unless(rows >= 0 && columns >= 0 && size > 0 && from.1 > 0 && to.1 > 0)?;
    if rows == 0 || columns == 0 {
        return Ok(());
    }
    let bytes = |count: i64| count.checked_mul(size).map(|n| n as usize).ok_or(Error::Invalid);
    let (mut width, mut height) = (bytes(rows)?, columns as usize);
    Error::Invalid.unless(columns == 1 || rows <= from.1.min(to.1))?;
    if from.1 == rows && to.1 == rows {
        (width, height) = (width.checked_mul(height).ok_or(Error::Invalid)?, 1);
    }
    let side = |(start, leading): (Parameter, i64), must_be_on_card| {
        let (address, pitch) = (start.on_card()?.address, bytes(leading)?.max(width));
        Ok::<_, Error>(Side { address, pitch, must_be_on_card })
    };
    let sides = [side(from, !is_to_card)?, side(to, is_to_card)?];
    library::start()?;
    // SAFETY: the program answers for the side that is in the host's memory.
    unsafe { library::copy(sides, width, height, stream) }.map_err(|error| match error {
        grace_cuda::Error::INVALID_VALUE => {
            Error::BadMemory("its side on the GPU does not lie within one allocation".into())
        }
        _ => Error::Driver,
    })
}

macro_rules! direction {
    ($name:ident, $is_to_card:literal) => {
        pub mod $name {
            use super::*;

            pub fn vector(
                n: i64, size: i64, from: Parameter, from_step: i64, to: Parameter, to_step: i64,
            ) -> Result {
                matrix(1, n, size, from, from_step, to, to_step)
            }

            pub fn vector_async(
                n: i64, size: i64, from: Parameter, from_step: i64, to: Parameter, to_step: i64,
                stream: StreamHandle,
            ) -> Result {
                matrix_async(1, n, size, from, from_step, to, to_step, stream)
            }

            pub fn matrix(
                m: i64, n: i64, size: i64, from: Parameter, from_ld: i64, to: Parameter, to_ld: i64,
            ) -> Result {
                copy([m, n, size], (from, from_ld), (to, to_ld), $is_to_card, None)
            }

            pub fn matrix_async(
                m: i64, n: i64, size: i64, from: Parameter, from_ld: i64, to: Parameter, to_ld: i64,
                stream: StreamHandle,
            ) -> Result {
                copy([m, n, size], (from, from_ld), (to, to_ld), $is_to_card, Some(stream))
            }
        }
    };
}

direction!(set, true);
direction!(get, false);
