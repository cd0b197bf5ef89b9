//! What the code that nvcc generates calls before `main`: it names each kernel and variable.
//!
//! A fatbin is loaded when something of it is first used.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::sync::{Arc, Mutex, OnceLock};

use grace_cuda::abi::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};

use super::DRIVER;
use crate::driver::memory::{self, Kind};
use crate::driver::{context, launch};
use crate::embedder::{self, Refuser, embedder};

/// A kernel or a variable.
#[derive(Clone)]
struct Symbol {
    /// The address of its fatbin's wrapper.
    image: HostAddress,
    name: Arc<CStr>,
    /// A kernel's handle, once it has been looked up.
    kernel: Option<KernelHandle>,
    /// Whether the host has a pointer to it, which must be set.
    is_managed: bool,
}

struct Registry {
    /// The library of each wrapper that has been loaded.
    libraries: BTreeMap<HostAddress, Arc<OnceLock<Status<LibraryHandle>>>>,
    /// By the address of what stands for it on the host.
    symbols: BTreeMap<HostAddress, Symbol>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    libraries: BTreeMap::new(),
    symbols: BTreeMap::new(),
});

/// The library of a wrapper. A call that finds another thread loading it waits for that.
fn library(image: HostAddress) -> Status<LibraryHandle> {
    let slot = lock(&REGISTRY).libraries.entry(image).or_default().clone();
    // One that failed is tried again at its next use.
    (*slot.get_or_init(|| load(image)))
        .inspect_err(|_| _ = lock(&REGISTRY).libraries.remove(&image))
}

/// Loads a wrapper, and points the host's pointers at its managed variables.
fn load(image: HostAddress) -> Status<LibraryHandle> {
    let none = Opaque::NULL;
    // SAFETY: nvcc's code registered the wrapper, and there are no options.
    let library =
        fetch(|out| unsafe { DRIVER.cuLibraryLoadData(out, image, none, none, 0, none, none, 0) })?;
    let managed: Vec<_> = (lock(&REGISTRY).symbols.iter())
        .filter(|(_, symbol)| symbol.image == image && symbol.is_managed)
        .map(|(&host, symbol)| (host, symbol.name.clone()))
        .collect();
    for (host, name) in managed {
        let name = (*name).into();
        // SAFETY: the library is loaded, and nvcc's code gave `host` as where it keeps its pointer.
        unsafe {
            let address = fetch(|out| DRIVER.cuLibraryGetManaged(out, Out::NULL, library, name))?;
            host.pointer::<DeviceAddress>().write(address);
        }
    }
    Ok(library)
}

/// The wrappers that have a kernel or a variable.
pub fn images() -> BTreeSet<HostAddress> {
    let registry = lock(&REGISTRY);
    registry.symbols.values().map(|s| s.image).collect()
}

fn find(host: HostAddress) -> Option<Symbol> {
    lock(&REGISTRY).symbols.get(&host).cloned()
}

/// The `CUkernel` for a host stub. Anything else is taken for a handle already.
pub fn kernel(host: HostAddress) -> Status<KernelHandle> {
    let Some(symbol) = find(host) else {
        launch::callee(FunctionHandle(host.0)).or(Err(Error::INVALID_FUNCTION))?;
        return Ok(KernelHandle(host.0));
    };
    if let Some(kernel) = symbol.kernel {
        return Ok(kernel);
    }
    let (library, name) = (library(symbol.image)?, (*symbol.name).into());
    // SAFETY: the library is loaded.
    let kernel = fetch(|kernel| unsafe { DRIVER.cuLibraryGetKernel(kernel, library, name) })?;
    (lock(&REGISTRY).symbols.entry(host)).and_modify(|symbol| symbol.kernel = Some(kernel));
    Ok(kernel)
}

/// The inverse of [`kernel`].
pub fn stub(kernel: KernelHandle) -> HostAddress {
    let registry = lock(&REGISTRY);
    let mut symbols = registry.symbols.iter();
    let found = symbols.find(|(_, symbol)| symbol.kernel == Some(kernel));
    found.map_or(HostAddress(kernel.0), |(&host, _)| host)
}

