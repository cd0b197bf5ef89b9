//! What to record of a kernel whose accesses are ordered by more than barriers.

use grace_ir::{Capture, Completion, Dataflow, Event, MbarrierEvent, Tcgen05Event, observe};
use grace_ptx::{Function, Instruction, Operand, Place};

use super::consumers::{Consumed, consumers, tensor_consumers};
use crate::{Form, Plan, Site, SiteId, SurveyedKernel, Treatment};

/// When an event must reach the host, so that events arrive in an order that agrees with
/// happens-before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// With the thread's next event that cannot wait.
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
pub struct TracedInstruction {
    /// Where it is.
    pub place: Place,
    /// What it does.
    pub event: Event,
    /// The values to take from each lane. The event's words index them.
    pub captures: Vec<Capture>,
    /// Its first site, if it has any. A second one has the next id.
    pub site: Option<SiteId>,
    /// When it must reach the host.
    pub moment: Moment,
    /// The loads that have finished once it has run. A load that names itself finishes at once.
    pub consumes: Vec<Consumed>,
    /// The `tcgen05.ld`s whose registers it uses with no wait between, each as in [`Consumed::is_latest`].
    pub tensor_loads: Vec<(Place, bool)>,
    /// Whether it is an arrival at an mbarrier whose result is used, as by `arrive_and_wait`.
    pub keeps_token: bool,
}

impl TracedInstruction {
    /// Whether this is a block's barrier that names no count of threads, as `__syncthreads` does not.
    pub fn is_for_all(&self) -> bool {
        let none = Capture::Before(Operand::int(0));
        matches!(self.event, Event::Barrier { threads, .. } if self.captures[..][threads] == none)
    }
}

/// The traced instructions of a kernel.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TracedInstructions {
    /// In order of place. Each is known by its index here.
    pub all: Vec<TracedInstruction>,
}

/// How a kernel is watched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Method {
    /// Whether every event is traced. If not, sites are logged by barrier epoch.
    pub traces: bool,
    /// What is traced; or else the barriers whose use is in doubt.
    pub traced: TracedInstructions,
}

impl Method {
    /// The cheapest method that can judge the sites that `plan` leaves.
    pub fn choose(kernel: &SurveyedKernel<'_>, plan: &Plan) -> Self {
        if !kernel.unmodelled.is_empty() || plan.guards.is_some() {
            Self::default()
        } else if TracedInstructions::is_needed(kernel, plan) {
            Self::tracing(kernel, plan)
        } else {
            let traced = TracedInstructions::of_doubtful_barriers(kernel, plan);
            Self {
                traces: false,
                traced,
            }
        }
    }

    /// The method that traces.
    pub fn tracing(kernel: &SurveyedKernel<'_>, plan: &Plan) -> Self {
        Self {
            traces: true,
            traced: TracedInstructions::new(kernel, plan),
        }
    }
}

impl TracedInstructions {
    /// Whether barrier epochs cannot tell if the sites that `plan` leaves race.
    ///
    /// A fence beside atomics that are all in global memory is not enough. Such a kernel is seldom
    /// ordered by them, and needs tracing only if its epochs show a conflict.
    fn is_needed(kernel: &SurveyedKernel<'_>, plan: &Plan) -> bool {
        let mut sites = kernel.sites.iter().zip(&plan.decisions);
        let is_flag = |site: &Site| kernel.may_be_flag(site.place, plan);
        let has_flags = plan.fences_may_order && kernel.sites.iter().any(is_flag);
        let mut events = kernel.events.iter();
        kernel.cluster_size() > 1
            || events.any(|(_, event)| !event.is_copy_group())
            || (has_flags && plan.count(Treatment::Logged) > 0)
            || sites.any(|(site, decision)| {
                site.form != Form::Plain && decision.treatment != Treatment::Pruned
            })
    }

