//! Epochs of a kernel whose barriers are uniform: all its threads pass the same ones.
//!
//! Such a block needs no slot and no summary. A thread keeps its entries in registers, or in a
//! column in its local memory, and a barrier's own reduction tells all whether the epoch is suspect.
//! The instrumenter writes that barrier, since it knows which probes can have run before it.

use super::block::{self, Entries, Log, OWNER_BITS, Slot, on_board};
use super::coalesced::CoalescedGroup;
use super::group::{ThreadGroup, WholeBlock};
use super::suspect::{Judgement, Suspect};
use super::{facts, machine, ring, room, screen, signature};
use crate::tables::flags::{COLLIDED, FIRST, SPILLED};
use crate::tables::{Entry, FOREIGN};

const ENTRY_BYTES: u32 = size_of::<Entry>() as u32;
/// The block has waited for another's turn with the host.
const WAITED: u32 = 1;

/// How many entries of the column at `log` lie below its top.
#[inline(always)]
fn filled(log: u32) -> u32 {
    (machine::top() - log) / ENTRY_BYTES
}

#[inline(always)]
fn compare(cell: u32, owner: u32) {
    machine::set_nearest(machine::nearest().min(screen::distance(cell, owner)));
}

/// The thread's flags, given its nearest distance over the marks that it has made.
#[inline(always)]
fn flags_given(marked: u32) -> u32 {
    machine::flags() | (u32::from(marked < FOREIGN) * COLLIDED)
}

#[inline(always)]
fn clear_suspicion() {
    machine::set_nearest(u32::MAX);
    machine::set_flags(0);
}

/// Starts the thread's first epoch.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_enter() {
    machine::set_owner(block::first_owner());
    clear_suspicion();
}

/// Starts the epoch after one that may have marked the map.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_next() {
    machine::set_owner(machine::owner().wrapping_add(1 << OWNER_BITS));
}

/// Marks the cell of the map at this address for a store.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_mark_store(cell: u32) {
    let owner = machine::owner();
    compare(machine::cell_swap(cell, owner), owner);
}

/// Marks the cell at this address for an atomic update of `size` bytes.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_mark_atomic(cell: u32, size: u32) {
    let owner = screen::atomic_owner(machine::owner(), size);
    compare(machine::cell_swap(cell, owner), owner);
}

/// Holds a read against the cell at this address, once every thread has made its marks.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_screen(cell: u32) {
    compare(machine::cell_load(cell), machine::owner());
}

/// Holds a read against its cell again, unless every race of its probe is known.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_screen_again(cell: u32, probe: u64) {
    let (held, owner) = (machine::cell_load(cell), machine::owner());
    if !facts::is_exhausted(machine::workspace(), probe as u32) {
        compare(held, owner);
    }
}

/// Screens the reads in the column at `log`, but for those whose races are all known.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_screen_column(log: u32) {
    if grace_column_conflicts(log, filled(log), machine::owner(), machine::workspace()) != 0 {
        machine::set_nearest(0);
    }
}

/// Screens the column at `log`, if it holds only stores and reads of one word, and a cell covers a
/// word. `map` is the map's address. A thread's own store is foreign only if it has collided.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_screen_words(log: u32, map: u32) {
    let (mut at, owner) = (machine::top(), machine::owner());
    while at != log {
        at -= ENTRY_BYTES;
        let head = machine::local_load(at);
        let offset = Entry { head, value: 0 }.offset();
        compare(machine::cell_load(map + offset), owner);
    }
}

/// Appends an entry to the column.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_append(head: u32, value: u32) {
    let top = machine::top();
    machine::local_store(top, head, value);
    machine::set_top(top + ENTRY_BYTES);
}

/// Leaves at most `limit` entries in the column at `log`. `end` is the address after that many.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_reserve(log: u32, limit: u32, end: u32) {
    let coalesced = CoalescedGroup::gather();
    if coalesced.any(machine::top() > end) {
        let (owner, workspace) = (machine::owner(), machine::workspace());
        let mut kept = room::grace_make_room(
            log.into(),
            filled(log),
            limit,
            owner,
            flags_given(machine::nearest()),
            workspace,
            coalesced.0,
        );
        if kept == room::SENT {
            machine::set_flags(SPILLED);
            machine::set_nearest(0);
            kept = 0;
        }
        machine::set_top(log + kept * ENTRY_BYTES);
    }
}

