//! Buffers that a kernel reaches through a tensor map.

use anyhow::{Context, Result, bail, ensure};
use grace_emulate::{Element as MapElement, Swizzle, TensorMap};

use crate::element::{Class, Element};

/// The size of an encoded tensor map.
pub const TENSOR_MAP_BYTES: usize = 128;

/// A buffer, and the tensor map that a kernel is given for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// The buffer's contents.
    pub contents: Vec<u8>,
    /// A valid map that lies inside the buffer. Its address is 0 until the buffer has one.
    pub map: TensorMap,
    /// Whether the parameter is the encoded map. Otherwise it points to one in global memory.
    pub by_value: bool,
}

impl Tensor {
    /// The map, for the buffer at `address`.
    pub fn map_at(&self, address: u64) -> TensorMap {
        TensorMap {
            address,
            ..self.map.clone()
        }
    }
}

/// A tensor map as the user wrote it. Dimensions go innermost first.
#[derive(Debug, Default)]
pub struct MapSpec {
    pub element: Option<MapElement>,
    pub dims: Option<Vec<u64>>,
    pub strides: Option<Vec<u64>>,
    pub box_dims: Option<Vec<u32>>,
    pub element_strides: Option<Vec<u32>>,
    pub swizzle: Swizzle,
    pub fills_nan: bool,
}

impl MapSpec {
    /// The map over a buffer of `bytes` bytes, whose type is `element` if that was given.
    pub fn build(&self, element: Option<Element>, bytes: usize) -> Result<TensorMap> {
        let element = self.element.or(element.map(map_element));
        let element = element.context("give the tensor map's `type`, or the buffer's")?;
        let dims = self.dims.clone().context("a tensor map needs `dims`")?;
        let size = u64::from(element.bytes());
        let dense = dims.iter().scan(size, |stride, &extent| {
            *stride = stride.saturating_mul(extent);
            Some(*stride)
        });
        let dense = dense.take(dims.len().saturating_sub(1)).collect();
        let map = TensorMap {
            address: 0,
            element,
            strides: self.strides.clone().unwrap_or(dense),
            box_dims: self.box_dims.clone().context("a tensor map needs `box`")?,
            element_strides: self.element_strides.clone().unwrap_or(vec![1; dims.len()]),
            dims,
            swizzle: self.swizzle,
            fills_nan: self.fills_nan,
            corners: Vec::new(),
        };
        map.validate().context("the tensor map is not valid")?;

        let strides = std::iter::once(&size).chain(&map.strides);
        let reach = |(&extent, &stride): (&u64, &u64)| u128::from(extent - 1) * u128::from(stride);
        let end = map.dims.iter().zip(strides).map(reach).sum::<u128>() + u128::from(size);
        ensure!(
            end <= bytes as u128,
            "the tensor spans {end} bytes, and its buffer has {bytes}"
        );
        Ok(map)
    }
}

/// A map has no signed type below 32 bits; only its reductions could tell.
fn map_element(element: Element) -> MapElement {
    match (element.class, element.size) {
        (Class::Float, 2) => MapElement::F16,
        (Class::Float, 4) => MapElement::F32,
        (Class::Float, _) => MapElement::F64,
        (_, 1) => MapElement::U8,
        (_, 2) => MapElement::U16,
        (Class::Signed, 4) => MapElement::S32,
        (Class::Unsigned, 4) => MapElement::U32,
        (Class::Signed, _) => MapElement::S64,
        (Class::Unsigned, _) => MapElement::U64,
    }
}

/// Reads a buffer's type, or one that only a tensor map has.
pub fn parse_element(text: &str) -> Result<MapElement> {
    Ok(match text.trim().to_ascii_lowercase().as_str() {
        "bf16" => MapElement::Bf16,
        "tf32" => MapElement::Tf32,
        "tf32_ftz" => MapElement::Tf32Ftz,
        "f32_ftz" => MapElement::F32Ftz,
        other => match other.parse() {
            Ok(element) => map_element(element),
            Err(cause) => bail!("{cause} bf16 tf32 tf32_ftz f32_ftz"),
        },
    })
}

/// The swizzle of this many bytes.
pub fn swizzle(bytes: u32) -> Result<Swizzle> {
    Ok(match bytes {
        0 => Swizzle::None,
        32 => Swizzle::Bytes32,
        64 => Swizzle::Bytes64,
        128 => Swizzle::Bytes128,
        _ => bail!("a swizzle is of 0, 32, 64 or 128 bytes, not {bytes}"),
    })
}
