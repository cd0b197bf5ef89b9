//! Memory, copies and variables.

use grace_cuda::abi::*;
use grace_cuda::{Error, Status, export};

use super::volume::memory_types;
use super::{DRIVER, enter, register};
use crate::driver::memory::{self, Kind};

/// A copy in the driver's terms. Each side is an address and a pitch, and `kind` is a
/// `cudaMemcpyKind`.
fn planes(
    to: (u64, usize),
    from: (u64, usize),
    width: usize,
    height: usize,
    kind: c_int,
) -> Status<Planes> {
    let (source, destination) = memory_types(kind)?;
    let plane = |kind, (address, pitch): (u64, usize)| Plane {
        kind,
        host: HostAddress(address as usize),
        device: address.into(),
        pitch,
        ..Plane::default()
    };
    Ok(Planes {
        from: plane(source, from),
        to: plane(destination, to),
        width,
        height,
    })
}

/// The address of `bytes` bytes at `offset` in a variable.
pub fn within(symbol: HostAddress, offset: usize, bytes: usize) -> Status<u64> {
    let (address, size) = register::variable(symbol)?;
    Error::INVALID_VALUE.unless(offset.saturating_add(bytes) <= size)?;
    Ok(address + offset as u64)
}

/// Unlike the driver, the runtime gives a null pointer for no bytes.
fn allocate<T: Copy + Default>(
    result: Out<'_, T>,
    size: usize,
    call: impl FnOnce() -> Status,
) -> Status {
    if size == 0 {
        result.set(T::default())
    } else {
        call()
    }
}

renamed! {
    cudaMallocAsync = cuMemAllocAsync;
    cudaFree = cuMemFree_v2;
    cudaFreeAsync = cuMemFreeAsync;
    cudaFreeHost = cuMemFreeHost;
    cudaHostRegister = cuMemHostRegister_v2;
    cudaHostUnregister = cuMemHostUnregister;
    cudaHostGetDevicePointer = cuMemHostGetDevicePointer_v2;
    cudaHostGetFlags = cuMemHostGetFlags;
    cudaMemGetInfo = cuMemGetInfo_v2;
    cudaMemcpyBatchAsync = cuMemcpyBatchAsync_v2;

    cudaMemAdvise | cudaMemAdvise_v2 = cuMemAdvise_v2;
    cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2 = cuMemPrefetchAsync_v2;
    cudaMemPrefetchBatchAsync = cuMemPrefetchBatchAsync;
    cudaMemDiscardBatchAsync = cuMemDiscardBatchAsync;
    cudaMemDiscardAndPrefetchBatchAsync = cuMemDiscardAndPrefetchBatchAsync;
    cudaMemRangeGetAttribute = cuMemRangeGetAttribute;
    cudaMemRangeGetAttributes = cuMemRangeGetAttributes;
    cudaStreamAttachMemAsync = cuStreamAttachMemAsync;

    cudaMallocFromPoolAsync = cuMemAllocFromPoolAsync;
    cudaDeviceGetDefaultMemPool = cuDeviceGetDefaultMemPool;
    cudaDeviceGetMemPool = cuDeviceGetMemPool;
    cudaDeviceSetMemPool = cuDeviceSetMemPool;
    cudaMemGetDefaultMemPool = cuMemGetDefaultMemPool;
    cudaMemGetMemPool = cuMemGetMemPool;
    cudaMemSetMemPool = cuMemSetMemPool;
    cudaMemPoolCreate = cuMemPoolCreate;
    cudaMemPoolDestroy = cuMemPoolDestroy;
    cudaMemPoolTrimTo = cuMemPoolTrimTo;
    cudaMemPoolGetAttribute = cuMemPoolGetAttribute;
    cudaMemPoolSetAttribute = cuMemPoolSetAttribute;
    cudaMemPoolGetAccess = cuMemPoolGetAccess;
    cudaMemPoolSetAccess = cuMemPoolSetAccess;
}

