//! Zeroed memory straight from the kernel.

use std::io;
use std::sync::atomic::AtomicU64;

/// The size of a page.
pub const PAGE: usize = 4096;

/// An anonymous mapping, which is unmapped when it is dropped.
pub struct Pages {
    address: usize,
    bytes: usize,
}

impl Pages {
    /// Maps memory, at `place` if there is one.
    pub fn new(bytes: usize, place: Option<usize>) -> io::Result<Self> {
        let flags = place.map_or(0, |_| libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE);
        Self::map(bytes, place, flags)
    }

    /// Maps memory of which little may ever be used.
    pub fn sparse(bytes: usize) -> io::Result<Self> {
        Self::map(bytes, None, libc::MAP_NORESERVE)
    }

    /// Maps the same memory twice: at `place`, and anywhere. Each can be protected on its own.
    pub fn twice(bytes: usize, place: usize) -> io::Result<[Self; 2]> {
        let placed = Self::new(bytes, Some(place))?;
        let (bytes, access) = (placed.bytes, libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        // SAFETY: this replaces only the mapping that was just made. With an old size of zero,
        // `mremap` maps the same pages again and leaves the first mapping as it is.
        let second = unsafe {
            match libc::mmap(place as _, bytes, access, flags, -1, 0) {
                libc::MAP_FAILED => libc::MAP_FAILED,
                first => libc::mremap(first, 0, bytes, libc::MREMAP_MAYMOVE),
            }
        };
        if second == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let address = second as usize;
        Ok([placed, Self { address, bytes }])
    }

    fn map(bytes: usize, place: Option<usize>, flags: libc::c_int) -> io::Result<Self> {
        let bytes = bytes.next_multiple_of(PAGE);
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let (hint, access) = (place.unwrap_or(0) as _, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the mapping is new, and replaces none.
        let start = unsafe { libc::mmap(hint, bytes, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // A page that a device has pinned must not become copy-on-write.
        if place.is_none() {
            // SAFETY: the range is the new mapping, which a forked child never uses.
            unsafe { libc::madvise(start, bytes, libc::MADV_DONTFORK) };
        }
        let pages = Self {
            address: start as usize,
            bytes,
        };
        match place.is_none_or(|place| place == pages.address) {
            true => Ok(pages),
            false => Err(io::ErrorKind::AddrInUse.into()),
        }
    }

    /// Where it starts.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its bytes, which are whole pages.
    pub fn size(&self) -> usize {
        self.bytes
    }
}

impl AsRef<[AtomicU64]> for Pages {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as this, and any bits are valid.
        unsafe { std::slice::from_raw_parts(self.address as _, self.bytes / size_of::<u64>()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it.
        unsafe { libc::munmap(self.address as _, self.bytes) };
    }
}
