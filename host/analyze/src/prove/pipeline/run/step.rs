//! Executes one operation for the lanes of a path.

use super::{Stop, Turn, doubt, memory};
use crate::prove::domain::{Operation, ones};
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::{Function, Interval, Question, Value};
use crate::prove::pipeline::state::{Path, Row, each_lane};
use crate::prove::program::{Action, BlockId, End, Exchange, Shuffle, Slot};

impl Turn<'_, '_> {
    /// Changes nothing of the path if it fails, so the operation can be tried again.
    pub(super) fn step(&mut self, path: &mut Path, op: &Operator) -> Result<(), Stop> {
        self.machine.take_step()?;
        let (step, from) = (&op.step, op.step.from.as_slice());
        let result = match step.action {
            Action::Event(number) => return self.event(path, op, number),
            _ if !op.is_exact && !step.follows_loosely() => Row::UNKNOWN,
            Action::Compute(Operation::Copy | Operation::GlobalAddress) => {
                self.row(path, from[0]).clone()
            }
            Action::Compute(Operation::ConvertAddress { shared, to_generic }) => {
                let window = if shared {
                    memory::SHARED_WINDOW
                } else {
                    memory::LOCAL_WINDOW
                };
                self.moved(
                    path,
                    op,
                    if to_generic {
                        window
                    } else {
                        window.wrapping_neg()
                    },
                )?
            }
            Action::ParamToGeneric => self.moved(path, op, memory::PARAM_WINDOW)?,
            Action::Compute(operation) if self.reveals_window(path, op, operation) => Row::UNKNOWN,
            Action::Compute(operation) => self.compute(path, op, operation)?,
            Action::Opaque(opcode) => self.opaque(path, op, opcode.number),
            Action::Special(special) => Row::Same(self.special(special)?),
            Action::MapAddress => self.map_address(path, op)?,
            Action::Load {
                space, site, trust, ..
            } => self.load(path, op, space, site.is_some(), trust)?,
            Action::Store { space, .. } => return self.store(path, op, space),
            Action::CopyArgument { space, bits } => {
                return self.copy_argument(path, op, space, bits);
            }
            Action::Forget(variable) => {
                (path.locals)
                    .retain(|&(at, _), _| variable.is_some_and(|v| !memory::is_in_local(at, v)));
                return Ok(());
            }
            Action::Exchange(exchange) => self.exchange(path, op, exchange)?,
            Action::Trap => return Err(Stop::Traps),
            Action::WriteGlobal => {
                (self.state.known.memos)
                    .retain(|memo| !matches!(memo.function, Function::Load { lasts: false, .. }));
                return Ok(());
            }
            Action::ReadFlag => {
                self.machine.record.note_flag();
                return Ok(());
            }
            Action::Decide => return Ok(()),
        };
        if let Some(to) = step.to {
            path.registers[to.index()] = result;
        }
        Ok(())
    }

    fn compute(&mut self, path: &Path, op: &Operator, operation: Operation) -> Result<Row, Stop> {
        let from = op.step.from.as_slice();
        let bits = self.bits(from[0]);
        // Nearly always, every operand is one number for the whole warp.
        let mut numbers = [0; 3];
        let is_plain = numbers.iter_mut().zip(from).all(|(number, &slot)| {
            let Row::Same(value) = self.row(path, slot) else {
                return false;
            };
            value.number().map(|known| *number = known).is_some()
        });
        if let Some(result) = operation.exact(bits, numbers).filter(|_| is_plain) {
            return Ok(Row::Same(Value::of(result)));
        }
        let outcome = |answer: usize| {
            let mut numbers = [0; 3];
            for (number, &slot) in numbers.iter_mut().zip(from) {
                let value = self.row(path, slot).common(path.lanes)?;
                *number = value
                    .number()
                    .or_else(|| Some(value.outcomes()?[answer].into()))?;
            }
            u32::try_from(operation.exact(bits, numbers)?).ok()
        };
        if self.state.warps[self.warp].peek.is_some()
            && let Some(outcomes) = outcome(0).zip(outcome(1))
        {
            return Ok(Row::Same(Value::either(outcomes.into())));
        }
        let mut rows = [const { Row::UNKNOWN }; 3];
        let mut operands = [(Value::of(0), 0); 3];
        for (index, &slot) in from.iter().enumerate() {
            (rows[index], operands[index].1) = (self.row(path, slot).clone(), self.bits(slot));
        }
        let varies = rows.iter().any(|row| matches!(row, Row::Each(_)));
        let lanes = if varies { path.lanes } else { 1 };
        let mut evaluator = self.evaluator(path.at, op.is_exact);
        let result = Row::try_new(lanes, |lane| {
            let operands = &mut operands[..from.len()];
            operands
                .iter_mut()
                .zip(&rows)
                .for_each(|(operand, row)| operand.0 = row.get(lane));
            evaluator.apply(operation, operands)
        });
        Ok(result?)
    }

