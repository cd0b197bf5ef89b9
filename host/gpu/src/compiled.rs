//! Has a CUDA driver compile PTX, for a GPU of our own and for a program's context alike.
//!
//! `cust`'s `Module` gives neither the compiler's log nor a kernel that can be stored beside it.

use std::ffi::{CStr, CString, c_int};

use anyhow::{Context, Result};
use grace_cuda::constants::function_attribute::{
    MAX_DYNAMIC_SHARED_SIZE_BYTES, NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
};
use grace_cuda::constants::jit_option::{ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES};
use grace_cuda::{Card, Driver, Error, Status, abi::*, fetch};

const LOG_BYTES: usize = 16 << 10;

/// A module in some context. Dropping it does not unload it, since that may wait for the device.
pub struct CompiledModule {
    driver: &'static Driver,
    handle: ModuleHandle,
}

impl CompiledModule {
    /// Compiles `ptx` for the current context. An error comes with the compiler's log.
    pub fn new(driver: &'static Driver, ptx: &str) -> Result<Self, (Error, String)> {
        let text = CString::new(ptx);
        let text = text.map_err(|_| (Error::INVALID_PTX, "the PTX holds a NUL byte".into()))?;
        let image = HostAddress::of(text.as_bytes_with_nul());
        let mut log = vec![0_u8; LOG_BYTES];
        let options = InArray::new(&[ERROR_LOG_BUFFER, ERROR_LOG_BUFFER_SIZE_BYTES]);
        // An option that is a number is passed as the pointer itself.
        let mut values = [HostAddress::of_mut(&mut log), HostAddress(LOG_BYTES - 1)];
        let values = OutArray::new(&mut values);
        // SAFETY: the text ends in a NUL, both options have a value, and the log has that much room.
        match fetch(|module| unsafe { driver.cuModuleLoadDataEx(module, image, 2, options, values) })
        {
            Ok(handle) => Ok(Self { driver, handle }),
            Err(error) => {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
                Err((error, log.to_string_lossy().into_owned()))
            }
        }
    }

    /// Finds the kernel `entry`, and lets it have that much dynamic shared memory and clusters of
    /// that many blocks. No limit is lowered, since launches of other shapes may use the kernel.
    ///
    /// # Safety
    /// The module's context must be current.
    pub unsafe fn kernel(&self, entry: &str, shared: u32, cluster: u32) -> Result<FunctionHandle> {
        let (driver, name) = (self.driver, CString::new(entry)?);
        let name = name.as_c_str().into();
        // SAFETY: the module is loaded.
        let function = fetch(|found| unsafe { driver.cuModuleGetFunction(found, self.handle, name) })
            .with_context(|| format!("the driver cannot load the kernel `{entry}`"))?;
        // SAFETY: the function's module is loaded.
        let raise = |which, wanted: c_int| unsafe {
            match fetch(|limit| driver.cuFuncGetAttribute(limit, which, function))? {
                limit if limit < wanted => driver.cuFuncSetAttribute(function, which, wanted),
                _ => Ok(()),
            }
        };
        raise(MAX_DYNAMIC_SHARED_SIZE_BYTES, shared.try_into().unwrap_or(c_int::MAX)).with_context(
            || format!("the GPU cannot give `{entry}` {shared} bytes of dynamic shared memory"),
        )?;
        if cluster > Card::PORTABLE_CLUSTER {
            let failed = || format!("the GPU cannot give `{entry}` a cluster of {cluster} blocks");
            raise(NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1).with_context(failed)?;
        }
        Ok(function)
    }

    /// Unloads it. The driver may wait for the device.
    ///
    /// # Safety
    /// Its context must be current, and none of its kernels may be used again.
    pub unsafe fn unload(self) -> Status {
        // SAFETY: the module is loaded, and this consumes its only owner.
        unsafe { self.driver.cuModuleUnload(self.handle) }
    }
}
