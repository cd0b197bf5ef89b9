//! Modules, libraries, their kernels and their variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock};

use grace_cuda::abi::*;
use grace_cuda::constants::{jit_option, module_loading};
use grace_cuda::threads::lock;
use grace_cuda::{Card, Error, Status, export};
use grace_emulate::Variables;
use grace_image::{Support, Target};
use grace_instrument::alias::{self, Addresses};
use grace_process::image::{Code, Image, Unit};
use grace_ptx::{Module, Variable};
use grace_ptxas::Registers;
use grace_stand_in::{CompiledKernel, Refusal};

use super::card::GPU;
use super::context::{initialised, ready, strictly_ready};
use super::kernel::LoadedKernel;
use super::memory::{self, Kind};
use super::queue;
use super::table::{Table, new_handle};
use crate::embedder::{embedder, enter};

/// A unit with its variables in memory.
pub struct Resident {
    pub unit: Arc<Unit>,
    /// The unit's module, with its managed variables where the host can reach them.
    pub module: Arc<Module>,
    pub variables: Variables,
    managed: Addresses,
    /// What `ptxas` counts, once it has been asked.
    registers: OnceLock<Result<Registers, Refusal>>,
}

impl Resident {
    fn new(unit: &Arc<Unit>) -> Status<Self> {
        let variables = GPU
            .memory_mut()
            .load(&unit.module)
            .or(Err(Error::OUT_OF_MEMORY))?;
        let mut resident = Self {
            unit: unit.clone(),
            module: unit.module.clone(),
            variables,
            managed: Addresses::default(),
            registers: OnceLock::new(),
        };
        let is_managed = |variable: &&Variable| variable.attributes.contains("managed");
        for variable in unit.module.variables.iter().filter(is_managed) {
            let (first, size) = resident.find(&variable.name)?;
            let address = memory::allocate_in_arena(size, Kind::Managed)?;
            memory::find(address).inspect(|&it| embedder().allocated(it, Some(&variable.name)));
            // No stream has a part in this, and nothing else has either address yet.
            let (memory, mut value) = (GPU.memory(), vec![0; size]);
            let copied = (memory.read(first, &mut value)).and(memory.write(address, &value));
            copied.or(Err(Error::ILLEGAL_ADDRESS))?;
            resident.managed.insert(variable.name.clone(), address);
        }
        if !resident.managed.is_empty() {
            alias::redirect(Arc::make_mut(&mut resident.module), &resident.managed);
        }
        Ok(resident)
    }

    /// What `ptxas` counts for each kernel, if the card asks it.
    fn registers(&self) -> Result<&Registers, &Refusal> {
        let count = || {
            GPU.count_registers(&self.unit.whole_text(), &self.unit.module)
                .inspect_err(|error| {
                    embedder()
                        .not_compiled(&format!("a module does not compile for the card: {error}"));
                })
        };
        self.registers.get_or_init(count).as_ref()
    }

    pub fn find(&self, name: &str) -> Status<(u64, usize)> {
        let (address, size) = self.variables.find(name).ok_or(Error::NOT_FOUND)?;
        Ok((
            self.managed.get(name).copied().unwrap_or(address),
            size as usize,
        ))
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        GPU.unload(std::mem::take(&mut self.variables));
    }
}

/// A module, and the library that it may also be.
struct Loaded {
    module: ModuleHandle,
    library: Option<LibraryHandle>,
    code: Code,
    residents: Vec<Arc<Resident>>,
    kernels: Mutex<BTreeMap<String, Arc<LoadedKernel>>>,
}

static MODULES: Table<ModuleHandle, Loaded> = Table::new();
static LIBRARIES: Table<LibraryHandle, Loaded> = Table::new();
pub(super) static FUNCTIONS: Table<FunctionHandle, LoadedKernel> = Table::new();
pub(super) static KERNELS: Table<KernelHandle, LoadedKernel> = Table::new();

/// The code that the card takes from an image.
pub(super) fn target() -> Target {
    Target {
        device: GPU.card().architecture,
        compiled_for: None,
    }
}

