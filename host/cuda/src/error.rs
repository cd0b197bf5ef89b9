//! CUDA's error codes. The driver and the runtime number them alike.

use std::ffi::{CStr, c_int};
use std::fmt;

/// What a call gives.
pub type Status<T = ()> = Result<T, Error>;

/// A `CUresult` or a `cudaError_t` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub c_int);

/// What the two libraries call a code, and what it means.
#[derive(Clone, Copy)]
pub struct ErrorNames {
    /// The code.
    pub code: c_int,
    /// Its name in `cuda.h`, or one in that style if only the runtime gives the code.
    pub in_driver: &'static CStr,
    /// Its name in `driver_types.h`.
    pub in_runtime: &'static CStr,
    /// A phrase for the user.
    pub meaning: &'static CStr,
}

impl ErrorNames {
    /// The names of a code, if it is a known one.
    pub fn of(code: c_int) -> Option<Self> {
        ERRORS.iter().find(|names| names.code == code).copied()
    }
}

macro_rules! errors {
    ($($code:literal $name:ident $in_runtime:literal $meaning:literal,)*) => {
        impl Error {$(
            #[doc = concat!("Code ", $code, ".")]
            pub const $name: Self = Self($code);
        )*}

        /// Success, and every known error.
        pub const ERRORS: &[ErrorNames] = &[
            ErrorNames {
                code: 0,
                in_driver: c"CUDA_SUCCESS",
                in_runtime: c"cudaSuccess",
                meaning: c"no error",
            },
            $(ErrorNames {
                code: $code,
                in_driver: c_text(concat!("CUDA_ERROR_", stringify!($name), "\0")),
                in_runtime: $in_runtime,
                meaning: $meaning,
            }),*
        ];
    };
}

/// A constant string that ends in a NUL, as a C string.
pub(crate) const fn c_text(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the text must end in its only NUL"),
    }
}

errors! {
    1 INVALID_VALUE c"cudaErrorInvalidValue" c"invalid argument",
    2 OUT_OF_MEMORY c"cudaErrorMemoryAllocation" c"out of memory",
    3 NOT_INITIALIZED c"cudaErrorInitializationError" c"initialization error",
    4 DEINITIALIZED c"cudaErrorCudartUnloading" c"driver shutting down",
    9 INVALID_CONFIGURATION c"cudaErrorInvalidConfiguration" c"invalid configuration argument",
    13 INVALID_SYMBOL c"cudaErrorInvalidSymbol" c"invalid device symbol",
    20 INVALID_CHANNELS c"cudaErrorInvalidChannelDescriptor" c"invalid channel descriptor",
    21 INVALID_DIRECTION c"cudaErrorInvalidMemcpyDirection" c"invalid copy direction for memcpy",
    26 INVALID_FILTER c"cudaErrorInvalidFilterSetting" c"only floating-point results can be filtered",
    34 STUB_LIBRARY c"cudaErrorStubLibrary" c"the driver is a stub library",
    52 MISSING_CONFIGURATION c"cudaErrorMissingConfiguration" c"the launch is not configured",
    98 INVALID_FUNCTION c"cudaErrorInvalidDeviceFunction" c"invalid device function",
    100 NO_DEVICE c"cudaErrorNoDevice" c"no CUDA-capable device is detected",
    101 INVALID_DEVICE c"cudaErrorInvalidDevice" c"invalid device ordinal",
    200 INVALID_IMAGE c"cudaErrorInvalidKernelImage" c"device kernel image is invalid",
    201 INVALID_CONTEXT c"cudaErrorDeviceUninitialized" c"invalid device context",
    209 NO_BINARY_FOR_GPU c"cudaErrorNoKernelImageForDevice" c"no kernel image is available for execution on the device",
    218 INVALID_PTX c"cudaErrorInvalidPtx" c"a PTX JIT compilation failed",
    222 UNSUPPORTED_PTX_VERSION c"cudaErrorUnsupportedPtxVersion" c"the PTX is newer than the driver",
    301 FILE_NOT_FOUND c"cudaErrorFileNotFound" c"file not found",
    304 OPERATING_SYSTEM c"cudaErrorOperatingSystem" c"a call to the operating system failed",
    400 INVALID_HANDLE c"cudaErrorInvalidResourceHandle" c"invalid resource handle",
    401 ILLEGAL_STATE c"cudaErrorIllegalState" c"the operation cannot be performed in the present state",
    402 LOSSY_QUERY c"cudaErrorLossyQuery" c"the query would leave out information",
    500 NOT_FOUND c"cudaErrorSymbolNotFound" c"named symbol not found",
    600 NOT_READY c"cudaErrorNotReady" c"device not ready",
    700 ILLEGAL_ADDRESS c"cudaErrorIllegalAddress" c"an illegal memory access was encountered",
    701 LAUNCH_OUT_OF_RESOURCES c"cudaErrorLaunchOutOfResources" c"too many resources requested for launch",
    702 LAUNCH_TIMEOUT c"cudaErrorLaunchTimeout" c"the launch timed out and was terminated",
    705 PEER_ACCESS_NOT_ENABLED c"cudaErrorPeerAccessNotEnabled" c"peer access has not been enabled",
    709 CONTEXT_IS_DESTROYED c"cudaErrorContextIsDestroyed" c"context is destroyed",
    710 ASSERT c"cudaErrorAssert" c"device-side assert triggered",
    712 HOST_MEMORY_ALREADY_REGISTERED c"cudaErrorHostMemoryAlreadyRegistered" c"the memory is already mapped",
    713 HOST_MEMORY_NOT_REGISTERED c"cudaErrorHostMemoryNotRegistered" c"the memory is not registered",
    715 ILLEGAL_INSTRUCTION c"cudaErrorIllegalInstruction" c"an illegal instruction was encountered",
    716 MISALIGNED_ADDRESS c"cudaErrorMisalignedAddress" c"misaligned address",
    719 LAUNCH_FAILED c"cudaErrorLaunchFailure" c"unspecified launch failure",
    720 COOPERATIVE_LAUNCH_TOO_LARGE c"cudaErrorCooperativeLaunchTooLarge" c"too many blocks in cooperative launch",
    801 NOT_SUPPORTED c"cudaErrorNotSupported" c"operation not supported",
    900 STREAM_CAPTURE_UNSUPPORTED c"cudaErrorStreamCaptureUnsupported" c"operation not permitted when stream is capturing",
    910 GRAPH_EXEC_UPDATE_FAILURE c"cudaErrorGraphExecUpdateFailure" c"the graph cannot be updated so",
    912 INVALID_CLUSTER_SIZE c"cudaErrorInvalidClusterSize" c"invalid cluster size",
    999 UNKNOWN c"cudaErrorUnknown" c"unknown error",
}

impl Error {
    /// Whether a kernel caused it by what it did while running.
    pub fn is_fault(self) -> bool {
        matches!(self.0, 700 | 702 | 710 | 714..=719 | 721)
    }

    /// Gives this error unless `condition` holds.
    pub fn unless(self, condition: bool) -> Status {
        if condition { Ok(()) } else { Err(self) }
    }
}

/// The outcome that a function's return code stands for.
pub fn status(code: c_int) -> Status {
    Error(code).unless(code == 0)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ErrorNames::of(self.0) {
            Some(names) => {
                let [meaning, name] = [names.meaning, names.in_driver].map(CStr::to_string_lossy);
                write!(f, "{meaning} ({name})")
            }
            None => write!(f, "CUDA error {}", self.0),
        }
    }
}

impl std::error::Error for Error {}
