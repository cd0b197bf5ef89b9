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

/// The arguments that both kinds of map have.
struct Tensor<'a> {
    element: c_int,
    rank: c_uint,
    address: HostAddress,
    dims: InArray<'a, u64>,
    strides: InArray<'a, u64>,
    steps: InArray<'a, u32>,
    /// The interleave, the swizzle, the promotion and the fill.
    modes: [c_int; 4],
}

impl Tensor<'_> {
    /// Its map, with no box yet, which is to be encoded at `result`.
    ///
    /// # Safety
    /// The arrays must have an element for each dimension, but for the strides' innermost.
    unsafe fn map(self, result: HostAddress) -> Status<TensorMap> {
        strictly_ready()?;
        let ([interleave, swizzle, promotion, fill], rank) = (self.modes, self.rank as usize);
        let is_by_the_letter = result.0.is_multiple_of(64) && !self.strides.is_null();
        Error::INVALID_VALUE.unless(is_by_the_letter || !embedder().is_strict())?;
        Error::INVALID_VALUE.unless(
            (1..=5).contains(&rank) && (0..=3).contains(&promotion) && (0..=1).contains(&fill),
        )?;
        let (Some(&element), Some(&swizzle), 0) = (
            ELEMENTS.get(self.element as usize),
            SWIZZLES.get(swizzle as usize),
            interleave,
        ) else {
            let what = "a tensor map with interleaving, or a swizzle with 64-byte atoms or flips";
            return uncovered(what).and(Err(Error::INVALID_VALUE));
        };
        // SAFETY: the caller promises the lengths.
        Ok(unsafe {
            TensorMap {
                address: self.address.0 as u64,
                element,
                dims: self.dims.items(rank)?.into(),
                strides: self.strides.items(rank - 1)?.into(),
                box_dims: Vec::new(),
                element_strides: self.steps.items(rank)?.into(),
                swizzle,
                fills_nan: fill != 0,
                corners: Vec::new(),
            }
        })
    }
}

export! { "driver", enter;
    unsafe fn cuTensorMapEncodeTiled(
        result: Out<EncodedTensorMap>, element: c_int, rank: c_uint, address: HostAddress,
        dims: InArray<u64>, strides: InArray<u64>, extents: InArray<u32>, steps: InArray<u32>,
        interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    ) {
        let modes = [interleave, swizzle, promotion, fill];
        let tensor = Tensor { element, rank, address, dims, strides, steps, modes };
        // SAFETY: the arrays have an element for each dimension, but for the strides' innermost.
        let (map, extents) = unsafe { (tensor.map(result.address())?, extents.items(rank as usize)?) };
        encode(&TensorMap { box_dims: extents.into(), ..map }, result)
    }

    unsafe fn cuTensorMapEncodeIm2col(
        result: Out<EncodedTensorMap>, element: c_int, rank: c_uint, address: HostAddress,
        dims: InArray<u64>, strides: InArray<u64>, lower: InArray<c_int>, upper: InArray<c_int>,
        channels: c_uint, pixels: c_uint, steps: InArray<u32>,
        interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int,
    ) {
        Error::INVALID_VALUE.unless(rank >= 3)?;
        let (modes, spatial) = ([interleave, swizzle, promotion, fill], rank as usize - 2);
        let tensor = Tensor { element, rank, address, dims, strides, steps, modes };
        // SAFETY: as above, and each corner has an element for each spatial dimension.
        let (map, lower, upper) =
            unsafe { (tensor.map(result.address())?, lower.items(spatial)?, upper.items(spatial)?) };
        let narrow = |&corner: &c_int| i16::try_from(corner).or(Err(Error::INVALID_VALUE));
        let corners = lower.iter().zip(upper).map(|(lower, upper)| Ok([narrow(lower)?, narrow(upper)?]));
        let corners = corners.collect::<Status<_>>()?;
        encode(&TensorMap { box_dims: vec![channels, pixels], corners, ..map }, result)
    }

    unsafe fn cuTensorMapReplaceAddress(map: Out<EncodedTensorMap>, address: HostAddress) {
        // SAFETY: the map is an input too.
        let bytes = unsafe { map.get() }?.to_bytes();
        let old = TensorMap::decode(&bytes).or(Err(Error::INVALID_VALUE))?;
        encode(&TensorMap { address: address.0 as u64, ..old }, map)
    }
}
