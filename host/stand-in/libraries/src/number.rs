//! The types of elements, and the one type in which all of them are computed.

use std::ffi::c_int;
use std::iter::Sum;
use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

use crate::constants::*;
use crate::error::{Error, Result};

/// A real or complex value. A result is rounded only when it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Number {
    pub re: f64,
    pub im: f64,
}

impl Number {
    pub const ZERO: Self = Self::real(0.0);

    pub const fn real(re: f64) -> Self {
        Self { re, im: 0.0 }
    }

    pub fn conjugate(self) -> Self {
        Self { re: self.re, im: -self.im }
    }

    /// What BLAS takes for the size of an element.
    pub fn magnitude(self) -> f64 {
        self.re.abs() + self.im.abs()
    }
}

impl Add for Number {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Number {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Number {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        // An infinite real number must not get a NaN for its imaginary part.
        if self.im == 0.0 && other.im == 0.0 {
            return Self::real(self.re * other.re);
        }
        Self {
            re: self.re * other.re - self.im * other.im,
            im: self.re * other.im + self.im * other.re,
        }
    }
}

impl Div for Number {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        if self.im == 0.0 && other.im == 0.0 {
            return Self::real(self.re / other.re);
        }
        // The square of the length could overflow, so each factor is divided by the length.
        let inverse = Self::real(other.re.hypot(other.im).recip());
        (self * inverse) * (other.conjugate() * inverse)
    }
}

impl Sum for Number {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

/// The type of an element in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    E4M3,
    E5M2,
    F16,
    BF16,
    F32,
    F64,
    C32,
    C64,
    I8,
    I32,
    I64,
    U8,
    U32,
    U64,
}

impl Kind {
    /// From a `cudaDataType`.
    pub fn of(code: c_int) -> Result<Self> {
        Ok(match code {
            CUDA_R_8F_E4M3 => Self::E4M3,
            CUDA_R_8F_E5M2 => Self::E5M2,
            CUDA_R_16F => Self::F16,
            CUDA_R_16BF => Self::BF16,
            CUDA_R_32F => Self::F32,
            CUDA_R_64F => Self::F64,
            CUDA_C_32F => Self::C32,
            CUDA_C_64F => Self::C64,
            CUDA_R_8I => Self::I8,
            CUDA_R_32I => Self::I32,
            CUDA_R_64I => Self::I64,
            CUDA_R_32U => Self::U32,
            CUDA_R_64U => Self::U64,
            _ => return Err(Error::NotCovered(format!("the data type {code}"))),
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::E4M3 | Self::E5M2 | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::C32 | Self::I64 | Self::U64 => 8,
            Self::C64 => 16,
        }
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    /// The element that `bytes` starts with.
    pub fn decode(self, bytes: &[u8]) -> Number {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            *bytes.first_chunk().expect("there is a whole element")
        }
        let complex = |part: Self| Number {
            re: part.decode(bytes).re,
            im: part.decode(&bytes[part.bytes()..]).re,
        };
        Number::real(match self {
            Self::E4M3 => e4m3(bytes[0]),
            Self::E5M2 => e5m2(bytes[0]),
            Self::F16 => f16::from_le_bytes(first(bytes)).into(),
            Self::BF16 => bf16::from_le_bytes(first(bytes)).to_f32().into(),
            Self::F32 => f32::from_le_bytes(first(bytes)).into(),
            Self::F64 => f64::from_le_bytes(first(bytes)),
            Self::C32 => return complex(Self::F32),
            Self::C64 => return complex(Self::F64),
            Self::I8 => bytes[0].cast_signed().into(),
            Self::I32 => i32::from_le_bytes(first(bytes)).into(),
            Self::I64 => i64::from_le_bytes(first(bytes)) as f64,
            Self::U8 => bytes[0].into(),
            Self::U32 => u32::from_le_bytes(first(bytes)).into(),
            Self::U64 => u64::from_le_bytes(first(bytes)) as f64,
        })
    }

    /// Appends the nearest element. Types of 8 bits saturate, and `I32` wraps as its sums do.
    pub fn encode(self, Number { re, im }: Number, bytes: &mut Vec<u8>) {
        let mut put = |element: &[u8]| bytes.extend_from_slice(element);
        match self {
            Self::E4M3 => put(&[nearest_fp8(re, e4m3, 0x7e)]),
            Self::E5M2 => put(&[nearest_fp8(re, e5m2, 0x7b)]),
            Self::F16 => put(&f16::from_f32(re as f32).to_le_bytes()),
            Self::BF16 => put(&bf16::from_f32(re as f32).to_le_bytes()),
            Self::F32 => put(&(re as f32).to_le_bytes()),
            Self::F64 => put(&re.to_le_bytes()),
            Self::C32 => put([re as f32, im as f32].map(f32::to_le_bytes).as_flattened()),
            Self::C64 => put([re, im].map(f64::to_le_bytes).as_flattened()),
            Self::I8 => put(&(re.round_ties_even() as i8).to_le_bytes()),
            Self::I32 => put(&(re.round_ties_even() as i64 as i32).to_le_bytes()),
            Self::I64 => put(&(re as i64).to_le_bytes()),
            Self::U8 => put(&[re as u8]),
            Self::U32 => put(&(re as u32).to_le_bytes()),
            Self::U64 => put(&(re as u64).to_le_bytes()),
        }
    }
}

fn e5m2(bits: u8) -> f64 {
    f16::from_bits(u16::from(bits) << 8).into()
}

fn e4m3(bits: u8) -> f64 {
    // In the low bits of an `f16`'s exponent, the bias is too large by 8.
    let (sign, rest) = (u16::from(bits & 0x80), u16::from(bits & 0x7f));
    match rest {
        0x7f => f64::NAN,
        _ => f64::from(f16::from_bits(sign << 8 | rest << 7)) * 256.0,
    }
}

/// The code of the `value` that is nearest to `x`, or the even one of two. Codes rise with their
/// values, up to `largest`.
fn nearest_fp8(x: f64, value: fn(u8) -> f64, largest: u8) -> u8 {
    const NAN: u8 = 0x7f;
    if x.is_nan() {
        return NAN;
    }
    let is_near_enough = |&code: &u8| {
        let middle = value(code).midpoint(value(code + 1));
        x.abs() < middle || (x.abs() == middle && code % 2 == 0)
    };
    (0..largest).find(is_near_enough).unwrap_or(largest) | u8::from(x.is_sign_negative()) << 7
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(kind: Kind, x: f64) -> f64 {
        let mut bytes = Vec::new();
        kind.encode(Number::real(x), &mut bytes);
        kind.decode(&bytes).re
    }

    #[test]
    fn narrow_types_round_to_even_and_saturate() {
        let e4m3 = [17.0, 19.0, -1e9, 0.002].map(|x| rounded(Kind::E4M3, x));
        assert_eq!(e4m3, [16.0, 20.0, -448.0, 1.0 / 512.0]);
        assert_eq!([9.0, 1e9].map(|x| rounded(Kind::E5M2, x)), [8.0, 57344.0]);
        assert_eq!([2.5, -300.0].map(|x| rounded(Kind::I8, x)), [2.0, -128.0]);
        assert!(rounded(Kind::E4M3, f64::NAN).is_nan());
    }
}
