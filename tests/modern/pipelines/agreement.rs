//! Kernels whose proof would rest on two loads, lanes or tensor maps that only seem to agree, each
//! beside a twin that is proved.

use std::time::Duration;

use grace_engine::{Backend, Options, Session};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::Verdict;

use super::{assert_traced, check, is_proved, summary};

/// Two warps, which have set up an mbarrier for one arrival at `[%s+2040]`. `%t` is the thread, and
/// `%first` holds in thread 0 and `%other` in thread 32. `%in` and `%out` are buffers of zeros.
pub fn kernel(body: &str) -> Launch {
    let ptx = format!(
        ".version 8.3\n.target sm_90a\n.address_size 64\n.shared .align 1024 .b8 s[2048];
        .visible .entry k(.param .u64 in, .param .u64 out) {{
            .reg .b32 %t, %s, %a, %b, %r; .reg .b64 %in, %out, %to; .reg .pred %p, %q, %first, %other;
            mov.u32 %t, %tid.x; mov.u32 %s, s; ld.param.u64 %in, [in]; ld.param.u64 %out, [out];
            setp.eq.u32 %first, %t, 0; setp.eq.u32 %other, %t, 32;
            @%first mbarrier.init.shared.b64 [%s+2040], 1; fence.proxy.async; bar.sync 0;
            {body}
        }}"
    );
    let shape = Shape {
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![Argument::buffer(&[0_u32; 64]); 2];
    Launch::new("k.ptx", &ptx, "k", shape, arguments).unwrap()
}

pub const WAIT: &str =
    "{ again: mbarrier.try_wait.parity.shared.b64 %p, [%s+2040], 0; @!%p bra again; }";

/// Thread 32 waits for thread 0's store only if `%a` equals `%b`.
fn race_unless_equal() -> String {
    format!(
        "@%first st.shared.u32 [%s], 1; @%first mbarrier.arrive.shared.b64 _, [%s+2040]; @!%other ret;
         setp.ne.u32 %p, %a, %b; @%p bra read; {WAIT}
         read: ld.shared.u32 %r, [%s]; st.global.u32 [%out+8], %r;"
    )
}

#[test]
fn a_write_is_apart_from_a_load_only_if_its_pointer_is_sure() {
    let launch = |set_to: &str| {
        kernel(&format!(
            "ld.global.u32 %a, [%in]; bar.sync 0; {set_to} @%first st.global.u32 [%to], 5; bar.sync 0;
             ld.global.u32 %b, [%in]; {}",
            race_unless_equal()
        ))
    };
    for set_to in [
        "mad.wide.u32 %to, %t, 4, %out;",
        "add.u64 %to, %out, 4; selp.b64 %to, %to, %out, %first;",
    ] {
        assert!(is_proved(&launch(set_to)), "{set_to}");
    }
    let shuffled = "mov.b64 {%r, %b}, %in; shfl.sync.idx.b32 %r, %r, 0, 31, -1; shfl.sync.idx.b32 %b, %b, 0, 31, -1; mov.b64 %to, {%r, %b};";
    for set_to in [
        &format!("{shuffled} selp.b64 %to, %to, %out, %first;"),
        &format!("{shuffled} @%other mov.b64 %to, %out;"),
        "sub.s64 %to, %in, %out; shr.s64 %to, %to, 2; shl.b64 %to, %to, 2; add.s64 %to, %out, %to;",
    ] {
        assert_traced(&launch(set_to), "a run may show", false);
    }
    // Whether this reaches `%in` depends on how far apart the buffers lie.
    let narrow = "sub.s64 %to, %in, %out; cvt.u32.u64 %r, %to; mad.wide.s32 %to, %r, 1, %out;";
    assert!(!is_proved(&launch(narrow)));
}

#[test]
fn a_flag_may_order_a_write_between_two_loads() {
    // The write's pointer passes through shared memory, and a question holds the first load back.
    let launch = |release: &str, acquire: &str| {
        kernel(&format!(
            "@%first st.shared.u32 [%s+8], 0; @%first st.shared.u64 [%s+16], %in; bar.sync 0;
             @!%first bra load; {acquire} ld.shared.u64 %to, [%s+16]; st.global.u32 [%to], 5;
             load: @!%other bra meet;
             ld.global.u32 %r, [%in+4]; setp.eq.u32 %p, %r, 77; @%p bar.warp.sync 1;
             ld.global.u32 %a, [%in]; {release}
             meet: bar.sync 0; ld.global.u32 %b, [%in]; {}",
            race_unless_equal()
        ))
    };
    assert!(is_proved(&launch("", "bra meet;")));
    let flagged = launch(
        "st.release.cta.shared.u32 [%s+8], 1;",
        "spin: ld.acquire.cta.shared.u32 %r, [%s+8]; setp.eq.u32 %p, %r, 0; @%p bra spin;",
    );
    assert_traced(&flagged, "", false);
}

#[test]
fn lanes_may_meet_at_an_exchange_whose_result_is_not_used() {
    let vote = "vote.sync.ballot.b32 %r, %q, -1;";
    let used_vote =
        "vote.sync.ballot.b32 %a, !%q, -1; setp.eq.u32 %q, %a, 0; selp.b32 %a, %t, 0, %q;";
    let shuffle = "shfl.sync.bfly.b32 %r, 0, 16, 31, -1;";
    let used_shuffle = "shfl.sync.bfly.b32 %a, %t, 16, 31, -1;";
    // `%p` holds in the upper half of each warp, and each thread stores to word `%a`.
    let launch = |body: String| {
        kernel(&format!(
            "and.b32 %r, %t, 16; setp.ne.u32 %p, %r, 0; setp.eq.u32 %q, 0, 0; {body}
             mad.lo.u32 %a, %a, 4, %s; st.shared.u32 [%a], %t;"
        ))
    };
    for (unused, used) in [(vote, used_vote), (shuffle, used_shuffle)] {
        assert!(is_proved(&launch(format!("{unused} {used} {unused}"))));
        let shifted = format!("@%p {unused} {used} @!%p {unused}");
        assert_traced(&launch(shifted), "", false);
    }
    assert!(is_proved(&launch(format!("@%p ret; {used_vote}"))));
    let elsewhere = format!("@%p {vote} @%p ret; {used_vote}");
    assert_traced(&launch(elsewhere), "", false);
}

#[test]
fn a_map_that_is_copied_keeps_its_swizzle() {
    // Thread 0 makes a map with rows of 32 bytes, copies a box through it, and does not wait for thread 32.
    let launch = |swizzle: &str| {
        let fields = [
            ("rank", "1"),
            ("elemtype", "3"),
            ("interleave_layout", "0"),
            ("box_dim", "0, 8"),
            ("box_dim", "1, 8"),
            ("element_stride", "0, 1"),
            ("element_stride", "1, 1"),
        ];
        let swizzle = Some(("swizzle_mode", swizzle)).filter(|_| !swizzle.is_empty());
        let replace = |(field, value)| {
            format!(
                "@%first tensormap.replace.tile.{field}.shared::cta.b1024.b32 [%s+1024], {value};"
            )
        };
        let edits: String = fields.into_iter().chain(swizzle).map(replace).collect();
        kernel(&format!(
            "@%other st.shared.u32 [%s+1008], 1; @%other st.shared.u32 [%s+992], 1; setp.ge.u32 %p, %t, 32; @%p ret;
             mad.wide.u32 %to, %t, 4, %in; ld.global.u32 %r, [%to]; mad.lo.u32 %a, %t, 4, %s; st.shared.u32 [%a+1024], %r;
             bar.warp.sync -1; {edits} bar.warp.sync -1;
             tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%out], [%s+1024], 128;
             @!%first ret; fence.proxy.tensormap::generic.acquire.gpu [%out], 128;
             mbarrier.arrive.expect_tx.shared.b64 _, [%s+2040], 256;
             cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%out, {{0, 0}}], [%s+2040];
             {WAIT}"
        ))
    };
    assert!(is_proved(&launch("0")));
    for (swizzle, words) in [("3", "a run may show"), ("", "is not known")] {
        let doubt = grace_engine::analyze(&launch(swizzle)).doubt;
        assert!(doubt.expect("it is proved").reason.contains(words));
    }
}

