//! Waits on mbarriers.
//!
//! `try_wait` and `test_wait` may fail at any time, so a kernel could do something else in another
//! schedule. One is taken for a wait only if that cannot happen: whenever it fails, the thread comes
//! to another test of the same phase, and whichever test succeeds, it goes on in the same state.
//! Any other test may be a [peek](super::peeks).

use grace_ir::{Capture, Event, MbarrierEvent};

use super::events::location;
use super::peeks::goes_another_way;
use super::{Stop, Turn, doubt};
use crate::prove::pipeline::Peeks;
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::state::{Location, Path, Row, each_lane};
use crate::prove::program::{Action, End};

/// The most tests that are followed before one must repeat.
const MAX_TESTS: usize = 6;
/// The most blocks that are followed after a test.
const MAX_BLOCKS: usize = 32;

/// Each lane's mbarrier, and the parity of the phase that it tests.
pub type Phases = Row<(Option<Location>, u64)>;

impl Turn<'_, '_> {
    pub(super) fn wait(&mut self, path: &mut Path, op: &Operator, number: u32) -> Result<(), Stop> {
        let (mut words, phases) = self.test(path, op, number)?;
        let peeks = self.machine.peeks;
        if peeks == Peeks::Fail && !self.always_waits(path, number, &phases)? {
            self.peek(path, op, number, &phases)?;
            let captures = &self.machine.traced.all[number as usize].captures;
            let answers = words
                .iter_mut()
                .zip(captures)
                .filter(|(_, capture)| matches!(capture, Capture::After(_)));
            answers.for_each(|(word, _)| *word = Row::Same(0));
            self.record(path.lanes, number, words);
            return Ok(());
        }
        for lane in each_lane(if matches!(phases, Row::Same(_)) {
            1
        } else {
            path.lanes
        }) {
            let (at, parity) = phases.get(lane);
            match at
                .filter(|at| at.0 == self.rank())
                .and_then(|at| self.state.mbarriers.get(&at))
            {
                Some(mbarrier) if u64::from(mbarrier.parity) != parity => {}
                // It may yet be set up, in a kernel that has a race there.
                _ => {
                    // The phase that a peek tests may depend on what its own thread does next.
                    if self.is_eager
                        && peeks == Peeks::Refuse
                        && !self.always_waits(path, number, &phases)?
                    {
                        self.machine.record.may_peek = true;
                    }
                    return Err(Stop::Waits);
                }
            }
        }
        if peeks == Peeks::Refuse && !self.always_waits(path, number, &phases)? {
            self.machine.record.may_peek |= !self.machine.budget.has_run_out();
            return goes_another_way(op.step.place);
        }
        self.note_wait(path.lanes, &phases)?;
        self.record(path.lanes, number, words);
        op.step
            .to
            .inspect(|to| path.registers[to.index()] = Row::Same(Value::of(1)));
        Ok(())
    }

    fn test(
        &mut self,
        path: &Path,
        op: &Operator,
        number: u32,
    ) -> Result<(Vec<Row<u64>>, Phases), Stop> {
        let traced = &self.machine.traced.all[number as usize];
        let Event::Mbarrier {
            address,
            action: MbarrierEvent::Wait { parity, .. },
        } = traced.event
        else {
            unreachable!("only a wait is tested");
        };
        let words = self.words(path, op, traced)?;
        let parities = match parity {
            Some(parity) => words[..][parity].clone(),
            None => {
                let tokens = self.row(path, op.step.from[traced.captures.len()]);
                let lost = || {
                    doubt(
                        "a wait's token may not be that of an arrival",
                        op.step.place,
                    )
                };
                tokens.try_map(path.lanes, |token| {
                    token.parity_of_token().map_or_else(lost, Ok)
                })?
            }
        };
        let phase = |lane| {
            (
                location(words[..][address].get(lane)),
                parities.get(lane) & 1,
            )
        };
        let phases = match (&words[..][address], &parities) {
            (Row::Same(_), Row::Same(_)) => Row::Same(phase(0)),
            _ => Row::new(path.lanes, phase),
        };
        Ok((words, phases))
    }

