//! Programs compute their right results, and their racy twins are caught.

use std::process::Command;

use grace_needs::needs;
use grace_report::{Kind, Verdict};

use crate::support::*;

#[needs(nvcc)]
#[test]
fn a_program_of_the_runtime_is_right_and_its_twin_is_caught() {
    let program = build("features.cu", SHARED);
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        let run = check(&options, &[&program]);
        assert!(
            run.report.verdict() <= Verdict::Benign,
            "{}",
            run.report.to_json()
        );
        run.prints("streams: ok\ncall 11\ncall 12\nvariables: ok\ncub: ok\ncooperative: ok\ncluster: ok\ngraphs: ok\n");
        let launches = |name| {
            run.report
                .kernels
                .iter()
                .find(|k| k.kernel.contains(name))
                .unwrap()
                .count
        };
        assert_eq!((launches("invert"), launches("node")), (6, 14));

        let kernels = [
            "invert",
            "weigh",
            "scan_twice",
            "exchange",
            "neighbours",
            "node",
        ];
        let racy = check(&options, &[&program, "racy"]);
        racy.ends(Verdict::Race, 1).races("features.cu", &kernels);
        assert_eq!(racy.report.unchecked, []);
    }
}

#[needs(nvcc)]
#[test]
fn ptxas_accepts_every_instrumented_kernel() {
    let (program, folder) = (build("features.cu", SHARED), tempfile::tempdir().unwrap());
    let keep = format!("GRACE_TWINS={}", folder.path().display());
    check("--backend gpu-sim", &["env", &keep, &program, "racy"]).ends(Verdict::Race, 1);
    let files: Vec<_> = folder
        .path()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path())
        .collect();
    assert!(files.len() >= 6, "{files:?}");
    for file in files {
        let mut ptxas = Command::new("ptxas");
        ptxas
            .args(["-arch=sm_90", "-O0", "-o"])
            .arg(file.with_extension("cubin"));
        let output = ptxas.arg(file).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[needs(nvcc)]
#[test]
fn a_tensor_map_that_the_program_encodes_is_followed() {
    let program = build("tensor.cu", SHARED);
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        check(&options, &[&program])
            .ends(Verdict::Clean, 0)
            .prints("tensor: ok\n");
        check(&options, &[&program, "racy"])
            .ends(Verdict::Race, 1)
            .races("tensor.cu", &["load"]);
    }
}

fn driver() -> String {
    build("driver.cpp", "-cudart none -lcuda")
}

#[needs(nvcc)]
#[test]
fn ptx_is_recovered_from_each_kind_of_image() {
    let program = driver();
    for (flags, route) in [
        ("-ptx", "link"),
        ("-fatbin", "lookup"),
        ("-fatbin --compress-mode=speed", "packed"),
        ("-cubin -arch=sm_90", "plain"),
    ] {
        let image = build("invert.cu", &format!("-lineinfo {flags}"));
        for backend in BACKENDS {
            let options = format!("--backend {backend}");
            check(&options, &[&program, &image, route])
                .ends(Verdict::Clean, 0)
                .prints("driver: ok\n");
            let racy = check(&options, &[&program, &image, route, "racy"]);
            racy.ends(Verdict::Race, 1)
                .races("invert.cu", &["invert_racy"]);
        }
    }
}

#[needs(nvcc)]
#[test]
fn a_program_of_cust_is_right_and_its_twin_is_caught() {
    let build = folder().join("script");
    for backend in BACKENDS {
        let mut script = Command::new(source("../run"));
        script
            .args(["--binary", BINARY, "--backend", backend, "--build"])
            .arg(&build);
        let output = script
            .arg("cust")
            .env("CARGO_NET_OFFLINE", "true")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.success() && text.contains("invert is clean"),
            "{text}"
        );
        let [program, image] =
            ["cust-program", "invert.ptx"].map(|name| build.join(name).display().to_string());
        check(
            &format!("--backend {backend}"),
            &[&program, &image, "invert_racy"],
        )
        .races("invert.cu", &["invert_racy"]);
    }
}

#[needs(nvcc)]
#[test]
fn an_image_with_no_ptx_or_a_damaged_one_is_incomplete() {
    let program = driver();
    let machine_code = build("invert.cu", "-cubin -arch=sm_90");
    let fatbin = build("invert.cu", "-lineinfo -fatbin");
    let mut bytes = std::fs::read(&fatbin).unwrap();
    bytes[20..].fill(0xa5);
    let garbled = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&garbled, bytes).unwrap();
    for backend in BACKENDS {
        let run = |arguments: &[&str]| {
            check(
                &format!("--backend {backend}"),
                &[&[&*program], arguments].concat(),
            )
        };
        // The program is told that the kernel cannot run, and gives up with its own code.
        run(&[&machine_code])
            .ends(Verdict::Incomplete, 9)
            .misses("rebuild it with -lineinfo");
        run(&[garbled.path().to_str().unwrap()])
            .ends(Verdict::Incomplete, 9)
            .misses("damaged");
        run(&[&fatbin, "oversize"])
            .ends(Verdict::Incomplete, 9)
            .misses("damaged");
    }
}

#[needs(nvcc)]
#[test]
fn a_kernel_with_function_pointers_runs_unchecked_under_the_hooks() {
    let program = steps();
    check("--backend cpu", &[&program, "pointers"])
        .ends(Verdict::Clean, 0)
        .prints("pointers: ok\n");
    let run = check("--backend gpu-sim", &[&program, "pointers", "safe"]);
    run.ends(Verdict::Incomplete, 3)
        .prints("pointers: ok\n")
        .misses("function pointers");
}

