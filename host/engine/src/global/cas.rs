//! Finds the plain loads that only give a compare-and-swap its first guess.
//!
//! The loaded value is followed through copies and calls, since a `-G` build inlines nothing. It
//! must be what a `cas` compares with. The kernel must then test what that `cas` found, or else use
//! the value for nothing more.

use grace_ir::{
    AccessKind, Dataflow, Description, Operation, Operator, Update, describe, visit_read, written,
};
use grace_ptx::{
    Base, Call, Function, Instruction, Module, Name, Operand, Place, Reg, Space, Variable,
};

/// How many calls deep a value is followed.
const DEEPEST: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The value that was loaded.
    Guess,
    /// Something that was computed from it.
    Derived,
    /// What a `cas` found, where it expected the guess.
    Answer,
}

/// What holds a value: a register, or a variable such as a parameter.
#[derive(Clone, PartialEq, Eq)]
enum Holder {
    Register(Reg),
    Variable(Name),
}

impl Holder {
    fn of(operand: &Operand) -> Option<Self> {
        if let Operand::Reg(reg) = operand {
            Some(Self::Register(*reg))
        } else if let Operand::Symbol(name, _) = operand {
            Some(Self::Variable(name.clone()))
        } else if let Base::Symbol(name) = &operand.address()?.base {
            Some(Self::Variable(name.clone()))
        } else {
            None
        }
    }

    fn of_formal(formal: &Variable) -> Self {
        (formal.register).map_or_else(|| Self::Variable(formal.name.clone()), Self::Register)
    }
}

/// Whether the instruction at `place` is such a load.
pub(crate) fn seeds_cas(module: &Module, place: Place) -> bool {
    let load = (module.instruction(place)).filter(|load| describe(load).is_load());
    let guesses = load.map(written).unwrap_or_default().into_iter();
    let mut search = Search {
        module,
        is_compared: false,
        is_answer_tested: false,
        is_relied_on: false,
    };
    let held = Vec::from_iter(guesses.map(|reg| (Holder::Register(reg), Role::Guess)));
    let function = module.function(place.function);
    let held = search.follow(function, held, DEEPEST);
    let is_returned = function
        .returns
        .iter()
        .map(Holder::of_formal)
        .any(|formal| {
            (held.iter()).any(|(holder, role)| *holder == formal && *role != Role::Answer)
        });
    search.is_answer_tested || search.is_compared && !search.is_relied_on && !is_returned
}

struct Search<'m> {
    module: &'m Module,
    /// Whether a `cas` compares with the guess.
    is_compared: bool,
    is_answer_tested: bool,
    /// Whether the guess reaches anything but arithmetic and a `cas`.
    is_relied_on: bool,
}

impl Search<'_> {
    /// Adds to `held` whatever comes to hold those values in a function.
    fn follow(
        &mut self,
        function: &Function,
        mut held: Vec<(Holder, Role)>,
        depth: u32,
    ) -> Vec<(Holder, Role)> {
        let mut next = 0;
        while let Some(from) = held.get(next).cloned() {
            next += 1;
            for (_, instruction) in function.instructions() {
                for to in self.step(instruction, &from, depth) {
                    if !held.contains(&to) {
                        held.push(to);
                    }
                }
            }
        }
        held
    }

    /// Where one instruction takes a value.
    fn step(
        &mut self,
        instruction: &Instruction,
        (holder, role): &(Holder, Role),
        depth: u32,
    ) -> Vec<(Holder, Role)> {
        let holds = |operand: &Operand| Holder::of(operand).as_ref() == Some(holder);
        if let Some(call) = instruction.call()
            && let Some(index) = call.arguments.iter().position(holds)
        {
            let returned = self.follow_call(call, (index, *role), depth);
            self.is_relied_on |= returned.is_none() && *role != Role::Answer;
            return returned.unwrap_or_default();
        }
        let mut is_read = instruction.sources().iter().any(holds);
        visit_read(instruction, &mut |reg| {
            is_read |= *holder == Holder::Register(reg)
        });
        let description = describe(instruction);
        let access = description.access();
        let is_parameter = access.is_some_and(|access| access.space == Some(Space::Param));
        // A store names the parameter that it writes among its sources.
        if !is_read || is_parameter && description.is_store() && holds(&instruction.operands[0]) {
            return Vec::new();
        }
        let operator = Operation::of(instruction).map(|operation| operation.operator);
        let role = if access.is_some_and(|it| it.kind == AccessKind::Atom(Update::CompareAndSwap)) {
            if *role != Role::Guess || !instruction.operands.get(2).is_some_and(holds) {
                return Vec::new();
            }
            self.is_compared = true;
            Role::Answer
        } else if operator == Some(Operator::Mov) || is_parameter {
            *role
        } else if !matches!(description, Description::Compute(_)) {
            self.is_relied_on |= *role != Role::Answer;
            return Vec::new();
        } else if *role == Role::Answer {
            self.is_answer_tested |= matches!(operator, Some(Operator::Setp(_) | Operator::Set));
            Role::Answer
        } else {
            Role::Derived
        };
        let mut holders = Vec::from_iter(written(instruction).into_iter().map(Holder::Register));
        if description.is_store() {
            holders.extend(Holder::of(&instruction.operands[0]));
        }
        holders.into_iter().map(|holder| (holder, role)).collect()
    }

    /// What a call returns of its argument at `index`. `None` if it cannot be followed.
    fn follow_call(
        &mut self,
        call: Call<'_>,
        (index, role): (usize, Role),
        depth: u32,
    ) -> Option<Vec<(Holder, Role)>> {
        let Operand::Symbol(name, _) = call.callee else {
            return None;
        };
        let callee = self.module.function(self.module.find_function(name)?);
        let formal = callee.params.get(index).filter(|_| callee.is_defined)?;
        let given = vec![(Holder::of_formal(formal), role)];
        let returned = |(holder, role)| {
            let mut formals = callee.returns.iter();
            let index = formals.position(|formal| Holder::of_formal(formal) == holder)?;
            Some((Holder::of(call.results.get(index)?)?, role))
        };
        let held = self.follow(callee, given, depth.checked_sub(1)?);
        Some(held.into_iter().filter_map(returned).collect())
    }
}
