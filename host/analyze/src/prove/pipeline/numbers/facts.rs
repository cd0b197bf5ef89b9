//! What a path has shown of the symbols: an interval for each, and for some of their sums.
//!
//! Bounds are derived by adding multiples of facts, so they are never too tight. They may be loose.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::linear::{Interval, Linear, Symbol};
use crate::prove::pipeline::budget::{Budget, Work};

/// How many facts one bound may combine.
const MAX_COMBINED: u32 = 2;
/// How often facts about sums are applied to their symbols. A cycle of them could go on for long.
const PASSES: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    symbols: BTreeMap<Symbol, Interval>,
    /// Each is [normalised](Linear::normalised), and has several terms.
    sums: BTreeMap<Linear, Interval>,
    /// The bounds of normalised sums that have been asked for since the last change.
    derived: RefCell<FxHashMap<Linear, Interval>>,
    /// Once it has run out, facts are no longer combined.
    pub budget: Budget,
}

impl Facts {
    /// Each fact.
    pub fn all(&self) -> impl Iterator<Item = (Linear, Interval)> {
        let symbols = self
            .symbols
            .iter()
            .map(|(&s, &bounds)| (Linear::symbol(s), bounds));
        symbols.chain(self.sums.iter().map(|(sum, &bounds)| (sum.clone(), bounds)))
    }

    /// Bounds from each symbol's own interval.
    pub fn rough_bounds(&self, sum: &Linear) -> Interval {
        let start = Interval::new(sum.constant, sum.constant);
        sum.terms.iter().fold(start, |total, (symbol, factor)| {
            total.sum(
                self.symbols
                    .get(symbol)
                    .copied()
                    .unwrap_or_default()
                    .times(*factor),
            )
        })
    }

    pub fn bounds(&self, sum: &Linear) -> Interval {
        let Some((scale, unit)) = sum.normalised() else {
            return self.rough_bounds(sum);
        };
        self.budget.spend(Work::Deduction, 1);
        let mut derived = self.derived.borrow_mut();
        let bounds =
            (derived.entry(unit)).or_insert_with_key(|unit| self.derive(unit, MAX_COMBINED));
        bounds.times(scale).plus(sum.constant)
    }

    /// Eliminates a symbol by each fact in turn, as long as the sum gets no longer.
    fn derive(&self, sum: &Linear, depth: u32) -> Interval {
        let mut best = self.rough_bounds(sum);
        if sum.terms.is_empty() {
            return best;
        }
        if depth == 0 || self.budget.has_run_out() {
            let known = sum.normalised().filter(|_| sum.terms.len() > 1);
            let known = known.and_then(|(scale, unit)| Some(self.sums.get(&unit)?.times(scale)));
            return best.meet(known.unwrap_or_default());
        }
        for (fact, &bounds) in &self.sums {
            self.budget.spend(Work::Deduction, fact.terms.len());
            for &(symbol, theirs) in &fact.terms {
                let ours = sum.factor(symbol);
                // theirs · sum = ours · fact + rest
                let rest = (ours != 0).then(|| sum.combine(theirs, fact, ours.checked_neg()?));
                if let Some(rest) = rest.flatten().filter(|r| r.terms.len() <= sum.terms.len()) {
                    let total = bounds.times(ours).sum(self.derive(&rest, depth - 1));
                    best = best.meet(total.divided(theirs));
                    if rest.terms.is_empty() {
                        break;
                    }
                }
            }
        }
        best
    }

    /// Adds a fact, and draws no conclusion from it.
    pub fn insert(&mut self, sum: &Linear, bounds: Interval) {
        let Some((scale, unit)) = sum.normalised().filter(|_| bounds != Interval::default()) else {
            return;
        };
        let shifted = sum.constant.checked_neg().map(|back| bounds.plus(back));
        let known = match unit.terms[..] {
            [(symbol, _)] => self.symbols.entry(symbol).or_default(),
            _ => self.sums.entry(unit).or_default(),
        };
        let tighter = known.meet(shifted.unwrap_or_default().divided(scale));
        if tighter != *known {
            *known = tighter;
            self.derived.get_mut().clear();
        }
    }

    /// Adds a fact. Gives `false` if the facts are then seen to contradict each other.
    pub fn assume(&mut self, sum: &Linear, bounds: Interval) -> bool {
        self.insert(sum, bounds);
        self.propagate() && !self.rough_bounds(sum).meet(bounds).is_empty()
    }

    /// Tightens each symbol's interval by the sums that it is in. Gives `false` if one gets empty.
    pub fn propagate(&mut self) -> bool {
        for _ in 0..PASSES {
            let mut has_changed = false;
            for (sum, &bounds) in &self.sums {
                self.budget.spend(Work::Deduction, sum.terms.len());
                for (index, &(symbol, factor)) in sum.terms.iter().enumerate() {
                    let mut others = sum.clone();
                    others.terms.remove(index);
                    let implied = bounds
                        .sum(self.rough_bounds(&others).times(-1))
                        .divided(factor);
                    let known = self.symbols.entry(symbol).or_default();
                    has_changed |= !implied.contains(*known);
                    *known = known.meet(implied);
                }
            }
            if !has_changed {
                break;
            }
            self.derived.get_mut().clear();
        }
        !(self.symbols.values().chain(self.sums.values())).any(|bounds| bounds.is_empty())
    }

    /// Drops the facts about other symbols than these.
    pub fn keep(&mut self, is_live: impl Fn(Symbol) -> bool) {
        self.symbols.retain(|&symbol, _| is_live(symbol));
        (self.sums).retain(|sum, _| sum.terms.iter().all(|term| is_live(term.0)));
        self.derived.get_mut().clear();
    }
}
