//! Builds a function's new body, and inlines the runtime into it.

use grace_ir::{Control, control};
use grace_ptx::{
    Address, Base, Function, Guard, Instruction, Label, LocationId, Name, Opcode, Operand, Reg,
    Space, Statement, Type, Variable,
};
use rustc_hash::FxHashMap;

use crate::operands::Operands;
use crate::runtime::{Linked, SHARED, STATE};
use crate::tidy::Inlined;

/// A function under construction.
pub(crate) struct Emitter<'r> {
    runtime: &'r Linked,
    pub function: Function,
    /// Code that rarely runs. It goes after everything else.
    cold: Vec<Statement>,
    /// The registers that hold the runtime's state, in the order of [`STATE`].
    pub state: [Reg; STATE.len()],
    /// The PTX line and the source location that new instructions are charged to.
    pub origin: (u32, Option<LocationId>),
    variables: u32,
}

impl<'r> Emitter<'r> {
    /// Starts with `function`'s signature, registers and labels, and an empty body.
    pub fn new(runtime: &'r Linked, function: &Function) -> Self {
        let mut emitter = Self {
            runtime,
            function: Function {
                body: Vec::new(),
                ..function.clone()
            },
            cold: Vec::new(),
            state: [Reg(0); STATE.len()],
            origin: (function.line, None),
            variables: 0,
        };
        emitter.state = STATE.map(|(_, ty)| emitter.register(ty));
        emitter
    }

    pub fn finish(mut self) -> Function {
        self.function.body.append(&mut self.cold);
        self.function
    }

    pub fn workspace(&self) -> Reg {
        self.state[0]
    }

    pub fn nearest(&self) -> Reg {
        self.state[6]
    }

    pub fn top(&self) -> Reg {
        self.state[7]
    }

    /// The hash of a history's open segment, in the register that is otherwise the map's.
    pub fn hash(&self) -> Reg {
        self.state[3]
    }

    /// The offset of the first access of a thread that keeps a history.
    pub fn base(&self) -> Reg {
        self.nearest()
    }

    pub fn register(&mut self, ty: Type) -> Reg {
        self.function.registers.push(ty);
        Reg(self.function.registers.len() as u32 - 1)
    }

    pub fn type_of(&self, reg: Reg) -> Type {
        self.function.registers[reg.index()]
    }

    pub fn label(&mut self) -> Label {
        self.function.labels += 1;
        Label(self.function.labels - 1)
    }

    /// Declares a variable like `like`, under a fresh name.
    pub fn variable(&mut self, like: &Variable) -> Name {
        self.variables += 1;
        let name = Name::from(format!("grace_variable_{}", self.variables));
        self.push(Statement::Variable(Box::new(Variable {
            name: name.clone(),
            ..like.clone()
        })));
        name
    }

    pub fn push(&mut self, statement: impl Into<Statement>) {
        self.function.body.push(statement.into());
    }

    pub fn place(&mut self, label: Label) {
        self.push(Statement::Label(label));
    }

    pub fn guarded(&mut self, guard: Option<Guard>, opcode: &str, operands: Vec<Operand>) {
        let mut instruction = Instruction::new(opcode, operands).under(guard);
        (instruction.line, instruction.location) = self.origin;
        self.push(instruction);
    }

    pub fn emit(&mut self, opcode: &str, operands: impl Operands) {
        self.guarded(None, opcode, operands.list());
    }

    /// Emits an instruction whose result goes in a new register.
    pub fn compute(&mut self, ty: Type, opcode: &str, sources: impl Operands) -> Reg {
        let (result, mut operands) = (self.register(ty), sources.list());
        operands.insert(0, result.into());
        self.guarded(None, opcode, operands);
        result
    }

    /// The same for a result that is a predicate.
    pub fn predicate(&mut self, opcode: &str, sources: impl Operands) -> Reg {
        self.compute(Type::Pred, opcode, sources)
    }

