//! Compiled modules and their kernels.

use std::ffi::{CString, c_int, c_void};
use std::ptr;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use cust::function::{Function, FunctionAttribute};
use cust::stream::Stream;
use grace_cuda::constants::function_attribute::{
    MAX_DYNAMIC_SHARED_SIZE_BYTES, NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
};
use grace_cuda::{Card, FunctionHandle, fetch};
use grace_ptx::{Shape, Space};

use super::driver::{self, Checked, DriverError, RAW};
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
        let kernel = Self {
            function,
            shape: *shape,
            signature,
            _module: module,
        };
        kernel.allow_shared_memory().with_context(|| {
            let bytes = shape.shared_bytes;
            format!("the GPU cannot give `{entry}` {bytes} bytes of dynamic shared memory")
        })?;
        if cluster.into_iter().fold(1, u32::saturating_mul) > Card::PORTABLE_CLUSTER {
            let failed = || format!("the GPU cannot give `{entry}` a cluster of {cluster:?}");
            kernel
                .set_attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
                .with_context(failed)?;
        }
        Ok(kernel)
    }

    /// For the attributes that `cust` lacks. It can set none.
    fn handle(&self) -> FunctionHandle {
        FunctionHandle(self.function.to_raw().expose_provenance())
    }

    fn set_attribute(&self, attribute: c_int, value: c_int) -> Result<()> {
        // SAFETY: the function's module is loaded.
        Ok(unsafe { RAW.cuFuncSetAttribute(self.handle(), attribute, value) }.checked()?)
    }

    /// A kernel gets more than 48 KiB only by asking. The limit is never lowered, because a
    /// kernel of a cached module may be in use with another shape.
    fn allow_shared_memory(&self) -> Result<()> {
        const LIMIT: c_int = MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let wanted = c_int::try_from(self.shape.shared_bytes)?;
        // SAFETY: the function's module is loaded.
        let limit = fetch(|limit| unsafe { RAW.cuFuncGetAttribute(limit, LIMIT, self.handle()) });
        if wanted > limit.checked()? {
            self.set_attribute(LIMIT, wanted)?;
        }
        Ok(())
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
