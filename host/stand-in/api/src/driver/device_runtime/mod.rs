//! CUDA's device runtime: the launches, copies and fills that kernels make.
//!
//! A grid cannot wait for the work that it starts, nor count on its starting early. So that work
//! runs once the grid has ended, in the order in which it was given, and each child's own work
//! runs before the next. Work for the tail stream comes last. Every stream and event allows that order.

mod calls;
mod children;
mod transfers;

use std::sync::Arc;

use grace_cuda::{Error, Status, fetch};
use grace_emulate::{DeviceFunction, Memory, Stop};

use super::card::GPU;
use super::context::cuCtxGetLimit;
use super::kernel::{LoadedKernel, QueuedLaunch};
use super::queue::conclude;
use crate::embedder::{Execution, embedder};
use crate::order::{self, Activity, Ending, Position, Return, Turn};
use calls::GridRuntime;
use children::{Children, DeviceStream};
use transfers::Transfer;

/// `CU_LIMIT_MALLOC_HEAP_SIZE`
const HEAP_LIMIT: i32 = 2;

/// What a kernel has asked for.
enum Request {
    Launch(QueuedLaunch),
    Transfer(Transfer),
    /// An event is recorded, or waited for.
    Record(u64),
    Await(u64),
}

/// A grid's requests with their streams, in the order in which they are to run.
type Requests = Vec<(DeviceStream, Request)>;

/// Runs a launch of the host's, and then all the work that comes of it.
pub fn run_with_children(
    (launch, place): (&QueuedLaunch, &Position),
    execution: Execution,
    memory: &Memory,
) -> Status {
    let mut status = Ok(());
    place.take_turn(|before| {
        let family = Family { place, memory };
        let ending = family.run(launch, before.unwrap_or_default(), execution);
        status = ending.as_ref().map(drop).map_err(|&error| error);
        ending.ok().filter(|_| order::watcher().is_some())
    });
    status
}

/// A launch of the host's with its descendants.
struct Family<'a> {
    place: &'a Position,
    memory: &'a Memory,
}

impl Family<'_> {
    fn run(
        &self,
        launch: &QueuedLaunch,
        mut before: Ending,
        execution: Execution,
    ) -> Status<Ending> {
        before
            .early
            .take_if(|_| !launch.is_dependent && !self.place.is_in_graph());
        let run = || run_grid(launch, self.memory, || Ok(execution(self.memory)));
        let (ending, requests) = self.watched(Activity::Kernel(launch), &before, false, run)?;
        if requests.is_empty() {
            return Ok(ending);
        }
        let mut children = Children::new(ending, requests);
        while let Some((before, request)) = children.next() {
            let (ending, requests) = match &request {
                Request::Launch(child) => {
                    let run = || embedder().run_child(child, self.memory);
                    let run = || run_grid(child, self.memory, run);
                    self.watched(Activity::Kernel(child), &before, true, run)?
                }
                Request::Transfer(transfer) => {
                    let activity = match transfer.from {
                        transfers::Source::Rows(_) => Activity::Copy(Return::AtOnce),
                        transfers::Source::Byte(_) => Activity::Fill(Return::AtOnce),
                    };
                    self.watched(activity, &before, true, || self.transfer(launch, transfer))?
                }
                Request::Record(_) | Request::Await(_) => (before, Vec::new()),
            };
            children.ran(ending, requests);
        }
        Ok(children.finish())
    }

    fn transfer(&self, launch: &QueuedLaunch, transfer: &Transfer) -> Status<Requests> {
        transfer.execute(self.memory).map_err(|error| {
            let reason = format!("a copy or a fill that a kernel asked for failed: {error}");
            embedder().not_covered(launch.kernel.name(), &reason);
            Error::ILLEGAL_ADDRESS
        })?;
        Ok(Vec::new())
    }

    fn watched(
        &self,
        activity: Activity<'_>,
        before: &Ending,
        is_child: bool,
        run: impl FnOnce() -> Status<Requests>,
    ) -> Status<(Ending, Requests)> {
        let Some(watcher) = order::watcher() else {
            return Ok((Ending::default(), run()?));
        };
        let turn = Turn {
            before,
            place: self.place,
            is_child,
        };
        watcher.begin(&activity, &turn);
        let requests = run();
        Ok((watcher.end(&activity, &turn, self.memory), requests?))
    }
}

/// Runs one grid, and gives its requests.
fn run_grid(
    launch: &QueuedLaunch,
    memory: &Memory,
    run: impl FnOnce() -> Status<(Vec<u8>, Option<Stop>)>,
) -> Status<Requests> {
    if !launch.kernel.calls_driver() {
        return conclude(&launch.shape, run()?).map(|()| Vec::new());
    }
    let heap_bytes = fetch(|bytes| cuCtxGetLimit(bytes, HEAP_LIMIT))?;
    (memory.keep_heap(heap_bytes, GPU.is_hostile())).or(Err(Error::OUT_OF_MEMORY))?;
    let runtime = Arc::new(GridRuntime::new(launch.kernel.clone()));
    memory.set_device_runtime(Some(runtime.clone()));
    let ending = run();
    memory.set_device_runtime(None);
    conclude(&launch.shape, ending?)?;
    Ok(runtime.take_requests())
}

impl LoadedKernel {
    /// Whether its module declares `malloc`, or a function of the device runtime.
    fn calls_driver(&self) -> bool {
        let mut external = self.module().functions.iter().filter(|f| !f.is_defined);
        external.any(|f| &*f.name == "malloc" || DeviceFunction::from_symbol(&f.name).is_some())
    }
}
