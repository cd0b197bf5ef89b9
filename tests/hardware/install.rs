//! Puts the stand-in where a process finds it in the place of NVIDIA's driver.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use grace_journal::{CUDA, Mode};

/// Gives `folder` a `libcuda.so.1`, and no runtime.
pub fn install_driver(folder: &Path) {
    let library = std::env::current_exe()
        .unwrap()
        .with_file_name("libgrace_test_libcuda.so");
    let inner = folder.join("stand-in");
    fs::create_dir(&inner).unwrap();
    grace_launcher::write_libraries(&inner, &fs::read(library).unwrap(), Mode::Cpu).unwrap();
    symlink(inner.join(CUDA), folder.join(CUDA)).unwrap();
}
