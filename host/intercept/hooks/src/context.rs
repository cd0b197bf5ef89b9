//! What the hooks keep for each of the program's contexts.

use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use grace_cuda::threads::lock;
use grace_cuda::{ContextHandle, Error, Status};
use grace_engine::Recent;
use grace_report::Report;

use crate::buffers::Pool;
use crate::driver_context::DriverContext;
use crate::handles::Live;
use crate::kernels::ContextKernel;
use crate::monitor;
use crate::registry::{self, KernelRecord};

static CONTEXTS: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

pub struct Context {
    pub driver: Arc<DriverContext>,
    pub buffers: Pool,
    /// By the id of each kernel's record.
    kernels: Recent<u64, Arc<ContextKernel>>,
}

impl Context {
    pub fn of(live: Live<ContextHandle>) -> Status<Arc<Self>> {
        let handle = live.handle();
        Error::INVALID_CONTEXT.unless(!handle.is_null())?;
        let id = live.id();
        match find(handle) {
            Some(context) if context.driver.id == id => return Ok(context),
            Some(stale) => stale.forget(),
            None => {}
        }
        let driver = Arc::new(DriverContext::new(live, id)?);
        let report = Report {
            device: Some(driver.card.name.into()),
            ..Report::default()
        };
        monitor::get().add(report, None);
        let mut contexts = lock(&CONTEXTS);
        // Another thread may have been first. Our stream then stays idle until the context ends.
        if let Some(known) = contexts.iter().find(|known| known.driver.handle == handle) {
            return Ok(known.clone());
        }
        let context = Arc::new(Self {
            buffers: Pool::new(&driver),
            driver,
            kernels: Recent::default(),
        });
        contexts.push(context.clone());
        Ok(context)
    }

    pub fn kernel(&self, record: &Arc<KernelRecord>) -> Result<Arc<ContextKernel>> {
        let new = |_: &u64| ContextKernel::new(&self.driver, record).map(Arc::new);
        (self.kernels.get_or_make(record.id, new)).context("the driver does not describe it")
    }

    /// Waits for every launch so far, and accounts for it.
    pub fn settle(&self) {
        self.buffers.settle();
        if let Err(error) = self.health() {
            self.driver.fault(error);
        }
    }

    /// The fault that has ruined it, if one has.
    pub fn health(&self) -> Status {
        match self.driver.with(|| self.driver.stream.query()) {
            Err(error) if error.is_fault() => Err(error),
            _ => Ok(()),
        }
    }

    fn forget(self: &Arc<Self>) {
        registry::get().forget_context(self.driver.handle);
        self.driver.mark_gone();
        self.buffers.free_all();
        lock(&CONTEXTS).retain(|other| !Arc::ptr_eq(other, self));
    }
}

pub fn all() -> Vec<Arc<Context>> {
    lock(&CONTEXTS).clone()
}

pub fn find(handle: ContextHandle) -> Option<Arc<Context>> {
    let contexts = lock(&CONTEXTS);
    let mut known = contexts.iter();
    known.find(|known| known.driver.handle == handle).cloned()
}

/// Drops what belonged to a context that has ended.
pub fn forget(handle: ContextHandle) {
    match find(handle) {
        Some(context) => context.forget(),
        None => registry::get().forget_context(handle),
    }
}
