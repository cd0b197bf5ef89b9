//! What loads, stores and atomics have in common: finding memory, and checking addresses.
//!
//! The lanes of an access are split by the high word of their address, which names a region. Within
//! a region, 32-bit offsets are checked for the whole warp at once, and only then used.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use grace_ptx::Space;

use super::{Context, Halt};
use crate::lanes::{self, Row, low_bits, mask_where};
use crate::memory::Segment;
use crate::objects::FIRST_TAGGED;
use crate::registers::{Slot, Value};
use crate::space::{LOCAL_WINDOW, SHARED_WINDOW, high_word, shared_base};
use crate::step::Flow;
use crate::{FaultKind, SharedAccess};

/// The most words that one lane moves in one access.
pub const MAX_WORDS: usize = 8;

/// The memory operand of an instruction, and how it is used.
#[derive(Clone, Copy)]
pub struct Access {
    pub target: Target,
    pub base: Value,
    pub offset: u64,
    /// Bytes for each lane: a power of two.
    pub size: u32,
    /// The observer's number for this instruction.
    pub site: Option<u32>,
    /// If it is generic and has no site, its index among the program's `generic_accesses`.
    pub unwatched: Option<u32>,
    /// Its instruction's index among the program's `memory_instructions`.
    pub instruction: Option<u32>,
    /// Whether it is volatile or atomic.
    pub is_strong: bool,
    /// Whether it is volatile or atomic, and so may be waiting for another thread or signalling one.
    pub synchronizes: bool,
    /// Whether it releases.
    pub releases: bool,
    /// Whether it releases at `.sys` scope.
    pub releases_to_host: bool,
}

/// The kind of address that an access has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Generic,
    Global,
    /// The block's own shared memory.
    Shared,
    /// That of any block of the cluster.
    Cluster,
    Local,
}

#[derive(Clone, Copy)]
pub enum Region<'a> {
    /// That of the block of this rank.
    Shared(u32),
    Local,
    Buffer(Segment<'a>),
}

/// The lanes of an access that fall in one region.
pub struct Part<'a> {
    pub region: Region<'a>,
    pub lanes: u32,
    pub offsets: Row,
}

impl Access {
    /// An access that is neither watched nor ordered.
    pub fn plain(target: Target, base: Value, offset: u64, size: u32) -> Self {
        Self {
            target,
            base,
            offset,
            size,
            site: None,
            unwatched: None,
            instruction: None,
            is_strong: false,
            synchronizes: false,
            releases: false,
            releases_to_host: false,
        }
    }

    /// The same access, in a form from which the compiler can tell what it is.
    #[inline(always)]
    pub(super) fn known_as(self, target: Target, size: u32) -> Self {
        Self {
            target,
            size,
            ..self
        }
    }

