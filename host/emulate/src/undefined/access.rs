//! `ld` and `st`. The tests that every access makes are inlined, and the rest is not.

use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use super::Sink;
use super::bitmap::Bitmap;
use super::marks::{Mark, union};
use super::memory::Location;
use super::rule::{Effect, Elements};
use crate::execute::Context;
use crate::execute::access::{Part, Region};
use crate::execute::resolve::Resolved;
use crate::lanes::{self, low_bits, sign_extend};

impl Context<'_> {
    /// The bitmap of a part's memory and the offset there of its region, unless all of it is defined.
    #[inline(always)]
    fn doubtful<'a>(&'a self, part: &Part<'a>) -> Option<(&'a Bitmap, usize)> {
        let (bitmap, start) = match part.region {
            Region::Shared(rank) => {
                let start = self.launch.program.shared_start(rank) * 4;
                (&self.cluster.undefined.bitmap, start)
            }
            Region::Buffer(segment) => segment.bitmap()?,
            Region::Local => return None,
        };
        (!bitmap.is_all_defined()).then_some((bitmap, start))
    }

    /// Those of `lanes` whose `size` bytes may not all be defined.
    #[inline(always)]
    pub(super) fn undefined_lanes(&self, part: &Part, lanes: u32, size: u32) -> u32 {
        match (self.doubtful(part), part.region) {
            (Some((bitmap, start)), _) => bitmap.undefined_lanes(start, &part.offsets, lanes, size),
            (None, Region::Local) if !self.activity.marks.is_empty() => lanes,
            (None, _) => 0,
        }
    }

    /// Where one lane of a part accesses.
    pub(super) fn location(&self, part: &Part, lane: usize) -> Location {
        let offset = part.offsets[lane];
        Location::Common(match part.region {
            Region::Shared(rank) => {
                Resolved::Shared(self.launch.program.shared_start(rank) * 4 + offset as usize)
            }
            Region::Buffer(segment) => Resolved::Global(segment.address + u64::from(offset)),
            Region::Local => return Location::Local(offset),
        })
    }

    /// `lanes` have loaded `size` bytes each.
    #[inline(always)]
    pub(crate) fn follow_load(&mut self, part: &Part, lanes: u32, size: u32) {
        if self.launch.follows_undefined {
            // Another host thread defines bytes before it writes them.
            fence(Acquire);
            match self.undefined_lanes(part, lanes, size) {
                0 => {}
                undefined => self.load_marks(part, undefined, size),
            }
        }
    }

    #[inline(never)]
    fn load_marks(&mut self, part: &Part, lanes: u32, size: u32) {
        let effect = self.rule().map(|rule| &rule.effect);
        for lane in lanes::each(lanes) {
            let read = (self.location(part, lane), size);
            match effect {
                // An undefined guard or address has made all of the results undefined.
                Some(Effect::Load(elements)) if self.has_mark(lane, elements) => {}
                Some(Effect::Load(elements)) => self.load_elements(lane, read, elements),
                Some(Effect::Builtin) => {
                    let mark = self.mark_of_element(lane, read, 0, size);
                    if mark.bits != 0 {
                        self.report_use(lane, mark.cause, Sink::Call);
                    }
                }
                _ => {}
            }
        }
    }

    fn has_mark(&self, lane: usize, elements: &Elements) -> bool {
        let first = elements.registers.iter().flatten().next();
        first.is_some_and(|it| self.activity.marks.lanes(it.first) >> lane & 1 != 0)
    }

    /// Marks the registers that `lane` fills from one read.
    #[inline]
    pub(super) fn load_elements(
        &mut self,
        lane: usize,
        read: (Location, u32),
        elements: &Elements,
    ) {
        let untouched = self.untouched(lane, read).map(|cause| Mark {
            bits: low_bits(8 * elements.bytes),
            cause,
        });
        for (index, register) in (0..).zip(&elements.registers) {
            let mark = untouched.unwrap_or_else(|| {
                self.mark_of_element(lane, read, index * elements.bytes, elements.bytes)
            });
            let bits = match elements.is_signed {
                true => sign_extend(mark.bits, elements.bytes * 8) as u64,
                false => mark.bits,
            };
            if let Some(register) = register.filter(|_| bits != 0) {
                (self.activity.marks).put(register, lane, mark.with_bits(bits));
            }
        }
    }

    /// The mark of up to eight aligned bytes that are `skipped` bytes into a read.
    pub(super) fn mark_of_element(
        &self,
        lane: usize,
        read: (Location, u32),
        skipped: u32,
        len: u32,
    ) -> Mark {
        let word = |at: u32| (self.mark_at(lane, read, skipped + at, len.min(4))).shifted(8 * at);
        union((0..len).step_by(4).map(word))
    }

    /// `lanes` are about to store `size` bytes each.
    #[inline(always)]
    pub(crate) fn follow_store(&mut self, part: &Part, lanes: u32, size: u32) {
        if !self.launch.follows_undefined {
            return;
        }
        if let Some((bitmap, start)) = self.doubtful(part) {
            bitmap.define_lanes(start, &part.offsets, lanes, size);
            if matches!(part.region, Region::Shared(_)) {
                bitmap.catch_up();
            }
        }
        if !self.activity.marks.is_empty() {
            self.store_marks(part, lanes, size);
        }
    }

    #[inline(never)]
    fn store_marks(&mut self, part: &Part, lanes: u32, size: u32) {
        if matches!(part.region, Region::Local) {
            for lane in lanes::each(lanes) {
                let at = self.location(part, lane);
                self.leave_element(lane, at, size, Mark::default());
            }
        }
        let Some(Effect::Store(elements)) = self.rule().map(|rule| &rule.effect) else {
            return;
        };
        for (index, register) in (0..).zip(&elements.registers) {
            let Some(register) = *register else { continue };
            for lane in lanes::each(self.activity.marks.lanes_of(register.cells()) & lanes) {
                let at = self.location(part, lane).plus(index * elements.bytes);
                let mark = self.activity.marks.of(register, lane);
                self.leave_element(lane, at, elements.bytes, mark);
            }
        }
    }

    /// Leaves a mark on `len` aligned bytes, of which it tells of the first eight.
    pub(super) fn leave_element(&mut self, lane: usize, at: Location, len: u32, mark: Mark) {
        for skipped in (0..len).step_by(4) {
            let word = mark.with_bits(mark.bits.unbounded_shr(8 * skipped));
            self.leave_mark(
                lane,
                at.plus(skipped),
                len.min(4),
                word.field(0, len.min(4) * 8),
            );
        }
    }
}
