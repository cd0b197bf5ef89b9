//! The emulated card's memory, as the proof of a launch looks at it.

use std::ops::Range;

use grace_emulate::Memory;
use grace_engine::DeviceMemory;
use grace_stand_in_api::{allocation_at, is_idle, is_own_memory, may_wait_for_host, with_memory};

/// What a launch will find.
pub enum MemoryBefore<'a> {
    /// One that is about to be queued.
    Queued,
    /// One that is about to run on this.
    Running(&'a Memory),
}

impl DeviceMemory for MemoryBefore<'_> {
    fn is_settled(&self) -> bool {
        matches!(self, Self::Running(_)) || is_idle()
    }

    fn may_wait_for_host(&self) -> bool {
        may_wait_for_host()
    }

    fn allocation(&self, address: u64) -> Option<Range<u64>> {
        allocation_at(address).map(|(start, size)| start..start + size as u64)
    }

    /// A read of memory that the host can reach would count as the program's own.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        is_own_memory(address).then_some(())?;
        match self {
            Self::Queued => with_memory(|memory| memory.read(address, bytes).ok()),
            Self::Running(memory) => memory.read(address, bytes).ok(),
        }
    }
}
