//! One host thread, and the clusters that are resident on it.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::cluster::{Cluster, Pause, Status, Surroundings};
use super::context::Effects;
use super::delayed::DelayedStores;
use super::dump;
use super::launch::LaunchState;
use crate::random::Random;
use crate::{Observer, Schedule};

/// Turns that a hostile run goes on for after a stop, in case a lower cluster stops too. It cannot
/// wait for those to finish, since they may poll the host for what the stopped cluster owed.
const TURNS_AFTER_STOP: u32 = 1 << 14;

/// How many clusters a schedule starts with, if they may signal to each other.
const SCHEDULED_RESIDENTS: usize = 32;
/// The ops for which a run on scratch memory polls the host, which will never answer there.
const HOST_PATIENCE: u64 = 1 << 18;

/// Lends a worker one observer for each of its seats.
pub trait Observers {
    fn of_seat(&mut self, seat: usize) -> &mut dyn Observer;
}

/// What a worker's clusters leave behind.
#[derive(Default)]
pub struct Output {
    pub instructions: u64,
    pub ops: u64,
    pub polled_host: bool,
    /// Whether one of them waited for another to start.
    pub needed_room: bool,
    pub reached_shared: Vec<grace_ptx::Place>,
    pub undefined: Vec<crate::UndefinedUse>,
    pub is_abandoned: bool,
    pub last_cluster: Option<u64>,
    /// By cluster.
    pub printed: Vec<(u64, Vec<u8>)>,
}

pub struct Worker<'a> {
    launch: &'a LaunchState<'a>,
    index: usize,
    observers: &'a mut dyn Observers,
    /// By seat.
    clusters: Vec<Cluster>,
    /// The seats in use, each with the version of global memory at which its cluster stalled.
    residents: Vec<(usize, Option<u64>)>,
    delayed: Option<DelayedStores>,
    random: Option<Random>,
    turns_after_stop: Option<u32>,
    /// The ops of the turns that polled mapped memory and changed nothing.
    host_ops: u64,
    output: Output,
}

impl<'a> Worker<'a> {
    pub fn new(
        launch: &'a LaunchState<'a>,
        index: usize,
        observers: &'a mut dyn Observers,
    ) -> Self {
        let seed = launch.config.hostile.map(|hostile| hostile.seed);
        Self {
            launch,
            index,
            observers,
            clusters: Vec::new(),
            residents: Vec::new(),
            delayed: seed.map(DelayedStores::new),
            random: seed.map(Random::new),
            turns_after_stop: None,
            host_ops: 0,
            output: Output::default(),
        }
    }

