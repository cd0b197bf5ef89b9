//! Where the workers of a launch meet, each time that all of their blocks have had a turn.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::grid::Grid;

/// How often a worker yields its core to wait for the others, before it sleeps instead.
const YIELDS: u32 = 1 << 10;
const NAP: Duration = Duration::from_micros(50);

/// What all workers do next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// Each resident that is not stalled has a turn.
    Turns,
    /// All are stalled, so the blocks that they could still have cancelled are started.
    Starts,
    /// That did not help.
    Hang,
    /// The launch has been stopped.
    End,
}

pub struct Rounds {
    /// How many have ended.
    ended: AtomicU64,
    meeting: Mutex<Meeting>,
}

struct Meeting {
    round: Round,
    /// The workers that still have blocks, and how many of them are done with this round.
    members: usize,
    arrived: usize,
    /// Whether a block has run or started in this round.
    has_advanced: bool,
}

impl Rounds {
    pub fn new(workers: usize) -> Self {
        Self {
            ended: AtomicU64::new(0),
            meeting: Mutex::new(Meeting {
                round: Round::Turns,
                members: workers,
                arrived: 0,
                has_advanced: false,
            }),
        }
    }

    /// Waits until every worker is done with this round, and returns the next.
    pub fn next(&self, grid: &Grid, worker: usize, has_advanced: bool) -> Round {
        grid.rest(worker);
        let mut meeting = self.meeting();
        let ended = self.ended.load(Acquire);
        meeting.arrived += 1;
        meeting.has_advanced |= has_advanced;
        self.end_if_all_arrived(grid, meeting);
        let mut waits = 0_u32;
        while self.ended.load(Acquire) == ended {
            waits = waits.saturating_add(1);
            match waits < YIELDS {
                true => std::thread::yield_now(),
                false => std::thread::sleep(NAP),
            }
        }
        self.meeting().round
    }

    /// Says that `worker` will run nothing more.
    pub fn leave(&self, grid: &Grid, worker: usize) {
        grid.retire(worker);
        let mut meeting = self.meeting();
        meeting.members -= 1;
        meeting.has_advanced = true;
        self.end_if_all_arrived(grid, meeting);
    }

    fn end_if_all_arrived(&self, grid: &Grid, mut meeting: MutexGuard<'_, Meeting>) {
        if meeting.arrived < meeting.members || meeting.members == 0 {
            return;
        }
        meeting.round = match (meeting.has_advanced, meeting.round) {
            _ if grid.has_failed() || grid.is_cut_short() => Round::End,
            (true, _) => Round::Turns,
            (false, Round::Turns) => Round::Starts,
            (false, Round::Starts | Round::Hang | Round::End) => Round::Hang,
        };
        (meeting.arrived, meeting.has_advanced) = (0, false);
        if meeting.round != Round::End {
            grid.begin_round();
        }
        self.ended.fetch_add(1, Release);
    }

    fn meeting(&self) -> MutexGuard<'_, Meeting> {
        self.meeting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
