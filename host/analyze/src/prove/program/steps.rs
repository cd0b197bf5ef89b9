//! Translates what only the proof of a pipeline follows: events, values in memory, exchanges
//! among lanes, and the block's place in its grid.

use grace_ir::{
    Access, AccessKind, Cache, Capture, Collective, Computation, Dataflow, Description, Event,
    MbarrierEvent, Semantics,
};
use grace_ptx::{Address, Instruction, Operand, Place, Space, Type};

use super::frame::{Translator, width};
use super::{Op, Slot};
use crate::prove::domain::{Operation, Relation, ones};
use crate::{SiteId, TracedInstruction, TracedInstructions};

/// One operation of a pipeline's program.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub to: Option<Slot>,
    pub from: Vec<Slot>,
    /// Its instruction, if a message may have to name that.
    pub place: Option<Place>,
}

/// What a [`Step`] does. A space of `None` stands for a generic address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Compute(Operation),
    /// Arithmetic of which only this is known: it gives equal results for equal operands.
    Opaque(Opcode),
    Special(Special),
    /// The generic address of its operand, which is in the parameter space.
    ParamToGeneric,
    /// `mapa`, of an address and a rank.
    MapAddress,
    /// From an address.
    Load {
        space: Option<Space>,
        site: Option<SiteId>,
        trust: Trust,
        /// Its place in its instruction's vector, unless it is a float.
        element: Option<u8>,
    },
    /// Of its second operand, at the address in its first.
    Store {
        space: Option<Space>,
        site: Option<SiteId>,
    },
    /// Global memory may be written at its operand.
    WriteGlobal,
    /// Makes one local variable unknown, or all of them.
    Forget(Option<u16>),
    /// Its last operand is the mask of the lanes that take part.
    Exchange(Exchange),
    /// The traced instruction with this number. There is an operand for each of its captures, and
    /// then for a wait's token or the destination of a `tensormap.cp_fenceproxy`.
    Event(u32),
    /// It only gives a place to the branch that follows.
    Decide,
    Trap,
}

/// See [`Action::Opaque`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    pub number: u32,
    /// Whether its two operands can be exchanged.
    pub commutes: bool,
}

/// How far two loads from one address in global memory can be taken to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Always.
    ReadOnly,
    /// Unless the kernel writes there through another pointer. It does not through this one.
    Unwritten,
    /// Only among the lanes that load together.
    Plain,
    /// Never, though in shared memory it is a plain load.
    Volatile,
    /// Never.
    Atomic,
}

/// A value that is the same for a whole block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    BlockIndex(usize),
    ClusterIndex(usize),
    IndexInCluster(usize),
    GridSize(usize),
    Rank,
    /// The address of the global or constant variable with this number.
    Variable(u32),
}

/// See [`Action::Exchange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Its operands are those of `shfl.sync`.
    Shuffle(Shuffle),
    /// The lanes whose predicate is true.
    Ballot,
    /// The lane that `elect.sync` chooses.
    Leader,
}

