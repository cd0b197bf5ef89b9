//! Has the host replay a cluster's histories, unless it has had the same ones from another.
//!
//! Guarantee: a cluster stays on the device only if another had the same signature, and either it
//! has no values or the host has said that no values could add a finding.

use core::mem::offset_of;

use super::block::{self, Slot, on_board};
use super::coalesced::CoalescedGroup;
use super::{machine, ring, slots};
use crate::tables::history::{Answer, Bases, CLOSING_ROWS, Closing, Item, SEGMENT_WORDS};
use crate::tables::{Mailbox, SIGNATURES, Workspace, linked};

/// The address of a field of a board's [`Closing`].
macro_rules! on_closing {
    ($board:expr, $field:ident) => {
        $board + core::mem::offset_of!(crate::tables::history::Closing, $field) as u64
    };
}
pub(super) use on_closing;

/// How many places of the set a name may take.
const PLACES: u32 = 16;

/// What [`claim`] finds, with the name's position in the set.
pub enum Claim {
    New(u32),
    Known(u32),
    NoRoom,
}

/// Adds a name to the set of those that are sent only once. The set never forgets one, since the host
/// must keep what a name stands for while any thread can use it.
#[inline(always)]
pub fn claim(workspace: u64, name: u64) -> Claim {
    let mut tries = 0;
    while tries < PLACES {
        let position = (name as u32).wrapping_add(tries) % SIGNATURES as u32;
        let at = workspace + offset_of!(Workspace, seen) as u64 + u64::from(position) * 8;
        let held = match machine::device_load(at) {
            0 => machine::device_fill(at, name),
            held => held,
        };
        if held == 0 {
            return Claim::New(position);
        } else if held == name {
            return Claim::Known(position);
        }
        tries = machine::opaque(tries + 1);
    }
    Claim::NoRoom
}

/// The blocks of a cluster that have ended, as a list through their boards: one more than the slot of the latest.
#[derive(Clone, Copy)]
struct Ended(u32);

impl Ended {
    /// Calls `visit` with each slot, and whether it is the last.
    #[inline(always)]
    fn each(mut self, workspace: u64, mut visit: impl FnMut(Slot, bool)) {
        while self.0 != 0 {
            let slot = Slot::numbered(workspace, self.0 - 1);
            self.0 = machine::board_load(on_closing!(slot.board(), earlier));
            visit(slot, self.0 == 0);
        }
    }
}

/// Puts a block on its cluster's list, and tells whether that is now complete.
///
/// A traced kernel has no use for known races, so their set holds the lists. A word has its cluster's
/// number plus one, then how many blocks have ended in 8 bits, then the latest in 16.
#[inline(always)]
fn join_cluster(workspace: u64, board: u64, own: Ended) -> bool {
    let cluster = block::cluster_number();
    let at = workspace + offset_of!(Workspace, known) as u64 + cluster % SIGNATURES as u64 * 8;
    let key = (cluster + 1) << 24;
    loop {
        let held = machine::device_load(at);
        if held != 0 && held >> 24 << 24 != key {
            // That cluster is resident, and needs nothing more of this one.
            ring::pause(block::mailbox(workspace), 2_000);
            continue;
        }
        machine::board_store(on_closing!(board, earlier), held as u16 as u32);
        let count = (held >> 16) as u8 as u32 + 1;
        let is_last = count == block::cluster_size();
        let list = if is_last {
            0
        } else {
            key | u64::from(count << 16 | own.0)
        };
        if machine::device_replace(at, held, list) == held {
            return is_last;
        }
    }
}

/// Ends a block all of whose threads have handed in their histories. The last block of a cluster
/// sends what is new, and frees the slots of all.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_end_block(coalesced: u32, memo: u32, workspace: u64, board: u64) {
    let coalesced = CoalescedGroup(coalesced);
    let ended = Ended(machine::board_load(on_board!(board, slot)) + 1);
    let mut is_last = false;
    if coalesced.leads() {
        machine::board_store(on_closing!(board, rank), block::rank());
        is_last = block::cluster_size() == 1 || join_cluster(workspace, board, ended);
    }
    coalesced.sync();
    if !coalesced.any(is_last) {
        return;
    }

    let (mut signature, mut flags) = (0_u64, 0);
    ended.each(workspace, |slot, _| {
        signature =
            signature.wrapping_add(machine::device_load(on_closing!(slot.board(), signature)));
        flags |= machine::board_load(on_closing!(slot.board(), flags));
    });
    // One more than the signature's position, or 0; and above that whether it is new.
    let mut claimed = 0;
    if coalesced.leads() && flags & Closing::MUST_SEND == 0 {
        claimed = match claim(workspace, signature | 1) {
            Claim::New(position) => 1 << 32 | u64::from(position + 1),
            Claim::Known(position) => u64::from(position + 1),
            Claim::NoRoom => 0,
        };
    }
    let claimed = coalesced.broadcast(claimed);
    let (question, has_values) = (claimed as u32, flags & Closing::HAS_VALUES != 0);
    if claimed >> 32 != 0 {
        let kind = if has_values {
            Item::PATTERN
        } else {
            Item::WHOLE
        };
        grace_send_threads(coalesced.0, memo, workspace, ended.0, kind, question);
    }
    let is_wanted = question == 0
        || (has_values && coalesced.leads() && are_values_wanted(workspace, question));
    if coalesced.any(is_wanted) {
        ended.each(workspace, |slot, _| send_values(coalesced, workspace, slot));
        grace_send_threads(coalesced.0, memo, workspace, ended.0, Item::WHOLE, question);
    }
    coalesced.sync();
    if coalesced.leads() {
        ended.each(workspace, |slot, _| slots::release(workspace, slot.board()));
    }
}

