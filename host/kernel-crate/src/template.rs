//! Writes a new crate of kernels.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use grace_device::host::API_SOURCES;

macro_rules! files {
    ($($path:literal from $source:literal,)*) => {
        &[$(($path, include_str!($source)),)*]
    };
}

/// The crate brings its own copy of the authors' API, so it builds with no checkout of grace-rs.
const FILES: &[(&str, &str)] = files! {
    "Cargo.toml" from "../template/Cargo.toml.in",
    "launch.toml" from "../template/launch.toml",
    ".gitignore" from "../template/gitignore",
    "src/lib.rs" from "../template/lib.rs",
    "grace-device/Cargo.toml" from "../template/device.toml.in",
    "grace-device/src/lib.rs" from "../template/device.rs",
};

/// Writes a crate with one kernel and its launch file in `folder`, which must be new or empty.
pub fn create(folder: &Path) -> Result<()> {
    let shown = folder.display();
    let failed = || format!("cannot make a crate in {shown}");
    fs::create_dir_all(folder).with_context(failed)?;
    ensure!(
        fs::read_dir(folder).with_context(failed)?.next().is_none(),
        "{shown} is not empty; name a new folder"
    );
    let name = package_name(&folder.canonicalize().with_context(failed)?);
    let within = |folder: PathBuf, files: &'static [(&str, &str)]| {
        files
            .iter()
            .map(move |(path, text)| (folder.join(path), text))
    };
    let api = within(folder.join("grace-device/src/api"), API_SOURCES);
    for (path, text) in within(folder.into(), FILES).chain(api) {
        let text = text
            .replace("@NAME@", &name)
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"));
        fs::create_dir_all(path.parent().unwrap_or(folder)).with_context(failed)?;
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// The folder's name, as far as cargo allows it.
fn package_name(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let name = name.to_ascii_lowercase();
    let is_taken = matches!(
        &*name,
        "grace-device" | "grace_device" | "bytemuck" | "core"
    );
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_taken {
        name
    } else {
        format!("kernels-{name}")
    }
}
