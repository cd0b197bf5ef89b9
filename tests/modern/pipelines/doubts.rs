//! Kernels that are safe in all but one turn, block or value, each beside a twin that is proved.

use grace_engine::Backend;
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::Verdict;

use super::{assert_traced, check, is_proved, summary};

/// Warp 0 hands warp 1 a word in each of `%n` turns, through a ring of two. `%i` is the turn, `%b`
/// the block, and `%in` and `%out` are buffers. `start` sets `%n`, and `free` comes before the
/// producer's wait for its slot, which is skipped if `%skip` holds.
fn ring(blocks: u32, input: &[u32], start: &str, free: &str) -> Launch {
    let wait = |label, offset| {
        format!(
            "{label}: mbarrier.try_wait.parity.shared.b64 %p, [%bar+{offset}], %phase; @!%p bra {label};"
        )
    };
    let (wait_empty, wait_full) = (wait("empty", 16), wait("full", 0));
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 8 .b8 s[48];
        .visible .entry k(.param .u64 in, .param .u64 out) {{
            .reg .b32 %t, %b, %s, %i, %n, %bar, %phase, %r; .reg .b64 %in, %out; .reg .pred %p, %skip, %consumes;
            mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %s, s; mov.u32 %i, 0;
            ld.param.u64 %in, [in]; ld.param.u64 %out, [out];
            setp.eq.u32 %consumes, %t, 32; setp.ne.u32 %skip, 0, 0;
            setp.lt.u32 %p, %t, 4; mad.lo.u32 %bar, %t, 8, %s; @%p mbarrier.init.shared.b64 [%bar], 1;
            bar.sync 0;
            and.b32 %r, %t, 31; setp.ne.u32 %p, %r, 0; @%p ret;
            {start}
          turn:
            setp.ge.s32 %p, %i, %n; @%p ret;
            and.b32 %r, %i, 1; mad.lo.u32 %bar, %r, 8, %s; shr.u32 %phase, %i, 1; and.b32 %phase, %phase, 1;
            @%consumes bra consume;
            xor.b32 %phase, %phase, 1;
            {free}
            @%skip bra fill;
            {wait_empty}
          fill:
            st.shared.u32 [%bar+32], %i;
            mbarrier.arrive.shared.b64 _, [%bar];
            bra next;
          consume:
            {wait_full}
            ld.shared.u32 %r, [%bar+32];
            red.global.add.u32 [%out], %r;
            mbarrier.arrive.shared.b64 _, [%bar+16];
          next:
            add.u32 %i, %i, 1; bra turn;
        }}"
    );
    let shape = Shape {
        grid: [blocks, 1, 1],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![Argument::buffer(input), Argument::buffer(&[0_u32])];
    Launch::new("k.ptx", &ptx, "k", shape, arguments).unwrap()
}

const LOADED: &str = "ld.global.u32 %n, [%in];";

#[test]
fn a_fault_in_one_late_turn_is_found() {
    let skip = "setp.eq.u32 %skip, %i, 777;";
    assert!(is_proved(&ring(1, &[0], "mov.u32 %n, 777;", skip)));
    assert_traced(
        &ring(1, &[0], "mov.u32 %n, 778;", skip),
        "a run may show",
        false,
    );
    assert_traced(&ring(1, &[778], LOADED, skip), "", false);
    assert_traced(&ring(1, &[5], LOADED, skip), "", true);
}

#[test]
fn a_fault_in_one_block_is_found() {
    let (start, skip) = ("add.u32 %n, %b, 1;", "setp.eq.u32 %skip, %b, 41;");
    assert!(is_proved(&ring(41, &[0], start, skip)));
    assert_traced(&ring(42, &[0], start, skip), "a run may show", false);
}

#[test]
fn a_fault_that_data_chooses_is_found() {
    let skip = "ld.global.u32 %r, [%in]; setp.eq.u32 %skip, %r, 12345;";
    assert_traced(&ring(1, &[12345], "mov.u32 %n, 9;", skip), "", false);
    assert_traced(&ring(1, &[0], "mov.u32 %n, 9;", skip), "", true);
}

#[test]
fn threads_agree_on_a_trip_count_only_if_it_cannot_change() {
    assert!(is_proved(&ring(2, &[9], LOADED, "")));
    assert_traced(
        &ring(1, &[9], "ld.volatile.global.u32 %n, [%in];", ""),
        "",
        true,
    );
    let rewritten = format!("{LOADED} @%consumes st.global.u32 [%in+4], %t;");
    assert_traced(&ring(1, &[9, 0], &rewritten, ""), "", true);
}

#[test]
fn a_test_that_may_fail_is_not_taken_for_a_wait() {
    let once = "mbarrier.test_wait.parity.shared.b64 %p, [%bar+16], %phase; not.pred %skip, %p;";
    assert_traced(
        &ring(1, &[0], "mov.u32 %n, 9;", once),
        "when a test of an mbarrier fails",
        false,
    );
    // CUTLASS tests first, and waits only if that fails.
    let first = "mbarrier.test_wait.parity.shared.b64 %skip, [%bar+16], %phase;";
    assert!(is_proved(&ring(1, &[0], "mov.u32 %n, 9;", first)));
}

