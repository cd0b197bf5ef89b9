//! Runs the threads of a block from one barrier to the next.
//!
//! Threads that take different sides of a branch go on in different states, which are merged where
//! they meet. A thread whose side is not known takes both.

mod step;

use std::collections::BTreeMap;
use std::ops::Range as Blocks;

use super::Explorer;
use super::contents::Traffic;

use super::state::{State, World};
use crate::prove::access::{AccessId, Clocks, Exit, Log};
use crate::prove::domain::{Merge, Operation, Range, Threads, ValueId};
use crate::prove::limits::{GaveUp, MAX_VALUE_BYTES};
use crate::prove::program::{BlockId, End, Fact, Loop, Slot};

/// The most uniform conditions that are split into cases in one epoch, and the most if the
/// condition decides on a barrier.
const MAX_ASSUMPTIONS: [usize; 2] = [3, 8];
/// A comparison of ranges narrower than this will be decided after a bearable number of turns.
const NARROW: u64 = 1 << 12;

const JOIN: Merge = Merge {
    widen: false,
    alternatives: false,
};

/// A uniform predicate, and the value that it is taken to have.
pub type Assumption = (ValueId, bool);

/// What one epoch comes to.
#[derive(Default)]
pub struct Outcome {
    pub log: Log,
    pub traffic: Traffic,
    /// Whether some thread took both sides of a branch.
    pub has_guessed: bool,
    /// The threads that may reach a barrier, by the block that follows it.
    pub waiting: BTreeMap<BlockId, State>,
}

/// Something that all threads see alike throughout an epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    /// The result of the reduction that leads to a block.
    Reduction(BlockId),
    /// The number at an offset in shared memory, with its width.
    Number(u32, u8),
}

/// What the runs of one epoch have in common.
#[derive(Default)]
pub struct Cases {
    /// The sets of assumptions that remain to be run.
    pub remaining: Vec<Vec<Assumption>>,
    symbols: BTreeMap<Shared, ValueId>,
}

/// One run of an epoch, under one set of assumptions.
pub struct Epoch<'e, 'a> {
    explorer: &'e mut Explorer<'a>,
    assumptions: Vec<Assumption>,
    world: &'e World,
    cases: &'e mut Cases,
    pending: BTreeMap<BlockId, State>,
    outcome: Outcome,
    /// The access that was recorded last, unless it was recorded in parts.
    latest: Option<AccessId>,
}

impl<'e, 'a> Epoch<'e, 'a> {
    pub fn run(
        explorer: &'e mut Explorer<'a>,
        world: &'e World,
        assumptions: Vec<Assumption>,
        cases: &'e mut Cases,
    ) -> Result<Outcome, GaveUp> {
        let all = 0..explorer.subject.program.blocks.len();
        let mut epoch = Self {
            explorer,
            assumptions,
            world,
            cases,
            pending: world.states.clone(),
            outcome: Outcome::default(),
            latest: None,
        };
        epoch.run_within(all)?;
        let accesses = &mut epoch.outcome.log.accesses;
        accesses.extend(&world.left_behind);
        accesses.sort_unstable();
        accesses.dedup();
        Ok(epoch.outcome)
    }

    /// Runs the first block that has threads before it, until none of `blocks` has.
    fn run_within(&mut self, blocks: Blocks<BlockId>) -> Result<(), GaveUp> {
        let subject = self.explorer.subject;
        while let Some((&block, _)) = self.pending.range(blocks.clone()).next() {
            if let Some(shape) = &subject.schedule.notes[block].heads {
                self.run_loop(block, shape)?;
            } else if let Some(state) = self.pending.remove(&block) {
                self.run_block(block, state)?;
            }
        }
        Ok(())
    }

    /// Runs a loop turn by turn, and past the limit from a summary that grows until it holds.
    fn run_loop(&mut self, head: BlockId, shape: &Loop) -> Result<(), GaveUp> {
        let mut previous: Option<State> = None;
        let mut turns = 0;
        while let Some(mut state) = self.pending.remove(&head) {
            let explorer = &mut *self.explorer;
            let exits = || shape.exits.iter().map(|&exit| explorer.branching[exit]);
            let is_open = exits().all(|exit| exit.is_open);
            let limit = match exits().any(|exit| exit.is_undecided) {
                _ if is_open => explorer.unrolling.open,
                true => explorer.unrolling.uncertain,
                false => explorer.unrolling.counted,
            };
            match &previous {
                Some(previous) if *previous == state => break,
                Some(summary) if turns >= limit => {
                    explorer.findings.was_cut_short |= !is_open;
                    if summary.covers(&state, false, &mut explorer.values) {
                        break;
                    }
                    let widen = turns > limit;
                    state = summary.merge(&state, Merge { widen, ..JOIN }, &mut explorer.values);
                }
                _ => {}
            }
            previous = Some(state.clone());
            turns += 1;
            self.run_block(head, state)?;
            self.run_within(head + 1..shape.end)?;
        }
        Ok(())
    }

