//! The loops that CUDA gives for cluster launch control, and what the manual rules out in them.

use grace_launch::Launch;
use grace_report::Kind::{ReadWrite, Trap, UndefinedValue, WriteWrite};
use grace_report::Severity::Error;

use super::{Kernel, assert_assembles, assert_finds, on_both_backends};

const TRY_CANCEL: &str =
    "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes";
const IS_CANCELLED: &str = "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %x;";

#[test]
fn restricted_proxy_fences_order_a_relaxed_cluster_barrier() {
    let stealing = |release: &str| {
        let body = format!(
            "@%leader mbarrier.init.shared.b64 [%s+16], 1; barrier.cluster.arrive; barrier.cluster.wait;
            mov.u32 %r1, %cluster_ctarank; mov.u32 %r2, 0; setp.eq.and.u32 %q, %r1, 0, %leader;
            work: @%leader mbarrier.arrive.expect_tx.relaxed.cluster.shared.b64 _, [%s+16], 16;
            #1 @%q {TRY_CANCEL}.multicast::cluster::all.b128 [%s], [%s+16];
            #3 again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p, [%s+16], %r2; @!%p bra again;
            xor.b32 %r2, %r2, 1; #2 ld.shared.b128 %x, [%s]; {IS_CANCELLED} @!%p exit;
            {release} barrier.cluster.arrive.relaxed; barrier.cluster.wait;
            fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster; bra work;"
        );
        Kernel::new(32, &body).in_clusters(6, 2).launch(&[0])
    };
    let as_in_the_manual =
        stealing("fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster;");
    assert_finds(&as_in_the_manual, &[]);
    assert_assembles(&as_in_the_manual);
    let races = [
        (WriteWrite, Error, &[1, 1][..]),
        (ReadWrite, Error, &[1, 2]),
    ];
    assert_finds(&stealing("fence.proxy.async;"), &races);
}

/// The leader asks for a cluster and waits for the answer as in libcu++, with no acquire. After
/// `meet` the whole block has the answer in `%x`, and `%p` says whether it names a cluster.
fn asking(blocks: u32, meet: &str, rest: &str) -> Launch {
    let body = format!(
        "@%leader mbarrier.init.shared.b64 [%s+16], 1; mov.u32 %r2, 0;
        work: @!%leader bra met; fence.proxy.async; #1 {TRY_CANCEL}.b128 [%s], [%s+16];
        #3 mbarrier.arrive.expect_tx.relaxed.cta.shared.b64 _, [%s+16], 16;
        again: mbarrier.try_wait.parity.relaxed.cta.shared.b64 %p, [%s+16], %r2; @!%p bra again;
        met: xor.b32 %r2, %r2, 1; {meet} #2 ld.shared.b128 %x, [%s]; {IS_CANCELLED} {rest}"
    );
    Kernel::new(32, &body).in_clusters(blocks, 1).launch(&[0])
}

#[test]
fn a_barrier_acquires_the_answer_after_a_relaxed_wait() {
    for meet in [
        "bar.sync 0;",
        "barrier.cluster.arrive; barrier.cluster.wait;",
    ] {
        assert_finds(&asking(3, meet, "bar.sync 0; @%p bra work;"), &[]);
    }
    let unordered = asking(1, "bar.warp.sync -1;", "@%p trap;");
    assert_finds(&unordered, &[(ReadWrite, Error, &[1, 2])]);
}

#[test]
fn a_block_does_not_try_again_after_a_failure() {
    let until_failure = "bar.sync 0; @%p bra work;";
    let twice = "bar.sync 0; setp.ne.u32 %p, %r2, 0; @%p bra work;";
    // With two blocks the first try fails only in a schedule that lets no cancel succeed.
    for blocks in [1, 2] {
        assert_finds(&asking(blocks, "bar.sync 0;", until_failure), &[]);
        assert_finds(
            &asking(blocks, "bar.sync 0;", twice),
            &[(Trap, Error, &[1])],
        );
    }
}

#[test]
fn a_failed_answer_names_no_block() {
    let findings = |guard: &str| {
        let rest = format!(
            "#4 clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %i, %x;
            and.pred %q, %leader, {guard}; #5 @%q st.global.u32 [%io], %i;"
        );
        let [on_cpu, _] = on_both_backends(&asking(1, "bar.sync 0;", &rest));
        Vec::from_iter(on_cpu.report.findings.iter().map(|finding| finding.kind))
    };
    assert_eq!(findings("%p"), []);
    assert_eq!(findings("%leader"), [UndefinedValue]);
}
