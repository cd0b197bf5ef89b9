//! A block's sixteen barriers, the barriers of its warpgroups, and a cluster's barrier.
//!
//! A warp arrives once all of its live lanes have reached the same barrier, by any instructions,
//! and then counts as 32 threads.

use super::dump::Wait;
use super::paths::{Path, Paths};
use super::warp::Warp;
use super::{Context, Halt};
use crate::lanes::{self, ALL, Row};
use crate::program::Program;
use crate::registers::{Predicate, Registers, Slot};
use crate::step::Flow;
use crate::{Observer, Order};

const BARRIERS: u32 = 16;
/// Each warpgroup meets at a barrier of its own, whose id follows those that a kernel can name.
const WARPGROUPS: u32 = 8;

/// A `bar` or `barrier` instruction.
pub struct Barrier {
    pub id: Slot,
    /// How many threads take part; 0 for the whole block.
    pub threads: Slot,
    pub arrival: Arrival,
}

#[derive(Clone, Copy)]
pub enum Arrival {
    Sync,
    /// Goes on without waiting.
    Arrive,
    /// Waits, and learns for how many threads the predicate holds.
    Reduce(Predicate, Tally),
    /// Waits for the warps of its warpgroup, whatever the id and the count.
    Warpgroup,
}

/// What `bar.red` gives, and where.
#[derive(Clone, Copy)]
pub enum Tally {
    Count(Slot),
    All(Predicate),
    Any(Predicate),
}

/// Lanes that have reached a barrier.
#[derive(Clone, Copy)]
pub struct Waiter {
    path: Path,
    id: u32,
    threads: u32,
    arrival: Arrival,
}

