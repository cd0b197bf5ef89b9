//! What lies at a global address, for a caller that wants to name it.

use std::ops::Range;

use grace_ptx::Name;

use crate::memory::{FIRST_BUFFER_SLOT, SLOT_BITS, slot_address};
use crate::space::HEAP_SLOT;

/// A `.global` or `.const` variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GlobalVariable {
    /// Its name in the PTX.
    pub name: Name,
    /// Its generic addresses.
    pub bytes: Range<u64>,
}

/// A part of the address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Region {
    /// All the addresses that one allocation of a [`Memory`](crate::Memory) has to itself, whether
    /// or not there is one now. They reach far beyond both of its ends.
    Allocation(Range<u64>),
    /// The heap of `malloc`, which starts at this address.
    Heap(u64),
    /// Anything else.
    Other,
}

/// The part that holds `address`.
#[inline]
pub fn region_of(address: u64) -> Region {
    match address >> SLOT_BITS {
        HEAP_SLOT => Region::Heap(slot_address(HEAP_SLOT)),
        slot if slot >= FIRST_BUFFER_SLOT && address.leading_zeros() > 0 => {
            Region::Allocation(slot << SLOT_BITS..(slot + 1) << SLOT_BITS)
        }
        _ => Region::Other,
    }
}