#[needs(nvcc)]
#[test]
fn what_was_proved_for_a_pointer_is_not_used_for_a_null_one() {
    let program = steps();
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        check(&options, &[&program, "given"]).ends(Verdict::Clean, 0);
        check(&options, &[&program, "given", "null"]).races("steps.cu", &["optional"]);
    }
}

#[needs(nvcc)]
#[test]
fn faults_are_findings_and_reach_the_program() {
    let program = steps();
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        let run = check(&options, &[&program, "asserts", "sync"]);
        run.ends(Verdict::Fault, 1)
            .prints("sync: cudaErrorAssert\n");
        assert!(
            run.stderr
                .contains("thread [6, 0, 0]: assertion `data[threadIdx.x] != 7` failed"),
            "{}",
            run.stderr
        );
        check(&options, &[&program, "asserts"]).ends(Verdict::Fault, 1);

        let run = check(&options, &[&program, "stray"]);
        assert_eq!(
            run.ends(Verdict::Fault, 1).report.findings[0].kind,
            Kind::OutOfBounds
        );
    }
}

#[needs(nvcc)]
#[test]
fn a_kernel_that_cannot_end_is_a_hang_on_the_emulator() {
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        let run = check(&options, &[&steps(), "hangs", "sync"]);
        run.ends(Verdict::Hang, 1)
            .prints("sync: cudaErrorLaunchTimeout\n");
        assert!(
            run.report
                .findings
                .iter()
                .all(|hang| !hang.warps.is_empty())
        );
    }
}

#[needs(nvcc)]
#[test]
fn a_ring_that_wraps_over_many_launches_loses_nothing() {
    let run = check(
        "--backend gpu-sim --copy-back every-epoch",
        &[&build("launches.cu", SHARED), "750"],
    );
    assert!(run.ends(Verdict::Clean, 0).report.stats.bytes_copied_back > 0);
}

#[needs(nvcc)]
#[test]
fn findings_outlast_the_log_buffers_that_held_them() {
    let run = check("--backend gpu-sim --no-static", &[&steps(), "shapes"]);
    run.ends(Verdict::Race, 1).races("steps.cu", &["optional"]);
    assert_eq!(
        (run.report.launches(), &run.report.unchecked[..]),
        (140, &[][..])
    );
}

#[needs(nvcc)]
#[test]
fn a_recursive_instrumented_kernel_gets_a_deeper_stack() {
    let program = steps();
    let run = check(
        "--backend gpu-sim",
        &[&program, "safe", "stack", "recursive", "recursive", "stack"],
    );
    run.ends(Verdict::Clean, 0)
        .prints("stack: 1024\nstack: 8192\n");
}

#[needs(nvcc)]
#[test]
fn a_call_that_is_not_covered_fails_by_name() {
    let run = check("--backend cpu", &[&steps(), "safe", "ipc"]);
    run.ends(Verdict::Incomplete, 3)
        .prints("ipc: cudaErrorNotSupported\n")
        .misses("cudaIpcOpenMemHandle");
}

#[needs(nvcc)]
#[test]
fn a_source_file_with_a_main_is_built_and_checked() {
    let mut grace = Command::new(BINARY);
    let output = grace
        .args([
            "run",
            "--backend",
            "cpu",
            &source("app.cu"),
            "--",
            "my word",
        ])
        .output()
        .unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{report}");
    assert_eq!(output.stdout, b"my word: 0\n");
    assert!(
        report.contains("data[threadIdx.x] = tile[63 - threadIdx.x];"),
        "{report}"
    );
}

#[needs(nvcc)]
#[test]
fn repeated_launches_take_constant_memory() {
    let program = build("launches.cu", SHARED);
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend}"), &[&program, "1000"]);
        assert_eq!(run.ends(Verdict::Clean, 0).report.launches(), 1500);
        // The arguments differ in each launch, and an instrumented kernel for each would take megabytes.
        let numbers: Vec<i64> = run.stdout.split(' ').flat_map(str::parse).collect();
        assert!(numbers[1] - numbers[0] < 4096, "{}", run.stdout);
    }
}

#[needs(nvcc)]
#[test]
fn a_variable_that_is_named_like_a_compilers_is_shared_with_the_instrumented_kernel() {
    check("--backend gpu-sim", &[&steps(), "shifted"])
        .ends(Verdict::Race, 1)
        .races("steps.cu", &["shifted"]);
}

#[needs(nvcc)]
#[test]
fn changes_to_one_node_of_a_graph_leave_the_others_in_the_report() {
    let run = check("--backend gpu-sim", &[&steps(), "update"]);
    run.ends(Verdict::Incomplete, 3).misses("function pointers");
    assert_eq!((run.report.kernels.len(), run.report.launches()), (2, 2));
}

#[needs(nvcc)]
#[test]
fn destroying_a_graph_neither_waits_for_its_launch_nor_loses_it() {
    let run = check("--backend gpu-sim --no-static", &[&steps(), "destroy"]);
    run.ends(Verdict::Race, 1).races("steps.cu", &["optional"]);
    assert_eq!(run.report.unchecked, []);
}

#[needs(nvcc)]
#[test]
fn a_launch_that_is_refused_is_unchecked() {
    let program = steps();
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        check(&options, &[&program, "safe", "cooperative"])
            .ends(Verdict::Incomplete, 3)
            .misses("cooperative launch did not run");
        // No card would run these two.
        let run = check(&options, &[&program, "safe", "wide", "greedy"]);
        let unchecked = &run.ends(Verdict::Incomplete, 3).report.unchecked;
        let refusals = unchecked
            .iter()
            .filter(|gap| gap.kernel.contains("shifted") && gap.reason.contains("refused"));
        assert_eq!(refusals.count(), 2, "{unchecked:?}");
    }
}
