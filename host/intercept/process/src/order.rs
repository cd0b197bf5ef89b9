//! Orders the nodes of a graph.

/// The nodes, each after those that it depends on. Any that a cycle holds up are left out.
pub fn topological(dependencies: &[Vec<usize>]) -> Vec<usize> {
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (node, earlier) in dependencies.iter().enumerate() {
        earlier
            .iter()
            .for_each(|&first| dependents[first].push(node));
    }
    let mut waiting: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut order: Vec<usize> = (0..waiting.len()).filter(|&n| waiting[n] == 0).collect();
    let mut next = 0;
    while let Some(&node) = order.get(next) {
        next += 1;
        for &later in &dependents[node] {
            waiting[later] -= 1;
            order.extend((waiting[later] == 0).then_some(later));
        }
    }
    order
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
        assert_eq!(topological(&diamond), [3, 4, 1, 2, 0]);
        assert_eq!(chains(&diamond), [3, 3, 2, 3, 4]);
    }
}
