//! Has the driver encode a tensor map, which is newer than `cust`.

use std::ffi::c_int;

use anyhow::{Context, Result, ensure};
use grace_cuda::constants::{tensor_element::*, tensor_map::*};
use grace_cuda::{EncodedTensorMap, Error, HostAddress, InArray, fetch};
use grace_emulate::{Element, Swizzle, TensorMap};

use super::driver::{Checked, RAW};

const MAX_RANK: usize = 5;

/// The map in the card's own format.
pub fn encode(map: &TensorMap) -> Result<[u8; 128]> {
    map.validate().context("the tensor map is not valid")?;
    // Whole arrays, so that even a tensor with no strides has a pointer to them.
    let (dims, strides) = (padded(&map.dims), padded(&map.strides));
    let (box_dims, element_strides) = (padded(&map.box_dims), padded(&map.element_strides));
    // SAFETY: each array has an entry for every dimension that a valid map can have, and the
    // tensor's address is only recorded.
    let encoded = fetch::<EncodedTensorMap>(|encoded| unsafe {
        RAW.cuTensorMapEncodeTiled(
            encoded,
            data_type(map.element),
            map.dims.len() as u32,
            HostAddress(map.address as usize),
            InArray::new(&dims),
            InArray::new(&strides),
            InArray::new(&box_dims),
            InArray::new(&element_strides),
            INTERLEAVE_NONE,
            swizzle(map.swizzle),
            L2_PROMOTION_NONE,
            map.fills_nan.into(),
        )
    });
    let is_lacking = matches!(encoded, Err(Error::NOT_SUPPORTED));
    ensure!(
        !is_lacking,
        "tensor maps need a CUDA 12 driver and an sm_90 card"
    );
    let encoded = encoded
        .checked()
        .context("the driver refuses the tensor map")?;
    Ok(encoded.to_bytes())
}

fn padded<T: Copy + Default>(values: &[T]) -> [T; MAX_RANK] {
    std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default())
}

/// The `CUtensorMapDataType`, whose order is not that of PTX's `tensormap.replace`.
fn data_type(element: Element) -> c_int {
    match element {
        Element::U8 => UINT8,
        Element::U16 => UINT16,
        Element::U32 => UINT32,
        Element::S32 => INT32,
        Element::U64 => UINT64,
        Element::S64 => INT64,
        Element::F16 => FLOAT16,
        Element::F32 => FLOAT32,
        Element::F64 => FLOAT64,
        Element::Bf16 => BFLOAT16,
        Element::F32Ftz => FLOAT32_FTZ,
        Element::Tf32 => TFLOAT32,
        Element::Tf32Ftz => TFLOAT32_FTZ,
        Element::B4 => DATA_TYPE_16U4_ALIGN8B,
        Element::B4Padded => DATA_TYPE_16U4_ALIGN16B,
        Element::B6Padded => DATA_TYPE_16U6_ALIGN16B,
    }
}

/// The `CUtensorMapSwizzle`.
fn swizzle(swizzle: Swizzle) -> c_int {
    match swizzle {
        Swizzle::None => SWIZZLE_NONE,
        Swizzle::Bytes32 => SWIZZLE_32B,
        Swizzle::Bytes64 => SWIZZLE_64B,
        Swizzle::Bytes128 => SWIZZLE_128B,
        Swizzle::Bytes128Atom32 => SWIZZLE_128B_ATOM_32B,
    }
}
