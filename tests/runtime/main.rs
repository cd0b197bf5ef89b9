//! The instrumented kernel, with its screen, signatures, spills and ring, against the `cpu` backend.

mod assembly;
mod fences;
#[path = "../generator/mod.rs"]
mod generator;
#[path = "../generator/handovers.rs"]
mod handovers;
mod histories;
mod kernels;
mod known;
mod listings;
mod model;
mod pairing;
mod schedules;
mod traced;
mod traffic;
mod uniform;

use std::path::{Path, PathBuf};

use grace_engine::{Backend, Checked, CopyBack, Limits, Options, Session};
use grace_launch::Launch;
use grace_report::{Check, Kind, Report, Scope, Severity, Verdict};

/// Tables that fill after seven entries, a ring for one message, two slots and no spare shared memory.
const CRAMPED: Limits = Limits {
    table_rows: 8,
    ring_rows: 1,
    slots: 2,
    spare_shared: 0,
};

/// What must be the same on every backend: each finding's kind, severity, lines and scopes.
type Summary = Vec<(Kind, Severity, Vec<u32>, Vec<Scope>)>;

fn summary(report: &Report) -> Summary {
    let findings = report.findings.iter().map(|finding| {
        let mut lines: Vec<u32> = finding
            .accesses
            .iter()
            .map(|access| access.at.line)
            .collect();
        lines.sort_unstable();
        (
            finding.kind,
            finding.severity,
            lines,
            finding.scopes.clone(),
        )
    });
    let mut findings: Summary = findings.collect();
    findings.sort();
    findings
}

fn check(backend: Backend, launch: &Launch, options: &Options) -> Checked {
    Session::open(backend)
        .unwrap()
        .check(launch, options)
        .unwrap()
}

fn tests_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// The ways to run the instrumented kernel, which must all find the same.
fn modes(seed: u64) -> [Options; 6] {
    let unpruned = Options {
        prune: false,
        seed,
        ..Options::default()
    };
    [
        Options {
            prune: true,
            ..unpruned.clone()
        },
        Options {
            copy_back: CopyBack::EveryEpoch,
            ..unpruned.clone()
        },
        Options {
            limits: CRAMPED,
            ..unpruned.clone()
        },
        Options {
            limits: Limits {
                spare_shared: 96,
                ..Limits::default()
            },
            ..unpruned.clone()
        },
        // With shared memory to spare, a uniform kernel's short columns are in local memory.
        Options {
            limits: Limits {
                spare_shared: u32::MAX,
                ..CRAMPED
            },
            ..unpruned.clone()
        },
        unpruned,
    ]
}

#[test]
fn gpu_sim_agrees_with_cpu_on_generated_kernels() {
    let mut verdicts = Vec::new();
    for seed in 0..180 {
        let launch = generator::launch(seed, true);
        let options = &modes(seed)[seed as usize % 6];
        let expected = check(
            Backend::Cpu,
            &launch,
            &Options {
                checks: vec![Check::Shared],
                prune: false,
                ..Options::default()
            },
        )
        .report;
        let found = check(Backend::GpuSim, &launch, options).report;
        assert_eq!(
            found.verdict(),
            expected.verdict(),
            "seed {seed}: {found:?}"
        );
        // After a fault the backends may go on with different values.
        if expected.verdict() != Verdict::Fault {
            assert_eq!(summary(&found), summary(&expected), "seed {seed}");
            assert_eq!(found.unchecked, [], "seed {seed}");
        }
        verdicts.push(expected.verdict());
    }
    for verdict in [Verdict::Clean, Verdict::Race, Verdict::Fault] {
        assert!(verdicts.contains(&verdict), "no kernel was {verdict:?}");
    }
}
