//! The structures of arrays, textures and three-dimensional copies, for the driver and the runtime.

use super::{Field, Layout};
use crate::abi::*;

structures! {
    /// One side of a three-dimensional copy. The header starts the other side's names with `dst`.
    struct Volume {
        pub x: usize = "srcXInBytes",
        pub y: usize = "srcY",
        pub z: usize = "srcZ",
        pub level: usize = "srcLOD",
        pub kind: c_int = "srcMemoryType",
        pub host: HostAddress = "srcHost",
        pub device: DeviceAddress = "srcDevice",
        pub array: ArrayHandle = "srcArray",
        pub peer: ContextHandle,
        pub pitch: usize = "srcPitch",
        pub rows: usize = "srcHeight",
    }

    /// It can describe any copy. The width is in bytes.
    struct Volumes = "CUDA_MEMCPY3D" {
        pub from: Volume = "srcXInBytes",
        pub to: Volume = "dstXInBytes",
        pub width: usize = "WidthInBytes",
        pub height: usize = "Height",
        pub depth: usize = "Depth",
    }

    struct PeerVolumes = "CUDA_MEMCPY3D_PEER" {
        pub volumes: Volumes = "srcXInBytes",
    }

    /// It is seen as memory. An array's handle is where the address is, and its offsets follow.
    struct BatchSide = "CUmemcpy3DOperand" {
        pub kind: c_int = "type",
        pub address: DeviceAddress = "op.ptr.ptr",
        pub numbers: [usize; 3] = "op.ptr.rowLength",
    }

    /// Widths count an array's elements where there is one, and otherwise bytes.
    struct BatchCopy = "CUDA_MEMCPY3D_BATCH_OP" {
        pub from: BatchSide = "src.type",
        pub to: BatchSide = "dst.type",
        pub extent: Extent = "extent.width",
        pub order: c_int = "srcAccessOrder",
        pub flags: c_uint = "flags",
    }

    struct FlatArrayShape = "CUDA_ARRAY_DESCRIPTOR" {
        pub width: usize = "Width",
        pub height: usize = "Height",
        pub format: c_int = "Format",
        pub channels: c_uint = "NumChannels",
    }

    /// An extent is 0 along an axis that the array lacks.
    struct ArrayShape = "CUDA_ARRAY3D_DESCRIPTOR" {
        pub width: usize = "Width",
        pub height: usize = "Height",
        pub depth: usize = "Depth",
        pub format: c_int = "Format",
        pub channels: c_uint = "NumChannels",
        pub flags: c_uint = "Flags",
    }

    /// It is seen as pitched memory. An array's handle is where the address is, and the size
    /// of linear memory where the width is.
    struct Resource = "CUDA_RESOURCE_DESC" {
        pub kind: c_int = "resType",
        pub address: DeviceAddress = "res.pitch2D.devPtr",
        pub format: c_int = "res.pitch2D.format",
        pub channels: c_uint = "res.pitch2D.numChannels",
        pub width: usize = "res.pitch2D.width",
        pub height: usize = "res.pitch2D.height",
        pub pitch: usize = "res.pitch2D.pitchInBytes",
        pub rest: [u64; 11],
        pub flags: c_uint = "flags",
    }

    struct Sampling = "CUDA_TEXTURE_DESC" {
        pub address_modes: [c_int; 3] = "addressMode",
        pub filter: c_int = "filterMode",
        pub flags: c_uint = "flags",
        pub anisotropy: c_uint = "maxAnisotropy",
        pub level_filter: c_int = "mipmapFilterMode",
        pub level_bias: f32 = "mipmapLevelBias",
        pub lowest_level: f32 = "minMipmapLevelClamp",
        pub highest_level: f32 = "maxMipmapLevelClamp",
        pub border: [f32; 4] = "borderColor",
        pub reserved: [c_int; 12] = "reserved",
    }

    /// It lacks what CUDA 13 reserves at its end.
    struct View = "cudaResourceViewDesc.." {
        pub format: c_int = "format",
        pub extent: Extent = "width",
        pub first_level: c_uint = "firstMipmapLevel",
        pub last_level: c_uint = "lastMipmapLevel",
        pub first_layer: c_uint = "firstLayer",
        pub last_layer: c_uint = "lastLayer",
    }

    struct ResourceView = "CUDA_RESOURCE_VIEW_DESC" {
        pub view: View = "format",
        pub reserved: [c_uint; 16] = "reserved",
    }

    struct Extent = "cudaExtent" {
        pub width: usize = "width",
        pub height: usize = "height",
        pub depth: usize = "depth",
    }

    struct PitchedPointer = "cudaPitchedPtr" {
        pub address: HostAddress = "ptr",
        pub pitch: usize = "pitch",
        pub width: usize = "xsize",
        pub rows: usize = "ysize",
    }

    /// One side of the runtime's three-dimensional copy: an array, or else pitched memory.
    struct RuntimeVolume {
        pub array: ArrayHandle = "srcArray",
        pub position: [usize; 3] = "srcPos.x",
        pub memory: PitchedPointer = "srcPtr.ptr",
    }

    /// Widths count an array's elements where there is one, and otherwise bytes.
    struct RuntimeVolumes = "cudaMemcpy3DParms" {
        pub from: RuntimeVolume = "srcArray",
        pub to: RuntimeVolume = "dstArray",
        pub extent: Extent = "extent.width",
        pub kind: c_int = "kind",
    }

    struct RuntimePeerVolumes = "cudaMemcpy3DPeerParms" {
        pub from: RuntimeVolume = "srcArray",
        pub from_device: DeviceHandle = "srcDevice",
        pub to: RuntimeVolume = "dstArray",
        pub to_device: DeviceHandle = "dstDevice",
        pub extent: Extent = "extent.width",
    }

    struct Channels = "cudaChannelFormatDesc" {
        pub bits: [c_int; 4] = "x",
        pub kind: c_int = "f",
    }

    /// It lacks what CUDA 13 adds at its end. Its union is seen as that of a [`Resource`].
    struct RuntimeResource = "cudaResourceDesc.." {
        pub kind: c_int = "resType",
        pub address: HostAddress = "res.pitch2D.devPtr",
        pub channels: Channels = "res.pitch2D.desc.x",
        pub width: usize = "res.pitch2D.width",
        pub height: usize = "res.pitch2D.height",
        pub pitch: usize = "res.pitch2D.pitchInBytes",
    }

    struct RuntimeSampling = "cudaTextureDesc" {
        pub address_modes: [c_int; 3] = "addressMode",
        pub filter: c_int = "filterMode",
        pub normalises_values: c_int = "readMode",
        pub is_srgb: c_int = "sRGB",
        pub border: [f32; 4] = "borderColor",
        pub normalises_coordinates: c_int = "normalizedCoords",
        pub anisotropy: c_uint = "maxAnisotropy",
        pub level_filter: c_int = "mipmapFilterMode",
        pub level_bias: f32 = "mipmapLevelBias",
        pub lowest_level: f32 = "minMipmapLevelClamp",
        pub highest_level: f32 = "maxMipmapLevelClamp",
        pub is_exactly_trilinear: c_int = "disableTrilinearOptimization",
        pub is_seamless: c_int = "seamlessCubemap",
    }
}

impl From<Plane> for Volume {
    fn from(plane: Plane) -> Self {
        Self {
            x: plane.x,
            y: plane.y,
            kind: plane.kind,
            host: plane.host,
            device: plane.device,
            array: plane.array,
            pitch: plane.pitch,
            ..Self::default()
        }
    }
}

impl From<Planes> for Volumes {
    fn from(planes: Planes) -> Self {
        Self {
            from: planes.from.into(),
            to: planes.to.into(),
            width: planes.width,
            height: planes.height,
            depth: 1,
        }
    }
}
