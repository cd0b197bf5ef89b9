//! The device and its properties.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::{enter, register};
use crate::driver;
use crate::error::Status;
use crate::pointer::{Out, Text};

/// The fields of `cudaDeviceProp` that are not zero: the attribute that each holds, and its offsets
/// in CUDA 13 and in CUDA 12; 0 if it is absent. Those that are wider than an `int` have small values.
#[rustfmt::skip]
const PROPERTIES: [(c_int, [usize; 2]); 33] = [
    (8, [296, 296]), (12, [304, 304]), (10, [308, 308]), (11, [312, 312]), (1, [320, 320]),
    (2, [324, 324]), (3, [328, 328]), (4, [332, 332]), (5, [336, 336]), (6, [340, 340]), (7, [344, 344]),
    (9, [352, 352]), (75, [360, 360]), (76, [364, 364]), (14, [368, 368]), (16, [384, 388]),
    (19, [392, 400]), (41, [588, 604]), (37, [592, 612]), (38, [596, 616]), (39, [604, 624]),
    (81, [624, 640]), (82, [632, 648]), (83, [636, 652]), (89, [656, 676]), (95, [668, 688]),
    (97, [672, 696]), (106, [688, 712]), (111, [696, 720]), (99, [704, 728]), (120, [748, 772]),
    (13, [0, 348]), (36, [0, 608]),
];
const UUID_OFFSET: usize = 256;
const MEMORY_OFFSET: usize = 288;

fn properties<const BYTES: usize>(
    result: Out<'_, [u8; BYTES]>,
    device: c_int,
    version: usize,
) -> Status {
    driver::check_device(device)?;
    let mut bytes = [0; BYTES];
    let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
    put(0, driver::NAME.to_bytes());
    put(UUID_OFFSET, &driver::UUID);
    put(MEMORY_OFFSET, &driver::MEMORY_BYTES.to_le_bytes());
    for (attribute, offsets) in PROPERTIES
        .iter()
        .filter(|(_, offsets)| offsets[version] != 0)
    {
        put(
            offsets[version],
            &driver::attribute(*attribute).to_le_bytes(),
        );
    }
    result.set(bytes)
}

export! { "runtime", enter;
    fn cudaGetDeviceCount(count: Out<c_int>) {
        driver::cuDeviceGetCount(count)
    }

    fn cudaGetDevice | cudaGetDeviceFlags | cudaDeviceGetCacheConfig | cudaDeviceGetSharedMemConfig(
        zero: Out<c_int>,
    ) {
        driver::cuCtxGetDevice(zero)
    }

    fn cudaSetDevice | cudaInitDevice(device: c_int) {
        driver::check_device(device)
    }

    fn cudaGetDeviceProperties(result: Out<[u8; 1008]>, device: c_int) {
        properties(result, device, 0)
    }

    /// CUDA 12's name for it.
    fn cudaGetDeviceProperties_v2(result: Out<[u8; 1032]>, device: c_int) {
        properties(result, device, 1)
    }

    fn cudaDeviceGetAttribute(value: Out<c_int>, which: c_int, device: c_int) {
        driver::cuDeviceGetAttribute(value, which, device)
    }

    fn cudaDeviceCanAccessPeer(answer: Out<c_int>, device: c_int, peer: c_int) {
        driver::cuDeviceCanAccessPeer(answer, device, peer)
    }

    fn cudaDriverGetVersion | cudaRuntimeGetVersion(version: Out<c_int>) {
        driver::cuDriverGetVersion(version)
    }

    fn cudaDeviceSynchronize | cudaThreadSynchronize() {
        public!(cuCtxSynchronize())
    }

    fn cudaDeviceReset | cudaThreadExit() {
        public!(cuDevicePrimaryCtxReset(0)).and_then(|()| register::unload_all())
    }

    /// These tune a real card, and change no result.
    fn cudaSetDeviceFlags
    | cudaDeviceSetCacheConfig
    | cudaDeviceSetSharedMemConfig
    | cudaProfilerStart
    | cudaProfilerStop()
     {
        driver::ready()
    }

    fn cudaDeviceSetLimit(limit: c_int, value: usize) {
        driver::cuCtxSetLimit(limit, value)
    }

    fn cudaDeviceGetLimit(value: Out<usize>, limit: c_int) {
        driver::cuCtxGetLimit(value, limit)
    }

    fn cudaDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        driver::cuCtxGetStreamPriorityRange(least, greatest)
    }

    fn cudaGetDriverEntryPoint(name: Text, function: Out<usize>, flags: u64, result: Out<c_int>) {
        cudaGetDriverEntryPointByVersion(name, function, driver::VERSION, flags, result)
    }

    fn cudaGetDriverEntryPointByVersion(
        name: Text,
        function: Out<usize>,
        version: c_int,
        flags: u64,
        result: Out<c_int>,
    ) {
        public!(cuGetProcAddress_v2(name, function, version, flags, null_mut::<c_int>()))?;
        result.offer((function.get()? == 0).into());
        Ok(())
    }
}
