//! A host thread that grace-rs holds up does not hold up another's launch.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use grace_needs::needs;
use grace_report::Verdict;

use crate::support::*;

fn program() -> String {
    build("threads.cu", &format!("{SHARED} -lcuda"))
}

#[needs(nvcc)]
#[test]
fn a_launch_goes_through_while_another_kernel_is_compiled() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"#!/bin/sh
        here=${0%/*}
        if grep -q _grace_workspace in.ptx && mkdir "$here/once" 2>/dev/null; then
            timeout 120 sh -c ': >"$0/entered"; : <"$0/released"' "$here"
        fi
        PATH=${PATH#*:} exec ptxas "$@""#;
    let ptxas = folder.path().join("ptxas");
    fs::write(&ptxas, script).unwrap();
    fs::set_permissions(ptxas, fs::Permissions::from_mode(0o755)).unwrap();
    let mut pipes = Command::new("mkfifo");
    pipes.args(["entered", "released"]).current_dir(&folder);
    assert!(pipes.status().unwrap().success());

    let gates = folder.path().to_str().unwrap();
    let mut grace = Command::new(BINARY);
    grace.env("GRACE_CARD", "h100");
    grace.env("PATH", format!("{gates}:{}", env::var("PATH").unwrap()));
    let run = run(grace, "--backend gpu-sim", &["--", &program(), gates]);
    run.ends(Verdict::Clean, 0).prints("threads: ok\n");
    assert_eq!(run.report.launches(), 2);
    assert_eq!(run.report.stats.sites_instrumented, 4);
}

#[needs(nvcc)]
#[test]
fn a_launch_goes_through_while_another_kernel_is_waited_for() {
    let run = check("--backend gpu-sim", &[&program()]);
    run.ends(Verdict::Clean, 0).prints("threads: ok\n");
    assert_eq!(run.report.launches(), 4);
    assert_eq!(run.report.stats.sites_instrumented, 8);
}
