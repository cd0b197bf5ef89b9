//! Cluster launch control, `st.bulk`, copies to tensor memory, and matrices of bytes.

use grace_launch::Launch;
use grace_report::Kind::{OutOfBounds, ReadWrite, WriteWrite};
use grace_report::Severity::{Error, Note};

use super::{Kernel, assert_assembles, assert_finds, output};

/// Each block notes which block it stands in for, and asks for the next cluster's work.
fn stealing(blocks: u32, cluster: u32, wait: &str) -> Launch {
    let body = format!(
        "@%leader mbarrier.init.shared.b64 [%s+16], 1; mov.u32 %r1, %cluster_ctarank; mov.u32 %i, %b; mov.u32 %r2, 0;
        work: fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;
        mad.wide.u32 %d0, %i, 4, %io; add.u32 %r0, %b, 1; @%leader red.global.add.u32 [%d0], %r0;
        @%leader mbarrier.arrive.expect_tx.shared.b64 _, [%s+16], 16; setp.eq.and.u32 %q, %r1, 0, %leader;
        #1 @%q clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128 [%s], [%s+16];
        {wait} #3 again: mbarrier.try_wait.parity.shared.b64 %p, [%s+16], %r2; @!%p bra again;
        xor.b32 %r2, %r2, 1; ld.shared.b128 %x, [%s];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %x;
        @%p clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{%i, _, _, _}}, %x;
        add.u32 %i, %i, %r1; @%p bra work; barrier.cluster.arrive; barrier.cluster.wait;"
    );
    (Kernel::new(32, &body).in_clusters(blocks, cluster)).launch(&vec![0; blocks as usize])
}

#[test]
fn a_cancelled_cluster_never_starts_and_its_work_is_done_once() {
    for (blocks, cluster) in [(19, 1), (22, 2)] {
        let doers =
            (0..blocks).map(|block| block / (8 * cluster) * 8 * cluster + block % cluster + 1);
        assert_eq!(
            output(&stealing(blocks, cluster, "")),
            Vec::from_iter(doers)
        );
    }
}

#[test]
fn blocks_that_one_cluster_can_stand_in_for_still_race() {
    let racy = stealing(8, 1, "@%leader st.global.u32 [%io], %b;");
    let [cpu, _] = super::on_both_backends(&racy);
    let finding = &cpu.report.findings[0];
    assert_eq!((finding.kind, finding.severity), (WriteWrite, Error));
    assert_eq!(finding.replay.as_deref(), Some("--schedule 3"));
}

#[test]
fn the_answer_is_read_only_after_its_mbarrier() {
    let early = "#2 ld.shared.u32 %r3, [%s]; setp.eq.u32 %p, %r3, 12345; @%p trap;";
    assert_finds(&stealing(2, 1, early), &[(ReadWrite, Error, &[1, 2])]);
}

#[test]
fn clusters_that_are_not_cancelled_start_later() {
    let body = "@%leader mbarrier.init.shared.b64 [%s+16], 1; fence.proxy.async; bar.sync 0; @!%leader exit;
        mbarrier.arrive.expect_tx.shared.b64 _, [%s+16], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%s], [%s+16];
        again: mbarrier.try_wait.parity.shared.b64 %p, [%s+16], 0; @!%p bra again; ld.shared.b128 %x, [%s];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %x; mov.u32 %i, 99;
        @%p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %i, %x;
        mad.wide.u32 %d0, %b, 4, %io; st.global.u32 [%d0], %i;";
    assert_eq!(
        output(&Kernel::new(32, body).in_clusters(5, 1).launch(&[0; 5])),
        [1, 0, 3, 0, 99]
    );
}

fn cleared(bytes: u32, barrier: &str) -> Launch {
    let body = format!(
        "mad.lo.u32 %i, %t, 4, %s; st.shared.u32 [%i], 7; bar.sync 0;
        #1 @%leader st.bulk.weak.shared::cta [%s+8], {bytes}, 0; {barrier}
        #2 ld.shared.u32 %r0, [%i]; mad.wide.u32 %io, %t, 4, %io; st.global.u32 [%io], %r0;"
    );
    Kernel::new(8, &body).launch(&[1; 8])
}

#[test]
fn a_bulk_store_is_its_threads_write_of_zeros() {
    assert_eq!(
        output(&cleared(16, "bar.sync 0;")),
        [7, 7, 0, 0, 0, 0, 7, 7]
    );
    assert_finds(&cleared(16, ""), &[(ReadWrite, Error, &[1, 2])]);
    let overrun = &super::on_both_backends(&cleared(20480, "bar.sync 0;"))[0].report;
    assert_eq!(overrun.findings[0].kind, OutOfBounds);
}

