//! Proves a pipeline safe before its launch, so that it need not be traced.
//!
//! The analyser finds the events that a cluster can have, and [`replay`] gives them to the one
//! checker. The kernel is proved if that finds no error on any path, and if each note that it finds
//! is one that the launch is sure to show.

mod guards;
mod replay;

use std::collections::BTreeSet;

use grace_analyze::pipeline::{Attempt, Doubt, Edge, Guard, Pipeline, Replacement};
use grace_analyze::{Form, Inputs, Moment, Plan, TracedInstructions};
use grace_ir::Event;
use grace_ptx::Shape;
use grace_report::{Finding, Unchecked};

use crate::cache::{LaunchClass, Shared, SharedPlan};
use crate::code::KernelCode;
use crate::evidence::Evidence;
use crate::places::Source;
use crate::subject::{Subject, Survey};
use crate::trace::BoxShape;
use crate::{Options, Policy, findings};
pub(crate) use guards::GuardWatcher;
use replay::{Judged, judge};

/// With more guarded loads than this, none is tried without its guard.
const MAX_GUARDS_TRIED: usize = 4;

/// All that the static analyser has found of a class of launches.
#[derive(PartialEq)]
pub(crate) struct Proof {
    pub plan: Plan,
    /// What the trace of a proved pipeline would have shown.
    pub notes: Vec<Finding>,
    /// Why a pipeline is not proved.
    pub doubt: Option<Doubt>,
    /// See [`Doubt::may_stall`]. It is kept where the doubt is not.
    pub may_stall: bool,
}

impl Proof {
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
            may_stall: false,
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
            () => prove(subject, inputs),
        };
        match result {
            Ok((guards, notes)) => {
                let reason = "no path of the pipeline has a race, in any block or schedule";
                proof.plan = Plan::prune_everything(&kernel, guards, reason);
                proof.notes = notes;
            }
            Err(doubt) => (proof.may_stall, proof.doubt) = (doubt.may_stall, Some(doubt)),
        }
        proof
    }
}

/// The attempts at one proof.
struct Prover<'a> {
    pipeline: Pipeline<'a>,
    /// The kernel, with every site traced.
    subject: Subject,
    traced: &'a TracedInstructions,
    inputs: &'a Inputs<'a>,
}

/// The guards that a run needs, and the notes.
fn prove(subject: Subject, inputs: &Inputs<'_>) -> Result<(Vec<Guard>, Vec<Finding>), Doubt> {
    let (code, traced) = (subject.code.clone(), subject.method.traced.without_flags());
    let kernel = subject.survey.kernel(&code, subject.shape);
    let has_flags =
        (subject.method.traced.all.iter()).any(|traced| traced.moment == Moment::Together);
    let box_of = |replacements: &[Replacement]| {
        let mut shape = BoxShape::default();
        (replacements.iter()).for_each(|r| shape.replace(r.field, r.dimension as usize, r.value));
        shape.number()
    };
    let mut prover = Prover {
        pipeline: Pipeline::new(&kernel, &traced, inputs, &box_of)?,
        traced: &traced,
        subject,
        inputs,
    };
    let (guards, context, judged) = prover.search()?;
    if has_flags && !judged.possible.is_empty() {
        return Err(Doubt::new(
            "whether there is a note depends on a flag",
            None,
        ));
    }
    let evidence = prover.confirm_notes(&guards, context, judged)?;
    let notes = findings::report(&prover.subject, &evidence, &plain_options()).findings;
    Ok((guards.into_iter().collect(), notes))
}

/// The options under which paths are judged. They allow nothing.
fn plain_options() -> Options {
    Options {
        checks: vec![grace_report::Check::Shared],
        ..Options::default()
    }
}

