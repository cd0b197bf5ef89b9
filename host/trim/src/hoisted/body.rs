//! What the search for the uses of loaded values knows about a function.

use std::cell::Cell;

use grace_ir::flow::{Blocks, Graph, Node};
use grace_ir::{Dataflow, Operation, Operator, Variant, describe, written};
use grace_ptx::{Guard, Instruction, Operand, Reg, Space, Statement, Type};

use crate::registers::Registers;

/// The steps that the searches in a function may take, and how many more each statement adds.
/// Loads that come after they have run out stay accesses.
const FUEL: usize = 1 << 20;
const FUEL_PER_STATEMENT: usize = 64;

/// Through how many `and`s and `or`s the order of two tests is looked for.
const TEST_STEPS: u32 = 4;

/// A condition without which an instruction's result does not depend on one of its sources.
#[derive(Clone, Copy)]
pub enum Gate {
    Holds(Guard),
    NonZero(Reg),
}

pub struct Body<'a> {
    pub registers: &'a Registers<'a>,
    pub graph: Graph,
    blocks: Blocks,
    /// For each register, whether it may be computed from a load that may be hoisted.
    is_loaded: Vec<bool>,
    fuel: Cell<usize>,
}

impl<'a> Body<'a> {
    /// `loads` are the loads that may be hoisted.
    pub fn new(
        registers: &'a Registers<'a>,
        graph: Graph,
        loads: impl Iterator<Item = Node>,
    ) -> Self {
        let function = registers.function;
        let mut is_loaded = vec![false; function.registers.len()];
        let mut open: Vec<Reg> = loads.flat_map(|load| written(registers.at(load))).collect();
        while let Some(reg) = open.pop() {
            if !std::mem::replace(&mut is_loaded[reg.index()], true) {
                let readers = registers.readers(reg).iter().map(|&at| registers.at(at));
                let pure = readers.filter(|reader| describe(reader).is_pure());
                open.extend(pure.flat_map(written));
            }
        }
        Self {
            registers,
            blocks: Blocks::new(&graph),
            graph,
            is_loaded,
            fuel: Cell::new(FUEL + FUEL_PER_STATEMENT * function.body.len()),
        }
    }

    /// Pays for a step of a search.
    pub fn spend(&self) -> Option<()> {
        self.fuel
            .get()
            .checked_sub(1)
            .map(|left| self.fuel.set(left))
    }

    pub fn instruction(&self, node: Node) -> Option<&'a Instruction> {
        self.registers
            .function
            .body
            .get(node as usize)?
            .instruction()
    }

    pub fn block(&self, node: Node) -> Node {
        self.blocks.of(node)
    }

    /// Whether this statement always gives `reg` a new value.
    pub fn overwrites(&self, node: Node, reg: Reg) -> bool {
        self.registers.writers(reg).binary_search(&node).is_ok()
            && self.registers.at(node).guard.is_none()
    }

    /// Whether a statement may order this thread's accesses against those of another.
    pub fn may_synchronise(&self, node: Node) -> bool {
        (self.instruction(node)).is_some_and(|instruction| describe(instruction).may_synchronise())
    }

    /// The registers that a pure instruction reads, each with its gate, if it has one.
    pub fn gated_sources(&self, instruction: &Instruction) -> Vec<(Reg, Option<Gate>)> {
        let mut sources = Vec::new();
        for (index, operand) in instruction.sources().iter().enumerate() {
            operand.visit_registers(&mut |reg| sources.push((reg, self.gate(instruction, index))));
        }
        sources
    }

    fn gate(&self, instruction: &Instruction, source: usize) -> Option<Gate> {
        let operation = Operation::of(instruction)?;
        let operator = operation.operator;
        let holds = |reg, negated| Gate::Holds(Guard { reg, negated });
        let (own, other) = match (instruction.sources(), source) {
            (&[_, _, Operand::Reg(choice)], 0 | 1) if operator == Operator::Selp => {
                return Some(holds(choice, source == 1));
            }
            (&[Operand::Reg(own), Operand::Reg(other)], 0)
            | (&[Operand::Reg(other), Operand::Reg(own)], 1) => (own, other),
            _ => return None,
        };
        let is_loaded = self.is_loaded[other.index()];
        match operator {
            // Either side can make the other needless, but not both at once. Where both may be
            // hoisted, the source is taken to have made its tests in the order of the PTX.
            Operator::And | Operator::Or if operation.ty == Type::Pred => {
                let is_first =
                    || self.first_test(other, TEST_STEPS) < self.first_test(own, TEST_STEPS);
                (!is_loaded || is_first()).then(|| holds(other, operator == Operator::Or))
            }
            Operator::And | Operator::Mul
                if operation.variant == Variant::Plain
                    && (operator == Operator::And || operation.ty.is_signed()) =>
            {
                (!is_loaded && self.is_condition(other)).then_some(Gate::NonZero(other))
            }
            _ => None,
        }
    }

    /// Whether an integer is computed as compilers turn a condition into one, so that `c ? x : 0`
    /// needs no `selp`.
    fn is_condition(&self, reg: Reg) -> bool {
        self.registers.definition(reg).is_some_and(|definition| {
            let constant = |index| self.registers.constant(definition.sources().get(index)?);
            let Some(Operation { operator, ty, .. }) = Operation::of(definition) else {
                return false;
            };
            match operator {
                Operator::Neg | Operator::Set => true,
                Operator::Selp => constant(0) == Some(0) || constant(1) == Some(0),
                Operator::And => constant(1) == Some(1),
                Operator::Shr => constant(1) == Some(8 * u64::from(ty.bytes()) - 1),
                Operator::Bfe => constant(2) == Some(1),
                _ => false,
            }
        })
    }

    /// Whether a register has its one value from an earlier statement of each block that reads it.
    pub fn is_local(&self, reg: Reg) -> bool {
        let follows =
            |writer, &reader: &Node| writer < reader && self.block(writer) == self.block(reader);
        let mut readers = self.registers.readers(reg).iter();
        matches!(*self.registers.writers(reg), [writer]
            if self.overwrites(writer, reg) && readers.all(|reader| follows(writer, reader)))
    }

    /// Where the first of the comparisons is that a predicate combines.
    fn first_test(&self, predicate: Reg, steps: u32) -> Option<Node> {
        let definition = self.registers.definition(predicate);
        let logic = definition.filter(|logic| steps > 0 && is_logic(logic));
        let sides = logic.into_iter().flat_map(Instruction::sources);
        let tests = sides.filter_map(|side| match side {
            Operand::Reg(side) => self.first_test(*side, steps - 1),
            _ => None,
        });
        let own = self.registers.writers(predicate).first().copied();
        tests.min().or(own)
    }

    /// Where code that belongs before `node` can go. None may come between a call and the
    /// `st.param`s of its arguments.
    pub fn outside_call(&self, node: Node) -> Node {
        let body = &self.registers.function.body[..=node as usize];
        let prepares_call = |statement: &&Statement| match statement {
            Statement::Instruction(instruction) => (describe(instruction).access())
                .is_some_and(|access| access.writes() && access.space == Some(Space::Param)),
            Statement::Variable(_) | Statement::Prototype(_) => true,
            _ => false,
        };
        let own = &body[node as usize];
        if !prepares_call(&own) && own.instruction().and_then(Instruction::call).is_none() {
            return node;
        }
        node - body.iter().rev().skip(1).take_while(prepares_call).count() as Node
    }
}

/// Whether an instruction computes a predicate from predicates.
pub fn is_logic(instruction: &Instruction) -> bool {
    Operation::of(instruction).is_some_and(|operation| operation.ty == Type::Pred)
}
