//! Reads an instruction as an [`Op`], with the values to capture and the memory that it reaches.

mod copies;
mod matrices;

use grace_ptx::{Address, Capture, Immediate, Instruction, Opcode, Operand, Space, Type};

use super::effects;
use super::op::{Op, Strength};
use crate::Form;

pub(super) struct Decoded<'i> {
    pub op: Op,
    pub captures: Vec<Capture>,
    pub reaches: Vec<Reach<'i>>,
}

/// Memory that an instruction accesses, which may be shared memory.
pub(super) struct Reach<'i> {
    /// `None` where a descriptor stands for it.
    pub address: Option<&'i Address>,
    pub space: Option<Space>,
    /// Whether a generic address could be anything but a shared one.
    pub may_be_elsewhere: bool,
    pub form: Form,
    pub writes: bool,
    pub atomic: bool,
    pub size: u32,
}

/// `Ok(None)` for an instruction that cannot matter; an error says what is not modelled.
pub(super) fn decode<'i>(
    instruction: &'i Instruction,
) -> Result<Option<Decoded<'i>>, &'static str> {
    let opcode = &instruction.opcode;
    let reader = Reader {
        opcode,
        operands: &instruction.operands,
    };
    let has_any = |modifiers: &[&str]| modifiers.iter().any(|modifier| opcode.has(modifier));
    let decoded = match opcode.name() {
        "ld" | "st" if opcode.space() == Some(Space::Param) => return Ok(None),
        "st" | "red" if opcode.has("async") => reader.async_store(),
        "st" if opcode.has("bulk") => return Err("a bulk store"),
        "ld" | "ldu" | "st" | "atom" | "red" => reader.access(),
        "fence" | "membar" if has_any(&["async", "async::generic"]) => {
            return Ok((!opcode.has("global")).then(|| simple(Op::ProxyFence, [])));
        }
        "fence" if opcode.has("mbarrier_init") => Some(simple(Op::InitFence, [])),
        "fence" | "membar" if opcode.has("proxy") => return Ok(None),
        "fence" | "membar" => Some(simple(Op::Fence(reader.strength(true, true, true)), [])),
        "bar" | "barrier" => reader.barrier(),
        "mbarrier" if opcode.has("pending_count") => return Ok(None),
        "mbarrier" => reader.mbarrier(),
        "match" | "elect" => return Ok(reader.collective()),
        "cp" if opcode.has("prefetch") => return Ok(None),
        "cp" if opcode
            .modifiers()
            .any(|m| m.starts_with("im2col") || m.starts_with("tile::") || m == "cp_mask") =>
        {
            return Err("a tensor copy that is not of a plain tile");
        }
        "cp" => reader.copy(),
        "ldmatrix" | "stmatrix" => reader.matrix(),
        "wmma" if opcode.has("mma") => return Ok(None),
        "wmma" => reader.rows(),
        "wgmma" if opcode.has("fence") => return Ok(None),
        "wgmma" if opcode.has("sp") => return Err("a sparse matrix product"),
        "wgmma" => reader.product(),
        name if effects::is_harmless(name) => return Ok(None),
        _ => return Err("an unknown instruction"),
    };
    decoded.map(Some).ok_or("an instruction of an unknown form")
}

fn simple<'i, const N: usize>(op: Op, captures: [Capture; N]) -> Decoded<'i> {
    Decoded {
        op,
        captures: captures.into(),
        reaches: Vec::new(),
    }
}

fn number(value: u32) -> Capture {
    Capture::Before(Operand::int(value))
}

fn before(operand: &Operand) -> Option<Capture> {
    let is_simple = matches!(
        operand,
        Operand::Reg(_) | Operand::Immediate(Immediate::Int(_))
    );
    is_simple.then(|| Capture::Before(operand.clone()))
}

fn address(operand: &Operand) -> Option<&Address> {
    match operand {
        Operand::Address(address) => Some(address),
        _ => None,
    }
}

fn literal(operand: &Operand) -> Option<u32> {
    match operand {
        Operand::Immediate(Immediate::Int(value)) => u32::try_from(*value).ok(),
        _ => None,
    }
}

impl<'i> Reach<'i> {
    fn new(
        address: &'i Address,
        space: Option<Space>,
        form: Form,
        writes: bool,
        size: u32,
    ) -> Self {
        Self {
            address: Some(address),
            space,
            may_be_elsewhere: false,
            form,
            writes,
            atomic: false,
            size,
        }
    }

    fn capture(&self) -> Option<Capture> {
        Some(Capture::Address(self.address?.clone(), self.space))
    }

    /// A step that captures this address, and then `more`.
    fn step(self, op: Op, more: impl IntoIterator<Item = Capture>) -> Option<Decoded<'i>> {
        let captures = std::iter::once(self.capture()?).chain(more).collect();
        Some(Decoded {
            op,
            captures,
            reaches: vec![self],
        })
    }
}

/// Each method gives `None` if the operands are not as the manual has them.
struct Reader<'i> {
    opcode: &'i Opcode,
    operands: &'i [Operand],
}