/// Waits for the host's answer about the signature at one less than this position.
#[inline(always)]
fn are_values_wanted(workspace: u64, question: u32) -> bool {
    let mailbox = block::mailbox(workspace);
    let at = mailbox + offset_of!(Mailbox, settled) as u64 + u64::from(question - 1) * 8;
    loop {
        match machine::host_load(at) {
            0 => ring::pause(mailbox, 20_000),
            answer => return answer == Answer::SendValues as u64,
        }
    }
}

/// A thread's base, with the number of its values above that.
#[inline(always)]
fn base_and_values(slot: Slot, thread: u32) -> u64 {
    machine::load(
        slot.log(thread)
            .row(linked::table_rows() - CLOSING_ROWS + 1),
    )
}

#[inline(always)]
fn send_values(coalesced: CoalescedGroup, workspace: u64, slot: Slot) {
    let (rank, mut first) = (machine::board_load(on_closing!(slot.board(), rank)), 0);
    while first < linked::threads() {
        let (thread, mut values) = (first + coalesced.rank(), 0);
        if thread < linked::threads() {
            values = (base_and_values(slot, thread) >> 32) as u32;
        }
        if coalesced.any(values != 0) {
            let item = Item::new(u32::from(values != 0) * Item::VALUES, rank, thread, values);
            ring::grace_send_column(coalesced.0, workspace, item.0, slot.log(thread).0);
        }
        first += coalesced.size();
    }
}

/// Sends the name and the base of each thread of the cluster. The last item is of this `kind`, and
/// has `question` for its name. Every lane works them out, and the leader sends them.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_send_threads(
    coalesced: u32,
    memo: u32,
    workspace: u64,
    ended: u32,
    kind: u32,
    question: u32,
) {
    Ended(ended).each(workspace, |slot, is_last| {
        let rank = machine::board_load(on_closing!(slot.board(), rank));
        let (mut thread, mut words) = (0, 0);
        while thread < linked::threads() {
            let (name, bases) = alike_from(slot, thread);
            machine::local_store_word(memo + words * 8, bases.encode());
            machine::local_store_word(memo + words * 8 + 8, name);
            thread += u32::from(bases.count);
            words += 1 + u32::from(bases.back == 0);
            let is_end = thread == linked::threads();
            if is_end || words > SEGMENT_WORDS - 2 {
                let kind = if is_end && is_last {
                    kind
                } else {
                    Item::THREADS
                };
                let item = Item::new(
                    u32::from(CoalescedGroup(coalesced).leads()) * kind,
                    rank,
                    0,
                    words,
                );
                ring::grace_send_local(coalesced, workspace, item.0, question.into(), memo);
                words = 0;
            }
        }
    });
}

/// The name of a thread's history, and as many threads from it on as have that and evenly spaced bases.
#[inline(always)]
fn alike_from(slot: Slot, first: u32) -> (u64, Bases) {
    let name_of = |thread| machine::load(slot.log(thread).row(linked::table_rows() - CLOSING_ROWS));
    let name = name_of(first);
    let mut bases = Bases {
        first: base_and_values(slot, first) as u32,
        step: 0,
        count: 1,
        back: 0,
    };
    let mut back = first.min(Bases::MAX_BACK.into());
    while back != 0 && name_of(first - back) != name {
        back = machine::opaque(back - 1);
    }
    bases.back = back as u16;
    loop {
        let next = machine::opaque(first + u32::from(bases.count));
        if next == linked::threads() || name_of(next) != name {
            return (name, bases);
        }
        let base = base_and_values(slot, next) as u32;
        if bases.count == 1 {
            bases.step = base.wrapping_sub(bases.first) as i16;
        }
        if bases.at(bases.count) != base {
            return (name, bases);
        }
        bases.count += 1;
    }
}
