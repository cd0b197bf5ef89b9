//! Decodes one instruction: hands it to the decoder of its family, and keeps track of its modifiers.

use grace_ir::{Computation, Description, Hint, Unknown, describe_with_rest};
use grace_ptx::{Guard, Instruction, Operand, Place, Type};

use super::order::BasicBlock;
use super::routine::Scope;
use super::{Builder, DecodeError, dependence};
use crate::Watch;
use crate::execute::Halt;
use crate::execute::access::Access;
use crate::float::Format;
use crate::program::{Action, Origin};
use crate::registers::{Predicate, Value};

/// Why an instruction has no ops.
pub enum Refusal {
    /// It is not PTX.
    Malformed(String),
    /// It may be PTX, but this is what the emulator lacks.
    Unsupported(String),
}

pub type Decoded<T = ()> = Result<T, Refusal>;

/// Takes an instruction apart, front to back, and collects its ops. Nothing may be left over: a
/// modifier that is not understood is never ignored.
pub struct Decoder<'a, 'm> {
    pub builder: &'a mut Builder<'m>,
    pub scope: &'a Scope<'a>,
    pub block: &'a BasicBlock,
    /// The observer's number for its accesses.
    pub site: Option<u32>,
    pub is_traced: bool,
    /// See [`Origin::polled`](crate::program::Origin::polled).
    pub polled: Option<(Access, bool)>,
    /// That of an `ld` or an `st`, if no op comes before it to work out its address.
    pub direct_access: Option<Access>,
    /// For a `cvta` that adds a number to its operand, the two.
    pub shifted: Option<(Value, u64)>,
    pub place: Place,
    pub instruction: &'a Instruction,
    /// The operands that have not been taken.
    pub operands: &'a [Operand],
    /// The modifiers that are not in its description, and have not been taken.
    pub modifiers: Vec<&'a str>,
    /// How many scratch rows have been taken.
    pub scratch_rows: u32,
    pub actions: Vec<Action>,
}

impl<'a, 'm> Decoder<'a, 'm> {
    /// The instruction's guard, at least one op, and the origin of the first.
    pub fn decode(
        builder: &'a mut Builder<'m>,
        scope: &'a Scope<'a>,
        block: &'a BasicBlock,
        place: Place,
        instruction: &'a Instruction,
    ) -> Result<(Predicate, Vec<Action>, Origin), DecodeError> {
        let watch = (builder.watched)(place);
        let (description, modifiers) = describe_with_rest(instruction);
        let mut decoder = Self {
            builder,
            scope,
            block,
            site: match watch {
                Some(Watch::Access(site)) => Some(site),
                _ => None,
            },
            is_traced: matches!(watch, Some(Watch::Trace { .. })),
            polled: None,
            direct_access: None,
            shifted: None,
            place,
            instruction,
            operands: &instruction.operands,
            modifiers,
            scratch_rows: 0,
            actions: Vec::new(),
        };
        let mut guard = Predicate::TRUE;
        let result = decoder.guard().and_then(|found| {
            guard = found;
            decoder.dispatch(description)?;
            decoder.finish()?;
            decoder.tag_address()?;
            match &watch {
                Some(Watch::Trace { id, captures }) => decoder.trace(*id, captures),
                _ => Ok(()),
            }
        });
        let mut rule = None;
        match result {
            Ok(()) => rule = Some(Box::new(decoder.rule(description))),
            Err(Refusal::Malformed(cause)) => {
                let cause = format!("`{}` {cause}", instruction.opcode);
                return Err(DecodeError::new(instruction.line, cause));
            }
            Err(Refusal::Unsupported(what)) => {
                decoder.actions.clear();
                decoder.step(move |_, _| Err(Box::new(Halt::Unsupported(what.clone()))));
            }
        }
        let origin = Origin {
            polled: decoder.polled,
            rule,
            ..dependence::of(scope, place, instruction, description)
        };
        Ok((guard, decoder.actions, origin))
    }

    fn guard(&self) -> Decoded<Predicate> {
        match self.instruction.guard {
            Some(Guard { reg, negated }) => Ok(self.predicate_register(reg)?.negated_if(negated)),
            None => Ok(Predicate::TRUE),
        }
    }

    #[warn(clippy::wildcard_enum_match_arm)]
    fn dispatch(&mut self, description: Description<'_>) -> Decoded {
        match description {
            Description::Compute(computation) => match computation {
                Computation::Arithmetic { name, .. } => self.arithmetic(name),
                Computation::Move => self.mov(),
                Computation::ConvertAddress { space, to_generic } => {
                    self.convert_address(space, to_generic)
                }
                Computation::IsInSpace(space) => self.is_in_space(space),
                Computation::MapAddress => self.map_address(),
                Computation::RankOfAddress => self.rank_of_address(),
            },
            Description::Access(access) => self.memory(access),
            Description::Fence(fence) => self.fence(fence),
            Description::Barrier(barrier) => self.barrier(barrier),
            Description::Mbarrier(mbarrier) => self.mbarrier(mbarrier),
            Description::Copy(copy) => self.copy_async(copy),
            Description::Group(queue, group) => self.group(queue, group),
            Description::Matrix(matrix) => self.matrix(matrix),
            Description::Collective(collective) => self.collective(collective),
            Description::Control(control) => self.control(control),
            Description::Call => self.call(),
            Description::Stack(stack) => self.stack(stack),
            Description::TensorMap(edit) => self.edit_tensor_map(edit),
            Description::Texture(texture) => self.texture(texture),
            Description::Fill(space) => self.bulk_store(space),
            Description::Tcgen05(instruction) => self.tcgen05(instruction),
            Description::Hint(hint) => self.hint(hint),
            Description::Unknown(Unknown::Malformed(cause)) => Err(malformed(cause)),
            Description::Unknown(Unknown::Unmodelled(_)) => Err(self.unsupported()),
        }
    }

