//! Spells out the reads that `printf` makes of its strings.
//!
//! `vprintf` belongs to the driver, so nothing can watch it read a string in shared memory. After
//! each call that may, this adds a loop of ordinary loads of the same bytes, at the call's line. Later
//! stages treat those like any others, and drop them where no shared address can reach them.

use std::sync::LazyLock;

use grace_ir::{Dataflow, Operator};
use grace_ptx::{
    Address, Base, Function, Guard, Initial, Instruction, Label, Module, Opcode, Operand, Reg,
    Statement, Type,
};

use crate::calls::{end_of_call, passed};

/// The loop, as a function whose parameters are those of `vprintf`.
static READER: LazyLock<Function> = LazyLock::new(|| {
    let module = grace_ptx::parse(include_str!("strings.ptx"));
    module.expect("the reader is valid PTX").functions.remove(0)
});

/// Adds loads of the strings that each `printf` reads, unless its format is known to take none.
pub fn spell_out_printed_strings(module: &mut Module) {
    for index in 0..module.functions.len() {
        let function = &module.functions[index];
        let calls = function
            .instructions()
            .filter_map(|(at, _)| Printf::at(function, at as usize));
        let calls: Vec<Printf> = calls
            .filter(|call| may_read_strings(module, function, call))
            .collect();
        for call in calls.iter().rev() {
            call.add_reader(&mut module.functions[index]);
        }
    }
}

fn may_read_strings(module: &Module, function: &Function, call: &Printf) -> bool {
    let Some(format) = constant_text(module, function, &call.arguments[0].1) else {
        return true;
    };
    let is_conversion = |byte: &&u8| byte.is_ascii_alphabetic() && !b"hlzjtL".contains(byte);
    let mut conversions = format.split(|&byte| byte == b'%').skip(1);
    conversions.any(|rest| rest.iter().find(is_conversion) == Some(&b's'))
}

/// The initial bytes of the string literal that `operand` points to, if it plainly does.
fn constant_text(module: &Module, function: &Function, operand: &Operand) -> Option<Vec<u8>> {
    let mut operand = operand;
    // A literal's address goes through a `mov` and a `cvta`, and a few more in a debug build.
    for _ in 0..8 {
        if let Operand::Symbol(name, 0) = operand {
            let variable = module
                .variables
                .iter()
                .find(|variable| variable.name == *name)?;
            let byte = |initial: &Initial| match initial {
                Initial::Number(number) => Some(number.bits(Type::U8) as u8),
                Initial::Address { .. } => None,
            };
            return variable
                .init
                .iter()
                .map(byte)
                .collect::<Option<Vec<u8>>>()
                .filter(|text| !text.is_empty());
        }
        let instructions = function.instructions().map(|(_, instruction)| instruction);
        let mut writers = instructions.filter(|i| i.destination() == Some(operand));
        let writer = writers.next().filter(|_| writers.next().is_none())?;
        operand = writer
            .operands
            .get(1)
            .filter(|_| matches!(Operator::of(writer), Some(Operator::Mov | Operator::Cvta)))?;
    }
    None
}

/// One call of `vprintf`.
struct Printf {
    call: Instruction,
    /// The format and the list of values, each with the statement that passes it.
    arguments: [(usize, Operand); 2],
    /// The first statement after the call and its result.
    end: usize,
}

impl Printf {
    fn at(function: &Function, at: usize) -> Option<Self> {
        let (body, instruction) = (&function.body, function.body[at].instruction()?);
        let call = instruction.call()?;
        let (Operand::Symbol(name, _), [format, values]) = (call.callee, call.arguments) else {
            return None;
        };
        if &**name != "vprintf" {
            return None;
        }
        Some(Self {
            call: instruction.clone(),
            arguments: [passed(body, at, format)?, passed(body, at, values)?],
            end: end_of_call(body, at),
        })
    }

    fn instruction(
        &self,
        guard: Option<Guard>,
        opcode: impl Into<Opcode>,
        operands: Vec<Operand>,
    ) -> Statement {
        Instruction::new(opcode, operands)
            .under(guard)
            .at(&self.call)
            .into()
    }

    fn add_reader(&self, function: &mut Function) {
        let (registers, labels) = (function.registers.len() as u32, function.labels);
        let done = Label(labels + READER.labels);
        function.registers.extend(&READER.registers);
        function.labels = done.0 + 1;
        let reg = |reg: Reg| Reg(registers + reg.0);
        let copy = |statement: &Statement| match statement {
            Statement::Label(label) => Some(Statement::Label(Label(labels + label.0))),
            Statement::Instruction(original) => {
                let mut operands = original.operands.clone();
                for operand in &mut operands {
                    match operand {
                        Operand::Reg(own)
                        | Operand::Address(Address {
                            base: Base::Reg(own),
                            ..
                        }) => *own = reg(*own),
                        Operand::Label(label) => label.0 += labels,
                        _ => {}
                    }
                }
                let guard = original.guard.map(|guard| Guard {
                    reg: reg(guard.reg),
                    ..guard
                });
                Some(self.instruction(guard, original.opcode.clone(), operands))
            }
            _ => None,
        };
        let skip = self.call.guard.map(|guard| {
            let unless = Guard {
                negated: !guard.negated,
                ..guard
            };
            self.instruction(Some(unless), "bra", vec![Operand::Label(done)])
        });
        let reader = skip.into_iter().chain(READER.body.iter().filter_map(copy));
        function
            .body
            .splice(self.end..self.end, reader.chain([Statement::Label(done)]));

        let formals = READER.params.iter().filter_map(|formal| formal.register);
        let mut saved: Vec<_> = self.arguments.iter().zip(formals).collect();
        saved.sort_by_key(|((at, _), _)| std::cmp::Reverse(*at));
        for ((at, value), formal) in saved {
            let operands = vec![reg(formal).into(), value.clone()];
            function
                .body
                .insert(*at, self.instruction(None, "mov.b64", operands));
        }
    }
}
