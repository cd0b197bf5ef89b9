//! The one card, and its attributes.

use std::env;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::errors::{self, Error, require};

const NAME: &CStr = c"Stand-in driver on the emulator (not hardware)";
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const SHARED_BY_DEFAULT: u32 = 49_152;
pub const SHARED_ON_REQUEST: u32 = 232_448;
pub const SHARED_PER_MULTIPROCESSOR: u32 = 233_472;
pub const MEMORY: usize = 1 << 30;

static INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Whether the card has an H100's size, and allocates registers as one does.
pub fn is_h100() -> bool {
    env::var_os("GRACE_CARD").is_some_and(|card| card == "h100")
}

pub fn multiprocessors() -> u32 {
    if is_h100() { 132 } else { 2 }
}

pub fn blocks_per_multiprocessor() -> u32 {
    if is_h100() { 32 } else { 2 }
}

/// Runs a call that needs `cuInit` and names a device.
pub fn on_device(device: c_int, call: impl FnOnce() -> Result<(), Error>) -> c_int {
    require(INITIALIZED.load(Relaxed), errors::NOT_INITIALIZED)
        .and(require(device == 0, errors::INVALID_DEVICE))
        .and_then(|()| call())
        .err()
        .unwrap_or(0)
}

/// Answers a question about a device.
fn answer<T>(device: c_int, out: &mut T, value: Option<T>) -> c_int {
    on_device(device, || {
        *out = value.ok_or(errors::INVALID_VALUE)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> c_int {
    if flags != 0 {
        return errors::INVALID_VALUE;
    }
    if env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|cards| cards.is_empty()) {
        return errors::NO_DEVICE;
    }
    INITIALIZED.store(true, Relaxed);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut c_int) -> c_int {
    *version = 13_000;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    answer(0, count, Some(1))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> c_int {
    answer(ordinal, device, Some(0))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: &mut usize, device: c_int) -> c_int {
    answer(device, bytes, Some(MEMORY))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int) -> c_int {
    on_device(device, || {
        let bytes = NAME.count_bytes() + 1;
        require(len >= bytes as c_int, errors::INVALID_VALUE)?;
        // SAFETY: the caller gives room for `len` bytes.
        unsafe { name.copy_from(NAME.as_ptr(), bytes) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(out: &mut u32, attribute: c_int, device: c_int) -> c_int {
    let value = match attribute {
        16 => Some(multiprocessors()),
        39 => Some(THREADS_PER_MULTIPROCESSOR),
        75 => env::var("STAND_IN_MAJOR").map_or(Some(9), |major| major.parse().ok()),
        76 => Some(0),
        81 => Some(SHARED_PER_MULTIPROCESSOR),
        97 => Some(SHARED_ON_REQUEST),
        106 => Some(blocks_per_multiprocessor()),
        _ => None,
    };
    answer(device, out, value)
}
