//! Which bits of a result are undefined, given those of its sources.
//!
//! Logic, shifts, fields, permutations, selects, sums and integer comparisons are exact, so a mask
//! or a select that discards a value leaves nothing of it. A product with zero does not discard.

use super::marks::{Handling, Mark};
use crate::lanes::{low_bits, sign_extend};

/// The most sources that a formula other than [`Formula::Mix`] has.
pub const MAX_INPUTS: usize = 4;

// Truth tables for [`Formula::Logic`].
pub const AND: u8 = 0xC0;
pub const OR: u8 = 0xFC;
pub const XOR: u8 = 0x3C;
pub const NOT: u8 = 0x0F;

/// One lane's value of a source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bits {
    pub value: u64,
    pub undefined: u64,
}

impl Bits {
    /// The least and the greatest unsigned number of `width` bits that it may be.
    fn bounds(self, width: u32) -> (u64, u64) {
        let all = low_bits(width);
        let least = self.value & !self.undefined & all;
        (least, least | self.undefined & all)
    }

    /// The bits that may be set, or may be clear.
    fn may_be(self, is_set: bool) -> u64 {
        self.undefined | if is_set { self.value } else { !self.value }
    }
}

/// How a result is made. The sources are the instruction's, in its order.
#[derive(Clone, Copy, Debug)]
pub enum Formula {
    /// Every bit depends on all of every source.
    Mix,
    /// The result has `count` elements, each of which depends on the same element of each source.
    Elementwise {
        count: u32,
        source_width: u32,
    },
    /// Each source is converted to one element of `width` bits, the first to the highest.
    ConvertEach {
        width: u32,
    },
    /// Every bit depends on these bits of each source.
    MixField {
        start: u32,
        width: u32,
    },
    /// These bits of the source, extended as their sign says.
    Field {
        start: u32,
        width: u32,
        is_signed: bool,
    },
    /// The sources side by side, the first the lowest.
    Pack {
        width: u32,
    },
    /// A truth table of three sources, as `lop3` takes it.
    Logic(u8),
    ShiftLeft,
    ShiftRight {
        is_signed: bool,
    },
    /// `shf`
    Funnel {
        is_left: bool,
        clamps: bool,
    },
    /// `bfe`
    Extract {
        is_signed: bool,
    },
    /// `bfi`
    Insert,
    /// `prmt`, with the selectors of its mode if it has one.
    Permute(Option<[u16; 4]>),
    Reverse,
    /// `clz` or an unsigned `bfind`, on `width` bits.
    HighestBit {
        width: u32,
    },
    /// `selp`
    Select,
    /// `slct`, by an integer or by a float that is not flushed.
    SelectBySign {
        is_float: bool,
    },
    Add,
    Subtract,
    /// The low bits of a product of integers of `width` bits, plus a third source.
    MultiplyAdd {
        width: u32,
        is_signed: bool,
    },
    /// Whether integers of `width` bits are equal, or whether they are not.
    Equal {
        width: u32,
    },
    /// Whether one is less than the other, or whether it is not.
    Less {
        width: u32,
        is_signed: bool,
        or_equal: bool,
    },
    /// Any comparison of two sources, and then a third that settles it if that is `absorbing`.
    CompareThen {
        absorbing: bool,
    },
}

impl Formula {
    /// The mark of a result of `width` bits.
    pub fn apply(self, values: [u64; MAX_INPUTS], marks: [Mark; MAX_INPUTS], width: u32) -> Mark {
        let undefined_among = |chosen: u32| {
            let sources = std::array::from_fn(|index| Bits {
                value: values[index],
                undefined: marks[index].bits * u64::from(chosen >> index & 1),
            });
            self.undefined(sources, width) & low_bits(width)
        };
        let bits = undefined_among(u32::MAX);
        let marked = || (0..MAX_INPUTS).filter(|&index| marks[index].bits != 0);
        let cause = |index: usize| marks[index].cause.handled(self.handling(index));
        // A source that is discarded is not to blame.
        let is_alone = bits == 0 || marked().count() == 1;
        let blamed = marked().filter(|&index| is_alone || undefined_among(1 << index) != 0);
        let gravest = blamed.map(cause).min_by_key(|cause| cause.mildness());
        Mark {
            bits,
            cause: (gravest.or_else(|| marked().next().map(cause))).unwrap_or_default(),
        }
    }