#[test]
fn a_note_is_not_proved_for_one_of_several_tests() {
    // Lane 1 may be late for the first phase, since only lane 0 arrives for the second.
    let launch = |first_test: &str| {
        kernel(&format!(
            "@%other mbarrier.arrive.shared.b64 _, [%s+2040]; setp.ge.u32 %p, %t, 2; @%p ret;
             {first_test}
             {WAIT}
             seen: @%first mbarrier.arrive.shared.b64 _, [%s+2040];"
        ))
    };
    assert!(is_proved(&launch("")));
    let [with, without] =
        [true, false].map(|prune| summary(&check(&launch(""), Backend::Cpu, prune)));
    assert_eq!((with.0, with), (Verdict::Benign, without));
    let test = "mbarrier.test_wait.parity.shared.b64 %p, [%s+2040], 0; @%p bra seen;";
    let doubt = grace_engine::analyze(&launch(test))
        .doubt
        .expect("it is proved");
    assert!(doubt.reason.contains("which test"), "{doubt:?}");
}

#[test]
fn a_proof_gives_up_on_a_hash() {
    let store =
        "mad.lo.u32 %a, %a, 1664525, 1013904223; shr.u32 %r, %a, 30; mad.lo.u32 %r, %r, 64, %t;
        mad.lo.u32 %r, %r, 4, %s; st.shared.u32 [%r], %t;";
    let launch = kernel(&format!(
        "ld.global.u32 %a, [%in]; mad.lo.u32 %a, %t, 31, %a; {}",
        store.repeat(3)
    ));
    assert_traced(&launch, "ran out of its budget", true);
}

