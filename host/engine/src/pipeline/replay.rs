//! Takes the checker along every path of a pipeline's graph.
//!
//! The checker's state has a digest that leaves out the absolute times, so it repeats as a loop
//! does. A run of events is checked once from each state, wherever in the graph it comes.

use std::collections::{BTreeSet, VecDeque};

use grace_analyze::SiteId;
use grace_analyze::pipeline::{Doubt, Edge, Pipeline, Record, RoundId, Row};
use grace_check::{Breach, Race, Threads, Value};
use grace_ir::flow::{Graph, Node};
use grace_report::Severity;
use rustc_hash::FxHashMap;

use super::plain_options;
use crate::evidence::Evidence;
use crate::findings;
use crate::subject::Subject;
use crate::trace::{Follower, Meaning, TensorMaps};

/// A long edge is cut after about this many events. A digest costs about as much as they do.
const EVENTS_PER_RUN: usize = 1_500;
/// The most threads in all the states that are kept. Each takes a few kilobytes.
const MAX_KEPT_THREADS: usize = 200_000;

/// What tells two notes apart, however they are then grouped into findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// Two sites, a variable, and how far apart the threads are.
    Race([u32; 2], u32, usize),
    Breach(Breach, [u32; 2]),
    Outliving(SiteId),
}

/// What the checker has found on a graph that has no error.
pub struct Judged {
    /// The notes of some path.
    pub possible: BTreeSet<Note>,
    /// Those of every path.
    pub certain: BTreeSet<Note>,
    /// An example of each of the former.
    pub evidence: Evidence,
    /// What was judged, and how many accesses were uncertain then.
    pub graph: Vec<Vec<Edge>>,
    pub uncertain: usize,
}

/// Where the checker is on an edge.
enum Cursor<'m> {
    /// In the state that is kept at this index.
    Kept(usize),
    /// In one that there is no room to keep.
    Loose(Box<Follower<'m>>),
    Finished,
}

/// A state, a run of rounds, and whether that is the cluster's last.
type Step<'m> = (usize, &'m [RoundId], bool);

