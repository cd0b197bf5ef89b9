//! Bytes that a compiler loads and nothing uses are not accessed, and all the others are.

mod bits;

use grace_engine::{Backend, Checked, Options, Session};
use grace_launch::{Argument, Launch};
use grace_needs::needs;
use grace_ptx::Shape;
use grace_report::{Check, Verdict};

/// One block of 64 threads, with the input and the output that `kernels.cu` describes.
fn launch(ptx: &str, kernel: &str) -> Launch {
    let shape = Shape {
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 12,
    };
    let input = (0..256).flat_map(u32::to_le_bytes).collect();
    let arguments = [input, vec![0; 1024]].map(Argument::Buffer);
    Launch::new("k.ptx", ptx, kernel, shape, arguments.into()).unwrap()
}

/// Checks a launch on both backends, with and without static analysis.
fn checks(launch: &Launch) -> impl Iterator<Item = Checked> {
    checks_of(launch, Options::default().checks)
}

/// The same, with only the `wanted` checks.
fn checks_of(launch: &Launch, wanted: Vec<Check>) -> impl Iterator<Item = Checked> {
    let ways = [Backend::Cpu, Backend::GpuSim].map(|backend| [(backend, true), (backend, false)]);
    ways.into_iter().flatten().map(move |(backend, prune)| {
        let options = Options {
            checks: wanted.clone(),
            prune,
            ..Options::default()
        };
        let mut session = Session::open(backend).unwrap();
        session.check(launch, &options).unwrap()
    })
}

/// What the kernel writes with its loads as the compiler left them, unless they leave their bounds.
fn untrimmed_output(launch: &Launch) -> Option<Vec<u8>> {
    let untrimmed = Launch {
        module: grace_ptx::parse(&launch.ptx).unwrap(),
        ..launch.clone()
    };
    let mut session = Session::open(Backend::Cpu).unwrap();
    session.run_plain(&untrimmed, 1).ok()?.buffers.pop()?
}

fn verify_kernels(card: u32) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/unused_bytes/kernels.cu");
    let (_, ptx) = grace_launch::read_kernels_for(path, Some(card)).unwrap();
    let mut faults = Vec::new();
    for (_, kernel) in grace_ptx::parse(&ptx).unwrap().entries() {
        let (name, launch) = (&*kernel.name, launch(&ptx, &kernel.name));
        let expected = match name {
            "widened_past_dynamic_clean" => Some(6),
            "widened_past_global_clean" => Some(21),
            _ => None,
        };
        let expected =
            expected.map(|sum: u32| [sum.to_le_bytes().repeat(64), vec![0; 768]].concat());
        let expected = expected.or_else(|| untrimmed_output(&launch));
        for Checked {
            report, buffers, ..
        } in checks(&launch)
        {
            let verdict = report.verdict();
            if !name.ends_with(verdict.name()) {
                faults.push(format!(
                    "{name} is {} on {}",
                    verdict.name(),
                    report.backend
                ));
            } else if verdict == Verdict::Clean && buffers[1] != expected {
                faults.push(format!("{name} miscomputes on {}", report.backend));
            }
        }
        if name.ends_with("clean") {
            // Nothing else shows that a GPU would take the new instructions.
            let mut module = launch.module.clone();
            module
                .functions
                .retain(|other| !other.is_entry || *other.name == *name);
            grace_ptxas::registers(&module.to_string(), &module).unwrap();
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[needs(nvcc)]
#[test]
fn kernels_for_sm_90_have_the_verdicts_in_their_names() {
    verify_kernels(90);
}

/// nvcc has a newer optimiser for these cards, which unpacks and hoists in other ways.
#[needs(nvcc)]
#[test]
fn kernels_for_sm_100_have_the_verdicts_in_their_names() {
    verify_kernels(100);
}

/// Thread 0 writes the last word of `s`, while all threads run `body`.
fn verdict_of(body: &str) -> Verdict {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 in, .param .u64 out) {{
        .reg .pred p; .reg .b32 t, a, b; .reg .b64 o; .shared .align 8 .b8 s[8];
        ld.param.u64 o, [out]; mov.u32 t, %tid.x; setp.eq.u32 p, t, 0; @p st.shared.u32 [s+4], 1;
        {body}
        END: ret; }}"
    );
    let launch = launch(&ptx, "k");
    let verdicts: Vec<_> = checks_of(&launch, vec![Check::Shared])
        .map(|run| run.report.verdict())
        .collect();
    assert_eq!(verdicts, [verdicts[0]; 4], "{body}");
    verdicts[0]
}

