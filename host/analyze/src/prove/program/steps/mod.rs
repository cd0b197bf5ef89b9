//! Translates what only the proof of a pipeline follows: events, values in memory, exchanges
//! among lanes, and the block's place in its grid.

mod action;
mod arithmetic;

use grace_ir::{
    Access, AccessKind, Cache, Capture, Collective, Dataflow, Description, Event, MbarrierEvent,
    Semantics,
};
use grace_ptx::{Address, Instruction, Operand, Place, Space, Type};

use super::frame::{Translator, width};
use super::{Op, Slot};
use crate::prove::domain::{Operation, Relation};
use crate::{TracedInstruction, TracedInstructions};
use action::Opcode;
pub use action::{Action, Exchange, Shuffle, Special, Step, Trust};

impl Translator<'_, '_> {
    fn push_step(&mut self, action: Action, to: Option<Slot>, from: &[Slot], at: Option<Place>) {
        self.code.push(Op::Step(Box::new(Step {
            action,
            to,
            from: from.to_vec(),
            place: at,
        })));
    }

    /// The result of a step, in a new slot.
    fn result_of(&mut self, action: Action, bits: u8, from: &[Slot], at: Option<Place>) -> Slot {
        let to = self.code.slot(bits);
        self.push_step(action, Some(to), from, at);
        to
    }

    /// Adds a step with no operands, in a pipeline.
    pub fn mark(&mut self, statement: u32, action: Action) {
        if self.traced.is_some() {
            self.push_step(action, None, &[], Some(self.place(statement)));
        }
    }

    fn number_of(&mut self, name: &str) -> u32 {
        let next = self.names.len() as u32;
        *self.names.entry(name.into()).or_insert(next)
    }

    /// In a pipeline, an address in a global or constant variable.
    pub fn variable(&mut self, name: &str, offset: i64, bits: u8) -> Option<Slot> {
        self.traced.filter(|_| bits == 64)?;
        let variable = Special::Variable(self.number_of(name));
        let start = self.result_of(Action::Special(variable), bits, &[], None);
        Some(self.code.compute_with(Operation::Add, start, offset as u64))
    }

    /// In a pipeline, a special register that tells of the grid, the cluster or shared memory.
    pub fn position_in_grid(&mut self, name: &str, axis: Option<usize>) -> Option<Slot> {
        self.traced?;
        let kernel = self.kernel;
        let extents = kernel.module.function(kernel.entry).cluster();
        let special = match (name, axis) {
            ("%ctaid", Some(axis)) => Special::BlockIndex(axis),
            ("%clusterid", Some(axis)) => Special::ClusterIndex(axis),
            ("%cluster_ctaid", Some(axis)) => Special::IndexInCluster(axis),
            ("%nctaid", Some(axis)) => Special::GridSize(axis),
            ("%cluster_ctarank", _) => Special::Rank,
            ("%nclusterid", Some(axis)) => {
                let blocks = self.position_in_grid("%nctaid", Some(axis))?;
                let divide = Operation::Divide { signed: false };
                return Some(self.code.compute_with(divide, blocks, extents[axis].into()));
            }
            _ => {
                let number = match (name, axis) {
                    ("%cluster_nctaid", Some(axis)) => extents[axis],
                    ("%cluster_nctarank", _) => kernel.cluster_size(),
                    ("%dynamic_smem_size", _) => kernel.shape.shared_bytes,
                    _ => return None,
                };
                return Some(self.code.number(number.into(), 32));
            }
        };
        Some(self.result_of(Action::Special(special), 32, &[], None))
    }

