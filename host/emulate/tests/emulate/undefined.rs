//! Undefined values: where they come from, what they pass through, and what they must not reach.

use grace_emulate::{Config, Memory, Sink, UndefinedSource, UndefinedUse, run};

use crate::support::{Kernel, WORDS, fair};

impl Kernel {
    /// The uses in a run that must finish. `%out` is defined, and the parameter `host` is not.
    pub fn uses(&self, config: &Config) -> Vec<UndefinedUse> {
        let mut memory = Memory::new();
        memory.follow_undefined();
        let buffers = [
            memory.allocate(WORDS * 4),
            memory.allocate_undefined(WORDS * 4),
        ];
        let params = buffers.map(|address| address.unwrap().to_le_bytes().to_vec());
        let outcome = run(&self.decode().unwrap(), &memory, &params, config, || ());
        assert_eq!(outcome.stop, None);
        outcome.undefined
    }

    /// For each use, the opcode of the read and what its value reached.
    pub fn sinks(&self) -> Vec<(&str, Sink)> {
        let uses = self.uses(&fair()).into_iter();
        Vec::from_iter(uses.map(|found| (self.opcode_at(found.read.place), found.sink)))
    }
}

/// `%r7` is the address of the thread's word of `tile`, and `%d7` that of its undefined global word.
const ADDRESSES: &str = "mov.u32 %r7, tile; mad.lo.u32 %r7, %t, 4, %r7;
    ld.param.u64 %d7, [host]; mad.wide.u32 %d7, %t, 4, %d7;";
const READ: &str = "ld.shared.u32";

/// Runs one warp, which starts with an undefined `%r0`.
#[track_caller]
fn assert_reaches(declarations: &str, body: &str, expected: Option<Sink>) {
    let body = format!("{ADDRESSES} {READ} %r0, [%r7]; {body}");
    let expected = Vec::from_iter(expected.map(|sink| (READ, sink)));
    assert_eq!(
        Kernel::with(declarations, 1, 32, &body).sinks(),
        expected,
        "{body}"
    );
}

#[test]
fn an_address_a_branch_and_global_memory_are_uses() {
    for (body, sink) in [
        ("st.global.u32 [%mine], %r0;", Sink::Global),
        ("st.u32 [%mine], %r0;", Sink::Global),
        ("red.global.add.u32 [%mine], %r0;", Sink::Global),
        (
            "mul.lo.u32 %r1, %r0, 0; st.global.u32 [%mine], %r1;",
            Sink::Global,
        ),
        (
            "mul.f32 %r1, %r0, 0f00000000; st.global.u32 [%mine], %r1;",
            Sink::Global,
        ),
        ("ld.shared.u32 %r1, [%r0];", Sink::Address),
        (
            "mad.wide.u32 %d0, %r0, 4, %out; st.global.u32 [%d0], 1;",
            Sink::Address,
        ),
        (
            "setp.eq.u32 %p0, %r0, 1; @%p0 bra done; st.global.u32 [%mine], 1; done:",
            Sink::Branch,
        ),
        (
            "setp.eq.u32 %p0, %r0, 1; @%p0 st.shared.u32 [tile], 1;",
            Sink::Branch,
        ),
        ("setp.eq.u32 %p0, %r0, 1; @%p0 exit;", Sink::Branch),
        (
            "setp.eq.u32 %p0, %r0, 1; bar.red.or.pred %p1, 0, %p0;",
            Sink::Branch,
        ),
    ] {
        assert_reaches("", body, Some(sink));
    }
}

