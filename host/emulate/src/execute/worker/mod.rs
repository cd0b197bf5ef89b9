//! One host thread, and the clusters that are resident on it.

mod chosen;
mod fair;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::cluster::{Cluster, Status, Surroundings};
use super::context::Effects;
use super::delayed::DelayedStores;
use super::dump;
use super::launch::LaunchState;
use crate::Observer;
use crate::random::Random;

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
    residents: Vec<Resident>,
    delayed: Option<DelayedStores>,
    turns: u64,
    /// How many more turns it gives, once the launch is to end.
    turns_after_stop: Option<u32>,
    /// The ops of the turns that polled mapped memory and changed nothing.
    host_ops: u64,
    output: Output,
}

/// A seat that is in use.
#[derive(Clone, Copy)]
struct Resident {
    seat: usize,
    /// The version of global memory at which its cluster stalled.
    stalled: Option<u64>,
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
            turns: 0,
            turns_after_stop: None,
            host_ops: 0,
            output: Output::default(),
        }
    }

    pub fn run(mut self) -> Output {
        self.seat(self.claim_of(self.index as u64 * self.launch.program.clusters_per_claim));
        match (self.launch.config.hostile, self.launch.config.schedule) {
            (Some(hostile), _) => self.run_at_random(Random::new(hostile.seed)),
            (None, Some(schedule)) => self.run_by(schedule),
            (None, None) => self.run_fairly(),
        }
        if let Some(delayed) = &mut self.delayed {
            delayed.land_all(self.launch);
        }
        std::mem::take(&mut self.output)
    }

    fn cluster(&mut self, position: usize) -> &mut Cluster {
        &mut self.clusters[self.residents[position].seat]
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

    /// Is called before each turn, and looks at the clock before a few of them.
    fn check_time(&mut self) {
        self.turns += 1;
        if self.turns % 16 != 1 {
            return;
        }
        let monitor = self.launch.config.monitor.as_ref();
        if monitor.is_some_and(|monitor| monitor.interrupted.load(Relaxed))
            || (self.launch.deadline).is_some_and(|deadline| Instant::now() >= deadline)
        {
            self.launch.grid.time_out();
        }
    }

    /// Runs the resident at `position` for a short while. `None` means that it stopped the launch.
    fn turn(&mut self, position: usize) -> Option<Status> {
        let (launch, seat) = (self.launch, self.residents[position].seat);
        let cluster = &mut self.clusters[seat];
        let number = cluster.state.number;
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
        self.residents[position].stalled = None;
        let status = result
            .map_err(|stop| launch.grid.stop(number, *stop))
            .ok()?;
        match status {
            Status::Finished => {
                if let Some(monitor) = &launch.config.monitor {
                    let blocks = u64::from(launch.program.cluster_size()) * clusters;
                    monitor.done.fetch_add(blocks, Relaxed);
                }
            }
            Status::Running => {
                let is_owed = (self.delayed.as_ref()).is_some_and(|stores| !stores.is_empty());
                if effects.read_host && !effects.changed_global && !is_owed && !launch.is_on_scratch
                {
                    std::thread::yield_now();
                }
            }
            Status::Waiting => {}
            Status::Stalled(version) => self.residents[position].stalled = Some(version),
        }
        Some(status)
    }

    /// A cluster waits for another, which may not have started. Returns whether one now has.
    fn make_room(&mut self) -> bool {
        self.output.needed_room |= self.launch.grid.has_unstarted();
        self.admit()
    }

    /// Every cluster of the launch waits in vain.
    fn report_hang(&mut self) {
        let clusters = self.residents.iter().map(|it| &self.clusters[it.seat]);
        if let Some(lowest) = clusters.min_by_key(|cluster| cluster.state.number) {
            let hang = dump::hang(lowest, self.launch);
            self.launch.grid.stop_waiting(lowest.state.number, hang);
        }
        self.vacate_all();
    }

    /// Makes one more cluster resident, if there is one and the machine has room.
    fn admit(&mut self) -> bool {
        let claimed = self.launch.grid.claim_with_seat();
        claimed
            .map(|first| self.seat(self.claim_of(first)))
            .is_some()
    }

    /// The clusters of the claim that starts with `first`.
    fn claim_of(&self, first: u64) -> Range<u64> {
        let program = self.launch.program;
        first..(first + program.clusters_per_claim).min(program.cluster_shape().blocks())
    }

    /// Starts a cluster that the resident at `position` could have cancelled, since it may be what
    /// the others wait for. Returns whether there was one, and a seat for it.
    fn admit_unstarted(&mut self, position: usize) -> bool {
        let admits =
            !self.cluster(position).state.unstarted.is_empty() && self.launch.grid.take_seat();
        if admits {
            let rest = std::mem::take(&mut self.cluster(position).state.unstarted);
            self.seat(rest);
        }
        admits
    }

    fn seat(&mut self, claim: Range<u64>) {
        let seat = self.clusters.len();
        let id = seat * self.launch.workers + self.index;
        self.clusters
            .push(Cluster::new(self.launch.program, id as u32));
        let stalled = None;
        self.residents.push(Resident { seat, stalled });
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
        let seat = self.residents[position].seat;
        let cluster = &mut self.clusters[seat];
        self.observers.of_seat(seat).end_block();
        self.output.instructions += cluster.instructions();
        if !cluster.state.printed.is_empty() {
            let printed = std::mem::take(&mut cluster.state.printed);
            self.output.printed.push((cluster.state.number, printed));
        }
        self.residents[position].stalled = None;
        let may_go_on = self.turns_after_stop.is_none();
        let (grid, rest) = (
            &self.launch.grid,
            self.clusters[seat].state.unstarted.clone(),
        );
        let next = may_go_on.then(|| match rest.is_empty() {
            true => grid.claim().map(|first| self.claim_of(first)),
            false => grid.wants(rest.start).then_some(rest),
        });
        match next.flatten() {
            Some(claim) => self.start(seat, claim),
            None => _ = self.residents.remove(position),
        }
    }

    /// Ends every resident, and starts no other.
    fn vacate_all(&mut self) {
        self.turns_after_stop = Some(0);
        (0..self.residents.len())
            .rev()
            .for_each(|position| self.vacate(position));
    }
}

impl Drop for Worker<'_> {
    /// Also runs if an observer panics, so that no other worker waits for this one.
    fn drop(&mut self) {
        self.launch.rounds.leave(&self.launch.grid, self.index);
    }
}
