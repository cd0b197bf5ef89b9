//! Tells padding from data that should have been written.
//!
//! PTX has no types for memory, so this goes by the written bytes around a read. It only decides
//! what a plain copy to global memory is: any other use of padding is an error too.

use std::ops::Range;

use super::bitmap::Bitmap;
use crate::lanes::low_bits;

/// The most bytes of padding in a structure, or at the end of a tile's row.
const LONGEST_GAP: usize = 16;
/// The most written bytes from one gap to the next.
const LONGEST_STRETCH: usize = 2048;

/// Whether undefined bytes are padding, from the gravest answer on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Padding {
    #[default]
    No,
    /// They could also be a field or a column that was left out.
    Likely,
    /// They fill up a word after a narrow field.
    Yes,
}

impl Bitmap {
    /// What the undefined bytes are that a read of `size` bytes finds in the word of `offset`.
    pub fn padding(&self, offset: usize, size: u32) -> Padding {
        let is_partly_written = |unit: u32| {
            let start = offset & !(unit as usize - 1);
            let len = unit.min(self.len().saturating_sub(start).min(64) as u32);
            self.get(start, len) != low_bits(len)
        };
        // A structure that is copied byte by byte is taken to be aligned as a `double`.
        let unit = if size < 4 { 8 } else { size };
        let is_past_row = (self.rows).is_some_and(|(width, pitch)| offset % pitch >= width);
        let follows_narrow_field = (self.run_start(offset + 1, true, offset % 8 + 1))
            .is_some_and(|start| !start.is_multiple_of(4));
        if is_partly_written(4) && (size >= 4 || self.is_in_repeated_gap(offset)) {
            Padding::Yes
        } else if is_partly_written(unit)
            || follows_narrow_field
            || is_past_row
            || self.is_in_repeated_gap(offset)
        {
            Padding::Likely
        } else {
            Padding::No
        }
    }

    /// If so, all `size` aligned bytes at `offset` are undefined, and none is padding.
    #[inline]
    pub fn is_far_from_written(&self, offset: usize, size: u32) -> bool {
        let near = offset.saturating_sub(LONGEST_GAP)..offset + (size as usize).max(8);
        size >= 4 && self.rows.is_none() && self.positions(near, false).next().is_none()
    }

    /// Whether a byte is in a short gap between written bytes, beside another such gap.
    fn is_in_repeated_gap(&self, offset: usize) -> bool {
        let Some(start) = self.run_start(offset + 1, true, LONGEST_GAP) else {
            return false;
        };
        let previous = || {
            let end = self.run_start(start, false, LONGEST_STRETCH)?;
            Some(self.run_start(end, true, LONGEST_GAP)?..end)
        };
        let next = || {
            let own = self.run_from(start, true, LONGEST_GAP)?;
            let written = self.run_from(own.end, false, LONGEST_STRETCH)?;
            self.run_from(written.end, true, LONGEST_GAP)
        };
        let is_closed = self.run_from(start, true, LONGEST_GAP).is_some();
        // The last gap may run on into memory that is not in use.
        previous().is_some_and(|gap| is_closed || offset - start < gap.len()) || next().is_some()
    }

    /// Where the bytes in one state start that end at `end`, if at most `most` follow another byte.
    fn run_start(&self, end: usize, is_undefined: bool, most: usize) -> Option<usize> {
        let before = end.saturating_sub(most + 1)..end;
        Some(self.positions(before, !is_undefined).next_back()?.end)
    }

    /// The bytes in one state from `start` on, if they are at most `most`.
    fn run_from(&self, start: usize, is_undefined: bool, most: usize) -> Option<Range<usize>> {
        let mut others = self.positions(start..start + most + 1, !is_undefined);
        Some(start..others.next()?.start)
    }
}
