//! Translates the instructions that compute addresses and predicates.
//!
//! An instruction is translated only if all its modifiers are known, since one such as `.sat`
//! changes its meaning.

use grace_ir::{Computation, Description};
use grace_ptx::{Instruction, Operand, Space, Type};

use super::frame::{Translator, width};
use super::{Op, Slot};
use crate::prove::domain::{Operation, Relation, ones};

/// The operation of an instruction that has two operands of its own type, or one.
fn plain_operation(name: &str, signed: bool) -> Option<Operation> {
    Some(match name {
        "add" => Operation::Add,
        "sub" => Operation::Subtract,
        "div" => Operation::Divide { signed },
        "rem" => Operation::Remainder { signed },
        "min" => Operation::Min { signed },
        "max" => Operation::Max { signed },
        "and" => Operation::And,
        "or" => Operation::Or,
        "xor" => Operation::Xor,
        _ => return None,
    })
}

impl Translator<'_, '_> {
    /// Translates an instruction, if it is one of those that are understood.
    pub fn integer(
        &mut self,
        instruction: &Instruction,
        description: Description<'_>,
    ) -> Option<()> {
        let opcode = &instruction.opcode;
        let (to, operands) = instruction.operands.split_first()?;
        let ty = opcode.types().next().filter(|ty| ty.bytes() <= 8)?;
        let is_number = ty.is_integer() || ty == Type::Pred;
        let mut others = opcode.modifiers().filter(|m| Type::from_name(m).is_none());
        let modifiers = [(); 3].map(|()| others.next().unwrap_or(""));
        let value = match (opcode.name(), modifiers, operands) {
            ("mov", ["", ..], [from]) if matches!(to, Operand::Vector(_)) => {
                return self.unpack(to.elements(), from, ty);
            }
            ("mov", ["", ..], [Operand::Vector(parts)]) => self.pack(parts, ty)?,
            ("mov", ["", ..], [from]) => self.read(from, ty),
            ("selp", ["", ..], [a, b, condition]) => {
                let (a, b) = (self.read(a, ty), self.read(b, ty));
                let condition = self.read(condition, Type::Pred);
                self.code.compute(Operation::Select, &[a, b, condition])
            }
            _ if !is_number => return None,
            ("setp", [relation, logic, ""], _) => {
                return self.compare(to, operands, ty, relation, logic);
            }
            ("cvt", ["", ..], [from]) => {
                let source = opcode.types().nth(1).filter(|ty| ty.is_integer())?;
                let value = self.read(from, source);
                self.code.resize(value, width(ty), source.is_signed())
            }
            (_, _, [from])
                if let Description::Compute(Computation::ConvertAddress { space, to_generic }) =
                    description =>
            {
                self.convert_address(space, to_generic, from, ty)?
            }
            ("shfl", ["sync", "idx", ""], _) => self.shuffle(operands)?,
            (name, [modifier, "", _], _) => self.arithmetic(name, modifier, operands, ty)?,
            _ => return None,
        };
        match to {
            Operand::Pair(first, second) => {
                self.write(first, value, false);
                self.clobber(second);
            }
            _ => self.write(to, value, ty.is_signed()),
        }
        Some(())
    }

