//! Arrays, textures, surfaces and three-dimensional copies.

use grace_needs::needs;

use crate::support::{build, check};

crate::labelled::cases!("as_built", "cu", nvcc:
    memcpy_3d, texture_array, texture_copies, texture_linear, texture_sampling, texture_surfaces,
);

#[needs(nvcc)]
#[test]
fn a_mistake_is_a_fault_and_what_is_not_covered_is_named() {
    let flags = "-w -arch=compute_90 -lineinfo -cudart=shared";
    let program = build("../../as_built/cases/texture_mistakes.cu", flags);
    for (mistake, verdict, words) in [
        ("destroyed", "fault", "is not a texture object"),
        ("freed", "fault", "is not a texture object"),
        ("surface", "fault", "is not a texture object"),
        ("overrun", "fault", "out-of-bounds read of 4 bytes"),
        (
            "outside",
            "fault",
            "out-of-bounds write of 4 bytes at (16, 1) of a surface of (16, 2)",
        ),
        (
            "misaligned",
            "fault",
            "misaligned write of 4 bytes at (3, 1)",
        ),
        ("depth", "incomplete", "a comparison of depths"),
        ("compressed", "incomplete", "block-compressed"),
    ] {
        for backend in ["cpu", "gpu-sim"] {
            let run = check(&format!("--backend {backend}"), &[&program, mistake]);
            let report = run.report.to_json();
            let context = format!("{mistake} on {backend}: {}\n{report}", run.stdout);
            assert_eq!(run.report.verdict().name(), verdict, "{context}");
            assert!(run.stdout.starts_with("cudaError"), "{context}");
            // On `gpu-sim`, as on a GPU, the hooks learn only the driver's code for a fault.
            let is_explained = backend == "cpu" || mistake == "compressed";
            assert!(report.contains(words) || !is_explained, "{context}");
        }
    }
}