    /// Translates an instruction after which the next one runs.
    pub fn pipeline_step(
        &mut self,
        traced: &TracedInstructions,
        place: Place,
        instruction: &Instruction,
        description: Description<'_>,
    ) {
        let reads_flag = description.access().is_some_and(|access| {
            matches!(access.kind, AccessKind::Load | AccessKind::Atom(_))
                && (access.is_atomic() || access.is_volatile())
        });
        if reads_flag && self.kernel.may_order.is_some() {
            self.push_step(Action::ReadFlag, None, &[], None);
        }
        let is_delivered = (traced.at(place))
            .is_some_and(|(number, traced)| self.event(number, traced, instruction));
        let written = description.footprints().next().filter(|at| at.writes);
        if let Some(space @ (None | Some(Space::Global))) = written.map(|at| at.space) {
            // A tensor copy names a map, and a surface no address at all.
            let base = match instruction
                .operands
                .iter()
                .take(2)
                .find_map(Operand::address)
            {
                Some(address) if !instruction.opcode.has("tensor") => self.base(address, space),
                _ => self.code.unknown(64),
            };
            self.push_step(Action::WriteGlobal, None, &[base], Some(place));
        }
        let translated = match description {
            _ if is_delivered => Some(()),
            Description::Access(access) if access.space == Some(Space::Param) => {
                self.memory(place.statement, instruction, description)
            }
            Description::Access(access) => self.follow(place, access, instruction),
            Description::Collective(collective) => self.exchange(place, collective, instruction),
            _ => (self.integer(instruction, description))
                .or_else(|| self.other_arithmetic(place, instruction, description)),
        };
        if translated.is_none() {
            instruction
                .results()
                .iter()
                .for_each(|result| self.clobber(result));
        }
    }

    /// The value of a memory operand, as 64 bits.
    fn address(&mut self, address: &Address, space: Option<Space>, beyond: u32) -> Slot {
        let base = self.base(address, space);
        let base = self.code.resize(base, 64, false);
        match (address.offset as u64).wrapping_add(beyond.into()) {
            0 => base,
            offset => self.code.compute_with(Operation::Add, base, offset),
        }
    }

    /// An operand at its own width.
    fn operand(&mut self, operand: &Operand) -> Slot {
        match operand {
            Operand::Reg(reg) => self.register(*reg),
            Operand::Not(_) => self.read(operand, Type::Pred),
            _ => self.read(operand, Type::B64),
        }
    }

    /// Adds the step of a traced instruction, and tells whether that writes its destination.
    fn event(
        &mut self,
        number: u32,
        traced: &TracedInstruction,
        instruction: &Instruction,
    ) -> bool {
        // What is stored or copied is not followed. It only tells whether two writes that race agree.
        let mut from = vec![self.code.number(0, 64); traced.captures.len()];
        let mut is_needed = vec![true; from.len()];
        if let Event::Access { stored, .. } = traced.event {
            is_needed.truncate(from.len() - from[..][stored].len());
        } else if let Event::Copy { .. } | Event::Atomic(_) = traced.event {
            is_needed.truncate(1);
        }
        for ((slot, capture), _) in from.iter_mut().zip(&traced.captures).zip(is_needed) {
            *slot = match capture {
                Capture::Address(_, Some(Space::Global)) => continue,
                Capture::Address(address, space) => self.address(address, *space, 0),
                Capture::Before(operand) | Capture::TensorMap(operand) => self.operand(operand),
                Capture::After(_)
                | Capture::StoredWord(..)
                | Capture::SharedBase
                | Capture::EditedMap { .. }
                | Capture::Digest(_)
                | Capture::RowWord { .. } => continue,
            };
        }
        if let (Event::PublishMap { .. }, Some(to)) = (traced.event, instruction.address()) {
            from.push(self.address(to, Some(Space::Global), 0));
        }
        if let Event::Mbarrier {
            action: MbarrierEvent::Wait { parity: None, .. },
            ..
        } = traced.event
        {
            from.push(self.operand(instruction.operands.get(2).unwrap_or(&Operand::Sink)));
        }
        let has_result = matches!(
            traced.event,
            Event::Barrier { .. }
                | Event::Mbarrier {
                    action: MbarrierEvent::Wait { .. } | MbarrierEvent::Update { .. },
                    ..
                }
        );
        let to = match instruction.destination() {
            Some(&Operand::Reg(reg)) if has_result => Some(self.register(reg)),
            _ => None,
        };
        self.push_step(Action::Event(number), to, &from, Some(traced.place));
        to.is_some()
    }

