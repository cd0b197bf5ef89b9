//! Holds the elements that matrix instructions leave undefined against those that a NaN spoils.

use grace_emulate::{Sink, UndefinedSource};

use crate::support::{Kernel, fair};

/// Kernels that read matrices from `big`, and leave their results in the first `%m` registers.
const PRODUCTS: &[(u32, u32, &str)] = &[
    (32, 4, "mad.lo.u32 %r1, %t, 16, %r7; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%m4, %m5, %m6, %m7}, [%r1];
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%m8, %m9}, [%r1+512];
        mad.lo.u32 %r1, %t, 4, %r7; ld.shared.u32 %m10, [%r1+768];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%m0, %m1, %m2, %m3}, {%m4, %m5, %m6, %m7}, {%m8, %m9}, {%r6, %r6, %m10, %r6};"),
    (32, 2, "mad.lo.u32 %r1, %t, 16, %r7; ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%m4, %m5, %m6, %m7}, [%r1];
        movmatrix.sync.aligned.m8n8.trans.b16 %m6, %m6;
        mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%m0, %m1}, {%m4, %m5}, {%m6}, {%m7, %r6};
        stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%r1], {%m0, %m1};
        mad.lo.u32 %r1, %t, 8, %r7; ld.shared.v2.u32 {%m0, %m1}, [%r1];"),
    (32, 8, "wmma.load.a.sync.aligned.col.m16n16k16.shared.f16 {%m8, %m9, %m10, %m11, %m12, %m13, %m14, %m15}, [%r7];
        wmma.load.b.sync.aligned.row.m16n16k16.shared.f16 {%m16, %m17, %m18, %m19, %m20, %m21, %m22, %m23}, [%r7+512], 16;
        wmma.mma.sync.aligned.col.row.m16n16k16.f32.f32 {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7},
            {%m8, %m9, %m10, %m11, %m12, %m13, %m14, %m15}, {%m16, %m17, %m18, %m19, %m20, %m21, %m22, %m23},
            {%r6, %r6, %r6, %r6, %r6, %r6, %r6, %r6};
        wmma.store.d.sync.aligned.col.m16n16k16.shared.f32 [%r7], {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7}, 16;
        mad.lo.u32 %r1, %t, 32, %r7; ld.shared.v4.u32 {%m0, %m1, %m2, %m3}, [%r1]; ld.shared.v4.u32 {%m4, %m5, %m6, %m7}, [%r1+16];"),
    (128, 8, "DESCRIPTORS wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16
        {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7}, %d0, %d1, 0, 1, 1, 0, 1;"),
    (128, 8, "DESCRIPTORS wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16
        {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7}, %d0, %d1, 0, 1, 1, 1, 0;"),
    (32, 4, "mad.lo.u32 %r1, %t, 16, %r7; ldmatrix.sync.aligned.m16n16.x2.trans.shared.b8 {%m0, %m1, %m2, %m3}, [%r1];"),
    (32, 4, "mad.lo.u32 %r1, %t, 16, %r7; ldmatrix.sync.aligned.m8n16.x2.shared.b8x16.b4x16_p64 {%m0, %m1}, [%r1];
        ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8x16.b6x16_p32 {%m2, %m3}, [%r1+256];"),
    (32, 1, "mad.lo.u32 %r2, %t, 4, %r7; ld.shared.u32 %m0, [%r2]; mad.lo.u32 %r1, %t, 16, %r7;
        stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%r1], {%m0}; ld.shared.u32 %m0, [%r2];"),
    (32, 4, "mad.lo.u32 %r1, %t, 4, %r7; ld.shared.u32 %m4, [%r1]; ld.shared.u32 %m5, [%r1+128]; mov.u32 %r2, 0x22222222;
        mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0
        {%m0, %m1, %m2, %m3}, {%r2, %r2, %r2, %r2}, {%r2, %r2}, {%r6, %r6, %r6, %r6}, %m4, {2, 1}, %m5, {0, 2};"),
    (128, 8, "ALLOCATE @%p7 tcgen05.mma.cta_group::1.kind::f16 [%r5], %d0, %d1, 0x8020010, 0; DRAIN"),
    // Both factors are transposed, and the second product is added to the first.
    (128, 8, "ALLOCATE @%p7 tcgen05.mma.cta_group::1.kind::f16 [%r5], %d0, %d1, 0x8038010, 0; add.u64 %d1, %d1, 128;
        @%p7 tcgen05.mma.cta_group::1.kind::f16 [%r5], %d1, %d1, 0x8020010, 1; DRAIN"),
    (128, 8, "ALLOCATE @%p7 tcgen05.cp.cta_group::1.128x256b [%r5+8], %d1; @%p7 tcgen05.shift.cta_group::1.down [%r5+8];
        @%p7 tcgen05.mma.cta_group::1.kind::f16 [%r5], [%r5+8], %d0, 0x8020010, 0; DRAIN"),
    (128, 2, "ALLOCATE mad.lo.u32 %r1, %t, 8, %r7; ld.shared.v2.u32 {%m4, %m5}, [%r1];
        tcgen05.st.sync.aligned.32x32b.x2.unpack::16b.b32 [%r5], {%m4, %m5};
        tcgen05.ld.sync.aligned.16x128b.x1.b32 {%m0, %m1}, [%r5];"),
    // The factors are defined, and their scale factors are not all.
    (128, 8, "ALLOCATE mad.lo.u32 %r1, %t, 4, %r7; ld.shared.u32 %m4, [%r1]; ld.shared.u32 %m5, [%r1+512];
        tcgen05.st.sync.aligned.32x32b.x8.b32 [%r5+8], {%m4, %m4, %m4, %m4, %m5, %m5, %m5, %m5}; bar.sync 0; add.u64 %d1, %d1, 96;
        @%p7 tcgen05.mma.cta_group::1.kind::mxf8f6f4.block_scale [%r5], %d1, %d1, 0x48820020, [%r5+8], [%r5+12], 0; DRAIN"),
];

/// `%r5` gets 32 columns of tensor memory, and `%p7` holds in one thread.
const ALLOCATE: &str = "setp.lt.u32 %p7, %t, 32; @%p7 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile+8], 32;
    bar.sync 0; ld.shared.u32 %r5, [tile+8]; setp.eq.u32 %p7, %t, 0;
    shr.u32 %r1, %r7, 4; or.b32 %r1, %r1, 0x80000; mov.b64 %d1, {%r1, 0x4008}; add.u64 %d0, %d1, 32;";
const DRAIN: &str = "bar.sync 0;
    tcgen05.ld.sync.aligned.32x32b.x8.b32 {%m0, %m1, %m2, %m3, %m4, %m5, %m6, %m7}, [%r5];";

/// A lies at byte 512 of `big`, and B at its start.
const DESCRIPTORS: &str =
    "shr.u32 %r1, %r7, 4; or.b32 %r1, %r1, 0x80000; mov.b64 %d1, {%r1, 16}; add.u64 %d0, %d1, 32;";

/// Fills `big` with ones, and then leaves `half` with what `value` gives.
fn kernel(threads: u32, (half, value): (u32, &str), product: &str, end: &str) -> Kernel {
    let product = (product.replace("DESCRIPTORS", DESCRIPTORS))
        .replace("ALLOCATE", ALLOCATE)
        .replace("DRAIN", DRAIN);
    Kernel::new(
        1,
        threads,
        &format!(
            ".shared .align 128 .b32 big[2048]; .reg .b32 %m<24>;
        mov.u32 %r7, big; mov.u32 %r6, 0; shl.b32 %r0, %t, 2;
        fill: add.u32 %r1, %r7, %r0; st.shared.u32 [%r1], 0x3c003c00; add.u32 %r0, %r0, {};
        setp.lt.u32 %p0, %r0, 8192; @%p0 bra fill;
        bar.sync 0; {value} st.shared.u16 [big+{}], %h0; bar.sync 0; {product} {end}",
            4 * threads,
            2 * half,
        ),
    )
}

#[test]
fn an_undefined_element_spoils_only_its_row_or_its_column() {
    for &(threads, results, product) in PRODUCTS {
        let mut spoiled_any = false;
        for half in (1..520).step_by(22) {
            let place = format!("mad.wide.u32 %d2, %t, {}, %out;", 4 * results);
            let store = |index| format!("st.global.u32 [%d2+{}], %m{index};", 4 * index);
            let stores = place.clone() + &String::from_iter((0..results).map(store));
            let with = |value| kernel(threads, (half, value), product, &stores).output(&fair());
            let (plain, spoiled) = (with("mov.b16 %h0, 0x3c00;"), with("mov.b16 %h0, 0x7fff;"));
            // A lane stores the results that the NaN changed, or else the others.
            let uses = |are_changed: bool, only: Option<usize>| {
                let mut end = place.clone();
                for index in 0..results as usize {
                    for warp in 0..threads as usize / 32 {
                        let is_stored = |lane: &usize| {
                            let at = (32 * warp + lane) * results as usize + index;
                            (plain[at] != spoiled[at]) == are_changed
                                && only.is_none_or(|only| only == at)
                        };
                        let lanes: u32 = (0..32).filter(is_stored).map(|lane| 1 << lane).sum();
                        end +=
                            &format!(
                            "sub.u32 %r2, %t, {}; shr.u32 %r2, {lanes}, %r2; and.b32 %r2, %r2, 1;
                            setp.eq.u32 %p0, %r2, 1; @%p0 {}", 32 * warp, store(index as u32));
                    }
                }
                kernel(threads, (half, "ld.shared.u16 %h0, [tile];"), product, &end)
                    .sinks()
                    .len()
            };
            assert_eq!(uses(false, None), 0, "half {half} in {product}");
            let changed = Vec::from_iter((0..plain.len()).filter(|&at| plain[at] != spoiled[at]));
            for &at in [changed.first(), changed.last()].into_iter().flatten() {
                assert_eq!(
                    uses(true, Some(at)),
                    1,
                    "half {half}, word {at} in {product}"
                );
                spoiled_any = true;
            }
        }
        assert!(spoiled_any, "{product}");
    }
}

#[test]
fn tensor_memory_is_undefined_whenever_it_is_allocated() {
    let sources = |between: &str, column: u32| {
        let body = format!(
            "{ALLOCATE} tcgen05.st.sync.aligned.32x32b.x1.b32 [%r5+3], {{%t}}; {between}
            tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r0}}, [%r5+{column}]; st.global.u32 [%mine], %r0;"
        );
        let uses = Kernel::new(1, 32, &body).uses(&fair());
        Vec::from_iter(uses.iter().map(|found| found.source))
    };
    assert_eq!(sources("", 3), []);
    assert_eq!(sources("", 4), [UndefinedSource::Tensor(4)]);
    let anew = format!("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r5, 32; {ALLOCATE}");
    assert_eq!(sources(&anew, 3), [UndefinedSource::Tensor(3)]);
}

#[test]
fn only_the_selected_lanes_need_metadata() {
    for (selector, expected) in [(1, None), (2, Some(("ld.shared.u32", Sink::Global)))] {
        let body = format!(
            "ld.shared.u32 %r0, [tile]; and.b32 %r1, %t, 3; setp.eq.u32 %p0, %r1, 1; selp.u32 %r0, 0x44444444, %r0, %p0;
            mma.sp::ordered_metadata.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16
            {{%r2, %r3}}, {{%t, %t}}, {{%t, %t}}, {{%t, %t}}, %r0, {selector}; st.global.u32 [%mine], %r3;"
        );
        assert_eq!(Kernel::new(1, 32, &body).sinks(), Vec::from_iter(expected));
    }
}
