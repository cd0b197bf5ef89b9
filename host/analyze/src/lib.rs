//! Finds the shared-memory accesses of a kernel and proves which need no check.

mod kernel;
mod plan;
mod prove;
mod survey;

pub use kernel::{Form, Site, SiteId, SurveyedKernel, Unmodelled};
pub use plan::{Decision, Plan, Treatment};
pub use prove::{
    Asked, Given, Input, Inputs, Look, Proofs, Query, Value, pipeline, plan, plan_for,
};
pub use survey::{
    Consumed, Generic, Method, Moment, Sync, TracedInstruction, TracedInstructions, sync,
};
