//! Narrowing a load never changes a result, whatever is done to its bits.

use std::fmt::Write;

use fastrand::Rng;
use grace_engine::{Backend, Session};

use crate::{launch, untrimmed_output};

/// An instruction that writes `r{result}` from earlier registers.
fn step(random: &mut Rng, result: usize) -> String {
    let [a, b] = [(); 2].map(|()| format!("r{}", random.usize(..result)));
    let (start, length) = (random.u32(..34), random.u32(..17));
    let mask = random.u32(..) & u32::from_le_bytes([(); 4].map(|()| 255 * u8::from(random.bool())));
    let (sign, size) = (["u", "s"][random.usize(..2)], [8, 16][random.usize(..2)]);
    let d = format!("r{result}");
    match random.u32(..12) {
        0 => format!("and.b32 {d}, {a}, {mask};"),
        1 => format!("or.b32 {d}, {mask}, {a};"),
        2 => format!("shl.b32 {d}, {a}, {start};"),
        3 => format!("shr.{sign}32 {d}, {a}, {start};"),
        4 => format!("bfe.{sign}32 {d}, {a}, {start}, {length};"),
        5 => format!("bfi.b32 {d}, {a}, {b}, {start}, {length};"),
        6 => format!("prmt.b32 {d}, {a}, {b}, {};", random.u16(..)),
        7 => format!("cvt.{sign}32.{sign}{size} {d}, {a};"),
        8 => format!("cvt.{sign}{size}.u32 {d}, {a};"),
        9 => format!("mad.lo.s32 {d}, {a}, 3, {b};"),
        10 => format!("xor.b32 {d}, {a}, {b};"),
        _ => format!(
            "{{ .reg .b16 h<4>; mov.b32 {{h0, h1}}, {a}; mov.b32 {{h2, h3}}, {b}; mov.b32 {d}, {{h1, h2}}; }}"
        ),
    }
}

fn kernel(random: &mut Rng) -> String {
    const LOADS: [&str; 5] = [
        "ld.shared.v4.u32 {r0, r1, r2, r3}, [r0];",
        "ld.shared.v4.s16 {r0, r1, r2, r3}, [r0];",
        "ld.shared.v4.u16 {r0, r1, r2, r3}, [r0];",
        "ld.shared.v4.s8 {r0, r1, r2, r3}, [r0];",
        "ld.shared.v2.u64 {w0, w1}, [r0]; mov.b64 {r0, r1}, w0; mov.b64 {r2, r3}, w1;",
    ];
    let mut ptx = String::from(
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 in, .param .u64 out) {
        .reg .b32 r<9>; .reg .b64 o, w<2>; .shared .align 16 .b8 s[16];
        ld.param.u64 o, [out]; mov.u32 r0, s;\n",
    );
    for offset in 0..16 {
        writeln!(ptx, "st.shared.u8 [s+{offset}], {};", random.u8(1..)).unwrap();
    }
    ptx += LOADS[random.usize(..LOADS.len())];
    for result in 4..random.usize(5..10) {
        let (step, bits) = (step(random, result), [8, 16, 32][random.usize(..3)]);
        let guard = ["", "// "][usize::from(random.bool())];
        writeln!(
            ptx,
            "{step}\n{guard}st.global.u{bits} [o+{}], r{result};",
            4 * result
        )
        .unwrap();
    }
    // Half the kernels use one register for two values.
    match random.bool() {
        true => ptx.replace("r6", "r1") + "ret; }",
        false => ptx + "ret; }",
    }
}

#[test]
fn random_arithmetic_gives_the_same_bits() {
    let (mut session, mut narrowed) = (Session::open(Backend::Cpu).unwrap(), 0);
    for seed in 0..1000 {
        let launch = launch(&kernel(&mut Rng::with_seed(seed)), "k");
        let output = session.run_plain(&launch, 1).unwrap().buffers.pop();
        assert_eq!(output, Some(untrimmed_output(&launch)), "{}", launch.ptx);
        let original = grace_ptx::parse(&launch.ptx).unwrap();
        narrowed += usize::from(original.functions[0].body != launch.kernel().body);
    }
    assert!(narrowed > 500, "only {narrowed} loads were narrowed");
}
