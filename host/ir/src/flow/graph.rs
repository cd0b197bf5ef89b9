//! The graph's storage, and its searches.

use std::iter::{Copied, Rev};
use std::ops::Range;

use fixedbitset::FixedBitSet;
use petgraph::Direction;
use petgraph::unionfind::UnionFind;
use petgraph::visit::{
    GraphBase, IntoNeighbors, IntoNeighborsDirected, IntoNodeIdentifiers, Visitable,
};
use rustc_hash::FxHashSet;

/// A node of a [`Graph`]. In a function's graph it is an index into the body.
pub type Node = u32;

/// A directed graph whose nodes are numbered from 0.
#[derive(Clone, Debug)]
pub struct Graph {
    successors: Edges,
    predecessors: Edges,
}

/// Each node's neighbours, in compressed sparse rows.
#[derive(Clone, Debug)]
struct Edges {
    /// Where each node's neighbours start, and where the last node's end.
    starts: Vec<u32>,
    neighbours: Vec<Node>,
}

impl Edges {
    fn of(&self, node: Node) -> &[Node] {
        let node = node as usize;
        &self.neighbours[self.starts[node] as usize..self.starts[node + 1] as usize]
    }

    fn reversed(&self) -> Self {
        let mut starts = vec![0; self.starts.len()];
        for &to in &self.neighbours {
            starts[to as usize] += 1;
        }
        for node in 1..starts.len() {
            starts[node] += starts[node - 1];
        }
        // Each row is filled from its end, which leaves `starts` at its start.
        let mut neighbours = vec![0; self.neighbours.len()];
        for from in (0..self.starts.len() as Node - 1).rev() {
            for &to in self.of(from) {
                starts[to as usize] -= 1;
                neighbours[starts[to as usize] as usize] = from;
            }
        }
        Self { starts, neighbours }
    }
}

impl Graph {
    /// The graph that has these successors for each node in turn.
    pub fn from_successors<S: IntoIterator<Item = Node>>(all: impl IntoIterator<Item = S>) -> Self {
        let (mut starts, mut neighbours) = (vec![0], Vec::new());
        for successors in all {
            neighbours.extend(successors);
            starts.push(neighbours.len() as u32);
        }
        let successors = Edges { starts, neighbours };
        Self {
            predecessors: successors.reversed(),
            successors,
        }
    }

    /// The same with only the edges that `keep` accepts, given where each is from and to.
    pub fn filter(&self, keep: impl Fn(Node, Node) -> bool) -> Self {
        let keep = &keep;
        let kept = |from| (self.successors(from).iter().copied()).filter(move |&to| keep(from, to));
        Self::from_successors(self.nodes().map(kept))
    }

    /// All the nodes.
    pub fn nodes(&self) -> Range<Node> {
        0..self.successors.starts.len() as Node - 1
    }

    /// The last node, which in a function's graph stands for its end.
    pub fn end(&self) -> Node {
        self.nodes().end - 1
    }

    /// Where a node's edges lead, in the order in which they were given.
    pub fn successors(&self, node: Node) -> &[Node] {
        self.successors.of(node)
    }

    /// Where the edges to a node come from, in ascending order.
    pub fn predecessors(&self, node: Node) -> &[Node] {
        self.predecessors.of(node)
    }

    /// For each node, whether it is one of `starts` or can follow one.
    pub fn after(&self, starts: impl IntoIterator<Item = Node>) -> Vec<bool> {
        self.closure(Direction::Outgoing, starts)
    }

    /// For each node, whether it is one of `goals` or can lead to one.
    pub fn before(&self, goals: impl IntoIterator<Item = Node>) -> Vec<bool> {
        self.closure(Direction::Incoming, goals)
    }

    /// The `starts`, and what can follow them through nodes that `enters` accepts. Each comes once,
    /// and the cost is in proportion to how many are taken.
    pub fn search(
        &self,
        starts: impl IntoIterator<Item = Node>,
        enters: impl Fn(Node) -> bool,
    ) -> impl Iterator<Item = Node> {
        self.sparse_walk(Direction::Outgoing, starts, enters)
    }

