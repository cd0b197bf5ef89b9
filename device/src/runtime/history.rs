//! Keeps a traced thread's records as a history, for a kernel whose order the host can replay.
//!
//! The instrumenter's code appends each record to the open segment, and ends that at each turn of a
//! loop that synchronises. A segment is sent once, by whichever thread of the grid has it first. A
//! segment that follows the same one as it did last time only adds to a count. Values that are stored
//! take no part in this: they go in the thread's column of its slot.

use core::mem::offset_of;

use super::block::{self, Log, Slot};
use super::coalesced::CoalescedGroup;
use super::replay::{self, Claim, on_closing};
use super::{machine, ring};
use crate::tables::history::{
    CLOSING_ROWS, Closing, EMPTY_HASH, Item, LINK_WORDS, Memo, NO_BASE, REMEMBERED, name_of,
};
use crate::tables::{fold, linked};

/// The local address of a field of a [`Memo`], or of an element of one.
macro_rules! in_memo {
    ($memo:expr, $field:ident) => {
        $memo + offset_of!(Memo, $field) as u32
    };
    ($memo:expr, successors[$index:expr]) => {
        in_memo!($memo, successors) + $index * 4
    };
    ($memo:expr, $field:ident[$index:expr]) => {
        in_memo!($memo, $field) + $index * 8
    };
}

/// Starts the history of a thread that has its slot. `memo` is in local memory.
#[unsafe(no_mangle)]
extern "C" fn grace_begin_history(memo: u32) {
    machine::set_memo(memo);
    machine::set_top(memo);
    machine::set_hash(EMPTY_HASH);
    machine::set_base(NO_BASE);
    machine::local_store(in_memo!(memo, current), 0, 0);
    machine::local_store(in_memo!(memo, remembered), 0, 1);
    machine::local_store_word(in_memo!(memo, link), 0);
    machine::local_store_word(in_memo!(memo, names), 0);
    machine::local_store_half(in_memo!(memo, successors), 0);
}

/// Ends the open segment.
#[unsafe(no_mangle)]
extern "C" fn grace_end_segment() {
    end_segment();
}

#[inline(always)]
fn end_segment() {
    let (memo, board) = (machine::memo(), machine::board());
    grace_add_segment(
        memo,
        machine::top(),
        machine::hash(),
        machine::workspace(),
        board,
    );
    machine::set_top(memo);
    machine::set_hash(EMPTY_HASH);
}

/// Ends it if it holds more than `limit` bytes.
#[unsafe(no_mangle)]
extern "C" fn grace_limit_segment(limit: u32) {
    if machine::top() - machine::memo() > limit {
        end_segment();
    }
}

/// Makes room for `rows` more values.
#[unsafe(no_mangle)]
extern "C" fn grace_reserve_values(rows: u32) {
    let cursor = machine::cursor();
    if Log::filled(cursor) > linked::table_rows() - CLOSING_ROWS - rows {
        grace_spill_values(cursor, machine::owner(), machine::workspace());
        machine::set_cursor(Log::of(cursor).0);
    }
}

/// Sends the thread's values so far.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_spill_values(cursor: u64, owner: u32, workspace: u64) {
    let (board, thread) = (Slot::of(cursor, owner).board(), block::thread_of(owner));
    machine::board_or(on_closing!(board, flags), Closing::MUST_SEND);
    let item = Item::new(Item::VALUES, block::rank(), thread, Log::filled(cursor));
    ring::grace_send_column(
        CoalescedGroup::gather().0,
        workspace,
        item.0,
        Log::of(cursor).0,
    );
}

/// Adds the segment that ends at `top` to the history, unless it is empty.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_add_segment(memo: u32, top: u32, hash: u64, workspace: u64, board: u64) {
    let (coalesced, name) = (CoalescedGroup::gather(), name_of(hash));
    let current = machine::local_load(in_memo!(memo, current));
    let count = machine::local_load(in_memo!(memo, predicted)).wrapping_add(1);
    let next = machine::local_load(in_memo!(memo, successors[current]));
    let is_predicted =
        (machine::local_load_word(in_memo!(memo, names[next])) == name) & (count != 0);
    if is_predicted & (top != memo) {
        machine::local_store(in_memo!(memo, current), next, count);
    }
    let is_news = !is_predicted & (top != memo);
    if coalesced.any(is_news) {
        let words = if is_news { (top - memo) / 8 } else { 0 };
        grace_name_segment(coalesced.0, memo, words, name, workspace, board);
    }
}

/// Adds the name of a segment that was not predicted. A lane that has none gives no `words`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_name_segment(
    coalesced: u32,
    memo: u32,
    words: u32,
    name: u64,
    workspace: u64,
    board: u64,
) {
    let (coalesced, mut is_new) = (CoalescedGroup(coalesced), false);
    if words != 0 {
        is_new = remember(memo, name);
        push_count(memo);
        push(memo, name);
    }
    define(
        coalesced,
        workspace,
        board,
        name,
        memo,
        if is_new { words } else { 0 },
    );
    // A link needs room for a count and a name, or for the count at its thread's exit.
    let is_full = machine::local_load(in_memo!(memo, linked)) > LINK_WORDS - 2;
    if coalesced.any(is_full) {
        grace_end_link(coalesced.0, memo, is_full.into(), workspace, board);
    }
}

