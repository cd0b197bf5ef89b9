//! The heap of `malloc` and `free`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::MemoryError;
use crate::memory::{Buffer, slot_address};
use crate::space::HEAP_SLOT;

/// The size of the heap, which is CUDA's default.
pub const HEAP_BYTES: usize = 8 << 20;
const ALIGNMENT: u64 = 16;

/// The memory of `malloc`, and which of it is in use.
pub struct Heap {
    pub buffer: Buffer,
    ranges: Mutex<Ranges>,
}

impl Heap {
    pub fn new(bytes: usize, is_poisoned: bool) -> Result<Self, MemoryError> {
        let buffer = Buffer::zeroed(bytes)?;
        if is_poisoned {
            buffer.poison();
        }
        let ranges = Mutex::new(Ranges {
            free: BTreeMap::from([(0, bytes as u64)]),
            used: BTreeMap::new(),
        });
        Ok(Self { buffer, ranges })
    }

    /// A heap with the same ranges in use, in a copy of its memory.
    pub fn copied_to(&self, buffer: Buffer) -> Self {
        let ranges = Mutex::new(self.ranges().clone());
        Self { buffer, ranges }
    }

    /// Gives the address of the new range.
    pub fn allocate(&self, bytes: u64) -> Option<u64> {
        Some(slot_address(HEAP_SLOT) + self.ranges().allocate(bytes)?)
    }

    /// Returns whether `address` was allocated.
    pub fn free(&self, address: u64) -> bool {
        (self.ranges()).free(address.wrapping_sub(slot_address(HEAP_SLOT)))
    }

    fn ranges(&self) -> MutexGuard<'_, Ranges> {
        self.ranges.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ranges of the heap, as their sizes by offset.
#[derive(Clone)]
struct Ranges {
    free: BTreeMap<u64, u64>,
    used: BTreeMap<u64, u64>,
}

impl Ranges {
    /// Takes the first free range that is large enough, and returns its offset.
    fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let (&offset, &size) = self.free.iter().find(|&(_, &size)| size >= bytes)?;
        self.free.remove(&offset);
        if size > bytes {
            self.free.insert(offset + bytes, size - bytes);
        }
        self.used.insert(offset, bytes);
        Some(offset)
    }

    /// Returns whether `offset` was allocated.
    fn free(&mut self, offset: u64) -> bool {
        let Some(mut size) = self.used.remove(&offset) else {
            return false;
        };
        size += self.free.remove(&(offset + size)).unwrap_or(0);
        match self.free.range_mut(..offset).next_back() {
            Some((&before, length)) if before + *length == offset => *length += size,
            _ => _ = self.free.insert(offset, size),
        }
        true
    }
}
