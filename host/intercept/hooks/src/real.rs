//! Finds the driver that lies under the hooks: NVIDIA's, or the stand-in.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use grace_cuda::Driver;

use crate::{monitor, system};

/// Calls that pass the hooks by.
// SAFETY: `symbol` looks each name up in a CUDA driver, which is never closed.
pub static DRIVER: Driver = unsafe { Driver::new(symbol) };

fn open(file: &str) -> usize {
    let path = monitor::folder().join(file).into_os_string().into_vec();
    // SAFETY: the path ends in a NUL, and the library is loaded already.
    CString::new(path).map_or(
        0,
        |path| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) } as usize,
    )
}

fn find(library: usize, name: &CStr) -> Option<usize> {
    let address = (library != 0).then(|| system::lookup(library, name.into()));
    address.filter(|&address| address != 0)
}

/// The address of one of the driver's functions.
pub fn symbol(name: &CStr) -> Option<usize> {
    static LIBRARY: LazyLock<usize> = LazyLock::new(|| open(grace_journal::DRIVER));
    find(*LIBRARY, name)
}

/// The address that a program gets for a function of `libcuda.so.1`.
pub fn facade(name: &CStr) -> Option<usize> {
    static FACADE: LazyLock<usize> = LazyLock::new(|| open(grace_journal::CUDA));
    find(*FACADE, name)
}

/// The address of the hook on a function, if this run has hooks and there is one.
pub fn hook(name: &CStr) -> Option<usize> {
    static LIBRARY: LazyLock<usize> = LazyLock::new(|| open(grace_journal::LIBRARY));
    let name = CString::new([b"grace_hook_", name.to_bytes()].concat()).ok()?;
    find(*LIBRARY, &name).filter(|_| monitor::get().has_hooks())
}