#[test]
fn a_select_a_guard_or_a_mask_discards() {
    for body in [
        "add.u32 %r1, %r0, 1;",
        "setp.ge.u32 %p0, %t, 32; selp.u32 %r1, %r0, 5, %p0; st.global.u32 [%mine], %r1;",
        "setp.ge.u32 %p0, %t, 32; @%p0 st.global.u32 [%mine], %r0;",
        "setp.lt.u32 %p0, %t, 32; @%p0 mov.u32 %r0, 1; st.global.u32 [%mine], %r0;",
        "and.b32 %r1, %r0, 0; st.global.u32 [%mine], %r1;",
        "setp.eq.u32 %p0, %r0, 1; setp.ge.u32 %p1, %t, 32; and.pred %p0, %p0, %p1; @%p0 exit;",
        "setp.lt.u32 %p1, %t, 32; setp.eq.or.u32 %p0, %r0, 1, %p1; @!%p0 exit;",
        "setp.eq.u32 %p0, %r0, 1; @%p0 add.u32 %r1, %t, 1;",
        "setp.eq.u32 %p0, %r0, 1; selp.u32 %r1, %t, %t, %p0; st.global.u32 [%mine], %r1;",
        "mov.b64 %d0, {%t, %r0}; cvt.u32.u64 %r1, %d0; st.global.u32 [%mine], %r1;",
        "mov.b32 {%h0, %h1}, %r0; mov.b32 %r1, {0, %h1}; add.f16x2 %r1, %r1, %r1; st.global.u16 [%mine], %r1;",
        "cvt.rn.f16x2.f32 %r1, %r0, %t; st.global.u16 [%mine], %r1;",
        "st.shared.u32 [%r7], %t; ld.shared.u32 %r0, [%r7]; st.global.u32 [%mine], %r0;",
        "prefetch.global.L2 [%r0];",
    ] {
        assert_reaches("", body, None);
    }
}

#[test]
fn a_value_stays_undefined_on_its_way() {
    let functions = ".func (.param .b32 result) twice(.param .b32 x) {
            .reg .b32 %x; ld.param.b32 %x, [x]; add.u32 %x, %x, %x; st.param.b32 [result], %x; ret; }
        .func (.reg .b32 %y) deep(.reg .b32 %x, .reg .b32 %n) {
            .reg .pred %p; setp.eq.u32 %p, %n, 0; mov.u32 %y, 0; @%p ret;
            sub.u32 %n, %n, 1; call (%y), deep, (0, %n); add.u32 %y, %y, %x; ret; }";
    for way in [
        ".local .b32 own[4]; st.local.u32 [own+4], VALUE; ld.local.u32 %r1, [own+4];",
        ".local .b32 own[4]; st.local.u8 [own+1], VALUE; ld.local.u32 %r1, [own];",
        "st.shared.u32 [%r7+128], VALUE; bar.sync 0; ld.shared.u32 %r1, [tile+132];",
        "st.shared.u32 [%r7+128], 0; red.shared.add.u32 [%r7+128], VALUE; ld.shared.u32 %r1, [%r7+128];",
        "st.shared.u32 [%r7+128], VALUE; atom.shared.exch.b32 %r1, [%r7+128], 0;",
        "{ .param .b32 x; .param .b32 y; st.param.b32 [x], VALUE; call (y), twice, (x); ld.param.b32 %r1, [y]; }",
        "call (%r1), deep, (VALUE, 3);",
        "shfl.sync.bfly.b32 %r1, VALUE, 1, 31, -1;",
        "shfl.sync.idx.b32 %r1, %t, VALUE, 31, -1;",
        "redux.sync.add.u32 %r1, VALUE, -1;",
        "match.any.sync.b32 %r1, VALUE, -1;",
        "setp.eq.u32 %p0, VALUE, 1; vote.sync.ballot.b32 %r1, %p0, -1;",
        "setp.eq.u32 %p0, VALUE, 1; mov.u32 %r1, 0; @%p0 mov.u32 %r1, 1;",
        "add.cc.u32 %r2, VALUE, 1; addc.u32 %r1, 0, 0;",
        "mov.u32 %r2, VALUE; mov.u32 %r3, 0; again: add.u32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 900;
         @%p0 bra again; mov.u32 %r1, %r2;",
    ] {
        for (value, sink) in [("%r0", Some(Sink::Global)), ("%t", None)] {
            let body = way.replace("VALUE", value) + "st.global.u32 [%mine], %r1;";
            assert_reaches(functions, &body, sink);
        }
    }
}

