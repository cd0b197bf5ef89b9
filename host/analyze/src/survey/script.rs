//! What to record of a kernel whose accesses are ordered by more than barriers.

use grace_ptx::{Capture, Operand, Place};

use super::decode::decode;
use super::op::{Completion, Op, Queue};
use crate::{Form, Kernel, Plan, SiteId, Treatment};

/// When a step must reach the host, so that steps arrive in an order that agrees with
/// happens-before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// With the thread's next step that cannot wait.
    Whenever,
    /// Before the instruction runs, since other threads may learn of it.
    Before,
    /// Just after it has run, since what it learnt depends on when it did.
    After,
    /// Indivisibly with it, among the atomics on its address.
    Together,
}

/// One instruction to record.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Where it is.
    pub place: Place,
    /// What it does.
    pub op: Op,
    /// The values to take from each lane, as `op` lists them.
    pub captures: Vec<Capture>,
    /// Its first site, if it has any. A second one has the next id.
    pub site: Option<SiteId>,
    /// When it must reach the host.
    pub moment: Moment,
}

impl Step {
    /// Whether this is a block's barrier that names no count of threads, as `__syncthreads` does not.
    pub fn is_for_all(&self) -> bool {
        matches!(self.op, Op::Barrier { .. })
            && self.captures[1] == Capture::Before(Operand::int(0))
    }
}

/// The steps of a kernel, in order of place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    /// The steps.
    pub steps: Vec<Step>,
}

/// How a kernel is watched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    /// Whether every step is traced. If not, sites are logged by barrier epoch.
    pub traces: bool,
    /// What is traced; or else the barriers whose use is in doubt.
    pub script: Script,
}

impl Method {
    /// The cheapest method that can judge the sites that `plan` leaves.
    pub fn choose(kernel: &Kernel<'_>, plan: &Plan) -> Self {
        match () {
            () if !kernel.unmodelled.is_empty() => Self::default(),
            () if Script::is_needed(kernel, plan) => Self::tracing(kernel, plan),
            () => Self {
                traces: false,
                script: Script::of_doubtful_barriers(kernel, plan),
            },
        }
    }

    /// The method that traces.
    pub fn tracing(kernel: &Kernel<'_>, plan: &Plan) -> Self {
        Self {
            traces: true,
            script: Script::new(kernel, plan),
        }
    }
}

impl Script {
    /// Whether barrier epochs cannot tell if the sites that `plan` leaves race.
    ///
    /// A fence beside atomics that are all in global memory is not enough. Such a kernel is seldom
    /// ordered by them, and needs tracing only if its epochs show a conflict.
    fn is_needed(kernel: &Kernel<'_>, plan: &Plan) -> bool {
        let is_copy_group = |op| {
            matches!(
                op,
                Op::Commit(Queue::Copies)
                    | Op::Wait {
                        queue: Queue::Copies,
                        ..
                    }
            )
        };
        let mut sites = kernel.sites.iter().zip(&plan.decisions);
        let has_flags = plan.fences_may_order && kernel.sites.iter().any(|site| site.atomic);
        kernel.cluster_size() > 1
            || kernel.events.iter().any(|event| !is_copy_group(event.op))
            || (has_flags && plan.count(Treatment::Logged) > 0)
            || sites.any(|(site, decision)| {
                site.form != Form::Plain && decision.treatment != Treatment::Pruned
            })
    }

    /// Every step but the accesses that `plan` prunes. An atomic that may synchronise is kept.
    fn new(kernel: &Kernel<'_>, plan: &Plan) -> Self {
        let mut steps = Vec::new();
        for &function in &kernel.functions {
            for (statement, instruction) in kernel.module.function(function).instructions() {
                let place = Place {
                    function,
                    statement,
                };
                let Ok(Some(decoded)) = decode(instruction) else {
                    continue;
                };
                let site = kernel
                    .site_at(place)
                    .filter(|&id| plan.treatment(id) != Treatment::Pruned);
                let moment = match decoded.op {
                    Op::Atomic { .. } if kernel.may_order.is_some() => Moment::Together,
                    Op::Access
                    | Op::Atomic { .. }
                    | Op::Matrix { .. }
                    | Op::Rows { .. }
                    | Op::Copy
                        if site.is_none() =>
                    {
                        continue;
                    }
                    Op::MbarrierWait(_) => Moment::After,
                    Op::WarpSync
                    | Op::Barrier { .. }
                    | Op::ClusterArrive(_)
                    | Op::ClusterWait
                    | Op::MbarrierInit
                    | Op::MbarrierUpdate { .. }
                    | Op::CopyArrive { .. }
                    | Op::Bulk {
                        completion: Completion::Mbarrier,
                        ..
                    } => Moment::Before,
                    _ => Moment::Whenever,
                };
                let mut captures = decoded.captures;
                if moment == Moment::Whenever {
                    // Whether a `cas` succeeded matters only to what it orders.
                    captures.truncate(if matches!(decoded.op, Op::Atomic { .. }) {
                        1
                    } else {
                        usize::MAX
                    });
                }
                steps.push(Step {
                    place,
                    op: decoded.op,
                    captures,
                    site,
                    moment,
                });
            }
        }
        Self { steps }
    }

    /// Only the barriers whose use `plan` leaves in doubt.
    fn of_doubtful_barriers(kernel: &Kernel<'_>, plan: &Plan) -> Self {
        let mut steps = Self::new(kernel, plan).steps;
        let is_aligned = |step: &Step| matches!(step.op, Op::Barrier { aligned: true, .. });
        let may_differ =
            plan.barriers_may_differ && steps.iter().filter(|step| is_aligned(step)).count() > 1;
        steps.retain(|step| {
            (may_differ && is_aligned(step)) || plan.doubtful_masks.contains(&step.place)
        });
        Self { steps }
    }

    /// The number of the step at `place`, and the step.
    pub fn at(&self, place: Place) -> Option<(u32, &Step)> {
        let index = self
            .steps
            .binary_search_by_key(&place, |step| step.place)
            .ok()?;
        Some((index as u32, &self.steps[index]))
    }
}