struct Replay<'m> {
    subject: &'m Subject,
    meaning: &'m Meaning,
    record: &'m Record,
    /// See [`Pipeline::stores_agree`].
    stores_agree: &'m dyn Fn(SiteId, bool) -> bool,
    states: Vec<Follower<'m>>,
    by_digest: FxHashMap<u64, usize>,
    max_states: usize,
    /// What each step leads to: the next state, and the notes.
    steps: FxHashMap<Step<'m>, (Option<usize>, BTreeSet<Note>)>,
    evidence: Evidence,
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
        stores_agree: &|site, between_warps| pipeline.stores_agree(site, between_warps),
        states: vec![Follower::new(&meaning, block)],
        by_digest: FxHashMap::default(),
        max_states: MAX_KEPT_THREADS / threads.max(128) as usize,
        steps: FxHashMap::default(),
        evidence: Evidence::default(),
    };
    // Each node is visited once with each state. The visit with number 0 stands for the end.
    let mut visits = FxHashMap::from_iter([((0, 0), 1)]);
    let (mut queue, mut moves) = (VecDeque::from([(0, 0)]), vec![Vec::new()]);
    while let Some((node, state)) = queue.pop_front() {
        let mut onward = Vec::new();
        for edge in &graph[node] {
            let (next, notes) = replay.follow(state, edge)?;
            let number = visits.len() as Node + 1;
            let to = edge.to.zip(next).map_or(0, |visit| {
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
        let is_free = |notes: &BTreeSet<Note>| without.is_none_or(|note| !notes.contains(note));
        let targets = moves
            .iter()
            .map(|onward| onward.iter().filter(|m| is_free(&m.1)).map(|m| m.0));
        Graph::from_successors(targets).before([0])
    };
    if lead_to_end(None).contains(&false) {
        return Err(Doubt::stall("a loop may never end", None));
    }
    let possible: BTreeSet<Note> = moves.iter().flatten().flat_map(|m| &m.1).copied().collect();
    Ok(Judged {
        certain: (possible.iter().copied())
            .filter(|note| !lead_to_end(Some(note))[1])
            .collect(),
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
        edge: &'m Edge,
    ) -> Result<(Option<usize>, BTreeSet<Note>), Doubt> {
        let (mut cursor, mut all, runs) =
            (Cursor::Kept(from), BTreeSet::new(), self.runs(&edge.rounds));
        for (index, &run) in runs.iter().enumerate() {
            let is_last = index + 1 == runs.len();
            let ends = is_last && edge.to.is_none();
            let (mut follower, key) = match cursor {
                Cursor::Kept(state)
                    if let Some((next, notes)) = self.steps.get(&(state, run, ends)) =>
                {
                    all.extend(notes);
                    cursor = next.map_or(Cursor::Finished, Cursor::Kept);
                    continue;
                }
                Cursor::Kept(state) => (self.states[state].clone(), Some((state, run, ends))),
                Cursor::Loose(follower) => (*follower, None),
                Cursor::Finished => break,
            };
            let notes = self.check(&mut follower, run, ends)?;
            all.extend(&notes);
            // Half of the room is for the states at nodes, which cannot do without.
            let room = self.max_states / if is_last { 1 } else { 2 };
            cursor = if ends {
                Cursor::Finished
            } else {
                self.keep(follower, room)
            };
            let next = match cursor {
                Cursor::Kept(state) => Some(state),
                Cursor::Finished => None,
                Cursor::Loose(_) => continue,
            };
            self.steps.extend(key.map(|key| (key, (next, notes))));
        }
        match cursor {
            Cursor::Kept(state) => Ok((Some(state), all)),
            Cursor::Finished => Ok((None, all)),
            Cursor::Loose(_) => Err(Doubt::new(
                "the order between its threads never repeats",
                None,
            )),
        }
    }

    fn keep(&mut self, mut follower: Follower<'m>, room: usize) -> Cursor<'m> {
        let digest = follower.cluster.digest();
        match self.by_digest.get(&digest) {
            Some(&state) => Cursor::Kept(state),
            None if self.states.len() >= room => Cursor::Loose(Box::new(follower)),
            None => {
                self.by_digest.insert(digest, self.states.len());
                self.states.push(follower);
                Cursor::Kept(self.states.len() - 1)
            }
        }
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

    /// Gives a run of events to the checker. Anything but a note is a doubt.
    fn check(
        &mut self,
        follower: &mut Follower<'m>,
        run: &[RoundId],
        ends: bool,
    ) -> Result<BTreeSet<Note>, Doubt> {
        let (mut evidence, mut rows) = (Evidence::default(), Vec::new());
        for &round in run {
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
        let notes = self.notes(&evidence)?;
        self.evidence.absorb(evidence);
        Ok(notes)
    }

    fn notes(&self, evidence: &Evidence) -> Result<BTreeSet<Note>, Doubt> {
        let races = evidence.races.sorted();
        let has_error = races.iter().any(|race| race.harmful)
            || evidence.breaches.has_error()
            || evidence.outliving.values().any(|late| !late.is_tolerated)
            || !(evidence.misuses.0.is_empty()
                && evidence.out_of_bounds.is_empty()
                && evidence.gaps.is_empty());
        if has_error {
            let may_stall = evidence.breaches.has_error() || !evidence.misuses.0.is_empty();
            return Err(Doubt {
                may_stall,
                ..self.describe(evidence)
            });
        }
        let mut named = evidence.breaches.0.keys().flat_map(|&(_, at)| at);
        named.try_for_each(|number| self.check_is_only_test(number))?;
        let breaches = evidence
            .breaches
            .0
            .keys()
            .map(|&(breach, at)| Note::Breach(breach, at));
        let mut notes: BTreeSet<Note> = breaches.collect();
        for race in races {
            self.check_is_sure(&race)?;
            let mut sites = race.accesses.map(|access| access.site);
            sites.sort_unstable();
            let scopes = [race.intra_warp, race.inter_warp, race.inter_block]
                .into_iter()
                .enumerate();
            notes.extend(
                scopes
                    .filter(|scope| scope.1)
                    .map(|(scope, _)| Note::Race(sites, race.variable, scope)),
            );
        }
        for &site in evidence.outliving.keys() {
            self.check_is_made(site.0)?;
            notes.insert(Note::Outliving(site));
        }
        Ok(notes)
    }

    /// A race may have been taken for a note only because the values that are stored are not followed.
    fn check_is_sure(&self, race: &Race) -> Result<(), Doubt> {
        let [a, b] = race
            .accesses
            .map(|access| self.meaning.rules.site(access.site));
        let is_followed = |site: grace_check::Site| site.role == grace_check::Role::Mbarrier;
        let [site, other] = race.accesses.map(|access| access.site);
        let agree = || {
            site == other && !race.inter_block && (self.stores_agree)(SiteId(site), race.inter_warp)
        };
        if a.value == b.value
            && a.value != Value::Unknown
            && !(is_followed(a) && is_followed(b))
            && !agree()
        {
            let at = self.subject.survey.sites[race.accesses[1].site as usize].place;
            return Err(Doubt::new(
                "threads may write the same bytes here, and only a run can tell whether the values agree",
                Some(at),
            ));
        }
        race.accesses
            .iter()
            .try_for_each(|access| self.check_is_made(access.site))
    }

    fn check_is_made(&self, site: u32) -> Result<(), Doubt> {
        let place = self.subject.survey.sites[site as usize].place;
        match self.subject.method.traced.at(place) {
            Some((number, _)) if self.record.uncertain.contains(&number) => Err(Doubt::new(
                "whether this access has a note depends on data",
                Some(place),
            )),
            Some((number, _)) => self.check_is_only_test(number),
            None => Ok(()),
        }
    }

    /// A note names the test that succeeds, and the schedule decides which of several that is.
    fn check_is_only_test(&self, number: u32) -> Result<(), Doubt> {
        match self.record.retried.contains(&number) {
            true => Err(Doubt::new(
                "which test of this mbarrier has a note depends on the schedule",
                Some(self.subject.method.traced.all[number as usize].place),
            )),
            false => Ok(()),
        }
    }

    /// The first error, in the words of a report.
    fn describe(&self, evidence: &Evidence) -> Doubt {
        let report = findings::report(self.subject, evidence, &plain_options());
        let Some(error) = report
            .findings
            .iter()
            .find(|finding| finding.severity == Severity::Error)
        else {
            return Doubt::new(evidence.gaps.join("; "), None);
        };
        let lines = error
            .accesses
            .iter()
            .map(|access| format!("{}:{}", access.at.file, access.at.line));
        let mut what = format!(
            "a run may show `{}` at {}",
            error.kind.name(),
            Vec::from_iter(lines).join(" and ")
        );
        what.extend(error.detail.iter().flat_map(|detail| [": ", detail]));
        Doubt::new(what, None)
    }
}
