//! The memory of allocation nodes.
//!
//! A node's address is fixed when it is made, so its buffer lasts as long as any graph names it.
//! Launches and frees only change whether it counts as allocated.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::graph_memory::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};

use crate::driver::card::check_device;
use crate::driver::pool::{Accounts, read_value};
use crate::driver::{memory, queue};
use crate::embedder::enter;

pub struct GraphMemory {
    pub address: DeviceAddress,
    pub bytes: usize,
    is_allocated: AtomicBool,
}

static ALL: Mutex<BTreeMap<DeviceAddress, Arc<GraphMemory>>> = Mutex::new(BTreeMap::new());
static ACCOUNTS: Mutex<Accounts> = Mutex::new(Accounts::EMPTY);

impl GraphMemory {
    pub fn new(bytes: usize) -> Status<Arc<Self>> {
        let address = fetch(|address| memory::cuMemAlloc_v2(address, bytes))?;
        let memory = Arc::new(Self {
            address,
            bytes,
            is_allocated: AtomicBool::new(false),
        });
        lock(&ALL).insert(address, memory.clone());
        Ok(memory)
    }

    /// The one that starts at `address`.
    pub fn at(address: DeviceAddress) -> Status<Arc<Self>> {
        lock(&ALL)
            .get(&address)
            .cloned()
            .ok_or(Error::INVALID_VALUE)
    }

    pub fn extent(&self) -> std::ops::Range<u64> {
        self.address.0..self.address.0 + self.bytes as u64
    }

    pub fn is_allocated(&self) -> bool {
        self.is_allocated.load(Relaxed)
    }

    pub fn allocate(&self) -> Status {
        Error::INVALID_VALUE.unless(!self.is_allocated.swap(true, Relaxed))?;
        lock(&ACCOUNTS).take(self.bytes);
        Ok(())
    }

    pub fn free(&self) -> Status {
        Error::INVALID_VALUE.unless(self.is_allocated.swap(false, Relaxed))?;
        lock(&ACCOUNTS).used -= self.bytes as u64;
        Ok(())
    }

    /// Frees it for a call outside any graph. No lock may be held.
    pub fn free_outside(self: Arc<Self>) -> Status {
        self.free()?;
        drop(self);
        collect();
        Ok(())
    }

    /// Drops the one whose buffer is being freed, if `address` starts one.
    pub fn forget(address: u64) {
        let memory = lock(&ALL).remove(&address.into());
        // It fails if the memory did not count as allocated.
        let _ = memory.map(|memory| memory.free());
    }
}

/// Frees the buffers that are not allocated, and that no graph names.
pub(super) fn collect() {
    let is_unused = |_: &_, memory: &mut Arc<GraphMemory>| {
        Arc::strong_count(memory) == 1 && !memory.is_allocated()
    };
    let unused = Vec::from_iter(lock(&ALL).extract_if(.., is_unused));
    if !unused.is_empty() {
        queue::finish();
    }
    let buffers = unused.iter().filter_map(|(start, _)| memory::find(start.0));
    buffers.for_each(memory::release);
}

export! { "driver", enter;
    fn cuDeviceGraphMemTrim(device: DeviceHandle) {
        check_device(device).map(|()| lock(&ACCOUNTS).trim_to(0))
    }

    unsafe fn cuDeviceGetGraphMemAttribute(device: DeviceHandle, which: c_int, value: OutArray<u8>) {
        check_device(device)?;
        let accounts = *lock(&ACCOUNTS);
        let bytes = match which {
            USED_MEM_CURRENT => accounts.used,
            USED_MEM_HIGH => accounts.most_used,
            RESERVED_MEM_CURRENT => accounts.reserved,
            RESERVED_MEM_HIGH => accounts.most_reserved,
            _ => return Err(Error::INVALID_VALUE),
        };
        // SAFETY: there is room for a value of the attribute's type.
        unsafe { value.set_all(&bytes.to_le_bytes()) }
    }

    /// The two high marks can be reset.
    unsafe fn cuDeviceSetGraphMemAttribute(device: DeviceHandle, which: c_int, value: InArray<u8>) {
        check_device(device)?;
        // SAFETY: every attribute takes eight bytes.
        Error::INVALID_VALUE.unless(unsafe { read_value(value) }? == [0; 8])?;
        let mut accounts = lock(&ACCOUNTS);
        match which {
            USED_MEM_HIGH => accounts.most_used = accounts.used,
            RESERVED_MEM_HIGH => accounts.most_reserved = accounts.reserved,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }
}
