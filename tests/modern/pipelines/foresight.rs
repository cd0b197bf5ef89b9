//! Pipelines that are proved for what a program's memory holds before the launch.

use grace_report::Verdict;

use crate::support::{self, BACKENDS, Run};

fn run(backend: &str, case: &str) -> Run {
    let program = super::hopper_program("grouped.cu");
    let command = Vec::from_iter([program.as_str()].into_iter().chain(case.split(' ')));
    support::check(&format!("--backend {backend} --check shared"), &command)
}

#[test]
fn sizes_and_pointers_in_memory_are_foreseen() {
    let backend = "gpu-sim";
    for case in [
        "same-sizes",
        "other-sizes",
        "set-by-a-kernel 100",
        "own-stream 100",
    ] {
        let safe = run(backend, case);
        let report = &safe.ends(Verdict::Clean, 0).report;
        let traced = (report.stats.sites_instrumented, &report.traced[..]);
        assert_eq!(traced, (0, &[][..]), "{backend} {case}");
    }
}

#[test]
fn a_word_in_memory_decides_whether_there_is_a_note() {
    for (case, verdict) in [("marks 1", Verdict::Clean), ("marks 3", Verdict::Benign)] {
        run("cpu", case).ends(verdict, 0);
        let proved = run("gpu-sim", case);
        assert_eq!(proved.ends(verdict, 0).report.traced, [], "{case}");
    }
}

#[test]
fn a_proof_is_not_reused_once_a_word_has_changed() {
    for backend in BACKENDS {
        for case in [
            "long-group",
            "set-by-a-kernel 101",
            "own-stream 101",
            "factor",
            "other-factor",
            "shared-factor",
        ] {
            run(backend, case).ends(Verdict::Race, 1);
        }
    }
}

#[test]
fn cpu_follows_a_kernel_that_changes_its_table() {
    run("cpu", "other-pointer 9").ends(Verdict::Clean, 0);
}

#[test]
fn a_table_that_the_kernel_writes_or_that_keeps_changing_is_not_foreseen() {
    for backend in BACKENDS {
        for case in ["own-pointer", "many-sizes"] {
            let traced = run(backend, case);
            assert_eq!(traced.ends(Verdict::Clean, 0).report.traced.len(), 1);
        }
    }
}

#[test]
fn a_run_checks_each_word_that_was_foreseen() {
    let backend = "gpu-sim";
    // The first size, one in a vector, the last size, a pointer, and the factor.
    for word in [0, 3, 9, 18, 24] {
        let changed = run(backend, &format!("other-pointer {word}"));
        let unchecked = &changed.ends(Verdict::Incomplete, 3).report.unchecked;
        let reason = &unchecked[0].reason;
        assert!(
            reason.contains("held before the launch"),
            "{word}: {reason}"
        );
    }
    // Another group's pointer, and its factor.
    for word in [16, 23] {
        run(backend, &format!("other-pointer {word}")).ends(Verdict::Clean, 0);
    }
}
