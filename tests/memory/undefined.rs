//! Undefined values, and overruns from one object into the next, in whole programs.

use grace_needs::needs;
use grace_report::{Finding, Kind, Op, Severity, Verdict};

use crate::support::{Run, build, check, source};

crate::labelled::cases!("memory", "cu", nvcc:
    device_array_overrun, shuffle_down_unused_lanes, shuffle_from_absent_lane,
    uninit_discarded_by_select, uninit_ragged_tile, uninit_shared_histogram,
);

const UNDEFINED: &str = "../../memory/sources/undefined.cu";
const OVERRUNS: &str = "../../memory/sources/overruns.cu";

/// An optimised and a debug build.
fn builds(file: &str) -> [String; 2] {
    ["-lineinfo", "-G"]
        .map(|lines| build(file, &format!("-w -arch=compute_90 {lines} -cudart=shared")))
}

#[track_caller]
fn only_error(run: &Run) -> &Finding {
    match &run.ends(Verdict::Fault, 1).report.findings[..] {
        [error] => error,
        _ => panic!("{}", run.report.to_json()),
    }
}

/// Whether a finding's first access is at the line whose comment is `label` and names `form`.
fn is_at_mark(finding: &Finding, file: &str, label: &str, form: &str) -> bool {
    let text = std::fs::read_to_string(source(file)).unwrap();
    let is_marked = |line: &str| {
        (line.split_once(label)).is_some_and(|(_, forms)| forms.split(' ').any(|name| name == form))
    };
    let line = text.lines().position(is_marked).unwrap() as u32 + 1;
    finding.accesses[0].frames().any(|at| at.line == line)
}

#[needs(nvcc)]
#[test]
fn a_use_is_reported_at_its_read() {
    for (program, is_debug) in builds(UNDEFINED).into_iter().zip([false, true]) {
        for (form, words) in [
            ("malloc", "reaches global memory"),
            ("pool", "reaches global memory"),
            ("pitched", "reaches global memory"),
            ("copied", "reaches global memory"),
            ("partly", "reaches global memory"),
            ("graph", "reaches global memory"),
            ("texture", "reaches global memory"),
            ("surface", "reaches global memory"),
            ("counter", "reaches global memory"),
            ("heap", "reaches global memory"),
            ("tree", "reaches global memory"),
            ("last", "reaches global memory"),
            ("rows", "reaches global memory"),
            ("intersection", "reaches global memory"),
            ("before-sine", "decides a branch"),
            ("address", "decides an address"),
            ("printed", "is passed to `printf`"),
        ] {
            let run = check("--backend cpu", &[&program, form]);
            let error = only_error(&run);
            // A debug build calls the toolkit's functions, and a call is not unwound.
            let is_in_callee =
                is_debug && matches!(form, "counter" | "rows" | "texture" | "surface");
            assert!(
                is_in_callee || is_at_mark(error, UNDEFINED, "// read: ", form),
                "{error:?}"
            );
            let ops = Vec::from_iter(error.accesses.iter().map(|access| access.op));
            assert_eq!(
                (error.kind, &*ops),
                (Kind::UndefinedValue, &[Op::Read, Op::Use][..])
            );
            assert!(error.detail.as_ref().unwrap().contains(words), "{error:?}");
            check("--backend cpu", &[&program, form, "mended"]).ends(Verdict::Clean, 0);
        }
    }
}

#[needs(nvcc)]
#[test]
fn the_math_librarys_branches_pass_an_undefined_value_on() {
    let programs = builds(UNDEFINED);
    let forms = ["sinf", "sin", "powf", "fmodf"].into_iter();
    for (form, program) in forms.flat_map(|form| programs.clone().map(|it| (form, it))) {
        let run = check("--backend cpu", &[&program, form]);
        let error = only_error(&run);
        assert!(is_at_mark(error, UNDEFINED, "// read: ", form), "{error:?}");
        let detail = error.detail.as_ref().unwrap();
        assert!(detail.contains("reaches global memory"), "{error:?}");
        check("--backend cpu", &[&program, form, "mended"]).ends(Verdict::Clean, 0);
    }
}

