//! Proves from a kernel's text that its threads pass the same barriers in the same order.
//!
//! A register is uniform if it is computed from parameters, constants and the block's number, in code
//! that all threads run. A branch on any other parts the threads until its ways join. The barriers
//! are uniform if none lies where threads are apart. Threads may also leave for good, by a way that
//! has no barrier: the rest then go on together.

use std::collections::BTreeSet;

use grace_analyze::{SurveyedKernel, Sync, sync};
use grace_ir::flow::{Graph, Node};
use grace_ir::{Cache, Computation, Control, Dataflow, Description, control, describe};
use grace_ptx::{Address, Base, Function, Instruction, Operand, Space};

/// Where the threads of a block may be apart, in a kernel whose barriers are uniform.
pub(crate) struct Divergence {
    /// The control flow of the kernel's entry function.
    pub graph: Graph,
    /// Its barriers for the whole block, in order.
    pub barriers: Vec<Node>,
    /// The edges by which some threads may head for their exit while others go on to a barrier.
    pub departures: BTreeSet<(Node, Node)>,
    /// For each node, whether only some of the threads that have not departed may run it.
    pub is_apart: Vec<bool>,
}

impl Divergence {
    /// Gives `None` unless the barriers are proved uniform.
    pub fn of(kernel: &SurveyedKernel<'_>) -> Option<Self> {
        let callees = kernel.functions.iter().filter(|&&id| id != kernel.entry);
        let mut called = callees.flat_map(|&id| kernel.module.function(id).instructions());
        let is_barrier =
            |i: &Instruction| matches!(sync(i, &kernel.shape), Some(Sync::Block { .. }));
        if called.any(|(_, i)| is_barrier(i) || control(i) == Some(Control::Exit)) {
            return None;
        }
        let function = kernel.module.function(kernel.entry);
        let barriers: Vec<_> = (function.instructions().filter(|(_, i)| is_barrier(i))).collect();
        let is_fixed = |barrier: &Instruction| {
            let id = sync(barrier, &kernel.shape);
            barrier.guard.is_none()
                && matches!(
                    id,
                    Some(Sync::Block {
                        id: Operand::Immediate(_)
                    })
                )
        };
        if !barriers.iter().all(|(_, barrier)| is_fixed(barrier)) {
            return None;
        }

        let graph = Graph::new(function);
        let barriers: Vec<Node> = barriers.into_iter().map(|(node, _)| node).collect();
        let mut search = Search {
            function,
            may_wait: graph.before(barriers.iter().copied()),
            may_end: graph.before([graph.end()]),
            varies: vec![false; function.registers.len()],
            found: Self {
                is_apart: vec![false; graph.nodes().len()],
                graph,
                barriers,
                departures: BTreeSet::new(),
            },
        };
        search.run();
        let found = search.found;
        let is_uniform = |&barrier: &Node| !found.is_apart[barrier as usize];
        found.barriers.iter().all(is_uniform).then_some(found)
    }

    /// The control flow of the threads that do not depart.
    pub fn without_departures(&self) -> Graph {
        (self.graph).filter(|from, to| !self.departures.contains(&(from, to)))
    }
}

struct Search<'f> {
    function: &'f Function,
    /// For each node, whether a barrier can follow, and whether the kernel's end can.
    may_wait: Vec<bool>,
    may_end: Vec<bool>,
    /// For each register, whether it may differ between threads.
    varies: Vec<bool>,
    found: Divergence,
}

