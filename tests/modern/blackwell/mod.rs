//! What is new in sm_100 and sm_120.

mod cancel;
mod hazards;
mod instructions;
mod products;
mod sparse;

use grace_engine::{Backend, Checked, Options, Session};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::{Kind, Severity};

crate::labelled::cases!("modern", "cu", nvcc:
    gathered_rows_of_a_pair,
    mma_operand_refilled_early,
    mma_result_read_early,
    sm120_only,
    tmem_freed_before_load_ends,
    tmem_store_not_awaited,
);

/// A kernel's text and its launch. `%t`, `%w` and `%b` are the thread, the warp and the block, `%s`
/// is 20 KiB of shared memory, and `%io` is the one buffer. `#N` in the body starts source line N.
struct Kernel<'a> {
    target: &'a str,
    blocks: u32,
    cluster: u32,
    threads: u32,
    body: &'a str,
}

impl<'a> Kernel<'a> {
    fn new(threads: u32, body: &'a str) -> Self {
        Self {
            target: "sm_100a",
            blocks: 1,
            cluster: 1,
            threads,
            body,
        }
    }

    fn in_clusters(self, blocks: u32, cluster: u32) -> Self {
        Self {
            blocks,
            cluster,
            ..self
        }
    }

    fn launch(&self, buffer: &[u32]) -> Launch {
        let mut parts = self.body.split('#');
        let first = parts.next().unwrap().to_owned();
        let body = parts.fold(first, |body, part| {
            format!("{body}\n.loc 1 {} 0\n{}", &part[..1], &part[1..])
        });
        let (target, cluster) = (self.target, self.cluster);
        let ptx = format!(
            ".version 8.8\n.target {target}\n.address_size 64\n.file 1 \"k.cu\"\n.shared .align 1024 .b8 s[20480];
            .visible .entry k(.param .u64 io) .reqnctapercluster {cluster} {{
                .reg .b32 %t, %w, %b, %s, %base, %own, %i, %r<16>; .reg .b64 %io, %d<4>;
                .reg .pred %p, %q, %first, %leader; .reg .b16 %h; .reg .b128 %x;
                mov.u32 %t, %tid.x; shr.u32 %w, %t, 5; mov.u32 %b, %ctaid.x; mov.u32 %s, s;
                setp.eq.u32 %first, %w, 0; setp.eq.u32 %leader, %t, 0; ld.param.u64 %io, [io];
                {body}
            }}"
        );
        let shape = Shape {
            grid: [self.blocks, 1, 1],
            block: [self.threads, 1, 1],
            shared_bytes: 0,
        };
        Launch::new("k.ptx", &ptx, "k", shape, vec![Argument::buffer(buffer)]).unwrap()
    }
}

fn on_both_backends(launch: &Launch) -> [Checked; 2] {
    let check = |backend| {
        Session::open(backend)
            .unwrap()
            .check(launch, &Options::default())
    };
    [Backend::Cpu, Backend::GpuSim].map(|backend| check(backend).unwrap())
}

/// Both backends find just these, each on these lines.
#[track_caller]
fn assert_finds(launch: &Launch, expected: &[(Kind, Severity, &[u32])]) {
    for Checked { report, .. } in on_both_backends(launch) {
        let found = report.findings.iter().map(|finding| {
            let mut lines = Vec::from_iter(finding.accesses.iter().map(|access| access.at.line));
            lines.sort_unstable();
            (finding.kind, finding.severity, lines)
        });
        let expected = expected
            .iter()
            .map(|&(kind, severity, lines)| (kind, severity, lines.to_vec()));
        let context = format!("{}: {:#?}", report.backend, report.findings);
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{context}");
        assert_eq!(report.unchecked, []);
    }
}

/// The buffer after a clean run, which is the same on both backends.
#[track_caller]
fn output(launch: &Launch) -> Vec<u32> {
    output_if(launch, |_| false)
}

/// Likewise after a run with no errors.
#[track_caller]
fn output_with_notes(launch: &Launch) -> Vec<u32> {
    output_if(launch, |severity| severity == Severity::Note)
}

#[track_caller]
fn output_if(launch: &Launch, is_allowed: fn(Severity) -> bool) -> Vec<u32> {
    let [cpu, simulated] = on_both_backends(launch).map(|checked| {
        let report = checked.report;
        let is_good = (report.findings.iter()).all(|finding| is_allowed(finding.severity));
        assert!(is_good && report.unchecked.is_empty(), "{report:#?}");
        let bytes = checked.buffers[0].as_ref().unwrap().chunks(4);
        Vec::from_iter(bytes.map(|word| u32::from_le_bytes(word.try_into().unwrap())))
    });
    assert!(cpu == simulated, "the backends differ");
    cpu
}

/// `ptxas` takes the kernel, and takes it with its probes.
#[track_caller]
fn assert_assembles(launch: &Launch) {
    let unpruned = Options {
        prune: false,
        ..Options::default()
    };
    let instrumented = grace_engine::instrument(launch, &unpruned).unwrap();
    assert_ne!(instrumented, launch.ptx);
    for ptx in [&launch.ptx, &instrumented] {
        grace_ptxas::registers(ptx, &launch.module).unwrap();
    }
}