    /// The operand plus a number.
    fn moved(&mut self, path: &Path, op: &Operator, distance: u64) -> Result<Row, Stop> {
        let (row, bits) = (
            self.row(path, op.step.from[0]).clone(),
            self.bits(op.step.from[0]),
        );
        let (distance, mut evaluator) = (
            Value::of(distance & ones(bits)),
            self.evaluator(path.at, false),
        );
        let sum = |value| evaluator.apply(Operation::Add, &[(value, bits), (distance, bits)]);
        Ok(row.try_map(path.lanes, sum)?)
    }

    fn opaque(&mut self, path: &Path, op: &Operator, opcode: u32) -> Row {
        let argument =
            |&slot: &Slot| Some((self.row(path, slot).common(path.lanes)?, self.bits(slot)));
        let arguments: Option<Vec<_>> = op.step.from.iter().map(argument).collect();
        let Some((arguments, bits)) = arguments.zip(op.step.to.map(|to| self.bits(to))) else {
            return Row::UNKNOWN;
        };
        let (function, bounds) = (Function::Opaque(opcode), Interval::of_width(bits));
        Row::Same(
            self.evaluator(path.at, true)
                .result_of(function, &arguments, bits, bounds),
        )
    }

    /// Each lane's number in a slot, unless one has none.
    pub(super) fn numbers(&mut self, path: &Path, slot: Slot) -> Result<Option<Row<u64>>, Stop> {
        let (row, bits) = (self.row(path, slot).clone(), self.bits(slot));
        let evaluator = self.evaluator(path.at, true);
        let number = |value| evaluator.number(value, bits).map_err(Some)?.ok_or(None);
        match row.try_map::<u64, Option<Question>>(path.lanes, number) {
            Ok(numbers) => Ok(Some(numbers)),
            Err(question) => question.map_or(Ok(None), |question| Err(question.into())),
        }
    }

    fn exchange(&mut self, path: &Path, op: &Operator, exchange: Exchange) -> Result<Row, Stop> {
        let (from, live) = (op.step.from.as_slice(), self.state.warps[self.warp].live);
        // Lanes that met in any other way could be paired with another instruction's, now or later.
        let Some(masks) = self.numbers(path, from[from.len() - 1])? else {
            return doubt(
                "the mask of a shuffle or a vote depends on data",
                op.step.place,
            );
        };
        let members = |lane| masks.get(lane) as u32 & live;
        if each_lane(path.lanes).any(|lane| members(lane) & !path.lanes != 0) {
            return Err(Stop::Converges);
        } else if each_lane(path.lanes).any(|lane| members(lane) >> lane & 1 == 0) {
            return doubt("a lane may not be in the mask that it gives", op.step.place);
        } else if op.step.to.is_none() {
            return Ok(Row::UNKNOWN);
        }
        let (lanes, values) = (
            path.lanes,
            self.row(path, from[0]).without_peeks(path.lanes),
        );
        Ok(match exchange {
            Exchange::Leader => Row::new(lanes, |lane| {
                Value::of(members(lane).trailing_zeros().into())
            }),
            Exchange::Ballot => {
                let [no, yes] = self.sides(path, from[0], op.is_exact)?;
                Row::new(lanes, |lane| match members(lane) & no & yes {
                    0 => Value::of((members(lane) & yes).into()),
                    _ => Value::UNKNOWN,
                })
            }
            Exchange::Shuffle(mode) => {
                let (Some(operands), Some(clamps)) =
                    (self.numbers(path, from[1])?, self.numbers(path, from[2])?)
                else {
                    return Ok(Row::UNKNOWN);
                };
                Row::new(lanes, |lane| {
                    let source = mode.source(
                        lane as u32,
                        operands.get(lane) as u32,
                        clamps.get(lane) as u32,
                    );
                    match members(lane) >> source & 1 {
                        1 => values.get(source as usize),
                        _ => Value::UNKNOWN,
                    }
                })
            }
        })
    }

