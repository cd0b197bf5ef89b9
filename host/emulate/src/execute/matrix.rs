//! Moves matrices between memory and a warp's registers.

use grace_ir::TileElement;

use super::Context;
use super::access::{Access, Region};
use super::fragment::Fragment;
use super::resolve::{Resolved, Use, advance};
use crate::Effect;
use crate::lanes::{self, Row, low_bits};
use crate::registers::Slot;
use crate::step::Flow;
use crate::tile::Packed;
use crate::tile::widen;

/// A `wmma.load` or `wmma.store`.
pub struct FragmentAccess {
    pub fragment: Fragment,
    pub memory: Access,
    /// Elements from one line of memory to the next.
    pub stride: Slot,
    /// Whether a line of memory is a row of the fragment, not a column.
    pub by_rows: bool,
    pub usage: Use,
}

impl FragmentAccess {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let (fragment, lane) = (&self.fragment, lanes::first(lanes));
        cx.with_scratch(|cx, scratch| {
            let packed = &mut scratch.packed;
            if self.usage == Use::Write {
                fragment.read(&cx.regs, packed);
                if !self.by_rows {
                    packed.transpose();
                }
                return self.move_lines(cx, lane, packed);
            }
            let shape = match self.by_rows {
                true => [fragment.rows, fragment.columns],
                false => [fragment.columns, fragment.rows],
            };
            packed.reshape(fragment.scalar.bits(), shape);
            self.move_lines(cx, lane, packed)?;
            if !self.by_rows {
                packed.transpose();
            }
            fragment.write(&mut cx.regs, lanes, packed);
            Ok(())
        })
    }

    /// Loads or stores each row of `packed`.
    fn move_lines(&self, cx: &mut Context, lane: usize, packed: &mut Packed) -> Flow {
        let (bits, by) = (self.fragment.scalar.bits(), (self.memory.instruction, lane));
        let start = self.memory.pointer(cx, lane);
        let stride = u64::from(cx.regs.row(self.stride)[lane]) * u64::from(bits) / 8;
        let size = packed.shape()[1] * bits / 8;
        for (line, bytes) in (0..).zip(packed.bytes_mut().chunks_mut(size as usize)) {
            let at = advance(start, line * stride);
            let resolved = cx.resolve(lane, at, (size, size.min(16)), self.usage)?;
            if self.usage == Use::Read {
                resolved.read(cx.cluster, cx.launch, bytes);
                cx.show_range(by, Effect::Read, (resolved, size), &[]);
            } else {
                cx.show_range(by, Effect::Write, (resolved, size), bytes);
                resolved.write(cx.cluster, cx.launch, bytes);
            }
        }
        Ok(())
    }
}

/// An `ldmatrix` or `stmatrix`: tiles of eight rows of eight halves, each row addressed by one lane.
pub struct TileAccess {
    pub tiles: Vec<Slot>,
    pub rows: Access,
    pub transposes: bool,
    pub element: TileElement,
    pub usage: Use,
}

impl TileAccess {
    /// Widens narrow elements. Of a transposed matrix of 16 by 16, a register gets four rows of one column.
    fn arrange_loaded_bytes(&self, tiles: &mut [Row; 4]) {
        if let TileElement::Packed(packing) = self.element {
            for tile in &mut *tiles {
                widen(bytemuck::cast_slice_mut(&mut tile.0), packing, false);
            }
        }
        if self.transposes {
            let rows = tiles.map(|tile| bytemuck::cast::<_, [[u8; 16]; 8]>(tile.0));
            *tiles = std::array::from_fn(|index| {
                let (rows, half) = (rows[index / 2 * 2..][..2].as_flattened(), index % 2 * 8);
                let byte = |lane: usize, byte: usize| rows[lane % 4 * 4 + byte][half + lane / 4];
                Row::from_fn(|lane| u32::from_le_bytes([0, 1, 2, 3].map(|n| byte(lane, n))))
            });
        }
    }

    #[inline(always)]
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let mut tiles = [Row::ZERO; 4];
        if self.usage == Use::Write {
            for (tile, &slot) in tiles.iter_mut().zip(&self.tiles) {
                *tile = match self.element {
                    TileElement::Half => self.arranged(cx.regs.row(slot)),
                    TileElement::Byte | TileElement::Packed(_) => stored_bytes(cx.regs.row(slot)),
                };
            }
        }
        let mut left = lanes & low_bits(8 * self.tiles.len() as u32) as u32;
        while left != 0 {
            // The addresses in one block's shared memory are checked all at once.
            let part = self.rows.part(cx, left);
            left &= !part.lanes;
            let start = match part.region {
                Region::Shared(rank) => {
                    (self.rows).check(cx, &part, part.lanes, self.usage == Use::Write)?;
                    Some(cx.launch.program.shared_start(rank) * 4)
                }
                Region::Local | Region::Buffer(_) => None,
            };
            for lane in lanes::each(part.lanes) {
                let resolved = match start {
                    Some(start) => Resolved::Shared(start + part.offsets[lane] as usize),
                    None => self.rows.resolve(cx, lane, self.usage)?,
                };
                let row = bytemuck::cast_slice_mut(&mut tiles[lane / 8].0[lane % 8 * 4..][..4]);
                match self.usage {
                    Use::Read => resolved.read(cx.cluster, cx.launch, row),
                    Use::Write => resolved.write(cx.cluster, cx.launch, row),
                }
            }
        }
        if self.usage == Use::Read {
            if self.element != TileElement::Half {
                self.arrange_loaded_bytes(&mut tiles);
            }
            for (&slot, tile) in self.tiles.iter().zip(&tiles) {
                match self.element {
                    TileElement::Half => cx.regs.write(slot, lanes, &self.arranged(tile)),
                    TileElement::Byte | TileElement::Packed(_) => cx.regs.write(slot, lanes, tile),
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn arranged(&self, tile: &Row) -> Row {
        match self.transposes {
            true => transpose(tile),
            false => *tile,
        }
    }
}

/// The eight rows of bytes that a `stmatrix` makes of a register. Each lane has two rows of two columns.
fn stored_bytes(register: &Row) -> Row {
    let byte = |row: usize, column: usize| {
        register[column % 8 * 4 + row / 2].to_le_bytes()[column / 8 * 2 + row % 2]
    };
    Row::from_fn(|word| u32::from_le_bytes([0, 1, 2, 3].map(|n| byte(word / 4, word % 4 * 4 + n))))
}

/// Transposes a tile of eight by eight halves.
#[inline(always)]
pub fn transpose(tile: &Row) -> Row {
    let half = |row: usize, column: usize| tile[row * 4 + column / 2] >> (column % 2 * 16) & 0xFFFF;
    Row::from_fn(|lane| half(lane % 4 * 2, lane / 4) | half(lane % 4 * 2 + 1, lane / 4) << 16)
}
