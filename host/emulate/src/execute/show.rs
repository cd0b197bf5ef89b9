//! Shows the observer global memory and the order between threads, if it asks for them.

use std::sync::{MutexGuard, PoisonError};

use grace_ptx::Space;

use super::Context;
use super::access::{Access, MAX_WORDS, Part, Region};
use super::flag_history::{FlagHistories, Used};
use super::resolve::Resolved;
use crate::lanes::{self, Row};
use crate::memory::{SLOT_BITS, Segment};
use crate::program::Program;
use crate::registers::Slot;
use crate::space::{WORKSPACE_SLOT, high_word};
use crate::{Effect, GlobalAccess, GlobalRange, Order, Shown};

/// Whether it is a kernel's own global memory, and not the driver's.
fn is_shown(segment: Segment) -> bool {
    segment.space == Space::Global && segment.address >> SLOT_BITS != WORKSPACE_SLOT
}

/// Whether `lanes` use memory that is [expected to hold flags](crate::Config::flags).
fn holds_flags(cx: &Context, part: &Part, lanes: u32) -> bool {
    let (Region::Buffer(segment), true) = (part.region, lanes != 0) else {
        return false;
    };
    let address = segment.address + u64::from(part.offsets[lanes::first(lanes)]);
    (cx.launch.config.flags.iter()).any(|flags| flags.contains(&address))
}

impl Access {
    /// Keeps other blocks from their flags, until what `lanes` do to `part` has been shown.
    #[inline(always)]
    pub(super) fn lock_flags<'a>(
        &self,
        cx: &mut Context<'a>,
        part: &Part,
        lanes: u32,
    ) -> Option<MutexGuard<'a, FlagHistories>> {
        if self.is_strong && !cx.cluster.is_oldest && holds_flags(cx, part, lanes) {
            cx.launch.grid.wait_until_oldest(cx.cluster);
        }
        match self.is_strong && cx.launch.shown == Shown::Flags {
            true => lock_flags(*self, cx, part, lanes),
            false => None,
        }
    }

    /// The flags of `lanes`, if they have histories.
    fn used<'a>(&self, program: &'a Program, part: &'a Part, lanes: u32) -> Option<Used<'a>> {
        let (Region::Buffer(segment), false) = (part.region, program.flag_tests.is_empty()) else {
            return None;
        };
        Some(Used {
            segment,
            offsets: &part.offsets,
            lanes,
            size: self.size,
            test: program.flag_tests.get(&self.instruction?),
        })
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
    pub(super) fn show_flags(
        &self,
        cx: &mut Context,
        part: &Part,
        (lanes, written): (u32, u32),
        histories: Option<&mut FlagHistories>,
    ) {
        if self.is_strong
            && cx.launch.shown == Shown::Flags
            && let Some(site) = self.instruction
        {
            show_flags((*self, site), cx, part, (lanes, written), histories);
        }
    }
}

#[inline(never)]
fn lock_flags<'a>(
    access: Access,
    cx: &mut Context<'a>,
    part: &Part,
    lanes: u32,
) -> Option<MutexGuard<'a, FlagHistories>> {
    let launch = cx.launch;
    // What a lower block finds in a flag must not depend on how fast this one is.
    let signals = access.synchronizes || access.releases || cx.cluster.has_fenced;
    if signals && launch.program.choices.polls_global {
        launch.grid.wait_until_oldest(cx.cluster);
    }
    let used = access.used(launch.program, part, lanes);
    if launch.workers == 1 && used.is_none() {
        return None;
    }
    let mut histories = launch.flags.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(used) = used {
        histories.before(used);
    }
    Some(histories)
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
fn show_flags(
    (access, site): (Access, u32),
    cx: &mut Context,
    part: &Part,
    (lanes, written): (u32, u32),
    histories: Option<&mut FlagHistories>,
) {
    let (is_shared, base) = match part.region {
        _ if lanes == 0 => return,
        Region::Shared(rank) => (true, rank.into()),
        Region::Buffer(segment) => (false, segment.address),
        Region::Local => return,
    };
    let used = histories.zip(access.used(cx.launch.program, part, lanes));
    let moments = used.map(|(histories, used)| histories.after(cx, used, written));
    cx.observer.order(Order::Flag {
        site,
        warp: cx.warp_in_cluster,
        lanes,
        written,
        is_shared,
        base,
        offsets: &part.offsets.0,
        moments: moments.as_ref(),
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
