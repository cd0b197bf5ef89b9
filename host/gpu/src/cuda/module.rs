//! Compiled modules and their kernels.

use std::ffi::{CString, c_void};
use std::ptr;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use cust::function::{Function, FunctionAttribute};
use cust::stream::Stream;
use grace_cuda::FunctionHandle;
use grace_ptx::{Shape, Space};

use super::driver::{self, Checked, DriverError, RAW};
use crate::opt_in;
use crate::signature::Signature;

/// A module that the driver has compiled for the current context.
pub struct CompiledModule {
    loaded: cust::module::Module,
    parsed: grace_ptx::Module,
}

impl CompiledModule {
    /// Compiles `ptx`. An error carries the compiler's log.
    pub fn compile(ptx: &str) -> Result<Self> {
        let text = CString::new(ptx).context("the PTX holds a NUL byte")?;
        let loaded = cust::module::Module::from_ptx_cstr(&text, &[]).checked();
        let refusal = |error| {
            let log = driver::compiler_log();
            let message = format!("the driver cannot compile the PTX: {error}\n{log}");
            anyhow!("{}", message.trim_end())
        };
        Ok(Self {
            loaded: loaded.map_err(refusal)?,
            parsed: grace_ptx::parse(ptx)?,
        })
    }

    /// Whether it has `.global` variables, in which one launch could leave something for the next.
    pub fn has_state(&self) -> bool {
        let inner = self.parsed.functions.iter().flat_map(|f| f.variables());
        let mut variables = self.parsed.variables.iter().chain(inner);
        variables.any(|variable| variable.space == Space::Global)
    }
}

/// A kernel, with the shape that it is launched in.
pub struct CompiledKernel {
    function: Function<'static>,
    shape: Shape,
    signature: Signature,
    _module: Rc<CompiledModule>,
}

impl CompiledKernel {
    /// Finds `entry`, and lets it have the dynamic shared memory that `shape` asks for.
    pub fn find(module: Rc<CompiledModule>, entry: &str, shape: &Shape) -> Result<Self> {
        let signature = Signature::of(&module.parsed, entry)?;
        let cluster = module.parsed.function(signature.entry).cluster();
        let function = (module.loaded.get_function(entry).checked())
            .with_context(|| format!("the driver cannot load the kernel `{entry}`"))?;
        // SAFETY: the lifetime stands for the module's being loaded, and the kernel keeps it so.
        let function = unsafe { std::mem::transmute::<Function<'_>, Function<'static>>(function) };
        let handle = FunctionHandle(function.to_raw().expose_provenance());
        // SAFETY: the module is loaded. `cust` can set no attribute.
        unsafe { opt_in(&RAW, handle, entry, shape.shared_bytes, cluster) }?;
        Ok(Self {
            function,
            shape: *shape,
            signature,
            _module: module,
        })
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> Result<u32> {
        self.attribute(FunctionAttribute::NumRegisters)
    }

    /// The bytes of static shared memory that each block uses.
    pub fn static_shared(&self) -> Result<u32> {
        self.attribute(FunctionAttribute::SharedMemorySizeBytes)
    }

    fn attribute(&self, which: FunctionAttribute) -> Result<u32> {
        let value = (self.function.get_attribute(which).checked())
            .with_context(|| format!("the driver does not give {which:?}"))?;
        Ok(value.try_into()?)
    }

    /// Starts the kernel, and does not wait for it. The inner error is the driver's.
    pub fn start(&self, stream: &Stream, params: &[Vec<u8>]) -> Result<Result<(), DriverError>> {
        self.signature.check(params)?;
        let pointer = |bytes: &Vec<u8>| bytes.as_ptr().cast_mut().cast::<c_void>();
        // One more, so that the list is a real one even for a kernel with no parameters.
        let pointers: Vec<_> = params
            .iter()
            .map(pointer)
            .chain([ptr::null_mut()])
            .collect();
        let [grid, block] = [self.shape.grid, self.shape.block].map(<(u32, u32, u32)>::from);
        let shared = self.shape.shared_bytes;
        // SAFETY: there is a pointer for each parameter, to as many bytes as it has. The driver
        // only copies them, before it returns.
        Ok(unsafe { stream.launch(&self.function, grid, block, shared, &pointers) }.checked())
    }
}
