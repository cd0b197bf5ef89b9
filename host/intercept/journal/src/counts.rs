//! How often a process has launched each kernel.
//!
//! Writing the journal for each launch would be slow. So the counts also lie in a mapped file beside
//! it, which keeps them however the process ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use grace_report::Launches;
use memmap2::MmapMut;

/// Any later kernel of a process has only the count in the journal.
const MOST_KERNELS: usize = 2048;

pub struct Counts(MmapMut);

impl Counts {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        // A hole in the file could find the disk full later, which would end the process.
        file.write_all(&[0; MOST_KERNELS * size_of::<u64>()])?;
        // SAFETY: the file is new and in a private folder, and others only read it.
        unsafe { MmapMut::map_mut(&file) }.map(Self)
    }

    /// Sets that of the kernel at this index of the journal's report.
    pub fn set(&mut self, kernel: usize, count: u64) {
        if let Some(bytes) = self.0.as_chunks_mut().0.get_mut(kernel) {
            *bytes = count.to_le_bytes();
        }
    }
}

/// Brings a journal's counts up to date, if there is a file at `path`.
pub fn update(kernels: &mut [Launches], path: &Path) {
    let bytes = fs::read(path).unwrap_or_default();
    for (launches, &count) in kernels.iter_mut().zip(bytes.as_chunks().0) {
        launches.count = launches.count.max(u64::from_le_bytes(count));
    }
}
