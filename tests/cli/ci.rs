//! What a CI job uses: SARIF, JUnit, suppressions, baselines and stored reports.
//!
//! `sarif-schema-2.1.0.json` is the OASIS SARIF Technical Committee's schema, unchanged, as the
//! `serde-sarif` crate carries it.

use grace_needs::needs;
use std::fs;

use serde_json::{Value, json};

use crate::{FIXED, Folder, RACY, Run, repository};

const SUPPRESSION: &str =
    "version = 1\n\n[[suppress]]\nkernel = \"reduce\"\nreason = \"runs on sm_60 only\"\n";

/// A checkout with a kernel for each verdict, each in its own folder, and their stored reports.
fn project() -> Folder {
    let folder = Folder::empty();
    fs::create_dir(folder.path(".git")).unwrap();
    for (case, name, code) in [
        (RACY, "racy é", 1),
        ("transpose_half_fixed", "clean", 0),
        ("hang_barrier_ids", "hang", 1),
        ("fault_static_overrun", "fault", 1),
        ("distinct_bytes_benign", "benign", 0),
        ("scan_in_place_fixed", "incomplete", 3),
    ] {
        folder.copy(&format!("tests/corpus/{case}"), name);
        if name == "incomplete" {
            make_incomplete(&folder, "incomplete/kernel.ptx");
        }
        let report = format!("{}.json", name.split(' ').next().unwrap());
        Run::of(
            folder
                .command(&format!("run --no-fix --format json -o {report}"))
                .arg(name),
        )
        .exits(code);
    }
    folder
}

const REPORTS: &str = "racy.json clean.json hang.json fault.json benign.json incomplete.json";

/// Adds an instruction that is not modelled at the end, after everything else has run.
fn make_incomplete(folder: &Folder, ptx: &str) {
    folder.edit(ptx, |ptx| {
        ptx.replace("\tret;", "\trendezvous.shared 0;\n\tret;")
    });
}

#[needs(check-jsonschema)]
#[test]
fn sarif_fits_its_schema_and_names_files_from_the_checkouts_root() {
    let folder = project();
    let mut inside = folder.command("run launch.toml --format sarif");
    let run = Run::of(inside.current_dir(folder.path("racy é"))).exits(1);
    folder.write("race.sarif", &run.stdout);
    let result = &run.json()["runs"][0]["results"][0];
    assert_eq!(
        (&result["ruleId"], &result["level"]),
        (&json!("read-write"), &json!("error"))
    );
    let [write, read] = [0, 1].map(|index| &result["relatedLocations"][index]["physicalLocation"]);
    assert_eq!(&result["locations"][0]["physicalLocation"], write);
    assert_eq!(write["artifactLocation"]["uri"], "racy%20%C3%A9/kernel.cu");
    assert_eq!(
        [&write["region"]["startLine"], &read["region"]["startLine"]],
        [16, 15]
    );

    folder.write(
        "s.toml",
        &format!("{SUPPRESSION}[[suppress]]\nfile = 'gone.cu'\nreason = 'old'"),
    );
    let run = folder.grace(&format!(
        "report {REPORTS} --suppressions s.toml --format sarif"
    ));
    folder.write("all.sarif", &run.stdout);
    let all = &run.exits(1).json()["runs"][0];
    let of_rule = |rule: &str| {
        let mut results = all["results"].as_array().unwrap().iter();
        results.find(|result| result["ruleId"] == rule).expect(rule)
    };
    for (rule, file) in [
        ("hang", "hang"),
        ("out-of-bounds", "fault"),
        ("unchecked", "incomplete"),
    ] {
        let location = &of_rule(rule)["locations"][0]["physicalLocation"];
        assert_eq!(
            location["artifactLocation"]["uri"],
            format!("{file}/kernel.cu")
        );
    }
    assert_eq!(
        of_rule("read-write")["suppressions"][0]["justification"],
        "runs on sm_60 only"
    );
    assert_eq!(all["invocations"][0]["executionSuccessful"], false);
    assert!(
        all["invocations"]
            .to_string()
            .contains("matches no finding")
    );

    folder
        .grace("run clean --format sarif -o clean.sarif")
        .exits(0);
    let schema = repository().join("tests/cli/sarif-schema-2.1.0.json");
    let check = |files: &str| {
        let words = format!("{files} --regex-variant nonunicode --schemafile");
        Run::of(folder.tool("check-jsonschema", &words).arg(&schema))
    };
    check("race.sarif all.sarif clean.sarif").exits(0);
    folder.edit("race.sarif", |sarif| {
        sarif.replace("\"error\"", "\"fatal\"")
    });
    check("race.sarif").exits(1);
}

