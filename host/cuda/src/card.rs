//! The one description of a card: read from a driver, or given by a stand-in.

use std::ffi::{CStr, c_int};

use crate::constants::device_attribute::*;
use crate::{DeviceHandle, Driver, OutArray, Status, fetch};

/// What differs from one card to another. What all have in common is in the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Card {
    /// Its name.
    pub name: &'static str,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// The compute capability, as in `sm_90`.
    pub architecture: u32,
    /// How many multiprocessors it has.
    pub multiprocessors: u32,
    /// The most threads that one holds.
    pub threads_per_multiprocessor: u32,
    /// The most blocks that one holds.
    pub blocks_per_multiprocessor: u32,
    /// The shared memory of one, in bytes.
    pub shared_per_multiprocessor: u32,
    /// The most shared memory that one block can ask for, in bytes.
    pub shared_per_block: u32,
}

/// The cards that `GRACE_CARD` can name.
const NAMED: &[(&str, Card)] = &[("h100", Card::H100), ("b200", Card::B200)];

impl Card {
    /// An H100.
    pub const H100: Self = Self {
        name: "NVIDIA H100",
        memory_bytes: 80 << 30,
        architecture: 90,
        multiprocessors: 132,
        threads_per_multiprocessor: 2048,
        blocks_per_multiprocessor: 32,
        shared_per_multiprocessor: 228 << 10,
        shared_per_block: 227 << 10,
    };

    /// A B200.
    pub const B200: Self = Self {
        name: "NVIDIA B200",
        memory_bytes: 179 << 30,
        architecture: 100,
        multiprocessors: 148,
        ..Self::H100
    };

    /// What a program sees on the emulator. Programs size their grids by the number of
    /// multiprocessors, so a small card is quicker to emulate.
    pub const EMULATED: Self = Self {
        name: "grace-rs emulator",
        memory_bytes: 16 << 30,
        multiprocessors: 16,
        ..Self::H100
    };

    /// What a launch file runs on with `gpu-sim`. A grid of a few blocks has to reuse its tables.
    pub const SIMULATED: Self = Self {
        name: "simulated GPU",
        multiprocessors: 2,
        blocks_per_multiprocessor: 2,
        ..Self::EMULATED
    };

    /// The oldest architecture that is supported: the first whose lanes run independently.
    pub const OLDEST_ARCHITECTURE: u32 = 70;
    /// The most threads in a block.
    pub const MAX_THREADS: u32 = 1024;
    /// The most threads along each axis of a block.
    pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
    /// The most blocks along each axis of a grid.
    pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
    /// The most blocks in a cluster, unless the kernel opts in to more.
    pub const PORTABLE_CLUSTER: u32 = 8;
    /// The most blocks in a cluster of a kernel that opts in.
    pub const MAX_CLUSTER: u32 = 16;
    /// The shared memory that a block can have without asking, and the most that can be static.
    pub const DEFAULT_SHARED: u32 = 48 << 10;
    /// The registers of a multiprocessor.
    pub const REGISTERS: u32 = 1 << 16;

    /// The card whose size the user asks the emulator to have, with `GRACE_CARD`.
    pub fn chosen() -> Option<Self> {
        let chosen = std::env::var_os("GRACE_CARD")?;
        let row = NAMED.iter().find(|(name, _)| chosen == *name);
        row.map(|&(_, card)| card)
    }

    /// This card's name and memory, with the architecture and the limits of `other`.
    pub const fn sized_as(self, other: Self) -> Self {
        Self {
            name: self.name,
            memory_bytes: self.memory_bytes,
            ..other
        }
    }

    /// Whether a block can have these dimensions.
    pub fn takes_block(block: [u32; 3]) -> bool {
        is_within(block, Self::MAX_BLOCK) && block[0] * block[1] * block[2] <= Self::MAX_THREADS
    }

    /// Whether a grid can have these dimensions.
    pub fn takes_grid(grid: [u32; 3]) -> bool {
        is_within(grid, Self::MAX_GRID)
    }

    /// The shared memory that the driver keeps for each block, in bytes.
    pub fn reserved_shared(&self) -> u32 {
        if self.architecture >= 80 { 1 << 10 } else { 0 }
    }

    /// Asks a driver, which must be initialised. The name's few bytes are never freed.
    pub fn read(driver: &Driver, device: DeviceHandle) -> Status<Self> {
        let mut name = [0; 256];
        let room = name.len() as c_int - 1;
        // SAFETY: the name has that much room, and the driver checks the device's number.
        let memory_bytes = unsafe {
            driver.cuDeviceGetName(OutArray::bytes(&mut name), room, device)?;
            fetch(|bytes| driver.cuDeviceTotalMem_v2(bytes, device))?
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let get = |attribute| {
            // SAFETY: the driver checks both numbers.
            let value =
                fetch(|value| unsafe { driver.cuDeviceGetAttribute(value, attribute, device) });
            value.map(c_int::cast_unsigned)
        };
        let mut card = Self {
            name: name.to_string_lossy().into_owned().leak(),
            memory_bytes: memory_bytes as u64,
            architecture: get(COMPUTE_CAPABILITY_MAJOR)? * 10 + get(COMPUTE_CAPABILITY_MINOR)?,
            ..Self::H100
        };
        for (attribute, limit) in card.limits() {
            *limit = get(attribute)?;
        }
        Ok(card)
    }

    /// The fields that are attributes as they stand.
    pub(crate) fn limits(&mut self) -> [(c_int, &mut u32); 5] {
        [
            (MULTIPROCESSOR_COUNT, &mut self.multiprocessors),
            (
                MAX_THREADS_PER_MULTIPROCESSOR,
                &mut self.threads_per_multiprocessor,
            ),
            (
                MAX_BLOCKS_PER_MULTIPROCESSOR,
                &mut self.blocks_per_multiprocessor,
            ),
            (
                MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
                &mut self.shared_per_multiprocessor,
            ),
            (
                MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                &mut self.shared_per_block,
            ),
        ]
    }
}

fn is_within([x, y, z]: [u32; 3], most: [u32; 3]) -> bool {
    x != 0 && y != 0 && z != 0 && x <= most[0] && y <= most[1] && z <= most[2]
}
