//! The instructions that use textures and surfaces. Both lie in global memory.

use crate::Update;
use crate::named::named;

/// An instruction that names a texture or a surface by its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Texture {
    /// `tex`
    Sample(Geometry, LevelOfDetail),
    /// `tld4`, which gives one channel of each of the four texels that a linear filter would blend.
    Gather(Geometry, Channel),
    /// `txq` or `suq`.
    Query {
        /// What it asks for.
        property: Property,
        /// Whether it is `suq`.
        of_surface: bool,
        /// Whether an operand names a mipmap's level.
        has_level: bool,
    },
    /// `suld`, `sust` or `sured`.
    Surface(SurfaceAccess),
    /// `istypep`
    TestType,
}

impl Texture {
    /// Whether it may change texels.
    pub fn writes(self) -> bool {
        matches!(self, Self::Surface(access) if access.action != SurfaceAction::Load)
    }

    /// Whether it may read texels, or what describes them.
    pub fn reads(self) -> bool {
        !matches!(self, Self::Surface(access) if access.action == SurfaceAction::Store)
    }
}

named! {
    /// What an instruction's coordinates are. A layer's number comes before the others.
    pub enum Geometry {
        Line = "1d",
        Plane = "2d",
        Volume = "3d",
        LayeredLine = "a1d",
        LayeredPlane = "a2d",
        /// A direction from the centre of a cube.
        Cube = "cube",
        LayeredCube = "acube",
        Multisample = "2dms" | "a2dms",
    }
}

impl Geometry {
    /// Whether the first coordinate chooses a layer.
    pub fn is_layered(self) -> bool {
        matches!(
            self,
            Self::LayeredLine | Self::LayeredPlane | Self::LayeredCube
        )
    }

    /// Whether the coordinates are a direction.
    pub fn is_cube(self) -> bool {
        matches!(self, Self::Cube | Self::LayeredCube)
    }

    /// How many coordinates there are, apart from a layer's or a sample's number.
    pub fn axes(self) -> usize {
        match self {
            Self::Line | Self::LayeredLine => 1,
            Self::Plane | Self::LayeredPlane | Self::Multisample => 2,
            Self::Volume | Self::Cube | Self::LayeredCube => 3,
        }
    }
}

named! {
    /// How `tex` chooses among a mipmap's levels.
    pub enum LevelOfDetail {
        /// It takes the largest.
        Base = "base",
        /// An operand says.
        Explicit = "level",
        /// Two operands say how fast the coordinates change.
        Gradients = "grad",
    }
}

named! {
    /// A channel of a texel.
    pub enum Channel {
        Red = "r",
        Green = "g",
        Blue = "b",
        Alpha = "a",
    }
}

named! {
    /// What can be asked of a texture or a surface.
    pub enum Property {
        Width = "width",
        Height = "height",
        Depth = "depth",
        Layers = "array_size",
        Levels = "num_mipmap_levels",
        Samples = "num_samples",
        IsNormalised = "normalized_coords",
        Filter = "filter_mode",
        AddressModeX = "addr_mode_0",
        AddressModeY = "addr_mode_1",
        AddressModeZ = "addr_mode_2",
        IsLinearMemory = "memory_layout",
        /// Only OpenCL defines these.
        ForOpenCl = "channel_data_type" | "channel_order" | "force_unnormalized_coords",
    }
}

/// One thread's access to a surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SurfaceAccess {
    /// What it does there.
    pub action: SurfaceAction,
    /// What its coordinates are.
    pub geometry: Geometry,
    /// `.p`: x counts elements, and a store converts to the surface's format. Otherwise x counts bytes.
    pub is_formatted: bool,
    /// What happens outside the surface.
    pub boundary: Boundary,
}

/// What a [`SurfaceAccess`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurfaceAction {
    /// `suld`
    Load,
    /// `sust`
    Store,
    /// `sured`
    Reduce(Update),
}

named! {
    /// What an access outside a surface does.
    pub enum Boundary {
        Trap = "trap",
        /// It goes to the nearest place inside.
        Clamp = "clamp",
        /// A load gives zero, and a store is dropped.
        Zero = "zero",
    }
}
