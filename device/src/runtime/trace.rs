//! Traces a kernel that synchronises by more than barriers.
//!
//! There are no epochs and no screen. A thread appends a record for each step, and sends its column
//! before anything that another thread can learn of, and after anything by which it learns. The
//! order of the ring then agrees with happens-before, so the host takes messages as they come.

use core::mem::offset_of;

use super::block::{self, Log, Slot, on_board};
use super::coalesced::CoalescedGroup;
use super::{machine, ring, slots};
use crate::tables::{ROW_BYTES, SIGNATURES, Workspace, flags, linked};
use crate::thread;

/// Appends one word of a record.
#[unsafe(no_mangle)]
extern "C" fn grace_trace(word: u64) {
    let cursor = machine::cursor();
    machine::store(cursor, word);
    machine::set_cursor(cursor + u64::from(ROW_BYTES));
}

/// Sends the thread's column.
#[unsafe(no_mangle)]
extern "C" fn grace_flush() {
    let cursor = machine::cursor();
    ring::grace_spill(
        cursor,
        machine::owner(),
        machine::workspace(),
        CoalescedGroup::gather().0,
        0,
    );
    machine::set_cursor(Log::of(cursor).0);
}

/// The lock for one cluster's atomics on `pointer`. A traced kernel has no use for signatures, so
/// their set holds the locks.
#[inline(always)]
fn lock_of(workspace: u64, pointer: u64) -> u64 {
    let along = |index: u32, extent: u32| index.checked_div(extent).unwrap_or(0);
    let cluster = along(thread::block_idx_x(), linked::cluster_x())
        ^ along(thread::block_idx_y(), linked::cluster_y()) << 11
        ^ along(thread::block_idx_z(), linked::cluster_z()) << 22;
    let hash = (pointer ^ u64::from(cluster) << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    workspace + offset_of!(Workspace, seen) as u64 + hash % SIGNATURES as u64 * 8
}

/// Keeps other threads from the atomic at `pointer`, so that its order in the ring is its real one.
///
/// This must be inlined. Lanes return from a call together, and the one that has the lock would
/// wait for those that want it.
#[unsafe(no_mangle)]
extern "C" fn grace_lock(workspace: u64, pointer: u64) {
    let lock = lock_of(workspace, pointer);
    while machine::claim(lock) != 0 {
        ring::pause(block::mailbox(workspace), 500);
    }
}

/// Lets the next thread at the atomic.
#[unsafe(no_mangle)]
extern "C" fn grace_unlock(workspace: u64, pointer: u64) {
    machine::release(lock_of(workspace, pointer));
}

/// Comes just before the thread exits.
#[unsafe(no_mangle)]
extern "C" fn grace_trace_exit() {
    grace_trace_leave(machine::cursor(), machine::owner(), machine::workspace());
}

/// Sends the thread's last column. The last one out frees the slot.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_trace_leave(cursor: u64, owner: u32, workspace: u64) {
    ring::grace_spill(
        cursor,
        owner,
        workspace,
        CoalescedGroup::gather().0,
        flags::EXITED,
    );
    let board = Slot::of(cursor, owner).board();
    machine::fence_block();
    if machine::board_count(on_board!(board, exited)) == linked::threads() - 1 {
        machine::fence_block();
        slots::release(workspace, board);
    }
}
