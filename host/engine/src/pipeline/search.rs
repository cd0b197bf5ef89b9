//! Makes ever more exact attempts at a proof, and then confirms its notes.

use std::collections::BTreeSet;
use std::rc::Rc;

use grace_analyze::pipeline::{
    Attempt, Doubt, Edge, Expected, Guard, Guards, Peeks, Pipeline, Replacement,
};
use grace_analyze::{Inputs, Look, TracedInstructions};
use grace_ir::Event;
use grace_report::Finding;

use super::plain_options;
use super::replay::{Judged, judge};
use crate::deadline::Deadline;
use crate::evidence::Evidence;
use crate::findings;
use crate::subject::Subject;
use crate::trace::BoxShape;

/// With more guarded loads than this, none is tried without its guard.
const MAX_GUARDS_TRIED: usize = 4;
/// The most clusters that are explored one by one. A persistent grid has no more.
const MAX_CLUSTERS: u64 = 264;
/// One cluster that stands for all.
const ANY_CLUSTER: &[[Option<u32>; 3]] = &[[None; 3]];

/// The attempts at one proof.
struct Prover<'a> {
    pipeline: Pipeline<'a>,
    /// The kernel, with every site traced.
    subject: Subject,
    traced: &'a TracedInstructions,
    inputs: &'a Inputs<'a>,
}

/// Why an attempt has failed.
struct Failure {
    doubt: Doubt,
    /// Whether it may come only from how loops were summarised.
    may_be_spurious: bool,
    /// Whether some path has an error, and is not just hard to follow.
    is_error: bool,
    has_dropped_quotients: bool,
}

/// What a search has found, and how.
struct Found {
    guarded: BTreeSet<Guard>,
    /// See [`Attempt::context`].
    context: Option<usize>,
    peeks: Peeks,
    judged: Judged,
}

impl Judged {
    /// Whether every path has every note, in every schedule.
    fn has_only_certain_notes(&self, peeks: Peeks) -> bool {
        self.possible.is_empty() || self.possible == self.certain && peeks == Peeks::Refuse
    }
}

/// The guards that a run needs, and the notes.
pub fn prove(
    subject: Subject,
    inputs: &Inputs<'_>,
    deadline: Deadline,
) -> Result<(Guards, Vec<Finding>), Doubt> {
    let must_stop = Rc::new(move || deadline.has_passed());
    let (code, traced) = (subject.code.clone(), subject.method.traced.without_flags());
    let kernel = subject.survey.kernel(&code, subject.shape);
    let box_of = |replacements: &[Replacement]| {
        let mut shape = BoxShape::default();
        (replacements.iter()).for_each(|r| shape.replace(r.field, r.dimension as usize, r.value));
        shape.number()
    };
    let mut prover = Prover {
        pipeline: Pipeline::new(&kernel, &traced, inputs, &box_of, must_stop)?,
        traced: &traced,
        subject,
        inputs,
    };
    let (guards, evidence) = match prover.search() {
        Ok(found) => {
            let guards = Guards {
                loads: found.guarded.iter().copied().collect(),
                expected: Expected::InRange,
            };
            (guards, prover.confirm_notes(found)?)
        }
        Err(doubt) => prover.prove_with_memory(doubt)?,
    };
    let notes = findings::report(&prover.subject, &evidence, &plain_options()).findings;
    Ok((guards, notes))
}

