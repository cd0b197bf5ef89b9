//! Works out which pairs of sites may race in a suspect epoch, and whether the host has them all.
//!
//! Each probe that wrote gets a round. Its writes fill the map, and every access is held against
//! that. Warp barriers are ignored, so this may name a pair that does not race, but misses none.

use super::block::Entries;
use super::group::{self, ThreadGroup};
use super::{facts, machine, screen, signature};
use crate::tables::{AccessRun, Entry, Fact, LANES, Pair, linked};

/// Who wrote a cell in one round. 0 is nobody.
///
/// ```text
/// 31         25   24   23      12 11      0
/// | atomic size | more |  second  |  first |
/// ```
///
/// `first` and `second` are the first two warps to write it, and `more` says that a third did. Each
/// is a thread's number, with [`Writers::WROTE`] and perhaps [`Writers::SEVERAL`].
#[derive(Clone, Copy, PartialEq)]
struct Writers(u32);

impl Writers {
    const WROTE: u32 = 1 << 10;
    /// Another lane of that thread's warp wrote too.
    const SEVERAL: u32 = 1 << 11;
    const WARP_BITS: u32 = 12;
    const MORE: u32 = 1 << 24;
    const SIZE_SHIFT: u32 = 25;

    /// The bits in which the first or the second warp's record differs from that of `thread` alone.
    /// They are a lane's bits and [`Writers::SEVERAL`] at most, if it is that thread's warp.
    #[inline(always)]
    fn compare(self, which: u32, thread: u32) -> (bool, u32) {
        let record = (self.0 >> (which * Self::WARP_BITS)) % (1 << Self::WARP_BITS);
        let difference = record ^ (Self::WROTE | thread);
        (difference & !Self::SEVERAL < LANES, difference)
    }

    #[inline(always)]
    fn has(self, which: u32) -> bool {
        self.0 & Self::WROTE << (which * Self::WARP_BITS) != 0
    }

    /// The same, after `thread` has written too.
    #[inline(always)]
    fn with(self, thread: u32) -> Self {
        for which in 0..2 {
            let shift = which * Self::WARP_BITS;
            let (is_own_warp, difference) = self.compare(which, thread);
            if !self.has(which) {
                return Self(self.0 | (Self::WROTE | thread) << shift);
            }
            if is_own_warp {
                return Self(self.0 | (u32::from(difference != 0) * Self::SEVERAL) << shift);
            }
        }
        Self(self.0 | Self::MORE)
    }

    /// Whether another lane of `thread`'s warp may have written, and whether another warp did.
    #[inline(always)]
    fn other_writers(self, thread: u32) -> (bool, bool) {
        let [(is_first, first), (is_second, second)] = [0, 1].map(|n| self.compare(n, thread));
        let in_warp = match (is_first, is_second) {
            (true, _) => first != 0,
            (_, true) => second != 0,
            _ => self.0 & Self::MORE != 0,
        };
        (in_warp, self.has(1) || (self.has(0) && !is_first))
    }
}

/// The size of an atomic update, or 0 for any other entry.
#[inline(always)]
fn atomic_size(entry: Entry) -> u32 {
    let is_atomic = (linked::first_atomic()..linked::first_read()).contains(&entry.probe());
    u32::from(is_atomic) * AccessRun(entry.value).size()
}

/// Whether the epoch may hold a race that the device has not learnt of. It overwrites the map.
#[inline(always)]
pub fn any_unknown(group: impl ThreadGroup, map: u64, workspace: u64) -> bool {
    // Probes that write have the numbers from 1 up to this. Rounds go from the highest down.
    let start = linked::first_read();
    let mut writer = start;
    loop {
        let mut next = 0;
        group.each_column(|entries| {
            entries.each(|entry| {
                if entry.probe() < writer {
                    next = next.max(entry.probe());
                }
                if writer == start || entry.probe() == writer {
                    screen::each_cell(map, entry, |_, cell| machine::map_store(cell, 0));
                }
            });
        });
        writer = group::greatest(next, start.next_power_of_two(), |holds| group.any(holds));
        if writer == 0 {
            return false;
        }
        group.each_column(|entries| fill(map, entries, writer));
        group.sync();
        let mut is_unknown = false;
        group.each_column(|entries| is_unknown |= meets_unknown(map, entries, writer, workspace));
        if group.any(is_unknown) {
            return true;
        }
    }
}

/// Adds a thread to the cells that it wrote by one probe.
#[inline(always)]
fn fill(map: u64, entries: Entries, writer: u32) {
    entries.each(|entry| {
        if entry.probe() != writer {
            return;
        }
        screen::each_cell(map, entry, |_, cell| {
            let mut old = 0;
            loop {
                let new =
                    Writers(old).with(entries.thread).0 | atomic_size(entry) << Writers::SIZE_SHIFT;
                let held = machine::map_replace(cell, old, new);
                if held == old {
                    break;
                }
                old = held;
            }
        });
    });
}

/// Whether one of a thread's accesses may race with `writer` in a way that is not known.
#[inline(always)]
fn meets_unknown(map: u64, entries: Entries, writer: u32, workspace: u64) -> bool {
    let mut is_unknown = false;
    entries.each(|entry| {
        screen::each_cell(map, entry, |member, cell| {
            let writers = Writers(machine::map_load(cell));
            let (in_warp, between_warps) = writers.other_writers(entries.thread);
            let size = writers.0 >> Writers::SIZE_SHIFT;
            if !(in_warp | between_warps) || (size != 0 && size == atomic_size(entry)) {
                return;
            }
            // If two stores disagree, one of them differs from what the memory holds. Each is held
            // against the other in some round, so that one asks for the error.
            let other = entry.probe();
            let harmful =
                writer.max(other) >= linked::first_atomic() || signature::difference(entry) != 0;
            let pair = Pair {
                writer,
                other,
                member,
            };
            let lacks = |in_warp| !facts::is_known(workspace, Fact::race(pair, in_warp, harmful));
            is_unknown |= (in_warp && lacks(true)) || (between_warps && lacks(false));
        });
    });
    is_unknown
}
