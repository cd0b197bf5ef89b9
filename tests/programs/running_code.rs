//! What is checked is the code that would run, and what does not run is not called clean.

use std::process::Command;

use grace_needs::needs;
use grace_report::Verdict::{Clean, Incomplete, Race};

use crate::support::*;

#[needs(nvcc)]
#[test]
fn a_source_is_built_for_the_card_unless_the_user_names_another() {
    for launch in ["", "--grid 1 --block 64 --arg i32[64]"] {
        for (option, variable, verdict, arch) in [
            ("", "", Race, "sm_90"),
            ("--arch sm_75", "", Clean, "sm_75"),
            ("", "-arch=compute_75", Clean, "sm_75"),
        ] {
            let mut grace = Command::new(BINARY);
            grace.env("NVCC_APPEND_FLAGS", variable);
            let options = format!("--backend cpu --no-fix {launch} {option}");
            let run = run(grace, &options, &[&source("by_arch.cu")]);
            run.ends(verdict, verdict.exit_code().into());
            assert_eq!(run.report.arch.as_deref(), Some(arch));
        }
    }
}

#[needs(nvcc)]
#[test]
fn only_the_ptx_of_the_cards_machine_code_is_a_complete_check() {
    let old = "-cudart shared -gencode arch=compute_75,code=compute_75";
    for (more, verdict, arch) in [
        ("arch=compute_90,code=sm_90", Incomplete, "sm_75"),
        ("arch=compute_90,code=sm_90 -lineinfo", Race, "sm_90"),
        ("arch=compute_75,code=sm_90", Clean, "sm_75"),
        // This card cannot run that machine code, and compiles the PTX.
        ("arch=compute_80,code=sm_80", Clean, "sm_75"),
    ] {
        let program = build("by_arch.cu", &format!("{old} -gencode {more}"));
        for backend in BACKENDS {
            let run = check(&format!("--backend {backend} --arch sm_90"), &[&program]);
            run.ends(verdict, verdict.exit_code().into())
                .prints("ran\n");
            assert_eq!(run.report.arch.as_deref(), Some(arch), "{more}");
        }
    }
}

#[needs(nvcc)]
#[test]
fn a_launch_that_does_not_run_makes_the_check_incomplete() {
    let program = build("refusals.cu", SHARED);
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        check(&options, &[&program, "none"]).ends(Clean, 0);
        for way in [
            "empty", "stream", "function", "captured", "node", "graph", "forked",
        ] {
            let run = check(&options, &[&program, way]);
            assert_eq!(
                run.report.unchecked.len(),
                1,
                "{way} on {backend}: {:?}",
                run.report
            );
            run.ends(Incomplete, 3).misses("was refused");
        }
        let options = format!("{options} --kernel-name-exclude kns=refused");
        check(&options, &[&program, "empty"]).ends(Clean, 0);
    }
}
