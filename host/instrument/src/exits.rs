//! Finds the ways by which a thread may exit while others go on to wait for it.
//!
//! If those shared the code at the kernel's end, `ptxas` would have the leaving lanes wait there for
//! the rest of their warp, which in turn waits at a barrier for them to exit. So exits are grouped
//! by where their threads left the code that may wait, and each group has code of its own.

use std::collections::BTreeMap;

use grace_ptx::{Function, Instruction, Statement, flow};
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
                .filter(|(_, i)| i.opcode.name() == "exit");
            return Self {
                jumps: exits.map(|(at, _)| (at as usize, at as usize)).collect(),
                ..Self::default()
            };
        }
        let graph = Graph::new(function);
        let groups = graph.groups();
        let mut exits = Self::default();
        for (at, statement) in function
            .body
            .iter()
            .enumerate()
            .filter(|&(at, _)| !graph.is_exit[at])
        {
            let Some(group) = groups[at] else { continue };
            let leaves = |i: &Instruction| {
                is_exit(i)
                    || matches!(i.targets(), [label] if graph.is_exit[graph.labels[label.index()]])
            };
            if statement.instruction().is_some_and(leaves) {
                exits.jumps.insert(at, group);
            }
            if falls_through(statement) && graph.is_exit[at + 1] {
                exits.falls.insert(at, group);
            }
        }
        // The kernel's own exit is the quickest, so it goes to those who left by no branch.
        let is_branch = |group: Group| {
            function
                .body
                .get(group)
                .and_then(Statement::instruction)
                .is_some_and(|i| !may_wait(i))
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

/// A kernel's flow of control, by statement. The position after the last is an exit.
struct Graph<'f> {
    body: &'f [Statement],
    /// Each label's position.
    labels: Vec<usize>,
    /// Whether nothing but an exit follows from each position.
    is_exit: Vec<bool>,
}

impl<'f> Graph<'f> {
    fn new(function: &'f Function) -> Self {
        Self {
            body: &function.body,
            labels: (flow::labels(function).into_iter().map(|at| at as usize)).collect(),
            is_exit: only_exit_follows(function),
        }
    }

    fn successors(&self, at: usize) -> impl Iterator<Item = usize> {
        let targets = self.body[at]
            .instruction()
            .map_or(&[][..], Instruction::targets);
        let next = (falls_through(&self.body[at]) && at + 1 < self.body.len()).then_some(at + 1);
        targets
            .iter()
            .map(|label| self.labels[label.index()])
            .chain(next)
    }

    /// Whether a lane at each statement may yet wait for another.
    fn waits(&self) -> Vec<bool> {
        let mut predecessors = vec![Vec::new(); self.body.len()];
        (0..self.body.len()).for_each(|at| {
            self.successors(at)
                .for_each(|next| predecessors[next].push(at))
        });
        let mut waits: Vec<bool> = self
            .body
            .iter()
            .map(|s| s.instruction().is_some_and(may_wait))
            .collect();
        let mut work: Vec<usize> = (0..waits.len()).filter(|&at| waits[at]).collect();
        while let Some(at) = work.pop() {
            work.extend(
                predecessors[at]
                    .iter()
                    .filter(|&&earlier| !std::mem::replace(&mut waits[earlier], true)),
            );
        }
        waits
    }

    /// The group of the threads that would exit from each statement. A kernel that never waits has none.
    fn groups(&self) -> Vec<Option<Group>> {
        let waits = self.waits();
        let mut groups: Vec<Option<Group>> = (0..)
            .zip(&waits)
            .map(|(at, &waits)| waits.then_some(at))
            .collect();
        let mut work: Vec<usize> = groups.iter().flatten().copied().collect();
        while let Some(at) = work.pop() {
            for next in self.successors(at).filter(|&next| !waits[next]) {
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
    matches!(instruction.opcode.name(), "ret" | "exit")
}

fn falls_through(statement: &Statement) -> bool {
    let ends = |i: &Instruction| i.guard.is_none() && (is_exit(i) || !i.targets().is_empty());
    !statement.instruction().is_some_and(ends)
}

fn may_wait(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "bar" | "barrier" | "call")
        || instruction.opcode.has("sync")
}
