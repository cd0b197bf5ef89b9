//! CUDA's device runtime: the launches, copies and fills that kernels make.
//!
//! A grid cannot wait for the work that it starts, nor count on its starting early. So that work
//! runs once the grid has ended, in the order in which it was given, and each child's own work
//! runs before the next. Work for the tail stream comes last. Every stream and event allows that order.

mod calls;
mod transfers;

use std::sync::Arc;

use grace_cuda::{Error, Status, fetch};
use grace_emulate::{DeviceFunction, Memory, Stop};

use super::card::GPU;
use super::context::cuCtxGetLimit;
use super::kernel::{LoadedKernel, QueuedLaunch};
use super::queue::conclude;
use crate::embedder::{Execution, embedder};
use calls::GridRuntime;
use transfers::Transfer;

/// `CU_LIMIT_MALLOC_HEAP_SIZE`
const HEAP_LIMIT: i32 = 2;

/// What a kernel has asked for.
enum Request {
    Launch(QueuedLaunch),
    Transfer(Transfer),
}

/// Runs a launch of the host's, and then all the work that comes of it.
pub fn run_with_children(launch: &QueuedLaunch, execution: Execution, memory: &Memory) -> Status {
    // The next request is the last. A chain of launches may be too long for recursion.
    let mut pending = run_grid(launch, memory, || Ok(execution(memory)))?;
    while let Some(request) = pending.pop() {
        match request {
            Request::Launch(child) => {
                let run = || embedder().run_child(&child, memory);
                pending.extend(run_grid(&child, memory, run)?);
            }
            Request::Transfer(transfer) => transfer.execute(memory).map_err(|error| {
                let reason = format!("a copy or a fill that a kernel asked for failed: {error}");
                embedder().not_covered(launch.kernel.name(), &reason);
                Error::ILLEGAL_ADDRESS
            })?,
        }
    }
    Ok(())
}

/// Runs one grid, and gives its requests, the first to run last.
fn run_grid(
    launch: &QueuedLaunch,
    memory: &Memory,
    run: impl FnOnce() -> Status<(Vec<u8>, Option<Stop>)>,
) -> Status<Vec<Request>> {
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
    let mut requests = runtime.take_requests();
    requests.reverse();
    Ok(requests)
}

impl LoadedKernel {
    /// Whether its module declares `malloc`, or a function of the device runtime.
    fn calls_driver(&self) -> bool {
        let mut external = self.module().functions.iter().filter(|f| !f.is_defined);
        external.any(|f| &*f.name == "malloc" || DeviceFunction::from_symbol(&f.name).is_some())
    }
}