/// The mode of a `shfl.sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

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
            self.push_step(Action::WriteGlobal, None, &[base], None);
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
                        element: ty.is_integer().then_some(loaded.len() as u8),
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

    fn other_arithmetic(
        &mut self,
        place: Place,
        instruction: &Instruction,
        description: Description<'_>,
    ) -> Option<()> {
        let Description::Compute(computation) = description else {
            return None;
        };
        let (to @ &Operand::Reg(reg), operands) = instruction.operands.split_first()? else {
            return None;
        };
        let bits = self.code.bits(self.register(reg));
        let value = match (computation, operands) {
            (Computation::ConvertAddress { space, to_generic }, [from]) => {
                let from = self.read(from, Type::B64);
                match (space, to_generic) {
                    (Space::Param, true) => {
                        self.result_of(Action::ParamToGeneric, 64, &[from], None)
                    }
                    (Space::Const, _) => from,
                    (Space::SharedCluster, _) => {
                        let shared = true;
                        let convert = Operation::ConvertAddress { shared, to_generic };
                        self.code.compute(convert, &[from])
                    }
                    _ => return None,
                }
            }
            (Computation::MapAddress, [address, rank]) => {
                let address = self.read(address, instruction.opcode.types().next()?);
                let from = [address, self.read(rank, Type::U32)];
                self.result_of(Action::MapAddress, bits, &from, Some(place))
            }
            (Computation::Arithmetic { .. }, _) if description.is_pure() => (self
                .compare_floats(instruction))
            .or_else(|| self.permute(instruction))
            .or_else(|| self.opaque(instruction, bits))?,
            _ => return None,
        };
        self.write(to, value, false);
        Some(())
    }

    fn opaque(&mut self, instruction: &Instruction, bits: u8) -> Option<Slot> {
        let source_type = instruction.opcode.types().last()?;
        let from = instruction.sources().iter().map(|operand| match operand {
            Operand::Reg(_) | Operand::Not(_) => Some(self.operand(operand)),
            Operand::Immediate(number) => Some(self.code.number(number.bits(source_type), 64)),
            _ => None,
        });
        let from: Vec<Slot> = from.collect::<Option<_>>()?;
        let is_narrow = instruction.opcode.types().all(|ty| ty.bytes() <= 8);
        let opcode = Action::Opaque(Opcode {
            number: self.number_of(instruction.opcode.as_str()),
            commutes: matches!(instruction.opcode.name(), "add" | "min" | "max")
                && instruction.opcode.types().count() == 1
                && !instruction.opcode.has("cc"),
        });
        is_narrow.then(|| self.result_of(opcode, bits, &from, None))
    }

    /// A `prmt` that copies whole bytes, as a literal says.
    fn permute(&mut self, instruction: &Instruction) -> Option<Slot> {
        let ("prmt.b32", [a, b, selector]) = (instruction.opcode.as_str(), instruction.sources())
        else {
            return None;
        };
        let [a, b, selector] = [a, b, selector].map(|operand| self.read(operand, Type::B32));
        let selector = self.code.program.number(selector)?;
        let code = &mut self.code;
        let mut result = code.number(0, 32);
        for byte in 0..4 {
            let choice = selector >> (4 * byte) & 15;
            let word = if choice & 4 == 0 { a } else { b };
            // With its top bit, a choice gives the byte's sign in all eight bits.
            let signed = choice & 8 != 0;
            let raised = code.compute_with(Operation::ShiftLeft, word, 24 - 8 * (choice & 3));
            let distance = if signed { 31 } else { 24 };
            let value = code.compute_with(Operation::ShiftRight { signed }, raised, distance);
            let value = code.compute_with(Operation::And, value, 0xff);
            let value = code.compute_with(Operation::ShiftLeft, value, 8 * byte);
            result = code.compute(Operation::Or, &[result, value]);
        }
        Some(result)
    }

    /// A `setp` of floats, by their bits. Libraries choose a path by whether a factor is zero.
    fn compare_floats(&mut self, instruction: &Instruction) -> Option<Slot> {
        let opcode = &instruction.opcode;
        let modifiers = opcode.modifiers().filter(|&modifier| modifier != "ftz");
        let ("setp", &[name, ty], [a, b]) = (
            opcode.name(),
            Vec::from_iter(modifiers).as_slice(),
            instruction.sources(),
        ) else {
            return None;
        };
        let (ty, fraction) = match Type::from_name(ty)? {
            Type::F32 => (Type::F32, 23),
            Type::F64 => (Type::F64, 52),
            _ => return None,
        };
        let ordered = name.strip_suffix('u');
        let relation = Relation::from_name(ordered.unwrap_or(name), true)?;
        let (bits, below) = (width(ty), Operation::Compare(Relation::BELOW));
        let [a, b] = [a, b].map(|operand| {
            let (value, code) = (self.read(operand, ty), &mut self.code);
            let mut size = code.compute_with(Operation::And, value, ones(bits - 1));
            let infinity = ones(bits - 1) & !ones(fraction);
            let is_number = code.compute_with(below, size, infinity + 1);
            if opcode.has("ftz") {
                let (is_tiny, zero) = (
                    code.compute_with(below, size, 1 << fraction),
                    code.number(0, bits),
                );
                size = code.compute(Operation::Select, &[zero, size, is_tiny]);
            }
            let is_positive = code.compute_with(below, value, 1 << (bits - 1));
            let negated = code.compute_with(Operation::Multiply, size, u64::MAX);
            (
                code.compute(Operation::Select, &[size, negated, is_positive]),
                is_number,
            )
        });
        let code = &mut self.code;
        let holds = code.compute(Operation::Compare(relation), &[a.0, b.0]);
        let are_numbers = code.compute(Operation::And, &[a.1, b.1]);
        let otherwise = code.number(ordered.is_some().into(), 1);
        Some(code.compute(Operation::Select, &[holds, otherwise, are_numbers]))
    }
}
