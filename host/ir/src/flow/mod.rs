//! The control-flow graph, with its basic blocks, loops, post-dominators and liveness.
//!
//! [`Graph::new`] has a node for each statement of a function, and one more for its end. A stage
//! that has lowered the code to blocks of its own gives their edges to [`Graph::from_successors`].
//!
//! **Nothing follows a `trap`**, not even the function's end, since it aborts the whole launch. So a
//! failed assertion does not make the threads of a launch that completes diverge. Only a pass that
//! must predict what `ptxas` does has reason to ask for [`Graph::passing_traps`].

mod blocks;
mod dump;
mod graph;
mod liveness;
mod loops;

use grace_ptx::{Function, Statement};

use crate::{Control, control};
pub use blocks::Blocks;
pub use dump::Dump;
pub use graph::{Graph, Node};
pub use liveness::Liveness;
pub use loops::Nested;

impl Graph {
    /// The graph of a function that has a body. Each node's successors are in ascending order.
    pub fn new(function: &Function) -> Self {
        Self::of_statements(function, falls_through)
    }

    /// The graph as `ptxas` sees it, in which control goes on after a `trap`.
    pub fn passing_traps(function: &Function) -> Self {
        Self::of_statements(function, passes)
    }

    fn of_statements(function: &Function, goes_on: fn(&Statement) -> bool) -> Self {
        let (labels, end) = (labels(function), function.body.len() as Node);
        let successors = |node: Node| {
            let statement = function.body.get(node as usize);
            let next = statement.is_some_and(goes_on).then_some(node + 1);
            let mut jumps = Vec::new();
            if let Some(instruction) = statement.and_then(Statement::instruction) {
                jumps.extend(instruction.targets().iter().map(|to| labels[to.index()]));
                let ends = control(instruction).is_some_and(Control::is_end);
                jumps.extend(ends.then_some(end));
            }
            // Most statements do not jump, and those allocate nothing.
            let only = next.filter(|_| jumps.is_empty());
            jumps.extend(next.filter(|_| only.is_none()));
            jumps.sort_unstable();
            jumps.dedup();
            jumps.into_iter().chain(only)
        };
        Self::from_successors((0..=end).map(successors))
    }
}

/// Whether control can go from this statement to the one after it.
pub fn falls_through(statement: &Statement) -> bool {
    (statement.instruction()).is_none_or(|i| i.guard.is_some() || control(i).is_none())
}

/// The same in [`Graph::passing_traps`].
pub fn passes(statement: &Statement) -> bool {
    falls_through(statement) || statement.instruction().and_then(control) == Some(Control::Trap)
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
