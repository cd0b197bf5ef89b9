//! Texture and surface objects: where their texels lie, and how they are read.
//!
//! An object only describes global memory, so a scratch copy of the memory covers its texels too.

mod cube;
mod format;
mod sample;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use format::{Encoding, TexelFormat, Texels};
pub use sample::{Lookup, TexelMemory, assign};

use crate::Memory;

/// The objects of an address space, by the handles that kernels have for them.
pub type Textures = BTreeMap<u64, Arc<Texture>>;

impl Memory {
    /// The texture and surface objects. From the first call on, a kernel that uses any other
    /// handle traps. Until then nobody can have made an object, so such a kernel is not supported.
    pub fn textures(&mut self) -> &mut Textures {
        self.textures.get_or_insert_default()
    }
}

/// A texture object, or a surface object.
#[derive(Clone, Debug)]
pub struct Texture {
    /// How a texel is stored and read.
    pub format: TexelFormat,
    /// At least one, the largest first.
    pub levels: Vec<Level>,
    /// What each level is made of.
    pub layering: Layering,
    /// Whether it is over a mipmapped array, even one with a single level.
    pub is_mipmapped: bool,
    /// A surface has none.
    pub sampler: Option<Sampler>,
}

/// The texels of one level of a mipmap, or all those of another texture. Slices follow each other
/// with no gap, and so do layers.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// The first texel, which is aligned to its size.
    pub address: u64,
    /// The width, height and depth of a layer, in texels. An axis that it lacks has 1.
    pub extent: [u32; 3],
    /// The bytes from one row to the next, a multiple of a texel's.
    pub pitch: u32,
}

impl Level {
    /// The offset of a row's first texel from the level's. A row that it lacks may have any.
    #[inline(always)]
    pub(crate) fn row(&self, layer: u32, y: u32, z: u32) -> u64 {
        let [_, height, depth] = self.extent;
        let slice = layer.wrapping_mul(depth).wrapping_add(z);
        u64::from(slice.wrapping_mul(height).wrapping_add(y)) * u64::from(self.pitch)
    }
}

/// How a texture is divided into layers.
#[derive(Clone, Copy, Debug)]
pub struct Layering {
    /// At least 1. Each face of a cubemap counts as one.
    pub layers: u32,
    /// Whether it was made as a layered texture.
    pub is_layered: bool,
    /// Whether each six layers are the faces of a cube.
    pub is_cubemap: bool,
}

impl Layering {
    /// That of a texture with no layers.
    pub const NONE: Self = Self {
        layers: 1,
        is_layered: false,
        is_cubemap: false,
    };

    /// How many layers or cubes an instruction can choose from.
    pub(crate) fn choices(self) -> u32 {
        match self.is_cubemap {
            true => self.layers / cube::FACES,
            false => self.layers,
        }
    }
}

/// How coordinates become a value.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// For x, y and z.
    pub address_modes: [AddressMode; 3],
    /// The bits of each channel of [`AddressMode::Border`].
    pub border: [u32; 4],
    /// Whether coordinates run from 0 to 1, and not to the extent.
    pub is_normalised: bool,
    /// Whether a cubemap's filter reaches over the edge of a face into the next.
    pub is_seamless: bool,
    /// The filter within a level. Only texels that are read as floats can have a linear one.
    pub filter: Filter,
    /// Likewise between levels.
    pub level_filter: Filter,
    /// What is added to the level that an instruction asks for.
    pub level_bias: f32,
    /// The lowest and the highest level that it then gets.
    pub level_range: [f32; 2],
}

impl Sampler {
    /// That of linear memory, which has no modes: outside it a kernel reads zero.
    pub const LINEAR_MEMORY: Self = Self {
        address_modes: [AddressMode::Border; 3],
        border: [0; 4],
        is_normalised: false,
        is_seamless: false,
        filter: Filter::Point,
        level_filter: Filter::Point,
        level_bias: 0.0,
        level_range: [0.0; 2],
    };
}

/// What lies beyond a texture's edge. Each has the number that `txq` gives for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressMode {
    /// The texture, over and over.
    Wrap = 0,
    /// Likewise, with every other copy reversed.
    Mirror = 1,
    /// The texel at the edge.
    Clamp = 3,
    /// [`Sampler::border`].
    Border = 4,
}

/// What lies between texels, or between levels. Each has the number that `txq` gives for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The nearest.
    Point = 0,
    /// A blend of the two nearest along each axis, with weights in steps of 1/256.
    Linear = 1,
}
