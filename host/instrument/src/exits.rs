//! Finds the ways by which a thread may exit while others go on to wait for it.
//!
//! If those shared the code at the kernel's end, `ptxas` would have the leaving lanes wait there for
//! the rest of their warp, which in turn waits at a barrier for them to exit. So exits are grouped
//! by where their threads left the code that may wait, and each group has code of its own.

use std::collections::BTreeMap;

use grace_ir::flow::{self, Graph, Node};
use grace_ir::{Control, control, describe};
use grace_ptx::{Function, Instruction, Statement};
use rustc_hash::FxHashMap;

/// Names a group: the statement at which its threads left, or [`SEVERAL`].
pub(crate) type Group = usize;

const SEVERAL: Group = usize::MAX;

/// The edges to an exit that do not use the kernel's own.
#[derive(Clone, Default)]
pub(crate) struct Exits {
    /// Statements that exit, or branch to an exit.
    pub jumps: FxHashMap<usize, Group>,
    /// Statements that fall through to one.
    pub falls: FxHashMap<usize, Group>,
}

impl Exits {
    pub fn of(function: &Function) -> Self {
        if !function.is_entry {
            // A caller may wait, wherever this exits.
            let exits = function
                .instructions()
                .filter(|(_, i)| control(i) == Some(Control::Exit));
            return Self {
                jumps: exits.map(|(at, _)| (at as usize, at as usize)).collect(),
                ..Self::default()
            };
        }
        // What matters here is the code that `ptxas` takes to be shared.
        let graph = Graph::passing_traps(function);
        let (groups, labels) = (groups(function, &graph), flow::labels(function));
        let exit_follows = only_exit_follows(function);
        let mut exits = Self::default();
        for (at, statement) in function
            .body
            .iter()
            .enumerate()
            .filter(|&(at, _)| !exit_follows[at])
        {
            let Some(group) = groups[at] else { continue };
            let leaves = |i: &Instruction| {
                is_exit(i)
                    || matches!(i.targets(), [label] if exit_follows[labels[label.index()] as usize])
            };
            if statement.instruction().is_some_and(leaves) {
                exits.jumps.insert(at, group);
            }
            if flow::passes(statement) && exit_follows[at + 1] {
                exits.falls.insert(at, group);
            }
        }
        // The kernel's own exit is the quickest, so it goes to those who left by no branch.
        let is_branch = |group: Group| {
            function
                .body
                .get(group)
                .and_then(Statement::instruction)
                .is_some_and(|i| !describe(i).may_wait())
        };
        let ranked: BTreeMap<_, Group> = exits
            .jumps
            .values()
            .chain(exits.falls.values())
            .map(|&g| ((!is_branch(g), g), g))
            .collect();
        let main = ranked.into_values().next_back();
        exits.jumps.retain(|_, group| Some(*group) != main);
        exits.falls.retain(|_, group| Some(*group) != main);
        exits
    }
}

/// The group of the threads that would exit from each statement. A kernel that never waits has none.
fn groups(function: &Function, graph: &Graph) -> Vec<Option<Group>> {
    let waiting = function
        .instructions()
        .filter(|(_, i)| describe(i).may_wait());
    let waits = graph.before(waiting.map(|(at, _)| at));
    let mut groups: Vec<Option<Group>> = (0..)
        .zip(&waits)
        .map(|(at, &waits)| waits.then_some(at))
        .collect();
    let mut work: Vec<usize> = groups.iter().flatten().copied().collect();
    while let Some(at) = work.pop() {
        let successors = graph.successors(at as Node).iter();
        for next in successors.map(|&n| n as usize).filter(|&n| !waits[n]) {
            let joined = if groups[next].is_none() || groups[next] == groups[at] {
                groups[at]
            } else {
                Some(SEVERAL)
            };
            if std::mem::replace(&mut groups[next], joined) != joined {
                work.push(next);
            }
        }
    }
    groups
}

/// For each statement, and for the position after the last, whether nothing but an exit follows.
pub(crate) fn only_exit_follows(function: &Function) -> Vec<bool> {
    let mut follows = vec![true; function.body.len() + 1];
    for (at, statement) in function.body.iter().enumerate().rev() {
        follows[at] = statement
            .instruction()
            .map_or(follows[at + 1], |i| is_exit(i) && i.guard.is_none());
    }
    follows
}

fn is_exit(instruction: &Instruction) -> bool {
    control(instruction).is_some_and(Control::is_end)
}