    /// What it does to the source with this index.
    fn handling(self, index: usize) -> Handling {
        match (self, index) {
            (Self::Field { start: 0, .. } | Self::Logic(AND | OR) | Self::Pack { .. }, _)
            | (Self::Select | Self::SelectBySign { .. } | Self::Permute(_), 0 | 1)
            | (Self::Insert, 1) => Handling::Kept,
            (Self::Field { .. }, _)
            | (
                Self::ShiftLeft | Self::ShiftRight { .. } | Self::Extract { .. } | Self::Insert,
                0,
            )
            | (Self::Funnel { .. }, 0 | 1) => Handling::Moved,
            _ => Handling::Computed,
        }
    }

    /// The undefined bits of a result of `width` bits. Higher bits are arbitrary.
    pub fn undefined(self, sources: [Bits; MAX_INPUTS], width: u32) -> u64 {
        let [a, b, c, d] = sources;
        let any = a.undefined | b.undefined | c.undefined | d.undefined;
        let all_if = |holds: bool| if holds { u64::MAX } else { 0 };
        let extended = |bits: u64, width: u32, is_signed: bool| match is_signed {
            true => sign_extend(bits, width) as u64,
            false => bits & low_bits(width),
        };
        // The bits of `source` that `kept` has are a number which says where bits go.
        let number = |source: Bits, kept: u64| {
            (source.undefined & kept == 0).then_some((source.value & kept) as u32)
        };
        let (word, byte) = (low_bits(32), low_bits(8));
        match self {
            Self::Mix => all_if(any != 0),
            Self::Elementwise {
                count,
                source_width,
            } => (0..count).fold(0, |bits, index| {
                let (from, to) = (source_width / count, width / count);
                let element = all_if(any >> (index * from) & low_bits(from) != 0);
                bits | (element & low_bits(to)) << (index * to)
            }),
            Self::ConvertEach { width } => {
                let [high, low] = [a, b].map(|x| all_if(x.undefined != 0) & low_bits(width));
                (c.undefined << width | high) << width | low
            }
            Self::MixField { start, width } => all_if(any >> start & low_bits(width) != 0),
            Self::Field {
                start,
                width,
                is_signed,
            } => extended(a.undefined >> start, width, is_signed),
            Self::Pack { width } => (sources.iter().rev()).fold(0, |bits: u64, source| {
                bits.unbounded_shl(width) | source.undefined
            }),
            Self::Logic(table) => {
                let mut may_be = [0; 2];
                for row in 0..8 {
                    may_be[usize::from(table >> row & 1)] |=
                        a.may_be(row & 4 != 0) & b.may_be(row & 2 != 0) & c.may_be(row & 1 != 0);
                }
                may_be[0] & may_be[1]
            }
            Self::ShiftLeft => number(b, word).map_or(!0, |n| a.undefined.unbounded_shl(n)),
            Self::ShiftRight { is_signed } => number(b, word).map_or(!0, |n| match is_signed {
                true => (sign_extend(a.undefined, width) >> n.min(63)) as u64,
                false => a.undefined.unbounded_shr(n),
            }),
            Self::Funnel { is_left, clamps } => {
                let Some(amount) = number(c, if clamps { word } else { 31 }) else {
                    return !0;
                };
                let amount = amount.min(32);
                (b.undefined << 32 | a.undefined) >> if is_left { 32 - amount } else { amount }
            }
            Self::Extract { is_signed } => match number(b, byte).zip(number(c, byte)) {
                None => !0,
                Some((_, 0)) => 0,
                Some((start, len)) if is_signed => {
                    let field = sign_extend(a.undefined, width) >> start.min(63);
                    extended(field as u64, len.min(64), true)
                }
                Some((start, len)) => a.undefined.unbounded_shr(start) & low_bits(len),
            },
            Self::Insert => (number(c, byte).zip(number(d, byte))).map_or(!0, |(start, len)| {
                let field = low_bits(len).unbounded_shl(start);
                a.undefined.unbounded_shl(start) & field | b.undefined & !field
            }),
            Self::Permute(mode) => {
                let selectors = match mode {
                    Some(mode) => number(c, 3).map(|index| mode[index as usize].into()),
                    None => number(c, low_bits(16)),
                };
                selectors.map_or(!0, |all| permute(b.undefined << 32 | a.undefined, all))
            }
            Self::Reverse => a.undefined.reverse_bits() >> (64 - width),
            Self::HighestBit { width } => {
                let (least, greatest) = a.bounds(width);
                all_if(least.leading_zeros() != greatest.leading_zeros())
            }
            Self::Select => select(a, b, number(c, 1).map(|holds| holds != 0)),
            Self::SelectBySign { is_float } => {
                let holds = number(c, word).map(|bits| match is_float {
                    true => f32::from_bits(bits) >= 0.0,
                    false => bits as i32 >= 0,
                });
                select(a, b, holds)
            }
            Self::Add => sum(a, b),
            Self::Subtract => {
                let ((a_min, a_max), (b_min, b_max)) = (a.bounds(64), b.bounds(64));
                any | a_min.wrapping_sub(b_max) ^ a_max.wrapping_sub(b_min)
            }
            Self::MultiplyAdd { width, is_signed } => {
                let [a, b] = [a, b].map(|factor| Bits {
                    value: extended(factor.value, width, is_signed),
                    undefined: extended(factor.undefined, width, is_signed),
                });
                let product = Bits {
                    value: a.value.wrapping_mul(b.value),
                    undefined: scaled(a.undefined, b) | scaled(b.undefined, a),
                };
                sum(product, c)
            }
            Self::Equal { width } => {
                all_if(any != 0 && (a.value ^ b.value) & !any & low_bits(width) == 0)
            }
            Self::Less {
                width,
                is_signed,
                or_equal,
            } => {
                let [(a_min, a_max), (b_min, b_max)] = [a, b].map(|x| {
                    let value = x.value ^ u64::from(is_signed) << (width - 1);
                    Bits { value, ..x }.bounds(width)
                });
                let holds = |x: u64, y: u64| x < y || or_equal && x == y;
                all_if(holds(a_min, b_max) != holds(a_max, b_min))
            }
            Self::CompareThen { absorbing } => {
                all_if(any != 0 && number(c, 1) != Some(absorbing.into()))
            }
        }
    }
}

