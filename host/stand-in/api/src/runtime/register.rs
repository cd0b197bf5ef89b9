//! What the code that nvcc generates calls before `main`: it names each kernel and variable.
//!
//! A fatbin is loaded when something of it is first used.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::sync::Mutex;

use crate::abi::{Address, Handle};
use crate::error::{Error, Status};
use crate::pointer::{Opaque, Out, Text, fetch};
use crate::threads::lock;
use crate::{driver, embedder};

/// A kernel or a variable.
struct Symbol {
    /// The address of its fatbin's wrapper.
    image: usize,
    name: CString,
    /// A kernel's handle, once it has been looked up.
    kernel: Option<Handle>,
    /// Whether the host has a pointer to it, which must be set.
    is_managed: bool,
}

struct Registry {
    /// The library of each wrapper that has been loaded.
    libraries: BTreeMap<usize, Handle>,
    /// By the address of what stands for it on the host.
    symbols: BTreeMap<usize, Symbol>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    libraries: BTreeMap::new(),
    symbols: BTreeMap::new(),
});

impl Registry {
    fn library(&mut self, image: usize) -> Status<Handle> {
        if let Some(&library) = self.libraries.get(&image) {
            return Ok(library);
        }
        let none = null_mut::<u8>();
        let library =
            fetch(|out| public!(cuLibraryLoadData(out, image, none, none, 0, none, none, 0)))?;
        self.libraries.insert(image, library);
        for (&host, symbol) in self
            .symbols
            .iter()
            .filter(|(_, s)| s.image == image && s.is_managed)
        {
            let address = fetch(|out| {
                driver::cuLibraryGetManaged(out, Out::NULL, library, symbol.name.as_c_str().into())
            })?;
            // SAFETY: nvcc's code gave this as the place of its pointer to the variable.
            unsafe { (host as *mut Address).write(address) };
        }
        Ok(library)
    }
}

/// The `CUkernel` for a host stub. Anything else is taken for a handle already.
pub fn kernel(host: usize) -> Status<Handle> {
    let mut registry = lock(&REGISTRY);
    let Some(symbol) = registry.symbols.get(&host) else {
        return driver::callee(host)
            .map(|_| host)
            .or(Err(Error::INVALID_FUNCTION));
    };
    if let Some(kernel) = symbol.kernel {
        return Ok(kernel);
    }
    let (image, name) = (symbol.image, symbol.name.clone());
    let library = registry.library(image)?;
    let kernel = fetch(|kernel| public!(cuLibraryGetKernel(kernel, library, name.as_ptr())))?;
    registry
        .symbols
        .entry(host)
        .and_modify(|symbol| symbol.kernel = Some(kernel));
    Ok(kernel)
}

/// Records that a launch did not run, since [`kernel`] gave an error for `host`.
pub fn note_refusal(host: usize, error: Error) {
    let name = |symbol: &Symbol| symbol.name.to_string_lossy().into_owned();
    let name = lock(&REGISTRY).symbols.get(&host).map(name);
    // The driver has said why it has no code for the kernel.
    if error != Error::NO_BINARY_FOR_GPU {
        embedder::embedder().refused(name.as_deref(), error, embedder::Refuser::Runtime);
    }
}

/// The address and the size of the variable that `host` stands for.
pub fn variable(host: usize) -> Status<(Address, usize)> {
    let mut registry = lock(&REGISTRY);
    let Some(symbol) = registry.symbols.get(&host) else {
        // The host's name for a managed variable is the variable itself.
        let managed = driver::find(host as Address).filter(|a| a.kind == driver::Kind::Managed);
        return managed
            .map(|allocation| (allocation.start, allocation.size))
            .ok_or(Error::INVALID_SYMBOL);
    };
    let (image, name, mut size) = (symbol.image, symbol.name.clone(), 0);
    let library = registry.library(image)?;
    let address = fetch(|out| {
        driver::cuLibraryGetGlobal(out, (&mut size).into(), library, name.as_c_str().into())
    });
    Ok((address.or(Err(Error::INVALID_SYMBOL))?, size))
}

/// Unloads everything, so that variables start afresh.
pub fn unload_all() -> Status {
    let mut registry = lock(&REGISTRY);
    registry
        .symbols
        .values_mut()
        .for_each(|symbol| symbol.kernel = None);
    std::mem::take(&mut registry.libraries)
        .into_values()
        .try_for_each(|library| public!(cuLibraryUnload(library)))
}

fn register(image: usize, host: usize, name: Text<'_>, is_managed: bool) -> Status {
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
extern "C" fn register_image(image: usize) -> usize {
    image
}

/// Called before the host first uses a managed variable. Returns whether that is possible.
#[unsafe(export_name = "grace_runtime___cudaInitModule")]
extern "C" fn load_image(image: usize) -> c_char {
    (super::enter(|| lock(&REGISTRY).library(image).map(drop)) == 0).into()
}

// These must not start the driver, or a program could not fork before its first real call.
export! { "runtime", embedder::enter;
    fn __cudaRegisterFatBinaryEnd | __cudaRegisterHostVar | __cudaRegisterUnifiedTable() {
        Ok(())
    }

    fn __cudaRegisterFunction(image: usize, host: usize, _device: Opaque, name: Text) {
        register(image, host, name, false)
    }

    fn __cudaRegisterVar(image: usize, host: usize, _device: Opaque, name: Text) {
        register(image, host, name, false)
    }

    fn __cudaRegisterManagedVar(image: usize, host: usize, _device: Opaque, name: Text) {
        register(image, host, name, true)
    }

    /// Its library stays, since a kernel of it may still be running.
    fn __cudaUnregisterFatBinary(image: usize) {
        if !driver::is_forked() {
            let mut registry = lock(&REGISTRY);
            registry.symbols.retain(|_, symbol| symbol.image != image);
            registry.libraries.remove(&image);
        }
        Ok(())
    }

    /// The stub serves as the handle, and is looked up at each launch.
    fn __cudaGetKernel(kernel: Out<usize>, host: usize) {
        kernel.set(host)
    }
}
