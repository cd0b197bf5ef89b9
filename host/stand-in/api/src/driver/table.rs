//! The driver's objects, by handle.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status};

/// A handle that nothing has had, and that is none of the special streams.
pub fn new_handle<H: From<usize>>() -> H {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Relaxed).into()
}

pub struct Table<H, T>(Mutex<BTreeMap<H, Arc<T>>>);

impl<H: Copy + Ord + From<usize>, T> Table<H, T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn add(&self, object: T) -> H {
        let handle = new_handle();
        self.insert(handle, Arc::new(object));
        handle
    }

    pub fn insert(&self, handle: H, object: Arc<T>) {
        lock(&self.0).insert(handle, object);
    }

    pub fn get(&self, handle: H) -> Status<Arc<T>> {
        lock(&self.0)
            .get(&handle)
            .cloned()
            .ok_or(Error::INVALID_HANDLE)
    }

    pub fn has(&self, handle: H) -> bool {
        lock(&self.0).contains_key(&handle)
    }

    pub fn remove(&self, handle: H) -> Status<Arc<T>> {
        lock(&self.0).remove(&handle).ok_or(Error::INVALID_HANDLE)
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }
}
