//! Kernels that are ordered by more than barriers, in ways that the corpus does not show.

use std::time::Duration;

use grace_engine::{Backend, Options};
use grace_launch::Launch;
use grace_report::Kind::{
    AmbiguousBarrier, DivergentBarrier, Hang, InFlightAtExit, MismatchedBarrier, OutOfBounds,
    ReadWrite, SyncwarpMask, WriteWrite,
};
use grace_report::Scope::{InterWarp, IntraWarp};
use grace_report::Severity::{Error, Note};
use grace_report::Verdict;

use crate::kernels::{assert_finds, finding, kernel};
use crate::{check, summary};

/// Thread 0 stores and raises a flag; thread 32 polls the flag and loads. `%d1` is a word of global
/// memory, and `[%s+64]` one of shared memory, both zero.
fn handover(raise: &str, poll: &str, after: &str) -> Launch {
    let body = format!(
        "mul.wide.u32 %d1, %t, 4; sub.u64 %d1, %out, %d1; setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [%s+64], 0; bar.sync 0;
         @!%p bra others;\n .loc 1 1 0\n st.shared.u32 [%s], 7;\n .loc 1 9 0\n {raise}; exit;
         others: setp.ne.u32 %p, %t, 32; @%p exit;
         again: {poll}; setp.eq.u32 %p, %r1, 0; @%p bra again; {after}
         .loc 1 2 0\n ld.shared.u32 %r2, [%s]; st.global.u32 [%out], %r2;"
    );
    kernel(3, 64, "", &body)
}

fn global_flag() -> Launch {
    handover(
        "fence.acq_rel.gpu; red.global.add.u32 [%d1], 1",
        "ld.relaxed.gpu.u32 %r1, [%d1]",
        "fence.sc.gpu;",
    )
}

#[test]
fn a_flag_in_global_memory_orders_shared_memory() {
    assert_finds(&global_flag(), &Vec::new());
}

#[test]
fn a_release_needs_an_acquire() {
    let race = finding(ReadWrite, Error, &[1, 2], &[InterWarp]);
    let (shared, global) = (
        "st.release.cta.shared.u32 [%s+64], 1",
        "st.release.gpu.global.u32 [%d1], 1",
    );
    assert_finds(
        &handover(shared, "ld.relaxed.cta.shared.u32 %r1, [%s+64]", ""),
        &race,
    );
    assert_finds(
        &handover(global, "atom.global.or.b32 %r1, [%d1], 0", ""),
        &race,
    );
    assert_finds(
        &handover(global, "atom.acquire.gpu.global.or.b32 %r1, [%d1], 0", ""),
        &Vec::new(),
    );
}

#[test]
fn the_fence_for_setting_up_mbarriers_releases_nothing_else() {
    let raise = "fence.mbarrier_init.release.cluster; red.shared.add.u32 [%s+64], 1";
    let launch = handover(raise, "ld.acquire.cta.shared.u32 %r1, [%s+64]", "");
    assert_finds(&launch, &finding(ReadWrite, Error, &[1, 2], &[InterWarp]));
}

fn failed_exchange() -> Launch {
    let raise = "atom.release.cta.shared.cas.b32 %r1, [%s+64], 5, 6; red.shared.add.u32 [%s+64], 1";
    handover(raise, "ld.acquire.cta.shared.u32 %r1, [%s+64]", "")
}

#[test]
fn a_compare_and_swap_that_fails_releases_nothing() {
    assert_finds(
        &failed_exchange(),
        &finding(ReadWrite, Error, &[1, 2], &[InterWarp]),
    );
}

fn copy(rest: &str) -> Launch {
    kernel(
        2,
        32,
        "",
        &format!(".loc 1 1 0\n cp.async.ca.shared.global [%m], [%out], 4;\n .loc 1 2 0\n {rest}"),
    )
}

