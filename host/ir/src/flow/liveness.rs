//! Where each register's value may still be read.

use petgraph::Direction;

use super::{Graph, Node};

/// The reads and writes of some registers, numbered from 0, in the nodes of a graph.
///
/// They must be noted in the order of the nodes, and within a node in the order of execution.
pub struct Liveness {
    /// For each register, the nodes that read it before they write it.
    readers: Vec<Vec<Node>>,
    writers: Vec<Vec<Node>>,
}

impl Liveness {
    /// No reads or writes of so many registers.
    pub fn new(registers: usize) -> Self {
        Self {
            readers: vec![Vec::new(); registers],
            writers: vec![Vec::new(); registers],
        }
    }

    /// Notes that `node` may read a register.
    pub fn read(&mut self, node: Node, register: usize) {
        let (readers, writers) = (&mut self.readers[register], &self.writers[register]);
        if readers.last() != Some(&node) && writers.last() != Some(&node) {
            readers.push(node);
        }
    }

    /// Notes that `node` always overwrites a register. A write under a guard does not.
    pub fn write(&mut self, node: Node, register: usize) {
        self.writers[register].push(node);
    }

    /// Each register in turn, with the nodes on entry to which it is live. The cost is in proportion
    /// to how many those are.
    pub fn solve(self, graph: &Graph) -> impl Iterator<Item = (usize, Vec<Node>)> {
        // For each node, the last register whose search need not enter it.
        let mut settled = vec![usize::MAX; graph.nodes().len()];
        let registers = self.readers.into_iter().zip(self.writers).enumerate();
        registers.map(move |(register, (readers, writers))| {
            (readers.iter().chain(&writers)).for_each(|&node| settled[node as usize] = register);
            let is_new =
                |n: Node| std::mem::replace(&mut settled[n as usize], register) != register;
            let live = graph.walk(Direction::Incoming, readers, is_new);
            (register, live.collect())
        })
    }
}