/// Holds back all but the first block to find a race, until the host has told of that one's. Every
/// thread that has not exited calls this in a suspect epoch. Returns 1 if the block has waited, so
/// that the epoch is worth screening again.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_queue() -> u32 {
    let outcome = grace_first_or_wait(machine::workspace());
    machine::set_flags(machine::flags() | (outcome & FIRST));
    outcome & WAITED
}

/// Returns [`WAITED`] in all threads, or [`FIRST`] in one, or else 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_first_or_wait(workspace: u64) -> u32 {
    // If thread 0 has exited, the block takes a turn later, when it has something to send.
    let asks = block::thread_number() == 0 && !facts::has_had_answer(workspace);
    let is_first = asks && facts::take_turn(workspace, 0);
    let waits = asks && !is_first;
    if waits {
        facts::await_turn(workspace, 0);
    }
    u32::from(machine::barrier_any(waits)) * WAITED + u32::from(is_first) * FIRST
}

/// Closes a suspect epoch, all of whose entries are in the column at `log`. `marked` is what the
/// thread's nearest distance was before its reads were screened.
#[unsafe(no_mangle)]
extern "C" fn grace_uniform_suspect(log: u32, marked: u32) {
    let flags = flags_given(marked);
    let (owner, workspace) = (machine::owner(), machine::workspace());
    grace_uniform_close(log, filled(log), owner, flags, workspace);
    clear_suspicion();
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_column_conflicts(log: u32, rows: u32, owner: u32, workspace: u64) -> u32 {
    let own = Entries::new(Log(log.into()), rows, owner);
    screen::reads_conflict(Slot::NONE.map(), own, owner >> OWNER_BITS, workspace).into()
}

/// Sends the epoch to the host unless it can add no finding. Every thread that has not exited calls
/// this, after a barrier. Most such epochs have a signature that has been seen, and end here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_uniform_close(log: u32, rows: u32, owner: u32, flags: u32, workspace: u64) {
    // Nothing else uses the board, so it is set up only now.
    let board = Slot::NONE.board();
    signature::clear(board);
    machine::board_store(on_board!(board, has_closer), 0);
    machine::board_store(on_board!(board, flags), 0);
    let must_send = machine::barrier_any(flags & (SPILLED | FIRST) != 0);
    let group = WholeBlock {
        own: Entries::new(Log(log.into()), rows, owner),
        // Any thread may have exited, so the first to get here leads.
        leads: CoalescedGroup::gather().leads()
            && machine::board_count(on_board!(board, has_closer)) == 0,
    };
    if !must_send {
        signature::sign(board, group.own);
    }
    if flags != 0 {
        machine::board_or(on_board!(board, flags), flags);
    }
    group.sync();

    let (pattern, flags) = (
        signature::total(board),
        machine::board_load(on_board!(board, flags)),
    );
    if must_send || suspect(group, flags, workspace).claim(pattern) {
        grace_uniform_send(
            log,
            rows,
            owner,
            flags,
            group.leads.into(),
            pattern,
            workspace,
        );
    }
}

#[inline(always)]
fn suspect(group: WholeBlock, flags: u32, workspace: u64) -> Suspect<WholeBlock> {
    Suspect {
        group,
        slot: Slot::NONE,
        workspace,
        collided: flags & COLLIDED != 0,
    }
}

/// Goes on with an epoch whose signature is new. `flags` are those of the whole block.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_uniform_send(
    log: u32,
    rows: u32,
    owner: u32,
    flags: u32,
    leads: u32,
    pattern: u64,
    workspace: u64,
) {
    let group = WholeBlock {
        own: Entries::new(Log(log.into()), rows, owner),
        leads: leads != 0,
    };
    let judgement = if flags & FIRST != 0 {
        Judgement::first(group.leads)
    } else if flags & SPILLED != 0 {
        Judgement::MUST_SEND
    } else {
        suspect(group, flags, workspace).judge(pattern)
    };
    judgement.carry_out(workspace, |to_settle| {
        let coalesced = CoalescedGroup::gather();
        if coalesced.any(rows != 0) {
            ring::grace_send_columns(log.into(), rows, owner, workspace, coalesced.0, 0);
        }
        group.sync();
        if group.leads {
            ring::send_end(workspace, to_settle);
        }
    });
    group.sync();
}
