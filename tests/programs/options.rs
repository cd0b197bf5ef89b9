//! compute-sanitizer's options, and `--capture`.

use std::process::Command;

use grace_needs::needs;
use grace_report::Verdict;

use crate::support::*;

#[needs(nvcc)]
#[test]
fn filters_choose_kernels_and_launches() {
    let program = steps();
    for backend in BACKENDS {
        for (filter, verdict, launches) in [
            ("--tool racecheck --kernel-name kns=safe", Verdict::Clean, 3),
            ("--kernel-name kne=racy,kne=_Z4safePi", Verdict::Clean, 3),
            ("--kernel-name regex=r.c{1,2}y", Verdict::Race, 1),
            (
                "--kernel-name kns=a --kernel-name-exclude kns=racy",
                Verdict::Clean,
                3,
            ),
            ("--launch-count 2", Verdict::Clean, 2),
            ("-s 2 -c 1", Verdict::Race, 1),
            ("--launch-skip 3", Verdict::Clean, 1),
            ("--kernel-name kns=safe --launch-skip 2", Verdict::Clean, 1),
            ("--launch-skip 4", Verdict::Incomplete, 0),
        ] {
            let run = check(
                &format!("--backend {backend} {filter}"),
                &[&program, "safe", "safe", "racy", "safe"],
            );
            assert_eq!(
                (run.report.verdict(), run.report.launches()),
                (verdict, launches),
                "{filter}"
            );
        }
    }
}

#[needs(nvcc)]
#[test]
fn the_error_exit_code_is_for_errors_alone() {
    let program = steps();
    check(
        "--backend cpu --error-exitcode 86",
        &[&program, "racy", "fail"],
    )
    .ends(Verdict::Race, 86);
    check("--backend cpu --error-exitcode 86", &[&program, "safe"]).ends(Verdict::Clean, 0);
    check(
        "--backend cpu --error-exitcode 0",
        &[&program, "racy", "fail"],
    )
    .ends(Verdict::Race, 42);
    check("--backend cpu --allow read-write", &[&program, "racy"]).ends(Verdict::Benign, 0);
}

#[needs(nvcc)]
#[test]
fn the_log_file_is_named_by_its_pattern_and_cut_at_the_limit() {
    let (program, folder) = (steps(), tempfile::tempdir().unwrap());
    let mut grace = Command::new(BINARY);
    grace.args([
        "run",
        "--backend=cpu",
        "--print-limit=1",
        "--log-file=%q{WORD}-%p-100%%.log",
    ]);
    let mut child = grace
        .args(["--", &program, "racy", "null"])
        .env("WORD", "race")
        .current_dir(&folder)
        .spawn()
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let log = std::fs::read_to_string(folder.path().join(format!("race-{}-100%.log", child.id())))
        .unwrap();
    assert!(
        log.contains("// race: racy") && !log.contains("// race: optional"),
        "{log}"
    );

    for bad in [
        "--log-file=%x",
        "--kernel-name=racy",
        "--tool=nocheck",
        "--tool=memcheck --backend=gpu-sim",
        "--error-exitcode=256",
    ] {
        let output = Command::new(BINARY)
            .arg("run")
            .args(bad.split(' '))
            .args(["--", &program])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2), "{bad}");
    }
}

#[needs(nvcc)]
#[test]
fn every_format_shows_a_programs_race() {
    let program = steps();
    for format in ["text", "sarif", "junit", "html"] {
        let mut grace = Command::new(BINARY);
        grace.args([
            "run",
            "--backend=gpu-sim",
            "--format",
            format,
            "--",
            &program,
            "racy",
        ]);
        let output = grace.output().unwrap();
        let report = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
        assert!(report.contains("steps.cu"), "{report}");
    }
}

#[needs(nvcc)]
#[test]
fn a_captured_launch_replays_with_its_variables_and_arguments() {
    let program = steps();
    for backend in BACKENDS {
        let folder = tempfile::tempdir().unwrap();
        let options = format!("--backend {backend} --capture {}", folder.path().display());
        check(&options, &[&program, "safe", "safe", "racy"]).ends(Verdict::Race, 1);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);

        let replay = |name: &str| {
            let (saved, report) = (folder.path().join(name), folder.path().join("report.json"));
            let mut grace = Command::new(BINARY);
            grace
                .args(["run", "--backend", "cpu", "--format", "json", "-o"])
                .arg(&report);
            grace
                .arg(saved.join("launch.toml"))
                .arg("--dump-args")
                .arg(saved.join("after"));
            Run::new(&grace.output().unwrap(), &report)
        };
        replay("001-_Z4safePi").ends(Verdict::Clean, 0);
        let after = std::fs::read(folder.path().join("001-_Z4safePi/after/0.bin")).unwrap();
        assert_eq!(after[..8], [63, 0, 0, 0, 0, 0, 0, 0]);
        replay("002-_Z4racy4Viewd")
            .ends(Verdict::Race, 1)
            .races("steps.cu", &["racy"]);
    }
}
