//! What the emulated card says about itself.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use grace_cuda::Card;

use super::context::initialised;
use crate::embedder::enter;
use crate::error::{Error, Status};
use crate::pointer::Out;

pub const NAME: &CStr = c"grace-rs emulator";
pub const UUID: [u8; 16] = *b"grace-rs sm_90  ";
pub const VERSION: c_int = 13_000;
pub const ARCHITECTURE: u32 = Card::H100.architecture;
pub const MEMORY_BYTES: usize = 16 << 30;
/// What a block can have of shared memory without asking.
pub const SHARED_PER_BLOCK: u32 = 48 << 10;

/// Whether the user wants an H100's size, with registers that `ptxas` counts.
pub static IS_H100: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("GRACE_CARD").is_some_and(|card| card == "h100"));

/// The card's limits.
pub fn machine() -> Card {
    match *IS_H100 {
        true => Card::H100,
        // Programs size their grids by this, so a small card is quicker to emulate.
        false => Card {
            multiprocessors: 16,
            ..Card::H100
        },
    }
}

/// The value of a `CUdevice_attribute`. The card lacks each feature that is not named.
pub fn attribute(which: c_int) -> u32 {
    let machine = machine();
    match which {
        1..=3 => 1024,             // threads in a block, and along x and y
        4 => 64,                   // and along z
        5 | 11 => i32::MAX as u32, // blocks along x; the largest pitch
        6 | 7 => 65_535,           // blocks along y and z
        8 => SHARED_PER_BLOCK,
        9 | 12 | 82 => 1 << 16, // constant memory; registers
        10 => grace_ptx::WARP_SIZE,
        13 | 36 => 1_000_000, // the clocks, in kHz
        14 | 37 => 512,       // the alignment of textures; the width of the bus
        16 => machine.multiprocessors,
        19 | 41 | 83 | 89 | 99 => 1, // mapped, unified, managed and registered memory
        38 => 4 << 20,               // L2
        39 => machine.threads_per_multiprocessor,
        75 => ARCHITECTURE / 10,
        76 => ARCHITECTURE % 10,
        81 => machine.shared_per_multiprocessor,
        95 | 120 | 127 => 1, // cooperative and cluster launches; tensor maps
        97 => machine.shared_per_block,
        106 => machine.blocks_per_multiprocessor,
        111 => machine.shared_per_multiprocessor - machine.shared_per_block, // reserved for a block
        _ => 0,
    }
}

pub fn check_device(device: c_int) -> Status {
    initialised()?;
    Error::INVALID_DEVICE.unless(device == 0)
}

/// Copies as much of `text` as fits in `length` bytes, with a NUL.
fn copy_text(text: &CStr, place: Out<'_, c_char>, length: c_int) -> Status {
    let room = usize::try_from(length)
        .ok()
        .and_then(|length| length.checked_sub(1));
    let bytes = text
        .to_bytes()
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

    fn cuDeviceGet(result: Out<c_int>, device: c_int) {
        check_device(device)?;
        result.set(device)
    }

    fn cuDeviceGetName(name: Out<c_char>, length: c_int, device: c_int) {
        check_device(device)?;
        copy_text(NAME, name, length)
    }

    fn cuDeviceGetPCIBusId(id: Out<c_char>, length: c_int, device: c_int) {
        check_device(device)?;
        copy_text(c"0000:00:00.0", id, length)
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: c_int) {
        check_device(device)?;
        uuid.set(UUID)
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) {
        check_device(device)?;
        bytes.set(MEMORY_BYTES)
    }

    fn cuDeviceGetAttribute(value: Out<c_int>, which: c_int, device: c_int) {
        check_device(device)?;
        Error::INVALID_VALUE.unless(which > 0)?;
        value.set(attribute(which).cast_signed())
    }

    fn cuDeviceComputeCapability(major: Out<u32>, minor: Out<u32>, device: c_int) {
        check_device(device)?;
        major
            .set(ARCHITECTURE / 10)
            .and(minor.set(ARCHITECTURE % 10))
    }

    fn cuDeviceCanAccessPeer(answer: Out<c_int>, device: c_int, peer: c_int) {
        check_device(device).and(check_device(peer))?;
        answer.set(0)
    }
}
