//! `tests/hardware/run`, on a few cases of the corpus.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::{GRACE, Machine, STAND_IN_NAME, assert_contains, expect, tests_folder};

/// Copies cases into the machine's own corpus.
fn copy_cases(machine: &Machine, names: &[&str]) {
    for name in names {
        let folder = machine.path("corpus").join(name);
        fs::create_dir_all(&folder).unwrap();
        for file in fs::read_dir(tests_folder().join("corpus").join(name)).unwrap() {
            let file = file.unwrap();
            fs::write(
                folder.join(file.file_name()),
                fs::read(file.path()).unwrap(),
            )
            .unwrap();
        }
    }
}

fn edit(machine: &Machine, file: &str, from: &str, to: &str) {
    let text = machine.read(file);
    assert_contains(&text, from);
    fs::write(machine.path(file), text.replace(from, to)).unwrap();
}

/// The script, with a program that is `grace-rs` but for `cases`, the arms of a shell `case` on
/// its arguments. The examples and the tour are left out, since their inputs are sized for a GPU,
/// and so are whole programs. The corpus's clean case stands for every benchmark.
pub fn script(machine: &Machine, cases: &str, options: &[&str]) -> Command {
    let program = machine.path("program");
    let text = format!(
        r#"#!/usr/bin/env bash
        case "$*" in
        {cases}
        "evidence list"*) "$GRACE" "$@" | grep / ;;
        "run example"*) ;;
        *) exec "$GRACE" "$@" ;;
        esac"#
    );
    fs::write(&program, text).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = machine.command(tests_folder().join("hardware/run"));
    command
        .env("GRACE", GRACE)
        .args([
            "--binary", "program", "--corpus", "corpus", "--output", "out",
        ])
        .args(["--programs", "", "--build", "build"])
        .args(["--modern", "corpus/reduce_warp_tail_fixed"])
        .args(options)
        .args([
            "--",
            "--runs",
            "1",
            "corpus/reduce_warp_tail_fixed/launch.toml",
        ]);
    command
}

#[test]
fn it_passes_when_all_agree_and_launches_no_hang_or_fault() {
    let machine = Machine::new();
    copy_cases(
        &machine,
        &["reduce_warp_tail_fixed", "reduce_warp_tail_racy"],
    );
    copy_cases(&machine, &["hang_barrier_count", "fault_static_overrun"]);
    let mislabelled = "corpus/hang_barrier_count/expect.json";
    edit(
        &machine,
        mislabelled,
        r#""tier": "hang""#,
        r#""tier": "core""#,
    );

    let parts = ["check", "tour", "bench", "modern", "racecheck"];
    let text = expect(&mut script(&machine, "", &parts), 0);
    assert!(text.ends_with(&machine.read("out/summary.txt")), "{text}");
    for part in [
        STAND_IN_NAME,
        "check: 2 of 2 ok",
        "modern: 1 of 1 ok",
        "racecheck: 2 of 2 ok",
        "PASSED",
    ] {
        assert_contains(&text, part);
    }
    assert_contains(&machine.read("out/log.txt"), "every-epoch: race");
    assert_contains(
        &machine.read("out/steps.tsv"),
        "racecheck 1 errors, 0 warnings",
    );
    assert_contains(&machine.read("out/bench.json"), "\"errors\": 0");
    let modern: Value = serde_json::from_str(&machine.read("out/modern.json")).unwrap();
    let base = &modern[0]["rows"][0]["base"]["measured"];
    assert_eq!(base["default"]["verdict"], "clean");
    assert_eq!(fs::read_dir(machine.path("out")).unwrap().count(), 8);

    let log = machine.read("driver.log");
    let mut launches = log.lines().filter(|line| line.starts_with("launch"));
    let first = launches.next().unwrap();
    assert!(launches.all(|launch| launch == first), "{log}");
    for step in ["check", "racecheck"] {
        let mut command = machine.command(GRACE);
        command.args(["evidence", step, "corpus/fault_static_overrun"]);
        assert_contains(&expect(&mut command, 2), "must not be launched");
    }
    assert_contains(&expect(&mut script(&machine, "", &[]), 2), "not empty");
}

#[test]
fn it_reports_every_kind_of_disagreement_and_goes_on() {
    let machine = Machine::new();
    copy_cases(
        &machine,
        &["reduce_warp_tail_fixed", "reduce_warp_tail_racy"],
    );
    let label = "corpus/reduce_warp_tail_racy/expect.json";
    edit(&machine, label, "[15, 16]", "[15, 17]");
    let output = machine.path("corpus/reduce_warp_tail_fixed/cpu1.bin");
    let mut bytes = fs::read(&output).unwrap();
    bytes[0] ^= 1;
    fs::write(output, bytes).unwrap();

    let options = [
        ["--modern", "corpus/reduce_warp_tail_racy"],
        ["check", "modern"],
        ["bench", "tour"],
    ];
    let mut command = script(&machine, "doctor) exit 7 ;;", options.as_flattened());
    let text = expect(&mut command, 1);
    for part in [
        "setup doctor: failed with status 7",
        "fixed: disagrees: uninstrumented: argument 1 against cpu1.bin",
        "racy: disagrees: default: the read-write race of lines [15, 17] was not found",
        "modern launch: failed with status 1",
        "bench: 1 of 1 ok",
        "FAILED: 4 of the steps",
    ] {
        assert_contains(&text, part);
    }
    let log = machine.read("out/log.txt");
    assert_contains(&log, "the verdict is race, not clean");
}

