//! `atom` and `red`.

use grace_ir::Update;

use super::Sink;
use super::marks::{Mark, Source, union};
use super::memory::Location;
use super::padding::Padding;
use super::rule::{AtomicRule, Effect, Input};
use crate::execute::Context;
use crate::execute::access::{Part, Region};
use crate::execute::resolve::Resolved;
use crate::lanes;

/// A `cas` that sets a part of a word of global memory whose other parts are undefined.
#[derive(Clone, Copy)]
pub struct Swap {
    address: u64,
    size: u32,
    expected: u64,
    /// Whether other threads had set those parts by the time that it ran.
    is_result_defined: bool,
}

impl Context<'_> {
    /// `lanes` are about to update `size` bytes each.
    #[inline(always)]
    pub(crate) fn follow_atomic(&mut self, part: &Part, lanes: u32, size: u32) {
        if !self.launch.follows_undefined {
            return;
        }
        let finds_undefined = self.undefined_lanes(part, lanes, size) != 0;
        if finds_undefined && matches!(part.region, Region::Buffer(_)) {
            // The first to come defines the bytes, and that must not depend on timing.
            self.launch.grid.wait_until_oldest(self.cluster);
        }
        if finds_undefined || !self.activity.marks.is_empty() {
            self.update_marks(part, lanes, size);
        }
    }

    #[inline(never)]
    fn update_marks(&mut self, part: &Part, lanes: u32, size: u32) {
        let Some(rule) = self.rule() else { return };
        let Effect::Atomic(atomic) = &rule.effect else {
            return;
        };
        for lane in lanes::each(lanes) {
            let read = (self.location(part, lane), size);
            (0..size / atomic.results.bytes)
                .for_each(|n| self.update_element(lane, read, atomic, n));
        }
        self.define(&rule.results, part.lanes & !lanes);
    }

    /// A loop of `cas` sets a part of a word: it reads the word, and puts the other parts back. It
    /// ends the same way whatever those hold, so they are only copied. Returns whether this is one.
    fn sets_field(
        &mut self,
        lane: usize,
        (address, size): (u64, u32),
        old: Mark,
        cas: &AtomicRule,
    ) -> bool {
        let [expected, new] = [0, 1].map(|n| cas.operands[n][0]);
        let [found, kept] = [expected, new].map(|input| input.mark(&self.activity.marks, lane));
        let is_kept = |mark: Mark| mark.bits != 0 && mark.cause.is_kept_from(address, size);
        if size > 8 || !is_kept(found) || kept.bits != 0 && !is_kept(kept) {
            return false;
        }
        if kept.bits != 0 && kept.cause.excuse() != Padding::Yes {
            self.report_use(lane, kept.cause, Sink::Copy);
        }
        // A byte that has a bit field written counts as defined.
        for byte in (0..u64::from(size)).filter(|byte| kept.bits >> (8 * byte) & 0xFF != 0xFF) {
            Resolved::Global(address + byte).define(self.cluster, self.launch, 1);
        }
        let swaps = self.activity.marks.swaps.get_or_insert_default();
        swaps[lane] = Some(Swap {
            address,
            size,
            expected: expected.value(&self.regs, lane),
            is_result_defined: old.bits == 0,
        });
        true
    }

    /// Whether a comparison for equality only asks if the lane's latest such `cas` has succeeded: one
    /// side is what that expected, and the other is as undefined as what it found.
    pub(super) fn tests_swap(&self, lane: usize, sides: &[Input]) -> bool {
        let marks = &self.activity.marks;
        let Some(swap) = marks.swaps.as_ref().and_then(|swaps| swaps[lane]) else {
            return false;
        };
        let is_from_word = |side: &Input| {
            let mark = side.mark(marks, lane);
            match mark.bits {
                0 => swap.is_result_defined && side.register().is_some(),
                _ => mark.cause.is_kept_from(swap.address, swap.size),
            }
        };
        let is_expected = |side: &Input| {
            side.mark(marks, lane).bits != 0
                && (side.value(&self.regs, lane) ^ swap.expected) & lanes::low_bits(8 * swap.size)
                    == 0
        };
        sides.iter().all(is_from_word) && sides.iter().any(is_expected)
    }

    fn update_element(
        &mut self,
        lane: usize,
        read: (Location, u32),
        atomic: &AtomicRule,
        index: u32,
    ) {
        let bytes = atomic.results.bytes;
        let mut old = self.mark_of_element(lane, read, index * bytes, bytes);
        if let (Update::CompareAndSwap, Location::Common(Resolved::Global(address))) =
            (atomic.update, read.0)
            && self.sets_field(lane, (address, read.1), old, atomic)
        {
            return self.give_result(lane, atomic, index, old);
        }
        let mut operands = atomic.operands.iter().map(|all| all[index as usize]);
        let given = union((operands.clone()).map(|input| input.mark(&self.activity.marks, lane)));
        let value = (operands.next_back()).map_or(0, |input| input.value(&self.regs, lane));
        let new = match atomic.update {
            Update::Exchange => given,
            Update::And => given.or(old.with_bits(old.bits & value)),
            Update::Or => given.or(old.with_bits(old.bits & !value)),
            Update::Xor => given.or(old),
            Update::Add
            | Update::Min
            | Update::Max
            | Update::Increment
            | Update::Decrement
            | Update::CompareAndSwap => given.or(old).spread(bytes * 8),
        };
        let at = read.0.plus(index * bytes);
        if let Location::Common(resolved) = at {
            resolved.define(self.cluster, self.launch, bytes as usize);
        }
        let is_own_read = (new.cause.pc, new.cause.source) == (self.pc, Source::Shared);
        match at {
            Location::Common(Resolved::Global(_)) if atomic.update != Update::Exchange => {
                if new.bits != 0 {
                    self.report_use(lane, new.cause, Sink::Global);
                    old = Mark::default();
                }
            }
            Location::Common(Resolved::Shared(start)) if is_own_read && new.bits != 0 => {
                for skipped in (0..bytes).step_by(4) {
                    let bits = new.field(8 * skipped, 32).bits;
                    self.leave_in_shared(start + skipped as usize, bytes.min(4), bits, None);
                }
            }
            _ => self.leave_element(lane, at, bytes, new),
        }
        self.give_result(lane, atomic, index, old);
    }

    fn give_result(&mut self, lane: usize, atomic: &AtomicRule, index: u32, old: Mark) {
        if let Some(&Some(result)) = atomic.results.registers.get(index as usize) {
            self.activity.marks.put(result, lane, old);
        }
    }
}
