//! Where each register of a function is written and read.

use grace_ir::flow::Node;
use grace_ir::{Dataflow, Operator, visit_read};
use grace_ptx::{Function, Immediate, Instruction, Module, Operand, Reg, Variable};

pub struct Registers<'a> {
    module: &'a Module,
    pub function: &'a Function,
    writers: Vec<Vec<Node>>,
    readers: Vec<Vec<Node>>,
    /// Whether the caller writes or reads it: a `.reg` parameter or result.
    is_formal: Vec<bool>,
}

impl<'a> Registers<'a> {
    pub fn new(module: &'a Module, function: &'a Function) -> Self {
        let count = function.registers.len();
        let (mut writers, mut readers) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for (node, instruction) in function.instructions() {
            let note = |nodes: &mut Vec<Node>| {
                if nodes.last() != Some(&node) {
                    nodes.push(node);
                }
            };
            instruction.visit_written(&mut |reg| note(&mut writers[reg.index()]));
            visit_read(instruction, &mut |reg| note(&mut readers[reg.index()]));
        }
        let mut is_formal = vec![false; count];
        for formal in function.params.iter().chain(&function.returns) {
            if let Some(first) = formal.register {
                let scalars = is_formal.iter_mut().skip(first.index());
                (scalars.take(formal.vector as usize)).for_each(|flag| *flag = true);
            }
        }
        Self {
            module,
            function,
            writers,
            readers,
            is_formal,
        }
    }

    pub fn writers(&self, reg: Reg) -> &[Node] {
        &self.writers[reg.index()]
    }

    pub fn readers(&self, reg: Reg) -> &[Node] {
        &self.readers[reg.index()]
    }

    pub fn is_formal(&self, reg: Reg) -> bool {
        self.is_formal[reg.index()]
    }

    /// The instruction at a node that is known to hold one.
    pub fn at(&self, node: Node) -> &'a Instruction {
        let statement = &self.function.body[node as usize];
        statement.instruction().expect("it is an instruction")
    }

    /// The one instruction that gives this register its value, if it has no guard and no other result.
    pub fn definition(&self, reg: Reg) -> Option<&'a Instruction> {
        let &[node] = self.writers(reg) else {
            return None;
        };
        let instruction = self.at(node);
        let is_whole = instruction.guard.is_none() && instruction.operands[0] == Operand::Reg(reg);
        (is_whole && !self.is_formal(reg)).then_some(instruction)
    }

    /// The value of a literal, or of a register that only ever holds one.
    pub fn constant(&self, operand: &Operand) -> Option<u64> {
        let literal = match operand {
            Operand::Reg(reg) => {
                let definition = self
                    .definition(*reg)
                    .filter(|i| Operator::of(i) == Some(Operator::Mov))?;
                definition.sources().first()?
            }
            operand => operand,
        };
        match *literal {
            Operand::Immediate(Immediate::Int(value)) => Some(value as u64),
            _ => None,
        }
    }

    /// Every variable and parameter that the function can name.
    pub fn variables(&self) -> impl Iterator<Item = &'a Variable> {
        let own = self.function.params.iter().chain(self.function.variables());
        self.module.variables.iter().chain(own)
    }
}
