//! One block's warps and barriers.

use super::Context;
use super::barrier::Barriers;
use super::cluster::Surroundings;
use super::context::{BlockId, ClusterState};
use super::pace::Pace;
use super::warp::Warp;
use super::watch::Watch;
use crate::lanes::low_bits;
use crate::program::Program;
use crate::registers::Registers;
use crate::{Shown, Stop};

/// How much older a poll makes a cluster that runs by a schedule, in ops.
const AGE_OF_POLL: u64 = 8;

/// A resident block. It is used again for block after block.
pub struct Block {
    pub id: BlockId,
    pub warps: Vec<Warp>,
    pub barriers: Barriers,
    /// The warps that have a lane that can run, one bit each.
    pub ready: u32,
}

impl Block {
    pub fn new(program: &Program) -> Self {
        Self {
            id: BlockId::default(),
            warps: (0..program.shape.warps())
                .map(|_| Warp::new(program))
                .collect(),
            barriers: Barriers::default(),
            ready: 0,
        }
    }

    /// `fresh` is what unwritten local memory holds.
    pub fn start(&mut self, program: &Program, id: BlockId, fresh: u32) {
        for (index, warp) in (0..).zip(&mut self.warps) {
            let live = low_bits(program.shape.threads() - 32 * index) as u32;
            warp.start(program, id.rank, live, fresh);
        }
        self.id = id;
        self.barriers = Barriers::new(program.shape.warps());
        self.ready = self.barriers.live;
    }

    /// Runs a warp for up to `ops`, and returns how many it used.
    pub fn run_warp(
        &mut self,
        index: usize,
        (ops, mut pace): (u32, Option<&mut Pace>),
        (cluster, watch): (&mut ClusterState, &mut Watch),
        around: &mut Surroundings,
    ) -> Result<u64, Box<Stop>> {
        let program = around.launch.program;
        let in_cluster = self.id.rank as usize * self.warps.len() + index;
        let warp = &mut self.warps[index];
        let mut cx = Context {
            regs: Registers {
                rows: &mut warp.rows,
                constants: &program.constants,
                predicates: &mut warp.predicates,
            },
            stack: &mut warp.stack,
            activity: &mut warp.activity,
            warp: index as u32,
            warp_in_cluster: in_cluster as u32,
            block: self.id,
            cluster,
            launch: around.launch,
            observer: around.observer,
            delayed: around.delayed.as_deref_mut(),
            budget: ops as i32,
            polls: warp.lanes.polls,
            pc: 0,
        };
        warp.lanes
            .run(&mut cx, watch.of_warp(in_cluster), pace.as_deref_mut())?;
        let spent = cx.budget.abs_diff(ops as i32).into();
        cluster.clock += spent;
        // Hang detection needs every warp to run, and so ends a schedule's delays. Only polls start it.
        let (ops, age) = pace.map_or((spent, spent), |pace| (pace.ops, pace.polls * AGE_OF_POLL));
        cluster.ops += ops;
        watch.grow_older(age);
        if warp.lanes.ready.is_empty() {
            self.ready &= !(1 << index);
            let shown = (around.launch.shown >= Shown::Barriers).then_some(self.id.rank);
            self.ready |= (self.barriers).warp_stopped(
                program,
                &mut self.warps,
                index,
                (around.observer, shown),
            );
        }
        Ok(spent)
    }
}
