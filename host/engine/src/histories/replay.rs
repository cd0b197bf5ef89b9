//! Gives one cluster's histories to the checker, in an order that its synchronisation allows.
//!
//! The warps take turns, an instruction at a time, so that a thread which waits for a phase sees it
//! before the next can complete. For the same reason a lane signals an mbarrier only once the others
//! of its warp have gone as far as they can.

use grace_check::{TableError, Threads, lanes};
use grace_ir::{Event, MbarrierEvent, Queue};
use grace_ptx::WARP_SIZE;

use super::thread::History;
use crate::deadline::Deadline;
use crate::evidence::Evidence;
use crate::trace::{Follower, Meaning};

const WARPGROUP: u32 = 4 * WARP_SIZE;
/// Stands for the exit, among the numbers of instructions.
const EXIT: u32 = u32::MAX;

/// One thread, and what it does next.
struct Lane<'a> {
    history: History<'a>,
    /// An instruction's number, or `None` to exit.
    next: Option<u32>,
    words: Vec<u64>,
    /// How many commits of matrix products it has come to.
    commits: u64,
    /// How many waits on mbarriers it has come to.
    waits: u64,
    /// Of a warp's lanes, those with the lowest go first: whether it is about to signal an mbarrier,
    /// if so its `waits`, and its instruction.
    turn: Turn,
}

type Turn = (bool, u64, u32);

/// Which threads may go on, once none can that should.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Leniency {
    None,
    /// Those that wait for their warpgroup. The manual does not say that they must.
    Warpgroups,
    /// Those that wait for a phase. The device paired them otherwise, and the checker reports that.
    Phases,
    /// Those at barriers, likewise. The checker then gives the cluster up.
    Barriers,
}

struct Replay<'a> {
    meaning: &'a Meaning,
    follower: Follower<'a>,
    /// By their numbers in the cluster. One that has exited, or does not exist, is `None`.
    threads: Vec<Option<Lane<'a>>>,
    rows: Vec<[u64; WARP_SIZE as usize]>,
}

/// Checks the cluster whose threads have these histories, block after block.
pub(super) fn run(
    meaning: &Meaning,
    first_block: u64,
    histories: Vec<History<'_>>,
    deadline: &Deadline,
    evidence: &mut Evidence,
) -> Result<(), TableError> {
    let mut replay = Replay {
        meaning,
        follower: Follower::new(meaning, first_block),
        threads: Vec::new(),
        rows: Vec::new(),
    };
    let (per_rank, threads) = (meaning.clusters.threads_per_rank(), meaning.rules.threads());
    for (index, history) in (0..).zip(histories) {
        let thread = index / threads * per_rank + index % threads;
        replay.threads.resize_with(thread as usize, || None);
        replay.threads.push(Some(Lane {
            history,
            next: None,
            words: Vec::new(),
            commits: 0,
            waits: 0,
            turn: Turn::default(),
        }));
        replay.advance(thread)?;
    }
    (replay.threads).resize_with((meaning.clusters.size() * per_rank) as usize, || None);
    let outcome = replay.finish(deadline, evidence);
    replay.follower.finish(evidence);
    outcome
}