    fn run_block(&mut self, id: BlockId, mut state: State) -> Result<(), GaveUp> {
        let subject = self.explorer.subject;
        let (block, notes) = (&subject.program.blocks[id], &subject.schedule.notes[id]);
        for (slot, &value) in notes.live.iter().zip(&state.live) {
            self.explorer.slots[slot.index()] = value;
        }
        let threads = state.threads;
        for (index, op) in block.ops.iter().enumerate() {
            self.step((id, index), op, &mut state);
            self.spend(8)?;
        }
        match block.end {
            End::Jump(target) => {
                let state = self.explorer.capture(target, state);
                self.arrive(target, state, false);
            }
            End::Barrier(target) => {
                let state = self.explorer.capture(target, state);
                self.arrive(target, state, true);
            }
            End::Branch { condition, targets } => {
                let sides = self.sides(id, self.value(condition), threads);
                for (side, threads) in sides.iter().enumerate().filter(|(_, t)| !t.is_empty()) {
                    let mut state = self.explorer.capture(targets[side], state.of(*threads));
                    self.learn(&notes.facts[side], targets[side], &mut state);
                    self.arrive(targets[side], state, false);
                }
            }
            End::Exit => {
                for (copy, _) in state.copies.iter() {
                    let site = self.explorer.accesses.get(copy).0.site;
                    self.explorer.findings.sites[site.index()].may_outlive = true;
                }
                let clocks = self.clocks();
                self.outcome.log.exits.push(Exit { threads, clocks });
            }
        }
        self.spend(32)
    }

    fn spend(&mut self, work: u64) -> Result<(), GaveUp> {
        let values = &mut self.explorer.values;
        values.work += work;
        match values.work > self.explorer.budget || values.bytes > MAX_VALUE_BYTES {
            true => Err(GaveUp::OutOfBudget),
            false => Ok(()),
        }
    }

    fn value(&self, slot: Slot) -> ValueId {
        self.explorer.slots[slot.index()]
    }

    fn clocks(&self) -> Option<Clocks> {
        let clocks = &self.explorer.subject.program.clocks;
        (!clocks.is_empty()).then(|| std::array::from_fn(|group| self.value(clocks[group])))
    }

    fn arrive(&mut self, block: BlockId, mut state: State, waits: bool) {
        let states = match waits {
            true => &mut self.outcome.waiting,
            false => &mut self.pending,
        };
        if let Some(earlier) = states.get(&block) {
            state = earlier.merge(&state, JOIN, &mut self.explorer.values);
        }
        states.insert(block, state);
    }

    /// The threads that may find a condition false, and those that may find it true.
    fn sides(&mut self, block: BlockId, condition: ValueId, threads: Threads) -> [Threads; 2] {
        let sides = self.explorer.values.truth(condition);
        let mut sides = sides.map(|side| side & threads);
        if (sides[0] & sides[1]).is_empty() {
            return sides;
        }
        let notes = &self.explorer.subject.schedule.notes[block];
        let is_narrow = |slot| {
            let value = &self.explorer.values[self.value(slot)];
            threads.iter().all(|thread| value.of(thread).span < NARROW)
        };
        let is_bounded = |fact: &Fact| is_narrow(fact.slot) && is_narrow(fact.other);
        let is_open = notes.leaves_loop && !notes.facts.iter().flatten().any(is_bounded);
        self.explorer.branching[block].is_undecided = true;
        self.explorer.branching[block].is_open |= is_open;
        if self.explorer.values[condition].is_symbol()
            && (notes.decides_barrier || !notes.leaves_loop)
            && let Some(truth) = self.assume(condition, notes.decides_barrier)
        {
            sides[usize::from(!truth)] = Threads::default();
        } else {
            self.outcome.has_guessed = true;
            self.explorer.may_be_out_of_step |= notes.decides_barrier;
        }
        sides
    }

    /// The value of a uniform predicate in this case. A new one leaves its opposite for later.
    fn assume(&mut self, condition: ValueId, decides_barrier: bool) -> Option<bool> {
        if let Some(&(_, truth)) = self.assumptions.iter().find(|known| known.0 == condition) {
            return Some(truth);
        }
        if self.assumptions.len() >= MAX_ASSUMPTIONS[usize::from(decides_barrier)] {
            return None;
        }
        self.cases
            .remaining
            .push([self.assumptions.as_slice(), &[(condition, false)]].concat());
        self.assumptions.push((condition, true));
        Some(true)
    }

    /// Narrows the values of a state by what its branch has compared.
    fn learn(&mut self, facts: &[Fact], block: BlockId, state: &mut State) {
        let live = &self.explorer.subject.schedule.notes[block].live;
        for fact in facts {
            let Ok(index) = live.binary_search(&fact.slot) else {
                continue;
            };
            let (value, other) = (state.live[index], self.value(fact.other));
            let values = &mut self.explorer.values;
            if !values[value].is_exact() {
                let operands = [value, other, values.any(Range::exact(0, 1))];
                state.live[index] = values.apply(Operation::Assume(fact.relation), operands);
            }
        }
    }
}
