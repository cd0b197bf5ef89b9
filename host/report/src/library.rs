//! Tells the files of well-known libraries from the user's own.
//!
//! A file that is not known here is the user's. That errs towards more findings, never fewer.

/// Parts of a path, each starting at a folder's name, that only a library's files have.
const FOLDERS: &[&str] = &[
    // The CUDA toolkit, as NVIDIA, conda and pip install it, and the C++ library.
    "targets/x86_64-linux/include/",
    "targets/sbsa-linux/include/",
    "targets/aarch64-linux/include/",
    "usr/local/cuda/include/",
    "usr/local/cuda/bin/../include/",
    "NVIDIA GPU Computing Toolkit/",
    "site-packages/nvidia/",
    "dist-packages/nvidia/",
    "include/c++/",
    "include/crt/",
    "cooperative_groups/details/",
    // CUB, Thrust and libcu++, wherever they are checked out.
    "include/cccl/",
    "include/cub/",
    "cub/agent/",
    "cub/block/",
    "cub/detail/",
    "cub/device/",
    "cub/iterator/",
    "cub/thread/",
    "cub/warp/",
    "include/thrust/",
    "thrust/detail/",
    "thrust/system/",
    "libcudacxx/include/",
    "cuda/std/",
    // CUTLASS.
    "include/cute/",
    "include/cutlass/",
    // Python's kernel languages.
    "triton/language/",
    "triton/experimental/gluon/language/",
    "numba/cuda/",
    "numba/cpython/",
    "cupy/_core/include/",
    // Rust's own library, and the API of grace-rs for kernel authors.
    "library/core/src/",
    "library/stdarch/",
    "device/src/api/",
    "cuda_std/src/",
];

/// The same, for the starts of names that go on differently from file to file.
const PREFIXES: &[&str] = &["cub/util_", "include/cuda/__", "cuda_std-"];

/// Headers that the toolkit has wherever it is installed.
const HEADERS: &[&str] = &[
    "cooperative_groups.h",
    "cuda_awbarrier_helpers.h",
    "cuda_awbarrier_primitives.h",
    "cuda_bf16.hpp",
    "cuda_fp16.hpp",
    "cuda_pipeline_helpers.h",
    "cuda_pipeline_primitives.h",
    "device_atomic_functions.hpp",
];

/// Triton names a caller by its bare file name, unless the file has code of its own in the kernel.
const TRITON_CALLERS: &[&str] = &["standard.py", "random.py"];

/// Whether `file` belongs to a library that kernels are built on.
pub(crate) fn is_library(file: &str) -> bool {
    let path = format!("/{}", file.replace('\\', "/"));
    let mut tails = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
    let is_known = |tail: &str| {
        let mut starts = FOLDERS.iter().chain(PREFIXES);
        starts.any(|start| tail.starts_with(start)) || HEADERS.contains(&tail)
    };
    TRITON_CALLERS.contains(&file) || tails.any(is_known)
}
