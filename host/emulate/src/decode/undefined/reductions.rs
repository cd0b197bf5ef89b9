//! Finds where the math library reads the bits of 2/π, by which it reduces a large angle. The
//! optimiser may take that table's address long before, as it does in front of a loop.

use grace_ir::Dataflow;
use grace_ptx::{Function, Instruction, Operand, Reg, Statement};
use rustc_hash::FxHashSet;

use crate::undefined::math_library::is_reduction_table;

/// The registers of a function that point into the table.
pub struct TablePointers(FxHashSet<Reg>);

impl TablePointers {
    pub fn of(function: &Function) -> Self {
        let mut pointers = Self(FxHashSet::default());
        loop {
            let known = pointers.0.len();
            for instruction in function.body.iter().filter_map(Statement::instruction) {
                if matches!(instruction.opcode.name(), "mov" | "add" | "cvta" | "mad")
                    && pointers.are_read_by(instruction)
                    && let Some(&Operand::Reg(result)) = instruction.destination()
                {
                    pointers.0.insert(result);
                }
            }
            if pointers.0.len() == known {
                return pointers;
            }
        }
    }

    /// Whether one of them, or the table's name, is among an instruction's sources.
    pub fn are_read_by(&self, instruction: &Instruction) -> bool {
        instruction.sources().iter().any(|source| {
            let mut is_read =
                matches!(source, Operand::Symbol(name, _) if is_reduction_table(name));
            if !self.0.is_empty() {
                source.visit_registers(&mut |reg| is_read |= self.0.contains(&reg));
            }
            is_read
        })
    }
}