#[test]
fn a_copy_races_with_its_own_thread_until_that_waits_for_its_group() {
    let (race, load) = (
        finding(ReadWrite, Error, &[1, 2], &[IntraWarp]),
        "ld.shared.u32 %r1, [%m];",
    );
    let then = |rest: &str| copy(&format!("{rest} cp.async.wait_all;"));
    assert_finds(&then(load), &race);
    assert_finds(&then(&format!("cp.async.wait_group 0; {load}")), &race);
    assert_finds(&copy(&format!("cp.async.wait_all; {load}")), &Vec::new());
}

#[test]
fn copies_of_the_same_bytes_to_one_place_are_a_note() {
    let again = |source: &str| {
        copy(&format!(
            "{source} cp.async.ca.shared.global [%m], [%out], 4; cp.async.wait_all;"
        ))
    };
    assert_finds(
        &again(""),
        &finding(WriteWrite, Note, &[1, 2], &[IntraWarp]),
    );
    assert_finds(
        &again("xor.b64 %out, %out, 4;"),
        &finding(WriteWrite, Error, &[1, 2], &[IntraWarp]),
    );
}

#[test]
fn a_copy_past_the_end_of_its_variable_is_a_fault() {
    let body = "mov.u32 %r1, after; mov.u32 %r1, before;\n .loc 1 1 0\n cp.async.ca.shared.global [before+16], [%out], 4; cp.async.wait_all;";
    let launch = kernel(
        1,
        1,
        ".shared .align 16 .b8 before[16]; .shared .align 16 .b8 after[16];",
        body,
    );
    assert_finds(&launch, &finding(OutOfBounds, Error, &[1], &[]));
}

/// Half the blocks add to a counter what the others take away, so each often finds what it last did.
fn tug_of_war() -> Launch {
    let body = "bar.arrive 1, 32; fence.sc.gpu; ld.param.u64 %d1, [out]; and.b32 %r1, %b, 1; mad.lo.u32 %r1, %r1, 2, -1; mov.u32 %r2, 0;
        again: atom.global.add.u32 %r3, [%d1], %r1; add.u32 %r2, %r2, 1; setp.lt.u32 %p, %r2, 200; @%p bra again;";
    kernel(4, 1, "", body)
}

#[test]
fn an_atomic_that_finds_the_same_value_again_still_takes_effect() {
    assert_finds(&tug_of_war(), &Vec::new());
}

/// A kernel for sm_90, in clusters of two.
fn clustered(body: &str) -> Launch {
    let plain = kernel(4, 32, "", body);
    let ptx = plain
        .ptx
        .replace("sm_80", "sm_90")
        .replace("out) {", "out) .reqnctapercluster 2 {");
    Launch::new("k.ptx", &ptx, "k", plain.shape, plain.arguments).unwrap()
}

#[test]
fn a_block_must_outlive_the_accesses_to_its_memory() {
    let (meet, late) = (
        "barrier.cluster.arrive; barrier.cluster.wait;",
        finding(InFlightAtExit, Error, &[1], &[]),
    );
    let read = format!(
        "st.shared.u32 [%m], %b; {meet} mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1;
         mapa.shared::cluster.u32 %r2, %m, %r1;\n .loc 1 1 0\n ld.shared::cluster.u32 %r3, [%r2]; st.global.u32 [%out], %r3;"
    );
    assert_finds(&clustered(&read), &late);
    assert_finds(&clustered(&format!("{read} {meet}")), &Vec::new());
    let store = "st.shared.u32 [%m], %b; fence.proxy.async; bar.sync 0; setp.ne.u32 %p, %t, 0; @%p exit;
        .loc 1 1 0\n cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 128; cp.async.bulk.commit_group;";
    assert_finds(&clustered(store), &finding(InFlightAtExit, Note, &[1], &[]));
    assert_finds(
        &clustered(&format!("{store} cp.async.bulk.wait_group.read 0;")),
        &Vec::new(),
    );
}

