//! Gives a register a new name for each value that it holds only within one basic block.
//!
//! Compilers do that already. In PTX that a person wrote, a load's register is often used again.

use std::borrow::Cow;

use grace_ir::flow::Node;
use grace_ir::{Control, Description, control, describe, written};
use grace_ptx::{Base, Function, Operand, Reg, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

/// A function that computes the same, with the same statements at the same indices.
pub fn short_lived_apart(function: &Function) -> Cow<'_, Function> {
    let short_lived = short_lived(function);
    if short_lived.is_empty() {
        return Cow::Borrowed(function);
    }
    let (mut renamed, mut names) = (function.clone(), FxHashMap::default());
    for (node, statement) in (0..).zip(&mut renamed.body) {
        let overwritten = overwritten(statement);
        let Statement::Instruction(instruction) = statement else {
            continue;
        };
        if let Some(guard) = &mut instruction.guard {
            guard.reg = names.get(&guard.reg).copied().unwrap_or(guard.reg);
        }
        let (destination, sources) =
            (instruction.operands).split_at_mut(usize::from(!overwritten.is_empty()));
        rename(sources, &names);
        for reg in overwritten {
            names.remove(&reg);
            if short_lived.contains(&(node, reg)) {
                names.insert(reg, Reg(renamed.registers.len() as u32));
                renamed.registers.push(function.registers[reg.index()]);
            }
        }
        rename(destination, &names);
    }
    Cow::Owned(renamed)
}

/// The registers that a statement writes whatever they held.
fn overwritten(statement: &Statement) -> Vec<Reg> {
    let instruction = statement.instruction().filter(|i| i.guard.is_none());
    let overwrites = |description: Description<'_>| description.is_pure() || description.is_load();
    let instruction = instruction.filter(|i| overwrites(describe(i)));
    instruction.map_or_else(Vec::new, written)
}

/// Each write whose value is overwritten before the next label or branch.
fn short_lived(function: &Function) -> FxHashSet<(Node, Reg)> {
    let (mut found, mut last_writes) = (FxHashSet::default(), FxHashMap::default());
    for (node, statement) in (0..).zip(&function.body) {
        let leaves = statement.instruction().and_then(control);
        let leaves = leaves.is_some_and(|to| to.is_jump() || to == Control::Return);
        if leaves || matches!(statement, Statement::Label(_)) {
            last_writes = FxHashMap::default();
        }
        for reg in overwritten(statement) {
            found.extend(last_writes.insert(reg, node).map(|earlier| (earlier, reg)));
        }
    }
    found
}

fn rename(operands: &mut [Operand], names: &FxHashMap<Reg, Reg>) {
    for operand in operands {
        operand.rewrite_leaves(&mut |leaf| {
            let reg = match leaf {
                Operand::Reg(reg) | Operand::Not(reg) | Operand::Selected { reg, .. } => reg,
                Operand::Address(address) => match &mut address.base {
                    Base::Reg(reg) => reg,
                    _ => return,
                },
                _ => return,
            };
            *reg = names.get(reg).copied().unwrap_or(*reg);
        });
    }
}
