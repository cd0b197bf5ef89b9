//! A file in memory, of which only the pages that are looked at are read.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr;

pub struct Mapping {
    start: *mut libc::c_void,
    length: usize,
}

impl Mapping {
    pub fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        let length = file.metadata().ok()?.len() as usize;
        let (access, flags) = (libc::PROT_READ, libc::MAP_PRIVATE);
        // SAFETY: the mapping is new, and replaces none.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), length, access, flags, file.as_raw_fd(), 0) };
        (start != libc::MAP_FAILED).then(|| Self { start, length })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lasts as long as this. As the loader does, this counts on nobody
        // rewriting a program's files in place while it starts.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows it.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
