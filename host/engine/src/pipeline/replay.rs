//! Takes the checker along every path of a pipeline's graph.
//!
//! The checker's state has a digest that leaves out the absolute times, so it repeats as a loop
//! does. A run of events is checked once from each state, wherever in the graph it comes.

use std::collections::{BTreeSet, VecDeque};

use grace_analyze::pipeline::{Doubt, Edge, Pipeline, Record, RoundId, Row};
use grace_check::Threads;
use grace_ir::flow::{Graph, Node};
use rustc_hash::FxHashMap;

use super::notes::{Note, Notes, Sorter};
use super::plain_options;
use crate::evidence::Evidence;
use crate::subject::Subject;
use crate::trace::{Follower, Meaning, TensorMaps};

/// A long edge is cut after about this many events. A digest costs about as much as they do.
const EVENTS_PER_RUN: usize = 1_500;
/// The most threads in all the states at nodes. Each takes a few kilobytes.
const MAX_KEPT_THREADS: usize = 200_000;
/// The most events that are checked. A loop whose states do not repeat could have far more.
const MAX_CHECKED: usize = 4_000_000;

/// What the checker has found on a graph that has no error.
pub struct Judged {
    /// The notes of some path.
    pub possible: BTreeSet<Note>,
    /// Those that every path has before it reads a flag.
    pub certain: BTreeSet<Note>,
    /// Whether some path reads one.
    pub reads_flags: bool,
    /// An example of each of the former.
    pub evidence: Evidence,
    /// What was judged, and how many accesses were uncertain then.
    pub graph: Vec<Vec<Edge>>,
    pub uncertain: usize,
}

/// One state of the checker.
struct Reached<'m> {
    /// A checker in that state. Few are kept, since most states are left in only one way.
    follower: Option<Box<Follower<'m>>>,
    /// The state and the run that first led here, by which a checker can get here again.
    origin: (usize, &'m [RoundId]),
    /// Whether an edge ends here. Its checker is then kept for good.
    is_at_node: bool,
}

/// A state, a run of rounds, and whether that is the cluster's last.
type Step<'m> = (usize, &'m [RoundId], bool);

struct Replay<'m> {
    subject: &'m Subject,
    meaning: &'m Meaning,
    record: &'m Record,
    pipeline: &'m Pipeline<'m>,
    states: Vec<Reached<'m>>,
    /// How many of them are at nodes.
    at_nodes: usize,
    /// The others whose checkers are kept, oldest first.
    in_loops: VecDeque<usize>,
    by_digest: FxHashMap<u64, usize>,
    max_states: usize,
    /// What each step leads to: the next state, and the notes.
    steps: FxHashMap<Step<'m>, (Option<usize>, Notes)>,
    evidence: Evidence,
    /// How many events have been checked.
    checked: usize,
}