/// Makes `name` the current segment, and the successor of the last. Tells whether it is new to the thread.
#[inline(always)]
fn remember(memo: u32, name: u64) -> bool {
    let (remembered, mut index) = (machine::local_load(in_memo!(memo, remembered)), 0);
    while index < remembered && machine::local_load_word(in_memo!(memo, names[index])) != name {
        index = machine::opaque(index + 1);
    }
    let is_new = index == remembered;
    index %= REMEMBERED;
    let current = machine::local_load(in_memo!(memo, current));
    machine::local_store_half(in_memo!(memo, successors[current]), index);
    machine::local_store_half(in_memo!(memo, current), index);
    if is_new {
        machine::local_store_word(in_memo!(memo, names[index]), name);
        machine::local_store_half(in_memo!(memo, successors[index]), index);
        machine::local_store_half(in_memo!(memo, remembered), index + 1);
    }
    is_new
}

#[inline(always)]
fn push(memo: u32, word: u64) {
    let linked = machine::local_load(in_memo!(memo, linked));
    machine::local_store_word(in_memo!(memo, link[linked]), word);
    machine::local_store_half(in_memo!(memo, linked), linked + 1);
}

#[inline(always)]
fn push_count(memo: u32) {
    let count = machine::local_load(in_memo!(memo, predicted));
    if count != 0 {
        push(memo, count.into());
        machine::local_store_half(in_memo!(memo, predicted), 0);
    }
}

/// Sends the `words` at the local address `from`, unless there are none or another thread has claimed their name.
#[inline(always)]
fn define(coalesced: CoalescedGroup, workspace: u64, board: u64, name: u64, from: u32, words: u32) {
    let mut kind = 0;
    if words != 0 {
        kind = match replay::claim(workspace, name) {
            Claim::Known(_) => 0,
            Claim::New(_) => Item::SHARED,
            Claim::NoRoom => {
                machine::board_or(on_closing!(board, flags), Closing::MUST_SEND);
                Item::PRIVATE
            }
        };
    }
    if coalesced.any(kind != 0) {
        ring::grace_send_local(
            coalesced.0,
            workspace,
            Item::new(kind, 0, 0, words).0,
            name,
            from,
        );
    }
}

/// If `ends` is 1, ends the open link. Its name is then the first word of the next.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_end_link(coalesced: u32, memo: u32, ends: u32, workspace: u64, board: u64) {
    let (words, mut hash, mut index) = (
        ends * machine::local_load(in_memo!(memo, linked)),
        !EMPTY_HASH,
        0,
    );
    while index < words {
        hash = fold(hash, machine::local_load_word(in_memo!(memo, link[index])));
        index = machine::opaque(index + 1);
    }
    let name = name_of(hash);
    define(
        CoalescedGroup(coalesced),
        workspace,
        board,
        name,
        in_memo!(memo, link),
        words,
    );
    if ends != 0 {
        machine::local_store_word(in_memo!(memo, link), name);
        machine::local_store_half(in_memo!(memo, linked), 1);
    }
}

/// Comes just before the thread exits.
#[unsafe(no_mangle)]
extern "C" fn grace_end_history() {
    let (memo, top, hash) = (machine::memo(), machine::top(), machine::hash());
    let (cursor, owner) = (machine::cursor(), machine::owner());
    grace_hand_in_history(
        memo,
        top,
        hash,
        machine::base(),
        cursor,
        owner,
        machine::workspace(),
    );
}

/// Leaves the history's name in the thread's column. The last one out ends the block.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_hand_in_history(
    memo: u32,
    top: u32,
    hash: u64,
    base: u32,
    cursor: u64,
    owner: u32,
    workspace: u64,
) {
    let (coalesced, board) = (CoalescedGroup::gather(), Slot::of(cursor, owner).board());
    grace_add_segment(memo, top, hash, workspace, board);
    push_count(memo);
    grace_end_link(coalesced.0, memo, 1, workspace, board);
    let name = machine::local_load_word(in_memo!(memo, link));

    let (log, thread, mut values) = (
        Log::of(cursor),
        block::thread_of(owner),
        Log::filled(cursor),
    );
    // Values that are sure to be wanted are sent now, so that the last thread need not send them all.
    let sends =
        values != 0 && machine::board_load(on_closing!(board, flags)) & Closing::MUST_SEND != 0;
    if coalesced.any(sends) {
        let item = Item::new(
            u32::from(sends) * Item::VALUES,
            block::rank(),
            thread,
            values,
        );
        ring::grace_send_column(coalesced.0, workspace, item.0, log.0);
    }
    if sends {
        values = 0;
    } else if values != 0 {
        machine::board_or(on_closing!(board, flags), Closing::HAS_VALUES);
    }
    let closing = linked::table_rows() - CLOSING_ROWS;
    machine::store(log.row(closing), name);
    machine::store_pair(log.row(closing + 1), base, values);
    let own = u64::from(block::rank() << 16 | thread) << 32 | u64::from(base);
    machine::device_add(on_closing!(board, signature), fold(name, own));

    machine::fence_block();
    let exited = machine::board_count(block::on_board!(board, exited));
    if coalesced.any(exited == linked::threads() - 1) {
        machine::fence_block();
        coalesced.sync();
        replay::grace_end_block(coalesced.0, memo, workspace, board);
    }
}
