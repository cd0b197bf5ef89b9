//! The libraries' objects, by handle.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::threads::lock;

use crate::error::{Error, Result};

/// A `cublasHandle_t`, a `cublasLtHandle_t` or a `curandGenerator_t`. No two are ever the same.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(usize);

pub struct Handles<T>(Mutex<BTreeMap<Handle, T>>);

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: T) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        let handle = Handle(NEXT.fetch_add(0x10, Relaxed));
        lock(&self.0).insert(handle, object);
        handle
    }

    /// Reads or changes an object. `visit` runs under the table's lock, and must not wait.
    pub fn with<R>(&self, handle: Handle, visit: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        visit(lock(&self.0).get_mut(&handle).ok_or(Error::NoHandle)?)
    }

    pub fn remove(&self, handle: Handle) -> Result {
        Error::NoHandle.unless(lock(&self.0).remove(&handle).is_some())
    }
}
