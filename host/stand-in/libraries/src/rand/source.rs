//! Lays out the numbers of a pseudo-random generator in the order that cuRAND documents.
//!
//! A card computes many subsequences at once, and they take turns to give the output its values.

use std::iter::successors;

use rand_mt::Mt;

use super::mrg::Mrg;
use super::philox::Philox;
use super::xorwow::Xorwow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Xorwow,
    Mrg,
    Philox,
    Mt19937,
    Mtgp32,
}

enum Subsequences {
    Xorwow(Vec<Xorwow>),
    Mrg(Vec<Mrg>),
    Philox(Vec<Philox>),
    /// There is only one.
    Twister(Box<Mt>),
}

pub struct Source {
    pub algorithm: Algorithm,
    subsequences: Subsequences,
    /// How many values each subsequence gives in its turn.
    run: usize,
    /// How many all of them give in one round.
    round: usize,
    /// The place in the round.
    place: usize,
}

impl Source {
    /// `is_legacy` stands for `CURAND_ORDERING_PSEUDO_LEGACY`.
    pub fn new(algorithm: Algorithm, seed: u64, offset: u64, is_legacy: bool) -> Self {
        let (count, run) = match algorithm {
            Algorithm::Mrg if !is_legacy => (81_920, 1),
            Algorithm::Xorwow | Algorithm::Mrg => (4096, 1),
            Algorithm::Philox => (65_536, 4),
            Algorithm::Mt19937 | Algorithm::Mtgp32 => (1, 1),
        };
        let round = count * run;
        let rounds = offset / round as u64;
        let subsequences = match algorithm {
            Algorithm::Xorwow => {
                let first = Some(Xorwow::new(seed).skipped(rounds));
                Subsequences::Xorwow(successors(first, |last| Some(last.next_subsequence())).take(count).collect())
            }
            Algorithm::Mrg => {
                let first = Some(Mrg::new(seed).skipped(rounds));
                Subsequences::Mrg(successors(first, |last| Some(last.next_subsequence())).take(count).collect())
            }
            Algorithm::Philox => {
                Subsequences::Philox((0..count as u64).map(|index| Philox::new(seed, index, rounds)).collect())
            }
            // MTGP32 is defined by tables of parameters, so another Mersenne Twister stands in for it.
            Algorithm::Mt19937 | Algorithm::Mtgp32 => {
                let key = [seed as u32, (seed >> 32) as u32, (algorithm == Algorithm::Mtgp32).into()];
                Subsequences::Twister(Box::new(Mt::new_with_key(key)))
            }
        };
        let mut source = Self { algorithm, subsequences, run, round, place: 0 };
        for _ in 0..offset % round as u64 {
            source.word();
            source.end_value();
        }
        source
    }

    /// The next number of the subsequence whose turn it is.
    pub fn word(&mut self) -> u32 {
        let index = self.place / self.run;
        match &mut self.subsequences {
            Subsequences::Xorwow(all) => all[index].next(),
            Subsequences::Mrg(all) => all[index].next(),
            Subsequences::Philox(all) => all[index].next(),
            Subsequences::Twister(only) => only.next_u32(),
        }
    }

    /// Moves on after one value of the output, however many words that took.
    pub fn end_value(&mut self) {
        self.place = if self.place + 1 == self.round { 0 } else { self.place + 1 };
    }

    /// Moves on after a pair of normal values, which are made together.
    pub fn end_pair(&mut self) {
        (0..self.run.min(2)).for_each(|_| self.end_value());
    }
}
