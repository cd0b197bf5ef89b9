//! The types of a matrix's elements, and their conversion many at a time.

use std::cell::RefCell;

use crate::float::{Format, Rounding, exponent_value, round_to_exponent};
use crate::lanes::{low_bits, sign_extend};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    Float(Format),
    Integer {
        bits: u32,
        signed: bool,
    },
    /// A float of 4 or 6 bits in a byte, with its sign in bit 5.
    Padded(Format),
    /// `ue8m0`
    Exponent,
}

impl Scalar {
    /// The room that one takes. A narrower format is at the top of it.
    pub fn bits(self) -> u32 {
        match self {
            Self::Float(format) => format.bits().next_power_of_two(),
            Self::Integer { bits, .. } => bits,
            Self::Padded(_) | Self::Exponent => 8,
        }
    }

    /// The exact value of one.
    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Float(format) => format.value(bits >> (self.bits() - format.bits())),
            Self::Padded(format) => format.value(bits >> (6 - format.bits())),
            Self::Exponent => exponent_value(bits),
            Self::Integer { signed: true, .. } => sign_extend(bits, self.bits()) as f64,
            Self::Integer { .. } => bits as f64,
        }
    }

    /// Rounds one to the nearest. An integer wraps, unless it `saturates`.
    pub fn round(self, x: f64, saturates: bool) -> u64 {
        match self {
            Self::Float(format) => format.round(x, Rounding::NearestEven),
            Self::Padded(format) => format.round(x, Rounding::NearestEven) << (6 - format.bits()),
            Self::Exponent => round_to_exponent(x, false, saturates),
            Self::Integer { .. } if saturates => x as i32 as u64,
            Self::Integer { .. } => x as i64 as u64,
        }
    }

    /// [`Scalar::value`] of each element in `bytes`.
    #[inline(always)]
    pub(super) fn decode(self, bytes: &[u8], values: &mut [f64]) {
        let single = |bits: u32| f64::from(f32::from_bits(bits));
        let (half, word) = (u16::from_le_bytes, u32::from_le_bytes);
        match self {
            Self::Float(Format::F16) => decode_each(bytes, values, |x| widen_half(half(x)).into()),
            Self::Float(Format::BF16) => {
                decode_each(bytes, values, |x| single(u32::from(half(x)) << 16));
            }
            Self::Float(Format::TF32) => {
                decode_each(bytes, values, |x| single(word(x) >> 13 << 13))
            }
            Self::Float(Format::F32) => decode_each(bytes, values, |x| single(word(x))),
            Self::Integer {
                bits: 32,
                signed: true,
            } => decode_each(bytes, values, |x| i32::from_le_bytes(x).into()),
            _ if self.bits() <= 8 => self.look_up(bytes, values),
            _ => {
                for (value, bytes) in values
                    .iter_mut()
                    .zip(bytes.chunks(self.bits() as usize / 8))
                {
                    *value = self.value(bytes.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte)));
                }
            }
        }
    }

    /// Decodes elements of up to a byte by a table of all their values.
    fn look_up(self, bytes: &[u8], values: &mut [f64]) {
        thread_local!(static TABLES: RefCell<Vec<(Scalar, [f64; 256])>> = RefCell::default());
        let bits = self.bits();
        TABLES.with_borrow_mut(|tables| {
            let known = tables.iter().position(|(scalar, _)| *scalar == self);
            let position = known.unwrap_or_else(|| {
                let value = |byte| self.value(byte as u64 & low_bits(bits));
                tables.push((self, std::array::from_fn(value)));
                tables.len() - 1
            });
            let table = &tables[position].1;
            if bits == 8 {
                return decode_each(bytes, values, |[byte]| table[usize::from(byte)]);
            }
            for (values, &byte) in values.chunks_mut(8 / bits as usize).zip(bytes) {
                for (index, value) in (0..).zip(values) {
                    *value = table[usize::from(byte >> (index * bits))];
                }
            }
        });
    }

    /// [`Scalar::round`] of each value, for a type of whole bytes.
    #[inline(always)]
    pub(super) fn encode(self, values: &[f64], saturates: bool, bytes: &mut [u8]) {
        match self {
            Self::Float(Format::F16) => {
                encode_each(values, bytes, |x| round_to_half(x).to_le_bytes())
            }
            Self::Float(Format::F32) => encode_each(values, bytes, |x| {
                let (rounded, nan) = (x as f32, u32::MAX >> 1);
                (if rounded.is_nan() {
                    nan
                } else {
                    rounded.to_bits()
                })
                .to_le_bytes()
            }),
            _ => {
                for (&value, bytes) in values
                    .iter()
                    .zip(bytes.chunks_mut(self.bits() as usize / 8))
                {
                    let rounded = self.round(value, saturates);
                    for (index, byte) in (0..).zip(bytes) {
                        *byte = (rounded >> (8 * index)) as u8;
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn decode_each<const SIZE: usize>(bytes: &[u8], values: &mut [f64], f: impl Fn([u8; SIZE]) -> f64) {
    for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
        *value = f(bytes);
    }
}

#[inline(always)]
fn encode_each<const SIZE: usize>(values: &[f64], bytes: &mut [u8], f: impl Fn(f64) -> [u8; SIZE]) {
    for (&value, bytes) in values.iter().zip(bytes.as_chunks_mut().0) {
        *bytes = f(value);
    }
}

/// It has no branch, so that a loop of it becomes vector code.
#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, i32::from(bits & 0x7FFF));
    let subnormal = (magnitude as f32 / (1 << 24) as f32).to_bits();
    let bias = if magnitude < 0x7C00 {
        127 - 15
    } else {
        255 - 31
    };
    let normal = ((magnitude << 13) + (bias << 23)) as u32;
    f32::from_bits(sign | if magnitude < 0x400 { subnormal } else { normal })
}

/// Likewise. A sum whose last place is worth a half's last place does the rounding.
#[inline(always)]
fn round_to_half(x: f64) -> u16 {
    const LOWEST: i64 = 1023 - 14;
    // Anything from this on is infinite.
    let size = x.abs().min(65536.0);
    let exponent = ((size.to_bits() >> 52) as i64).max(LOWEST);
    let offset = f64::from_bits(((exponent + 52 - 10) as u64) << 52);
    let steps = (size + offset).to_bits().wrapping_sub(offset.to_bits());
    let magnitude = (((exponent - LOWEST) as u64) << 10).wrapping_add(steps);
    let rounded = x.to_bits() >> 48 & 0x8000 | magnitude;
    if x.is_nan() { 0x7FFF } else { rounded as u16 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_at_a_time_is_one_at_a_time() {
        let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
        let floats = {
            use Format as F;
            [F::F16, F::BF16, F::TF32, F::F32, F::F64, F::E4M3, F::E5M2].map(Scalar::Float)
        };
        let integers = [(4, true), (4, false), (8, true), (8, false), (32, true)];
        let integers = integers.map(|(bits, signed)| Scalar::Integer { bits, signed });
        for scalar in floats.into_iter().chain(integers) {
            let bits = scalar.bits() as usize;
            let mut values = vec![0.0; bytes.len() * 8 / bits];
            scalar.decode(&bytes, &mut values);
            for (index, value) in values.into_iter().enumerate() {
                let bit = |n: usize| u64::from(bytes[n / 8] >> (n % 8) & 1);
                let element = (0..bits).fold(0, |all, n| all | bit(index * bits + n) << n);
                let expected = scalar.value(element);
                let are_nan = value.is_nan() && expected.is_nan();
                assert!(
                    are_nan || value.to_bits() == expected.to_bits(),
                    "{scalar:?} {element:#x}"
                );
            }
        }
    }

    #[test]
    fn halves_round_at_and_beside_every_tie() {
        let value = |bits: u64| Format::F16.value(bits);
        let ties = (0..0x7BFF).map(|bits| (value(bits) + value(bits + 1)) / 2.0);
        let others = [
            0.0,
            1e-300,
            1.0,
            65504.0,
            65520.0,
            65536.0,
            1e300,
            f64::INFINITY,
            f64::NAN,
        ];
        for x in ties.chain(others).flat_map(|x| [x, -x]) {
            for x in [x.next_down(), x, x.next_up()] {
                let expected = Format::F16.round(x, Rounding::NearestEven);
                assert_eq!(u64::from(round_to_half(x)), expected, "{x:e}");
            }
        }
    }
}