/// Thread 0 sets up an mbarrier at `[%s+2048]` and runs `issue`. All wait for its phase, and run `then`.
fn bulk_load(issue: &str, then: &str) -> Launch {
    clustered(&format!(
        "setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [%s+2048], 1; bar.sync 0; @!%p bra wait;
         mbarrier.arrive.expect_tx.shared.b64 _, [%s+2048], 64; {issue}
         wait:\n .loc 1 3 0\n mbarrier.try_wait.parity.shared.b64 %q, [%s+2048], 0; @!%q bra wait;\n .loc 1 2 0\n {then}"
    ))
}

fn bulk_copy(to: u32) -> String {
    format!(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s+{to}], [%out], 64, [%s+2048];"
    )
}

#[test]
fn a_bulk_copy_hands_on_only_its_own_bytes() {
    let issue = format!(
        "\n .loc 1 1 0\n st.shared.u32 [%s+512], 1; {}",
        bulk_copy(0)
    );
    assert_finds(&bulk_load(&issue, "ld.shared.u32 %r1, [%s];"), &Vec::new());
    assert_finds(
        &bulk_load(&issue, "ld.shared.u32 %r1, [%s+512];"),
        &finding(ReadWrite, Error, &[1, 2], &[IntraWarp]),
    );
}

#[test]
fn more_bytes_than_an_mbarrier_expects_are_never_clean() {
    let launch = bulk_load(&(bulk_copy(0) + &bulk_copy(64)), "ld.shared.u32 %r1, [%s];");
    let report = check(Backend::Cpu, &launch, &Options::default()).report;
    let mut found = report.findings.iter();
    assert!(
        found.any(|f| (f.kind, f.severity) == (AmbiguousBarrier, Error)),
        "{report:?}"
    );
}

#[test]
fn a_tile_that_each_lane_wrote_a_row_of_needs_a_warp_barrier() {
    let load = |barrier: &str| {
        let body = format!(
            "mad.lo.u32 %r1, %t, 32, %s;\n .loc 1 1 0\n st.shared.u32 [%r1], %t; {barrier}\n .loc 1 2 0
             wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 {{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}}, [%s], 16;"
        );
        kernel(1, 32, "", &body)
    };
    assert_finds(&load(""), &finding(ReadWrite, Error, &[1, 2], &[IntraWarp]));
    assert_finds(&load("bar.warp.sync -1;"), &Vec::new());
}

/// Threads below `split` are at one barrier, and the others at another. `first` comes before.
fn two_barriers(split: u32, barrier: &str, first: &str) -> Launch {
    let body = format!(
        "{first} setp.lt.u32 %p, %t, {split}; @%p bra low;\n .loc 1 1 0\n {barrier}; st.global.u32 [%out], 1; exit;
         low:\n .loc 1 2 0\n {barrier}; st.global.u32 [%out], 2;"
    );
    kernel(2, 64, "", &body)
}

/// Code that makes a kernel traced, and none.
const WAYS: [&str; 2] = ["setp.lt.u32 %p, %t, 32; @%p bar.sync 3, 32;", ""];

#[test]
fn threads_must_meet_at_one_aligned_barrier() {
    for first in WAYS {
        assert_finds(
            &two_barriers(32, "bar.sync 0", first),
            &finding(MismatchedBarrier, Error, &[1, 2], &[]),
        );
        assert_finds(
            &two_barriers(40, "bar.sync 0", first),
            &finding(DivergentBarrier, Error, &[1, 2], &[]),
        );
        assert_finds(&two_barriers(40, "barrier.sync 0", first), &Vec::new());
        assert_finds(&two_barriers(32, "bar.sync 1, 64", first), &Vec::new());
    }
}

#[test]
fn a_lane_must_be_in_its_own_mask() {
    for first in WAYS {
        let launch = kernel(
            1,
            64,
            "",
            &format!("{first}\n .loc 1 1 0\n bar.warp.sync 0xfffffffe;"),
        );
        assert_finds(&launch, &finding(SyncwarpMask, Error, &[1], &[]));
    }
}