    /// The lanes for which a predicate may be false, and those for which it may be true.
    pub(super) fn sides(
        &mut self,
        path: &Path,
        predicate: Slot,
        asks: bool,
    ) -> Result<[u32; 2], Stop> {
        let row = self.row(path, predicate).clone();
        let evaluator = self.evaluator(path.at, asks);
        let truths = row.try_map(path.lanes, |value| evaluator.number(value, 1))?;
        Ok([1, 0].map(|other| truths.lanes_where(path.lanes, |truth| truth != Some(other))))
    }

    /// Records the accesses of both sides of a detour, and gives the block where they meet.
    pub(super) fn take_both_ways(
        &mut self,
        path: &mut Path,
        sides: [u32; 2],
        targets: [BlockId; 2],
    ) -> Result<BlockId, Stop> {
        let block = &self.machine.code.blocks[path.at.0];
        let Some(detour) = &block.detour else {
            return doubt("a branch depends on data", block.place);
        };
        let was_uncertain = std::mem::replace(&mut self.is_uncertain, true);
        for (lanes, target) in sides
            .into_iter()
            .zip(targets)
            .filter(|&(lanes, _)| lanes != 0)
        {
            let mut side = Path {
                lanes,
                at: (target, 0),
                ..path.clone()
            };
            while side.at.0 != detour.rejoin {
                self.cross_block(&mut side)?;
            }
            path.locals
                .retain(|key, row| side.locals.get(key) == Some(row));
        }
        self.is_uncertain = was_uncertain;
        (detour.written.iter()).for_each(|slot| path.registers[slot.index()] = Row::UNKNOWN);
        Ok(detour.rejoin)
    }

    /// Executes one block of a detour, with any detour that it starts.
    fn cross_block(&mut self, path: &mut Path) -> Result<(), Stop> {
        let block = &self.machine.code.blocks[path.at.0];
        block.ops.iter().try_for_each(|op| self.step(path, op))?;
        let to = match block.end {
            End::Jump(to) | End::Barrier(to) => to,
            End::Branch { condition, targets } => match self.sides(path, condition, false)? {
                [_, 0] => targets[0],
                [0, _] => targets[1],
                sides => self.take_both_ways(path, sides, targets)?,
            },
            End::Exit => unreachable!("a detour ends at the exit, if not before"),
        };
        path.at = (to, 0);
        Ok(())
    }
}

impl Shuffle {
    /// The lane whose value `lane` gets.
    fn source(self, lane: u32, operand: u32, clamp: u32) -> u32 {
        let (operand, segment) = (operand & 31, clamp >> 8 & 31);
        let bound = lane & segment | clamp & 31 & !segment;
        let source = match self {
            Self::Up => {
                return lane
                    .checked_sub(operand)
                    .filter(|&n| n >= bound)
                    .unwrap_or(lane);
            }
            Self::Down => lane + operand,
            Self::Butterfly => lane ^ operand,
            Self::Index => lane & segment | operand & !segment,
        };
        if source <= bound { source } else { lane }
    }
}
