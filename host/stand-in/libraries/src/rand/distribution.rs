//! Turns random words into values.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use super::mrg::M1;
use super::source::{Algorithm, Source};
use crate::number::{Kind, Number};

const TWO_TO_32: f64 = (1_u64 << 32) as f64;
const TWO_TO_53: f64 = (1_u64 << 53) as f64;

#[derive(Clone)]
pub enum Distribution {
    Bits,
    /// Above 0, and up to 1.
    Uniform,
    Normal(Normal),
    Poisson(Poisson),
}

#[derive(Clone, Copy)]
pub struct Normal {
    pub mean: f64,
    pub deviation: f64,
    /// Whether it is the logarithm of the values that is normal.
    pub is_log: bool,
}

impl Normal {
    fn of_standard(self, z: f64) -> f64 {
        let value = self.mean + self.deviation * z;
        if self.is_log { value.exp() } else { value }
    }
}

/// Poisson's distribution, as a table.
#[derive(Clone)]
pub struct Poisson {
    /// Values below this are too rare to be drawn.
    least: usize,
    /// For each value from there on, the weight of it and all below it.
    sums: Vec<f64>,
}

impl Poisson {
    pub fn new(mean: f64) -> Self {
        let reach = 10.0 * mean.sqrt() + 20.0;
        let (least, most) = ((mean - reach) as usize, (mean + reach) as usize);
        let (mut weight, mut sum) = (1.0, 0.0);
        let sums = (least..=most).map(|value| {
            sum += weight;
            weight *= mean / (value + 1) as f64;
            sum
        });
        Self {
            least,
            sums: sums.collect(),
        }
    }

    fn quantile(&self, fraction: f64) -> f64 {
        let wanted = fraction * self.sums[self.sums.len() - 1];
        (self.least + self.sums.partition_point(|&sum| sum < wanted)) as f64
    }
}

/// The middle of the word's share of the unit interval.
fn middle(word: u32) -> f64 {
    (f64::from(word) + 0.5) / TWO_TO_32
}

/// Likewise, computed in single precision as a card does.
fn single(word: u32) -> f64 {
    ((word as f32 + 0.5) / TWO_TO_32 as f32).into()
}

/// Likewise for 53 bits.
fn double(bits: u64) -> f64 {
    (bits as f64 + 0.5) / TWO_TO_53
}

/// MRG32k3a's numbers are scaled by its modulus. The others' fill a `double` two at a time.
fn uniform(source: &mut Source, kind: Kind) -> f64 {
    let word = source.word();
    match (source.algorithm, kind) {
        (Algorithm::Mrg, Kind::F32) => (f64::from(word) * (M1 as f64).recip()) as f32 as f64,
        (Algorithm::Mrg, _) => f64::from(word) * (M1 as f64).recip(),
        (_, Kind::F32) => single(word),
        _ => double(u64::from(word) ^ u64::from(source.word()) << 21),
    }
}

fn bits(source: &mut Source) -> u32 {
    /// Stretches MRG32k3a's numbers over 32 bits.
    const STRETCH: f64 = 1.000_000_048_662;
    match source.algorithm {
        Algorithm::Mrg => (f64::from(source.word()) * STRETCH) as u32,
        _ => source.word(),
    }
}

/// The standard normal value below which this fraction lies.
fn normal_quantile(fraction: f64) -> f64 {
    unsafe extern "C" {
        safe fn erfc(x: f64) -> f64;
    }
    if fraction > 0.5 {
        return -normal_quantile((1.0 - fraction).max(0.5 / TWO_TO_53));
    }
    // Formula 26.2.22 of Abramowitz and Stegun is within 0.003, and Halley's method does the rest.
    let t = (-2.0 * fraction.ln()).sqrt();
    let guess = (2.30753 + 0.27061 * t) / (1.0 + t * (0.99229 + 0.04481 * t)) - t;
    (0..3).fold(guess, |z, _| {
        let excess = 0.5 * erfc(-z * FRAC_1_SQRT_2) - fraction;
        let step = excess * TAU.sqrt() * (0.5 * z * z).exp();
        z - step / (1.0 + 0.5 * z * step)
    })
}

impl Distribution {
    /// Appends `count` pseudo-random elements.
    pub fn draw(&self, source: &mut Source, kind: Kind, count: usize, bytes: &mut Vec<u8>) {
        let mut put = |value| kind.encode(Number::real(value), bytes);
        let mut left = count;
        while left > 0 {
            match self {
                Self::Bits => put(bits(source).into()),
                Self::Uniform => put(uniform(source, kind)),
                Self::Poisson(table) => put(table.quantile(middle(bits(source)))),
                // Box and Muller's transform.
                Self::Normal(normal) => {
                    let radius = (-2.0 * uniform(source, kind).ln()).sqrt();
                    let (sine, cosine) = (TAU * uniform(source, kind)).sin_cos();
                    for part in [sine, cosine].into_iter().take(left) {
                        put(normal.of_standard(radius * part));
                    }
                    source.end_pair();
                    left = left.saturating_sub(2);
                    continue;
                }
            }
            source.end_value();
            left -= 1;
        }
    }

    /// Appends the element for a coordinate of a quasi-random point, which is a fraction of 2^64.
    /// Unless the generator `is_wide`, only the upper half counts.
    pub fn map(&self, coordinate: u64, is_wide: bool, kind: Kind, bytes: &mut Vec<u8>) {
        let word = (coordinate >> 32) as u32;
        let fraction = match is_wide && kind == Kind::F64 {
            true => double(coordinate >> 11),
            false => middle(word),
        };
        let value = match self {
            Self::Bits if is_wide => return bytes.extend(coordinate.to_le_bytes()),
            Self::Bits => word.into(),
            Self::Uniform if kind == Kind::F32 => single(word),
            Self::Uniform if is_wide => fraction,
            Self::Uniform => (f64::from(word) + 1.0) / TWO_TO_32,
            Self::Normal(normal) => normal.of_standard(normal_quantile(fraction)),
            Self::Poisson(table) => table.quantile(fraction),
        };
        kind.encode(Number::real(value), bytes);
    }
}
