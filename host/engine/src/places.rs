//! Turns instructions into places in the user's source.

use grace_ptx::{Instruction, Place};
use grace_report::{Access, Op, Position};

use crate::subject::Subject;

/// Where an instruction comes from.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    /// The outermost inlined call site, or else the line of PTX.
    pub at: Position,
    /// The frames inside that, innermost first.
    pub stack: Vec<Position>,
    pub ptx_line: u32,
}

impl Source {
    /// The source of an instruction of the subject's module, or of one that was made from it.
    /// Without one, or for the runtime's own code, it is the kernel's declaration.
    pub fn of(subject: &Subject, instruction: Option<&Instruction>) -> Self {
        let instruction = instruction.filter(|instruction| instruction.line != 0);
        let ptx_line =
            instruction.map_or(subject.code.kernel().line, |instruction| instruction.line);
        let frames = instruction
            .and_then(|i| i.location)
            .into_iter()
            .flat_map(|id| subject.code.module.frames(id));
        let mut stack: Vec<Position> = frames
            .filter(|frame| frame.line != 0)
            .filter_map(|frame| {
                let file = subject.code.module.files.get(&frame.file)?.clone();
                Some(Position {
                    file,
                    line: frame.line,
                    column: frame.column,
                })
            })
            .collect();
        let in_ptx = || Position {
            file: subject.code.path.display().to_string(),
            line: ptx_line,
            column: 0,
        };
        Self {
            at: stack.pop().unwrap_or_else(in_ptx),
            stack,
            ptx_line,
        }
    }

    pub fn at(subject: &Subject, place: Place) -> Self {
        Self::of(subject, subject.code.module.instruction(place))
    }

    /// One thread at this place, touching no memory.
    pub fn visited(self, subject: &Subject, op: Op, block: u64, thread: u32) -> Access {
        Access {
            op,
            atomic: false,
            at: self.at,
            stack: self.stack,
            ptx_line: self.ptx_line,
            block: subject.shape.block_index(block),
            thread: subject.shape.thread_index(thread),
            space: None,
            symbol: None,
            buffer: None,
            work: None,
            offset: 0,
            size: 0,
        }
    }
}

pub(crate) fn op(writes: bool) -> Op {
    if writes { Op::Write } else { Op::Read }
}
