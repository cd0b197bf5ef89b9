//! The most common computations, for all lanes at once. A correct kernel may compute with
//! undefined values all the time, as in the unused rows of a ragged tile.

use super::formula::Formula;
use super::marks::Cell;
use super::rule::{Assignment, Input, Register};
use crate::execute::Context;
use crate::lanes::{self, low_bits};

impl Context<'_> {
    /// Marks the result in `lanes`, if it is wholly undefined wherever a source has a mark, or is
    /// one of its sources. Otherwise it changes nothing and returns false.
    pub(super) fn compute_warpwide(&mut self, assignment: &Assignment, lanes: u32) -> bool {
        let (marks, to) = (&self.activity.marks, assignment.to);
        let registers = || {
            assignment
                .inputs
                .iter()
                .filter_map(|input| input.register())
        };
        let is_word = |input: &Input| input.register().is_none_or(|of| of.width == 32);
        let is_all_or_nothing = |register: Register| {
            register.width == 32 && marks.lanes_with_part(register.first) & lanes == 0
        };
        match (assignment.formula, &assignment.inputs[..]) {
            (Formula::Mix, _) => self.spread_all(assignment, lanes),
            (Formula::Add | Formula::Subtract, _)
                if to.width == 32 && registers().all(is_all_or_nothing) =>
            {
                self.spread_all(assignment, lanes);
            }
            (
                Formula::Field {
                    start: 0,
                    width: 32,
                    ..
                },
                [from],
            ) if to.width == 32 && is_word(from) => {
                self.choose(to.first, [(*from, lanes)]);
            }
            (Formula::Select, [a, b, condition])
                if to.width == 32
                    && is_word(a)
                    && is_word(b)
                    && condition
                        .register()
                        .is_none_or(|it| marks.lanes(it.first) & lanes == 0) =>
            {
                let holds = lanes::mask_where(|lane| condition.value(&self.regs, lane) & 1 != 0);
                self.choose(to.first, [(*a, lanes & holds), (*b, lanes & !holds)]);
            }
            _ => return false,
        }
        true
    }

    /// Each source goes to `to` in lanes of its own.
    fn choose<const N: usize>(&mut self, to: Cell, sources: [(Input, u32); N]) {
        for (source, lanes) in sources {
            match source.register() {
                Some(from) => self.activity.marks.copy(to, from.first, lanes),
                None => self.activity.marks.clear(to, lanes),
            }
        }
    }

    /// Every bit of the result depends on all of every source.
    fn spread_all(&mut self, Assignment { to, inputs, .. }: &Assignment, lanes: u32) {
        let marks = &mut self.activity.marks;
        let words = || {
            let registers = inputs.iter().filter_map(|input| input.register());
            registers.flat_map(|register| {
                let bits = low_bits(register.width.min(32)) as u32;
                register.cells().map(move |cell| (cell, bits))
            })
        };
        // The result may be in a source's place, whose marks must not be overwritten unseen.
        let own = words().filter(|&(cell, _)| cell == to.first);
        let mut marked =
            own.fold(0, |all, (cell, bits)| all | marks.lanes_with(cell, bits)) & lanes;
        for (cell, bits) in words().filter(|&(cell, _)| cell != to.first) {
            let more = marks.lanes_with(cell, bits) & lanes & !marked;
            marks.copy(to.first, cell, more);
            marked |= more;
        }
        marks.clear(to.first, lanes & !marked);
        marks.spread(to.first, marked, low_bits(to.width.min(32)) as u32);
        if let Some(high) = to.cells().nth(1) {
            marks.copy(high, to.first, lanes);
        }
    }
}
