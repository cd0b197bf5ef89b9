//! Shows the observer global memory and the order between threads, if it asks for them.

use std::sync::{MutexGuard, PoisonError};

use grace_ptx::Space;

use super::Context;
use super::access::{Access, MAX_WORDS, Part, Region};
use super::resolve::Resolved;
use crate::lanes::Row;
use crate::memory::{SLOT_BITS, Segment};
use crate::registers::Slot;
use crate::space::{WORKSPACE_SLOT, high_word};
use crate::{Effect, GlobalAccess, GlobalRange, Order, Shown};

/// Whether it is a kernel's own global memory, and not the driver's.
fn is_shown(segment: Segment) -> bool {
    segment.space == Space::Global && segment.address >> SLOT_BITS != WORKSPACE_SLOT
}

impl Access {
    /// Keeps other blocks from their flags, until what this does to `part` has been shown.
    #[inline(always)]
    pub(super) fn lock_flags<'a>(&self, cx: &Context<'a>) -> Option<MutexGuard<'a, ()>> {
        let launch = cx.launch;
        (self.is_strong && launch.shown == Shown::Flags && launch.workers > 1)
            .then(|| launch.flags.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Shows the access of `lanes` to `segment`. A store takes its words from `slots`.
    #[inline(always)]
    pub(super) fn show(
        &self,
        cx: &mut Context,
        effect: Effect,
        (segment, offsets, lanes): (Segment, &[u32; 32], u32),
        slots: &[Slot],
    ) {
        if cx.launch.shown >= Shown::Accesses
            && let Some(site) = self.instruction
        {
            show_lanes(
                cx,
                (site, effect, self.size),
                (segment, offsets, lanes),
                slots,
            );
        }
    }

    /// Shows that `lanes` have used `part` as flags, if the instruction is volatile or atomic.
    #[inline(always)]
    pub(super) fn show_flags(&self, cx: &mut Context, part: &Part, lanes: u32, written: u32) {
        if self.is_strong
            && cx.launch.shown == Shown::Flags
            && let Some(site) = self.instruction
        {
            show_flags(cx, site, part, lanes, written);
        }
    }
}

#[inline(never)]
fn show_lanes(
    cx: &mut Context,
    (site, effect, size): (u32, Effect, u32),
    (segment, offsets, lanes): (Segment, &[u32; 32], u32),
    slots: &[Slot],
) {
    if lanes == 0 || !is_shown(segment) {
        return;
    }
    let mut words = [offsets; MAX_WORDS];
    for (words, &slot) in words.iter_mut().zip(slots) {
        *words = &cx.regs.row(slot).0;
    }
    cx.observer.global_access(&GlobalAccess {
        site,
        effect,
        warp: cx.warp_in_cluster,
        lanes,
        base: segment.address,
        offsets,
        size,
        words: &words[..slots.len()],
        memory: segment.cells(),
    });
}

#[inline(never)]
fn show_flags(cx: &mut Context, site: u32, part: &Part, lanes: u32, written: u32) {
    let (is_shared, base) = match part.region {
        _ if lanes == 0 => return,
        Region::Shared(rank) => (true, rank.into()),
        Region::Buffer(segment) => (false, segment.address),
        Region::Local => return,
    };
    cx.observer.order(Order::Flag {
        site,
        warp: cx.warp_in_cluster,
        lanes,
        written,
        is_shared,
        base,
        offsets: &part.offsets.0,
    });
}

impl Context<'_> {
    /// Shows a lane's access to `len` bytes by the instruction `site`, if they are global.
    #[inline]
    pub fn show_range(
        &mut self,
        (site, lane): (Option<u32>, usize),
        effect: Effect,
        (at, len): (Resolved, u32),
        bytes: &[u8],
    ) {
        if self.launch.shown >= Shown::Accesses
            && let (Some(site), Resolved::Global(address), 1..) = (site, at, len)
            && let segment = self.launch.segment(high_word(address))
            && is_shown(segment)
        {
            self.observer.global_range(&GlobalRange {
                site,
                effect,
                warp: self.warp_in_cluster,
                lane: lane as u32,
                base: segment.address,
                offset: address as u32,
                len,
                bytes,
                memory: segment.cells(),
            });
        }
    }

    /// Shows the reads of `size` aligned bytes that `lanes` make at these addresses.
    pub fn show_reads(&mut self, site: Option<u32>, lanes: u32, addresses: &[u64; 32], size: u32) {
        let Some(site) = site else {
            return;
        };
        let offsets = addresses.map(|address| address as u32);
        for (high, lanes) in Row(addresses.map(high_word)).groups(lanes) {
            let segment = self.launch.segment(high);
            show_lanes(
                self,
                (site, Effect::Read, size),
                (segment, &offsets, lanes),
                &[],
            );
        }
    }

    /// Shows what `order` gives for the running warp's number.
    #[inline(always)]
    pub fn show_order<'o>(&mut self, order: impl FnOnce(u32) -> Order<'o>) {
        if self.launch.shown >= Shown::Barriers {
            self.observer.order(order(self.warp_in_cluster));
        }
    }
}
