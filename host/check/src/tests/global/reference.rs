//! The definition, with a plain vector clock for each thread, and every access kept.

use std::collections::BTreeMap;

use grace_model::{Ordering, Scope};
use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::{Event, Step, THREADS, Trace};
use crate::global::Agent;
use crate::lanes;

/// A cluster, and a thread's number in it.
pub type Thread = (u64, u32);

/// Which of a thread's accesses a time is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Of {
    Itself,
    Copies,
    /// Its own, as far as a proxy fence has followed them.
    Fenced,
}

#[derive(Clone, Default)]
struct Clock(FxHashMap<(Thread, Of), u32>);

impl Clock {
    fn join(&mut self, other: &Self) {
        for (&agent, &time) in &other.0 {
            let known = self.0.entry(agent).or_default();
            *known = time.max(*known);
        }
    }
}

/// For the scopes of the block, the cluster and the device.
type ByScope = [Clock; 3];

fn level(scope: Scope) -> usize {
    scope.min(Scope::Device) as usize
}

#[derive(Clone, Default)]
struct State {
    known: Clock,
    fenced: ByScope,
    observed: ByScope,
}

impl State {
    fn join(&mut self, other: &Self) {
        self.known.join(&other.known);
        for level in 0..3 {
            self.fenced[level].join(&other.fenced[level]);
            self.observed[level].join(&other.observed[level]);
        }
    }
}

struct Access {
    thread: Thread,
    site: u32,
    time: u32,
    value: u8,
}

/// What is true of two sites that race.
#[derive(Default)]
pub struct Truth {
    pub is_harmful: bool,
    /// Within a warp, between warps and between blocks.
    pub scopes: [bool; 3],
    /// The same, within either of the first two clusters.
    pub early_scopes: [bool; 3],
    pub is_between_clusters: bool,
    /// Each pair of threads that race, the lower first, with the byte.
    pub pairs: FxHashSet<(Thread, Thread, u32)>,
}

#[derive(Default)]
struct Reference {
    now: u32,
    states: FxHashMap<Thread, State>,
    exited: FxHashSet<Thread>,
    commits: FxHashMap<Thread, Vec<u32>>,
    /// By offset, what was released there for each group of threads.
    flags: FxHashMap<u32, FxHashMap<(usize, Thread), Clock>>,
    /// What a thread has released, and has observed, at one offset.
    patterns: FxHashMap<(Thread, u32), [ByScope; 2]>,
    bytes: FxHashMap<u32, Vec<Access>>,
    races: BTreeMap<(u32, u32), Truth>,
}

/// What all the threads of one scope have in common.
fn group(level: usize, (cluster, thread): Thread) -> (usize, Thread) {
    (level, [(cluster, thread / 64), (cluster, 0), (0, 0)][level])
}

pub fn races(trace: &Trace) -> BTreeMap<(u32, u32), Truth> {
    let mut reference = Reference::default();
    trace
        .events
        .iter()
        .for_each(|event| reference.event(trace, event));
    reference.races
}

/// The pairs of sites whose races are errors. Writes that race are judged together, but for those
/// of two sites that only ever store one and the same constant.
pub fn errors(trace: &Trace, races: &BTreeMap<(u32, u32), Truth>) -> FxHashSet<(u32, u32)> {
    let mut words: FxHashMap<u32, FxHashSet<u32>> = FxHashMap::default();
    for event in &trace.events {
        if let Step::Access { site, values, .. } = event.step {
            let size = trace.instructions[site as usize].size as usize;
            let word = |lane: usize| {
                u32::from_le_bytes([0, 1, 2, 3].map(|at| values[lane].to_le_bytes()[at % size]))
            };
            (words.entry(site).or_default()).extend(lanes(event.lanes).map(word));
        }
    }
    let site = |number: u32| trace.rules.sites[number as usize];
    let are_constant = |(a, b): (u32, u32)| {
        site(a).has_values && site(b).has_values && words[&a].len() == 1 && words[&a] == words[&b]
    };
    let are_writes = |&(a, b): &(u32, u32)| site(a).writes && site(b).writes;
    let harmful = races.keys().copied().filter(|pair| races[pair].is_harmful);
    let mut errors = FxHashSet::from_iter(harmful);
    loop {
        let of_writes = errors.iter().copied().filter(are_writes);
        let sites = FxHashSet::from_iter(of_writes.flat_map(|(a, b)| [a, b]));
        let count = errors.len();
        let pairs = races.keys().copied().filter(are_writes);
        errors.extend(pairs.filter(|(a, b)| sites.contains(a) || sites.contains(b)));
        if errors.len() == count {
            errors.retain(|&pair| !are_constant(pair));
            return errors;
        }
    }
}