    /// A new register with the value of a special one, such as `%laneid`.
    pub fn special(&mut self, name: &str) -> Reg {
        self.compute(Type::B32, "mov.u32", Operand::Special(name.into()))
    }

    /// A new register with the bits of an address register, of 32 or 64 bits.
    pub fn copy_address(&mut self, reg: Reg) -> Reg {
        match self.type_of(reg).bytes() {
            8 => self.compute(Type::B64, "mov.b64", reg),
            _ => self.compute(Type::B32, "mov.b32", reg),
        }
    }

    pub fn branch(&mut self, guard: Option<Guard>, target: Label) {
        self.guarded(guard, "bra", vec![Operand::Label(target)]);
    }

    /// Branches to `target` if `predicate` has the value `when`.
    pub fn branch_if(&mut self, predicate: Reg, when: bool, target: Label) {
        let (reg, negated) = (predicate, !when);
        self.branch(Some(Guard { reg, negated }), target);
    }

    /// Branches to `target` if `guard` would skip its instruction.
    pub fn branch_unless(&mut self, guard: Option<Guard>, target: Label) {
        if let Some(guard) = guard {
            self.branch_if(guard.reg, guard.negated, target);
        }
    }

    /// Emits code that runs only where `guard` holds.
    pub fn under(&mut self, guard: Option<Guard>, emit: impl FnOnce(&mut Self)) {
        let after = guard.map(|_| self.label());
        after.inspect(|&after| self.branch_unless(guard, after));
        emit(self);
        after.inspect(|&after| self.place(after));
    }

    /// Emits code out of line. It must start with a label and end with a branch or an exit.
    pub fn rarely(&mut self, emit: impl FnOnce(&mut Self)) {
        std::mem::swap(&mut self.function.body, &mut self.cold);
        emit(self);
        std::mem::swap(&mut self.function.body, &mut self.cold);
    }

    /// The address of the block's shared memory plus `offset`, as an operand of a `mov`.
    pub fn shared(offset: i64) -> Operand {
        Operand::Symbol(SHARED.into(), offset)
    }

    /// A new register with that address.
    pub fn shared_address(&mut self, offset: u32) -> Reg {
        self.compute(Type::B32, "mov.u32", Self::shared(offset.into()))
    }

    /// How far `address`, which is in the shared window, lies beyond the byte at `offset`.
    pub fn distance_from(&mut self, offset: u32, address: Reg) -> Reg {
        let origin = self.shared_address(offset);
        self.compute(Type::B32, "sub.s32", (address, origin))
    }

    /// `reg` plus a number, in 32 bits.
    pub fn plus(&mut self, reg: Reg, number: u32) -> Reg {
        match number {
            0 => reg,
            _ => self.compute(Type::B32, "add.s32", (reg, number as i32)),
        }
    }

    /// Stores `value` in a new `.param` variable, and returns that as an argument for a call.
    pub fn argument(&mut self, ty: Type, value: Operand) -> Operand {
        let name = self.variable(&Variable::new("", Space::Param, ty));
        self.emit(
            &format!("st.param.{}", ty.name()),
            (at_symbol(name.clone(), 0), value),
        );
        Operand::Symbol(name, 0)
    }

    /// Calls one of the runtime's functions.
    pub fn call(&mut self, name: &str, values: impl Operands) {
        let params = &self.runtime.function(name).params;
        self.push(Statement::Open);
        let arguments = params
            .iter()
            .zip(values.list())
            .map(|(p, value)| self.argument(p.ty, value));
        let arguments = Operand::List(arguments.collect());
        self.emit("call", (Operand::Symbol(name.into(), 0), arguments));
        self.push(Statement::Close);
    }

    /// Inlines one of the runtime's functions. Its parameters are scalars, and it returns nothing.
    pub fn inline(&mut self, name: &str, arguments: impl Operands) {
        self.inline_into(None, name, &arguments.list());
    }

    /// The same for one that returns a word.
    pub fn inline_for_result(&mut self, name: &str, arguments: impl Operands) -> Reg {
        let result = self.register(Type::B32);
        self.inline_into(Some(result), name, &arguments.list());
        result
    }

