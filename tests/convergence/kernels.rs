//! Kernels that put a warp-wide instruction straight after each way into the runtime. With no branch
//! between the two, `ptxas` is most inclined to leave out a guard.

use grace_launch::{Argument, Launch};
use grace_ptx::Shape;

/// Steps that make the runtime log, send, or take a lock.
const STEPS: [(&str, &str); 3] = [
    ("a store", "st.shared.u32 [%at], %t;"),
    ("a release", "red.release.cta.shared.add.u32 [s], 1;"),
    ("an acquire", "atom.acquire.cta.shared.add.u32 %v, [s], %v;"),
];

const WARP_WIDE: [&str; 5] = [
    "bar.sync 0;",
    "shfl.sync.bfly.b32 %v, %v, 1, 31, -1;",
    "setp.eq.u32 %p, %v, 0; vote.sync.ballot.b32 %v, %p, -1;",
    "match.any.sync.b32 %v, %v, -1;",
    "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%v}, [%at];",
];

/// One kernel for each step, which has it on both sides of each warp-wide instruction.
pub fn all() -> impl Iterator<Item = (String, Launch)> {
    STEPS.into_iter().map(|(name, step)| {
        let body = WARP_WIDE.map(|wide| format!("{wide} {step} {wide} {step}\n"));
        (name.to_owned(), kernel(&body.concat()))
    })
}

fn kernel(body: &str) -> Launch {
    let ptx = format!(
        ".version 8.3\n.target sm_75\n.address_size 64\n.shared .align 16 .b8 s[1024];
        .visible .entry k(.param .u64 words) {{
            .reg .b32 %t, %v, %at; .reg .b64 %own; .reg .pred %p;
            mov.u32 %t, %tid.x; mov.u32 %at, s; mad.lo.u32 %at, %t, 16, %at;
            ld.param.u64 %own, [words]; mad.wide.u32 %own, %t, 4, %own; ld.global.u32 %v, [%own];
            {body}
            st.global.u32 [%own], %v;
            ret;
        }}"
    );
    let shape = Shape {
        grid: [1, 1, 1],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let words = Argument::buffer(&[0_u32; 64]);
    Launch::new("k.ptx", &ptx, "k", shape, vec![words]).unwrap()
}
