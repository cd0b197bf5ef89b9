//! The private folder, and the environment that leads a program to it.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::fs::Permissions;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Makes a folder that only the user can enter, and from which libraries can be loaded.
pub fn private_folder() -> Result<TempDir> {
    let named = ["XDG_RUNTIME_DIR", "HOME"].map(env::var_os);
    let parents = [env::temp_dir(), "/tmp".into()].into_iter();
    let mut parents = parents.chain(named.into_iter().flatten().map(PathBuf::from));
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("grace-rs-")
        .permissions(Permissions::from_mode(0o700));
    let attempt = |parent: PathBuf| {
        let parent = parent.canonicalize().ok()?;
        can_hold_libraries(&parent).then(|| builder.tempdir_in(parent).ok())?
    };
    parents.find_map(attempt).context(
        "there is nowhere to unpack the libraries; set TMPDIR to a folder that you can write, \
         that is not mounted noexec, and whose path has no space, colon, semicolon or $",
    )
}

fn can_hold_libraries(parent: &Path) -> bool {
    // The loader splits its variables at these, and expands names after a dollar sign.
    let bytes = parent.as_os_str().as_bytes();
    let is_plain = !bytes.iter().any(|byte| b" :;$".contains(byte));
    let Some(path) = CString::new(bytes).ok().filter(|_| is_plain) else {
        return false;
    };
    let mut mount = MaybeUninit::uninit();
    // SAFETY: the path ends in a NUL, and the result is read only if the call filled it in.
    unsafe {
        libc::statvfs(path.as_ptr(), mount.as_mut_ptr()) == 0
            && mount.assume_init().f_flag & libc::ST_NOEXEC == 0
    }
}

/// Makes the program and its children take these libraries before any other of their names.
pub fn put_first(command: &mut Command, folder: &Path, preloads: &[PathBuf]) {
    let preloads: Vec<&OsStr> = preloads.iter().map(|path| path.as_os_str()).collect();
    prepend(command, "LD_PRELOAD", preloads.join(OsStr::new(":")));
    prepend(command, "LD_LIBRARY_PATH", folder.into());
    let python = folder.join(grace_journal::PYTHON);
    prepend(command, "PYTHONPATH", python.into());
    // AddressSanitizer refuses to start behind a preloaded library.
    prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0".into());
}

fn prepend(command: &mut Command, name: &str, mut value: OsString) {
    if let Some(old) = env::var_os(name).filter(|old| !old.is_empty()) {
        value.extend([":".into(), old]);
    }
    command.env(name, value);
}
