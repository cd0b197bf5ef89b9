//! Compiled modules and their kernels.
//!
//! These use `cust::sys`, since `cust`'s `Module` gives neither the compiler's log nor a kernel
//! that can be stored beside it.

use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cust::stream::Stream;
use cust::sys::{self, CUfunction_attribute, CUjit_option};
use grace_ptx::{Shape, Space};

use super::driver::{self, Checked, DriverError};
use crate::signature::Signature;

const LOG_BYTES: usize = 16 << 10;

/// The most blocks that a cluster can have on every card with clusters.
const PORTABLE_CLUSTER: u64 = 8;
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_uint = 14;

/// A module that the driver has compiled for the current context.
pub struct Module {
    handle: Handle,
    parsed: grace_ptx::Module,
}

struct Handle(sys::CUmodule);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle came from the driver, and every kernel keeps its module alive.
        unsafe { sys::cuModuleUnload(self.0) };
    }
}

impl Module {
    /// Compiles `ptx`. An error carries the compiler's log.
    pub fn compile(ptx: &str) -> Result<Self> {
        let text = CString::new(ptx).context("the PTX holds a NUL byte")?;
        let mut log = vec![0u8; LOG_BYTES];
        let mut options = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        // An option that is a number is passed as the pointer itself.
        let mut values = [
            log.as_mut_ptr().cast(),
            ptr::without_provenance_mut(LOG_BYTES - 1),
        ];
        let mut handle = ptr::null_mut();
        // SAFETY: the text ends in a NUL, each option has a value, and the log has room for the
        // size that is given.
        let result = unsafe {
            sys::cuModuleLoadDataEx(
                &mut handle,
                text.as_ptr().cast(),
                options.len() as c_uint,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        if let Err(error) = result.checked() {
            let log = CStr::from_bytes_until_nul(&log)?.to_string_lossy();
            let message = format!("the driver cannot compile the PTX: {error}\n{log}");
            bail!("{}", message.trim_end());
        }
        Ok(Self {
            handle: Handle(handle),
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
pub struct Kernel {
    function: sys::CUfunction,
    shape: Shape,
    signature: Signature,
    _module: Rc<Module>,
}

impl Kernel {
    /// Finds `entry`, and lets it have the dynamic shared memory that `shape` asks for.
    pub fn find(module: Rc<Module>, entry: &str, shape: &Shape) -> Result<Self> {
        let signature = Signature::of(&module.parsed, entry)?;
        let cluster = module.parsed.function(signature.entry).cluster();
        let name = CString::new(entry)?;
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, and the name ends in a NUL.
        unsafe { sys::cuModuleGetFunction(&mut function, module.handle.0, name.as_ptr()) }
            .checked()
            .with_context(|| format!("the driver cannot load the kernel `{entry}`"))?;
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
        if cluster
            .map(u64::from)
            .into_iter()
            .fold(1, u64::saturating_mul)
            > PORTABLE_CLUSTER
        {
            let failed = || format!("the GPU cannot give `{entry}` a cluster of {cluster:?}");
            kernel.allow_large_clusters().with_context(failed)?;
        }
        Ok(kernel)
    }

    fn allow_large_clusters(&self) -> Result<()> {
        let set = driver::attribute_setter().context("the driver is not loaded")?;
        // SAFETY: the function's module is loaded.
        let code = unsafe { set(self.function, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1) };
        Ok(driver::result(code)?)
    }

    /// A kernel gets more than 48 KiB only by asking. The limit is never lowered, because a
    /// kernel of a cached module may be in use with another shape.
    fn allow_shared_memory(&self) -> Result<()> {
        const LIMIT: CUfunction_attribute =
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let wanted = c_int::try_from(self.shape.shared_bytes)?;
        if wanted > self.attribute(LIMIT)? {
            // SAFETY: the function's module is loaded.
            unsafe { sys::cuFuncSetAttribute(self.function, LIMIT, wanted) }.checked()?;
        }
        Ok(())
    }

    /// The registers that each thread uses.
    pub fn registers(&self) -> Result<u32> {
        let registers = self.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        Ok(registers.try_into()?)
    }

    /// The bytes of static shared memory that each block uses.
    pub fn static_shared(&self) -> Result<u32> {
        let bytes = self.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        Ok(bytes.try_into()?)
    }

    fn attribute(&self, which: CUfunction_attribute) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the function's module is loaded, and the driver writes one `int`.
        unsafe { sys::cuFuncGetAttribute(&mut value, which, self.function) }
            .checked()
            .with_context(|| format!("the driver does not give {which:?}"))?;
        Ok(value)
    }

    /// Starts the kernel, and does not wait for it. The inner error is the driver's.
    pub fn start(&self, stream: &Stream, params: &[Vec<u8>]) -> Result<Result<(), DriverError>> {
        self.signature.check(params)?;
        let pointer = |bytes: &Vec<u8>| bytes.as_ptr().cast_mut().cast::<c_void>();
        let mut pointers: Vec<_> = params.iter().map(pointer).collect();
        let list = if pointers.is_empty() {
            ptr::null_mut()
        } else {
            pointers.as_mut_ptr()
        };
        let Shape { grid, block, .. } = self.shape;
        // SAFETY: there is a pointer for each parameter, to as many bytes as it has. The driver
        // only copies them, before it returns.
        let result = unsafe {
            sys::cuLaunchKernel(
                self.function,
                grid[0],
                grid[1],
                grid[2],
                block[0],
                block[1],
                block[2],
                self.shape.shared_bytes,
                stream.as_inner(),
                list,
                ptr::null_mut(),
            )
        };
        Ok(result.checked())
    }
}
