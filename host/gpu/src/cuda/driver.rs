//! Opens the NVIDIA driver at run time, and defines the driver functions that `cust` links to.
//!
//! Each function here forwards to the one of the same name in the driver's library. A `cust` call
//! that needs one more fails at link time, with its name.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{fmt, ptr};

use anyhow::{Context, Result, anyhow};
use cust::error::CudaResult;
use cust::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUfunction, CUfunction_attribute,
    CUjit_option, CUmodule, CUresult, CUstream,
};
use libloading::Library;

const LIBRARY: &str = "libcuda.so.1";

static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();

thread_local! {
    /// What the driver returned from this thread's latest call that failed.
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// `cuGetErrorName` and `cuGetErrorString`.
type ErrorText = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;

/// `cuFuncSetAttribute`, for attributes that are newer than `cust`'s enum.
type SetAttribute = unsafe extern "C" fn(CUfunction, c_uint, c_int) -> c_int;

/// `cuTensorMapEncodeTiled`, which is newer than `cust`.
type EncodeTiled = unsafe extern "C" fn(
    encoded: *mut c_void,
    data_type: c_uint,
    rank: u32,
    address: *mut c_void,
    dims: *const u64,
    strides: *const u64,
    box_dims: *const u32,
    element_strides: *const u32,
    interleave: c_uint,
    swizzle: c_uint,
    l2_promotion: c_uint,
    fill: c_uint,
) -> c_int;

macro_rules! forwards {
    ($(fn $name:ident($($argument:ident: $ty:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($ty),*) -> c_int,)*
            error_name: ErrorText,
            error_string: ErrorText,
            set_attribute: SetAttribute,
            encode_tiled: Option<EncodeTiled>,
            _library: Library,
        }

        impl Driver {
            fn resolve(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: each type is the one that `cuda.h` declares for the name, and the
                // library is kept beside the pointers.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        error_name: *library.get("cuGetErrorName")?,
                        error_string: *library.get("cuGetErrorString")?,
                        set_attribute: *library.get("cuFuncSetAttribute")?,
                        encode_tiled: library.get("cuTensorMapEncodeTiled").ok().map(|f| *f),
                        _library: library,
                    })
                }
            }
        }

        $(
            // A shared library that links this crate must not offer the function to a program.
            #[cfg(target_os = "linux")]
            std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $ty),*) -> CUresult {
                // Fails to compile if this signature is not the one that `cust` calls.
                const _: unsafe extern "C" fn($($ty),*) -> CUresult = sys::$name;
                narrow(match DRIVER.get() {
                    // SAFETY: the caller keeps the contract of the driver's function.
                    Some(Ok(driver)) => unsafe { (driver.$name)($($argument),*) },
                    _ => CUresult::CUDA_ERROR_NOT_INITIALIZED as c_int,
                })
            }
        )*
    };
}

forwards! {
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxSynchronize();
    fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    fn cuStreamQuery(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuModuleLoadDataEx(
        module: *mut CUmodule,
        image: *const c_void,
        option_count: c_uint,
        options: *mut CUjit_option,
        values: *mut *mut c_void
    );
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuModuleUnload(module: CUmodule);
    fn cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
    fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    fn cuMemFree_v2(address: CUdeviceptr);
    fn cuMemHostAlloc(host: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, host: *mut c_void, flags: c_uint);
    fn cuMemFreeHost(host: *mut c_void);
    fn cuMemcpyHtoD_v2(address: CUdeviceptr, host: *const c_void, bytes: usize);
    fn cuMemcpyDtoH_v2(host: *mut c_void, address: CUdeviceptr, bytes: usize);
    fn cuMemsetD8_v2(address: CUdeviceptr, value: u8, bytes: usize);
    fn cuLaunchKernel(
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        params: *mut *mut c_void,
        extra: *mut *mut c_void
    );
}

/// `CUresult` is a Rust enum of CUDA 11's codes, and a newer driver's code in it would be undefined
/// behaviour. So `cust` sees one error only, and the true code waits here for [`Checked::checked`].
fn narrow(code: c_int) -> CUresult {
    if code == 0 {
        return CUresult::CUDA_SUCCESS;
    }
    LAST_ERROR.set(code);
    CUresult::CUDA_ERROR_UNKNOWN
}

/// Opens the driver's library, once. It is never closed.
pub fn load() -> Result<()> {
    let driver = DRIVER.get_or_init(|| open().map_err(|error| format!("{error:#}")));
    driver.as_ref().map(drop).map_err(|why| anyhow!(why))
}

fn loaded() -> Option<&'static Driver> {
    DRIVER.get()?.as_ref().ok()
}

/// `cuFuncSetAttribute`, once the driver is loaded.
pub fn attribute_setter() -> Option<SetAttribute> {
    Some(loaded()?.set_attribute)
}

/// `cuTensorMapEncodeTiled`, if the driver has it.
pub fn tensor_map_encoder() -> Option<EncodeTiled> {
    loaded()?.encode_tiled
}

/// The outcome of a call that did not go through `cust`.
pub fn result(code: c_int) -> Result<(), DriverError> {
    narrow(code).checked()
}

fn open() -> Result<Driver> {
    // SAFETY: the driver's library is made to be opened at run time, from any thread.
    let library = unsafe { Library::new(LIBRARY) }
        .map_err(loader_message)
        .context("no NVIDIA driver was found")?;
    Driver::resolve(library)
        .map_err(loader_message)
        .context("the NVIDIA driver is older than CUDA 11, or damaged")
}

/// The system's own words, which name the file or the function.
fn loader_message(error: libloading::Error) -> anyhow::Error {
    anyhow!(anyhow!(error).root_cause().to_string())
}

/// An error code of the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverError(c_int);

impl DriverError {
    pub const STUB_LIBRARY: Self = Self(CUresult::CUDA_ERROR_STUB_LIBRARY as c_int);
    pub const NO_DEVICE: Self = Self(CUresult::CUDA_ERROR_NO_DEVICE as c_int);
    pub const NOT_READY: Self = Self(CUresult::CUDA_ERROR_NOT_READY as c_int);

    /// Whether a kernel caused it by what it did while running.
    pub fn is_fault(self) -> bool {
        matches!(self.0, 700 | 702 | 710 | 714..=719 | 721)
    }

    fn text(self, lookup: ErrorText) -> Option<&'static str> {
        let mut text = ptr::null();
        // SAFETY: the driver takes any code, and on success points `text` at a static C string.
        unsafe {
            let found = lookup(self.0, &mut text) == 0 && !text.is_null();
            found.then(|| CStr::from_ptr(text))?.to_str().ok()
        }
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match loaded().and_then(|d| self.text(d.error_string).zip(self.text(d.error_name))) {
            Some((meaning, name)) => write!(f, "{meaning} ({name})"),
            None => write!(f, "CUDA error {}", self.0),
        }
    }
}

impl std::error::Error for DriverError {}

/// What a call through `cust` or `cust::sys` returns.
pub trait Checked<T> {
    /// The value, or the driver's own error. Call it before the thread's next driver call.
    fn checked(self) -> Result<T, DriverError>;
}

impl<T> Checked<T> for CudaResult<T> {
    fn checked(self) -> Result<T, DriverError> {
        self.map_err(|_| DriverError(LAST_ERROR.get()))
    }
}

impl Checked<()> for CUresult {
    fn checked(self) -> Result<(), DriverError> {
        match self {
            Self::CUDA_SUCCESS => Ok(()),
            _ => Err(DriverError(LAST_ERROR.get())),
        }
    }
}
