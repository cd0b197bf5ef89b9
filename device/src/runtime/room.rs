//! Makes room in a column that has filled up inside an epoch.
//!
//! A long loop often comes back to the same addresses. Dropping those repeats keeps its epoch on the
//! device, where the screen may yet clear it.
//!
//! An epoch that traps or spins never closes, and a race in it is often the cause. So the first block
//! to suspect a long epoch sends its full columns once, whether or not they could be made shorter.

use core::mem::offset_of;

use super::block::{self, Entries, Log, OWNER_BITS, Slot};
use super::coalesced::CoalescedGroup;
use super::{machine, ring, screen};
use crate::tables::flags::{COLLIDED, SPILLED};
use crate::tables::{Entry, Workspace, linked};

/// What [`grace_make_room`] returns once it has sent the column.
pub const SENT: u32 = u32::MAX;

/// Places in the index of a column's heads. A power of two.
const PLACES: u32 = 128;
/// The most heads in the index, so that a search soon meets a free place.
const MAX_HEADS: u32 = 96;
/// A place holds a row plus one in this many bits, below a bit for each byte of the value that has
/// differed from that row's.
const ROW_BITS: u32 = 12;

/// Leaves each lane of `coalesced` at most `limit` entries. Returns how many the caller has, or [`SENT`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn grace_make_room(
    log: u64,
    filled: u32,
    limit: u32,
    owner: u32,
    flags: u32,
    workspace: u64,
    coalesced: u32,
) -> u32 {
    let mut kept = filled;
    if linked::traces() == 0 {
        kept = drop_repeats(Log(log), filled);
        let is_due = flags & SPILLED == 0 && is_witness(Log(log), kept, owner, flags, workspace);
        // A column that stays nearly full would be searched again after a few more entries.
        if !CoalescedGroup(coalesced).any(is_due || kept > limit - limit / 4) {
            return kept;
        }
    }
    ring::grace_send_columns(log, kept, owner, workspace, coalesced, 0);
    SENT
}

/// Whether the calling block is the first to have suspected an epoch that was still open.
#[inline(always)]
fn is_witness(log: Log, rows: u32, owner: u32, flags: u32, workspace: u64) -> bool {
    let (at, own) = (
        workspace + offset_of!(Workspace, witness) as u64,
        block::block_number() + 1,
    );
    let witness = machine::device_load(at);
    if witness != 0 {
        return witness == own;
    }
    // The map is still being marked, so this is only a guess. The epoch is screened again at its end.
    let (map, entries) = (Slot::of(log.0, owner).map(), Entries::new(log, rows, owner));
    (flags & COLLIDED != 0 || screen::reads_conflict(map, entries, owner >> OWNER_BITS, workspace))
        && matches!(machine::device_fill(at, own), held if held == 0 || held == own)
}

/// Drops entries that repeat an earlier one with no warp barrier between them, and returns how many
/// are left. A store stays if one of its bytes differs for the first time, which is all that the
/// host's check of the epoch depends on.
#[inline(always)]
fn drop_repeats(log: Log, filled: u32) -> u32 {
    let mut index = Index::new();
    let (mut kept, mut heads, mut since) = (0, 0, 0);
    for row in 0..filled {
        let entry = log.entry(row);
        if entry.probe() == Entry::WARP_SYNC {
            since = kept + 1;
        } else {
            let (place, held, first) = index.find(log, entry.head);
            if held % (1 << ROW_BITS) > since {
                let varied = held | differing_bytes(first ^ entry.value) << ROW_BITS;
                if varied == held {
                    continue;
                }
                index.set(place, varied);
            } else if kept + 1 < 1 << ROW_BITS && (held != 0 || heads < MAX_HEADS) {
                heads += u32::from(held == 0);
                index.set(place, kept + 1);
            }
        }
        machine::column_store(log.row(kept), entry.head, entry.value);
        kept += 1;
    }
    kept
}

/// A bit for each byte of `difference` that is not zero.
#[inline(always)]
fn differing_bytes(difference: u32) -> u32 {
    let bit = |byte: u32| u32::from(difference >> (8 * byte) & 0xff != 0) << byte;
    bit(0) | bit(1) | bit(2) | bit(3)
}

/// A hash table from heads to the rows that hold them, with two places in each word.
struct Index([u32; PLACES as usize / 2]);

impl Index {
    #[inline(always)]
    fn new() -> Self {
        // A plain 0 would be filled in a byte at a time.
        Self([machine::opaque(0); PLACES as usize / 2])
    }

    #[inline(always)]
    fn get(&self, place: u32) -> u32 {
        self.0[(place % PLACES / 2) as usize] >> (place % 2 * 16) & 0xffff
    }

    #[inline(always)]
    fn set(&mut self, place: u32, held: u32) {
        self.0[(place % PLACES / 2) as usize] ^= (self.get(place) ^ held) << (place % 2 * 16);
    }

    /// The place that `head` has or would get, what that holds, and the value in its row.
    #[inline(always)]
    fn find(&self, log: Log, head: u32) -> (u32, u32, u32) {
        let mut place = head.wrapping_mul(0x9e37_79b9) >> (u32::BITS - PLACES.ilog2());
        loop {
            let held = self.get(place);
            if held == 0 {
                return (place, 0, 0);
            }
            let first = log.entry(held % (1 << ROW_BITS) - 1);
            if first.head == head {
                return (place, held, first.value);
            }
            place += 1;
        }
    }
}
