//! What becomes of origins when reports are merged and stored.

use crate::{Finding, HostFrame, Kind, Origin, Report, Severity};

fn found_in(test: &str, severity: Severity) -> Report {
    let origin = Origin {
        test: Some(test.into()),
        host_stack: vec![HostFrame::default()],
        ..Origin::default()
    };
    let finding = Finding {
        severity,
        origin: Some(origin),
        ..Finding::new(Kind::WriteWrite, "k")
    };
    Report {
        findings: vec![finding],
        ..Report::of_launch("k")
    }
}

#[test]
fn an_error_names_each_test_in_which_it_is_an_error_once() {
    let mut report = found_in("benign", Severity::Note);
    report.merge_all(["a", "b", "a", "b"].map(|test| found_in(test, Severity::Error)));
    report.merge(found_in("benign too", Severity::Note));
    let origin = report.findings[0].origin.as_ref().unwrap();
    assert_eq!(Vec::from_iter(origin.tests()), ["a", "b"]);
    assert_eq!(Report::from_json(&report.to_json()).unwrap(), report);
}
