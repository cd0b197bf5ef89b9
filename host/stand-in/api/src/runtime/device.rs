//! The device and its properties.

use grace_cuda::abi::*;
use grace_cuda::constants::device_attribute::*;
use grace_cuda::{Status, export};

use super::{DRIVER, enter, register};
use crate::driver::card::{GPU, UUID, VERSION, check_device};

/// The fields of `cudaDeviceProp` that are not zero: the attribute that each holds, and its offsets
/// in CUDA 13 and in CUDA 12; 0 if it is absent. Those that are wider than an `int` have small values.
#[rustfmt::skip]
const PROPERTIES: [(c_int, [usize; 2]); 33] = [
    (MAX_SHARED_MEMORY_PER_BLOCK, [296, 296]), (MAX_REGISTERS_PER_BLOCK, [304, 304]),
    (WARP_SIZE, [308, 308]), (MAX_PITCH, [312, 312]), (MAX_THREADS_PER_BLOCK, [320, 320]),
    (MAX_BLOCK_DIM_X, [324, 324]), (MAX_BLOCK_DIM_Y, [328, 328]), (MAX_BLOCK_DIM_Z, [332, 332]),
    (MAX_GRID_DIM_X, [336, 336]), (MAX_GRID_DIM_Y, [340, 340]), (MAX_GRID_DIM_Z, [344, 344]),
    (TOTAL_CONSTANT_MEMORY, [352, 352]), (COMPUTE_CAPABILITY_MAJOR, [360, 360]),
    (COMPUTE_CAPABILITY_MINOR, [364, 364]), (TEXTURE_ALIGNMENT, [368, 368]),
    (MULTIPROCESSOR_COUNT, [384, 388]), (CAN_MAP_HOST_MEMORY, [392, 400]),
    (UNIFIED_ADDRESSING, [588, 604]), (GLOBAL_MEMORY_BUS_WIDTH, [592, 612]),
    (L2_CACHE_SIZE, [596, 616]), (MAX_THREADS_PER_MULTIPROCESSOR, [604, 624]),
    (MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, [624, 640]),
    (MAX_REGISTERS_PER_MULTIPROCESSOR, [632, 648]), (MANAGED_MEMORY, [636, 652]),
    (CONCURRENT_MANAGED_ACCESS, [656, 676]), (COOPERATIVE_LAUNCH, [668, 688]),
    (MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, [672, 696]), (MAX_BLOCKS_PER_MULTIPROCESSOR, [688, 712]),
    (RESERVED_SHARED_MEMORY_PER_BLOCK, [696, 720]), (HOST_REGISTER_SUPPORTED, [704, 728]),
    (CLUSTER_LAUNCH, [748, 772]), (CLOCK_RATE, [0, 348]), (MEMORY_CLOCK_RATE, [0, 608]),
];
const UUID_OFFSET: usize = 256;
const MEMORY_OFFSET: usize = 288;

fn properties<const BYTES: usize>(
    result: Out<'_, [u8; BYTES]>,
    device: DeviceHandle,
    version: usize,
) -> Status {
    check_device(device)?;
    let mut bytes = [0; BYTES];
    let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    put(0, GPU.card().name.as_bytes());
    put(UUID_OFFSET, &UUID.bytes);
    put(MEMORY_OFFSET, &GPU.card().memory_bytes.to_le_bytes());
    for (attribute, offsets) in PROPERTIES
        .iter()
        .filter(|(_, offsets)| offsets[version] != 0)
    {
        put(
            offsets[version],
            &GPU.card().attribute(*attribute).to_le_bytes(),
        );
    }
    result.set(bytes)
}

renamed! {
    cudaGetDeviceCount = cuDeviceGetCount;
    cudaGetDevice = cuCtxGetDevice;
    cudaGetDeviceFlags = cuCtxGetFlags;
    cudaSetDeviceFlags = cuCtxSetFlags;
    cudaDeviceGetCacheConfig = cuCtxGetCacheConfig;
    cudaDeviceSetCacheConfig = cuCtxSetCacheConfig;
    cudaDeviceGetSharedMemConfig = cuCtxGetSharedMemConfig;
    cudaDeviceSetSharedMemConfig = cuCtxSetSharedMemConfig;
    cudaDeviceGetAttribute = cuDeviceGetAttribute;
    cudaDeviceCanAccessPeer = cuDeviceCanAccessPeer;
    cudaDriverGetVersion | cudaRuntimeGetVersion = cuDriverGetVersion;
    cudaDeviceSynchronize | cudaThreadSynchronize = cuCtxSynchronize;
    cudaProfilerStart = cuProfilerStart;
    cudaProfilerStop = cuProfilerStop;
    cudaDeviceSetLimit = cuCtxSetLimit;
    cudaDeviceGetLimit = cuCtxGetLimit;
    cudaDeviceGetStreamPriorityRange = cuCtxGetStreamPriorityRange;
}

export! { unlisted "runtime", enter;
    fn cudaSetDevice | cudaInitDevice(device: DeviceHandle) {
        check_device(device)
    }

    fn cudaGetDeviceProperties(result: Out<[u8; 1008]>, device: DeviceHandle) {
        properties(result, device, 0)
    }

    /// CUDA 12's name for it.
    fn cudaGetDeviceProperties_v2(result: Out<[u8; 1032]>, device: DeviceHandle) {
        properties(result, device, 1)
    }

    fn cudaDeviceReset | cudaThreadExit() {
        // SAFETY: the stand-in checks the device's number.
        unsafe { DRIVER.cuDevicePrimaryCtxReset(DeviceHandle(0)) }?;
        register::unload_all()
    }

    fn cudaGetDriverEntryPointByVersion(
        name: Text, function: Out<HostAddress>, version: c_uint, flags: u64, result: Out<c_int>,
    ) {
        // SAFETY: each pointer is to one value, as its type says.
        unsafe { DRIVER.cuGetProcAddress_v2(name, function, version.cast_signed(), flags, result) }
    }

    fn cudaGetDriverEntryPoint(
        name: Text, function: Out<HostAddress>, flags: u64, result: Out<c_int>,
    ) {
        // SAFETY: each pointer is to one value, as its type says.
        unsafe { DRIVER.cuGetProcAddress_v2(name, function, VERSION, flags, result) }
    }
}
