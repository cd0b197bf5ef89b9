//! Every case of the corpus gets its verdict, its lines and its outputs, in every mode.

use std::path::Path;

use grace_corpus::Case;
use grace_engine::{Backend, CopyBack, Limits, Options, Session};
use grace_launch::Launch;

/// Tables that fill after seven entries, a ring for one message, two slots and no spare shared memory.
const CRAMPED: Limits = Limits {
    table_rows: 8,
    ring_rows: 1,
    slots: 2,
    spare_shared: 0,
};

fn cases(tiers: &[&str]) -> Vec<Case> {
    let mut cases =
        grace_corpus::cases(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus")).unwrap();
    cases.retain(|case| tiers.contains(&case.tier.as_str()));
    assert!(!cases.is_empty());
    cases
}

fn check_all(tiers: &[&str], backend: Backend, options: &Options) {
    let mut session = Session::open(backend).unwrap();
    let mut wrong = Vec::new();
    for case in cases(tiers) {
        let launch = Launch::from_file(case.launch_file()).unwrap();
        let checked = session.check(&launch, options).unwrap();
        let mut faults = case.compare_report(&checked.report);
        faults.extend(case.compare_outputs(&checked.buffers));
        wrong.extend(faults.iter().map(|fault| format!("{}: {fault}", case.name)));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn finishing(backend: Backend, options: Options) {
    check_all(
        &["core", "fault", "async", "hopper", "blackwell", "misuse"],
        backend,
        &options,
    );
}

fn unpruned() -> Options {
    Options {
        prune: false,
        ..Options::default()
    }
}

#[test]
fn cpu() {
    finishing(Backend::Cpu, Options::default());
}

#[test]
fn cpu_with_every_site() {
    finishing(Backend::Cpu, unpruned());
}

#[test]
fn gpu_sim() {
    finishing(Backend::GpuSim, Options::default());
}

#[test]
fn gpu_sim_with_every_site() {
    finishing(
        Backend::GpuSim,
        Options {
            seed: 1,
            ..unpruned()
        },
    );
}

#[test]
fn gpu_sim_with_every_epoch() {
    finishing(
        Backend::GpuSim,
        Options {
            copy_back: CopyBack::EveryEpoch,
            seed: 2,
            ..unpruned()
        },
    );
}

#[test]
fn gpu_sim_with_no_room() {
    finishing(
        Backend::GpuSim,
        Options {
            limits: CRAMPED,
            seed: 3,
            ..unpruned()
        },
    );
}

#[test]
fn hangs_are_found_on_both_backends() {
    check_all(&["hang"], Backend::Cpu, &Options::default());
    check_all(&["hang"], Backend::GpuSim, &Options::default());
    check_all(&["hang"], Backend::GpuSim, &unpruned());
}