    fn inline_into(&mut self, result: Option<Reg>, name: &str, arguments: &[Operand]) {
        let callee = self.runtime.function(name);
        let mut renaming = Renaming {
            first_register: self.function.registers.len() as u32,
            first_label: self.function.labels,
            state: self.state,
            variables: FxHashMap::default(),
        };
        self.function.registers.extend(&callee.registers);
        self.function.labels += callee.labels;
        let (start, end) = (self.function.body.len(), self.label());
        for (index, statement) in callee.body.iter().enumerate() {
            match statement {
                Statement::Label(label) => self.place(Label(renaming.first_label + label.0)),
                Statement::Variable(variable) => {
                    renaming
                        .variables
                        .insert(variable.name.clone(), self.variable(variable));
                }
                Statement::Instruction(original) => {
                    let mut instruction = renaming.apply(original);
                    (instruction.line, instruction.location) = self.origin;
                    if let Some(position) = position_in(&callee.params, original) {
                        let opcode = format!("mov.b{}", callee.params[position].size() * 8);
                        instruction.opcode = Opcode::new(&opcode);
                        instruction.operands[1] = arguments[position].clone();
                    }
                    if let Some(result) = result
                        && position_in(&callee.returns, original).is_some()
                    {
                        instruction.opcode = Opcode::new("mov.b32");
                        instruction.operands[0] = result.into();
                    }
                    if control(&instruction) != Some(Control::Return) {
                        self.push(instruction);
                    } else if index + 1 < callee.body.len() {
                        self.branch(instruction.guard, end);
                    }
                }
                other => self.push(other.clone()),
            }
        }
        let inlined = Inlined {
            body: self.function.body.split_off(start),
            types: &self.function.registers,
            first_own: Reg(renaming.first_register),
        };
        let body = inlined.tidy();
        self.function.body.extend(body);
        self.place(end);
    }
}

/// `[name + offset]`
pub(crate) fn at_symbol(name: Name, offset: i64) -> Operand {
    Operand::Address(Address {
        base: Base::Symbol(name),
        offset,
    })
}

/// `[reg + offset]`
pub(crate) fn at_register(reg: Reg, offset: i64) -> Operand {
    Operand::Address(Address {
        base: Base::Reg(reg),
        offset,
    })
}

/// Which of `parameters` the instruction loads or stores, if any.
fn position_in(parameters: &[Variable], instruction: &Instruction) -> Option<usize> {
    let Base::Symbol(name) = &instruction.address()?.base else {
        return None;
    };
    parameters
        .iter()
        .position(|parameter| parameter.name == *name)
}

/// Maps the names of an inlined function to those of its host.
struct Renaming {
    first_register: u32,
    first_label: u32,
    state: [Reg; STATE.len()],
    variables: FxHashMap<Name, Name>,
}

impl Renaming {
    fn apply(&self, original: &Instruction) -> Instruction {
        let mut instruction = original.clone();
        let variable = |name: &mut Name| *name = self.variables.get(name).unwrap_or(name).clone();
        if let Some(guard) = &mut instruction.guard {
            guard.reg.0 += self.first_register;
        }
        for operand in &mut instruction.operands {
            operand.rewrite_leaves(&mut |leaf| match leaf {
                Operand::Reg(reg)
                | Operand::Not(reg)
                | Operand::Address(Address {
                    base: Base::Reg(reg),
                    ..
                }) => reg.0 += self.first_register,
                Operand::Label(label) => label.0 += self.first_label,
                Operand::Targets(labels) => labels.iter_mut().for_each(|l| l.0 += self.first_label),
                Operand::Address(Address {
                    base: Base::Symbol(name),
                    ..
                }) => variable(name),
                Operand::Symbol(name, _) => match STATE.iter().position(|(s, _)| **s == **name) {
                    Some(position) => *leaf = self.state[position].into(),
                    None => variable(name),
                },
                _ => {}
            });
        }
        instruction
    }
}
