//! `cudaDeviceProp`, whose fields are the card's attributes. CUDA 13 dropped some of CUDA 12's.

use grace_cuda::abi::*;
use grace_cuda::constants::device_attribute::*;
use grace_cuda::{Status, export};

use self::Field::{Int, Size, Until12, Zero};
use super::enter;
use crate::driver::card::{GPU, UUID, check_device};

/// A field, with the attribute that it holds.
#[derive(Clone, Copy)]
enum Field {
    Int(c_int),
    /// A `size_t`.
    Size(c_int),
    /// An `int` that CUDA 13 lacks.
    Until12(c_int),
    /// That many `int`s, for features that the card lacks.
    Zero(usize),
}

const UUID_OFFSET: usize = 256;
const MEMORY_OFFSET: usize = 288;
/// What follows `totalGlobalMem`, in the header's order. The rest is zero.
#[rustfmt::skip]
const FIELDS: &[Field] = &[
    Size(MAX_SHARED_MEMORY_PER_BLOCK), Int(MAX_REGISTERS_PER_BLOCK), Int(WARP_SIZE), Size(MAX_PITCH),
    Int(MAX_THREADS_PER_BLOCK), Int(MAX_BLOCK_DIM_X), Int(MAX_BLOCK_DIM_Y), Int(MAX_BLOCK_DIM_Z),
    Int(MAX_GRID_DIM_X), Int(MAX_GRID_DIM_Y), Int(MAX_GRID_DIM_Z), Until12(CLOCK_RATE),
    Size(TOTAL_CONSTANT_MEMORY), Int(COMPUTE_CAPABILITY_MAJOR), Int(COMPUTE_CAPABILITY_MINOR),
    Size(TEXTURE_ALIGNMENT), Size(TEXTURE_PITCH_ALIGNMENT), Until12(GPU_OVERLAP),
    Int(MULTIPROCESSOR_COUNT), Until12(KERNEL_EXEC_TIMEOUT), Int(INTEGRATED),
    Int(CAN_MAP_HOST_MEMORY), Until12(COMPUTE_MODE),

    Int(MAXIMUM_TEXTURE1D_WIDTH), Int(MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH),
    Until12(MAXIMUM_TEXTURE1D_LINEAR_WIDTH),
    Int(MAXIMUM_TEXTURE2D_WIDTH), Int(MAXIMUM_TEXTURE2D_HEIGHT),
    Int(MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH), Int(MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT),
    Int(MAXIMUM_TEXTURE2D_LINEAR_WIDTH), Int(MAXIMUM_TEXTURE2D_LINEAR_HEIGHT),
    Int(MAXIMUM_TEXTURE2D_LINEAR_PITCH),
    Int(MAXIMUM_TEXTURE2D_GATHER_WIDTH), Int(MAXIMUM_TEXTURE2D_GATHER_HEIGHT),
    Int(MAXIMUM_TEXTURE3D_WIDTH), Int(MAXIMUM_TEXTURE3D_HEIGHT), Int(MAXIMUM_TEXTURE3D_DEPTH),
    Int(MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE), Int(MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE),
    Int(MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE), Int(MAXIMUM_TEXTURECUBEMAP_WIDTH),
    Int(MAXIMUM_TEXTURE1D_LAYERED_WIDTH), Int(MAXIMUM_TEXTURE1D_LAYERED_LAYERS),
    Int(MAXIMUM_TEXTURE2D_LAYERED_WIDTH), Int(MAXIMUM_TEXTURE2D_LAYERED_HEIGHT),
    Int(MAXIMUM_TEXTURE2D_LAYERED_LAYERS),
    Int(MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH), Int(MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS),

    Int(MAXIMUM_SURFACE1D_WIDTH), Int(MAXIMUM_SURFACE2D_WIDTH), Int(MAXIMUM_SURFACE2D_HEIGHT),
    Int(MAXIMUM_SURFACE3D_WIDTH), Int(MAXIMUM_SURFACE3D_HEIGHT), Int(MAXIMUM_SURFACE3D_DEPTH),
    Int(MAXIMUM_SURFACE1D_LAYERED_WIDTH), Int(MAXIMUM_SURFACE1D_LAYERED_LAYERS),
    Int(MAXIMUM_SURFACE2D_LAYERED_WIDTH), Int(MAXIMUM_SURFACE2D_LAYERED_HEIGHT),
    Int(MAXIMUM_SURFACE2D_LAYERED_LAYERS), Int(MAXIMUM_SURFACECUBEMAP_WIDTH),
    Int(MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH), Int(MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS),
    Size(SURFACE_ALIGNMENT),

    Int(CONCURRENT_KERNELS), Zero(5), Int(ASYNC_ENGINE_COUNT), Int(UNIFIED_ADDRESSING),
    Until12(MEMORY_CLOCK_RATE), Int(GLOBAL_MEMORY_BUS_WIDTH), Int(L2_CACHE_SIZE),
    Int(MAX_PERSISTING_L2_CACHE_SIZE), Int(MAX_THREADS_PER_MULTIPROCESSOR),
    Int(STREAM_PRIORITIES_SUPPORTED), Int(GLOBAL_L1_CACHE_SUPPORTED), Int(LOCAL_L1_CACHE_SUPPORTED),
    Size(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR), Int(MAX_REGISTERS_PER_MULTIPROCESSOR),
    Int(MANAGED_MEMORY), Zero(3), Until12(SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
    Int(PAGEABLE_MEMORY_ACCESS), Int(CONCURRENT_MANAGED_ACCESS), Int(COMPUTE_PREEMPTION_SUPPORTED),
    Int(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM), Int(COOPERATIVE_LAUNCH),
    Until12(COOPERATIVE_MULTI_DEVICE_LAUNCH), Size(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), Zero(2),
    Int(MAX_BLOCKS_PER_MULTIPROCESSOR), Int(MAX_ACCESS_POLICY_WINDOW_SIZE),
    Size(RESERVED_SHARED_MEMORY_PER_BLOCK), Int(HOST_REGISTER_SUPPORTED), Zero(3),
    Int(MEMORY_POOLS_SUPPORTED), Zero(6), Int(CLUSTER_LAUNCH),
];

fn properties<const BYTES: usize>(
    result: Out<'_, [u8; BYTES]>,
    device: DeviceHandle,
    version: u32,
) -> Status {
    check_device(device)?;
    let (card, mut bytes) = (GPU.card(), [0; BYTES]);
    let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    put(0, card.name.as_bytes());
    put(UUID_OFFSET, &UUID.bytes);
    put(MEMORY_OFFSET, &card.memory_bytes.to_le_bytes());
    let mut next = MEMORY_OFFSET + size_of::<usize>();
    for &field in FIELDS {
        let (attribute, size) = match field {
            Until12(_) if version > 12 => continue,
            Int(attribute) | Until12(attribute) => (attribute, size_of::<c_int>()),
            Size(attribute) => (attribute, size_of::<usize>()),
            Zero(count) => {
                next += count * size_of::<c_int>();
                continue;
            }
        };
        let at = next.next_multiple_of(size);
        put(at, &card.attribute(attribute).to_le_bytes());
        next = at + size;
    }
    result.set(bytes)
}

export! { unlisted "runtime", enter;
    fn cudaGetDeviceProperties(result: Out<[u8; 1008]>, device: DeviceHandle) {
        properties(result, device, 13)
    }

    /// CUDA 12's name for it.
    fn cudaGetDeviceProperties_v2(result: Out<[u8; 1032]>, device: DeviceHandle) {
        properties(result, device, 12)
    }
}
