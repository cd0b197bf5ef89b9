//! Runs one cluster, a turn at a time. In most kernels a cluster is a single block.

use super::block::Block;
use super::context::{BlockId, ClusterState, Effects};
use super::delayed::DelayedStores;
use super::launch::LaunchState;
use super::pace::{Pace, Pacer};
use super::warp::Warp;
use super::watch::{Verdict, Watch};
use super::{dump, transfer};
use crate::lanes;
use crate::memory::POISON;
use crate::program::Program;
use crate::random::{Random, mix};
use crate::{Hostile, Observer, Order, Shown, Stop};

/// The shortest time slice of a warp, in ops, outside a hostile run.
const SLICE: u32 = 512;
/// The ops after which a turn ends, outside a hostile run.
const TURN: u64 = 4096;
/// Under a schedule, one turn in so many is fair, since a thread may wait without a poll.
const FAIR_TURN_EVERY: u32 = 128;

/// A resident cluster. It is used again for cluster after cluster.
pub struct Cluster {
    pub state: ClusterState,
    /// By rank.
    pub blocks: Vec<Block>,
    pub watch: Watch,
    random: Random,
    /// Present under a schedule.
    pacer: Option<Pacer>,
    /// The turns of full length that it has had under the schedule.
    long_turns: u32,
    /// Why the schedule wants other clusters to run before this one goes on.
    pub pause: Option<Pause>,
    /// What its latest turn did to memory outside it.
    pub effects: Effects,
}

/// Why a cluster lets others run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// It has had its turn.
    GivesWay,
    /// All of its warps poll in vain.
    Waits,
}

/// What a cluster's warps need from the worker that runs them.
pub struct Surroundings<'a> {
    pub launch: &'a LaunchState<'a>,
    pub observer: &'a mut dyn Observer,
    pub delayed: Option<&'a mut DelayedStores>,
}

/// How a cluster stands after a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Running,
    Finished,
    /// It seems to wait for another.
    Waiting,
    /// It will do nothing new while global memory stays at this version.
    Stalled(u64),
}

impl Cluster {
    pub fn new(program: &Program, seat: u32) -> Self {
        Self {
            state: ClusterState {
                seat,
                ..ClusterState::default()
            },
            blocks: (0..program.cluster_size())
                .map(|_| Block::new(program))
                .collect(),
            watch: Watch::default(),
            random: Random::new(0),
            pacer: None,
            long_turns: 0,
            pause: None,
            effects: Effects::default(),
        }
    }

    /// Becomes cluster `number` of the grid. Nothing of the last one can be seen afterwards.
    pub fn start(&mut self, launch: &LaunchState, number: u64) {
        let (program, hostile) = (launch.program, launch.config.hostile);
        let fresh = hostile.map_or(0, |_| POISON as u32);
        let mut shared = std::mem::take(&mut self.state.shared);
        shared.clear();
        let words = program.shared_start(program.cluster_size());
        shared.resize(
            words,
            if launch.follows_undefined {
                POISON as u32
            } else {
                fresh
            },
        );
        let mut undefined = std::mem::take(&mut self.state.undefined);
        if launch.follows_undefined {
            undefined.renew(words * 4);
        }
        self.state = ClusterState {
            number,
            seat: self.state.seat,
            shared,
            undefined,
            ..ClusterState::default()
        };
        for (rank, block) in (0..).zip(&mut self.blocks) {
            block.start(program, BlockId::new(program, number, rank), fresh);
            launch.clear_workspace(self.state.seat * program.cluster_size() + rank);
        }
        self.watch = Watch::default();
        self.random = Random::new(mix(number) ^ hostile.map_or(0, |hostile| hostile.seed));
        let (schedule, warps) = (launch.config.schedule, self.warps().count());
        self.pacer = schedule.map(|schedule| Pacer::new(schedule, number, warps));
        (self.long_turns, self.pause) = (0, None);
    }

    pub fn warps(&self) -> impl Iterator<Item = &Warp> {
        self.blocks.iter().flat_map(|block| &block.warps)
    }

