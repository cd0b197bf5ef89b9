//! PTX's integer operations, on values that have symbols.

use super::{Facts, Function, Interval, Knowledge, Linear, Memo, Question, Sums, Value};
use crate::prove::domain::{Operation, Relation, ones};
use crate::prove::pipeline::code::Position;

/// An operand that must be a number is tried with each of its values, if it has no more than these.
const MAX_CHOICES: i128 = 256;
/// A mask with more runs of ones than this is not worked through.
const MAX_RUNS: u32 = 3;
/// A leap is cut short to keep a quotient the same only if that leaves it so many periods. One that
/// changes sooner, such as the row of a tile, seldom decides anything, and becomes a symbol.
const MIN_STEADY_PERIODS: i128 = 1 << 10;

/// Why an operation has no sum for its result.
enum Stop {
    Ask(Question),
    NotLinear,
    /// It is not worked out.
    Unknown,
}

type Outcome<T> = Result<T, Stop>;

fn linear<T>(result: Option<T>) -> Outcome<T> {
    result.ok_or(Stop::NotLinear)
}

/// Computes the operations at one place of the code.
pub struct Evaluator<'a> {
    pub sums: &'a mut Sums,
    pub known: &'a mut Knowledge,
    pub at: Position,
    /// If not, what would take a question or a new symbol is unknown.
    pub is_exact: bool,
    /// If not, so is a quotient that would.
    pub follows_quotients: bool,
}