#[test]
fn junit_passes_only_what_was_checked_and_is_free_of_errors() {
    let folder = project();
    folder.write("s.toml", SUPPRESSION);
    for (arguments, code, counts) in [
        ("clean.json benign.json", 0, (0, 0, 0)),
        ("incomplete.json", 3, (0, 1, 0)),
        ("hang.json fault.json", 1, (2, 0, 0)),
        ("racy.json", 1, (1, 0, 0)),
        ("racy.json --suppressions s.toml", 0, (0, 0, 1)),
    ] {
        let run = folder
            .grace(&format!("report {arguments} --format junit"))
            .exits(code);
        let report = quick_junit::Report::deserialize_from_str(&run.stdout).unwrap();
        let suite = &report.test_suites[0];
        assert!(suite.tests > 0);
        assert_eq!(
            (suite.failures, suite.errors, suite.skipped),
            counts,
            "{}",
            run.stdout
        );
    }
    let run = folder.grace("report racy.json --format junit");
    run.prints("classname=\"reduce\"").prints("v[t] = sum;");
}

#[test]
fn a_stored_report_reads_as_the_run_did() {
    let folder = Folder::case(RACY);
    for target in ["launch.toml", "reduction-racy"] {
        let direct = folder.grace(&format!("run {target} --fix-time 300")).stdout;
        folder.grace(&format!(
            "run {target} --fix-time 300 --format json -o r.json"
        ));
        let stored = folder.grace("report r.json").exits(1).stdout;
        assert!(
            stored.contains("--> ") && direct.ends_with(&stored),
            "{direct}\n{stored}"
        );
    }
    folder.edit("r.json", |text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    });
    folder
        .grace("report r.json r.json")
        .exits(1)
        .prints("seen in 2 launches");
    folder
        .grace("report r.json -o r.json")
        .refuses("would overwrite");
    folder
        .grace("report launch.toml")
        .refuses("launch.toml: not a JSON report");
}

#[test]
fn a_suppression_passes_the_check_until_it_is_stale() {
    let (racy, fixed) = (Folder::case(RACY), Folder::case(FIXED));
    let command = "run launch.toml --suppressions s.toml";
    for folder in [&racy, &fixed] {
        folder.write(
            "s.toml",
            &format!("\u{feff}{}", SUPPRESSION.replace('\n', "\r\n")),
        );
    }
    let run = racy.grace(command).exits(0);
    run.prints("suppressed: runs on sm_60 only")
        .prints("verdict: benign (1 suppressed");
    let stale = "s.toml:3: this suppression matches no finding";
    fixed.grace(command).exits(0).prints(stale);
    fixed
        .grace(&format!("{command} --format sarif -o out"))
        .exits(0)
        .mentions(stale);
    make_incomplete(&racy, "kernel.ptx");
    racy.grace(command).exits(3);
}

#[test]
fn a_baseline_passes_old_races_and_fails_new_ones() {
    let folder = Folder::case(RACY);
    let command = "run launch.toml --baseline b.json";
    folder.grace(command).refuses("add --update-baseline");
    folder
        .grace(&format!("{command} --update-baseline"))
        .exits(0);
    let recorded = folder.read("b.json");
    folder
        .grace(command)
        .exits(0)
        .prints("in the baseline b.json");
    folder
        .grace("run reduction-racy --baseline b.json")
        .exits(1);

    // The same kernel, a hundred lines further down.
    folder.edit("kernel.cu", |source| "\n".repeat(100) + source);
    folder.edit("kernel.ptx", |ptx| {
        ptx.replace(".loc\t1 15 ", ".loc\t1 115 ")
            .replace(".loc\t1 16 ", ".loc\t1 116 ")
    });
    folder.grace(command).exits(0).prints("kernel.cu:115");
    folder.edit("kernel.cu", |source| {
        source.replace("v[t] = sum;", "v[t] = +sum;")
    });
    folder.grace(command).exits(1).prints("matches no finding");
    assert_eq!(folder.read("b.json"), recorded);

    folder.copy(&format!("tests/corpus/{FIXED}"), "");
    folder
        .grace(&format!("{command} --update-baseline"))
        .exits(0)
        .prints("verdict: clean");
    let baseline: Value = serde_json::from_slice(&folder.read("b.json")).unwrap();
    assert_eq!(baseline, json!({"baseline_version": 1, "findings": []}));
}

#[test]
fn bad_files_are_refused_before_the_run_and_left_alone() {
    let folder = Folder::case(RACY);
    folder.write("s.toml", SUPPRESSION);
    folder.write("mute.toml", "version = 1\n[[suppress]]\nkernel = '*'\n");
    folder.write("notes.json", "{\"mine\": 1}");
    for (options, message) in [
        ("--suppressions gone.toml", "cannot read gone.toml"),
        (
            "--suppressions mute.toml",
            "mute.toml:2: each suppression needs a `reason`",
        ),
        ("--suppressions s.toml -o s.toml", "would overwrite"),
        ("--baseline notes.json --update-baseline", "not a baseline"),
        (
            "--baseline b.json --update-baseline -o b.json",
            "would overwrite",
        ),
        ("--baseline gone/b.json --update-baseline", "cannot write"),
        ("--update-baseline", "--baseline"),
    ] {
        let run = folder
            .grace(&format!("run launch.toml {options}"))
            .refuses(message);
        assert!(!run.stderr.contains("using --backend"), "{}", run.stderr);
    }
    assert_eq!(folder.read("s.toml"), SUPPRESSION.as_bytes());
    assert_eq!(folder.read("notes.json"), b"{\"mine\": 1}");
    assert!(!folder.path("b.json").exists());
}
