//! Asynchronous copies and matrix accesses.

use super::{Case, USUAL, check};

const COPY: &str = "cp.async.ca.shared.global [%own], [%in], 4;";
const COMMIT: &str = "cp.async.commit_group;";
const WAIT_ALL: &str = "cp.async.wait_all;";

fn wait(pending: u32) -> String {
    format!("cp.async.wait_group {pending};")
}

#[test]
fn others_need_a_wait_and_then_a_barrier() {
    check(&format!("{COPY} {WAIT_ALL} bar.sync 0; READ 3;"), "PP");
    check(&format!("{COPY} {WAIT_ALL} READ 3;"), "LL");
    check(&format!("{COPY} bar.sync 0; bar.sync 0; READ 3;"), "LL");
    check(&format!("{COPY} bar.sync 0; {WAIT_ALL} READ 3;"), "LL");
    check(&format!("READ 3; {COPY} {WAIT_ALL}"), "LL");
}

#[test]
fn a_copy_races_with_its_own_thread_until_the_wait() {
    check(&format!("READ %t; {COPY} {WAIT_ALL} READ %t;"), "PPP");
    check(&format!("{COPY} READ %t; {WAIT_ALL}"), "LL");
    check(&format!("{COPY} bar.sync 0; WRITE %t;"), "LL");
    check(&format!("{COPY} {COPY}"), "LL");
    check(
        &format!("again: {COPY} setp.eq.u32 %p1, %data, 0; @%p1 bra again;"),
        "L",
    );
    check(
        &format!("again: {COPY} {WAIT_ALL} setp.eq.u32 %p1, %data, 0; @%p1 bra again;"),
        "P",
    );
}

#[test]
fn a_wait_covers_only_groups_that_are_old_enough() {
    check(&format!("{COPY} {} READ %t;", wait(0)), "LL");
    check(&format!("{COPY} {COMMIT} {} READ %t;", wait(0)), "PP");
    check(&format!("{COPY} {COMMIT} {} READ %t;", wait(1)), "LL");
    check(
        &format!("{COPY} {COMMIT} {COMMIT} {} READ %t;", wait(1)),
        "PP",
    );
}

#[test]
fn each_thread_waits_for_itself() {
    let some_wait = |test| format!("{COPY} {test}; @%p1 {WAIT_ALL} bar.sync 0; READ 3; {WAIT_ALL}");
    check(&some_wait("setp.lt.u32 %p1, %t, 4"), "PP");
    check(&some_wait("setp.lt.u32 %p1, %t, 3"), "LL");
    check(&some_wait("setp.lt.u32 %p1, %data, 4"), "LL");
    check(
        &format!(
            "{COPY} bar.sync 0; setp.eq.u32 %p1, %t, 3; @%p1 ret; {WAIT_ALL} bar.sync 0; READ 3;"
        ),
        "LL",
    );
}

#[test]
fn a_warp_barrier_orders_a_copy_only_after_its_wait() {
    let (meet, read) = ("bar.warp.sync -1;", "xor.b32 %j, %t, 1; READ %j;");
    check(&format!("{COPY} {WAIT_ALL} {meet} {read}"), "PP");
    check(&format!("{COPY} {meet} {WAIT_ALL} {read}"), "LL");
    check(&format!("{read} {meet} {COPY} {WAIT_ALL}"), "PP");
}

#[test]
fn a_copy_that_may_be_in_flight_at_an_exit_is_logged() {
    let leave = |how| format!("{COPY} setp.eq.u32 %p1, %data, 0; @%p1 {how}; {WAIT_ALL}");
    check(&leave("exit"), "L");
    check(&leave("trap"), "P");
}

#[test]
fn a_copy_makes_its_bytes_unknown() {
    let chase = |between: &str| format!("WRITE %t; {between} bar.sync 0; READ 3; READ %got;");
    check(&chase(&format!("{COPY} {WAIT_ALL}")), "PPPB");
    check(
        &chase(&format!("bar.sync 0; {COPY} bar.sync 0; {WAIT_ALL}")),
        "PPPB",
    );
}

#[test]
fn a_pipeline_of_any_length() {
    let pipeline = |ahead: u32, pending: u32| {
        format!(
            "mov.u32 %i, 0; head: {} bar.sync 0;
            add.u32 %j, %i, {ahead}; and.b32 %j, %j, 3; mad.lo.u32 %at, %j, 256, %own;
            cp.async.ca.shared.global [%at], [%in], 4; {COMMIT}
            and.b32 %j, %i, 3; mad.lo.u32 %j, %j, 64, 5; READ %j;
            add.u32 %i, %i, 1; setp.lt.u32 %p0, %i, %n; @%p0 bra head; {WAIT_ALL}",
            wait(pending)
        )
    };
    let long = Case {
        n: 1 << 30,
        ..USUAL
    };
    long.check(&pipeline(3, 2), "PP");
    long.check(&pipeline(3, 3), "LL");
    long.check(&pipeline(4, 2), "LL");
}

#[test]
fn only_the_first_lanes_give_a_matrix_its_rows() {
    let rows =
        "mad.lo.u32 %at, %t, 16, %s; and.b32 %j, %t, 31; shl.b32 %j, %j, 6; add.u32 %r0, %s, %j;";
    let load = |count, registers| {
        format!("{rows} ldmatrix.sync.aligned.m8n8.{count}.shared.b16 {registers}, [%r0];")
    };
    check(&load("x2", "{%r1, %r2}"), "P");
    check(&load("x4", "{%r1, %r2, %r3, %r4}"), "B");
    let store = |at| format!("{rows} stmatrix.sync.aligned.m8n8.x1.shared.b16 [{at}], {{%t}};");
    check(&format!("{} READ 32;", store("%at")), "PP");
    check(&format!("{} READ 31;", store("%at")), "LL");
    check(&store("%r0"), "L");
}
