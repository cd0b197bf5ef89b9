//! Finds the loads that no write can conflict with, so that it cannot matter who uses their value.
//!
//! Following a value costs instructions in every thread. This spares the common load of a total or a
//! table that was written before the last barrier. A mistake here leaves a load as an access.

use grace_ir::flow::{Graph, Node};
use grace_ir::{Arrival, Barrier, Dataflow, Description, Operator, describe};
use grace_ptx::{Base, Instruction, Name, Operand, Reg};
use rustc_hash::FxHashMap;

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

pub struct Conflicts<'a> {
    /// The number of each statement's part.
    numbers: Vec<Node>,
    parts: FxHashMap<Node, Part<'a>>,
}

impl<'a> Conflicts<'a> {
    /// Gives `None` if a write may outlast a barrier, or come from elsewhere than this function.
    pub fn new(registers: &Registers<'a>, graph: &Graph) -> Option<Self> {
        let function = registers.function;
        let mut descriptions = function.instructions().map(|(_, i)| describe(i));
        if !function.is_entry || descriptions.any(Description::may_reach_further) {
            return None;
        }
        let at = |node: Node| function.body.get(node as usize)?.instruction();
        let within = graph.filter(|from, _| !at(from).is_some_and(is_block_barrier));
        let (numbers, mut parts) = (within.weak_components(), FxHashMap::default());
        for (node, &number) in graph.nodes().zip(&numbers) {
            let part: &mut Part<'a> = parts.entry(number).or_default();
            part.exits |= node == graph.end();
            part.waits |= at(node).is_some_and(is_block_barrier);
            let write = at(node).filter(|instruction| describe(instruction).may_write_shared());
            (part.writes).extend(write.map(|write| written_variable(registers, write)));
        }
        Some(Self { numbers, parts })
    }

    /// Whether a write may race with the load of `variable` at `node`. What a thread does before it
    /// exits stays unordered with all that others do after their next barrier.
    pub fn may_race(&self, node: Node, variable: &Name) -> bool {
        let part = &self.parts[&self.numbers[node as usize]];
        let conflicts = |written: &Option<&Name>| written.is_none_or(|name| name == variable);
        (part.exits && part.waits) || part.writes.iter().any(conflicts)
    }
}

/// The variables that a function is seen to write in global memory.
pub fn written_globals<'a>(registers: &Registers<'a>) -> Vec<&'a Name> {
    let instructions = registers
        .function
        .instructions()
        .map(|(_, instruction)| instruction);
    let writes = instructions.filter(|instruction| describe(instruction).may_write_global());
    writes
        .filter_map(|write| written_variable(registers, write))
        .collect()
}

fn is_block_barrier(instruction: &Instruction) -> bool {
    matches!(
        describe(instruction),
        Description::Barrier(Barrier::Block {
            arrival: Arrival::Sync,
            ..
        })
    ) && instruction.guard.is_none()
        && instruction.operands.len() == 1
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
    let terms = match Operator::of(definition)? {
        Operator::Mov | Operator::Cvt | Operator::Cvta | Operator::Add => definition.sources(),
        Operator::Mad => definition.sources().get(2..)?,
        _ => return None,
    };
    terms.iter().find_map(|term| match term {
        Operand::Symbol(name, _) => Some(name),
        Operand::Reg(source) => variable_of(registers, *source, steps),
        _ => None,
    })
}
