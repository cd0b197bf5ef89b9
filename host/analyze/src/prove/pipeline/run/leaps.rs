//! Leaps over the turns of a loop whose end is known, so that its trip count costs next to nothing.
//!
//! A ring's stages and phases repeat, and from one such *period* to the next each counter moves by a
//! fixed step. So one period is run with every value at `value + n · step`, for a symbol `n` from 0 on.
//! Each comparison lowers the bound of `n`, until its answer is the same for all. If that period ends
//! with every value one step further, then by induction all periods up to the bound have its events.
//!
//! A leap gives just the events and the state that running those turns would. The period and the steps
//! are only guesses, and after a wrong one the turns are run.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::Machine;
use crate::prove::pipeline::budget::Work;
use crate::prove::pipeline::numbers::{Interval, Knowledge, Linear, Value};
use crate::prove::pipeline::record::RoundId;
use crate::prove::pipeline::state::State;
use crate::prove::pipeline::summary::MAX_EVENTS;

/// The operations of each warp between two states that are kept. A copy costs far less than they do.
const WORK_PER_COPY: u64 = 300;
/// The most states that are kept for the loops of one depth.
const MAX_COPIES: usize = 64;
/// What a round that is leapt over costs, in operations. It takes memory, and the checker looks it up.
const WORK_PER_ROUND: usize = 4;
/// The most rounds in one leap.
const MAX_ROUNDS: u64 = 1 << 22;

/// How far one run has come.
#[derive(Default)]
pub struct Progress<'r> {
    /// Its rounds, but for those with no event.
    pub rounds: Vec<RoundId>,
    /// How many times the warps have taken their turns.
    pub passes: u64,
    /// What it is to repeat, if it is the trial of a period.
    trial: Option<Period<'r>>,
    /// For each depth, what has been seen since a loop further out last turned.
    loops: Vec<Sightings>,
}

/// What lay between two states that look alike.
#[derive(Clone, Copy)]
struct Period<'r> {
    rounds: &'r [RoundId],
    passes: u64,
    /// That of the outermost loop which turned.
    depth: usize,
}

/// Some states just after the loops of one depth have turned.
#[derive(Default)]
struct Sightings {
    /// By their [`look`], each with the counts of rounds and of passes until then.
    states: FxHashMap<u64, (State, usize, u64)>,
    /// The work that had been done when the latest was kept.
    work: Option<u64>,
    /// The passes of the longest period that has failed. The true one may be a multiple.
    failed: u64,
}

impl Progress<'_> {
    /// That of a run which goes on from these rounds.
    pub fn after(rounds: Vec<RoundId>) -> Self {
        Self {
            rounds,
            ..Self::default()
        }
    }

    /// Whether it is a trial, and has come to its end or is sure to fail.
    pub fn is_over(&self, state: &State) -> bool {
        self.trial.is_some_and(|period| {
            let so_far = period.rounds.get(..self.rounds.len());
            self.passes >= period.passes
                || so_far.is_none_or(|expected| expected.last() != self.rounds.last())
                || state.known.last_period() == Some(0)
        })
    }
}

/// A quick digest of what repeats with a period.
fn look(state: &State, latest: Option<&RoundId>) -> u64 {
    let mut hasher = FxHasher::default();
    for path in state.warps.iter().flat_map(|warp| &warp.paths) {
        (path.lanes, path.at).hash(&mut hasher);
    }
    (&state.mbarriers, latest).hash(&mut hasher);
    hasher.finish()
}

/// A copy with no facts and no memos.
fn values_of(state: &mut State) -> State {
    let known = std::mem::take(&mut state.known);
    let copy = state.clone();
    state.known = known;
    copy
}