    fn arithmetic(&mut self, name: &str) -> Decoded {
        let mut types = self.modifiers.iter().filter_map(|m| Type::from_name(m));
        let is_float = types.any(|ty| Format::of(ty).is_some());
        match name {
            "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float => {
                self.float(name)
            }
            "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh"
            | "copysign" | "testp" => self.float(name),
            "add" | "sub" | "mul" | "mad" | "div" | "rem" | "abs" | "neg" | "min" | "max"
            | "addc" | "subc" | "madc" | "mul24" | "mad24" | "sad" => self.integer(name),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc"
            | "clz" | "brev" | "bfind" | "fns" | "bfe" | "bfi" | "bmsk" | "szext" | "prmt" => {
                self.bits(name)
            }
            "setp" => self.set_predicate(),
            "set" => self.set(),
            "selp" => self.select(),
            "slct" => self.select_by_sign(),
            "clusterlaunchcontrol" => self.query_cancel(),
            "cvt" if self.is_small_conversion() => self.convert_small(),
            "cvt" => self.convert(),
            "dp4a" | "dp2a" => self.dot_product(name == "dp4a"),
            _ if name.starts_with('v') => self.video(name),
            _ => Err(self.unsupported()),
        }
    }

    fn hint(&mut self, hint: Hint) -> Decoded {
        match hint {
            Hint::Sleep => return self.sleep(),
            Hint::Breakpoint => return self.trap("brkpt"),
            Hint::CreatePolicy => {
                let result = self.destination(Type::B64)?;
                self.copy(result, Value::ZERO);
            }
            // The launch before this one has ended, so only an observer has a use for it.
            Hint::GridDependency => {
                let event = match self.take("wait") {
                    true => crate::GridEvent::Wait,
                    false => crate::GridEvent::Trigger,
                };
                self.step(move |cx, lanes| {
                    cx.show_order(|warp| crate::Order::Grid { warp, lanes, event });
                    Ok(())
                });
            }
            // These can affect only speed, whatever their modifiers.
            Hint::Prefetch | Hint::Discard | Hint::SetRegisterCount | Hint::Profile => {
                self.step(|_, _| Ok(()))
            }
        }
        self.operands = &[];
        self.modifiers.clear();
        Ok(())
    }

    fn finish(&self) -> Decoded {
        if !self.modifiers.is_empty() {
            Err(self.unsupported())
        } else if !self.operands.is_empty() {
            Err(malformed("has too many operands"))
        } else {
            Ok(())
        }
    }

    pub fn unsupported(&self) -> Refusal {
        Refusal::Unsupported(format!("`{}`", self.instruction.opcode))
    }

    /// Takes a modifier, if it is there.
    pub fn take(&mut self, modifier: &str) -> bool {
        self.take_with(|m| (m == modifier).then_some(())).is_some()
    }

    /// Takes the first modifier that `parse` knows.
    pub fn take_with<T>(&mut self, parse: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, found) = modifiers.find_map(|(index, m)| Some((index, parse(m)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    /// Takes one of several modifiers, and returns what it stands for.
    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|m| Some(choices.iter().find(|(name, _)| *name == m)?.1))
    }

    /// Like [`Decoder::choose`], where one must be there.
    pub fn require<T: Copy>(&mut self, choices: &[(&str, T)]) -> Decoded<T> {
        self.choose(choices).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            malformed(format!("needs one of .{}", names.join(", .")))
        })
    }

    /// Takes modifiers that make no difference here.
    pub fn ignore(&mut self, modifiers: &[&str]) {
        self.modifiers.retain(|m| !modifiers.contains(m));
    }

    /// Takes the next type, which must pass `is_allowed`.
    pub fn ty(&mut self, is_allowed: impl Fn(Type) -> bool) -> Decoded<Type> {
        let is_newer_type = |m: &&str| {
            m.contains(|c: char| c.is_ascii_digit())
                && m.starts_with(['b', 'e', 'f', 's', 'u'])
                && Type::from_name(m).is_none()
        };
        if self.modifiers.iter().any(is_newer_type) {
            return Err(self.unsupported());
        }
        self.known_type(is_allowed)
    }

    /// Like [`Decoder::ty`], where other modifiers look like types.
    pub fn known_type(&mut self, is_allowed: impl Fn(Type) -> bool) -> Decoded<Type> {
        match self.take_with(Type::from_name) {
            Some(ty) if is_allowed(ty) => Ok(ty),
            Some(ty) => Err(malformed(format!("cannot have the type .{}", ty.name()))),
            None => Err(malformed("lacks a type")),
        }
    }

    /// Refuses an instruction with a further type, such as one that mixes precisions.
    pub fn no_more_types(&self) -> Decoded {
        match self.modifiers.iter().any(|m| Type::from_name(m).is_some()) {
            true => Err(self.unsupported()),
            false => Ok(()),
        }
    }
}

/// `cause` goes on from the opcode: "has too many operands".
pub fn malformed(cause: impl Into<String>) -> Refusal {
    Refusal::Malformed(cause.into())
}

/// The width of a type in bits.
pub fn width(ty: Type) -> u32 {
    ty.bytes() * 8
}

/// An integer type of 16 to 64 bits.
pub fn is_integer(ty: Type) -> bool {
    ty.is_integer() && ty.bytes() > 1
}

/// An integer type of 32 bits.
pub fn is_word(ty: Type) -> bool {
    ty.is_integer() && ty.bytes() == 4
}
