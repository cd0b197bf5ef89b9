//! Which cells of tensor memory, and which bytes of shared memory, a `tcgen05` instruction uses.
//!
//! The emulator computes by these layouts, and the checker is given the same. An address has its
//! lane in the upper half and its column in the lower.

mod product;

use grace_ir::{AccessShape, Region, TensorAccess, TensorCopy, WarpMulticast};

use crate::tile::Descriptor;
pub use product::{LayoutError, ProductLayout};

/// The lanes that one warp can reach.
pub(crate) const QUARTER: u32 = 32;

/// The lane and the column of an address.
pub(crate) fn locate(address: u32) -> (u32, u32) {
    (address >> 16, address & 0xFFFF)
}

/// `count` lanes from `first`, if there are that many.
fn lanes_from(first: u32, count: u32) -> Option<u128> {
    (first + count <= u128::BITS).then(|| u128::MAX >> (u128::BITS - count) << first)
}

/// How many lanes an access covers, and how many registers each thread has for one repeat.
fn extents(shape: AccessShape) -> (u32, u32) {
    match shape {
        AccessShape::Lanes32Bits32 => (32, 1),
        AccessShape::Lanes16Bits64 | AccessShape::Lanes16Bits32Twice => (16, 1),
        AccessShape::Lanes16Bits128 => (16, 2),
        AccessShape::Lanes16Bits256 => (16, 4),
    }
}

/// The registers that each thread has for an access.
pub(crate) fn registers(access: TensorAccess) -> u32 {
    extents(access.shape).1 * access.repeats
}

/// The cell that goes with a thread's register, from the access's first lane and column.
#[inline(always)]
pub(crate) fn cell(access: TensorAccess, split: u32, thread: u32, register: u32) -> (u32, u32) {
    let (t, r) = (thread, register);
    let (lane, column, half) = match access.shape {
        AccessShape::Lanes32Bits32 => (t, r, 0),
        AccessShape::Lanes16Bits64 => (t / 4 + t % 2 * 8, t / 2 % 2 + 2 * r, 0),
        AccessShape::Lanes16Bits128 => (t / 4 + r % 2 * 8, t % 4 + r / 2 * 4, 0),
        AccessShape::Lanes16Bits256 => (t / 4 + r / 2 % 2 * 8, t % 4 * 2 + r % 2 + r / 4 * 8, 0),
        AccessShape::Lanes16Bits32Twice => (t % 16, r, t / 16),
    };
    (
        lane,
        (column << u32::from(access.packs)) + half * (split & 0xFFFF),
    )
}

/// The first lane that a warp reaches. The hardware takes its quarter from the warp's number.
pub(crate) fn first_lane(access: TensorAccess, address: u32, warp: u32) -> u32 {
    let (count, _) = extents(access.shape);
    warp % 4 * QUARTER + locate(address).0 % QUARTER / count * count
}

/// The lanes that the address of an access names, if they all exist.
pub fn named_lanes(access: TensorAccess, address: u32) -> Option<u128> {
    lanes_from(locate(address).0, extents(access.shape).0)
}

/// The cells that a warp loads or stores.
pub fn accessed(
    access: TensorAccess,
    address: u32,
    split: u32,
    warp: u32,
) -> impl Iterator<Item = Region> {
    let (count, _) = extents(access.shape);
    let halves = 1 + u32::from(access.shape == AccessShape::Lanes16Bits32Twice);
    let columns = (registers(access) * 32 / count / halves) << u32::from(access.packs);
    (0..halves).map(move |half| Region {
        lanes: lanes_from(first_lane(access, address, warp), count).unwrap_or(0),
        start: locate(address).1 + half * (split & 0xFFFF),
        columns,
    })
}

/// The lanes that get a row of a copy.
pub(crate) fn receivers(copy: TensorCopy, address: u32, row: u32) -> impl Iterator<Item = u32> {
    let (first, step, count) = match copy.multicast {
        Some(WarpMulticast::All) => (row, QUARTER, 4),
        Some(WarpMulticast::Alternate) => (row, 2 * QUARTER, 2),
        Some(WarpMulticast::Neighbours) => (row + row / QUARTER * QUARTER, QUARTER, 2),
        None if copy.rows == 4 => (row * QUARTER + locate(address).0 % QUARTER, 0, 1),
        None => (row, 0, 1),
    };
    (0..count).map(move |index| first + index * step)
}

/// The cells that a copy writes in each of its blocks.
pub fn copied(copy: TensorCopy, address: u32) -> Region {
    let lanes = (0..copy.rows).flat_map(|row| receivers(copy, address, row));
    Region {
        lanes: lanes.fold(0, |lanes, lane| lanes | 1 << lane),
        start: locate(address).1,
        columns: copy.row_bytes / 4,
    }
}

/// The shared addresses of the 16-byte chunks that a copy reads, row after row.
pub fn copied_chunks(copy: TensorCopy, descriptor: u64) -> impl Iterator<Item = u32> {
    Descriptor::of_tcgen05(descriptor).chunks(0..copy.rows, 0..copy.row_bytes, false)
}

/// The cells whose rows a shift moves: 32 bytes of every lane, whichever the address names.
pub fn shifted(address: u32) -> Region {
    Region {
        lanes: u128::MAX,
        start: locate(address).1,
        columns: 8,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_registers_of_an_access_fill_its_regions() {
        use AccessShape::*;
        let shapes = [
            Lanes32Bits32,
            Lanes16Bits64,
            Lanes16Bits128,
            Lanes16Bits256,
            Lanes16Bits32Twice,
        ];
        for (shape, packs) in shapes
            .into_iter()
            .flat_map(|shape| [(shape, false), (shape, true)])
        {
            let access = TensorAccess {
                writes: false,
                shape,
                repeats: 4,
                packs,
                reduces: false,
            };
            let mut moved = Vec::new();
            for (thread, register) in
                (0..32).flat_map(|t| (0..registers(access)).map(move |r| (t, r)))
            {
                let (lane, column) = cell(access, 40, thread, register);
                moved.extend((0..=u32::from(packs)).map(|half| (64 + lane, 3 + column + half)));
            }
            moved.sort_unstable();
            let cells = |region: Region| {
                let lanes = (0..128).filter(move |lane| region.lanes >> lane & 1 == 1);
                lanes.flat_map(move |lane| {
                    (region.start..region.end()).map(move |column| (lane, column))
                })
            };
            let checked =
                BTreeSet::from_iter(accessed(access, 64 << 16 | 3, 40, 6).flat_map(cells));
            assert_eq!(moved, Vec::from_iter(checked), "{access:?}");
        }
    }
}
