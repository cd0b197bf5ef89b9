//! Fetches the shadow of all a warp's lanes at once, where each would otherwise wait for memory in turn.

use std::ptr::from_ref;

use super::pieces::Row;
use super::run::LINE_BYTES;
use super::shadow::Shadow;
use crate::{LANES, lanes};

/// Where a line's accesses were last seen to lie, in a form that can be read without its lock: an
/// address, and in the low byte the depth of the table there. It may be stale.
#[derive(Clone, Copy, Default)]
pub(super) struct Hint(pub u64);

impl Hint {
    pub fn new(address: usize, depth: usize) -> Self {
        Self((address as u64) << 8 | depth as u64)
    }

    fn address_of(self, word: u32) -> usize {
        ((self.0 >> 8) + (self.0 & 0xFF) * u64::from(8 * word)) as usize
    }
}

/// Fetches what a row will need, if its lanes seem to have a line each.
#[inline]
pub(super) fn row(row: &Row<'_>, shadow: &Shadow) {
    let offsets = lanes(row.lanes).map(|lane| row.offsets[lane]);
    let mut start = offsets.clone();
    let (Some(first), Some(second)) = (start.next(), start.next()) else {
        return;
    };
    if first.abs_diff(second) < LINE_BYTES {
        return;
    }
    let mut slots = [None; LANES];
    for (slot, offset) in slots.iter_mut().zip(offsets.clone()) {
        fetch(from_ref(*slot.insert(shadow.slot(row.base + u64::from(offset)))).addr());
    }
    for (slot, offset) in slots.iter().flatten().zip(offsets) {
        fetch(slot.hint().address_of(offset % LINE_BYTES / 4));
        fetch(row.memory.as_ptr().addr() + offset as usize);
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn fetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: Every x86-64 has SSE, and a prefetch neither faults nor changes anything.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn fetch(_address: usize) {}
