//! Keeps the proofs for a kernel that is launched again and again.
//!
//! A proof is reused only for a launch that agrees on every input that the analysis read. It reads
//! only those that decide shared addresses, barriers and trip counts, so the others may vary freely.
//! An input that it does read, and that keeps changing, is in the end taken as unknown.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inputs::{Assumptions, Given, Input, Inputs};
use crate::{Plan, SurveyedKernel};

/// How many values of one input get proofs of their own.
const VALUES_PER_INPUT: usize = 16;
/// After this many proofs no number is used, since several inputs have too many combinations.
const PROOFS_WITH_NUMBERS: usize = 64;

/// The proofs for one kernel, with one shape of block and one size of shared memory.
#[derive(Default)]
pub struct Proofs(Vec<(Assumptions, Arc<Plan>)>);

impl Proofs {
    /// A plan that holds for this launch, if there is one. `params` are as [`crate::plan`] takes
    /// them.
    pub fn find(&self, grid: [u32; 3], params: &[Option<&[u8]>]) -> Option<Arc<Plan>> {
        let given = Given { grid, params };
        let holds = |assumptions: &Assumptions| {
            (assumptions.iter()).all(|(&input, &value)| given.value(input) == Some(value))
        };
        let (_, plan) = self.0.iter().find(|(assumptions, _)| holds(assumptions))?;
        Some(plan.clone())
    }

    /// Analyses a launch, and keeps the proof. The plan gives no reasons, and is the very same
    /// [`Arc`] as an earlier one that decides the same.
    pub fn prove(&mut self, kernel: &SurveyedKernel<'_>, params: &[Option<&[u8]>]) -> Arc<Plan> {
        let grid = kernel.shape.grid;
        let is_withheld = |input| self.keeps_changing(input);
        let inputs = Inputs::new(Given { grid, params }, &is_withheld);
        let mut plan = super::plan_for(kernel, &inputs);
        let assumptions = inputs.into_assumptions();
        for decision in &mut plan.decisions {
            decision.reason = String::new();
        }
        let known = self.0.iter().find(|(_, known)| **known == plan);
        let plan = known.map_or_else(|| Arc::new(plan), |(_, known)| known.clone());
        self.0.push((assumptions, plan.clone()));
        plan
    }

    fn keeps_changing(&self, input: Input) -> bool {
        let values = self.0.iter().filter_map(|(assumed, _)| assumed.get(&input));
        self.0.len() >= PROOFS_WITH_NUMBERS
            || values.collect::<BTreeSet<_>>().len() >= VALUES_PER_INPUT
    }
}
