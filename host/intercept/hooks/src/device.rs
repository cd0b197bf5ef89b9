//! A program's context, as the engine's [`Device`].
//!
//! `cust` cannot serve here. Its modules and buffers wait for the device as they are dropped, its
//! copies wait for the program's streams, and its calls would come back through the hooks.

use std::ffi::CString;
use std::mem::{ManuallyDrop, take};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, anyhow, ensure};
use grace_cuda::constants::{function_attribute, host_register};
use grace_cuda::threads::lock;
use grace_cuda::{Card, abi::*, fetch};
use grace_gpu::{Device, KernelId, Mapped, opt_in};
use grace_process::image::digest;
use grace_process::pages::Pages;
use grace_ptx::Shape;
use rustc_hash::FxHashMap;

use crate::driver_context::DriverContext;
use crate::handles::Live;
use crate::monitor;
use crate::real::DRIVER;

/// What the driver has made of one text, or why it refuses it. It is empty until it has been asked.
type Slot = Mutex<Option<Result<ModuleHandle, String>>>;

/// The instrumented modules of one context, by the digest of their PTX.
#[derive(Default)]
pub struct Modules(Mutex<FxHashMap<u64, Arc<Slot>>>);

impl DriverContext {
    /// Unloads the modules that no [`LoadedKernel`] uses. The driver may wait for the device.
    pub fn unload_unused(&self) {
        let mut unused = Vec::new();
        lock(&self.modules.0).retain(|_, slot| {
            let Some(Ok(compiled)) = Arc::get_mut(slot).map(Mutex::get_mut) else {
                return true;
            };
            unused.extend(compiled.take_if(|made| made.is_ok()).and_then(Result::ok));
            compiled.is_some()
        });
        for module in unused {
            // SAFETY: the context is current. Log buffers keep their kernel until its launches end.
            // Nothing can be done about a module that stays.
            let _ = self.with(|| unsafe { DRIVER.cuModuleUnload(module) });
        }
    }
}

/// An instrumented kernel's function, which keeps its module loaded.
#[derive(Clone)]
pub struct LoadedKernel {
    pub function: Live<FunctionHandle>,
    _module: Arc<Slot>,
}

/// Compiles and allocates in one context, and owns the memory that it has allocated.
///
/// Dropping it frees nothing, since that may wait for the device: call [`ContextDevice::release`].
pub struct ContextDevice {
    context: Arc<DriverContext>,
    /// The cluster of the kernels that it loads.
    cluster: [u32; 3],
    kernels: Vec<LoadedKernel>,
    allocations: Vec<Range<u64>>,
    /// These are our own memory, and are only registered. So a context that ends in a way that no
    /// hook sees cannot take them from under the threads that read them.
    mapped: Vec<ManuallyDrop<Arc<Pages>>>,
}

impl ContextDevice {
    pub fn new(context: &Arc<DriverContext>, cluster: [u32; 3]) -> Self {
        Self {
            context: context.clone(),
            cluster,
            kernels: Vec::new(),
            allocations: Vec::new(),
            mapped: Vec::new(),
        }
    }

    pub fn kernel(&self, id: KernelId) -> &LoadedKernel {
        &self.kernels[id.0]
    }

    /// Frees its memory. The driver may wait for the device, and what it does not free stays.
    pub fn release(&mut self) {
        let context = &self.context;
        for Range { start, .. } in take(&mut self.allocations) {
            // SAFETY: the allocation is ours, and is freed once.
            let _ = context.with(|| unsafe { DRIVER.cuMemFree_v2(DeviceAddress(start)) });
        }
        for pages in take(&mut self.mapped) {
            let host = HostAddress(pages.address());
            // SAFETY: the pages were registered by `map`, and are still mapped.
            let result = context.with(|| unsafe { DRIVER.cuMemHostUnregister(host) });
            // Otherwise a kernel may still write to them.
            if result.is_ok() || context.is_gone() {
                drop(ManuallyDrop::into_inner(pages));
            }
        }
    }
}

