//! Where a finding's launch came from, and the fixes that are verified for it.

use std::process::Command;

use grace_needs::needs;
use grace_report::{Finding, Fix, Origin, Report, Verdict};

use crate::support::{BACKENDS, BINARY, Run, SHARED, build, check, source};

fn path(name: &str) -> String {
    format!("../../as_built/origin/{name}")
}

fn plain() -> String {
    build(&path("plain.cu"), &format!("{SHARED} -g -O2"))
}

/// The number of the line that ends in this comment.
fn line(name: &str, comment: &str) -> u32 {
    let text = std::fs::read_to_string(source(&path(name))).unwrap();
    text.lines().position(|l| l.ends_with(comment)).unwrap() as u32 + 1
}

#[track_caller]
fn only_origin(run: &Run) -> &Origin {
    let [finding] = &run.ends(Verdict::Race, 1).report.findings[..] else {
        panic!("{}", run.report.to_json());
    };
    finding.origin.as_ref().unwrap()
}

#[needs(nvcc)]
#[test]
fn a_finding_has_the_launch_and_the_calls_that_raced() {
    let program = plain();
    for backend in BACKENDS {
        // The two ways take turns at one depth of the stack, and only the fourth launch races.
        let options = format!("--backend {backend}");
        let run = check(&options, &[&program, "0", "0", "0", "1", "0 $x"]);
        let origin = only_origin(&run);
        assert_eq!((origin.launch, &origin.test), (4, &None));
        assert!(origin.command.ends_with(" 0 0 0 1 '0 $x'") && origin.pid > 0);
        let frames = origin.host_stack.iter();
        let frames = frames.map(|frame| (frame.function.as_deref().unwrap(), frame.line.unwrap()));
        let wanted = [
            ("launch", "kernels.h"),
            ("rotate_by", "kernels.h"),
            ("second_way", "plain.cu"),
            ("main", "plain.cu"),
        ];
        let wanted = wanted.map(|(name, file)| (name, line(file, &format!("// at: {name}"))));
        assert_eq!(Vec::from_iter(frames), wanted);
    }
}

#[needs(nvcc)]
#[test]
fn a_program_that_launches_nothing_passes_only_if_allowed() {
    let program = plain();
    check("--backend cpu", &[&program]).ends(Verdict::Incomplete, 3);
    let optional = "--backend cpu --require-cuda-init no";
    check(optional, &[&program]).ends(Verdict::Clean, 0);
    check(optional, &[&program, "1"]).ends(Verdict::Race, 1);
    let filtered = format!("{optional} --kernel-name kns=other");
    check(&filtered, &[&program, "1"]).ends(Verdict::Incomplete, 3);
}

/// `GRACE_GTEST` names the folder that has GoogleTest in its `include` and `lib`.
#[needs(nvcc, GRACE_GTEST)]
#[test]
fn every_test_of_googletest_that_races_is_named() {
    let prefix = std::env::var("GRACE_GTEST").unwrap();
    let folders = match prefix.as_str() {
        "/usr" => String::new(),
        _ => format!(" -I{prefix}/include -L{prefix}/lib -Xlinker -rpath={prefix}/lib"),
    };
    let flags = format!("{SHARED}{folders} -lgtest_main -lgtest");
    let program = build(&path("googletest.cu"), &flags);
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend}"), &[&program]);
        let origin = only_origin(&run);
        let racy = [
            "Plain.Races",
            "Plain.RacesOnAThread",
            "Under_Scored.RacesInSetUp",
            "Typed/1.RacesIfWide",
            "Few/Distances.RacesIfOdd/1",
        ];
        assert_eq!(Vec::from_iter(origin.tests()), racy);
        let mut functions = origin.host_stack.iter().flat_map(|frame| &frame.function);
        assert!(functions.clone().any(|f| f == "Plain_Races_Test::TestBody"));
        assert!(!functions.any(|name| name.starts_with("testing::")));
    }
}

#[needs(nvcc, ctest)]
#[test]
fn every_test_of_ctest_that_races_is_named() {
    let (program, folder) = (plain(), tempfile::tempdir().unwrap());
    let tests = format!(
        r#"
        add_test(clean "{program}" 0)
        add_test([=[with a space]=] "{program}" 1)
        add_test(in_a_shell sh -c "{program} 2; true")
        add_test(replaced env X=1 "{program}" 3)
        add_test(near sh -c "{program} \$DISTANCE; true")
        add_test(far sh -c "{program} \$DISTANCE; true")
        set_tests_properties(near PROPERTIES ENVIRONMENT DISTANCE=0)
        set_tests_properties(far PROPERTIES ENVIRONMENT DISTANCE=4)
        "#
    );
    std::fs::write(folder.path().join("CTestTestfile.cmake"), tests).unwrap();
    let command = [
        "ctest",
        "-j2",
        "--test-dir",
        folder.path().to_str().unwrap(),
    ];
    let run = check("--backend cpu", &command);
    let mut named = Vec::from_iter(only_origin(&run).tests());
    named.sort_unstable();
    assert_eq!(named, ["far", "in_a_shell", "replaced", "with a space"]);
    let log = folder.path().join("Testing/Temporary/LastTest.log");
    assert!(std::fs::read_to_string(log).unwrap().contains("in_a_shell"));
}

#[needs(nvcc)]
#[test]
fn every_format_names_the_test_and_keeps_it_as_text() {
    let program = plain();
    for format in ["text", "json", "sarif", "junit", "html"] {
        let mut grace = Command::new(BINARY);
        grace.args([
            "run",
            "--backend=cpu",
            "--format",
            format,
            "--",
            &program,
            "1",
        ]);
        grace.env("PYTEST_CURRENT_TEST", "test_it[<b>\x1b] (call)");
        let report = String::from_utf8(grace.output().unwrap().stderr).unwrap();
        assert!(
            report.contains("test_it[") && report.contains("first_way"),
            "{report}"
        );
        let is_markup = matches!(format, "junit" | "html");
        assert!(
            !(report.contains('\x1b') || is_markup && report.contains("[<b>")),
            "{report}"
        );
    }
}

fn finding<'r>(report: &'r Report, kernel: &str) -> &'r Finding {
    let mut findings = report.findings.iter();
    findings.find(|f| f.kernel.contains(kernel)).unwrap()
}

#[needs(nvcc)]
#[test]
fn a_fix_is_verified_on_the_memory_that_the_launch_started_from() {
    let program = build(&path("inputs.cu"), SHARED);
    for backend in BACKENDS {
        let run = check(&format!("--backend {backend} --fix-time 120"), &[&program]);
        let report = &run.ends(Verdict::Race, 1).report;
        for kernel in ["linked", "aliased", "variables", "in_place", "widening"] {
            let Some(Fix::Verified(insertions)) = &finding(report, kernel).fix else {
                panic!("{}", report.to_json());
            };
            let added = Vec::from_iter(insertions.iter().map(|i| (&*i.text, i.before.line)));
            let before = line("inputs.cu", &format!("// fix: {kernel}"));
            assert_eq!(added, [("__syncthreads();", before)]);
        }
        let fix = &finding(report, "divergent").fix;
        assert!(matches!(fix, Some(Fix::NoBarrier(_))), "{fix:?}");
    }
    let run = check("--backend cpu --no-fix", &[&program]);
    assert!(run.report.findings.iter().all(|f| f.fix.is_none()));
}
