//! GRace-addr's map: for each cell of shared memory, who last wrote it and in which epoch.
//!
//! ```text
//! 31          11 10       0
//! | epoch's tag |  writer  |    a thread below 1024; from 1024, the atomics of one size
//! ```
//!
//! Writes swap themselves in. If two writers share a cell in an epoch, then some swap takes out
//! another writer, so no collision is lost. Without a collision a cell names its only writer once
//! the epoch has closed, and each read is held against that. A cell is never cleared: what is left
//! in it can only make an epoch suspect.

use super::block::{Entries, OWNER_BITS};
use super::{facts, machine};
use crate::tables::{AccessRun, Entry, FOREIGN, linked};

/// The writer that stands for all atomic updates of `size` bytes, in `owner`'s epoch.
#[inline(always)]
pub fn atomic_owner(owner: u32, size: u32) -> u32 {
    owner >> OWNER_BITS << OWNER_BITS | 1 << (OWNER_BITS - 1) | size
}

/// Below [`FOREIGN`] exactly if `cell` names the same epoch as `owner`, and another writer. So the
/// least of many such numbers tells whether any does.
#[inline(always)]
pub fn distance(cell: u32, owner: u32) -> u32 {
    (cell ^ owner).wrapping_sub(1)
}

#[inline(always)]
fn cell(map: u64, offset: u32) -> u64 {
    map + u64::from(offset >> linked::grain() << 2)
}

/// Marks the cell at `offset` as written, and tells whether that collides with another writer.
#[inline(always)]
pub fn mark(map: u64, offset: u32, owner: u32) -> bool {
    distance(machine::map_swap(cell(map, offset), owner), owner) < FOREIGN
}

/// Calls `visit` with each cell that an entry covers, and with which access of its run that is.
#[inline(always)]
pub fn each_cell(map: u64, entry: Entry, mut visit: impl FnMut(u32, u64)) {
    let run = match entry.probe() {
        probe if probe >= linked::first_atomic() => AccessRun(entry.value),
        probe if probe >= linked::first_word() => AccessRun::new(1, 4, 0),
        probe if probe >= linked::first_half() => AccessRun::new(1, 2, 0),
        Entry::WARP_SYNC => return,
        _ => AccessRun::new(1, 1, 0),
    };
    let (mut member, mut part) = (0, 0);
    while member != run.count() {
        let offset = entry.offset() + member * run.stride() + part;
        visit(member, cell(map, offset));
        part = machine::opaque(part + (1 << linked::grain()));
        if part >= run.size() {
            (member, part) = (member + 1, 0);
        }
    }
}

/// Whether any of a thread's reads meets another's write, and may so add a finding.
#[inline(always)]
pub fn reads_conflict(map: u64, entries: Entries, tag: u32, workspace: u64) -> bool {
    let (owner, mut conflict) = (tag << OWNER_BITS | entries.thread, false);
    entries.each(|entry| {
        if entry.probe() < linked::first_read() {
            return;
        }
        let (run, mut least, mut part) = (AccessRun(entry.value), u32::MAX, 0);
        while part < run.size() {
            let (mut offset, mut remaining) = (entry.offset() + part, run.count());
            while remaining != 0 {
                least = least.min(distance(machine::map_load(cell(map, offset)), owner));
                offset += run.stride();
                remaining = machine::opaque(remaining - 1);
            }
            part += 1 << linked::grain();
        }
        conflict |= least < FOREIGN && !facts::is_exhausted(workspace, entry.probe());
    });
    conflict
}
