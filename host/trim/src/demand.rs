//! Finds the bits of each register on which anything that the function does may depend.
//!
//! A register has one answer for all its values. Few have several, and the answer errs towards use.

use grace_ir::{
    AccessKind, Dataflow, Operation, Operator, Semantics, Variant, describe, visit_read,
};
use grace_ptx::{Instruction, Operand, Reg, Type};

use crate::registers::Registers;

const ALL: u64 = u64::MAX;

/// The used bits of each register. One of 128 bits has all or none.
pub fn used_bits(registers: &Registers<'_>) -> Vec<u64> {
    let function = registers.function;
    let initial = |reg: Reg| {
        // A result that nothing reads is there on purpose, unless it came with others.
        let is_computed_alone = |&node| {
            let writer = registers.at(node);
            !describe(writer).is_load() && writer.operands[0].elements().len() == 1
        };
        let is_kept = registers.readers(reg).is_empty()
            && registers.writers(reg).iter().any(is_computed_alone);
        match is_kept || registers.is_formal(reg) {
            true => ALL,
            false => 0,
        }
    };
    let all = (0..function.registers.len() as u32).map(Reg);
    let mut used: Vec<u64> = all.map(initial).collect();
    let mut open: Vec<_> = function.instructions().map(|(node, _)| node).collect();
    let mut demands = Vec::new();
    while let Some(node) = open.pop() {
        let instruction = registers.at(node);
        let mut step = Step {
            registers,
            used: &used,
            demands: &mut demands,
        };
        if step.follow(instruction).is_none() {
            visit_read(instruction, &mut |reg| demands.push((reg, ALL)));
        }
        demands.extend(instruction.guard.map(|guard| (guard.reg, ALL)));
        for (reg, bits) in demands.drain(..) {
            if bits & !used[reg.index()] != 0 {
                used[reg.index()] |= bits;
                open.extend(registers.writers(reg));
            }
        }
    }
    used
}

/// The used bits of a value of type `ty`, given those of the register that it is extended to fill.
pub fn before_extension(used: u64, ty: Type) -> u64 {
    let own = low_bits(8 * ty.bytes());
    match ty.is_signed() && used & !own != 0 {
        true => used & own | own ^ own >> 1,
        false => used & own,
    }
}

fn low_bits(count: u32) -> u64 {
    !ALL.unbounded_shl(count)
}

/// Carries use from one instruction's results back to its sources.
struct Step<'a> {
    registers: &'a Registers<'a>,
    used: &'a [u64],
    demands: &'a mut Vec<(Reg, u64)>,
}

impl Step<'_> {
    fn demand(&mut self, operand: &Operand, bits: u64) {
        operand.visit_registers(&mut |reg| self.demands.push((reg, bits)));
    }

    /// Gives `None` for an instruction that may use every bit of its sources.
    fn follow(&mut self, instruction: &Instruction) -> Option<()> {
        let Some(operation) = Operation::of(instruction) else {
            return self.follow_store(instruction);
        };
        let ty = Some(operation.source_ty).filter(|ty| ty.bytes() <= 8)?;
        let (width, is_move) = (8 * ty.bytes(), operation.operator == Operator::Mov);
        match instruction.operands.as_slice() {
            [Operand::Vector(parts), whole @ Operand::Reg(_)] if is_move => {
                let size = width.checked_div(parts.len() as u32)?;
                for (index, part) in (0..).zip(parts) {
                    if let Operand::Reg(part) = part {
                        let used = self.used[part.index()] & low_bits(size);
                        self.demand(whole, used << (index * size));
                    }
                }
            }
            [Operand::Reg(whole), Operand::Vector(parts)] if is_move => {
                let size = width.checked_div(parts.len() as u32)?;
                for (index, part) in (0..).zip(parts) {
                    let used = self.used[whole.index()] >> (index * size);
                    self.demand(part, used & low_bits(size));
                }
            }
            [Operand::Reg(result), sources @ ..] => {
                let moves_bits = operation.is_integer() || is_move;
                if operation.variant != Variant::Plain || !moves_bits || ty == Type::Pred {
                    return None;
                }
                let used = self.used[result.index()];
                let masks = self.of_sources(instruction, operation, used)?;
                for (index, source) in sources.iter().enumerate() {
                    self.demand(source, masks.get(index).copied().unwrap_or(ALL));
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// A weak store uses only as many bits of its values as it writes.
    fn follow_store(&mut self, instruction: &Instruction) -> Option<()> {
        let store = describe(instruction).access().filter(|access| {
            access.kind == AccessKind::Store && access.semantics == Semantics::Weak
        })?;
        let ty = store.ty.filter(|ty| ty.bytes() <= 8)?;
        let [address, values] = instruction.operands.as_slice() else {
            return None;
        };
        self.demand(address, ALL);
        self.demand(values, low_bits(8 * ty.bytes()));
        Some(())
    }

    /// The used bits of an integer instruction's first sources, given those of its result.
    fn of_sources(
        &self,
        instruction: &Instruction,
        operation: Operation,
        used: u64,
    ) -> Option<Vec<u64>> {
        use Operator::*;
        let ty = operation.source_ty;
        let constant = |index: usize| self.registers.constant(instruction.sources().get(index)?);
        let width = 8 * ty.bytes();
        let (inside, sign) = (used & low_bits(width), 1 << (width - 1));
        let count = |index| constant(index).and_then(|n| u32::try_from(n).ok());
        Some(match operation.operator {
            Mov | Not => vec![inside],
            Xor | Selp => vec![inside; 2],
            And => Vec::from([1, 0].map(|other| inside & constant(other).unwrap_or(ALL))),
            Or => Vec::from([1, 0].map(|other| inside & !constant(other).unwrap_or(0))),
            // A carry only moves upwards.
            Add | Sub | Mul | Mad | Neg => vec![low_bits(64 - inside.leading_zeros()); 3],
            Shl => vec![inside.unbounded_shr(count(1)?)],
            Shr => {
                let count = count(1)?;
                let is_filled =
                    ty.is_signed() && inside & !low_bits(width.saturating_sub(count)) != 0;
                vec![inside.unbounded_shl(count) | if is_filled { sign } else { 0 }]
            }
            Cvt => vec![before_extension(before_extension(used, operation.ty), ty)],
            Bfe => {
                let (start, length) = (count(1)?, count(2)?);
                if length == 0 || start.checked_add(length)? > width {
                    return None;
                }
                let field = low_bits(length);
                let is_filled = ty.is_signed() && inside & !field != 0;
                vec![(inside & field | if is_filled { field ^ field >> 1 } else { 0 }) << start]
            }
            Bfi => {
                let (start, length) = (count(2)?, count(3)?);
                if length == 0 || start.checked_add(length)? > width {
                    return None;
                }
                let field = low_bits(length) << start;
                vec![(inside & field) >> start, inside & !field]
            }
            Prmt => {
                let (selectors, mut pair) = (constant(2)?, 0);
                for byte in 0..4 {
                    let (used, selector) = (inside >> (8 * byte) & 0xff, selectors >> (4 * byte));
                    // A selector's top bit asks for the byte's sign.
                    let is_sign = selector & 8 != 0 && used != 0;
                    pair |= if is_sign { 0x80 } else { used } << (8 * (selector & 7));
                }
                vec![pair & low_bits(32), pair >> 32]
            }
            Cvta | Min | Max | Set | Setp(_) => return None,
        })
    }
}
