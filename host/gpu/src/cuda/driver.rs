//! Opens the NVIDIA driver at run time, and defines the driver functions that `cust` links to.
//!
//! Each forwards to the one of the same name in the driver's library. A `cust` call that needs one
//! more fails at link time, with the name to add to [`forwards!`].

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use cust::error::CudaResult;
use cust::sys::CUresult;
use grace_cuda::abi::*;
use grace_cuda::{Driver, Error, Status, fetch, signature};
use libloading::Library;

/// The driver's library, or why there is none. It is never closed.
static LIBRARY: LazyLock<Result<Library, String>> =
    LazyLock::new(|| open().map_err(|error| format!("{error:#}")));

/// For what `cust` has no way to do.
// SAFETY: the addresses are those of the driver's symbols.
pub static RAW: Driver = unsafe { Driver::new(|name| find(LIBRARY.as_ref().ok()?, name).ok()) };

thread_local! {
    /// What the driver returned from this thread's latest call through `cust` that failed.
    static LAST_ERROR: Cell<Error> = const { Cell::new(Error::UNKNOWN) };
    /// What the compiler said of this thread's latest module.
    static LAST_LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Defines these functions, with the signatures of the list.
macro_rules! forwards {
    (@one $name:ident $($through:ident)? ($($argument:ident: $ty:ty),* $(,)?)) => {
        // A shared library that links this crate must not offer the function to a program.
        #[cfg(target_os = "linux")]
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> CUresult {
            let call = forwards!(@call $name $($through)?);
            // SAFETY: the caller keeps the contract of the driver's function.
            narrow(unsafe { call(&RAW, $($argument),*) })
        }
    };
    (@call $name:ident) => { Driver::$name };
    (@call $name:ident $through:ident) => { $through };
    ($($name:ident $(=> $through:ident)?,)*) => {
        const FORWARDED: &[&str] = &[$(concat!(stringify!($name), "\0")),*];
        $(signature! { $name, forwards, @one $name $($through)? })*
    };
}

forwards! {
    cuInit, cuDriverGetVersion, cuDeviceGetCount, cuDeviceGet,
    cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRelease_v2, cuCtxSetCurrent, cuCtxSynchronize,
    cuStreamCreateWithPriority, cuStreamSynchronize, cuStreamDestroy_v2,
    cuModuleLoadDataEx => load_with_log, cuModuleGetFunction, cuModuleUnload,
    cuFuncGetAttribute, cuLaunchKernel,
    cuMemAlloc_v2, cuMemFree_v2, cuMemcpyHtoD_v2, cuMemcpyDtoH_v2,
}

/// `CUresult` is a Rust enum of CUDA 11's codes, and a newer driver's code in it would be undefined
/// behaviour. So `cust` sees one error only, and the true code waits here for [`Checked::checked`].
fn narrow(result: Status) -> CUresult {
    match result {
        Ok(()) => CUresult::CUDA_SUCCESS,
        Err(error) => {
            LAST_ERROR.set(error);
            CUresult::CUDA_ERROR_UNKNOWN
        }
    }
}

/// `cust` has no option for the compiler's log, so it is added here, for [`compiler_log`].
///
/// # Safety
/// As for `cuModuleLoadDataEx`.
unsafe fn load_with_log(
    driver: &Driver,
    module: Out<ModuleHandle>,
    image: HostAddress,
    count: c_uint,
    options: InArray<c_int>,
    values: OutArray<HostAddress>,
) -> Status {
    if count > 0 {
        // SAFETY: the arguments are the caller's.
        return unsafe { driver.cuModuleLoadDataEx(module, image, count, options, values) };
    }
    // SAFETY: the image is the caller's.
    let (loaded, log) = unsafe { driver.load_with_log(image) };
    LAST_LOG.set(log);
    module.set(loaded?)
}

/// The errors that the compiler gave for the module that this thread has just tried to load.
pub fn compiler_log() -> String {
    LAST_LOG.take()
}

/// Opens the driver's library, once.
pub fn load() -> Result<()> {
    LIBRARY.as_ref().map(drop).map_err(|why| anyhow!(why))
}

fn open() -> Result<Library> {
    // SAFETY: the driver's library is made to be opened at run time, from any thread.
    let library = unsafe { Library::new("libcuda.so.1") }
        .map_err(loader_message)
        .context("no NVIDIA driver was found")?;
    for name in FORWARDED {
        find(&library, CStr::from_bytes_with_nul(name.as_bytes())?)
            .context("the NVIDIA driver is older than CUDA 11, or damaged")?;
    }
    Ok(library)
}

fn find(library: &Library, name: &CStr) -> Result<usize> {
    // SAFETY: the symbol is only taken as an address.
    let symbol = unsafe { library.get::<*const ()>(name) };
    Ok(symbol.map_err(loader_message)?.expose_provenance())
}

/// The system's own words, which name the file or the function.
fn loader_message(error: libloading::Error) -> anyhow::Error {
    anyhow!(anyhow!(error).root_cause().to_string())
}

/// An error that is shown in the driver's own words, since a new driver has new errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverError(pub Error);

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Error(code)) = *self;
        // SAFETY: the driver takes any code.
        let texts = unsafe {
            [
                fetch(|text| RAW.cuGetErrorString(code, text)),
                fetch(|text| RAW.cuGetErrorName(code, text)),
            ]
        };
        match texts.map(|text| text?.to_string()) {
            [Ok(meaning), Ok(name)] => write!(f, "{meaning} ({name})"),
            _ => self.0.fmt(f),
        }
    }
}

impl std::error::Error for DriverError {}

/// What a call through `cust` or [`RAW`] returns.
pub trait Checked<T> {
    /// The value, or the driver's own error. Call it before the thread's next driver call.
    fn checked(self) -> Result<T, DriverError>;
}

impl<T> Checked<T> for CudaResult<T> {
    fn checked(self) -> Result<T, DriverError> {
        self.map_err(|_| DriverError(LAST_ERROR.get()))
    }
}

impl<T> Checked<T> for Status<T> {
    fn checked(self) -> Result<T, DriverError> {
        self.map_err(DriverError)
    }
}
