//! Variables, stack arrays and blocks of `malloc` have bounds of their own.

use grace_emulate::{FaultKind, Object, ObjectKind, Stop};

use crate::support::{Kernel, fair};

/// The object that one thread overruns, if any.
#[track_caller]
fn overrun(declarations: &str, body: &str) -> Option<Object> {
    match Kernel::with(declarations, 1, 1, body)
        .observe(&fair(), || ())
        .0
        .stop?
    {
        Stop::Fault(fault) if fault.kind == FaultKind::OutOfBounds => {
            Some(fault.object.expect("it has no name"))
        }
        other => panic!("{other:?}"),
    }
}

fn object(kind: ObjectKind, bytes: u64, offset: i64) -> Object {
    Object {
        kind,
        bytes,
        offset,
    }
}

#[test]
fn a_variable_ends_where_it_ends() {
    for space in ["global", "const", "local"] {
        let all =
            format!(".{space} .b32 first[4]; .{space} .b32 second[4]; .{space} .b32 third[4];");
        let (outer, inner) = if space == "local" {
            ("", &*all)
        } else {
            (&*all, "")
        };
        for (offset, is_outside) in [
            (0, false),
            (12, false),
            (16, true),
            (-4, true),
            (4000, true),
        ] {
            let expected =
                is_outside.then(|| object(ObjectKind::Variable("second".into()), 16, offset));
            for read in [
                format!("ld.{space}.u32"),
                format!("cvta.{space}.u64 %d0, %d0; ld.u32"),
            ] {
                let body = format!(
                    "{inner} mov.u64 %d0, second; add.s64 %d0, %d0, {offset}; {read} %r0, [%d0];"
                );
                assert_eq!(overrun(outer, &body), expected, "{body}");
            }
        }
    }
}

#[test]
fn the_arrays_of_a_depot_are_told_apart_through_calls() {
    let reader = ".func read(.reg .b64 %at) { .reg .b32 %x; ld.u32 %x, [%at]; ret; }";
    for (offset, is_outside) in [(0, false), (28, false), (32, true), (-4, true)] {
        let body = format!(
            ".local .align 16 .b8 __local_depot0[64]; mov.u64 %d0, __local_depot0; cvta.local.u64 %d1, %d0;
            add.u64 %d2, %d1, 0; add.u64 %d3, %d1, 16; add.u64 %d4, %d0, 48; st.u32 [%d1+20], 1;
            add.s64 %d3, %d3, {offset}; call read, (%d3);"
        );
        let kind = ObjectKind::StackArray {
            function: "test".into(),
            start: 16,
        };
        assert_eq!(
            overrun(reader, &body),
            is_outside.then(|| object(kind, 32, offset))
        );
    }
}

#[test]
fn a_block_of_malloc_lasts_until_it_is_freed() {
    let heap = ".extern .func (.param .b64 at) malloc(.param .b64 bytes); .extern .func free(.param .b64 at);";
    let with = |rest: &str| {
        overrun(
            heap,
            &format!("call (%d0), malloc, (20); call (%d1), malloc, (20); {rest}"),
        )
    };
    assert_eq!(with("st.u32 [%d0+16], 1; st.u32 [%d1], 1;"), None);
    assert_eq!(
        with("st.u32 [%d0+20], 1;"),
        Some(object(ObjectKind::Block, 20, 20))
    );
    assert_eq!(
        with("st.u32 [%d0+32], 1;"),
        Some(object(ObjectKind::Block, 20, 32))
    );
    assert_eq!(
        with("st.u32 [%d1+-4], 1;"),
        Some(object(ObjectKind::Block, 20, -4))
    );
    let late = "call free, (%d0); call (%d2), malloc, (20); ld.u32 %r0, [%d0+4];";
    assert_eq!(with(late), Some(object(ObjectKind::FreedBlock, 20, 4)));
    // Many times the heap's size passes through it.
    let churn = "mov.u32 %r0, 0; again: call (%d2), malloc, (3000000); st.u32 [%d2+2999996], 1;
        call free, (%d2); add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 100; @%p0 bra again; st.u32 [%d1], 1;";
    assert_eq!(with(churn), None);
}

#[test]
fn a_recursive_function_may_use_its_callers_array_but_not_overrun_its_own() {
    for (offset, is_outside) in [(12, false), (16, true)] {
        let deep = format!(
            ".func deep(.reg .b64 %outer, .reg .b32 %n) {{
                .local .b32 first[4]; .local .b32 second[4]; .reg .b64 %own; .reg .pred %p;
                mov.u64 %own, first; setp.lt.u32 %p, %n, 3; @%p st.local.u32 [%outer+12], 1;
                setp.eq.u32 %p, %n, 0; @%p ret; sub.u32 %n, %n, 1; call deep, (%own, %n);
                st.local.u32 [%own+{offset}], 1; ret; }}"
        );
        let expected = is_outside.then(|| object(ObjectKind::Variable("first".into()), 16, offset));
        assert_eq!(overrun(&deep, "call deep, (%out, 3);"), expected);
    }
}