    /// Whether the test that a path is at, and those that follow while they fail, amount to one wait.
    pub(super) fn always_waits(
        &mut self,
        path: &Path,
        number: u32,
        phases: &Phases,
    ) -> Result<bool, Stop> {
        let mut tests = vec![path.clone()];
        loop {
            let next = self.after_test(&tests[tests.len() - 1], false);
            if tests.iter().any(|test| self.are_alike(test, &next)) {
                break;
            }
            if tests.len() == MAX_TESTS || self.same_test_at(&next, number, phases)?.is_none() {
                return Ok(false);
            }
            tests.push(next);
        }
        let Some((first, others @ [_, ..])) = tests.split_first() else {
            return Ok(true);
        };
        self.machine.record.retried.insert(number);
        let first = self.after_test(first, true);
        Ok(others.iter().all(|test| {
            let other = self.after_test(test, true);
            self.are_alike(&first, &other)
        }))
    }

    /// The number of the test that a path is at, if it is of these phases and orders as `first` does.
    pub(super) fn same_test_at(
        &mut self,
        path: &Path,
        first: u32,
        phases: &Phases,
    ) -> Result<Option<u32>, Stop> {
        let op = self.machine.code.blocks[path.at.0].ops.get(path.at.1);
        let Some((op, Action::Event(number))) = op.map(|op| (op, op.step.action)) else {
            return Ok(None);
        };
        let order = |number: u32| {
            let Event::Mbarrier {
                action:
                    MbarrierEvent::Wait {
                        ordering, scope, ..
                    },
                ..
            } = self.machine.traced.all[number as usize].event
            else {
                return None;
            };
            Some((ordering, scope))
        };
        let is_same = order(first) == order(number) && self.test(path, op, number)?.1 == *phases;
        Ok(is_same.then_some(number))
    }

    /// Where the lanes get after a test with this result, by operations that no other thread can notice.
    pub(super) fn after_test(&mut self, test: &Path, succeeds: bool) -> Path {
        let (code, mut path) = (self.machine.code, test.clone());
        let result = code.blocks[path.at.0].ops[path.at.1].step.to;
        result.inspect(|to| path.registers[to.index()] = Row::Same(Value::of(succeeds.into())));
        path.at.1 += 1;
        self.run_privately(path)
    }

    /// Where the lanes get by operations that no other thread can notice.
    pub(super) fn run_privately(&mut self, mut path: Path) -> Path {
        let code = self.machine.code;
        for _ in 0..MAX_BLOCKS {
            let block = &code.blocks[path.at.0];
            while let Some(op) = block.ops.get(path.at.1) {
                let is_private = match op.step.action {
                    Action::Compute(_)
                    | Action::Opaque(_)
                    | Action::Special(_)
                    | Action::ParamToGeneric
                    | Action::MapAddress
                    | Action::WriteGlobal
                    | Action::ReadFlag
                    | Action::Forget(_) => true,
                    Action::Load { site, .. } | Action::Store { site, .. } => site.is_none(),
                    Action::Event(_)
                    | Action::Exchange(_)
                    | Action::Decide
                    | Action::Trap
                    | Action::CopyArgument { .. } => false,
                };
                if !is_private || self.step(&mut path, op).is_err() {
                    return path;
                }
                path.at.1 += 1;
            }
            path.at = match block.end {
                End::Jump(to) | End::Barrier(to) => (to, 0),
                End::Branch { condition, targets } => match self.sides(&path, condition, false) {
                    Ok([_, 0]) => (targets[0], 0),
                    Ok([0, _]) => (targets[1], 0),
                    _ => return path,
                },
                End::Exit => return path,
            };
        }
        path
    }

    /// Whether the same lanes are at the same place with the same values.
    pub(super) fn are_alike(&self, a: &Path, b: &Path) -> bool {
        let is_same = |slot: usize| {
            let (ours, theirs) = (&a.registers[slot], &b.registers[slot]);
            ours == theirs || each_lane(a.lanes).all(|lane| ours.get(lane) == theirs.get(lane))
        };
        a.at == b.at
            && a.locals == b.locals
            && self
                .machine
                .code
                .live_at(a.at)
                .iter()
                .all(|slot| is_same(slot.index()))
    }
}
