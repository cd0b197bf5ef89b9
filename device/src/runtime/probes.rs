//! The hot path of a block that has a slot: what the instrumenter inlines at entry, at accesses, at
//! barriers and at exits.

use core::mem::offset_of;

use super::block::{self, Log, OWNER_BITS, Slot, on_board};
use super::coalesced::CoalescedGroup;
use super::{close, machine, room, screen, slots};
use crate::tables::flags::{COLLIDED, EXITED, FOLLOWED, READ, SPILLED, TROUBLE, WROTE};
use crate::tables::{Column, Entry, ROW_BYTES, Summary, linked};

#[inline(always)]
fn raise(flags: u32) {
    machine::set_flags(machine::flags() | flags);
}

#[inline(always)]
fn append(head: u32, value: u32) {
    let cursor = machine::cursor();
    machine::column_store(cursor, head, value);
    machine::set_cursor(cursor + u64::from(ROW_BYTES));
}

/// Starts the thread's first epoch.
#[unsafe(no_mangle)]
extern "C" fn grace_enter() {
    let thread = block::thread_number();
    let slot = slots::acquire(machine::workspace(), thread);
    machine::set_cursor(slot.log(thread).0);
    machine::set_owner(block::first_owner());
    machine::set_flags(linked::every_epoch() * FOLLOWED);
    machine::set_board(slot.board());
    machine::set_map(slot.map());
}

/// Forgets what the slot's previous block left, in a kernel whose tables can fill. A spill looks
/// at other lanes' columns.
#[unsafe(no_mangle)]
extern "C" fn grace_prepare_spills() {
    Log::of(machine::cursor()).set_column(Column::new(0, 0, 0));
    machine::barrier();
}

/// Makes room for `rows` more entries.
#[unsafe(no_mangle)]
extern "C" fn grace_reserve(rows: u32) {
    let (cursor, coalesced) = (machine::cursor(), CoalescedGroup::gather());
    let (filled, limit) = (Log::filled(cursor), linked::table_rows() - 1 - rows);
    if coalesced.any(filled > limit) {
        let (log, owner, workspace) = (Log::of(cursor), machine::owner(), machine::workspace());
        let flags = machine::flags();
        let mut kept =
            room::grace_make_room(log.0, filled, limit, owner, flags, workspace, coalesced.0);
        if kept == room::SENT {
            raise(SPILLED);
            kept = 0;
        }
        machine::set_cursor(log.row(kept));
    }
}

/// Logs a run of reads.
#[unsafe(no_mangle)]
extern "C" fn grace_log_read(probe: u32, offset: u32, run: u32) {
    append(Entry::head(probe, offset), run);
    raise(READ);
}

/// Logs up to four bytes of a store, or an atomic update with its [`AccessRun`](crate::tables::AccessRun).
#[unsafe(no_mangle)]
extern "C" fn grace_log_write(probe: u32, offset: u32, value: u32) {
    append(Entry::head(probe, offset), value);
    raise(WROTE);
}

/// Marks one cell of the map for a store.
#[unsafe(no_mangle)]
extern "C" fn grace_mark_store(offset: u32) {
    raise(if screen::mark(machine::map(), offset, machine::owner()) {
        COLLIDED
    } else {
        0
    });
}

/// Marks one cell of the map for an atomic update of `size` bytes.
#[unsafe(no_mangle)]
extern "C" fn grace_mark_atomic(offset: u32, size: u32) {
    let owner = screen::atomic_owner(machine::owner(), size);
    raise(if screen::mark(machine::map(), offset, owner) {
        COLLIDED
    } else {
        0
    });
}

/// Logs a warp barrier.
#[unsafe(no_mangle)]
extern "C" fn grace_log_sync(mask: u32) {
    append(Entry::head(Entry::WARP_SYNC, 0), mask);
}

/// Logs which lanes execute the next write together, for the lock-step model.
#[unsafe(no_mangle)]
extern "C" fn grace_log_step() {
    append(Entry::head(Entry::WARP_SYNC, 0), machine::active_lanes());
}

/// Adds the thread's flags to the epoch's summary, and returns the summary's address.
#[inline(always)]
fn report(board: u64, flags: u32, tag: u32) -> u64 {
    let summary = block::summary(board, tag);
    if linked::has_reads() != 0 {
        if flags & WROTE != 0 {
            machine::board_store(summary + offset_of!(Summary, wrote) as u64, tag);
        }
        if flags & READ != 0 {
            machine::board_store(summary + offset_of!(Summary, read) as u64, tag);
        }
    }
    if flags & TROUBLE != 0 {
        machine::board_store(summary + offset_of!(Summary, trouble) as u64, tag);
    }
    summary
}

