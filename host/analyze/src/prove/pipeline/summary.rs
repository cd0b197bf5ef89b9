//! Summarises loops: makes one state that stands for two, and tells when one stands for another.
//!
//! A state stands for every assignment of integers to its symbols that satisfies its facts. Only
//! [`covers`] must be right for a proof to hold. [`generalise`] is a guess, which that checks.
//!
//! The guess is the smallest lattice that holds both states' values, as in Karr's analysis of affine
//! relations. So counters that advance together stay tied, and keep their remainders.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::code::Code;
use super::numbers::{Facts, Interval, Linear, Sums, Symbol, Value};
use super::state::{Name, State};

/// A cluster is taken to have fewer events than this, so that a counter which advances no faster
/// does not wrap. That is thousands of times more than a trace could carry.
pub const MAX_EVENTS: i128 = 1 << 30;
/// With more distinct sums than this, the differences between them are not bounded.
const MAX_PAIRED: usize = 10;

/// What each of one state's symbols is in another.
type Substitution = FxHashMap<Symbol, Linear>;

/// Counterparts in two states, in order, but for those that only repeat an earlier pair's relation.
/// Gives `None` if it is `strict` and the first state has a value with no counterpart.
fn pairs(states: [&State; 2], code: &Code, sums: &Sums, strict: bool) -> Option<Vec<[Linear; 2]>> {
    let (mut pairs, mut seen) = (Vec::new(), BTreeSet::new());
    let (_, is_unmatched) = states[0].zip(states[1], code, |a, b, bits| {
        if (a != b || a.number().is_none())
            && let [Some(a), Some(b)] = [a, b].map(|value| sums.linear(value, bits))
            && seen.insert(relation(&a, &b))
        {
            pairs.push([a, b]);
        }
        a
    });
    (!(strict && is_unmatched)).then_some(pairs)
}

/// A pair, both moved by the first one's constant.
fn relation(a: &Linear, b: &Linear) -> [Linear; 2] {
    [a, b].map(|sum| Linear {
        terms: sum.terms.clone(),
        constant: sum.constant - a.constant,
    })
}

/// Finds what makes the first of each pair equal to the second, by equations with one unknown left.
fn solve(pairs: &[[Linear; 2]]) -> Option<Substitution> {
    let (mut found, mut open) = (Substitution::default(), Vec::from_iter(pairs));
    while !open.is_empty() {
        let count = open.len();
        for pair @ [general, particular] in std::mem::take(&mut open) {
            let mut rest = general.clone();
            let is_unknown = |term: &mut (Symbol, i128)| !found.contains_key(&term.0);
            let unknown: Vec<_> = rest.terms.extract_if(.., is_unknown).collect();
            let left = particular.minus(&rest.substitute(|symbol| found.get(&symbol))?)?;
            match unknown[..] {
                [] => (left == Linear::default()).then_some(())?,
                [(symbol, factor)] => _ = found.insert(symbol, left.divided_exactly(factor)?),
                _ => open.push(pair),
            }
        }
        (open.len() < count).then_some(())?;
    }
    Some(found)
}

fn bounds_under(sum: &Linear, substitution: &Substitution, facts: &Facts) -> Interval {
    let particular = sum.substitute(|symbol| substitution.get(&symbol));
    particular.map_or_else(Interval::default, |sum| facts.bounds(&sum))
}

/// Adds the assumption about the number of events. Gives `false` if the state contradicts it.
pub fn limit_events(state: &mut State, sums: &Sums) -> bool {
    state.events(sums).is_none_or(|events| {
        state
            .known
            .facts
            .assume(&events, Interval::new(0, MAX_EVENTS))
    })
}

/// Whether `general` stands for all that `particular` does. They have the same outline.
pub fn covers(general: &State, particular: &State, code: &Code, sums: &Sums) -> bool {
    let pairs = pairs([general, particular], code, sums, true);
    pairs
        .as_deref()
        .and_then(solve)
        .is_some_and(|substitution| {
            let holds = |(sum, bounds): (Linear, Interval)| {
                bounds.contains(bounds_under(&sum, &substitution, &particular.known.facts))
            };
            general.known.facts.all().all(holds)
        })
}

/// A basis of the lattice that these columns span. Each of its columns starts lower than the one
/// before, and is the smallest there.
fn basis(mut columns: Vec<Vec<i128>>, rows: usize) -> Option<Vec<Vec<i128>>> {
    let reduce = |column: &mut [i128], pivot: &[i128], row: usize| {
        let times = column[row].checked_div_euclid(pivot[row])?;
        let mut entries = column.iter_mut().zip(pivot);
        entries.try_for_each(|(a, b)| a.checked_sub(b.checked_mul(times)?).map(|rest| *a = rest))
    };
    let mut basis = Vec::<Vec<i128>>::new();
    for row in 0..rows {
        let mut pivot: Option<Vec<i128>> = None;
        for mut column in columns.extract_if(.., |c| c[row] != 0).collect::<Vec<_>>() {
            let Some(pivot) = &mut pivot else {
                pivot = Some(column);
                continue;
            };
            // Euclid's algorithm, on whole columns.
            while column[row] != 0 {
                reduce(pivot, &column, row)?;
                std::mem::swap(pivot, &mut column);
            }
            columns.push(column);
        }
        let Some(mut pivot) = pivot else { continue };
        if pivot[row] < 0 {
            pivot
                .iter_mut()
                .try_for_each(|n| n.checked_neg().map(|negated| *n = negated))?;
        }
        basis
            .iter_mut()
            .try_for_each(|earlier| reduce(earlier, &pivot, row))?;
        basis.push(pivot);
    }
    Some(basis)
}

