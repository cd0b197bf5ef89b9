//! The ordinary order of a launch's blocks, which is the same on any number of workers.
//!
//! First each block runs until it ends or waits for a later one. Those that wait stay resident, and
//! then take turns in rounds. In both stages workers run side by side, but a block uses flags in
//! global memory only once every lower block has had its turn.

use super::Worker;
use crate::execute::cluster::Status;
use crate::execute::rounds::Round;

impl Worker<'_> {
    pub(super) fn run_fairly(&mut self) {
        self.run_until_all_wait();
        let (grid, rounds) = (&self.launch.grid, &self.launch.rounds);
        let mut has_advanced = true;
        while !self.residents.is_empty() {
            let round = rounds.next(grid, self.index, has_advanced);
            let clusters = &self.clusters;
            (self.residents).sort_by_key(|resident| clusters[resident.seat].state.number);
            has_advanced = match round {
                Round::Turns => self.give_turns(),
                Round::Starts => self.start_uncancelled(),
                Round::Hang => return self.report_hang(),
                Round::End => return self.vacate_all(),
            };
        }
    }

    /// Starts block after block, until there are no more or every seat has one that waits.
    fn run_until_all_wait(&mut self) {
        let grid = &self.launch.grid;
        let mut position = 0;
        while position < self.residents.len() {
            let number = self.cluster(position).state.number;
            grid.enter(self.index, number);
            self.check_time();
            if !grid.wants(number) {
                self.vacate(position);
                continue;
            }
            match self.turn(position) {
                Some(Status::Running) => self.cluster(position).suspect_waiting(),
                Some(Status::Waiting | Status::Stalled(_)) => {
                    self.make_room();
                    position += 1;
                }
                Some(Status::Finished) | None => self.vacate(position),
            }
        }
    }

    /// Returns whether any resident could use its turn.
    fn give_turns(&mut self) -> bool {
        let grid = &self.launch.grid;
        let (mut position, mut has_advanced) = (0, false);
        while position < self.residents.len() && !grid.is_cut_short() {
            let count = self.residents.len();
            if self.residents[position].stalled != Some(grid.memory_version()) {
                has_advanced = true;
                self.check_time();
                self.begin_turn(position);
                if let Some(Status::Finished) | None = self.turn(position) {
                    self.vacate(position);
                }
            }
            // The next block in a seat has its first turn in the next round.
            position += usize::from(self.residents.len() == count);
        }
        has_advanced
    }

    /// Returns whether any block was started.
    fn start_uncancelled(&mut self) -> bool {
        let count = self.residents.len();
        for position in 0..count {
            self.begin_turn(position);
            (self.launch.grid).wait_until_oldest(&mut self.cluster(position).state);
            self.admit_unstarted(position);
        }
        self.residents.len() > count
    }

    fn begin_turn(&mut self, position: usize) {
        let state = &mut self.cluster(position).state;
        state.is_oldest = false;
        let number = state.number;
        self.launch.grid.enter(self.index, number);
    }
}
