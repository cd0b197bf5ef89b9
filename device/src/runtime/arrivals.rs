//! Notices threads that arrive at one barrier from different instructions.
//!
//! Each thread writes its instruction's number in a word for its warp and a word for the block.
//! If they do not all write the same, some thread reads back another's.

use super::block::OWNER_BITS;
use super::{machine, violations};
use crate::tables::{ArrivalWords, Board, LANES};

/// The addresses of the warp's word and the block's, in this epoch.
#[inline(always)]
fn words() -> (u64, u64) {
    let owner = machine::owner();
    let (tag, warp) = (owner >> OWNER_BITS, owner % (1 << OWNER_BITS) / LANES);
    let first = size_of::<Board>() as u32 + tag % 2 * (size_of::<ArrivalWords>() as u32 / 2);
    (
        machine::board() + u64::from(first + 4 + warp * 4),
        machine::board() + u64::from(first),
    )
}

#[inline(always)]
fn entry(number: u32) -> u32 {
    (number << OWNER_BITS) | (machine::owner() % (1 << OWNER_BITS))
}

/// Comes just before an aligned barrier. `is_for_all` says that it names no count of threads.
#[unsafe(no_mangle)]
extern "C" fn grace_name_barrier(number: u32, is_for_all: u32) {
    let (of_warp, of_block) = words();
    machine::board_store(of_warp, entry(number));
    if is_for_all != 0 {
        machine::board_store(of_block, entry(number));
    }
}

/// Comes just after it. Each barrier has two records from `first_record`: one for a difference
/// within a warp, then one for a difference between warps.
#[unsafe(no_mangle)]
extern "C" fn grace_compare_barrier(number: u32, is_for_all: u32, first_record: u32) {
    let (of_warp, of_block) = words();
    let (mut other, mut record) = (machine::board_load(of_warp), first_record);
    if other >> OWNER_BITS == number && is_for_all != 0 {
        (other, record) = (machine::board_load(of_block), first_record + 1);
    }
    if other >> OWNER_BITS != number {
        grace_note_arrivals(machine::workspace(), record, entry(number), other);
    }
}

/// Each barrier's record holds the other's entry too. Records are claimed one by one, perhaps by
/// different blocks, so each must be a whole witness.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_note_arrivals(workspace: u64, record: u32, ours: u32, theirs: u32) {
    let note = |entry: u32, other: u32| {
        violations::note(
            workspace,
            record + 2 * (entry >> OWNER_BITS),
            entry % (1 << OWNER_BITS),
            other,
        )
    };
    note(ours, theirs);
    note(theirs, ours);
}

/// Records that the calling thread is not in the mask of its warp barrier.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_note_mask(workspace: u64, record: u32) {
    violations::note(workspace, record, super::block::thread_number(), 0);
}
