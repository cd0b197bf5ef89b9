//! The device.

use grace_cuda::abi::*;
use grace_cuda::export;

use super::{DRIVER, enter, register};
use crate::driver::card::{VERSION, check_device};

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
