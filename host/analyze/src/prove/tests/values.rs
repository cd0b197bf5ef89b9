//! What is known of addresses.

use super::{Case, USUAL, check};

#[test]
fn bounds_and_alignment() {
    check("READ 255;", "P");
    check("READ 256;", "B");
    check("sub.u32 %i, %t, 1; READ %i;", "B");
    check("ld.shared.u32 %i, [s+2];", "B");
    check(
        "and.b32 %i, %data, 62; add.u32 %at, %s, %i; ld.shared.u32 %i, [%at];",
        "B",
    );
    check(
        "and.b32 %i, %data, 60; add.u32 %at, %s, %i; ld.shared.u32 %i, [%at];",
        "P",
    );
}

#[test]
fn an_out_of_bounds_access_is_suppressed_and_so_races_with_nothing() {
    check(
        "READ %data; mov.u32 %i, other; mad.lo.u32 %i, %t, 4, %i; st.shared.u32 [%i], 1;",
        "BP",
    );
    check("add.u32 %i, %t, 224; WRITE %i; READ 0;", "BP");
    check("st.shared.u32 [s+2], 1;", "B");
}

#[test]
fn an_address_of_either_variable_may_overrun_into_the_other() {
    let either = "mov.u32 %r1, other; setp.lt.u32 %p1, %t, 32; selp.b32 %s, %s, %r1, %p1;";
    check(&format!("{either} and.b32 %i, %t, 31; WRITE %i;"), "P");
    check(&format!("{either} add.u32 %i, %t, 250; WRITE %i;"), "L");
}

#[test]
fn shifts_masks_and_swizzles() {
    check("shr.u32 %i, %t, 3; xor.b32 %i, %i, %t; WRITE %i;", "P");
    check("shr.u32 %i, %t, 3; or.b32 %i, %i, %t; WRITE %i;", "L");
    check(
        "bfe.u32 %i, %t, 3, 3; bfi.b32 %i, %t, %i, 3, 3; WRITE %i;",
        "P",
    );
    check(
        "bfe.u32 %i, %t, 3, 3; bfi.b32 %i, %t, %i, 3, 2; WRITE %i;",
        "L",
    );
    check("brev.b32 %i, %t; shr.u32 %i, %i, 26; WRITE %i;", "P");
    check(
        "mov.u32 %i, %lanemask_lt; popc.b32 %i, %i; and.b32 %j, %t, 32; or.b32 %i, %i, %j; WRITE %i;",
        "P",
    );
}

#[test]
fn arithmetic_wraps() {
    check("shl.b32 %i, %t, 30; WRITE %i;", "L");
    check("add.u32 %i, %t, 0x40000000; WRITE %i; READ 3;", "LL");
    check("mul.lo.u32 %i, %t, 8; cvt.u32.u8 %i, %i; WRITE %i;", "L");
    check("ld.global.s8 %i, [%in]; READ %i;", "B");
    check("ld.global.u8 %i, [%in]; READ %i;", "P");
}

#[test]
fn only_the_low_half_of_a_wide_shared_address_counts() {
    check(
        "mov.u64 %rd1, s; cvt.u64.u32 %rd2, %t; shl.b64 %rd2, %rd2, 32; add.u64 %rd1, %rd1, %rd2;
        st.shared.u32 [%rd1], 1;",
        "L",
    );
}

#[test]
fn bits_of_an_address_are_known_only_within_its_alignment() {
    check("xor.b32 %at, %own, 12; st.shared.u32 [%at], 1;", "P");
    check("xor.b32 %at, %own, 64; st.shared.u32 [%at], 1;", "L");
}

#[test]
fn data_is_bounded_by_masks_remainders_and_comparisons() {
    check("and.b32 %i, %data, 255; READ %i;", "P");
    check("and.b32 %i, %data, 511; READ %i;", "B");
    check("rem.u32 %i, %data, %n; READ %i;", "P");
    check("rem.s32 %i, %data, %n; READ %i;", "B");
    check("min.u32 %i, %data, 255; READ %i;", "P");
    check("setp.ge.u32 %p1, %data, 256; @%p1 ret; READ %data;", "P");
    check("setp.gt.u32 %p1, %data, 256; @%p1 ret; READ %data;", "B");
    check("setp.ge.s32 %p1, %data, 256; @%p1 ret; READ %data;", "B");
    check(
        "setp.ge.u32 %p1, %data, 256; not.b32 %data, %data; @%p1 ret; READ %data;",
        "B",
    );
}

