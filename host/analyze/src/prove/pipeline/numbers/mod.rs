//! What is known of the numbers in registers.
//!
//! A value is a constant plus multiples of symbols, modulo the register's width. A comparison that
//! the facts do not decide is a [`Question`], and the run is then followed for each answer. All
//! threads share the symbols and the facts, so they all get the same answer.

mod evaluate;
mod facts;
mod linear;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::code::Position;
use crate::prove::domain::{Operation, ones, sign_extend};
pub use evaluate::Evaluator;
pub use facts::Facts;
pub use linear::{Interval, Linear, Symbol, Terms};

/// What one thread has in one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    /// An index into the table of [`Sums`], or one of the constants below.
    terms: u32,
    /// Its bits beyond the register's width are zero.
    constant: u64,
}

const NO_TERMS: u32 = 0;
const UNKNOWN: u32 = u32::MAX;
const TOKEN: u32 = u32::MAX - 1;
const EITHER: u32 = u32::MAX - 2;

impl Value {
    /// Anything, and not the same for each thread or each time.
    pub const UNKNOWN: Self = Self {
        terms: UNKNOWN,
        constant: 0,
    };

    pub fn of(constant: u64) -> Self {
        let terms = NO_TERMS;
        Self { terms, constant }
    }

    /// What an arrival at an mbarrier gives, in a phase of this parity. It can only be copied.
    pub fn token(parity: bool) -> Self {
        Self {
            terms: TOKEN,
            constant: parity.into(),
        }
    }

    /// One number if the warp's latest peek has failed, and another if not. It stays in its lane.
    pub fn either([failed, succeeded]: [u32; 2]) -> Self {
        match failed == succeeded {
            true => Self::of(failed.into()),
            false => Self {
                terms: EITHER,
                constant: u64::from(succeeded) << 32 | u64::from(failed),
            },
        }
    }

    /// The two numbers of [`Value::either`].
    pub fn outcomes(self) -> Option<[u32; 2]> {
        (self.terms == EITHER).then_some([self.constant as u32, (self.constant >> 32) as u32])
    }

    pub fn number(self) -> Option<u64> {
        (self.terms == NO_TERMS).then_some(self.constant)
    }

    pub fn parity_of_token(self) -> Option<u64> {
        (self.terms == TOKEN).then_some(self.constant)
    }

    /// Whether it is a number or a sum.
    pub fn is_known(self) -> bool {
        self.terms < EITHER
    }

    /// How far it is beyond `other`, if they differ only by a number.
    pub fn beyond(self, other: Self) -> Option<i64> {
        let distance = self.constant.wrapping_sub(other.constant);
        (self.is_known() && self.terms == other.terms).then_some(distance as i64)
    }
}

/// Whether this is at least zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question(pub Linear);

/// The terms of all values, each once.
pub struct Sums {
    terms: Vec<Terms>,
    indices: FxHashMap<Terms, u32>,
    symbols: u32,
    /// Whether a quotient is unknown only for want of [`Evaluator::follows_quotients`].
    pub has_dropped_quotients: bool,
}

impl Default for Sums {
    fn default() -> Self {
        Self {
            terms: vec![Terms::new()],
            indices: FxHashMap::from_iter([(Terms::new(), NO_TERMS)]),
            symbols: 0,
            has_dropped_quotients: false,
        }
    }
}

impl Sums {
    pub fn new_symbol(&mut self) -> Symbol {
        self.symbols += 1;
        Symbol(self.symbols)
    }

    /// A sum that is congruent to the value. Its factors and its constant are signed numbers of
    /// the register's width.
    pub fn linear(&self, value: Value, bits: u8) -> Option<Linear> {
        Some(Linear {
            terms: self.terms.get(value.terms as usize)?.clone(),
            constant: signed(value.constant, bits),
        })
    }

    /// The value that is congruent to a sum.
    pub fn value(&mut self, sum: &Linear, bits: u8) -> Value {
        let reduced = sum
            .terms
            .iter()
            .map(|&(symbol, n)| (symbol, signed(n as u64, bits)));
        let terms: Terms = reduced.filter(|term| term.1 != 0).collect();
        let terms = *self.indices.entry(terms).or_insert_with_key(|terms| {
            self.terms.push(terms.clone());
            self.terms.len() as u32 - 1
        });
        let constant = sum.constant as u64 & ones(bits);
        Value { terms, constant }
    }

