//! Sends tables to the host, through a ring in its memory.

use core::mem::offset_of;

use super::block::{self, Log, OWNER_BITS, Slot};
use super::coalesced::CoalescedGroup;
use super::machine;
use crate::tables::history::Item;
use crate::tables::{
    Column, Entry, LANES, LOCAL_ROWS_LIMIT, Mailbox, Message, ROW_BYTES, Workspace, flags, linked,
};
use crate::warp;

/// Pauses a thread that waits for the host or for another block, and ends the kernel if the host
/// has given up.
#[inline(always)]
pub fn pause(mailbox: u64, nanoseconds: u32) {
    if machine::host_load(mailbox + offset_of!(Mailbox, abort) as u64) != 0 {
        machine::trap();
    }
    machine::sleep(nanoseconds);
}

/// Waits until the host has finished with every row before this one.
#[inline(always)]
fn await_host(workspace: u64, row: u64) {
    // A read of the host's memory crosses the link, so the device keeps what it last saw there.
    let copy = workspace + offset_of!(Workspace, consumed) as u64;
    if row == 0 || machine::device_acquire(copy) >= row {
        return;
    }
    let mailbox = block::mailbox(workspace);
    loop {
        let consumed = machine::host_acquire(mailbox + offset_of!(Mailbox, consumed) as u64);
        if consumed >= row {
            machine::device_raise(copy, consumed);
            return;
        }
        pause(mailbox, 20_000);
    }
}

/// Waits until the host has checked what has been sent so far.
#[inline(always)]
pub fn await_answers(workspace: u64) {
    let sent = machine::device_load(workspace + offset_of!(Workspace, ticket) as u64);
    await_host(workspace, sent);
}

/// Rows of the ring that a coalesced group holds.
#[derive(Clone, Copy)]
struct Parcel {
    mailbox: u64,
    ticket: u64,
}

impl Parcel {
    /// Takes the next `rows`, and waits until the host has finished with what they held.
    #[inline(always)]
    fn reserve(coalesced: CoalescedGroup, workspace: u64, rows: u32) -> Self {
        let mailbox = block::mailbox(workspace);
        let mut ticket = 0;
        if coalesced.leads() {
            ticket = machine::device_add(
                workspace + offset_of!(Workspace, ticket) as u64,
                rows.into(),
            );
            let needed = (ticket + u64::from(rows)).saturating_sub(linked::ring_rows().into());
            await_host(workspace, needed);
        }
        coalesced.sync();
        Self {
            mailbox,
            ticket: coalesced.broadcast(ticket),
        }
    }

    #[inline(always)]
    fn position(self, row: u32) -> u32 {
        (self.ticket as u32).wrapping_add(row) & (linked::ring_rows() - 1)
    }

    #[inline(always)]
    fn row(self, row: u32) -> u64 {
        self.mailbox + u64::from(linked::ring_offset() + self.position(row) * ROW_BYTES)
    }

    /// Copies a thread's column into the section that starts at row `first`.
    #[inline(always)]
    fn copy(self, first: u32, log: Log, thread: u32, column: Column) {
        let lane = u64::from(thread % LANES * size_of::<Entry>() as u32);
        machine::store_pair(self.row(first) + lane, column.tag, column.state);
        for row in 0..column.rows() {
            machine::store(
                self.row(first + 1 + row) + lane,
                machine::column_load(log.row(row)),
            );
        }
    }

    /// Writes the first row, and lets the host see the message.
    #[inline(always)]
    fn publish(self, coalesced: CoalescedGroup, message: Message) {
        machine::fence_system();
        coalesced.sync();
        if coalesced.leads() {
            let field = |offset: usize| self.row(0) + offset as u64;
            machine::store(field(offset_of!(Message, block)), message.block);
            machine::store(field(offset_of!(Message, signature)), message.signature);
            machine::store_pair(field(offset_of!(Message, rows)), message.rows, message.kind);
            machine::store_pair(
                field(offset_of!(Message, warp)),
                message.warp,
                message.lanes,
            );
            machine::store_pair(field(offset_of!(Message, gone)), message.gone, 0);
            let stamp = linked::stamps_offset() + self.position(0) * size_of::<u64>() as u32;
            machine::host_publish(self.mailbox + u64::from(stamp), self.ticket + 1);
        }
        coalesced.sync();
    }
}

#[inline(always)]
fn message(kind: u32, rows: u32) -> Message {
    let block = block::block_number();
    Message {
        block,
        signature: 0,
        rows,
        kind,
        warp: 0,
        lanes: u32::MAX,
        gone: 0,
        unused: 0,
    }
}

/// Lanes of `warp` that exist.
#[inline(always)]
fn lanes_of(warp: u32) -> u32 {
    (linked::threads() - warp * LANES).min(LANES)
}

