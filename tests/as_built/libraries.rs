//! Programs that use cuBLAS, cuBLASLt and cuRAND.

#[path = "../programs/nvidia.rs"]
mod nvidia;

use std::process::Command;

use grace_needs::needs;
use grace_report::Verdict;

use crate::support::{BACKENDS, Run, SHARED, build, check};

fn program(name: &str, flags: &str) -> String {
    let flags = format!("{SHARED} -w {} {flags}", *nvidia::FLAGS);
    build(&format!("../../as_built/libraries/{name}.cu"), &flags)
}

fn on_each_backend(command: &[&str]) -> [Run; 2] {
    BACKENDS.map(|backend| check(&format!("--backend {backend}"), command))
}

fn is_right(command: &[&str]) {
    for run in on_each_backend(command) {
        run.prints("ok\n").ends(Verdict::Clean, 0);
    }
}

fn installed(file: &str) -> String {
    nvidia::INSTALLED
        .join("lib")
        .join(file)
        .display()
        .to_string()
}

/// It is linked so that the loader takes NVIDIA's files before any on the library path.
fn calls() -> String {
    let rpath = format!("-Xlinker --disable-new-dtags,-rpath,{}", installed(""));
    program("calls", &format!("-lcublas -lcurand {rpath}"))
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn sgemm_then_kernel() {
    crate::labelled::verify_with("as_built/cases/sgemm_then_kernel.cu", &nvidia::FLAGS);
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn cublas_agrees_with_plain_loops() {
    is_right(&[&program("blas", "-lcublas")]);
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn cublas_lt_agrees_with_plain_loops() {
    is_right(&[&program("lt", "-lcublasLt")]);
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn curand_gives_the_numbers_of_nvidias_host_generators() {
    let (program, saved) = (
        program("rand", "-lcurand"),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let saved = saved.path().to_str().unwrap();
    let mut unchecked = Command::new(&program);
    unchecked
        .args(["save", saved])
        .env("LD_LIBRARY_PATH", installed(""));
    assert!(unchecked.status().unwrap().success());
    is_right(&[&program, "compare", saved]);
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn the_stand_in_is_used_however_the_library_is_found() {
    for file in [
        &installed("libcublas.so.13"),
        "libcublas.so.12",
        "libcublas.so",
    ] {
        let run = check("--backend cpu", &[&calls(), "open", file]);
        run.prints("ok\n").ends(Verdict::Clean, 0);
    }
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn nvidias_libraries_that_need_these_can_be_loaded() {
    let script = "import ctypes, sys; [ctypes.CDLL(file) for file in sys.argv[1:]]; print('ok')";
    let python = std::env::var("GRACE_PYTHON").unwrap();
    let [solver, blas] = ["libcusolver.so.12", "libcublas.so.13"].map(installed);
    check("--backend cpu", &[&python, "-c", script, &solver, &blas]).prints("ok\n");
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn what_is_not_covered_fails_by_name() {
    for run in on_each_backend(&[&calls(), "uncovered"]) {
        run.prints("ok\n").ends(Verdict::Incomplete, 3);
        run.misses("cublasSrotm_v2")
            .misses("curandCreatePoissonDistribution");
        run.misses("cublasSgemmEx with a product of F16 and F32");
    }
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn memory_out_of_bounds_is_refused_and_reported() {
    for run in on_each_backend(&[&calls(), "bounds"]) {
        run.prints("ok\n")
            .misses("cublasSscal_v2 did not run: an operand of 20 bytes");
        run.misses("curandGenerateUniform did not run")
            .misses("cublasSgemmBatched did not run");
    }
}