/// Whether the epoch has both reads and writes, so that its reads must be screened.
#[inline(always)]
fn is_mixed(summary: Summary, tag: u32) -> bool {
    (linked::has_reads() != 0) & (summary.wrote == tag) & (summary.read == tag)
}

/// Comes just before a barrier for the whole block.
#[unsafe(no_mangle)]
extern "C" fn grace_arrive() {
    report(
        machine::board(),
        machine::flags(),
        machine::owner() >> OWNER_BITS,
    );
}

/// Comes just after that barrier: closes the epoch and starts the next.
///
/// Tags wrap. A summary then shows trouble that is long past, which costs one needless close, and
/// that close empties the columns of exited threads before their tags can come round again.
#[unsafe(no_mangle)]
extern "C" fn grace_depart() {
    let (cursor, owner, mut flags) = (machine::cursor(), machine::owner(), machine::flags());
    let tag = owner >> OWNER_BITS;
    let summary = machine::load_summary(block::summary(machine::board(), tag));
    let suspect = (summary.trouble == tag) | (summary.left == tag);
    let workspace = machine::workspace();
    if suspect || (is_mixed(summary, tag) && close::grace_screen(cursor, owner, workspace) != 0) {
        // What an exited thread did stays in every later epoch, and only the host remembers it.
        if summary.left == tag {
            flags |= FOLLOWED;
        }
        close::grace_close(cursor, owner, flags, workspace);
    }
    machine::set_cursor(Log::of(cursor).0);
    machine::set_owner(owner.wrapping_add(1 << OWNER_BITS));
    machine::set_flags(flags & FOLLOWED);
}

/// Comes just before the thread exits at the kernel's end.
#[unsafe(no_mangle)]
extern "C" fn grace_exit() {
    let (cursor, owner, flags) = (machine::cursor(), machine::owner(), machine::flags());
    leave(cursor, owner, flags, machine::workspace(), machine::board());
}

/// Comes just before the thread exits anywhere else.
#[unsafe(no_mangle)]
extern "C" fn grace_exit_early() {
    grace_leave(
        machine::cursor(),
        machine::owner(),
        machine::flags(),
        machine::workspace(),
    );
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_leave(cursor: u64, owner: u32, flags: u32, workspace: u64) {
    leave(
        cursor,
        owner,
        flags,
        workspace,
        Slot::of(cursor, owner).board(),
    );
}

/// Hands in the thread's column. The last one out closes the final epoch and frees the slot.
#[inline(always)]
fn leave(cursor: u64, owner: u32, flags: u32, workspace: u64, board: u64) {
    let (tag, rows) = (owner >> OWNER_BITS, Log::filled(cursor));
    let summary = report(board, flags, tag);
    if flags & (WROTE | READ) != 0 {
        machine::board_store(summary + offset_of!(Summary, left) as u64, tag);
    }
    // Most final epochs only read, and are cleared by their summary, so signing is put off.
    let sees_writes = || machine::board_load(summary + offset_of!(Summary, wrote) as u64) == tag;
    if flags & (TROUBLE | WROTE) != 0 || (flags & READ != 0 && sees_writes()) {
        close::grace_sign(cursor, owner, flags | EXITED);
    } else {
        Log::of(cursor).set_column(Column::new(tag, rows, flags | EXITED));
        if rows != 0 {
            machine::board_store(on_board!(board, unsigned), 1);
        }
    }

    // Exiting orders nothing by itself, and the others may be waiting at a barrier.
    machine::fence_block();
    let is_last = machine::board_count(on_board!(board, exited)) == linked::threads() - 1;
    let coalesced = CoalescedGroup::gather();
    if !coalesced.any(is_last) {
        return;
    }
    machine::fence_block();
    coalesced.sync();
    let summary = machine::load_summary(summary);
    if (summary.trouble == tag) | is_mixed(summary, tag) {
        close::grace_settle(Slot::of(cursor, owner).0, tag, workspace, coalesced.0, 1);
    }
    coalesced.sync();
    if is_last {
        slots::release(workspace, board);
    }
}
