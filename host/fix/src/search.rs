//! Chooses which barriers to try.
//!
//! A barrier only adds order, so a race that survives one in every usable gap survives any of them.
//! That one trial settles whether a scope of barrier can help. If it can, single barriers are tried, and
//! then the full set is cut down until every barrier left is needed.

use grace_engine::Options;
use grace_launch::{Argument, Launch};
use grace_report::{Barrier, Finding, Fix, Insertion, Kind, Report, Sources};

use crate::places::Places;
use crate::trials::{Extent, Key, Plan, Trial, Trials, key};
use crate::{Budget, Stop};

/// How many of the gaps nearest to a race are tried alone.
const SINGLES: usize = 16;

/// More thread instructions a second than a core can emulate and check.
const FASTEST_EMULATION: f64 = 1e9;

/// How often the whole launch is run to verify a fix.
const VERIFYING_RUNS: f64 = 2.0;

/// How many times more it is run, at least, where no block shows the race alone.
const SEARCHING_RUNS: f64 = 4.0;

/// The largest launch that is searched, for each second allowed. Every trial copies all of it.
const BYTES_PER_SECOND: f64 = 50e6;

/// About how many times its text a parsed module takes.
const PARSED_SIZE: usize = 8;

pub struct Search {
    trials: Trials,
    /// What the launch has with no barrier added.
    original: Trial,
    blocks: u64,
    has_clusters: bool,
    /// The fixes so far. One that cures a later race too is given for both.
    verified: Vec<Plan>,
}

/// A race, and where it is being looked at.
struct Case<'a> {
    finding: &'a Finding,
    key: Key,
    extent: Extent,
}

enum Outcome {
    Cured(Plan),
    /// The race is there with a barrier in every usable gap.
    Survives,
    Unsettled,
}

impl Search {
    pub fn new(
        launch: &Launch,
        options: &Options,
        sources: &dyn Sources,
        report: &Report,
        is_global: bool,
        budget: Budget,
    ) -> Result<Self, Stop> {
        let original = Trial::new(report);
        if !original.is_complete {
            return Err(Stop::Unverifiable);
        }
        let buffers = launch.arguments.iter().filter_map(Argument::contents);
        let buffers = buffers.chain(launch.memory.iter().map(|(_, bytes)| bytes.as_slice()));
        let bytes = buffers.map(<[u8]>::len).sum::<usize>() + PARSED_SIZE * launch.ptx.len();
        if bytes as f64 > BYTES_PER_SECOND * budget.left()?.as_secs_f64() {
            return Err(Stop::TooLarge);
        }
        // Which threads a hoisted load is an access for depends on the barriers after it, so each
        // trial works that out anew.
        let mut launch = launch.clone();
        let parsed = grace_ptx::parse(&launch.ptx).map_err(anyhow::Error::from)?;
        let mut given = std::mem::replace(&mut launch.module, parsed);
        // A program's launch has values of variables, and a cluster, that its text lacks.
        let entry = launch.entry.index();
        launch.module.variables = given.variables;
        launch.module.functions[entry].directives = given.functions.swap_remove(entry).directives;
        grace_trim::supply_groups(&mut launch.module, launch.entry);
        grace_trim::narrow_widened(&mut launch.module, launch.entry);
        let places = Places::new(&launch, sources, report, is_global, budget)?;
        Ok(Self {
            original,
            blocks: launch.shape.blocks(),
            has_clusters: launch.kernel().cluster() != [1; 3],
            trials: Trials::new(launch, options, places, budget)?,
            verified: Vec::new(),
        })
    }

    pub fn fix(&mut self, finding: &Finding) -> Fix {
        match self.outcome(finding) {
            Ok(Outcome::Cured(plan)) => Fix::Verified(self.insertions(&plan)),
            Ok(Outcome::Survives) => self.explain(finding),
            Ok(Outcome::Unsettled) => {
                Fix::NotFound("none of the barriers that were tried passed the check".into())
            }
            Err(stop) => stop.into(),
        }
    }

    /// Searches in the block that showed the race, and in the whole launch if that is not enough.
    fn outcome(&mut self, finding: &Finding) -> Result<Outcome, Stop> {
        let witness = finding.accesses.first().map(|access| access.block);
        let is_in_one = (finding.accesses.iter()).all(|access| Some(access.block) == witness);
        if !is_in_one && finding.is_global() {
            self.afford(self.original.thread_instructions as f64 * SEARCHING_RUNS)?;
        }
        let witness = witness.filter(|_| is_in_one && self.blocks > 1 && !self.has_clusters);
        let mut outcome = Outcome::Unsettled;
        for extent in witness
            .map(Extent::Block)
            .into_iter()
            .chain([Extent::Launch])
        {
            let case = Case {
                finding,
                key: key(finding),
                extent,
            };
            outcome = match self.search(&case)? {
                Outcome::Cured(plan) if self.verify(&case, &plan)? => {
                    self.verified.push(plan.clone());
                    return Ok(Outcome::Cured(plan));
                }
                Outcome::Survives => return Ok(Outcome::Survives),
                _ => Outcome::Unsettled,
            };
        }
        Ok(outcome)
    }

