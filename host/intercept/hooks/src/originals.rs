//! Which launches on `gpu-sim` are those of instrumented kernels, and what they stand for.
//!
//! Other schedules are tried on the original kernel, and a hang is described in its terms. The hooks
//! launch an instrumented one with its station's workspace as the last argument.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::abi::Handle;
use crate::threads::lock;

/// What an instrumented kernel's launch has in place of the program's.
#[derive(Clone, Copy)]
pub struct Original {
    pub function: Handle,
    /// The launch's dynamic shared memory.
    pub shared_bytes: u32,
}

/// By the bytes of a workspace's address.
static ORIGINALS: Mutex<BTreeMap<[u8; 8], Original>> = Mutex::new(BTreeMap::new());

pub fn register(workspace: [u8; 8], original: Original) {
    lock(&ORIGINALS).insert(workspace, original);
}

pub fn forget(workspace: [u8; 8]) {
    lock(&ORIGINALS).remove(&workspace);
}

/// The original, if these are the arguments of an instrumented kernel.
pub fn original(arguments: &[Vec<u8>]) -> Option<Original> {
    lock(&ORIGINALS).get(arguments.last()?.as_slice()).copied()
}
