//! Which image, and which kernel of it, each of the driver's handles stands for.

use std::ffi::CString;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, abi::*};
use grace_process::image::Image;
use rustc_hash::FxHashMap;

use crate::handles::Live;
use crate::monitor::KernelName;

/// What the program made of an image. The registry forgets it as it is unloaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    /// A module, with the one context that it belongs to.
    Module(Live<ModuleHandle>, ContextHandle),
    /// A library, which has a module in each context.
    Library(Live<LibraryHandle>),
}

/// A handle under which an image is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A module, or a library's module.
    Module(ModuleHandle),
    Library(LibraryHandle),
}

pub struct LoadedImage {
    pub container: Container,
    pub image: Image,
    /// The library of NVIDIA's that loaded it, if no file holds it.
    pub unpacked_by: Option<String>,
}

impl LoadedImage {
    /// The handle that loading it gave.
    pub fn owner(&self) -> Owner {
        match self.container {
            Container::Module(module, _) => Owner::Module(module.handle()),
            Container::Library(library) => Owner::Library(library.handle()),
        }
    }

    fn context(&self) -> Option<ContextHandle> {
        match self.container {
            Container::Module(_, context) => Some(context),
            Container::Library(_) => None,
        }
    }
}

/// What a `CUfunction` or a `CUkernel` stands for.
pub struct KernelRecord {
    /// Unlike a handle, it is never used again.
    pub id: u64,
    handle: Live<FunctionHandle>,
    /// Whether the handle is a `CUkernel`, which has a function in each context.
    is_generic: bool,
    pub name: KernelName,
    /// Where it comes from, if its loading was seen.
    pub loaded: Option<Arc<LoadedImage>>,
}

impl KernelRecord {
    fn new(
        handle: Live<FunctionHandle>,
        is_generic: bool,
        name: String,
        loaded: Option<Arc<LoadedImage>>,
    ) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: NEXT.fetch_add(1, Relaxed),
            handle,
            is_generic,
            name: KernelName::new(name),
            loaded,
        })
    }

    /// Its handle, if that is a `CUkernel`.
    pub fn generic(&self) -> Option<Live<KernelHandle>> {
        self.is_generic.then(|| self.handle.as_kernel())
    }

    /// Its function in the current context.
    pub fn function(&self) -> Status<Live<FunctionHandle>> {
        self.generic().map_or(Ok(self.handle), Live::function)
    }

    /// The address of a variable of its module, in the current context.
    pub fn variable(&self, name: &str) -> Status<u64> {
        let name = CString::new(name).or(Err(Error::NOT_FOUND))?;
        let address = match self.loaded.as_ref().ok_or(Error::NOT_FOUND)?.container {
            Container::Module(module, _) => module.variable(name.as_c_str().into()),
            Container::Library(library) => library.variable(name.as_c_str().into()),
        };
        address.map(u64::from)
    }
}

#[derive(Default)]
pub struct Registry {
    pub loaded: FxHashMap<Owner, Arc<LoadedImage>>,
    kernels: FxHashMap<FunctionHandle, Arc<KernelRecord>>,
}

pub fn get() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    lock(&REGISTRY)
}

impl Registry {
    /// Notes that the driver gave `handle` for the kernel `name` of a module or a library.
    pub fn add_kernel(
        &mut self,
        handle: Live<FunctionHandle>,
        is_generic: bool,
        name: String,
        loaded: Arc<LoadedImage>,
    ) {
        let is_same = |known: &Arc<KernelRecord>| {
            let is_of_image = (known.loaded.as_ref()).is_some_and(|own| Arc::ptr_eq(own, &loaded));
            known.name.text == name && is_of_image
        };
        // Some programs ask again before each launch, and what is cached by id must stay.
        if !self.kernels.get(&handle.handle()).is_some_and(is_same) {
            let record = KernelRecord::new(handle, is_generic, name, Some(loaded));
            self.kernels.insert(handle.handle(), record);
        }
    }

    pub fn forget_loaded(&mut self, owner: Owner) {
        self.loaded.retain(|_, loaded| loaded.owner() != owner);
        self.kernels
            .retain(|_, kernel| kernel.loaded.as_ref().is_some_and(|l| l.owner() != owner));
    }

    /// A context's handles may be given out again. Those of other contexts are found again.
    pub fn forget_context(&mut self, context: ContextHandle) {
        self.loaded
            .retain(|&owner, loaded| owner == loaded.owner() && loaded.context() != Some(context));
        self.kernels.retain(|_, kernel| {
            let own = kernel.loaded.as_ref().and_then(|loaded| loaded.context());
            kernel.is_generic || own.is_some_and(|own| own != context)
        });
    }
}

/// What a handle that is being launched stands for.
pub fn resolve(handle: Live<FunctionHandle>) -> Arc<KernelRecord> {
    if let Some(kernel) = get().kernels.get(&handle.handle()) {
        return kernel.clone();
    }
    let kernel = ask_driver(handle);
    if kernel.loaded.is_some() {
        get().kernels.insert(handle.handle(), kernel.clone());
    }
    kernel
}

/// A graph's nodes, and the calls that list a module's kernels, give handles that no hook has seen.
fn ask_driver(handle: Live<FunctionHandle>) -> Arc<KernelRecord> {
    let image = |owner| get().loaded.get(&owner).cloned();
    if !handle.handle().is_null() {
        if let Ok((module, name)) = handle.origin() {
            let loaded = image(Owner::Module(module)).or_else(|| library_of(handle, &name));
            return KernelRecord::new(handle, false, name, loaded);
        }
        if let Ok(name) = handle.as_kernel().name() {
            let library = handle.as_kernel().library().ok().map(Owner::Library);
            return KernelRecord::new(handle, true, name, library.and_then(image));
        }
    }
    KernelRecord::new(handle, false, "(a kernel with no name)".into(), None)
}

/// The library whose kernel `name` is this function in the current context.
fn library_of(function: Live<FunctionHandle>, name: &str) -> Option<Arc<LoadedImage>> {
    let is_namesake = |kernel: &&Arc<KernelRecord>| kernel.is_generic && kernel.name.text == name;
    let namesakes = Vec::from_iter(get().kernels.values().filter(is_namesake).cloned());
    let mut namesakes = namesakes.into_iter();
    let found = namesakes.find(|kernel| kernel.function() == Ok(function))?;
    found.loaded.clone()
}
