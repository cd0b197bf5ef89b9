//! Where fences and atomics may order logged accesses.

use super::{Case, USUAL};

/// Whether they may, in a body of these words. Each `access` is logged.
fn may_order(case: Case, words: &str) -> bool {
    let ptx = words.split(' ').map(|word| match word {
        "access" => "and.b32 %i, %data, 255; WRITE %i;",
        "elsewhere" => "and.b32 %i, %data, 255; mov.u32 %j, other; mad.lo.u32 %j, %i, 4, %j; st.shared.u32 [%j], %t;",
        "fence" => "fence.sc.gpu;",
        "atomic" => "atom.global.add.u32 %r1, [%in], 1;",
        "both" => "atom.acq_rel.gpu.global.add.u32 %r1, [%in], 1;",
        "raise" => "st.release.gpu.global.u32 [%in], 1;",
        "poll" => "ld.acquire.gpu.global.u32 %r1, [%in];",
        "barrier" => "bar.sync 0;",
        "warp" => "bar.warp.sync -1;",
        "exit" => "exit;",
        "if" => "setp.eq.u32 %p1, %t, 0; @!%p1 bra no;",
        "else" => "bra end; no:",
        "end" => "end:",
        "do" => "again:",
        "while" => "setp.eq.u32 %p1, %r1, 0; @%p1 bra again;",
        "call" => "call f;",
        _ => panic!("{word}"),
    });
    case.plan(&ptx.collect::<String>()).fences_may_order
}

#[test]
fn a_last_block_reduction_hands_nothing_over() {
    for words in [
        "access fence atomic barrier access",
        "access fence atomic access",
        "access fence barrier atomic fence access",
        "access barrier fence atomic fence access",
        "access fence atomic barrier fence access",
        "access both barrier access",
        "access both elsewhere",
        "do access barrier both barrier while",
    ] {
        assert!(!may_order(USUAL, words), "{words}");
    }
}

#[test]
fn a_release_and_an_acquire_in_one_epoch_may() {
    for words in [
        "access fence atomic fence access",
        "access both access",
        "if access raise else poll access end barrier",
        "do both access while",
        "do poll access barrier access raise while",
        // The lane that releases need not be the one that accesses, nor meet it at one instruction.
        "if access warp else warp raise end poll access",
        "access raise if poll warp else warp access end",
    ] {
        assert!(may_order(USUAL, words), "{words}");
    }
}

#[test]
fn what_a_thread_releases_before_it_exits_may_be_acquired_in_any_epoch() {
    assert!(may_order(
        USUAL,
        "if access raise exit else poll end barrier access"
    ));
    assert!(!may_order(
        USUAL,
        "if access raise else poll end barrier access"
    ));
}

#[test]
fn calls_are_followed_and_recursion_is_taken_to_order() {
    let with = |functions| {
        may_order(
            Case { functions, ..USUAL },
            "access fence atomic call access",
        )
    };
    assert!(with(".func f() { fence.sc.gpu; ret; }"));
    assert!(!with(".func f() { ret; }"));
    assert!(with(".func f() { call f; ret; }"));
}
