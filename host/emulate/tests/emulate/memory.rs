//! Loads, stores and atomics in every space, and their faults.

use grace_emulate::FaultKind::{Misaligned, OutOfBounds, ReadOnly};
use grace_emulate::{Memory, Observer, Program, SharedAccess, Stop, run};
use grace_ptx::Space;

use crate::support::{Kernel, WORDS, fair, schedules};

#[test]
fn one_generic_access_reaches_every_space() {
    let declarations = ".const .u32 table[2] = {5, 6}; .global .u32 word = 7;
        .global .u64 pointer = generic(table) + 4;";
    let body = ".local .u32 own; st.local.u32 [own], 8; st.shared.u32 [tile + 4], 9; bar.sync 0;
        ld.global.u64 %d0, [pointer];
        setp.eq.u32 %p0, %t, 1; @%p0 cvta.global.u64 %d0, word;
        setp.eq.u32 %p0, %t, 2; @%p0 cvta.local.u64 %d0, own;
        setp.eq.u32 %p0, %t, 3; @%p0 cvta.shared.u64 %d0, tile + 4;
        ld.u32 %r0, [%d0];
        isspacep.const %p1, %d0; @%p1 add.u32 %r0, %r0, 100;
        isspacep.global %p1, %d0; @%p1 add.u32 %r0, %r0, 200;
        isspacep.local %p1, %d0; @%p1 add.u32 %r0, %r0, 300;
        isspacep.shared %p1, %d0; @%p1 add.u32 %r0, %r0, 400;
        st.u32 [%mine], %r0;";
    Kernel::with(declarations, 1, 4, body).assert_gives([106, 207, 308, 409]);
}

#[test]
fn narrow_and_vector_accesses_touch_only_their_bytes() {
    for (space, base) in [
        ("shared", "tile"),
        ("local", "own"),
        ("global", "%out + 64"),
    ] {
        let body = format!(
            ".local .align 16 .b8 own[16];
            st.{space}.v4.u32 [{base}], {{-1, 0x11223344, 2, 3}};
            st.{space}.u8 [{base} + 1], 0x180;
            st.{space}.v2.u8 [{base} + 6], {{0x55, 0x66}};
            ld.{space}.s8 %d0, [{base} + 1];
            ld.{space}.v4.u16 {{%r0, _, %r1, %r2}}, [{base}];
            ld.{space}.v2.u64 {{_, %d1}}, [{base}];
            st.v2.u64 [%out], {{%d0, %d1}};
            st.v4.u32 [%out + 16], {{%r0, %r1, %r2, 0}};"
        );
        Kernel::new(1, 1, &body).assert_gives([!0x7F, !0, 2, 3, 0x80FF, 0x3344, 0x6655]);
    }
}

#[test]
fn parameters_can_be_read_through_pointers() {
    let body = "mov.u64 %d0, out; ld.param.u64 %d1, [%d0]; st.u32 [%d1], 1;
        cvta.param.u64 %d2, out; ld.u64 %d1, [%d2]; st.u32 [%d1 + 4], 2;";
    Kernel::new(1, 1, body).assert_gives([1, 2]);
}

#[test]
fn atomics_return_the_old_value_and_leave_the_new() {
    for (operation, start, old, new) in [
        (
            "add.u32 %r0, [@], 2",
            -1_i64 as u64,
            !0,
            0xFFFF_FFFF_0000_0001_u64,
        ),
        ("min.s32 %r0, [@], -3", 2, 2, 0xFFFF_FFFD),
        ("min.u32 %r0, [@], -3", 2, 2, 2),
        ("inc.u32 %r0, [@], 5", 5, 5, 0),
        ("dec.u32 %r0, [@], 5", 0, 0, 5),
        ("cas.b32 %r0, [@], 4, 9", 5, 5, 5),
        ("cas.b32 %r0, [@], -1, 9", 0xFFFF_FFFF, !0, 9),
        ("cas.b16 %h0, [@ + 2], -1, 9", 0xFFFF_0001, 0, 0x9_0001),
        ("add.u64 %d0, [@], 1", 0xFFFF_FFFF, 0, 1 << 32),
        ("max.s64 %d0, [@], -1", 3, 0, 3),
        (
            "add.f32 %r0, [@], 1.0",
            0x3F80_0000,
            0x3F80_0000,
            0x4000_0000,
        ),
        ("add.f64 %d0, [@], 1.0", 0, 0, 0x3FF0 << 48),
        (
            "add.noftz.f16x2 %r0, [@], %r1",
            0x3C00_0001,
            0x3C00_0001,
            0x4000_0002,
        ),
    ] {
        for (space, address) in [("shared", "tile"), ("global", "%out + 64")] {
            let body = format!(
                "mov.u32 %r0, 0; mov.b32 %r1, 0x3c000001; st.{space}.u64 [{address}], {start};
                atom.{space}.{};
                ld.{space}.u64 %d1, [{address}]; st.u64 [%out], %d1; st.u32 [%out + 8], %r0;",
                operation.replace('@', address)
            );
            Kernel::new(1, 1, &body).assert_gives([new as u32, (new >> 32) as u32, old]);
        }
    }
}

