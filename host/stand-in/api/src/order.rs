//! What CUDA orders, for an embedder that looks for races between streams.
//!
//! The queue runs all work in one of the orders that CUDA allows. Here each piece also gets a clock
//! of just the work that CUDA promises to have ended before it. Clocks are worked out as the queue
//! reaches each piece, since a wait for a value learns only then what it has waited for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use grace_cuda::Status;
use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_streams::{Clock, Epoch};

use crate::QueuedLaunch;
use crate::driver::queue::Lane;
use crate::embedder::embedder;

/// The embedder's own record of the call that gave some work.
pub type Caller = Arc<dyn std::any::Any + Send + Sync>;

/// Is told of each piece of work, and of what the host waits for. One piece runs at a time.
pub trait OrderWatcher: Sync {
    /// All the work that the host has waited for.
    fn host(&self) -> Arc<Clock>;

    /// The host has waited for `ended`.
    fn host_waited(&self, ended: &Clock);

    /// What the host had waited for when it gave the oldest work that is still to run.
    fn settled(&self) -> Arc<Clock>;

    /// This thread is in a call that gives work other than a launch. It holds none of the
    /// stand-in's locks. If the call `allocates` or frees, it may hold one of an allocator's.
    fn note_call(&self, allocates: bool);

    /// The call that this thread is in.
    fn caller(&self) -> Caller;

    /// Whether a kernel may wait for something that the host does after launching it.
    fn may_wait_for_host(&self, launch: &QueuedLaunch) -> bool;

    /// For how long the queue must have had nothing else to do before the next host function runs.
    fn host_function_delay(&self) -> Duration;

    /// There are more [`foreseen_runs`](crate::foreseen_runs).
    fn left_behind(&self);

    /// A piece of work is about to run.
    fn begin(&self, activity: &Activity<'_>, turn: &Turn<'_>);

    /// That work, if it is no kernel, is about to read or write these addresses. `memory` is
    /// `None` if it has done so already.
    fn touch(&self, bytes: Range<u64>, writes: bool, memory: Option<&Memory>);

    /// No access that has been made to these addresses can race with a later one.
    fn forget(&self, bytes: Range<u64>);

    /// The work has run.
    fn end(&self, activity: &Activity<'_>, turn: &Turn<'_>, memory: &Memory) -> Ending;
}

/// A piece of work.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    /// A launch, without the launches that it makes.
    Kernel(&'a QueuedLaunch),
    /// A copy, and when its call returns.
    Copy(Return),
    /// A fill, and when its call returns.
    Fill(Return),
    /// What the function of a library that has this name computes.
    Library(&'a str),
    /// A framework's operator, which has been computed on the host.
    Operator(&'a str),
    /// A host function of the program's.
    HostFunction,
    /// A stream's write of a value.
    WriteValue,
    /// The end of a stream's wait for a value.
    WaitValue,
    /// An allocation in the order of a stream or a graph.
    Allocate,
    /// The same for a free.
    Free,
}

/// When the call that gives some work returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Return {
    /// At once.
    AtOnce,
    /// When the stream has reached it and the pageable source has been read, as `cudaMemcpy` does.
    /// The device's memory may be written later.
    Staged,
    /// When it has ended.
    Done,
}

/// Where a piece of work stands in the order.
pub struct Turn<'a> {
    /// What it comes after.
    pub before: &'a Ending,
    /// Where it was given.
    pub place: &'a Position,
    /// Whether a kernel gave it.
    pub is_child: bool,
}

/// The state of a stream after some work.
#[derive(Clone, Default)]
pub struct Ending {
    /// All that has then ended.
    pub done: Clock,
    /// If the work was a kernel, what a programmatic dependent launch starts after.
    pub early: Option<Clock>,
    /// If it was a kernel that went on after its last launch, what its children start after.
    pub for_children: Option<Clock>,
    /// The work's own end.
    pub epoch: Option<Epoch>,
}