#[test]
fn lock_step_orders_a_traced_warp_too() {
    let body = format!(
        "{} .loc 1 1 0\n st.shared.u32 [%m], %t; ld.shared.u32 %r1, [%m+4];
         setp.lt.u32 %p, %t, 2;\n .loc 1 3 0\n @%p st.shared.u32 [%s+1024], %t;",
        "bar.sync 3, 32; bar.arrive 4, 32;"
    );
    for backend in [Backend::Cpu, Backend::GpuSim] {
        let report = check(
            backend,
            &kernel(2, 32, "", &body),
            &Options {
                lockstep_warps: true,
                ..Options::default()
            },
        )
        .report;
        assert_eq!(
            summary(&report),
            finding(WriteWrite, Error, &[3, 3], &[IntraWarp])
        );
    }
}

#[test]
fn a_timeout_dumps_what_the_tables_hold_and_is_no_hang() {
    let body = "setp.lt.u32 %p, %t, 32; @%p bra work;\n .loc 1 1 0\n bar.sync 1, 96; exit;
        work: ld.global.u32 %r1, [%out]; add.u32 %r1, %r1, 1; st.global.u32 [%out], %r1; setp.ne.u32 %p, %r1, 0; @%p bra work;";
    let options = Options {
        timeout: Some(Duration::from_secs(1)),
        ..Options::default()
    };
    let report = check(Backend::GpuSim, &kernel(1, 64, "", body), &options).report;
    assert_eq!(report.verdict(), Verdict::Incomplete);
    assert_eq!(summary(&report), finding(Hang, Note, &[1], &[]));
    let waiting = report.findings[0]
        .warps
        .iter()
        .find(|row| row.warps == [1])
        .unwrap();
    assert_eq!(
        (waiting.lanes, waiting.state.as_str()),
        (
            !0,
            "waits at barrier 1, where 32 of 96 threads have arrived"
        )
    );
}

#[test]
fn a_hang_names_the_variable_that_is_polled() {
    let launch = handover("fence.sc.cta", "atom.shared.or.b32 %r1, [%s+64], 0", "");
    for backend in [Backend::Cpu, Backend::GpuSim] {
        let report = check(backend, &launch, &Options::default()).report;
        assert_eq!(report.verdict(), Verdict::Hang);
        let cause = report.findings[0].detail.as_deref().unwrap();
        assert!(
            cause.ends_with("shared offset 64 is byte 64 of `s`"),
            "{cause}"
        );
    }
}

#[test]
fn a_race_can_bring_the_accesses_of_its_epoch() {
    for first in WAYS {
        let body = format!(
            "{first}\n .loc 1 1 0\n st.shared.u32 [%m], %t; setp.eq.u32 %p, %t, 3;\n .loc 1 2 0\n @%p ld.shared.u32 %r1, [%m+4];"
        );
        for backend in [Backend::Cpu, Backend::GpuSim] {
            let report = check(
                backend,
                &kernel(2, 64, "", &body),
                &Options {
                    picture: true,
                    ..Options::default()
                },
            )
            .report;
            let Some(finding) = report.findings.first() else {
                panic!("{report:?}");
            };
            let touches = &finding.epoch.as_ref().unwrap().touches;
            let colliding: Vec<_> = touches
                .iter()
                .filter(|touch| touch.collides)
                .map(|t| (t.thread, t.offset))
                .collect();
            assert_eq!((touches.len(), colliding.len()), (65, 2));
            assert!(colliding.contains(&(3, 16)) && colliding.contains(&(4, 16)));
        }
    }
}

/// Kernels whose instrumented form has code that the corpus's lacks.
pub fn unusual() -> Vec<(String, Launch)> {
    let kernels = [
        ("tug of war", tug_of_war()),
        ("global flag", global_flag()),
        ("failed exchange", failed_exchange()),
        (
            "two barriers",
            two_barriers(32, "bar.sync 0", "bar.warp.sync %t;"),
        ),
    ];
    kernels.map(|(name, launch)| (name.into(), launch)).into()
}
