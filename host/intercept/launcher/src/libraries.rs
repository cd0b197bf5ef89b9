//! The facades of cuBLAS, cuBLASLt and cuRAND, where there is no GPU.
//!
//! They are on the library path and are not preloaded, so a program that has no use for them does not
//! load them. A program may find NVIDIA's files all the same, by `RPATH` or by their full paths. So
//! the driver's facade, which is preloaded, exports these functions too: the loader takes its symbols
//! first, and the `dlsym` hook answers with them.

/// One of NVIDIA's libraries.
pub struct Library {
    /// Its names in CUDA 13 and 12.
    pub files: &'static [&'static str],
    /// The library that each of those brings in. `dlsym` searches that too, and Triton relies on it.
    pub needs: &'static [&'static str],
    /// The stand-in exports its function `NAME` as `grace_PART_NAME`.
    pub part: &'static str,
    /// Every function that it exports, as `grace_cuda::names` reads them. Some are in no header:
    /// other libraries of NVIDIA's cannot be loaded without those, and they all fail by name.
    pub names: &'static str,
}

const CUBLAS_LT: &[&str] = &["libcublasLt.so.13", "libcublasLt.so.12"];

/// The libraries that have a stand-in.
pub const LIBRARIES: [Library; 3] = [
    Library {
        files: &["libcublas.so.13", "libcublas.so.12"],
        needs: CUBLAS_LT,
        part: "cublas",
        names: include_str!("libraries/cublas.txt"),
    },
    Library {
        files: CUBLAS_LT,
        needs: &[],
        part: "cublas",
        names: include_str!("libraries/cublasLt.txt"),
    },
    Library {
        files: &["libcurand.so.10"],
        needs: &[],
        part: "curand",
        names: include_str!("libraries/curand.txt"),
    },
];
