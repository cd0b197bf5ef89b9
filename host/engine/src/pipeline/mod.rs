//! Proves a pipeline safe before its launch, so that it need not be traced.
//!
//! The analyser finds the events that a cluster can have, and [`replay`] gives them to the one
//! checker. The kernel is proved if that finds no error on any path, and if each note that it finds
//! is one that the launch is sure to show.

mod guards;
mod looks;
mod notes;
mod replay;
mod search;

use grace_analyze::pipeline::Doubt;
use grace_analyze::{Form, Inputs, Plan};
use grace_ptx::Shape;
use grace_report::{Finding, Unchecked};

use crate::cache::{LaunchClass, Shared, SharedPlan};
use crate::code::KernelCode;
use crate::deadline::Deadline;
use crate::places::Source;
use crate::subject::{Subject, Survey};
use crate::{Options, Policy};
pub(crate) use guards::GuardWatcher;
pub use looks::DeviceMemory;
pub(crate) use looks::Looker;
use search::prove;

/// All that the static analyser has found of a class of launches.
pub(crate) struct Proof {
    pub plan: Plan,
    /// What the trace of a proved pipeline would have shown.
    pub notes: Vec<Finding>,
    /// Why a pipeline is not proved.
    pub doubt: Option<Doubt>,
}

/// Launches that differ only in the words of their doubts are checked alike, and share a class.
impl PartialEq for Proof {
    fn eq(&self, other: &Self) -> bool {
        (&self.plan, &self.notes, self.may_stall())
            == (&other.plan, &other.notes, other.may_stall())
    }
}

impl Proof {
    fn may_stall(&self) -> bool {
        self.doubt.as_ref().is_some_and(|doubt| doubt.may_stall)
    }

    /// Analyses a kernel by its epochs, and then as a pipeline if it would have to be traced.
    pub fn new(
        code: &KernelCode,
        survey: &Survey,
        shape: Shape,
        inputs: &Inputs<'_>,
        options: &Options,
    ) -> Self {
        let kernel = survey.kernel(code, shape);
        let plan = grace_analyze::plan_for(&kernel, inputs);
        let mut proof = Self {
            plan,
            notes: Vec::new(),
            doubt: None,
        };
        let is_pipeline = kernel.cluster_size() > 1
            || !kernel.events.is_empty()
            || kernel.sites.iter().any(|site| site.form != Form::Plain);
        if !is_pipeline || !grace_analyze::Method::choose(&kernel, &proof.plan).traces {
            return proof;
        }
        let class = LaunchClass {
            shape,
            cluster: None,
            lockstep_warps: false,
            plan: None,
        };
        let subject = Subject::new(
            code.clone(),
            survey.clone(),
            class,
            Shared::new(Policy::LaunchFile),
        );
        let result = match () {
            () if options.lockstep_warps => {
                Err(Doubt::new("proofs do not follow warps in lock-step", None))
            }
            () if subject.uses_device_runtime() => {
                Err(Doubt::new("the kernel calls the device runtime", None))
            }
            () => prove(subject, inputs, Deadline::new(options)),
        };
        match result {
            Ok((guards, notes)) => {
                let reason = "no path of the pipeline has a race, in any block or schedule";
                proof.plan = Plan::prune_everything(&kernel, guards, reason);
                proof.notes = notes;
            }
            Err(doubt) => proof.doubt = Some(doubt),
        }
        proof
    }
}

/// The options under which paths are judged. They allow nothing.
fn plain_options() -> Options {
    Options {
        checks: vec![grace_report::Check::Shared],
        ..Options::default()
    }
}

impl Subject {
    fn proof(&self) -> Option<&Proof> {
        self.class.plan.as_ref().map(|SharedPlan(proof)| &**proof)
    }

    /// The notes that a trace would have given, if a proof has taken its place.
    pub(crate) fn proved_notes(&self) -> &[Finding] {
        self.proof().map_or(&[], |proof| &proof.notes)
    }

    /// Whether the attempt at a proof has found a path that hangs or faults.
    pub fn may_stall(&self) -> bool {
        self.proof().is_some_and(Proof::may_stall)
    }

    /// What stood in the way of a pipeline's proof.
    pub(crate) fn doubt(&self) -> Option<Unchecked> {
        let Doubt { what, at, .. } = self.proof()?.doubt.clone()?;
        Some(self.unchecked(what, at.map(|place| Source::at(self, place).at)))
    }
}
