//! Executes a pipeline's code for one cluster, until it ends or needs an answer.
//!
//! Warps take turns. Within a warp the lanes that are furthest behind run first, so that they
//! converge again. The order changes nothing in a kernel that is well-synchronised.

mod barriers;
mod events;
mod foresight;
mod leaps;
mod memory;
mod peeks;
mod step;
mod tensor_maps;
mod waits;
mod windows;

use std::collections::BTreeSet;
use std::rc::Rc;

use grace_ptx::{Place, WARP_SIZE};

use super::budget::{Budget, Work};
use super::code::{Code, Position};
use super::numbers::{Evaluator, Interval, Knowledge, Question, Sums, Value};
use super::record::{Record, RoundId, WarpEvent};
use super::state::{Name, Path, Row, State, Status, Warp};
use super::{Attempt, BoxOf, Doubt, Guard, Peeks, Pipeline};
use crate::prove::program::{End, Slot};
use crate::{Inputs, SurveyedKernel, TracedInstructions};
use leaps::Progress;

/// Why a run has stopped.
pub enum Halt {
    /// Every thread has exited, or one has trapped.
    Ended,
    /// No warp can go on without an answer, which is needed at this place.
    Asks(Question, Position),
}

/// Why some lanes cannot execute their next operation.
enum Stop {
    /// Other threads must do something first.
    Waits,
    /// The other lanes of their warp must come, or exit.
    Converges,
    /// Only these of them can execute it together.
    Splits(u32),
    Asks(Question),
    Traps,
    Doubts(Doubt),
}

impl From<Question> for Stop {
    fn from(question: Question) -> Self {
        Self::Asks(question)
    }
}

fn doubt<T>(what: &str, at: Option<Place>) -> Result<T, Stop> {
    Err(Stop::Doubts(Doubt::new(what, at)))
}

/// What is the same for every path of one attempt.
pub struct Machine<'a> {
    kernel: &'a SurveyedKernel<'a>,
    traced: &'a TracedInstructions,
    inputs: &'a Inputs<'a>,
    box_of: BoxOf<'a>,
    pub code: &'a Code,
    guarded: BTreeSet<Guard>,
    peeks: Peeks,
    follows_quotients: bool,
    foresees_loads: bool,
    /// The generic addresses that have been found to lie in allocations.
    allocated: BTreeSet<u64>,
    /// For each warp, the value of each constant.
    constants: Vec<Vec<Row>>,
    pub sums: Sums,
    pub record: Record,
    pub budget: Budget,
    /// Whether a loop has turned in this run.
    has_turned: bool,
    /// The depth of the outermost loop that has turned in this pass.
    turned: Option<u32>,
    /// The operations of the leaps that have failed.
    wasted: u64,
}

/// One warp's turn. The path that runs is taken out of the state meanwhile.
struct Turn<'r, 'a> {
    machine: &'r mut Machine<'a>,
    state: &'r mut State,
    warp: usize,
    /// Whether the lanes may not really be here, in a detour.
    is_uncertain: bool,
    /// Whether no warp could move in the pass before.
    is_eager: bool,
}

impl<'a> Machine<'a> {
    pub fn new(
        pipeline: &'a Pipeline<'a>,
        record: Record,
        attempt: Attempt<'_>,
        budget: Budget,
    ) -> Self {
        let (kernel, code) = (pipeline.kernel, &pipeline.code);
        let constants = |warp| {
            let rows = code.constants.iter();
            rows.map(|&constant| memory::constant(kernel, constant, warp))
                .collect()
        };
        Self {
            kernel,
            traced: pipeline.traced,
            inputs: pipeline.inputs,
            box_of: pipeline.box_of,
            code,
            guarded: attempt.guarded.clone(),
            peeks: attempt.peeks,
            follows_quotients: attempt.follows_quotients,
            foresees_loads: attempt.foresees_loads,
            allocated: BTreeSet::new(),
            constants: (0..kernel.cluster_size() * kernel.shape.warps())
                .map(constants)
                .collect(),
            sums: Sums::default(),
            record,
            budget,
            has_turned: false,
            turned: None,
            wasted: 0,
        }
    }

