//! Follows a cluster through every answer to every question, until no new state is left.
//!
//! A state is kept only where all warps have got as far as they can without an answer, and some
//! loop has turned since the last one. So each edge between two of them makes progress.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::numbers::{Interval, Question};
use super::run::{Halt, Machine};
use super::state::{Name, State};
use super::summary::{covers, generalise, limit_events};
use super::{Attempt, Doubt, Edge, RoundId};

/// The most questions in one attempt, if it summarises loops, and if not.
const MAX_QUESTIONS: [usize; 2] = [6_000, 20_000];
/// How often a state is joined with others that do not follow from it, before it is widened anyway.
const MAX_JOINS: u32 = 8;
/// How often a state is generalised in all.
const MAX_UPDATES: u32 = 24;
/// Clusters that are explored one by one may take this much work between them. Each gets its share in
/// turn, so an attempt that would take more ends early.
const WORK_FOR_CLUSTERS: u64 = 320_000_000;
/// One cluster gets no more than this part of that.
const MIN_SHARES: u64 = 8;

struct Node {
    state: State,
    /// Digests of the latest edges with accesses that led here, the latest last.
    history: Vec<u64>,
    /// The node from which it was last generalised, or first reached.
    parent: Option<usize>,
    updates: u32,
    is_queued: bool,
    edges: Vec<Edge>,
}

pub struct Explorer<'a, 'm> {
    machine: Machine<'a>,
    attempt: Attempt<'m>,
    nodes: Vec<Node>,
    by_outline: FxHashMap<u128, usize>,
    queue: VecDeque<usize>,
    questions: usize,
    /// Whether some state stands for more than were reached.
    pub has_summarised: bool,
}

impl<'a, 'm> Explorer<'a, 'm> {
    pub fn new(machine: Machine<'a>, attempt: Attempt<'m>) -> Self {
        Self {
            machine,
            attempt,
            nodes: Vec::new(),
            by_outline: FxHashMap::default(),
            queue: VecDeque::new(),
            questions: 0,
            has_summarised: false,
        }
    }

    /// The edges from each node. Every run of a cluster follows a path from node 0.
    pub fn explore(&mut self) -> Result<Vec<Vec<Edge>>, Doubt> {
        let count = self.attempt.clusters.len() as u64;
        for (done, &index) in (1..).zip(self.attempt.clusters) {
            let start = self.add(self.machine.start(index), Vec::new(), None);
            while let Some(node) = self.queue.pop_front() {
                self.nodes[node].is_queued = false;
                self.nodes[node].edges = self.expand(node)?;
            }
            if count > 1 {
                let share = WORK_FOR_CLUSTERS / count.max(MIN_SHARES);
                self.machine.budget.check()?;
                self.machine.budget.set_limit(share * (done + 1));
            }
            // No edge leads to a start, so they can all be one node.
            for edge in std::mem::take(&mut self.nodes[start].edges) {
                let known = &mut self.nodes[0].edges;
                known.extend((!known.contains(&edge)).then_some(edge));
            }
        }
        Ok(self.nodes.drain(..).map(|node| node.edges).collect())
    }

    pub fn into_machine(self) -> Machine<'a> {
        self.machine
    }

    fn add(&mut self, state: State, history: Vec<u64>, parent: Option<usize>) -> usize {
        self.nodes.push(Node {
            state,
            history,
            parent,
            updates: 0,
            is_queued: true,
            edges: Vec::new(),
        });
        self.queue.push_back(self.nodes.len() - 1);
        self.nodes.len() - 1
    }

    /// The node's state with all that follows from its facts.
    fn completed(&self, node: usize) -> State {
        let mut state = self.nodes[node].state.clone();
        limit_events(&mut state, &self.machine.sums);
        state.known.complete(&self.machine.sums);
        state
    }

    fn expand(&mut self, node: usize) -> Result<Vec<Edge>, Doubt> {
        let (mut open, mut edges) = (vec![(self.completed(node), Vec::new())], Vec::new());
        while let Some((mut state, mut rounds)) = open.pop() {
            let (halt, has_turned) = self.machine.run(&mut state, &mut rounds)?;
            let Halt::Asks(Question(sum), at) = halt else {
                edges.push(Edge { rounds, to: None });
                continue;
            };
            if self.attempt.foresees_loads {
                let what = "a path depends on a value that memory does not hold before the launch";
                return Err(Doubt::new(what, self.machine.code.blocks[at.0].place));
            }
            if has_turned {
                let to = self.arrive(state, node, &rounds)?;
                edges.extend(to.map(|to| Edge {
                    rounds,
                    to: Some(to),
                }));
                continue;
            }
            self.questions += 1;
            if self.questions > MAX_QUESTIONS[usize::from(self.attempt.context.is_none())] {
                let what = "too many paths depend on values that are not known before the launch";
                self.machine.record.wants_words = true;
                return Err(Doubt::new(what, self.machine.code.blocks[at.0].place));
            }
            if let Some(value) = self.machine.sums.exact_value(&sum, 64) {
                state.values.insert(Name::Asked(at), value);
            }
            for path in state.warps.iter_mut().flat_map(|warp| &mut warp.paths) {
                path.question = None;
            }
            let answers = [(Some(0), None), (None, Some(-1))];
            for (mut state, (low, high)) in std::iter::repeat_n(state, 2).zip(answers) {
                if state.known.facts.assume(&sum, Interval { low, high }) {
                    open.push((state, rounds.clone()));
                }
            }
        }
        Ok(edges)
    }

    /// The node that stands for a state, unless that cannot be reached.
    fn arrive(
        &mut self,
        mut state: State,
        from: usize,
        rounds: &[RoundId],
    ) -> Result<Option<usize>, Doubt> {
        let code = self.machine.code;
        if !limit_events(&mut state, &self.machine.sums) {
            return Ok(None);
        }
        state.tidy(code, &mut self.machine.sums);
        let Some(context) = self.attempt.context else {
            return Ok(Some(self.add(state, Vec::new(), Some(from))));
        };
        let mut history = self.nodes[from].history.clone();
        if self.machine.record.has_accesses(rounds) {
            history.push(FxBuildHasher.hash_one(rounds));
            history.drain(..history.len().saturating_sub(context));
        }
        let outline = state.outline(code, FxBuildHasher.hash_one(&history));
        let Some(&node) = self.by_outline.get(&outline) else {
            self.by_outline.insert(outline, self.nodes.len());
            return Ok(Some(self.add(state, history, Some(from))));
        };
        self.has_summarised = true;
        if covers(&self.nodes[node].state, &state, code, &self.machine.sums) {
            return Ok(Some(node));
        }
        let updates = self.nodes[node].updates;
        let ancestors = std::iter::successors(Some(from), |&node| self.nodes[node].parent);
        let widens = updates >= MAX_JOINS || ancestors.take(self.nodes.len()).any(|n| n == node);
        let (old, sums) = (self.completed(node), &mut self.machine.sums);
        let general = generalise([&old, &state], widens, code, sums).filter(|general| {
            updates < MAX_UPDATES
                && [&old, &state]
                    .iter()
                    .all(|s| covers(general, s, code, sums))
        });
        let known = &mut self.nodes[node];
        known.state = general.ok_or_else(|| Doubt::new("a loop never repeats its state", None))?;
        (known.parent, known.updates) = (Some(from), updates + 1);
        if !std::mem::replace(&mut known.is_queued, true) {
            self.queue.push_back(node);
        }
        Ok(Some(node))
    }
}
