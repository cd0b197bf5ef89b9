//! The events that a cluster can have, as a graph for the checker to go through.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Guard;
use super::state::Row;

/// What some lanes of a warp do together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WarpEvent {
    /// The warp's number in its cluster.
    pub warp: u32,
    /// Which lanes.
    pub lanes: u32,
    /// The number of a traced instruction, or `None` if the lanes exit.
    pub instruction: Option<u32>,
    /// A row for each of the instruction's captures. What is stored or copied is always 0, and a
    /// tensor map's word is the number of its [box](crate::Asked::Box).
    pub words: Vec<Row<u64>>,
}

/// A run of events that is known by its number: each warp's, until it waited or a loop turned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoundId(u32);

/// What a cluster does between two states.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    /// In an order that agrees with happens-before.
    pub rounds: Vec<RoundId>,
    /// The next node, or `None` if every thread has exited.
    pub to: Option<usize>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Round {
    /// By their numbers.
    events: Vec<u32>,
    reads_flag: bool,
}

/// What [`Record::take_back`] needs.
pub(super) struct Caveats([BTreeSet<u32>; 2], BTreeSet<Guard>);

/// Numbers equal things alike.
struct Table<T> {
    items: Vec<Rc<T>>,
    numbers: FxHashMap<Rc<T>, u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (items, numbers) = Default::default();
        Self { items, numbers }
    }
}

impl<T: Clone + Hash + Eq> Table<T> {
    fn number(&mut self, item: &T) -> u32 {
        self.numbers.get(item).copied().unwrap_or_else(|| {
            let (item, number) = (Rc::new(item.clone()), self.items.len() as u32);
            self.numbers.insert(item.clone(), number);
            self.items.push(item);
            number
        })
    }
}

/// The events of all attempts at one proof.
#[derive(Default)]
pub struct Record {
    events: Table<WarpEvent>,
    rounds: Table<Round>,
    /// The round that has not ended.
    open: Round,
    /// The traced accesses that are recorded even where they may not be made.
    pub uncertain: BTreeSet<u32>,
    /// The tests of mbarriers whose failure leads to another test. Only the first is recorded, though
    /// a run may succeed at any of them.
    pub retried: BTreeSet<u32>,
    /// The loads of global memory that something depends on, and whose range a run could check.
    pub loads: BTreeSet<Guard>,
    /// The loads that have been [foreseen](super::Attempt::foresees_loads).
    pub foreseen: BTreeSet<Guard>,
    /// What those give, by [key](Guard::key).
    pub words: BTreeMap<u64, u64>,
    /// Whether an attempt has failed in a way that foreseen loads may avoid: at a branch, or at a
    /// pointer of no known space.
    pub wants_words: bool,
    /// The axes along which something depends on the cluster's index.
    pub axes: [bool; 3],
    /// Whether an attempt has met a test that may be a [peek](super::Peeks).
    pub may_peek: bool,
}

impl Record {
    /// The events of a round, in order.
    pub fn events(&self, round: RoundId) -> impl ExactSizeIterator<Item = &WarpEvent> {
        let numbers = self.rounds.items[round.0 as usize].events.iter();
        numbers.map(|&number| &*self.events.items[number as usize])
    }

    /// Each distinct execution of a traced instruction.
    pub(super) fn all_of(&self, number: u32) -> impl Iterator<Item = &WarpEvent> {
        let events = self.events.items.iter().map(Rc::as_ref);
        events.filter(move |event| event.instruction == Some(number))
    }

    pub(super) fn push(&mut self, event: &WarpEvent) {
        self.open.events.push(self.events.number(event));
    }

    /// Whether some thread may read a flag in this round, and so come to be ordered after another.
    pub fn reads_flag(&self, round: RoundId) -> bool {
        self.rounds.items[round.0 as usize].reads_flag
    }

    pub(super) fn note_flag(&mut self) {
        self.open.reads_flag = true;
    }

    pub(super) fn caveats(&self) -> Caveats {
        Caveats(
            [self.uncertain.clone(), self.retried.clone()],
            self.loads.clone(),
        )
    }

    /// Forgets the uncertain accesses, the retried tests and the loads that have been found since
    /// [`Record::caveats`]. Tells whether there were none.
    pub(super) fn take_back(&mut self, Caveats([uncertain, retried], loads): Caveats) -> bool {
        let are_same =
            (&self.uncertain, &self.retried, &self.loads) == (&uncertain, &retried, &loads);
        (self.uncertain, self.retried, self.loads) = (uncertain, retried, loads);
        are_same
    }

    /// Ends the round, and gives its number and its length unless it is empty.
    pub(super) fn end_round(&mut self) -> Option<(RoundId, usize)> {
        let round = (self.open != Round::default()).then(|| self.rounds.number(&self.open));
        let length = self.open.events.drain(..).len();
        self.open.reads_flag = false;
        Some((RoundId(round?), length))
    }

    /// Whether any event has an operand that can be a place in shared memory.
    pub(super) fn has_accesses(&self, rounds: &[RoundId]) -> bool {
        let words = rounds
            .iter()
            .flat_map(|&round| self.events(round))
            .flat_map(|e| &e.words);
        words.into_iter().any(|row| row.get(0) > u32::MAX.into())
    }
}
