//! Runs one warp for a time slice.

use super::barrier::{ClusterBarrier, Waiter};
use super::call::{self, Stack};
use super::collective::Arrivals;
use super::context::Activity;
use super::dump::Wait;
use super::pace::Pace;
use super::paths::{Path, Paths};
use super::resolve::Use;
use super::tcgen05::Hold;
use super::transfer::Copies;
use super::watch::WarpWatch;
use super::{Context, Halt};
use crate::lanes::{self, Row};
use crate::program::{Action, Control, Program};
use crate::registers::{Registers, Slot};
use crate::space::RANK_SHIFT;
use crate::step::{Flow, Step, run_vectorized};
use crate::{Order, Stop};

/// Polls after which lanes are taken to be waiting for the other lanes of their warp.
const POLLS_BEFORE_YIELD: u32 = 32;
/// Ops after which lanes let the others of their warp run, whatever they are doing.
const OPS_BEFORE_YIELD: u32 = 1 << 16;

/// One warp of a resident block.
pub struct Warp {
    pub rows: Vec<Row>,
    pub predicates: Vec<u32>,
    pub stack: Stack,
    pub activity: Activity,
    pub lanes: Lanes,
}

/// Where each lane of a warp is.
#[derive(Default)]
pub struct Lanes {
    /// Those that have not exited.
    pub live: u32,
    pub ready: Paths,
    pub arrivals: Arrivals,
    pub at_barrier: Vec<Waiter>,
    pub cluster_barrier: ClusterBarrier,
    /// Those that wait for the rest at a [`Control::Aligned`].
    gathering: Paths,
    /// Those that have tried one, and wait for tensor memory to change.
    pub held: Option<(Path, Hold)>,
    /// See [`Context::polls`].
    pub polls: u32,
    /// Ops run since all the ready lanes were last together, or some yielded.
    apart_for: u32,
    /// Instructions executed, per active lane.
    pub instructions: u64,
}

impl Warp {
    pub fn new(program: &Program) -> Self {
        Self {
            rows: vec![Row::ZERO; program.rows as usize],
            predicates: vec![0; program.predicates as usize],
            stack: Stack::default(),
            activity: Activity {
                atomics: Row::ZERO,
                copies: Copies::default(),
                hold: None,
                marks: Default::default(),
            },
            lanes: Lanes::default(),
        }
    }

    pub fn registers<'a>(&'a mut self, program: &'a Program) -> Registers<'a> {
        Registers {
            rows: &mut self.rows,
            constants: &program.constants,
            predicates: &mut self.predicates,
        }
    }

    /// Puts `live` lanes at the start of the kernel, with `fresh` in unwritten local memory.
    pub fn start(&mut self, program: &Program, rank: u32, live: u32, fresh: u32) {
        let kernel = program.kernel();
        self.predicates.fill(0);
        self.stack.reset(kernel.frame.bytes, fresh);
        call::begin_kernel(&mut self.registers(program), kernel);
        *self.registers(program).row_mut(Slot::RANK) = Row::splat(rank << RANK_SHIFT);
        self.activity.atomics = Row::ZERO;
        self.activity.copies.clear();
        self.activity.marks.forget(lanes::ALL);
        let lanes = &mut self.lanes;
        lanes.cluster_barrier = ClusterBarrier::default();
        lanes.gathering.clear();
        lanes.held = None;
        lanes.live = live;
        lanes.ready.clear();
        lanes.ready.add(kernel.start, live);
        lanes.arrivals.clear();
        lanes.at_barrier.clear();
        (lanes.polls, lanes.apart_for, lanes.instructions) = (0, 0, 0);
    }
}

impl Lanes {
    /// Runs until the budget is spent or no lane is ready.
    pub fn run(
        &mut self,
        cx: &mut Context,
        watch: Option<WarpWatch>,
        pace: Option<&mut Pace>,
    ) -> Result<(), Box<Stop>> {
        let budget = cx.budget;
        if !cx.activity.marks.is_empty() {
            (self.ready.iter()).for_each(|path| cx.drop_dead_marks(path.pc, path.lanes));
        }
        let result = match (watch, pace) {
            (Some(mut watch), _) => self.run_traced(cx, &mut watch),
            (None, Some(pace)) => self.run_traced(cx, pace),
            (None, None) => run_vectorized(
                #[inline(always)]
                || self.run_traced(cx, &mut ()),
            ),
        };
        self.share_fairly(cx.polls, budget.abs_diff(cx.budget));
        result.map_err(|(halt, pc)| {
            let mut stop = halt.at(cx.launch.program.place(pc), cx.block.number, cx.warp);
            if let Stop::Fault(fault) = &mut *stop {
                cx.name_object(fault);
            }
            stop
        })
    }

