//! Keeps the proofs for a kernel that is launched again and again.
//!
//! A proof is reused only for a launch that agrees on every input that the analysis read. It reads
//! only those that decide shared addresses, barriers and trip counts, so the others may vary freely.
//! An input that it does read, and that keeps changing, is in the end taken as unknown.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inputs::{Assumptions, Given, Input, Inputs, Look};

/// How many values of one input get proofs of their own.
const VALUES_PER_INPUT: usize = 16;
/// After this many proofs no number is used, since several inputs have too many combinations.
const PROOFS_WITH_NUMBERS: usize = 64;
/// After this many proofs that rest on memory, it is not looked at for another.
const PROOFS_WITH_LOOKS: usize = 8;

/// The proofs for one kernel, with one shape of block and one size of shared memory. Each gives a `T`.
pub struct Proofs<T>(Vec<(Assumptions, Arc<T>)>);

impl<T> Default for Proofs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: PartialEq> Proofs<T> {
    /// A result that holds for this launch, if there is one.
    pub fn find(&self, given: Given<'_>) -> Option<Arc<T>> {
        // Many proofs ask the same, and an answer may have to be read from a device.
        let mut values = Assumptions::new();
        let mut holds = |assumptions: &Assumptions| {
            (assumptions.iter()).all(|(&input, value)| {
                value == values.entry(input).or_insert_with(|| given.value(input))
            })
        };
        let (_, found) = self.0.iter().find(|(assumptions, _)| holds(assumptions))?;
        Some(found.clone())
    }

    /// Analyses a launch, and keeps the result. That is the very same [`Arc`] as an earlier one
    /// that is equal.
    pub fn prove(&mut self, given: Given<'_>, analyse: impl FnOnce(&Inputs<'_>) -> T) -> Arc<T> {
        let is_withheld = |input| self.keeps_changing(input);
        let inputs = Inputs::new(given, &is_withheld);
        let result = analyse(&inputs);
        let assumptions = inputs.into_assumptions();
        let known = self.0.iter().find(|(_, known)| **known == result);
        let result = known.map_or_else(|| Arc::new(result), |(_, known)| known.clone());
        self.0.push((assumptions, result.clone()));
        result
    }

    fn keeps_changing(&self, input: Input) -> bool {
        if let Input::Memory(_) = input {
            let has_looked = |(assumed, _): &&(Assumptions, _)| {
                matches!(assumed.get(&Input::Memory(Look::IsSettled)), Some(Some(_)))
            };
            return self.0.len() >= PROOFS_WITH_NUMBERS
                || self.0.iter().filter(has_looked).count() >= PROOFS_WITH_LOOKS;
        }
        let values = self.0.iter().filter_map(|(assumed, _)| assumed.get(&input));
        self.0.len() >= PROOFS_WITH_NUMBERS
            || values.collect::<BTreeSet<_>>().len() >= VALUES_PER_INPUT
    }
}
