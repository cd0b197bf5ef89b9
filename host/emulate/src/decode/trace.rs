//! Shows an observer the values that a traced instruction works on.

use grace_ir::{Capture, digest};
use grace_ptx::{Operand, Type};

use super::instruction::{malformed, width};
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::Context;
use crate::execute::access::{Access, Target};
use crate::execute::matrix::transpose;
use crate::lanes::{self, low_bits};
use crate::program::{Action, Control};
use crate::registers::{Predicate, Value};
use crate::space::shared_base;
use crate::step::{Flow, Step};

/// How one capture is taken.
enum Probe {
    Pointer(Access),
    /// Only these bits of it.
    Value(Value, u64),
    Predicate(Predicate),
    SharedBase,
    /// The 32 bits at this address.
    Word(Access),
    TensorMap(Access),
    Digest(Vec<Probe>),
    RowWord {
        matrices: Vec<Value>,
        transposes: bool,
        word: usize,
    },
}

impl Probe {
    fn take(&self, cx: &mut Context, lanes: u32, row: &mut [u64; 32]) -> Flow {
        match *self {
            Self::Pointer(ref access) => {
                lanes::each(lanes).for_each(|lane| row[lane] = access.pointer(cx, lane).encode());
            }
            Self::Value(value, kept) => {
                let value = cx.regs.view::<u64>(value);
                lanes::for_each(lanes, |lane| row[lane] = value.get(lane) & kept);
            }
            Self::Predicate(predicate) => {
                let holds = cx.regs.test(predicate);
                lanes::for_each(lanes, |lane| row[lane] = (holds >> lane & 1).into());
            }
            Self::SharedBase => {
                lanes::for_each(lanes, |lane| row[lane] = shared_base(cx.block.rank).into());
            }
            Self::Word(ref at) => {
                for lane in lanes::each(lanes) {
                    row[lane] = u32::from_le_bytes(cx.fetch(lane, at.pointer(cx, lane), 4)?).into();
                }
            }
            Self::Digest(ref parts) => {
                let mut words = [0; 32];
                for part in parts {
                    part.take(cx, lanes, &mut words)?;
                    lanes::for_each(lanes, |lane| row[lane] = digest(&[row[lane], words[lane]]));
                }
            }
            Self::RowWord {
                ref matrices,
                transposes,
                word,
            } => {
                for (rows, matrix) in row.chunks_mut(8).zip(matrices) {
                    let tile = cx.regs.row(matrix.low);
                    let tile = if transposes { &transpose(tile) } else { tile };
                    (0..8).for_each(|index| rows[index] = tile[4 * index + word].into());
                }
            }
            Self::TensorMap(ref map) => {
                for lane in lanes::each(lanes) {
                    let at = map.pointer(cx, lane);
                    row[lane] = digest::<16>(&bytemuck::cast(cx.fetch::<128>(lane, at, 16)?));
                }
            }
        }
        Ok(())
    }
}

struct Tracer {
    id: u32,
    /// Each with whether it is taken after the instruction.
    probes: Vec<(Probe, bool)>,
    /// What the probes need.
    prelude: Vec<Step>,
    body: Vec<Step>,
}

impl Tracer {
    fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let mut values = std::mem::take(&mut cx.cluster.captured);
        values.clear();
        values.resize(self.probes.len(), [0; 32]);
        for (steps, is_after) in [(&self.prelude, false), (&self.body, true)] {
            steps.iter().try_for_each(|step| step(cx, lanes))?;
            if cx.activity.hold.is_some() {
                return Ok(());
            }
            for ((probe, _), row) in
                (self.probes.iter().zip(&mut values)).filter(|(p, _)| p.1 == is_after)
            {
                probe.take(cx, lanes, row)?;
            }
        }
        cx.observer
            .trace(self.id, cx.warp_in_cluster, lanes, &values);
        cx.cluster.captured = values;
        Ok(())
    }
}

impl Decoder<'_, '_> {
    /// Joins the instruction's steps into one, which also tells the observer.
    pub fn trace(&mut self, id: u32, captures: &[Capture]) -> Decoded {
        let mut actions = std::mem::take(&mut self.actions);
        let probes = captures.iter().map(|capture| self.probe(capture));
        let probes = probes.collect::<Decoded<_>>()?;
        let last = actions.pop_if(|action| !matches!(action, Action::Step(_)));
        let steps = |actions: Vec<Action>| {
            let step = |action| match action {
                Action::Step(step) => Some(step),
                _ => None,
            };
            actions.into_iter().filter_map(step).collect()
        };
        let mut tracer = Tracer {
            id,
            probes,
            prelude: steps(std::mem::take(&mut self.actions)),
            body: steps(actions),
        };
        match last {
            None => self.step(move |cx, lanes| tracer.execute(cx, lanes)),
            Some(Action::Control(control)) if matches!(*control, Control::Aligned(_)) => {
                if let Control::Aligned(step) = *control {
                    tracer.body.push(step);
                }
                self.aligned(Box::new(move |cx, lanes| tracer.execute(cx, lanes)));
            }
            Some(last) => {
                self.step(move |cx, lanes| {
                    tracer.execute(cx, lanes)?;
                    // No other warp may run before the lanes have arrived.
                    cx.budget = cx.budget.max(1);
                    Ok(())
                });
                self.actions.push(last);
            }
        }
        Ok(())
    }

    fn probe(&mut self, capture: &Capture) -> Decoded<(Probe, bool)> {
        let probe = match capture {
            Capture::Address(address, space) => Probe::Pointer(self.place_of(address, *space, 1)?),
            Capture::Before(operand) | Capture::After(operand) => self.operand_probe(operand)?,
            Capture::StoredWord(address, space) => Probe::Word(self.place_of(address, *space, 4)?),
            Capture::SharedBase => Probe::SharedBase,
            Capture::TensorMap(operand) => {
                let address = self.read(operand, Type::B64, Fit::Exact)?;
                Probe::TensorMap(Access::plain(Target::Generic, address, 0, 1))
            }
            Capture::EditedMap { address, space, .. } => {
                Probe::TensorMap(self.place_of(address, *space, 1)?)
            }
            Capture::Digest(operands) => {
                let parts = operands.iter().map(|operand| self.operand_probe(operand));
                Probe::Digest(parts.collect::<Decoded<_>>()?)
            }
            Capture::RowWord {
                matrices,
                transposes,
                word,
            } => {
                let matrices = matrices
                    .iter()
                    .map(|matrix| self.read(matrix, Type::B32, Fit::Exact));
                Probe::RowWord {
                    matrices: matrices.collect::<Decoded<_>>()?,
                    transposes: *transposes,
                    word: *word as usize,
                }
            }
        };
        Ok((probe, capture.is_after()))
    }

    fn operand_probe(&mut self, operand: &Operand) -> Decoded<Probe> {
        let ty = match *operand {
            Operand::Not(reg) => {
                return Ok(Probe::Predicate(
                    self.predicate_register(reg)?.negated_if(true),
                ));
            }
            Operand::Reg(reg) => match self.register_type(reg) {
                Type::Pred => return Ok(Probe::Predicate(self.predicate_register(reg)?)),
                Type::B128 => Type::B64,
                ty => ty,
            },
            Operand::Sink => return Ok(Probe::Value(Value::ZERO, 0)),
            Operand::Immediate(_) | Operand::Symbol(..) | Operand::Special(_) => Type::B64,
            _ => return Err(malformed("has an operand that is not one value")),
        };
        let value = self.read(operand, ty, Fit::AtLeast)?;
        Ok(Probe::Value(value, low_bits(width(ty))))
    }
}
