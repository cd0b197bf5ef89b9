//! Barriers and mbarriers that pair up as intended in one schedule, and not in another.

use grace_launch::Launch;
use grace_report::Kind::{self, AmbiguousBarrier, BarrierCount};
use grace_report::Severity::{Error, Note};

use crate::model::{FETCH, arrive, assert_gives, hopper, reports, set_up, two_threads, wait};

/// Every run has an error of this kind. What else it shows depends on the pairing that it took.
#[track_caller]
fn assert_has(launch: &Launch, kind: Kind) {
    for report in reports(launch) {
        let mut found = report.findings.iter();
        assert!(
            found.any(|f| (f.kind, f.severity) == (kind, Error)),
            "{report:#?}"
        );
    }
}

/// Holds a thread until another has run [`SIGNAL`], and orders nothing. That fixes the schedule.
const DELAY: &str = "{ ld.param.u64 %d3, [out]; again: ld.relaxed.gpu.u32 %r8, [%d3+128]; setp.eq.u32 %q, %r8, 0; @%q bra again; }";
const SIGNAL: &str = "ld.param.u64 %d3, [out]; st.relaxed.gpu.u32 [%d3+128], 1;";

#[test]
fn pairs_of_warps_may_share_a_barrier_only_in_turn() {
    let launch = |between: &str| {
        let body = format!(
            "setp.lt.u32 %p, %t, 64; #1 @%p bar.sync 1, 64; #9 {between} #2 @!%p bar.sync 1, 64;"
        );
        hopper(1, 128, "", &body)
    };
    assert_has(&launch(""), AmbiguousBarrier);
    assert_gives(
        &launch(&format!("@%p bra on; {DELAY} on: {SIGNAL}")),
        &[(AmbiguousBarrier, Error, &[1, 2])],
    );
    assert_gives(&launch("bar.sync 0;"), &[]);
}

#[test]
fn a_warp_that_only_arrives_must_not_come_round_again_unchecked() {
    let launch = |giver: &str, taker: &str| {
        let body = format!(
            "setp.lt.u32 %p, %t, 32; @%p bra taker; #1 bar.arrive 1, 64; {giver} bar.arrive 1, 64; exit;
             taker: #2 bar.sync 1, 64; {taker} bar.sync 1, 64;"
        );
        hopper(1, 64, "", &body)
    };
    assert_gives(
        &launch(DELAY, SIGNAL),
        &[(AmbiguousBarrier, Error, &[1, 2])],
    );
    assert_gives(&launch("bar.sync 2, 64;", "bar.arrive 2, 64;"), &[]);
}

#[test]
fn a_warp_may_arrive_twice_in_one_round() {
    let body = "setp.lt.u32 %p, %t, 32; @%p bar.arrive 1, 96; bar.sync 1, 96;";
    assert_gives(&hopper(1, 64, "", body), &[]);
}

#[test]
fn a_barrier_takes_one_count_of_whole_warps() {
    let mixed = "setp.lt.u32 %p, %t, 32; @%p bar.arrive 1, 96; @!%p bar.arrive 1, 64;";
    assert_has(&hopper(1, 64, "", mixed), BarrierCount);
    let partial = "mov.u32 %r1, 48; #1 bar.sync 1, %r1;";
    assert_has(&hopper(1, 48, "", partial), BarrierCount);
}

#[test]
fn an_mbarrier_takes_no_more_arrivals_than_it_has_pending() {
    let launch = |count| {
        two_threads(
            &[count],
            "#1 mbarrier.arrive.shared.b64 _, [%s+4000], 2;",
            "",
        )
    };
    assert_gives(&launch(1), &[(BarrierCount, Error, &[1])]);
    assert_gives(&launch(2), &[]);
}

#[test]
fn an_arrival_must_follow_the_previous_phase() {
    let (first, second) = (
        format!("#1 {}", arrive(4000)),
        format!("#2 {}", arrive(4000)),
    );
    assert_gives(
        &two_threads(&[1], &first, &second),
        &[(AmbiguousBarrier, Error, &[1, 2])],
    );
    assert_gives(
        &two_threads(&[1], &format!("{first} {second}"), ""),
        &[(AmbiguousBarrier, Note, &[2])],
    );
    assert_gives(
        &two_threads(&[1], &first, &format!("{} {second}", wait(4000, 0))),
        &[],
    );
}

#[test]
fn a_phase_must_not_be_lapped() {
    let launch = |producer: &str, consumer: &str| {
        let producer = format!(
            "{} {} {producer} #1 {}",
            arrive(4000),
            wait(4000, 0),
            arrive(4000)
        );
        two_threads(
            &[1, 1],
            &producer,
            &format!("#2 {} #9 {consumer}", wait(4000, 0)),
        )
    };
    assert_gives(
        &launch(DELAY, SIGNAL),
        &[(AmbiguousBarrier, Error, &[1, 2])],
    );
    assert_gives(&launch(&wait(4008, 0), &arrive(4008)), &[]);
    // Which phase a wait sees depends on the order of execution, and not on that of memory.
    assert_gives(
        &launch(
            &wait(4008, 0),
            &arrive(4008).replace("arrive", "arrive.relaxed.cta"),
        ),
        &[],
    );
}

#[test]
fn lanes_that_wait_together_rely_on_staying_together() {
    let launch = |between: &str| {
        let body = format!(
            "{} @%p {} #1 {} #9 {between} #2 @%p {}",
            set_up(&[1]),
            arrive(4000),
            wait(4000, 0),
            arrive(4000),
        );
        hopper(1, 32, "", &body)
    };
    assert_gives(
        &launch("shfl.sync.idx.b32 %r1, %t, 0, 31, -1;"),
        &[(AmbiguousBarrier, Note, &[1, 2])],
    );
    assert_gives(&launch("bar.warp.sync -1;"), &[]);
    assert_gives(&launch("elect.sync _|%q, -1;"), &[]);
}

#[test]
fn a_wait_must_not_skip_a_phase() {
    let producer = format!(
        "#1 {} #9 {} {} {SIGNAL}",
        arrive(4000),
        wait(4000, 0),
        arrive(4000)
    );
    let launch = two_threads(&[1], &producer, &format!("{DELAY} #2 {}", wait(4000, 1)));
    assert_gives(&launch, &[(AmbiguousBarrier, Error, &[1, 2])]);
}

#[test]
fn a_phase_must_expect_its_bytes_before_its_last_arrival() {
    let fetch = FETCH.replace("arrive.expect_tx.shared.b64 _,", "expect_tx.shared.b64");
    let second = format!("{DELAY} #2 {} #9 {}", arrive(4000), wait(4000, 0));
    assert_gives(
        &two_threads(&[1], &format!("#1 {fetch} {SIGNAL}"), &second),
        &[(AmbiguousBarrier, Error, &[1, 2])],
    );
    assert_gives(
        &two_threads(&[2], &format!("{fetch} {} {SIGNAL}", arrive(4000)), &second),
        &[],
    );
}