/// Why code that needs another of the emulator's cards does not run, if one `suits` it.
fn needs_another_card(suits: impl Fn(u32) -> bool) -> Option<String> {
    let own = GPU.card().architecture;
    let needed = Card::emulated_architectures().find(|&card| suits(card));
    needed.filter(|_| !suits(own)).map(|needed| {
        format!("it is built for sm_{needed}, and the emulated card is sm_{own}; pass --arch sm_{needed}")
    })
}

/// PTX text is compiled at once, and `log` gets the reason if that fails. Other images are compiled
/// when a kernel of theirs is looked up.
fn load(
    image: &Image,
    library: Option<LibraryHandle>,
    log: impl FnOnce(&str),
) -> Status<Arc<Loaded>> {
    embedder().loading();
    let mut code = image.code(target());
    if code.trouble.is_some() && code.units.is_empty() {
        let cards = Card::emulated_architectures();
        let support = BTreeMap::from_iter(cards.clone().zip(image.support(cards)));
        code.trouble = needs_another_card(|card| support[&card] != Support::None).or(code.trouble);
    }
    // PTX that is loaded as text, or found in a cubin, may be for any card.
    // What only stands in for the card's own code has been marked as such.
    let runs_on =
        |card| (code.units.iter()).all(|unit| unit.mismatch.is_some() || unit.module.runs_on(card));
    if let Some(reason) = needs_another_card(runs_on) {
        (code.units, code.trouble) = (Vec::new(), Some(reason));
    }
    let residents = code
        .units
        .iter()
        .map(|unit| Resident::new(unit).map(Arc::new));
    let residents: Vec<_> = residents.collect::<Status<_>>()?;
    if image.is_text() {
        let unreadable = code.trouble.as_ref().inspect(|trouble| {
            embedder().not_covered("", &format!("a module could not be loaded, as {trouble}"));
        });
        let rejected = || {
            residents
                .iter()
                .find_map(|resident| Some(&resident.registers().err()?.reason))
        };
        if let Some(reason) = unreadable.or_else(rejected) {
            log(reason);
            return Err(Error::INVALID_PTX);
        }
    }
    let loaded = Arc::new(Loaded {
        module: new_handle(),
        library,
        residents,
        code,
        kernels: Mutex::default(),
    });
    MODULES.insert(loaded.module, loaded.clone());
    Ok(loaded)
}

fn load_module(result: Out<'_, ModuleHandle>, image: &Image, log: impl FnOnce(&str)) -> Status {
    ready().and_then(|()| result.set(load(image, None, log)?.module))
}

fn load_library(result: Out<'_, LibraryHandle>, image: &Image) -> Status {
    initialised()?;
    let library = new_handle();
    LIBRARIES.insert(library, load(image, Some(library), |_| ())?);
    result.set(library)
}

fn from_memory(image: HostAddress) -> Status<Image> {
    Error::INVALID_VALUE.unless(!image.is_null())?;
    Ok(Image::at(image.0))
}

pub(super) fn from_file(path: Text<'_>) -> Status<Image> {
    Image::from_file(path).or(Err(Error::FILE_NOT_FOUND))
}

impl Loaded {
    fn kernel(&self, name: Text<'_>) -> Status<Arc<LoadedKernel>> {
        let text = name.to_string()?;
        if let Some(kernel) = lock(&self.kernels).get(&text) {
            return Ok(kernel.clone());
        }
        let new = Arc::new(self.compile(&text, name)?);
        // Another thread may have compiled it meanwhile, and a kernel has only one handle.
        let mut kernels = lock(&self.kernels);
        let kernel = kernels.entry(text).or_insert(new);
        FUNCTIONS.insert(kernel.as_function, kernel.clone());
        KERNELS.insert(kernel.as_kernel, kernel.clone());
        Ok(kernel.clone())
    }