/// Checks every path. Examples are said to be in the cluster that starts at `block`.
pub fn judge(
    subject: &Subject,
    pipeline: &Pipeline<'_>,
    graph: Vec<Vec<Edge>>,
    block: u64,
) -> Result<Judged, Doubt> {
    let meaning = Meaning::new(
        subject,
        subject.rules(&plain_options()),
        TensorMaps::by_number(),
    );
    let threads = subject.cluster_size() * subject.shape.threads();
    let mut replay = Replay {
        subject,
        meaning: &meaning,
        record: &pipeline.record,
        pipeline,
        states: vec![Reached {
            follower: Some(Box::new(Follower::new(&meaning, block))),
            origin: (0, &[]),
            is_at_node: true,
        }],
        at_nodes: 1,
        in_loops: VecDeque::new(),
        by_digest: FxHashMap::default(),
        max_states: MAX_KEPT_THREADS / threads.max(128) as usize,
        steps: FxHashMap::default(),
        evidence: Evidence::default(),
        checked: 0,
    };
    // Each node is visited once with each state, before a flag and after. The visit with number 0 stands for the end.
    let mut visits = FxHashMap::from_iter([((0, 0, false), 1)]);
    let (mut queue, mut moves) = (VecDeque::from([(0, 0, false)]), vec![Vec::new()]);
    while let Some((node, state, has_read_flag)) = queue.pop_front() {
        let mut onward = Vec::new();
        for edge in &graph[node] {
            let (next, notes) = replay.follow(state, has_read_flag, edge)?;
            let number = visits.len() as Node + 1;
            let to = edge.to.zip(next).map_or(0, |(node, state)| {
                let visit = (node, state, notes.has_read_flag);
                *visits.entry(visit).or_insert_with(|| {
                    queue.push_back(visit);
                    number
                })
            });
            onward.push((to, notes));
        }
        moves.push(onward);
    }
    let lead_to_end = |without: Option<&Note>| {
        let is_free = |notes: &Notes| without.is_none_or(|note| !notes.sure.contains(note));
        let targets = moves
            .iter()
            .map(|onward| onward.iter().filter(|m| is_free(&m.1)).map(|m| m.0));
        Graph::from_successors(targets).before([0])
    };
    if lead_to_end(None).contains(&false) {
        return Err(Doubt::stall("a loop may never end", None));
    }
    let possible: BTreeSet<Note> = moves
        .iter()
        .flatten()
        .flat_map(|m| &m.1.all)
        .copied()
        .collect();
    Ok(Judged {
        certain: (possible.iter().copied())
            .filter(|note| !lead_to_end(Some(note))[1])
            .collect(),
        reads_flags: moves.iter().flatten().any(|m| m.1.has_read_flag),
        evidence: replay.evidence,
        possible,
        graph,
        uncertain: pipeline.record.uncertain.len(),
    })
}

impl<'m> Replay<'m> {
    /// The state at the end of an edge, unless the cluster ends there, and the notes on the way.
    fn follow(
        &mut self,
        from: usize,
        has_read_flag: bool,
        edge: &'m Edge,
    ) -> Result<(Option<usize>, Notes), Doubt> {
        let mut all = Notes {
            has_read_flag,
            ..Notes::default()
        };
        let (runs, mut state, mut in_hand) = (self.runs(&edge.rounds), from, None);
        for (index, &run) in runs.iter().enumerate() {
            let ends = index + 1 == runs.len() && edge.to.is_none();
            let step = (state, run, ends);
            let follower = in_hand.take();
            if !self.steps.contains_key(&step) {
                let mut checker = follower.map_or_else(|| self.checker_in(state), Ok)?;
                let notes = self.check(&mut checker, run, ends)?;
                let next = (!ends).then(|| self.reach(&mut checker, (state, run)));
                self.steps.insert(step, (next, notes));
                in_hand = Some(checker);
            } else if let Some(follower) = follower {
                self.keep(state, follower);
            }
            let (next, notes) = &self.steps[&step];
            all.append(notes)?;
            let Some(next) = *next else {
                return Ok((None, all));
            };
            state = next;
        }
        if !self.states[state].is_at_node {
            self.at_nodes += 1;
            if self.at_nodes > self.max_states {
                return Err(Doubt::new(
                    "the order between its threads never repeats",
                    None,
                ));
            }
            let follower = in_hand.map_or_else(|| self.checker_in(state), Ok)?;
            let reached = &mut self.states[state];
            (reached.follower, reached.is_at_node) = (Some(follower), true);
        }
        Ok((Some(state), all))
    }

