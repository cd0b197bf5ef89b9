//! Verdicts, the JSON schema, and every form made from awkward sources.

mod accepted;
mod explained;
mod identity;
mod origins;
mod stored;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::*;

/// `kernel.cu` has this text, and no other file exists.
struct OneFile<'a>(&'a str);

impl Sources for OneFile<'_> {
    fn text(&self, file: &str) -> Option<String> {
        (file == "kernel.cu").then(|| self.0.to_owned())
    }

    fn is_ptx(&self, file: &str) -> bool {
        file.ends_with(".ptx")
    }
}

fn position(file: &str, line: u32, column: u32) -> Position {
    let file = file.into();
    Position { file, line, column }
}

fn race(write: Position, read: Position) -> Report {
    let access = |op, at, thread| Access {
        op,
        atomic: false,
        at,
        stack: Vec::new(),
        ptx_line: 40,
        block: [0; 3],
        thread: [thread, 0, 0],
        space: None,
        buffer: None,
        work: None,
        symbol: Some("_ZZ6reducePfE4tile".into()),
        offset: 4,
        size: 4,
    };
    let finding = Finding {
        scopes: vec![Scope::IntraWarp, Scope::InterWarp],
        accesses: vec![access(Op::Write, write, 1), access(Op::Read, read, 0)],
        ..Finding::new(Kind::ReadWrite, "_Z6reducePf")
    };
    Report {
        backend: "cpu".into(),
        findings: vec![finding],
        ..Report::of_launch("_Z6reducePf")
    }
}

fn simple_race() -> Report {
    race(position("kernel.cu", 1, 3), position("kernel.cu", 2, 7))
}

/// A report with something in every field.
fn everything() -> Report {
    let mut report = simple_race();
    let race = &mut report.findings[0];
    race.launches = 3;
    race.replay = Some("--seed 7".into());
    race.accesses[1].stack = vec![position("a.h", 7, 2)];
    race.fix = Some(Fix::Verified(vec![Insertion {
        barrier: Barrier::Block,
        before: position("kernel.cu", 2, 0),
        text: "__syncthreads();".into(),
    }]));
    let sites = race.accesses.iter().map(|access| EpochSite {
        at: access.at.clone(),
        op: access.op,
        symbol: access.symbol.clone(),
        size: 4,
    });
    let touches = (0..128).map(|n| Touch {
        site: n % 2,
        thread: n / 2,
        offset: (n / 2 + n % 2) as i64 * 4,
        collides: n < 100,
    });
    race.epoch = Some(Epoch::new([64, 1, 1], sites.collect(), touches.collect()));
    let mut hang = Finding::new(Kind::Hang, "other");
    hang.warps = vec![
        warps(&[0], u32::MAX, Some(1), "waits"),
        warps(&[1], 3, None, "has exited"),
    ];
    hang.detail = Some("a cause".into());
    let mut suppressed = race.clone();
    suppressed.kind = Kind::WriteWrite;
    suppressed.severity = Severity::Note;
    suppressed.suppressed = Some("a reason".into());
    suppressed.fix = Some(Fix::NoBarrier("one instruction".into()));
    report.findings.extend([hang, suppressed]);
    report.merge(Report::of_launch("other"));
    report.device = Some("a card".into());
    report.warnings.push("a warning".into());
    report.unchecked = vec![
        gap("", None),
        gap("other", Some(position("kernel.cu", 2, 1))),
    ];
    (report.checked, report.arch) = (vec![Check::Shared], Some("sm_90".into()));
    report.stats.sites = 7;
    report
}

fn warps(numbers: &[u32], lanes: u32, line: Option<u32>, state: &str) -> WarpState {
    WarpState {
        block: [2, 0, 0],
        warps: numbers.into(),
        lanes,
        at: line.map(|line| position("kernel.cu", line, 0)),
        state: state.into(),
        atomics: line.map(|_| numbers[0].into()),
        pending_copies: 0,
    }
}

fn gap(kernel: &str, at: Option<Position>) -> Unchecked {
    let (kernel, reason) = (kernel.into(), "why".into());
    Unchecked { kernel, reason, at }
}

