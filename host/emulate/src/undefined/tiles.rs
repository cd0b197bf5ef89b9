//! `ldmatrix` and `stmatrix`, element by element.

use grace_ir::TileElement;

use super::Sink;
use super::marks::Cell;
use super::memory::Location;
use super::rule::Register;
use crate::execute::Context;
use crate::execute::access::{Access, Target};
use crate::execute::resolve::Use;
use crate::lanes::{self, low_bits};

/// Each register is a tile of eight rows of 16 bytes, and each row is addressed by one lane.
pub struct TileRule {
    pub rows: Access,
    pub address: Option<Register>,
    /// `None` for a number.
    pub tiles: Vec<Option<Cell>>,
    pub element: TileElement,
    pub transposes: bool,
    pub usage: Use,
}

impl TileRule {
    /// The elements of a row, and the bits that each has in memory.
    fn row_shape(&self) -> (u32, u32) {
        match self.element {
            TileElement::Half => (8, 16),
            TileElement::Byte => (16, 8),
            TileElement::Packed(packing) => (16, packing.bits()),
        }
    }

    /// The register, the lane and the first bit that hold an element of the row that `lane` addresses.
    fn holder(&self, lane: usize, column: usize) -> Option<(Cell, usize, u32)> {
        let (tile, row) = (lane / 8, lane % 8);
        let is_half = self.element == TileElement::Half;
        let (tile, holder, byte) = match (is_half, self.usage, self.transposes) {
            (true, _, false) => (tile, row * 4 + column / 2, column % 2 * 2),
            (true, _, true) => (tile, column * 4 + row / 2, row % 2 * 2),
            (false, Use::Read, false) => (tile, row * 4 + column / 4, column % 4),
            // Two tiles make one matrix of 16 by 16.
            (false, Use::Read, true) => (
                tile / 2 * 2 + column / 8,
                column % 8 * 4 + lane % 16 / 4,
                row % 4,
            ),
            (false, Use::Write, _) => (tile, column % 8 * 4 + row / 2, column / 8 * 2 + row % 2),
        };
        Some(((*self.tiles.get(tile)?)?, holder, 8 * byte as u32))
    }

    pub(super) fn follow(&self, cx: &mut Context, lanes: u32) {
        let addressing = lanes & low_bits(8 * self.tiles.len() as u32) as u32;
        (self.address).inspect(|&address| _ = cx.check_use(address, addressing, Sink::Address));
        let cells = || self.tiles.iter().flatten().copied();
        let rows = match self.usage {
            Use::Read => {
                cells().for_each(|cell| cx.activity.marks.clear(cell, lanes::ALL));
                self.doubtful_rows(cx, addressing)
            }
            // The store has defined its bytes.
            Use::Write if cx.activity.marks.lanes_of(cells()) == 0 => 0,
            Use::Write => addressing,
        };
        let (columns, bits) = self.row_shape();
        for lane in lanes::each(rows) {
            let Ok(row) = self
                .rows
                .resolve(cx, lane, self.usage)
                .map(Location::Common)
            else {
                return;
            };
            for column in 0..columns {
                let Some((cell, holder, shift)) = self.holder(lane, column as usize) else {
                    continue;
                };
                let held = cx.activity.marks.get(cell, holder);
                if self.usage == Use::Read {
                    let mark = cx.mark_in_chunk(lane, row, column, bits).shifted(shift);
                    cx.activity.marks.set(cell, holder, held.or(mark));
                } else {
                    let at = row.plus(column * bits / 8);
                    cx.leave_mark(holder, at, bits / 8, held.field(shift, bits));
                }
            }
        }
    }

    /// Those of `lanes` whose rows may have undefined bytes.
    fn doubtful_rows(&self, cx: &Context, lanes: u32) -> u32 {
        if cx.cluster.undefined.bitmap.is_all_defined() {
            0
        } else if self.rows.target == Target::Shared {
            crate::step::run_vectorized(
                #[inline(always)]
                || cx.undefined_lanes(&self.rows.part(cx, lanes), lanes, 16),
            )
        } else {
            lanes
        }
    }
}
