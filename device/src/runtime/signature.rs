//! Signatures of epochs.
//!
//! A thread's hash covers its number and, in order, each probe, offset and warp barrier's mask. An
//! epoch's signature is the sum of those. Stored values are left out, so that blocks which differ
//! only in their data have one signature.

use core::mem::offset_of;

use super::block::{self, Entries, on_board};
use super::machine;
use super::sets::Set;
use crate::tables::{Entry, Mailbox, Workspace, fold, linked};

#[inline(always)]
fn add(board: u64, hash: u64) {
    machine::board_add(on_board!(board, signature), hash as u32);
    machine::board_add(on_board!(board, signature) + 4, (hash >> 32) as u32);
}

/// Makes the board's signature that of an empty epoch.
#[inline(always)]
pub fn clear(board: u64) {
    machine::board_store(on_board!(board, signature), 0);
    machine::board_store(on_board!(board, signature) + 4, 0);
}

/// The signature so far. It is never 0, which marks an empty place in a set.
#[inline(always)]
pub fn total(board: u64) -> u64 {
    let low = machine::board_load(on_board!(board, signature));
    let high = machine::board_load(on_board!(board, signature) + 4);
    (u64::from(high) << 32 | u64::from(low)).max(1)
}

/// Adds a thread's entries to the board's signature.
#[inline(always)]
pub fn sign(board: u64, entries: Entries) {
    if entries.rows == 0 {
        return;
    }
    let mut hash = fold(1, entries.thread.into());
    entries.each(|entry| {
        let mask = if entry.probe() == Entry::WARP_SYNC {
            entry.value
        } else {
            0
        };
        hash = fold(hash, u64::from(mask) << 32 | u64::from(entry.head));
    });
    add(board, hash);
}

/// The bits in which a plain store's value differs from what shared memory now holds.
#[inline(always)]
pub fn difference(store: Entry) -> u32 {
    let at = machine::shared_base() + u64::from(store.offset());
    let held = match store.probe() {
        probe if probe >= linked::first_word() => machine::shared_load(at),
        probe if probe >= linked::first_half() => machine::shared_load_u16(at),
        _ => machine::shared_load_u8(at),
    };
    held ^ store.value
}

/// Adds how each of a thread's stores differs from what shared memory now holds.
///
/// Two stores to a byte agree exactly if they differ from it alike, so this tells apart epochs
/// whose verdicts differ. Stores that all agree add the same, whatever their value.
#[inline(always)]
pub fn sign_values(board: u64, entries: Entries) {
    let mut hash = fold(2, entries.thread.into());
    entries.each(|entry| {
        if entry.probe() != Entry::WARP_SYNC && entry.probe() < linked::first_atomic() {
            hash = fold(hash, difference(entry).into());
        }
    });
    add(board, hash);
}

#[inline(always)]
fn seen(workspace: u64) -> Set {
    Set(workspace + offset_of!(Workspace, seen) as u64)
}

/// Whether an epoch with this signature can add no finding.
#[inline(always)]
pub fn is_seen(workspace: u64, signature: u64) -> bool {
    seen(workspace).has(signature, machine::device_load)
}

/// Whether the host says that no stored values can add a finding to such an epoch.
#[inline(always)]
pub fn is_settled(workspace: u64, signature: u64) -> bool {
    Set(block::mailbox(workspace) + offset_of!(Mailbox, settled) as u64)
        .has(signature, machine::host_load)
}

/// Adds a signature to the seen ones, and tells whether it is new. The block that is told so must
/// see to the epoch: if it never does, the kernel has not finished, and no verdict is clean.
#[inline(always)]
pub fn claim(workspace: u64, signature: u64) -> bool {
    seen(workspace).claim(signature)
}
