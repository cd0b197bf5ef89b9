//! The driver's objects, by handle.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::abi::Handle;
use crate::error::{Error, Status};
use crate::threads::lock;

/// A handle that nothing has had, and that is none of the special streams.
pub fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Relaxed)
}

pub struct Table<T>(Mutex<BTreeMap<Handle, Arc<T>>>);

impl<T> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: T) -> Handle {
        let handle = new_handle();
        self.insert(handle, Arc::new(object));
        handle
    }

    pub fn insert(&self, handle: Handle, object: Arc<T>) {
        lock(&self.0).insert(handle, object);
    }

    pub fn get(&self, handle: Handle) -> Status<Arc<T>> {
        lock(&self.0)
            .get(&handle)
            .cloned()
            .ok_or(Error::INVALID_HANDLE)
    }

    pub fn remove(&self, handle: Handle) -> Status<Arc<T>> {
        lock(&self.0).remove(&handle).ok_or(Error::INVALID_HANDLE)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}
