//! Looks for races between launches, copies, fills and the host.
//!
//! The stand-in says what CUDA orders each piece of work after. The engine gives the bytes that a
//! launch touches, and the stand-in those of all other work. Here the two meet in the history.

mod delays;
mod findings;
mod flags;
mod guard;
mod host_access;
mod host_functions;
mod launch;
mod signals;
mod snapshots;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_hooks::origin::{self, CallSite, LaunchOrigin};
use grace_report::WorkKind;
use grace_stand_in_api::order::{Activity, Caller, Ending, OrderWatcher, Return, Turn};
use grace_stand_in_api::{Lane, QueuedLaunch};
use grace_streams::{ByteSet, ByteSetBuilder, Clock, History, Timeline, Touch};

use self::findings::Race;
use self::guard::Guard;
use self::launch::Launched;
pub use self::launch::run_recorded;
use self::snapshots::Snapshots;

/// A piece of work that has run.
struct Piece {
    kind: WorkKind,
    /// That of a library's function or an operator.
    name: Option<String>,
    launch: Option<Launched>,
    lane: Lane,
    is_in_graph: bool,
    is_child: bool,
    returns: Return,
    origin: LaunchOrigin,
    /// What it comes after.
    after: Clock,
    /// The same, with itself.
    done: Clock,
}

/// What is kept of an access.
struct Detail {
    piece: Arc<Piece>,
    /// For a launch, the index of its site.
    site: usize,
    /// Whether it reads what it writes.
    updates: bool,
    /// Whether its launch may have released it to other launches, through a flag.
    is_released: bool,
    /// Whether each block of its launch had read a flag before.
    follows_flag: bool,
    /// See [`flags::takes_lock`].
    takes_lock: bool,
    /// Whether the host may use its bytes at any time, as it does a flag.
    is_shared_with_host: bool,
}

type Record = Touch<Detail>;

#[derive(Default)]
struct State {
    timeline: Timeline,
    history: History<Detail>,
    guard: Guard,
    /// What the running host function comes after, if pages are protected by that.
    host_function: Option<Clock>,
}

/// What the running piece of work has done so far.
#[derive(Default)]
struct Running {
    /// What work that is no kernel has read, and written.
    bytes: [ByteSetBuilder; 2],
    /// Whether the values that it wrote over were seen.
    lacks_snapshots: bool,
    /// Whether it is a programmatic dependent launch.
    may_start_early: bool,
    launch: Option<(Launched, grace_engine::Footprint)>,
    snapshots: Arc<Snapshots>,
}

/// It is taken after a snapshot's lock, and nothing reads the program's memory under it.
static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static RUNNING: Mutex<Option<Running>> = Mutex::new(None);

pub struct Streams;

impl OrderWatcher for Streams {
    fn host(&self) -> Arc<Clock> {
        lock(&STATE).timeline.host().clone()
    }

    fn host_waited(&self, ended: &Clock) {
        if !self.host().includes(ended) {
            delays::before_wait_ends();
        }
        lock(&STATE).host_learns(ended);
    }

    fn settled(&self) -> Arc<Clock> {
        lock(&STATE).timeline.settled()
    }

    fn note_call(&self, allocates: bool) {
        origin::note_call_from(match allocates {
            true => CallSite::of_allocation(),
            false => CallSite::current(),
        });
    }

    fn caller(&self) -> Caller {
        delays::note_thread();
        Arc::new(LaunchOrigin::current())
    }

    fn may_wait_for_host(&self, launch: &QueuedLaunch) -> bool {
        crate::watch::polls(launch)
    }

    fn host_function_delay(&self) -> Duration {
        delays::of_host_function()
    }

    fn left_behind(&self) {
        lock(&STATE).protect_foreseen();
    }

    fn begin(&self, activity: &Activity<'_>, turn: &Turn<'_>) {
        if let Activity::HostFunction = activity {
            return lock(&STATE).begin_host_function(&turn.before.done);
        }
        let early =
            (turn.before.early.as_ref()).filter(|_| matches!(activity, Activity::Kernel(_)));
        *lock(&RUNNING) = Some(Running {
            may_start_early: early.is_some(),
            snapshots: Snapshots::new(early.unwrap_or(&turn.before.done)).into(),
            ..Running::default()
        });
    }

    fn touch(&self, bytes: Range<u64>, writes: bool, memory: Option<&Memory>) {
        if let Some(running) = &mut *lock(&RUNNING) {
            running.lacks_snapshots |= writes && memory.is_none();
            running.bytes[usize::from(writes)].insert(bytes, |chunks| {
                if let Some(memory) = memory.filter(|_| writes) {
                    running.snapshots.take(chunks, memory);
                }
            });
        }
    }

    fn forget(&self, bytes: Range<u64>) {
        let state = &mut *lock(&STATE);
        state.history.forget(&bytes.clone().into());
        (state.guard).forget(&state.history, state.timeline.host(), bytes);
    }

