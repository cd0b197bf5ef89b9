//! `tcgen05.mma`, a quarter of a block's lanes at a time.

use std::ops::Range;

use grace_ir::TensorProduct;

use super::{Address, Cells, require_swizzle};
use crate::Factor;
use crate::execute::{Context, Halt};
use crate::registers::{Predicate, Slot, Value};
use crate::step::Flow;
use crate::tensor_memory::{LayoutError, ProductLayout, QUARTER, locate};
use crate::tile::{Packed, Scratch, Tile, widen};
use crate::undefined::TensorProductRun;

/// Where A is.
#[derive(Clone, Copy)]
pub enum Left {
    Shared(Value),
    Tensor(Address),
}

/// A `tcgen05.mma`.
pub struct Product {
    pub product: TensorProduct,
    pub d: Address,
    pub a: Left,
    pub b: Value,
    pub metadata: Option<Address>,
    pub descriptor: Slot,
    pub scales: Option<[Address; 2]>,
    /// For each quarter of each block, the lanes that keep their cells.
    pub disabled: Vec<Slot>,
    pub adds: Predicate,
    /// What the old result is multiplied by.
    pub old_scale: f64,
    pub zero_columns: Option<Value>,
}

/// One thread's execution of a [`Product`].
struct Execution<'a> {
    operands: &'a Product,
    layout: ProductLayout,
    thread: usize,
    /// The zero-column mask descriptor.
    mask: u64,
}

/// The part of a product that goes to one quarter of one block's lanes.
#[derive(Clone, Copy)]
struct Quarter {
    rank: u32,
    index: u32,
    /// The row of the block's result that its first lane has.
    row: u32,
}

impl Product {
    pub fn execute(&self, cx: &mut Context, thread: usize) -> Flow {
        let layout = ProductLayout::new(self.product, cx.regs.row(self.descriptor)[thread]);
        let execution = Execution {
            operands: self,
            layout: layout.map_err(|error| match error {
                LayoutError::Invalid(_) => Halt::trap(thread, error.to_string()),
                LayoutError::Unmodelled(_) => Box::new(Halt::Unsupported(error.to_string())),
            })?,
            thread,
            mask: self
                .zero_columns
                .map_or(0, |mask| cx.regs.get(mask, thread)),
        };
        let mut tiles = std::mem::take(&mut cx.cluster.tensor.tiles);
        let result = cx.with_scratch(|cx, scratch| execution.run(cx, scratch, &mut tiles));
        cx.cluster.tensor.tiles = tiles;
        result
    }
}

