//! Chooses the shared-memory accesses that are checked at run time.
//!
//! Invariant: an access loses its log only if it is proved race-free against every other access,
//! in every block and for all contents of memory, and its bounds check only if it is proved
//! aligned and in bounds as well. Doubt costs time; it never hides a race.
//!
//! [`program`] cuts the kernel down to its addresses and barriers, [`explore`] runs that for all
//! threads on the ranges of [`domain`], and [`conflicts`] compares what each epoch may access.

mod access;
mod conflicts;
mod domain;
mod explore;
mod findings;
mod handover;
mod inputs;
mod invariant;
mod limits;
pub mod pipeline;
mod program;
mod reuse;
#[cfg(test)]
mod tests;

use crate::{Decision, Form, Plan, SiteId, SurveyedKernel, Treatment, sync};
use domain::{MAX_THREADS, Range, Steps};
use explore::{Subject, explore};
use findings::Findings;
pub use inputs::{Asked, Given, Input, Inputs, Look, Query, Value};
use invariant::Cycles;
use limits::{GaveUp, MAX_SHARED_BYTES, Unrolling};
pub use reuse::Proofs;

/// The most classes that the blocks of a grid are split into, when addresses depend on `%ctaid`.
const MAX_BLOCK_CLASSES: u32 = 32;

/// Decides how much checking each site needs in this launch.
///
/// `params` has the bytes of each by-value parameter, and `None` for a buffer's address, which is
/// not null, or for a struct whose bytes are not all known. The plan holds for no other values and
/// no other shape; [`Proofs`] finds those that it does hold for.
pub fn plan(kernel: &SurveyedKernel<'_>, params: &[Option<&[u8]>]) -> Plan {
    let given = Given {
        grid: kernel.shape.grid,
        params,
        answer: &|_| None,
        look: &|_| None,
    };
    plan_for(kernel, &Inputs::new(given, &|_| false))
}

/// The same, for any launch that agrees with what is read of `inputs`.
pub fn plan_for(kernel: &SurveyedKernel<'_>, inputs: &Inputs<'_>) -> Plan {
    if let Some(unmodelled) = kernel.unmodelled.first() {
        let reason = format!("the kernel has {}, which is not modelled", unmodelled.what);
        return log_everything(kernel, &reason);
    }
    if !is_ordered_by_barriers(kernel) {
        return log_everything(
            kernel,
            "the kernel is ordered by more than barriers and cp.async groups",
        );
    }
    let mut plan = match prove(kernel, inputs) {
        Ok(findings) => {
            let sites = (0..kernel.sites.len() as u32).map(SiteId);
            Plan {
                decisions: sites.map(|site| findings.decide(kernel, site)).collect(),
                barriers_may_differ: findings.barriers_may_differ,
                fences_may_order: true,
                doubtful_masks: findings.doubtful_masks.into_iter().collect(),
                guards: None,
            }
        }
        Err(cause) => log_everything(kernel, &cause.to_string()),
    };
    mark_invariants(kernel, &mut plan.decisions);
    plan.fences_may_order = handover::is_possible(kernel, &plan);
    plan
}

/// Whether the kernel has only the synchronisation that the analysis follows or can do without.
fn is_ordered_by_barriers(kernel: &SurveyedKernel<'_>) -> bool {
    kernel.cluster_size() <= 1
        && kernel.events.iter().all(|(_, event)| event.is_copy_group())
        && kernel.sites.iter().all(|site| site.form != Form::Event)
}

fn log_everything(kernel: &SurveyedKernel<'_>, reason: &str) -> Plan {
    let mut plan = Plan::log_everything(kernel);
    for decision in &mut plan.decisions {
        reason.clone_into(&mut decision.reason);
    }
    plan
}

fn mark_invariants(kernel: &SurveyedKernel<'_>, decisions: &mut [Decision]) {
    // A copy, a wait, a fence or an acquire between two repeats makes them differ.
    if kernel.may_order.is_some() || kernel.sites.iter().any(|site| site.form != Form::Plain) {
        return;
    }
    let cycles = std::cell::LazyCell::new(|| Cycles::new(kernel));
    for (site, decision) in kernel.sites.iter().zip(decisions) {
        decision.invariant = decision.treatment == Treatment::Logged && cycles.is_invariant(site);
    }
}

