//! What the static analyser decides for each site.

use crate::pipeline::Guards;
use crate::{SiteId, SurveyedKernel};

/// How much checking a site needs at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// None: it is proved in bounds, aligned, and free of races with every site.
    Pruned,
    /// It is proved free of races as long as every site stays in its bounds, which is not proved.
    BoundsOnly,
    /// It is bounds-checked and logged.
    Logged,
}

/// The decision for one site.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// What to do at run time.
    pub treatment: Treatment,
    /// A site that this one is predicted to race with. Only a run reports a race.
    pub predicted_race: Option<SiteId>,
    /// Whether a logged site may run again between two barriers, always with the same address in
    /// each thread and, if it is a plain store, the same value. It need be logged only once there.
    pub invariant: bool,
    /// Why, as a clause for the user.
    pub reason: String,
}

/// One decision for each site of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The decisions, by [`SiteId`].
    pub decisions: Vec<Decision>,
    /// False if threads that meet at a barrier are proved to be at the same instruction.
    pub barriers_may_differ: bool,
    /// False if fences and atomics are proved to order no two logged accesses that barriers do not.
    pub fences_may_order: bool,
    /// The `bar.warp.sync` instructions whose mask is not proved to hold the calling lane.
    pub doubtful_masks: Vec<grace_ptx::Place>,
    /// If the kernel is proved safe as a pipeline, all that a run must still check.
    pub guards: Option<Guards>,
}

impl Plan {
    /// The plan that logs every site.
    pub fn log_everything(kernel: &SurveyedKernel<'_>) -> Self {
        let decision = Decision {
            treatment: Treatment::Logged,
            predicted_race: None,
            invariant: false,
            reason: "static analysis is off".into(),
        };
        Self {
            decisions: vec![decision; kernel.sites.len()],
            barriers_may_differ: true,
            fences_may_order: kernel.may_order.is_some(),
            doubtful_masks: kernel.partial_warp_barriers(),
            guards: None,
        }
    }

    /// The plan for a pipeline that is proved safe as a whole, if these guards hold.
    pub fn prune_everything(kernel: &SurveyedKernel<'_>, guards: Guards, reason: &str) -> Self {
        let decision = Decision {
            treatment: Treatment::Pruned,
            predicted_race: None,
            invariant: false,
            reason: reason.into(),
        };
        Self {
            decisions: vec![decision; kernel.sites.len()],
            barriers_may_differ: false,
            fences_may_order: false,
            doubtful_masks: Vec::new(),
            guards: Some(guards),
        }
    }

    /// The same with no reasons, so that plans which decide alike are equal.
    pub fn without_reasons(mut self) -> Self {
        (self.decisions.iter_mut()).for_each(|decision| decision.reason = String::new());
        self
    }

    /// The treatment of one site.
    pub fn treatment(&self, site: SiteId) -> Treatment {
        self.decisions[site.index()].treatment
    }

    /// How many sites get this treatment.
    pub fn count(&self, treatment: Treatment) -> usize {
        self.decisions
            .iter()
            .filter(|d| d.treatment == treatment)
            .count()
    }
}
