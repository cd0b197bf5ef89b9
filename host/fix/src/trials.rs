//! Runs the kernel with barriers added, and remembers what came of it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering;

use grace_engine::{Backend, Options, Session};
use grace_ir::flow::Node;
use grace_launch::Launch;
use grace_ptx::{FunctionId, Place, Shape};
use grace_report::{Barrier, Finding, Kind, Report, Severity};

use crate::edit::{self, Additions};
use crate::places::Places;
use crate::{Budget, Stop, is_race, uniformity, visits};

/// The barrier in each of some gaps, by index.
pub type Plan = BTreeMap<usize, Barrier>;

/// What is run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// This block alone, which is quick and proves nothing.
    Block([u32; 3]),
    Launch,
}

/// How often a barrier in some gap would run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// By all threads, in the PTX as it is.
    pub visits: u64,
    /// The loops around it in the source, of which the PTX may not show all.
    loops: usize,
}

/// What makes two findings the same: the kind, the outermost lines in order, the
/// variables and the call paths.
pub type Key = (Kind, Lines, Vec<String>, Vec<Lines>);

type Lines = Vec<(String, u32)>;

pub fn key(finding: &Finding) -> Key {
    let outermost = finding.accesses.iter().map(|access| &access.at);
    let mut lines: Lines = outermost.map(|at| (at.file.clone(), at.line)).collect();
    lines.sort();
    let owned = |path: Vec<(&str, u32)>| {
        path.into_iter()
            .map(|(file, line)| (file.into(), line))
            .collect()
    };
    let variables = finding.variables().into_iter().map(Into::into).collect();
    let paths = finding.call_paths().into_iter().map(owned).collect();
    (finding.kind, lines, variables, paths)
}

/// What one check found.
pub struct Trial {
    pub findings: BTreeMap<Key, Severity>,
    /// Whether the kernel ended, all of it was checked, and it has nothing worse than races.
    pub is_complete: bool,
    pub thread_instructions: u64,
}

impl Trial {
    pub fn new(report: &Report) -> Self {
        let findings = || (report.findings.iter()).filter(|f| f.kind != Kind::UndefinedValue);
        Self {
            findings: findings().map(|f| (key(f), f.severity)).collect(),
            is_complete: report.unchecked.is_empty() && findings().all(is_race),
            thread_instructions: report.stats.thread_instructions,
        }
    }

    /// Whether this is a complete check that lacks `race`.
    pub fn cures(&self, race: &Key) -> bool {
        self.is_complete && !self.findings.contains_key(race)
    }

    /// Whether it has a finding that `before` lacks, or has only as a note.
    pub fn adds_to(&self, before: &Self) -> bool {
        self.findings.iter().any(|(key, &severity)| {
            let known = before.findings.get(key);
            known.is_none_or(|&known| known == Severity::Note && severity == Severity::Error)
        })
    }
}

pub struct Trials {
    pub places: Places,
    pub budget: Budget,
    /// The launch, whose module and grid are replaced for each run.
    launch: Launch,
    shape: Shape,
    options: Options,
    session: Session,
    checked: BTreeMap<(Extent, Plan), Rc<Trial>>,
    watched: BTreeMap<(Extent, Plan), Option<Plan>>,
    costs: BTreeMap<Extent, Rc<[Cost]>>,
}

impl Trials {
    pub fn new(
        launch: Launch,
        options: &Options,
        places: Places,
        budget: Budget,
    ) -> Result<Self, Stop> {
        Ok(Self {
            places,
            budget,
            shape: launch.shape,
            launch,
            options: Options {
                picture: false,
                ..options.clone()
            },
            session: Session::open(Backend::Cpu)?,
            checked: BTreeMap::new(),
            watched: BTreeMap::new(),
            costs: BTreeMap::new(),
        })
    }

    /// Checks the kernel with the barriers of `plan`.
    pub fn check(&mut self, extent: Extent, plan: &Plan) -> Result<Rc<Trial>, Stop> {
        if let Some(trial) = self.checked.get(&(extent, plan.clone())) {
            return Ok(trial.clone());
        }
        self.set_timeout()?;
        // For one block, proving sites safe takes longer than watching them.
        self.options.prune = extent == Extent::Launch && self.shape.blocks() > 16;
        self.prepare(extent, plan);
        grace_trim::guard_hoisted(&mut self.launch.module, self.launch.entry);
        let report = self.session.check(&self.launch, &self.options)?.report;
        let trial = Rc::new(Trial::new(&report));
        if !trial.is_complete {
            self.set_timeout()?;
        }
        self.checked.insert((extent, plan.clone()), trial.clone());
        Ok(trial)
    }

