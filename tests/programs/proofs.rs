//! What is proved of a program's kernels, and for which of their launches.

use std::path::Path;

use grace_launch::{Argument, Launch};
use grace_needs::needs;
use grace_report::Verdict;

use crate::support::*;

fn values() -> String {
    build("values.cu", SHARED)
}

/// The arguments that make `replay.cpp` launch this, unless it has tensor maps or structs.
fn replay_arguments(launch: &Launch, folder: &Path) -> Option<Vec<String>> {
    let save = |name: String, bytes: &[u8]| {
        std::fs::write(folder.join(&name), bytes).unwrap();
        folder.join(name).display().to_string()
    };
    let shape = launch.shape;
    let numbers = [&shape.grid[..], &shape.block, &[shape.shared_bytes]].concat();
    let mut words = vec![
        save("kernel.ptx".into(), launch.ptx.as_bytes()),
        launch.kernel().name.to_string(),
    ];
    words.extend(numbers.iter().map(u32::to_string));
    for (index, argument) in launch.arguments.iter().enumerate() {
        words.push(match argument {
            Argument::Value(bytes) => save(format!("{index}.value"), bytes),
            Argument::Buffer(bytes) => save(format!("{index}.buffer"), bytes),
            _ => return None,
        });
    }
    Some(words)
}

#[needs(nvcc)]
#[test]
fn the_corpus_has_the_same_probes_and_findings_as_programs_as_by_launch_file() {
    let replay = build("replay.cpp", "-cudart none -lcuda");
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus");
    let (folder, mut without_probes) = (tempfile::tempdir().unwrap(), 0);
    for case in grace_corpus::cases(&corpus).unwrap() {
        let launch = Launch::from_file(case.launch_file()).unwrap();
        let Some(words) = replay_arguments(&launch, folder.path()) else {
            continue;
        };
        let command: Vec<&str> = [&replay].into_iter().chain(&words).map(|w| &**w).collect();
        // A program that loads its PTX from a file gets sm_90 unless it is told otherwise.
        let options = match launch.ptx.contains(".target sm_100") {
            true => "--backend cpu --arch sm_100",
            false => "--backend cpu",
        };
        let report = check(options, &command).report;
        let probes = grace_engine::analyze(&launch).stats.sites_instrumented;
        assert_eq!(report.stats.sites_instrumented, probes, "{}", case.name);
        assert_eq!(case.compare_report(&report), [""; 0], "{}", case.name);
        without_probes += usize::from(probes == 0);
    }
    assert!(without_probes > 0);
}

#[needs(nvcc)]
#[test]
fn a_proof_holds_only_for_its_values_on_a_stream_and_in_a_graph() {
    let program = values();
    for backend in BACKENDS {
        for way in ["stream", "node", "graph"] {
            // A shift that is safe reads what was never written.
            let options = format!("--backend {backend} --check shared");
            let safe = check(&options, &[&program, way, "64", "0", "100", "64"]);
            let stats = safe.ends(Verdict::Clean, 0).report.stats;
            assert_eq!((stats.sites, stats.sites_instrumented), (8, 0), "{way}");
            let racy = check(&options, &[&program, way, "64", "1", "64"]);
            racy.ends(Verdict::Race, 1).races("values.cu", &["shift"]);
            assert_eq!(racy.report.stats.sites_instrumented, 2, "{way}");
        }
    }
}

#[needs(nvcc)]
#[test]
fn a_thousand_values_take_one_instrumented_kernel_and_the_last_is_still_checked() {
    let (program, folder) = (values(), tempfile::tempdir().unwrap());
    let keep = format!("GRACE_TWINS={}", folder.path().display());
    let values: Vec<String> = (64..1063).chain([1]).map(|n| n.to_string()).collect();
    let mut command = vec!["env", &keep, &program, "stream"];
    command.extend(values.iter().map(String::as_str));
    let run = check("--backend gpu-sim", &command);
    run.ends(Verdict::Race, 1).races("values.cu", &["shift"]);
    assert_eq!(run.report.launches(), 1000);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[needs(nvcc)]
#[test]
fn a_last_block_reduction_is_not_traced() {
    let program = values();
    let stats = |options| {
        let run = check(options, &[&program, "last", "0"]);
        run.ends(Verdict::Clean, 0).report.stats
    };
    let (spared, traced) = (
        stats("--backend gpu-sim"),
        stats("--backend gpu-sim --no-static"),
    );
    assert!(spared.sites_instrumented > 0);
    assert!(
        spared.bytes_copied_back * 100 < traced.bytes_copied_back,
        "{spared:?} {traced:?}"
    );
    for backend in BACKENDS {
        check(&format!("--backend {backend}"), &[&program, "last", "1"])
            .ends(Verdict::Race, 1)
            .races("values.cu", &["last_block"]);
    }
}

#[needs(nvcc)]
#[test]
fn order_that_passes_through_global_memory_is_followed() {
    let program = values();
    for backend in BACKENDS {
        let options = format!("--backend {backend}");
        check(&options, &[&program, "handover", "0"]).ends(Verdict::Clean, 0);
        check(&options, &[&program, "handover", "1"])
            .ends(Verdict::Race, 1)
            .races("values.cu", &["handover"]);
    }
}

#[needs(nvcc)]
#[test]
fn a_shared_address_from_the_host_is_never_clean() {
    let program = build("escape.cu", SHARED);
    for backend in BACKENDS {
        // The race that is not seen would show as a read of what was never written.
        check(&format!("--backend {backend} --check shared"), &[&program])
            .ends(Verdict::Incomplete, Verdict::Incomplete.exit_code().into())
            .misses("`ld.u32` reached shared memory")
            .misses("`--no-static` checks it");
        check(&format!("--backend {backend} --no-static"), &[&program])
            .ends(Verdict::Race, 1)
            .races("escape.cu", &["escape"]);
    }
}
