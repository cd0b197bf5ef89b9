//! Asynchronous copies in flight.
//!
//! A copy is checked when it is issued. It happens at once, except in a hostile run: there it
//! happens when its group is waited for or its mbarrier is tested, or when nothing else can run.
//! A [`Schedule`] may hold back just the signal to the mbarrier, until tests of it have failed.

use std::collections::VecDeque;
use std::sync::Arc;

use grace_ir::Queue;

use super::Context;
use super::atomic::{Update, update_buffer};
use super::context::ClusterState;
use super::launch::LaunchState;
use super::mbarrier::{Change, Handle};
use super::resolve::Resolved;
use crate::space::high_word;
use crate::{Order, Schedule, lanes};

/// How many committed groups are told apart. Older ones are merged.
const MAX_GROUPS: usize = 256;
/// How many copies a cluster can have in flight before all of them land.
const MAX_IN_FLIGHT: usize = 1 << 14;

/// Consecutive bytes of a copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Piece {
    pub to: Resolved,
    pub from: Source,
    pub len: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Memory(Resolved),
    /// These bytes, over and over.
    Pattern(u128),
}

/// How a copy combines each element with the one that it replaces.
pub struct Reduction {
    pub size: u32,
    pub update: Update,
}

/// The two kinds of group that a thread can commit its copies to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Plain,
    Bulk,
}

/// How a thread learns that its copy is done.
#[derive(Clone, Copy)]
pub enum Completion {
    Group(Family),
    Signal(Handle, Change),
}

/// One copy of one thread: its warp in the cluster, its lane, and its number among the thread's.
#[derive(Clone, Copy)]
struct Ticket {
    family: Family,
    warp: u32,
    lane: usize,
    number: u64,
}

#[derive(Default)]
struct Transfer {
    pieces: Vec<Piece>,
    reduction: Option<Arc<Reduction>>,
}

struct Signal {
    handle: Handle,
    change: Change,
    transfer: Transfer,
    /// The thread's copies before this one must land first.
    after: Option<Ticket>,
    /// Whether a thread has tested its mbarrier in vain.
    is_awaited: bool,
}

/// A cluster's copies that have not landed.
#[derive(Default)]
pub struct InFlight {
    grouped: Vec<(Ticket, Transfer)>,
    signals: Vec<Signal>,
}

/// One thread's copies of one family.
#[derive(Clone, Default)]
struct Groups {
    issued: u64,
    awaited: u64,
    /// What `issued` was at each commit.
    commits: VecDeque<u64>,
}

/// The copies of a warp's lanes. It is empty until one is issued.
#[derive(Default)]
pub struct Copies(Vec<[Groups; 2]>);

impl Copies {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// How many copies a lane has put in groups, and not waited for.
    pub fn pending(&self, lane: usize) -> u64 {
        let families = self.0.get(lane).into_iter().flatten();
        families.map(|groups| groups.issued - groups.awaited).sum()
    }

    fn of(&mut self, lane: usize, family: Family) -> &mut Groups {
        self.0.resize_with(32, Default::default);
        &mut self.0[lane][family as usize]
    }
}

impl Context<'_> {
    pub fn issue(
        &mut self,
        lane: usize,
        pieces: &[Piece],
        reduction: Option<&Arc<Reduction>>,
        completion: Completion,
    ) {
        let mut transfer = Transfer {
            pieces: Vec::new(),
            reduction: reduction.cloned(),
        };
        match self.is_hostile() {
            true => transfer.pieces.extend(pieces),
            false => {
                let marks = self.marks_of_copy(lane, pieces, reduction.is_some());
                land(self.cluster, self.launch, pieces, reduction);
                self.leave_marks(lane, marks);
            }
        }
        match completion {
            Completion::Group(family) => {
                let ticket = self.next_ticket(lane, family);
                self.activity.copies.of(lane, family).issued += 1;
                if self.is_hostile() {
                    self.cluster.in_flight.grouped.push((ticket, transfer));
                }
            }
            Completion::Signal(handle, change) => {
                self.show_signal(lane, Queue::Bulk, handle);
                self.signal(handle, change, transfer, None);
            }
        }
        let InFlight { grouped, signals } = &self.cluster.in_flight;
        if grouped.len() + signals.len() > MAX_IN_FLIGHT {
            land_all(self.cluster, self.launch);
        }
    }

    /// Arrives at an mbarrier once all of the lane's `cp.async` so far have landed.
    pub fn arrive_after_copies(&mut self, lane: usize, handle: Handle) {
        let ticket = self.next_ticket(lane, Family::Plain);
        self.activity.copies.of(lane, Family::Plain).awaited = ticket.number;
        self.show_signal(lane, Queue::Copies, handle);
        self.signal(
            handle,
            Change::arrivals(1),
            Transfer::default(),
            Some(ticket),
        );
    }

    pub fn commit_group(&mut self, lanes: u32, family: Family) {
        for lane in lanes::each(lanes) {
            let groups = self.activity.copies.of(lane, family);
            if groups.commits.len() == MAX_GROUPS {
                groups.commits.pop_front();
            }
            groups.commits.push_back(groups.issued);
        }
    }

    /// Waits for all but the latest `spared` groups.
    pub fn wait_group(&mut self, lanes: u32, family: Family, spared: usize) {
        let mut limits = [0; 32];
        for lane in lanes::each(lanes) {
            let groups = self.activity.copies.of(lane, family);
            let done = groups.commits.len().saturating_sub(spared);
            limits[lane] = groups.commits.drain(..done).next_back().unwrap_or(0);
            groups.awaited = groups.awaited.max(limits[lane]);
        }
        let warp = self.warp_in_cluster;
        land_grouped(self.cluster, self.launch, |ticket| {
            (ticket.warp, ticket.family) == (warp, family) && ticket.number < limits[ticket.lane]
        });
    }

    pub fn show_signal(&mut self, lane: usize, queue: Queue, handle: Handle) {
        let parity = handle.get(&self.cluster.shared).parity;
        let (lane, mbarrier) = (lane as u32, handle.0 as u32);
        self.show_order(|warp| Order::CopySignal {
            warp,
            lane,
            queue,
            mbarrier,
            parity,
        });
    }

    fn is_hostile(&self) -> bool {
        self.launch.config.hostile.is_some()
    }

    fn next_ticket(&mut self, lane: usize, family: Family) -> Ticket {
        Ticket {
            family,
            warp: self.warp_in_cluster,
            lane,
            number: self.activity.copies.of(lane, family).issued,
        }
    }

    fn signal(
        &mut self,
        handle: Handle,
        change: Change,
        transfer: Transfer,
        after: Option<Ticket>,
    ) {
        if self.is_hostile() || delays_copies(self.launch) {
            self.cluster.in_flight.signals.push(Signal {
                handle,
                change,
                transfer,
                after,
                is_awaited: false,
            });
        } else {
            handle.apply(&mut self.cluster.shared, change);
        }
    }
}

