//! Reads an instruction's operands as an [`Event`], with its captures and the memory that it reaches.

mod copies;
mod matrices;
mod sync;
mod tcgen05;
mod tensor_maps;

use grace_ptx::{Address, Immediate, Instruction, Operand, Type};

use super::words::Captures;
use super::{Atomic, Bits, Event, Observation, Reach, Word};
use crate::{
    Access, AccessKind, Capture, Collective, Description, Fence, Matrix, MbarrierAction, Scope,
    Semantics, Space, Unknown, Update, describe,
};

/// What the checker must see of `instruction`: `None` if it cannot matter to a race.
///
/// An error says what it is that is not modelled, as a noun phrase.
pub fn observe(instruction: &Instruction) -> Result<Option<Observation<'_>>, &'static str> {
    let mut reader = Reader {
        instruction,
        operands: &instruction.operands,
        captures: Captures::default(),
        reaches: Vec::new(),
    };
    let event = match describe(instruction) {
        Description::Access(access) if access.space == Some(Space::Param) => return Ok(None),
        Description::Access(access) => reader.access(access),
        Description::Fence(Fence::Memory(ordering, scope)) => Some(Event::Fence(ordering, scope)),
        Description::Fence(Fence::SharedMemory(ordering)) => {
            Some(Event::Fence(ordering, Scope::Cluster))
        }
        Description::Fence(Fence::MbarrierInit) => Some(Event::InitFence),
        Description::Fence(
            Fence::AsyncProxy(Some(Space::Global)) | Fence::MapRelease | Fence::OtherProxy,
        ) => {
            return Ok(None);
        }
        Description::Fence(Fence::AsyncProxy(_)) => Some(Event::ProxyFence),
        Description::Fence(Fence::RestrictedProxy(ordering)) => {
            Some(Event::RestrictedProxyFence(ordering))
        }
        Description::Fill(space) => reader.fill(space),
        Description::Tcgen05(instruction) => reader.tcgen05(instruction).map(Event::Tcgen05),
        Description::Barrier(barrier) => reader.barrier(barrier),
        Description::Mbarrier(mbarrier) if mbarrier.action == MbarrierAction::PendingCount => {
            return Ok(None);
        }
        Description::Mbarrier(mbarrier) => reader.mbarrier(mbarrier),
        Description::Copy(copy) => reader.copy(copy),
        Description::Group(queue, group) => reader.group(queue, group),
        Description::Matrix(Matrix::Tiles(tiles)) => reader.tiles(tiles),
        Description::Matrix(Matrix::Fragment(fragment)) => reader.rows(fragment),
        Description::Matrix(Matrix::Product { .. }) => reader.product(),
        Description::Collective(Collective::Match | Collective::Elect) => {
            match reader.operands.last().and_then(|mask| reader.value(mask)) {
                Some(mask) => Some(Event::Collective { mask }),
                None => return Ok(None),
            }
        }
        Description::Matrix(
            Matrix::Transpose | Matrix::Multiply | Matrix::MultiplyFragments | Matrix::ProductFence,
        )
        | Description::Collective(
            Collective::Shuffle | Collective::Vote | Collective::Reduce | Collective::ActiveMask,
        )
        | Description::Compute(_)
        | Description::Control(_)
        | Description::Call
        | Description::Stack(_)
        | Description::Hint(_)
        | Description::Texture(_) => return Ok(None),
        Description::TensorMap(edit) => reader.tensor_map(edit),
        Description::Unknown(unknown) => return Err(unknown.what()),
    };
    Ok(Some(Observation {
        event: event.ok_or(Unknown::FORM.what())?,
        captures: reader.captures.0,
        reaches: reader.reaches,
    }))
}

/// Each method gives `None` if the operands are not as the manual has them.
struct Reader<'i> {
    instruction: &'i Instruction,
    operands: &'i [Operand],
    captures: Captures,
    reaches: Vec<Reach<'i>>,
}

fn before(operand: &Operand) -> Option<Capture> {
    let is_simple = matches!(
        operand,
        Operand::Reg(_) | Operand::Immediate(Immediate::Int(_))
    );
    is_simple.then(|| Capture::Before(operand.clone()))
}

fn literal(operand: &Operand) -> Option<u32> {
    let Operand::Immediate(Immediate::Int(value)) = operand else {
        return None;
    };
    u32::try_from(*value).ok()
}