impl Ending {
    /// Adds what all that follows comes after, whether or not it is a dependent launch.
    pub(crate) fn follow(&mut self, clock: &Clock) {
        self.done.join(clock);
        self.early.iter_mut().for_each(|early| early.join(clock));
    }
}

/// An [`Ending`] that is no stream's: that of an event's recording, or of a node in one launch of
/// a graph. The queue fills it in before anything that follows it reads it.
#[derive(Clone, Default)]
pub(crate) struct Branch(Arc<Mutex<Ending>>);

/// What some work follows, and whether a kernel may start before that has ended.
pub(crate) type Dependency = (Branch, bool);

/// Where work is given.
#[derive(Clone)]
pub struct Position {
    /// The stream. The queue keeps to this.
    pub lane: Lane,
    /// In a graph, the node's own order, which is all that CUDA promises.
    pub(crate) node: Option<Branch>,
    /// What the host had waited for, if the order is watched.
    host: Option<Arc<Clock>>,
    /// The call that gave it.
    pub caller: Option<Caller>,
}

impl From<Lane> for Position {
    fn from(lane: Lane) -> Self {
        Self {
            lane,
            node: None,
            host: watcher()
                .filter(|_| lane != Lane::OWN)
                .map(OrderWatcher::host),
            caller: None,
        }
    }
}

#[derive(Default)]
struct Streams {
    lanes: BTreeMap<Lane, Ending>,
    /// All the work of the streams that the legacy stream waits for.
    blocking: Clock,
    all: Clock,
    /// What all later work comes after.
    barrier: Clock,
}

static STREAMS: Mutex<Option<Streams>> = Mutex::new(None);

fn with_streams<T>(work: impl FnOnce(&mut Streams) -> T) -> T {
    work(lock(&STREAMS).get_or_insert_default())
}

pub(crate) fn watcher() -> Option<&'static dyn OrderWatcher> {
    embedder().order_watcher()
}

/// See [`OrderWatcher::note_call`].
pub(crate) fn note_call() {
    watcher().inspect(|watcher| watcher.note_call(false));
}

/// The same for a call that allocates or frees.
pub(crate) fn note_allocator_call() {
    watcher().inspect(|watcher| watcher.note_call(true));
}

/// See [`OrderWatcher::touch`].
pub(crate) fn touch(address: u64, bytes: usize, writes: bool, memory: Option<&Memory>) {
    let bytes = address..address.saturating_add(bytes as u64);
    watcher().inspect(|watcher| watcher.touch(bytes, writes, memory));
}

/// All that has ended once a stream's work has.
fn ended_with(lane: Lane) -> Clock {
    with_streams(|streams| {
        let mut ended = streams.lanes.get(&lane).cloned().unwrap_or_default().done;
        match lane {
            Lane::All => ended.join(&streams.all),
            Lane::Legacy => ended.join(&streams.blocking),
            Lane::PerThread(_) | Lane::Blocking(_) | Lane::NonBlocking(_) => {}
        }
        ended
    })
}

/// The host has waited for a stream.
pub(crate) fn host_waited_for(lane: Lane) {
    if watcher().is_some() {
        host_learns(&ended_with(lane));
    }
}

/// Whether it had done so before. That holds of all work if the order is not watched.
pub(crate) fn has_host_waited_for(lane: Lane) -> bool {
    watcher().is_none_or(|watcher| watcher.host().includes(&ended_with(lane)))
}

fn host_learns(ended: &Clock) {
    let Some(watcher) = watcher() else {
        return;
    };
    watcher.host_waited(ended);
    // The streams of threads that have ended would otherwise pile up.
    let settled = watcher.settled();
    with_streams(|streams| (streams.lanes).retain(|_, ending| !settled.includes(&ending.done)));
}

/// Forgets a stream that was destroyed, once its work has run.
pub(crate) fn forget(lane: Lane) {
    with_streams(|streams| streams.lanes.remove(&lane));
}

