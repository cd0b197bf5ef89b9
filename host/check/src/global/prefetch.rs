//! Fetches the shadow of all a warp's lanes at once, where each would otherwise wait for memory in turn.

use std::ptr::from_ref;

use super::pieces::Row;
use super::run::LINE_BYTES;
use super::shadow::{Cursor, Shadow};
use crate::lanes;

/// A row whose first and last lanes are closer than this has few lines.
const FAR: u32 = 8 * LINE_BYTES;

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

#[inline]
pub(super) fn row(row: &Row<'_>, shadow: &Shadow, cursor: &mut Cursor) {
    let [first, last] = [row.lanes.trailing_zeros(), row.lanes.ilog2()];
    if row.offsets[first as usize].abs_diff(row.offsets[last as usize]) < FAR {
        return;
    }
    let offsets = lanes(row.lanes).map(|lane| row.offsets[lane]);
    for offset in offsets.clone() {
        fetch(from_ref(cursor.slot(shadow, row.base + u64::from(offset))).addr());
    }
    for offset in offsets {
        let hint = cursor.slot(shadow, row.base + u64::from(offset)).hint();
        fetch(hint.address_of(offset % LINE_BYTES / 4));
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
