//! Tells the user's frames from those of CUDA, the system, frameworks and test runners.

use std::path::Path;

use grace_report::HostFrame;

/// How the names of the functions between the user's call and the driver begin. The
/// runtime's headers wrap some calls in templates of the same name.
const LAUNCHERS: &[&str] = &[
    "__device_stub_",
    "__wrapper__device_stub_",
    "__cuda",
    "cudaLaunch",
    "cudaGraphLaunch",
    "cudaMalloc",
    "cudaHostAlloc",
    "cudaMemcpy",
    "cudaMemset",
    "libcudart_static_",
];
/// The same for what starts a program, a thread or a test.
const STARTERS: &[&str] = &["testing::", "std::", "__gnu_cxx::", "__libc_", "_GLOBAL__"];
/// How the file names of libraries begin.
const LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-",
    "ld-linux",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgomp",
    "libffi",
    "libcuda",
    "libgtest",
    "libpython",
    "_ctypes",
    "__triton_launcher",
    "cuda_utils",
];
/// Python packages, with whatever machine code they hold.
const PACKAGES: &[&str] = &[
    "_grace_rs",
    "_pytest",
    "cuda",
    "cupy",
    "cupy_backends",
    "cupyx",
    "execnet",
    "grace_rs",
    "numba",
    "numba_cuda",
    "nvidia",
    "pluggy",
    "pytest",
    "torch",
    "triton",
    "xdist",
];

/// The user's frames among these, which led to a launch of `kernel`.
pub fn frames(mut frames: Vec<HostFrame>, kernel: &str, folder: &Path) -> Vec<HostFrame> {
    // nvcc gives the kernel's name to a host function that launches it.
    let stub = grace_demangle::function(kernel);
    let is_launcher = |frame: &HostFrame| {
        let name = frame.function.as_deref().filter(|_| frame.object.is_some());
        name.is_some_and(|name| starts_with_any(grace_demangle::unqualified(name), LAUNCHERS))
    };
    let last = frames.iter().rposition(is_launcher);
    frames.drain(..last.map_or(0, |last| last + 1));
    frames.retain(|frame| !is_foreign(frame, folder));
    let is_stub = |frame: &HostFrame| {
        let name = frame.function.as_deref().filter(|_| frame.object.is_some());
        name.is_some_and(|name| bare(name) == bare(&stub))
    };
    if frames.first().is_some_and(is_stub) && last.is_some() {
        frames.remove(0);
    }
    frames
}

/// A function's name with no namespace and no template arguments, which debug information omits.
fn bare(name: &str) -> &str {
    let name = grace_demangle::unqualified(name);
    name.split('<').next().unwrap_or(name)
}

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn is_foreign(frame: &HostFrame, folder: &Path) -> bool {
    let function = frame.function.as_deref().unwrap_or_default();
    let file = frame.file.as_deref().unwrap_or_default();
    match &frame.object {
        Some(object) => {
            is_foreign_object(object, folder)
                || function == "_start"
                || starts_with_any(function, STARTERS)
                || file.contains("/include/c++/")
                || is_in_package(file)
        }
        None => {
            let mut above = Path::new(file).ancestors().filter_map(Path::to_str);
            let is_standard = !file.contains("-packages/")
                && above.any(|path| path.rsplit_once('/').is_some_and(is_standard_library));
            Path::new(file).starts_with(folder)
                || is_in_package(file)
                || is_standard
                || file.starts_with("<frozen ")
                || file.contains("/_grace_rs/")
        }
    }
}

fn is_standard_library((parent, name): (&str, &str)) -> bool {
    name.starts_with("python3.") && (parent.ends_with("/lib") || parent.ends_with("/lib64"))
}

/// Whether no function of this executable or library is the user's.
pub fn is_foreign_object(path: &str, folder: &Path) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    Path::new(path).starts_with(folder) || starts_with_any(name, LIBRARIES) || is_in_package(path)
}

fn is_in_package(path: &str) -> bool {
    let inside = path.rsplit_once("-packages/").map(|(_, inside)| inside);
    let package = inside.and_then(|inside| inside.split('/').next());
    package.is_some_and(|package| PACKAGES.contains(&package))
}
