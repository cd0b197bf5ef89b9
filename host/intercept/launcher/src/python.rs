//! The files that every Python process of a program loads as it starts. `python/_grace_rs` says what
//! they do.

use std::path::Path;
use std::{fs, io};

use grace_journal::PYTHON;

macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../python/", $name))),)*]
    };
}

/// Each file's path within the folder, and its text.
const FILES: &[(&str, &str)] = files![
    "_grace_rs/__init__.py",
    "_grace_rs/cupy_on_host.py",
    "_grace_rs/for_bindings.py",
    "_grace_rs/for_cupy.py",
    "_grace_rs/for_extensions.py",
    "_grace_rs/for_inductor.py",
    "_grace_rs/for_numba.py",
    "_grace_rs/for_torch/__init__.py",
    "_grace_rs/for_torch/capture.py",
    "_grace_rs/for_torch/cuda_only.py",
    "_grace_rs/for_torch/memory.py",
    "_grace_rs/for_torch/operator.py",
    "_grace_rs/for_torch/order.py",
    "_grace_rs/for_torch/precision.py",
    "_grace_rs/for_torch/seeds.py",
    "_grace_rs/for_triton.py",
    "_grace_rs/imports.py",
    "_grace_rs/run.py",
    "_grace_rs/sources.py",
    "sitecustomize.py",
];

/// Writes them into [`PYTHON`] under the run's folder.
pub fn write(folder: &Path) -> io::Result<()> {
    write_files(folder, FILES)
}

/// The same for other files.
pub fn write_files(folder: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    for (name, text) in files {
        let path = folder.join(PYTHON).join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_sources(folder: &Path) -> usize {
        let count = |entry: io::Result<fs::DirEntry>| match entry.unwrap().path() {
            path if path.is_dir() => count_sources(&path),
            path => usize::from(path.extension().is_some_and(|extension| extension == "py")),
        };
        fs::read_dir(folder).unwrap().map(count).sum()
    }

    #[test]
    fn every_file_is_embedded() {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
        assert_eq!(count_sources(&sources), FILES.len());
    }
}
