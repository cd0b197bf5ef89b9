//! Peers, of which one card has none, and the copies that are plain ones on it.

use grace_cuda::abi::*;
use grace_cuda::{Error, export};

use super::card::check_device;
use super::context::ready;
use super::copy::{cuMemcpy, cuMemcpyAsync};
use crate::embedder::enter;

export! { "driver", enter;
    /// Every number in the card's id is zero.
    fn cuDeviceGetByPCIBusId(device: Out<DeviceHandle>, id: Text) {
        let id = id.to_string()?;
        Error::INVALID_VALUE.unless(id.contains(':'))?;
        Error::INVALID_DEVICE.unless(id.chars().all(|c| "0:.".contains(c)))?;
        device.set(DeviceHandle(0))
    }

    fn cuCtxEnablePeerAccess(..) {
        ready().and(Err(Error::INVALID_DEVICE))
    }

    fn cuCtxDisablePeerAccess(..) {
        ready().and(Err(Error::PEER_ACCESS_NOT_ENABLED))
    }

    /// A device is not its own peer.
    fn cuDeviceGetP2PAttribute(_value: Out<c_int>, _which: c_int, from: DeviceHandle, ..) {
        check_device(from).and(Err(Error::INVALID_DEVICE))
    }

    unsafe fn cuMemcpyPeer(
        to: DeviceAddress, _target: ContextHandle, from: DeviceAddress, _source: ContextHandle,
        bytes: usize,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cuMemcpy(to, from, bytes) }
    }

    unsafe fn cuMemcpyPeerAsync(
        to: DeviceAddress, _target: ContextHandle, from: DeviceAddress, _source: ContextHandle,
        bytes: usize, stream: StreamHandle,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { cuMemcpyAsync(to, from, bytes, stream) }
    }

    /// The attributes only allow other orders than that of the stream.
    unsafe fn cuMemcpyBatchAsync(
        to: InArray<DeviceAddress>, from: InArray<DeviceAddress>, sizes: InArray<usize>,
        count: usize, _attributes: Opaque, _starts: InArray<usize>, _attribute_count: usize,
        failed: Out<usize>, stream: StreamHandle,
    ) {
        failed.offer(usize::MAX);
        // SAFETY: the count is that of all three arrays, and the program answers for its memory.
        unsafe {
            let (to, from, sizes) = (to.items(count)?, from.items(count)?, sizes.items(count)?);
            (0..count).try_for_each(|index| {
                cuMemcpyAsync(to[index], from[index], sizes[index], stream)
                    .inspect_err(|_| failed.offer(index))
            })
        }
    }

    unsafe fn cuMemcpyBatchAsync_v2(
        to: InArray<DeviceAddress>, from: InArray<DeviceAddress>, sizes: InArray<usize>,
        count: usize, attributes: Opaque, starts: InArray<usize>, attribute_count: usize,
        stream: StreamHandle,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe {
            cuMemcpyBatchAsync(
                to, from, sizes, count, attributes, starts, attribute_count, Out::NULL, stream,
            )
        }
    }
}