fn plain(report: &Report, source: &str) -> String {
    anstream::adapter::strip_str(&report.to_text(&OneFile(source))).to_string()
}

#[test]
fn the_gravest_verdict_wins() {
    use {Kind::*, Severity::*};
    let verdict = |findings: &[(Kind, Severity)], incomplete: bool| {
        let mut report = simple_race();
        let template = report.findings.remove(0);
        report
            .findings
            .extend(findings.iter().map(|&(kind, severity)| Finding {
                kind,
                severity,
                ..template.clone()
            }));
        report.unchecked.extend(incomplete.then(|| Unchecked {
            kernel: "k".into(),
            reason: "why".into(),
            at: None,
        }));
        (report.verdict().name(), report.verdict().exit_code())
    };
    let (note, race, hang) = ((WriteWrite, Note), (ReadWrite, Error), (Hang, Error));
    assert_eq!(verdict(&[], false), ("clean", 0));
    assert_eq!(verdict(&[note], false), ("benign", 0));
    assert_eq!(verdict(&[], true), ("incomplete", 3));
    assert_eq!(verdict(&[note], true), ("incomplete", 3));
    assert_eq!(verdict(&[note, race], true), ("race", 1));
    assert_eq!(verdict(&[hang, race], true), ("hang", 1));
    assert_eq!(verdict(&[(OutOfBounds, Error), hang], false), ("fault", 1));
    assert_eq!(verdict(&[race, (Trap, Error)], false), ("fault", 1));
}

#[test]
fn json_has_the_fields_of_schema_1() {
    let access = |op, line, column, thread| {
        json!({
            "op": op, "atomic": false, "file": "kernel.cu", "line": line, "column": column,
            "stack": [], "ptx_line": 40, "block": [0, 0, 0], "thread": [thread, 0, 0],
            "symbol": "tile", "ptx_symbol": "_ZZ6reducePfE4tile", "offset": 4, "size": 4,
        })
    };
    let expected = json!({
        "schema": 1, "verdict": "race", "backend": "cpu", "device": null,
        "checked": [], "arch": null,
        "kernel": "reduce", "ptx_kernel": "_Z6reducePf",
        "kernels": [{"kernel": "reduce", "ptx_kernel": "_Z6reducePf", "launches": 1}],
        "findings": [{
            "launches": 1, "fix": null, "suppressed": null, "replay": null, "warps": [],
            "kind": "read-write", "severity": "error", "detail": null,
            "kernel": "reduce", "ptx_kernel": "_Z6reducePf",
            "scopes": ["intra-warp", "inter-warp"],
            "accesses": [access("write", 1, 3, 1), access("read", 2, 7, 0)],
        }],
        "unchecked": [], "warnings": [],
        "stats": {"sites": 0, "sites_instrumented": 0, "thread_instructions": 0, "bytes_copied_back": 0},
    });
    let written: Value = serde_json::from_str(&simple_race().to_json()).unwrap();
    assert_eq!(written, expected);
}

#[test]
fn both_lines_share_a_snippet() {
    let mut report = simple_race();
    report.findings[0].accesses[1].stack = vec![
        position("cub/warp/a.h", 7, 0),
        position("cub/block/b.h", 9, 0),
    ];
    let expected = "\
error[read-write]: data race on `tile` in kernel `reduce`
 --> kernel.cu:1:3
  |
1 |   tile[t] = x; // mine
  |   ^^^^^^^^^^^^ thread (1,0,0) writes 4 bytes at offset 4 of `tile`
2 |   é = next(t);
  |       -------- thread (0,0,0) reads 4 bytes at offset 4 of `tile`
  |
  = note: in block (0,0,0); these lines race within a warp (intra-warp) and between warps (inter-warp)
  = note: thread (0,0,0)'s read is at cub/warp/a.h:7
            inlined into cub/block/b.h:9
            inlined into kernel.cu:2

verdict: race (1 error, kernel `reduce`, backend cpu)
";
    let source = "  tile[t] = x; // mine\r\n  é = next(t);\r\n";
    assert_eq!(plain(&report, source), expected);
}