/// For each pair, a sum of new symbols that can be either.
fn lattice(pairs: &[[Linear; 2]], sums: &mut Sums) -> Option<Vec<Linear>> {
    // A column for each symbol of each state, and one for the distance between their constants.
    let mut columns = BTreeMap::<Option<(usize, Symbol)>, Vec<i128>>::new();
    for (row, pair) in pairs.iter().enumerate() {
        let mut set = |key, n| columns.entry(key).or_insert_with(|| vec![0; pairs.len()])[row] = n;
        set(None, pair[1].constant - pair[0].constant);
        for (side, sum) in pair.iter().enumerate() {
            sum.terms
                .iter()
                .for_each(|&(symbol, n)| set(Some((side, symbol)), n));
        }
    }
    let mut general: Vec<_> = pairs
        .iter()
        .map(|[old, _]| Linear::number(old.constant))
        .collect();
    for column in basis(columns.into_values().collect(), pairs.len())? {
        let symbol = sums.new_symbol();
        let used = general.iter_mut().zip(column).filter(|&(_, n)| n != 0);
        used.for_each(|(sum, n)| sum.terms.push((symbol, n)));
    }
    Some(general)
}

/// The sums that are worth a bound: each value and symbol, and the differences between values.
fn candidates(values: &[Linear], events: Option<&Linear>) -> Vec<Linear> {
    let symbols = values
        .iter()
        .flat_map(|sum| &sum.terms)
        .map(|term| Linear::symbol(term.0));
    let mut all: BTreeSet<Linear> = values.iter().cloned().chain(symbols).collect();
    let mut distinct: Vec<&Linear> = values.iter().filter(|sum| !sum.terms.is_empty()).collect();
    distinct.sort();
    distinct.dedup_by_key(|sum| sum.terms.clone());
    for (index, sum) in distinct.iter().enumerate() {
        let others = distinct[..index]
            .iter()
            .copied()
            .filter(|_| distinct.len() <= MAX_PAIRED);
        all.extend(others.chain(events).filter_map(|other| sum.minus(other)));
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|sum| sum.terms.len());
    all
}

/// Each end that has moved goes on to the next of -1, 0 and 1, or else is dropped.
fn widen(old: Interval, both: Interval) -> Interval {
    let lower = |low| [1, 0, -1].into_iter().find(|&mark| mark <= low);
    let higher = |high| [-1, 0, 1].into_iter().find(|&mark| mark >= high);
    Interval {
        low: if both.low == old.low {
            old.low
        } else {
            both.low.and_then(lower)
        },
        high: if both.high == old.high {
            old.high
        } else {
            both.high.and_then(higher)
        },
    }
}

/// A state that covers two of one outline. If it `widens`, it is meant to cover later turns too.
pub fn generalise(
    states @ [old, new]: [&State; 2],
    widens: bool,
    code: &Code,
    sums: &mut Sums,
) -> Option<State> {
    // The count of events gets a symbol of its own, which no other value is tied to.
    let (mut old_rest, mut new_rest) = (old.clone(), new.clone());
    let counts = [&mut old_rest, &mut new_rest].map(|state| state.values.remove(&Name::Events));
    let pairs = pairs([&old_rest, &new_rest], code, sums, false)?;
    let mut general = lattice(&pairs, sums)?;
    let relations = pairs.iter().map(|[a, b]| relation(a, b));
    let rows: FxHashMap<[Linear; 2], &Linear> = relations.zip(&general).collect();
    let mut fits = true;
    let (mut state, _) = old_rest.zip(&new_rest, code, |a, b, bits| {
        let mut sum = || {
            let (a, b) = (sums.linear(a, bits)?, sums.linear(b, bits)?);
            let terms = rows.get(&relation(&a, &b))?.terms.clone();
            sums.exact_value(&Linear { terms, ..a }, bits)
        };
        let value = if a == b && a.number().is_some() {
            Some(a)
        } else {
            sum()
        };
        fits &= value.is_some();
        value.unwrap_or(Value::UNKNOWN)
    });
    let events = Linear::symbol(sums.new_symbol());
    state.values.insert(Name::Events, sums.value(&events, 64));
    general.push(events.clone());
    let substitution = |side: usize| {
        let count = sums.linear(counts[side]?, 64)?;
        let particular = pairs.iter().map(|pair| pair[side].clone()).chain([count]);
        solve(&Vec::from_iter(
            general
                .iter()
                .cloned()
                .zip(particular)
                .map(<[Linear; 2]>::from),
        ))
    };
    let substitutions = [substitution(0)?, substitution(1)?];
    for sum in candidates(&general, Some(&events)) {
        let [before, now] =
            [0, 1].map(|side| bounds_under(&sum, &substitutions[side], &states[side].known.facts));
        let both = before.join(now);
        let mut bounds = if widens { widen(before, both) } else { both };
        // A bound that follows from those of the symbols would only slow each search.
        let implied = state.known.facts.rough_bounds(&sum);
        bounds.low.take_if(|&mut low| Some(low) <= implied.low);
        bounds
            .high
            .take_if(|&mut high| implied.high.is_some_and(|other| other <= high));
        state.known.facts.insert(&sum, bounds);
    }
    fits.then_some(state)
}
