//! What a stand-in's card answers when a program asks about it.

use std::ffi::c_int;

use crate::Card;
use crate::constants::device_attribute::*;

/// The answers that are the same on every card from sm_75 on, each with the attributes that have it.
#[rustfmt::skip]
const COMMON: &[(u32, &[c_int])] = &[
    (Card::MAX_THREADS, &[MAX_THREADS_PER_BLOCK]),
    (Card::DEFAULT_SHARED, &[MAX_SHARED_MEMORY_PER_BLOCK]),
    (Card::REGISTERS, &[MAX_REGISTERS_PER_BLOCK, MAX_REGISTERS_PER_MULTIPROCESSOR]),
    (grace_ptx::WARP_SIZE, &[WARP_SIZE]),
    (64 << 10, &[TOTAL_CONSTANT_MEMORY]),
    (i32::MAX as u32, &[MAX_PITCH]),
    (512, &[TEXTURE_ALIGNMENT, SURFACE_ALIGNMENT]),
    (32, &[TEXTURE_PITCH_ALIGNMENT]),
    (3, &[ASYNC_ENGINE_COUNT]),
    (1, &[
        CAN_MAP_HOST_MEMORY, HOST_REGISTER_SUPPORTED, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
        UNIFIED_ADDRESSING, MANAGED_MEMORY, CONCURRENT_MANAGED_ACCESS, COOPERATIVE_LAUNCH,
        GPU_OVERLAP, CONCURRENT_KERNELS, STREAM_PRIORITIES_SUPPORTED, COMPUTE_PREEMPTION_SUPPORTED,
        GLOBAL_L1_CACHE_SUPPORTED, LOCAL_L1_CACHE_SUPPORTED, CAN_TEX2D_GATHER,
        MEMORY_POOLS_SUPPORTED, VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
        CAN_USE_64_BIT_STREAM_MEM_OPS, CAN_USE_STREAM_WAIT_VALUE_NOR,
    ]),

    // The extents of textures and surfaces.
    (1 << 28, &[MAXIMUM_TEXTURE1D_LINEAR_WIDTH]),
    (2_097_120, &[MAXIMUM_TEXTURE2D_LINEAR_PITCH]),
    (131_072, &[MAXIMUM_TEXTURE1D_WIDTH, MAXIMUM_TEXTURE2D_WIDTH, MAXIMUM_TEXTURE2D_LINEAR_WIDTH, MAXIMUM_SURFACE2D_WIDTH]),
    (65_536, &[MAXIMUM_TEXTURE2D_HEIGHT, MAXIMUM_SURFACE2D_HEIGHT]),
    (65_000, &[MAXIMUM_TEXTURE2D_LINEAR_HEIGHT]),
    (32_768, &[
        MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH, MAXIMUM_TEXTURE1D_LAYERED_WIDTH,
        MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH, MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT,
        MAXIMUM_TEXTURE2D_LAYERED_WIDTH, MAXIMUM_TEXTURE2D_LAYERED_HEIGHT,
        MAXIMUM_TEXTURE2D_GATHER_WIDTH, MAXIMUM_TEXTURE2D_GATHER_HEIGHT,
        MAXIMUM_TEXTURECUBEMAP_WIDTH, MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH,
        MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE, MAXIMUM_SURFACE1D_WIDTH, MAXIMUM_SURFACE1D_LAYERED_WIDTH,
        MAXIMUM_SURFACE2D_LAYERED_WIDTH, MAXIMUM_SURFACE2D_LAYERED_HEIGHT,
        MAXIMUM_SURFACECUBEMAP_WIDTH, MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH,
    ]),
    (16_384, &[
        MAXIMUM_TEXTURE3D_WIDTH, MAXIMUM_TEXTURE3D_HEIGHT, MAXIMUM_TEXTURE3D_DEPTH,
        MAXIMUM_SURFACE3D_WIDTH, MAXIMUM_SURFACE3D_HEIGHT, MAXIMUM_SURFACE3D_DEPTH,
    ]),
    (8192, &[MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE, MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE]),
    (2048, &[
        MAXIMUM_TEXTURE1D_LAYERED_LAYERS, MAXIMUM_TEXTURE2D_LAYERED_LAYERS,
        MAXIMUM_SURFACE1D_LAYERED_LAYERS, MAXIMUM_SURFACE2D_LAYERED_LAYERS,
    ]),
    (2046, &[MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS, MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS]),
];

impl Card {
    /// What a stand-in answers for a `CUdevice_attribute`. It lacks each feature that is not named.
    pub fn attribute(mut self, attribute: c_int) -> u32 {
        if let Some((_, limit)) = self.limits().into_iter().find(|row| row.0 == attribute) {
            return *limit;
        }
        let (model, architecture) = (self.model(), self.architecture);
        match attribute {
            COMPUTE_CAPABILITY_MAJOR => architecture / 10,
            COMPUTE_CAPABILITY_MINOR => architecture % 10,
            MAX_BLOCK_DIM_X..=MAX_BLOCK_DIM_Z => {
                Self::MAX_BLOCK[(attribute - MAX_BLOCK_DIM_X) as usize]
            }
            MAX_GRID_DIM_X..=MAX_GRID_DIM_Z => {
                Self::MAX_GRID[(attribute - MAX_GRID_DIM_X) as usize]
            }
            RESERVED_SHARED_MEMORY_PER_BLOCK => self.reserved_shared(),
            CLOCK_RATE => model.clock_mhz * 1000,
            MEMORY_CLOCK_RATE => model.memory_clock_mhz * 1000,
            GLOBAL_MEMORY_BUS_WIDTH => model.bus_bits,
            L2_CACHE_SIZE => model.l2_mib << 20,
            SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => model.double_ratio,
            MAX_PERSISTING_L2_CACHE_SIZE if architecture >= 80 => (model.l2_mib << 20) / 8 * 5,
            MAX_ACCESS_POLICY_WINDOW_SIZE if architecture >= 80 => (128 << 20) - 4096,
            MEM_SYNC_DOMAIN_COUNT if architecture >= 90 => 4,
            MEM_SYNC_DOMAIN_COUNT => 1,
            CLUSTER_LAUNCH | TENSOR_MAP_ACCESS_SUPPORTED => (architecture >= 90).into(),
            _ => {
                let row = COMMON.iter().find(|(_, all)| all.contains(&attribute));
                row.map_or(0, |&(value, _)| value)
            }
        }
    }
}