    /// The lanes that wait at anything but a block's barrier, and what for.
    pub fn describe(&self) -> impl Iterator<Item = (Path, Wait)> {
        let for_rest = |path: Path| Wait::Collective {
            name: "warp-wide instruction",
            members: self.live,
            missing: self.live & !path.lanes,
        };
        let at_cluster = self.cluster_barrier.waiting.iter();
        (self.arrivals.describe(self.live))
            .chain(
                self.gathering
                    .iter()
                    .map(move |path| (path, for_rest(path))),
            )
            .chain(at_cluster.map(|path| (path, Wait::ClusterBarrier)))
            .chain(
                self.held
                    .map(|(path, hold)| (path, Wait::TensorMemory(hold))),
            )
    }

    fn step_if_gathered(&mut self, cx: &mut Context) -> Flow {
        let Some(Path { pc, lanes }) = self.gathering.iter().find(|path| path.lanes == self.live)
        else {
            return Ok(());
        };
        self.gathering.clear();
        match &cx.launch.program.ops[pc as usize].action {
            Action::Control(control) if let Control::Aligned(step) = &**control => {
                cx.pc = pc;
                cx.follow_aligned(lanes, Use::Read);
                step(cx, lanes)?;
                cx.follow_aligned(lanes, Use::Write);
            }
            _ => unreachable!("lanes gather only at aligned steps"),
        }
        match cx.activity.hold.take() {
            Some(hold) => self.held = Some((Path { pc, lanes }, hold)),
            None => self.ready.add(pc + 1, lanes),
        }
        Ok(())
    }

    /// Lanes wait to reconverge for as long as is plausible, but not for ever: those that run
    /// may be waiting for a lock or a flag that the others hold.
    fn share_fairly(&mut self, polls: u32, spent: u32) {
        (self.polls, self.apart_for) = (polls, self.apart_for + spent);
        if !self.ready.is_diverged() {
            (self.polls, self.apart_for) = (0, 0);
        } else if self.polls >= POLLS_BEFORE_YIELD || self.apart_for >= OPS_BEFORE_YIELD {
            (self.polls, self.apart_for) = (0, 0);
            self.ready.yield_next();
        }
    }

    #[inline(always)]
    fn run_traced(&mut self, cx: &mut Context, trace: &mut impl Trace) -> Result<(), Failure> {
        while cx.budget > 0
            && let Some((path, limit)) = self.ready.take()
        {
            self.run_path(cx, path, limit, trace)?;
        }
        Ok(())
    }

    /// Runs lanes together until they part or wait, or catch up with others at `limit`.
    #[inline(always)]
    fn run_path(
        &mut self,
        cx: &mut Context,
        Path { mut pc, lanes }: Path,
        limit: u32,
        trace: &mut impl Trace,
    ) -> Result<(), Failure> {
        let ops = cx.launch.program.ops.as_slice();
        let mut instructions = 0;
        let result = loop {
            let op = &ops[pc as usize];
            let enabled = lanes & cx.regs.test(op.guard);
            if trace.pauses(cx, pc, enabled) {
                self.ready.add(pc, lanes);
                cx.end_slice();
                break Ok(());
            }
            if trace.defers(cx, Path { pc, lanes }, &self.ready) {
                self.ready.add(pc, lanes);
                self.ready.stand_aside(lanes);
                break Ok(());
            }
            cx.pc = pc;
            if !cx.activity.marks.is_empty()
                && let held_back @ 1.. = cx.follow(lanes, enabled)
            {
                self.ready.add(cx.launch.program.after_steps(pc), held_back);
                self.ready.add(pc, lanes & !held_back);
                break Ok(());
            }
            instructions += op.instructions;
            cx.budget -= 1;
            trace.op(cx, pc, lanes);
            match op.action {
                Action::Step(ref step) => {
                    if enabled != 0
                        && let Err(halt) = trace.step(cx, step, pc, enabled)
                    {
                        break Err(halt);
                    }
                    pc += 1;
                }
                Action::Branch { taken, otherwise } => {
                    if taken.min(otherwise) <= pc {
                        trace.loop_end(cx, pc, lanes);
                    }
                    if enabled != lanes && enabled != 0 {
                        self.ready.add(taken, enabled);
                        self.ready.add(otherwise, lanes & !enabled);
                        break Ok(());
                    }
                    pc = if enabled == 0 { otherwise } else { taken };
                }
                Action::Control(_) if enabled == 0 => pc += 1,
                Action::Control(ref control) => {
                    self.ready.add(pc + 1, lanes & !enabled);
                    break self.control(cx, control, pc, enabled);
                }
            }
            if pc >= limit || cx.budget <= 0 {
                self.ready.add(pc, lanes);
                break Ok(());
            }
        };
        self.instructions += u64::from(instructions) * u64::from(lanes.count_ones());
        result.map_err(|halt| (halt, pc))
    }

