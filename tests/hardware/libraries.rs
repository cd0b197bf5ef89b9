//! Kernels with no PTX, through the hooks.
//!
//! They have machine code for sm_90a, and PTX only for compute_90. The hooks rightly refuse that
//! PTX, while the stand-in runs it in the machine code's place.

use std::fs;

use grace_needs::needs;
use grace_report::Report;

use crate::{GRACE, Machine, assert_contains, expect, tests_folder};

const BUILD: &str = r#"
    nvcc -fatbin -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90,code=compute_90 \
        "$0/shipped.cu" -o shipped.fatbin
    nvcc -cudart none -shared -Xcompiler=-fPIC -DLIBRARY "$0/shipper.cpp" -o libkernels.so -lcuda
    nvcc -cudart none "$0/shipper.cpp" -o app -L. -lkernels -lcuda
    mkdir -p own nvidia site/theirs site/mine site/theirs-1.dist-info site/mine-1.dist-info
    for name in theirs mine; do
        cp libkernels.so site/$name
        echo "$name/libkernels.so,," > site/$name-1.dist-info/RECORD
    done
    echo '{"url": "file:///home/me/mine", "dir_info": {}}' > site/mine-1.dist-info/direct_url.json
    cp libkernels.so nvidia/libcublas.so.13
    mv libkernels.so own"#;

#[needs(nvcc)]
#[test]
fn only_the_users_own_kernels_with_shared_memory_need_ptx() {
    let machine = Machine::new();
    let mut shell = machine.command("sh");
    expect(
        shell
            .args(["-ec", BUILD])
            .arg(tests_folder().join("hardware/sources")),
        0,
    );

    let check = |library: &str, steps: &str, code| {
        // The preloaded library is searched first, so its function is the one that runs.
        let script = format!(
            "LD_LIBRARY_PATH=$LD_LIBRARY_PATH:own LD_PRELOAD=$LD_PRELOAD:./{library} exec ./app {steps}"
        );
        let mut grace = machine.command(GRACE);
        grace.args([
            "run",
            "--backend=gpu",
            "--format=json",
            "-o",
            "report.json",
            "--",
        ]);
        let printed = expect(grace.args(["sh", "-c", &script]), code);
        let report = fs::read_to_string(machine.path("report.json")).unwrap();
        (printed, Report::from_json(&report).unwrap())
    };
    let (theirs, nvidias) = ("site/theirs/libkernels.so", "nvidia/libcublas.so.13");
    for (library, steps) in [
        (theirs, "tiled plain tiled"),
        (theirs, "graph tiled dynamic plain plain"),
        (nvidias, "unpacked tiled plain plain"),
    ] {
        let (printed, report) = check(library, steps, 0);
        assert_contains(
            &printed,
            "3 launches of 2 kernels, no PTX to check in 2 kernels of installed",
        );
        assert_eq!(
            report.without_ptx[0].library.as_deref(),
            library.rsplit('/').next()
        );
    }
    let (printed, _) = check("own/libkernels.so", "plain graph plain", 0);
    assert_contains(
        &printed,
        "no PTX to check in 1 kernel with no shared memory",
    );

    for (library, steps, kernel) in [
        ("own/libkernels.so", "plain tiled", "tiled"),
        ("own/libkernels.so", "plain dynamic plain", "plain"),
        ("site/mine/libkernels.so", "graph tiled", "tiled"),
        // As when Triton or CuPy loads the user's kernel.
        (theirs, "unpacked tiled", "tiled"),
    ] {
        let (_, report) = check(library, steps, 3);
        assert!(
            matches!(&report.unchecked[..], [gap] if gap.kernel == kernel && gap.reason.contains("no PTX")),
            "{report:?}"
        );
    }
}
