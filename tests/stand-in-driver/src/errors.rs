//! The driver's error codes.

use std::ffi::{CStr, c_char, c_int};

/// A `CUresult` other than success.
pub type Error = c_int;

macro_rules! errors {
    ($($name:ident = $code:literal, $meaning:literal;)*) => {
        $(pub const $name: Error = $code;)*

        /// The name and the meaning of an error, each with a NUL at its end.
        fn texts(error: Error) -> Option<[&'static str; 2]> {
            match error {
                $($name => Some([
                    concat!("CUDA_ERROR_", stringify!($name), "\0"),
                    concat!($meaning, "\0"),
                ]),)*
                _ => None,
            }
        }
    };
}

errors! {
    INVALID_VALUE = 1, "a value is not allowed";
    OUT_OF_MEMORY = 2, "there is not enough memory";
    NOT_INITIALIZED = 3, "cuInit has not been called";
    NO_DEVICE = 100, "there is no card";
    INVALID_DEVICE = 101, "there is no such card";
    INVALID_CONTEXT = 201, "this thread has no live context";
    INVALID_PTX = 218, "the PTX does not compile";
    INVALID_HANDLE = 400, "a handle is not valid";
    NOT_FOUND = 500, "there is no such name";
    NOT_READY = 600, "the kernel is still running";
    ILLEGAL_ADDRESS = 700, "the kernel used an illegal address";
    LAUNCH_OUT_OF_RESOURCES = 701, "a block needs more registers than there are";
    ILLEGAL_INSTRUCTION = 715, "the emulator cannot execute the kernel";
    LAUNCH_FAILED = 719, "the kernel trapped";
    INVALID_CLUSTER_SIZE = 912, "the cluster is too large, or does not divide the grid";
}

/// `Ok` if `condition` holds.
pub fn require(condition: bool, error: Error) -> Result<(), Error> {
    condition.then_some(()).ok_or(error)
}

fn text(error: Error, which: usize, out: &mut *const c_char) -> c_int {
    let text = texts(error).and_then(|t| CStr::from_bytes_with_nul(t[which].as_bytes()).ok());
    *out = text.map_or(std::ptr::null(), CStr::as_ptr);
    text.map_or(INVALID_VALUE, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: Error, name: &mut *const c_char) -> c_int {
    text(error, 0, name)
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: Error, meaning: &mut *const c_char) -> c_int {
    text(error, 1, meaning)
}