impl Branch {
    /// The host has waited for it.
    pub fn host_waited(&self) {
        let ended = lock(&self.0).done.clone();
        host_learns(&ended);
    }

    /// See [`has_host_waited_for`].
    pub fn has_host_waited(&self) -> bool {
        watcher().is_none_or(|watcher| watcher.host().includes(&lock(&self.0).done))
    }
}

impl Position {
    /// That of a node of a graph that is launched here.
    pub(crate) fn of_node(&self) -> Self {
        Self {
            node: Some(Branch::default()),
            ..self.clone()
        }
    }

    /// Whether it is that of a node of a graph.
    pub fn is_in_graph(&self) -> bool {
        self.node.is_some()
    }

    /// What work here comes after.
    fn before(&self, host: &Clock) -> Ending {
        let mut ending = match &self.node {
            Some(node) => lock(&node.0).clone(),
            None => with_streams(|streams| {
                let mut ending = streams.lanes.get(&self.lane).cloned().unwrap_or_default();
                let legacy = streams.lanes.get(&Lane::Legacy).map(|legacy| &legacy.done);
                let implied = match self.lane {
                    Lane::All => Some(&streams.all),
                    Lane::Legacy => Some(&streams.blocking),
                    Lane::PerThread(_) | Lane::Blocking(_) => legacy,
                    Lane::NonBlocking(_) => None,
                };
                (implied.into_iter().chain([&streams.barrier])).for_each(|it| ending.follow(it));
                ending
            }),
        };
        ending.follow(host);
        ending
    }

    /// Makes later work here come after `ending`.
    fn advance(&self, ending: Ending) {
        with_streams(|streams| {
            streams.all.join(&ending.done);
            match (&self.node, self.lane) {
                (Some(node), _) => return *lock(&node.0) = ending,
                (None, Lane::PerThread(_) | Lane::Blocking(_)) => {
                    streams.blocking.join(&ending.done);
                }
                (None, Lane::Legacy | Lane::NonBlocking(_) | Lane::All) => {}
            }
            streams.lanes.insert(self.lane, ending);
        });
    }

    /// Calls `work` with what comes before it, if the order is watched. It gives the new ending.
    pub(crate) fn take_turn(&self, work: impl FnOnce(Option<Ending>) -> Option<Ending>) {
        let before = self.host.as_deref().map(|host| self.before(host));
        work(before).into_iter().for_each(|it| self.advance(it));
    }

    /// Makes `branch` stand for all the work that has been done here.
    pub(crate) fn record(&self, branch: &Branch) {
        self.take_turn(|before| before.inspect(|it| *lock(&branch.0) = it.clone()));
    }

    /// Makes later work here come after these.
    pub(crate) fn join(&self, dependencies: &[Dependency]) {
        self.take_turn(|before| {
            let mut ending = before?;
            for (branch, is_programmatic) in dependencies {
                let other = lock(&branch.0);
                ending.epoch = ending.epoch.or(other.epoch);
                match other.early.as_ref().filter(|_| *is_programmatic) {
                    None => ending.follow(&other.done),
                    Some(early) => {
                        (ending.early.get_or_insert_with(|| ending.done.clone())).join(early);
                        ending.done.join(&other.done);
                    }
                }
                if self.lane == Lane::All {
                    with_streams(|streams| streams.barrier.join(&other.done));
                }
            }
            Some(ending)
        });
    }

    /// Runs work that is no kernel. It must not hold the card's memory.
    pub(crate) fn perform(&self, activity: Activity<'_>, run: impl FnOnce() -> Status) -> Status {
        let mut status = Ok(());
        self.take_turn(|before| {
            let (Some(watcher), Some(before)) = (watcher(), &before) else {
                status = run();
                return None;
            };
            let turn = Turn {
                before,
                place: self,
                is_child: false,
            };
            watcher.begin(&activity, &turn);
            status = run();
            Some(watcher.end(&activity, &turn, &crate::driver::card::GPU.memory()))
        });
        status
    }
}
