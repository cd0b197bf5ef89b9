//! Host memory that a running kernel can reach.
//!
//! `cust`'s `LockedBuffer` is not mapped, and is freed when it is dropped.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result};
use grace_cuda::constants::host_alloc::DEVICEMAP;
use grace_cuda::{HostAddress, fetch};

use super::driver::{Checked, RAW};

/// Page-locked memory, mapped into the device's address space.
///
/// Dropping it frees nothing. Freeing waits for the running kernel, and the last holder could be
/// the thread that the kernel is waiting for; so the device does it, with [`Pinned::free`].
pub struct Pinned {
    start: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: it owns its memory, which is only ever reached as atomics.
unsafe impl Send for Pinned {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Allocates zeroed memory in the current context, which must be kept alive for as long as
    /// the result can be reached.
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let words = bytes.div_ceil(size_of::<u64>());
        let size = words.max(1).saturating_mul(size_of::<u64>());
        // SAFETY: any size and flags may be asked for.
        let host = fetch(|host| unsafe { RAW.cuMemHostAlloc(host, size, DEVICEMAP) }).checked()?;
        let start = NonNull::new(host.pointer()).context("the driver returned no memory")?;
        // SAFETY: that many words were just allocated, aligned for any type.
        unsafe { start.write_bytes(0, words) };
        Ok(Self { start, words })
    }

    /// The address that a kernel uses.
    pub fn device_address(&self) -> Result<u64> {
        // SAFETY: the memory was allocated as mapped.
        let address = fetch(|out| unsafe { RAW.cuMemHostGetDevicePointer_v2(out, self.host(), 0) });
        Ok(address.checked()?.0)
    }

    fn host(&self) -> HostAddress {
        HostAddress(self.start.as_ptr().expose_provenance())
    }

    /// Gives the memory back, once the device is idle.
    pub fn free(self) {
        // SAFETY: the pointer came from `cuMemHostAlloc`, and its only owner is consumed.
        let _ = unsafe { RAW.cuMemFreeHost(self.host()) };
    }
}

impl AsRef<[AtomicU64]> for Pinned {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the words are initialised, and only `free` and the context's end release them.
        // The device puts off both while anything else holds this.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.words) }
    }
}
