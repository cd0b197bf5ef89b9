//! The asynchronous copies and fills that kernels ask for.

use grace_emulate::{Memory, MemoryError};

use crate::order;

/// The most bytes that are held on the host at once.
const PIECE: u64 = 1 << 20;

/// Rows in device memory.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The address of the first.
    pub start: u64,
    /// The bytes from one row to the next.
    pub pitch: u64,
    /// The rows from one slice to the next.
    pub slice_rows: u64,
}

impl Rows {
    /// The rows of one slice.
    pub fn flat(start: u64, pitch: u64) -> Self {
        Self {
            start,
            pitch,
            slice_rows: 0,
        }
    }

    /// The address of byte `x` of row `y` of slice `z`.
    pub fn at(self, [x, y, z]: [u64; 3]) -> u64 {
        let row = z.wrapping_mul(self.slice_rows).wrapping_add(y);
        (self.start.wrapping_add(x)).wrapping_add(row.wrapping_mul(self.pitch))
    }
}

/// Where the bytes come from.
pub enum Source {
    Rows(Rows),
    Byte(u8),
}

/// A copy or a fill.
pub struct Transfer {
    pub to: Rows,
    pub from: Source,
    /// The bytes in a row, the rows in a slice, and the slices.
    pub extent: [u64; 3],
}

impl Transfer {
    /// Whether no row runs into the next.
    pub fn fits_pitches(&self) -> bool {
        let [width, ..] = self.extent;
        width <= self.to.pitch && !matches!(self.from, Source::Rows(from) if width > from.pitch)
    }

    pub fn execute(&self, memory: &Memory) -> Result<(), MemoryError> {
        let [width, height, depth] = self.extent;
        if self.extent.contains(&0) {
            return Ok(());
        }
        let mut buffer = vec![0; width.min(PIECE) as usize];
        for (z, y) in (0..depth).flat_map(|z| (0..height).map(move |y| (z, y))) {
            for x in (0..width).step_by(PIECE as usize) {
                let bytes = &mut buffer[..(width - x).min(PIECE) as usize];
                let mut undefined = Vec::new();
                match self.from {
                    Source::Rows(from) => {
                        undefined = memory.undefined_ranges(from.at([x, y, z]), bytes.len());
                        memory.read(from.at([x, y, z]), bytes)?;
                        order::touch(from.at([x, y, z]), bytes.len(), false, None);
                    }
                    Source::Byte(byte) => bytes.fill(byte),
                }
                order::touch(self.to.at([x, y, z]), bytes.len(), true, Some(memory));
                memory.write(self.to.at([x, y, z]), bytes)?;
                memory.undefine(self.to.at([x, y, z]), &undefined);
            }
        }
        Ok(())
    }
}