#[test]
fn a_result_in_its_sources_place_blames_each_lanes_own_read() {
    // The lanes below 8 get an undefined `%r0`, and those from 24 on an undefined `%r1`.
    let start = "setp.lt.u32 %p0, %t, 8; setp.ge.u32 %p1, %t, 24; mov.u32 %r0, 1; mov.u32 %r1, 2;
        @%p0 ld.shared.u32 %r0, [%r7]; @%p1 ld.global.u32 %r1, [%d7];";
    for way in [
        "add.f32 %r1, %r0, %r1;",
        "sub.u32 %r1, %r1, %r0;",
        "selp.u32 %r1, %r0, %r1, %p0;",
        "@%p0 mov.u32 %r1, %r0;",
        "mov.b64 %d0, {%r0, %r1}; mul.f64 %d0, %d0, %d0; mov.b64 {%r2, %r1}, %d0;",
        "add.f32 %r1, %r0, %r1; shfl.sync.bfly.b32 %r1, %r1, 7, 31, -1;",
    ] {
        for (lane, read) in [(3, Some(READ)), (12, None), (29, Some("ld.global.u32"))] {
            let body = format!(
                "{ADDRESSES} {start} {way} setp.eq.u32 %p2, %t, {lane}; @%p2 st.global.u32 [%mine], %r1;"
            );
            let expected = Vec::from_iter(read.map(|read| (read, Sink::Global)));
            assert_eq!(Kernel::new(1, 32, &body).sinks(), expected, "{body}");
        }
    }
}

#[test]
fn votes_and_shuffles_keep_lanes_apart() {
    // Only the lanes from 16 on are undefined.
    let half = "setp.lt.u32 %p1, %t, 16; selp.u32 %r0, %t, %r0, %p1; setp.eq.u32 %p0, %r0, 3;";
    for (body, is_used) in [
        (
            "vote.sync.ballot.b32 %r1, %p0, -1; and.b32 %r1, %r1, 0xffff;",
            false,
        ),
        (
            "vote.sync.ballot.b32 %r1, %p0, -1; and.b32 %r1, %r1, 0x1ffff;",
            true,
        ),
        (
            "vote.sync.ballot.b32 %r1, %p0, -1; brev.b32 %r1, %r1; clz.b32 %r1, %r1;",
            false,
        ),
        (
            "vote.sync.any.pred %p0, %p0, -1; selp.u32 %r1, 1, 2, %p0;",
            false,
        ),
        (
            "vote.sync.all.pred %p0, %p0, -1; selp.u32 %r1, 1, 2, %p0;",
            false,
        ),
        (
            "setp.eq.u32 %p0, %r0, 99; vote.sync.any.pred %p0, %p0, -1; selp.u32 %r1, 1, 2, %p0;",
            true,
        ),
        ("shfl.sync.idx.b32 %r1, %r0, 15, 31, -1;", false),
        ("shfl.sync.idx.b32 %r1, %r0, 16, 31, -1;", true),
    ] {
        let body = format!("{half} {body} st.global.u32 [%mine], %r1;");
        assert_reaches("", &body, is_used.then_some(Sink::Global));
    }
}

#[test]
fn a_shuffle_from_a_lane_that_takes_no_part_is_undefined() {
    let source = |threads, before: &str, shuffle: &str| {
        let body = format!("{before} shfl.sync.{shuffle}; st.global.u32 [%mine], %r1;");
        let uses = Kernel::new(1, threads, &body).uses(&fair());
        Vec::from_iter(uses.iter().map(|found| (found.read.thread, found.source)))
    };
    let expected = [(7, UndefinedSource::Lane(8))];
    let down = "down.b32 %r1, %t, 1, 31, -1";
    assert_eq!(source(8, "", down), expected);
    assert_eq!(
        source(32, "setp.ge.u32 %p0, %t, 8; @%p0 exit;", down),
        expected
    );
    let own_mask = "and.b32 %r2, %t, 24; shl.b32 %r2, 255, %r2;";
    assert_eq!(
        source(32, own_mask, "down.b32 %r1, %t, 1, 31, %r2"),
        expected
    );
    assert_eq!(source(32, "", down), []);
    assert_eq!(source(8, "", "down.b32 %r1, %t, 1, 0x181f, -1"), []);
}

