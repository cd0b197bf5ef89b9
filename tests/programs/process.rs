//! The program's streams, signals, children and ways of ending.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use grace_needs::needs;
use grace_report::Verdict;

use crate::support::*;

#[test]
fn arguments_streams_and_the_exit_code_pass_through() {
    let script =
        r#"printf '[%s]' "$@"; cat; echo own >&2; stat -c %a "${LD_LIBRARY_PATH%%:*}"; exit 7"#;
    let mut grace = Command::new(BINARY);
    grace.args([
        "run",
        "--backend",
        "cpu",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        "a b",
        "",
        "--format",
        "$é",
    ]);
    let mut child = grace
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"input\n").unwrap();
    let output = child.wait_with_output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "[a b][][--format][$é]input\n700\n"
    );
    assert!(
        errors.starts_with("own\n") && errors.contains("incomplete"),
        "{errors}"
    );
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn a_run_with_no_launch_is_incomplete() {
    check("--backend cpu", &["true"])
        .ends(Verdict::Incomplete, 3)
        .misses("no kernel launch was seen");
}

#[test]
fn a_program_that_cannot_be_started_is_bad_input() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file()
        .set_permissions(PermissionsExt::from_mode(0o600))
        .unwrap();
    for program in ["./no-such-program", file.path().to_str().unwrap()] {
        let output = Command::new(BINARY)
            .args(["run", "--backend", "cpu", "--", program])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("cannot run {program}")));
    }
}

#[needs(nvcc)]
#[test]
fn a_temporary_folder_that_the_loader_cannot_name_is_passed_over() {
    let (program, odd) = (
        steps(),
        tempfile::Builder::new().prefix("a b:c").tempdir().unwrap(),
    );
    let mut grace = Command::new(BINARY);
    let output = grace
        .args(["run", "--backend", "cpu", "--", &program, "safe"])
        .env("TMPDIR", odd.path())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(0), "{output:?}");
}

#[needs(nvcc)]
#[test]
fn every_orderly_end_accounts_for_launches_that_nobody_waited_for() {
    let program = steps();
    for backend in BACKENDS {
        let run = |steps: &[&str]| {
            check(
                &format!("--backend {backend}"),
                &[&[&*program], steps].concat(),
            )
        };
        for steps in [
            &["racy"][..],
            &["racy", "_exit"],
            &["late", "safe"],
            &["safe", "reset", "racy", "reset"],
            &["fork", "racy"],
        ] {
            let run = run(steps);
            assert_eq!(
                run.ends(Verdict::Race, 1)
                    .races("steps.cu", &["racy"])
                    .report
                    .unchecked,
                [],
                "{steps:?}"
            );
        }
        run(&["safe", "_exit"]).ends(Verdict::Clean, 0);
        run(&["safe", "fork"]).ends(Verdict::Clean, 0);
        // As with NVIDIA's driver, the child cannot use CUDA, and so gives up.
        run(&["safe", "fork", "racy"]).ends(Verdict::Clean, 0);
        run(&["safe", "fail"]).ends(Verdict::Clean, 42);
    }
}

#[needs(nvcc)]
#[test]
fn a_crash_keeps_the_findings_and_is_never_clean() {
    let program = steps();
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        for (end, code) in [("abort", 134), ("kill", 137)] {
            let run = check(&options, &[&program, "racy", "sync", end]);
            run.ends(Verdict::Race, 1)
                .races("steps.cu", &["racy"])
                .misses("signal");
            let run = check(&options, &[&program, "safe", "safe", "safe", "sync", end]);
            assert_eq!(
                run.ends(Verdict::Incomplete, code).report.kernels[0].count,
                3
            );
        }
        let hidden = ["sh", "-c", r#""$0" safe sync kill; true"#, &program];
        check(&options, &hidden)
            .ends(Verdict::Incomplete, 3)
            .misses("was killed");
    }
}

