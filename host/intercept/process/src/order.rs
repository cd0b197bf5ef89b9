//! Orders the nodes of a graph.

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Topo, Walker};

/// The nodes, each after those that it depends on. Any that a cycle holds up are left out.
pub fn topological(dependencies: &[Vec<usize>]) -> Vec<usize> {
    // Of the nodes that are ready, petgraph takes the last. Numbered backwards, that is our first.
    let flip = |node: usize| dependencies.len() - 1 - node;
    let mut graph = DiGraph::<(), ()>::new();
    dependencies.iter().for_each(|_| _ = graph.add_node(()));
    for (node, earlier) in dependencies.iter().enumerate() {
        for &first in earlier {
            graph.add_edge(NodeIndex::new(flip(first)), NodeIndex::new(flip(node)), ());
        }
    }
    let order = Topo::new(&graph).iter(&graph);
    order.map(|node| flip(node.index())).collect()
}

/// For each node, the first node of a chain that it lies on. No two of a chain can run together.
pub fn chains(dependencies: &[Vec<usize>]) -> Vec<usize> {
    let mut heads: Vec<usize> = (0..dependencies.len()).collect();
    let mut is_continued = vec![false; heads.len()];
    for node in topological(dependencies) {
        if let Some(&before) = dependencies[node].iter().find(|&&n| !is_continued[n]) {
            is_continued[before] = true;
            heads[node] = heads[before];
        }
    }
    heads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_of_a_diamond_are_on_different_chains() {
        let diamond = [vec![1, 2], vec![3], vec![3], vec![], vec![]];
        assert_eq!(topological(&diamond), [3, 1, 2, 0, 4]);
        assert_eq!(topological(&[vec![1], vec![0], vec![], vec![3]]), [2]);
        assert_eq!(chains(&diamond), [3, 3, 2, 3, 4]);
    }
}