#[test]
fn a_guarded_load_that_leaves_its_range_is_traced() {
    // The sum wraps for the largest numbers, and only then do the two warps disagree.
    let start = "ld.global.u32 %r, [%in]; add.s32 %n, %r, 8; setp.lt.and.s32 %p, %n, %r, %consumes; selp.b32 %n, 5, 4, %p;";
    let [small, large] = [3, i32::MAX as u32].map(|value| ring(1, &[value], start, ""));
    assert_eq!(grace_engine::analyze(&small).guards.len(), 1);
    let guarded = grace_engine::instrument(&small, &Default::default()).unwrap();
    grace_ptxas::registers(&guarded, &small.module).unwrap();
    for backend in [Backend::Cpu, Backend::GpuSim] {
        assert_eq!(check(&small, backend, true).verdict(), Verdict::Clean);
        let [with, without] = [true, false].map(|prune| summary(&check(&large, backend, prune)));
        assert_eq!((with.0, with), (Verdict::Hang, without));
    }
}

/// Each thread of two warps loads `%r`, and stores it at `%s` plus `%at` once `body` has set that.
fn colliding(body: &str) -> Launch {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 4 .b8 s[256];
        .visible .entry k(.param .u64 in) {{
            .reg .b32 %t, %s, %at, %r, %other; .reg .b64 %in; .reg .pred %p;
            mov.u32 %t, %tid.x; mov.u32 %s, s; ld.param.u64 %in, [in]; bar.arrive 1, 64;
            {{ .reg .b32 %own; mad.wide.u32 %in, %t, 4, %in; ld.global.b32 %own, [%in]; {body} }}
            add.u32 %at, %at, %s; st.shared.b32 [%at], %r;
        }}"
    );
    let shape = Shape {
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let input = Vec::from_iter((0..64_u8).map(f32::from));
    Launch::new("k.ptx", &ptx, "k", shape, vec![Argument::buffer(&input)]).unwrap()
}

#[test]
fn stores_that_are_sure_to_agree_are_a_note() {
    let reduce = |bit, operation, kept| {
        format!(
            "shfl.sync.bfly.b32 %other, %own, {bit}, 31, -1; {operation} %r, %own, %other; and.b32 %at, %t, {kept}; shl.b32 %at, %at, 2;"
        )
    };
    let unused = "shfl.sync.bfly.b32 %other, 0, 2, 31, -1;";
    for body in [
        reduce(2, "add.f32", 61),
        format!("{unused} {}", reduce(2, "add.f32", 61)),
        "mov.b32 %r, %ctaid.x; mov.b32 %at, 0;".into(),
    ] {
        let launch = colliding(&body);
        let [with, without] =
            [true, false].map(|prune| summary(&check(&launch, Backend::Cpu, prune)));
        assert!(is_proved(&launch), "{body}");
        assert_eq!((with.0, with), (Verdict::Benign, without));
    }
    for body in [
        reduce(1, "add.f32", 61),
        reduce(2, "sub.f32", 61),
        reduce(2, "add.f32", 60),
        reduce(2, "add.f32", 29),
        reduce(
            2,
            "setp.lt.u32 %p, %t, 2; @%p add.f32 %own, %own, %own; add.f32",
            61,
        ),
        // The sum is of two registers that the proof does not follow.
        "redux.sync.or.b32 %r, %t, -1; { .reg .b32 %peers; match.any.sync.b32 %peers, %t, -1;
         shfl.sync.bfly.b32 %other, %r, 2, 31, -1; add.u32 %r, %peers, %other; } and.b32 %at, %t, 61; shl.b32 %at, %at, 2;".into(),
        // The partners meet at different shuffles.
        format!(
            "and.b32 %at, %t, 2; setp.eq.u32 %p, %at, 0; @%p {unused} {} @!%p {unused}",
            reduce(2, "add.f32", 61)
        ),
        "setp.eq.u32 %p, %t, 5; @%p mov.b32 %r, 1; mov.b32 %at, 0;".into(),
        "mov.b32 %r, 0; setp.eq.u32 %p, %t, 5; @%p mov.b32 %r, 1; mov.b32 %at, 0;".into(),
    ] {
        assert_traced(&colliding(&body), "whether the values agree", false);
    }
}

#[test]
fn tensor_memory_is_refused_by_name() {
    let ptx = ".version 8.8\n.target sm_100a\n.address_size 64\n.shared .b32 s;
        .visible .entry k() { .reg .b32 %r;
            tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [s], 32; bar.sync 0; ld.shared.u32 %r, [s];
            tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r, 32; }";
    let shape = Shape {
        grid: [1; 3],
        block: [32, 1, 1],
        shared_bytes: 0,
    };
    assert_traced(
        &Launch::new("k.ptx", ptx, "k", shape, Vec::new()).unwrap(),
        "`tcgen05.alloc",
        true,
    );
}
