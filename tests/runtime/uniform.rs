//! Kernels at the edge of those whose barriers are uniform, which close their epochs the quick way.

use grace_engine::{Backend, CopyBack, Options};
use grace_launch::Launch;
use grace_report::Kind::{ReadWrite, WriteWrite};
use grace_report::Scope::{InterWarp, IntraWarp};
use grace_report::Severity::Error;

use crate::kernels::{assert_finds, bytes_sent, finding, kernel};
use crate::{check, modes};

/// Whether a kernel with this body closes its epochs the quick way.
fn is_uniform(body: &str) -> bool {
    let options = Options {
        prune: false,
        ..Options::default()
    };
    let ptx = grace_engine::instrument(&kernel(2, 64, "", body), &options).unwrap();
    assert_ne!(ptx.contains("grace_uniform"), ptx.contains("grace_settle"));
    ptx.contains("grace_uniform")
}

/// A loop around a store and a barrier, whose trip count `%r1` is set by `count`.
fn rounds(count: &str) -> String {
    format!(
        "{count}; and.b32 %r1, %r1, 3; mov.u32 %r2, 0;
         again: st.shared.u32 [%m], %r2; bar.sync 0; add.u32 %r2, %r2, 1; setp.le.u32 %p, %r2, %r1; @%p bra again;
         st.shared.u32 [%m], 0; bar.sync 0;"
    )
}

#[test]
fn barriers_are_uniform_only_where_no_thread_can_take_another_way() {
    for count in [
        "mov.u32 %r1, %ctaid.x",
        "ld.param.u64 %d1, [out]; cvt.u32.u64 %r1, %d1",
        "ld.param.u64 %d1, [out]; ld.global.nc.u32 %r1, [%d1]",
        "setp.lt.u32 %q, %t, 5; bar.red.popc.u32 %r1, 0, %q",
    ] {
        assert!(is_uniform(&rounds(count)), "{count}");
    }
    for count in [
        "mov.u32 %r1, %t",
        "mov.u32 %r1, %clock",
        "ld.global.nc.u32 %r1, [%out]",
        "ld.param.u64 %d1, [out]; ld.global.u32 %r1, [%d1]",
        "ld.shared.u32 %r1, [%s]",
        "setp.lt.u32 %q, %t, 5; vote.sync.ballot.b32 %r1, %q, -1",
        "mov.u32 %r1, 1; setp.lt.u32 %q, %t, 5; @%q mov.u32 %r1, 2",
        "mov.u32 %r1, 1; setp.lt.u32 %q, %t, 5; @%q bra skip; mov.u32 %r1, 2; skip: not.b32 %r1, %r1",
        "mov.u32 %r1, 0; more: add.u32 %r1, %r1, 1; setp.lt.u32 %q, %r1, %t; @%q bra more",
    ] {
        assert!(!is_uniform(&rounds(count)), "{count}");
    }
}

/// Threads from 40 on exit. The others store, meet, and then run `last`.
fn departing(last: &str) -> String {
    format!(
        "setp.ge.u32 %p, %t, 40; @%p bra end;
         .loc 1 2 0\n st.shared.u32 [%m], %t; bar.sync 0; {last} end: ret;"
    )
}

#[test]
fn threads_may_depart_if_they_have_logged_nothing() {
    let exchange = ".loc 1 3 0\n st.shared.u32 [%m], 1;\n .loc 1 4 0\n ld.shared.u32 %r1, [%m+4];";
    let body = departing(exchange);
    assert!(is_uniform(&body));
    let race = finding(ReadWrite, Error, &[3, 4], &[IntraWarp, InterWarp]);
    assert_finds(&kernel(3, 64, "", &body), &race);
    assert_finds(&kernel(3, 64, "", &departing("")), &Vec::new());
}

#[test]
fn the_block_closes_a_suspect_epoch_without_its_first_warp() {
    let body =
        "setp.lt.u32 %p, %t, 35; @%p exit; bar.sync 0;\n .loc 1 1 0\n st.shared.u32 [%s], %t;";
    assert!(is_uniform(body));
    let race = finding(WriteWrite, Error, &[1, 1], &[IntraWarp]);
    assert_finds(&kernel(3, 64, "", body), &race);
}

#[test]
fn the_read_of_a_thread_that_departs_meets_later_writes() {
    let body = "setp.ge.u32 %p, %t, 32;\n .loc 1 1 0\n @%p ld.shared.u32 %r1, [%s]; @%p exit;
        bar.sync 0; bar.sync 0;\n .loc 1 2 0\n st.shared.u32 [%m], 1;";
    assert!(!is_uniform(body));
    let race = finding(ReadWrite, Error, &[1, 2], &[InterWarp]);
    assert_finds(&kernel(2, 64, "", body), &race);
}

#[test]
fn no_barrier_is_added_where_a_shuffle_waits_for_lanes_to_exit() {
    let body = "bar.sync 0; st.shared.u32 [%m], %t; and.b32 %r1, %t, 1; setp.eq.u32 %p, %r1, 1; @%p bra end;
        shfl.sync.bfly.b32 %r2, %t, 2, 31, -1; st.global.u32 [%out], %r2; end: ret;";
    assert!(!is_uniform(body));
    assert_finds(&kernel(2, 64, "", body), &Vec::new());
}