    /// Instructions executed so far, per active lane.
    pub fn instructions(&self) -> u64 {
        self.warps().map(|warp| warp.lanes.instructions).sum()
    }

    /// How many warps have a lane that can run.
    pub fn ready(&self) -> u32 {
        self.blocks
            .iter()
            .map(|block| block.ready.count_ones())
            .sum()
    }

    /// Runs for a short while.
    pub fn turn(&mut self, around: &mut Surroundings) -> Result<Status, Box<Stop>> {
        let launch = around.launch;
        let result = match launch.config.hostile {
            Some(hostile) => self.hostile_turn(around, hostile),
            None => match self.pacer.take() {
                Some(mut pacer) => {
                    let result = self.paced_turn(around, &mut pacer);
                    self.pacer = Some(pacer);
                    result
                }
                None => self.fair_turn(around),
            },
        };
        let is_at_rest = self.ready() == 0;
        if is_at_rest || self.watch.is_active() {
            transfer::land_all(&mut self.state, launch);
        }
        let effects = std::mem::take(&mut self.state.effects);
        self.effects = effects;
        if effects.changed_global {
            launch.grid.memory_changed();
        }
        result?;
        let verdict = match is_at_rest {
            true if self.blocks.iter().all(|block| block.barriers.live == 0) => {
                return Ok(Status::Finished);
            }
            true => Verdict::Hung,
            false => self.watch.review(launch, &self.blocks, effects),
        };
        self.state.compares_stores |= self.watch.is_active();
        Ok(match verdict {
            Verdict::Running => Status::Running,
            Verdict::Waiting => Status::Waiting,
            Verdict::Stalled(version) => Status::Stalled(version),
            Verdict::Hung => return Err(Box::new(dump::hang(self, launch))),
        })
    }

    /// Has it watched at once if its latest turn looked like a wait, since later clusters cannot
    /// use their flags until that is known.
    pub fn suspect_waiting(&mut self) {
        if self.effects.polled_global && !self.effects.changed_global {
            self.watch.hasten();
        }
    }

    /// Takes the warps in order. Slices vary, so that no warp always finds a lock taken.
    fn fair_turn(&mut self, around: &mut Surroundings) -> Result<(), Box<Stop>> {
        let mut spent = 0;
        // Slices end at barriers, so one that frees a lock and takes it again between two of those
        // would have it at the end of every turn.
        let may_hog = self.effects.polled_global
            && self.effects.changed_global
            && around.launch.grid.is_in_rounds();
        while spent < TURN && self.blocks.iter().any(|block| block.ready != 0) {
            let slice = match may_hog && self.random.below(4) == 0 {
                true => 1 + self.random.below(SLICE / 8),
                false => SLICE + self.random.below(SLICE / 8),
            };
            for rank in 0..self.blocks.len() {
                for index in lanes::each(self.blocks[rank].ready) {
                    spent += self.run_warp(around, rank, index, (slice, None))?;
                }
            }
            // It has used a flag, so the next clusters cannot use theirs until this turn is over.
            if self.state.is_oldest && around.launch.grid.is_in_rounds() {
                break;
            }
        }
        Ok(())
    }

    /// Takes the warps as the schedule says.
    fn paced_turn(
        &mut self,
        around: &mut Surroundings,
        pacer: &mut Pacer,
    ) -> Result<(), Box<Stop>> {
        if self.watch.is_active() || self.long_turns == FAIR_TURN_EVERY {
            (self.long_turns, self.pause) = (0, Some(Pause::GivesWay));
            transfer::land_awaited(&mut self.state, around.launch);
            return self.fair_turn(around);
        }
        let per_block = self.blocks[0].warps.len();
        while self.state.ops < TURN {
            let is_ready =
                |warp: usize| self.blocks[warp / per_block].ready >> (warp % per_block) & 1 != 0;
            let Some(warp) = pacer.next(is_ready) else {
                pacer.wake_all();
                if transfer::land_awaited(&mut self.state, around.launch) {
                    continue;
                }
                self.pause = Some(Pause::Waits);
                return Ok(());
            };
            let mut pace = pacer.pace(warp);
            let (rank, index) = (warp / per_block, warp % per_block);
            self.run_warp(around, rank, index, (SLICE, Some(&mut pace)))?;
            let (is_paused, has_signalled) = (pace.is_paused, pace.has_signalled);
            let goes_back = (is_paused || has_signalled) && pacer.signalled(warp);
            if goes_back && (is_paused || self.state.effects.changed_global) {
                self.pause = Some(Pause::GivesWay);
                return Ok(());
            }
        }
        self.long_turns += 1;
        Ok(())
    }

