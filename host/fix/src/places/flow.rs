//! The branches of one function, and what each controls.

use std::ops::Range;

use grace_ir::flow::{Graph, Node};
use grace_ir::{Cache, Space, describe};
use grace_ptx::{Function, Instruction, Module, Operand};

use super::Point;
use crate::{Budget, Stop};

/// An instruction at which threads may part.
pub struct Branch {
    pub at: Node,
    /// Its immediate post-dominator, where they are all certain to reconverge.
    pub join: Node,
    /// What lies between, in ascending ranges. A loop's branch is in its own region.
    region: Vec<Range<Node>>,
    /// The effects in the region.
    pub effects: Vec<Node>,
}

impl Branch {
    /// Whether this branch decides if `node` runs, or how often.
    pub fn controls(&self, node: Node) -> bool {
        let index = self.region.partition_point(|range| range.end <= node);
        self.region.get(index).is_some_and(|r| r.start <= node)
    }
}

/// A function's graph, with what decides where a barrier can go in it.
pub struct Flow {
    pub graph: Graph,
    /// The instructions that a compiler does not move across a barrier, in order.
    pub effects: Vec<Node>,
    /// In order.
    pub branches: Vec<Branch>,
}

impl Flow {
    /// With `is_global`, accesses to global memory are effects too.
    pub fn new(
        module: &Module,
        function: &Function,
        is_global: bool,
        budget: Budget,
    ) -> Result<Self, Stop> {
        let graph = Graph::new(function);
        let joins = graph.post_dominators();
        let effects = function
            .instructions()
            .filter(|(_, i)| is_effect(module, i) || is_global && uses_global(i));
        let mut flow = Self {
            graph,
            effects: effects.map(|(node, _)| node).collect(),
            branches: Vec::new(),
        };
        for at in flow.graph.nodes() {
            if flow.graph.successors(at).len() > 1 {
                budget.left()?;
                let branch = flow.branch_to(at, joins[at as usize]);
                flow.branches.push(branch);
            }
        }
        Ok(flow)
    }

    pub fn is_effect(&self, node: Node) -> bool {
        self.effects.binary_search(&node).is_ok()
    }

    pub fn branch(&self, at: Node) -> Option<&Branch> {
        let index = self.branches.binary_search_by_key(&at, |b| b.at).ok()?;
        Some(&self.branches[index])
    }

    /// The branches that decide whether a thread passes `point`, and how often.
    pub fn controls(&self, point: &Point) -> impl Iterator<Item = Node> {
        let all = self.graph.predecessors(point.to);
        let decides = move |branch: &&Branch| {
            if branch.join == point.to {
                // All of its ways lead here, so it matters only if the point is on some of them.
                let ways = all
                    .iter()
                    .filter(|&&n| n == branch.at || branch.controls(n));
                let on = ways.clone().filter(|way| point.from.contains(way)).count();
                return on != 0 && on != ways.count();
            }
            point
                .from
                .iter()
                .any(|&from| from == branch.at || branch.controls(from))
        };
        self.branches.iter().filter(decides).map(|branch| branch.at)
    }

    fn branch_to(&self, at: Node, join: Node) -> Branch {
        let mut nodes: Vec<Node> = self.graph.between(at, join).collect();
        nodes.sort_unstable();
        let mut region: Vec<Range<Node>> = Vec::new();
        for &node in &nodes {
            match region.last_mut() {
                Some(range) if range.end == node => range.end += 1,
                _ => region.push(node..node + 1),
            }
        }
        Branch {
            at,
            join,
            region,
            effects: nodes.into_iter().filter(|&n| self.is_effect(n)).collect(),
        }
    }
}

/// A load through the read-only cache does not count, since a compiler moves that across barriers.
fn uses_global(instruction: &Instruction) -> bool {
    let description = describe(instruction);
    (description.footprints()).any(|at| at.space == Some(Space::Global))
        && (description.access()).is_none_or(|access| access.cache != Cache::ReadOnly)
}

/// Whether an instruction may touch shared memory or synchronise.
pub fn is_effect(module: &Module, instruction: &Instruction) -> bool {
    if let Some(call) = instruction.call() {
        let Operand::Symbol(name, _) = call.callee else {
            return true;
        };
        let callee = module.find_function(name);
        return callee.is_some_and(|callee| module.function(callee).is_defined);
    }
    describe(instruction).may_affect_races()
}