#[needs(nvcc)]
#[test]
fn padding_and_what_the_host_can_write_are_no_errors() {
    for program in builds(UNDEFINED) {
        check("--backend cpu", &[&program, "host"]).ends(Verdict::Clean, 0);
        let run = check("--backend cpu", &[&program, "padding"]);
        assert!(
            run.report.verdict() <= Verdict::Benign,
            "{}",
            run.report.to_json()
        );
    }
}

#[needs(nvcc)]
#[test]
fn a_read_that_races_is_only_a_race() {
    for program in builds(UNDEFINED) {
        for form in ["racy-shared", "racy-global", "racy-streams", "racy-copy"] {
            let run = check("--backend cpu", &[&program, form]);
            let findings = &run.ends(Verdict::Race, 1).report.findings;
            assert!(
                findings.iter().all(|finding| finding.kind.is_race()),
                "{findings:?}"
            );
        }
    }
}

#[needs(nvcc)]
#[test]
fn the_check_can_be_left_out_or_allowed() {
    let [program, _] = builds(UNDEFINED);
    let printed = |options| check(&format!("--backend cpu {options}"), &[&program, "printed"]);
    printed("--check shared")
        .ends(Verdict::Clean, 0)
        .prints("0\n");
    let allowed = printed("--allow undefined-value");
    assert_eq!(
        allowed.ends(Verdict::Benign, 0).report.findings[0].severity,
        Severity::Note
    );
    assert_ne!(allowed.stdout, "0\n");
}

#[needs(nvcc)]
#[test]
fn an_overrun_names_its_object() {
    for program in builds(OVERRUNS) {
        for (form, words) in [
            ("variable", "at offset 32 of `counts`, which has 32 bytes"),
            ("constant", "at offset 32 of `weights`, which has 32 bytes"),
            ("stack", "at offset 32 of the stack array"),
            (
                "callee",
                "of the frame of `callee`, which has at most 32 bytes",
            ),
            ("heap", "at offset 32 of a block of 32 bytes from `malloc`"),
            ("freed", "which has been freed"),
        ] {
            let run = check("--backend cpu --check shared", &[&program, form, "8"]);
            let error = only_error(&run);
            assert!(
                is_at_mark(error, OVERRUNS, "// access: ", form),
                "{error:?}"
            );
            assert_eq!(error.kind, Kind::OutOfBounds);
            assert!(error.detail.as_ref().unwrap().contains(words), "{error:?}");
            check("--backend cpu", &[&program, form, "7"]).ends(Verdict::Clean, 0);
        }
    }
}

#[needs(nvcc)]
#[test]
fn an_allocation_has_its_own_bounds_and_lifetime() {
    let [program, _] = builds(OVERRUNS);
    for (form, offset, bytes) in [
        ("managed", 32, 32),
        ("pinned", 32, 32),
        ("page", 4096, 4096),
        ("underrun", -4, 32),
        ("stale", 4, 32),
        ("stale_managed", 4, 32),
        ("stale_pooled", 4, 32),
    ] {
        let run = check("--backend cpu", &[&program, form, "8"]);
        let error = only_error(&run);
        assert!(
            is_at_mark(error, OVERRUNS, "// access: ", form),
            "{error:?}"
        );
        let buffer = error.accesses[0].buffer.as_ref().unwrap();
        let allocation = buffer.allocation.as_ref().unwrap();
        assert_eq!(
            (error.kind, allocation.offset, allocation.bytes),
            (Kind::OutOfBounds, offset, bytes)
        );
        let is_freed = error.detail.as_ref().unwrap().contains("has been freed");
        assert_eq!(is_freed, form.starts_with("stale"), "{error:?}");
        check("--backend cpu", &[&program, form, "7"]).ends(Verdict::Clean, 0);
    }
}