    #[inline(always)]
    fn control(&mut self, cx: &mut Context, control: &Control, pc: u32, lanes: u32) -> Flow {
        match control {
            Control::Switch { index, targets } => {
                for (index, lanes) in cx.regs.row(*index).groups(lanes) {
                    let target = targets.get(index as usize).ok_or_else(|| {
                        let message = format!("brx.idx has no target {index}");
                        Halt::trap(lanes::first(lanes), message)
                    })?;
                    self.ready.add(*target, lanes);
                }
            }
            Control::Call(site) => call::enter(cx, site, pc, lanes, &mut self.ready)?,
            Control::Return(function) => call::leave(cx, *function, lanes, &mut self.ready),
            Control::Exit => {
                self.live &= !lanes;
                cx.activity.marks.forget(lanes);
                cx.observer.exit(cx.warp_in_cluster, lanes);
                self.arrivals.settle(cx, self.live, &mut self.ready);
                self.step_if_gathered(cx)?;
            }
            Control::Aligned(_) => {
                self.gathering.add(pc, lanes);
                self.step_if_gathered(cx)?;
            }
            &Control::ClusterArrive(ordering) => {
                cx.show_order(|warp| Order::ClusterArrive {
                    warp,
                    lanes,
                    ordering,
                });
                cx.cluster.barrier_in_use = true;
                self.cluster_barrier.arrived |= lanes;
                self.ready.add(pc + 1, lanes);
            }
            Control::ClusterWait => {
                let lanes = self
                    .cluster_barrier
                    .wait(Path { pc, lanes }, &mut self.ready);
                cx.show_order(|warp| Order::ClusterPass { warp, lanes });
            }
            Control::Barrier(barrier) => barrier.reach(cx, pc, lanes, &mut self.at_barrier)?,
            Control::Collective(collective) => {
                let path = Path { pc, lanes };
                (self.arrivals).join(cx, collective, path, self.live, &mut self.ready);
            }
        }
        Ok(())
    }
}

/// A halt, and the op that caused it.
type Failure = (Box<Halt>, u32);

/// Follows a warp op by op.
pub trait Trace {
    fn op(&mut self, _cx: &Context, _pc: u32, _lanes: u32) {}

    /// Whether the slice is to end before `lanes` execute this op.
    #[inline(always)]
    fn pauses(&mut self, _cx: &Context, _pc: u32, _lanes: u32) -> bool {
        false
    }

    /// Whether the lanes of `path` are to let the `others` of their warp go first.
    #[inline(always)]
    fn defers(&mut self, _cx: &Context, _path: Path, _others: &Paths) -> bool {
        false
    }

    /// Executes the step of this op.
    #[inline(always)]
    fn step(&mut self, cx: &mut Context, step: &Step, _pc: u32, lanes: u32) -> Flow {
        step(cx, lanes)
    }

    /// `lanes` are about to take, or not take, the branch that closes a loop.
    fn loop_end(&mut self, _cx: &mut Context, _pc: u32, _lanes: u32) {}
}

impl Trace for () {}
