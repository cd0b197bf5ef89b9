//! The arithmetic and the labels of the results, on made-up times, and the suite's modules.

use grace_needs::needs;
use std::process::Command;

use super::racecheck::Racecheck;
use super::results::{Base, Beside, Cell, Check, Row};
use super::subject::Group;
use super::timing::Timing;
use super::*;

fn timing(blocks: u64, seconds: f64) -> Timing {
    Timing {
        blocks,
        runs: 3,
        seconds,
    }
}

fn base(blocks: u64, uninstrumented: f64, default: f64) -> Base {
    Base {
        uninstrumented: timing(blocks, uninstrumented),
        default: Check {
            timing: timing(blocks, default),
            verdict: "clean",
            sites: 10,
            sites_instrumented: if default > uninstrumented { 5 } else { 0 },
            analysis_seconds: 0.001,
            compile_seconds: 0.1,
            bytes_copied_back: 0,
            extra_device_bytes: 3 << 20,
        },
    }
}

/// The suite on a GPU: `compact` is 8 times slower and the rest no slower. racecheck, on a tenth
/// of the grid, takes 50 times as long as the default check does on that grid.
fn results() -> Results {
    let row = |subject: &Subject| {
        let mut row: Row = Bench::empty_row(subject);
        let slowdown = if row.name == "suite:compact" {
            8.0
        } else {
            1.0
        };
        row.blocks = Some(100);
        row.base = Cell::Measured(base(100, 1.0, slowdown));
        row.racecheck = Cell::Measured(Beside {
            measured: Racecheck {
                timing: timing(10, 25.0),
                errors: 0,
                warnings: 0,
                log: String::new(),
            },
            base: base(10, 0.25, 0.5),
        });
        row
    };
    let subjects = Subject::all();
    let suite = subjects.iter().filter(|s| s.group() == Group::Suite);
    Results {
        backend: "gpu",
        device: Some("a <card> & more".into()),
        most_blocks: None,
        rows: suite.map(row).collect(),
    }
}

/// The lines of the table, with their padding taken out.
fn lines(results: &Results) -> Vec<String> {
    let text = table::render(results, &summarize(results));
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    text.lines().map(squeeze).collect()
}

fn assert_has(results: &Results, expected: &[&str]) {
    let lines = lines(results);
    for line in expected {
        assert!(lines.contains(&line.to_string()), "{line}\n{lines:#?}");
    }
}

#[test]
fn each_summary_stands_beside_its_target() {
    assert_has(
        &results(),
        &[
            "suite:compact 100 1.00 s 8.00 s 8.00x absent absent *25.0 s 100x",
            "slowdown, geometric mean 1.17x <= 1.5x met",
            "data-dependent kernels, arithmetic mean 2.75x <= 2.8x met",
            "data-dependent kernels, worst 8.00x <= 4x missed",
            "--no-static, geometric mean absent <= 5x unmeasured",
            "cp.async pipelined GEMM absent <= 4x unmeasured",
            "faster than racecheck, geometric mean 50.0x >= 20x met; 13 on fewer blocks",
            "extra device memory, most 3.00 MiB <= 256 MiB met",
            "kernels with no probe 12 >= 8 met",
            "sites pruned 96.2% >= 80% met",
        ],
    );
}

#[test]
fn a_mean_is_never_taken_over_just_the_kernels_that_worked() {
    let mut results = results();
    assert!(!results.any_failed());
    results.rows[0].base = Cell::Failed("it broke".into());
    assert!(results.any_failed());
    assert_has(
        &results,
        &[
            "FAILED: suite:reduce, default: it broke",
            "slowdown, geometric mean absent <= 1.5x unmeasured",
        ],
    );
}

#[test]
fn only_a_gpu_on_the_full_grids_meets_a_target_for_time() {
    let mut results = results();
    results.most_blocks = Some(100);
    let cut = "slowdown, geometric mean 1.17x <= 1.5x unmeasured on the full grids";
    assert_has(&results, &[cut]);
    results.backend = "gpu-sim";
    assert_has(
        &results,
        &[
            "Times of the emulator (gpu-sim), not of a GPU. Grids are cut to at most 100 of their blocks.",
            "slowdown, geometric mean 1.17x <= 1.5x unmeasured on a GPU",
            "sites pruned 96.2% >= 80% met",
        ],
    );
}

#[test]
fn names_stay_text_in_the_chart() {
    let mut results = results();
    results.rows[0].name = "<script>.toml".into();
    let svg = chart::render(&results);
    assert!(svg.contains("&lt;script&gt;.toml") && svg.contains("a &lt;card&gt; &amp; more"));
    assert!(svg.contains("100x on 10 of its blocks"));
}

#[needs(ptxas)]
#[test]
fn ptxas_accepts_each_twin() {
    let folder = tempfile::tempdir().unwrap();
    for kernel in suite::kernels() {
        fs::write(folder.path().join("twin.ptx"), kernel.ptx(true).unwrap()).unwrap();
        let mut ptxas = Command::new("ptxas");
        ptxas
            .current_dir(&folder)
            .args(["-arch=sm_90", "-O0", "twin.ptx"]);
        let output = ptxas.output().unwrap();
        assert!(output.status.success(), "{}: {output:?}", kernel.name);
    }
}
