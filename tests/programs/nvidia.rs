//! NVIDIA's libraries and their headers, from the Python environment that `GRACE_PYTHON` names.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// The folder that has their `include` and `lib`.
pub static INSTALLED: LazyLock<PathBuf> = LazyLock::new(|| {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    let mut python = Command::new(env::var_os("GRACE_PYTHON").expect("GRACE_PYTHON is not set"));
    let packages = python.args(["-c", script]).output().unwrap().stdout;
    Path::new(str::from_utf8(&packages).unwrap()).join("nvidia/cu13")
});

/// nvcc's flags for finding cuBLAS and cuRAND, and no other part of the environment's toolkit.
pub static FLAGS: LazyLock<String> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("nvidia");
    fs::create_dir_all(&folder).unwrap();
    let files = ["include", "lib"].map(|part| fs::read_dir(INSTALLED.join(part)).unwrap());
    for file in files.into_iter().flatten().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let stem = name.trim_start_matches("lib");
        if stem.starts_with("cublas") || stem.starts_with("curand") {
            // The linker looks for a library without its version, and for its needs with theirs.
            for name in [&name, name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit())] {
                let link = folder.join(name);
                if fs::read_link(&link).ok() != Some(file.path()) {
                    let _ = fs::remove_file(&link);
                    // Another test program may have made it meanwhile.
                    let _ = symlink(file.path(), link);
                }
            }
        }
    }
    format!("-I{0} -L{0}", folder.display())
});