    /// Runs the kernel with the barriers of `plan`, and gives the widest barrier that would not be
    /// in divergent code for each of them, or for every gap if the plan is empty. A gap where even
    /// a warp is divided is left out. `None` means that the kernel did not end.
    pub fn widest(&mut self, extent: Extent, plan: &Plan) -> Result<Option<Plan>, Stop> {
        if let Some(widest) = self.watched.get(&(extent, plan.clone())) {
            return Ok(widest.clone());
        }
        self.set_timeout()?;
        let moved = self.prepare(extent, plan);
        let relocate = |place: &Place| Place {
            statement: moved
                .get(&place.function)
                .map_or(place.statement, |nodes| nodes[place.statement as usize]),
            ..*place
        };
        let gaps = self.places.gaps.iter().enumerate();
        let gaps = gaps.filter(|(index, _)| plan.is_empty() || plan.contains_key(index));
        let controls = gaps.clone().flat_map(|(_, gap)| &gap.controls);
        let branches: BTreeSet<Place> = controls.map(relocate).collect();
        let uniformity = uniformity::measure(&self.launch, &branches, &self.options)?;
        let widest = uniformity.map(|uniformity| {
            let allowed = gaps.filter_map(|(index, gap)| {
                let limits = gap.controls.iter().map(|at| uniformity[&relocate(at)]);
                Some((index, limits.min().unwrap_or(Some(Barrier::Cluster))?))
            });
            allowed.collect::<Plan>()
        });
        if widest.is_none() {
            self.set_timeout()?;
        }
        self.watched.insert((extent, plan.clone()), widest.clone());
        Ok(widest)
    }

    /// For each gap, what a barrier there would cost.
    pub fn costs(&mut self, extent: Extent) -> Result<Rc<[Cost]>, Stop> {
        if !self.costs.contains_key(&extent) {
            self.set_timeout()?;
            self.prepare(extent, &Plan::new());
            let counts = visits::count(&self.launch, &self.places.gaps, &self.options)?;
            self.set_timeout()?;
            let gaps = counts.into_iter().zip(&self.places.gaps);
            let costs = gaps.map(|(visits, gap)| Cost {
                visits,
                loops: gap.loops,
            });
            self.costs.insert(extent, costs.collect());
        }
        Ok(self.costs[&extent].clone())
    }

    /// Gives the next run the time that is left. After a run that did not end, the error says if
    /// the clock or the user stopped it.
    fn set_timeout(&mut self) -> Result<(), Stop> {
        let monitor = self.options.monitor.as_ref();
        if monitor.is_some_and(|monitor| monitor.interrupted.load(Ordering::Relaxed)) {
            return Err(Stop::Interrupted);
        }
        self.options.timeout = Some(self.budget.left()?);
        Ok(())
    }

    /// Sets the launch up, and gives the new index of each statement of the functions that changed.
    fn prepare(&mut self, extent: Extent, plan: &Plan) -> BTreeMap<FunctionId, Vec<Node>> {
        let mut additions: BTreeMap<FunctionId, Additions> = BTreeMap::new();
        for (&gap, &barrier) in plan {
            for (function, point) in &self.places.gaps[gap].points {
                let points = additions.entry(*function).or_default();
                let strongest = points.entry(point.clone()).or_insert(barrier);
                *strongest = barrier.max(*strongest);
            }
        }
        let launch = &mut self.launch;
        launch.module = self.places.module.clone();
        launch.shape = self.shape;
        if let Extent::Block(block) = extent {
            edit::pin_block(&mut launch.module, launch.entry, &self.shape, block);
            launch.shape.grid = [1; 3];
        }
        let insert = |(id, points): (FunctionId, Additions)| {
            let function = &mut launch.module.functions[id.index()];
            (id, edit::insert_barriers(function, &points))
        };
        additions.into_iter().map(insert).collect()
    }
}
