//! A function's graph as text.

use std::fmt;

use grace_ptx::{Function, Reg, Statement};

use super::{Blocks, Graph, Liveness, Nested};
use crate::{Dataflow, visit_read};

/// Prints a function's basic blocks, each with its edges, its immediate post-dominator and the
/// registers that are live on entry. The last line is the order of the blocks, with loops in brackets.
pub struct Dump<'f>(pub &'f Function);

impl Dump<'_> {
    fn live_registers(&self, blocks: &Blocks) -> Vec<Vec<Reg>> {
        let mut liveness = Liveness::new(self.0.registers.len());
        for (node, instruction) in self.0.instructions() {
            let block = blocks.of(node);
            visit_read(instruction, &mut |reg| liveness.read(block, reg.index()));
            if instruction.guard.is_none() {
                instruction.visit_written(&mut |reg| liveness.write(block, reg.index()));
            }
        }
        for result in self.0.returns.iter().filter_map(|result| result.register) {
            liveness.read(blocks.graph.end(), result.index());
        }
        let mut live = vec![Vec::new(); blocks.graph.nodes().len()];
        for (register, blocks) in liveness.solve(&blocks.graph) {
            (blocks.iter()).for_each(|&block| live[block as usize].push(Reg(register as u32)));
        }
        live
    }
}

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks = Blocks::new(&Graph::new(self.0));
        let (graph, live) = (&blocks.graph, self.live_registers(&blocks));
        for ((block, join), live) in graph.nodes().zip(graph.post_dominators()).zip(live) {
            let (from, to) = (graph.predecessors(block), graph.successors(block));
            write!(
                f,
                "block {block}: from {from:?}, to {to:?}, post-dominator {join}, live:"
            )?;
            live.iter().try_for_each(|reg| write!(f, " {reg}"))?;
            for node in blocks.nodes(block) {
                match self.0.body.get(node as usize) {
                    Some(Statement::Instruction(instruction)) => write!(f, "\n    {instruction}")?,
                    Some(Statement::Label(label)) => write!(f, "\n  {label}:")?,
                    Some(_) => {}
                    None => write!(f, "\n  end")?,
                }
            }
            writeln!(f)?;
        }
        write!(f, "order:")?;
        graph.loop_order(0).try_for_each(|item| match item {
            Nested::Node(block) => write!(f, " {block}"),
            Nested::Head(block) => write!(f, " ({block}"),
            Nested::End(_) => write!(f, ")"),
        })
    }
}
