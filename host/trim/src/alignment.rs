//! Finds what the addresses of a function are certain to be multiples of.

use grace_ir::{Dataflow, Operation, Operator, Variant, written};
use grace_ptx::{Address, Base, Immediate, Instruction, Operand, Reg};
use rustc_hash::FxHashMap;

use crate::registers::Registers;

/// No access needs more than 32 bytes' alignment.
const MOST_ZEROS: u32 = 5;

/// How many low bits are zero in every value of each register, and in each variable's address.
pub struct Alignments<'a> {
    registers: Vec<u32>,
    variables: FxHashMap<&'a str, u32>,
}

impl<'a> Alignments<'a> {
    pub fn new(registers: &Registers<'a>) -> Self {
        let function = registers.function;
        let all = (0..function.registers.len() as u32).map(Reg);
        let initial = |reg| MOST_ZEROS * u32::from(!registers.is_formal(reg));
        let variables = registers.variables();
        let mut this = Self {
            registers: all.map(initial).collect(),
            variables: variables
                .map(|variable| (&*variable.name, variable.alignment().trailing_zeros()))
                .collect(),
        };
        let mut open: Vec<_> = function.instructions().map(|(node, _)| node).collect();
        open.reverse();
        while let Some(node) = open.pop() {
            let instruction = registers.at(node);
            let zeros = this.of_result(instruction, registers);
            for reg in written(instruction) {
                if zeros < this.registers[reg.index()] {
                    this.registers[reg.index()] = zeros;
                    open.extend(registers.readers(reg));
                }
            }
        }
        this
    }

    pub fn is_aligned(&self, address: &Address, size: u32) -> bool {
        let base = match &address.base {
            Base::Reg(reg) => self.registers[reg.index()],
            Base::Symbol(name) => self.of_variable(name),
            Base::Absolute => MOST_ZEROS,
        };
        base.min(address.offset.trailing_zeros()) >= size.trailing_zeros()
    }

    fn of_variable(&self, name: &str) -> u32 {
        self.variables.get(name).copied().unwrap_or(0)
    }

    fn of_result(&self, instruction: &Instruction, registers: &Registers<'_>) -> u32 {
        let is_scalar = matches!(instruction.destination(), Some(Operand::Reg(_)));
        let Some(operation) = Operation::of(instruction)
            .filter(|op| is_scalar && op.is_integer() && op.variant < Variant::Truncated)
        else {
            return 0;
        };
        let sources = instruction.sources();
        let zeros = |index: usize| {
            let zeros = match sources.get(index) {
                Some(Operand::Reg(reg)) => self.registers[reg.index()],
                Some(Operand::Immediate(Immediate::Int(value))) => value.trailing_zeros(),
                Some(Operand::Symbol(name, plus)) => {
                    self.of_variable(name).min(plus.trailing_zeros())
                }
                _ => 0,
            };
            zeros.min(MOST_ZEROS)
        };
        use Operator::*;
        match operation.operator {
            Mov | Cvt | Cvta | Neg => zeros(0),
            Add | Sub | Or | Xor | Selp | Min | Max => zeros(0).min(zeros(1)),
            And => zeros(0).max(zeros(1)),
            Mul => zeros(0) + zeros(1),
            Mad => zeros(2).min(zeros(0) + zeros(1)),
            Shl => {
                let count = sources.get(1).and_then(|count| registers.constant(count));
                zeros(0) + (count.unwrap_or(0) as u32).min(MOST_ZEROS)
            }
            Not | Shr | Bfe | Bfi | Prmt | Set | Setp(_) => 0,
        }
    }
}
