//! Holds what is taken for defined after undefined choices against what really varies.

use proptest::prelude::*;

use crate::support::{Kernel, fair};

/// Each changes `%r1` or `%r2`. `N` is a number, and `P` an undefined predicate.
const STEPS: &[&str] = &[
    "add.s32 %r1, %r1, N;",
    "sub.s32 %r1, %r2, %r1;",
    "add.s32 %r2, %r2, %r1;",
    "mad.lo.s32 %r1, %r1, N, %r2;",
    "shl.b32 %r2, %r1, 2;",
    "xor.b32 %r1, %r1, N;",
    "mov.b32 %r1, N;",
    "selp.b32 %r1, %r1, N, P;",
    "@P add.s32 %r2, %r2, N;",
    "setp.le.s32 %p6, %r1, N; selp.b32 %r2, %r1, %r2, %p6;",
    "setp.ne.s32 %p6, %r1, N; selp.b32 %r2, 1, 0, %p6;",
    "mul.wide.s32 %d1, %r1, 3; add.s64 %d1, %d1, N; setp.ge.s64 %p6, %d1, 0; selp.b32 %r1, 1, 0, %p6;",
    "cvt.u64.u32 %d1, %r2; add.s64 %d1, %d1, N; cvt.u32.u64 %r1, %d1;",
];
const NUMBERS: &[i32] = &[0, 1, 2, -1, -2, 255, 256, i32::MAX, i32::MIN];
const TESTS: &[&str] = &["lt.s32", "gt.s32", "le.u32", "ge.u32", "eq.s32", "ne.s32"];

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_comparison_is_undefined_if_it_can_vary(
        steps in prop::collection::vec(
            (prop::sample::select(STEPS), prop::sample::select(NUMBERS), any::<bool>()),
            1..=5,
        ),
        numbers in prop::array::uniform3(prop::sample::select(NUMBERS)),
        test in prop::sample::select(TESTS),
        register in 1..=2,
    ) {
        let [one, two, bound] = numbers;
        let mut body = format!("mov.b32 %r1, {one}; mov.b32 %r2, {two};");
        for (index, (step, number, may_be_skipped)) in steps.into_iter().enumerate() {
            let step = step.replace('N', &number.to_string()).replace('P', "%p0");
            body += &format!("and.b32 %r3, %r0, {}; setp.eq.u32 %p0, %r3, 0;", 1 << index);
            body += &match may_be_skipped {
                true => format!("@!%p0 bra after{index}; {step} after{index}:"),
                false => step,
            };
        }
        body += &format!(
            "setp.{test} %p1, %r{register}, {bound}; selp.u32 %r4, 1, 0, %p1; st.global.u32 [%mine], %r4;"
        );
        // The lanes try every way through the steps.
        let results = Kernel::new(1, 32, &format!("mov.u32 %r0, %t; {body}")).output(&fair());
        if results[..32].iter().any(|&result| result != results[0]) {
            let kernel = Kernel::new(1, 1, &format!("ld.shared.u32 %r0, [tile]; {body}"));
            prop_assert!(!kernel.sinks().is_empty(), "{body}");
        }
    }
}