impl Search<'_> {
    fn run(&mut self) {
        // The graph without departures, its joins, and how many departures were known then.
        let mut staying: Option<(Graph, Vec<Node>, usize)> = None;
        loop {
            while self.spread_through_registers() {}
            let parting = self.parting_branches();
            let known = self.found.departures.len();
            parting.iter().for_each(|&at| self.note_departures(at));
            let departures = self.found.departures.len();
            staying.take_if(|(.., then)| *then != departures);
            let (graph, joins, _) = staying.get_or_insert_with(|| {
                let graph = self.found.without_departures();
                let joins = graph.post_dominators();
                (graph, joins, departures)
            });
            let mut has_grown = departures != known;
            for at in parting {
                has_grown |= self.part(graph, at, joins[at as usize]);
            }
            if !has_grown {
                return;
            }
        }
    }

    /// One pass over the instructions. Tells whether it found another register that varies.
    fn spread_through_registers(&mut self) -> bool {
        let mut has_grown = false;
        for (node, instruction) in self.function.instructions() {
            if self.found.is_apart[node as usize] || !self.gives_one_result(instruction) {
                instruction.visit_written(&mut |reg| {
                    has_grown |= !std::mem::replace(&mut self.varies[reg.index()], true);
                });
            }
        }
        has_grown
    }

    /// Whether all threads that run this together get the same result.
    fn gives_one_result(&self, instruction: &Instruction) -> bool {
        let is_function_of_operands = match describe(instruction) {
            // A reduction's result is the block's, whatever each thread put in.
            Description::Barrier(_) => return true,
            Description::Access(load) if !load.writes() => match load.space {
                Some(Space::Param) => instruction.address().is_some_and(|a| self.is_parameter(a)),
                space => space == Some(Space::Const) || load.cache == Cache::ReadOnly,
            },
            Description::Compute(computation) => match computation {
                Computation::Arithmetic { reads_carry, .. } => !reads_carry,
                Computation::Move => true,
                Computation::ConvertAddress { space, .. } => space != Space::Local,
                Computation::IsInSpace(_)
                | Computation::MapAddress
                | Computation::RankOfAddress => false,
            },
            Description::Access(_)
            | Description::Fence(_)
            | Description::Mbarrier(_)
            | Description::Copy(_)
            | Description::Group(..)
            | Description::Matrix(_)
            | Description::Collective(_)
            | Description::Control(_)
            | Description::Call
            | Description::Stack(_)
            | Description::TensorMap(_)
            | Description::Fill(_)
            | Description::Tcgen05(_)
            | Description::Hint(_)
            | Description::Texture(_)
            | Description::Unknown(_) => false,
        };
        is_function_of_operands && self.has_uniform_operands(instruction)
    }

    /// Whether this is a parameter of the kernel, and not a call's result.
    fn is_parameter(&self, address: &Address) -> bool {
        match &address.base {
            Base::Symbol(name) => self.function.params.iter().any(|p| p.name == *name),
            Base::Reg(_) | Base::Absolute => true,
        }
    }

    fn has_uniform_operands(&self, instruction: &Instruction) -> bool {
        let mut is_uniform = instruction
            .guard
            .is_none_or(|g| !self.varies[g.reg.index()]);
        for operand in instruction.sources() {
            operand.visit_registers(&mut |reg| is_uniform &= !self.varies[reg.index()]);
            operand.visit_leaves(&mut |leaf| {
                is_uniform &= !matches!(leaf, Operand::Special(name) if !describes_block(name));
            });
        }
        is_uniform
    }

    /// The branches that may not send all the block's threads the same way.
    fn parting_branches(&self) -> Vec<Node> {
        let parts = |&(node, instruction): &(Node, &Instruction)| {
            self.found.graph.successors(node).len() > 1
                && (self.found.is_apart[node as usize] || !self.has_uniform_operands(instruction))
        };
        let branches = self.function.instructions().filter(parts);
        branches.map(|(node, _)| node).collect()
    }

    fn note_departures(&mut self, branch: Node) {
        if self.may_wait[branch as usize] {
            let ways = self.found.graph.successors(branch).iter();
            let leaving =
                ways.filter(|&&to| self.may_end[to as usize] && !self.may_wait[to as usize]);
            (self.found.departures).extend(leaving.map(|&to| (branch, to)));
        }
    }

    /// Marks what lies between a branch and its join. Tells whether any of that is new.
    fn part(&mut self, graph: &Graph, branch: Node, join: Node) -> bool {
        // What an inner branch controls lies within what the outer one does.
        if graph.successors(branch).len() < 2 || self.found.is_apart[branch as usize] {
            return false;
        }
        let mut has_grown = false;
        for node in graph.between(branch, join).filter(|&n| n != graph.end()) {
            has_grown |= !std::mem::replace(&mut self.found.is_apart[node as usize], true);
        }
        has_grown
    }
}

/// Whether a special register is the same for all threads of a block, at any time.
fn describes_block(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name);
    matches!(
        stem,
        "%ctaid" | "%nctaid" | "%ntid" | "%dynamic_smem_size" | "%total_smem_size"
    )
}
