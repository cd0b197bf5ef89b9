//! Finds the objects in a function's frame, and the instructions that take their addresses.
//!
//! Each `.local` variable is one object, except for LLVM's `__local_depot`, which has all of a
//! function's arrays. There the address of an object is `add.u64 d, %SP, offset`, or the same with
//! `%SPL`, in optimised and in debug builds; an address within one is a further `add.s64`. An object
//! reaches up to the next.

use std::collections::BTreeSet;

use grace_ir::{Dataflow, Operation, Operator, visit_read};
use grace_ptx::{
    Function, FunctionId, Immediate, Instruction, Operand, Reg, Space, Type, Variable,
};
use rustc_hash::FxHashMap;

use super::operands::Fit;
use super::symbols::{Symbol, Symbols};
use super::{Decoded, Decoder};
use crate::ObjectKind;
use crate::objects::{MAX_TAGS, StackArray, tag};
use crate::program::Frame;

/// Adds a function's objects to `arrays`. Gives, by statement, the tag of each instruction that
/// takes the address of one.
pub fn tags(
    function: &Function,
    (symbols, id): (&Symbols, FunctionId),
    frame: Frame,
    is_recursive: bool,
    arrays: &mut Vec<StackArray>,
) -> FxHashMap<u32, u32> {
    let mut tags = FxHashMap::default();
    let locals = function.variables().filter(|v| v.space == Space::Local);
    for variable in locals {
        let Some(Symbol::Frame { offset, bytes }) = symbols.find(Some(id), &variable.name) else {
            continue;
        };
        let is_depot = variable.name.starts_with("__local_depot");
        let takers = match is_depot {
            true => depot_addresses(function, variable),
            false => variable_addresses(function, variable),
        };
        let takers = takers.unwrap_or_default();
        let starts = Vec::from_iter(BTreeSet::from_iter(takers.iter().map(|&(_, start)| start)));
        if arrays.len() + starts.len() > MAX_TAGS {
            continue;
        }
        let index = |start| arrays.len() + starts.partition_point(|&other| other < start);
        tags.extend(
            takers
                .iter()
                .map(|&(statement, start)| (statement, tag(index(start)))),
        );
        let ends = starts.iter().skip(1).chain([&bytes]);
        arrays.extend(starts.iter().zip(ends).map(|(&start, &end)| StackArray {
            frame: frame.base,
            is_recursive,
            bytes: offset + start..offset + end,
            kind: match is_depot {
                true => ObjectKind::StackArray {
                    function: function.name.clone(),
                    start,
                },
                false => ObjectKind::Variable(variable.name.clone()),
            },
        }));
    }
    tags
}

/// The instructions that have the address of `variable` as a value.
fn naming<'f>(
    function: &'f Function,
    variable: &Variable,
) -> impl Iterator<Item = (u32, &'f Instruction)> {
    let is_it =
        |operand: &Operand| matches!(operand, Operand::Symbol(name, _) if *name == variable.name);
    (function.instructions())
        .filter(move |(_, instruction)| instruction.sources().iter().any(is_it))
}

/// The register that a `mov` or a `cvta` writes.
fn moved_to(instruction: &Instruction) -> Option<Reg> {
    match (Operator::of(instruction)?, instruction.destination()?) {
        (Operator::Mov | Operator::Cvta, &Operand::Reg(reg)) => Some(reg),
        _ => None,
    }
}

/// The statements that take the address of a whole variable, each with the offset 0. `None` if its
/// address is also taken in a way that can get no tag, since the two could be compared.
fn variable_addresses(function: &Function, variable: &Variable) -> Option<Vec<(u32, u32)>> {
    let takers = naming(function, variable);
    (takers.map(|(statement, instruction)| moved_to(instruction).map(|_| (statement, 0)))).collect()
}

/// Likewise for a depot, each with the offset of its object.
fn depot_addresses(function: &Function, depot: &Variable) -> Option<Vec<(u32, u32)>> {
    let local = naming(function, depot).map(|(_, instruction)| moved_to(instruction));
    let mut pointers: Vec<Reg> = local.collect::<Option<_>>()?;
    let mut takers = Vec::new();
    // The text starts with `mov %SPL, __local_depot` and `cvta.local %SP, %SPL`.
    for (statement, instruction) in function.instructions() {
        let mut is_read = false;
        visit_read(instruction, &mut |reg| is_read |= pointers.contains(&reg));
        let is_pointer =
            |operand: &Operand| matches!(operand, Operand::Reg(reg) if pointers.contains(reg));
        if !is_read
            || !instruction
                .sources()
                .iter()
                .flat_map(Operand::elements)
                .any(is_pointer)
        {
            continue;
        }
        let Operation { operator, ty, .. } = Operation::of(instruction)?;
        match (operator, ty, instruction.sources()) {
            (Operator::Cvta, ..) if takers.is_empty() => pointers.push(moved_to(instruction)?),
            (Operator::Add, Type::U64, &[_, Operand::Immediate(Immediate::Int(start))]) => {
                let start = u32::try_from(start).ok();
                takers.push((
                    statement,
                    start.filter(|&start| u64::from(start) < depot.size())?,
                ));
            }
            _ => return None,
        }
    }
    Some(takers)
}

impl Decoder<'_, '_> {
    /// Adds its tag to the result, if the instruction takes the address of an object on the stack.
    pub fn tag_address(&mut self) -> Decoded {
        if let Some(&tag) = self.scope.tags.get(&self.place.statement) {
            let result = self.written(&self.instruction.operands[0], Type::B32, Fit::AtLeast)?;
            let tag = self.constant(tag.into());
            self.add(result, result, tag);
        }
        Ok(())
    }
}