/// Explores the kernel quickly, and then in more detail where that left doubts.
fn prove(kernel: &SurveyedKernel<'_>, inputs: &Inputs<'_>) -> Result<Findings, GaveUp> {
    let mut instructions = kernel.instructions();
    if kernel.sites.is_empty() && instructions.all(|(_, i)| sync(i, &kernel.shape).is_none()) {
        return Ok(Findings::new(0));
    }
    let sides = kernel.shape.block.map(u128::from);
    let threads = sides.iter().product::<u128>();
    if !(1..=MAX_THREADS as u128).contains(&threads) || kernel.layout.size > MAX_SHARED_BYTES {
        return Err(GaveUp::TooLarge);
    }
    let mut subject = Subject::new(kernel, inputs, false)?;
    let attempt = |subject: &Subject<'_>, unrolling, to_beat: Option<&Findings>| {
        let grid = subject
            .largest_grid()
            .map(|blocks| block_class(blocks, 0, 1));
        explore(subject, grid, unrolling, &mut subject.budget(), to_beat)
    };

    let Ok(mut findings) = attempt(&subject, Unrolling::USUAL, None) else {
        return attempt(&subject, Unrolling::NONE, None);
    };
    if findings.has_doubts()
        && subject.program.depends_on_shared
        && let Ok(wider) = Subject::new(kernel, inputs, true)
        && let Ok(better) = attempt(&wider, Unrolling::USUAL, Some(&findings))
    {
        findings.improve(better);
        subject = wider;
    }
    if findings.has_doubts()
        && findings.was_cut_short
        && let Ok(deeper) = attempt(&subject, Unrolling::DEEP, Some(&findings))
    {
        findings.improve(deeper);
    }
    if findings.has_doubts()
        && let Some(finer) = explore_by_class(&subject, &findings)
    {
        findings.improve(finer);
    }
    Ok(findings)
}

/// The indices below `blocks` that are `first` plus a multiple of `stride`.
fn block_class(blocks: u32, first: u32, stride: u32) -> Range {
    let span = blocks.saturating_sub(first + 1) / stride * stride;
    let steps = Steps {
        low: first.into(),
        high: (first + span).into(),
        stride: stride.into(),
    };
    Range::wrap(steps, 32)
}

/// Explores the blocks in classes that share the low bits of `%ctaid`, if that is behind a doubt.
/// On a small grid each block is a class of its own.
fn explore_by_class(subject: &Subject<'_>, so_far: &Findings) -> Option<Findings> {
    let is_in_doubt = |site: SiteId| so_far.sites[site.index()].is_in_doubt();
    let axes = subject.program.block_axes_behind(is_in_doubt);
    let grid = subject.largest_grid();
    let mut strides = [1; 3];
    for axis in (0..3).cycle().take(3 * MAX_BLOCK_CLASSES.ilog2() as usize) {
        let has_room = strides.iter().product::<u32>() < MAX_BLOCK_CLASSES;
        if axes[axis] && strides[axis] < grid[axis] && has_room {
            strides[axis] *= 2;
        }
    }
    if strides == [1; 3] {
        return None;
    }
    let counts = [0, 1, 2].map(|axis| strides[axis].min(grid[axis]).max(1));
    let mut findings = Findings::new(so_far.sites.len());
    let mut budget = subject.budget();
    for class in 0..counts.iter().product() {
        let first = [class, class / counts[0], class / counts[0] / counts[1]];
        let blocks = [0, 1, 2].map(|i| block_class(grid[i], first[i] % counts[i], strides[i]));
        findings
            .include(explore(subject, blocks, Unrolling::USUAL, &mut budget, Some(so_far)).ok()?);
        if !findings.is_anywhere_better_than(so_far) {
            return None;
        }
    }
    Some(findings)
}
