//! What programs that could use several devices ask of the one that there is.

use grace_cuda::abi::*;
use grace_cuda::{Error, export};

use super::{DRIVER, enter};
use crate::driver::card::check_device;

renamed! {
    cudaDeviceGetPCIBusId = cuDeviceGetPCIBusId;
    cudaDeviceGetByPCIBusId = cuDeviceGetByPCIBusId;
    cudaDeviceGetP2PAttribute = cuDeviceGetP2PAttribute;
}

export! { unlisted "runtime", enter;
    fn cudaChooseDevice(device: Out<DeviceHandle>) {
        device.set(DeviceHandle(0))
    }

    unsafe fn cudaSetValidDevices(devices: InArray<DeviceHandle>, count: c_int) {
        let count = count.try_into().or(Err(Error::INVALID_VALUE))?;
        // SAFETY: the count is the array's.
        unsafe { devices.items(count) }?.iter().copied().try_for_each(check_device)
    }

    unsafe fn cudaMemcpyPeer(
        to: DeviceAddress, to_device: DeviceHandle, from: DeviceAddress, from_device: DeviceHandle,
        bytes: usize,
    ) {
        check_device(to_device).and(check_device(from_device))?;
        // SAFETY: the program answers for its own memory.
        unsafe { DRIVER.cuMemcpy(to, from, bytes) }
    }

    unsafe fn cudaMemcpyPeerAsync(
        to: DeviceAddress, to_device: DeviceHandle, from: DeviceAddress, from_device: DeviceHandle,
        bytes: usize, stream: StreamHandle,
    ) {
        check_device(to_device).and(check_device(from_device))?;
        // SAFETY: the program answers for its own memory.
        unsafe { DRIVER.cuMemcpyAsync(to, from, bytes, stream) }
    }

    /// The one device is not its own peer.
    fn cudaDeviceEnablePeerAccess() {
        Err(Error::INVALID_DEVICE)
    }

    fn cudaDeviceDisablePeerAccess(peer: DeviceHandle) {
        check_device(peer).and(Err(Error::PEER_ACCESS_NOT_ENABLED))
    }
}