#[test]
fn global_memory_is_undefined_until_it_is_written() {
    let sum = "ld.global.u32 %r1, [%d7]; add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;";
    let copied = "cp.async.wait_all; ld.shared.u32 %r1, [%r7]; st.global.u32 [%mine], %r1;";
    for (body, read) in [
        (sum.into(), Some("ld.global.u32")),
        (format!("st.global.u32 [%d7], 1; {sum}"), None),
        (
            format!("st.global.u16 [%d7], 1; {sum}"),
            Some("ld.global.u32"),
        ),
        (format!("atom.global.exch.b32 %r2, [%d7], 1; {sum}"), None),
        (
            "red.global.add.u32 [%d7], 1;".into(),
            Some("red.global.add.u32"),
        ),
        (
            format!("cp.async.ca.shared.global [%r7], [%d7], 4; {copied}"),
            Some("cp.async.ca.shared.global"),
        ),
        (
            format!("cp.async.ca.shared.global [%r7], [%d7], 4, 0; {copied}"),
            None,
        ),
        (
            format!("cp.async.ca.shared.global [%r7], [%mine], 4, 2; {copied}"),
            None,
        ),
    ] {
        let kernel = Kernel::new(1, 32, &format!("{ADDRESSES} {body}"));
        assert_eq!(
            kernel.sinks(),
            Vec::from_iter(read.map(|read| (read, Sink::Global))),
            "{body}"
        );
    }
}

#[test]
fn a_bulk_copy_takes_definedness_along() {
    let store = "cp.async.bulk.global.shared::cta.bulk_group";
    for (bytes, expected) in [(128, vec![]), (256, vec![(store, Sink::Global)])] {
        let body = format!(
            "{ADDRESSES} st.shared.u32 [%r7], %t; bar.sync 0; setp.eq.u32 %p0, %t, 0;
            @%p0 {store} [%d7], [tile], {bytes}; cp.async.bulk.commit_group;
            cp.async.bulk.wait_group 0; bar.sync 0;
            ld.global.u32 %r1, [%d7]; add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;"
        );
        assert_eq!(Kernel::new(1, 32, &body).sinks(), expected);
    }
}

/// Every lane replaces one unwritten word, `%r2`, by the `%r3` that `update` makes of it.
fn by_cas(update: &str) -> String {
    format!(
        "ld.param.u64 %d7, [host]; ld.volatile.global.u32 %r1, [%d7]; again: mov.u32 %r2, %r1; {update}
        atom.global.cas.b32 %r1, [%d7], %r2, %r3; setp.ne.u32 %p0, %r1, %r2; @%p0 bra again;"
    )
}

#[test]
fn the_bytes_that_a_loop_of_cas_puts_back_stay_undefined() {
    let (read, swap) = ("ld.volatile.global.u32", "atom.global.cas.b32");
    for (after, at, sink) in [
        (
            "shr.u32 %r1, %r1, 8; st.global.u32 [%mine], %r1;",
            swap,
            Sink::Global,
        ),
        (
            "mov.u32 %r4, 0; setp.eq.u32 %p0, %r1, %r4; @%p0 exit;",
            swap,
            Sink::Branch,
        ),
        (
            "bar.sync 0; ld.global.u8 %r1, [%d7+2]; setp.eq.u32 %p0, %r1, 1; @%p0 exit;",
            "ld.global.u8",
            Sink::Branch,
        ),
    ] {
        let body = by_cas("or.b32 %r3, %r2, 1;") + after;
        let kernel = Kernel::new(1, 1, &body);
        assert_eq!(kernel.sinks(), [(read, Sink::Copy), (at, sink)], "{after}");
    }
}

