//! Tidies an inlined function. It removes the moves of arguments, those to and from the runtime's
//! state, and branches over jumps.
//!
//! `ptxas` would remove them too. The emulator runs the PTX as it is, and they would be half its work.

use grace_ir::{Control, Dataflow, Operator, control};
use grace_ptx::{Address, Base, Instruction, Operand, Reg, Statement, Type};

/// The statements of one inlined function.
pub(crate) struct Inlined<'a> {
    pub body: Vec<Statement>,
    /// The type of each register of the function that it is inlined into.
    pub types: &'a [Type],
    /// Registers from this one on are the inlined function's own.
    pub first_own: Reg,
}

impl Inlined<'_> {
    pub fn tidy(mut self) -> Vec<Statement> {
        for at in (0..self.body.len()).rev() {
            if let Some((to, from)) = self.copy_at(at)
                && (self.read_source_instead(at, to, from)
                    || self.write_target_instead(at, to, from))
            {
                self.body.remove(at);
            } else if self.jump_straight(at) {
                self.body.remove(at + 1);
            }
        }
        self.body
    }

    /// Turns a branch that only skips a jump into that jump, under the opposite guard.
    fn jump_straight(&mut self, at: usize) -> bool {
        let [
            Statement::Instruction(branch),
            Statement::Instruction(jump),
            Statement::Label(next),
            ..,
        ] = &mut self.body[at..]
        else {
            return false;
        };
        let skips_jump = control(branch) == Some(Control::Branch)
            && branch.targets() == [*next]
            && control(jump) == Some(Control::Branch)
            && jump.guard.is_none();
        match &mut branch.guard {
            Some(guard) if skips_jump => {
                guard.negated ^= true;
                branch.operands = jump.operands.clone();
                true
            }
            _ => false,
        }
    }

    /// The target and the source of a move between two registers of one type.
    fn copy_at(&self, at: usize) -> Option<(Reg, Reg)> {
        let instruction = self.body[at].instruction()?;
        let &[Operand::Reg(to), Operand::Reg(from)] = instruction.operands.as_slice() else {
            return None;
        };
        let is_copy =
            Operator::of(instruction) == Some(Operator::Mov) && instruction.guard.is_none();
        (is_copy && self.types[to.index()] == self.types[from.index()]).then_some((to, from))
    }

    fn positions(&self, test: impl Fn(&Instruction) -> bool) -> Vec<usize> {
        let holds = |&at: &usize| self.body[at].instruction().is_some_and(&test);
        (0..self.body.len()).filter(holds).collect()
    }

    fn writes(&self, reg: Reg) -> Vec<usize> {
        self.positions(|instruction| {
            let mut is_written = false;
            instruction.visit_written(&mut |written| is_written |= written == reg);
            is_written
        })
    }

    fn reads(&self, reg: Reg) -> Vec<usize> {
        self.positions(|instruction| {
            let mut is_read = instruction.guard.is_some_and(|guard| guard.reg == reg);
            for operand in instruction.sources() {
                operand.visit_registers(&mut |read| is_read |= read == reg);
            }
            is_read
        })
    }

    /// Makes the readers of `to` read `from`, if that still has the value there.
    fn read_source_instead(&mut self, at: usize, to: Reg, from: Reg) -> bool {
        if to < self.first_own || self.types[to.index()] == Type::Pred || self.writes(to) != [at] {
            return false;
        }
        let (reads, changes) = (self.reads(to), self.writes(from));
        let between = at + 1..reads.last().map_or(at + 1, |&last| last.max(at + 1));
        let is_straight = reads.first().is_none_or(|&first| first > at)
            && !(self.body[between.clone()].iter()).any(|s| matches!(s, Statement::Label(_)));
        if !(changes.is_empty() || (is_straight && !changes.iter().any(|c| between.contains(c)))) {
            return false;
        }
        for at in reads {
            if let Statement::Instruction(instruction) = &mut self.body[at] {
                (instruction.operands.iter_mut()).for_each(|operand| rename(operand, to, from));
            }
        }
        true
    }

    /// Makes the instruction before the move write `to`, if the move alone reads its result.
    fn write_target_instead(&mut self, at: usize, to: Reg, from: Reg) -> bool {
        let is_temporary = from >= self.first_own
            && at > 0
            && self.writes(from) == [at - 1]
            && self.reads(from) == [at];
        match &mut self.body[at.saturating_sub(1)] {
            Statement::Instruction(earlier) if is_temporary && earlier.guard.is_none() => {
                rename(&mut earlier.operands[0], from, to);
                true
            }
            _ => false,
        }
    }
}

fn rename(operand: &mut Operand, old: Reg, new: Reg) {
    operand.rewrite_leaves(&mut |leaf| match leaf {
        Operand::Reg(reg)
        | Operand::Address(Address {
            base: Base::Reg(reg),
            ..
        }) if *reg == old => *reg = new,
        _ => {}
    });
}
