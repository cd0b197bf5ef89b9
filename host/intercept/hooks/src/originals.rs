//! Which launches on `gpu-sim` are those of instrumented kernels, and what they stand for.
//!
//! Other schedules are tried on the original kernel, and a hang is described in its terms. The hooks
//! launch an instrumented one with its log buffers as the last argument.

use std::collections::BTreeMap;
use std::sync::Mutex;

use grace_cuda::FunctionHandle;
use grace_cuda::threads::lock;

/// What an instrumented kernel's launch has in place of the program's.
#[derive(Clone, Copy)]
pub struct OriginalLaunch {
    /// The program's own kernel.
    pub function: FunctionHandle,
    /// The launch's dynamic shared memory.
    pub shared_bytes: u32,
}

/// By the bytes of a workspace's address.
static ORIGINALS: Mutex<BTreeMap<[u8; 8], OriginalLaunch>> = Mutex::new(BTreeMap::new());

pub(crate) fn register(workspace: [u8; 8], original: OriginalLaunch) {
    lock(&ORIGINALS).insert(workspace, original);
}

pub(crate) fn forget(workspace: [u8; 8]) {
    lock(&ORIGINALS).remove(&workspace);
}

/// The original, if these are the arguments of an instrumented kernel.
pub fn original(arguments: &[Vec<u8>]) -> Option<OriginalLaunch> {
    lock(&ORIGINALS).get(arguments.last()?.as_slice()).copied()
}
