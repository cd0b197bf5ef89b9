//! Instructions give the values of `arithmetic.txt`, and malformed ones are refused.

use grace_emulate::Stop;

use crate::support::{Kernel, fair};

/// Runs statements that leave a result in register 0 of some size, in the odd lanes only.
fn evaluate(statements: &str) -> u64 {
    let last = statements.rsplit(';').next().unwrap();
    let (before, store) = match () {
        () if last.contains("%p0") => ("mov.pred %p0, 0", "selp.u64 %d0, 1, 0, %p0"),
        () if last.contains("%h0") => ("mov.b16 %h0, 0", "cvt.u64.u16 %d0, %h0"),
        () if last.contains("%r0") => ("mov.b32 %r0, 0", "cvt.u64.u32 %d0, %r0"),
        () => ("mov.b64 %d0, 0", "mov.b64 %d0, %d0"),
    };
    let body = format!(
        "{before}; and.b32 %r7, %t, 1; setp.eq.u32 %p7, %r7, 0; @%p7 bra done;
        {statements};
        done: {store}; mad.wide.u32 %d7, %t, 8, %out; st.global.b64 [%d7], %d0;"
    );
    let words = Kernel::new(1, 32, &body).output(&fair());
    assert_eq!(words[..2], [0, 0], "{statements} wrote an inactive lane");
    assert_eq!(words[2..4], words[62..64], "{statements}");
    u64::from(words[3]) << 32 | u64::from(words[2])
}

#[test]
fn instructions_give_known_values() {
    let rows = include_str!("arithmetic.txt").lines();
    let wrong: Vec<_> = (rows.filter(|row| !row.is_empty() && !row.starts_with('#')))
        .filter_map(|row| {
            let (statements, expected) = row.split_once(" => ").unwrap();
            let found = evaluate(statements);
            (u64::from_str_radix(expected, 16) != Ok(found))
                .then(|| format!("{row}, not {found:x}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn malformed_instructions_are_refused_with_their_line() {
    for (instruction, cause) in [
        ("add.u32 %r0, %r1", "too few operands"),
        ("add.u32 %r0, %r1, %r2, %r3", "too many operands"),
        ("add %r0, %r1, %r2", "lacks a type"),
        ("add.pred %p0, %p1, %p2", "cannot have the type .pred"),
        ("add.u64 %d0, %r1, %d2", "a .b32 register where a .u64"),
        ("add.u32 1, %r1, %r2", "needs a register for its result"),
        ("add.u32 %r0, [%d0], %r2", "needs a register or a number"),
        ("mul.u32 %r0, %r1, %r2", "needs one of .lo, .hi, .wide"),
        ("mul.wide.u64 %d0, %d1, %d2", "no wider type"),
        ("setp.ltu.s32 %p0, %r1, %r2", "never NaN"),
        ("selp.b32 %r0, %r1, %r2, %r3", "where a predicate belongs"),
        ("ld.global.v4.u32 {%r0, %r1}, [%d0]", "2 values, not 4"),
        ("ld.global.u32 %r0, %d0", "address in brackets"),
        ("st.global.u64 [%d0], %r0", "a .b32 register where a .u64"),
        ("mov.b32 {%h0, %h1, %h2}, %r0", "3 parts"),
        (
            "atom.global.inc.f32 %r0, [%d0], %r1",
            "cannot have this type",
        ),
        ("call test", "not a device function"),
        ("bar.sync", "too few operands"),
    ] {
        let kernel = Kernel::new(1, 1, &format!("\n\n{instruction};"));
        let error = kernel.decode().err().expect(instruction);
        assert!(error.cause.contains(cause), "{instruction}: {error}");
        assert_eq!(error.line, 13);
    }
}

#[test]
fn what_is_unsupported_stops_only_a_run_that_reaches_it() {
    for (instruction, name) in [
        ("frobnicate.b32 %r0, %r1", "frobnicate.b32"),
        ("add.newfangled.u32 %r0, %r1, %r2", "add.newfangled.u32"),
        ("cvt.rn.satfinite.s2f6x2.f32 %h0, %r1, %r2", "s2f6x2"),
        ("mov.u32 %r0, %envreg9", "%envreg9"),
        ("call elsewhere", "elsewhere"),
    ] {
        let body = format!("setp.eq.u32 %p0, %t, 1; @%p0 {instruction}; st.u32 [%mine], 7;");
        let kernel = |threads| Kernel::with(".extern .func elsewhere();", 1, threads, &body);
        kernel(1).assert_gives([7]);
        let stop = kernel(2).stop(&fair());
        assert!(
            matches!(&stop, Stop::Unsupported { what, .. } if what.contains(name)),
            "{stop}"
        );
    }
}
