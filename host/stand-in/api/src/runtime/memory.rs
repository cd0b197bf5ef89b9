//! Memory, copies and variables.

use std::ffi::c_int;

use super::{enter, register};
use crate::abi::{Address, Handle};
use crate::driver::{self, Kind, Plane, Planes, Step};
use crate::error::{Error, Status};
use crate::pointer::{In, Out};

/// `cudaPointerAttributes`, without what CUDA 13 reserves at its end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PointerAttributes {
    kind: c_int,
    device: c_int,
    on_device: Address,
    on_host: Address,
}

/// A copy in the driver's terms. Each side is an address and a pitch, and `kind` is a
/// `cudaMemcpyKind`.
fn planes(
    to: (Address, usize),
    from: (Address, usize),
    width: usize,
    height: usize,
    kind: c_int,
) -> Status<Planes> {
    let (source, destination) = match kind {
        0 => (Plane::HOST, Plane::HOST),
        1 => (Plane::HOST, Plane::DEVICE),
        2 => (Plane::DEVICE, Plane::HOST),
        3 => (Plane::DEVICE, Plane::DEVICE),
        4 => (Plane::UNIFIED, Plane::UNIFIED),
        _ => return Err(Error::INVALID_DIRECTION),
    };
    let plane = |kind, (address, pitch)| Plane {
        kind,
        host: address,
        device: address,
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
fn within(symbol: usize, offset: usize, bytes: usize) -> Status<Address> {
    let (address, size) = register::variable(symbol)?;
    Error::INVALID_VALUE.unless(offset.saturating_add(bytes) <= size)?;
    Ok(address + offset as u64)
}

/// Unlike the driver, the runtime gives a null pointer for no bytes.
fn allocate(
    address: Out<'_, Address>,
    size: usize,
    with: fn(Out<'_, Address>, usize) -> Status,
) -> Status {
    if size == 0 {
        address.set(0)
    } else {
        with(address, size)
    }
}

export! { "runtime", enter;
    fn cudaMalloc(address: Out<Address>, size: usize) {
        allocate(address, size, |address, size| {
            public!(cuMemAlloc_v2(address, size))
        })
    }

    fn cudaMallocAsync(address: Out<Address>, size: usize, stream: Handle) {
        driver::cuMemAllocAsync(address, size, stream)
    }

    fn cudaMallocManaged(address: Out<Address>, size: usize) {
        allocate(address, size, driver::cuMemAllocManaged)
    }

    fn cudaMallocHost | cudaHostAlloc(address: Out<Address>, size: usize) {
        allocate(address, size, driver::cuMemHostAlloc)
    }

    fn cudaMallocPitch(address: Out<Address>, pitch: Out<usize>, width: usize, height: usize) {
        driver::cuMemAllocPitch_v2(address, pitch, width, height)
    }

    fn cudaFree(address: Address) {
        driver::cuMemFree_v2(address)
    }

    fn cudaFreeAsync(address: Address, stream: Handle) {
        driver::cuMemFreeAsync(address, stream)
    }

    fn cudaFreeHost(address: Address) {
        driver::cuMemFreeHost(address)
    }

    fn cudaHostRegister(address: Address, size: usize) {
        driver::cuMemHostRegister_v2(address, size)
    }

    fn cudaHostUnregister(address: Address) {
        driver::cuMemHostUnregister(address)
    }

    fn cudaHostGetDevicePointer(result: Out<Address>, host: Address) {
        driver::cuMemHostGetDevicePointer_v2(result, host)
    }

    fn cudaMemGetInfo(free: Out<usize>, total: Out<usize>) {
        driver::cuMemGetInfo_v2(free, total)
    }

    fn cudaPointerGetAttributes(result: Out<PointerAttributes>, address: Address) {
        let (kind, device) = match driver::find(address).map(|allocation| allocation.kind) {
            None => (0, -2),
            Some(Kind::Pinned | Kind::Registered(_)) => (1, 0),
            Some(Kind::Device) => (2, 0),
            Some(Kind::Managed) => (3, 0),
        };
        let on_device = driver::device_address(address).unwrap_or(0);
        result.set(PointerAttributes {
            kind,
            device,
            on_device,
            on_host: if kind == 2 { 0 } else { address },
        })
    }

    /// These say where managed memory should be, which changes no result.
    fn cudaMemPrefetchAsync
    | cudaMemPrefetchAsync_v2
    | cudaMemAdvise
    | cudaMemAdvise_v2
    | cudaStreamAttachMemAsync()
     {
        driver::ready()
    }

    fn cudaMemcpy(to: Address, from: Address, bytes: usize, kind: c_int) {
        cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind)
    }

    fn cudaMemcpyAsync(to: Address, from: Address, bytes: usize, kind: c_int, stream: Handle) {
        cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream)
    }

    fn cudaMemcpy2D(
        to: Address,
        to_pitch: usize,
        from: Address,
        from_pitch: usize,
        width: usize,
        height: usize,
        kind: c_int,
    ) {
        let planes = planes((to, to_pitch), (from, from_pitch), width, height, kind)?;
        public!(cuMemcpy2D_v2(&planes))
    }

    fn cudaMemcpy2DAsync(
        to: Address,
        to_pitch: usize,
        from: Address,
        from_pitch: usize,
        width: usize,
        height: usize,
        kind: c_int,
        stream: Handle,
    ) {
        let planes = planes((to, to_pitch), (from, from_pitch), width, height, kind)?;
        public!(cuMemcpy2DAsync_v2(&planes, stream))
    }

    fn cudaMemcpyToSymbol(symbol: usize, from: Address, bytes: usize, offset: usize, kind: c_int) {
        cudaMemcpy(within(symbol, offset, bytes)?, from, bytes, kind)
    }

    fn cudaMemcpyToSymbolAsync(
        symbol: usize,
        from: Address,
        bytes: usize,
        offset: usize,
        kind: c_int,
        stream: Handle,
    ) {
        cudaMemcpyAsync(within(symbol, offset, bytes)?, from, bytes, kind, stream)
    }

    fn cudaMemcpyFromSymbol(to: Address, symbol: usize, bytes: usize, offset: usize, kind: c_int) {
        cudaMemcpy(to, within(symbol, offset, bytes)?, bytes, kind)
    }

    fn cudaMemcpyFromSymbolAsync(
        to: Address,
        symbol: usize,
        bytes: usize,
        offset: usize,
        kind: c_int,
        stream: Handle,
    ) {
        cudaMemcpyAsync(to, within(symbol, offset, bytes)?, bytes, kind, stream)
    }

    fn cudaGetSymbolAddress(address: Out<Address>, symbol: usize) {
        address.set(register::variable(symbol)?.0)
    }

    fn cudaGetSymbolSize(size: Out<usize>, symbol: usize) {
        size.set(register::variable(symbol)?.1)
    }

    fn cudaMemset(address: Address, value: c_int, bytes: usize) {
        driver::cuMemsetD8_v2(address, value as u8, bytes)
    }

    fn cudaMemsetAsync(address: Address, value: c_int, bytes: usize, stream: Handle) {
        driver::cuMemsetD8Async(address, value as u8, bytes, stream)
    }

    fn cudaMemset2D(address: Address, pitch: usize, value: c_int, width: usize, height: usize) {
        driver::cuMemsetD2D8_v2(address, pitch, value as u8, width, height)
    }

    fn cudaMemset2DAsync(
        address: Address,
        pitch: usize,
        value: c_int,
        width: usize,
        height: usize,
        stream: Handle,
    ) {
        driver::cuMemsetD2D8Async(address, pitch, value as u8, width, height, stream)
    }

    fn cudaGraphAddMemcpyNode1D(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: Address,
        from: Address,
        bytes: usize,
        kind: c_int,
    ) {
        let copy = planes((to, bytes), (from, bytes), bytes, 1, kind)?.transfer()?;
        copy.check()
            .and_then(|()| driver::add_node(node, graph, after, count, Step::Copy(copy)))
    }
}