    /// A cluster before it starts. Its index is a symbol along each axis that has none.
    pub fn start(&self, index: [Option<u32>; 3]) -> State {
        let shape = &self.kernel.shape;
        let warp = |number: u32| {
            let before = number % shape.warps() * WARP_SIZE;
            let live = !u32::MAX.unbounded_shl(shape.threads() - before);
            let path = Path {
                lanes: live,
                at: (0, 0),
                status: Status::Free,
                question: None,
                registers: vec![Row::UNKNOWN; self.code.registers()],
                locals: Default::default(),
            };
            Warp {
                paths: vec![path],
                live,
                ..Warp::default()
            }
        };
        let index = index.into_iter().enumerate();
        let index =
            index.filter_map(|(axis, n)| Some((Name::ClusterIndex(axis), Value::of(n?.into()))));
        State {
            warps: (0..self.constants.len() as u32).map(warp).collect(),
            values: index.chain([(Name::Events, Value::of(0))]).collect(),
            known: Knowledge::new(self.budget.clone()),
            ..State::default()
        }
    }

    /// Runs as far as it can, and adds to `rounds`. Also tells whether some loop turned.
    pub fn run(
        &mut self,
        state: &mut State,
        rounds: &mut Vec<RoundId>,
    ) -> Result<(Halt, bool), Doubt> {
        self.has_turned = false;
        let mut progress = Progress::after(std::mem::take(rounds));
        let halt = self.run_on(state, &mut progress)?;
        *rounds = progress.rounds;
        Ok((
            halt.expect("only the trial of a leap ends with no halt"),
            self.has_turned,
        ))
    }

    /// Lets the warps take turns until they halt, or until the trial of a leap is over.
    fn run_on(
        &mut self,
        state: &mut State,
        progress: &mut Progress<'_>,
    ) -> Result<Option<Halt>, Doubt> {
        // Lanes that are ahead of others of their warp run only if nothing else can.
        let mut is_eager = false;
        loop {
            let (mut has_moved, mut has_trapped) = (false, false);
            self.turned = None;
            for warp in 0..state.warps.len() {
                let mut turn = Turn {
                    machine: self,
                    state,
                    warp,
                    is_uncertain: false,
                    is_eager,
                };
                match turn.take() {
                    Ok(moved) => has_moved |= moved,
                    Err(Stop::Doubts(doubt)) => return Err(doubt),
                    Err(_) => has_trapped = true,
                }
            }
            if let Some((round, events)) = self.record.end_round() {
                progress.rounds.push(round);
                self.count_events(state, events);
            }
            if has_trapped {
                let what = "the kernel can trap in a way that is not a plain assertion";
                return Err(Doubt::new(what, None));
            } else if has_moved {
                (is_eager, progress.passes) = (false, progress.passes + 1);
                if let Some(depth) = self.turned.filter(|_| !progress.is_over(state)) {
                    self.has_turned = true;
                    self.try_leap(state, progress, depth as usize);
                }
                if progress.is_over(state) {
                    return Ok(None);
                }
                continue;
            }
            let paths = || state.warps.iter().flat_map(|warp| &warp.paths);
            // An inner loop goes first, so that warps with little to do do not get far ahead.
            let asking = paths().filter_map(|path| Some((path.question.as_deref()?, path.at)));
            let depth = |&(_, at): &(_, Position)| std::cmp::Reverse(self.code.blocks[at.0].depth);
            if let Some((question, at)) = asking.min_by_key(depth) {
                return Ok(Some(Halt::Asks(question.clone(), at)));
            } else if paths().next().is_none() {
                return Ok(Some(Halt::Ended));
            } else if std::mem::replace(&mut is_eager, true) {
                let waiting = paths().min_by_key(|path| path.status != Status::Free);
                let at = waiting.and_then(|path| self.place_of(path));
                return Err(Doubt::stall("threads may wait for ever", at));
            }
        }
    }

