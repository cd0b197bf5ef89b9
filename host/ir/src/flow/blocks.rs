//! Basic blocks, and the post-dominators that are found from them.

use std::ops::Range;

use petgraph::algo::dominators;
use petgraph::visit::Reversed;

use super::{Graph, Node};

/// A graph's basic blocks: the longest runs of consecutive nodes that control enters only at the
/// first and leaves only at the last.
#[derive(Clone, Debug)]
pub struct Blocks {
    /// The graph that has a node for each block.
    pub graph: Graph,
    /// The first node of each block, and the node after the last block.
    starts: Vec<Node>,
    /// The block of each node.
    numbers: Vec<Node>,
}

impl Blocks {
    /// Divides a graph into blocks, which are numbered in the order of their nodes.
    pub fn new(graph: &Graph) -> Self {
        let (mut starts, mut numbers) = (Vec::new(), Vec::new());
        for node in graph.nodes() {
            let continues = matches!(*graph.predecessors(node), [before]
                if before + 1 == node && graph.successors(before).len() == 1);
            starts.extend((!continues).then_some(node));
            numbers.push(starts.len() as Node - 1);
        }
        starts.push(graph.nodes().end);
        let successors =
            |&next: &Node| (graph.successors(next - 1).iter()).map(|&to| numbers[to as usize]);
        Self {
            graph: Graph::from_successors(starts[1..].iter().map(successors)),
            starts,
            numbers,
        }
    }

    /// The block that holds a node.
    pub fn of(&self, node: Node) -> Node {
        self.numbers[node as usize]
    }

    /// The nodes of a block.
    pub fn nodes(&self, block: Node) -> Range<Node> {
        self.starts[block as usize]..self.starts[block as usize + 1]
    }
}

impl Graph {
    /// For each node, the first that lies on all its paths to the [end](Graph::end): its immediate
    /// post-dominator. It is the end itself for a node that has no such path. No edge may leave the end.
    pub fn post_dominators(&self) -> Vec<Node> {
        let (blocks, end) = (Blocks::new(self), self.end());
        let tree = dominators::simple_fast(Reversed(&blocks.graph), blocks.of(end));
        let mut found = Vec::with_capacity(self.nodes().len());
        for block in blocks.graph.nodes() {
            let nodes = blocks.nodes(block);
            let next = tree.immediate_dominator(block);
            let may_end = next.is_some() || block == tree.root();
            found.extend(nodes.skip(1).map(|node| if may_end { node } else { end }));
            found.push(next.map_or(end, |next| blocks.nodes(next).start));
        }
        found
    }
}
