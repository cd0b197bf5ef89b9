//! Modules, libraries, their kernels and their variables.

use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_uint};
use std::sync::{Arc, Mutex, OnceLock};

use grace_emulate::Variables;
use grace_image::Target;
use grace_instrument::alias::{self, Addresses};
use grace_ptx::{Module, Variable};
use grace_ptxas::Registers;

use super::card::{ARCHITECTURE, IS_H100};
use super::context::{initialised, ready};
use super::kernel::Kernel;
use super::lookup::uncovered;
use super::memory::{self, Kind};
use super::queue;
use super::table::{Table, new_handle};
use crate::abi::{Address, Handle};
use crate::embedder::{embedder, enter};
use crate::error::{Error, Status};
use crate::image::{Code, Image, Unit};
use crate::pointer::{In, Out, Text};
use crate::threads::lock;

/// What a kernel is said to use unless `ptxas` is asked. So few never limit the resident blocks.
const REGISTERS: u32 = 32;

/// A unit with its variables in memory.
pub struct Resident {
    pub unit: Arc<Unit>,
    /// The unit's module, with its managed variables where the host can reach them.
    pub module: Arc<Module>,
    pub variables: Variables,
    managed: Addresses,
    /// What `ptxas` counts, once it has been asked.
    registers: OnceLock<Status<Registers>>,
}

impl Resident {
    fn new(unit: &Arc<Unit>) -> Status<Self> {
        let variables = memory::exclusive()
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
            super::cuMemcpyDtoD_v2(address, first, size)?;
            resident.managed.insert(variable.name.clone(), address);
        }
        if !resident.managed.is_empty() {
            alias::redirect(Arc::make_mut(&mut resident.module), &resident.managed);
        }
        Ok(resident)
    }

    /// The registers that a thread of this kernel uses. It is an error if the unit does not compile.
    fn registers(&self, kernel: &str) -> Status<u32> {
        if !*IS_H100 {
            return Ok(REGISTERS);
        }
        let counts = self.registers.get_or_init(|| {
            grace_ptxas::registers(&self.unit.text, &self.unit.module).map_err(|error| {
                embedder()
                    .not_compiled(&format!("a module does not compile for an H100: {error:#}"));
                Error::INVALID_PTX
            })
        });
        let counts = counts.as_ref().map_err(|&error| error)?;
        counts.get(kernel).copied().ok_or(Error::NOT_FOUND)
    }

    pub fn find(&self, name: &str) -> Status<(Address, usize)> {
        let (address, size) = self.variables.find(name).ok_or(Error::NOT_FOUND)?;
        Ok((
            self.managed.get(name).copied().unwrap_or(address),
            size as usize,
        ))
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        // It fails only for variables that are not loaded.
        let _ = memory::exclusive().unload(std::mem::take(&mut self.variables));
    }
}

/// A module, and the library that it may also be.
struct Loaded {
    module: Handle,
    library: Option<Handle>,
    code: Code,
    residents: Vec<Arc<Resident>>,
    kernels: Mutex<BTreeMap<String, Arc<Kernel>>>,
}

static MODULES: Table<Loaded> = Table::new();
static LIBRARIES: Table<Loaded> = Table::new();
/// By `CUfunction`, and by `CUkernel`.
pub(super) static FUNCTIONS: Table<Kernel> = Table::new();
pub(super) static KERNELS: Table<Kernel> = Table::new();
/// The inputs of each link.
static LINKS: Table<Mutex<Vec<Vec<u8>>>> = Table::new();

fn load(result: Out<'_, Handle>, image: &Image, is_library: bool) -> Status {
    if is_library {
        initialised()?
    } else {
        ready()?
    }
    let code = image.code(Target {
        device: ARCHITECTURE,
        compiled_for: None,
    });
    if let Some(trouble) = code.trouble.as_ref().filter(|_| image.is_text()) {
        embedder().not_covered("", &format!("a module could not be loaded, as {trouble}"));
        return Err(Error::INVALID_PTX);
    }
    let residents = code
        .units
        .iter()
        .map(|unit| Resident::new(unit).map(Arc::new));
    let loaded = Arc::new(Loaded {
        module: new_handle(),
        library: is_library.then(new_handle),
        residents: residents.collect::<Status<_>>()?,
        code,
        kernels: Mutex::default(),
    });
    MODULES.insert(loaded.module, loaded.clone());
    loaded
        .library
        .inspect(|&library| LIBRARIES.insert(library, loaded.clone()));
    result.set(loaded.library.unwrap_or(loaded.module))
}

fn from_file(path: Text<'_>) -> Status<Image> {
    Image::from_file(path).or(Err(Error::FILE_NOT_FOUND))
}