#[test]
fn a_remainder_by_a_reciprocal() {
    let modulo = |reciprocal: u32| {
        format!(
            "mul.wide.u32 %rd1, %data, {reciprocal}; shr.u64 %rd2, %rd1, 37; cvt.u32.u64 %r1, %rd2;
            mul.lo.s32 %r2, %r1, 100; sub.s32 %i, %data, %r2; READ %i;"
        )
    };
    check(&modulo(1374389535), "P");
    check(&modulo(1374389534), "B");
    check(&modulo(1374389536), "B");
    check(
        "mul.hi.u32 %r1, %data, 613566757; sub.s32 %r2, %data, %r1; shr.u32 %r3, %r2, 1;
        add.s32 %r4, %r3, %r1; shr.u32 %r5, %r4, 2; mad.lo.s32 %i, %r5, -7, %data; READ %i;",
        "P",
    );
}

#[test]
fn two_unknown_values_are_not_one() {
    let less = |other: &str, rounded: &str| {
        format!("ld.global.u32 %r1, [%in]; {rounded} sub.u32 %i, {other}, %r2; READ %i;")
    };
    let masked = "and.b32 %r2, %r1, -32;";
    let divided = "mul.wide.u32 %rd1, %r1, 1374389535; shr.u64 %rd2, %rd1, 37;
        cvt.u32.u64 %r2, %rd2; mul.lo.s32 %r2, %r2, 100;";
    for rounded in [masked, divided] {
        check(&less("%r1", rounded), "P");
        check(&less("%data", rounded), "B");
        check(&less("%clock", rounded), "B");
    }
    check(
        "and.b32 %r2, %clock, -32; sub.u32 %i, %clock, %r2; READ %i;",
        "B",
    );
}

#[test]
fn columns_stay_apart_whatever_the_row() {
    check(
        "and.b32 %i, %data, 3; mad.lo.u32 %i, %i, 64, %t; WRITE %i;",
        "P",
    );
    check("mad.lo.u32 %i, %data, 64, %t; WRITE %i;", "B");
    check(
        "and.b32 %i, %data, 3; mad.lo.u32 %i, %i, 63, %t; WRITE %i;",
        "L",
    );
}

#[test]
fn a_column_may_have_fields() {
    let field = |mask| {
        format!(
            "and.b32 %i, %data, 3; mad.lo.u32 %at, %i, 256, %own; shr.u32 %j, %data, 8;
        and.b32 %j, %j, {mask}; add.u32 %at, %at, %j; st.shared.u16 [%at], 1;"
        )
    };
    check(&field(2), "P");
    check(&field(6), "L");
}

#[test]
fn every_block_of_the_grid_counts() {
    check(
        "add.u32 %i, %t, %b; and.b32 %i, %i, 31; setp.lt.u32 %p1, %t, 32; AT %i; @%p1 st.shared.u32 [%at], 1;",
        "P",
    );
    Case {
        blocks: 256,
        ..USUAL
    }
    .check("READ %b;", "P");
    Case {
        blocks: 257,
        ..USUAL
    }
    .check("READ %b;", "B");
    check("setp.eq.u32 %p1, %b, 999; @%p1 st.shared.u32 [s], 1;", "L");
    check("setp.eq.u32 %p1, %b, 1000; @%p1 st.shared.u32 [s], 1;", "P");
}

#[test]
fn what_is_not_understood_is_unknown() {
    check("WRITE %r1;", "L");
    check(
        "setp.lt.u32 %p1, %t, 63; @%p1 mov.u32 %i, %t; WRITE %i;",
        "L",
    );
    check("mov.u32 %i, %t; sad.u32 %i, %i, 0, 0; WRITE %i;", "L");
    check("add.sat.s32 %i, %t, 0; WRITE %i;", "L");
    check("div.u32 %i, %t, 0; add.u32 %i, %i, %t; WRITE %i;", "L");
    check("mov.u32 %i, %warpid; READ %i;", "B");
    check("add.u32 %i, %t; WRITE %i;", "L");
}

