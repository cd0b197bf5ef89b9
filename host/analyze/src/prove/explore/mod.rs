//! Follows all threads of a block from barrier to barrier, on what is known of their values.
//!
//! A thread's `n`th block barrier completes with the `n`th of every other thread that has not
//! exited, whichever instructions they wait at. So the accesses between two barriers are those
//! that can be reached from where the threads may stand after `n` barriers, and these are found
//! for one `n` after another, until nothing new comes up.

mod contents;
mod copies;
mod epoch;
mod history;
mod locals;
mod state;

use std::collections::BTreeMap;

use grace_ptx::WARP_SIZE;
use rustc_hash::FxHashSet;

use super::access::Accesses;
use super::conflicts::Conflicts;
use super::domain::{Merge, Range, Steps, Threads, ValueId, Values};
use super::findings::Findings;
use super::inputs::Inputs;
use super::limits::{GaveUp, MAX_GRID, Unrolling, budget};
use super::program::{BlockId, Constant, Notes, Op, Program, Schedule};
use crate::{SiteId, SurveyedKernel};
use epoch::{Cases, Epoch, Outcome};
use history::History;
use state::{State, World};

/// What is analysed.
pub struct Subject<'a> {
    pub kernel: &'a SurveyedKernel<'a>,
    pub inputs: &'a Inputs<'a>,
    /// The blocks along each axis, where that is known and the program asks.
    grid: [Option<u32>; 3],
    pub program: Program,
    pub schedule: Schedule,
    /// Whether values are followed through shared memory.
    pub through_shared: bool,
}

impl<'a> Subject<'a> {
    pub fn new(
        kernel: &'a SurveyedKernel<'a>,
        inputs: &'a Inputs<'a>,
        through_shared: bool,
    ) -> Result<Self, GaveUp> {
        let (program, schedule) = Program::new(kernel, through_shared)?;
        let blocks = |axis| program.reads_grid(axis).then(|| inputs.blocks(axis))?;
        Ok(Self {
            kernel,
            inputs,
            grid: [0, 1, 2].map(blocks),
            program,
            schedule,
            through_shared,
        })
    }

    /// The most blocks that there may be along each axis.
    pub fn largest_grid(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis].unwrap_or(MAX_GRID[axis]))
    }

    /// What is known of `%nctaid` along an axis.
    fn grid_size(&self, axis: usize) -> Range {
        let fewest = self.grid[axis].unwrap_or(1);
        let sizes = Steps::between(fewest.into(), self.largest_grid()[axis].into());
        Range::wrap(sizes, 32)
    }

    /// The work that one attempt may do.
    pub fn budget(&self) -> u64 {
        let operations = self.program.blocks.iter().map(|block| block.ops.len() + 1);
        budget(operations.sum(), self.kernel.shape.threads() as usize)
    }
}

/// How a branch has gone so far.
#[derive(Clone, Copy, Default)]
struct Branching {
    /// Some thread could have gone either way.
    is_undecided: bool,
    /// And no narrow range was behind that.
    is_open: bool,
}

/// One exploration of some blocks of the grid.
pub struct Explorer<'a> {
    subject: &'a Subject<'a>,
    unrolling: Unrolling,
    budget: u64,
    values: Values,
    /// The value of each slot while a block runs.
    slots: Vec<ValueId>,
    accesses: Accesses,
    branching: Vec<Branching>,
    /// Whether it is unknown, for some thread, which barrier it reaches next.
    may_be_out_of_step: bool,
    findings: Findings,
    /// The loads whose bytes may be written in their own epoch.
    distrusted: FxHashSet<SiteId>,
    /// The parameters that are not known, by index, offset and width.
    unknown_params: BTreeMap<(u16, u64, u8), ValueId>,
}

/// Explores every block whose index lies in `blocks`, and takes the work from `budget`. It stops
/// as soon as it cannot do better for any site than `to_beat`.
pub fn explore(
    subject: &Subject<'_>,
    blocks: [Range; 3],
    unrolling: Unrolling,
    budget: &mut u64,
    to_beat: Option<&Findings>,
) -> Result<Findings, GaveUp> {
    let mut explorer = Explorer::new(subject, blocks, unrolling, *budget);
    explorer.run(to_beat)?;
    *budget = budget.saturating_sub(explorer.values.work);
    explorer.mark_uncertain_sites();
    Ok(explorer.findings)
}

impl<'a> Explorer<'a> {
    fn new(
        subject: &'a Subject<'a>,
        blocks: [Range; 3],
        unrolling: Unrolling,
        budget: u64,
    ) -> Self {
        let (shape, program) = (&subject.kernel.shape, &subject.program);
        let mut values = Values::new(shape.threads() as usize);
        let unknown: Vec<ValueId> = (1..=64)
            .map(|bits| values.any(Range::unknown(bits)))
            .collect();
        let number = |value: u32| Range::exact(value.into(), 32);
        let initial = |(constant, &bits): (&Option<Constant>, &u8)| match *constant {
            None => unknown[usize::from(bits) - 1],
            Some(Constant::Any(range)) => values.any(range),
            Some(Constant::BlockIndex(axis)) => values.symbol(blocks[axis]),
            Some(Constant::GridSize(axis)) => values.symbol(subject.grid_size(axis)),
            Some(Constant::Lane) => values.by_thread(|_, t| number(t as u32 % WARP_SIZE)),
            Some(Constant::ThreadIndex(axis)) => {
                values.by_thread(|_, t| number(shape.thread_index(t as u32)[axis]))
            }
        };
        let slots = program.constants.iter().zip(&program.widths).map(initial);
        Self {
            subject,
            unrolling,
            budget,
            slots: slots.collect(),
            values,
            accesses: Accesses::default(),
            distrusted: FxHashSet::default(),
            may_be_out_of_step: false,
            unknown_params: BTreeMap::new(),
            branching: vec![Branching::default(); program.blocks.len()],
            findings: Findings::new(subject.kernel.sites.len()),
        }
    }

