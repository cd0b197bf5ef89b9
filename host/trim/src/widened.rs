//! Replaces a load of which only some bytes are used with loads of those bytes.

use std::cell::LazyCell;

use grace_ir::flow::Node;
use grace_ir::{AccessKind, AsyncCopy, Description, Semantics, describe, respell, written};
use grace_ptx::{
    Address, Base, Function, FunctionId, Guard, Instruction, Module, Operand, Reg, Space,
    Statement, Type,
};

use crate::alignment::Alignments;
use crate::code::{Code, Edits, bit_type, when};
use crate::demand::{before_extension, used_bits};
use crate::registers::Registers;
use crate::rename::short_lived_apart;

/// A weak `ld`, taken apart.
pub struct Load<'a> {
    pub instruction: &'a Instruction,
    /// The registers of its destination.
    pub elements: &'a [Operand],
    /// The type of one element.
    pub ty: Type,
    pub space: Option<Space>,
    pub address: &'a Address,
}

impl<'a> Load<'a> {
    pub fn new(instruction: &'a Instruction) -> Option<Self> {
        let access = describe(instruction).access().filter(|access| {
            access.kind == AccessKind::Load && access.semantics == Semantics::Weak
        })?;
        let [destination, Operand::Address(address), ..] = instruction.operands.as_slice() else {
            return None;
        };
        let load = Self {
            instruction,
            elements: destination.elements(),
            ty: access.ty.filter(|ty| ty.bytes() <= 8)?,
            space: access.space,
            address,
        };
        let is_whole = load.elements.len() == access.vector as usize;
        (is_whole && load.size() <= u32::BITS).then_some(load)
    }

    pub fn size(&self) -> u32 {
        self.ty.bytes() * self.elements.len() as u32
    }

    /// A bit for each byte that is used.
    fn used_bytes(&self, used_bits: &[u64]) -> u32 {
        let size = self.ty.bytes();
        let is_used = |&byte: &u32| match self.elements[(byte / size) as usize] {
            Operand::Reg(reg) => {
                before_extension(used_bits[reg.index()], self.ty) >> (byte % size * 8) & 0xff != 0
            }
            _ => false,
        };
        (0..self.size()).filter(is_used).map(|byte| 1 << byte).sum()
    }
}

/// The fewest bytes that any of these functions may write at once, up to four: to shared memory, and
/// to global memory.
pub fn narrowest_writes(module: &Module, functions: &[FunctionId]) -> [u32; 2] {
    let size = |is_global: bool, instruction: &Instruction| {
        let description = describe(instruction);
        let bytes = if let Description::Copy(AsyncCopy::Store { bytes, .. }) = description {
            bytes
        } else {
            description.access()?.bytes()
        };
        bytes.filter(|_| match is_global {
            true => description.may_write_global(),
            false => description.may_write_shared(),
        })
    };
    [false, true].map(|is_global| {
        let instructions = module.instructions(functions);
        instructions
            .filter_map(|(_, instruction)| size(is_global, instruction))
            .fold(4, u32::min)
    })
}

pub fn narrow(module: &Module, function: &Function, [shared, global]: [u32; 2]) -> Edits {
    let registers = LazyCell::new(|| Registers::new(module, function));
    let renamed = short_lived_apart(function);
    let values = Registers::new(module, &renamed);
    let used_bits = used_bits(&values);
    let alignments = LazyCell::new(|| Alignments::new(&values));
    let mut edits = Edits::new(function);
    for (node, instruction) in function.instructions() {
        let both = |load| Some((load, Load::new(values.at(node))?));
        let Some((load, renamed)) = Load::new(instruction).and_then(both) else {
            continue;
        };
        let declared = node
            .checked_sub(1)
            .and_then(|at| used_bytes_mask(function, at));
        let is_param = load.space == Some(Space::Param);
        // Splitting an element costs probes, so it is done only where it can change a verdict.
        let granule = match load.space {
            Some(Space::Param) if leaves_parameter(function, &load) => 1,
            Some(Space::Param) => continue,
            _ if declared.is_some() => 1,
            None => shared.min(global).min(load.ty.bytes()),
            Some(Space::Shared | Space::SharedCluster) => shared.min(load.ty.bytes()),
            Some(Space::Global) if global < 4 => global.min(load.ty.bytes()),
            _ => load.ty.bytes(),
        };
        let used = renamed.used_bytes(&used_bits) & declared.unwrap_or(u32::MAX);
        let used = (0..load.size())
            .step_by(granule as usize)
            .map(|start| bytes(start, granule))
            .filter(|granule| used & granule != 0)
            .sum::<u32>();
        if used == bytes(0, load.size()) || (used == 0 && !is_param) {
            continue;
        }
        let mut code = edits.before(node, instruction);
        let guard = match load.address.base {
            _ if is_param || alignments.is_aligned(renamed.address, load.size()) => {
                instruction.guard
            }
            Base::Reg(base) => Some(fault_if_misaligned(&mut code, &load, base)),
            _ => continue,
        };
        load_pieces(&mut code, &load, guard, used, &registers);
        edits.replace(node, None);
        if declared.is_some() {
            edits.replace(node - 1, None);
        }
    }
    edits
}

/// A bit for each of `count` bytes from `start` on.
fn bytes(start: u32, count: u32) -> u32 {
    !u32::MAX.unbounded_shl(count) << start
}