#[test]
fn generic_addresses() {
    let own = "cvta.shared.u64 %rd1, s; mad.wide.u32 %rd1, %t, 4, %rd1;";
    check(&format!("{own} st.u32 [%rd1], 1; READ %t;"), "PP");
    check(&format!("{own} st.u32 [%rd1], 1; READ 3;"), "LL");
    check(
        &format!("{own} cvta.to.shared.u64 %rd2, %rd1; st.shared.u32 [%rd2], 1;"),
        "P",
    );
    let or_global = "setp.lt.u32 %p1, %t, 32; selp.b64 %rd1, %rd1, %in, %p1; st.u32 [%rd1], 1;";
    check(&format!("{own} {or_global} READ 40;"), "PP");
    check(&format!("{own} {or_global} READ 4;"), "LL");
    let stored = "st.global.u64 [%in], %rd1; ld.global.u64 %rd2, [%in]; st.u32 [%rd2], 1;";
    check(&format!("{own} {stored} READ 200;"), "LL");
}

#[test]
fn a_shuffle_is_followed_only_where_all_lanes_take_part() {
    let by_warp = "shr.u32 %i, %t, 5; shfl.sync.idx.b32 %i, %i, 0, 31, -1; and.b32 %j, %t, 31;
        mad.lo.u32 %i, %i, 32, %j; WRITE %i;";
    check(by_warp, "P");
    check(
        &format!("setp.eq.u32 %p1, %data, 0; @%p1 ret; {by_warp}"),
        "L",
    );
    check("shfl.sync.idx.b32 %i, %t, 0, 31, -1; WRITE %i;", "L");
    check("shfl.sync.down.b32 %i, %t, 1, 31, -1; WRITE %i;", "L");
}

#[test]
fn values_are_followed_through_shared_memory() {
    let chase = |between| format!("WRITE %t; {between} and.b32 %i, %data, 63; READ %i; READ %got;");
    check(&chase("bar.sync 0;"), "PPP");
    check(&chase(""), "LLL");
    check(
        &chase("bar.sync 0; st.shared.u32 [%own], %data; bar.sync 0;"),
        "PPPB",
    );
    check(
        &chase("bar.sync 0; st.shared.u8 [%own+3], 1; bar.sync 0;"),
        "PPPB",
    );
    check(
        &chase("bar.sync 0; red.shared.add.u32 [%own], 1; bar.sync 0;"),
        "PPPB",
    );
    check(
        "WRITE %t; bar.sync 0; st.shared.u32 [%own], %data; READ %t; READ %got;",
        "PLPL",
    );
    check("WRITE %t; bar.sync 0; READ 64; READ %got;", "PPB");
}

#[test]
fn a_store_that_may_not_happen_leaves_memory_unknown() {
    let chase = "bar.sync 0; READ 3; READ %got;";
    check(
        &format!("setp.eq.u32 %p1, %data, 0; @%p1 st.shared.u32 [%own], 1; {chase}"),
        "PPB",
    );
    check(
        &format!("setp.eq.u32 %p1, %b, 0; @%p1 st.shared.u32 [%own], 1; {chase}"),
        "PPB",
    );
    check(
        &format!("setp.eq.u32 %p1, %data, 0; @%p1 ret; bar.sync 0; WRITE %t; {chase}"),
        "PPB",
    );
}

#[test]
fn a_store_in_parts_does_not_borrow_the_value_of_an_earlier_turn() {
    let second_turn = |address| {
        format!(
            "st.shared.u32 [s], 0; bar.sync 0;
            and.b32 %r1, %data, 1; mad.lo.u32 %r1, %r1, 64, %s; and.b32 %r2, %data, 4;
            mov.u32 %at, %r1; mov.u32 %j, 0; mov.u32 %i, 0;
            again: st.shared.u32 [%at], %j; {address} add.u32 %i, %i, 1;
            setp.lt.u32 %p1, %i, 2; @%p1 bra again; bar.sync 0; READ 0; READ %got;"
        )
    };
    let alone = Case {
        threads: 1,
        ..USUAL
    };
    alone.check(&second_turn("mov.u32 %j, 7;"), "PPPP");
    alone.check(
        &second_turn("mov.u32 %j, 999; add.u32 %at, %r1, %r2;"),
        "PPPB",
    );
}

#[test]
fn a_racy_load_may_give_anything() {
    check(
        "st.shared.u32 [s], 1; bar.sync 0; READ 0; READ %got;",
        "LPB",
    );
}
