//! Finds the reads of flags whose values go no further than a comparison, as those of a spin do.

use std::ops::Range;

use grace_ir::{Computation, Dataflow, Description, describe, only_reads, written};
use grace_ptx::{Instruction, Operand, Reg};

use super::routine::Scope;
use crate::execute::access::Target;
use crate::execute::flag_test::FlagTest;
use crate::program::{Action, Home, Program};

/// How many instructions after a read its comparisons may come.
const FARTHEST: usize = 32;
/// The special registers that are the same for a whole block, at any time.
const UNIFORM: [&str; 3] = ["%ctaid", "%nctaid", "%ntid"];

/// An instruction of a basic block.
pub struct Placed<'a> {
    pub instruction: &'a Instruction,
    /// See [`Scope::positions`].
    pub position: u32,
    pub ops: Range<usize>,
}

/// Adds the tests of a basic block that has just been decoded.
pub fn add_flag_tests(program: &mut Program, scope: &Scope, block: &[Placed]) {
    for (index, read) in block.iter().enumerate() {
        if let Some((access, false)) = program.origins[read.ops.start].polled
            && access.is_strong
            && matches!(access.target, Target::Generic | Target::Global)
            && let Some(site) = access.instruction
            && let Some(test) = test_of(program, scope, block, index)
        {
            program.flag_tests.insert(site, test);
        }
    }
}

fn test_of(program: &Program, scope: &Scope, block: &[Placed], index: usize) -> Option<FlagTest> {
    let read = block[index].instruction;
    let ty = describe(read).access()?.ty.filter(|ty| ty.bytes() <= 8)?;
    let (&[value], true) = (&written(read)[..], only_reads(read)) else {
        return None;
    };
    let allocation = |reg: Reg| &scope.registers[reg.index()];
    let positions = block[0].position..=block.last()?.position;
    let stays_in_block = |reg: Reg| {
        let span = &allocation(reg).span;
        positions.contains(&span.start) && positions.contains(&(span.end - 1))
    };

    // Forwards, to the predicates that depend on the value.
    let (mut derived, mut outcomes) = (vec![value], Vec::new());
    let mut after = Vec::new();
    for next in &block[index + 1..] {
        if (derived.iter()).all(|&reg| allocation(reg).span.end <= next.position) {
            break;
        } else if after.len() == FARTHEST {
            return None;
        }
        let uses_value = (registers_read(next).iter()).any(|reg| derived.contains(reg));
        let results = written(next.instruction).into_iter();
        for reg in results.filter(|_| uses_value) {
            match allocation(reg).home {
                Home::Predicate(predicate) => outcomes.push((next.ops.end - 1, predicate)),
                Home::Rows(_) | Home::Nowhere => derived.push(reg),
            }
        }
        after.push((next, uses_value));
    }
    if outcomes.is_empty() || !derived.into_iter().all(stays_in_block) {
        return None;
    }

    // Backwards, to whatever else those need.
    let (mut inputs, mut ops, mut results) = (Vec::new(), Vec::new(), Vec::new());
    for (next, uses_value) in after.into_iter().rev() {
        let given = written(next.instruction);
        if !uses_value && !given.iter().any(|reg| inputs.contains(reg)) {
            continue;
        } else if !is_repeatable(program, next) {
            return None;
        }
        inputs.retain(|reg| !given.contains(reg));
        inputs.extend(registers_read(next));
        results.extend(given);
        ops.extend(next.ops.clone().rev());
    }
    inputs.retain(|&reg| reg != value);
    ops.reverse();
    let homes = |regs: Vec<Reg>| Vec::from_iter(regs.iter().map(|&r| allocation(r).home.clone()));
    let Home::Rows(value) = allocation(value).home.clone() else {
        return None;
    };
    Some(FlagTest {
        ty,
        value,
        inputs: homes(inputs),
        results: homes(results),
        ops,
        outcomes,
    })
}

fn registers_read(placed: &Placed) -> Vec<Reg> {
    let mut registers = Vec::new();
    grace_ir::visit_read(placed.instruction, &mut |reg| registers.push(reg));
    registers
}

/// Whether it only computes, and gives any lane the same results for the same registers.
fn is_repeatable(program: &Program, placed: &Placed) -> bool {
    let instruction = placed.instruction;
    let computes = matches!(
        describe(instruction),
        Description::Compute(
            Computation::Move
                | Computation::Arithmetic {
                    reads_carry: false,
                    writes_carry: false,
                    ..
                }
        )
    );
    let mut varies = false;
    for source in instruction.sources() {
        source.visit_leaves(&mut |leaf| {
            varies |= matches!(leaf, Operand::Symbol(..))
                || matches!(leaf, Operand::Special(name) if !UNIFORM.iter().any(|it| name.starts_with(it)));
        });
    }
    let mut ops = program.ops[placed.ops.clone()].iter();
    computes
        && !varies
        && instruction.guard.is_none()
        && ops.all(|op| matches!(op.action, Action::Step(_)))
}
