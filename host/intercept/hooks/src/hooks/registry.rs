//! Which image, and which kernel of it, each of the driver's handles stands for.

use std::ffi::CString;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use rustc_hash::FxHashMap;

use crate::abi::{Address, Handle};
use crate::error::{Error, Status};
use crate::image::Image;
use crate::monitor::Named;
use crate::pointer::{Out, Text, fetch};
use crate::real;
use crate::threads::lock;

/// A module, which belongs to one context, or a library, which has a module in each.
pub struct Loaded {
    pub handle: Handle,
    /// `None` for a library.
    pub context: Option<Handle>,
    pub image: Image,
}

impl Loaded {
    /// The address of one of its variables, in the current context.
    pub fn variable(&self, name: &str) -> Status<Address> {
        let name = CString::new(name).or(Err(Error::NOT_FOUND))?;
        let name = name.as_c_str().into();
        let in_module =
            |module| fetch(|address| real::cuModuleGetGlobal_v2(address, Out::NULL, module, name));
        if self.context.is_some() {
            return in_module(self.handle);
        }
        // Managed memory is the library's, and is the same for every device.
        fetch(|address| real::cuLibraryGetManaged(address, Out::NULL, self.handle, name)).or_else(
            |_| {
                in_module(fetch(|module| {
                    real::cuLibraryGetModule(module, self.handle)
                })?)
            },
        )
    }
}

/// What a `CUfunction` or a `CUkernel` stands for.
pub struct Kernel {
    /// Unlike a handle, it is never used again.
    pub id: u64,
    pub handle: Handle,
    /// Whether the handle is a `CUkernel`, which has a function in each context.
    pub is_generic: bool,
    pub named: Named,
    /// Where it comes from, if its loading was seen.
    pub loaded: Option<Arc<Loaded>>,
}

impl Kernel {
    pub fn new(
        handle: Handle,
        is_generic: bool,
        name: String,
        loaded: Option<Arc<Loaded>>,
    ) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT.fetch_add(1, Relaxed),
            handle,
            is_generic,
            named: Named::new(name),
            loaded,
        })
    }

    /// Its function in the current context.
    pub fn function(&self) -> Status<Handle> {
        match self.is_generic {
            true => fetch(|function| real::cuKernelGetFunction(function, self.handle)),
            false => Ok(self.handle),
        }
    }
}

#[derive(Default)]
pub struct Registry {
    /// By the handle of a module, of a library, or of a library's module.
    pub loaded: FxHashMap<Handle, Arc<Loaded>>,
    kernels: FxHashMap<Handle, Arc<Kernel>>,
}

pub fn get() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    lock(&REGISTRY)
}

impl Registry {
    /// Notes that the driver gave `handle` for the kernel `name` of a module or a library.
    pub fn add_kernel(
        &mut self,
        handle: Handle,
        is_generic: bool,
        name: String,
        loaded: Option<Arc<Loaded>>,
    ) {
        let is_same = |known: &Arc<Kernel>| {
            let source = |loaded: &Option<Arc<Loaded>>| loaded.as_ref().map(Arc::as_ptr);
            known.named.name == name && source(&known.loaded) == source(&loaded)
        };
        // Some programs ask again before each launch, and what is cached by id must stay.
        if !self.kernels.get(&handle).is_some_and(is_same) {
            self.kernels
                .insert(handle, Kernel::new(handle, is_generic, name, loaded));
        }
    }

    pub fn kernel(&self, handle: Handle) -> Option<Arc<Kernel>> {
        self.kernels.get(&handle).cloned()
    }

    pub fn forget_loaded(&mut self, handle: Handle) {
        self.loaded.retain(|_, loaded| loaded.handle != handle);
        self.kernels
            .retain(|_, kernel| kernel.loaded.as_ref().is_some_and(|l| l.handle != handle));
    }

    /// A context's handles may be given out again. Those of other contexts are found again.
    pub fn forget_context(&mut self, context: Handle) {
        self.loaded
            .retain(|&handle, loaded| handle == loaded.handle && loaded.context != Some(context));
        self.kernels.retain(|_, kernel| {
            let owner = kernel.loaded.as_ref().and_then(|loaded| loaded.context);
            kernel.is_generic || owner.is_some_and(|owner| owner != context)
        });
    }
}

/// What a handle that is being launched stands for.
pub fn resolve(handle: Handle) -> Arc<Kernel> {
    if let Some(kernel) = get().kernel(handle) {
        return kernel;
    }
    let kernel = ask_driver(handle);
    if kernel.loaded.is_some() {
        get().kernels.insert(handle, kernel.clone());
    }
    kernel
}

/// A graph's nodes, and the calls that list a module's kernels, give handles that no hook has seen.
fn ask_driver(handle: Handle) -> Arc<Kernel> {
    let text = |name: Status<Text<'_>>| name.and_then(Text::to_string);
    let owner = |owner: Status<Handle>| get().loaded.get(&owner.ok()?).cloned();
    if handle != 0 {
        let module = fetch(|module| real::cuFuncGetModule(module, handle));
        if let (Ok(_), Ok(name)) = (
            module,
            text(fetch(|name| real::cuFuncGetName(name, handle))),
        ) {
            let loaded = owner(module).or_else(|| library_of(handle, &name));
            return Kernel::new(handle, false, name, loaded);
        }
        if let Ok(name) = text(fetch(|name| real::cuKernelGetName(name, handle))) {
            let library = fetch(|library| real::cuKernelGetLibrary(library, handle));
            return Kernel::new(handle, true, name, owner(library));
        }
    }
    Kernel::new(handle, false, "(a kernel with no name)".into(), None)
}

/// The library whose kernel `name` is this function in the current context.
fn library_of(function: Handle, name: &str) -> Option<Arc<Loaded>> {
    let is_namesake = |kernel: &&Arc<Kernel>| kernel.is_generic && kernel.named.name == name;
    let namesakes: Vec<_> = get()
        .kernels
        .values()
        .filter(is_namesake)
        .cloned()
        .collect();
    namesakes
        .iter()
        .find(|kernel| kernel.function() == Ok(function))?
        .loaded
        .clone()
}