    fn end(&self, activity: &Activity<'_>, turn: &Turn<'_>, memory: &Memory) -> Ending {
        let mut running = lock(&RUNNING).take().unwrap_or_default();
        let snapshots = running.snapshots.clone();
        let is_unchanged = snapshots.comparison(memory, !running.lacks_snapshots);
        let (mut state, mut races) = (lock(&STATE), Vec::new());
        let ending = match running.launch.take() {
            Some(launch) => state.add_launch(launch, turn, (memory, &is_unchanged), &mut races),
            None => {
                let bytes = running.bytes.map(ByteSetBuilder::finish);
                state.add_other(activity, bytes, turn, &is_unchanged, &mut races)
            }
        };
        drop(state);
        findings::report(races);
        ending
    }
}

/// See [`History::add`].
type Comparison<'a> = &'a dyn Fn(u64, &grace_streams::Mask) -> bool;

impl Piece {
    fn new(kind: WorkKind, turn: &Turn<'_>, after: Clock, done: Clock) -> Self {
        let caller = turn.place.caller.as_ref();
        let origin = caller.and_then(|caller| caller.downcast_ref()).cloned();
        Self {
            kind,
            name: None,
            launch: None,
            lane: turn.place.lane,
            is_in_graph: turn.place.is_in_graph(),
            is_child: turn.is_child,
            returns: Return::AtOnce,
            origin: origin.unwrap_or_else(LaunchOrigin::current),
            after,
            done,
        }
    }
}

impl State {
    fn host_learns(&mut self, ended: &Clock) {
        if self.timeline.host_learns(ended) {
            self.guard.relax(&self.history, self.timeline.host());
        }
        self.history.settle(&self.timeline.settled());
    }

    /// Keeps the host from what some work has touched, but for what it is about to have `awaited`.
    fn protect<'a>(
        &mut self,
        touched: impl IntoIterator<Item = &'a ByteSet>,
        awaited: Option<&Clock>,
    ) {
        let mut host = self.timeline.host().clone();
        awaited.inspect(|ended| Arc::make_mut(&mut host).join(ended));
        self.guard.protect(&self.history, &host, touched);
    }

    /// Adds work that is no watched kernel, with what it has read and written.
    fn add_other(
        &mut self,
        activity: &Activity<'_>,
        [read, written]: [ByteSet; 2],
        turn: &Turn<'_>,
        is_unchanged: Comparison<'_>,
        races: &mut Vec<Race>,
    ) -> Ending {
        let (after, mut ending) = (turn.before.done.clone(), turn.before.clone());
        (ending.early, ending.for_children) = (None, None);
        let (kind, name, returns) = match *activity {
            Activity::Copy(returns) => (WorkKind::Copy, None, returns),
            Activity::Fill(returns) => (WorkKind::Fill, None, returns),
            Activity::Library(name) | Activity::Operator(name) => {
                (WorkKind::Library, Some(name.into()), Return::AtOnce)
            }
            Activity::WriteValue => (WorkKind::WriteValue, None, Return::AtOnce),
            Activity::Allocate => (WorkKind::Allocation, None, Return::AtOnce),
            Activity::Free => (WorkKind::Free, None, Return::AtOnce),
            Activity::Kernel(_) => return ending,
            Activity::HostFunction => {
                self.end_host_function();
                return ending;
            }
            Activity::WaitValue => {
                // If no work wrote the value, the host did.
                let writers = self.history.writers(&read);
                (writers.iter()).for_each(|writer| ending.done.join(&writer.about.piece.done));
                if writers.is_empty() {
                    ending.done.join(self.timeline.host());
                }
                return ending;
            }
        };
        let epoch = self.timeline.tick(&mut ending.done, ending.epoch);
        ending.epoch = Some(epoch);
        let piece = Arc::new(Piece {
            name,
            returns,
            ..Piece::new(kind, turn, after, ending.done.clone())
        });
        let mut hasher = DefaultHasher::new();
        (kind, &piece.name, piece.origin.site()).hash(&mut hasher);
        let is_flag = kind == WorkKind::WriteValue;
        for (bytes, writes) in [(&read, false), (&written, true)] {
            let touch = Arc::new(Touch {
                work: epoch.number(),
                epoch,
                site: hasher.finish(),
                writes,
                is_atomic: is_flag,
                about: Detail {
                    piece: piece.clone(),
                    site: 0,
                    updates: false,
                    is_released: false,
                    follows_flag: false,
                    takes_lock: false,
                    is_shared_with_host: is_flag,
                },
            });
            let conflicts =
                (self.history).add((&touch, bytes), &piece.after, &|_| false, is_unchanged);
            races.extend(conflicts.into_iter().map(|it| Race::new(it, &touch)));
        }
        let signals_host = is_flag && guard::is_in_host_memory(&written);
        if kind != WorkKind::Free {
            let awaited = (signals_host || returns == Return::Done).then_some(&ending.done);
            self.protect([&read, &written], awaited);
        }
        if signals_host {
            self.host_learns(&ending.done);
        }
        ending
    }
}