#[needs(nvcc)]
#[test]
fn a_signal_to_grace_reaches_the_program() {
    let (program, report) = (steps(), tempfile::NamedTempFile::new().unwrap());
    let mut grace = Command::new(BINARY);
    grace
        .args(["run", "--backend", "gpu-sim", "--format", "json", "-o"])
        .arg(report.path());
    let mut child = grace
        .args(["--", &program, "racy", "sync", "pause"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let mut kill = Command::new("sh");
    assert!(
        kill.args(["-c", r#"kill -TERM "$0""#, &child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let run = Run::new(&child.wait_with_output().unwrap(), report.path());
    run.ends(Verdict::Race, 1)
        .races("steps.cu", &["racy"])
        .misses("signal 15");
}

#[test]
fn ctrl_c_stops_a_report_that_is_being_written() {
    use std::os::unix::process::ExitStatusExt;
    // The program fills the pipe of standard error, which nothing reads, so the report never ends.
    let script = "timeout 0.5 cat /dev/zero >&2; echo full";
    let mut child = Command::new(BINARY)
        .args(["run", "--backend", "cpu", "--", "sh", "-c", script])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    let id = child.id().to_string();
    let status = (0..300).find_map(|_| {
        let mut kill = Command::new("sh");
        kill.args(["-c", r#"kill -INT "$0"; sleep 0.1"#, &id]);
        assert!(kill.status().unwrap().success());
        child.try_wait().unwrap()
    });
    drop(child.stderr.take());
    child.wait().unwrap();
    assert_eq!(status.and_then(|status| status.signal()), Some(2));
}

#[needs(nvcc)]
#[test]
fn children_give_one_report_unless_only_the_application_is_wanted() {
    let program = steps();
    let command = [
        "sh",
        "-c",
        r#""$0" racy & "$0" racy safe; wait; exec "$0" safe"#,
        &program,
    ];
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend}"), &command);
        run.ends(Verdict::Race, 1).races("steps.cu", &["racy"]);
        assert_eq!((run.report.findings.len(), run.report.launches()), (1, 4));
        let run = check(
            &format!("--backend {backend} --target-processes application-only"),
            &command,
        );
        assert_eq!(run.ends(Verdict::Clean, 0).report.launches(), 1);
    }
}

#[needs(nvcc)]
#[test]
fn a_journal_that_is_damaged_is_incomplete() {
    let script = r#""$0" safe; "$0" safe; set -- "${LD_LIBRARY_PATH%%:*}"/*.journal; : >"$1""#;
    check("--backend cpu", &["sh", "-c", script, &steps()])
        .ends(Verdict::Incomplete, 3)
        .misses("was lost");
}

#[needs(nvcc)]
#[test]
fn an_end_in_a_signal_handler_is_incomplete() {
    let program = steps();
    for end in ["alarm", "segv"] {
        check("--backend cpu", &[&program, "safe", "sync", end])
            .ends(Verdict::Incomplete, 3)
            .misses("signal handler");
    }
}

#[needs(nvcc)]
#[test]
fn a_launch_that_another_thread_makes_during_the_exit_is_never_counted_as_clean() {
    let program = steps();
    for backend in BACKENDS {
        for naps in 0..4 {
            let command = [
                &[&*program, "safe", "sync", "thread"][..],
                &["nap"; 3][..naps],
            ]
            .concat();
            let report = check(&format!("--backend {backend}"), &command).report;
            let is_clean = report.verdict() == Verdict::Clean;
            assert!(!is_clean || report.launches() == 1, "{}", report.to_json());
        }
    }
}

#[needs(nvcc)]
#[test]
fn a_process_that_outlives_the_program_is_incomplete_and_keeps_its_libraries() {
    let (program, folder) = (steps(), tempfile::tempdir().unwrap());
    let report = tempfile::NamedTempFile::new().unwrap();
    // `cat` lives until its input is closed.
    let script = r#""$0" safe; exec 3<&0; cat <&3 >/dev/null 2>&1 &"#;
    let mut grace = Command::new(BINARY);
    grace
        .args(["run", "--backend", "cpu", "--format", "json", "-o"])
        .arg(report.path());
    grace
        .args(["--", "sh", "-c", script, &program])
        .env("TMPDIR", folder.path());
    let mut child = grace.stdin(Stdio::piped()).spawn().unwrap();
    let _input = child.stdin.take();
    Run::new(&child.wait_with_output().unwrap(), report.path())
        .ends(Verdict::Incomplete, 3)
        .misses("outlives the program");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[needs(nvcc)]
#[test]
fn an_orphan_is_checked_unless_only_the_application_is_wanted() {
    let script = r#"( (sleep 0.05; exec "$0" racy) & ) | cat; exec "$0" safe"#;
    let command = ["sh", "-c", script, &steps()];
    check("--backend cpu", &command).ends(Verdict::Race, 1);
    check(
        "--backend cpu --target-processes application-only",
        &command,
    )
    .ends(Verdict::Clean, 0);
}

#[needs(nvcc)]
#[test]
fn a_child_that_grace_was_started_with_is_not_the_programs() {
    let script = r#"exec 3<&0; cat <&3 >/dev/null & exec "$0" run --backend cpu -- "$1" safe"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, BINARY, &steps()]);
    let mut child = shell
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let _input = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}
