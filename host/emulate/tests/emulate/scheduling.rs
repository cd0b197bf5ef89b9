//! Lanes part and meet, and threads that wait for each other make progress.

use grace_emulate::{Config, Stop};

use crate::support::{Kernel, fair, hostile};

/// The statements end with each thread's result in `%r0`.
#[track_caller]
fn assert_each(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    let kernel = Kernel::new(1, threads, &format!("{body} st.u32 [%mine], %r0;"));
    kernel.assert_gives((0..threads).map(expected));
}

#[test]
fn shuffles_follow_their_segments() {
    let flagged = "@!%p0 add.u32 %r0, %r0, 100;";
    let body = format!("shfl.sync.up.b32 %r0|%p0, %t, 2, 0x1800, -1; {flagged}");
    assert_each(32, &body, |t| if t % 8 < 2 { t + 100 } else { t - 2 });
    let body = format!("shfl.sync.down.b32 %r0|%p0, %t, 3, 0x101f, -1; {flagged}");
    assert_each(32, &body, |t| if t % 16 > 12 { t + 100 } else { t + 3 });
    assert_each(64, "shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", |t| t ^ 5);
    assert_each(32, "shfl.sync.idx.b32 %r0, %t, 5, 0x1c1f, -1;", |t| {
        t / 4 * 4 + 1
    });
}

#[test]
fn collectives_keep_to_each_lanes_mask() {
    let tiles = "and.b32 %r1, %t, 24; shl.b32 %r1, 0xff, %r1; setp.lt.u32 %p1, %t, 12;
        shr.u32 %r2, %t, 2; cvt.u64.u32 %d0, %r2; shl.b64 %d0, %d0, 32;";
    let check = |instruction: &str, expected: fn(u32) -> u32| {
        let flag = if instruction.contains("%p0") {
            "selp.u32 %r0, 1, 0, %p0;"
        } else {
            ""
        };
        assert_each(32, &format!("{tiles} {instruction}, %r1; {flag}"), expected);
    };
    check("vote.sync.ballot.b32 %r0, %p1", |t| {
        0xFFF & 0xFF << (t & 24)
    });
    check("vote.sync.all.pred %p0, !%p1", |t| (t >= 16).into());
    check("vote.sync.any.pred %p0, %p1", |t| (t < 16).into());
    check("vote.sync.uni.pred %p0, %p1", |t| (t / 8 != 1).into());
    check("match.any.sync.b64 %r0, %d0", |t| 0xF << (t & 28));
    check("match.all.sync.b32 %r0, %r1", |t| 0xFF << (t & 24));
    check("redux.sync.add.u32 %r0, %t", |t| (t & 24) * 8 + 28);
    check("elect.sync _|%p0", |t| (t % 8 == 0).into());
}

#[test]
fn lanes_meet_from_different_instructions_and_without_those_that_exit() {
    let body = "setp.ge.u32 %p0, %t, 4; @%p0 bra leave; setp.lt.u32 %p0, %t, 2; @%p0 bra low;
        add.u32 %r1, %t, 20; shfl.sync.bfly.b32 %r2, %r1, 2, 31, -1; st.u32 [%mine], %r2; ret;
        low: add.u32 %r3, %t, 10; shfl.sync.bfly.b32 %r4, %r3, 2, 31, -1; st.u32 [%mine], %r4; ret;
        leave: exit;";
    Kernel::new(1, 32, body).assert_gives([22, 23, 10, 11, 0]);
}

#[test]
fn lanes_reconverge_whatever_the_order_of_the_text() {
    let whole = Config {
        hostile: hostile(3).hostile.map(|mut how| {
            how.split_warps = false;
            how
        }),
        ..hostile(3)
    };
    let body = "mov.u32 %r0, -1; mov.u32 %r1, 0; bra top;
        join: activemask.b32 %r2; and.b32 %r0, %r0, %r2; setp.lt.u32 %p0, %r1, 40; @%p0 bra top;
        st.u32 [%mine], %r0; ret;
        top: activemask.b32 %r2; and.b32 %r0, %r0, %r2; add.u32 %r1, %r1, 1;
        setp.eq.u32 %p0, %t, %r1; @%p0 bra detour; setp.lt.u32 %p0, %t, 9; @%p0 bra join;
        mov.u32 %r3, %t;
        inner: sub.u32 %r3, %r3, 1; setp.ne.u32 %p0, %r3, 0; @%p0 bra inner; bra join;
        detour: call nothing; bra join;";
    let kernel = Kernel::with(".func nothing() { ret; }", 1, 32, body);
    for config in [fair(), whole] {
        assert_eq!(kernel.output(&config)[..32], [!0; 32]);
    }
}

