//! Lets grace-rs's Python files compute on device memory in place. This is no part of CUDA's API.

use super::card::GPU;
use super::memory::device_address;

/// Where the host has `size` bytes of the card's memory, or 0 if they are not in one allocation.
/// The caller waits for the work that uses them, and keeps them allocated.
#[unsafe(no_mangle)]
extern "C" fn grace_session_host_address(address: u64, size: usize) -> usize {
    let address = device_address(address).unwrap_or(address);
    let pointer = GPU.memory().host_pointer(address, size);
    pointer.map_or(0, <*mut u8>::expose_provenance)
}