    fn compile(&self, text: &str, name: Text<'_>) -> Status<LoadedKernel> {
        let (unit, entry) = self.code.find(text).map_err(|reason| {
            if self.code.trouble.is_none() {
                return Error::NOT_FOUND;
            }
            embedder().not_covered(text, &format!("the emulator cannot run it, as {reason}"));
            Error::NO_BINARY_FOR_GPU
        })?;
        if let Some(mismatch) = unit.mismatch.as_ref() {
            let reason = format!(
                "an sm_{} card would run machine code that was compiled apart from the \
                 PTX that was checked: {mismatch}",
                GPU.card().architecture
            );
            embedder().runs_other_code(text, &reason);
        }
        let resident = self
            .residents
            .iter()
            .find(|resident| Arc::ptr_eq(&resident.unit, &unit));
        let resident = resident.ok_or(Error::NOT_FOUND)?.clone();
        let registers = resident
            .registers()
            .map_err(|refusal| refusal.error)?
            .get(text)
            .copied();
        let compiled = CompiledKernel::new(GPU.card(), &resident.module, entry, registers);
        let refused = |refusal: &Refusal| {
            embedder().not_covered(text, &format!("no driver compiles it: {refusal}"))
        };
        Ok(LoadedKernel {
            c_name: name.get()?.into(),
            compiled: compiled.inspect_err(refused)?,
            resident,
            entry,
            as_function: new_handle(),
            as_kernel: new_handle(),
            in_module: self.module,
            in_library: self.library,
            state: OnceLock::new(),
        })
    }

    /// Every kernel, compiled.
    fn all_kernels(&self) -> Status<Vec<Arc<LoadedKernel>>> {
        let entries = self
            .code
            .units
            .iter()
            .flat_map(|unit| unit.module.entries());
        let names = BTreeSet::from_iter(entries.flat_map(|(_, entry)| CString::new(&*entry.name)));
        (names.iter().map(|name| self.kernel(name.as_c_str().into()))).collect()
    }

    fn variable(
        &self,
        name: Text<'_>,
        address: Out<'_, DeviceAddress>,
        size: Out<'_, usize>,
        must_be_managed: bool,
    ) -> Status {
        let name = name.to_string()?;
        let mut residents = self
            .residents
            .iter()
            .filter(|r| !must_be_managed || r.managed.contains_key(&*name));
        let found = residents
            .find_map(|resident| resident.find(&name).ok())
            .ok_or(Error::NOT_FOUND)?;
        address.offer(found.0.into());
        size.offer(found.1);
        Ok(())
    }

    fn unload(&self) -> Status {
        queue::finish();
        crate::order::host_waited_for(queue::Lane::All);
        for kernel in lock(&self.kernels).values() {
            FUNCTIONS
                .remove(kernel.as_function)
                .and(KERNELS.remove(kernel.as_kernel))?;
        }
        MODULES.remove(self.module).map(drop)
    }
}

/// The kernel of this name that `parent` can launch.
pub(super) fn child_kernel(parent: &LoadedKernel, name: &str) -> Status<Arc<LoadedKernel>> {
    let name = std::ffi::CString::new(name).or(Err(Error::INVALID_FUNCTION))?;
    MODULES
        .get(parent.in_module)?
        .kernel(name.as_c_str().into())
}

