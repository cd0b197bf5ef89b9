//! A kernel that cannot finish is stopped, and one that can is not.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use grace_emulate::{Config, Monitor, Stop};

use crate::scheduling::GRID_BARRIER;
use crate::support::{Kernel, fair, schedules};

/// `expected` has the opcode, the warps, the lanes and some words of each row of the dump.
#[track_caller]
fn assert_hangs(kernel: &Kernel, block: u64, cause: &str, expected: &[(&str, &[u32], u32, &str)]) {
    for config in schedules() {
        let Stop::Hang(hang) = kernel.stop(&config) else {
            panic!("it did not hang");
        };
        assert!(hang.cause.contains(cause), "{hang:?}");
        assert_eq!(hang.rows.len(), expected.len(), "{hang:?}");
        for (row, &(opcode, warps, lanes, words)) in hang.rows.iter().zip(expected) {
            let at = row.place.map_or("", |place| kernel.opcode_at(place));
            assert_eq!(
                (at, &row.warps[..], row.lanes, row.block),
                (opcode, warps, lanes, block)
            );
            assert!(row.state.contains(words), "{hang:?}");
        }
    }
}

#[test]
fn a_deadlock_names_each_place_in_the_lowest_block() {
    let body = "setp.lt.u32 %p0, %b, 2; @%p0 exit; setp.eq.u32 %p0, %t, 0;
        @%p0 bar.warp.sync 3; barrier.sync 0;";
    let expected = [
        ("bar.warp.sync", &[0][..], 1, "lane 1 to reach"),
        ("barrier.sync", &[0], !1, "the rest of its warp"),
        (
            "barrier.sync",
            &[1, 2],
            !0,
            "barrier 0, where 64 of 96 threads",
        ),
    ];
    assert_hangs(&Kernel::new(9, 96, body), 2, "has lane 1", &expected);
}

#[test]
fn an_mbarrier_says_what_it_lacks() {
    let body = "setp.ge.u32 %p0, %t, 32; @%p0 exit; setp.eq.u32 %p0, %t, 0;
        @%p0 mbarrier.init.shared.b64 [tile + 8], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [tile + 8], 48;
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile + 16], [%out], 32, [tile + 8];
        red.add.u32 [%out + 64], 1; cp.async.ca.shared.global [tile + 64], [%out], 4;
        wait: mbarrier.try_wait.parity.shared.b64 %p1, [tile + 8], 0; @!%p1 bra wait;";
    let expected = [
        (
            "mbarrier.try_wait.parity.shared.b64",
            &[0][..],
            !0,
            "0 of 1 arrivals and 16 bytes",
        ),
        ("", &[1], 0xFF, "has exited"),
    ];
    let kernel = Kernel::new(1, 40, body);
    assert_hangs(&kernel, 0, "offset 8 expects 16 more bytes", &expected);
    let Stop::Hang(hang) = kernel.stop(&fair()) else {
        unreachable!();
    };
    assert_eq!((hang.rows[0].atomics, hang.rows[0].pending_copies), (1, 1));
}

#[test]
fn a_spin_hangs_even_if_it_counts_its_rounds() {
    let body = "st.shared.u32 [tile], 0; bar.sync 0; setp.ge.u32 %p0, %t, 40; @%p0 bra done;
        spin: add.u32 %r1, %r1, 1; nanosleep.u32 20; ld.volatile.shared.u32 %r0, [tile];
        setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;
        done: barrier.sync 0; st.u32 [%mine], %r1;";
    let expected = [
        (
            "ld.volatile.shared.u32",
            &[0][..],
            !0,
            "shared offset 0, which holds 0",
        ),
        ("ld.volatile.shared.u32", &[1], 0xFF, "shared offset 0"),
        ("barrier.sync", &[1], !0xFF, "the rest of its warp"),
    ];
    assert_hangs(&Kernel::new(3, 64, body), 0, "no thread is left", &expected);
}

#[test]
fn an_endless_loop_hangs_whatever_it_does() {
    for inside in [
        "",
        "bar.sync 0; red.shared.add.u32 [tile], 1; red.add.u32 [%out], 1;",
        "mov.u32 %r0, 0; inner: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 50; @%p0 bra inner;",
    ] {
        for config in schedules() {
            let stop = Kernel::new(2, 64, &format!("top: {inside} bra top;")).stop(&config);
            assert!(
                matches!(&stop, Stop::Hang(at) if at.cause.contains("loop")),
                "{stop}"
            );
        }
    }
}

