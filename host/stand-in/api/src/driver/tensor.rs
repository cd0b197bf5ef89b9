//! Tensor maps, in the emulator's format.

use grace_cuda::abi::*;
use grace_cuda::{Error, Status, export};
use grace_emulate::{Element, Swizzle, TensorMap};

use super::context::strictly_ready;
use super::lookup::uncovered;
use crate::embedder::{embedder, enter};

/// By `CUtensorMapDataType`, and by `CUtensorMapSwizzle`.
const ELEMENTS: [Element; 16] = {
    use Element::*;
    [
        U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz, B4, B4Padded,
        B6Padded,
    ]
};
const SWIZZLES: [Swizzle; 5] = [
    Swizzle::None,
    Swizzle::Bytes32,
    Swizzle::Bytes64,
    Swizzle::Bytes128,
    Swizzle::Bytes128Atom32,
];

fn encode(map: &TensorMap, result: Out<'_, EncodedTensorMap>) -> Status {
    let bytes = map.encode().or(Err(Error::INVALID_VALUE))?;
    embedder().tensor_map_encoded(map, &bytes);
    result.set(EncodedTensorMap::from_bytes(bytes))
}

export! { "driver", enter;
    unsafe fn cuTensorMapEncodeTiled(
        result: Out<EncodedTensorMap>, element: c_int, rank: c_uint, address: HostAddress,
        dims: InArray<u64>, strides: InArray<u64>, extents: InArray<u32>, steps: InArray<u32>,
        interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    ) {
        strictly_ready()?;
        let is_by_the_letter = result.address().0.is_multiple_of(64) && !strides.is_null();
        Error::INVALID_VALUE.unless(is_by_the_letter || !embedder().is_strict())?;
        Error::INVALID_VALUE.unless(
            (1..=5).contains(&rank) && (0..=3).contains(&promotion) && (0..=1).contains(&fill),
        )?;
        let (Some(&element), Some(&swizzle), 0) = (
            ELEMENTS.get(element as usize),
            SWIZZLES.get(swizzle as usize),
            interleave,
        ) else {
            return uncovered(
                "cuTensorMapEncodeTiled with interleaving, or a swizzle with 64-byte atoms or flips",
            );
        };
        let rank = rank as usize;
        // SAFETY: the arrays have an element for each dimension, but for the strides' innermost.
        let map = unsafe {
            TensorMap {
                address: address.0 as u64,
                element,
                dims: dims.items(rank)?.into(),
                strides: strides.items(rank - 1)?.into(),
                box_dims: extents.items(rank)?.into(),
                element_strides: steps.items(rank)?.into(),
                swizzle,
                fills_nan: fill != 0,
            }
        };
        encode(&map, result)
    }

    unsafe fn cuTensorMapReplaceAddress(map: Out<EncodedTensorMap>, address: HostAddress) {
        // SAFETY: the map is an input too.
        let bytes = unsafe { map.get() }?.to_bytes();
        let old = TensorMap::decode(&bytes).or(Err(Error::INVALID_VALUE))?;
        encode(&TensorMap { address: address.0 as u64, ..old }, map)
    }
}
