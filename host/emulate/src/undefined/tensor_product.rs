//! `tcgen05.mma`, by the same rule as [the other products](super::matrix).
//!
//! A sum with cells that were never written counts as defined, because the checker of tensor
//! memory reports it at once.

use std::ops::Range;

use grace_ir::Region;

use super::factors::{Chunking, Lines};
use super::marks::{Mark, union};
use crate::Factor;
use crate::execute::Context;
use crate::execute::tcgen05::{Left, Product};
use crate::tensor_memory::{ProductLayout, QUARTER, locate};

/// One thread's product, which has just been computed.
pub struct TensorProductRun<'a> {
    pub operands: &'a Product,
    pub layout: &'a ProductLayout,
    pub thread: usize,
    /// The zero-column mask descriptor.
    pub mask: u64,
}

impl TensorProductRun<'_> {
    /// Marks the result in the blocks of these ranks.
    pub fn follow(&self, cx: &mut Context, ranks: Range<u32>) {
        let (operands, layout) = (self.operands, self.layout);
        let of_b =
            |rank| self.shared_lines(cx, rank, Factor::B, cx.regs.get(operands.b, self.thread));
        let halves = Vec::from_iter(ranks.clone().map(of_b));
        let address = operands.d.get(cx, self.thread);
        let adds = cx.regs.test(operands.adds) >> self.thread & 1 != 0;
        let count = layout.lanes_per_quarter();
        for rank in ranks.clone() {
            let shared_rows = match operands.a {
                Left::Shared(descriptor) => {
                    self.shared_lines(cx, rank, Factor::A, cx.regs.get(descriptor, self.thread))
                }
                Left::Tensor(_) => Lines::default(),
            };
            for quarter in 0..4 {
                let (row, part) = (quarter * count % layout.rows, quarter * count / layout.rows);
                let mut rows = self.tensor_rows(cx, rank, quarter);
                (0..count).for_each(|index| rows.add(index, shared_rows.get(row + index)));
                let mut columns = self.columns(&halves, part);
                self.add_scales(cx, (rank, quarter), Factor::A, row..row + count, &mut rows);
                let all = 0..layout.part_columns();
                self.add_scales(cx, (rank, quarter), Factor::B, all, &mut columns);
                let disabled =
                    (operands.disabled).get(((rank - ranks.start) * 4 + quarter) as usize);
                let enabled = !disabled.map_or(0, |&mask| cx.regs.row(mask)[self.thread]);
                let mut region = layout.accumulator(address);
                region.lanes &= u128::from(enabled) << (quarter * QUARTER);
                let first = layout.first_lane(address, quarter);
                self.write(cx, (rank, region, first), adds, [&rows, &columns]);
            }
            if let (Left::Tensor(a), true) = (operands.a, layout.product.shifts_a) {
                cx.follow_shift(rank, layout.left_factor(a.get(cx, self.thread)));
            }
        }
    }

    /// The first row of the result is in lane `first`.
    fn write(
        &self,
        cx: &mut Context,
        (rank, region, first): (u32, Region, u32),
        adds: bool,
        [rows, columns]: [&Lines; 2],
    ) {
        let (shadow, bits) = (cx.tensor_shadow(rank), self.layout.d.bits());
        shadow.define(region, adds);
        if rows.is_empty() && columns.is_empty() && !shadow.any(region) {
            return;
        }
        for column in region.start..region.end() {
            for lane in lanes_of(region) {
                let factors = rows
                    .get(lane - first)
                    .or(columns.get(column - region.start));
                let old = shadow.stored(lane, column).field(0, bits);
                shadow.mark(lane, column, old.or(factors).spread(bits));
            }
        }
    }

    /// Line 0 is the first that the product takes.
    fn shared_lines(&self, cx: &Context, rank: u32, factor: Factor, descriptor: u64) -> Lines {
        let (layout, elements) = (self.layout, self.layout.elements(factor));
        let lines = match factor {
            Factor::A => layout.lines(factor, 0),
            Factor::B => layout.lines(factor, layout.column_shift(self.mask)),
        };
        let chunking = Chunking {
            per_chunk: 128 / elements.scalar.bits(),
            bits: (elements.packing).map_or(elements.scalar.bits(), |packing| packing.bits()),
            per_row: match elements.is_transposed {
                true => lines.len() as u32,
                false => layout.depth(factor),
            },
            is_transposed: elements.is_transposed,
        };
        let chunks = layout.chunks_of(factor, descriptor, lines);
        cx.shared_lines((self.thread, rank), chunks, chunking)
    }

    /// What tensor memory adds to a quarter's rows: A if it is there, and a sparse A's metadata.
    fn tensor_rows(&self, cx: &mut Context, rank: u32, quarter: u32) -> Lines {
        let (layout, mut rows) = (self.layout, Lines::default());
        let left = match self.operands.a {
            Left::Tensor(address) => Some(layout.left_factor(address.get(cx, self.thread))),
            Left::Shared(_) => None,
        };
        let metadata = (self.operands.metadata).map(|at| layout.metadata(at.get(cx, self.thread)));
        for (region, is_halved) in [(left, false), (metadata, layout.a.scalar.bits() >= 16)] {
            let Some(mut region) = region else { continue };
            region.lanes &= u128::from(u32::MAX) << (quarter * QUARTER);
            if !cx.tensor_shadow(rank).any(region) {
                continue;
            }
            let cell = |lane, column| cx.mark_of_cell((self.thread, rank), lane, column);
            for (row, lane) in (0..).zip(lanes_of(region)) {
                // Two lanes that are eight apart each have one half of both their rows' indices.
                let half = |other| cell(other, region.start).field(lane / 8 % 2 * 16, 16);
                let mark = match is_halved {
                    true => half(lane & !8).or(half(lane | 8)),
                    false => union((region.start..region.end()).map(|column| cell(lane, column))),
                };
                rows.add(row, mark);
            }
        }
        rows
    }

    /// The columns of B that one part of the result takes, from those of each block.
    fn columns(&self, halves: &[Lines], part: u32) -> Lines {
        let (layout, mut columns) = (self.layout, Lines::default());
        if halves.iter().all(Lines::is_empty) {
            return columns;
        }
        let (own, count) = (layout.own_columns(), layout.part_columns());
        let skipped = layout.column_shift(self.mask);
        let first = skipped - layout.lines(Factor::B, skipped).start;
        for index in (0..count).filter(|&index| !ProductLayout::is_zeroed(self.mask, part, index)) {
            let column = part * count + index;
            columns.add(
                index,
                halves[(column / own) as usize].get(first + column % own),
            );
        }
        columns
    }

    /// Adds the scale factors of these lines of a factor to `marks`, which counts from the first.
    fn add_scales(
        &self,
        cx: &mut Context,
        (rank, quarter): (u32, u32),
        factor: Factor,
        lines: Range<u32>,
        marks: &mut Lines,
    ) {
        let Some([of_a, of_b]) = self.operands.scales else {
            return;
        };
        let address = if factor == Factor::A { of_a } else { of_b }.get(cx, self.thread);
        if !(cx.tensor_shadow(rank)).any(self.layout.scales(factor, address)) {
            return;
        }
        for (index, line) in (0..).zip(lines) {
            let byte = |block| -> Mark {
                let (column, byte) = self.layout.scale_place(factor, block);
                let lane = quarter * QUARTER + line % QUARTER;
                let column = locate(address).1 + column + line / QUARTER;
                (cx.mark_of_cell((self.thread, rank), lane, column)).field(8 * byte, 8)
            };
            marks.add(index, union((0..self.layout.blocks).map(byte)));
        }
    }
}

/// The lanes of a region that lies within one quarter.
fn lanes_of(region: Region) -> impl Iterator<Item = u32> {
    let first = region.lanes.trailing_zeros() % u128::BITS;
    crate::lanes::each((region.lanes >> first) as u32).map(move |lane| first + lane as u32)
}