    pub fn run(mut self) -> Output {
        self.seat(self.claim_of(self.index as u64 * self.launch.program.clusters_per_claim));
        while self.random.is_some() && self.admit() {}
        let schedule = self.launch.config.schedule;
        if schedule.is_some() && self.launch.program.choices.polls_global {
            self.admit_up_to(SCHEDULED_RESIDENTS - 1);
        }
        let mut position = 0;
        for turns in 0_u64.. {
            if self.residents.is_empty() {
                break;
            }
            if turns % 16 == 0 {
                self.check_time();
            }
            position = match (&mut self.random, schedule) {
                (Some(random), _) => random.below(self.residents.len() as u32) as usize,
                (None, Some(schedule)) => self.first_in(schedule),
                (None, None) => position + 1,
            };
            position = self.visit(position);
        }
        if let Some(delayed) = &mut self.delayed {
            delayed.land_all(self.launch);
        }
        std::mem::take(&mut self.output)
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
            schedule.rank(self.clusters[self.residents[position].0].state.number)
        };
        let running = (0..self.residents.len()).filter(|&at| self.pause_at(at).is_none());
        running.min_by_key(rank).unwrap_or(0)
    }

    fn pause_at(&self, position: usize) -> Option<Pause> {
        match self.residents[position] {
            (_, Some(version)) if version == self.launch.grid.memory_version() => {
                Some(Pause::Waits)
            }
            (seat, _) => self.clusters[seat].pause,
        }
    }

    /// Counts a turn's ops, and abandons a run that has had enough.
    fn spend(&mut self, ops: u64, effects: Effects) {
        let (launch, output) = (self.launch, &mut self.output);
        output.ops += ops;
        output.polled_host |= effects.polled_host;
        if effects.polled_host && !effects.changed_global {
            self.host_ops += ops;
        }
        let is_spent = launch.config.budget.is_some_and(|most| output.ops > most);
        if is_spent || launch.is_on_scratch && self.host_ops > HOST_PATIENCE {
            output.is_abandoned = true;
            launch.grid.abandon();
        }
    }

    fn check_time(&self) {
        let monitor = self.launch.config.monitor.as_ref();
        if monitor.is_some_and(|monitor| monitor.interrupted.load(Relaxed))
            || (self.launch.deadline).is_some_and(|deadline| Instant::now() >= deadline)
        {
            self.launch.grid.time_out();
        }
    }

    /// Gives a turn to the first resident from `position` on that can use one, and returns its position.
    fn visit(&mut self, position: usize) -> usize {
        let grid = &self.launch.grid;
        let count = self.residents.len();
        let can_run = |&position: &usize| {
            let (seat, stalled) = self.residents[position];
            stalled.is_none_or(|version| version != grid.memory_version())
                || !grid.wants(self.clusters[seat].state.number)
        };
        let found = (0..count).map(|n| (position + n) % count).find(can_run);
        match found {
            Some(position) => self.turn(position),
            None => self.wait_for_others(),
        }
        found.unwrap_or(position)
    }

    fn turn(&mut self, position: usize) {
        let (launch, seat) = (self.launch, self.residents[position].0);
        let cluster = &mut self.clusters[seat];
        let number = cluster.state.number;
        if let Some(turns) = &mut self.turns_after_stop {
            *turns = turns.saturating_sub(1);
        }
        if !launch.grid.wants(number) || self.turns_after_stop == Some(0) {
            return self.vacate(position);
        }
        let result = cluster.turn(&mut Surroundings {
            launch,
            observer: self.observers.of_seat(seat),
            delayed: self.delayed.as_mut(),
        });
        let ops = std::mem::take(&mut cluster.state.ops);
        let (effects, clusters) = (cluster.effects, 1 + cluster.state.cancelled);
        self.spend(ops, effects);
        if let Some(delayed) = &mut self.delayed {
            delayed.sweep(launch);
        }
        self.residents[position].1 = None;
        match result {
            Ok(Status::Finished) => {
                if let Some(monitor) = &launch.config.monitor {
                    monitor
                        .done
                        .fetch_add(u64::from(launch.program.cluster_size()) * clusters, Relaxed);
                }
                self.vacate(position);
            }
            Ok(Status::Running) => {
                let is_owed = self
                    .delayed
                    .as_ref()
                    .is_some_and(|stores| !stores.is_empty());
                if effects.read_host && !effects.changed_global && !is_owed && !launch.is_on_scratch
                {
                    std::thread::yield_now();
                }
            }
            Ok(Status::Waiting) => {
                self.make_room(position);
                // Clusters that poll mapped memory are never set aside, so each one more costs a
                // turn of them all.
                if effects.polled_host {
                    self.admit_up_to(self.residents.len());
                }
            }
            Ok(Status::Stalled(version)) => {
                self.residents[position].1 = Some(version);
                self.make_room(position);
            }
            Err(stop) => {
                launch.grid.stop(number, *stop);
                if self.random.is_some() {
                    self.turns_after_stop.get_or_insert(TURNS_AFTER_STOP);
                }
                self.vacate(position);
            }
        }
    }

    /// The cluster at `position` waits for another, which may not have started, or may have stopped.
    fn make_room(&mut self, position: usize) {
        self.launch.grid.give_up_order();
        self.output.needed_room |= self.launch.grid.has_unstarted();
        if !self.admit() && self.launch.grid.has_failed() {
            self.vacate(position);
        }
    }

    /// Every resident is stalled, so only a new cluster or another worker can help.
    fn wait_for_others(&mut self) {
        let grid = &self.launch.grid;
        let Some(version) = self.residents.iter().filter_map(|&(_, at)| at).min() else {
            return;
        };
        if self.admit() || self.admit_unstarted() {
            return;
        }
        if !grid.stall(self.index, version) {
            return std::thread::sleep(Duration::from_micros(100));
        }
        let clusters = self.residents.iter().map(|&(seat, _)| &self.clusters[seat]);
        if let Some(lowest) = clusters.min_by_key(|cluster| cluster.state.number) {
            grid.stop_waiting(lowest.state.number, dump::hang(lowest, self.launch));
        }
        self.turns_after_stop = Some(0);
        while !self.residents.is_empty() {
            self.vacate(0);
        }
    }

    /// Makes one more cluster resident, if there is one and the machine has room.
    fn admit(&mut self) -> bool {
        let claimed = self.launch.grid.claim_with_seat(self.index);
        claimed
            .map(|first| self.seat(self.claim_of(first)))
            .is_some()
    }

    /// The clusters of the claim that starts with `first`.
    fn claim_of(&self, first: u64) -> Range<u64> {
        let program = self.launch.program;
        first..(first + program.clusters_per_claim).min(program.cluster_shape().blocks())
    }

    /// Starts a cluster that a resident could have cancelled, since it may be what they wait for.
    fn admit_unstarted(&mut self) -> bool {
        let mut seats = self.residents.iter().map(|&(seat, _)| seat);
        let seat = seats.find(|&seat| !self.clusters[seat].state.unstarted.is_empty());
        let seat = seat.filter(|_| self.launch.grid.take_seat());
        let rest = seat.map(|seat| std::mem::take(&mut self.clusters[seat].state.unstarted));
        rest.map(|rest| self.seat(rest)).is_some()
    }

    fn admit_up_to(&mut self, count: usize) {
        (0..count).take_while(|_| self.admit()).for_each(drop);
    }

    fn seat(&mut self, claim: Range<u64>) {
        let seat = self.clusters.len();
        let id = seat * self.launch.workers + self.index;
        self.clusters
            .push(Cluster::new(self.launch.program, id as u32));
        self.residents.push((seat, None));
        self.start(seat, claim);
    }

    /// Starts the first cluster of a claim.
    fn start(&mut self, seat: usize, claim: Range<u64>) {
        self.clusters[seat].start(self.launch, claim.start);
        self.clusters[seat].state.unstarted = claim.start + 1..claim.end;
        self.observers
            .of_seat(seat)
            .begin_block(self.clusters[seat].blocks[0].id.number);
    }

    /// Ends the cluster at `position`, and gives its seat to the next.
    fn vacate(&mut self, position: usize) {
        let seat = self.residents[position].0;
        let cluster = &mut self.clusters[seat];
        self.observers.of_seat(seat).end_block();
        self.output.instructions += cluster.instructions();
        if !cluster.state.printed.is_empty() {
            let printed = std::mem::take(&mut cluster.state.printed);
            self.output.printed.push((cluster.state.number, printed));
        }
        self.residents[position].1 = None;
        let may_go_on = self.turns_after_stop.is_none();
        let (grid, rest) = (
            &self.launch.grid,
            self.clusters[seat].state.unstarted.clone(),
        );
        let next = may_go_on.then(|| match rest.is_empty() {
            true => grid.claim(self.index).map(|first| self.claim_of(first)),
            false => grid.enter(self.index, rest.start).map(|_| rest),
        });
        match next.flatten() {
            Some(claim) => self.start(seat, claim),
            None => _ = self.residents.swap_remove(position),
        }
    }
}

impl Drop for Worker<'_> {
    /// Also runs if an observer panics, so that no other worker waits for this one.
    fn drop(&mut self) {
        self.launch.grid.retire(self.index);
    }
}
