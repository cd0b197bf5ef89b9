//! Closes an epoch that its summary alone does not clear, in a block that has a slot.

use super::block::{Entries, Log, OWNER_BITS, Slot, on_board};
use super::coalesced::CoalescedGroup;
use super::group::{OneGroup, ThreadGroup};
use super::suspect::{Judgement, Suspect};
use super::{machine, ring, screen, signature};
use crate::tables::{Column, Message, flags};

/// Counts the calling thread's column in the epoch's signature, and records how far it is filled.
#[inline(always)]
fn sign_column(cursor: u64, owner: u32, flags: u32) {
    let (log, rows) = (Log::of(cursor), Log::filled(cursor));
    let board = Slot::of(cursor, owner).board();
    if flags & (flags::SPILLED | flags::FOLLOWED) == 0 {
        signature::sign(board, Entries::new(log, rows, owner));
    }
    if flags & flags::TROUBLE != 0 {
        machine::board_or(on_board!(board, flags), flags);
    }
    log.set_column(Column::new(
        owner >> OWNER_BITS,
        rows,
        flags | flags::SIGNED,
    ));
}

/// What an exiting thread does if the epoch may turn out suspect.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_sign(cursor: u64, owner: u32, flags: u32) {
    sign_column(cursor, owner, flags);
}

/// Holds the block's reads against the map, and returns 1 if any conflicts. Every thread that has
/// not exited calls this after a barrier.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_screen(cursor: u64, owner: u32, workspace: u64) -> u32 {
    let (map, own) = (
        Slot::of(cursor, owner).map(),
        Entries::before(cursor, owner),
    );
    let conflicts = screen::reads_conflict(map, own, owner >> OWNER_BITS, workspace);
    machine::barrier_any(conflicts).into()
}

/// Closes a suspect epoch. Every thread that has not exited calls this after a barrier.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_close(cursor: u64, owner: u32, flags: u32, workspace: u64) {
    let slot = Slot::of(cursor, owner);
    sign_column(cursor, owner, flags);
    machine::board_store(on_board!(slot.board(), has_closer), 0);
    machine::barrier();
    // Any thread may have exited, so the first lanes to get here do the work.
    let coalesced = CoalescedGroup::gather();
    if coalesced.any(machine::board_count(on_board!(slot.board(), has_closer)) == 0) {
        grace_settle(slot.0, owner >> OWNER_BITS, workspace, coalesced.0, 0);
    }
    machine::barrier();
}

/// Sends the epoch to the host unless it can add no finding. One coalesced group calls this, while every
/// other thread waits or has exited. `is_last` says that all have, and no read has been screened.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_settle(slot: u64, tag: u32, workspace: u64, coalesced: u32, is_last: u32) {
    let (slot, coalesced) = (Slot(slot), CoalescedGroup(coalesced));
    let (board, group) = (slot.board(), OneGroup { coalesced, slot });
    let flags = machine::board_load(on_board!(board, flags));
    let must_send = flags & (flags::SPILLED | flags::FOLLOWED) != 0;
    if must_send || machine::board_load(on_board!(board, unsigned)) != 0 {
        account_for_exits(group, tag);
    }

    let (pattern, collided) = (signature::total(board), flags & flags::COLLIDED != 0);
    let suspect = Suspect {
        group,
        slot,
        workspace,
        collided,
    };
    let judgement = if must_send {
        Judgement::MUST_SEND
    } else if suspect.claim(pattern)
        && (collided || is_last == 0 || reads_conflict(group, tag, workspace))
    {
        suspect.judge(pattern)
    } else {
        Judgement::NOTHING_NEW
    };
    let kind = if flags & flags::FOLLOWED != 0 && is_last == 0 {
        Message::FOLLOWED
    } else {
        Message::EPOCH
    };
    judgement.carry_out(workspace, |to_settle| {
        ring::send_epoch(coalesced, workspace, slot, kind, to_settle);
    });
    coalesced.sync();
    if coalesced.leads() {
        signature::clear(board);
        machine::board_store(on_board!(board, flags), 0);
    }
}

/// Signs for the threads that exited in this epoch without doing so, and empties the columns of
/// those that exited in an earlier one.
#[inline(always)]
fn account_for_exits(group: OneGroup, tag: u32) {
    group.each_column(|entries| {
        let column = entries.log.column();
        if column.tag != tag {
            (entries.log).set_column(Column::new(column.tag, 0, flags::EXITED));
        } else if !column.has(flags::SIGNED) {
            signature::sign(group.slot.board(), entries);
        }
    });
    group.sync();
}

#[inline(always)]
fn reads_conflict(group: OneGroup, tag: u32, workspace: u64) -> bool {
    let (map, mut conflict) = (group.slot.map(), false);
    group.each_column(|entries| conflict |= screen::reads_conflict(map, entries, tag, workspace));
    group.any(conflict)
}
