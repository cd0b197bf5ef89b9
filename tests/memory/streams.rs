//! Races between launches, copies, fills and the host.

#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/nvidia.rs"]
mod nvidia;

use std::collections::BTreeSet;
use std::process::Command;

use grace_needs::needs;
use grace_report::{Check, Finding, Scope, Severity, Space, Verdict};

use crate::support::{BINARY, Run, SHARED, build, check, source};

crate::labelled::cases!("memory", "cu", nvcc:
    copy_on_another_stream, dependent_launch_no_wait, managed_read_before_wait,
    pinned_read_before_wait, stream_left_out, streams_ordered_by_event,
);

const STREAMS: &str = "../../memory/sources/streams.cu";
const DEVICE_STREAMS: &str = "../../memory/sources/device_streams.cu";

fn program(file: &str) -> String {
    let flags = match file {
        STREAMS => "-lcuda",
        _ => "-rdc=true --default-stream=per-thread",
    };
    build(file, &format!("{SHARED} -w -g {flags}"))
}

fn run(file: &str, options: &str, words: &[&str]) -> Run {
    let options = format!("--backend cpu {options}");
    check(&options, &[&[program(file).as_str()], words].concat())
}

/// The comment at the end of a line of `file`.
fn comment(file: &str, line: u32) -> String {
    let text = std::fs::read_to_string(source(file)).unwrap();
    let line = text.lines().nth(line as usize - 1).unwrap();
    line.rsplit("// ").next().unwrap().into()
}

/// The comments at the two sides of each finding between launches.
fn sides(file: &str, run: &Run) -> BTreeSet<[String; 2]> {
    let of = |it: &Finding| [0, 1].map(|side| comment(file, it.accesses[side].at.line));
    let findings = run.report.findings.iter();
    findings
        .filter(|it| it.is_between_launches())
        .map(of)
        .collect()
}

/// Each scene is clean, and its racy form has just one finding: a write, then the other side.
fn verify(file: &str, verdict: Verdict, scenes: &[(&str, &str, &str)]) {
    for &(scene, write, other) in scenes {
        println!("{scene}");
        run(file, "", &[scene])
            .ends(Verdict::Clean, 0)
            .prints("ok\n");
        let racy = run(file, "", &[scene, "racy"]);
        racy.ends(verdict, verdict.exit_code().into())
            .prints("ok\n");
        assert_eq!(sides(file, &racy), [[write, other].map(Into::into)].into());
        assert_eq!(racy.report.findings.len(), 1, "{}", racy.report.to_json());
    }
}

#[needs(nvcc)]
#[test]
fn streams_events_graphs_and_waits_order_launches() {
    let scenes = "legacy_waits legacy_holds through_legacy event_too_early event_queried \
        stream_queried stream_destroyed free_waits download_waits device_copy_does_not_wait \
        host_function value threads threads_side_by_side captured built after_graph new_buffers";
    let scenes = scenes
        .split_whitespace()
        .map(|it| (it, "produce", "consume"));
    verify(STREAMS, Verdict::Race, &Vec::from_iter(scenes));
}

#[needs(nvcc)]
#[test]
fn copies_fills_and_allocations_race_by_their_bytes() {
    let scenes = [
        ("memset", "memset", "consume"),
        ("two_copies", "first copy", "second copy"),
        ("columns", "left columns", "right columns"),
        ("registered", "produce", "from registered"),
        ("interleaved", "every_other", "every_other"),
        ("atomics", "count", "count_in_block"),
        ("constant", "to constant", "scale"),
        ("variable", "tabulate", "from variable"),
        ("before_allocation", "produce", "allocation"),
        ("flag", "publish_late", "await"),
    ];
    verify(STREAMS, Verdict::Race, &scenes);
    // The free is not ordered after the allocation either.
    run(STREAMS, "", &["early_free"]).ends(Verdict::Clean, 0);
    let racy = run(STREAMS, "", &["early_free", "racy"]);
    assert!(sides(STREAMS, &racy).contains(&["produce", "free"].map(Into::into)));
}