impl Machine<'_> {
    /// Leaps if it can. A loop of this depth has just turned, and none further out.
    pub(super) fn try_leap(
        &mut self,
        state: &mut State,
        progress: &mut Progress<'_>,
        depth: usize,
    ) {
        progress.loops.resize_with(depth + 1, Sightings::default);
        if progress.trial.is_some_and(|period| depth <= period.depth) {
            return;
        }
        let (seen, work) = (&mut progress.loops[depth], self.budget.operations());
        let key = look(state, progress.rounds.last());
        let Some(&(ref before, rounds, passes)) = seen.states.get(&key) else {
            let since = work - *seen.work.get_or_insert(work);
            if since >= WORK_PER_COPY * state.warps.len() as u64 {
                if seen.states.len() == MAX_COPIES {
                    seen.states.clear();
                }
                let sighting = (values_of(state), progress.rounds.len(), progress.passes);
                seen.states.insert(key, sighting);
                seen.work = Some(work);
            }
            return;
        };
        let period = Period {
            rounds: &progress.rounds[rounds..],
            passes: progress.passes - passes,
            depth,
        };
        if period.passes <= seen.failed || self.wasted > work / 3 {
            return;
        }
        // A leap within a trial must not pass the trial's end.
        let room = progress.trial.map_or(u64::MAX / 2, |outer| outer.passes) - progress.passes;
        let (caveats, wasted) = (self.record.caveats(), self.wasted);
        let leap = self.leap(state, before, period, room / period.passes);
        // A symbol can make an access uncertain where a number would not.
        let is_exact = self.record.take_back(caveats);
        let passes = period.passes;
        seen.states.clear();
        match leap.filter(|_| is_exact) {
            Some((after, rounds, times)) => {
                *state = after;
                (0..times * u64::from(!rounds.is_empty()))
                    .for_each(|_| progress.rounds.extend(&rounds));
                progress.passes += times * passes;
                self.budget.spend(
                    Work::Operation,
                    WORK_PER_ROUND * rounds.len() * times as usize,
                );
            }
            None => (seen.failed, self.wasted) = (passes, wasted + self.budget.operations() - work),
        }
    }

    /// Tries whether `period`, which led from `before` to `state`, comes again, up to `most` times.
    /// Gives the state after the last time, the rounds of each, and how many times that is.
    fn leap(
        &mut self,
        state: &mut State,
        before: &State,
        period: Period<'_>,
        most: u64,
    ) -> Option<(State, Vec<RoundId>, u64)> {
        let (code, now) = (self.code, values_of(state));
        let outline = now.outline(code, 0);
        // Paths with more events than `MAX_EVENTS` are dropped, so no leap may come near that.
        let events = period
            .rounds
            .iter()
            .map(|&round| self.record.events(round).len() as i128);
        let left = MAX_EVENTS / 2 - now.events(&self.sums)?.constant;
        let most = i128::from(most.min(MAX_ROUNDS / period.rounds.len().max(1) as u64))
            .min(left / events.sum::<i128>().max(1));
        (most > 1 && before.outline(code, 0) == outline).then_some(())?;

        let symbol = self.sums.new_symbol();
        let n = Linear::symbol(symbol);
        let mut trial = self.stepped(&now, before, &n)?;
        trial.known = Knowledge {
            periods: Some(symbol),
            ..state.known.clone()
        };
        trial.known.facts.insert(&n, Interval::new(0, most - 1));
        let mut progress = Progress {
            trial: Some(period),
            ..Progress::default()
        };
        let halt = self.run_on(&mut trial, &mut progress);
        self.record.end_round();
        let times = trial.known.last_period()? + 1;
        let is_whole = matches!(halt, Ok(None)) && progress.passes == period.passes;
        (is_whole && times > 1 && progress.rounds == period.rounds).then_some(())?;

        // The next period must start with all that this one has started with.
        let mut are_equal = trial.outline(code, 0) == outline
            && (state.known.memos.iter()).all(|memo| trial.known.memos.contains(memo));
        let next = self
            .stepped(&now, before, &n.plus(1)?)
            .filter(|_| are_equal)?;
        let (_, is_unmatched) = next.zip(&trial, code, |expected, found, _| {
            are_equal &= expected == found;
            expected
        });
        (are_equal && !is_unmatched).then_some(())?;
        let mut after = self.stepped(&now, before, &Linear::number(times))?;
        after.known = state.known.clone();
        Some((after, progress.rounds, times as u64))
    }

    /// `now`, with each value moved on so many `times` by the step that it has made since `before`.
    fn stepped(&mut self, now: &State, before: &State, times: &Linear) -> Option<State> {
        let (sums, mut has_steps) = (&mut self.sums, true);
        let (state, is_unmatched) = now.zip(before, self.code, |now, before, bits| {
            if now == before {
                return now;
            }
            let moved = now.beyond(before).and_then(|step| {
                let step = sums.linear(Value::of(step as u64), bits)?.constant;
                sums.linear(now, bits)?.combine(1, times, step)
            });
            has_steps &= moved.is_some();
            moved.map_or(Value::UNKNOWN, |sum| sums.value(&sum, bits))
        });
        (has_steps && !is_unmatched).then_some(state)
    }
}
