//! XORWOW, from Marsaglia, "Xorshift RNGs", Journal of Statistical Software 8(14), 2003.

use std::array;
use std::sync::LazyLock;

use super::power;

type Words = [u32; 5];
/// A linear map of the words, as what each of their bits becomes.
type Map = [Words; 160];

/// What the counter gains at each step.
const WEYL: u32 = 362_437;

#[derive(Clone, Copy)]
pub struct Xorwow {
    words: Words,
    counter: u32,
}

fn step([x, y, z, w, v]: Words) -> Words {
    let t = x ^ (x >> 2);
    [y, z, w, v, v ^ (v << 4) ^ t ^ (t << 1)]
}

fn apply(map: &Map, words: Words) -> Words {
    let mut sum = [0; 5];
    for (bit, image) in map.iter().enumerate() {
        let mask = (words[bit / 32] >> (bit % 32) & 1).wrapping_neg();
        for index in 0..5 {
            sum[index] ^= image[index] & mask;
        }
    }
    sum
}

fn square(map: &Map) -> Map {
    map.map(|image| apply(map, image))
}

fn one_step() -> Map {
    array::from_fn(|bit| step(array::from_fn(|word| u32::from(word == bit / 32) << (bit % 32))))
}

impl Xorwow {
    /// The paper's state, with the seed mixed in so that the sequence is that of `curand_init`.
    pub fn new(seed: u64) -> Self {
        let low = (seed as u32 ^ 0xaad2_6b49).wrapping_mul(1_099_087_573);
        let high = ((seed >> 32) as u32 ^ 0xf7dc_efdd).wrapping_mul(2_591_861_531);
        Self {
            words: [
                low.wrapping_add(123_456_789),
                low ^ 362_436_069,
                high.wrapping_add(521_288_629),
                high ^ 88_675_123,
                low.wrapping_add(5_783_321),
            ],
            counter: low.wrapping_add(high).wrapping_add(6_615_241),
        }
    }

    pub fn next(&mut self) -> u32 {
        (self.words, self.counter) = (step(self.words), self.counter.wrapping_add(WEYL));
        self.words[4].wrapping_add(self.counter)
    }

    pub fn skipped(self, steps: u64) -> Self {
        Self {
            words: power(one_step(), steps.into(), self.words, square, apply),
            counter: self.counter.wrapping_add(WEYL.wrapping_mul(steps as u32)),
        }
    }

    /// 2^67 steps on, which leaves the counter as it is.
    pub fn next_subsequence(self) -> Self {
        static JUMP: LazyLock<Map> = LazyLock::new(|| (0..67).fold(one_step(), |map, _| square(&map)));
        Self { words: apply(&JUMP, self.words), ..self }
    }
}
