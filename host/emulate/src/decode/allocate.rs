//! Gives each register a home, which it shares with others that are live at other times.
//!
//! That keeps a block's registers in the processor's cache, and it finds the few that can be read
//! before they are written.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use grace_ir::flow::{Liveness, Node};
use grace_ir::{Control, Dataflow, Description, describe, visit_read};
use grace_ptx::{Function, Reg, Type};

use super::order::{self, BasicBlock};
use crate::program::Home;
use crate::registers::Predicate;

/// Where one register is kept.
#[derive(Clone)]
pub struct Allocation {
    pub home: Home,
    pub is_read: bool,
    /// Whether it may be read before it is written.
    pub is_unset: bool,
    /// Whether it may be live at a call or at the end of a loop.
    pub is_lasting: bool,
    /// The positions outside which it is not live.
    pub span: Range<u32>,
}

/// What is known of one register.
#[derive(Clone, Default)]
struct Usage {
    /// The positions at which it is mentioned or live.
    span: Option<Range<usize>>,
    is_read: bool,
    is_unset: bool,
}

impl Usage {
    fn cover(&mut self, position: usize) {
        let span = self.span.get_or_insert(position..position);
        *span = span.start.min(position)..span.end.max(position + 1);
    }

    fn read(&mut self, position: usize) {
        self.cover(position);
        self.is_read = true;
    }
}

/// A function's instructions, numbered in the order of its blocks.
struct Survey {
    usages: Vec<Usage>,
    /// The positions of calls and of the ends of loops.
    pauses: Vec<usize>,
    /// The position of each instruction, by its statement.
    positions: Vec<u32>,
}

/// Allocates from `rows` and `predicates` on, and advances both. Also gives the position of each
/// instruction, by its statement.
pub fn allocate(
    function: &Function,
    blocks: &[BasicBlock],
    rows: &mut u32,
    predicates: &mut u32,
) -> (Vec<Allocation>, Vec<u32>) {
    let survey = Survey::of(function, blocks);
    let homes = assign(function, &survey.usages, rows, predicates);
    let is_lasting = |span: &Range<usize>| {
        let next = survey.pauses.partition_point(|&pause| pause < span.start);
        survey.pauses.get(next).is_some_and(|p| span.contains(p))
    };
    let allocations = (homes.into_iter().zip(&survey.usages))
        .map(|(home, usage)| Allocation {
            home,
            is_read: usage.is_read,
            is_unset: usage.is_unset,
            is_lasting: usage.span.as_ref().is_some_and(is_lasting),
            span: (usage.span.as_ref()).map_or(0..0, |span| span.start as u32..span.end as u32),
        })
        .collect();
    (allocations, survey.positions)
}

/// The registers that hold a function's results.
pub fn returned(function: &Function) -> impl Iterator<Item = Reg> {
    function.returns.iter().filter_map(|result| result.register)
}

impl Survey {
    fn of(function: &Function, blocks: &[BasicBlock]) -> Self {
        let mut usages = vec![Usage::default(); function.registers.len()];
        for formal in function.params.iter().chain(&function.returns) {
            (formal.register.iter()).for_each(|reg| usages[reg.index()].cover(0));
        }
        let mut liveness = Liveness::new(usages.len());
        // The bounds are the first and last position of each block, at which no instruction stands.
        let (mut bounds, mut pauses, mut position) = (Vec::new(), Vec::new(), 0);
        let mut positions = vec![0; function.body.len()];
        for (index, block) in blocks.iter().enumerate() {
            let start = position;
            for (statement, instruction) in block.instructions(function) {
                position += 1;
                positions[statement] = position as u32;
                let mut read = |reg: Reg| {
                    usages[reg.index()].read(position);
                    liveness.read(index as Node, reg.index());
                };
                visit_read(instruction, &mut read);
                let description = describe(instruction);
                if description.control() == Some(Control::Return) {
                    returned(function).for_each(read);
                }
                pauses.extend((description == Description::Call).then_some(position));
                instruction.visit_written(&mut |reg| {
                    usages[reg.index()].cover(position);
                    if instruction.guard.is_none() {
                        liveness.write(index as Node, reg.index());
                    }
                });
            }
            position += 1;
            for reg in returned(function).filter(|_| block.is_end) {
                usages[reg.index()].read(position);
                liveness.read(index as Node, reg.index());
            }
            if block.successors().any(|successor| successor <= index) {
                pauses.push(position);
            }
            bounds.push((start, position));
            position += 1;
        }
        let graph = order::graph(blocks);
        for (reg, live) in liveness.solve(&graph) {
            let usage = &mut usages[reg];
            for block in live {
                usage.cover(bounds[block as usize].0);
                usage.is_unset |= block == 0;
                for &before in graph.predecessors(block) {
                    usage.cover(bounds[before as usize].1);
                }
            }
        }
        Self {
            usages,
            pauses,
            positions,
        }
    }
}

/// A linear scan.
fn assign(
    function: &Function,
    usages: &[Usage],
    rows: &mut u32,
    predicates: &mut u32,
) -> Vec<Home> {
    let spans = (usages.iter().enumerate()).filter_map(|(reg, u)| Some((u.span.clone()?, reg)));
    let mut spans: Vec<_> = spans.collect();
    spans.sort_by_key(|(span, _)| span.start);
    let mut homes = vec![Home::Nowhere; usages.len()];
    // By number of rows, which is 0 for a predicate.
    let mut free: [Vec<u32>; 5] = Default::default();
    let mut live = BinaryHeap::new();
    for (span, reg) in spans {
        while let Some(&Reverse((end, size, start))) = live.peek()
            && end <= span.start
        {
            free[size as usize].push(start);
            live.pop();
        }
        let (size, next) = match function.registers[reg] {
            Type::Pred => (0, &mut *predicates),
            ty => (ty.bytes().div_ceil(4), &mut *rows),
        };
        let start = free[size as usize].pop();
        let start = start.unwrap_or_else(|| std::mem::replace(next, *next + size.max(1)));
        live.push(Reverse((span.end, size, start)));
        homes[reg] = match size {
            0 => Home::Predicate(Predicate::new(start)),
            _ => Home::Rows(start..start + size),
        };
    }
    homes
}
