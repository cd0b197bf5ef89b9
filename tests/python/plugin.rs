//! `pytest --grace` and `grace_rs.check()`, with the wheel's Python files put on the path.

use std::path::Path;
use std::process::Command;

use grace_needs::needs;
use grace_report::{Fix, Report, Verdict};
use tempfile::TempDir;

#[path = "../hardware/install.rs"]
mod install;

use crate::support::{self, BACKENDS, BINARY};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn file(name: &str) -> String {
    format!("{ROOT}/tests/python/plugin/{name}")
}

fn interpreter() -> String {
    std::env::var("GRACE_PYTHON").unwrap()
}

/// A working directory, with the metadata that installing the wheel would leave.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let metadata = folder.path().join("grace_rs-0.dist-info");
        std::fs::create_dir(&metadata).unwrap();
        std::fs::write(metadata.join("METADATA"), "Name: grace-rs\nVersion: 0\n").unwrap();
        let entry = "[pytest11]\ngrace_rs = _grace_rs_check.plugin\n";
        std::fs::write(metadata.join("entry_points.txt"), entry).unwrap();
        Self(folder)
    }

    /// The exit code and the output of a command.
    fn run(&self, program: &str, arguments: &[&str], options: &str) -> (i32, String) {
        let (here, binaries) = (self.0.path(), Path::new(BINARY).parent().unwrap());
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        let packages = format!("{ROOT}/host/wheel/python:{}", here.display());
        let mut command = Command::new(program);
        command.args(arguments).current_dir(here).env("PATH", path);
        command
            .env("LD_LIBRARY_PATH", here)
            .env("PYTHONPATH", packages)
            .env("GRACE_OPTIONS", options);
        let output = command
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .output()
            .unwrap();
        let text = [output.stdout, output.stderr].concat();
        let code = output.status.code().unwrap();
        (code, String::from_utf8_lossy(&text).into())
    }

    fn pytest(&self, name: &str, flags: &str) -> (i32, String) {
        let path = file(name);
        let mut arguments = vec!["-m", "pytest", "-p", "no:cacheprovider", "-v", "-rN", &path];
        arguments.extend(flags.split_whitespace());
        self.run(&interpreter(), &arguments, "--backend cpu")
    }

    fn report(&self, name: &str) -> Report {
        Report::from_json(&std::fs::read_to_string(self.0.path().join(name)).unwrap()).unwrap()
    }
}

/// Asserts that each test of `suite.py` ended as its name says.
#[track_caller]
fn assert_outcomes(output: &str, if_incomplete: &str) {
    let results = output.lines().filter(|line| line.ends_with("%]"));
    let results = Vec::from_iter(results.filter_map(|line| line.split_once("::")));
    assert_eq!(results.len(), 19, "{output}");
    for (_, result) in results {
        let [name, outcome, ..] = result.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{output}");
        };
        let wanted = match name.trim_end_matches(']').rsplit(['_', '[']).next() {
            Some("passes") => "PASSED",
            Some("fails") => "FAILED",
            Some("xfails") => "XFAIL",
            Some("errs") => "ERROR",
            _ => if_incomplete,
        };
        assert_eq!(outcome, wanted, "{name}\n{output}");
    }
}

#[needs(GRACE_PYTHON)]
#[test]
fn each_test_that_races_fails_and_no_other() {
    for backend in BACKENDS {
        let site = Site::new();
        let flags = format!("--grace --grace-backend {backend} --grace-report all.json");
        let (code, output) = site.pytest("suite.py", &flags);
        assert_outcomes(&output, "FAILED");
        assert_eq!(code, 1);
        assert_eq!(
            output
                .matches("error[read-write]: data race on `tile`")
                .count(),
            9,
            "{output}"
        );
        assert!(output.contains("its own message") && !output.contains("Outside the tests"));
        let report = site.report("all.json");
        assert_eq!(
            (report.verdict(), &*report.backend),
            (Verdict::Fault, backend)
        );
    }
}

