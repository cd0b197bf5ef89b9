//! Puts grace-rs's Python files back on `PYTHONPATH`, which makefiles and test runners often replace.

use std::env;
use std::os::unix::ffi::OsStrExt;

use crate::monitor;

/// The loader runs this before the program's own code.
#[used]
#[unsafe(link_section = ".init_array")]
static RESTORE: extern "C" fn() = restore;

extern "C" fn restore() {
    let folder = monitor::folder();
    let preloads = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !env::split_paths(&preloads).any(|path| path.parent() == Some(folder)) {
        return;
    }
    let mut path = folder.join(grace_journal::PYTHON).into_os_string();
    let old = env::var_os("PYTHONPATH").unwrap_or_default();
    if old.as_bytes().starts_with(path.as_bytes()) {
        return;
    }
    if !old.is_empty() {
        path.extend([":".into(), old]);
    }
    // SAFETY: this library is preloaded, so the program has not yet started any thread.
    unsafe { env::set_var("PYTHONPATH", path) };
}