    /// Follows the values of an access outside the parameter space.
    fn follow(&mut self, place: Place, access: Access, instruction: &Instruction) -> Option<()> {
        let (address, space) = (instruction.address()?, access.space);
        let site = self.kernel.site_at(place);
        let may_be_local = self.has_locals && matches!(space, None | Some(Space::Local));
        let count = access.vector as usize;
        let values = match access.kind {
            AccessKind::Load | AccessKind::Atom(_) => instruction.operands.first(),
            AccessKind::Store | AccessKind::Red(_) => instruction.operands.get(1),
        };
        let values = values.map(Operand::elements).filter(|v| v.len() == count);
        let ty = access.ty.filter(|ty| ty.bytes() <= 8);
        let (Some(values), Some(ty)) = (values, ty) else {
            if access.writes() && may_be_local {
                self.push_step(Action::Forget(None), None, &[], None);
            }
            return None;
        };
        let trust = match (access.semantics, access.cache) {
            (Semantics::Atomic(..), _) => Trust::Atomic,
            (Semantics::Volatile, _) | (_, Cache::Refetch) => Trust::Volatile,
            (Semantics::Weak, Cache::ReadOnly) => Trust::ReadOnly,
            (Semantics::Weak, Cache::Coherent) => Trust::Plain,
        };
        // An atomic that writes shared memory is an event, which makes those bytes unknown.
        let is_kept = may_be_local || site.is_some() && trust != Trust::Atomic && ty.is_integer();
        let mut loaded = Vec::new();
        for (value, beyond) in values.iter().zip((0..).step_by(ty.bytes() as usize)) {
            match access.kind {
                AccessKind::Load | AccessKind::Atom(_) => {
                    let load = Action::Load {
                        space,
                        site,
                        trust,
                        element: loaded.len() as u8,
                        is_integer: ty.is_integer(),
                    };
                    let at = self.address(address, space, beyond);
                    loaded.push(self.result_of(load, width(ty), &[at], Some(place)));
                }
                AccessKind::Store if is_kept => {
                    let value = match trust {
                        Trust::Atomic => self.code.unknown(width(ty)),
                        Trust::ReadOnly | Trust::Unwritten | Trust::Plain | Trust::Volatile => {
                            self.read(value, ty)
                        }
                    };
                    let from = [self.address(address, space, beyond), value];
                    self.push_step(Action::Store { space, site }, None, &from, Some(place));
                }
                AccessKind::Store | AccessKind::Red(_) => {}
            }
        }
        for (to, value) in values.iter().zip(loaded) {
            self.write(to, value, ty.is_signed());
        }
        Some(())
    }

    fn exchange(&mut self, at: Place, kind: Collective, instruction: &Instruction) -> Option<()> {
        let (opcode, at) = (&instruction.opcode, Some(at));
        let (to, operands) = instruction.operands.split_first()?;
        let (first, second) = match to {
            Operand::Pair(first, second) => (&**first, &**second),
            _ => (to, &Operand::Sink),
        };
        let mask = self.read(operands.last()?, Type::B32);
        let equal = Operation::Compare(Relation::EQUAL);
        match (kind, operands) {
            (Collective::Shuffle, [value, lane, clamp, _]) => {
                let modes = [
                    ("up", Shuffle::Up),
                    ("down", Shuffle::Down),
                    ("bfly", Shuffle::Butterfly),
                    ("idx", Shuffle::Index),
                ];
                let (_, mode) = modes.into_iter().find(|(name, _)| opcode.has(name))?;
                let [value, lane, clamp] = [value, lane, clamp].map(|o| self.read(o, Type::B32));
                let shuffle = Action::Exchange(Exchange::Shuffle(mode));
                let value = self.result_of(shuffle, 32, &[value, lane, clamp, mask], at);
                self.write(first, value, false);
                self.clobber(second);
            }
            (Collective::Elect, [_]) => {
                let leader = self.result_of(Action::Exchange(Exchange::Leader), 32, &[mask], at);
                let lane = self.code.constant(super::Constant::Lane);
                let is_leader = self.code.compute(equal, &[leader, lane]);
                self.write(first, leader, false);
                self.write(second, is_leader, false);
            }
            (Collective::Vote, [condition, _]) if !opcode.has("uni") => {
                let mut condition = self.read(condition, Type::Pred);
                if opcode.has("all") {
                    condition = self.code.not(condition);
                }
                let ballot = Action::Exchange(Exchange::Ballot);
                let ballot = self.result_of(ballot, 32, &[condition, mask], at);
                let is_empty = self.code.compute_with(equal, ballot, 0);
                let result = match () {
                    () if opcode.has("all") => is_empty,
                    () if opcode.has("any") => self.code.not(is_empty),
                    () => ballot,
                };
                self.write(to, result, false);
            }
            _ => return None,
        }
        Some(())
    }
}