    fn arithmetic(
        &mut self,
        name: &str,
        modifier: &str,
        operands: &[Operand],
        ty: Type,
    ) -> Option<Slot> {
        let (bits, signed) = (width(ty), ty.is_signed());
        let a = self.read(operands.first()?, ty);
        Some(match (name, modifier, &operands[1..]) {
            ("mul", part, [b]) => self.product(a, b, part, ty)?,
            ("mad", part, [b, c]) => {
                let product = self.product(a, b, part, ty)?;
                let c = self.read(c, unsigned(self.code.bits(product))?);
                self.code.compute(Operation::Add, &[product, c])
            }
            ("shl" | "shr", "", [distance]) => {
                let distance = self.read(distance, Type::U32);
                let shift = match name {
                    "shl" => Operation::ShiftLeft,
                    _ => Operation::ShiftRight { signed },
                };
                self.code.compute(shift, &[a, distance])
            }
            ("bfe", "", [start, length]) => self.extract(a, start, length, signed)?,
            ("bfi", "", [into, start, length]) => {
                let into = self.read(into, ty);
                self.insert(a, into, start, length)
            }
            ("bmsk", "clamp", [length]) => {
                let length = self.read(length, Type::U32);
                let mask = self.code.low_bits(length, bits);
                self.code.compute(Operation::ShiftLeft, &[mask, a])
            }
            ("not", "", []) => self.code.not(a),
            ("neg", "", []) => self.code.compute_with(Operation::Multiply, a, u64::MAX),
            ("abs", "", []) => {
                let negated = self.code.compute_with(Operation::Multiply, a, u64::MAX);
                let max = Operation::Max { signed: true };
                self.code.compute(max, &[a, negated])
            }
            ("brev", "", []) => self.code.compute(Operation::ReverseBits, &[a]),
            ("popc" | "clz", "", []) => {
                let count = match name {
                    "popc" => self.code.compute(Operation::CountOnes, &[a]),
                    _ => self.code.compute(Operation::LeadingZeros, &[a]),
                };
                self.code.resize(count, 32, false)
            }
            ("bfind", "" | "shiftamt", []) if !signed => self.find_top_bit(a, modifier),
            (_, "", [b]) | ("add" | "sub", "cc", [b]) => {
                let b = self.read(b, ty);
                self.code.compute(plain_operation(name, signed)?, &[a, b])
            }
            _ => return None,
        })
    }

    fn product(&mut self, a: Slot, b: &Operand, part: &str, ty: Type) -> Option<Slot> {
        let (b, signed) = (self.read(b, ty), ty.is_signed());
        Some(match part {
            "lo" => self.code.compute(Operation::Multiply, &[a, b]),
            "hi" => self
                .code
                .compute(Operation::MultiplyHigh { signed }, &[a, b]),
            "wide" if ty.bytes() <= 4 => {
                let factors = [a, b].map(|x| self.code.resize(x, 2 * width(ty), signed));
                self.code.compute(Operation::Multiply, &factors)
            }
            _ => return None,
        })
    }

    /// The start or the length of a bit field.
    fn field_bound(&mut self, operand: &Operand) -> Slot {
        let value = self.read(operand, Type::U32);
        self.code.compute_with(Operation::And, value, 0xff)
    }

    fn extract(
        &mut self,
        a: Slot,
        start: &Operand,
        length: &Operand,
        signed: bool,
    ) -> Option<Slot> {
        let bits = self.code.bits(a);
        let right = Operation::ShiftRight { signed };
        if signed {
            let (start, length) = (self.literal(start)?, self.literal(length)?);
            let above = u64::from(bits).checked_sub(start + length)?;
            let raised = self.code.compute_with(Operation::ShiftLeft, a, above);
            return (length > 0).then(|| self.code.compute_with(right, raised, above + start));
        }
        let (start, length) = (self.field_bound(start), self.field_bound(length));
        let lowered = self.code.compute(right, &[a, start]);
        let mask = self.code.low_bits(length, bits);
        Some(self.code.compute(Operation::And, &[lowered, mask]))
    }

    fn insert(&mut self, field: Slot, into: Slot, start: &Operand, length: &Operand) -> Slot {
        let (start, length) = (self.field_bound(start), self.field_bound(length));
        let code = &mut self.code;
        let mask = code.low_bits(length, code.bits(into));
        let field = code.compute(Operation::And, &[field, mask]);
        let [field, mask] = [field, mask].map(|x| code.compute(Operation::ShiftLeft, &[x, start]));
        let keep = code.not(mask);
        let rest = code.compute(Operation::And, &[into, keep]);
        code.compute(Operation::Or, &[rest, field])
    }

    fn find_top_bit(&mut self, a: Slot, modifier: &str) -> Slot {
        let code = &mut self.code;
        let zeros = code.compute(Operation::LeadingZeros, &[a]);
        let zeros = code.resize(zeros, 32, false);
        if modifier.is_empty() {
            let top = code.number(u64::from(code.bits(a)) - 1, 32);
            return code.compute(Operation::Subtract, &[top, zeros]);
        }
        let is_zero = code.compute_with(Operation::Compare(Relation::EQUAL), a, 0);
        let none = code.number(u64::MAX, 32);
        code.compute(Operation::Select, &[none, zeros, is_zero])
    }

