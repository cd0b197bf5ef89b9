//! Reports are merged, stored and read back.

use super::*;

#[test]
fn a_report_reads_back_whole() {
    for report in [everything(), simple_race(), Report::default()] {
        assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);
    }
}

/// The fewest fields that schema 1 has ever had.
const OLDEST: &str = r#"{
  "schema": 1, "verdict": "race", "backend": "gpu",
  "findings": [{
    "kind": "read-write", "severity": "error", "kernel": "reduce", "scopes": ["intra-warp"],
    "accesses": [
      {"op": "write", "file": "k.cu", "line": 12, "block": [0,0,0], "thread": [1,0,0], "symbol": "tile", "offset": 4, "size": 4},
      {"op": "read", "file": "k.cu", "line": 15, "block": [0,0,0], "thread": [0,0,0], "symbol": "tile", "offset": 4, "size": 4}
    ]
  }],
  "unchecked": [],
  "stats": {"sites": 9, "sites_instrumented": 2, "thread_instructions": 0, "bytes_copied_back": 0}
}"#;

#[test]
fn reports_with_fewer_or_more_fields_open() {
    let report = Report::from_json(OLDEST).unwrap();
    assert_eq!((report.verdict(), report.launches()), (Verdict::Race, 1));
    assert_eq!(report.findings[0].kernel, "reduce");
    assert_eq!(report.findings[0].lines(), [("k.cu", 12), ("k.cu", 15)]);
    let later = OLDEST.replace("\"size\"", "\"colour\": [1], \"size\"");
    assert_eq!(Report::from_json(&later).unwrap(), report);
    let tour = format!(r#"{{"schema": 1, "as_expected": true, "reports": [{OLDEST}, {OLDEST}]}}"#);
    assert_eq!(Report::from_json(&tour).unwrap().findings[0].launches, 2);
}

#[test]
fn what_is_not_a_report_is_refused() {
    for (text, cause) in [
        (
            OLDEST.replace("\"schema\": 1", "\"schema\": 2"),
            "has schema 2",
        ),
        (
            OLDEST.replace("read-write", "novel"),
            "unknown variant `novel`",
        ),
        (
            OLDEST.replace("findings", "sites"),
            "missing field `findings`",
        ),
        (OLDEST[..200].into(), "line 6"),
        ("[".repeat(100_000), "not a JSON report"),
    ] {
        let error = Report::from_json(&text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn merging_keeps_one_finding_for_each_kernel_kind_and_pair_of_lines() {
    let changed = |change: fn(&mut Finding)| {
        let mut report = simple_race();
        report.stats.thread_instructions = 10;
        report.unchecked.push(gap("k", None));
        change(&mut report.findings[0]);
        report
    };
    let mut merged = Report::default();
    merged.merge(changed(|f| {
        (f.severity, f.scopes) = (Severity::Note, vec![Scope::InterBlock])
    }));
    merged.merge(changed(|f| f.accesses[0].thread = [9, 0, 0]));
    merged.merge(changed(|f| f.accesses.reverse()));
    merged.merge(changed(|f| f.accesses[0].at.column = 1));
    let [finding] = merged.findings.as_slice() else {
        panic!("{merged:?}");
    };
    assert_eq!((finding.severity, finding.launches), (Severity::Error, 4));
    assert_eq!(finding.accesses[0].thread, [9, 0, 0]);
    let within_launch = [Scope::IntraWarp, Scope::InterWarp, Scope::InterBlock];
    assert_eq!(finding.scopes, within_launch);

    merged.merge(changed(|f| f.accesses[0].at.line = 5));
    merged.merge(changed(|f| f.kind = Kind::WriteWrite));
    merged.merge(changed(|f| f.kernel = "other".into()));
    merged.merge(Report::of_launch("other"));
    assert_eq!((merged.findings.len(), merged.unchecked.len()), (4, 1));
    assert_eq!(merged.stats.thread_instructions, 70);
    let summary = "race (4 errors, 1 warning, 8 launches of 2 kernels, backend cpu)\n";
    assert!(plain(&merged, "").ends_with(summary));

    // A race between launches has another remedy, even on the same lines.
    merged.merge(changed(|f| f.scopes = vec![Scope::InterLaunch]));
    assert_eq!(merged.findings.len(), 5);
}

#[test]
fn a_report_of_no_launch_is_incomplete_and_says_why() {
    let (report, sources) = (Report::default(), OneFile(""));
    assert_eq!(report.verdict(), Verdict::Incomplete);
    let sarif = report.to_sarif(&sources, "/".as_ref());
    for form in [
        plain(&report, ""),
        report.to_html(&sources),
        report.to_junit(&sources),
        sarif,
    ] {
        assert!(form.contains("no kernel was launched"), "{form}");
    }
}

#[test]
fn a_large_epoch_keeps_its_collisions() {
    let touch = |n: u32| Touch {
        site: 0,
        thread: n % 1024,
        offset: n.into(),
        collides: n >= 19_990,
    };
    let touches = (0..20_000).chain(0..20_000).map(touch);
    let epoch = Epoch::new([1024, 1, 1], Vec::new(), touches.collect());
    assert_eq!(epoch.touches.len(), Epoch::MAX_TOUCHES);
    assert_eq!(epoch.omitted as usize, 20_000 - Epoch::MAX_TOUCHES);
    assert_eq!(epoch.touches.iter().filter(|t| t.collides).count(), 10);
}