    fn take_step(&self) -> Result<(), Stop> {
        self.budget.spend(Work::Operation, 1);
        self.budget.check().map_err(Stop::Doubts)
    }

    fn count_events(&mut self, state: &mut State, events: usize) {
        if let Some(count) = state.values.get_mut(&Name::Events) {
            let sum = self
                .sums
                .linear(*count, 64)
                .and_then(|sum| sum.plus(events as i128));
            *count = sum.map_or(Value::UNKNOWN, |sum| self.sums.value(&sum, 64));
        }
    }

    /// The instruction at which a path is held.
    fn place_of(&self, path: &Path) -> Option<Place> {
        let index = path.at.1 - usize::from(path.status != Status::Free);
        self.code.blocks[path.at.0].ops.get(index)?.step.place
    }
}

impl Turn<'_, '_> {
    fn paths(&mut self) -> &mut Vec<Path> {
        &mut self.state.warps[self.warp].paths
    }

    fn rank(&self) -> u32 {
        self.warp as u32 / self.machine.kernel.shape.warps()
    }

    fn row<'p>(&'p self, path: &'p Path, slot: Slot) -> &'p Row {
        match slot.index().checked_sub(path.registers.len()) {
            Some(constant) => &self.machine.constants[self.warp][constant],
            None => &path.registers[slot.index()],
        }
    }

    fn bits(&self, slot: Slot) -> u8 {
        self.machine.code.widths[slot.index()]
    }

