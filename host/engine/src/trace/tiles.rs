//! The barriers of cooperative-groups tiles that are wider than a warp.
//!
//! All tiles of one size share a word of shared memory, with a bit for each warp. A warp sets its
//! bit and polls it, and the last of a tile to arrive clears the tile's bits. As a plain flag, that
//! word would order a tile after its siblings, and a slow poller after a neighbour's next arrival,
//! and so hide races in most runs. So each tile gets two flags of its own: arrivals release to the
//! first, the last warp passes that on to the second, and polls acquire only from there.
//!
//! The layout is that of `cooperative_groups/details/memory.h`. The bytes after the barriers carry
//! the values of shuffles, reductions and scans. They are the library's own, and are not checked.

use std::ops::Range;

use grace_ir::{Atomic, Bits, Event, Ordering, Scope};
use grace_ptx::WARP_SIZE;

use super::Execution;
use crate::subject::Subject;

/// A barrier of four bytes for each size of tile, from 2 warps to 32.
const BARRIERS_BYTES: u32 = 20;
/// Where the warps' slots for values start, and the size of each.
const SLOTS: u32 = 32;
const SLOT_BYTES: u32 = 8;
/// The first architecture whose tiles use reserved memory, and not a `block_tile_memory`.
const FIRST_WITH_RESERVED: u32 = 80;
/// Marks the address of a tile's flag. No pointer has these upper bits.
const FLAGS: u64 = 1 << 62;

/// The bytes of each shared variable that may start with tiles' barriers.
pub(super) struct TileVariables(Vec<Range<u32>>);

impl TileVariables {
    pub fn of(subject: &Subject) -> Self {
        let is_old = subject.code.module.architecture() < Some(FIRST_WITH_RESERVED);
        let mut events = subject.method.traced.all.iter().map(|traced| traced.event);
        let has_tiles = events.any(Event::may_open_tile_barrier);
        let symbols = subject.survey.layout.symbols.iter().filter(|symbol| {
            let is_large_enough = symbol.bytes.len() >= (SLOTS + 2 * SLOT_BYTES) as usize;
            has_tiles && (is_old && is_large_enough || &*symbol.name == grace_trim::TILE_MEMORY)
        });
        Self(symbols.map(|symbol| symbol.bytes.clone()).collect())
    }
}

/// The parts of a cluster's shared memory in which tiles have been set up.
#[derive(Clone, Default)]
pub(super) struct TileMemory(Vec<Range<u32>>);

impl TileMemory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How far into such a part `offset` is.
    pub fn locate(&self, offset: u32) -> Option<u32> {
        let part = self.0.iter().find(|part| part.contains(&offset))?;
        Some(offset - part.start)
    }
}

impl Execution<'_, '_> {
    /// Takes an atomic as a step of a tile's barrier, if it is one. Returns whether it is.
    pub(super) fn tile_barrier(&mut self, atomic: &Atomic) -> bool {
        let pointer = self.words[atomic.address];
        let Some(offset) = self.flatten(pointer) else {
            return false;
        };
        let thread = self.thread;
        let warp = thread % self.follower.meaning.clusters.threads_per_rank() / WARP_SIZE;
        let (own_bit, mut cleared) = (1 << warp, None);
        match atomic.bits {
            // As a tile in reserved memory is made, each warp clears its bit. That orders nothing.
            Some(Bits::Keep(kept)) if self.words[kept] as u32 == !own_bit => {
                return self.note_tile_memory(offset);
            }
            Some(Bits::Keep(kept)) => cleared = Some(!(self.words[kept] as u32)),
            // A `block_tile_memory` first shows itself by an arrival.
            Some(Bits::Set(set)) if self.words[set] as u32 == own_bit => {
                self.note_tile_memory(offset);
            }
            Some(Bits::Set(_)) | None => {}
        }
        let barrier = self.follower.tile_memory.locate(offset);
        let Some(barrier) = barrier.filter(|&barrier| barrier < BARRIERS_BYTES) else {
            return false;
        };
        let warps = 2 << (barrier / 4);
        let first = warp / warps * warps;
        let arrived = FLAGS | u64::from(offset) << 8 | u64::from(first) << 1;
        let passed = arrived | 1;
        let (acquire, release) = (Ordering::Acquire, Ordering::Release);
        let cluster = &mut self.follower.cluster;
        match cleared {
            Some(bits) if bits != u32::MAX >> (32 - warps) << first => self.lose_tiles(),
            Some(_) => {
                cluster.atomic_read(thread, arrived, (acquire, Scope::Block));
                cluster.atomic_write(thread, passed, true, (release, Scope::Block));
            }
            None if atomic.writes => {
                if atomic.reads {
                    cluster.atomic_read(thread, arrived, (acquire, Scope::Block));
                }
                cluster.atomic_write(thread, arrived, true, (release, Scope::Block));
            }
            None => {
                cluster.atomic_read(thread, passed, (acquire, Scope::Block));
                self.follower.latest[thread as usize].polled = Some(pointer);
            }
        }
        true
    }

    /// Notes that the word at `offset` is a tile's barrier, if its variable can hold one.
    fn note_tile_memory(&mut self, offset: u32) -> bool {
        let meaning = self.follower.meaning;
        let in_block = offset % meaning.rules.bytes_per_rank();
        let mut variables = meaning.tile_variables.0.iter();
        let Some(variable) = variables.find(|bytes| bytes.contains(&in_block)) else {
            return false;
        };
        let barrier = in_block - variable.start;
        if barrier >= BARRIERS_BYTES {
            self.lose_tiles();
        } else if self.follower.tile_memory.locate(offset).is_none() {
            let used = SLOTS + SLOT_BYTES * meaning.rules.threads().div_ceil(WARP_SIZE);
            let (start, len) = (offset - barrier, used.min(variable.end - variable.start));
            self.follower.tile_memory.0.push(start..start + len);
        }
        true
    }

    fn lose_tiles(&mut self) {
        let cause = "a `block_tile_memory` is not at the start of its shared variable";
        self.follower.give_up(cause, self.evidence);
    }
}
