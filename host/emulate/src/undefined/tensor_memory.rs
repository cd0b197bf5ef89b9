//! Which cells of tensor memory are undefined, and the `tcgen05` instructions that move them.

use std::ops::Range;

use grace_ir::{Region, TENSOR_COLUMNS, TENSOR_LANES, TensorCopy};

use super::marks::{Mark, Source, union};
use crate::execute::Context;
use crate::execute::tcgen05::Transfer;
use crate::lanes;
use crate::registers::Slot;
use crate::tensor_memory::{self, QUARTER, locate};

/// Of one block's tensor memory. Cells that do not exist count as defined.
#[derive(Default)]
pub struct TensorShadow {
    /// It is empty until a cell is undefined.
    columns: Vec<Column>,
    /// Column after column. It is empty until an undefined value is stored.
    marks: Vec<Mark>,
}

/// A bit for each lane.
#[derive(Clone, Copy, Default)]
struct Column {
    /// Not written since it was allocated.
    fresh: u128,
    /// Written with a value that has a mark.
    marked: u128,
}

impl TensorShadow {
    fn columns(&mut self, Region { start, columns, .. }: Region) -> &mut [Column] {
        let rest = self.columns.get_mut(start as usize..).unwrap_or_default();
        let count = rest.len().min(columns as usize);
        &mut rest[..count]
    }

    /// Whether a cell of `region` is fresh or marked.
    pub(super) fn any(&mut self, region: Region) -> bool {
        (self.columns(region).iter()).any(|all| (all.fresh | all.marked) & region.lanes != 0)
    }

    /// The cells get defined values. With `adds`, those are added to any marked ones that they hold.
    pub(super) fn define(&mut self, region: Region, adds: bool) {
        for column in self.columns(region) {
            column.fresh &= !region.lanes;
            column.marked &= if adds { !0 } else { !region.lanes };
        }
    }

    fn column(&self, column: u32) -> Column {
        (self.columns.get(column as usize)).map_or_else(Column::default, |&found| found)
    }

    /// The mark of what was stored in a cell.
    pub(super) fn stored(&self, lane: u32, column: u32) -> Mark {
        match self.column(column).marked >> lane & 1 {
            0 => Mark::default(),
            _ => self.marks[(column * TENSOR_LANES + lane) as usize],
        }
    }

    /// Marks a cell that has just been defined.
    pub(super) fn mark(&mut self, lane: u32, column: u32, mark: Mark) {
        if let Some(found) = (self.columns.get_mut(column as usize)).filter(|_| mark.bits != 0) {
            found.marked |= 1 << lane;
            (self.marks).resize((TENSOR_COLUMNS * TENSOR_LANES) as usize, Mark::default());
            self.marks[(column * TENSOR_LANES + lane) as usize] = mark;
        }
    }

    /// Each lane of `region` gets the cells of the next in its quarter. The last keeps its own.
    pub(super) fn shift(&mut self, region: Region) {
        let last = (1..=4).fold(0_u128, |all, quarter| all | 1 << (quarter * QUARTER - 1));
        let moved = region.lanes & !last;
        for index in region.start..region.end().min(self.columns.len() as u32) {
            let column = &mut self.columns[index as usize];
            for bits in [&mut column.fresh, &mut column.marked] {
                *bits = *bits & !moved | *bits >> 1 & moved;
            }
            for lane in (0..TENSOR_LANES).filter(|lane| (column.marked & moved) >> lane & 1 != 0) {
                let cell = (index * TENSOR_LANES + lane) as usize;
                self.marks[cell] = self.marks[cell + 1];
            }
        }
    }
}

