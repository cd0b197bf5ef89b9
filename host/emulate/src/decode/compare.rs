//! Comparisons and selections.

use grace_ptx::Type;

use super::instruction::{is_integer, malformed};
use super::{Decoded, Decoder};
use crate::float::{Format, Rounding};
use crate::lanes::{ALL, low_bits, mask_where};
use crate::registers::{Lane, Predicate, Value};

#[derive(Clone, Copy)]
pub enum Connective {
    And,
    Or,
    Xor,
}

pub const CONNECTIVES: [(&str, Connective); 3] = [
    ("and", Connective::And),
    ("or", Connective::Or),
    ("xor", Connective::Xor),
];

impl Connective {
    fn apply(self, a: u32, b: u32) -> u32 {
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

/// A test that fails if either operand is NaN.
#[derive(Clone, Copy)]
enum Test {
    Equal,
    Unequal,
    Less,
    AtMost,
    Ordered,
}

/// A comparison: a test, whether its operands are swapped, and whether its result is negated.
type Comparison = (Test, bool, bool);

const COMPARISONS: [(&str, Comparison); 18] = [
    ("eq", (Test::Equal, false, false)),
    ("ne", (Test::Unequal, false, false)),
    ("lt", (Test::Less, false, false)),
    ("le", (Test::AtMost, false, false)),
    ("gt", (Test::Less, true, false)),
    ("ge", (Test::AtMost, true, false)),
    ("lo", (Test::Less, false, false)),
    ("ls", (Test::AtMost, false, false)),
    ("hi", (Test::Less, true, false)),
    ("hs", (Test::AtMost, true, false)),
    ("equ", (Test::Unequal, false, true)),
    ("neu", (Test::Equal, false, true)),
    ("ltu", (Test::AtMost, true, true)),
    ("leu", (Test::Less, true, true)),
    ("gtu", (Test::AtMost, false, true)),
    ("geu", (Test::Less, false, true)),
    ("num", (Test::Ordered, false, false)),
    ("nan", (Test::Ordered, false, true)),
];

fn is_comparable(ty: Type) -> bool {
    use Type::{Bf16, Bf16x2, F16, F16x2, F32, F64};
    is_integer(ty) || matches!(ty, F16 | F16x2 | Bf16 | Bf16x2 | F32 | F64)
}

fn is_selectable(ty: Type) -> bool {
    (2..=8).contains(&ty.bytes())
}

impl Decoder<'_, '_> {
    pub fn set_predicate(&mut self) -> Decoded {
        let ty = self.ty(is_comparable)?;
        let (first, second) = self.pair()?;
        let first = self.written_predicate(first)?;
        self.compare(ty, [first, second])
    }

    pub fn set(&mut self) -> Decoded {
        let (result, ty) = (self.ty(is_comparable)?, self.ty(is_comparable)?);
        let d = self.destination(result)?;
        let [first, second] = Predicate::SCRATCH;
        let one = Format::of(result).map(|(format, _)| format.round(1.0, Rounding::Zero));
        if matches!(Format::of(ty), Some((_, 2))) {
            self.compare(ty, [first, second])?;
            let one = one.unwrap_or(low_bits(16));
            let [low, high, both] = [one, one << 16, one << 16 | one].map(|n| self.constant(n));
            let (with, without) = (self.scratch(Type::B32)?, self.scratch(Type::B32)?);
            self.choose_between(with, both, high, first);
            self.choose_between(without, low, Value::ZERO, first);
            self.choose_between(d, with, without, second);
        } else {
            self.compare(ty, [first, Predicate::SINK])?;
            let one = self.constant(one.unwrap_or(!0));
            self.choose_between(d, one, Value::ZERO, first);
        }
        Ok(())
    }

    pub fn select(&mut self) -> Decoded {
        let ty = self.ty(is_selectable)?;
        let (d, [a, b]) = self.signature(ty, [ty; 2])?;
        let condition = self.condition()?;
        self.choose_between(d, a, b, condition);
        Ok(())
    }

    pub fn select_by_sign(&mut self) -> Decoded {
        let ty = self.ty(is_selectable)?;
        let by = self.ty(|ty| matches!(ty, Type::S32 | Type::F32))?;
        let (d, [a, b, c]) = self.signature(ty, [ty, ty, by])?;
        let ([holds, _], flushes) = (Predicate::SCRATCH, self.take("ftz"));
        let (c, by) = self.comparable(c, by, 0, flushes)?;
        self.apply((Test::AtMost, true, false), by, holds, [c, Value::ZERO])?;
        self.choose_between(d, a, b, holds);
        Ok(())
    }

    /// Takes a comparison and its sources. The second result is for the upper halves of packed
    /// operands, and otherwise for the opposite of the comparison.
    fn compare(&mut self, ty: Type, results: [Predicate; 2]) -> Decoded {
        let comparison = self.require(&COMPARISONS)?;
        let connective = self.choose(&CONNECTIVES);
        let flushes = self.take("ftz");
        let (a, b) = (self.source(ty)?, self.source(ty)?);
        let count = Format::of(ty).map_or(1, |(_, count)| count);
        let is_plain = connective.is_none() && count == 1 && results[1] == Predicate::SINK;
        let mut outcomes = if is_plain {
            results
        } else {
            Predicate::SCRATCH
        };
        for (index, outcome) in (0..count).zip(outcomes) {
            let (a, _) = self.comparable(a, ty, index, flushes)?;
            let (b, ty) = self.comparable(b, ty, index, flushes)?;
            self.apply(comparison, ty, outcome, [a, b])?;
        }
        if is_plain {
            return Ok(());
        } else if count == 1 {
            outcomes[1] = outcomes[0].negated_if(true);
        }
        let (connective, other) = match connective {
            Some(connective) => (connective, self.condition()?),
            None => (Connective::And, Predicate::TRUE),
        };
        self.logic(
            results,
            [outcomes[0], outcomes[1], other],
            move |[p, q, c]| [connective.apply(p, c), connective.apply(q, c)],
        );
        Ok(())
    }

    /// An element of `a`, as a type that [`Decoder::apply`] knows.
    fn comparable(&mut self, a: Value, ty: Type, index: u32, ftz: bool) -> Decoded<(Value, Type)> {
        match Format::of(ty) {
            None => Ok((self.widened(a, ty)?, ty)),
            Some((Format::F64, _)) => Ok((a, ty)),
            Some((Format::F32, _)) => Ok((self.flushed(a, ftz)?, ty)),
            Some((format, _)) => {
                let single = self.scratch(Type::F32)?;
                let widen = move |[a, ..]: [u64; 4]| {
                    let value = format.value(format.flush_if(ftz, format.element(a, index)));
                    (value as f32).to_bits().into()
                };
                self.each_lane(single, vec![(a, ty)], Box::new(widen));
                Ok((single, Type::F32))
            }
        }
    }

    fn apply(&mut self, how: Comparison, ty: Type, d: Predicate, [a, b]: [Value; 2]) -> Decoded {
        let (test, swaps, negates) = how;
        let (sources, swapped) = if swaps {
            ([b, a], [a, b])
        } else {
            ([a, b], [b, a])
        };
        match (ty, test) {
            (Type::F32, _) => self.compare_floats::<f32>(test, d, sources, negates),
            (Type::F64, _) => self.compare_floats::<f64>(test, d, sources, negates),
            _ if negates => return Err(malformed("compares integers, which are never NaN")),
            (_, Test::Ordered) => return Err(malformed("compares integers, which are never NaN")),
            (_, Test::Less) => self.less(ty, d, sources, false),
            (_, Test::AtMost) => self.less(ty, d, swapped, true),
            (_, Test::Equal | Test::Unequal) => {
                let negates = matches!(test, Test::Unequal);
                match ty.bytes() {
                    8 => self.test(d, sources, negates, |a: u64, b: u64| a == b),
                    _ => self.test(d, sources, negates, |a: u32, b: u32| a == b),
                }
            }
        }
        Ok(())
    }

    fn less(&mut self, ty: Type, d: Predicate, sources: [Value; 2], negates: bool) {
        match (ty.bytes(), ty.is_signed()) {
            (8, true) => self.test(d, sources, negates, |a: i64, b: i64| a < b),
            (8, false) => self.test(d, sources, negates, |a: u64, b: u64| a < b),
            (_, true) => self.test(d, sources, negates, |a: i32, b: i32| a < b),
            (_, false) => self.test(d, sources, negates, |a: u32, b: u32| a < b),
        }
    }

    fn compare_floats<T>(&mut self, test: Test, d: Predicate, sources: [Value; 2], negates: bool)
    where
        T: Lane + PartialOrd,
    {
        match test {
            Test::Equal => self.test(d, sources, negates, |a: T, b: T| a == b),
            Test::Unequal => self.test(d, sources, negates, |a: T, b: T| (a < b) | (b < a)),
            Test::Less => self.test(d, sources, negates, |a: T, b: T| a < b),
            Test::AtMost => self.test(d, sources, negates, |a: T, b: T| a <= b),
            Test::Ordered => self.test(d, sources, negates, |a: T, b: T| (a < b) | (b <= a)),
        }
    }

    /// `d = f(a, b)`, or its opposite.
    pub fn test<T: Lane>(
        &mut self,
        d: Predicate,
        [a, b]: [Value; 2],
        negates: bool,
        f: impl Fn(T, T) -> bool + Send + Sync + 'static,
    ) {
        let flip = if negates { ALL } else { 0 };
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| {
                let (a, b) = (cx.regs.view(a), cx.regs.view(b));
                let holds = mask_where(|lane| f(a.get(lane), b.get(lane)));
                cx.regs.write_predicate(d, lanes, holds ^ flip);
                Ok(())
            },
        );
    }

    pub fn connect(&mut self, d: Predicate, a: Predicate, b: Predicate, connective: Connective) {
        self.step(move |cx, lanes| {
            let holds = connective.apply(cx.regs.test(a), cx.regs.test(b));
            cx.regs.write_predicate(d, lanes, holds);
            Ok(())
        });
    }
}
