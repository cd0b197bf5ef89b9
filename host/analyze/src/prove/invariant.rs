//! Finds the sites that repeat themselves exactly between two barriers.
//!
//! Every path from a site back to itself with no barrier on it lies in one strongly connected part
//! of the graph that has no edge out of a barrier. A register that this part never writes is the
//! same each time, and so is one that is computed afresh from such registers just before the site.

use grace_ir::flow::{self, Graph, Node};
use grace_ir::{Dataflow, describe};
use grace_ptx::{Function, Operand, Reg};
use rustc_hash::FxHashSet;

use crate::{Site, SurveyedKernel, sync};

/// The most statements that are looked at for one site.
const MAX_STEPS: usize = 256;

/// The loops of a kernel's entry function that a thread can go round with no barrier.
pub struct Cycles<'k> {
    kernel: &'k SurveyedKernel<'k>,
    function: &'k Function,
    /// The part that each statement is in, if it is on a cycle.
    parts: Vec<Option<usize>>,
    /// The registers that each part writes.
    written: FxHashSet<(usize, Reg)>,
    /// Whether a branch leads to each statement.
    is_target: Vec<bool>,
}

impl<'k> Cycles<'k> {
    pub fn new(kernel: &'k SurveyedKernel<'k>) -> Self {
        let function = kernel.module.function(kernel.entry);
        let count = function.body.len();
        let mut cycles = Self {
            kernel,
            function,
            parts: vec![None; count],
            written: FxHashSet::default(),
            is_target: vec![false; count],
        };
        let mut called = kernel
            .instructions()
            .filter(|(at, _)| at.function != kernel.entry);
        let calls_may_wait = called.any(|(_, i)| sync(i, &kernel.shape).is_some());
        // Where a callee may hold the loop's barrier, the site may not repeat at all.
        let may_wait = |&node: &Node| {
            calls_may_wait
                && function
                    .instruction(node)
                    .is_some_and(|i| i.call().is_some())
        };
        let labels = flow::labels(function);
        for label in function.instructions().flat_map(|(_, i)| i.targets()) {
            cycles.is_target[labels[label.index()] as usize] = true;
        }
        let is_barrier = |node: Node| {
            let instruction = function.instruction(node);
            instruction.is_some_and(|i| i.guard.is_none() && sync(i, &kernel.shape).is_some())
        };
        let parts = (Graph::new(function).filter(|from, _| !is_barrier(from))).components();
        let repeats = |nodes: &&Vec<Node>| nodes.len() > 1 && !nodes.iter().any(may_wait);
        for (part, nodes) in parts.iter().filter(repeats).enumerate() {
            for &node in nodes {
                cycles.parts[node as usize] = Some(part);
                if let Some(instruction) = function.instruction(node) {
                    instruction.visit_written(&mut |reg| _ = cycles.written.insert((part, reg)));
                }
            }
        }
        cycles
    }

    /// Whether a site may repeat, and then always has the same address and stores the same value.
    pub fn is_invariant(&self, site: &Site) -> bool {
        let at = site.place.statement as usize;
        if site.place.function != self.kernel.entry {
            return false;
        }
        let (Some(part), Some(instruction)) =
            (self.parts[at], self.function.body[at].instruction())
        else {
            return false;
        };
        let is_store = describe(instruction).is_store();
        let operands = instruction.operands.iter();
        let mut needed = Vec::new();
        let mut operands = operands.filter(|o| is_store || matches!(o, Operand::Address(_)));
        if !operands.all(|operand| collect(operand, &mut needed)) {
            return false;
        }
        let before = (at.saturating_sub(MAX_STEPS)..at).rev();
        let straight = before.take_while(|&i| !self.is_target[i] && self.parts[i] == Some(part));
        for instruction in straight.filter_map(|i| self.function.body[i].instruction()) {
            let count = needed.len();
            instruction.visit_written(&mut |reg| needed.retain(|&other| other != reg));
            let mut sources = instruction.sources().iter();
            let always_computes = || instruction.guard.is_none() && describe(instruction).is_pure();
            if needed.len() < count
                && !(always_computes() && sources.all(|operand| collect(operand, &mut needed)))
            {
                return false;
            }
        }
        needed
            .iter()
            .all(|&reg| !self.written.contains(&(part, reg)))
    }
}

/// Adds an operand's registers to `needed`. Gives false if it may change on its own.
fn collect(operand: &Operand, needed: &mut Vec<Reg>) -> bool {
    let mut is_steady = true;
    operand.visit_registers(&mut |reg| needed.push(reg));
    operand.visit_leaves(&mut |leaf| {
        if let Operand::Special(name) = leaf {
            let family = name.split('.').next();
            is_steady &= matches!(
                family,
                Some("%tid" | "%ntid" | "%ctaid" | "%nctaid" | "%laneid")
            );
        }
    });
    is_steady
}
