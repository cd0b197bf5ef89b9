//! Keeps a thread that polls a flag from locking and sending every attempt.

use grace_analyze::{Moment, TracedInstruction, TracedInstructions};
use grace_ir::{Access, AccessKind, Event, Update, describe, respell};
use grace_ptx::{Base, Instruction, Label, Operand, Reg, Type};
use rustc_hash::FxHashMap;

use crate::emit::Emitter;
use crate::trace::widen;

/// Which instructions may be repeated to no effect, as in a loop that waits for a flag. Each has a
/// bit in one register, which is set while the host knows all that another execution could tell it.
pub(crate) struct Polls {
    pub bits: FxHashMap<u32, u32>,
    /// The bits of the fences.
    pub fences: u32,
}

impl Polls {
    pub fn new(traced: &TracedInstructions) -> Self {
        let may_repeat = |traced: &TracedInstruction| {
            let reads_flag = traced.moment == Moment::Together && traced.event.can_observe();
            reads_flag
                || traced.event.is_mbarrier_wait()
                || matches!(traced.event, Event::Fence(..))
        };
        let repeating = (0..)
            .zip(&traced.all)
            .filter(|(_, traced)| may_repeat(traced));
        let (mut bits, mut fences) = (FxHashMap::default(), 0);
        for ((number, traced), bit) in repeating.zip(0..u32::BITS) {
            bits.insert(number, 1 << bit);
            fences |= u32::from(matches!(traced.event, Event::Fence(..))) << bit;
        }
        Self { bits, fences }
    }
}

/// What is needed to tell that an atomic would only repeat its last execution.
pub(crate) struct Poll {
    /// How to tell whether it changed the value.
    effect: Effect,
    /// A load of the same memory, into `found`.
    peek: Instruction,
    result: Reg,
    found: Reg,
    /// The address and the operands, and what they were last time.
    inputs: Vec<(Reg, Reg)>,
    last_result: Reg,
}

impl Poll {
    /// Gives `None` unless it is a load of one value, or has a result of 32 or 64 bits.
    pub fn new(out: &mut Emitter<'_>, instruction: &Instruction, pointer: Reg) -> Option<Self> {
        let [
            Operand::Reg(result),
            Operand::Address(address),
            operands @ ..,
        ] = instruction.operands.as_slice()
        else {
            return None;
        };
        let access = describe(instruction).access()?;
        let (accessed, bytes) = (access.ty?, out.type_of(*result).bytes());
        let is_load = access.kind == AccessKind::Load;
        let ty = [Type::B16, Type::B32, Type::B64].into_iter().find(|ty| {
            ty.bytes() == bytes && (is_load || (accessed.bytes() == bytes && bytes > 2))
        })?;
        let loaded = if is_load { accessed } else { ty };
        let effect = Effect::of(out, access, operands, ty);
        // The atomic may overwrite its own address register.
        let mut address = address.clone();
        if let Base::Reg(reg) = &mut address.base {
            *reg = out.copy_address(*reg);
        }
        let found = out.register(ty);
        let peek = Instruction {
            opcode: respell::acquiring(access, loaded),
            operands: vec![found.into(), Operand::Address(address)],
            ..instruction.clone()
        };
        let variable = operands
            .iter()
            .filter(|operand| matches!(operand, Operand::Reg(_)));
        let now: Vec<Reg> = variable
            .map(|operand| widen(out, operand))
            .chain([pointer])
            .collect();
        let inputs = now
            .into_iter()
            .map(|now| (now, out.register(Type::B64)))
            .collect();
        Some(Self {
            effect,
            peek,
            result: *result,
            found,
            inputs,
            last_result: out.register(ty),
        })
    }

    fn ty(&self, out: &Emitter<'_>) -> &'static str {
        out.type_of(self.found).name()
    }

    /// If this is a repeat, with the same inputs and the same value there, goes to `done` with that.
    pub fn try_repeat(&self, out: &mut Emitter<'_>, is_repeat: Reg, done: Label) {
        let (ty, fresh) = (self.ty(out), out.label());
        for &(now, last) in &self.inputs {
            out.emit("setp.eq.and.b64", (is_repeat, now, last, is_repeat));
        }
        out.branch_if(is_repeat, false, fresh);
        out.push(self.peek.clone());
        let is_same = out.predicate(&format!("setp.eq.{ty}"), (self.found, self.last_result));
        out.branch_if(is_same, false, fresh);
        out.emit(&format!("mov.{ty}"), (self.result, self.found));
        out.branch(None, done);
        out.place(fresh);
    }

    /// Remembers the execution that has just been made. Gives a predicate: whether it may have
    /// changed the value. Memory cannot tell, since another block may have changed it back.
    pub fn conclude(&self, out: &mut Emitter<'_>) -> Reg {
        let (ty, old) = (self.ty(out), self.last_result);
        self.inputs
            .iter()
            .for_each(|&(now, last)| out.emit("mov.b64", (last, now)));
        out.emit(&format!("mov.{ty}"), (old, self.result));
        let differs = format!("setp.ne.{ty}");
        match self.effect {
            Effect::Fixed(changes) => out.predicate("setp.ne.b32", (changes, 0)),
            Effect::UnlessZero(operand) => out.predicate(&differs, (operand, 0)),
            Effect::Exchange(new) => out.predicate(&differs, (new, old)),
            Effect::Compare(expected, new) => {
                let is_new = out.predicate(&differs, (new, old));
                out.predicate(&format!("setp.eq.and.{ty}"), (expected, old, is_new))
            }
        }
    }
}

/// When an atomic changes the value that it finds. The registers are copies of its operands.
#[derive(Clone, Copy)]
enum Effect {
    /// Never, or for all that is known always.
    Fixed(bool),
    UnlessZero(Reg),
    Exchange(Reg),
    Compare(Reg, Reg),
}

impl Effect {
    fn of(out: &mut Emitter<'_>, access: Access, operands: &[Operand], ty: Type) -> Self {
        let AccessKind::Atom(update) = access.kind else {
            return Self::Fixed(false);
        };
        let mut copy = |operand: &Operand| out.compute(ty, &format!("mov.{}", ty.name()), operand);
        match (update, operands) {
            _ if !access.ty.is_some_and(Type::is_integer) => Self::Fixed(true),
            (Update::CompareAndSwap, [expected, new, ..]) => {
                Self::Compare(copy(expected), copy(new))
            }
            (Update::Exchange, [new, ..]) => Self::Exchange(copy(new)),
            (Update::Add | Update::Or | Update::Xor, [operand, ..]) => {
                Self::UnlessZero(copy(operand))
            }
            _ => Self::Fixed(true),
        }
    }
}