    /// The first of `lanes`, and those of the others that address the same region.
    #[inline(always)]
    pub fn part<'a>(&self, cx: &Context<'a>, lanes: u32) -> Part<'a> {
        let low = cx.regs.row(self.base.low);
        let (region, lanes) = match self.target {
            Target::Shared => (Region::Shared(cx.block.rank), lanes),
            Target::Cluster => of_first_rank(cx, low, self.offset as u32, lanes),
            Target::Local => (Region::Local, lanes),
            Target::Generic | Target::Global => {
                let high = cx.regs.row(self.base.high);
                let high = Row::from_fn(|lane| {
                    let carry = low[lane] > !(self.offset as u32);
                    (high[lane].wrapping_add(high_word(self.offset))).wrapping_add(carry.into())
                });
                let (high, lanes) = high.first_group(lanes);
                match self.region(cx, high) {
                    Region::Shared(_) if cx.launch.program.cluster_size() > 1 => {
                        of_first_rank(cx, low, self.offset as u32, lanes)
                    }
                    region => (region, lanes),
                }
            }
        };
        let offset = match region {
            Region::Shared(rank) => (self.offset as u32).wrapping_sub(shared_base(rank)),
            _ => self.offset as u32,
        };
        let mut offsets = Row::from_fn(|lane| low[lane].wrapping_add(offset));
        if matches!(region, Region::Local) && offsets.any_outside(FIRST_TAGGED, 0) {
            cx.remove_tags(&mut offsets, lanes, self.size);
        }
        Part {
            region,
            lanes,
            offsets,
        }
    }

    #[inline(always)]
    fn region<'a>(&self, cx: &Context<'a>, high: u32) -> Region<'a> {
        match self.target {
            Target::Generic if high == high_word(SHARED_WINDOW) => {
                self.note_shared(cx);
                Region::Shared(cx.block.rank)
            }
            Target::Generic if high == high_word(LOCAL_WINDOW) => Region::Local,
            _ => Region::Buffer(cx.launch.segment(high)),
        }
    }

    /// Notes that the address has turned out to be a shared one.
    #[inline(always)]
    pub(super) fn note_shared(&self, cx: &Context<'_>) {
        // All workers share the flag, so it is written only once.
        if let Some(index) = self.unwatched
            && let flag = &cx.launch.reached_shared[index as usize]
            && !flag.load(Relaxed)
        {
            flag.store(true, Relaxed);
        }
    }

    /// Asks the observer which lanes of `part` may go ahead.
    #[inline(always)]
    pub(super) fn observe(&self, cx: &mut Context<'_>, part: &Part, words: &[[u32; 32]]) -> u32 {
        let (Region::Shared(rank), Some(site)) = (part.region, self.site) else {
            return part.lanes;
        };
        let remote;
        let offsets = if rank == cx.block.rank {
            &part.offsets
        } else {
            let distance = shared_base(rank).wrapping_sub(shared_base(cx.block.rank));
            remote = Row::from_fn(|lane| part.offsets[lane].wrapping_add(distance));
            &remote
        };
        let access = SharedAccess {
            site,
            warp: cx.warp_in_cluster,
            lanes: part.lanes,
            offsets: &offsets.0,
            words,
        };
        cx.observer.access(&access) & part.lanes
    }

    /// Fails unless every one of `lanes` is in bounds and aligned. Their bytes can then be used.
    #[inline(always)]
    pub(super) fn check(&self, cx: &Context<'_>, part: &Part, lanes: u32, write: bool) -> Flow {
        self.check_bounds(cx, part, lanes, write)?;
        if let Region::Buffer(segment) = part.region {
            if let Some(objects) = segment.objects
                && let Some(lane) =
                    objects.first_outside(segment.start(), &part.offsets, lanes, self.size)
            {
                return Err(self.fault(part.region, lane, part.offsets[lane], 0, write));
            }
            if segment.source.is_some() {
                fetch(segment, &part.offsets, lanes, self.size);
            }
        }
        Ok(())
    }

    /// Where `lane` would access if its base had this value, unless that is out of bounds.
    pub fn part_at<'a>(self, cx: &Context<'a>, lane: usize, base: u64) -> Option<Part<'a>> {
        let address = self.offset.wrapping_add(base);
        let access = Self::plain(self.target, Value::ZERO, address, self.size);
        let part = access.part(cx, 1 << lane);
        let fits = access.check_bounds(cx, &part, 1 << lane, false).is_ok();
        fits.then_some(part)
    }

    #[inline(always)]
    fn check_bounds(&self, cx: &Context<'_>, part: &Part, lanes: u32, write: bool) -> Flow {
        let bytes = match part.region {
            Region::Shared(_) => cx.launch.program.shared_bytes.into(),
            Region::Local => cx.stack.local.len() as u64 * 4,
            Region::Buffer(segment) if write && segment.space != Space::Global => 0,
            Region::Buffer(segment) => segment.len,
        };
        let end = (bytes + 1).saturating_sub(self.size.into());
        let end = u32::try_from(end).unwrap_or(u32::MAX);
        let (offsets, unaligned) = (&part.offsets, self.size - 1);
        if !offsets.any_outside(end, unaligned) {
            return Ok(());
        }
        let is_bad = |lane| (offsets[lane] >= end) | (offsets[lane] & unaligned != 0);
        match mask_where(is_bad) & lanes {
            0 => Ok(()),
            bad => {
                let lane = lanes::first(bad);
                Err(self.fault(part.region, lane, offsets[lane], end, write))
            }
        }
    }

    #[cold]
    fn fault(self, region: Region, lane: usize, offset: u32, end: u32, write: bool) -> Box<Halt> {
        let (space, address) = match region {
            Region::Shared(_) => (Space::Shared, offset as i32 as u64),
            Region::Local => (Space::Local, offset as i32 as u64),
            Region::Buffer(segment) => (segment.space, segment.locate(offset)),
        };
        let kind = match space {
            Space::Const | Space::Param if write => FaultKind::ReadOnly,
            _ if offset >= end => FaultKind::OutOfBounds,
            _ => FaultKind::Misaligned,
        };
        Box::new(Halt::Fault {
            lane,
            kind,
            space,
            address,
            size: self.size,
            write,
        })
    }

    #[inline(always)]
    pub(super) fn before_read(&self, cx: &mut Context, segment: Segment, at: &Row, lanes: u32) {
        cx.cluster.effects.read_global |= segment.space == Space::Global;
        if segment.mapped {
            cx.cluster.effects.read_host = true;
            land_delayed(cx, segment, at, lanes, self.size);
        }
        if self.synchronizes {
            cx.cluster.effects.polled_host |= segment.mapped;
            cx.cluster.effects.polled_global = true;
            cx.launch.grid.wait_until_oldest(cx.cluster);
        }
    }

    #[inline(always)]
    pub(super) fn release(&self, cx: &mut Context<'_>, lanes: u32) {
        if self.releases_to_host {
            super::system::fence_system(cx, lanes);
        }
        fence(Release);
    }
}

/// The block that the first of `lanes` addresses, and the lanes that address the same.
#[inline(never)]
fn of_first_rank<'a>(cx: &Context, base: &Row, offset: u32, lanes: u32) -> (Region<'a>, u32) {
    let ranks = Row::from_fn(|lane| cx.rank_of(base[lane].wrapping_add(offset)));
    let (rank, lanes) = ranks.first_group(lanes);
    (Region::Shared(rank), lanes)
}

#[inline(never)]
fn fetch(segment: Segment, offsets: &Row, lanes: u32, size: u32) {
    lanes::each(lanes).for_each(|lane| segment.fetch(offsets[lane], size));
}

#[inline(never)]
fn land_delayed(cx: &mut Context, segment: Segment, offsets: &Row, lanes: u32, size: u32) {
    if let Some(delayed) = &mut cx.delayed {
        for lane in lanes::each(lanes) {
            delayed.land_range(cx.launch, segment.locate(offsets[lane]), size);
        }
    }
}

/// Zeroes the results of lanes that the observer held back.
#[cold]
pub(super) fn clear(cx: &mut Context<'_>, slots: &[Slot], lanes: u32) {
    for &slot in slots {
        cx.regs.write(slot, lanes, &Row::ZERO);
    }
}

/// Replaces `size` bytes of `word`, which holds the byte at `offset`.
#[inline(always)]
pub(super) fn insert(word: u32, offset: u32, size: u32, value: u32) -> u32 {
    let shift = offset % 4 * 8;
    let field = (low_bits(size * 8) as u32) << shift;
    word & !field | value << shift & field
}