impl Replay<'_> {
    fn finish(&mut self, deadline: &Deadline, evidence: &mut Evidence) -> Result<(), TableError> {
        let warps = 0..self.threads.len() as u32 / WARP_SIZE;
        while !self.follower.is_finished() && !self.follower.is_lost() {
            if deadline.has_passed() {
                return Err(TableError::Stopped);
            }
            let mut has_moved = false;
            for warp in warps.clone() {
                has_moved |= self.step(warp, Leniency::None, evidence)?;
            }
            for leniency in [Leniency::Warpgroups, Leniency::Phases, Leniency::Barriers] {
                for warp in warps.clone() {
                    has_moved = has_moved || self.step(warp, leniency, evidence)?;
                }
            }
        }
        Ok(())
    }

    /// Reads what the thread does next.
    fn advance(&mut self, thread: u32) -> Result<(), TableError> {
        if let Some(lane) = &mut self.threads[thread as usize] {
            lane.next = lane.history.next(&mut lane.words)?;
            let event = lane.next.map(|number| self.meaning.event(number));
            lane.commits += u64::from(matches!(event, Some(Event::Commit(Queue::Products))));
            let is_wait = event.is_some_and(|event| event.is_mbarrier_wait());
            let signals =
                !is_wait && matches!(event, Some(Event::Mbarrier { .. } | Event::Bulk(_)));
            lane.waits += u64::from(is_wait);
            lane.turn = (
                signals,
                u64::from(signals) * lane.waits,
                lane.next.unwrap_or(EXIT),
            );
        }
        Ok(())
    }

    /// Lets the lanes go on whose turn it is, among those that may. Tells whether there were any.
    fn step(
        &mut self,
        warp: u32,
        leniency: Leniency,
        evidence: &mut Evidence,
    ) -> Result<bool, TableError> {
        let (mut chosen, mut mask) = ((true, u64::MAX, EXIT), 0);
        // The latest lane that was asked about, and the answer. Its neighbours mostly do the same.
        let mut asked: Option<(&Lane<'_>, bool)> = None;
        for thread in (Threads {
            warp,
            lanes: u32::MAX,
        })
        .each()
        {
            let Some(lane) = &self.threads[thread as usize] else {
                continue;
            };
            if lane.turn > chosen
                || !(self.follower.cluster.is_running(thread) || leniency == Leniency::Barriers)
            {
                continue;
            }
            let is_alike = |(other, _): &(&Lane<'_>, bool)| {
                (other.next, other.commits) == (lane.next, lane.commits)
                    && other.words == lane.words
            };
            let known = asked.filter(is_alike).map(|(_, is_held)| is_held);
            let is_held = known.unwrap_or_else(|| self.is_held(thread, lane, leniency));
            asked = Some((lane, is_held));
            if !is_held {
                let earlier = if lane.turn == chosen { mask } else { 0 };
                (chosen, mask) = (lane.turn, earlier | 1 << (thread % WARP_SIZE));
            }
        }
        let (threads, (.., number)) = (Threads { warp, lanes: mask }, chosen);
        if number == EXIT {
            for thread in threads.each() {
                self.threads[thread as usize] = None;
                self.follower.exit(thread, evidence);
            }
            return Ok(mask != 0);
        }
        for (index, thread) in lanes(mask).zip(threads.each()) {
            let words = self.threads[thread as usize]
                .as_ref()
                .map_or(&[][..], |lane| &lane.words);
            self.rows.resize(words.len(), [0; _]);
            (self.rows.iter_mut().zip(words)).for_each(|(row, &word)| row[index] = word);
            self.advance(thread)?;
        }
        self.follower
            .warp_event(threads, number, &self.rows, evidence);
        Ok(true)
    }

    /// Whether the thread's next event cannot have happened yet, though no barrier holds it.
    fn is_held(&self, thread: u32, lane: &Lane<'_>, leniency: Leniency) -> bool {
        let words = lane.words.as_slice();
        match lane.next.map(|number| self.meaning.event(number)) {
            Some(&Event::Mbarrier {
                address,
                action:
                    MbarrierEvent::Wait {
                        succeeded,
                        parity: Some(parity),
                        ..
                    },
            }) if leniency < Leniency::Phases && words[succeeded] != 0 => self
                .follower
                .lacks_phase(words[address], words[parity] as u32),
            // A product is the work of four warps, so none sees it end before all have issued it.
            Some(Event::Commit(Queue::Products)) if leniency < Leniency::Warpgroups => {
                let per_rank = self.meaning.clusters.threads_per_rank();
                let first = thread - thread % per_rank % WARPGROUP;
                let end = (first + WARPGROUP).min((thread / per_rank + 1) * per_rank);
                let mut others = self.threads[first as usize..end as usize].iter().flatten();
                others.any(|other| other.commits < lane.commits)
            }
            _ => false,
        }
    }
}
