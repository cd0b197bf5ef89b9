//! Tensor maps, in the emulator's format.

use std::ffi::c_int;

use grace_emulate::{Element, Swizzle, TensorMap};

use super::lookup::uncovered;
use crate::abi;
use crate::embedder::{embedder, enter};
use crate::error::{Error, Status};
use crate::pointer::{In, Out};

/// By `CUtensorMapDataType`, and by `CUtensorMapSwizzle`.
const ELEMENTS: [Element; 13] = {
    use Element::*;
    [
        U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz,
    ]
};
const SWIZZLES: [Swizzle; 4] = [
    Swizzle::None,
    Swizzle::Bytes32,
    Swizzle::Bytes64,
    Swizzle::Bytes128,
];

fn encode(map: &TensorMap, result: Out<'_, abi::TensorMap>) -> Status {
    let bytes = map.encode().or(Err(Error::INVALID_VALUE))?;
    embedder().tensor_map_encoded(map, &bytes);
    result.set(bytes)
}

export! { "driver", enter;
    fn cuTensorMapEncodeTiled(
        result: Out<abi::TensorMap>,
        element: c_int,
        rank: u32,
        address: u64,
        dims: In<u64>,
        strides: In<u64>,
        extents: In<u32>,
        steps: In<u32>,
        interleave: c_int,
        swizzle: c_int,
        _promotion: c_int,
        fill: c_int,
    ) {
        Error::INVALID_VALUE.unless((1..=5).contains(&rank))?;
        let (Some(&element), Some(&swizzle), 0) = (
            ELEMENTS.get(element as usize),
            SWIZZLES.get(swizzle as usize),
            interleave,
        ) else {
            return uncovered(
                "cuTensorMapEncodeTiled with packed elements, interleaving or a swizzle of sm_100",
            );
        };
        let rank = rank as usize;
        // SAFETY: the arrays have an element for each dimension, but for the strides' innermost.
        let map = unsafe {
            TensorMap {
                address,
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

    fn cuTensorMapReplaceAddress(map: Out<abi::TensorMap>, address: u64) {
        let old = TensorMap::decode(&map.get()?)
            .into_iter()
            .next()
            .ok_or(Error::INVALID_VALUE)?;
        encode(&TensorMap { address, ..old }, map)
    }
}
