//! Floating-point formats narrower than `f64`, and rounding into them.
//!
//! Arithmetic in these formats is done in `f64`. Where that is not exact it is rounded to odd,
//! which leaves enough to round a second time, in any direction, with no error from the first.

use grace_ptx::Type;

use crate::lanes::low_bits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Rounds to a whole number.
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Self::NearestEven => x.round_ties_even(),
            Self::NearestAway => x.round(),
            Self::Zero => x.trunc(),
            Self::Down => x.floor(),
            Self::Up => x.ceil(),
        }
    }

    /// Whether a magnitude of `kept` and a fraction of `rest / (2 * half)` rounds up.
    fn rounds_away(self, negative: bool, kept: u64, rest: u64, half: u64) -> bool {
        match self {
            Self::NearestEven => rest + kept % 2 > half,
            Self::NearestAway => rest >= half,
            Self::Zero => false,
            Self::Down => rest != 0 && negative,
            Self::Up => rest != 0 && !negative,
        }
    }
}

/// A binary format with a sign, subnormals and NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Format {
    pub const F64: Self = Self::new(11, 52);
    pub const F32: Self = Self::new(8, 23);
    pub const TF32: Self = Self::new(8, 10);
    pub const BF16: Self = Self::new(8, 7);
    pub const F16: Self = Self::new(5, 10);
    pub const E5M2: Self = Self::new(5, 2);
    /// It has no infinity, and only the highest magnitude is NaN.
    pub const E4M3: Self = Self::new(4, 3);

    /// These three have neither infinity nor NaN. A NaN becomes their largest value.
    pub const E3M2: Self = Self::new(3, 2);
    pub const E2M3: Self = Self::new(2, 3);
    pub const E2M1: Self = Self::new(2, 1);

    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
        }
    }

    /// The format of a type's elements, and how many it has.
    pub fn of(ty: Type) -> Option<(Self, u32)> {
        Some(match ty {
            Type::F64 => (Self::F64, 1),
            Type::F32 => (Self::F32, 1),
            Type::F32x2 => (Self::F32, 2),
            Type::Tf32 => (Self::TF32, 1),
            Type::F16 => (Self::F16, 1),
            Type::F16x2 => (Self::F16, 2),
            Type::Bf16 => (Self::BF16, 1),
            Type::Bf16x2 => (Self::BF16, 2),
            Type::E5m2x2 => (Self::E5M2, 2),
            Type::E4m3x2 => (Self::E4M3, 2),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that a GPU produces.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    fn largest(self) -> u64 {
        match self {
            Self::E4M3 => self.nan() - 1,
            Self::E3M2 | Self::E2M3 | Self::E2M1 => self.nan(),
            _ => (low_bits(self.exponent_bits) << self.fraction_bits) - 1,
        }
    }

    fn lowest_exponent(self) -> i64 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// The element at `index` of a packed value.
    pub fn element(self, packed: u64, index: u32) -> u64 {
        packed >> (index * self.bits()) & low_bits(self.bits())
    }

    /// Turns a subnormal into a zero of the same sign.
    pub fn flush(self, bits: u64) -> u64 {
        let is_tiny = (bits & self.nan()) >> self.fraction_bits == 0;
        if is_tiny { bits & self.sign() } else { bits }
    }

    #[inline]
    pub fn flush_if(self, flushes: bool, bits: u64) -> u64 {
        if flushes { self.flush(bits) } else { bits }
    }

    /// The exact value.
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & self.nan();
        let size = if magnitude <= self.largest() {
            let steps = (magnitude >> self.fraction_bits).saturating_sub(1);
            let significand = magnitude - (steps << self.fraction_bits);
            let exponent = self.lowest_exponent() + steps as i64 - i64::from(self.fraction_bits);
            significand as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
        } else if magnitude == self.largest() + 1 && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { size } else { -size }
    }

    pub fn round(self, x: f64, mode: Rounding) -> u64 {
        if self == Self::F64 {
            return x.to_bits();
        } else if x.is_nan() {
            return self.nan();
        }
        let negative = x.is_sign_negative();
        let field = x.abs().to_bits() >> 52;
        let significand = x.to_bits() & low_bits(52) | u64::from(field != 0) << 52;
        let steps = field.max(1) as i64 - 1023 - self.lowest_exponent();
        let dropped = (i64::from(52 - self.fraction_bits) - steps.min(0)).min(60) as u32;
        let (kept, rest) = (significand >> dropped, significand & low_bits(dropped));
        let away = mode.rounds_away(negative, kept, rest, 1 << (dropped - 1));
        let magnitude = ((steps.max(0) as u64) << self.fraction_bits) + kept + u64::from(away);
        let may_overflow = x.is_infinite() || mode.rounds_away(negative, 0, 3, 2);
        let sign = if negative { self.sign() } else { 0 };
        sign | magnitude
            .min(self.largest() + u64::from(may_overflow))
            .min(self.nan())
    }

    /// The largest finite value.
    pub fn limit(self) -> f64 {
        self.value(self.largest())
    }
}

/// `a + b`, rounded to odd. `mode` decides only the sign of an exact zero.
pub fn sum_to_odd(a: f64, b: f64, mode: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && mode == Rounding::Down {
        return -(-a - b);
    }
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    match sum.is_finite() && sum.to_bits().is_multiple_of(2) {
        true if error > 0.0 => sum.next_up(),
        true if error < 0.0 => sum.next_down(),
        _ => sum,
    }
}

/// An integer of up to 64 bits, rounded for `format` as `mode` says, or else to odd.
pub fn from_integer(n: i128, format: Format, mode: Rounding) -> f64 {
    let magnitude = n.unsigned_abs() as u64;
    let dropped = 11_u32.saturating_sub(magnitude.leading_zeros());
    let (kept, rest) = (magnitude >> dropped, magnitude & low_bits(dropped));
    let kept = match format {
        _ if rest == 0 => kept,
        Format::F64 => kept + u64::from(mode.rounds_away(n < 0, kept, rest, 1 << (dropped - 1))),
        _ => kept | 1,
    };
    let size = kept as f64 * f64::from(1 << dropped);
    if n < 0 { -size } else { size }
}

/// The square root of an `f64`, rounded as `mode` says.
pub fn sqrt(x: f64, mode: Rounding) -> f64 {
    // A tiny operand is scaled by an even power of two, or its residual would underflow.
    let scale = if x < 1e-200 { 2_f64.powi(200) } else { 1.0 };
    let x = x * scale * scale;
    let root = x.sqrt();
    let excess = root.mul_add(root, -x);
    let root = match mode {
        Rounding::Up if excess < 0.0 => root.next_up(),
        Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down(),
        _ => root,
    };
    root / scale
}

/// Clamps to [0, 1]; NaN becomes 0.
pub fn saturate(x: f64) -> f64 {
    if x > 0.0 { x.min(1.0) } else { 0.0 }
}

/// The lesser operand, or the one that is not NaN. -0 is less than +0.
pub fn minimum(a: f64, b: f64) -> f64 {
    let is_less = a < b || (a == b && a.is_sign_negative());
    if is_less || b.is_nan() { a } else { b }
}

pub fn maximum(a: f64, b: f64) -> f64 {
    -minimum(-a, -b)
}

/// The value of a `ue8m0`, which is a power of two or NaN.
pub fn exponent_value(bits: u64) -> f64 {
    match bits & 0xFF {
        0xFF => f64::NAN,
        field => f64::from_bits((field + 1023 - 127) << 52),
    }
}

/// The size of `x` as a `ue8m0`, rounded `up` or towards zero. Too much is NaN, unless it `is_finite`.
pub fn round_to_exponent(x: f64, up: bool, is_finite: bool) -> u64 {
    let carry = if up { low_bits(52) } else { 0 };
    let field = ((x.abs().to_bits() + carry) >> 52).saturating_sub(1023 - 127);
    field.min(0xFF - u64::from(is_finite && !x.is_nan()))
}

/// How the least or the greatest of several `f32`s is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extreme {
    pub greatest: bool,
    pub of_sizes: bool,
    /// Whether one NaN makes the result NaN, and is not passed over.
    pub keeps_nan: bool,
}

impl Extreme {
    /// That of two, as bits. It has no branch, so that a loop of it becomes vector code.
    #[inline(always)]
    pub fn of(self, a: u32, b: u32) -> u32 {
        let (kept, flip) = (
            u32::MAX >> u32::from(self.of_sizes),
            u32::from(self.greatest) << 31,
        );
        let [x, y] = [a, b].map(|n| f32::from_bits(n & kept ^ flip));
        let is_first = (x < y) | ((x == y) & x.is_sign_negative()) | y.is_nan();
        let is_nan = (x.is_nan() & y.is_nan()) | (self.keeps_nan & (x.is_nan() | y.is_nan()));
        let picked = if is_first { a } else { b };
        if is_nan { u32::MAX >> 1 } else { picked & kept }
    }
}