    fn search(&mut self, case: &Case<'_>) -> Result<Outcome, Stop> {
        let bare = self.trials.check(case.extent, &Plan::new())?;
        if !bare.is_complete || !bare.findings.contains_key(&case.key) {
            return Ok(Outcome::Unsettled);
        }
        let Some(widest) = self.trials.widest(case.extent, &Plan::new())? else {
            return Ok(Outcome::Unsettled);
        };
        let mut outcome = Outcome::Unsettled;
        let scopes = [Barrier::Warp, Barrier::Block, Barrier::Cluster];
        for scope in scopes.into_iter().take(2 + usize::from(self.has_clusters)) {
            let all = self.fill(&widest, scope);
            let full = self.trials.check(case.extent, &all)?;
            if full.is_complete && !full.cures(&case.key) {
                outcome = Outcome::Survives;
                continue;
            }
            outcome = Outcome::Unsettled;
            if case.extent != Extent::Launch {
                self.afford(bare.thread_instructions as f64 * self.blocks as f64)?;
            }
            if let Some(plan) = self.simple_cure(case, &all, scope)? {
                return Ok(Outcome::Cured(plan));
            }
            if full.is_complete {
                return self.minimise(case, all).map(Outcome::Cured);
            }
        }
        Ok(outcome)
    }