    /// Like [`Graph::search`], against the direction of the edges.
    pub fn search_back(
        &self,
        goals: impl IntoIterator<Item = Node>,
        enters: impl Fn(Node) -> bool,
    ) -> impl Iterator<Item = Node> {
        self.sparse_walk(Direction::Incoming, goals, enters)
    }

    /// What can follow `from` before `stop` is reached. With a branch and its immediate
    /// post-dominator, that is all that the branch controls.
    pub fn between(&self, from: Node, stop: Node) -> impl Iterator<Item = Node> {
        let starts = self.successors(from).iter().copied();
        self.search(starts.filter(move |&n| n != stop), move |n| n != stop)
    }

    /// For each node, one that stands for all those to which edges join it, in either direction.
    pub fn weak_components(&self) -> Vec<Node> {
        let mut sets = UnionFind::new(self.nodes().len());
        for from in self.nodes() {
            (self.successors(from).iter()).for_each(|&to| _ = sets.union(from, to));
        }
        sets.into_labeling()
    }

    fn edges(&self, direction: Direction) -> &Edges {
        match direction {
            Direction::Outgoing => &self.successors,
            Direction::Incoming => &self.predecessors,
        }
    }

    fn closure(&self, direction: Direction, starts: impl IntoIterator<Item = Node>) -> Vec<bool> {
        let mut is_found = vec![false; self.nodes().len()];
        let mut is_new = |node: Node| !std::mem::replace(&mut is_found[node as usize], true);
        let open = starts.into_iter().filter(|&node| is_new(node)).collect();
        self.walk(direction, open, is_new).for_each(drop);
        is_found
    }

    fn sparse_walk(
        &self,
        direction: Direction,
        starts: impl IntoIterator<Item = Node>,
        enters: impl Fn(Node) -> bool,
    ) -> impl Iterator<Item = Node> {
        let mut found = FxHashSet::default();
        let open = starts.into_iter().filter(|&n| found.insert(n)).collect();
        self.walk(direction, open, move |n| enters(n) && found.insert(n))
    }

    /// Goes on from the `open` nodes to each that `is_new` accepts, which it must do only once.
    pub(super) fn walk(
        &self,
        direction: Direction,
        mut open: Vec<Node>,
        mut is_new: impl FnMut(Node) -> bool,
    ) -> impl Iterator<Item = Node> {
        let edges = self.edges(direction);
        std::iter::from_fn(move || {
            let node = open.pop()?;
            open.extend(edges.of(node).iter().filter(|&&next| is_new(next)));
            Some(node)
        })
    }
}

impl GraphBase for Graph {
    type NodeId = Node;
    type EdgeId = ();
}

impl Visitable for Graph {
    type Map = FixedBitSet;

    fn visit_map(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.nodes().len())
    }

    fn reset_map(&self, map: &mut FixedBitSet) {
        *map = self.visit_map();
    }
}

impl IntoNodeIdentifiers for &Graph {
    type NodeIdentifiers = Range<Node>;

    fn node_identifiers(self) -> Range<Node> {
        self.nodes()
    }
}

/// petgraph's searches take the last neighbour first. So these are reversed, and a depth-first
/// search follows the edges in the order in which they were given.
impl<'g> IntoNeighbors for &'g Graph {
    type Neighbors = Rev<Copied<std::slice::Iter<'g, Node>>>;

    fn neighbors(self, node: Node) -> Self::Neighbors {
        self.neighbors_directed(node, Direction::Outgoing)
    }
}

impl IntoNeighborsDirected for &Graph {
    type NeighborsDirected = Self::Neighbors;

    fn neighbors_directed(self, node: Node, direction: Direction) -> Self::Neighbors {
        self.edges(direction).of(node).iter().copied().rev()
    }
}