impl Reference {
    fn state(&mut self, thread: Thread) -> &mut State {
        self.states.entry(thread).or_default()
    }

    fn live(&self, cluster: u64, warps: std::ops::Range<u32>) -> Vec<Thread> {
        let threads = (32 * warps.start..32 * warps.end).filter(|thread| thread % 64 < THREADS);
        let threads = threads.map(|thread| (cluster, thread));
        threads
            .filter(|thread| !self.exited.contains(thread))
            .collect()
    }

    fn meet(&mut self, arriving: &[Thread], waiting: &[Thread], passes_fences: bool) {
        let mut met = State::default();
        arriving
            .iter()
            .for_each(|&thread| met.join(self.state(thread)));
        if !passes_fences {
            (met.fenced, met.observed) = Default::default();
        }
        waiting
            .iter()
            .for_each(|&thread| self.state(thread).join(&met));
    }

    fn event(&mut self, trace: &Trace, event: &Event) {
        let Event { cluster, warp, .. } = *event;
        let threads =
            Vec::from_iter(lanes(event.lanes).map(|lane| (cluster, 32 * warp + lane as u32)));
        let block = self.live(cluster, warp & !1..(warp | 1) + 1);
        self.now += 1;
        let now = self.now;
        match event.step {
            Step::Access {
                site,
                offsets,
                values,
            } => {
                let it = trace.instructions[site as usize];
                let lane = |thread: Thread| thread.1 as usize % 32;
                for &thread in &threads {
                    for byte in 0..it.size {
                        let value = values[lane(thread)].to_le_bytes()[byte as usize % 4];
                        self.access(trace, (thread, site), offsets[lane(thread)] + byte, value);
                    }
                }
                for &thread in &threads {
                    self.state(thread).known.0.insert((thread, Of::Itself), now);
                }
                if let Some(atomic) = it.site.atomic.filter(|_| trace.rules.orders_clusters) {
                    for &thread in &threads {
                        let (flag, order) = (offsets[lane(thread)], (it.ordering, atomic.scope));
                        if it.updates || !it.site.writes {
                            self.read(thread, flag, order);
                        }
                        if it.site.writes {
                            self.write(thread, flag, it.updates, order);
                        }
                    }
                }
            }
            Step::Range { site, offset, len } => {
                (offset..offset + len)
                    .for_each(|byte| self.access(trace, (threads[0], site), byte, 0));
            }
            Step::WarpBarrier => self.meet(&threads, &threads, true),
            Step::BlockBarrier => self.meet(&block, &block, true),
            Step::HandOver => {
                self.meet(&block, &self.live(cluster, warp ^ 1..(warp ^ 1) + 1), true)
            }
            Step::ClusterBarrier => {
                let all = self.live(cluster, 0..2 * trace.rules.blocks);
                self.meet(&all, &all, false);
            }
            Step::Fence(ordering, scope) => {
                for thread in threads {
                    let state = self.state(thread);
                    for level in (0..=level(scope)).filter(|_| ordering.acquires()) {
                        state.known.join(&state.observed[level]);
                    }
                    for level in (0..=level(scope)).filter(|_| ordering.releases()) {
                        state.fenced[level].join(&state.known);
                    }
                }
            }
            Step::ProxyFence => {
                for thread in threads {
                    let known = &mut self.state(thread).known;
                    let own = known.0.iter().filter(|((_, of), _)| *of == Of::Itself);
                    let fenced = own.map(|(&(other, _), &time)| ((other, Of::Fenced), time));
                    known.join(&Clock(fenced.collect()));
                }
            }
            Step::Commit => threads
                .iter()
                .for_each(|&it| self.commits.entry(it).or_default().push(now)),
            Step::Wait(spared) => {
                for thread in threads {
                    let commits = self.commits.entry(thread).or_default();
                    if let Some(&time) = commits.iter().rev().nth(spared as usize) {
                        let done = Clock(FxHashMap::from_iter([((thread, Of::Copies), time)]));
                        self.state(thread).known.join(&done);
                    }
                }
            }
            Step::Exit => self.exited.extend(threads),
        }
    }