    /// The same, if [`Sums::linear`] gives back that very sum.
    pub fn exact_value(&mut self, sum: &Linear, bits: u8) -> Option<Value> {
        let value = self.value(sum, bits);
        (self.linear(value, bits).as_ref() == Some(sum)).then_some(value)
    }

    pub fn symbols_of(&self, value: Value) -> impl Iterator<Item = Symbol> {
        self.terms
            .get(value.terms as usize)
            .into_iter()
            .flatten()
            .map(|term| term.0)
    }
}

/// The low bits of `number`, read as signed unless they are a predicate.
fn signed(number: u64, bits: u8) -> i128 {
    match bits {
        1 => (number & 1).into(),
        _ => sign_extend(number, bits).into(),
    }
}

/// Something that is not linear, and gives equal results for equal arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// Of a sum, which does not wrap, by this divisor. It is rounded down.
    Quotient(i128),
    /// On operands of this width.
    Operation(Operation, u8),
    /// By the number of its opcode.
    Opaque(u32),
    /// From global memory. Unless the value `lasts`, the cluster's next write there may change it, or
    /// tell another cluster that it may.
    Load { bits: u8, lasts: bool },
}

/// The symbol that stands for a function's result, so that other threads get the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Memo {
    /// Where it was first needed.
    pub at: Position,
    pub function: Function,
    /// Each with its width.
    pub arguments: Vec<(Value, u8)>,
    /// As a value of 64 bits.
    pub result: Value,
}

/// All that one path has shown of the symbols.
#[derive(Clone, Debug, Default)]
pub struct Knowledge {
    pub facts: Facts,
    /// The latest is last.
    pub memos: Vec<Memo>,
    /// In the trial of a leap, the symbol that counts a loop's periods from 0. Its upper bound is
    /// lowered in place of a question.
    pub periods: Option<Symbol>,
}

impl Knowledge {
    /// Nothing yet. What is later derived from it is charged to `budget`.
    pub fn new(budget: Budget) -> Self {
        let mut known = Self::default();
        known.facts.budget = budget;
        known
    }

    /// The upper bound of [`Knowledge::periods`].
    pub fn last_period(&self) -> Option<i128> {
        self.facts.rough_bounds(&Linear::symbol(self.periods?)).high
    }

    /// Keeps only the periods in which a sum stays in the range that it has in the first, and gives
    /// that. `range_of` gives the range that holds a number. Fails if the first period has several,
    /// or if that leaves fewer periods than `least`.
    fn stay_in_range(
        &mut self,
        sum: &Linear,
        least: i128,
        range_of: impl Fn(i128) -> Option<Interval>,
    ) -> Option<Interval> {
        let step = Some(sum.factor(self.periods?)).filter(|&step| step != 0)?;
        let periods = Linear::symbol(self.periods?);
        let first = self.facts.bounds(&sum.combine(1, &periods, -step)?);
        let range = range_of(first.low.or(first.high)?).filter(|range| range.contains(first))?;
        let (from, limit) = if step > 0 {
            (first.high, range.high)
        } else {
            (first.low, range.low)
        };
        if let Some(limit) = limit {
            let last = limit.checked_sub(from?)?.checked_div(step)?;
            (last >= least - 1).then_some(())?;
            self.facts.insert(&periods, Interval::new(0, last));
        }
        Some(range)
    }

    /// Adds the facts that say what each quotient is, and what follows from the others.
    pub fn complete(&mut self, sums: &Sums) {
        for memo in &self.memos {
            if let Function::Quotient(divisor) = memo.function
                && let [Some(dividend), Some(quotient)] =
                    [memo.arguments[0].0, memo.result].map(|value| sums.linear(value, 64))
                && let Some(rest) = dividend.combine(1, &quotient, -divisor)
            {
                self.facts.insert(&rest, Interval::new(0, divisor - 1));
            }
        }
        self.facts.propagate();
    }
}
