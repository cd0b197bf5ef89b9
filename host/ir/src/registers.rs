//! The operands and registers that an instruction reads and writes.

use grace_ptx::{Instruction, Operand, Reg};

use crate::{AccessKind, Arrival, Barrier, Description, Update, describe};

/// Which of an instruction's operands it writes, and which are its sources.
pub trait Dataflow {
    /// The operand that holds the registers which it writes, if any. An opcode that is not known to
    /// only read its first operand is taken to write it.
    fn destination(&self) -> Option<&Operand>;

    /// The operands other than the destination.
    fn sources(&self) -> &[Operand];

    /// Calls `visit` with each register that it may write.
    fn visit_written(&self, visit: &mut impl FnMut(Reg)) {
        for operand in self.results() {
            operand.visit_registers(visit);
        }
    }

    /// The destination, and the second result of a `tcgen05.ld.red`.
    fn results(&self) -> &[Operand];
}

impl Dataflow for Instruction {
    fn destination(&self) -> Option<&Operand> {
        let first = self.operands.first()?;
        // Every pass asks this of every instruction, so it goes by the name and describes nothing.
        let writes = match self.opcode.name() {
            "bar" | "barrier" => self.opcode.has("red"),
            "call" => matches!(first, Operand::List(_)),
            "tcgen05" => self.opcode.has("ld"),
            "bra" | "brx" | "nanosleep" | "stackrestore" => false,
            _ => !matches!(first, Operand::Address(_) | Operand::Indexed(_)),
        };
        writes.then_some(first)
    }

    fn sources(&self) -> &[Operand] {
        &self.operands[self.results().len()..]
    }

    fn results(&self) -> &[Operand] {
        let count = match self.destination() {
            Some(Operand::Vector(_)) if self.opcode.has("red") && self.opcode.has("ld") => 2,
            Some(_) => 1,
            None => 0,
        };
        &self.operands[..count.min(self.operands.len())]
    }
}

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

/// Whether it is a load, or an atomic that is used as one: it adds 0, or swaps a value for itself.
pub fn only_reads(instruction: &Instruction) -> bool {
    let description = describe(instruction);
    let is = |update| (description.access()).is_some_and(|it| it.kind == AccessKind::Atom(update));
    let operand = |index| instruction.operands.get(index);
    let keeps_by_zero = [Update::Add, Update::Or, Update::Xor].into_iter().any(is);
    description.is_load()
        || keeps_by_zero && operand(2) == Some(&Operand::int(0))
        || is(Update::CompareAndSwap) && operand(2) == operand(3)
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
