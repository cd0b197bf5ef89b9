//! Arrays and mipmapped arrays. Each is device memory that holds its rows with no gaps.

use std::sync::Arc;

use grace_cuda::abi::*;
use grace_cuda::constants::array_flag::*;
use grace_cuda::{Error, Status, export, fetch};
use grace_emulate::{Layering, Level, TexelFormat};

use super::context::{current, ready};
use super::lookup::uncovered;
use super::memory::{cuMemAlloc_v2, cuMemFree_v2};
use super::table::Table;
use super::{queue, texel, texture};
use crate::embedder::enter;

/// The faces of a cubemap.
pub const FACES: usize = 6;

/// An array, or one level of a mipmapped one.
pub struct Array {
    pub shape: ArrayShape,
    pub texels: TexelFormat,
    pub address: u64,
    /// Whether a mipmapped array owns it.
    is_level: bool,
}

static ARRAYS: Table<ArrayHandle, Array> = Table::new();
/// The levels of each, the largest first.
static MIPMAPS: Table<MipmapHandle, Vec<ArrayHandle>> = Table::new();

pub fn get(array: ArrayHandle) -> Status<Arc<Array>> {
    ARRAYS.get(array)
}

pub fn levels(mipmap: MipmapHandle) -> Status<Vec<Arc<Array>>> {
    MIPMAPS.get(mipmap)?.iter().copied().map(get).collect()
}

/// Forgets every array, when the card's memory is about to be cleared.
pub fn forget_all() {
    MIPMAPS.clear();
    ARRAYS.clear();
}

/// Whether the depth counts layers or faces, which are not filtered across and do not shrink.
fn has_layers(shape: &ArrayShape) -> bool {
    shape.flags & (LAYERED | CUBEMAP) != 0
}

impl Array {
    /// The bytes in a row, the rows in a slice, and the slices or layers.
    pub fn size(&self) -> [usize; 3] {
        let row = self.shape.width * self.texels.bytes() as usize;
        [row, self.shape.height.max(1), self.shape.depth.max(1)]
    }

    pub fn layering(&self) -> Layering {
        let flags = self.shape.flags;
        Layering {
            layers: if has_layers(&self.shape) {
                self.shape.depth as u32
            } else {
                1
            },
            is_layered: flags & LAYERED != 0,
            is_cubemap: flags & CUBEMAP != 0,
        }
    }

    /// Where the emulator finds the texels from `first_layer` on.
    pub fn level(&self, first_layer: usize) -> Level {
        let [pitch, height, depth] = self.size();
        let depth = if has_layers(&self.shape) { 1 } else { depth };
        Level {
            address: self.address + (first_layer * height * pitch) as u64,
            extent: [self.shape.width, height, depth].map(|n| n as u32),
            pitch: pitch as u32,
        }
    }
}

/// Whether a card of sm_75 to sm_90 has arrays of this shape.
fn is_possible(shape: &ArrayShape) -> bool {
    let extent = [shape.width, shape.height, shape.depth];
    let [width, height, depth] = extent;
    let fits = |most: [usize; 3]| (0..3).all(|axis| extent[axis] <= most[axis]);
    let is_flat = height != 0 && depth == 0;
    if width == 0 || shape.flags & TEXTURE_GATHER != 0 && !is_flat {
        return false;
    }
    if has_layers(shape) {
        let is_cube = width == height && depth.is_multiple_of(FACES);
        return depth != 0
            && match shape.flags & (LAYERED | CUBEMAP) {
                LAYERED => fits([32_768, 32_768, 2048]),
                CUBEMAP => is_cube && fits([32_768, 32_768, FACES]),
                _ => is_cube && fits([32_768, 32_768, 2046]),
            };
    }
    match depth {
        0 => fits([131_072, 65_536, 0]),
        _ => height != 0 && (fits([16_384; 3]) || fits([8192, 8192, 32_768])),
    }
}