#[needs(GRACE_PYTHON)]
#[test]
fn the_binary_alone_fails_the_test_and_names_it() {
    let (python, suite) = (interpreter(), file("suite.py"));
    let command = [
        &python,
        "-B",
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-v",
        &suite,
    ];
    let run = support::check("--backend cpu", &command);
    assert_outcomes(&run.ends(Verdict::Fault, 1).stdout, "PASSED");
    let race = run.report.findings.iter().find(|f| f.kind.is_race());
    let origin = race.unwrap().origin.as_ref().unwrap();
    assert!(
        origin
            .test
            .as_ref()
            .unwrap()
            .ends_with("suite.py::test_race_fails")
    );
    assert_eq!(
        (origin.launch, origin.other_tests.len()),
        (2, 9),
        "{origin:?}"
    );
    let [_, test] = &origin.host_stack[..] else {
        panic!("{origin:?}");
    };
    let text = std::fs::read_to_string(&suite).unwrap();
    let line = text.lines().position(|line| line.ends_with("# at: test"));
    assert_eq!(test.function.as_deref(), Some("test_race_fails"));
    assert_eq!(
        (&test.file, test.line),
        (&Some(suite), line.map(|n| n as u32 + 1))
    );
}

#[needs(GRACE_PYTHON)]
#[test]
fn the_session_fails_for_what_no_test_did() {
    let site = Site::new();
    let (code, output) = site.pytest("outside.py", "--grace");
    assert!(code == 1 && output.contains("1 passed"), "{output}");
    assert!(output.contains("Outside the tests"), "{output}");

    let (code, output) = site.pytest("suite.py", "--grace -k no_launch");
    assert!(
        code == 1 && output.contains("no kernel launch was seen"),
        "{output}"
    );
    let optional = "--grace -k no_launch --grace-option=--require-cuda-init=no";
    assert_eq!(site.pytest("suite.py", optional).0, 0);
    let (code, output) = site.pytest("suite.py", "-k no_launch");
    assert!(code == 0 && !output.contains("grace-rs:"), "{output}");
}

#[needs(GRACE_PYTHON)]
#[test]
fn accepted_races_fail_no_test() {
    let site = Site::new();
    let racy = "--grace -k test_race_fails --grace-baseline known.json";
    let (code, output) = site.pytest("suite.py", racy);
    assert!(
        code == 4 && output.contains("there is no baseline"),
        "{output}"
    );
    for flags in [&format!("{racy} --grace-update-baseline"), racy] {
        let (code, output) = site.pytest("suite.py", flags);
        assert!(code == 0 && output.contains("1 suppressed"), "{output}");
    }
}

#[needs(GRACE_PYTHON)]
#[test]
fn a_program_may_call_pytest_itself() {
    let code = "import pytest, sys; print('once'); sys.exit(pytest.main(sys.argv[1:]))";
    let suite = file("suite.py");
    let arguments = [
        "-c",
        code,
        "--grace",
        "-p",
        "no:cacheprovider",
        "-v",
        &suite,
    ];
    let (code, output) = Site::new().run(&interpreter(), &arguments, "--backend cpu");
    assert_outcomes(&output, "FAILED");
    assert_eq!((code, output.matches("once\n").count()), (1, 1));
}

#[needs(GRACE_PYTHON)]
#[test]
fn a_block_raises_for_its_own_launches() {
    let (site, python, script) = (Site::new(), interpreter(), file("blocks.py"));
    for backend in BACKENDS {
        let answer = site.run(&python, &[&script], &format!("--backend {backend}"));
        assert_eq!(answer, (0, "ok\n".into()));
    }
    // Under grace-rs, a race that the program has caught is still the run's.
    let (code, output) = site.run(
        BINARY,
        &["run", "--backend=cpu", "--", &python, &script],
        "",
    );
    assert!(code == 1 && output.starts_with("ok\n"), "{output}");
}

#[needs(GRACE_PYTHON)]
#[test]
fn on_a_gpu_tests_race_in_turn_and_a_fault_ends_the_session() {
    let site = Site::new();
    install::install_driver(site.0.path());
    let flags = "--grace --grace-backend gpu --grace-report all.json";
    let (code, output) = site.pytest("suite.py", flags);
    assert!(
        code == 1 && output.contains("4 failed, 2 passed"),
        "{output}"
    );
    assert!(output.contains("context unusable"), "{output}");
    let report = site.report("all.json");
    let race = report.findings.iter().find(|f| f.kind.is_race()).unwrap();
    assert_eq!(race.origin.as_ref().unwrap().tests().count(), 3);
    assert!(matches!(race.fix, Some(Fix::Verified(_))), "{output}");
}
