//! How many blocks a card holds at once, by the rules of the toolkit's `cuda_occupancy.h`.

use grace_ptx::{Shape, WARP_SIZE};

use crate::Card;

/// From sm_70 on, a multiprocessor has four sub-partitions. A warp's registers all lie in one.
const SUB_PARTITIONS: u32 = 4;
const REGISTERS_PER_SUB_PARTITION: u32 = Card::REGISTERS / SUB_PARTITIONS;
/// A warp gets registers in multiples of this.
const REGISTER_GRANULE: u32 = 256;

/// What a compiled kernel takes of a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The registers of each thread. An emulated device allocates none.
    pub registers: Option<u32>,
    /// The static and dynamic shared memory of each block, in bytes.
    pub shared_bytes: u32,
}

impl Card {
    /// The most blocks of this size that one multiprocessor can hold. With 0 they cannot be launched.
    pub fn occupancy(&self, warps: u32, usage: Usage) -> u32 {
        if usage.shared_bytes > self.shared_per_block {
            return 0;
        }
        let by_registers = usage.registers.map_or(u32::MAX, |registers| {
            let per_warp = (registers.clamp(1, 256) * WARP_SIZE).next_multiple_of(REGISTER_GRANULE);
            REGISTERS_PER_SUB_PARTITION / per_warp * SUB_PARTITIONS / warps
        });
        self.residency(warps, usage.shared_bytes).min(by_registers)
    }

    /// The same with registers aside, and never 0. `shared` is what a block asks for: what the
    /// driver keeps for each block is added here.
    pub fn residency(&self, warps: u32, shared: u32) -> u32 {
        let granule = if self.architecture >= 80 { 128 } else { 256 };
        let granules = shared
            .saturating_add(self.reserved_shared())
            .div_ceil(granule);
        let by_shared = self.shared_per_multiprocessor / granule / granules.max(1);
        let by_threads = self.threads_per_multiprocessor / (warps * WARP_SIZE);
        by_threads
            .min(by_shared)
            .min(self.blocks_per_multiprocessor)
            .max(1)
    }

    /// The blocks that a multiprocessor must hold for the whole grid to be resident, if that is no
    /// more than `original`. Such a grid's blocks may wait for each other, so it must still fit.
    pub fn one_wave(&self, shape: &Shape, original: u32) -> Option<u32> {
        let needed = u32::try_from(shape.blocks().div_ceil(self.multiprocessors.into())).ok()?;
        (needed <= original).then_some(needed)
    }

    /// The same for a grid in clusters of `cluster` blocks, of a kernel that uses `original`.
    ///
    /// A cluster must lie within one group of multiprocessors, and no driver tells their sizes.
    /// Whole clusters fill at least half of a group, so twice the room is enough.
    pub fn blocks_to_keep(&self, shape: &Shape, cluster: u32, original: Usage) -> Option<u32> {
        let most = self.occupancy(shape.warps(), original);
        let even = self.one_wave(shape, most)?;
        Some(if cluster > 1 {
            most.min(2 * even)
        } else {
            even
        })
    }

    /// A number of blocks that is no less than the grid's, and the same for grids of about its
    /// size. If the grid may fit the card at once, it needs no more blocks on a multiprocessor.
    pub fn round_up(&self, shape: &Shape, shared: u32) -> u32 {
        let rounded = shape.blocks().min(1 << 30).next_power_of_two() as u32;
        let needed = self.one_wave(shape, self.residency(shape.warps(), shared));
        needed.map_or(rounded, |needed| rounded.min(needed * self.multiprocessors))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rounded_grid_is_one_wave_exactly_when_the_grid_is() {
        let card = Card::H100;
        let shape = |blocks| Shape {
            grid: [blocks, 1, 1],
            block: [192, 1, 1],
            shared_bytes: 0,
        };
        let mut sizes = std::collections::BTreeSet::new();
        for blocks in 1..10_000 {
            let rounded = card.round_up(&shape(blocks), 4096);
            assert!(rounded >= blocks);
            for original in 1..=card.residency(6, 4096) {
                let wave = |blocks| card.one_wave(&shape(blocks), original);
                assert_eq!(wave(rounded), wave(blocks), "{blocks} blocks");
            }
            sizes.insert(rounded);
        }
        assert!(sizes.len() < 30, "{sizes:?}");
    }
}