    fn run(&mut self, to_beat: Option<&Findings>) -> Result<(), GaveUp> {
        let kernel = self.subject.kernel;
        let everyone = Threads::matching(kernel.shape.threads() as usize, |_| true);
        let start = self.capture(0, State::default().of(everyone));
        let mut worlds = vec![World {
            states: BTreeMap::from([(0, start)]),
            ..World::default()
        }];
        let mut history = History::default();
        let mut conflicts = Conflicts::new(kernel);
        while !worlds.is_empty() {
            let mut next = BTreeMap::new();
            for world in &worlds {
                self.advance(world, &mut conflicts, &mut next)?;
            }
            if to_beat.is_some_and(|other| !self.findings.is_anywhere_better_than(other)) {
                return Err(GaveUp::NoBetter);
            }
            let limit = self.barrier_loop_limit();
            let admit = |world| history.admit(world, limit, &mut self.values);
            worlds = next.into_values().filter_map(admit).collect();
        }
        self.findings.was_cut_short |= history.has_summarised;
        Ok(())
    }

    /// Runs one epoch from `world`, once for each way that its uniform branches can go.
    fn advance(
        &mut self,
        world: &World,
        conflicts: &mut Conflicts<'_>,
        next: &mut BTreeMap<Vec<BlockId>, World>,
    ) -> Result<(), GaveUp> {
        let mut cases = Cases::default();
        cases.remaining.push(Vec::new());
        while let Some(assumptions) = cases.remaining.pop() {
            let outcome = Epoch::run(self, world, assumptions.clone(), &mut cases)?;
            let misled = self.misled(&outcome.traffic, &outcome.log);
            if !misled.is_empty() {
                self.distrusted.extend(misled);
                cases.remaining.push(assumptions);
                continue;
            }
            let (values, findings) = (&mut self.values, &mut self.findings);
            let allowance = self.budget.saturating_sub(values.work);
            values.work +=
                conflicts.check(&outcome.log, &self.accesses, values, findings, allowance)?;
            self.findings.barriers_may_differ |= outcome.waiting.len() > 1;
            if outcome.waiting.is_empty() {
                continue;
            }
            let mut world = self.pass_barrier(world, outcome);
            if let Some(other) = next.remove(&world.places()) {
                let merge = Merge {
                    widen: false,
                    alternatives: true,
                };
                world = other.merge(&world, merge, &mut self.values);
            }
            next.insert(world.places(), world);
        }
        Ok(())
    }

    /// The world after the barrier that ends an epoch.
    fn pass_barrier(&mut self, before: &World, outcome: Outcome) -> World {
        let (kernel, log) = (self.subject.kernel, &outcome.log);
        let has_lost_threads = before.has_lost_threads || !log.exits.is_empty();
        let is_certain = !has_lost_threads && before.states.len() == 1 && !outcome.has_guessed;
        let mut contents = before.contents.clone();
        if self.subject.through_shared {
            contents = self.write_shared(contents, &outcome.traffic, log, is_certain);
        }
        World {
            left_behind: self.accesses.left_behind(log, kernel, &mut self.values),
            states: outcome.waiting,
            contents,
            has_lost_threads,
        }
    }

    /// How many worlds may stand at the same barriers before further ones are summarised.
    fn barrier_loop_limit(&mut self) -> usize {
        let mut branches = self.branching.iter().zip(&self.subject.schedule.notes);
        self.values.work += branches.len() as u64 / 4;
        let is_uncertain = |(branch, notes): (&Branching, &Notes)| {
            branch.is_undecided && notes.decides_barrier && notes.leaves_loop
        };
        match branches.any(is_uncertain) {
            true => self.unrolling.uncertain,
            false => self.unrolling.counted,
        }
    }

    /// A state as it enters a block, with the values that the slots have now.
    fn capture(&mut self, block: BlockId, mut state: State) -> State {
        let live = &self.subject.schedule.notes[block].live;
        self.values.work +=
            (16 + live.len() + 2 * state.locals.len() + 16 * state.copies.iter().len()) as u64;
        state.live.clear();
        state
            .live
            .extend(live.iter().map(|slot| self.slots[slot.index()]));
        state
    }

    /// Notes the sites that a branch which could go either way decides on.
    fn mark_uncertain_sites(&mut self) {
        for site in &mut self.findings.sites {
            site.is_conditional = self.may_be_out_of_step;
        }
        let graph = self.subject.schedule.control_dependences();
        let undecided = (graph.nodes()).filter(|&node| self.branching[node as usize].is_undecided);
        let is_decided = graph.before(undecided.flat_map(|n| graph.predecessors(n)).copied());
        let blocks = self.subject.program.blocks.iter().zip(is_decided);
        let decided = blocks.filter_map(|(block, is)| is.then_some(block));
        for op in decided.flat_map(|block| &block.ops) {
            if let Op::Access { site, .. } = op {
                self.findings.sites[site.index()].is_conditional = true;
            }
        }
    }
}
