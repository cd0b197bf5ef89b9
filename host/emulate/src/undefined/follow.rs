//! Applies an instruction's rule, just before the instruction runs.

use super::Sink;
use super::formula::{Formula, MAX_INPUTS};
use super::marks::{Bank, Cell, Mark, Source, union};
use super::rule::{Assignment, Effect, Input, Register, Rule};
use crate::execute::Context;
use crate::lanes::{self, Row};
use crate::registers::Slot;

impl<'a> Context<'a> {
    /// The rule of the instruction that the running op is part of.
    pub(super) fn rule(&self) -> Option<&'a Rule> {
        let (program, pc) = (self.launch.program, self.pc as usize);
        let first = program.ops[..=pc]
            .iter()
            .rposition(|op| op.instructions != 0);
        program.origins[first?].rule.as_deref()
    }

    /// `lanes` are at the running op, and its guard holds in `enabled`. Returns those that must
    /// leave the instruction out.
    #[inline(never)]
    pub(crate) fn follow(&mut self, lanes: u32, enabled: u32) -> u32 {
        self.end_detours(lanes);
        let Some(rule) = &self.launch.program.origins[self.pc as usize].rule else {
            return 0;
        };
        let guard = rule
            .guard
            .filter(|guard| self.activity.marks.lanes(guard.first) & lanes != 0);
        let guard = guard.map(|guard| self.marks_of(guard));
        let (mut held_back, lookups) = (0, self.lookups(rule, enabled));
        let indices = (lookups != 0).then(|| self.marks_of(rule.uses[0].0));
        for &(register, sink) in &rule.uses {
            if self.check_use(register, enabled & !lookups, sink) && rule.is_access {
                held_back |= self.poisoned(register, enabled & !lookups);
            }
        }
        let spans = self.spans_of_results(rule, lanes, enabled);
        match &rule.effect {
            Effect::Compute(assignments) => self.compute(assignments, enabled),
            Effect::None | Effect::Load(_) | Effect::Builtin => self.define(&rule.results, enabled),
            &Effect::SmallCopy { source, reads } => {
                let reading = lanes::mask_where(|lane| reads.value(&self.regs, lane) as u32 != 0);
                source.inspect(|&source| {
                    _ = self.check_use(source, enabled & reading, Sink::Address)
                });
            }
            Effect::Store(_) | Effect::Atomic(_) | Effect::Matrix(_) | Effect::Later => {}
        }
        if let Some(indices) = indices {
            self.follow_guard(rule, lookups, &indices);
        }
        if let Some(guard) = guard {
            self.follow_guard(rule, lanes, &guard);
        }
        for (lane, cell, span) in spans {
            self.activity.marks.narrow(cell, lane, span);
        }
        if held_back != 0 {
            self.hold_back(rule, held_back);
        }
        held_back
    }

    /// `lane` takes a block's index into `cell` from the answer to a cancellation that failed.
    pub(crate) fn follow_refusal(&mut self, cell: Cell, lane: usize) {
        if self.launch.follows_undefined {
            let (bits, cause) = (u32::MAX.into(), self.cause(lane, Source::Refusal, 0, 0));
            self.activity.marks.set(cell, lane, Mark { bits, cause });
        }
    }

    fn marks_of(&self, register: Register) -> Box<[Mark; 32]> {
        Box::new(std::array::from_fn(|lane| {
            self.activity.marks.of(register, lane)
        }))
    }

    /// Reports a register that is undefined in any of `lanes`, and returns whether it is.
    #[inline]
    pub(super) fn check_use(&mut self, register: Register, lanes: u32, sink: Sink) -> bool {
        let marks = &self.activity.marks;
        let found = marks.first(register, lanes & !marks.detours.lanes);
        found.inspect(|&(lane, mark)| self.report_use(lane, mark.cause, sink));
        found.is_some()
    }

    /// Those of `lanes` in which an address comes from the garbage in fresh shared or tensor memory.
    ///
    /// Their access is left out. It would fault, and end the kernel before the write that the
    /// read may only be racing with.
    fn poisoned(&self, address: Register, lanes: u32) -> u32 {
        lanes
            & lanes::mask_where(|lane| {
                let mark = self.activity.marks.of(address, lane);
                mark.bits != 0 && matches!(mark.cause.source, Source::Shared | Source::Tensor)
            })
    }

    fn hold_back(&mut self, rule: &Rule, lanes: u32) {
        self.define(&rule.results, lanes);
        for cell in rule.results.iter().flat_map(|register| register.cells()) {
            self.regs.write(Slot::own(cell.index), lanes, &Row::ZERO);
        }
    }

    /// Follows what chooses whether an instruction runs, or which entry of a table it loads.
    fn follow_guard(&mut self, rule: &Rule, lanes: u32, guard: &[Mark; 32]) {
        for lane in lanes::each(lanes).filter(|&lane| guard[lane].bits != 0) {
            if self.take_detour(lane, guard[lane]) {
                continue;
            }
            if !rule.is_selectable {
                return self.report_use(lane, guard[lane].cause, Sink::Branch);
            }
            for &result in &rule.results {
                (self.activity.marks).put(result, lane, guard[lane].spread(result.width));
            }
        }
    }

    /// Drops the marks that `lanes` have on these registers.
    #[inline]
    pub(super) fn define(&mut self, registers: &[Register], lanes: u32) {
        for cell in registers.iter().flat_map(|register| register.cells()) {
            self.activity.marks.clear(cell, lanes);
        }
    }

    fn compute(&mut self, assignments: &[Assignment], lanes: u32) {
        let inputs = assignments.iter().flat_map(|assignment| &assignment.inputs);
        let cells = inputs
            .filter_map(|input| input.register())
            .flat_map(Register::cells);
        let marked = self.activity.marks.lanes_of(cells) & lanes;
        if let ([only], 1..) = (assignments, marked)
            && self.compute_warpwide(only, lanes)
        {
            return;
        }
        for assignment in assignments {
            self.define(&[assignment.to], lanes & !marked);
        }
        for lane in lanes::each(marked) {
            if let [only] = assignments {
                let mark = self.evaluate(only, lane);
                self.activity.marks.put(only.to, lane, mark);
                continue;
            }
            // One result may be another's source.
            let marks = Vec::from_iter(assignments.iter().map(|each| self.evaluate(each, lane)));
            for (assignment, mark) in assignments.iter().zip(marks) {
                self.activity.marks.put(assignment.to, lane, mark);
            }
        }
    }

    fn evaluate(&self, assignment: &Assignment, lane: usize) -> Mark {
        let Assignment {
            to,
            inputs,
            formula,
        } = assignment;
        let mark = |input: &Input| input.mark(&self.activity.marks, lane);
        if matches!(formula, Formula::Mix) {
            return union(inputs.iter().map(mark)).spread(to.width);
        }
        if matches!(formula, Formula::Equal { .. }) && self.tests_swap(lane, inputs) {
            return Mark::default();
        }
        let (mut values, mut marks) = ([0; MAX_INPUTS], [Mark::default(); MAX_INPUTS]);
        for (index, input) in inputs.iter().enumerate() {
            (values[index], marks[index]) = (input.value(&self.regs, lane), mark(input));
        }
        formula.apply(values, marks, to.width)
    }

    /// Drops the marks of registers that `lanes`, which are at `pc`, will not read again. Once all
    /// are gone, the warp runs at full speed.
    #[inline(never)]
    pub(crate) fn drop_dead_marks(&mut self, pc: u32, lanes: u32) {
        let (program, marks) = (self.launch.program, &mut self.activity.marks);
        let Some(rule) = &program.origins[pc as usize].rule else {
            return;
        };
        let routine = (program.routine(rule.function as usize)).expect("it holds this instruction");
        let mut cells = marks.marked(Bank::Rows, routine.rows.clone(), lanes);
        cells.extend(marks.marked(Bank::Predicates, routine.predicates.clone(), lanes));
        for cell in cells {
            let lifetimes = &routine.lifetimes;
            let later = lifetimes
                .partition_point(|(own, span)| (*own, span.start) <= (cell, rule.position));
            let latest = lifetimes[..later].last();
            if !latest.is_some_and(|(own, span)| *own == cell && span.contains(&rule.position)) {
                marks.clear(cell, lanes);
            }
        }
    }
}
