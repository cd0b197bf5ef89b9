//! Tensor memory, and the instructions that move data to and from it.
//!
//! Copies, shifts and products are done as they are issued. Only a commit's arrival may be late.
//! Cells that do not exist read as garbage and are not written, and the checker reports their use.

mod allocate;
mod product;

use grace_ir::{CtaGroup, Region, TENSOR_COLUMNS, TENSOR_LANES, TensorAccess, TensorCopy};

use super::{Context, Halt};
use crate::lanes::{self, Row};
use crate::memory::POISON;
use crate::registers::Slot;
use crate::step::Flow;
use crate::tensor_memory::{self, QUARTER, locate};
use crate::tile::{Tile, widen};
use allocate::Allocator;
pub use allocate::{Hold, Request, Target};
pub use product::{Left, Product};

const COLUMNS: usize = TENSOR_COLUMNS as usize;

/// The tensor memory of a cluster's blocks. It is empty until one is used.
#[derive(Default)]
pub struct TensorMemory {
    /// By rank.
    blocks: Vec<Block>,
    /// Whether a warp that is held may now be able to go on.
    pub has_changed: bool,
    /// Room for a product: B's columns in each block of a pair, and a sparse A.
    tiles: [Tile; 3],
}

#[derive(Default)]
struct Block {
    /// Lane after lane.
    cells: Vec<u32>,
    allocator: Allocator,
}

impl TensorMemory {
    fn block(&mut self, rank: u32) -> &mut Block {
        let count = self.blocks.len().max(rank as usize + 1);
        self.blocks.resize_with(count, Block::default);
        &mut self.blocks[rank as usize]
    }

    fn cells(&mut self, rank: u32) -> Cells<'_> {
        let cells = &mut self.block(rank).cells;
        cells.resize(TENSOR_LANES as usize * COLUMNS, POISON as u32);
        Cells(cells.as_chunks_mut().0)
    }
}

/// One block's cells.
struct Cells<'a>(&'a mut [[u32; COLUMNS]]);

impl Cells<'_> {
    #[inline(always)]
    fn get(&self, lane: u32, column: u32) -> u32 {
        let cell = self.0[lane as usize].get(column as usize);
        cell.copied().unwrap_or(POISON as u32)
    }

    #[inline(always)]
    fn set(&mut self, lane: u32, column: u32, value: u32) {
        if let Some(cell) = self.0[lane as usize].get_mut(column as usize) {
            *cell = value;
        }
    }

    fn read(&self, lane: u32, start: u32, words: &mut [u32]) {
        let there = self.0[lane as usize]
            .get(start as usize..)
            .unwrap_or_default();
        let (inside, outside) = words.split_at_mut(there.len().min(words.len()));
        inside.copy_from_slice(&there[..inside.len()]);
        outside.fill(POISON as u32);
    }

    fn write(&mut self, lane: u32, start: u32, words: &[u32]) {
        let there = self.0[lane as usize]
            .get_mut(start as usize..)
            .unwrap_or_default();
        let count = there.len().min(words.len());
        there[..count].copy_from_slice(&words[..count]);
    }

    /// Gives each lane of `region` the cells of the next in its quarter. The last keeps its own.
    fn shift(&mut self, region: Region) {
        let is_moved = |lane: &u32| region.lanes >> lane & 1 == 1 && lane % QUARTER < QUARTER - 1;
        for lane in (0..TENSOR_LANES).filter(is_moved) {
            for column in region.start..region.end() {
                self.set(lane, column, self.get(lane + 1, column));
            }
        }
    }
}

/// An operand that is an address in tensor memory.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Slot,
    pub offset: u32,
}

impl Address {
    pub fn get(self, cx: &Context, lane: usize) -> u32 {
        cx.regs.row(self.base)[lane].wrapping_add(self.offset)
    }
}

