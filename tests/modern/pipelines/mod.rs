//! Pipelines are proved, and their proofs hide nothing.

mod agreement;
mod doubts;
mod foresight;
mod leaps;
mod mutants;
mod peeks;

use std::collections::BTreeSet;
use std::path::Path;

use grace_engine::{Backend, Options, Session};
use grace_launch::Launch;
use grace_report::{Check, Kind, Report, Scope, Severity, Verdict};

use crate::support;

const BENCHMARKS: [&str; 5] = [
    "matmul_tma",
    "attention_causal",
    "pool_varlen",
    "gemm_persistent",
    "norm_cluster",
];

/// A benchmark, with some parts of its launch file replaced.
fn benchmark(name: &str, changes: &[(&str, &str)]) -> Launch {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/bench/modern");
    let text = std::fs::read_to_string(folder.join(format!("{name}.toml"))).unwrap();
    let text = text.replace("ptx = \"", &format!("ptx = \"{}/", folder.display()));
    let text = changes.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "{name} has no `{old}`");
        text.replace(old, new)
    });
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(file.path(), text).unwrap();
    Launch::from_file(file.path()).unwrap()
}

/// The same with a few blocks, whose rings still go round.
fn small_benchmark(name: &str) -> Launch {
    let changes: &[_] = match name {
        "matmul_tma" => &[("grid = [2, 2", "grid = [1, 1")],
        "attention_causal" => &[("grid = [8, 4", "grid = [8, 1")],
        "pool_varlen" => &[("grid = [32", "grid = [6")],
        "gemm_persistent" => &[
            ("grid = [4", "grid = [1"),
            (
                "{ i32 = 512 },\n  { i32 = 256 },\n  { i32 = 512 }",
                "{ i32 = 128 }, { i32 = 256 }, { i32 = 192 }",
            ),
        ],
        _ => &[("grid = [32", "grid = [4"), ("i32 = 256", "i32 = 5")],
    };
    benchmark(name, changes)
}

fn is_proved(launch: &Launch) -> bool {
    let analysis = grace_engine::analyze(launch);
    analysis.stats.sites_instrumented == 0 && analysis.doubt.is_none()
}

fn check(launch: &Launch, backend: Backend, prune: bool) -> Report {
    let options = Options {
        prune,
        checks: vec![Check::Shared],
        ..Options::default()
    };
    Session::open(backend)
        .unwrap()
        .check(launch, &options)
        .unwrap()
        .report
}

/// A finding without its witness.
type Summary = (Kind, Severity, Vec<u32>, Vec<Scope>);

fn summary(report: &Report) -> (Verdict, BTreeSet<Summary>) {
    let summaries = report.findings.iter().map(|finding| {
        let mut lines = Vec::from_iter(finding.accesses.iter().map(|access| access.at.line));
        lines.sort_unstable();
        (
            finding.kind,
            finding.severity,
            lines,
            finding.scopes.clone(),
        )
    });
    (report.verdict(), summaries.collect())
}

/// The launch is not proved, for a reason with these words, and has the findings of a trace.
#[track_caller]
fn assert_traced(launch: &Launch, words: &str, is_safe: bool) {
    let doubt = grace_engine::analyze(launch).doubt.expect("it is proved");
    assert!(doubt.reason.contains(words), "{doubt:?}");
    let [with, without] = [true, false].map(|prune| summary(&check(launch, Backend::Cpu, prune)));
    assert_eq!(with, without);
    assert_eq!(with.0 == Verdict::Clean, is_safe, "{with:?}");
}

#[test]
fn the_benchmarks_run_at_no_cost() {
    for name in BENCHMARKS {
        let launch = small_benchmark(name);
        let [cpu, simulated] =
            [Backend::Cpu, Backend::GpuSim].map(|backend| check(&launch, backend, true));
        for report in [&cpu, &simulated] {
            assert_eq!(report.verdict(), Verdict::Clean, "{name}: {report:#?}");
            assert_eq!(report.stats.sites_instrumented, 0, "{name}");
        }
        assert_eq!(simulated.stats.bytes_copied_back, 0, "{name}");
    }
}

#[test]
fn long_loops_and_large_grids_are_proved() {
    let large: [&[_]; 5] = [
        &[
            ("grid = [2, 2", "grid = [32, 32"),
            ("{ i32 = 768 },\n", "{ i32 = 4096 },\n"),
        ],
        &[
            ("grid = [8, 4", "grid = [128, 16"),
            ("i32 = 512", "i32 = 8192"),
        ],
        &[("grid = [32", "grid = [8192")],
        &[
            ("grid = [4", "grid = [132"),
            ("i32 = 512", "i32 = 4096"),
            ("i32 = 256", "i32 = 4096"),
        ],
        &[("grid = [32", "grid = [528"), ("i32 = 256", "i32 = 8192")],
    ];
    for (name, changes) in BENCHMARKS.into_iter().zip(large) {
        let analysis = grace_engine::analyze(&benchmark(name, changes));
        assert_eq!(
            (analysis.doubt, analysis.stats.sites_instrumented),
            (None, 0),
            "{name}"
        );
    }
}

/// Builds a source for sm_90a, as PTX alone.
fn hopper_program(source: &str) -> String {
    support::build(
        source,
        "-lineinfo -gencode arch=compute_90a,code=compute_90a -cudart shared",
    )
}

#[test]
fn a_program_is_proved_launch_by_launch() {
    let program = hopper_program("pipeline.cu");
    for backend in support::BACKENDS {
        let run = |case| {
            support::check(
                &format!("--backend {backend} --check shared"),
                &[&program, case],
            )
        };
        let safe = run("safe");
        assert_eq!(
            safe.ends(Verdict::Clean, 0).report.stats.sites_instrumented,
            0
        );
        // After a safe launch comes one whose box reaches into the next stage.
        run("wider-box").ends(Verdict::Race, 1);
        // Here the kernel writes its own trip count, through another argument.
        run("aliased").ends(Verdict::Hang, 1);
    }
}

#[test]
fn a_copy_of_a_map_has_its_box_and_a_report_says_why_a_kernel_is_traced() {
    let program = hopper_program("copied_maps.cu");
    for backend in support::BACKENDS {
        let run = |case| {
            support::check(
                &format!("--backend {backend} --check shared --no-fix"),
                &[&program, case],
            )
        };
        let safe = run("safe");
        let report = &safe.ends(Verdict::Clean, 0).report;
        assert_eq!(
            (report.stats.sites_instrumented, &report.traced[..]),
            (0, &[][..])
        );
        for (case, words) in [
            ("wider-box", "a run may show `write-write`"),
            ("same-place", "is not known"),
            ("edited-box", "is not known"),
            ("overwritten", "is not known"),
            ("stored-over", "is not known"),
            ("flagged", "is not known"),
        ] {
            let racy = run(case);
            let traced = &racy.ends(Verdict::Race, 1).report.traced;
            assert!(traced[0].reason.contains(words), "{case}: {traced:?}");
        }
    }
}