impl Loaded {
    fn kernel(&self, name: Text<'_>) -> Status<Arc<Kernel>> {
        let (text, mut kernels) = (name.to_string()?, lock(&self.kernels));
        if let Some(kernel) = kernels.get(&text) {
            return Ok(kernel.clone());
        }
        let (unit, entry) = self.code.find(&text).map_err(|reason| {
            if self.code.trouble.is_none() {
                return Error::NOT_FOUND;
            }
            embedder().not_covered(&text, &format!("the emulator cannot run it, as {reason}"));
            Error::NO_BINARY_FOR_GPU
        })?;
        if let Some(mismatch) = unit.mismatch.as_ref() {
            let reason = format!(
                "an sm_{ARCHITECTURE} card would run machine code that was compiled apart from the \
                 PTX that was checked: {mismatch}"
            );
            embedder().runs_other_code(&text, &reason);
        }
        let resident = self
            .residents
            .iter()
            .find(|resident| Arc::ptr_eq(&resident.unit, &unit));
        let resident = resident.ok_or(Error::NOT_FOUND)?.clone();
        let registers = resident.registers(&text)?;
        let owners = (self.module, self.library);
        let kernel = Arc::new(Kernel::new(
            CString::from(name.get()?),
            resident,
            entry,
            registers,
            owners,
        ));
        FUNCTIONS.insert(kernel.function, kernel.clone());
        KERNELS.insert(kernel.generic, kernel.clone());
        kernels.insert(text, kernel.clone());
        Ok(kernel)
    }

    fn variable(
        &self,
        name: Text<'_>,
        address: Out<'_, Address>,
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
        address.offer(found.0);
        size.offer(found.1);
        Ok(())
    }

    fn unload(&self) -> Status {
        queue::finish();
        for kernel in lock(&self.kernels).values() {
            FUNCTIONS
                .remove(kernel.function)
                .and(KERNELS.remove(kernel.generic))?;
        }
        MODULES.remove(self.module).map(drop)
    }
}

fn link_input(link: Handle, bytes: &[u8]) -> Status {
    lock(&*LINKS.get(link)?).push([bytes, &[0]].concat());
    Ok(())
}

export! { "driver", enter;
    fn cuModuleLoad(module: Out<Handle>, path: Text) {
        load(module, &from_file(path)?, false)
    }

    fn cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(
        module: Out<Handle>,
        image: usize,
    ) {
        Error::INVALID_VALUE
            .unless(image != 0)
            .and_then(|()| load(module, &Image::at(image), false))
    }

    fn cuLibraryLoadData(library: Out<Handle>, image: usize) {
        Error::INVALID_VALUE
            .unless(image != 0)
            .and_then(|()| load(library, &Image::at(image), true))
    }

    fn cuLibraryLoadFromFile(library: Out<Handle>, path: Text) {
        load(library, &from_file(path)?, true)
    }

    fn cuModuleUnload(module: Handle) {
        initialised().and_then(|()| MODULES.get(module)?.unload())
    }

    fn cuLibraryUnload(library: Handle) {
        initialised().and_then(|()| LIBRARIES.remove(library)?.unload())
    }

    fn cuModuleGetLoadingMode(mode: Out<c_int>) {
        const LAZY: c_int = 2;
        mode.set(LAZY)
    }

    fn cuLibraryGetModule(module: Out<Handle>, library: Handle) {
        ready().and_then(|()| module.set(LIBRARIES.get(library)?.module))
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) {
        function.set(MODULES.get(module)?.kernel(name)?.function)
    }

    fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text) {
        kernel.set(LIBRARIES.get(library)?.kernel(name)?.generic)
    }

    fn cuModuleGetGlobal_v2(address: Out<Address>, size: Out<usize>, module: Handle, name: Text) {
        MODULES.get(module)?.variable(name, address, size, false)
    }

    fn cuLibraryGetGlobal(address: Out<Address>, size: Out<usize>, library: Handle, name: Text) {
        LIBRARIES.get(library)?.variable(name, address, size, false)
    }

    fn cuLibraryGetManaged(address: Out<Address>, size: Out<usize>, library: Handle, name: Text) {
        LIBRARIES.get(library)?.variable(name, address, size, true)
    }

    fn cuLinkCreate_v2(_count: c_uint, _options: usize, _values: usize, link: Out<Handle>) {
        ready().and_then(|()| link.set(LINKS.add(Mutex::default())))
    }

    fn cuLinkAddData_v2(link: Handle, _kind: c_int, data: In<u8>, size: usize) {
        // SAFETY: the size is the data's.
        link_input(link, unsafe { data.items(size) }?)
    }

    fn cuLinkAddFile_v2(link: Handle, _kind: c_int, path: Text) {
        let bytes = from_file(path)?.parts.pop().and_then(Result::ok);
        link_input(link, &bytes.unwrap_or_default())
    }

    /// The result is the one input, which the link keeps until it is destroyed.
    fn cuLinkComplete(link: Handle, image: Out<usize>, size: Out<usize>) {
        match lock(&*LINKS.get(link)?).as_slice() {
            [only] => image
                .set(only.as_ptr() as usize)
                .inspect(|()| size.offer(only.len())),
            _ => uncovered("cuLinkComplete with other than one input"),
        }
    }

    fn cuLinkDestroy(link: Handle) {
        LINKS.remove(link).map(drop)
    }
}