#[test]
fn padding_may_be_copied_and_stays_undefined() {
    let copy = "ld.shared.u32 %r1, [%r7]; st.global.u32 [%mine], %r1;";
    let narrow = format!("st.shared.u8 [%r7], 1; {copy}");
    let columns =
        format!("and.b32 %r2, %t, 7; setp.ne.u32 %p0, %r2, 7; @%p0 st.shared.u32 [%r7], 1; {copy}");
    for (body, expected) in [
        (narrow.clone(), None),
        (
            format!("{narrow} ld.global.u8 %r1, [%mine]; setp.eq.u32 %p0, %r1, 0; @%p0 exit;"),
            None,
        ),
        (
            format!("{narrow} ld.global.u8 %r1, [%mine+1]; setp.eq.u32 %p0, %r1, 0; @%p0 exit;"),
            Some(("ld.global.u8", Sink::Branch)),
        ),
        (
            format!("{narrow} add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;"),
            Some((READ, Sink::Global)),
        ),
        (columns, Some((READ, Sink::Copy))),
        (
            format!("setp.ne.u32 %p0, %t, 9; @%p0 st.shared.u32 [%r7], 1; {copy}"),
            Some((READ, Sink::Global)),
        ),
        (
            format!("setp.lt.u32 %p0, %t, 31; @%p0 st.shared.u32 [%r7], 1; {copy}"),
            Some((READ, Sink::Global)),
        ),
        // A debug build copies `{ char; double; }` and `{ int; double; }` by words.
        (
            "st.shared.u8 [tile], 1; ld.shared.u32 %r1, [tile+4]; st.global.u32 [%mine], %r1;"
                .into(),
            Some((READ, Sink::Copy)),
        ),
        (
            "st.shared.u32 [tile], 1; ld.shared.u32 %r2, [tile]; ld.shared.u32 %r1, [tile+4];
            st.global.u32 [%mine], %r1;"
                .into(),
            Some((READ, Sink::Copy)),
        ),
        (
            "st.shared.u32 [tile], 1; ld.shared.u32 %r1, [tile+4]; st.global.u32 [%mine], %r1;"
                .into(),
            Some((READ, Sink::Global)),
        ),
        // Each lane sets its own bit by a loop of `cas`, or adds to the word, or takes it for a lock.
        (
            by_cas("shl.b32 %r3, 1, %t; or.b32 %r3, %r3, %r2;"),
            Some(("ld.volatile.global.u32", Sink::Copy)),
        ),
        (
            by_cas("add.u32 %r3, %r2, 1;"),
            Some(("ld.volatile.global.u32", Sink::Global)),
        ),
        (
            "atom.global.cas.b32 %r1, [%d7], 0, 1;".into(),
            Some(("atom.global.cas.b32", Sink::Global)),
        ),
        // A bit field is set in memory that was never written.
        (
            "ld.global.u8 %r1, [%d7]; or.b32 %r1, %r1, 1; st.global.u8 [%d7], %r1;".into(),
            Some(("ld.global.u8", Sink::Copy)),
        ),
    ] {
        let kernel = Kernel::new(1, 32, &format!("{ADDRESSES} {body}"));
        assert_eq!(kernel.sinks(), Vec::from_iter(expected), "{body}");
    }
}

#[test]
fn a_branch_that_only_chooses_values_is_a_select() {
    let (chosen, other) = ("st.global.u32 [%mine], %r1;", "st.global.u32 [%mine], %r2;");
    let count = "again: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 4; @%p1 bra again;";
    for (detour, after, sink) in [
        ("mov.u32 %r1, 2;", other, None),
        ("mov.u32 %r1, 2;", chosen, Some(Sink::Global)),
        (count, other, None),
        (count, chosen, Some(Sink::Global)),
        ("ld.global.u32 %r1, [%mine];", other, Some(Sink::Branch)),
        ("st.local.u32 [own], 1;", other, Some(Sink::Branch)),
        ("exit;", other, Some(Sink::Branch)),
    ] {
        for guard in ["%p0", "!%p0"] {
            let body = format!(
                ".local .u32 own; mov.u32 %r1, 0; mov.u32 %r2, 0; setp.eq.u32 %p0, %r0, 1;
                @{guard} bra done; {detour} done: {after}"
            );
            assert_reaches("", &body, sink);
        }
    }
}

