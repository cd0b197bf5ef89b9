//! PyTorch, Triton, Numba and CuPy, in scripts that know nothing of grace-rs.

use std::process::Command;

use crate::labelled::{cases, verify};
use crate::support::BINARY;

cases!("python", "py", GRACE_PYTHON:
    cupy_operations,
    cupy_raw_kernel,
    gluon_missing_wait,
    numba_default_jit,
    numba_grid_sync,
    torch_compiled,
    torch_operators,
    triton_autotuned,
    triton_device_descriptor,
    triton_noinline,
    triton_small_dot,
);

#[grace_needs::needs(GRACE_PYTHON, nvcc)]
#[test]
fn torch_extension() {
    verify("python/cases/torch_extension.py");
}

/// The second run finds every kernel in a cache, and so compiles nothing.
#[grace_needs::needs(GRACE_PYTHON)]
#[test]
fn findings_show_sources_and_names_whether_or_not_kernels_are_cached() {
    let caches = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/sources/names.py");
    for _ in 0..2 {
        let mut grace = Command::new(BINARY);
        grace.args(["run", "--backend", "cpu", "--"]);
        grace
            .arg(std::env::var("GRACE_PYTHON").unwrap())
            .arg(script);
        grace.env("CUPY_CACHE_DIR", caches.path());
        grace.env("NUMBA_CACHE_DIR", caches.path());
        let report = String::from_utf8(grace.output().unwrap().stderr).unwrap();
        for words in [
            "on `staged` in kernel `__main__::outer::flip`",
            "staged[t] = x[t]",
            "on `spelled` in kernel `literal`\n  --> ",
            "names.py:27",
            "filled[threadIdx.x] = 7;",
            "direct[threadIdx.x] = 7;",
            "verdict: race (4 errors",
        ] {
            assert!(report.contains(words), "{words}\n{report}");
        }
    }
}
