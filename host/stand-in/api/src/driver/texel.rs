//! The formats of texels, as the driver and the runtime name them.

use grace_cuda::abi::*;
use grace_cuda::constants::array_format::*;
use grace_cuda::constants::view_format;
use grace_cuda::{Error, Status};
use grace_emulate::{Encoding, TexelFormat};

use super::lookup::uncovered;

/// The formats that leave the number of channels open: each one's `CUarray_format`, encoding and
/// bytes in a channel. They are in the order in which `CUresourceViewFormat` lists them.
const PLAIN: [(c_int, Encoding, u32); 8] = [
    (UNSIGNED_INT8, Encoding::Unsigned, 1),
    (SIGNED_INT8, Encoding::Signed, 1),
    (UNSIGNED_INT16, Encoding::Unsigned, 2),
    (SIGNED_INT16, Encoding::Signed, 2),
    (UNSIGNED_INT32, Encoding::Unsigned, 4),
    (SIGNED_INT32, Encoding::Signed, 4),
    (HALF, Encoding::Float, 2),
    (FLOAT, Encoding::Float, 4),
];
/// Likewise for the normalised formats, each of which is the first of three: see [`CHANNELS`].
const NORMALISED: [(c_int, Encoding, u32); 4] = [
    (UNORM_INT8X1, Encoding::UnsignedFraction, 1),
    (UNORM_INT16X1, Encoding::UnsignedFraction, 2),
    (SNORM_INT8X1, Encoding::SignedFraction, 1),
    (SNORM_INT16X1, Encoding::SignedFraction, 2),
];
/// The channels that a texel can have. Formats that differ only in that are numbered in this order.
const CHANNELS: [u32; 3] = [1, 2, 4];

/// The values of `cudaChannelFormatKind` from 0 on.
const KINDS: [Encoding; 3] = [Encoding::Signed, Encoding::Unsigned, Encoding::Float];
/// `cudaChannelFormatKindNone`.
const NO_KIND: c_int = 3;
/// From `cudaChannelFormatKindUnsignedNormalized8X1` on, the kinds are in the driver's order.
const FIRST_NORMALISED_KIND: c_int = 5;
/// `cudaChannelFormatKindUnsignedNormalized1010102`.
const LAST_KIND: c_int = 31;

fn not_covered<T>() -> Status<T> {
    uncovered("for texels of a block-compressed, packed or video format")?;
    Err(Error::NOT_SUPPORTED)
}

/// The member of a family of formats that is `number` places after the first.
fn member(family: &[(c_int, Encoding, u32)], number: c_int) -> TexelFormat {
    let (_, encoding, channel_bytes) = family[number as usize / CHANNELS.len()];
    TexelFormat {
        encoding,
        channel_bytes,
        channels: CHANNELS[number as usize % CHANNELS.len()],
    }
}

/// The texels of a `CUarray_format`.
pub fn of_array(format: c_int, channels: c_uint) -> Status<TexelFormat> {
    if (UNORM_INT8X1..=SNORM_INT16X4).contains(&format) {
        let texels = member(&NORMALISED, format - UNORM_INT8X1);
        Error::INVALID_VALUE.unless(texels.channels == channels)?;
        return Ok(texels);
    }
    match PLAIN.iter().find(|row| row.0 == format) {
        Some(&(_, encoding, channel_bytes)) if CHANNELS.contains(&channels) => Ok(TexelFormat {
            encoding,
            channel_bytes,
            channels,
        }),
        None if format > FLOAT => not_covered(),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// What a `CUresourceViewFormat` makes of these texels.
pub fn of_view(format: c_int, stored: TexelFormat) -> Status<TexelFormat> {
    use view_format::*;
    match format {
        NONE => Ok(stored),
        UINT_1X8..=FLOAT_4X32 => {
            let seen = member(&PLAIN, format - UINT_1X8);
            Error::INVALID_VALUE.unless(seen.bytes() == stored.bytes())?;
            Ok(seen)
        }
        _ if (FLOAT_4X32..=UNSIGNED_BC7).contains(&format) => not_covered(),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// The driver's format and number of channels for the runtime's description.
pub fn for_driver(Channels { bits, kind }: Channels) -> Status<(c_int, c_uint)> {
    let count = bits.iter().take_while(|&&own| own == bits[0]).count();
    let is_regular = CHANNELS.contains(&(count as u32)) && bits[count..].iter().all(|&n| n == 0);
    let normalised = kind.wrapping_add(UNORM_INT8X1 - FIRST_NORMALISED_KIND);
    let format = match KINDS.get(kind as usize) {
        Some(&encoding) => (PLAIN.iter())
            .find(|row| (row.1, row.2 as c_int * 8) == (encoding, bits[0]))
            .map(|row| row.0),
        None if (UNORM_INT8X1..=SNORM_INT16X4).contains(&normalised) => Some(normalised),
        None if kind > NO_KIND && kind <= LAST_KIND => return not_covered(),
        None => None,
    };
    let format = format.filter(|_| is_regular);
    Ok((format.ok_or(Error::INVALID_CHANNELS)?, count as c_uint))
}

/// The inverse of [`for_driver`].
pub fn for_runtime(format: c_int, channels: c_uint) -> Status<Channels> {
    let texels = of_array(format, channels)?;
    let kind = match KINDS.iter().position(|&own| own == texels.encoding) {
        Some(kind) => kind as c_int,
        None => format - UNORM_INT8X1 + FIRST_NORMALISED_KIND,
    };
    let bits = |channel| c_int::from(channel < channels) * texels.channel_bytes as c_int * 8;
    Ok(Channels {
        bits: [0, 1, 2, 3].map(bits),
        kind,
    })
}
