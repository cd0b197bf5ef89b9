//! Other schedules of a program's kernels are tried, and the program cannot tell.

use grace_needs::needs;
use grace_report::{Kind, Verdict};

use crate::support::*;

const SOURCE: &str = "schedules.cu";

#[needs(nvcc)]
#[test]
fn a_race_in_another_schedule_is_found_and_replayed_and_the_results_stay() {
    let program = build(SOURCE, SHARED);
    let output = "2 2 2 2 1\n4 4 4 4 1\ncudaSuccess 4 4\n";
    for backend in BACKENDS {
        let run =
            |flags: &str, case| check(&format!("--backend {backend} {flags}"), &[&program, case]);
        run("", "deposit").ends(Verdict::Clean, 0).prints(output);
        let found = run("", "careless");
        found.races(SOURCE, &["deposit"]).prints(output);
        // On gpu-sim the real run may have found it.
        let replay = found.report.findings[0].replay.as_deref();
        assert!(replay.is_some() || backend != "cpu");
        run(replay.unwrap_or(""), "careless").races(SOURCE, &["deposit"]);
    }
}

#[needs(nvcc)]
#[test]
fn a_kernel_can_wait_for_the_host_or_for_its_grid_in_memory_that_the_host_sees() {
    let program = build(SOURCE, SHARED);
    for backend in BACKENDS {
        let run = |case| {
            check(
                &format!("--backend {backend} --timeout 60"),
                &[&program, case],
            )
        };
        run("converse")
            .ends(Verdict::Clean, 0)
            .prints("cudaSuccess 0 1\n");
        run("meet")
            .ends(Verdict::Clean, 0)
            .prints("cudaSuccess 48 0\n");
    }
}

#[needs(nvcc)]
#[test]
fn an_instrumented_kernel_that_hangs_is_dumped_as_on_cpu() {
    let program = build(SOURCE, SHARED);
    let [cpu, simulated] = BACKENDS.map(|backend| {
        let run = check(
            &format!("--backend {backend} --timeout 60"),
            &[&program, "spin"],
        );
        run.ends(Verdict::Hang, 1)
            .prints("cudaErrorLaunchTimeout 0 0\n");
        // Each run has a process of its own.
        let mut findings = run.report.findings;
        (findings.iter_mut()).for_each(|finding| finding.origin.as_mut().unwrap().pid = 0);
        findings
    });
    assert!(matches!(&cpu[..], [hang] if hang.kind == Kind::Hang && !hang.warps.is_empty()));
    assert_eq!(simulated, cpu);
}

#[needs(nvcc)]
#[test]
fn a_trap_in_every_schedule_is_one_finding_with_a_place_and_no_replay() {
    let program = build(SOURCE, SHARED);
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend}"), &[&program, "trap"]);
        run.ends(Verdict::Fault, 1);
        let findings = run.report.findings.iter();
        let found = findings.map(|it| (it.kind, it.accesses.len(), it.replay.as_deref()));
        assert_eq!(Vec::from_iter(found), [(Kind::Trap, 1, None)], "{backend}");
    }
}