impl Prover<'_> {
    fn attempt(&mut self, attempt: Attempt<'_>) -> Result<Judged, Failure> {
        let explored = self.pipeline.explore(attempt);
        // If phases do not keep a loop of a loaded length in step, more context only multiplies its states.
        let is_hopeless = explored.graph.is_err()
            && attempt.context == Some(0)
            && !self.pipeline.record.loads.is_empty();
        let has_graph = explored.graph.is_ok();
        let judged = explored
            .graph
            .and_then(|graph| self.judge(graph, attempt.clusters[0]));
        judged.map_err(|doubt| Failure {
            may_be_spurious: explored.has_summarised && !is_hopeless,
            has_dropped_quotients: explored.has_dropped_quotients,
            is_error: has_graph || doubt.may_stall,
            doubt,
        })
    }

    fn judge(&mut self, graph: Vec<Vec<Edge>>, cluster: [Option<u32>; 3]) -> Result<Judged, Doubt> {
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
            cluster.map(Option::unwrap_or_default),
            self.subject.code.kernel().cluster(),
        );
        let block = (0..3).rfold(0, |high, axis| {
            high * u64::from(shape.grid[axis]) + u64::from(index[axis] * extents[axis])
        });
        judge(&self.subject, &self.pipeline, graph, block)
    }

    /// Tries ever more exact ways with every load guarded, and then drops what guards it can.
    fn search(&mut self) -> Result<Found, Doubt> {
        // The phases of mbarriers tell a ring's stages apart. Without any, the latest accesses must.
        let has_phases =
            (self.traced.all.iter()).any(|traced| Event::is_mbarrier_wait(traced.event));
        let mut contexts = [Some(usize::from(!has_phases)), Some(3), None].into_iter();
        let (all, mut reported, mut may_stall) = (self.pipeline.guards(), None, false);
        let mut attempt = Attempt {
            clusters: ANY_CLUSTER,
            peeks: Peeks::Refuse,
            // A scheduler finds its tiles by quotients, which take many questions and seldom matter.
            follows_quotients: false,
            context: contexts.next().flatten(),
            guarded: &all,
            foresees_loads: false,
            is_optional: false,
        };
        let mut judged = loop {
            let Failure {
                doubt,
                may_be_spurious,
                is_error,
                has_dropped_quotients,
            } = match self.attempt(attempt) {
                Ok(judged) => break judged,
                Err(failure) => failure,
            };
            if self.pipeline.record.may_peek && attempt.peeks == Peeks::Refuse {
                (attempt.peeks, may_stall) = (Peeks::Fail, doubt.may_stall);
                continue;
            }
            if !std::mem::replace(&mut attempt.follows_quotients, true) && has_dropped_quotients {
                self.pipeline.start_afresh();
                continue;
            }
            if reported.is_none()
                && (may_be_spurious || !is_error)
                && let Some(found) = self.search_each_cluster(attempt)
            {
                return Ok(found);
            }
            let doubt = reported.get_or_insert(doubt);
            // A loop that a loaded value ends cannot be unrolled.
            let has_loads = !self.pipeline.record.loads.is_empty();
            let next = contexts
                .next()
                .filter(|next| may_be_spurious && (next.is_some() || !has_loads));
            attempt.context = next.ok_or_else(|| Doubt {
                may_stall: may_stall || doubt.may_stall,
                ..doubt.clone()
            })?;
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
            } else if let Ok(wider) = self.judge(graph, [None; 3]) {
                (guarded, judged) = (fewer, wider);
            }
        }
        Ok(Found {
            guarded,
            context: attempt.context,
            peeks: attempt.peeks,
            judged,
        })
    }

    /// Explores each cluster with its own index, and a budget apart. The quotients and remainders by
    /// which a scheduler deals out parts of tiles are then numbers.
    fn search_each_cluster(&mut self, failed: Attempt<'_>) -> Option<Found> {
        // A loop that a loaded value ends cannot be unrolled.
        let clusters = &self
            .each_cluster(self.pipeline.record.axes)
            .filter(|clusters| clusters.len() > 1 && self.pipeline.record.loads.is_empty())?;
        let (guarded, context, peeks) = (BTreeSet::new(), None, failed.peeks);
        let (record, work) = self.pipeline.start_afresh();
        let Ok(judged) = self.attempt(Attempt {
            clusters,
            context,
            guarded: &guarded,
            ..failed
        }) else {
            (self.pipeline.record, self.pipeline.work) = (record, work);
            return None;
        };
        // Its notes may yet have to be confirmed.
        self.pipeline.work = 0;
        Some(Found {
            guarded,
            context,
            peeks,
            judged,
        })
    }

    /// Proves the launch for what memory holds just before it, if unknown loads were in the way. A
    /// grouped GEMM's blocks agree on their tiles only by the sizes that they load.
    fn prove_with_memory(&mut self, doubt: Doubt) -> Result<(Guards, Evidence), Doubt> {
        let may_help = self.pipeline.record.wants_words && self.pipeline.can_foresee_loads();
        let clusters = may_help.then(|| self.each_cluster([true; 3])).flatten();
        let Some(clusters) = clusters.filter(|_| self.inputs.look(Look::IsSettled).is_some())
        else {
            return Err(doubt);
        };
        let mut evidence = self.foresee_loads(&clusters);
        // The words may also say whether an access with a note is made, as at a ragged tile's edge.
        if evidence.is_err() && !self.pipeline.record.uncertain.is_empty() {
            let decided = self.pipeline.decide_every_access();
            evidence = decided
                .and_then(|()| self.foresee_loads(&clusters))
                .or(evidence);
        }
        let evidence = evidence.map_err(|last| {
            // Other contents would most likely fail too, so later launches are spared the looks.
            self.inputs.forget_looks();
            Doubt {
                what: format!(
                    "{}; and with the words that memory holds, {}",
                    doubt.what, last.what
                ),
                ..doubt
            }
        })?;
        let (record, _) = self.pipeline.start_afresh();
        let guards = Guards {
            loads: record.foreseen.into_iter().collect(),
            expected: Expected::Words(record.words),
        };
        Ok((guards, evidence))
    }

    /// Follows the one path of each cluster, and gives the evidence of their notes.
    fn foresee_loads(&mut self, clusters: &[[Option<u32>; 3]]) -> Result<Evidence, Doubt> {
        // An error is most often in every cluster, so the first is judged before the others are run.
        let mut attempt = Attempt {
            clusters: &clusters[..1],
            peeks: Peeks::Refuse,
            context: None,
            follows_quotients: true,
            guarded: &BTreeSet::new(),
            foresees_loads: true,
            is_optional: false,
        };
        self.pipeline.start_afresh();
        loop {
            let result = self.attempt(attempt);
            self.pipeline.work = 0;
            match result {
                Ok(all) if attempt.clusters == clusters => {
                    return self.confirm_notes_in(attempt, all);
                }
                Ok(_) => attempt.clusters = clusters,
                Err(_) if self.pipeline.record.may_peek && attempt.peeks == Peeks::Refuse => {
                    attempt.peeks = Peeks::Fail;
                }
                Err(failure) => return Err(failure.doubt),
            }
        }
    }

    /// The index of each cluster along these axes, if there are a few.
    fn each_cluster(&self, axes: [bool; 3]) -> Option<Vec<[Option<u32>; 3]>> {
        let extents = self.subject.code.kernel().cluster();
        let mut clusters = ANY_CLUSTER.to_vec();
        for axis in (0..3).filter(|&axis| axes[axis]) {
            let count = self.inputs.blocks(axis)?.div_ceil(extents[axis]);
            (1..=MAX_CLUSTERS)
                .contains(&(clusters.len() as u64 * u64::from(count)))
                .then_some(())?;
            let along = |n| {
                clusters.iter().copied().map(move |mut index| {
                    index[axis] = Some(n);
                    index
                })
            };
            clusters = (0..count).flat_map(along).collect();
        }
        Some(clusters)
    }

    /// Looks for the notes in the first cluster and the last.
    fn confirm_notes(&mut self, found: Found) -> Result<Evidence, Doubt> {
        if found.judged.has_only_certain_notes(found.peeks) {
            return Ok(found.judged.evidence);
        }
        let extents = self.subject.code.kernel().cluster();
        let last = [0, 1, 2]
            .map(|axis| (self.inputs.blocks(axis).unwrap_or(1) / extents[axis]).saturating_sub(1));
        let ends = BTreeSet::from([[0; 3], last]);
        let attempt = Attempt {
            clusters: &Vec::from_iter(ends.iter().map(|cluster| cluster.map(Some))),
            peeks: found.peeks,
            context: found.context,
            follows_quotients: true,
            guarded: &found.guarded,
            foresees_loads: false,
            is_optional: false,
        };
        self.confirm_notes_in(attempt, found.judged)
    }

    /// The evidence of all the notes that some path has, if each is sure to be shown by one of the
    /// attempt's clusters.
    fn confirm_notes_in(&mut self, attempt: Attempt<'_>, all: Judged) -> Result<Evidence, Doubt> {
        if all.has_only_certain_notes(attempt.peeks) {
            return Ok(all.evidence);
        }
        // A peek that succeeds may order the accesses of a note.
        let peeks = if attempt.peeks == Peeks::Fail {
            Peeks::Succeed
        } else {
            attempt.peeks
        };
        let (mut evidence, mut certain) = (Evidence::default(), BTreeSet::new());
        for clusters in attempt.clusters.chunks(1) {
            let attempt = Attempt {
                clusters,
                peeks,
                ..attempt
            };
            let one = self.attempt(attempt).map_err(|failure| failure.doubt)?;
            evidence.absorb(one.evidence);
            certain.extend(one.certain);
            if certain == all.possible {
                return Ok(evidence);
            }
        }
        let what = match all.reads_flags {
            _ if peeks == Peeks::Succeed => {
                "whether there is a note depends on the schedule, on the block or on what it loads"
            }
            true => "whether there is a note depends on a flag, on the block or on what it loads",
            false => "whether there is a note depends on the block or on what it loads",
        };
        Err(Doubt::new(what, None))
    }
}