/// The manual gives no meaning to three of a descriptor's eight swizzles.
fn require_swizzle(descriptor: u64) -> Flow {
    match descriptor >> 61 {
        mode @ (3 | 5 | 7) => Err(Box::new(Halt::Unsupported(format!(
            "a matrix descriptor with the swizzle mode {mode}"
        )))),
        _ => Ok(()),
    }
}

impl Context<'_> {
    /// The blocks that an instruction works on.
    fn ranks(&self, lane: usize, group: CtaGroup) -> Flow<std::ops::Range<u32>> {
        let ranks = group.ranks(self.block.rank);
        match ranks.end <= self.launch.program.cluster_size() {
            true => Ok(ranks),
            false => Err(Halt::trap(
                lane,
                "`.cta_group::2` needs a cluster with a peer for each block",
            )),
        }
    }

    /// `tcgen05.cp`
    pub fn copy_to_tensor(
        &mut self,
        lane: usize,
        copy: TensorCopy,
        to: Address,
        descriptor: u64,
    ) -> Flow {
        require_swizzle(descriptor)?;
        let (address, mut words) = (to.get(self, lane), [0_u32; 128 * 8]);
        let per_row = copy.row_bytes as usize / 4;
        let words = &mut words[..copy.rows as usize * per_row];
        for rank in self.ranks(lane, copy.group)? {
            let (chunks, bytes) = (
                tensor_memory::copied_chunks(copy, descriptor),
                bytemuck::cast_slice_mut(words),
            );
            self.read_chunks((lane, rank), chunks, bytes)?;
            if let Some(packing) = copy.source {
                widen(bytes, packing, true);
            }
            self.follow_tensor_copy((lane, rank), copy, address, descriptor);
            let mut cells = self.cluster.tensor.cells(rank);
            for (row, words) in (0..).zip(words.chunks(per_row)) {
                for receiver in tensor_memory::receivers(copy, address, row) {
                    cells.write(receiver, locate(address).1, words);
                }
            }
        }
        Ok(())
    }

    /// `tcgen05.shift`
    pub fn shift_tensor(&mut self, lane: usize, group: CtaGroup, at: Address) -> Flow {
        let region = tensor_memory::shifted(at.get(self, lane));
        for rank in self.ranks(lane, group)? {
            self.cluster.tensor.cells(rank).shift(region);
            self.follow_shift(rank, region);
        }
        Ok(())
    }
}

/// A `tcgen05.ld` or `tcgen05.st`.
pub struct Transfer {
    pub access: TensorAccess,
    pub address: Address,
    pub split: u32,
    pub registers: Vec<Slot>,
}

impl Transfer {
    #[inline(always)]
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let (access, address) = (self.access, self.address.get(cx, lanes::first(lanes)));
        let (first, start) = (
            tensor_memory::first_lane(access, address, cx.warp),
            locate(address).1,
        );
        let mut cells = cx.cluster.tensor.cells(cx.block.rank);
        for (register, &slot) in (0..).zip(&self.registers) {
            let cell = |thread: usize| {
                let (lane, column) =
                    tensor_memory::cell(access, self.split, thread as u32, register);
                (first + lane, start + column)
            };
            if access.writes {
                let row = cx.regs.row(slot);
                for thread in lanes::each(lanes) {
                    let ((lane, column), value) = (cell(thread), row[thread]);
                    if access.packs {
                        cells.set(lane, column + 1, value >> 16);
                    }
                    cells.set(
                        lane,
                        column,
                        if access.packs { value & 0xFFFF } else { value },
                    );
                }
            } else {
                let row = Row::from_fn(|thread| match cell(thread) {
                    (lane, column) if access.packs => {
                        cells.get(lane, column + 1) << 16 | cells.get(lane, column) & 0xFFFF
                    }
                    (lane, column) => cells.get(lane, column),
                });
                cx.regs.write(slot, lanes, &row);
            }
        }
        Ok(())
    }
}
