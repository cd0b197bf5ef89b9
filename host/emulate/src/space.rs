//! Where each state space lies among generic addresses.

use crate::memory::slot_address;

/// The address, in the shared space, of the first byte of a block of rank 0. It is not 0 on sm_90 either.
pub const SHARED_BASE: u32 = 0x400;
/// A shared address has the rank of its block in the cluster from this bit up.
pub const RANK_SHIFT: u32 = 24;

/// The shared address of the first byte of the block of this rank.
#[inline(always)]
pub fn shared_base(rank: u32) -> u32 {
    (rank << RANK_SHIFT) + SHARED_BASE
}

/// The address, in the parameter space, of the kernel's first parameter. Addresses below it are
/// those of device functions' parameters, which lie in local memory.
pub const KERNEL_PARAM_BASE: u64 = 1 << 24;
/// The most local memory that one thread can have.
pub const STACK_BYTES: u32 = 512 << 10;

// The allocations that a launch makes for itself, by slot.
pub const PARAM_SLOT: u64 = 1;
pub const CONST_SLOT: u64 = 2;
pub const VARIABLE_SLOT: u64 = 3;
pub const HEAP_SLOT: u64 = 4;
/// What the driver sets aside for cooperative groups: one area for the grid, then one for each seat.
pub const WORKSPACE_SLOT: u64 = 8;

pub const WORKSPACE_BYTES: u64 = 512;
/// The shared address of a block's workspace. A GPU keeps it below [`SHARED_BASE`]. Here `cvta`
/// turns it into a global address, so that it is not taken for an overrun of the kernel's own arrays.
pub const RESERVED_SHARED: u32 = 0x40;

/// The generic address of the workspace of the block in `seat`.
pub fn block_workspace(seat: u32) -> u64 {
    slot_address(WORKSPACE_SLOT) + (u64::from(seat) + 1) * WORKSPACE_BYTES
}

/// The generic address of shared address 0. The window spans 4 GiB.
pub const SHARED_WINDOW: u64 = slot_address(5);
/// The generic address of local address 0. The window spans 4 GiB.
pub const LOCAL_WINDOW: u64 = slot_address(6);
pub const PARAM_WINDOW: u64 = slot_address(PARAM_SLOT);
pub const CONST_WINDOW: u64 = slot_address(CONST_SLOT);

/// The address of a module's first function. No memory lies there.
const FUNCTIONS: u64 = slot_address(7);
/// Keeps the low bits of a function's address clear, as pointers to C++ members need.
const FUNCTION_STRIDE: u64 = 16;

pub fn function_address(index: usize) -> u64 {
    FUNCTIONS + index as u64 * FUNCTION_STRIDE
}

/// Which of its module's functions has this address.
pub fn function_index(address: u64) -> Option<usize> {
    let offset = address.checked_sub(FUNCTIONS)?;
    (offset.is_multiple_of(FUNCTION_STRIDE)).then_some((offset / FUNCTION_STRIDE) as usize)
}

/// The generic address of an address in the parameter space.
pub fn param_to_generic(address: u64) -> u64 {
    match address.checked_sub(KERNEL_PARAM_BASE) {
        Some(offset) => PARAM_WINDOW.wrapping_add(offset),
        None => LOCAL_WINDOW + address,
    }
}

/// The high word that all addresses of a window share.
pub const fn high_word(window: u64) -> u32 {
    (window >> 32) as u32
}