#[test]
fn barriers_count_votes_and_do_without_threads_that_exit() {
    let leave = "mov.u32 %r0, 0; setp.ge.u32 %p0, %t, 70; @%p0 exit; setp.lt.u32 %p1, %t, 50;";
    let stayed = |value| move |t| if t < 70 { value } else { 0 };
    assert_each(
        128,
        &format!("{leave} bar.red.popc.u32 %r0, 0, %p1;"),
        stayed(50),
    );
    assert_each(
        128,
        &format!("{leave} bar.red.popc.u32 %r0, 3, 96, !%p1;"),
        stayed(20),
    );
    let flag = "selp.u32 %r0, 1, 2, %p2;";
    assert_each(
        128,
        &format!("{leave} bar.red.and.pred %p2, 0, %p1; {flag}"),
        stayed(2),
    );
    assert_each(
        128,
        &format!("{leave} barrier.red.or.pred %p2, 0, %p1; {flag}"),
        stayed(1),
    );
}

#[test]
fn a_warp_that_arrives_goes_on() {
    let body = "setp.lt.u32 %p0, %t, 32; @%p0 bra consume;
        st.shared.u32 [tile], 5; bar.arrive 1, 64; bar.sync 2, 64; ld.shared.u32 %r0, [tile + 4];
        bra done;
        consume: bar.sync 1, 64; ld.shared.u32 %r0, [tile]; st.shared.u32 [tile + 4], 6;
        bar.arrive 2, 64; done:";
    assert_each(64, body, |t| 5 + t / 32);
}

#[test]
fn a_lock_is_passed_between_lanes_warps_and_blocks() {
    let body = "acquire: atom.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra acquire;
        ld.u32 %r1, [%out + 4]; add.u32 %r1, %r1, 1; st.u32 [%out + 4], %r1;
        st.release.gpu.u32 [%out], 0;";
    Kernel::new(3, 64, body).assert_gives([0, 192]);
}

#[test]
fn a_lane_that_spins_on_a_plain_load_lets_the_others_run() {
    let body = "st.shared.u32 [tile], 0; bar.sync 0; setp.ne.u32 %p0, %t, 0; @%p0 bra set;
        spin: ld.shared.u32 %r0, [tile]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;
        set: st.shared.u32 [tile], 4; mov.u32 %r0, 4;";
    assert_each(2, body, |_| 4);
}

/// Thread 0 of each block waits until all blocks have arrived.
pub const GRID_BARRIER: &str = "setp.ne.u32 %p0, %t, 0; @%p0 bra through;
    mov.u32 %r1, %nctaid.x; red.add.u32 [%out], 1;
    spin: ld.acquire.gpu.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, %r1; @%p0 bra spin;
    red.add.u32 [%out + 4], %r0;
    through: bar.sync 0;";

#[test]
fn blocks_that_wait_for_later_ones_get_them_started() {
    Kernel::new(8, 64, GRID_BARRIER).assert_gives([8, 64]);
    let (outcome, words) = Kernel::new(264, 64, GRID_BARRIER).observe(&fair(), || ());
    assert_eq!((outcome.stop, words[1]), (None, 264 * 264));
    assert_eq!(outcome.observers.len(), 264);
}

#[test]
fn blocks_communicate_in_order_whatever_the_workers() {
    let body = "and.b32 %r1, %b, 3; mul.lo.u32 %r1, %r1, 200;
        work: sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra work;
        atom.add.u32 %r0, [%out + 4000], 1; mad.wide.u32 %d0, %b, 4, %out; st.u32 [%d0], %r0;";
    let config = Config {
        workers: 4,
        ..fair()
    };
    let words = Kernel::new(200, 1, body).output(&config);
    assert!(words[..200].iter().copied().eq(0..200));
}

#[test]
fn special_registers_describe_the_launch() {
    let body = "mov.u32 %r0, %tid.y; mad.lo.u32 %r0, %r0, 5, %t; mov.u32 %r1, %tid.z;
        mad.lo.u32 %r0, %r1, 15, %r0; mov.u32 %r1, %ctaid.y; mad.lo.u32 %r0, %r1, 45, %r0;
        mad.wide.u32 %d0, %r0, 4, %out; mov.u32 %r1, %lanemask_lt; popc.b32 %r1, %r1;
        mov.u32 %r2, %ntid.z; mad.lo.u32 %r1, %r2, 100, %r1; st.u32 [%d0], %r1;";
    let mut kernel = Kernel::new(1, 1, body);
    (kernel.shape.grid, kernel.shape.block) = ([1, 2, 1], [5, 3, 3]);
    kernel.assert_gives((0..90).map(|n| 300 + n % 45 % 32));
}