impl Context<'_> {
    pub(super) fn tensor_shadow(&mut self, rank: u32) -> &mut TensorShadow {
        let all = &mut self.cluster.undefined.tensor;
        all.resize_with(all.len().max(rank as usize + 1), TensorShadow::default);
        &mut all[rank as usize]
    }

    /// The mark of a cell that `thread` reads in the block of this rank.
    pub(super) fn mark_of_cell(
        &self,
        (thread, rank): (usize, u32),
        lane: u32,
        column: u32,
    ) -> Mark {
        match self.cluster.undefined.tensor.get(rank as usize) {
            Some(shadow) if shadow.column(column).fresh >> lane & 1 != 0 => Mark {
                bits: u32::MAX.into(),
                cause: self.cause(thread, Source::Tensor, (lane << 16 | column).into(), 4),
            },
            Some(shadow) => shadow.stored(lane, column),
            None => Mark::default(),
        }
    }

    /// The block of this rank has been given these columns.
    pub(crate) fn follow_allocation(&mut self, rank: u32, columns: Range<u32>) {
        if self.launch.follows_undefined {
            let all = &mut self.tensor_shadow(rank).columns;
            all.resize(TENSOR_COLUMNS as usize, Column::default());
            all[columns.start as usize..columns.end as usize].fill(Column {
                fresh: u128::MAX,
                marked: 0,
            });
        }
    }

    /// `lanes` are about to make a `tcgen05.ld` or a `tcgen05.st`. A load may also
    /// leave the least or the greatest of its values in `reduced`.
    #[inline(never)]
    pub(crate) fn follow_transfer(
        &mut self,
        transfer: &Transfer,
        lanes: u32,
        reduced: Option<Slot>,
    ) {
        let (access, rank) = (transfer.access, self.block.rank);
        let address = transfer.address.get(self, lanes::first(lanes));
        let mut regions = tensor_memory::accessed(access, address, transfer.split, self.warp);
        let cells = || transfer.registers.iter().map(|slot| slot.cell());
        let has_marks = if access.writes {
            regions.for_each(|region| self.tensor_shadow(rank).define(region, false));
            self.activity.marks.lanes_of(cells().flatten()) != 0
        } else {
            regions.any(|region| self.tensor_shadow(rank).any(region))
        };
        let first = tensor_memory::first_lane(access, address, self.warp);
        // A packed register has the low halves of two columns.
        let (parts, width) = if access.packs { (2, 16) } else { (1, 32) };
        for thread in lanes::each(if has_marks { lanes } else { 0 }) {
            let mut all = Mark::default();
            for (register, cell) in (0..).zip(cells()) {
                let Some(cell) = cell else { continue };
                let (lane, column) =
                    tensor_memory::cell(access, transfer.split, thread as u32, register);
                let (lane, column) = (first + lane, locate(address).1 + column);
                if access.writes {
                    let mark = self.activity.marks.get(cell, thread);
                    for part in 0..parts {
                        let mark = mark.field(part * width, width);
                        self.tensor_shadow(rank).mark(lane, column + part, mark);
                    }
                } else {
                    let mark = union((0..parts).map(|part| {
                        let mark = self.mark_of_cell((thread, rank), lane, column + part);
                        mark.field(0, width).shifted(part * width)
                    }));
                    self.activity.marks.set(cell, thread, mark);
                    all = all.or(mark);
                }
            }
            if let Some(cell) = reduced.and_then(Slot::cell) {
                self.activity.marks.set(cell, thread, all.spread(32));
            }
        }
    }

    /// `thread` has made a `tcgen05.cp` to `address` in the block of this rank.
    pub(crate) fn follow_tensor_copy(
        &mut self,
        (thread, rank): (usize, u32),
        copy: TensorCopy,
        address: u32,
        descriptor: u64,
    ) {
        if !self.launch.follows_undefined {
            return;
        }
        (self.tensor_shadow(rank)).define(tensor_memory::copied(copy, address), false);
        let (per_row, bits) = (copy.row_bytes / 16, copy.source.map_or(8, |of| of.bits()));
        for (chunk, source) in (0..).zip(tensor_memory::copied_chunks(copy, descriptor)) {
            let Some(at) = self.undefined_chunk(rank, source) else {
                continue;
            };
            for word in 0..4 {
                let mark = union((0..4).map(|byte| {
                    let mark = self.mark_in_chunk(thread, at, 4 * word + byte, bits);
                    (if bits < 8 { mark.spread(8) } else { mark }).shifted(8 * byte)
                }));
                let column = locate(address).1 + chunk % per_row * 4 + word;
                for lane in tensor_memory::receivers(copy, address, chunk / per_row) {
                    self.tensor_shadow(rank).mark(lane, column, mark);
                }
            }
        }
    }

    /// The rows of `region` have been shifted in the block of this rank.
    pub(crate) fn follow_shift(&mut self, rank: u32, region: Region) {
        self.tensor_shadow(rank).shift(region);
    }
}
