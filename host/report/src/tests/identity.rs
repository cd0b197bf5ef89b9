//! Which findings are one, in merged reports and in baselines.

use super::*;

const CUB: &str = "/opt/cuda/include/cccl/cub/block/block_scan.cuh";
const GEMM: &str = "cutlass/include/cutlass/gemm/kernel/gemm.h";

/// A race whose write and read have these frames, outermost first.
fn inlined(write: &[(&str, u32)], read: &[(&str, u32)]) -> Report {
    let mut report = simple_race();
    for (access, frames) in std::iter::zip(&mut report.findings[0].accesses, [write, read]) {
        let mut frames = frames.iter().map(|&(file, line)| position(file, line, 0));
        access.at = frames.next().unwrap();
        access.stack = frames.rev().collect();
    }
    report
}

/// A race between two lines of a function that line 9 calls.
fn called(write: u32, read: u32) -> Report {
    let frames = |line| [("kernel.cu", 9), ("kernel.cu", line)];
    inlined(&frames(write), &frames(read))
}

fn merged(reports: impl IntoIterator<Item = Report>) -> Report {
    let mut merged = Report::default();
    reports.into_iter().for_each(|report| merged.merge(report));
    merged
}

fn baseline(entry: Value) -> Baseline {
    Baseline::parse(
        "b",
        &json!({"baseline_version": 1, "findings": [entry]}).to_string(),
    )
    .unwrap()
}

fn errors(mut report: Report, baseline: &Baseline, source: &str) -> (usize, usize) {
    baseline.apply(&mut report, &OneFile(source));
    let errors = report
        .findings
        .iter()
        .filter(|f| f.severity == Severity::Error);
    (errors.count(), report.warnings.len())
}

#[test]
fn variables_and_the_users_frames_tell_findings_apart() {
    let mut other = called(1, 2);
    other.findings[0]
        .accesses
        .iter_mut()
        .for_each(|a| a.symbol = Some("other".into()));
    let report = merged([
        called(1, 2),
        called(3, 4),
        other,
        called(1, 2),
        called(2, 1),
    ]);
    let launches: Vec<_> = report.findings.iter().map(|f| f.launches).collect();
    assert_eq!(launches, [3, 1, 1]);
}

#[test]
fn a_librarys_frames_and_a_recursions_depth_do_not() {
    for library in [
        CUB,
        GEMM,
        "C:\\cutlass\\include\\cute\\algorithm\\copy.hpp",
        "/usr/local/cuda-13.0/include/cooperative_groups/details/reduce.h",
        "/env/lib/python3.12/site-packages/triton/language/standard.py",
        "standard.py",
        "/rustc/59807616/library/core/src/ptr/mod.rs",
    ] {
        let within = |line| {
            inlined(
                &[("kernel.cu", 1), (library, line)],
                &[("kernel.cu", 2), (library, 9)],
            )
        };
        assert_eq!(merged((1..4).map(within)).findings.len(), 1, "{library}");
    }
    for own in [
        "/home/me/cutlass/examples/gemm.cu",
        "include/cuda/tiles.cuh",
        "my_cub/block/a.h",
    ] {
        let within = |line| inlined(&[("kernel.cu", 1), (own, line)], &[("kernel.cu", 2)]);
        assert_eq!(merged((1..4).map(within)).findings.len(), 3, "{own}");
    }
    let recursion = |depth| {
        let frames = [
            vec![("kernel.cu", 9)],
            vec![("kernel.cu", 5); depth],
            vec![("kernel.cu", 4)],
        ];
        inlined(&frames.concat(), &[("kernel.cu", 10)])
    };
    assert_eq!(merged((1..9).map(recursion)).findings.len(), 1);
}

#[test]
fn the_innermost_line_of_the_users_is_shown() {
    let shown = |report: Report| {
        let finding = &report.findings[0];
        Vec::from_iter(
            finding
                .accesses
                .iter()
                .map(|access| finding.shown(access).line),
        )
    };
    let functor = [("kernel.cu", 9), (CUB, 70), ("kernel.cu", 3), (CUB, 80)];
    assert_eq!(
        shown(inlined(&functor, &[("kernel.cu", 8), (CUB, 90)])),
        [3, 8]
    );
    // In a library's own kernel, it is where the two accesses part.
    let frames = |line| [(GEMM, 10), (GEMM, 20), (GEMM, line), (GEMM, 99)];
    assert_eq!(shown(inlined(&frames(31), &frames(32))), [31, 32]);
    assert!(plain(&called(1, 2), "a;\nb;").contains("inlined into kernel.cu:9"));
}

#[test]
fn a_baseline_knows_the_lines_inside_a_call() {
    let source = "a;\nb;\nc;\nd;\n\n\n\n\ncall();";
    let mut recorded = Baseline::empty("b");
    recorded.update(&called(1, 2), &OneFile(source));
    let recorded = Baseline::parse("b", &recorded.to_json()).unwrap();
    assert_eq!(errors(called(3, 4), &recorded, source), (1, 1));
    assert_eq!(
        errors(merged([called(3, 4), called(1, 2)]), &recorded, source),
        (1, 0)
    );
    assert_eq!(
        errors(called(3, 4), &recorded, "\n\na;\nb;\n\n\n\n\ncall();"),
        (0, 0)
    );
}

#[test]
fn an_entry_without_frames_excuses_one_race_until_it_is_updated() {
    let mut old = baseline(json!({
        "kernel": "__nv_static_4_abcd__Z6reducePf", "kind": "read-write", "variable": "tile",
        "lines": [{"file": "kernel.cu", "line": 9, "code": null}],
    }));
    let both = merged([called(1, 2), called(3, 4)]);
    assert_eq!(errors(called(1, 2), &old, ""), (0, 0));
    assert_eq!(errors(both.clone(), &old, ""), (1, 1));
    old.update(&both, &OneFile(""));
    assert_eq!(errors(both, &old, ""), (0, 0));
    assert_eq!(errors(called(5, 6), &old, "").0, 1);
}

#[test]
fn files_that_call_it_out_of_bounds_still_excuse_a_load_in_flight() {
    let mut report = called(1, 1);
    report.findings[0].kind = Kind::InFlightAtExit;
    let old = baseline(json!({
        "kernel": "reduce(float*)", "kind": "out-of-bounds", "variable": "tile",
        "lines": [{"file": "kernel.cu", "line": 9, "code": null}],
    }));
    assert_eq!(errors(report.clone(), &old, ""), (0, 0));
    let file = "version = 1\n[[suppress]]\nreason = 'r'\nkernel = '*'\nkind = 'out-of-bounds'";
    Suppressions::parse("s", file).unwrap().apply(&mut report);
    assert_eq!(report.findings[0].severity, Severity::Note);
}