#[test]
fn wide_and_vector_atomics_update_all_their_bytes() {
    let body = ".reg .b128 %q<3>; mov.b64 %d0, 0; mov.b64 %d1, 7;
        mov.b128 %q0, {%d0, %d0}; mov.b128 %q1, {%d1, %d1};
        atom.cas.b128 %q2, [%out], %q0, %q1;
        red.global.add.v2.f32 [%out + 16], {1.0, 2.0};";
    Kernel::new(1, 2, body).assert_gives([7, 0, 7, 0, 0x4000_0000, 0x4080_0000]);
}

#[test]
fn bad_accesses_fault_in_the_lowest_block() {
    let end = WORDS * 4;
    for (access, kind, space, offset) in [
        (
            "ld.shared.u32 %r0, [tile + 256]",
            OutOfBounds,
            Space::Shared,
            Some(256),
        ),
        (
            "ld.u8 %r0, [%d0 + -1]",
            OutOfBounds,
            Space::Shared,
            Some(-1),
        ),
        (
            "st.shared.u64 [tile + 4], 0",
            Misaligned,
            Space::Shared,
            Some(4),
        ),
        (
            "atom.shared.add.u32 %r0, [0], 1",
            OutOfBounds,
            Space::Shared,
            Some(-0x400),
        ),
        (
            "ld.local.u32 %r0, [own + 4]",
            OutOfBounds,
            Space::Local,
            Some(4),
        ),
        (
            "ld.const.u32 %r0, [table + 8]",
            OutOfBounds,
            Space::Const,
            Some(8),
        ),
        ("st.u32 [table], 0", ReadOnly, Space::Const, Some(0)),
        (
            "ld.param.u32 %r0, [out + 16]",
            OutOfBounds,
            Space::Param,
            Some(16),
        ),
        ("ld.u32 %r0, [0]", OutOfBounds, Space::Global, Some(0)),
        ("st.u8 [-1], 0", OutOfBounds, Space::Global, Some(-1)),
        (
            &format!("st.u8 [%out + {end}], 0"),
            OutOfBounds,
            Space::Global,
            None,
        ),
        ("ld.u32 %r0, [%out + -4]", OutOfBounds, Space::Global, None),
        ("ld.u32 %r0, [%d1]", OutOfBounds, Space::Global, None),
        ("ld.global.u32 %r0, [%d0]", OutOfBounds, Space::Global, None),
        ("red.add.u32 [%out + 2], 1", Misaligned, Space::Global, None),
    ] {
        let body = format!(
            ".local .u32 own; cvta.shared.u64 %d0, tile; add.u64 %d1, %out, 0x100000000;
            setp.ge.u32 %p0, %b, 3; setp.eq.and.u32 %p0, %t, 37, %p0; @%p0 {access};"
        );
        let kernel = Kernel::with(".const .u32 table[2];", 20, 64, &body);
        for config in schedules() {
            let Stop::Fault(fault) = kernel.stop(&config) else {
                panic!("{access} did not fault");
            };
            assert_eq!((fault.kind, fault.space), (kind, space), "{access}");
            assert_eq!((fault.block, fault.thread), (3, 37), "{access}");
            assert!(access.starts_with(kernel.opcode_at(fault.place)));
            assert_eq!(fault.write, !access.starts_with("ld"));
            assert!(
                offset.is_none_or(|offset: i64| fault.address == offset as u64),
                "{fault}"
            );
        }
    }
}

#[test]
fn the_host_copies_only_within_an_allocation() {
    let mut memory = Memory::new();
    let address = memory.allocate_poisoned(21).unwrap();
    let bytes: Vec<u8> = (1..=21).collect();
    memory.write(address, &bytes).unwrap();
    memory.zero(address + 3, 17).unwrap();
    let mut read = [9; 19];
    memory.read(address + 2, &mut read).unwrap();
    assert_eq!((read[0], &read[1..18], read[18]), (3, &[0; 17][..], 21));
    assert!(memory.write(address + 1, &bytes).is_err());
    assert!(memory.zero(address - 1, 1).is_err());
    assert!(memory.read(0, &mut read).is_err());
    assert!(memory.allocate(usize::MAX).is_err());
}