#[test]
fn such_a_branch_may_load_what_is_in_bounds() {
    let (chosen, other) = ("st.global.u32 [%mine], %r1;", "st.global.u32 [%mine], %t;");
    let scan = "again: ld.shared.u32 %r1, [%r7]; add.u32 %r7, %r7, 4; add.u32 %r2, %r2, 1;
        setp.lt.u32 %p1, %r2, 99; @%p1 bra again;";
    for (detour, after, sink) in [
        ("ld.shared.u32 %r1, [%r7+128];", other, None),
        ("ld.shared.u32 %r1, [tile];", chosen, Some(Sink::Global)),
        ("mov.u32 %r2, tile; ld.shared.u32 %r1, [%r2];", other, None),
        ("ld.local.u32 %r1, [own];", other, None),
        (
            "ld.local.u32 %r1, [own]; ld.shared.u32 %r1, [%r1];",
            other,
            None,
        ),
        ("ld.shared.u32 %r1, [%r7+4096];", other, Some(Sink::Branch)),
        ("ld.shared.u32 %r1, [%r0];", other, Some(Sink::Branch)),
        ("st.shared.u32 [%r7], 1;", other, Some(Sink::Branch)),
        (scan, other, Some(Sink::Branch)),
    ] {
        // The path that is not taken counts too.
        let guards = ["%p0", "!%p0"];
        for guard in &guards[usize::from(sink == Some(Sink::Branch))..] {
            let body = format!(
                ".local .u32 own; st.local.u32 [own], %r7; mov.u32 %r1, 0; mov.u32 %r2, 0;
                setp.eq.u32 %p0, %r0, 1; @{guard} bra done; {detour} done: {after}"
            );
            assert_reaches("", &body, sink);
        }
    }
}

#[test]
fn an_index_that_may_have_advanced_lies_between_two_numbers() {
    let load = |offset: u32| {
        format!(
            "mov.u32 %r2, tile; mad.lo.u32 %r2, %r1, 4, %r2; sub.u32 %r2, %r2, {offset};
            ld.shared.u32 %r2, [%r2];"
        )
    };
    let exit_if = |test: &str, bound: u32| format!("setp.{test} %p1, %r1, {bound}; @%p1 exit;");
    let wide = "cvt.s64.s32 %d1, %r1; add.s64 %d1, %d1, -255; setp.lt.s64 %p1, %d1, 0; @%p1 exit;";
    // `undefined && index TEST bound`, with a branch.
    let both = |test: &str, bound: u32| {
        format!("mov.pred %p1, 0; @%p0 bra short; setp.{test} %p1, %r1, {bound}; short: @%p1 exit;")
    };
    for advance in [
        "@%p0 bra done; add.u32 %r1, %r1, 1; done:",
        "@!%p0 bra done; add.u32 %r1, %r1, 1; done:",
        "@%p0 add.u32 %r1, %r1, 1;",
        "add.u32 %r2, %r1, 1; selp.u32 %r1, %r2, %r1, %p0;",
        "selp.u32 %r2, 1, 0, %p0; add.u32 %r1, %r1, %r2;",
    ] {
        for (after, sink) in [
            (exit_if("lt.s32", 255), None),
            (exit_if("gt.u32", 256), None),
            (exit_if("eq.u32", 257), None),
            (wide.into(), None),
            (both("lt.s32", 255), None),
            (both("gt.s32", 256), None),
            (both("ge.s32", 255), Some(Sink::Branch)),
            (both("ne.s32", 0), Some(Sink::Branch)),
            (exit_if("lt.s32", 256), Some(Sink::Branch)),
            (exit_if("eq.u32", 255), Some(Sink::Branch)),
            (
                format!("not.b32 %r1, %r1; {}", exit_if("eq.u32", !255)),
                Some(Sink::Branch),
            ),
            (load(1020), None),
            (load(1024), Some(Sink::Address)),
            (
                load(1020) + "st.global.u32 [%mine], %r2;",
                Some(Sink::Global),
            ),
            (
                load(1020).replace("ld.shared.u32 %r2, [%r2]", "st.shared.u32 [%r2], 0"),
                Some(Sink::Address),
            ),
        ] {
            let body = format!("mov.u32 %r1, 255; setp.eq.u32 %p0, %r0, 1; {advance} {after}");
            assert_reaches("", &body, sink);
        }
    }
}

