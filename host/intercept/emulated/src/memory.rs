//! The emulated card's memory, as the proof of a launch that the hooks have checked looks at it.

use std::ops::Range;

use grace_emulate::Memory;
use grace_engine::DeviceMemory;
use grace_stand_in_api::{allocation_at, is_own_memory};

/// What a launch is about to run on.
pub struct MemoryBefore<'a>(pub &'a Memory);

impl DeviceMemory for MemoryBefore<'_> {
    fn is_settled(&self) -> bool {
        true
    }

    fn allocation(&self, address: u64) -> Option<Range<u64>> {
        allocation_at(address).map(|(start, size)| start..start + size as u64)
    }

    /// A read of memory that the host can reach would count as the program's own.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        is_own_memory(address).then_some(())?;
        self.0.read(address, bytes).ok()
    }
}