    fn literal(&mut self, operand: &Operand) -> Option<u64> {
        let slot = self.read(operand, Type::U32);
        self.code.program.number(slot)
    }

    fn compare(
        &mut self,
        to: &Operand,
        operands: &[Operand],
        ty: Type,
        relation: &str,
        logic: &str,
    ) -> Option<()> {
        let relation = Relation::from_name(relation, ty.is_signed())?;
        let (compared, combined) = match (operands, logic) {
            ([a, b], "") => ([a, b], None),
            ([a, b, c], "and" | "or" | "xor") => {
                let logic = plain_operation(logic, false)?;
                ([a, b], Some((logic, self.read(c, Type::Pred))))
            }
            _ => return None,
        };
        let compared = compared.map(|operand| self.read(operand, ty));
        let mut result = |relation| {
            let truth = self.code.compute(Operation::Compare(relation), &compared);
            combined.map_or(truth, |(logic, c)| self.code.compute(logic, &[truth, c]))
        };
        let truth = result(relation);
        match to {
            Operand::Pair(first, second) => {
                let opposite = result(relation.negated());
                self.write(first, truth, false);
                self.write(second, opposite, false);
            }
            _ => self.write(to, truth, false),
        }
        Some(())
    }

    fn convert_address(
        &mut self,
        space: Space,
        to_generic: bool,
        from: &Operand,
        ty: Type,
    ) -> Option<Slot> {
        let address = self.read(from, ty);
        let shared = match space {
            Space::Shared => true,
            Space::Local => false,
            Space::Global => return Some(self.code.compute(Operation::GlobalAddress, &[address])),
            _ => return None,
        };
        let convert = Operation::ConvertAddress { shared, to_generic };
        Some(self.code.compute(convert, &[address]))
    }

    /// A shuffle across the whole warp. Elsewhere, the other lane may be absent or out of step.
    fn shuffle(&mut self, operands: &[Operand]) -> Option<Slot> {
        let [value, lane, clamp, mask] = operands else {
            return None;
        };
        let [value, lane, clamp, mask] =
            [value, lane, clamp, mask].map(|o| self.read(o, Type::B32));
        let code = &mut self.code;
        let equal = Operation::Compare(Relation::EQUAL);
        let is_unclamped = code.compute_with(equal, clamp, 31);
        let is_full = code.compute_with(equal, mask, ones(32));
        let is_plain = code.compute(Operation::And, &[is_unclamped, is_full]);
        let unknown = code.unknown(32);
        let lane = code.compute(Operation::Select, &[lane, unknown, is_plain]);
        let to = code.slot(32);
        self.is_convergent.then(|| {
            code.push(Op::Shuffle { to, value, lane });
            to
        })
    }

    fn pack(&mut self, parts: &[Operand], ty: Type) -> Option<Slot> {
        let part = part_type(ty, parts.len())?;
        let mut whole = self.code.number(0, width(ty));
        for (operand, distance) in parts.iter().zip((0..).step_by(width(part).into())) {
            let value = self.read(operand, part);
            let value = self.code.resize(value, width(ty), false);
            let value = self
                .code
                .compute_with(Operation::ShiftLeft, value, distance);
            whole = self.code.compute(Operation::Or, &[whole, value]);
        }
        Some(whole)
    }

    fn unpack(&mut self, parts: &[Operand], from: &Operand, ty: Type) -> Option<()> {
        let bits = width(part_type(ty, parts.len())?);
        let whole = self.read(from, ty);
        let whole = self.code.compute(Operation::Copy, &[whole]);
        for (operand, distance) in parts.iter().zip((0..).step_by(bits.into())) {
            let right = Operation::ShiftRight { signed: false };
            let value = self.code.compute_with(right, whole, distance);
            let value = self.code.resize(value, bits, false);
            self.write(operand, value, false);
        }
        Some(())
    }
}

fn unsigned(bits: u8) -> Option<Type> {
    let types = [Type::U8, Type::U16, Type::U32, Type::U64];
    types.into_iter().find(|&ty| width(ty) == bits)
}

/// The type of each of `count` equal parts of `ty`.
fn part_type(ty: Type, count: usize) -> Option<Type> {
    matches!(count, 1 | 2 | 4).then(|| unsigned(width(ty) / count as u8))?
}