impl Prover<'_> {
    /// Also tells whether the doubt may come only from how loops were summarised.
    fn attempt(&mut self, attempt: Attempt<'_>) -> Result<Judged, (Doubt, bool)> {
        let explored = self.pipeline.explore(attempt);
        // If phases do not keep a loop of a loaded length in step, more context only multiplies its states.
        let is_hopeless = explored.graph.is_err()
            && attempt.context == Some(0)
            && !self.pipeline.record.loads.is_empty();
        let judged = explored
            .graph
            .and_then(|graph| self.judge(graph, attempt.cluster));
        judged.map_err(|doubt| (doubt, explored.has_summarised && !is_hopeless))
    }

    fn judge(&mut self, graph: Vec<Vec<Edge>>, cluster: Option<[u32; 3]>) -> Result<Judged, Doubt> {
        let (record, shape) = (&self.pipeline.record, self.subject.shape);
        // What may not be executed cannot be counted on to wait for a load.
        let mut traced = self.traced.clone();
        for &number in &record.uncertain {
            let traced = &mut traced.all[number as usize];
            traced
                .consumes
                .retain(|load| Some(load.site) == traced.site);
        }
        self.subject.method.traced = traced;
        let (index, extents) = (
            cluster.unwrap_or_default(),
            self.subject.code.kernel().cluster(),
        );
        let block = (0..3).rfold(0, |high, axis| {
            high * u64::from(shape.grid[axis]) + u64::from(index[axis] * extents[axis])
        });
        judge(&self.subject, &self.pipeline, graph, block)
    }

    /// Tries ever more exact ways with every load guarded, and then drops what guards it can.
    fn search(&mut self) -> Result<(BTreeSet<Guard>, Option<usize>, Judged), Doubt> {
        // The phases of mbarriers tell a ring's stages apart. Without any, the latest accesses must.
        let has_phases =
            (self.traced.all.iter()).any(|traced| Event::is_mbarrier_wait(traced.event));
        let mut contexts = [Some(usize::from(!has_phases)), Some(3), None].into_iter();
        let (all, mut reported) = (self.pipeline.guards(), None);
        let mut attempt = Attempt {
            cluster: None,
            context: contexts.next().flatten(),
            guarded: &all,
            is_optional: false,
        };
        let mut judged = loop {
            let (doubt, may_be_spurious) = match self.attempt(attempt) {
                Ok(judged) => break judged,
                Err(failure) => failure,
            };
            let doubt = reported.get_or_insert(doubt);
            // A loop that a loaded value ends cannot be unrolled.
            let has_loads = !self.pipeline.record.loads.is_empty();
            let next = contexts
                .next()
                .filter(|next| may_be_spurious && (next.is_some() || !has_loads));
            attempt.context = next.ok_or_else(|| doubt.clone())?;
        };
        let mut guarded = self.pipeline.record.loads.clone();
        let singles = guarded
            .iter()
            .filter(|_| (2..=MAX_GUARDS_TRIED).contains(&guarded.len()));
        let singles = Vec::from_iter(singles.map(|&guard| BTreeSet::from([guard])));
        for (index, dropped) in [guarded.clone()].into_iter().chain(singles).enumerate() {
            let fewer = &guarded - &dropped;
            if fewer == guarded || index > 0 && fewer.is_empty() {
                continue;
            }
            let wider = Attempt {
                guarded: &fewer,
                is_optional: true,
                ..attempt
            };
            let Ok(graph) = self.pipeline.explore(wider).graph else {
                continue;
            };
            if graph == judged.graph && self.pipeline.record.uncertain.len() == judged.uncertain {
                guarded = fewer;
            } else if let Ok(wider) = self.judge(graph, None) {
                (guarded, judged) = (fewer, wider);
            }
        }
        Ok((guarded, attempt.context, judged))
    }

    /// The evidence of all the notes that some path has, if each is sure to be shown by some cluster.
    fn confirm_notes(
        &mut self,
        guarded: &BTreeSet<Guard>,
        context: Option<usize>,
        all: Judged,
    ) -> Result<Evidence, Doubt> {
        if all.possible == all.certain {
            return Ok(all.evidence);
        }
        let extents = self.subject.code.kernel().cluster();
        let last = [0, 1, 2]
            .map(|axis| (self.inputs.blocks(axis).unwrap_or(1) / extents[axis]).saturating_sub(1));
        let (mut evidence, mut certain) = (Evidence::default(), BTreeSet::new());
        for cluster in BTreeSet::from([[0; 3], last]) {
            let attempt = Attempt {
                cluster: Some(cluster),
                context,
                guarded,
                is_optional: false,
            };
            let one = self.attempt(attempt).map_err(|(doubt, _)| doubt)?;
            evidence.absorb(one.evidence);
            certain.extend(one.certain);
            if certain == all.possible {
                return Ok(evidence);
            }
        }
        Err(Doubt::new(
            "whether there is a note depends on the block or on what it loads",
            None,
        ))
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
        self.proof().is_some_and(|proof| proof.may_stall)
    }

    /// What stood in the way of a pipeline's proof.
    pub(crate) fn doubt(&self) -> Option<Unchecked> {
        let Doubt { what, at, .. } = self.proof()?.doubt.clone()?;
        Some(self.unchecked(what, at.map(|place| Source::at(self, place).at)))
    }
}
