//! A thread may test an mbarrier early, go on with other work, and wait only if the test has failed.

use grace_engine::Backend;
use grace_launch::Launch;
use grace_ptx::Shape;
use grace_report::Verdict;

use super::agreement::{WAIT, kernel};
use super::{check, is_proved, summary};

/// Warp 0 hands warp 1 a word in each turn, through a ring of two. The consumer tests the next slot
/// before it takes this one.
const RING: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 8 .b8 s[48];
    .visible .entry k() {
        .reg .b32 %t, %s, %i, %bar, %phase, %ahead, %r, %token; .reg .pred %p, %consumes;
        mov.u32 %t, %tid.x; mov.u32 %s, s; mov.u32 %i, 0; mov.u32 %token, 0; setp.eq.u32 %consumes, %t, 32;
        setp.lt.u32 %p, %t, 4; mad.lo.u32 %bar, %t, 8, %s; @%p mbarrier.init.shared.b64 [%bar], 1;
        bar.sync 0;
        and.b32 %r, %t, 31; setp.ne.u32 %p, %r, 0; @%p ret;
      turn:
        and.b32 %r, %i, 1; mad.lo.u32 %bar, %r, 8, %s; shr.u32 %phase, %i, 1; and.b32 %phase, %phase, 1;
        @%consumes bra consume;
        xor.b32 %phase, %phase, 1;
      empty:
        mbarrier.try_wait.parity.shared.b64 %p, [%bar+16], %phase; @!%p bra empty;
        st.shared.u32 [%bar+32], %i; mbarrier.arrive.shared.b64 _, [%bar];
        bra next;
      consume:
        setp.ne.u32 %p, %token, 0; @%p bra ready;
      full:
        mbarrier.try_wait.parity.shared.b64 %p, [%bar], %phase; @!%p bra full;
      ready:
        add.u32 %ahead, %i, 1; setp.ge.u32 %p, %ahead, 100; @%p bra take;
        and.b32 %r, %ahead, 1; mad.lo.u32 %r, %r, 8, %s; shr.u32 %ahead, %ahead, 1; and.b32 %ahead, %ahead, 1;
        mbarrier.test_wait.parity.shared.b64 %p, [%r], %ahead; selp.u32 %token, 1, 0, %p;
      take:
        st.shared.u32 [%bar+32], 0; mbarrier.arrive.shared.b64 _, [%bar+16];
      next:
        add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 100; @%p bra turn;
    }";

fn ring(old: &str, new: &str) -> Launch {
    assert!(RING.contains(old), "{old}");
    let shape = Shape {
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    Launch::new("k.ptx", &RING.replace(old, new), "k", shape, Vec::new()).unwrap()
}

#[test]
fn a_peek_is_proved_only_if_it_spares_a_wait_for_its_own_phase() {
    assert!(is_proved(&ring("", "")));
    assert_eq!(
        check(&ring("", ""), Backend::Cpu, false).verdict(),
        Verdict::Clean
    );
    for (old, new) in [
        // The wait is skipped if the test fails.
        ("%token, 1, 0", "%token, 0, 1"),
        // The test is of another phase, of another mbarrier, or orders less.
        (
            "and.b32 %ahead, %ahead, 1;",
            "not.b32 %ahead, %ahead; and.b32 %ahead, %ahead, 1;",
        ),
        ("[%r], %ahead", "[%r+16], %ahead"),
        ("test_wait.parity", "test_wait.parity.relaxed.cta"),
        // An old answer is used again.
        ("100; @%p bra take", "90; @%p bra take"),
        // Success leads elsewhere, or leaves another value.
        ("@%p bra ready", "@%p bra next"),
        ("@%p bra ready", "@%p mov.u32 %bar, %s; @%p bra ready"),
        (
            "take:",
            "take: setp.ne.u32 %p, %token, 0; @%p st.shared.u32 [%s+32], 1;",
        ),
        // No wait follows the last test.
        ("100; @%p bra take", "101; @%p bra take"),
    ] {
        assert!(!is_proved(&ring(old, new)), "{new}");
    }
}

#[test]
fn a_peek_may_take_an_older_phase_for_its_own() {
    // Thread 0 completes two phases, and thread 32 wants the second. With none complete, the test succeeds.
    let launch = |[before, after]: [&str; 2]| {
        kernel(&format!(
            "@%first mbarrier.arrive.shared.b64 _, [%s+2040]; {before}
             @%other mbarrier.test_wait.parity.shared.b64 %q, [%s+2040], 1; {after}
             bar.sync 0; @%first st.shared.u32 [%s], 1; @%first mbarrier.arrive.shared.b64 _, [%s+2040];
             @!%other ret; @%q bra ready; {}
             ready: st.shared.u32 [%s], 2;",
            WAIT.replace("], 0", "], 1")
        ))
    };
    assert!(is_proved(&launch([WAIT, ""])));
    assert!(!is_proved(&launch(["", WAIT])) && !is_proved(&launch(["", ""])));
}

#[test]
fn a_peek_may_order_the_accesses_of_a_note() {
    // Threads 0 and 32 store one value. Thread 0 arrives before its store or after it.
    let launch = |[before, after]: [&str; 2]| {
        kernel(&format!(
            "or.pred %p, %first, %other; @!%p ret; {before}
             @%other mbarrier.test_wait.parity.shared.b64 %q, [%s+2040], 0;
             st.shared.u32 [%s], 1; {after} @%first ret; @%q bra done; {WAIT} done: ret;"
        ))
    };
    let arrive = "@%first mbarrier.arrive.shared.b64 _, [%s+2040];";
    let sure = launch([arrive, ""]);
    let [with, without] = [true, false].map(|prune| summary(&check(&sure, Backend::Cpu, prune)));
    assert!(is_proved(&sure));
    assert_eq!((with.0, with), (Verdict::Benign, without));
    let doubt = grace_engine::analyze(&launch(["", arrive])).doubt;
    assert!(
        doubt
            .expect("it is proved")
            .reason
            .contains("depends on the schedule")
    );
}