#[test]
fn a_load_is_an_access_unless_a_compiler_could_have_added_it() {
    use Verdict::{Clean, Race};
    for (body, verdict) in [
        ("ld.shared.u32 a, [s+4];", Race),
        ("ld.shared.u32 a, [s+4]; nanosleep.u32 a;", Race),
        ("ld.shared.v2.u32 {a, b}, [s];", Race),
        ("ld.shared.u32 a, [s+4]; selp.b32 b, a, 0, p;", Race),
        ("ld.shared.v2.u32 {a, b}, [s]; st.global.u32 [o], a;", Clean),
        ("ld.shared.v2.u32 {a, _}, [s]; st.global.u32 [o], a;", Clean),
        (
            "ld.volatile.shared.v2.u32 {a, b}, [s]; st.global.u32 [o], a;",
            Race,
        ),
        (
            "ld.relaxed.cta.shared.u32 a, [s+4]; @p st.global.u32 [o], a;",
            Race,
        ),
        ("ld.shared.u32 a, [s+4]; @p st.global.u32 [o], a;", Clean),
        ("ld.shared.u32 a, [s+4]; @!p st.global.u32 [o], a;", Race),
        (
            "ld.shared.u32 a, [s+4]; @!p bra END; st.global.u32 [o], a;",
            Clean,
        ),
        (
            "ld.shared.u32 a, [s+4]; @!p mov.b32 a, 0; st.global.u32 [o], a;",
            Clean,
        ),
        (
            "ld.shared.u32 a, [s+4]; @p mov.b32 a, 0; st.global.u32 [o], a;",
            Race,
        ),
        // The barrier comes too late for a load whose value is used after it.
        (
            "ld.shared.u32 a, [s+4]; bar.sync 0; @p bra END; st.global.u32 [o], a;",
            Race,
        ),
        (
            "ld.shared.u32 a, [s+4]; bar.sync 0; @!p bra END; st.global.u32 [o], a;",
            Clean,
        ),
        (
            "ld.shared.u32 a, [s+4]; shfl.sync.idx.b32 b, a, 1, 31, -1; @p st.global.u32 [o], b;",
            Race,
        ),
    ] {
        assert_eq!(verdict_of(body), verdict, "{body}");
    }
}

#[test]
fn a_last_bool_may_be_read_as_two_bytes_if_one_is_used() {
    let shape = Shape {
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
    };
    let reads = [
        "ld.param.u8 a, [flag]; ld.param.u8 b, [flag+1]; prmt.b32 a, b, a, 0x7604;",
        "ld.param.u16 a, [flag];",
    ];
    for read in reads {
        for (mask, verdict) in [(1, Verdict::Clean), (0x101, Verdict::Fault)] {
            let ptx = format!(
                ".version 7.8\n.target sm_70\n.address_size 64\n.entry k(.param .u64 out, .param .u8 flag) {{
                .reg .b32 a, b; .reg .b64 o; ld.param.u64 o, [out]; {read}
                and.b32 a, a, {mask}; st.u32 [o], a; ret; }}"
            );
            let arguments = vec![Argument::Buffer(vec![0; 4]), Argument::Value(vec![1])];
            for run in checks(&Launch::new("k.ptx", &ptx, "k", shape, arguments).unwrap()) {
                assert_eq!(run.report.verdict(), verdict, "{read}");
                assert!(mask != 1 || run.buffers[0] == Some(vec![1, 0, 0, 0]));
            }
        }
    }
}

/// An instrumented kernel would have its workspace's address there.
#[test]
fn a_read_past_the_last_parameter_is_a_fault_in_a_kernel_that_needs_probes() {
    for (offset, verdict) in [
        (4, Verdict::Clean),
        (8, Verdict::Fault),
        (12, Verdict::Fault),
    ] {
        let body = format!("ld.param.u32 a, [out+{offset}]; st.global.u32 [o], a;");
        assert_eq!(verdict_of(&body), verdict, "{body}");
    }
}