/// A carry is undefined if the least and the greatest sum differ in it.
fn sum(a: Bits, b: Bits) -> u64 {
    let ((a_min, a_max), (b_min, b_max)) = (a.bounds(64), b.bounds(64));
    a.undefined | b.undefined | a_min.wrapping_add(b_min) ^ a_max.wrapping_add(b_max)
}

/// The bits of a product that the `undefined` bits of one factor reach.
fn scaled(undefined: u64, by: Bits) -> u64 {
    let upwards = |bits: u64| bits | bits.wrapping_neg();
    match by.value {
        _ if undefined == 0 => 0,
        _ if by.undefined != 0 => upwards(undefined),
        0 => u64::MAX,
        factor if factor.is_power_of_two() => undefined << factor.trailing_zeros(),
        factor => upwards(undefined << factor.trailing_zeros()),
    }
}

/// `holds` is `None` if the condition is undefined.
fn select(a: Bits, b: Bits, holds: Option<bool>) -> u64 {
    match holds {
        Some(true) => a.undefined,
        Some(false) => b.undefined,
        None => a.undefined | b.undefined | a.value ^ b.value,
    }
}

/// The four of eight `bytes` that `selectors` name, or their signs.
fn permute(bytes: u64, selectors: u32) -> u64 {
    (0..4).fold(0, |word, index| {
        let selector = selectors >> (4 * index);
        let byte = bytes >> (selector % 8 * 8) & 0xFF;
        let chosen = match selector & 8 {
            0 => byte,
            _ => (byte >> 7) * 0xFF,
        };
        word | chosen << (8 * index)
    })
}
