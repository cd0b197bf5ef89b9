//! Builds a program from one file of CUDA C++.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use grace_launch::Architecture;
use tempfile::TempDir;

/// A program, which is deleted with this.
pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Built {
    /// Builds it for the GPU of architecture `card`, or with none for the emulator, which needs the
    /// shared runtime and only PTX. The user's `arch`, written `sm_90` or `90`, comes first.
    pub fn new(source: &Path, arch: Option<&str>, card: Option<u32>) -> Result<Self> {
        let arch = match arch {
            Some(name) => Some(Architecture::named(name).context("--arch")?),
            None => Architecture::of_card(card),
        };
        let target = arch.map(|arch| match card {
            Some(_) => arch.machine_code_option(),
            None => arch.ptx_option(),
        });
        let runtime = card.is_none().then(|| "--cudart=shared".into());
        let uses_driver = grace_launch::read_text(source)?.contains("cuda.h");
        // Debug information gives the host's lines, and leaves the device's code as it is.
        let options = [
            target,
            runtime,
            Some("-g".into()),
            uses_driver.then(|| "-lcuda".into()),
        ];
        let _folder = grace_launcher::private_folder()?;
        let path = _folder.path().join("program");
        grace_launch::nvcc(source, options.into_iter().flatten(), &path, "")?;
        Ok(Self { path, _folder })
    }
}
