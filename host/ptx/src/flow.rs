//! The control flow of one function, statement by statement.

use petgraph::algo::{dominators, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use crate::{Function, Statement};

/// An index into a function's body. The body's length stands for the function's end.
pub type Node = u32;

/// Where control can go from each statement.
#[derive(Clone, Debug)]
pub struct Graph {
    /// For each node, in order. A `trap` has none, so that an assertion does not part the threads
    /// of a run that ends.
    pub successors: Vec<Vec<Node>>,
    /// For each node, in order.
    pub predecessors: Vec<Vec<Node>>,
}

impl Graph {
    /// The graph of a function that has a body.
    pub fn new(function: &Function) -> Self {
        let (labels, end) = (labels(function), function.body.len() as Node);
        let of = |(node, statement): (Node, &Statement)| {
            let mut next = Vec::from_iter(falls_through(statement).then_some(node + 1));
            if let Some(instruction) = statement.instruction() {
                next.extend(instruction.targets().iter().map(|to| labels[to.index()]));
                next.extend(matches!(instruction.opcode.name(), "ret" | "exit").then_some(end));
            }
            next.sort_unstable();
            next.dedup();
            next
        };
        let body = (0..).zip(&function.body).map(of);
        Self::from_successors(body.chain([Vec::new()]).collect())
    }

    fn from_successors(successors: Vec<Vec<Node>>) -> Self {
        let mut predecessors = vec![Vec::new(); successors.len()];
        for (from, targets) in (0..).zip(&successors) {
            for &to in targets {
                predecessors[to as usize].push(from);
            }
        }
        Self {
            successors,
            predecessors,
        }
    }

    /// The same with only the edges that `keep` accepts, given where each is from and to.
    pub fn filter(&self, keep: impl Fn(Node, Node) -> bool) -> Self {
        let of = |(from, targets): (Node, &Vec<Node>)| {
            (targets.iter().copied().filter(|&to| keep(from, to))).collect()
        };
        Self::from_successors((0..).zip(&self.successors).map(of).collect())
    }

    /// The node for the function's end.
    pub fn end(&self) -> Node {
        self.successors.len() as Node - 1
    }

    fn reversed(&self) -> DiGraph<(), ()> {
        let mut reversed = DiGraph::new();
        self.successors
            .iter()
            .for_each(|_| _ = reversed.add_node(()));
        for (from, targets) in (0..).zip(&self.successors) {
            for &to in targets {
                reversed.add_edge(to.into(), NodeIndex::from(from), ());
            }
        }
        reversed
    }

    /// For each node, the first that lies on all its ways to the end: its immediate post-dominator.
    /// It is the end itself for a node that has no such way.
    pub fn joins(&self) -> Vec<Node> {
        let end = self.end();
        let post_dominators = dominators::simple_fast(&self.reversed(), NodeIndex::from(end));
        let join = |at: Node| post_dominators.immediate_dominator(at.into());
        (0..=end)
            .map(|at| join(at).map_or(end, |join| join.index() as Node))
            .collect()
    }

    /// For each node, whether some way leads from it through another node back to itself.
    pub fn cycles(&self) -> Vec<bool> {
        let mut is_on_cycle = vec![false; self.successors.len()];
        let parts = kosaraju_scc(&self.reversed());
        for node in parts.iter().filter(|part| part.len() > 1).flatten() {
            is_on_cycle[node.index()] = true;
        }
        is_on_cycle
    }

    /// For each node, whether it is one of `starts` or can follow one.
    pub fn after(&self, starts: impl IntoIterator<Item = Node>) -> Vec<bool> {
        closure(&self.successors, starts)
    }

    /// For each node, whether it is one of `goals` or can lead to one.
    pub fn before(&self, goals: impl IntoIterator<Item = Node>) -> Vec<bool> {
        closure(&self.predecessors, goals)
    }
}

fn closure(edges: &[Vec<Node>], starts: impl IntoIterator<Item = Node>) -> Vec<bool> {
    let mut is_reached = vec![false; edges.len()];
    let mut open = Vec::from_iter(starts);
    while let Some(node) = open.pop() {
        if !std::mem::replace(&mut is_reached[node as usize], true) {
            open.extend(&edges[node as usize]);
        }
    }
    is_reached
}

/// Whether control can go from this statement to the one after it.
pub fn falls_through(statement: &Statement) -> bool {
    statement.instruction().is_none_or(|instruction| {
        let name = instruction.opcode.name();
        instruction.guard.is_some() || !matches!(name, "bra" | "brx" | "ret" | "exit" | "trap")
    })
}

/// The statement that defines each label.
pub fn labels(function: &Function) -> Vec<Node> {
    let mut labels = vec![0; function.labels as usize];
    for (node, statement) in (0..).zip(&function.body) {
        if let Statement::Label(label) = statement {
            labels[label.index()] = node;
        }
    }
    labels
}