    /// The number of the state that a checker is in.
    fn reach(&mut self, follower: &mut Follower<'m>, origin: (usize, &'m [RoundId])) -> usize {
        let digest = follower.cluster.digest();
        *self.by_digest.entry(digest).or_insert_with(|| {
            self.states.push(Reached {
                follower: None,
                origin,
                is_at_node: false,
            });
            self.states.len() - 1
        })
    }

    /// Keeps a checker that has come to a loop, which will be left in some other way.
    fn keep(&mut self, state: usize, follower: Box<Follower<'m>>) {
        if self.states[state].follower.is_some() {
            return;
        }
        self.states[state].follower = Some(follower);
        self.in_loops.push_back(state);
        if self.in_loops.len() > self.max_states / 4
            && let Some(oldest) = self.in_loops.pop_front()
            && !self.states[oldest].is_at_node
        {
            self.states[oldest].follower = None;
        }
    }

    /// A checker in a state that has been reached: a copy, which runs on from there if need be.
    fn checker_in(&mut self, mut state: usize) -> Result<Box<Follower<'m>>, Doubt> {
        let mut runs = Vec::new();
        let mut follower = loop {
            let Reached {
                follower, origin, ..
            } = &self.states[state];
            if let Some(follower) = follower {
                break follower.clone();
            }
            state = origin.0;
            runs.push(origin.1);
        };
        for run in runs.into_iter().rev() {
            self.check(&mut follower, run, false)?;
        }
        Ok(follower)
    }

    /// Cuts an edge into at least one run, always before the same round, so that a loop gives equal runs.
    fn runs(&self, rounds: &'m [RoundId]) -> Vec<&'m [RoundId]> {
        let (mut counts, mut events) = (FxHashMap::<RoundId, usize>::default(), 0);
        for &round in rounds {
            *counts.entry(round).or_default() += 1;
            events += self.record.events(round).len();
        }
        // The best is one that comes as often as a cut should. One that comes more often is counted off.
        let wanted = events / EVENTS_PER_RUN;
        let fitness = |round: &&RoundId| {
            let count = counts[round];
            ((wanted / 8..=wanted).contains(&count) && count > 2, count)
        };
        let anchor = rounds.iter().max_by_key(fitness).filter(|_| wanted > 3);
        let (mut runs, mut start, mut length) = (Vec::new(), 0, 0);
        for (index, round) in rounds.iter().enumerate() {
            if Some(round) == anchor && length >= EVENTS_PER_RUN / 2 {
                runs.push(&rounds[start..index]);
                (start, length) = (index, 0);
            }
            length += self.record.events(*round).len();
        }
        runs.push(&rounds[start..]);
        runs
    }

    /// Checks a run of events, in two parts if a flag is read on the way.
    fn check(
        &mut self,
        follower: &mut Follower<'m>,
        run: &[RoundId],
        ends: bool,
    ) -> Result<Notes, Doubt> {
        let flag = run.iter().position(|&round| self.record.reads_flag(round));
        let (before, after) = run.split_at(flag.unwrap_or(run.len()));
        let all = self.check_part(follower, before, ends && flag.is_none())?;
        let mut notes = Notes {
            sure: all.clone(),
            all,
            has_read_flag: flag.is_some(),
        };
        if flag.is_some() {
            let all = self.check_part(follower, after, ends)?;
            notes.append(&Notes {
                all,
                ..Notes::default()
            })?;
        }
        Ok(notes)
    }

    /// Gives events to the checker. Anything but a note is a doubt.
    fn check_part(
        &mut self,
        follower: &mut Follower<'m>,
        run: &[RoundId],
        ends: bool,
    ) -> Result<BTreeSet<Note>, Doubt> {
        let (mut evidence, mut rows) = (Evidence::default(), Vec::new());
        for &round in run {
            self.pipeline.check_time()?;
            self.checked += self.record.events(round).len();
            if self.checked > MAX_CHECKED {
                return Err(Doubt::new("the analysis ran out of its budget", None));
            }
            follower.cluster.merge_claimed_groups();
            for event in self.record.events(round) {
                let threads = Threads {
                    warp: event.warp,
                    lanes: event.lanes,
                };
                let Some(number) = event.instruction else {
                    threads
                        .each()
                        .for_each(|thread| follower.exit(thread, &mut evidence));
                    continue;
                };
                rows.clear();
                rows.extend(event.words.iter().map(|row| match row {
                    Row::Same(word) => [*word; 32],
                    Row::Each(words) => **words,
                }));
                follower.warp_event(threads, number, &rows, &mut evidence);
            }
        }
        if ends {
            follower.finish(&mut evidence);
        }
        let notes = Sorter {
            subject: self.subject,
            meaning: self.meaning,
            pipeline: self.pipeline,
        }
        .notes(&evidence)?;
        self.evidence.absorb(evidence);
        Ok(notes)
    }
}