export! { unlisted "runtime", enter;
    fn cudaMalloc(address: Out<DeviceAddress>, size: usize) {
        // SAFETY: it only writes the result.
        allocate(address, size, || unsafe { DRIVER.cuMemAlloc_v2(address, size) })
    }

    fn cudaMallocManaged(address: Out<DeviceAddress>, size: usize, flags: c_uint) {
        // SAFETY: it only writes the result.
        allocate(address, size, || unsafe { DRIVER.cuMemAllocManaged(address, size, flags) })
    }

    fn cudaHostAlloc(host: Out<HostAddress>, size: usize, flags: c_uint) {
        // SAFETY: it only writes the result.
        allocate(host, size, || unsafe { DRIVER.cuMemHostAlloc(host, size, flags) })
    }

    fn cudaMallocHost(host: Out<HostAddress>, size: usize) {
        cudaHostAlloc(host, size, 0)
    }

    fn cudaMallocPitch(
        address: Out<DeviceAddress>, pitch: Out<usize>, width: usize, height: usize,
    ) {
        // SAFETY: it only writes the results.
        unsafe { DRIVER.cuMemAllocPitch_v2(address, pitch, width, height, 4) }
    }

    fn cudaPointerGetAttributes(result: Out<PointerAttributes>, address: u64) {
        let (kind, device) = match memory::find(address).map(|allocation| allocation.kind) {
            None => (0, -2),
            Some(Kind::Pinned { .. } | Kind::Registered(_)) => (1, 0),
            Some(Kind::Device | Kind::Reserved) => (2, 0),
            Some(Kind::Managed) => (3, 0),
        };
        let on_device = memory::device_address(address).unwrap_or(0).into();
        let on_host = HostAddress(if kind == 2 { 0 } else { address as usize });
        result.set(PointerAttributes { kind, device, on_device, on_host })
    }

    unsafe fn cudaMemcpy(to: u64, from: u64, bytes: usize, kind: c_int) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind) }
    }

    unsafe fn cudaMemcpyAsync(to: u64, from: u64, bytes: usize, kind: c_int, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream) }
    }

    unsafe fn cudaMemcpy2D(
        to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize,
        kind: c_int,
    ) {
        let planes = planes((to, to_pitch), (from, from_pitch), width, height, kind)?;
        // SAFETY: the program answers for its own memory.
        unsafe { DRIVER.cuMemcpy2D_v2((&planes).into()) }
    }

    unsafe fn cudaMemcpy2DAsync(
        to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize,
        kind: c_int, stream: StreamHandle,
    ) {
        let planes = planes((to, to_pitch), (from, from_pitch), width, height, kind)?;
        // SAFETY: the program answers for its own memory.
        unsafe { DRIVER.cuMemcpy2DAsync_v2((&planes).into(), stream) }
    }

    unsafe fn cudaMemcpyToSymbol(
        symbol: HostAddress, from: u64, bytes: usize, offset: usize, kind: c_int,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpy(within(symbol, offset, bytes)?, from, bytes, kind) }
    }

    unsafe fn cudaMemcpyToSymbolAsync(
        symbol: HostAddress, from: u64, bytes: usize, offset: usize, kind: c_int,
        stream: StreamHandle,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpyAsync(within(symbol, offset, bytes)?, from, bytes, kind, stream) }
    }

    unsafe fn cudaMemcpyFromSymbol(
        to: u64, symbol: HostAddress, bytes: usize, offset: usize, kind: c_int,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpy(to, within(symbol, offset, bytes)?, bytes, kind) }
    }

    unsafe fn cudaMemcpyFromSymbolAsync(
        to: u64, symbol: HostAddress, bytes: usize, offset: usize, kind: c_int,
        stream: StreamHandle,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cudaMemcpyAsync(to, within(symbol, offset, bytes)?, bytes, kind, stream) }
    }

    fn cudaGetSymbolAddress(address: Out<u64>, symbol: HostAddress) {
        address.set(register::variable(symbol)?.0)
    }

    fn cudaGetSymbolSize(size: Out<usize>, symbol: HostAddress) {
        size.set(register::variable(symbol)?.1)
    }

    unsafe fn cudaMemset(address: DeviceAddress, value: c_int, bytes: usize) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuMemsetD8_v2(address, value as u8, bytes) }
    }

    unsafe fn cudaMemsetAsync(
        address: DeviceAddress, value: c_int, bytes: usize, stream: StreamHandle,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuMemsetD8Async(address, value as u8, bytes, stream) }
    }

    unsafe fn cudaMemset2D(
        address: DeviceAddress, pitch: usize, value: c_int, width: usize, height: usize,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuMemsetD2D8_v2(address, pitch, value as u8, width, height) }
    }

    unsafe fn cudaMemset2DAsync(
        address: DeviceAddress, pitch: usize, value: c_int, width: usize, height: usize,
        stream: StreamHandle,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuMemsetD2D8Async(address, pitch, value as u8, width, height, stream) }
    }
}
