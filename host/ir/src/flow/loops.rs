//! Cycles, loops, and the orders in which a graph is sorted.

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::visit::{DfsPostOrder, Reversed, Walker};
use rustc_hash::FxHashMap;

use super::{Graph, Node};

/// One item of a [weak topological order](Graph::loop_order).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nested {
    /// A node that heads no loop.
    Node(Node),
    /// The first node of a loop. The loop's other nodes follow.
    Head(Node),
    /// The end of the loop that has this head.
    End(Node),
}

impl Graph {
    /// The nodes that `entry` leads to, in reverse postorder.
    pub fn reverse_postorder(&self, entry: Node) -> Vec<Node> {
        let mut order: Vec<Node> = DfsPostOrder::new(self, entry).iter(self).collect();
        order.reverse();
        order
    }

    /// The nodes, each before those that it leads to. Gives `None` if there is a cycle.
    pub fn topological_order(&self) -> Option<Vec<Node>> {
        toposort(self, None).ok()
    }

    /// The strongly connected components. Each comes before those that it leads to.
    pub fn components(&self) -> Vec<Vec<Node>> {
        kosaraju_scc(Reversed(self))
    }

    /// The [components](Graph::components) that `entry` leads to. Each starts with a node at which
    /// it is entered.
    pub fn components_from(&self, entry: Node) -> Vec<Vec<Node>> {
        self.components_among(&self.reverse_postorder(entry), true)
    }

    /// Whether a component has a cycle.
    pub fn is_cycle(&self, component: &[Node]) -> bool {
        component.len() > 1 || self.successors(component[0]).contains(&component[0])
    }

    /// For each node, whether some path leads from it back to itself.
    pub fn cycles(&self) -> Vec<bool> {
        let mut is_on_cycle = vec![false; self.nodes().len()];
        let components = self.components().into_iter();
        for node in components.filter(|nodes| self.is_cycle(nodes)).flatten() {
            is_on_cycle[node as usize] = true;
        }
        is_on_cycle
    }

    /// The nodes that `entry` leads to, in a weak topological order: each loop's nodes are together,
    /// and every edge goes forward unless it leads to the head of a loop that it lies in.
    ///
    /// A loop is a component with a cycle, and the loops inside it are those that remain without the
    /// edges to its head. So a loop that can be entered at several nodes is one too.
    pub fn loop_order(&self, entry: Node) -> impl Iterator<Item = Nested> {
        // The loops that are open, each with its head and the components that it has left.
        let mut open = vec![(None, self.components_from(entry).into_iter())];
        std::iter::from_fn(move || {
            let Some(component) = open.last_mut()?.1.next() else {
                return open.pop()?.0.map(Nested::End);
            };
            let head = component[0];
            if !self.is_cycle(&component) {
                return Some(Nested::Node(head));
            }
            let mut inner = self.components_among(&component, false).into_iter();
            inner.next();
            open.push((Some(head), inner));
            Some(Nested::Head(head))
        })
    }

    /// The components of the graph on `nodes`, whose first leads to all the others. The edges to that
    /// one count only if `reenters`.
    fn components_among(&self, nodes: &[Node], reenters: bool) -> Vec<Vec<Node>> {
        let numbered = nodes.iter().copied().zip(0..);
        let numbers: FxHashMap<Node, Node> = numbered.skip(usize::from(!reenters)).collect();
        let successors = |&node: &Node| {
            (self.successors(node).iter()).filter_map(|next| numbers.get(next).copied())
        };
        let mut components = Self::from_successors(nodes.iter().map(successors)).components();
        for node in components.iter_mut().flatten() {
            *node = nodes[*node as usize];
        }
        components
    }
}