impl<'i> Reader<'i> {
    /// The written semantics and scope, or else these defaults.
    fn strength(&self, acquire: bool, release: bool, wide: bool) -> Strength {
        let has = |modifier| self.opcode.has(modifier);
        let (acquire, release) = match () {
            () if has("acq_rel") => (true, true),
            () if has("acquire") || has("release") || has("relaxed") => {
                (has("acquire"), has("release"))
            }
            () => (acquire, release),
        };
        Strength {
            acquire,
            release,
            wide: has("cluster") || has("gpu") || has("sys") || (wide && !has("cta")),
        }
    }

    /// The position of the first memory operand, and the operand.
    fn first_address(&self) -> Option<(usize, &'i Address)> {
        self.operands
            .iter()
            .enumerate()
            .find_map(|(index, operand)| Some((index, address(operand)?)))
    }

    fn access(&self) -> Option<Decoded<'i>> {
        let (name, ty) = (self.opcode.name(), self.opcode.types().last()?);
        let (position, at) = self.first_address()?;
        let (reads, writes) = (name != "st", !matches!(name, "ld" | "ldu"));
        let stored = self
            .operands
            .get(position + 1)
            .filter(|_| writes)
            .map(Operand::elements);
        let has_result = !matches!(name, "st" | "red");
        if position != usize::from(has_result)
            || (writes && stored?.len() != self.opcode.vector() as usize)
        {
            return None;
        }
        let atomic = effects::is_atomic(self.opcode);
        let reach = Reach::new(
            at,
            self.opcode.space(),
            Form::Plain,
            writes,
            ty.bytes() * self.opcode.vector(),
        );
        let reach = Reach {
            atomic,
            may_be_elsewhere: true,
            ..reach
        };
        if atomic {
            let compared = before(self.operands.get(2).unwrap_or(&Operand::Sink))
                .filter(|_| self.opcode.has("cas"));
            let has_outcome = ty != Type::B128 && matches!(self.operands[0], Operand::Reg(_));
            let outcome = compared
                .filter(|_| has_outcome)
                .map(|c| [c, Capture::After(self.operands[0].clone())]);
            let op = Op::Atomic {
                reads: reads && name != "red",
                updates: reads && writes,
                writes,
                bytes: reach.size,
                strength: self.strength(false, false, true),
            };
            return reach.step(op, outcome.into_iter().flatten());
        }
        let value = |element: &Operand| match element {
            Operand::Immediate(number) => {
                Some(Capture::Before(Operand::int(number.bits(ty) as i64)))
            }
            _ => before(element).filter(|_| ty != Type::B128),
        };
        let values: Option<Vec<Capture>> = stored.unwrap_or_default().iter().map(value).collect();
        let op = match effects::is_volatile(self.opcode) {
            true => Op::Volatile { writes },
            false => Op::Access,
        };
        reach.step(op, values.unwrap_or_default())
    }

    fn collective(&self) -> Option<Decoded<'i>> {
        Some(simple(Op::Collective, [before(self.operands.last()?)?]))
    }

    fn barrier(&self) -> Option<Decoded<'i>> {
        let has = |modifier| self.opcode.has(modifier);
        if has("cluster") {
            let op = if has("arrive") {
                Op::ClusterArrive(self.strength(false, true, true))
            } else {
                Op::ClusterWait
            };
            return Some(simple(op, []));
        }
        let operands = match self.operands {
            [_, middle @ .., _] if has("red") => middle,
            all => all,
        };
        let op = Op::Barrier {
            waits: !has("arrive"),
            aligned: self.opcode.name() == "bar" || has("aligned"),
        };
        Some(match operands {
            [mask] if has("warp") => simple(Op::WarpSync, [before(mask)?]),
            [id] => simple(op, [before(id)?, number(0)]),
            [id, count] => simple(op, [before(id)?, before(count)?]),
            _ => return None,
        })
    }

    fn mbarrier(&self) -> Option<Decoded<'i>> {
        let has = |modifier| self.opcode.has(modifier);
        let (position, at) = self.first_address()?;
        let operand = self.operands.get(position + 1);
        let is_wait = has("test_wait") || has("try_wait");
        let reach = Reach {
            atomic: !has("init") && !has("inval"),
            ..Reach::new(at, self.opcode.space(), Form::Event, !is_wait, 8)
        };
        if has("init") {
            return reach.step(Op::MbarrierInit, [before(operand?)?]);
        }
        if has("inval") {
            return reach.step(Op::MbarrierInval, []);
        }
        if is_wait {
            let parity = if has("parity") {
                Some(before(operand?)?)
            } else {
                None
            };
            let result = matches!(self.operands[0], Operand::Reg(_))
                .then(|| Capture::After(self.operands[0].clone()));
            return reach.step(
                Op::MbarrierWait(self.strength(true, false, false)),
                [result?].into_iter().chain(parity),
            );
        }
        let (drops, completes) = (has("arrive_drop"), has("complete_tx"));
        let arrives = has("arrive") || drops;
        let amounts = match (arrives, has("expect_tx") || completes) {
            (_, true) => [number(arrives.into()), before(operand?)?],
            (true, false) => [operand.map_or(Some(number(1)), before)?, number(0)],
            (false, false) => return None,
        };
        reach.step(
            Op::MbarrierUpdate {
                drops,
                completes,
                strength: self.strength(false, arrives, false),
            },
            amounts,
        )
    }
}
