//! The operations that PTX's integer instructions are translated into, and their exact results.

use std::cmp::Ordering;

use super::{ones, sign_extend};

/// A comparison, as the set of outcomes that satisfy it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation {
    pub less: bool,
    pub equal: bool,
    pub greater: bool,
    pub signed: bool,
}

impl Relation {
    /// `==`
    pub const EQUAL: Self = Self {
        less: false,
        equal: true,
        greater: false,
        signed: false,
    };

    /// `<`, unsigned.
    pub const BELOW: Self = Self {
        less: true,
        equal: false,
        ..Self::EQUAL
    };

    /// Reads a comparison of `setp`.
    pub fn from_name(name: &str, signed: bool) -> Option<Self> {
        let (less, equal, greater) = match name {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" | "lo" => (true, false, false),
            "le" | "ls" => (true, true, false),
            "gt" | "hi" => (false, false, true),
            "ge" | "hs" => (false, true, true),
            _ => return None,
        };
        Some(Self {
            less,
            equal,
            greater,
            signed: signed && !matches!(name, "lo" | "ls" | "hi" | "hs"),
        })
    }

    /// The relation that holds when this one does not.
    pub fn negated(self) -> Self {
        Self {
            less: !self.less,
            equal: !self.equal,
            greater: !self.greater,
            ..self
        }
    }

    /// The same relation with its operands exchanged.
    pub fn flipped(self) -> Self {
        Self {
            less: self.greater,
            greater: self.less,
            ..self
        }
    }
}

/// A function of up to three values. The width is that of the first, unless it is stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Copy,
    Add,
    Subtract,
    Multiply,
    MultiplyHigh {
        signed: bool,
    },
    Divide {
        signed: bool,
    },
    Remainder {
        signed: bool,
    },
    Min {
        signed: bool,
    },
    Max {
        signed: bool,
    },
    And,
    Or,
    Xor,
    /// A shift by the width or more moves every bit out, as in PTX.
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    CountOnes,
    LeadingZeros,
    ReverseBits,
    /// Truncates or extends.
    Resize {
        bits: u8,
        signed: bool,
    },
    /// `cvta`, to a generic address or from one, for the shared or else the local space.
    ConvertAddress {
        shared: bool,
        to_generic: bool,
    },
    /// `cvta` for the global space, which leaves a buffer's address as it is.
    GlobalAddress,
    /// Gives a predicate.
    Compare(Relation),
    /// The first value, where it is known to stand in this relation to the second.
    Assume(Relation),
    /// The first value if the third is true, else the second.
    Select,
}

impl Operation {
    /// The width of the result, given that of the first operand.
    pub fn result_bits(self, operand_bits: u8) -> u8 {
        match self {
            Self::Resize { bits, .. } => bits,
            Self::Compare(_) => 1,
            _ => operand_bits,
        }
    }

    /// How many operands it has.
    pub fn operands(self) -> usize {
        match self {
            Self::Copy
            | Self::CountOnes
            | Self::LeadingZeros
            | Self::ReverseBits
            | Self::Resize { .. }
            | Self::ConvertAddress { .. }
            | Self::GlobalAddress => 1,
            Self::Select => 3,
            _ => 2,
        }
    }

    /// The result for numbers of `bits` bits, unless PTX leaves it to the machine.
    #[inline(always)]
    pub fn exact(self, bits: u8, [a, b, c]: [u64; 3]) -> Option<u64> {
        let read = |value: u64, signed: bool| match signed {
            true => i128::from(sign_extend(value, bits)),
            false => i128::from(value),
        };
        let result = match self {
            Self::Copy | Self::Assume(_) => a,
            Self::Add => a.wrapping_add(b),
            Self::Subtract => a.wrapping_sub(b),
            Self::Multiply => a.wrapping_mul(b),
            Self::MultiplyHigh { signed } => {
                (read(a, signed).wrapping_mul(read(b, signed)) >> bits) as u64
            }
            Self::Divide { signed: false } => a.checked_div(b)?,
            Self::Remainder { signed: false } => a.checked_rem(b)?,
            Self::Divide { .. } | Self::Remainder { .. }
                if a == 1 << (bits - 1) && b == ones(bits) =>
            {
                return None;
            }
            Self::Divide { .. } => sign_extend(a, bits).checked_div(sign_extend(b, bits))? as u64,
            Self::Remainder { .. } => {
                sign_extend(a, bits).checked_rem(sign_extend(b, bits))? as u64
            }
            Self::Min { signed } => read(a, signed).min(read(b, signed)) as u64,
            Self::Max { signed } => read(a, signed).max(read(b, signed)) as u64,
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(b.min(64) as u32),
            Self::ShiftRight { signed } => (read(a, signed) >> b.min(64)) as u64,
            Self::CountOnes => a.count_ones().into(),
            Self::LeadingZeros => u64::from(a.leading_zeros()) - u64::from(64 - bits),
            Self::ReverseBits => a.reverse_bits() >> (64 - bits),
            Self::Resize { signed, .. } => read(a, signed) as u64,
            Self::ConvertAddress { .. } | Self::GlobalAddress => return None,
            Self::Compare(relation) => {
                match read(a, relation.signed).cmp(&read(b, relation.signed)) {
                    Ordering::Less => relation.less.into(),
                    Ordering::Equal => relation.equal.into(),
                    Ordering::Greater => relation.greater.into(),
                }
            }
            Self::Select if c != 0 => a,
            Self::Select => b,
        };
        Some(result & ones(self.result_bits(bits)))
    }
}