    /// Runs a few warps at random, for anything from one op to a thousand.
    fn hostile_turn(&mut self, around: &mut Surroundings, how: Hostile) -> Result<(), Box<Stop>> {
        for _ in 0..=self.random.below(8) {
            let Some((rank, index)) = self.pick_warp() else {
                break;
            };
            let random = &mut self.random;
            let longest = 4 << random.below(9);
            let slice = 1 + random.below(longest);
            if how.split_warps {
                let paths = &mut self.blocks[rank].warps[index].lanes.ready;
                match random.below(16) {
                    0 => paths.set_yielded(random.word()),
                    1 => paths.set_yielded(!(1 << random.below(32))),
                    2 => paths.set_yielded((1 << random.below(32)) - 1),
                    3 => paths.yield_next(),
                    4 | 5 => {}
                    _ => paths.set_yielded(0),
                }
            }
            self.run_warp(around, rank, index, (slice, None))?;
        }
        Ok(())
    }

    fn pick_warp(&mut self) -> Option<(usize, usize)> {
        let pick = self.random.below(self.ready()) as usize;
        let blocks = self.blocks.iter().enumerate();
        (blocks.flat_map(|(rank, block)| lanes::each(block.ready).map(move |warp| (rank, warp))))
            .nth(pick)
    }

    fn run_warp(
        &mut self,
        around: &mut Surroundings,
        rank: usize,
        index: usize,
        slice: (u32, Option<&mut Pace>),
    ) -> Result<u64, Box<Stop>> {
        let shared = (&mut self.state, &mut self.watch);
        let spent = self.blocks[rank].run_warp(index, slice, shared, around)?;
        if self.state.barrier_in_use {
            self.settle_barrier(around);
        }
        if std::mem::take(&mut self.state.tensor.has_changed) {
            self.retry_held();
        }
        Ok(spent)
    }

    /// Sends the warps that wait for tensor memory back to their instructions.
    fn retry_held(&mut self) {
        for block in &mut self.blocks {
            for (index, warp) in block.warps.iter_mut().enumerate() {
                if let Some((path, _)) = warp.lanes.held.take() {
                    warp.lanes.ready.add(path.pc, path.lanes);
                    block.ready |= 1 << index;
                }
            }
        }
    }

    /// Completes a phase of `barrier.cluster` if every live thread has arrived.
    fn settle_barrier(&mut self, around: &mut Surroundings) {
        let is_late = |warp: &Warp| warp.lanes.live & !warp.lanes.cluster_barrier.arrived != 0;
        if self.warps().any(is_late) {
            return;
        }
        self.state.barrier_in_use = false;
        let mut show = |order| {
            if around.launch.shown >= Shown::Barriers {
                around.observer.order(order);
            }
        };
        show(Order::ClusterComplete);
        for block in &mut self.blocks {
            let first = block.id.rank * block.warps.len() as u32;
            for (index, warp) in block.warps.iter_mut().enumerate() {
                let lanes = &mut warp.lanes;
                let passing = lanes.cluster_barrier.complete(&mut lanes.ready);
                show(Order::ClusterPass {
                    warp: first + index as u32,
                    lanes: passing,
                });
                block.ready |= u32::from(!lanes.ready.is_empty()) << index;
            }
        }
    }
}
