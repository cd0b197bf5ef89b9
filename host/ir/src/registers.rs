//! The operands and registers that an instruction reads and writes.

use grace_ptx::{Instruction, Operand, Reg};

use crate::{Arrival, Barrier, Description, describe};

/// The operands that an instruction may read: its sources, and the destination of one that adds to
/// it or is not known.
pub fn inputs(instruction: &Instruction) -> &[Operand] {
    match describe(instruction).may_read_destination() {
        true => &instruction.operands,
        false => instruction.sources(),
    }
}

/// Calls `visit` with each register that an instruction may read, its guard last.
pub fn visit_read(instruction: &Instruction, visit: &mut impl FnMut(Reg)) {
    for operand in inputs(instruction) {
        operand.visit_registers(visit);
    }
    if let Some(guard) = instruction.guard {
        visit(guard.reg);
    }
}

/// The registers that an instruction may write.
pub fn written(instruction: &Instruction) -> Vec<Reg> {
    let mut registers = Vec::new();
    instruction.visit_written(&mut |reg| registers.push(reg));
    registers
}

/// The operands that name a barrier and its threads: all but a reduction's result and predicate.
pub fn barrier_operands(barrier: &Instruction) -> &[Operand] {
    let reduces = matches!(
        describe(barrier),
        Description::Barrier(Barrier::Block {
            arrival: Arrival::Reduce,
            ..
        })
    );
    match barrier.operands.as_slice() {
        [_, middle @ .., _] if reduces => middle,
        all => all,
    }
}