export! { "driver", enter;
    fn cuModuleLoad(module: Out<ModuleHandle>, path: Text) {
        load_module(module, &from_file(path)?, |_| ())
    }

    fn cuModuleLoadData | cuModuleLoadFatBinary(module: Out<ModuleHandle>, image: HostAddress) {
        load_module(module, &from_memory(image)?, |_| ())
    }

    unsafe fn cuModuleLoadDataEx(
        module: Out<ModuleHandle>, image: HostAddress, count: c_uint, options: InArray<c_int>,
        values: OutArray<HostAddress>,
    ) {
        // SAFETY: the count is that of both arrays.
        let options = unsafe { options.items(count as usize) }?;
        let option = |name| {
            let index = options.iter().position(|&own| own == name).filter(|_| !values.is_null())?;
            // SAFETY: each option has a value.
            Some(unsafe { values.address().pointer::<HostAddress>().add(index).read() })
        };
        load_module(module, &from_memory(image)?, |reason| {
            if let Some(buffer) = option(jit_option::ERROR_LOG_BUFFER).filter(|at| !at.is_null())
                && let Some(size) = option(jit_option::ERROR_LOG_BUFFER_SIZE_BYTES)
                && let Some(room) = size.0.checked_sub(1)
            {
                let mut log = format!("stand-in compiler: {reason}").into_bytes();
                log.truncate(room);
                log.push(0);
                // SAFETY: the log is no longer than the caller says that its buffer is.
                unsafe { buffer.pointer::<u8>().copy_from(log.as_ptr(), log.len()) };
            }
        })
    }

    fn cuLibraryLoadData(library: Out<LibraryHandle>, image: HostAddress, ..) {
        load_library(library, &from_memory(image)?)
    }

    fn cuLibraryLoadFromFile(library: Out<LibraryHandle>, path: Text, ..) {
        load_library(library, &from_file(path)?)
    }

    fn cuModuleUnload(module: ModuleHandle) {
        initialised().and_then(|()| strictly_ready())?;
        MODULES.get(module)?.unload()
    }

    fn cuLibraryUnload(library: LibraryHandle) {
        initialised().and_then(|()| LIBRARIES.remove(library)?.unload())
    }

    fn cuModuleGetLoadingMode(mode: Out<c_int>) {
        mode.set(module_loading::LAZY_LOADING)
    }

    fn cuLibraryGetModule(module: Out<ModuleHandle>, library: LibraryHandle) {
        ready().and_then(|()| module.set(LIBRARIES.get(library)?.module))
    }

    fn cuModuleGetFunction(function: Out<FunctionHandle>, module: ModuleHandle, name: Text) {
        strictly_ready()?;
        function.set(MODULES.get(module)?.kernel(name)?.as_function)
    }

    fn cuLibraryGetKernel(kernel: Out<KernelHandle>, library: LibraryHandle, name: Text) {
        kernel.set(LIBRARIES.get(library)?.kernel(name)?.as_kernel)
    }

    fn cuModuleGetFunctionCount(count: Out<c_uint>, module: ModuleHandle) {
        count.set(MODULES.get(module)?.all_kernels()?.len() as c_uint)
    }

    fn cuLibraryGetKernelCount(count: Out<c_uint>, library: LibraryHandle) {
        count.set(LIBRARIES.get(library)?.all_kernels()?.len() as c_uint)
    }

    unsafe fn cuModuleEnumerateFunctions(
        functions: OutArray<FunctionHandle>, room: c_uint, module: ModuleHandle,
    ) {
        let all = MODULES.get(module)?.all_kernels()?.into_iter().take(room as usize);
        // SAFETY: there are no more than the program has room for.
        unsafe { functions.set_all(&Vec::from_iter(all.map(|kernel| kernel.as_function))) }
    }

    unsafe fn cuLibraryEnumerateKernels(
        kernels: OutArray<KernelHandle>, room: c_uint, library: LibraryHandle,
    ) {
        let all = LIBRARIES.get(library)?.all_kernels()?.into_iter().take(room as usize);
        // SAFETY: there are no more than the program has room for.
        unsafe { kernels.set_all(&Vec::from_iter(all.map(|kernel| kernel.as_kernel))) }
    }

    fn cuModuleGetGlobal_v2(
        address: Out<DeviceAddress>, size: Out<usize>, module: ModuleHandle, name: Text,
    ) {
        MODULES.get(module)?.variable(name, address, size, false)
    }

    fn cuLibraryGetGlobal(
        address: Out<DeviceAddress>, size: Out<usize>, library: LibraryHandle, name: Text,
    ) {
        LIBRARIES.get(library)?.variable(name, address, size, false)
    }

    fn cuLibraryGetManaged(
        address: Out<DeviceAddress>, size: Out<usize>, library: LibraryHandle, name: Text,
    ) {
        LIBRARIES.get(library)?.variable(name, address, size, true)
    }
}