/// Fills shared memory so that each word has its index, and stores `%r0` and `%r1` after `body`.
fn after_counting(target: &str, threads: u32, body: &str) -> Launch {
    let body = format!(
        "mov.u32 %r0, %t; fill: mad.lo.u32 %i, %r0, 4, %s; st.shared.u32 [%i], %r0; add.u32 %r0, %r0, {threads};
        setp.lt.u32 %p, %r0, 1024; @%p bra fill; fence.proxy.async; bar.sync 0; {body}
        mad.wide.u32 %io, %t, 8, %io; st.global.v2.u32 [%io], {{%r0, %r1}};"
    );
    let kernel = Kernel {
        target,
        ..Kernel::new(threads, &body)
    };
    kernel.launch(&vec![0; 2 * threads as usize])
}

fn copied(instructions: &str) -> Launch {
    let body = format!(
        "@%first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+8192], 32;
        @%leader mbarrier.init.shared.b64 [%s+8200], 1; bar.sync 0; ld.shared.u32 %base, [%s+8192];
        bfe.u32 %i, %s, 4, 14; or.b32 %i, %i, 0x80000; mov.b64 %d0, {{%i, 0x4010}}; @!%leader bra again; {instructions}
        tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+8200];
        again: mbarrier.try_wait.parity.shared.b64 %p, [%s+8200], 0; @!%p bra again; tcgen05.fence::after_thread_sync;
        and.b32 %own, %t, 96; mad.lo.u32 %own, %own, 65536, %base;
        tcgen05.ld.red.sync.aligned.32x32b.x4.max.u32 {{%r0, %r2, %r3, %r4}}, %r1, [%own]; tcgen05.wait::ld.sync.aligned;
        bar.sync 0; @%first tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, 32;"
    );
    after_counting("sm_103a", 128, &body)
}

#[test]
fn a_copy_gives_each_lane_a_row() {
    type RowOfLane = fn(u32) -> u32;
    let shapes: [(_, RowOfLane); 4] = [
        ("128x256b", |lane| lane),
        ("64x128b.warpx2::02_13", |lane| lane % 64),
        ("64x128b.warpx2::01_23", |lane| lane / 64 * 32 + lane % 32),
        ("32x128b.warpx4", |lane| lane % 32),
    ];
    for (shape, row) in shapes {
        let firsts = (0..128).map(|lane| row(lane) / 8 * 64 + row(lane) % 8 * 4);
        let launch = copied(&format!("tcgen05.cp.cta_group::1.{shape} [%base], %d0;"));
        assert_eq!(
            output(&launch),
            Vec::from_iter(firsts.flat_map(|first| [first, first + 3])),
            "{shape}"
        );
    }
}

#[test]
fn a_shift_moves_the_rows_of_every_quarter() {
    let row = |lane: u32| lane + u32::from(lane % 32 < 31);
    let firsts = (0..128).map(|lane| row(lane) / 8 * 64 + row(lane) % 8 * 4);
    let words = super::output_with_notes(&copied(
        "tcgen05.cp.cta_group::1.128x256b [%base], %d0; tcgen05.shift.cta_group::1.down [%base];",
    ));
    assert_eq!(
        words,
        Vec::from_iter(firsts.flat_map(|first| [first, first + 3]))
    );
}

#[test]
fn only_the_bytes_of_a_published_map_may_lack_a_proxy_fence() {
    let reused = |offset: u32| {
        let body = format!(
            "@%leader mbarrier.init.shared.b64 [%s+512], 1; fence.proxy.async; mad.lo.u32 %i, %t, 4, %s;
            #1 st.shared.u32 [%i], 0; #2 st.shared.u32 [%i+128], 0; #9 bar.warp.sync -1;
            tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%io], [%s], 128;
            bar.sync 0; @!%leader exit; mbarrier.arrive.expect_tx.shared.b64 _, [%s+512], 128;
            #3 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s+{offset}], [%io+128], 128, [%s+512];
            #9 again: mbarrier.try_wait.parity.shared.b64 %p, [%s+512], 0; @!%p bra again;"
        );
        Kernel::new(32, &body).launch(&[0; 64])
    };
    assert_finds(&reused(0), &[(WriteWrite, Note, &[1, 3])]);
    assert_finds(&reused(128), &[(WriteWrite, Error, &[2, 3])]);
}