/// The ordinary schedule, where any memory may hold flags.
fn with_flags(workers: usize) -> Config {
    Config {
        workers,
        flags: Vec::from_iter(Some(0..u64::MAX)),
        ..fair()
    }
}

/// Six times, each block works for a while that depends on its number, takes a ticket, and waits
/// for the others.
const TICKETS_BETWEEN_BARRIERS: &str = "mov.u32 %r4, 0; mov.u32 %r5, %nctaid.x;
    again: add.u32 %r4, %r4, 1; mul.lo.u32 %r1, %b, %r4; rem.u32 %r1, %r1, 5; mul.lo.u32 %r1, %r1, 900;
    work: sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra work;
    atom.add.u32 %r0, [%out + 8], 1; mad.wide.u32 %d0, %r0, 4, %out; st.u32 [%d0 + 16], %b;
    mul.lo.u32 %r2, %r4, %r5; atom.add.u32 %r0, [%out], 1; st.shared.u32 [tile], %r0;
    spin: ld.acquire.gpu.u32 %r0, [%out]; setp.lt.u32 %p0, %r0, %r2; @%p0 bra spin;
    setp.lt.u32 %p0, %r4, 6; @%p0 bra again;";

#[test]
fn blocks_that_wait_for_later_ones_communicate_alike_whatever_the_workers() {
    let kernel = Kernel::new(23, 1, TICKETS_BETWEEN_BARRIERS);
    let run = |workers| {
        let (outcome, words) = kernel.observe(&with_flags(workers), || ());
        (outcome.stop, outcome.thread_instructions, words)
    };
    let alone = run(1);
    assert_eq!((&alone.0, alone.2[2]), (&None, 23 * 6));
    for workers in [2, 3, 7] {
        assert_eq!(run(workers), alone, "{workers} workers");
    }
}

#[test]
fn a_write_of_a_flag_does_not_overtake_a_lower_block() {
    let body = "setp.ne.u32 %p0, %b, 0; @%p0 red.add.u32 [%out], 1; @%p0 exit; mov.u32 %r1, 50000;
        work: sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra work;
        ld.volatile.u32 %r0, [%out]; st.u32 [%out + 4], %r0;";
    let config = with_flags(4);
    assert_eq!(Kernel::new(50, 1, body).output(&config)[..2], [49, 0]);
}

#[test]
fn a_fault_after_a_grid_barrier_is_the_same_whatever_the_workers() {
    let body = format!("{GRID_BARRIER} setp.ge.u32 %p0, %b, 5; @%p0 st.u32 [%out + 8000], 0;");
    let kernel = Kernel::new(12, 32, &body);
    let run = |workers| {
        let (outcome, _) = kernel.observe(&with_flags(workers), || ());
        (outcome.stop, outcome.thread_instructions)
    };
    let alone = run(1);
    assert!(matches!(alone.0, Some(Stop::Fault(_))));
    for workers in [2, 5] {
        assert_eq!(run(workers), alone, "{workers} workers");
    }
}

#[test]
fn a_block_that_polls_under_a_lock_lets_another_take_it() {
    let body = "setp.ne.u32 %p1, %t, 0; setp.eq.u32 %p2, %b, 1;
        again: @%p1 bra locked; setp.eq.u32 %p3, %b, 1; @!%p3 bra lock;
        started: ld.volatile.u32 %r0, [%out + 8]; setp.eq.u32 %p0, %r0, 0; @%p0 bra started;
        lock: atom.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra lock;
        st.volatile.u32 [%out + 8], 1; @%p2 st.volatile.u32 [%out + 4], 7;
        ld.volatile.u32 %r1, [%out + 4]; st.shared.u32 [tile], %r1;
        locked: bar.sync 0; ld.shared.u32 %r1, [tile]; bar.sync 0;
        @!%p1 atom.exch.b32 %r0, [%out], 0; setp.eq.u32 %p0, %r1, 0; @%p0 bra again;";
    assert_eq!(Kernel::new(2, 64, body).output(&fair())[..2], [0, 7]);
}