#[test]
fn only_the_math_librarys_stores_lie_on_a_detour() {
    let declarations = ".global .align 4 .u32 __cudart_i2opi_f[6];
        .func __internal_trig_reduction_slowpathd() { ret; }";
    let inlined = "mov.u64 %d1, __cudart_i2opi_f; ld.global.nc.u32 %r1, [%d1];
        st.local.u32 [own], %r1; ld.local.u32 %r1, [own];";
    let hoisted = inlined.replace("__cudart_i2opi_f", "%d2");
    let called = "st.local.u32 [own], 0; call __internal_trig_reduction_slowpathd;
        ld.local.u32 %r1, [own];";
    let (store, load) = ("st.local.u32 [own+4], 1;", "ld.local.u32 %r2, [own+8];");
    for library in [inlined, &hoisted, called] {
        for (before, after, sink) in [
            ("", "", None),
            (store, "", Some(Sink::Branch)),
            ("", store, Some(Sink::Branch)),
        ] {
            let body = format!(
                ".local .align 4 .u32 own[3]; mov.u64 %d2, __cudart_i2opi_f; setp.eq.u32 %p0, %r0, 1;
                @%p0 bra done; {before} {library} {after} {load} done:"
            );
            assert_reaches(declarations, &body, sink);
        }
    }
}

#[test]
fn a_bit_field_in_shared_memory_is_defined_alone() {
    for (mask, sink) in [(4, None), (6, Some(Sink::Branch))] {
        let body = format!(
            "or.b32 %r1, %r0, 4; st.shared.u32 [%r7], %r1; ld.shared.u8 %r1, [%r7];
            and.b32 %r1, %r1, {mask}; setp.eq.u32 %p0, %r1, 4; @%p0 exit;"
        );
        assert_reaches("", &body, sink);
    }
}

#[test]
fn the_witness_is_the_lowest_block_on_any_number_of_workers() {
    let kernel = Kernel::new(
        40,
        32,
        &format!(
            "{ADDRESSES} setp.lt.u32 %p0, %b, 7; @%p0 exit; red.global.add.u32 [%d7], 1;
        {READ} %r0, [%r7]; mad.wide.u32 %d0, %b, 4, %out; st.global.u32 [%d0], %r0;"
        ),
    );
    let on = |workers| kernel.uses(&Config { workers, ..fair() });
    let alone = on(1);
    assert_eq!(
        Vec::from_iter(alone.iter().map(|found| found.used.block)),
        [7, 7]
    );
    (0..20).for_each(|_| assert_eq!(on(4), alone));
}

#[test]
fn the_host_defines_what_it_writes_or_can_reach() {
    let mut memory = Memory::new();
    memory.follow_undefined();
    let address = memory.allocate_undefined(300).unwrap();
    memory.write(address + 10, &[1; 90]).unwrap();
    memory.zero(address + 200, 50).unwrap();
    assert_eq!(
        memory.undefined_ranges(address, 300),
        [0..10, 100..200, 250..300]
    );
    memory.undefine(address + 20, &[0..4, 8..12]);
    assert_eq!(memory.undefined_ranges(address + 16, 20), [4..8, 12..16]);
    memory.host_pointer(address, 260).unwrap();
    memory.undefine(address, &[0..4, 8..12]);
    assert_eq!(memory.undefined_ranges(address, 260), []);
}