/// Tells the embedder that a launch did not run, since [`kernel`] gave an error for `host`.
pub fn note_refusal(host: HostAddress, error: Error) {
    let name = find(host).map(|symbol| symbol.name.to_string_lossy().into_owned());
    // The driver has said why it has no code for the kernel.
    if error != Error::NO_BINARY_FOR_GPU {
        embedder().refused(name.as_deref(), error, Refuser::Runtime);
    }
}

/// The address and the size of the variable that `host` stands for.
pub fn variable(host: HostAddress) -> Status<(u64, usize)> {
    let Some(symbol) = find(host) else {
        // The host's name for a managed variable is the variable itself.
        let managed = memory::find(host.0 as u64).filter(|a| a.kind == Kind::Managed);
        return managed
            .map(|allocation| (allocation.start, allocation.size))
            .ok_or(Error::INVALID_SYMBOL);
    };
    let (library, name, mut size) = (library(symbol.image)?, (*symbol.name).into(), 0);
    // SAFETY: the library is loaded.
    let address =
        fetch(|out| unsafe { DRIVER.cuLibraryGetGlobal(out, (&mut size).into(), library, name) });
    Ok((address.or(Err(Error::INVALID_SYMBOL))?.0, size))
}

/// Unloads everything, so that variables start afresh.
pub fn unload_all() -> Status {
    let mut registry = lock(&REGISTRY);
    (registry.symbols.values_mut()).for_each(|symbol| symbol.kernel = None);
    let libraries = std::mem::take(&mut registry.libraries);
    drop(registry);
    let mut loaded = libraries.values().filter_map(|slot| slot.get()?.ok());
    // SAFETY: each is loaded, and the registry has forgotten it.
    loaded.try_for_each(|library| unsafe { DRIVER.cuLibraryUnload(library) })
}

fn register(image: HostAddress, host: HostAddress, name: Text<'_>, is_managed: bool) -> Status {
    let symbol = Symbol {
        image,
        name: name.get()?.into(),
        kernel: None,
        is_managed,
    };
    lock(&REGISTRY).symbols.insert(host, symbol);
    Ok(())
}

/// The wrapper's address serves as its handle.
#[unsafe(export_name = "grace_runtime___cudaRegisterFatBinary")]
extern "C" fn register_image(image: HostAddress) -> HostAddress {
    image
}

/// Called before the host first uses a managed variable. Returns whether that is possible.
#[unsafe(export_name = "grace_runtime___cudaInitModule")]
extern "C" fn load_image(image: HostAddress) -> c_char {
    (super::enter(|| library(image).map(drop)) == 0).into()
}

// These must not start the driver, or a program could not fork before its first real call.
export! { unlisted "runtime", embedder::enter;
    fn __cudaRegisterFatBinaryEnd | __cudaRegisterHostVar | __cudaRegisterUnifiedTable() {
        Ok(())
    }

    fn __cudaRegisterFunction(image: HostAddress, host: HostAddress, _device: Opaque, name: Text) {
        register(image, host, name, false)
    }

    fn __cudaRegisterVar(image: HostAddress, host: HostAddress, _device: Opaque, name: Text) {
        register(image, host, name, false)
    }

    fn __cudaRegisterManagedVar(
        image: HostAddress, host: HostAddress, _device: Opaque, name: Text,
    ) {
        register(image, host, name, true)
    }

    /// Its library stays, since a kernel of it may still be running.
    fn __cudaUnregisterFatBinary(image: HostAddress) {
        if !context::is_forked() {
            let mut registry = lock(&REGISTRY);
            registry.symbols.retain(|_, symbol| symbol.image != image);
            registry.libraries.remove(&image);
        }
        Ok(())
    }

    /// The stub serves as the handle, and is looked up at each launch.
    fn __cudaGetKernel(kernel: Out<HostAddress>, host: HostAddress) {
        kernel.set(host)
    }
}