#[test]
fn racecheck_fails_only_by_changing_a_recorded_answer() {
    let machine = Machine::new();
    copy_cases(
        &machine,
        &["reduce_warp_tail_fixed", "reduce_warp_tail_racy"],
    );
    fs::write(machine.path("answers"), "other\twarnings\n").unwrap();
    let run = |output, setting: [&str; 2], code| {
        let options = ["--answers", "answers", "--output", output, "racecheck"];
        let mut command = script(&machine, "", &options);
        expect(command.env(setting[0], setting[1]), code)
    };
    let record = |arguments: &[&str], code| {
        let mut command = machine.command(tests_folder().join("hardware/record"));
        expect(command.args(arguments), code)
    };

    // The mock gets both cases the wrong way round.
    let text = run("first", ["MOCK_RACY", "_fixed"], 0);
    assert_contains(&text, "racy: 0 errors, 0 warnings, where the label is race");
    assert_contains(&text, "with 2 noted and 0 skipped");
    assert_contains(&record(&["first"], 2), "not from a card");
    record(&["first", "answers"], 0);
    assert_contains(&run("same", ["MOCK_RACY", "_fixed"], 0), "with 2 noted");

    let text = run("changed", ["MOCK_RACY", "_racy"], 1);
    assert_contains(&text, "warnings, where its recorded answer is `errors`");
    assert_contains(&text, "FAILED: 2 of the steps");
    record(&["changed", "answers"], 0);
    assert_eq!(
        machine.read("answers"),
        format!(
            "other\twarnings\nreduce_warp_tail_fixed\tnothing\tclean\t{STAND_IN_NAME}\n\
             reduce_warp_tail_racy\terrors\trace\t{STAND_IN_NAME}\n"
        )
    );

    let text = run("refused", ["MOCK_UNSUPPORTED", "1"], 0);
    assert_contains(&text, "did not check the kernel (Device not supported)");
    assert_contains(&record(&["refused", "answers"], 2), "holds no answers");
    edit(&machine, "answers", "nothing", "none");
    assert_contains(&run("typo", ["MOCK_RACY", "_racy"], 1), "must be one of");
}

#[test]
fn it_checks_whole_programs_and_names_those_that_it_skips() {
    let machine = Machine::new();
    let python = machine.path("python3");
    fs::write(&python, "#!/bin/sh\n[ \"$2\" != 'import triton' ]").unwrap();
    fs::set_permissions(&python, fs::Permissions::from_mode(0o755)).unwrap();
    // Numba's racy twin is missed.
    let cases = r#""evidence list"*) echo reduction ;;
        *"cupy racy") echo '"verdict": "race"' >"$7" ;;
        *frameworks.py*) echo '"verdict": "clean"' >"$7"; echo 'it: ok' ;;
        *) ;;"#;
    let mut command = script(
        &machine,
        cases,
        &["--programs", "triton cupy numba", "programs"],
    );
    let path = format!(
        "{}:{}",
        machine.path("").display(),
        std::env::var("PATH").unwrap()
    );
    let text = expect(command.env("PATH", path), 1);
    for part in [
        "programs triton: Python has no triton",
        "programs numba: failed with status 1: FAILED numba",
        "programs: 1 of 3 ok",
        "FAILED: 1 of the steps",
    ] {
        assert_contains(&text, part);
    }
}

#[test]
fn it_ends_when_no_step_does() {
    let machine = Machine::new();
    let stuck = r#""evidence list"*) echo reduction ;; *) exec sleep 600 ;;"#;
    let text = expect(
        &mut script(&machine, stuck, &["--seconds", "6", "--labelled", "."]),
        1,
    );
    assert_contains(&text, "check: 0 of 1 ok");
    assert_contains(&text, "bench: 0 of 1 ok");
    assert_contains(&text, "racecheck: 0 of 1 ok");
}

#[test]
fn an_interrupt_stops_the_steps_and_their_children() {
    let machine = Machine::new();
    let stuck = r#""evidence list"*) echo reduction ;;
        "evidence check"*) (trap 'touch stopped; exit' TERM; touch started; sleep 60) ;;"#;
    let mut command = script(&machine, stuck, &["check"]);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let appears = |name| {
        let mut polls = (0..600).inspect(|_| sleep(Duration::from_millis(50)));
        polls.any(|_| machine.path(name).exists())
    };
    assert!(appears("started"));
    expect(
        Command::new("bash").args(["-c", &format!("kill {}", child.id())]),
        0,
    );
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(appears("stopped"));
}

#[test]
fn examples_are_listed_and_checked_like_cases() {
    let machine = Machine::new();
    let mut list = machine.command(GRACE);
    let list = expect(
        list.args(["evidence", "list"])
            .arg(tests_folder().join("corpus")),
        0,
    );
    assert!(list.starts_with("reduction\nreduction-racy\n"), "{list}");
    assert_contains(&list, "/cp_async_stages_fixed\n");
    assert!(
        !["/hang_", "/fault_", "_misused"]
            .iter()
            .any(|name| list.contains(name))
    );
    for (example, verdict) in [("reduction", "clean"), ("reduction-racy", "race")] {
        let text = expect(
            machine.command(GRACE).args(["evidence", "check", example]),
            0,
        );
        assert_contains(&text, &format!("--no-static: {verdict}"));
    }
}

#[test]
fn tensor_maps_reach_a_kernel_through_the_driver() {
    let machine = Machine::new();
    for case in ["tensor_load_fixed", "tensor_store_fixed"] {
        let mut command = machine.command(GRACE);
        command.args(["evidence", "check"]);
        let text = expect(command.arg(tests_folder().join("corpus").join(case)), 0);
        assert_contains(&text, "every-epoch: clean");
    }
}
