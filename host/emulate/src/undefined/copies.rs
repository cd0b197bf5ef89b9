//! Asynchronous copies, which happen as they are issued wherever undefined values are followed.

use super::marks::{Handling, Mark};
use super::memory::Location;
use super::rule::Effect;
use crate::execute::Context;
use crate::execute::resolve::Resolved;
use crate::execute::transfer::{Piece, Source};

/// A mark for `len` bytes within one word, to be left once a copy has written them.
pub struct Pending {
    at: Resolved,
    len: u32,
    mark: Mark,
}

impl Context<'_> {
    /// What `lane`'s copy of these pieces will leave undefined.
    pub(crate) fn marks_of_copy(
        &mut self,
        lane: usize,
        pieces: &[Piece],
        reduces: bool,
    ) -> Vec<Pending> {
        let mut pending = Vec::new();
        if !self.launch.follows_undefined {
            return pending;
        }
        for &Piece { to, from, len } in pieces {
            match from {
                Source::Memory(from) => self.collect(lane, to, from, len, &mut pending),
                Source::Pattern(_) => self.collect_registers(lane, to, &mut pending),
            }
            if reduces {
                if matches!(to, Resolved::Global(_)) && to.is_undefined(self, len as usize) {
                    self.launch.grid.wait_until_oldest(self.cluster);
                }
                self.collect(lane, to, to, len, &mut pending);
                to.define(self.cluster, self.launch, len as usize);
            }
        }
        for Pending { mark, .. } in pending.iter_mut().filter(|_| reduces) {
            mark.cause = mark.cause.handled(Handling::Computed);
        }
        pending
    }

    pub(crate) fn leave_marks(&mut self, lane: usize, pending: Vec<Pending>) {
        for Pending { at, len, mark } in pending {
            self.leave_mark(lane, Location::Common(at), len, mark);
        }
    }

    /// Takes the marks of `len` bytes at `from`, for the same bytes at `to`.
    #[inline]
    fn collect(
        &self,
        lane: usize,
        to: Resolved,
        from: Resolved,
        len: u32,
        pending: &mut Vec<Pending>,
    ) {
        if !from.is_undefined(self, len as usize) {
            return;
        }
        let is_aligned = |at: Resolved| match at {
            Resolved::Shared(index) => index % 4 == 0,
            Resolved::Global(address) => address % 4 == 0,
        };
        let step = if is_aligned(to) && is_aligned(from) {
            4
        } else {
            1
        };
        for done in (0..len).step_by(step as usize) {
            // A copy moves up to 16 bytes at a time.
            let (unit, skipped) = (done - done % 16, done % 16);
            let read = (Location::Common(from).plus(unit), (len - unit).min(16));
            let len = step.min(len - done);
            let (at, mark) = (
                to.plus(done as usize),
                self.mark_at(lane, read, skipped, len),
            );
            pending.extend((mark.bits != 0).then_some(Pending { at, len, mark }));
        }
    }

    /// Takes the marks of what an `st.async` or a `red.async` stores.
    fn collect_registers(&self, lane: usize, to: Resolved, pending: &mut Vec<Pending>) {
        let rule = (!self.activity.marks.is_empty())
            .then(|| self.rule())
            .flatten();
        let Some(Effect::Store(elements)) = rule.map(|rule| &rule.effect) else {
            return;
        };
        for (index, register) in (0..).zip(&elements.registers) {
            for (word, cell) in register
                .iter()
                .flat_map(|register| register.cells())
                .enumerate()
            {
                pending.push(Pending {
                    at: to.plus((index * elements.bytes) as usize + 4 * word),
                    len: 4,
                    mark: self.activity.marks.get(cell, lane),
                });
            }
        }
    }
}