#[test]
fn what_is_not_modelled_is_named() {
    let edited = |edit: &str| {
        format!(
            "@!%leader exit; tensormap.replace.tile.{edit}.global.b1024.b32 [%io], 1;
            cp.async.bulk.tensor.1d.global.shared::cta.tile.bulk_group [%io, {{0}}], [%s];"
        )
    };
    let product = |descriptor: u64, instruction: u32| {
        format!(
            "@%leader tcgen05.mma.cta_group::1.kind::f16 [0], {descriptor}, {descriptor}, {instruction}, %q;"
        )
    };
    for (body, name) in [
        (
            "cvt.rs.satfinite.e2m1x4.f32 %h, {%r0, %r1, %r2, %r3}, %r4;".into(),
            "e2m1x4",
        ),
        (
            "st.async.release.gpu.global.u32 [%io], %t;".into(),
            "st.async.release",
        ),
        (
            "cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%io], [%s], 16, %h;".into(),
            "cp_mask",
        ),
        (
            "st.global.v4.b64 [%io], {%io, _, %io, %io};".into(),
            "st.global.v4.b64",
        ),
        (edited("interleave_layout"), "interleaving"),
        (product(3 << 61 | 64, 0x0802_0010), "swizzle mode 3"),
        (product(64, 0x0802_0014), "sparsity"),
    ] {
        let launch = Kernel::new(32, &format!("setp.eq.u32 %q, %t, 99; {body}")).launch(&[0; 32]);
        for checked in super::on_both_backends(&launch) {
            let reasons = Vec::from_iter(checked.report.unchecked.iter().map(|gap| &gap.reason));
            assert!(
                reasons.iter().any(|reason| reason.contains(name)),
                "{name}: {reasons:?}"
            );
        }
    }
}

#[grace_needs::needs(nvcc)]
#[test]
fn ptxas_takes_the_probes_of_the_other_instructions() {
    assert_assembles(&stealing(
        2,
        2,
        "@%leader st.bulk.weak.shared::cta [%s+64], 16, 0;",
    ));
    assert_assembles(&copied(
        "tcgen05.cp.cta_group::1.128x256b [%base], %d0; tcgen05.shift.cta_group::1.down [%base];",
    ));
}

#[test]
fn matrices_of_bytes_are_transposed_and_widened() {
    let run = |body: &str| {
        // Byte `c` of row `r` is `16 * r + c`.
        let rows = "mul.lo.u32 %r0, %t, 0x04040404; add.u32 %r0, %r0, 0x03020100; mad.lo.u32 %i, %t, 4, %s;
            st.shared.u32 [%i], %r0; add.u32 %r1, %r0, 0x80808080; st.shared.u32 [%i+128], %r1; bar.sync 0;
            mad.lo.u32 %own, %t, 16, %s;";
        output(&after_counting("sm_120a", 32, &format!("{rows} {body}")))
    };
    let loaded = run("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0, %r1}, [%own];");
    assert_eq!(loaded[2 * 9..][..2], [0x7262_5242, 0x7a6a_5a4a]);
    let widened = run("ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {%r0}, [%own];");
    assert_eq!(widened[2 * 9], 0x0203_0202);
    let stored = run(
        "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8 [%own], {%r0}; bar.sync 0; ld.shared.u32 %r0, [%i];",
    );
    assert_eq!([stored[2 * 4], stored[2 * 6]], [0x3121_1101, 0x3323_1303]);
}

#[test]
fn a_warps_product_takes_its_scales_from_the_lanes_that_it_names() {
    // All elements are 1. Lane `l` has the scales 1 and 2^(l % 4) for A, and 1 and 2^(l / 4) for B.
    let body = "mov.b32 %r2, 0x22222222; mov.b32 %r3, 0; and.b32 %r4, %t, 3; shr.u32 %r5, %t, 2;
        mad.lo.u32 %r4, %r4, 0x01000000, 0x7f7f0000; mad.lo.u32 %r5, %r5, 0x100, 0x7f7f;
        mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32.e2m1.e2m1.f32.ue8m0
            {%r0, %r6, %r7, %r1}, {%r2, %r2, %r2, %r2}, {%r2, %r2}, {%r3, %r3, %r3, %r3}, %r4, {2, 1}, %r5, {0, 3};";
    let words = output(&after_counting("sm_120a", 32, body));
    for (lane, found) in (0..).zip(words.chunks(2)) {
        let sum = |a: u32, column: u32| ((32 + (32 << (a + column))) as f32).to_bits();
        assert_eq!(
            found,
            [sum(2, lane % 4 * 2), sum(3, lane % 4 * 2 + 1)],
            "lane {lane}"
        );
    }
}

#[test]
fn floats_are_reduced_over_a_warp_and_moved_32_bytes_at_once() {
    let body =
        "cvt.rn.f32.u32 %r0, %t; sub.f32 %r0, 0f40000000, %r0; redux.sync.max.f32 %r1, %r0, -1;
        redux.sync.max.abs.f32 %r2, %r0, -1; redux.sync.min.f32 %r3, %r0, -1; @!%leader exit;
        ld.global.v8.b32 {%r4, %r5, %r6, %r7, %r8, %r9, %r10, %r11}, [%io];
        st.global.v8.b32 [%io], {%r1, %r2, %r3, %r11, %r10, %r9, %r8, %r4};";
    let words = output(&Kernel::new(32, body).launch(&[1, 2, 3, 4, 5, 6, 7, 8]));
    assert_eq!(words[..3], [2.0, 29.0, -29.0].map(f32::to_bits));
    assert_eq!(words[3..], [8, 7, 6, 5, 1]);
}
