//! Holds the bits that an instruction leaves undefined against those that really vary.

use proptest::prelude::*;

use crate::support::{Kernel, fair};

/// Each computes `%r4` from `%r1`, `%r2` and `%r3`, and has whether no other bit may be undefined.
const INSTRUCTIONS: &[(&str, bool)] = &[
    ("and.b32 %r4, %r1, %r2;", true),
    ("or.b32 %r4, %r1, %r2;", true),
    ("xor.b32 %r4, %r1, %r2;", true),
    ("not.b32 %r4, %r1;", true),
    ("lop3.b32 %r4, %r1, %r2, %r3, 0xCA;", true),
    ("shl.b32 %r4, %r1, 9;", true),
    ("shr.u32 %r4, %r1, 9;", true),
    ("shr.s32 %r4, %r1, 9;", true),
    ("shf.l.wrap.b32 %r4, %r1, %r2, 41;", true),
    ("shf.r.clamp.b32 %r4, %r1, %r2, 7;", true),
    ("bfe.u32 %r4, %r1, 5, 11;", true),
    ("bfe.s32 %r4, %r1, 21, 15;", true),
    ("bfi.b32 %r4, %r1, %r2, 5, 11;", true),
    ("prmt.b32 %r4, %r1, %r2, 0x71c6;", true),
    ("prmt.b32.b4e %r4, %r1, %r2, 1;", true),
    ("brev.b32 %r4, %r1;", true),
    ("cvt.s32.s8 %r4, %r1;", true),
    ("cvt.u32.u16 %r4, %r1;", true),
    (
        "mov.b32 {%h0, %h1}, %r1; shr.s16 %h1, %h1, 3; mov.b32 %r4, {%h1, %h0};",
        true,
    ),
    (
        "mov.b64 %d0, {%r1, %r2}; shr.u64 %d0, %d0, 20; mov.b64 {%r4, %r5}, %d0;",
        true,
    ),
    (
        "cvt.s64.s32 %d0, %r1; shl.b64 %d0, %d0, 7; mov.b64 {%r5, %r4}, %d0;",
        true,
    ),
    ("add.u32 %r4, %r1, %r2;", true),
    ("sub.u32 %r4, %r1, %r2;", true),
    ("mad.lo.u32 %r4, %r1, 256, %r2;", true),
    ("setp.eq.u32 %p0, %r1, %r2; selp.u32 %r4, -1, 0, %p0;", true),
    ("setp.le.u32 %p0, %r1, %r2; selp.u32 %r4, -1, 0, %p0;", true),
    ("setp.ge.s32 %p0, %r1, %r2; selp.u32 %r4, -1, 0, %p0;", true),
    (
        "setp.lt.s32 %p0, %r3, 0; selp.u32 %r4, %r1, %r2, %p0;",
        true,
    ),
    ("slct.u32.s32 %r4, %r1, %r2, %r3;", false),
    ("shl.b32 %r4, %r1, %r2;", false),
    ("prmt.b32 %r4, %r1, %r2, %r3;", false),
    ("clz.b32 %r4, %r1;", false),
    ("popc.b32 %r4, %r1;", false),
    ("mad.lo.s32 %r4, %r1, %r2, %r3;", false),
    ("mul.hi.u32 %r4, %r1, %r2;", false),
    ("mul.wide.s32 %d0, %r1, 12; mov.b64 {%r5, %r4}, %d0;", false),
    ("min.s32 %r4, %r1, %r2;", false),
    ("fma.rn.f16x2 %r4, %r1, %r2, %r3;", false),
    ("cvt.rn.bf16x2.f32 %r4, %r1, %r2;", false),
    ("cvt.rn.f16x2.e4m3x2 %r4, %r1;", false),
    ("cvt.pack.sat.u8.s32.b32 %r4, %r1, %r2, %r3;", false),
    (
        "setp.lt.f16x2 %p0|%p1, %r1, %r2; selp.u32 %r4, -1, 0, %p1;",
        false,
    ),
    ("dp4a.u32.u32 %r4, %r1, %r2, %r3;", false),
];

/// Sets `%r1` to `%r3` to `values`, but for the bits at `places` among them, which are those of `%r0`.
fn sources(values: [u32; 3], places: &[u32]) -> String {
    let moves = (1..)
        .zip(values)
        .map(|(index, value)| format!("mov.u32 %r{index}, {value};"));
    let inserts = places.iter().enumerate().map(|(from, place)| {
        let (index, bit) = (1 + place / 32, place % 32);
        format!("shr.u32 %r5, %r0, {from}; bfi.b32 %r{index}, %r5, %r{index}, {bit}, 1;")
    });
    moves.chain(inserts).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_bit_is_undefined_if_it_can_vary(
        (instruction, is_exact) in prop::sample::select(INSTRUCTIONS),
        values in prop_oneof![any::<[u32; 3]>(), any::<u32>().prop_map(|n| [n, n, n >> 28])],
        places in prop::collection::vec(0..96_u32, 1..=5),
        probe in 0..32_u32,
    ) {
        let compute = sources(values, &places) + instruction;
        // The lanes try every value of the undefined bits.
        let all = format!("mov.u32 %r0, %t; {compute} st.global.u32 [%mine], %r4;");
        let results = Kernel::new(1, 32, &all).output(&fair());
        let varying = results[..32].iter().fold(0, |bits, result| bits | result ^ results[0]);
        let is_used = |mask: u32| {
            let body = format!(
                "ld.shared.u32 %r0, [tile]; {compute} and.b32 %r4, %r4, {mask}; st.global.u32 [%mine], %r4;"
            );
            !Kernel::new(1, 1, &body).sinks().is_empty()
        };
        if varying != 0 {
            let bit = (varying.rotate_right(probe).trailing_zeros() + probe) % 32;
            prop_assert!(is_used(1 << bit), "bit {bit} varies");
        }
        prop_assert!(!is_exact || !is_used(!varying), "only {varying:#x} varies");
    }
}
