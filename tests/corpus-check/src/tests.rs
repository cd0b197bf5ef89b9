//! A comparison that let wrong results pass would make every corpus test worthless.

use grace_report::{Access, Kind, Op, Position, Scope};

use super::*;

fn corpus() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../corpus")
}

fn case(name: &str) -> Case {
    Case::read(&corpus().join(name)).unwrap()
}

/// The right report for `reduce_warp_tail_racy`.
fn warp_tail_report() -> Report {
    let access = |op, line| Access {
        op,
        atomic: false,
        at: Position {
            file: "kernel.cu".into(),
            line,
            column: 0,
        },
        stack: Vec::new(),
        ptx_line: 1,
        block: [0; 3],
        thread: [line, 0, 0],
        space: None,
        buffer: None,
        work: None,
        symbol: None,
        offset: 0,
        size: 4,
    };
    Report {
        backend: "cpu".into(),
        findings: vec![Finding {
            scopes: vec![Scope::IntraWarp],
            accesses: vec![access(Op::Write, 16), access(Op::Read, 15)],
            ..Finding::new(Kind::ReadWrite, "k")
        }],
        ..Report::of_launch("k")
    }
}

#[test]
fn a_report_must_have_the_labelled_race_exactly() {
    let case = case("reduce_warp_tail_racy");
    assert_eq!(case.compare_report(&warp_tail_report()), [""; 0]);
    let spoil = |change: fn(&mut Finding), problem: &str| {
        let mut report = warp_tail_report();
        change(&mut report.findings[0]);
        let problems = case.compare_report(&report).join("\n");
        assert!(problems.contains(problem), "{problems}");
    };
    spoil(|f| f.kind = Kind::WriteWrite, "was not found");
    spoil(|f| f.accesses[0].at.line = 17, "was not found");
    spoil(|f| f.accesses[0].at.file = "cub.cuh".into(), "not found");
    spoil(|f| f.scopes.push(Scope::InterWarp), "has the scopes");
    spoil(|f| f.severity = Severity::Note, "only a note");
    spoil(|f| f.severity = Severity::Note, "is benign, not race");
}

#[test]
fn a_misuse_must_have_its_kind_and_lines() {
    let problems = |kind, lines: [u32; 2]| {
        let mut report = warp_tail_report();
        let finding = &mut report.findings[0];
        finding.kind = kind;
        (finding.accesses[0].at.line, finding.accesses[1].at.line) = lines.into();
        case("barrier_divergent_misused")
            .compare_report(&report)
            .len()
    };
    assert_eq!(problems(Kind::DivergentBarrier, [11, 7]), 0);
    assert_eq!(problems(Kind::DivergentBarrier, [7, 7]), 1);
    assert_eq!(problems(Kind::MismatchedBarrier, [7, 11]), 1);
}

#[test]
fn a_race_between_blocks_needs_that_scope() {
    let mut report = warp_tail_report();
    let finding = &mut report.findings[0];
    (finding.accesses[0].at.line, finding.accesses[1].at.line) = (10, 13);
    assert_eq!(case("cluster_halo_racy").compare_report(&report).len(), 1);
    report.findings[0].scopes = vec![Scope::InterBlock];
    assert_eq!(case("cluster_halo_racy").compare_report(&report), [""; 0]);
}

#[test]
fn only_an_inexact_case_has_a_tolerance() {
    let problems = |name: &str, change: fn(f32) -> f32| {
        let case = case(name);
        let mut bytes = fs::read(case.folder.join("cpu1.bin")).unwrap();
        let first = bytes.first_chunk_mut().unwrap();
        *first = change(f32::from_le_bytes(*first)).to_le_bytes();
        case.compare_outputs(&[None, Some(bytes)]).len()
    };
    assert_eq!(problems("distinct_bytes_benign", |x| x), 0);
    assert_eq!(problems("distinct_bytes_benign", f32::next_up), 1);
    assert_eq!(problems("triton_softmax_fixed", f32::next_up), 0);
    assert_eq!(problems("triton_softmax_fixed", |x| x * 1.01), 1);
    assert_eq!(problems("triton_softmax_fixed", |_| f32::NAN), 1);
    assert_eq!(case("triton_softmax_fixed").compare_outputs(&[]).len(), 1);
}

#[test]
fn hangs_faults_and_misuses_are_not_safe_on_a_gpu() {
    for case in cases(&corpus()).unwrap() {
        let prefixes = ["hang_", "fault_", "barrier_", "syncwarp_mask_"];
        let dangerous = prefixes.iter().any(|prefix| case.name.starts_with(prefix));
        // The hardware script does not ask for a card that has tensor memory.
        let is_left_out = dangerous || case.tier == "blackwell";
        assert_eq!(case.is_safe_on_gpu(), !is_left_out, "{}", case.name);
    }
}