/// Records events as text, and holds back lane 1.
#[derive(Default)]
struct Log(Vec<String>);

impl Observer for Log {
    fn begin_block(&mut self, block: u64) {
        self.0.push(format!("begin {block}"));
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        let words: Vec<_> = access.words.iter().map(|words| words[2]).collect();
        (self.0).push(format!(
            "access {:b} at {} {words:?}",
            access.lanes, access.offsets[2]
        ));
        !0b10
    }

    fn warp_sync(&mut self, warp: u32, lanes: u32) {
        self.0.push(format!("sync {warp} {lanes:b}"));
    }

    fn block_barrier(&mut self) {
        self.0.push("barrier".into());
    }

    fn exit(&mut self, warp: u32, lanes: u32) {
        self.0.push(format!("exit {warp} {lanes:b}"));
    }

    fn end_block(&mut self) {
        self.0.push("end".into());
    }
}

#[test]
fn an_observer_sees_shared_memory_and_can_hold_lanes_back() {
    let body = "setp.eq.u32 %p0, %t, 3; @%p0 exit;
        cvta.shared.u64 %d0, tile; mad.wide.u32 %d0, %t, 8, %d0;
        setp.eq.u32 %p0, %t, 1; @%p0 add.u64 %d0, %d0, 4000;
        st.v2.u32 [%d0], {7, %t}; bar.warp.sync -1; st.u8 [%d0], 0x105; bar.sync 0;
        ld.u32 %r0, [%d0]; st.u32 [%mine], %r0;";
    let (outcome, words) = Kernel::new(1, 4, body).observe(&fair(), Log::default);
    assert_eq!((outcome.stop, &words[..3]), (None, &[5, 0, 5][..]));
    let expected = [
        "begin 0",
        "exit 0 1000",
        "access 111 at 16 [7, 2]",
        "sync 0 111",
        "access 111 at 16 [5]",
        "barrier",
        "access 111 at 16 []",
        "exit 0 111",
        "end",
    ];
    assert_eq!(outcome.observers[0].0, expected);
    assert_eq!(outcome.thread_instructions, 4 * 6 + 3 * 10);
}

#[test]
fn nothing_of_one_block_is_left_for_the_next() {
    let body = ".local .u32 own; ld.local.u32 %r1, [own]; ld.shared.u32 %r2, [tile];
        add.u32 %r0, %r0, 1; @%p0 add.u32 %r0, %r0, 1; add.u32 %r0, %r0, %r1; add.u32 %r0, %r0, %r2;
        red.add.u32 [%out], %r0;
        mov.pred %p0, 1; st.local.u32 [own], 5; st.shared.u32 [tile], 5;";
    assert_eq!(Kernel::new(100, 1, body).output(&fair())[0], 100);
}

#[test]
fn loaded_variables_last_from_launch_to_launch() {
    let declarations =
        ".const .u32 step = 2; .global .u64 at = generic(step); .global .u32 total = 10;";
    let body = "ld.global.u64 %d0, [at]; ld.u32 %r0, [%d0]; ld.const.u32 %r1, [step];
        mul.lo.u32 %r0, %r0, %r1; red.global.add.u32 [total], %r0;";
    let Kernel { module, shape } = Kernel::with(declarations, 1, 1, body);
    let mut memory = Memory::new();
    let variables = memory.load(&module).unwrap();
    let entry = module.find_function("test").unwrap();
    let program = Program::decode_with(&module, &variables, entry, &shape, |_| None).unwrap();
    let [(step, 4), (total, 4)] = ["step", "total"].map(|name| variables.find(name).unwrap())
    else {
        panic!("the sizes are wrong");
    };
    assert_eq!(run(&program, &memory, &[], &fair(), || ()).stop, None);
    memory.write(step, &[3]).unwrap();
    assert_eq!(run(&program, &memory, &[], &fair(), || ()).stop, None);
    let mut sum = [0];
    memory.read(total, &mut sum).unwrap();
    assert_eq!(sum, [10 + 4 + 9]);
    memory.unload(variables).unwrap();
    assert!(matches!(
        run(&program, &memory, &[], &fair(), || ()).stop,
        Some(Stop::Fault(_))
    ));
}

#[test]
fn a_freed_address_is_used_again_but_not_soon() {
    let mut memory = Memory::new();
    let address = memory.allocate(8).unwrap();
    assert!(memory.free(address + 4).is_err());
    memory.free(address).unwrap();
    assert!(memory.free(address).is_err());
    let reuse = (0..1000).position(|_| {
        let next = memory.allocate(8).unwrap();
        memory.free(next).unwrap();
        next == address
    });
    assert_eq!(reuse, Some(256));
}
