//! Where a matrix lies in shared memory.

use std::ops::Range;

use crate::tensor_map::{swizzle, swizzle_pairs};

/// The fields of a shared-memory descriptor, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// A shared address, without the bits that hold a block's rank.
    pub start: u32,
    pub leading: u32,
    pub stride: u32,
    /// How many rows of 128 bytes late the swizzle's pattern starts.
    pub phase: u32,
    /// The bytes within which chunks trade places: 32, 64 or 128, or 16 for no swizzle.
    pub span: u32,
    /// Whether they do so in pairs, in a pattern of four rows.
    pub has_wide_atoms: bool,
    /// Whether `leading` is the address at which a row goes on when it reaches the end of its span.
    pub is_leading_absolute: bool,
}

impl Descriptor {
    /// Reads one of `wgmma`'s.
    pub fn of_wgmma(bits: u64) -> Self {
        let field = |shift: u32| (bits >> shift) as u32 % (1 << 14) * 16;
        Self {
            start: field(0),
            leading: field(16),
            stride: field(32),
            phase: (bits >> 49) as u32 % 8,
            span: [16, 128, 64, 32][(bits >> 62) as usize],
            has_wide_atoms: false,
            is_leading_absolute: false,
        }
    }

    /// Reads one of `tcgen05`'s, which has one more swizzle, and another kind of leading offset.
    pub fn of_tcgen05(bits: u64) -> Self {
        match bits >> 61 {
            1 => Self {
                span: 128,
                has_wide_atoms: true,
                ..Self::of_wgmma(bits)
            },
            2 => Self {
                is_leading_absolute: bits >> 52 & 1 == 1,
                ..Self::of_wgmma(bits)
            },
            _ => Self::of_wgmma(bits),
        }
    }

    /// The address of each 16-byte chunk in these `bytes` of these `rows`, row after row. A row runs
    /// along K, or along M or N if the matrix `is_transposed`.
    #[inline]
    pub fn chunks(
        self,
        rows: Range<u32>,
        bytes: Range<u32>,
        is_transposed: bool,
    ) -> impl Iterator<Item = u32> {
        let Self { span, phase, .. } = self;
        // Eight rows of `span` bytes make an atom. These lead to the next atom across and down.
        let (across, down) = match is_transposed && span == 16 {
            true => (self.stride, self.leading),
            false => (self.leading, self.stride),
        };
        let shift = span.trailing_zeros();
        let height = if self.has_wide_atoms { 2 } else { 3 };
        // From the byte `limit` of a row on, addresses are `jump` further.
        let (limit, jump) = match self.is_leading_absolute {
            true => (
                span - self.start % span,
                self.leading.wrapping_sub((self.start | (span - 1)) + 1),
            ),
            false => (0, 0),
        };
        rows.flat_map(move |row| {
            let start = self.start + (row >> height) * down + (row & ((1 << height) - 1)) * span;
            (bytes.start / 16..bytes.end / 16).map(move |chunk| {
                let byte = chunk * 16;
                let address = start + (byte >> shift) * across + (byte & (span - 1));
                let address = address.wrapping_add(if byte >= limit { jump } else { 0 });
                match self.has_wide_atoms {
                    true => swizzle_pairs(address, phase),
                    false => swizzle(address, span, phase),
                }
            })
        })
    }
}
