//! The files that earlier releases wrote keep their meaning.

use grace_needs::needs;
use serde_json::json;

use crate::Folder;

fn released() -> Folder {
    let folder = Folder::empty();
    folder.copy("tests/cli/released/95d5fa0", "");
    folder
}

#[test]
fn launch_files_and_captures_still_race() {
    let folder = released();
    for target in ["launch.toml", "capture"] {
        let run = folder.grace(&format!("run {target} --no-fix"));
        run.exits(1).prints("verdict: race (1 error");
    }
}

#[test]
fn a_stored_report_opens_and_merges_with_a_new_one() {
    let folder = released();
    let report = folder
        .grace("report report.json --format json")
        .exits(1)
        .json();
    assert_eq!(report["verdict"], "race");
    assert_eq!(report["checked"], json!(["shared"]));
    folder
        .grace("run launch.toml --no-fix --format json -o new.json")
        .exits(1);
    let merged = folder.grace("report report.json new.json").exits(1);
    merged
        .prints("seen in 2 launches")
        .prints("verdict: race (1 error");
}

#[test]
fn a_baseline_and_suppressions_still_accept_their_race() {
    let folder = released();
    for file in [
        "--baseline baseline.json",
        "--suppressions suppressions.toml",
    ] {
        let run = folder.grace(&format!("run launch.toml --no-fix {file}"));
        run.exits(0).prints("verdict: benign (1 suppressed");
    }
}

#[needs(nvcc)]
#[test]
fn a_baseline_of_an_inlined_race_excuses_it_and_not_a_new_one() {
    let folder = released();
    let run = "run inlined.cu --grid 1 --block 64 --arg i32[128] --no-fix --baseline inlined-baseline.json";
    folder
        .grace(run)
        .exits(0)
        .prints("verdict: benign (1 suppressed");
    folder.edit("inlined.cu", |code| code.replace("#ifndef BUG", "#if 0"));
    let run = folder.grace(run).exits(1);
    run.prints("error[read-write]: data race on `b`")
        .prints("verdict: race (1 error, 1 warning, 1 suppressed");
}