    fn evaluator(&mut self, at: Position, is_exact: bool) -> Evaluator<'_> {
        Evaluator {
            sums: &mut self.machine.sums,
            known: &mut self.state.known,
            at,
            is_exact: is_exact && !self.is_uncertain,
            follows_quotients: self.machine.follows_quotients,
        }
    }

    /// A new symbol for any value of this width.
    fn fresh(&mut self, bits: u8) -> Value {
        self.evaluator((0, 0), true)
            .fresh(bits, Interval::of_width(bits))
    }

    /// Gives a path back to its warp.
    fn put(&mut self, path: Path) {
        let index = self.paths().partition_point(|other| other.at <= path.at);
        self.paths().insert(index, path);
    }

    /// Runs the warp until it must wait or a loop turns. Tells whether it moved.
    fn take(&mut self) -> Result<bool, Stop> {
        let (code, mut has_moved, mut index) = (self.machine.code, false, 0);
        while let Some(path) = self.paths().get(index) {
            // Whether the lanes need others of their own warp.
            let mut converges = matches!(
                path.status,
                Status::InWarp(_)
                    | Status::AtBarrier {
                        is_counted: false,
                        ..
                    }
                    | Status::InCluster
            );
            if path.status == Status::Free && path.question.is_none() {
                let mut path = self.paths().remove(index);
                let at = path.at;
                let is_alongside =
                    |other: &mut Path| other.at == at && other.status == Status::Free;
                let alongside = Vec::from_iter(self.paths().extract_if(.., is_alongside));
                alongside.iter().for_each(|other| path.absorb(other, code));
                let result = self.advance(&mut path);
                let (is_further, has_turned) = (path.at != at, matches!(result, Ok(true)));
                let changes =
                    is_further || result.is_ok() || matches!(result, Err(Stop::Splits(_)));
                converges = matches!(result, Err(Stop::Converges));
                match result {
                    Ok(_) | Err(Stop::Waits | Stop::Converges) => {}
                    Err(Stop::Asks(question)) => path.question = Some(Rc::new(question)),
                    Err(Stop::Splits(lanes)) => {
                        // Both get to execute the operation, before they can converge again.
                        self.split(&mut path, lanes)?;
                    }
                    Err(stop @ (Stop::Traps | Stop::Doubts(_))) => return Err(stop),
                }
                let is_held = path.status != Status::Free || path.lanes == 0;
                // The last warp to come does not run ahead. Otherwise they would take turns at being
                // last, and the schedule would repeat less often than the loop.
                let meets_warps =
                    matches!(path.status, Status::InWarpgroup | Status::AtBarrier { .. });
                if path.lanes != 0 {
                    self.put(path);
                }
                if is_held {
                    self.release();
                }
                has_moved |= changes || !alongside.is_empty();
                if has_turned || meets_warps {
                    break;
                } else if changes || !alongside.is_empty() {
                    index = 0;
                    continue;
                }
            }
            if !converges && !self.is_eager {
                break;
            }
            index += 1;
        }
        Ok(has_moved)
    }

    /// Executes a path's next operation for each part of it in turn, starting with these `lanes`.
    fn split(&mut self, path: &mut Path, lanes: u32) -> Result<(), Stop> {
        let op = &self.machine.code.blocks[path.at.0].ops[path.at.1];
        let mut part = Path {
            lanes,
            ..path.clone()
        };
        path.lanes &= !lanes;
        self.step(&mut part, op)?;
        part.at.1 += 1;
        self.put(part);
        self.release();
        Ok(())
    }

    /// Runs a path until it is held, reaches other lanes of its warp, or divides. Tells whether a
    /// loop has turned.
    fn advance(&mut self, path: &mut Path) -> Result<bool, Stop> {
        let code = self.machine.code;
        loop {
            let block = &code.blocks[path.at.0];
            while let Some(op) = block.ops.get(path.at.1) {
                self.step(path, op)?;
                path.at.1 += 1;
                if path.status != Status::Free || self.has_company(path) {
                    return Ok(false);
                }
            }
            self.machine.take_step()?;
            let from = path.at.0;
            let to = match block.end {
                End::Exit => return self.exit(path).map(|()| false),
                End::Jump(to) | End::Barrier(to) => to,
                End::Branch { condition, targets } => self.branch(path, condition, targets)?,
            };
            path.at = (to, 0);
            if to <= from {
                let (depth, turned) = (code.blocks[to].depth, &mut self.machine.turned);
                *turned = Some(turned.map_or(depth, |other| other.min(depth)));
            }
            if to <= from || !self.paths().is_empty() {
                return Ok(to <= from);
            }
        }
    }

    /// Whether other lanes of the warp are at the same place.
    fn has_company(&mut self, path: &Path) -> bool {
        self.paths()
            .iter()
            .any(|other| other.at == path.at && other.status == Status::Free)
    }

    /// The block that a path goes on to. Lanes that go the other way become a path of their own.
    fn branch(
        &mut self,
        path: &mut Path,
        condition: Slot,
        targets: [usize; 2],
    ) -> Result<usize, Stop> {
        let block = &self.machine.code.blocks[path.at.0];
        let common = self.row(path, condition).common(path.lanes);
        if let Some(sides) = common
            .and_then(Value::outcomes)
            .filter(|_| block.detour.is_none())
        {
            return self.branch_on_peek(path, sides.map(|side| targets[usize::from(side != 0)]));
        }
        let [no, yes] = self.sides(path, condition, block.detour.is_none())?;
        if no & yes != 0 {
            if block.detour.is_none() {
                let what = "a branch that decides a barrier or a loop depends on data that threads may not agree on";
                self.machine.record.wants_words = true;
                return doubt(what, block.place);
            }
            return self.take_both_ways(path, [no, yes], targets);
        }
        if no == 0 || yes == 0 {
            return Ok(targets[usize::from(no == 0)]);
        }
        // A loop's turn is noted with the lanes that are furthest behind.
        let (behind, lanes) = (usize::from(targets[1] < targets[0]), [no, yes]);
        self.put(Path {
            lanes: lanes[1 - behind],
            at: (targets[1 - behind], 0),
            ..path.clone()
        });
        path.lanes = lanes[behind];
        Ok(targets[behind])
    }

    fn exit(&mut self, path: &mut Path) -> Result<(), Stop> {
        self.check_have_waited(path.lanes)?;
        self.machine.record.push(&WarpEvent {
            warp: self.warp as u32,
            lanes: path.lanes,
            instruction: None,
            words: Vec::new(),
        });
        self.state.warps[self.warp].live &= !std::mem::take(&mut path.lanes);
        Ok(())
    }
}