#[test]
fn a_missing_or_changed_file_still_gives_both_lines() {
    for source in ["", "one line"] {
        let text = plain(&simple_race(), source);
        for part in ["kernel.cu:1", "kernel.cu:2", "writes", "reads", "not found"] {
            assert!(text.contains(part), "no `{part}` in\n{text}");
        }
    }
}

#[test]
fn every_form_has_the_replay_and_the_architecture() {
    let (report, sources) = (everything(), OneFile(""));
    for form in [
        report.to_text(&sources),
        report.to_json(),
        report.to_html(&sources),
        report.to_junit(&sources),
        report.to_sarif(&sources, "/".as_ref()),
    ] {
        assert!(
            form.contains("--seed 7") && form.contains("sm_90"),
            "{form}"
        );
    }
}

#[test]
fn a_module_with_line_information_is_not_told_to_get_some() {
    struct Located;
    impl Sources for Located {
        fn text(&self, _: &str) -> Option<String> {
            Some("st.shared;\nld.shared;\n\t.loc 1 2 3".into())
        }
        fn is_ptx(&self, _: &str) -> bool {
            true
        }
    }
    let text = race(position("k.ptx", 1, 0), position("k.ptx", 2, 0)).to_text(&Located);
    assert!(
        text.contains("no source line") && !text.contains("-lineinfo"),
        "{text}"
    );
}

#[test]
fn ptx_positions_bring_a_hint() {
    let report = race(position("k.ptx", 1, 0), position("k.ptx", 2, 0));
    assert!(plain(&report, "").contains("-lineinfo"));
    assert!(!plain(&simple_race(), "a\nb").contains("-lineinfo"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 192,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_shown_safely(
        lines in prop::collection::vec("[ \t]{0,40}([a =;/#\t\r\x07\x7f\u{9b}\u{202e}é漢🦀\u{301}\u{200d}]|\x1b\\[2J|<script>){0,160}", 0..5),
        name in "([a\n\x07\u{9b}\u{ffff}é`\"&]|<script>|]]>){1,4}",
        offset in prop_oneof![Just(4), Just(i64::MIN), Just(i64::MAX)],
        places in [(0..6u32, 0..220u32), (0..6u32, 0..220u32)],
    ) {
        let mut report = everything();
        for (access, (line, column)) in std::iter::zip(&mut report.findings[0].accesses, places) {
            access.at = position("kernel.cu", line, column);
            access.symbol = Some(name.clone());
            access.stack = vec![position(&name, 1, 1)];
        }
        report.findings[0].accesses[0].offset = offset;
        report.kernels = Report::of_launch(&name).kernels;
        report.device = Some(name.clone());
        report.warnings = vec![name.clone()];
        for finding in &mut report.findings {
            finding.kernel = name.clone();
            finding.detail = Some(name.clone());
            finding.warps.iter_mut().for_each(|row| row.state = name.clone());
            finding.suppressed.iter_mut().for_each(|reason| *reason = name.clone());
        }
        let at = Some(position(&name, 1, 1));
        report.unchecked.push(Unchecked { kernel: name.clone(), reason: name.clone(), at });

        let source = lines.join("\n");
        let sources = OneFile(&source);
        let text = report.to_text(&sources);
        prop_assert!(!text.contains("\x1b[2J"));
        let (json, html, junit) = (report.to_json(), report.to_html(&sources), report.to_junit(&sources));
        let sarif = report.to_sarif(&sources, "/".as_ref());
        for form in [&text.replace('\x1b', ""), &json, &html, &junit, &sarif] {
            let active = form.chars().find(|&c| !matches!(c, '\n' | '\t') && escape::is_active(c));
            prop_assert_eq!(active, None, "{}", form);
        }
        prop_assert!(!html.contains("<script") && !junit.contains("<script") && !junit.contains('\u{ffff}'), "{}", junit);
        prop_assert_eq!(quick_junit::Report::deserialize_from_str(&junit).unwrap().failures, 2);
        prop_assert_eq!(&Report::from_json(&json).unwrap(), &report);
        let parsed: Value = serde_json::from_str(&json).unwrap();
        prop_assert_eq!(parsed["kernel"].as_str(), Some(name.as_str()));
    }
}
