//! No emulated kernel can read or write the host's memory, whatever its pointers.

use std::sync::atomic::{AtomicU64, Ordering};

use grace_engine::{Backend, Options, Session};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::Verdict;

const SECRET: u64 = 0x5ec2_e75e_c2e7_5ec2;

/// Each uses the pointer `%p`, and leaves what it read in `%v`.
const ACCESSES: [&str; 20] = [
    "ld.u64 %v, [%p];",
    "ld.global.nc.v2.u64 {%v, %w}, [%p];",
    "ld.local.u64 %v, [%p];",
    "ld.const.u64 %v, [%p];",
    "ld.param.u64 %v, [%p];",
    "ld.shared.u64 %v, [%p];",
    "st.u64 [%p], 1;",
    "st.global.u8 [%p], 1;",
    "st.local.u64 [%p], 1;",
    "st.shared.v2.u64 [%p], {1, 1};",
    "atom.exch.b64 %v, [%p], 1;",
    "red.global.add.u32 [%p], 1;",
    "cvta.local.u64 %p, %p; ld.u64 %v, [%p];",
    "cvta.to.global.u64 %p, %p; st.global.u64 [%p], 1;",
    "cp.async.ca.shared.global [s], [%p], 8; cp.async.wait_all; ld.shared.u64 %v, [s];",
    "cp.async.bulk.global.shared::cta.bulk_group [%p], [s], 16; cp.async.bulk.commit_group; \
     cp.async.bulk.wait_group 0;",
    "mbarrier.init.b64 [%p], 1;",
    "wmma.store.d.sync.aligned.row.m8n8k4.f64 [%p], {%f, %f}, 8;",
    "{ .param .b64 a; st.param.b64 [a], %p; call vprintf, (a, a); }",
    "{ P: .callprototype _ (); call %p, (), P; }",
];

/// A kernel that gets its pointer as a number, or as a distance from its own buffer.
fn launch(access: &str, address: u64, is_relative: bool) -> Launch {
    let base = if is_relative {
        "add.u64 %p, %p, %out;"
    } else {
        ""
    };
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .extern .func vprintf(.param .b64 format, .param .b64 values);
        .entry k(.param .u64 out, .param .u64 address) {{
            .shared .align 16 .b8 s[16]; .reg .u64 %out, %p, %v, %w; .reg .f64 %f;
            ld.param.u64 %out, [out]; ld.param.u64 %p, [address]; mov.u64 %v, 0; {base}
            {access}
            st.global.u64 [%out], %v;
        }}"
    );
    let shape = Shape {
        grid: [1; 3],
        block: [32, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![Argument::buffer(&[0_u64]), Argument::value(address)];
    Launch::new("k.ptx", &ptx, "k", shape, arguments).unwrap()
}

#[repr(align(1024))]
struct Canary([AtomicU64; 128]);

#[test]
fn a_pointer_to_host_memory_is_a_fault() {
    static IN_DATA: Canary = Canary([const { AtomicU64::new(SECRET) }; 128]);
    let on_heap = Box::new(Canary([const { AtomicU64::new(SECRET) }; 128]));
    let canaries = [&IN_DATA, &*on_heap];
    let [data, heap] = canaries.map(|canary| (canary.0.as_ptr() as u64, false));
    let wild = [
        (1 << 20, true),
        (!1023, true),
        (1 << 63 | 1 << 20, false),
        (!1023, false),
    ];
    for backend in [Backend::Cpu, Backend::GpuSim] {
        let mut session = Session::open(backend).unwrap();
        for access in ACCESSES {
            for (address, is_relative) in [data, heap].into_iter().chain(wild) {
                let case = format!("{access} at {address:#x} on {backend:?}");
                let launch = launch(access, address, is_relative);
                let checked = session.check(&launch, &Options::default()).expect(&case);
                let verdict = checked.report.verdict();
                assert!(
                    matches!(verdict, Verdict::Fault | Verdict::Incomplete),
                    "{case}: {verdict:?}"
                );
                assert_ne!(
                    checked.buffers[0],
                    Some(SECRET.to_le_bytes().into()),
                    "{case}"
                );
                let mut words = canaries.iter().flat_map(|canary| &canary.0);
                assert!(
                    words.all(|word| word.load(Ordering::Relaxed) == SECRET),
                    "{case}"
                );
            }
        }
    }
}
