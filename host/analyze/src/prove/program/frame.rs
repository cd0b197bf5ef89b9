//! One inlined copy of a function: its registers, its names, and how operands are read and written.

use grace_ptx::{FunctionId, Operand, Place, Reg, Type, WARP_SIZE};
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::memory::Passed;
use super::{BlockId, Constant, Slot};
use crate::prove::domain::{Operation, Origin, Range};
use crate::{SurveyedKernel, TracedInstructions};

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub enum Binding {
    /// A variable that has an address.
    Address(Origin),
    /// A `.param` variable of a call, by its index in [`Translator::passed`].
    Passed { index: usize, writable: bool },
}

/// The function that is being translated.
pub struct Frame<'m> {
    pub function: FunctionId,
    pub registers: Vec<Slot>,
    /// The block of label 0. The others follow it.
    pub labels: BlockId,
    pub names: FxHashMap<&'m str, Binding>,
    /// Where `ret` leads.
    pub after: BlockId,
}

/// Turns the instructions of a kernel into a program.
pub struct Translator<'k, 'm> {
    pub kernel: &'k SurveyedKernel<'m>,
    pub code: Builder,
    pub frame: Frame<'m>,
    /// The functions that are being inlined, outermost first.
    pub callers: Vec<FunctionId>,
    pub functions: FxHashMap<&'m str, FunctionId>,
    pub shared: FxHashMap<&'m str, Origin>,
    pub passed: Vec<Passed>,
    pub has_locals: bool,
    /// Whether every thread runs every shuffle up to here, each once.
    pub is_convergent: bool,
    /// For an outline: each instruction so far, in a block of its own. A call that is not inlined
    /// drops the list, since it hides instructions.
    pub places: Option<Vec<(BlockId, Place)>>,
    /// For a pipeline: the instructions that the checker must see.
    pub traced: Option<&'k TracedInstructions>,
    /// For a pipeline: a number for each opcode and variable that is known only by its name.
    pub names: FxHashMap<String, u32>,
}

/// The width that a register of this type is followed at. Wider ones are never known.
pub fn width(ty: Type) -> u8 {
    match ty {
        Type::Pred => 1,
        _ => ty.bytes().min(8) as u8 * 8,
    }
}

impl Translator<'_, '_> {
    /// The place of a statement of the current function.
    pub fn place(&self, statement: u32) -> Place {
        Place {
            function: self.frame.function,
            statement,
        }
    }

    pub fn register(&self, reg: Reg) -> Slot {
        self.frame.registers[reg.index()]
    }

    /// An operand's value as type `ty`.
    pub fn read(&mut self, operand: &Operand, ty: Type) -> Slot {
        let bits = width(ty);
        let value = match operand {
            _ if ty.bytes() > 8 => None,
            Operand::Reg(reg) => Some(self.register(*reg)),
            Operand::Not(reg) if bits == 1 => Some(self.code.not(self.register(*reg))),
            Operand::Immediate(number) => Some(self.code.number(number.bits(ty), bits)),
            Operand::Special(name) => self.special(name),
            Operand::Symbol(name, offset) => self.address_of(name, *offset, bits),
            Operand::Vector(elements) if elements.len() == 1 => Some(self.read(&elements[0], ty)),
            _ => None,
        };
        match value {
            Some(value) if self.code.bits(value) >= bits => self.code.resize(value, bits, false),
            _ => self.code.unknown(bits),
        }
    }

    /// Writes a value to a destination, which may be wider.
    pub fn write(&mut self, operand: &Operand, value: Slot, signed: bool) {
        let Operand::Reg(reg) = *operand else {
            return self.clobber(operand);
        };
        let to = self.register(reg);
        let bits = self.code.bits(to);
        let operation = match bits.cmp(&self.code.bits(value)) {
            std::cmp::Ordering::Less => return self.clobber(operand),
            std::cmp::Ordering::Equal => Operation::Copy,
            std::cmp::Ordering::Greater => Operation::Resize { bits, signed },
        };
        self.code.assign(to, operation, &[value]);
    }

    /// Makes each register of a destination unknown.
    pub fn clobber(&mut self, operand: &Operand) {
        operand.visit_registers(&mut |reg| self.code.forget(self.register(reg)));
    }

    /// The address of a variable, if it is one that is followed.
    pub fn address_of(&mut self, name: &str, offset: i64, bits: u8) -> Option<Slot> {
        let origin = match self.frame.names.get(name) {
            Some(&Binding::Address(origin)) => origin,
            Some(&Binding::Passed { index, .. }) => {
                self.passed[index].is_opaque = true;
                return None;
            }
            None if !self.shared.contains_key(name) => return self.variable(name, offset, bits),
            None => self.shared[name],
        };
        let address = Range::exact(offset as u64, bits).from(origin);
        (bits >= 32).then(|| self.code.constant(Constant::Any(address)))
    }

    fn special(&mut self, name: &str) -> Option<Slot> {
        let shape = &self.kernel.shape;
        let (name, component) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component);
        if let Some(slot) = self.position_in_grid(name, axis) {
            return Some(slot);
        }
        Some(match (name, axis) {
            ("%tid", Some(axis)) => self.code.constant(Constant::ThreadIndex(axis)),
            ("%ctaid", Some(axis)) => self.code.constant(Constant::BlockIndex(axis)),
            ("%ntid", Some(axis)) => self.code.number(shape.block[axis].into(), 32),
            ("%nctaid", Some(axis)) => self.code.constant(Constant::GridSize(axis)),
            ("%laneid", _) => self.code.constant(Constant::Lane),
            ("WARP_SZ", _) => self.code.number(WARP_SIZE.into(), 32),
            _ => return self.lane_mask(name.strip_prefix("%lanemask_")?),
        })
    }

    fn lane_mask(&mut self, relation: &str) -> Option<Slot> {
        let code = &mut self.code;
        let lane = code.constant(Constant::Lane);
        let next = code.compute_with(Operation::Add, lane, 1);
        let (below, up_to) = (code.low_bits(lane, 32), code.low_bits(next, 32));
        Some(match relation {
            "lt" => below,
            "le" => up_to,
            "ge" => code.not(below),
            "gt" => code.not(up_to),
            "eq" => code.compute(Operation::Xor, &[below, up_to]),
            _ => return None,
        })
    }
}
