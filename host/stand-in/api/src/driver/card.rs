//! What the emulated card says about itself.

use std::sync::LazyLock;

use grace_cuda::abi::*;
use grace_cuda::{Card, Error, Status, export};
use grace_stand_in::Gpu;

use super::context::initialised;
use crate::embedder::{embedder, enter};

pub const UUID: Uuid = Uuid {
    bytes: *b"grace-rs emulate",
};
/// The version of CUDA.
pub const VERSION: c_int = 13_000;

pub static GPU: LazyLock<Gpu> = LazyLock::new(|| {
    let card = embedder().card().unwrap_or(Card::EMULATED);
    let gpu = Gpu::new(card, embedder().hostile()).sized_as_chosen();
    if embedder().follows_undefined() {
        gpu.memory_mut().follow_undefined();
    }
    gpu
});

pub fn check_device(device: DeviceHandle) -> Status {
    initialised()?;
    Error::INVALID_DEVICE.unless(device.0 == 0)
}

/// Copies as much of `text` as fits in `length` bytes, with a NUL.
///
/// # Safety
/// There must be room for `length`.
unsafe fn copy_text(text: &str, place: OutArray<'_, c_char>, length: c_int) -> Status {
    let room = usize::try_from(length)
        .ok()
        .and_then(|length| length.checked_sub(1));
    let bytes = text
        .as_bytes()
        .iter()
        .take(room.ok_or(Error::INVALID_VALUE)?);
    let text: Vec<c_char> = bytes.map(|&byte| byte as c_char).chain([0]).collect();
    // SAFETY: there is room for `length`.
    unsafe { place.set_all(&text) }
}

export! { "driver", enter;
    fn cuDriverGetVersion(version: Out<c_int>) {
        version.set(VERSION)
    }

    fn cuDeviceGetCount(count: Out<c_int>) {
        initialised()?;
        count.set(1)
    }

    fn cuDeviceGet(result: Out<DeviceHandle>, ordinal: c_int) {
        let device = DeviceHandle(ordinal);
        check_device(device)?;
        result.set(device)
    }

    unsafe fn cuDeviceGetName(name: OutArray<c_char>, length: c_int, device: DeviceHandle) {
        check_device(device)?;
        // SAFETY: the length is the room that the caller gives.
        unsafe { copy_text(GPU.card().name, name, length) }
    }

    unsafe fn cuDeviceGetPCIBusId(id: OutArray<c_char>, length: c_int, device: DeviceHandle) {
        check_device(device)?;
        // SAFETY: the length is the room that the caller gives.
        unsafe { copy_text("0000:00:00.0", id, length) }
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: Out<Uuid>, device: DeviceHandle) {
        check_device(device)?;
        uuid.set(UUID)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: DeviceHandle) {
        check_device(device)?;
        bytes.set(GPU.card().memory_bytes as usize)
    }

    fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, device: DeviceHandle) {
        check_device(device)?;
        Error::INVALID_VALUE.unless(which > 0)?;
        value.set(GPU.card().attribute(which).cast_signed())
    }

    fn cuDeviceComputeCapability(major: Out<c_int>, minor: Out<c_int>, device: DeviceHandle) {
        check_device(device)?;
        let architecture = GPU.card().architecture.cast_signed();
        major.set(architecture / 10).and(minor.set(architecture % 10))
    }

    fn cuDeviceCanAccessPeer(answer: Out<c_int>, device: DeviceHandle, peer: DeviceHandle) {
        check_device(device).and(check_device(peer))?;
        answer.set(0)
    }
}