#[test]
fn nor_where_lanes_vote_on_their_way_out() {
    let vote = "setp.lt.u32 %p, %t, 16; @%p bra stay; vote.sync.ballot.b32 %r1, %p, -1; st.global.u32 [%out], %r1;";
    let stay =
        "stay: setp.lt.u32 %q, %b, 99; @%q bra last; bar.sync 0; last: st.shared.u32 [%m], 1;";
    let body = format!("{vote} ret; {stay}");
    assert!(!is_uniform(&body));
    assert_finds(&kernel(2, 32, "", &body), &Vec::new());
    assert!(!is_uniform(&format!("{vote} trap; {stay}")));
}

#[test]
fn a_long_epoch_that_never_closes_still_shows_its_race() {
    for (access, kind) in [
        ("st.shared.u32 [%s], %t;", WriteWrite),
        ("ld.volatile.shared.u32 %r2, [%s+2048];", ReadWrite),
        (
            "st.shared.u32 [%m], %t; ld.shared.u32 %r2, [%m+4];",
            ReadWrite,
        ),
    ] {
        let body = format!(
            "st.shared.u32 [%m+2048], 1; mov.u32 %r1, 0; again: {access} add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 2000; @%p bra again;
             setp.lt.u32 %p, %b, 99; @%p trap;"
        );
        for options in modes(0).iter().filter(|options| !options.prune) {
            let report = check(Backend::GpuSim, &kernel(1, 32, "", &body), options).report;
            assert!(report.findings.iter().any(|f| f.kind == kind), "{report:?}");
        }
    }
}

#[test]
fn a_read_is_kept_if_any_way_from_it_meets_a_write() {
    // Only block 5 writes, and the two ways close the epoch at different barriers.
    let body = ".loc 1 1 0\n ld.shared.u32 %r1, [%m+4]; setp.eq.u32 %p, %b, 5; @%p bra write; bar.sync 0; ret;
        write:\n .loc 1 2 0\n st.shared.u32 [%m], 1; bar.sync 0;";
    assert!(is_uniform(body));
    let race = finding(ReadWrite, Error, &[1, 2], &[IntraWarp, InterWarp]);
    assert_finds(&kernel(8, 64, "", body), &race);
}

#[test]
fn a_held_entry_does_not_outlive_its_epoch() {
    // The read runs in the first round alone, and the store in the second.
    let body = "mov.u32 %r2, 0; again: setp.eq.u32 %p, %r2, 0; @%p ld.shared.u32 %r1, [%m+4]; @!%p st.shared.u32 [%m], 1;
        bar.sync 0; add.u32 %r2, %r2, 1; @%p bra again;";
    assert!(is_uniform(body));
    assert_finds(&kernel(2, 64, "", body), &Vec::new());
}

#[test]
fn a_barrier_that_reduces_keeps_its_result() {
    let body = "st.shared.u32 [%m], %t; setp.lt.u32 %p, %t, 37; bar.red.popc.u32 %r1, 0, %p; st.global.u32 [%out], %r1;";
    assert!(is_uniform(body));
    assert_finds(&kernel(2, 64, "", body), &Vec::new());
}

/// Each thread reads and stores its own eight words, 100 times over. All store 7 to one more word
/// each time, but thread 40 stores 263 in round `odd`, if `store` lets them.
fn repeating(store: &str, odd: u32) -> Launch {
    let body = format!(
        "mov.u32 %r1, 0; again: and.b32 %r2, %r1, 7; mad.lo.u32 %r2, %r2, 256, %m;
         ld.shared.u32 %r3, [%r2]; st.shared.u32 [%r2], %r1;
         setp.eq.u32 %p, %t, 40; setp.eq.and.u32 %p, %r1, {odd}, %p; selp.u32 %r4, 263, 7, %p;
         .loc 1 1 0\n {store}\n .loc 1 2 0\n add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 800; @%p bra again;"
    );
    kernel(2, 64, "", &body)
}

#[test]
fn a_long_epoch_that_repeats_its_addresses_stays_on_the_device() {
    assert_eq!(bytes_sent(&repeating("", 0), CopyBack::Suspect), 0);
}

#[test]
fn dropping_repeats_keeps_the_one_store_that_differs() {
    let launch = repeating("st.shared.u32 [%s+4000], %r4;", 500);
    let race = finding(WriteWrite, Error, &[1, 1], &[IntraWarp, InterWarp]);
    assert_finds(&launch, &race);
}

#[test]
fn dropping_repeats_keeps_those_after_a_warp_barrier() {
    // Thread 0 reads in every round. Thread 1 stores once, after the warp barrier of round 300.
    let body = "mov.u32 %r1, 0; setp.eq.u32 %q, %t, 0; again: setp.eq.u32 %p, %r1, 300; @%p bar.warp.sync -1;
        setp.eq.and.u32 %p, %t, 1, %p;\n .loc 1 1 0\n @%p st.shared.u32 [%s], 1;
        .loc 1 2 0\n @%q ld.volatile.shared.u32 %r2, [%s]; add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 900; @%p bra again;";
    let race = finding(ReadWrite, Error, &[1, 2], &[IntraWarp]);
    assert_finds(&kernel(2, 32, "", body), &race);
}