    fn read(&mut self, thread: Thread, flag: u32, (ordering, scope): (Ordering, Scope)) {
        let [_, earlier] = self.patterns.entry((thread, flag)).or_default();
        let (carried, state) = (
            self.flags.entry(flag).or_default(),
            self.states.entry(thread).or_default(),
        );
        for (level, earlier) in earlier.iter_mut().enumerate().take(level(scope) + 1) {
            let found = carried.entry(group(level, thread)).or_default();
            if ordering.acquires() {
                state.known.join(found);
                state.known.join(earlier);
            } else {
                state.observed[level].join(found);
                earlier.join(found);
            }
        }
    }

    fn write(
        &mut self,
        thread: Thread,
        flag: u32,
        updates: bool,
        (ordering, scope): (Ordering, Scope),
    ) {
        let [earlier, _] = self.patterns.entry((thread, flag)).or_default();
        let (carried, state) = (
            self.flags.entry(flag).or_default(),
            self.states.entry(thread).or_default(),
        );
        if !updates {
            carried.clear();
        }
        for (level, earlier) in earlier.iter_mut().enumerate().take(level(scope) + 1) {
            if ordering.releases() {
                earlier.join(&state.known);
            }
            let given = carried.entry(group(level, thread)).or_default();
            given.join(earlier);
            given.join(&state.fenced[level]);
        }
    }

    fn access(&mut self, trace: &Trace, (thread, site): (Thread, u32), byte: u32, value: u8) {
        let (known, ours) = (
            &self.states.entry(thread).or_default().known,
            trace.rules.sites[site as usize],
        );
        let earlier = self.bytes.entry(byte).or_default();
        for other in earlier.iter() {
            let theirs = trace.rules.sites[other.site as usize];
            let level = (0..3)
                .find(|&level| group(level, thread) == group(level, other.thread))
                .unwrap();
            let are_atomic = ours.atomic.zip(theirs.atomic).is_some_and(|(a, b)| {
                a.bytes == b.bytes && self::level(a.scope.min(b.scope)) >= level
            });
            let of = match (theirs.agent, ours.agent) {
                (Agent::Thread, Agent::BulkGroups) if theirs.writes => Of::Fenced,
                (Agent::Thread, _) => Of::Itself,
                _ => Of::Copies,
            };
            let time = known.0.get(&(other.thread, of));
            let is_ordered = time.is_some_and(|&time| time >= other.time) && !ours.is_incoherent;
            if (ours.writes || theirs.writes) && !are_atomic && !is_ordered {
                let truth = self
                    .races
                    .entry((site.min(other.site), site.max(other.site)))
                    .or_default();
                truth.is_harmful |= !(ours.has_values && theirs.has_values && value == other.value);
                let is_one_warp = thread.1 / 32 == other.thread.1 / 32;
                let scope = if level > 0 {
                    2
                } else {
                    usize::from(!is_one_warp)
                };
                truth.scopes[scope] = true;
                truth.early_scopes[scope] |= level < 2 && thread.0 < 2;
                truth.is_between_clusters |= level == 2;
                truth
                    .pairs
                    .insert((thread.min(other.thread), thread.max(other.thread), byte));
            }
        }
        earlier.push(Access {
            thread,
            site,
            time: self.now,
            value,
        });
    }
}
