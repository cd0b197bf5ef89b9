//! Tells which loads have no write beside them, so that it cannot matter who uses their value.
//!
//! Following a value costs instructions in every thread. This spares the common load of a total or a
//! table that was written before the last barrier. A mistake here leaves a load as an access.

use grace_ptx::flow::{Graph, Node};
use grace_ptx::{Base, Instruction, Name, Operand, Reg, Space};

use crate::registers::Registers;

/// How many instructions may lie between a variable's name and an address that derives from it.
const STEPS: u32 = 6;

/// What can happen in one connected part of a kernel that no block barrier divides.
#[derive(Default)]
struct Part<'a> {
    /// The variables that it writes. `None` is any of them.
    writes: Vec<Option<&'a Name>>,
    waits: bool,
    exits: bool,
}

pub struct Rivals<'a> {
    /// The number of each statement's part.
    numbers: Vec<Option<usize>>,
    parts: Vec<Part<'a>>,
}

impl<'a> Rivals<'a> {
    /// Gives `None` if a write may outlast a barrier, or come from elsewhere than this function.
    pub fn new(registers: &Registers<'a>) -> Option<Self> {
        let function = registers.function;
        let reaches_further = |i: &Instruction| {
            matches!(i.opcode.name(), "cp" | "call" | "mapa") || i.opcode.has("async")
        };
        if !function.is_entry || function.instructions().any(|(_, i)| reaches_further(i)) {
            return None;
        }
        let at = |node: Node| function.body.get(node as usize)?.instruction();
        let graph = Graph::new(function).filter(|from, _| !at(from).is_some_and(is_block_barrier));
        let (mut numbers, mut parts) = (vec![None; graph.successors.len()], Vec::new());
        for first in 0..=graph.end() {
            let (mut open, mut part) = (vec![first], Part::default());
            while let Some(node) = open.pop() {
                if numbers[node as usize].is_some() {
                    continue;
                }
                numbers[node as usize] = Some(parts.len());
                open.extend(&graph.successors[node as usize]);
                open.extend(&graph.predecessors[node as usize]);
                part.exits |= node == graph.end();
                part.waits |= at(node).is_some_and(is_block_barrier);
                let write = at(node).filter(|instruction| may_write_shared(instruction));
                (part.writes).extend(write.map(|write| written_variable(registers, write)));
            }
            parts.push(part);
        }
        Some(Self { numbers, parts })
    }

    /// Whether a write may race with the load of `variable` at `node`. What a thread does before it
    /// exits stays unordered with all that others do after their next barrier.
    pub fn may_race(&self, node: Node, variable: &Name) -> bool {
        self.numbers[node as usize].is_none_or(|number| {
            let part = &self.parts[number];
            let is_rival = |written: &Option<&Name>| written.is_none_or(|name| name == variable);
            (part.exits && part.waits) || part.writes.iter().any(is_rival)
        })
    }
}

fn is_block_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.as_str(), "bar.sync" | "barrier.sync")
        && instruction.guard.is_none()
        && instruction.operands.len() == 1
}

fn may_write_shared(instruction: &Instruction) -> bool {
    let opcode = &instruction.opcode;
    instruction.address().is_some()
        && !matches!(opcode.name(), "ld" | "ldmatrix")
        && matches!(
            opcode.space(),
            None | Some(Space::Shared | Space::SharedCluster)
        )
}

fn written_variable<'a>(registers: &Registers<'a>, write: &'a Instruction) -> Option<&'a Name> {
    match &write.address()?.base {
        Base::Symbol(name) => Some(name),
        Base::Reg(reg) => variable_of(registers, *reg, STEPS),
        Base::Absolute => None,
    }
}

/// The variable whose address a register always holds, plus some offset.
fn variable_of<'a>(registers: &Registers<'a>, reg: Reg, steps: u32) -> Option<&'a Name> {
    let (definition, steps) = (registers.definition(reg)?, steps.checked_sub(1)?);
    let terms = match definition.opcode.name() {
        "mov" | "cvt" | "cvta" | "add" => definition.sources(),
        "mad" => definition.sources().get(2..)?,
        _ => return None,
    };
    terms.iter().find_map(|term| match term {
        Operand::Symbol(name, _) => Some(name),
        Operand::Reg(source) => variable_of(registers, *source, steps),
        _ => None,
    })
}