impl Evaluator<'_> {
    /// The result for operands of these widths.
    pub fn apply(&mut self, operation: Operation, from: &[(Value, u8)]) -> Result<Value, Question> {
        let bits = from[0].1;
        let is_linear = matches!(operation, Operation::Add | Operation::Subtract);
        let mut operands = [Value::of(0); 3];
        for (operand, &(value, bits)) in operands.iter_mut().zip(from) {
            *operand = if is_linear {
                value
            } else {
                self.settle(value, bits)
            };
        }
        let outcome = self.compute(operation, bits, operands, from);
        let result_bits = operation.result_bits(bits);
        match outcome {
            Ok(value) => Ok(value),
            Err(Stop::Ask(question)) if self.is_exact => Err(question),
            Err(Stop::Ask(_) | Stop::Unknown) => Ok(Value::UNKNOWN),
            Err(Stop::NotLinear) => {
                let function = Function::Operation(operation, bits);
                Ok(self.result_of(function, from, result_bits, Interval::of_width(result_bits)))
            }
        }
    }

    /// The value as a number, if the facts leave it only one.
    pub fn settle(&self, value: Value, bits: u8) -> Value {
        if value.number().is_some() {
            return value;
        }
        let sum = self.sums.linear(value, bits);
        let point = sum.and_then(|sum| self.known.facts.bounds(&sum).point());
        point.map_or(value, |number| Value::of(number as u64 & ones(bits)))
    }

    /// The number that a value is, after questions if it can be one of a few.
    pub fn number(&self, value: Value, bits: u8) -> Result<Option<u64>, Question> {
        if let Some(number) = self.settle(value, bits).number() {
            return Ok(Some(number));
        }
        let question = || {
            let (_, unit) = self.sums.linear(value, bits)?.normalised()?;
            let (low, high) = self.known.facts.bounds(&unit).ends()?;
            (self.is_exact && high.checked_sub(low)? < MAX_CHOICES).then_some(())?;
            unit.plus(-low - 1).map(Question)
        };
        question().map_or(Ok(None), Err)
    }

    /// A new symbol with these bounds.
    pub fn fresh(&mut self, bits: u8, bounds: Interval) -> Value {
        let symbol = Linear::symbol(self.sums.new_symbol());
        self.known.facts.insert(&symbol, bounds);
        self.sums.value(&symbol, bits)
    }

    /// What stands for a function's result, which lies within `bounds`.
    pub fn result_of(
        &mut self,
        function: Function,
        arguments: &[(Value, u8)],
        bits: u8,
        bounds: Interval,
    ) -> Value {
        if !arguments.iter().all(|argument| argument.0.is_known()) {
            return Value::UNKNOWN;
        }
        // Two values that differ can be equal only if the facts make both a number.
        let are_equal = |&(a, ours): &(Value, u8), &(b, theirs): &(Value, u8)| {
            let is_same_number = || {
                let number = self.settle(b, ours).number();
                number.is_some() && number == self.settle(a, ours).number()
            };
            ours == theirs && (a == b || is_same_number())
        };
        let known = self.known.memos.iter().rfind(|memo| {
            memo.function == function
                && memo.arguments.len() == arguments.len()
                && memo
                    .arguments
                    .iter()
                    .zip(arguments)
                    .all(|(a, b)| are_equal(a, b))
        });
        let result = match known {
            Some(memo) => memo.result,
            None if !self.is_exact => return Value::UNKNOWN,
            None => {
                let result = self.fresh(64, bounds);
                self.known.remember(Memo {
                    at: self.at,
                    function,
                    arguments: arguments.to_vec(),
                    result,
                });
                result
            }
        };
        let sum = self.sums.linear(result, 64);
        sum.map_or(Value::UNKNOWN, |sum| self.sums.value(&sum, bits))
    }

    fn compute(
        &mut self,
        operation: Operation,
        bits: u8,
        operands @ [a, b, c]: [Value; 3],
        from: &[(Value, u8)],
    ) -> Outcome<Value> {
        if let [Some(a), Some(b), Some(c)] = operands.map(Value::number) {
            return linear(operation.exact(bits, [a, b, c]).map(Value::of));
        }
        let has = |number: u64| [a, b].contains(&Value::of(number));
        match operation {
            Operation::Select if a == b => return Ok(a),
            Operation::Select if !c.is_known() => return Ok(Value::UNKNOWN),
            Operation::Select => return Ok(if self.is_zero(c, 1)? { b } else { a }),
            Operation::And | Operation::Multiply if has(0) => return Ok(Value::of(0)),
            Operation::Or if has(ones(bits)) => return Ok(Value::of(ones(bits))),
            _ if !a.is_known() || !b.is_known() => return Ok(Value::UNKNOWN),
            Operation::Add if let Some(number) = b.number() => {
                let constant = a.constant.wrapping_add(number) & ones(bits);
                return Ok(Value { constant, ..a });
            }
            _ => {}
        }
        if bits == 1 {
            let [a, b] = [self.is_zero(a, 1)?, self.is_zero(b, 1)?].map(|zero| u64::from(!zero));
            return linear(operation.exact(bits, [a, b, 0]).map(Value::of));
        }
        let (x, y) = (
            self.sum(a, bits)?,
            self.sum(b, from.get(1).map_or(bits, |b| b.1))?,
        );
        // For the operations whose operands can be exchanged: the one with symbols, and the number.
        let mixed = (b.number().map(|n| (&x, n))).or(a.number().map(|n| (&y, n)));
        let power = |distance: Option<u64>| linear(distance.map(|n| 1_i128 << n.min(bits.into())));
        let sum = match operation {
            Operation::Copy | Operation::Assume(_) | Operation::GlobalAddress => x,
            Operation::Add => linear(x.combine(1, &y, 1))?,
            Operation::Subtract => linear(x.minus(&y))?,
            Operation::Multiply => {
                linear(mixed.and_then(|(x, n)| x.times(super::signed(n, bits))))?
            }
            Operation::ShiftLeft => linear(x.times(power(b.number())?))?,
            Operation::ShiftRight { signed } => {
                let divisor = power(b.number())?;
                let x = self.integer(x, bits, signed)?;
                self.quotient(&x, divisor)?
            }
            Operation::MultiplyHigh { signed } => {
                let (x, n) = linear(mixed)?;
                let n = if signed {
                    super::signed(n, bits)
                } else {
                    n.into()
                };
                let product = linear(self.integer(x.clone(), bits, signed)?.times(n))?;
                self.quotient(&product, 1 << bits)?
            }
            Operation::Divide { signed } | Operation::Remainder { signed } => {
                let n = if signed {
                    y.constant
                } else {
                    b.constant.into()
                };
                linear(b.number().filter(|_| n > 0))?;
                let x = self.integer(x, bits, signed)?;
                // A negative quotient is rounded up.
                let bias = if self.decide(x.clone())? { 0 } else { n - 1 };
                let quotient = self.quotient(&linear(x.clone().plus(bias))?, n)?;
                match operation {
                    Operation::Divide { .. } => quotient,
                    _ => linear(x.combine(1, &quotient, -n))?,
                }
            }
            Operation::Min { signed } | Operation::Max { signed } => {
                let (x, y) = (
                    self.integer(x, bits, signed)?,
                    self.integer(y, bits, signed)?,
                );
                let [above, below] = [x.minus(&y), y.minus(&x)].map(linear);
                let is_less =
                    self.known.facts.bounds(&below?).low >= Some(0) || !self.decide(above?)?;
                if is_less == matches!(operation, Operation::Min { .. }) {
                    x
                } else {
                    y
                }
            }
            Operation::And | Operation::Or | Operation::Xor => {
                let (x, mask) = linear(mixed)?;
                let common = self.masked(x, mask, bits)?;
                let total = linear(x.clone().plus(mask.into()))?;
                match operation {
                    Operation::And => common,
                    Operation::Or => linear(total.minus(&common))?,
                    _ => linear(total.combine(1, &common, -2))?,
                }
            }
            Operation::Resize { bits: 1, .. } => self.masked(&x, 1, bits)?,
            Operation::Resize { bits: to, .. } if to <= bits => x,
            Operation::Resize { signed, .. } => self.integer(x, bits, signed)?,
            Operation::Compare(relation) => {
                Linear::number(self.compare(relation, x, y, bits)?.into())
            }
            Operation::CountOnes
            | Operation::LeadingZeros
            | Operation::ReverseBits
            | Operation::ConvertAddress { .. }
            | Operation::Select => return Err(Stop::NotLinear),
        };
        Ok(self.sums.value(&sum, operation.result_bits(bits)))
    }

    fn sum(&self, value: Value, bits: u8) -> Outcome<Linear> {
        linear(self.sums.linear(value, bits))
    }

    /// Whether a sum is at least zero.
    fn decide(&mut self, sum: Linear) -> Outcome<bool> {
        let facts = &self.known.facts;
        let answer = |Interval { low, high }| {
            (low >= Some(0))
                .then_some(true)
                .or(high.filter(|&high| high < 0).map(|_| false))
        };
        let known = answer(facts.rough_bounds(&sum)).or_else(|| answer(facts.bounds(&sum)));
        let side = |number: i128| {
            let (low, high) = if number >= 0 {
                (Some(0), None)
            } else {
                (None, Some(-1))
            };
            Some(Interval { low, high })
        };
        let known = known.or_else(|| answer(self.known.stay_in_range(&sum, 1, side)?));
        known.ok_or(Stop::Ask(Question(sum)))
    }

    fn is_zero(&mut self, value: Value, bits: u8) -> Outcome<bool> {
        let sum = self.sum(value, bits)?;
        self.compare(Relation::EQUAL, sum, Linear::default(), bits)
    }

    fn compare(&mut self, relation: Relation, x: Linear, y: Linear, bits: u8) -> Outcome<bool> {
        let difference = if relation.less == relation.greater {
            let wrapped = self.sums.value(&linear(x.minus(&y))?, bits);
            self.integer(self.sum(wrapped, bits)?, bits, bits > 1)?
        } else {
            let x = self.integer(x, bits, relation.signed)?;
            linear(x.minus(&self.integer(y, bits, relation.signed)?))?
        };
        if relation.less != relation.equal && !self.decide(difference.clone())? {
            return Ok(relation.less);
        }
        let is_greater =
            relation.greater != relation.equal && self.decide(linear(difference.plus(-1))?)?;
        Ok(if is_greater {
            relation.greater
        } else {
            relation.equal
        })
    }

    /// The integer that a register holds, given a sum that is congruent to it.
    fn integer(&mut self, sum: Linear, bits: u8, signed: bool) -> Outcome<Linear> {
        let modulus = 1_i128 << bits;
        let raised = linear(sum.clone().plus(if signed { modulus / 2 } else { 0 }))?;
        let wraps = self.quotient(&raised, modulus)?;
        linear(sum.combine(1, &wraps, -modulus))
    }

    /// The bits of a sum that are in `mask`.
    fn masked(&mut self, sum: &Linear, mask: u64, bits: u8) -> Outcome<Linear> {
        // Each run of ones is the difference of two remainders.
        let mut edges = u128::from(mask) ^ u128::from(mask) << 1;
        linear((edges.count_ones() <= 2 * MAX_RUNS).then_some(()))?;
        let (mut total, mut sign) = (Linear::default(), -1);
        while edges != 0 {
            let edge = edges.trailing_zeros();
            let rest = match edge == u32::from(bits) {
                // The result is wanted only modulo the width.
                true => sum.clone(),
                false => linear(sum.combine(1, &self.quotient(sum, 1 << edge)?, -1 << edge))?,
            };
            total = linear(total.combine(1, &rest, sign))?;
            (edges, sign) = (edges & (edges - 1), -sign);
        }
        Ok(total)
    }

    /// `sum / divisor`, rounded down.
    fn quotient(&mut self, sum: &Linear, divisor: i128) -> Outcome<Linear> {
        let facts = &self.known.facts;
        let ends = |bounds: Interval| {
            bounds
                .ends()
                .map(|(a, b)| [a, b].map(|n| n.div_euclid(divisor)))
        };
        for bounds in [Facts::rough_bounds, Facts::bounds] {
            if let Some([low, _]) = ends(bounds(facts, sum)).filter(|[low, high]| low == high) {
                return Ok(Linear::number(low));
            }
        }
        // Whole multiples of the divisor come out as they are, and leave the smallest factors.
        let nearest = |&(symbol, n): &(_, i128)| {
            let rounds_up = n.rem_euclid(divisor) > divisor / 2;
            (symbol, n.div_euclid(divisor) + i128::from(rounds_up))
        };
        let whole = Linear {
            terms: sum
                .terms
                .iter()
                .map(nearest)
                .filter(|term| term.1 != 0)
                .collect(),
            constant: sum.constant.div_euclid(divisor),
        };
        let rest = linear(sum.combine(1, &whole, -divisor))?;
        let between_multiples = |number: i128| {
            let low = number.checked_sub(number.rem_euclid(divisor))?;
            Some(Interval::new(low, low.checked_add(divisor - 1)?))
        };
        let range = self
            .known
            .stay_in_range(&rest, MIN_STEADY_PERIODS, between_multiples);
        let span = ends(range.unwrap_or_else(|| self.known.facts.bounds(&rest)));
        let part = match span {
            Some([low, high]) if low == high => Linear::number(low),
            _ if !self.follows_quotients => {
                self.sums.has_dropped_quotients = true;
                return Err(Stop::Unknown);
            }
            Some([low, high]) if high.saturating_sub(low) <= 1 => {
                let beyond = linear(high.checked_mul(-divisor).and_then(|n| rest.plus(n)))?;
                Linear::number(if self.decide(beyond)? { high } else { low })
            }
            _ => {
                let argument = [(linear(self.sums.exact_value(&rest, 64))?, 64)];
                let bounds = span
                    .map(|[low, high]| Interval::new(low, high))
                    .unwrap_or_default();
                let part = self.result_of(Function::Quotient(divisor), &argument, 64, bounds);
                let part = self.sum(part, 64)?;
                let remainder = linear(rest.combine(1, &part, -divisor))?;
                self.known
                    .facts
                    .assume(&remainder, Interval::new(0, divisor - 1));
                part
            }
        };
        linear(whole.combine(1, &part, 1))
    }
}

impl Knowledge {
    /// More than these would only make each search slow, in a loop that no question interrupts.
    const MAX_MEMOS: usize = 256;

    fn remember(&mut self, memo: Memo) {
        if self.memos.len() == Self::MAX_MEMOS {
            self.memos.remove(0);
        }
        self.memos.push(memo);
    }
}
