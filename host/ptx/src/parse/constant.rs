//! Literals and constant expressions.

use super::Result;
use super::tokens::{Kind, Tokens};
use crate::{Immediate, WARP_SIZE};

/// Binary operators, loosest first, as in C.
const PRECEDENCE: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

/// A constant while it is folded. PTX tells signed from unsigned only here.
#[derive(Clone, Copy)]
struct Value {
    number: Immediate,
    unsigned: bool,
}

impl Value {
    fn new(number: Immediate, unsigned: bool) -> Self {
        Self { number, unsigned }
    }

    fn signed(n: impl Into<i64>) -> Self {
        Self::new(Immediate::Int(n.into()), false)
    }

    fn float(x: f64) -> Self {
        Self::new(Immediate::F64(x.to_bits()), false)
    }
}

impl Tokens<'_> {
    pub fn constant(&mut self) -> Result<Immediate> {
        Ok(self.conditional()?.number)
    }

    pub fn integer(&mut self) -> Result<i64> {
        match self.constant()? {
            Immediate::Int(n) => Ok(n),
            _ => Err(self.reject("expected an integer, found a floating-point number".into())),
        }
    }

    /// One integer literal, with no operators.
    pub fn literal<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T> {
        let text = self.expect_kind(Kind::Integer, what)?.text;
        let value = integer_literal(text).and_then(|n| T::try_from(n).ok());
        value.ok_or_else(|| self.reject(format!("`{text}` is out of range for {what}")))
    }

    /// An optional `+ constant` or `- constant` after a name.
    pub fn displacement(&mut self) -> Result<i64> {
        if matches!(self.peek().text, "+" | "-") {
            self.integer()
        } else {
            Ok(0)
        }
    }

    fn conditional(&mut self) -> Result<Value> {
        self.descend()?;
        let mut value = self.binary(0)?;
        if self.eat("?") {
            let when_true = self.conditional()?;
            self.expect(":")?;
            let when_false = self.conditional()?;
            value = if value.number == Immediate::Int(0) {
                when_false
            } else {
                when_true
            };
        }
        self.ascend();
        Ok(value)
    }

    fn binary(&mut self, loosest: usize) -> Result<Value> {
        let mut left = self.unary()?;
        loop {
            let operator = self.peek().text;
            if matches!(operator, "," | ";" | "]") {
                return Ok(left);
            }
            match PRECEDENCE.iter().position(|all| all.contains(&operator)) {
                Some(level) if level >= loosest => {
                    self.take();
                    let right = self.binary(level + 1)?;
                    left = apply(operator, left, right).ok_or_else(|| {
                        self.reject(format!("`{operator}` cannot be applied to these constants"))
                    })?;
                }
                _ => return Ok(left),
            }
        }
    }

    fn unary(&mut self) -> Result<Value> {
        let operator = self.peek().text;
        let cast = self.peek_second().text;
        let is_cast = operator == "(" && matches!(cast, ".s64" | ".u64");
        if !is_cast && !matches!(operator, "+" | "-" | "!" | "~") {
            return self.primary();
        }
        self.take();
        if is_cast {
            self.take();
            self.expect(")")?;
        }
        self.descend()?;
        let mut value = self.unary()?;
        self.ascend();
        match (operator, &mut value.number) {
            ("+", _) => {}
            ("-", Immediate::Int(n)) => *n = n.wrapping_neg(),
            ("-", Immediate::F32(bits)) => *bits ^= 1 << 31,
            ("-", Immediate::F64(bits)) => *bits ^= 1 << 63,
            ("!", Immediate::Int(n)) => value = Value::signed(*n == 0),
            ("~", Immediate::Int(n)) => (*n, value.unsigned) = (!*n, true),
            ("(", Immediate::Int(_)) => value.unsigned = cast == ".u64",
            _ => return Err(self.reject(format!("`{operator}` needs an integer"))),
        }
        Ok(value)
    }

    fn primary(&mut self) -> Result<Value> {
        let token = self.peek();
        if self.eat("(") {
            let value = self.conditional()?;
            return self.expect(")").map(|()| value);
        }
        let value =
            match token.kind {
                Kind::Integer => integer_literal(token.text).map(|n| Value {
                    number: Immediate::Int(n as i64),
                    unsigned: token.text.ends_with('U') || i64::try_from(n).is_err(),
                }),
                Kind::FloatBits => u64::from_str_radix(&token.text[2..], 16).ok().map(|bits| {
                    match token.text[1..].starts_with(['f', 'F']) {
                        true => Value::new(Immediate::F32(bits as u32), false),
                        false => Value::new(Immediate::F64(bits), false),
                    }
                }),
                Kind::Decimal => token.text.parse().ok().map(Value::float),
                _ if token.text == "WARP_SZ" => Some(Value::signed(WARP_SIZE)),
                _ => return Err(self.expected("an operand")),
            };
        self.take();
        value.ok_or_else(|| self.reject(format!("`{}` is not a 64-bit number", token.text)))
    }
}

pub(super) fn integer_literal(text: &str) -> Option<u64> {
    let text = text.trim_end_matches('U');
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

fn apply(operator: &str, left: Value, right: Value) -> Option<Value> {
    match (left.number, right.number) {
        (Immediate::Int(a), Immediate::Int(b)) => {
            let is_shift = matches!(operator, "<<" | ">>");
            let unsigned = left.unsigned || (right.unsigned && !is_shift) || operator == "%";
            let [a, b] = [a, b].map(|n| match unsigned {
                true => i128::from(n as u64),
                false => i128::from(n),
            });
            let n = match operator {
                "+" => a + b,
                "-" => a - b,
                "*" => a.wrapping_mul(b),
                "/" => a.checked_div(b)?,
                "%" => a.checked_rem(b)?,
                "&" => a & b,
                "|" => a | b,
                "^" => a ^ b,
                "<<" => a << (b & 63),
                ">>" => a >> (b & 63),
                "&&" => return Some(Value::signed(a != 0 && b != 0)),
                "||" => return Some(Value::signed(a != 0 || b != 0)),
                _ => return compare(operator, a, b),
            };
            Some(Value::new(Immediate::Int(n as i64), unsigned))
        }
        (Immediate::F64(a), Immediate::F64(b)) => {
            let (a, b) = (f64::from_bits(a), f64::from_bits(b));
            match operator {
                "+" => Some(Value::float(a + b)),
                "-" => Some(Value::float(a - b)),
                "*" => Some(Value::float(a * b)),
                "/" => Some(Value::float(a / b)),
                _ => compare(operator, a, b),
            }
        }
        _ => None,
    }
}

fn compare<T: PartialOrd>(operator: &str, a: T, b: T) -> Option<Value> {
    Some(Value::signed(match operator {
        "==" => a == b,
        "!=" => a != b,
        "<" => a < b,
        ">" => a > b,
        "<=" => a <= b,
        ">=" => a >= b,
        _ => return None,
    }))
}
