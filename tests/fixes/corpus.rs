//! The fixes of the corpus's racy cases, and of the Rust examples.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use grace_corpus::Case;
use grace_examples::Size;
use grace_launch::Launch;
use grace_needs::needs;
use grace_report::{Fix, Report};

use crate::{Files, apply, beside, check, fixes, insertions, summary, with_fixes};

fn racy_cases() -> Vec<Case> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let mut cases = grace_corpus::cases(&corpus).unwrap();
    cases.retain(|case| case.verdict == "race");
    cases
}

fn report_of(case: &Case) -> Report {
    let launch = Launch::from_file(case.launch_file()).unwrap();
    with_fixes(&launch, &beside(&case.folder))
}

fn fixed_twin(case: &Case) -> Option<PathBuf> {
    let mut stem = case.name.as_str();
    loop {
        stem = stem.rsplit_once('_')?.0;
        let twin = case.folder.with_file_name(format!("{stem}_fixed"));
        if twin.is_dir() {
            return Some(twin);
        }
    }
}

/// Whether the twin's PTX has more warp, block or cluster barriers than the case's.
fn twin_adds_a_barrier(case: &Case) -> bool {
    let counts = |folder: &Path| {
        let ptx = fs::read_to_string(folder.join("kernel.ptx")).unwrap();
        ["bar.warp.sync", "bar.sync", "barrier.cluster.wait"].map(|name| ptx.matches(name).count())
    };
    fixed_twin(case).is_some_and(|twin| {
        std::iter::zip(counts(&twin), counts(&case.folder)).any(|(fixed, racy)| fixed > racy)
    })
}

#[test]
fn nine_in_ten_cases_whose_twin_adds_a_barrier_are_cured() {
    let (mut cured, mut missed) = (0, Vec::new());
    for case in racy_cases().iter().filter(|case| twin_adds_a_barrier(case)) {
        let report = report_of(case);
        println!("{}: {}", case.name, summary(&report));
        let is_verified = |fix| matches!(fix, &Fix::Verified(_));
        if fixes(&report).count() > 0 && fixes(&report).all(is_verified) {
            cured += 1;
        } else {
            missed.push(case.name.clone());
        }
    }
    println!("cured {cured} of {}", cured + missed.len());
    assert!(
        cured >= 15 && cured >= 9 * missed.len(),
        "missed {missed:?}"
    );
}

/// Compiles `source` as the case's own was compiled.
fn recompiled(case: &Case, source: &str) -> Launch {
    let launch = Launch::from_file(case.launch_file()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernel.cu"), source).unwrap();
    let is_debug = launch.module.target.iter().any(|word| word == "debug");
    let output = Command::new("nvcc")
        .args([
            "-ptx",
            "kernel.cu",
            if is_debug { "-G" } else { "-lineinfo" },
        ])
        .arg(format!("-arch={}", launch.module.target[0]))
        .current_dir(folder.path())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", case.name);
    let ptx = fs::read_to_string(folder.path().join("kernel.ptx")).unwrap();
    let name = launch.kernel().name.clone();
    Launch::new("kernel.ptx", &ptx, &name, launch.shape, launch.arguments).unwrap()
}

#[needs(nvcc)]
#[test]
fn every_verified_fix_works_when_it_is_written_in_the_source() {
    let (mut tried, mut failed) = (0, Vec::new());
    for case in racy_cases() {
        let Ok(source) = fs::read_to_string(case.folder.join("kernel.cu")) else {
            continue;
        };
        let before = report_of(&case);
        println!("{}: {}", case.name, summary(&before));
        if insertions(&before).is_empty() {
            continue;
        }
        let after = check(&recompiled(&case, &apply(&source, &insertions(&before))));
        let lines = |finding: &grace_report::Finding| {
            let lines = finding.accesses.iter().map(|access| access.at.line);
            (
                finding.kind,
                lines.collect::<std::collections::BTreeSet<_>>(),
            )
        };
        let uncured = before
            .findings
            .iter()
            .filter(|f| !matches!(f.fix, Some(Fix::Verified(_))));
        let may_stay: Vec<_> = uncured.map(lines).collect();
        tried += 1;
        if !after.unchecked.is_empty()
            || after.findings.iter().any(|f| !may_stay.contains(&lines(f)))
        {
            failed.push(case.name);
        }
    }
    println!("recompiled {tried}");
    assert!(tried >= 15 && failed.is_empty(), "{failed:?} of {tried}");
}

#[test]
fn the_wording_is_the_kernels_own() {
    for (name, expected) in [
        (
            "reduce_warp_tail_racy",
            "15: __syncwarp(); 16: __syncwarp();",
        ),
        ("histogram_dynamic_racy", "6: __syncthreads();"),
        ("numba_row_norms_racy", "16: cuda.syncwarp()"),
        ("triton_softmax_racy", "12: tl.debug_barrier()"),
        ("kmeans_accumulate_racy", "no barrier"),
    ] {
        let case = racy_cases().into_iter().find(|case| case.name == name);
        assert_eq!(summary(&report_of(&case.unwrap())), expected, "{name}");
    }
}

#[test]
fn line_numbers_are_enough_if_the_source_is_missing_or_empty() {
    let cases = racy_cases();
    let case = cases
        .iter()
        .find(|case| case.name == "histogram_dynamic_racy");
    let launch = Launch::from_file(case.unwrap().launch_file()).unwrap();
    for text in [None, Some("")] {
        let report = with_fixes(&launch, &Files(|_: &str| text.map(Into::into)));
        assert_eq!(summary(&report), "6: __syncthreads();");
    }
}

#[test]
fn the_rust_examples_get_rust_fixes() {
    let sources = Files(|file: &str| grace_examples::source(file).map(Into::into));
    let mut all = String::new();
    for example in grace_examples::all().filter(|example| example.is_racy()) {
        let case = example
            .prepare(grace_rs::EXAMPLES_PTX, Size::Small)
            .unwrap();
        let report = with_fixes(&case.launch, &sources);
        all += &format!("{}: {}\n", example.name(), summary(&report));
    }
    let warp = "unsafe { grace_device::warp::sync_warp(u32::MAX) };";
    let block = "grace_device::thread::sync_threads();";
    assert_eq!(
        all,
        format!(
            "reduction-racy: 29: {warp}\nscan-racy: 18: {block}\ntranspose-racy: 33: {block}\n\
             matmul-racy: 21: {warp} 21: {block}\nhistogram-racy: no barrier\n\
             co-clustering-racy: no barrier\nem-clustering-racy: 46: {block}\n"
        )
    );
}