/// Rows in one warp's section of a message.
#[inline(always)]
fn section_rows(coalesced: CoalescedGroup, slot: Slot, warp: u32) -> u32 {
    let mut longest = 0;
    coalesced.share(lanes_of(warp), |lane| {
        longest = longest.max(slot.log(warp * LANES + lane).column().rows());
    });
    1 + coalesced.max(longest, linked::table_rows())
}

/// Sends every warp's table. All the block's threads have written their columns and are waiting.
#[inline(always)]
pub fn send_epoch(
    coalesced: CoalescedGroup,
    workspace: u64,
    slot: Slot,
    kind: u32,
    signature: u64,
) {
    let mut rows = 1;
    for warp in 0..block::warps() {
        rows += section_rows(coalesced, slot, warp);
    }
    let parcel = Parcel::reserve(coalesced, workspace, rows);
    let mut first = 1;
    for warp in 0..block::warps() {
        coalesced.share(lanes_of(warp), |lane| {
            let thread = warp * LANES + lane;
            let log = slot.log(thread);
            parcel.copy(first, log, thread, log.column());
        });
        first += section_rows(coalesced, slot, warp);
    }
    parcel.publish(
        coalesced,
        Message {
            signature,
            ..message(kind, rows)
        },
    );
}

/// Tells the host that an epoch's columns have all been sent. One thread calls this.
#[inline(always)]
pub fn send_end(workspace: u64, signature: u64) {
    let alone = CoalescedGroup(1 << warp::lane_id());
    Parcel::reserve(alone, workspace, 1).publish(
        alone,
        Message {
            signature,
            ..message(Message::END, 1)
        },
    );
}

/// Sends the columns in a slot of the lanes in `coalesced`, each as far as its `cursor`.
#[inline(always)]
pub fn grace_spill(cursor: u64, owner: u32, workspace: u64, coalesced: u32, flags: u32) {
    let (log, rows) = (Log::of(cursor).0, Log::filled(cursor));
    grace_send_columns(log, rows, owner, workspace, coalesced, flags);
}

/// Sends the columns of the lanes in `coalesced`, with no barrier.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_send_columns(
    log: u64,
    filled: u32,
    owner: u32,
    workspace: u64,
    coalesced: u32,
    flags: u32,
) {
    let (coalesced, tag) = (CoalescedGroup(coalesced), owner >> OWNER_BITS);
    let (thread, slot) = (block::thread_of(owner), Slot::of(log, owner));
    let warp = thread / LANES;

    // The host holds back what follows a warp barrier until it knows what every lane did there.
    let mut gone = 0;
    let has_exit_records = linked::traces() == 0 && linked::uniform() == 0;
    for lane in 0..lanes_of(warp) * u32::from(has_exit_records) {
        let column = slot.log(warp * LANES + lane).column();
        let is_spent = column.tag != tag || (column.rows() == 0 && !column.has(flags::SPILLED));
        gone |= u32::from(column.has(flags::EXITED) && is_spent) << lane;
    }

    let longest = match linked::uniform() {
        0 => linked::table_rows(),
        _ => LOCAL_ROWS_LIMIT,
    };
    let rows = 2 + coalesced.max(filled, longest);
    let parcel = Parcel::reserve(coalesced, workspace, rows);
    parcel.copy(1, Log(log), thread, Column::new(tag, filled, flags));
    parcel.publish(
        coalesced,
        Message {
            warp,
            lanes: coalesced.0,
            gone,
            ..message(Message::SPILL, rows)
        },
    );
}

/// Sends an item of each lane that has one, which is of some kind but 0. `word` gives its words by index.
#[inline(always)]
fn send_items(
    coalesced: CoalescedGroup,
    workspace: u64,
    item: Item,
    name: u64,
    word: impl Fn(u32) -> u64,
) {
    const START: u32 = (size_of::<Message>() / 8) as u32;
    let own = if item.kind() == 0 {
        0
    } else {
        2 + item.words()
    };
    let (first, words) = coalesced.sums(own);
    let rows = (START + words).div_ceil(LANES);
    let parcel = Parcel::reserve(coalesced, workspace, rows);
    let mut index = 0;
    while index < own {
        let at = START + first + index;
        let value = match index {
            0 => item.0,
            1 => name,
            _ => word(index - 2),
        };
        machine::store(parcel.row(at / LANES) + u64::from(at % LANES * 8), value);
        index = machine::opaque(index + 1);
    }
    let message = Message {
        lanes: words,
        ..message(Message::ITEMS, rows)
    };
    parcel.publish(coalesced, message);
}

/// Sends items whose words are in local memory.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_send_local(
    coalesced: u32,
    workspace: u64,
    item: u64,
    name: u64,
    from: u32,
) {
    let word = |index: u32| machine::local_load_word(from + index * 8);
    send_items(CoalescedGroup(coalesced), workspace, Item(item), name, word);
}

/// Sends items whose words are in columns of a slot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_send_column(coalesced: u32, workspace: u64, item: u64, log: u64) {
    let word = |index: u32| machine::load(Log(log).row(index));
    send_items(CoalescedGroup(coalesced), workspace, Item(item), 0, word);
}