impl<'i> Reach<'i> {
    fn new(address: &'i Address, space: Option<Space>, writes: bool, size: u32) -> Self {
        Self {
            address: Some(address),
            space,
            writes,
            atomic: false,
            size,
        }
    }

    fn atomic_if(self, atomic: bool) -> Self {
        Self { atomic, ..self }
    }

    fn capture(&self) -> Option<Capture> {
        Some(Capture::Address(self.address?.clone(), self.space))
    }
}

impl<'i> Reader<'i> {
    fn number(&mut self, value: u32) -> Word {
        self.captures.one(Capture::Before(Operand::int(value)))
    }

    /// Captures a register or an integer.
    fn value(&mut self, operand: &Operand) -> Option<Word> {
        Some(self.captures.one(before(operand)?))
    }

    fn value_or(&mut self, operand: Option<&Operand>, default: u32) -> Option<Word> {
        match operand {
            Some(operand) => self.value(operand),
            None => Some(self.number(default)),
        }
    }

    /// Captures the destination, if it is a register.
    fn result(&mut self) -> Option<Word> {
        let result = self.operands.first()?;
        matches!(result, Operand::Reg(_)).then(|| self.captures.one(Capture::After(result.clone())))
    }

    /// Captures an address that is not a [`Reach`].
    fn pointer(&mut self, operand: &Operand, space: Option<Space>) -> Option<Word> {
        let address = operand.address()?.clone();
        Some(self.captures.one(Capture::Address(address, space)))
    }

    /// Notes memory that is accessed, and captures its address.
    fn reach(&mut self, reach: Reach<'i>) -> Option<Word> {
        self.reaches.push(reach);
        Some(self.captures.one(reach.capture()?))
    }

    /// The position of the first memory operand, and the operand.
    fn first_address(&self) -> Option<(usize, &'i Address)> {
        let mut operands = self.operands.iter().enumerate();
        operands.find_map(|(index, operand)| Some((index, operand.address()?)))
    }

    fn fill(&mut self, space: Option<Space>) -> Option<Event> {
        let [at, bytes, _] = self.operands else {
            return None;
        };
        Some(Event::Fill {
            address: self.reach(Reach::new(at.address()?, space, true, 8))?,
            bytes: self.value(bytes)?,
        })
    }

    fn access(&mut self, access: Access) -> Option<Event> {
        let (ty, bytes, writes) = (access.ty?, access.bytes()?, access.writes());
        let (position, at) = self.first_address()?;
        let reads = matches!(access.kind, AccessKind::Load | AccessKind::Atom(_));
        let given = match writes {
            true => self.operands.get(position + 1)?.elements(),
            false => &[],
        };
        if position != usize::from(reads) || (writes && given.len() != access.vector as usize) {
            return None;
        }
        let reach = Reach::new(at, access.space, writes, bytes);
        let address = self.reach(reach.atomic_if(access.is_atomic()))?;
        if let Semantics::Atomic(ordering, scope) = access.semantics {
            let has_outcome = access.kind == AccessKind::Atom(Update::CompareAndSwap)
                && ty != Type::B128
                && matches!(self.operands[0], Operand::Reg(_));
            let sets = [AccessKind::Atom, AccessKind::Red].map(|kind| kind(Update::Or));
            let bits = if scope != Scope::Block {
                None
            } else if access.kind == AccessKind::Red(Update::And) {
                self.value(&given[0]).map(Bits::Keep)
            } else if sets.contains(&access.kind) && ordering.releases() {
                self.value(&given[0]).map(Bits::Set)
            } else {
                None
            };
            let comparison = || Some([self.value(&self.operands[2])?, self.result()?]);
            return Some(Event::Atomic(Atomic {
                address,
                bits,
                comparison: has_outcome.then(comparison).flatten(),
                reads,
                updates: writes && access.kind != AccessKind::Store,
                writes,
                bytes,
                ordering,
                scope,
            }));
        }
        let value = |element: &Operand| {
            if let Operand::Immediate(number) = element {
                return Some(Capture::Before(Operand::int(number.bits(ty) as i64)));
            }
            before(element).filter(|_| ty != Type::B128)
        };
        let values: Option<Vec<Capture>> = given.iter().map(value).collect();
        Some(Event::Access {
            address,
            stored: self.captures.many(values.unwrap_or_default()),
            bits: ty.bytes().min(8) * 8,
            writes,
            volatile: access.is_volatile(),
        })
    }
}