    /// Every instruction with an event, but the accesses that `plan` prunes.
    /// An atomic that may synchronise is kept.
    fn new(kernel: &SurveyedKernel<'_>, plan: &Plan) -> Self {
        let (mut all, mut consumers) = (Vec::new(), consumers(kernel));
        let mut tensor_consumers = tensor_consumers(kernel);
        let has_waits = (kernel.events.iter()).any(|(_, event)| event.is_mbarrier_wait());
        for (place, instruction) in kernel.instructions() {
            let consumes = consumers.remove(&place).unwrap_or_default();
            let tensor_loads = tensor_consumers.remove(&place).unwrap_or_default();
            let is_use = !consumes.is_empty() || !tensor_loads.is_empty();
            let site = kernel
                .site_at(place)
                .filter(|&id| plan.treatment(id) != Treatment::Pruned);
            let recorded = observe(instruction).ok().flatten().and_then(|mut seen| {
                let moment = if kernel.may_order.is_some() && kernel.may_be_flag(place, plan) {
                    Moment::Together
                } else {
                    seen.forget_comparison();
                    moment(seen.event, site.is_some(), has_waits)?
                };
                Some((seen.event, seen.captures, moment))
            });
            let only_consumes = || is_use.then(|| (Event::Use, Vec::new(), Moment::Whenever));
            let Some((event, captures, moment)) = recorded.or_else(only_consumes) else {
                continue;
            };
            all.push(TracedInstruction {
                place,
                event,
                captures,
                site,
                moment,
                consumes,
                tensor_loads,
                keeps_token: event.is_mbarrier_update()
                    && is_result_used(kernel.module.function(place.function), instruction),
            });
        }
        Self { all }
    }

    /// Only the barriers whose use `plan` leaves in doubt.
    fn of_doubtful_barriers(kernel: &SurveyedKernel<'_>, plan: &Plan) -> Self {
        let mut all = Self::new(kernel, plan).all;
        let is_aligned = |traced: &TracedInstruction| {
            matches!(traced.event, Event::Barrier { aligned: true, .. })
        };
        let may_differ =
            plan.barriers_may_differ && all.iter().filter(|traced| is_aligned(traced)).count() > 1;
        all.retain(|traced| {
            (may_differ && is_aligned(traced)) || plan.doubtful_masks.contains(&traced.place)
        });
        Self { all }
    }

    /// The traced instruction at `place`, with its number.
    pub fn at(&self, place: Place) -> Option<(u32, &TracedInstruction)> {
        let index = self
            .all
            .binary_search_by_key(&place, |traced| traced.place)
            .ok()?;
        Some((index as u32, &self.all[index]))
    }
}

fn is_result_used(function: &Function, instruction: &Instruction) -> bool {
    let Some(result @ Operand::Reg(_)) = instruction.destination() else {
        return false;
    };
    function
        .instructions()
        .any(|(_, other)| other.sources().contains(result))
}

/// When an event that is not a flag must reach the host, or `None` if it need not at all.
fn moment(event: Event, has_site: bool, has_mbarrier_waits: bool) -> Option<Moment> {
    match event {
        Event::Access { .. }
        | Event::Atomic(_)
        | Event::Tiles { .. }
        | Event::Rows(_)
        | Event::Fill { .. }
        | Event::Copy { .. } => has_site.then_some(Moment::Whenever),
        // It matters only to whether a lane can be late for an mbarrier.
        Event::Collective { .. } => has_mbarrier_waits.then_some(Moment::Before),
        Event::Mbarrier { action, .. } => Some(match action {
            MbarrierEvent::Wait { .. } => Moment::After,
            MbarrierEvent::Invalidate => Moment::Whenever,
            MbarrierEvent::Init { .. }
            | MbarrierEvent::Update { .. }
            | MbarrierEvent::CopyArrive { .. } => Moment::Before,
        }),
        // Another thread may copy through the map, and the host must then know its new bytes.
        Event::EditMap(_) => Some(Moment::After),
        Event::PublishMap { .. } => Some(Moment::Whenever),
        Event::Tcgen05(event) => Some(match event {
            Tcgen05Event::Allocate { .. } => Moment::After,
            Tcgen05Event::Wait { .. } | Tcgen05Event::Fence { .. } => Moment::Whenever,
            // Columns are given out in the order of the events. A warp's access is checked when its
            // last lane's event comes, which must be before any lane has gone on.
            Tcgen05Event::Free { .. }
            | Tcgen05Event::Relinquish
            | Tcgen05Event::Access { .. }
            | Tcgen05Event::Commit { .. } => Moment::Before,
            Tcgen05Event::Copy { .. } | Tcgen05Event::Shift(..) | Tcgen05Event::Product(_) => {
                Moment::Whenever
            }
        }),
        Event::Bulk(bulk) => Some(match bulk.completion {
            Completion::Mbarrier => Moment::Before,
            Completion::Group => Moment::Whenever,
        }),
        Event::WarpSync { .. }
        | Event::Barrier { .. }
        | Event::ClusterArrive(_)
        | Event::ClusterWait
        | Event::Product { .. } => Some(Moment::Before),
        Event::Fence(..)
        | Event::InitFence
        | Event::ProxyFence
        | Event::RestrictedProxyFence(_)
        | Event::Commit(_)
        | Event::Wait { .. }
        | Event::Use => Some(Moment::Whenever),
    }
}
