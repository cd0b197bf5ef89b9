//! Which launches on `gpu-sim` are those of instrumented kernels, and what they stand for.
//!
//! Other schedules are tried on the original kernel, and a hang is described in its terms. The hooks
//! launch an instrumented one with its log buffers as the last argument.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use grace_cuda::FunctionHandle;
use grace_cuda::threads::lock;
use grace_engine::BackgroundDrain;

use crate::origin::{InFlight, LaunchOrigin};

/// Whether the latest fault or trap has been recorded with its place, from a trial of the original.
/// The error code that the hooks then get adds nothing.
pub static STOP_IS_RECORDED: AtomicBool = AtomicBool::new(false);

/// What an instrumented kernel's launch has in place of the program's.
#[derive(Clone, Copy)]
pub struct OriginalLaunch {
    /// The program's own kernel.
    pub function: FunctionHandle,
    /// The launch's dynamic shared memory.
    pub shared_bytes: u32,
}

/// The log buffers of an instrumented kernel's launch.
#[derive(Clone)]
pub struct Log {
    drain: Arc<BackgroundDrain>,
    in_flight: Arc<InFlight>,
}

impl Log {
    /// Where the launch that the stand-in is now to run came from.
    pub fn origin(&self) -> Option<LaunchOrigin> {
        self.in_flight.oldest()
    }

    /// Returns once all that this launch, which has ended, has sent is in the journal.
    pub fn finish(&self, launch: &LaunchOrigin) {
        self.drain.catch_up();
        self.in_flight.end(launch.number);
    }
}

/// By the bytes of a workspace's address.
static ORIGINALS: Mutex<BTreeMap<[u8; 8], (OriginalLaunch, Log)>> = Mutex::new(BTreeMap::new());

pub(crate) fn register(
    original: OriginalLaunch,
    drain: &Arc<BackgroundDrain>,
    in_flight: &Arc<InFlight>,
) {
    let log = Log {
        drain: drain.clone(),
        in_flight: in_flight.clone(),
    };
    lock(&ORIGINALS).insert(drain.buffers.argument(), (original, log));
}

pub(crate) fn forget(workspace: [u8; 8]) {
    lock(&ORIGINALS).remove(&workspace);
}

/// The original, if these are the arguments of an instrumented kernel.
pub fn original(arguments: &[Vec<u8>]) -> Option<OriginalLaunch> {
    lock(&ORIGINALS)
        .get(arguments.last()?.as_slice())
        .map(|known| known.0)
}

/// The log buffers, if these are the arguments of an instrumented kernel.
pub fn log(arguments: &[Vec<u8>]) -> Option<Log> {
    let originals = lock(&ORIGINALS);
    Some(originals.get(arguments.last()?.as_slice())?.1.clone())
}