/// Compiles `ptx` for the current context.
fn compile(key: u64, ptx: &str) -> Result<ModuleHandle, String> {
    keep(key, ptx);
    let text = CString::new(ptx).map_err(|error| error.to_string())?;
    // SAFETY: the text ends in a NUL.
    let (module, log) = unsafe { DRIVER.load_with_log(HostAddress::of(text.as_bytes_with_nul())) };
    module.map_err(|error| {
        let first = log.lines().next().unwrap_or("no log");
        format!("the driver cannot compile its instrumented PTX ({first}): {error}")
    })
}

/// Saves instrumented PTX in the folder that `GRACE_TWINS` names, for those who work on grace-rs.
fn keep(key: u64, ptx: &str) {
    if let Some(folder) = std::env::var_os("GRACE_TWINS") {
        let path = Path::new(&folder).join(format!("{key:016x}.ptx"));
        if let Err(error) = std::fs::write(&path, ptx) {
            monitor::get().warn(format!("cannot write {}: {error}", path.display()));
        }
    }
}

impl Device for ContextDevice {
    fn card(&self) -> &Card {
        &self.context.card
    }

    fn load(&mut self, ptx: &str, entry: &str, shape: &Shape) -> Result<KernelId> {
        let key = digest(&ptx);
        let slot = lock(&self.context.modules.0)
            .entry(key)
            .or_default()
            .clone();
        let function = self.context.with(|| {
            let mut compiled = lock(&slot);
            let module = compiled.get_or_insert_with(|| compile(key, ptx)).as_ref();
            let name = CString::new(entry)?;
            let (&module, name) = (
                module.map_err(|reason| anyhow!("{reason}"))?,
                name.as_c_str().into(),
            );
            // SAFETY: the module's context is current, and the slot keeps the module loaded.
            unsafe {
                let function = fetch(|found| DRIVER.cuModuleGetFunction(found, module, name))
                    .context("the driver cannot load its instrumented PTX")?;
                opt_in(&DRIVER, function, entry, shape.shared_bytes, self.cluster)?;
                anyhow::Ok(Live::new(function))
            }
        })?;
        self.kernels.push(LoadedKernel {
            function,
            _module: slot,
        });
        Ok(KernelId(self.kernels.len() - 1))
    }

    fn registers(&self, kernel: KernelId) -> Result<Option<u32>> {
        let function = self.kernel(kernel).function;
        let count = || function.attribute(function_attribute::NUM_REGS);
        Ok(self.context.with(count).ok())
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        // SAFETY: the call only writes its result.
        let allocate = || fetch(|address| unsafe { DRIVER.cuMemAlloc_v2(address, bytes) });
        let DeviceAddress(start) =
            (self.context.with(allocate)).context("there is no device memory for its tables")?;
        self.allocations.push(start..start + bytes as u64);
        Ok(start)
    }

    fn map(&mut self, bytes: usize) -> Result<Mapped> {
        let failed = "host memory cannot be mapped for its tables";
        let pages = Arc::new(Pages::new(bytes, None).context(failed)?);
        let host = HostAddress(pages.address());
        // SAFETY: the range is that of the pages, which stay mapped until they are unregistered.
        let address = self.context.with(|| unsafe {
            DRIVER.cuMemHostRegister_v2(host, pages.size(), host_register::DEVICEMAP)?;
            self.mapped.push(ManuallyDrop::new(pages.clone()));
            fetch(|address| DRIVER.cuMemHostGetDevicePointer_v2(address, host, 0))
        });
        Ok(Mapped {
            address: address.context(failed)?.0,
            words: pages,
        })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let end = address.saturating_add(bytes.len() as u64);
        let is_ours =
            (self.allocations.iter()).any(|ours| ours.start <= address && end <= ours.end);
        ensure!(is_ours, "{address:#x} is not in the memory of grace-rs");
        let (to, from) = (DeviceAddress(address), HostAddress::of(bytes));
        let stream = self.context.stream;
        Ok(self.context.with(|| {
            // SAFETY: the destination is ours, and the copy is waited for while `bytes` is borrowed.
            unsafe { DRIVER.cuMemcpyHtoDAsync_v2(to, from, bytes.len(), stream.handle()) }?;
            stream.synchronize()
        })?)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let context = &self.context;
        Ok(context.with(|| context.stream.read(address, bytes))?)
    }
}
