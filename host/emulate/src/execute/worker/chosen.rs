//! The order of a launch's blocks in a hostile run, or under a schedule. Both have one worker.

use super::Worker;
use crate::Schedule;
use crate::execute::cluster::{Pause, Status};
use crate::random::Random;

/// Turns that a hostile run goes on for after a stop, in case a lower cluster stops too. It cannot
/// wait for those to finish, since they may poll the host for what the stopped cluster owed.
const TURNS_AFTER_STOP: u32 = 1 << 14;

/// How many clusters a schedule starts with, if they may signal to each other.
const SCHEDULED_RESIDENTS: usize = 32;

impl Worker<'_> {
    pub(super) fn run_at_random(&mut self, mut random: Random) {
        while self.admit() {}
        while !self.residents.is_empty() {
            self.visit(random.below(self.residents.len() as u32) as usize);
        }
    }

    pub(super) fn run_by(&mut self, schedule: Schedule) {
        if self.launch.program.choices.polls_global {
            self.admit_up_to(SCHEDULED_RESIDENTS - 1);
        }
        while !self.residents.is_empty() {
            let position = self.first_in(schedule);
            self.visit(position);
        }
    }

    /// The position of the resident that `schedule` runs next. If all wait, more are started.
    fn first_in(&mut self, schedule: Schedule) -> usize {
        let has = |worker: &Self, test: fn(Option<Pause>) -> bool| {
            (0..worker.residents.len()).any(|position| test(worker.pause_at(position)))
        };
        if !has(self, |pause| pause.is_none()) {
            if !has(self, |pause| pause == Some(Pause::GivesWay))
                && self.launch.program.choices.polls_global
            {
                self.admit_up_to(self.residents.len());
            }
            (self.clusters.iter_mut()).for_each(|cluster| cluster.pause = None);
        }
        let rank = |&position: &usize| {
            schedule.rank(self.clusters[self.residents[position].seat].state.number)
        };
        let running = (0..self.residents.len()).filter(|&at| self.pause_at(at).is_none());
        running.min_by_key(rank).unwrap_or(0)
    }

    fn pause_at(&self, position: usize) -> Option<Pause> {
        let resident = self.residents[position];
        match resident.stalled == Some(self.launch.grid.memory_version()) {
            true => Some(Pause::Waits),
            false => self.clusters[resident.seat].pause,
        }
    }

    /// Gives a turn to the first resident from `position` on that can use one.
    fn visit(&mut self, position: usize) {
        let grid = &self.launch.grid;
        let count = self.residents.len();
        let can_run = |&position: &usize| {
            let resident = self.residents[position];
            resident.stalled != Some(grid.memory_version())
                || !grid.wants(self.clusters[resident.seat].state.number)
        };
        match (0..count).map(|n| (position + n) % count).find(can_run) {
            Some(position) => self.advance(position),
            None if self.admit() || (0..count).any(|at| self.admit_unstarted(at)) => {}
            None => self.report_hang(),
        }
    }

    fn advance(&mut self, position: usize) {
        self.check_time();
        if let Some(turns) = &mut self.turns_after_stop {
            *turns = turns.saturating_sub(1);
        }
        let grid = &self.launch.grid;
        if !grid.wants(self.cluster(position).state.number) || self.turns_after_stop == Some(0) {
            return self.vacate(position);
        }
        match self.turn(position) {
            Some(Status::Running) => {}
            Some(Status::Finished) => self.vacate(position),
            Some(status @ (Status::Waiting | Status::Stalled(_))) => {
                let polled_host = self.cluster(position).effects.polled_host;
                // What it waits for may have stopped.
                if !self.make_room() && grid.has_failed() {
                    self.vacate(position);
                }
                // Clusters that poll mapped memory are never set aside, so each one more costs a
                // turn of them all.
                if polled_host && status == Status::Waiting {
                    self.admit_up_to(self.residents.len());
                }
            }
            None => {
                if self.launch.config.hostile.is_some() {
                    self.turns_after_stop.get_or_insert(TURNS_AFTER_STOP);
                }
                self.vacate(position);
            }
        }
    }

    fn admit_up_to(&mut self, count: usize) {
        (0..count).take_while(|_| self.admit()).for_each(drop);
    }
}