#[needs(nvcc)]
#[test]
fn the_same_values_a_staged_copy_and_a_kernel_that_has_exited_give_notes() {
    let scenes = [
        ("same_values", "produce", "produce"),
        ("pageable_upload", "upload", "consume"),
        ("dependent_on_exit", "produce", "secondary"),
    ];
    verify(STREAMS, Verdict::Benign, &scenes);
}

#[needs(nvcc)]
#[test]
fn only_a_race_that_is_an_error_explains_an_undefined_value() {
    run(STREAMS, "", &["reader_first"]).ends(Verdict::Race, 1);
    run(STREAMS, "", &["short_upload"]).ends(Verdict::Fault, 1);
}

#[needs(nvcc)]
#[test]
fn the_host_must_wait_before_it_uses_memory() {
    let scenes = [
        ("host_reads", "produce", "host reads"),
        ("host_reads_field", "count", "host reads field"),
        ("own_handler", "count", "host reads first"),
        ("host_reads_variable", "set_total", "host reads total"),
        ("host_reads_download", "download", "host reads pinned"),
        ("host_reads_few", "short download", "host reads few"),
        ("host_overwrites_few", "host writes few", "short upload"),
        ("host_overwrites", "host writes pinned", "pinned upload"),
    ];
    verify(STREAMS, Verdict::Race, &scenes);
}

#[needs(nvcc)]
#[test]
fn flags_neighbours_and_the_heap_give_no_false_alarm() {
    for scene in [
        "host_fills_next_part",
        "host_saves_last_part",
        "host_polls",
        "kernel_polls_host",
        "kernel_polls_host_function",
        "host_function_reads_file",
        "query_of_finished_work",
        "thread_reads_file_for_host_function",
        "host_flag_plain",
        "host_flag_in_thread",
        "handed_over_under_lock",
        "heap",
    ] {
        run(STREAMS, "", &[scene])
            .ends(Verdict::Clean, 0)
            .prints("ok\n");
    }
}

#[needs(nvcc)]
#[test]
fn only_a_flag_that_is_waited_for_orders_what_it_released() {
    let scenes = [
        ("fence_alone", "fence_last", "host reads fenced"),
        ("system_atomic", "count_for_host", "consume"),
        ("host_flag_unread", "publish", "consume"),
        ("host_flag_early", "publish_late", "consume"),
        ("counter", "publish", "await_or_count"),
        ("lock", "write_then_lock", "lock_then_read"),
    ];
    verify(STREAMS, Verdict::Race, &scenes);
}

/// Like [`verify`], for races that a busy machine hides if it stops the program at the wrong time.
fn verify_in_some_run(file: &str, verdict: Verdict, scenes: &[(&str, &str, &str)]) {
    for &(scene, write, other) in scenes {
        println!("{scene}");
        run(file, "", &[scene])
            .ends(Verdict::Clean, 0)
            .prints("ok\n");
        let mut tries = (0..10).map(|_| run(file, "", &[scene, "racy"]));
        let racy = tries.find(|it| it.report.verdict() == verdict).unwrap();
        assert_eq!(sides(file, &racy), [[write, other].map(Into::into)].into());
    }
}

#[needs(nvcc)]
#[test]
fn other_streams_overtake_a_host_function() {
    let scenes = [
        ("host_function_elsewhere", "produce", "consume"),
        ("host_function_fills", "function writes", "upload of filled"),
        ("work_behind_host_function", "produce", "consume"),
        (
            "download_behind_host_function",
            "late download",
            "host reads late",
        ),
    ];
    verify_in_some_run(STREAMS, Verdict::Race, &scenes);
    let scenes = [("launch_behind_host_function", "produce", "consume")];
    verify_in_some_run(DEVICE_STREAMS, Verdict::Race, &scenes);
    let scenes = [(
        "host_function_after_wait",
        "late function",
        "awaited upload",
    )];
    verify_in_some_run(STREAMS, Verdict::Benign, &scenes);
}

#[needs(nvcc)]
#[test]
fn a_query_whose_answer_is_ignored_is_no_wait() {
    let scenes = [
        "stream_answer_ignored",
        "event_answer_ignored",
        "time_ignored",
    ];
    let scenes = scenes.map(|it| (it, "produce", "consume"));
    verify_in_some_run(STREAMS, Verdict::Race, &scenes);
}