    /// Stops at once if verifying so many instructions is certain to take too long.
    fn afford(&self, thread_instructions: f64) -> Result<(), Stop> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let seconds = VERIFYING_RUNS * thread_instructions / FASTEST_EMULATION / cores;
        if seconds > self.trials.budget.left()?.as_secs_f64() {
            return Err(Stop::TooLarge);
        }
        Ok(())
    }

    /// The strongest barrier, up to `scope`, that each gap allows and its language has.
    fn fill(&self, widest: &Plan, scope: Barrier) -> Plan {
        let strongest = |(&gap, &widest): (&usize, &Barrier)| {
            let language = self.trials.places.gaps[gap].language;
            let barriers = [Barrier::Cluster, Barrier::Block, Barrier::Warp].into_iter();
            let mut allowed = barriers.filter(|&barrier| barrier <= widest.min(scope));
            Some((gap, allowed.find(|&b| language.spell(b).is_some())?))
        };
        widest.iter().filter_map(strongest).collect()
    }

    /// An earlier fix, or the single barrier that runs least often.
    fn simple_cure(
        &mut self,
        case: &Case<'_>,
        all: &Plan,
        scope: Barrier,
    ) -> Result<Option<Plan>, Stop> {
        for plan in self.verified.clone() {
            if plan.values().max() == Some(&scope) && self.cures(case, &plan)? {
                return Ok(Some(plan));
            }
        }
        let costs = self.trials.costs(case.extent)?;
        let mut gaps = self.nearest_first(case, all);
        gaps.retain(|&gap| all[&gap] == scope && costs[gap].visits > 0);
        let (near, far) = gaps.split_at(SINGLES.min(gaps.len()));
        let Some(best) = self.cheapest_single(case, near.into(), scope)? else {
            return Ok(None);
        };
        // The gaps around a long loop are far from a race inside it.
        let cheaper = far.iter().copied().filter(|&gap| costs[gap] < costs[best]);
        let cheaper = self.cheapest_single(case, cheaper.take(SINGLES).collect(), scope)?;
        Ok(Some(Plan::from([(cheaper.unwrap_or(best), scope)])))
    }

    /// Of the gaps in which one barrier cures the race, the one where it runs least often; of
    /// those, the one that leaves the fewest findings, and then the simplest and the first.
    fn cheapest_single(
        &mut self,
        case: &Case<'_>,
        mut gaps: Vec<usize>,
        scope: Barrier,
    ) -> Result<Option<usize>, Stop> {
        let costs = self.trials.costs(case.extent)?;
        gaps.sort_by_key(|&gap| costs[gap]);
        for equals in gaps.chunk_by(|&a, &b| costs[a] == costs[b]) {
            let mut cures = Vec::new();
            for &index in equals {
                let plan = Plan::from([(index, scope)]);
                if self.cures(case, &plan)? {
                    let left = self.trials.check(case.extent, &plan)?.findings.len();
                    let gap = &self.trials.places.gaps[index];
                    cures.push(((left, gap.controls.len(), gap.points.len()), index));
                }
            }
            if let Some((_, best)) = cures.into_iter().min_by_key(|(cost, _)| *cost) {
                return Ok(Some(best));
            }
        }
        Ok(None)
    }

    /// Removes barriers, those that run most often first, and weakens the rest as far as they go.
    fn minimise(&mut self, case: &Case<'_>, mut plan: Plan) -> Result<Plan, Stop> {
        let costs = self.trials.costs(case.extent)?;
        let mut gaps = self.nearest_first(case, &plan);
        gaps.sort_by_key(|&gap| costs[gap]);
        for equals in gaps.chunk_by(|&a, &b| costs[a] == costs[b]).rev() {
            self.thin_out(case, &mut plan, equals.into())?;
        }
        for (gap, barrier) in plan.clone() {
            let language = self.trials.places.gaps[gap].language;
            for weaker in [Barrier::Warp, Barrier::Block] {
                let mut cheaper = plan.clone();
                cheaper.insert(gap, weaker);
                if weaker < barrier
                    && language.spell(weaker).is_some()
                    && self.cures(case, &cheaper)?
                {
                    plan = cheaper;
                    break;
                }
            }
        }
        Ok(plan)
    }

    /// Removes the barriers in `gaps` that the cure does not need: all at once, or else in halves
    /// and then one by one, the last first.
    fn thin_out(
        &mut self,
        case: &Case<'_>,
        plan: &mut Plan,
        mut gaps: Vec<usize>,
    ) -> Result<(), Stop> {
        let mut size = gaps.len();
        loop {
            for last in gaps.rchunks(size) {
                let mut fewer = plan.clone();
                fewer.retain(|gap, _| !last.contains(gap));
                if self.cures(case, &fewer)? {
                    *plan = fewer;
                }
            }
            if size == 1 {
                return Ok(());
            }
            gaps.retain(|gap| plan.contains_key(gap));
            size = size.div_ceil(2);
        }
    }

    fn cures(&mut self, case: &Case<'_>, plan: &Plan) -> Result<bool, Stop> {
        let trial = self.trials.check(case.extent, plan)?;
        Ok(trial.cures(&case.key) && !trial.adds_to(&self.original))
    }

    /// The gaps of a plan, by their distance from the lines of the race.
    fn nearest_first(&self, case: &Case<'_>, plan: &Plan) -> Vec<usize> {
        let mut gaps: Vec<usize> = plan.keys().copied().collect();
        gaps.sort_by_key(|&gap| {
            let before = &self.trials.places.gaps[gap].before;
            let lines = case.finding.accesses.iter().map(|access| &access.at);
            let lines = lines.filter(|at| at.file == before.file);
            // A gap is half a line above the line that names it.
            let distances =
                lines.map(|at| (2 * u64::from(at.line) + 1).abs_diff(2 * u64::from(before.line)));
            distances.min().unwrap_or(u64::MAX)
        });
        gaps
    }

    /// Whether the whole launch is cured, with no barrier in divergent code.
    fn verify(&mut self, case: &Case<'_>, plan: &Plan) -> Result<bool, Stop> {
        let trial = self.trials.check(Extent::Launch, plan)?;
        if !trial.cures(&case.key) || trial.adds_to(&self.original) {
            return Ok(false);
        }
        let widest = self
            .trials
            .widest(Extent::Launch, plan)?
            .unwrap_or_default();
        Ok(plan
            .iter()
            .all(|(gap, barrier)| widest.get(gap) >= Some(barrier)))
    }

    fn insertions(&self, plan: &Plan) -> Vec<Insertion> {
        let insertion = |(&gap, &barrier): (&usize, &Barrier)| {
            let gap = &self.trials.places.gaps[gap];
            Some(Insertion {
                barrier,
                before: gap.before.clone(),
                text: gap.language.spell(barrier)?.into(),
            })
        };
        let mut insertions: Vec<_> = plan.iter().filter_map(insertion).collect();
        insertions.sort_by_key(|new| (new.before.clone(), std::cmp::Reverse(new.barrier)));
        insertions.dedup_by(|a, b| a.before == b.before);
        insertions
    }

    /// Why a race survives every barrier that could be placed.
    fn explain(&self, finding: &Finding) -> Fix {
        let (kind, lines, ..) = key(finding);
        let is_one_line = lines.first() == lines.last();
        let [first, last] = [lines.first(), lines.last()].map(|at| at.map_or(0, |(_, line)| *line));
        let is_inlined = finding
            .accesses
            .iter()
            .all(|access| !access.stack.is_empty());
        let reason = match kind {
            _ if is_one_line && is_inlined && finding.call_paths().len() > 1 => {
                return Fix::NotFound(
                    "the two lines are behind one inlined call, and barriers are tried only \
                     outside it; put one between them, where every thread reaches it"
                        .into(),
                );
            }
            _ if !self.trials.places.covers(first, last) => {
                return Fix::NotFound(
                    "none of the barriers that were tried cures it, but not every line of the \
                     source could be matched with the PTX"
                        .into(),
                );
            }
            Kind::WriteWrite if is_one_line => {
                "threads write the same bytes from one line; use an atomic, or let one thread write"
            }
            _ if is_one_line => {
                "both accesses are on one line; use an atomic, or split the line around a barrier"
            }
            _ if finding.is_global() => {
                "the race remains with one around every statement that a warp or block reaches \
                 together; use atomics, a fence on each side of a flag, or a second launch"
            }
            _ => {
                "the race remains with one before and after every statement that the threads of a \
                 warp or block reach together"
            }
        };
        Fix::NoBarrier(reason.into())
    }
}
