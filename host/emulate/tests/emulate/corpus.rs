//! The corpus's kernels leave the bytes that a CPU computed, or stop as their labels say.

use std::path::{Path, PathBuf};

use grace_emulate::{FaultKind, Stop};
use grace_launch::Launch;
use grace_ptx::Space;
use serde_json::Value;

use crate::support::{run_launch, schedules};

struct Case {
    folder: PathBuf,
    launch: Launch,
    expected: Value,
}

fn cases(tier: &str) -> Vec<Case> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/corpus");
    let load = |folder: PathBuf| {
        let label = std::fs::read(folder.join("expect.json")).ok()?;
        let expected: Value = serde_json::from_slice(&label).unwrap();
        (expected["tier"] == tier).then(|| Case {
            launch: Launch::from_file(folder.join("launch.toml")).unwrap(),
            folder,
            expected,
        })
    };
    let folders = corpus
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders.filter_map(load).collect();
    assert!(!cases.is_empty());
    cases
}

fn assert_outputs(case: &Case, buffers: &[Vec<u8>]) {
    let floats = |bytes: &[u8]| bytemuck::pod_collect_to_vec::<u8, f32>(bytes);
    let is_close = |(a, b): (f32, f32)| (a - b).abs() <= 1e-4 * b.abs() + 1e-6;
    for (index, file) in case.expected["cpu_outputs"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let expected = std::fs::read(case.folder.join(file.as_str().unwrap())).unwrap();
        let found = &buffers[index.parse::<usize>().unwrap()];
        let agrees = *found == expected
            || (case.expected["exact"] == false
                && floats(found)
                    .into_iter()
                    .zip(floats(&expected))
                    .all(is_close));
        assert!(agrees, "argument {index} of {:?}", case.folder);
    }
}

#[test]
fn cases_finish_with_their_outputs() {
    for case in ["core", "async", "hopper", "blackwell"]
        .into_iter()
        .flat_map(cases)
    {
        // A race can make an index of poisoned memory, so it gets only the fair schedule.
        let count = if case.expected["verdict"] == "race" {
            1
        } else {
            3
        };
        for config in &schedules()[..count] {
            let (outcome, buffers) = run_launch(&case.launch, config);
            assert_eq!(outcome.stop, None, "{:?}", case.folder);
            assert_outputs(&case, &buffers);
        }
    }
}

#[test]
fn hang_cases_hang() {
    for case in cases("hang") {
        for config in schedules() {
            match run_launch(&case.launch, &config).0.stop {
                Some(Stop::Hang(hang)) => assert!(!hang.rows.is_empty()),
                other => panic!("{:?}: {other:?}", case.folder),
            }
        }
    }
}

#[test]
fn fault_cases_overrun_shared_memory() {
    for case in cases("fault") {
        for config in schedules() {
            let Some(Stop::Fault(fault)) = run_launch(&case.launch, &config).0.stop else {
                panic!("{:?} did not fault", case.folder);
            };
            assert_eq!(
                (fault.kind, fault.space),
                (FaultKind::OutOfBounds, Space::Shared)
            );
        }
    }
}