impl Barrier {
    #[inline(always)]
    pub(super) fn reach(&self, cx: &Context, pc: u32, lanes: u32, at: &mut Vec<Waiter>) -> Flow {
        let mut left = lanes;
        while left != 0 {
            let (id, lanes) = cx.regs.row(self.id).first_group(left);
            let lane = lanes::first(lanes);
            left &= !lanes;
            if id >= BARRIERS {
                return Err(Halt::trap(lane, format!("there is no barrier {id}")));
            }
            at.push(Waiter {
                path: Path { pc, lanes },
                id: match self.arrival {
                    Arrival::Warpgroup => BARRIERS + cx.warp / 4,
                    _ => id,
                },
                threads: cx.regs.row(self.threads)[lane],
                arrival: self.arrival,
            });
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    /// How many warps have arrived.
    arrived: u32,
    /// Those of them that wait, one bit each.
    waiting: u32,
    /// How many warps it takes; 0 for all that are live.
    expected: u32,
    /// Whether they came by `bar.red`, which cannot be mixed with the other forms.
    reduces: bool,
}

/// The state of a block's barriers.
#[derive(Default)]
pub struct Barriers {
    states: [State; (BARRIERS + WARPGROUPS) as usize],
    /// The warps that have a live lane, one bit each.
    pub live: u32,
    /// The barriers at which some warp has arrived, one bit each.
    in_use: u32,
}

impl Barriers {
    pub fn new(warps: u32) -> Self {
        Self {
            live: lanes::low_bits(warps) as u32,
            ..Self::default()
        }
    }

    /// Takes note of a warp none of whose lanes can run, and opens any barrier that this completes.
    /// Returns the warps that can run again. `shown` is the block's rank, if the observer is to be
    /// shown its barriers.
    pub fn warp_stopped(
        &mut self,
        program: &Program,
        warps: &mut [Warp],
        index: usize,
        (observer, shown): (&mut dyn Observer, Option<u32>),
    ) -> u32 {
        let mut woken = 0;
        let ids = if warps[index].lanes.live == 0 {
            self.live &= !(1 << index);
            self.in_use
        } else if let Some(id) = self.arrive(&mut warps[index], index) {
            woken |= u32::from(!warps[index].lanes.ready.is_empty()) << index;
            if let Some(rank) = shown
                && id < BARRIERS
                && self.states[id as usize].waiting >> index & 1 == 0
            {
                let warp = rank * warps.len() as u32 + index as u32;
                observer.order(Order::BarrierArrive { warp, id });
            }
            1 << id
        } else {
            0
        };
        for id in lanes::each(ids) {
            if self.states[id].arrived >= self.expected(id as u32) {
                self.in_use &= !(1 << id);
                let State {
                    waiting, reduces, ..
                } = std::mem::take(&mut self.states[id]);
                if waiting == self.live && waiting != 0 && id < BARRIERS as usize {
                    observer.block_barrier();
                }
                if let Some(rank) = shown
                    && id < BARRIERS as usize
                {
                    observer.order(Order::BarrierOpen {
                        rank,
                        id: id as u32,
                        warps: waiting,
                    });
                }
                if reduces {
                    reduce(program, warps, waiting);
                }
                lanes::each(waiting).for_each(|index| resume(&mut warps[index]));
                woken |= waiting;
            }
        }
        woken
    }

    /// Counts the warp in, if all of its lanes are at one barrier, and returns that barrier.
    fn arrive(&mut self, warp: &mut Warp, index: usize) -> Option<u32> {
        let lanes = &mut warp.lanes;
        let first = *lanes.at_barrier.first()?;
        if absent(&lanes.at_barrier, first.id, lanes.live) != 0 {
            return None;
        }
        self.in_use |= 1 << first.id;
        let state = &mut self.states[first.id as usize];
        state.arrived += 1;
        state.reduces |= matches!(first.arrival, Arrival::Reduce(..));
        state.expected = first.threads.div_ceil(32);
        if (lanes.at_barrier.iter()).all(|waiter| matches!(waiter.arrival, Arrival::Arrive)) {
            resume(warp);
        } else {
            state.waiting |= 1 << index;
        }
        Some(first.id)
    }

    /// How many warps it takes. A barrier with a count needs them even if they have exited: the
    /// manual says otherwise, but hardware hangs.
    fn expected(&self, id: u32) -> u32 {
        match (id.checked_sub(BARRIERS), self.states[id as usize].expected) {
            (Some(warpgroup), _) => (self.live >> (4 * warpgroup) & 0xF).count_ones(),
            (None, 0) => self.live.count_ones(),
            (None, warps) => warps,
        }
    }

    /// The lanes of `warp` that wait at barriers, and what for.
    pub fn describe(&self, warp: &Warp) -> impl Iterator<Item = (Path, Wait)> {
        let lanes = &warp.lanes;
        lanes.at_barrier.iter().map(|&Waiter { path, id, .. }| {
            let state = self.states[id as usize];
            let (arrived, expected) = (state.arrived * 32, self.expected(id).saturating_mul(32));
            let what = match absent(&lanes.at_barrier, id, lanes.live) {
                _ if id >= BARRIERS => Wait::Warpgroup,
                0 => Wait::Barrier {
                    id,
                    arrived,
                    expected,
                },
                _ => Wait::Warp { barrier: id },
            };
            (path, what)
        })
    }
}

/// How the lanes of one warp stand with `barrier.cluster`.
#[derive(Default)]
pub struct ClusterBarrier {
    /// Those that have arrived in this phase.
    pub arrived: u32,
    /// Those that arrived in a phase that is complete, and have not waited since.
    may_pass: u32,
    pub waiting: Paths,
}

impl ClusterBarrier {
    /// Returns the lanes that pass.
    pub fn wait(&mut self, Path { pc, lanes }: Path, ready: &mut Paths) -> u32 {
        let passing = lanes & self.may_pass;
        ready.add(pc + 1, passing);
        self.waiting.add(pc, lanes & !self.may_pass);
        self.may_pass &= !lanes;
        passing
    }

    /// Returns the lanes that pass.
    pub fn complete(&mut self, ready: &mut Paths) -> u32 {
        self.may_pass |= std::mem::take(&mut self.arrived);
        let waiting = std::mem::take(&mut self.waiting);
        waiting
            .iter()
            .fold(0, |passing, path| passing | self.wait(path, ready))
    }
}

/// The live lanes that are not at barrier `id`.
fn absent(waiters: &[Waiter], id: u32, live: u32) -> u32 {
    let present = waiters.iter().filter(|waiter| waiter.id == id);
    present.fold(live, |absent, waiter| absent & !waiter.path.lanes)
}

fn resume(warp: &mut Warp) {
    for Waiter { path, .. } in warp.lanes.at_barrier.drain(..) {
        warp.lanes.ready.add(path.pc + 1, path.lanes);
    }
    warp.lanes.ready.set_yielded(0);
}

fn reduce(program: &Program, warps: &mut [Warp], waiting: u32) {
    let (mut voters, mut votes) = (0, 0);
    for index in lanes::each(waiting) {
        visit_reductions(program, &mut warps[index], |regs, lanes, vote, _| {
            voters += lanes.count_ones();
            votes += (regs.test(vote) & lanes).count_ones();
        });
    }
    let everywhere = |holds: bool| if holds { ALL } else { 0 };
    for index in lanes::each(waiting) {
        visit_reductions(program, &mut warps[index], |regs, lanes, _, to| match to {
            Tally::Count(slot) => regs.write(slot, lanes, &Row::splat(votes)),
            Tally::All(result) => regs.write_predicate(result, lanes, everywhere(votes == voters)),
            Tally::Any(result) => regs.write_predicate(result, lanes, everywhere(votes != 0)),
        });
    }
}

fn visit_reductions(
    program: &Program,
    warp: &mut Warp,
    mut visit: impl FnMut(&mut Registers, u32, Predicate, Tally),
) {
    for index in 0..warp.lanes.at_barrier.len() {
        let Waiter { path, arrival, .. } = warp.lanes.at_barrier[index];
        if let Arrival::Reduce(vote, tally) = arrival {
            visit(&mut warp.registers(program), path.lanes, vote, tally);
        }
    }
}