/// The bytes that the compiler says the next load uses, if this is `.pragma "used_bytes_mask N"`.
fn used_bytes_mask(function: &Function, node: Node) -> Option<u32> {
    let Statement::Pragma(text) = &function.body[node as usize] else {
        return None;
    };
    let text = text.trim().trim_matches('"');
    let mask = text.strip_prefix("used_bytes_mask")?.trim();
    match mask.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => mask.parse().ok(),
    }
}

/// Whether a load reaches past the end of the parameter that it names.
fn leaves_parameter(function: &Function, load: &Load<'_>) -> bool {
    let Base::Symbol(name) = &load.address.base else {
        return false;
    };
    let end = load.address.offset.saturating_add(load.size().into());
    let parameter = function.params.iter().find(|param| param.name == *name);
    parameter.is_some_and(|parameter| end > parameter.size() as i64)
}

/// Makes the whole load if its address is misaligned. A GPU faults on that, whatever is used.
/// Gives the guard under which the load is still to be made.
fn fault_if_misaligned(code: &mut Code<'_>, load: &Load<'_>, base: Reg) -> Guard {
    let ty = bit_type(code.type_of(base).bytes());
    let (bits, mask) = (8 * ty.bytes(), i64::from(load.size()) - 1);
    let low = code.compute(
        ty,
        &format!("and.b{bits}"),
        &[base.into(), Operand::int(mask)],
    );
    let aligned = Operand::int(load.address.offset.wrapping_neg() & mask);
    let differs = code.compute(
        Type::Pred,
        &format!("setp.ne.b{bits}"),
        &[low.into(), aligned],
    );
    let load = load.instruction;
    let is_misaligned = when(code.all(differs, load.guard));
    code.push(
        Some(is_misaligned),
        load.opcode.clone(),
        load.operands.clone(),
    );
    let is_aligned = code.compute(Type::Pred, "not.pred", &[differs.into()]);
    when(code.all(is_aligned, load.guard))
}

/// Loads the `used` bytes in the fewest aligned pieces. The others become zero.
fn load_pieces(
    code: &mut Code<'_>,
    load: &Load<'_>,
    guard: Option<Guard>,
    used: u32,
    registers: &Registers<'_>,
) {
    let size = load.ty.bytes();
    let mut base = load.address.base.clone();
    // One piece must not overwrite the address of the next.
    if let Base::Reg(reg) = &mut base
        && written(load.instruction).contains(reg)
    {
        let ty = bit_type(code.type_of(*reg).bytes());
        *reg = code.compute(ty, &format!("mov.{}", ty.name()), &[(*reg).into()]);
    }
    let load_piece = |code: &mut Code<'_>, start: u32, ty: Type, elements: &[Operand]| {
        let mut operands = load.instruction.operands.clone();
        operands[0] = match elements {
            [only] => only.clone(),
            _ => Operand::Vector(elements.into()),
        };
        operands[1] = Operand::Address(Address {
            base: base.clone(),
            offset: load.address.offset.wrapping_add(start.into()),
        });
        code.push(
            guard,
            respell::narrowed(&load.instruction.opcode, elements.len(), ty),
            operands,
        );
    };
    let pieces = pieces(used, load.size());
    for (start, element) in (0..).step_by(size as usize).zip(load.elements) {
        let own = (pieces.iter()).filter(|(at, _)| (start..start + size).contains(at));
        let mut value = None;
        for &(at, length) in own {
            if length >= size {
                let elements = &load.elements[(at / size) as usize..][..(length / size) as usize];
                load_piece(code, at, load.ty, elements);
                continue;
            }
            let ty = bit_type(size);
            let mut part = code.register(ty);
            load_piece(code, at, bit_type(length), &[part.into()]);
            if at > start {
                let shift = [part.into(), Operand::int(8 * (at - start))];
                part = code.compute(ty, &format!("shl.{}", ty.name()), &shift);
            }
            if let Some(lower) = value {
                part = code.compute(ty, &format!("or.{}", ty.name()), &[lower, part.into()]);
            }
            value = Some(Operand::Reg(part));
        }
        let Operand::Reg(reg) = *element else {
            continue;
        };
        let (from, to) = (8 * size, 8 * code.type_of(reg).bytes());
        let sign = if load.ty.is_signed() { 's' } else { 'u' };
        let is_zeroed = used & bytes(start, size) == 0 && !registers.readers(reg).is_empty();
        let (opcode, value) = match value {
            Some(value) if from == to => (format!("mov.b{to}"), value),
            Some(value) => (format!("cvt.{sign}{to}.{sign}{from}"), value),
            // `mov` has no form for 8 bits.
            None if is_zeroed && to > 8 => (format!("mov.b{to}"), Operand::int(0)),
            None => continue,
        };
        code.push(guard, &*opcode, vec![reg.into(), value]);
    }
}

/// The start and the length of each of the fewest aligned pieces that hold just the `used` bytes.
fn pieces(used: u32, size: u32) -> Vec<(u32, u32)> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while start < size {
        let fits = |&length: &u32| start % length == 0 && !used & bytes(start, length) == 0;
        let length = [16, 8, 4, 2, 1].into_iter().find(fits);
        pieces.extend(length.map(|length| (start, length)));
        start += length.unwrap_or(1);
    }
    pieces
}
