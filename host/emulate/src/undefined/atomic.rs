//! `atom` and `red`.

use grace_ir::Update;

use super::Sink;
use super::marks::{Bank, Mark, Source, union};
use super::memory::Location;
use super::padding::Padding;
use super::rule::{AtomicRule, Effect};
use crate::execute::Context;
use crate::execute::access::{Part, Region};
use crate::execute::resolve::Resolved;
use crate::lanes;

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
    /// ends the same way whatever those hold, so they are only copied, and count as defined from here on.
    fn excuse_setting_of_field(
        &mut self,
        lane: usize,
        (address, size): (u64, u32),
        cas: &AtomicRule,
    ) {
        let marks = &self.activity.marks;
        let [expected, new] =
            [0, 1].map(|n| union(cas.operands[n].iter().map(|input| input.mark(marks, lane))));
        let is_kept = |mark: Mark| mark.bits != 0 && mark.cause.is_kept_from(address, size);
        if !is_kept(expected) || new.bits != 0 && !is_kept(new) {
            return;
        }
        if expected.cause.excuse() != Padding::Yes {
            self.report_use(lane, expected.cause, Sink::Copy);
        }
        Resolved::Global(address).define(self.cluster, self.launch, size as usize);
        let marks = &mut self.activity.marks;
        for bank in [Bank::Rows, Bank::Local] {
            for cell in marks.marked(bank, 0..u32::MAX, 1 << lane) {
                if is_kept(marks.get(cell, lane)) {
                    marks.set(cell, lane, Mark::default());
                }
            }
        }
    }

    fn update_element(
        &mut self,
        lane: usize,
        read: (Location, u32),
        atomic: &AtomicRule,
        index: u32,
    ) {
        let bytes = atomic.results.bytes;
        if let (Update::CompareAndSwap, Location::Common(Resolved::Global(address))) =
            (atomic.update, read.0)
        {
            self.excuse_setting_of_field(lane, (address, read.1), atomic);
        }
        let mut old = self.mark_of_element(lane, read, index * bytes, bytes);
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
        if let Some(&Some(result)) = atomic.results.registers.get(index as usize) {
            self.activity.marks.put(result, lane, old);
        }
    }
}