#[test]
fn a_note_is_proved_if_it_comes_before_any_flag_is_read() {
    // Threads 0 and 32 store one value, and thread 0 then sets a flag that thread 32 waits for.
    let launch = |[before, after]: [&str; 2]| {
        kernel(&format!(
            "or.pred %p, %first, %other; @!%p ret; {before}
             st.shared.u32 [%s], 1; @%first st.release.gpu.global.u32 [%out], 1; {after}"
        ))
    };
    let spin = "@%first bra set; spin: ld.acquire.gpu.global.u32 %r, [%out]; setp.eq.u32 %p, %r, 0; @%p bra spin; set:";
    let sure = launch(["", &format!("bar.sync 0; {spin} ret;")]);
    let [with, without] = [true, false].map(|prune| summary(&check(&sure, Backend::Cpu, prune)));
    assert!(is_proved(&sure));
    assert_eq!((with.0, with), (Verdict::Benign, without));
    assert_traced(&launch([spin, ""]), "depends on a flag", true);
}

#[test]
fn the_clusters_of_a_small_grid_are_explored_one_by_one() {
    // The stride is no sum of multiples of the index. It is 16 in block 3, where two threads collide.
    let launch = |blocks| {
        let mut launch = kernel(
            "mov.u32 %b, %ctaid.x; mad.lo.u32 %a, %b, %b, 7; mul.lo.u32 %a, %a, %t; and.b32 %a, %a, 511;
             mad.lo.u32 %a, %a, 4, %s; st.shared.u32 [%a], %t;",
        );
        launch.shape.grid[0] = blocks;
        launch
    };
    assert!(is_proved(&launch(3)));
    assert_traced(&launch(4), "", false);
}

#[test]
fn a_proof_stops_with_the_run() {
    let options = Options {
        timeout: Some(Duration::ZERO),
        ..Options::default()
    };
    let report = Session::open(Backend::Cpu)
        .unwrap()
        .check(&kernel(""), &options)
        .unwrap()
        .report;
    assert!(
        report.traced[0].reason.contains("stopped early"),
        "{report:?}"
    );
}

#[test]
fn a_shared_address_compares_only_with_another_and_with_null() {
    let launch = |test: &str| {
        kernel(&format!(
            "cvta.shared.u64 %to, s; {test} selp.u32 %a, 1, 0, %q; mov.u32 %b, 1; {}",
            race_unless_equal()
        ))
    };
    for test in [
        "setp.ne.u64 %q, %to, 0;",
        "add.u64 %in, %to, 64; setp.lt.u64 %q, %to, %in;",
    ] {
        assert!(is_proved(&launch(test)), "{test}");
    }
    for test in [
        "setp.lt.u64 %q, %in, %to;",
        "setp.ne.u64 %q, %in, %to;",
        "sub.u64 %to, %to, %in; setp.gt.s64 %q, %to, 256;",
        "shr.u64 %to, %to, 48; setp.ne.u64 %q, %to, 0;",
    ] {
        assert!(!is_proved(&launch(test)), "{test}");
    }
}
