//! MRG32k3a, from L'Ecuyer, "Good parameters and implementations for combined multiple recursive
//! random number generators", Operations Research 47(1), 1999.

use std::array;
use std::sync::LazyLock;

use super::power;

pub const M1: u64 = 4_294_967_087;
const M2: u64 = 4_294_944_443;

/// The last three values of a recurrence, the oldest first.
type Values = [u64; 3];

/// A linear map of the values, modulo `M`.
struct Map<const M: u64>([Values; 3]);

const FIRST: Map<M1> = Map([[0, 1, 0], [0, 0, 1], [M1 - 810_728, 1_403_580, 0]]);
const SECOND: Map<M2> = Map([[0, 1, 0], [0, 0, 1], [M2 - 1_370_589, 0, 527_612]]);

impl<const M: u64> Map<M> {
    fn dot(a: Values, b: Values) -> u64 {
        (a[0] * b[0] % M + a[1] * b[1] % M + a[2] * b[2] % M) % M
    }

    fn apply(&self, values: Values) -> Values {
        self.0.map(|row| Self::dot(row, values))
    }

    fn square(&self) -> Self {
        Self(self.0.map(|row| array::from_fn(|j| Self::dot(row, self.0.map(|row| row[j])))))
    }

    fn skip(self, steps: u64, values: Values) -> Values {
        power(self, steps.into(), values, Self::square, Self::apply)
    }

    /// The map of 2^76 steps.
    fn jump(self) -> Self {
        (0..76).fold(self, |map, _| map.square())
    }
}

#[derive(Clone, Copy)]
pub struct Mrg(Values, Values);

impl Mrg {
    /// The usual state, with the seed mixed in so that the sequence is that of `curand_init`.
    pub fn new(seed: u64) -> Self {
        const START: u64 = 12_345;
        let (low, high) = match seed {
            0 => (1, 1),
            _ => ((seed & 0xffff_ffff) ^ 0x5555_5555, (seed >> 32) ^ 0xaaaa_aaaa),
        };
        Self([low, high, low].map(|x| x * START % M1), [high, low, high].map(|x| x * START % M2))
    }

    /// A number from 1 to [`M1`].
    pub fn next(&mut self) -> u32 {
        *self = Self(FIRST.apply(self.0), SECOND.apply(self.1));
        let (a, b) = (self.0[2], self.1[2]);
        (if a > b { a - b } else { a + M1 - b }) as u32
    }

    pub fn skipped(self, steps: u64) -> Self {
        Self(FIRST.skip(steps, self.0), SECOND.skip(steps, self.1))
    }

    pub fn next_subsequence(self) -> Self {
        static JUMPS: LazyLock<(Map<M1>, Map<M2>)> = LazyLock::new(|| (FIRST.jump(), SECOND.jump()));
        Self(JUMPS.0.apply(self.0), JUMPS.1.apply(self.1))
    }
}
