//! Orders the nodes of a graph.

use grace_ir::flow::{Graph, Node};

/// The nodes, each after those that it depends on, and otherwise as early as it could run. Gives
/// `None` if there is a cycle.
pub fn topological(dependencies: &[Vec<usize>]) -> Option<Vec<usize>> {
    let edges = dependencies
        .iter()
        .map(|nodes| nodes.iter().map(|&node| node as Node));
    let mut depths = vec![0; dependencies.len()];
    for node in Graph::from_successors(edges)
        .topological_order()?
        .into_iter()
        .rev()
    {
        let earlier = dependencies[node as usize].iter();
        depths[node as usize] = earlier.map(|&first| depths[first] + 1).max().unwrap_or(0);
    }
    let mut order = Vec::from_iter(0..depths.len());
    order.sort_by_key(|&node| depths[node]);
    Some(order)
}

/// For each node, the first node of a chain that it lies on. No two of a chain can run together.
pub fn chains(dependencies: &[Vec<usize>]) -> Vec<usize> {
    let mut heads: Vec<usize> = (0..dependencies.len()).collect();
    let mut is_continued = vec![false; heads.len()];
    for node in topological(dependencies).unwrap_or_default() {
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
        assert_eq!(topological(&diamond).unwrap(), [3, 4, 1, 2, 0]);
        assert_eq!(chains(&diamond), [3, 3, 2, 3, 4]);
    }

    #[test]
    fn a_cycle_has_no_order() {
        assert_eq!(topological(&[vec![], vec![2], vec![1]]), None);
        assert_eq!(topological(&[vec![0]]), None);
        assert_eq!(topological(&[]), Some(Vec::new()));
    }
}
