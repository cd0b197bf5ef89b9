//! Finds the shared-memory accesses of a kernel and proves which need no check.

mod kernel;
mod plan;
mod prove;
mod survey;

pub use kernel::{Event, Form, Kernel, Site, SiteId, Unmodelled};
pub use plan::{Decision, Plan, Treatment};
pub use prove::{Proofs, plan};
pub use survey::{
    Completion, Length, Method, Moment, Op, Queue, Script, Step, Strength, Sync, Taken, sync,
};