#[needs(nvcc)]
#[test]
fn a_dependent_launch_must_wait() {
    let scenes = [
        ("dependent", "primary_write", "secondary"),
        ("dependent_captured", "primary_write", "secondary"),
        ("dependent_overwrites", "produce", "primary_read"),
        ("dependent_read_only", "primary_write", "read_only"),
        ("dependent_on_two", "trigger_first", "consume"),
    ];
    verify(STREAMS, Verdict::Race, &scenes);
}

#[needs(nvcc)]
#[test]
fn children_and_default_streams_per_thread() {
    let scenes = [
        ("siblings", "produce", "consume"),
        ("tail", "produce", "consume"),
        ("parent", "parent", "consume"),
        ("two_threads", "produce", "consume"),
        ("synchronous_copy", "produce", "copy"),
    ];
    verify(DEVICE_STREAMS, Verdict::Race, &scenes);
}

#[needs(nvcc)]
#[test]
fn a_finding_has_both_host_lines_and_names_its_buffer() {
    let racy = run(STREAMS, "", &["new_buffers", "racy"]);
    let finding = &racy.report.findings[0];
    assert_eq!(
        (&*finding.scopes, finding.launches),
        (&[Scope::InterLaunch][..], 5)
    );
    let calls = finding
        .works()
        .map(|work| comment(STREAMS, work.host_stack[0].line.unwrap()));
    assert_eq!(Vec::from_iter(calls), ["first call", "second call"]);
    let write = &finding.accesses[0];
    let buffer = write.buffer.as_ref().unwrap();
    assert_eq!(
        (write.space, &*buffer.name()),
        (Some(Space::Global), "argument 0")
    );
    let allocated = buffer.allocation.as_ref().unwrap().host_stack[0].line;
    assert_eq!(comment(STREAMS, allocated.unwrap()), "new buffer");
}

#[needs(nvcc)]
#[test]
fn every_format_tells_of_both_sides_and_of_a_remedy() {
    for format in ["text", "html", "sarif", "junit"] {
        let mut grace = Command::new(BINARY);
        grace.args(["run", "--backend", "cpu", "--format", format, "--"]);
        let output = grace.args([&program(STREAMS), "memset", "racy"]).output();
        let report = String::from_utf8(output.unwrap().stderr).unwrap();
        for words in [
            "between a fill and kernel",
            "the fill writes the same bytes",
            "the fill is on the default stream",
            "launch 1, on non-blocking stream 1",
            "record an event after the fill",
        ] {
            assert!(report.contains(words), "{words}\n{report}");
        }
    }
}

#[needs(nvcc)]
#[test]
fn such_a_race_can_be_left_out_allowed_or_accepted() {
    let racy = |options: &str| run(STREAMS, options, &["two_copies", "racy"]);
    let unchecked = racy("--check shared");
    assert_eq!(
        unchecked.ends(Verdict::Clean, 0).report.checked,
        [Check::Shared]
    );
    let captures = tempfile::tempdir().unwrap();
    let capture = format!("--capture {}", captures.path().display());
    run(STREAMS, &capture, &["event_too_early"]).ends(Verdict::Clean, 0);
    run(STREAMS, &capture, &["event_too_early", "racy"]).ends(Verdict::Race, 1);
    racy("--check streams").ends(Verdict::Race, 1);
    racy("--allow read-write").ends(Verdict::Benign, 0);
    let folder = tempfile::tempdir().unwrap();
    let baseline = format!("--baseline {}/accepted.json", folder.path().display());
    racy(&format!("{baseline} --update-baseline"));
    let accepted = racy(&baseline);
    assert_eq!(accepted.report.findings[0].severity, Severity::Note);
    assert_eq!(accepted.report.warnings, [""; 0]);
}

#[needs(GRACE_PYTHON)]
#[test]
fn pytorch_operators_keep_to_their_streams() {
    crate::labelled::verify("memory/cases/torch_side_stream.py");
}

#[needs(nvcc, GRACE_PYTHON)]
#[test]
fn cublas_races_by_its_elements() {
    crate::labelled::verify_with("memory/cases/cublas_on_another_stream.cu", &nvidia::FLAGS);
}
