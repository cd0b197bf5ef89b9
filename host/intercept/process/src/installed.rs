//! Tells a library that the user installed from one that they built.
//!
//! A doubt makes it the user's own, since only the user's own code makes a verdict `incomplete`
//! when it cannot be checked. A folder's name is no evidence: `pip install .` puts the user's own
//! extension beside PyTorch.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use grace_cuda::threads::lock;
use serde_json::Value;

use crate::loaded::LoadedFile;

/// NVIDIA's libraries of kernels. Each is `libNAME.so`, or has a part's name after `_` or `-`.
const NVIDIA: &str = "cublas cublasLt cublasmp cudnn cudss cufft cufftMp cufile curand cusolver \
    cusolverMg cusolverMp cusparse cusparseLt cutensor cutensorMg nccl nppc nppial nppicc nppidei \
    nppif nppig nppim nppist nppisu nppitc npps nvcomp nvinfer nvjpeg nvshmem";
/// The same for PyTorch, which C++ programs unpack anywhere.
const PYTORCH: [&str; 3] = [
    "libtorch_cuda.so",
    "libtorch_cuda_linalg.so",
    "libc10_cuda.so",
];
/// Only the system's package manager writes in these.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

/// Whether `file` is a shared library that someone else built. An executable never is.
pub fn is_installed(file: &LoadedFile) -> bool {
    static KNOWN: Mutex<BTreeMap<PathBuf, bool>> = Mutex::new(BTreeMap::new());
    let path = file.path();
    if let Some(&answer) = lock(&KNOWN).get(&path) {
        return answer;
    }
    let answer = file.is_library() && is_installed_at(&file.real_path());
    lock(&KNOWN).insert(path, answer);
    answer
}

/// Whether `file` is cuBLAS, cuDNN or another of NVIDIA's libraries of kernels.
pub fn is_nvidias(file: &LoadedFile) -> bool {
    has_nvidias_name(&file.path())
}

fn has_nvidias_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // Theirs have a version, which a user's `libcublas_helpers.so` lacks.
    let stem = name.strip_prefix("lib").and_then(|n| n.split_once(".so."));
    let base = stem.and_then(|(stem, _)| stem.split(['_', '-']).next());
    base.is_some_and(|base| {
        let has_parts = ["cudnn", "nvinfer", "nvshmem"].contains(&base);
        let is_whole = !name[3 + base.len()..].starts_with('_');
        (has_parts || is_whole) && NVIDIA.split_whitespace().any(|known| known == base)
    })
}

fn is_installed_at(path: &Path) -> bool {
    if has_nvidias_name(path) || PYTORCH.iter().any(|name| path.ends_with(name)) {
        return true;
    }
    let folders = || path.ancestors().skip(1);
    let relative = |folder| path.strip_prefix(folder).ok()?.to_str();
    // conda comes first, since its packages keep pip's record of the folder that they were built in.
    let by_conda = || folders().find_map(|folder| from_conda(folder, relative(folder)?));
    let by_pip = || folders().find_map(|folder| from_pip(folder, relative(folder)?));
    let by_system = || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    by_conda().or_else(by_pip).unwrap_or_else(by_system)
}

/// The entries of `folder` that have this extension.
fn entries(folder: &Path, extension: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    (entries.map(|entry| entry.path()))
        .filter(move |p| p.extension().is_some_and(|e| e == extension))
}

fn is_remote(url: &Value) -> bool {
    url.as_str().is_some_and(|url| url.starts_with("http"))
}

/// Whether the package that has `file` was downloaded, if `prefix` is a conda environment with one.
fn from_conda(prefix: &Path, file: &str) -> Option<bool> {
    entries(&prefix.join("conda-meta"), "json").find_map(|record| {
        let text = fs::read_to_string(record)
            .ok()
            .filter(|t| t.contains(file))?;
        let record: Value = serde_json::from_str(&text).ok()?;
        let has_file = record["files"].as_array()?.iter().any(|own| own == file);
        has_file.then(|| is_remote(&record["url"]))
    })
}

/// Whether the package that has `file` was downloaded as a wheel, if `site` has one.
fn from_pip(site: &Path, file: &str) -> Option<bool> {
    let has_file = |package: &PathBuf| {
        let record = fs::read_to_string(package.join("RECORD")).unwrap_or_default();
        (record.lines()).any(|line| line.strip_prefix(file).is_some_and(|r| r.starts_with(',')))
    };
    let package = entries(site, "dist-info").find(has_file)?;
    // Installers write this for whatever does not come from an index (PEP 610).
    let Ok(origin) = fs::read(package.join("direct_url.json")) else {
        return Some(true);
    };
    let origin: Value = serde_json::from_slice(&origin).unwrap_or_default();
    let is_wheel = origin["url"]
        .as_str()
        .is_some_and(|url| url.ends_with(".whl"));
    Some(is_remote(&origin["url"]) && is_wheel)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_installed_only_on_evidence() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        for (name, url) in [
            ("index", ""),
            ("wheel", "https://example.org/wheel-1-py3-none-any.whl"),
            ("folder", "file:///home/me/folder"),
            ("own_wheel", "file:///home/me/own_wheel-1-py3-none-any.whl"),
            ("git", "https://example.org/me/git.git"),
            ("conda", "file:///build/conda"),
        ] {
            let info = format!("site-packages/{name}-1.dist-info");
            write(
                &format!("{info}/RECORD"),
                &format!("{name}/k.so,sha256=x,1\n"),
            );
            if !url.is_empty() {
                write(
                    &format!("{info}/direct_url.json"),
                    &format!(r#"{{"url": "{url}"}}"#),
                );
            }
        }
        let record =
            r#"{"url": "https://example.org/c.conda", "files": ["site-packages/conda/k.so"]}"#;
        write("conda-meta/c.json", record);
        write(
            "conda-meta/own.json",
            r#"{"url": "file:///c.conda", "files": ["lib/k.so"]}"#,
        );
        for (path, expected) in [
            ("site-packages/index/k.so", true),
            ("site-packages/wheel/k.so", true),
            ("site-packages/conda/k.so", true),
            ("site-packages/index/copied.so", false),
            ("site-packages/folder/k.so", false),
            ("site-packages/own_wheel/k.so", false),
            ("site-packages/git/k.so", false),
            ("lib/k.so", false),
            ("build/libcublasLt.so.13.1", true),
            ("build/libcublas-0a1b2c3d.so.12", true),
            ("build/libcudnn_ops.so.9", true),
            ("build/libcublas_helpers.so.1", false),
            ("libtorch/lib/libtorch_cuda.so", true),
            ("/usr/lib/x86_64-linux-gnu/libmagma.so.2", true),
            ("/usr/local/lib/libmine.so", false),
        ] {
            assert_eq!(is_installed_at(&root.path().join(path)), expected, "{path}");
        }
    }
}