fn create(shape: ArrayShape, is_level: bool) -> Status<ArrayHandle> {
    ready()?;
    let texels = texel::of_array(shape.format, shape.channels)?;
    Error::INVALID_VALUE.unless(is_possible(&shape))?;
    if shape.flags & (SPARSE | DEFERRED_MAPPING) != 0 {
        uncovered("for an array that is sparse, or whose memory is mapped later")?;
    }
    let mut array = Array {
        shape,
        texels,
        address: 0,
        is_level,
    };
    let bytes = array.size().iter().product();
    array.address = fetch(|address| cuMemAlloc_v2(address, bytes))?.0;
    Ok(ARRAYS.add(array))
}

fn destroy(array: ArrayHandle) -> Status {
    let array = ARRAYS.remove(array)?;
    // Kernels that are queued may still use it.
    queue::finish();
    texture::invalidate(array.address, array.size().iter().product());
    cuMemFree_v2(array.address.into())
}

/// Destroys each, whatever becomes of the others.
fn destroy_all(arrays: &[ArrayHandle]) -> Status {
    let results: Vec<_> = arrays.iter().copied().map(destroy).collect();
    results.into_iter().collect()
}

/// The shapes of a mipmap's levels: at least one, and at most down to a single texel.
fn pyramid(base: ArrayShape, count: c_uint) -> impl Iterator<Item = ArrayShape> {
    let shrinking_depth = if has_layers(&base) { 0 } else { base.depth };
    let longest = base.width.max(base.height).max(shrinking_depth).max(1);
    (0..count.clamp(1, longest.ilog2() + 1)).map(move |level| {
        let halved = |extent: usize| (extent >> level).max(extent.min(1));
        ArrayShape {
            width: halved(base.width),
            height: halved(base.height),
            depth: if has_layers(&base) {
                base.depth
            } else {
                halved(base.depth)
            },
            ..base
        }
    })
}

export! { "driver", enter;
    fn cuArrayCreate_v2(array: Out<ArrayHandle>, shape: In<FlatArrayShape>) {
        let FlatArrayShape { width, height, format, channels } = shape.get()?;
        let shape = ArrayShape { width, height, depth: 0, format, channels, flags: 0 };
        cuArray3DCreate_v2(array, (&shape).into())
    }

    fn cuArray3DCreate_v2(array: Out<ArrayHandle>, shape: In<ArrayShape>) {
        Error::INVALID_VALUE.unless(!array.is_null())?;
        array.set(create(shape.get()?, false)?)
    }

    fn cuArrayGetDescriptor_v2(shape: Out<FlatArrayShape>, array: ArrayHandle) {
        let ArrayShape { width, height, format, channels, .. } = get(array)?.shape;
        shape.set(FlatArrayShape { width, height, format, channels })
    }

    fn cuArray3DGetDescriptor_v2(shape: Out<ArrayShape>, array: ArrayHandle) {
        shape.set(get(array)?.shape)
    }

    /// A mipmap's level lasts as long as the mipmap.
    fn cuArrayDestroy(array: ArrayHandle) {
        current()?;
        if get(array)?.is_level { Ok(()) } else { destroy(array) }
    }

    fn cuMipmappedArrayCreate(mipmap: Out<MipmapHandle>, shape: In<ArrayShape>, count: c_uint) {
        Error::INVALID_VALUE.unless(!mipmap.is_null())?;
        let mut levels = Vec::new();
        for shape in pyramid(shape.get()?, count) {
            match create(shape, true) {
                Ok(level) => levels.push(level),
                Err(error) => return destroy_all(&levels).and(Err(error)),
            }
        }
        mipmap.set(MIPMAPS.add(levels))
    }

    fn cuMipmappedArrayGetLevel(array: Out<ArrayHandle>, mipmap: MipmapHandle, level: c_uint) {
        array.set(*MIPMAPS.get(mipmap)?.get(level as usize).ok_or(Error::INVALID_VALUE)?)
    }

    fn cuMipmappedArrayDestroy(mipmap: MipmapHandle) {
        current()?;
        destroy_all(&MIPMAPS.remove(mipmap)?)
    }
}
