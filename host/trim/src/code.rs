//! Collects changes to a function, and writes the new instructions.

use std::collections::BTreeMap;

use grace_ir::flow::Node;
use grace_ptx::{Function, Guard, Instruction, Opcode, Operand, Reg, Statement, Type};

/// Changes to one function, by the indices that its statements have before any is made.
pub struct Edits {
    /// The type of each register, the new ones last.
    registers: Vec<Type>,
    /// What goes before each statement, and for `None` before the whole body.
    inserted: BTreeMap<Option<Node>, Vec<Instruction>>,
    replaced: BTreeMap<Node, Option<Instruction>>,
}

impl Edits {
    pub fn new(function: &Function) -> Self {
        Self {
            registers: function.registers.clone(),
            inserted: BTreeMap::new(),
            replaced: BTreeMap::new(),
        }
    }

    pub fn register(&mut self, ty: Type) -> Reg {
        self.registers.push(ty);
        Reg(self.registers.len() as u32 - 1)
    }

    /// Writes instructions before the statement `node`, with the line and location of `origin`.
    pub fn before<'a>(&'a mut self, node: Node, origin: &'a Instruction) -> Code<'a> {
        Code {
            edits: self,
            node: Some(node),
            origin,
        }
    }

    /// Likewise, before everything else.
    pub fn at_entry<'a>(&'a mut self, origin: &'a Instruction) -> Code<'a> {
        Code {
            edits: self,
            node: None,
            origin,
        }
    }

    /// Replaces a statement, or removes it.
    pub fn replace(&mut self, node: Node, instruction: Option<Instruction>) {
        self.replaced.insert(node, instruction);
    }

    pub fn apply(mut self, function: &mut Function) {
        if self.replaced.is_empty() {
            return;
        }
        function.registers = self.registers;
        let first = self.inserted.remove(&None).into_iter().flatten();
        let body = std::mem::replace(
            &mut function.body,
            first.map(Statement::Instruction).collect(),
        );
        for (node, statement) in (0..).zip(body) {
            let inserted = self.inserted.remove(&Some(node)).into_iter().flatten();
            function.body.extend(inserted.map(Statement::Instruction));
            function.body.extend(match self.replaced.remove(&node) {
                Some(replacement) => replacement.map(Statement::Instruction),
                None => Some(statement),
            });
        }
    }
}

/// A place at which instructions are being written.
pub struct Code<'a> {
    edits: &'a mut Edits,
    node: Option<Node>,
    origin: &'a Instruction,
}

impl Code<'_> {
    pub fn register(&mut self, ty: Type) -> Reg {
        self.edits.register(ty)
    }

    pub fn type_of(&self, reg: Reg) -> Type {
        self.edits.registers[reg.index()]
    }

    pub fn push(
        &mut self,
        guard: Option<Guard>,
        opcode: impl Into<Opcode>,
        operands: Vec<Operand>,
    ) {
        let inserted = self.edits.inserted.entry(self.node).or_default();
        let instruction = Instruction::new(opcode, operands).under(guard);
        inserted.push(instruction.at(self.origin));
    }

    /// Computes a value into a new register.
    pub fn compute(&mut self, ty: Type, opcode: &str, sources: &[Operand]) -> Reg {
        let result = self.register(ty);
        self.push(None, opcode, [&[result.into()], sources].concat());
        result
    }

    /// A predicate that is true where `predicate` is and each of `conditions` holds.
    pub fn all(&mut self, predicate: Reg, conditions: impl IntoIterator<Item = Guard>) -> Reg {
        conditions.into_iter().fold(predicate, |all, condition| {
            let holds = match condition.negated {
                true => self.compute(Type::Pred, "not.pred", &[condition.reg.into()]),
                false => condition.reg,
            };
            self.compute(Type::Pred, "and.pred", &[all.into(), holds.into()])
        })
    }
}

/// The guard `@predicate`.
pub fn when(predicate: Reg) -> Guard {
    Guard {
        reg: predicate,
        negated: false,
    }
}

/// The bit-size type of so many bytes.
pub fn bit_type(bytes: u32) -> Type {
    match bytes {
        1 => Type::B8,
        2 => Type::B16,
        4 => Type::B32,
        8 => Type::B64,
        _ => Type::B128,
    }
}
