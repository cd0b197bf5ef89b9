//! Translates the arithmetic that only the proof of a pipeline follows.

use grace_ir::{Computation, Dataflow, Description};
use grace_ptx::{Instruction, Operand, Place, Space, Type};

use super::{Action, Opcode};
use crate::prove::domain::{Operation, Relation, ones};
use crate::prove::program::Slot;
use crate::prove::program::frame::{Translator, width};

impl Translator<'_, '_> {
    pub(super) fn other_arithmetic(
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