impl Execution<'_> {
    fn run(
        &self,
        cx: &mut Context,
        scratch: &mut Scratch,
        [even, odd, spare]: &mut [Tile; 3],
    ) -> Flow {
        let (layout, ranks) = (
            &self.layout,
            cx.ranks(self.thread, self.layout.product.group)?,
        );
        let Scratch { packed, a, b, sums } = scratch;
        let lines = layout.lines(Factor::B, layout.column_shift(self.mask));
        for (rank, half) in ranks.clone().zip([&mut *even, &mut *odd]) {
            self.read_shared(
                cx,
                (rank, Factor::B, self.operands.b),
                lines.clone(),
                packed,
                half,
            )?;
        }
        // Only scale factors and the cut into parts make B differ from one quarter to the next.
        let mut gathered = None;
        for (rank, index) in ranks
            .clone()
            .flat_map(|rank| (0..4).map(move |index| (rank, index)))
        {
            let line = index * layout.lanes_per_quarter();
            let (row, part) = (line % layout.rows, line / layout.rows);
            let quarter = Quarter { rank, index, row };
            match self.operands.metadata {
                Some(metadata) => {
                    self.read_left(cx, quarter, packed, spare)?;
                    self.spread(cx, quarter, metadata, spare, a);
                }
                None => self.read_left(cx, quarter, packed, a)?,
            }
            if gathered.replace(part) != Some(part) || self.operands.scales.is_some() {
                self.gather_right(part, [even, odd], b);
            }
            if let Some(addresses) = self.operands.scales {
                self.scale(cx, quarter, addresses, a, b);
            }
            if layout.negates {
                a.values_mut().iter_mut().for_each(|x| *x = -*x);
            }
            self.read_result(cx, quarter, packed, sums);
            sums.add_product(a, b);
            sums.encode(layout.d, layout.saturates, packed);
            let disabled =
                (self.operands.disabled).get(((rank - ranks.start) * 4 + index) as usize);
            let disabled = disabled.map_or(0, |&mask| cx.regs.row(mask)[self.thread]);
            self.write_result(cx, quarter, disabled, packed);
        }
        if let (Left::Tensor(a), true) = (self.operands.a, layout.product.shifts_a) {
            let region = layout.left_factor(a.get(cx, self.thread));
            (ranks.clone()).for_each(|rank| cx.cluster.tensor.cells(rank).shift(region));
        }
        if cx.launch.follows_undefined {
            let Self {
                operands,
                thread,
                mask,
                ..
            } = *self;
            TensorProductRun {
                operands,
                layout,
                thread,
                mask,
            }
            .follow(cx, ranks);
        }
        Ok(())
    }

    /// A quarter's cells, with the first lane and column of the matrix at `address` there.
    fn open<'c>(
        &self,
        cx: &'c mut Context,
        quarter: Quarter,
        address: Address,
    ) -> (Cells<'c>, u32, u32) {
        let address = address.get(cx, self.thread);
        let lane = self.layout.first_lane(address, quarter.index);
        (
            cx.cluster.tensor.cells(quarter.rank),
            lane,
            locate(address).1,
        )
    }

    /// Decodes some rows of A, or some columns of B, as the product takes them.
    fn read_shared(
        &self,
        cx: &Context,
        (rank, factor, descriptor): (u32, Factor, Value),
        lines: Range<u32>,
        packed: &mut Packed,
        tile: &mut Tile,
    ) -> Flow {
        let (elements, depth) = (self.layout.elements(factor), self.layout.depth(factor));
        let count = lines.len() as u32;
        let shape = if elements.is_transposed {
            [depth, count]
        } else {
            [count, depth]
        };
        packed.reshape(elements.scalar.bits(), shape);
        let descriptor = cx.regs.get(descriptor, self.thread);
        require_swizzle(descriptor)?;
        let chunks = self.layout.chunks_of(factor, descriptor, lines);
        cx.read_chunks((self.thread, rank), chunks, packed.bytes_mut())?;
        if let Some(packing) = elements.packing {
            widen(packed.bytes_mut(), packing, true);
        }
        if elements.is_transposed == (factor == Factor::A) {
            packed.transpose();
        }
        tile.decode(elements.scalar, packed);
        Ok(())
    }

    /// The elements that are stored of the quarter's rows of A.
    fn read_left(
        &self,
        cx: &mut Context,
        quarter: Quarter,
        packed: &mut Packed,
        a: &mut Tile,
    ) -> Flow {
        let (rows, scalar) = (self.layout.lanes_per_quarter(), self.layout.a.scalar);
        match self.operands.a {
            Left::Shared(descriptor) => {
                let lines = quarter.row..quarter.row + rows;
                self.read_shared(cx, (quarter.rank, Factor::A, descriptor), lines, packed, a)?;
            }
            Left::Tensor(address) => {
                packed.reshape(scalar.bits(), [rows, self.layout.depth(Factor::A)]);
                let (cells, first, start) = self.open(cx, quarter, address);
                (first..)
                    .zip(
                        packed
                            .words_mut()
                            .chunks_mut(self.layout.row_bytes as usize / 4),
                    )
                    .for_each(|(lane, row)| cells.read(lane, start, row));
                a.decode(scalar, packed);
            }
        }
        Ok(())
    }

    /// Puts each stored element of a sparse A where its metadata says.
    fn spread(
        &self,
        cx: &mut Context,
        quarter: Quarter,
        metadata: Address,
        stored: &Tile,
        a: &mut Tile,
    ) {
        let bits = self.layout.a.scalar.bits();
        let start = self.layout.metadata(metadata.get(cx, self.thread)).start;
        let (cells, first, _) = self.open(cx, quarter, metadata);
        a.spread(stored, bits, |row| {
            let (lane, cell) = (first + row, |lane, column| {
                u64::from(cells.get(lane, column))
            });
            if bits < 16 {
                return cell(lane, start + 1) << 32 | cell(lane, start);
            }
            // Two lanes that are eight apart each have one half of both their rows' indices.
            let half = |other| cell(other, start) >> (lane / 8 % 2 * 16) & 0xFFFF;
            half(lane | 8) << 16 | half(lane & !8)
        });
    }

    /// The columns of B that one part of the result takes, from those of each block.
    fn gather_right(&self, part: u32, halves: [&Tile; 2], b: &mut Tile) {
        let (layout, skipped) = (&self.layout, self.layout.column_shift(self.mask));
        let (lines, own, count) = (
            layout.lines(Factor::B, skipped),
            layout.own_columns(),
            layout.part_columns(),
        );
        b.reshape([layout.depth(Factor::B), count]);
        for (k, row) in b.values_mut().chunks_mut(count as usize).enumerate() {
            let runs = row.chunks_mut(own as usize);
            for (column, run) in (part * count..).step_by(own as usize).zip(runs) {
                let start = k * lines.len() + (column % own + skipped - lines.start) as usize;
                run.copy_from_slice(
                    &halves[(column / own) as usize].values()[start..][..run.len()],
                );
            }
            for (column, value) in (0..).zip(row).take_while(|_| self.mask != 0) {
                if ProductLayout::is_zeroed(self.mask, part, column) {
                    *value = 0.0;
                }
            }
        }
    }

    fn scale(
        &self,
        cx: &mut Context,
        quarter: Quarter,
        addresses: [Address; 2],
        a: &mut Tile,
        b: &mut Tile,
    ) {
        let layout = &self.layout;
        let [of_a, of_b] = addresses.map(|address| locate(address.get(cx, self.thread)).1);
        let cells = cx.cluster.tensor.cells(quarter.rank);
        let scale = |factor: Factor, start: u32, line: u32, block: u32| {
            let (column, byte) = layout.scale_place(factor, block);
            let cell = cells.get(
                quarter.index * QUARTER + line % QUARTER,
                start + column + line / QUARTER,
            );
            layout.scale.value((cell >> (8 * byte) & 0xFF).into())
        };
        a.scale_rows(layout.blocks, |row, block| {
            scale(Factor::A, of_a, quarter.row + row, block)
        });
        b.scale_columns(layout.blocks, |column, block| {
            scale(Factor::B, of_b, column, block)
        });
    }

    /// A cell has one element of the result, a 16-bit one in its low half.
    fn read_result(
        &self,
        cx: &mut Context,
        quarter: Quarter,
        packed: &mut Packed,
        sums: &mut Tile,
    ) {
        let (scalar, columns) = (self.layout.d, self.layout.part_columns());
        let shape = [self.layout.lanes_per_quarter(), columns];
        if cx.regs.test(self.operands.adds) >> self.thread & 1 == 0 {
            sums.reshape(shape);
            return sums.values_mut().fill(0.0);
        }
        let (cells, first, start) = self.open(cx, quarter, self.operands.d);
        packed.reshape(scalar.bits(), shape);
        let rows = packed
            .words_mut()
            .chunks_mut((columns * scalar.bits() / 32) as usize);
        for (lane, row) in (first..).zip(rows) {
            match scalar.bits() {
                32 => cells.read(lane, start, row),
                _ => (start..)
                    .zip(bytemuck::cast_slice_mut::<_, u16>(row))
                    .for_each(|(column, half)| *half = cells.get(lane, column) as u16),
            }
        }
        sums.decode(scalar, packed);
        if self.operands.old_scale != 1.0 {
            sums.values_mut()
                .iter_mut()
                .for_each(|sum| *sum *= self.operands.old_scale);
        }
    }

    fn write_result(&self, cx: &mut Context, quarter: Quarter, disabled: u32, packed: &Packed) {
        let (bits, columns) = (self.layout.d.bits(), self.layout.part_columns());
        let (mut cells, first, start) = self.open(cx, quarter, self.operands.d);
        let rows = (first..).zip(packed.words().chunks((columns * bits / 32) as usize));
        for (lane, row) in rows.filter(|(lane, _)| disabled >> (lane % QUARTER) & 1 == 0) {
            match bits {
                32 => cells.write(lane, start, row),
                _ => (start..)
                    .zip(bytemuck::cast_slice::<_, u16>(row))
                    .for_each(|(column, &half)| cells.set(lane, column, half.into())),
            }
        }
    }
}