#[test]
fn a_grid_barrier_hangs_if_the_grid_cannot_be_resident() {
    let kernel = Kernel::new(9, 32, GRID_BARRIER);
    for config in schedules() {
        let small = Config {
            multiprocessors: 4,
            blocks_per_multiprocessor: 2,
            ..config
        };
        let stop = kernel.stop(&small);
        assert!(
            matches!(&stop, Stop::Hang(at) if at.rows[0].block == 0 && at.cause.contains("resident")),
            "{stop}"
        );
    }
}

#[test]
fn a_fault_is_reported_rather_than_the_wait_for_its_block() {
    let body = format!("setp.eq.u32 %p0, %b, 5; @%p0 st.u32 [0], 0; {GRID_BARRIER}");
    for config in schedules() {
        let stop = Kernel::new(8, 32, &body).stop(&config);
        assert!(
            matches!(&stop, Stop::Fault(fault) if fault.block == 5),
            "{stop}"
        );
    }
}

#[test]
fn work_that_advances_is_never_a_hang() {
    let wait = ".func wait() { .reg .b32 %n; .reg .pred %more; mov.u32 %n, 0;
        top: add.u32 %n, %n, 1; setp.lt.u32 %more, %n, 9; @%more bra top; }";
    for (round, limit) in [
        (
            "ld.volatile.u32 %r2, [%out + 64]; add.u32 %r1, %r1, 1; add.u32 %r0, %r1, %r2",
            30_000,
        ),
        ("atom.shared.add.u32 %r0, [tile], 1", 100_000),
        ("atom.add.u32 %r0, [%out + 64], 1", 100_000),
        (
            "ld.local.u32 %r0, [own]; add.u32 %r0, %r0, 1; st.local.u32 [own], %r0",
            30_000,
        ),
        ("call wait; add.u32 %r0, %r0, 1", 10_000),
        ("mov.u32 %r0, %clock", 2_000_000),
        (
            "mov.u32 %r1, %clock; setp.lt.u32 %p1, %r1, 2000000; @%p1 bra early; mov.u32 %r0, 1; early: nanosleep.u32 1",
            1,
        ),
    ] {
        let body = format!(
            ".local .u32 own; st.local.u32 [own], 0; st.shared.u32 [tile], 0; bar.sync 0;
            again: {round}; setp.lt.u32 %p0, %r0, {limit}; @%p0 bra again; st.u32 [%mine], 1;"
        );
        Kernel::with(wait, 1, 2, &body).assert_gives([1, 1]);
    }
}

#[test]
fn warps_that_take_turns_are_never_a_hang() {
    let body = "st.shared.u32 [tile], 0; bar.sync 0; shr.u32 %r1, %t, 5;
        wait: ld.volatile.shared.u32 %r0, [tile]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra wait;
        bar.warp.sync -1; add.u32 %r0, %r1, 1; st.volatile.shared.u32 [tile], %r0; bar.warp.sync -1;
        add.u32 %r1, %r1, 2; setp.lt.u32 %p0, %r1, 2000; @%p0 bra wait; st.u32 [%mine], %r1;";
    let mut config = fair();
    config.workers = 1;
    assert_eq!(
        Kernel::new(1, 64, body).output(&config)[31..33],
        [2000, 2001]
    );
}

#[test]
fn the_time_limit_ends_a_kernel_that_is_merely_long() {
    let body = "top: add.u64 %d0, %d0, 1; setp.ne.u64 %p0, %d0, 0; @%p0 bra top;";
    for config in schedules() {
        let timeout = Some(Duration::from_millis(20));
        let stop = Kernel::new(1000, 32, body).stop(&Config { timeout, ..config });
        assert_eq!(stop, Stop::Timeout);
    }
}

#[test]
fn a_monitor_counts_blocks_and_interrupts() {
    let monitor = Arc::new(Monitor::default());
    let config = Config {
        monitor: Some(monitor.clone()),
        ..fair()
    };
    let kernel = Kernel::new(6, 1, "").in_clusters(2);
    kernel.output(&config);
    assert_eq!(
        [&monitor.done, &monitor.total].map(|n| n.load(Relaxed)),
        [6, 6]
    );
    monitor.interrupted.store(true, Relaxed);
    assert_eq!(
        (kernel.stop(&config), monitor.done.load(Relaxed)),
        (Stop::Timeout, 0)
    );
}