fn delays_copies(launch: &LaunchState) -> bool {
    launch.config.schedule.is_some_and(Schedule::delays_copies)
}

/// Lands what an mbarrier that is being tested is to be told of, unless the schedule delays that.
pub fn land_signals(cluster: &mut ClusterState, launch: &LaunchState, handle: Handle) {
    if !delays_copies(launch) {
        return land_signals_where(cluster, launch, |signal| signal.handle == handle);
    }
    for signal in &mut cluster.in_flight.signals {
        signal.is_awaited |= signal.handle == handle;
    }
}

/// Lands what the mbarriers that have been tested are to be told of. Returns whether there was any.
pub fn land_awaited(cluster: &mut ClusterState, launch: &LaunchState) -> bool {
    let before = cluster.in_flight.signals.len();
    land_signals_where(cluster, launch, |signal| signal.is_awaited);
    cluster.in_flight.signals.len() != before
}

pub fn land_all(cluster: &mut ClusterState, launch: &LaunchState) {
    land_grouped(cluster, launch, |_| true);
    land_signals_where(cluster, launch, |_| true);
}

fn land_grouped(cluster: &mut ClusterState, launch: &LaunchState, test: impl Fn(&Ticket) -> bool) {
    let mut grouped = std::mem::take(&mut cluster.in_flight.grouped);
    for (_, transfer) in grouped.extract_if(.., |(ticket, _)| test(ticket)) {
        transfer.land(cluster, launch);
    }
    cluster.in_flight.grouped = grouped;
}

fn land_signals_where(
    cluster: &mut ClusterState,
    launch: &LaunchState,
    test: impl Fn(&Signal) -> bool,
) {
    let mut signals = std::mem::take(&mut cluster.in_flight.signals);
    for signal in signals.extract_if(.., |signal| test(signal)) {
        if let Some(next) = signal.after {
            land_grouped(cluster, launch, |ticket| {
                (ticket.family, ticket.warp, ticket.lane) == (next.family, next.warp, next.lane)
                    && ticket.number < next.number
            });
        }
        signal.transfer.land(cluster, launch);
        signal.handle.apply(&mut cluster.shared, signal.change);
    }
    cluster.in_flight.signals = signals;
}

impl Transfer {
    fn land(&self, cluster: &mut ClusterState, launch: &LaunchState) {
        land(cluster, launch, &self.pieces, self.reduction.as_ref());
    }
}

/// Moves bytes now.
pub fn land(
    cluster: &mut ClusterState,
    launch: &LaunchState,
    pieces: &[Piece],
    reduction: Option<&Arc<Reduction>>,
) {
    let step = reduction.map_or(16, |reduction| reduction.size as usize);
    for piece in pieces {
        for start in (0..piece.len as usize).step_by(step) {
            let (to, len) = (piece.to.plus(start), step.min(piece.len as usize - start));
            let mut bytes = [0; 16];
            match piece.from {
                Source::Memory(from) => from.plus(start).read(cluster, launch, &mut bytes[..len]),
                Source::Pattern(pattern) => bytes = pattern.to_le_bytes(),
            }
            match reduction {
                Some(reduction) => reduction.apply(cluster, launch, to, u128::from_le_bytes(bytes)),
                None => to.write(cluster, launch, &bytes[..len]),
            }
        }
    }
}

impl Reduction {
    fn apply(&self, cluster: &mut ClusterState, launch: &LaunchState, to: Resolved, operand: u128) {
        let update = |old| (self.update)(old, operand, 0);
        if let Resolved::Global(address) = to {
            cluster.effects.changed_global = true;
            let segment = launch.segment(high_word(address));
            update_buffer(segment, address as u32 as usize, self.size, update);
        } else {
            let (mut old, size) = ([0; 16], self.size as usize);
            to.read(cluster, launch, &mut old[..size]);
            let new = update(u128::from_le_bytes(old)).to_le_bytes();
            to.write(cluster, launch, &new[..size]);
        }
    }
}
