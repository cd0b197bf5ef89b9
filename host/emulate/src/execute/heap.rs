//! The heap of `malloc` and `free`.
//!
//! It has more addresses than it may give out. So its blocks lie apart, and the addresses of one
//! that is freed are not used again soon: an overrun or a late access is then a fault.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use grace_ptx::Space;

use crate::memory::{Buffer, POISON, slot_address};
use crate::objects::Objects;
use crate::space::HEAP_SLOT;
use crate::{MemoryError, ObjectKind};

/// The size of the heap, which is CUDA's default.
pub const HEAP_BYTES: usize = 8 << 20;
const ALIGNMENT: u64 = 16;
// After a block come as many unused bytes as it has, within these limits, while there is room.
const SMALLEST_GAP: u64 = 64;
const LARGEST_GAP: u64 = 16 << 10;
/// The most addresses that a heap has beyond its size.
const MOST_SPARE: usize = 256 << 20;

/// The memory of `malloc`, and which of it is in use.
pub struct Heap {
    pub buffer: Buffer,
    is_poisoned: bool,
    ranges: Mutex<Ranges>,
}

impl Heap {
    pub fn new(
        bytes: usize,
        is_poisoned: bool,
        follows_undefined: bool,
    ) -> Result<Self, MemoryError> {
        let len = bytes.saturating_add(bytes.saturating_mul(4).min(MOST_SPARE));
        let mut buffer = Buffer::zeroed(len)?;
        buffer.objects = Some(Objects::default());
        if follows_undefined {
            buffer = buffer.followed(false)?;
        }
        let ranges = Mutex::new(Ranges {
            free: BTreeMap::from([(0, len as u64)]),
            used: BTreeMap::new(),
            room: bytes as u64,
            next: 0,
        });
        Ok(Self {
            buffer,
            is_poisoned,
            ranges,
        })
    }

    /// A heap with the same ranges in use, in a copy of its memory.
    pub fn copied_to(&self, buffer: Buffer) -> Self {
        Self {
            buffer,
            is_poisoned: false,
            ranges: Mutex::new(self.ranges().clone()),
        }
    }

    /// Gives the address of the new block.
    pub fn allocate(&self, bytes: u64) -> Option<u64> {
        let mut ranges = self.ranges();
        let (offset, span) = ranges.allocate(bytes)?;
        let segment = self.buffer.segment(HEAP_SLOT, Space::Global);
        if let Some(objects) = segment.objects {
            objects.forget(offset..offset + span);
            objects.insert(offset, bytes, ObjectKind::Block);
        }
        let (start, end) = (offset as usize, (offset + bytes) as usize);
        (segment.undefined).inspect(|bitmap| bitmap.undefine(start..end));
        if self.is_poisoned {
            let words = &segment.words[start / 8..end.div_ceil(8)];
            words.iter().for_each(|word| word.store(POISON, Relaxed));
        }
        Some(segment.address + offset)
    }

    /// Returns whether `address` was allocated.
    pub fn free(&self, address: u64) -> bool {
        let (offset, mut ranges) = (address.wrapping_sub(slot_address(HEAP_SLOT)), self.ranges());
        let was_allocated = ranges.free(offset);
        if let Some(objects) = self.buffer.objects.as_ref().filter(|_| was_allocated) {
            objects.free(offset, ObjectKind::FreedBlock);
        }
        was_allocated
    }

    fn ranges(&self) -> MutexGuard<'_, Ranges> {
        self.ranges.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ranges of the heap, by their offsets.
#[derive(Clone)]
struct Ranges {
    /// The size of each that is free.
    free: BTreeMap<u64, u64>,
    /// The size of each block, without and with its gap.
    used: BTreeMap<u64, (u64, u64)>,
    /// How many more bytes the blocks may have.
    room: u64,
    /// Where the latest block's gap ends.
    next: u64,
}

impl Ranges {
    /// Gives the offset of a new block, and its size with its gap.
    fn allocate(&mut self, bytes: u64) -> Option<(u64, u64)> {
        let bytes =
            (bytes.max(1).checked_next_multiple_of(ALIGNMENT)).filter(|&n| n <= self.room)?;
        let spans = [bytes + bytes.clamp(SMALLEST_GAP, LARGEST_GAP), bytes];
        let (offset, span) = spans
            .into_iter()
            .find_map(|span| Some((self.take(span)?, span)))?;
        self.used.insert(offset, (bytes, span));
        (self.room, self.next) = (self.room - bytes, offset + span);
        Some((offset, span))
    }

    /// Takes the first `span` free bytes after the latest block, or else from the heap's start on.
    fn take(&mut self, span: u64) -> Option<u64> {
        let fit = |from: u64| {
            let around = self.free.range(..from).next_back();
            let mut ranges = around.into_iter().chain(self.free.range(from..));
            let (&start, &size) =
                ranges.find(|&(&start, &size)| start.max(from) + span <= start + size)?;
            Some((start..start + size, start.max(from)))
        };
        let (range, offset) = fit(self.next).or_else(|| fit(0))?;
        self.free.remove(&range.start);
        for rest in [range.start..offset, offset + span..range.end] {
            if !rest.is_empty() {
                self.free.insert(rest.start, rest.end - rest.start);
            }
        }
        Some(offset)
    }

    /// Returns whether `offset` was allocated.
    fn free(&mut self, offset: u64) -> bool {
        let Some((bytes, mut size)) = self.used.remove(&offset) else {
            return false;
        };
        self.room += bytes;
        size += self.free.remove(&(offset + size)).unwrap_or(0);
        match self.free.range_mut(..offset).next_back() {
            Some((&before, length)) if before + *length == offset => *length += size,
            _ => _ = self.free.insert(offset, size),
        }
        true
    }
}
