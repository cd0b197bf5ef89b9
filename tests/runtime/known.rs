//! A race that the host has is not sent again, and hides no other.
//!
//! In these kernels every block has addresses of its own, so no two epochs share a signature.

use grace_engine::{Backend, Options};
use grace_launch::Launch;
use grace_report::Kind::{ReadWrite, WriteWrite};
use grace_report::Scope::{InterWarp, IntraWarp};
use grace_report::Severity::{Error, Note};

use crate::kernels::{assert_finds, finding, kernel};
use crate::{check, modes};

/// 64 threads. `%r8` is the address of the block's first word, `%r7` that of the thread's own, and
/// `%r6` that of the same lane's in the other warp. `%q` holds in block 90 alone.
fn shifted(blocks: u32, body: &str) -> Launch {
    let body = format!(
        "mad.lo.u32 %r8, %b, 4, %s; mad.lo.u32 %r7, %t, 4, %r8; xor.b32 %r6, %t, 32; mad.lo.u32 %r6, %r6, 4, %r8;
         setp.eq.u32 %q, %b, 90; {body} bar.sync 0;"
    );
    kernel(blocks, 64, "", &body)
}

const STORE: &str = ".loc 1 1 0\n st.shared.u32 [%r7], %t;\n";

#[test]
fn traffic_does_not_grow_with_the_grid() {
    let bodies = [
        format!("{STORE} ld.shared.u32 %r1, [%r6];"),
        format!("{STORE} ld.shared.u32 %r1, [%r7+4]; ld.shared.u32 %r2, [%r7+8];"),
        format!("{STORE} st.shared.u32 [%r6], %t;"),
        "st.shared.u32 [%r8], %b;".into(),
        "red.shared.add.u32 [%r8], 1; ld.shared.u8 %h, [%r8+1];".into(),
    ];
    let is_screened = |options: &Options| options.copy_back == Options::default().copy_back;
    for body in bodies {
        for (index, options) in modes(3).iter().enumerate().filter(|(_, o)| is_screened(o)) {
            let [few, many] = [4, 100].map(|blocks| {
                let report = check(Backend::GpuSim, &shifted(blocks, &body), options).report;
                report.stats.bytes_copied_back
            });
            assert!(
                few > 0 && many < 3 * few,
                "mode {index}: {few}, {many}: {body}"
            );
        }
    }
}

#[test]
fn a_known_pair_is_sent_again_for_a_new_scope() {
    for (usual, odd) in [("%r6", "%r5"), ("%r5", "%r6")] {
        let body = format!(
            "{STORE} xor.b32 %r5, %t, 1; mad.lo.u32 %r5, %r5, 4, %r8; selp.u32 %r1, {odd}, {usual}, %q;
             .loc 1 2 0\n ld.shared.u32 %r1, [%r1];"
        );
        let race = finding(ReadWrite, Error, &[1, 2], &[IntraWarp, InterWarp]);
        assert_finds(&shifted(100, &body), &race);
    }
}

#[test]
fn a_known_read_is_sent_again_for_a_new_writer() {
    let read = ".loc 1 2 0\n ld.shared.u32 %r1, [%r7+4];";
    // The second store is to the first one's word, or to one that nothing else writes.
    for (second, scopes) in [
        ("@%q st.shared.u32 [%r7], %t;", &[IntraWarp, InterWarp][..]),
        (
            "setp.eq.and.u32 %q, %t, 0, %q; @%q st.shared.u32 [%r8+256], 1;",
            &[InterWarp],
        ),
    ] {
        let body = format!(".loc 1 3 0\n {second}\n {STORE} {read}");
        let races = [
            finding(ReadWrite, Error, &[1, 2], &[IntraWarp, InterWarp]),
            finding(ReadWrite, Error, &[2, 3], scopes),
        ];
        assert_finds(&shifted(100, &body), &races.concat());
    }
}

#[test]
fn each_read_of_a_run_is_known_on_its_own() {
    // The second read meets the store in all blocks but the odd one, where the first does.
    let body = format!(
        "selp.u32 %r1, 0, 2048, %q; add.u32 %r7, %r7, %r1; {STORE} selp.u32 %r1, 0, 1024, %q; add.u32 %r1, %r1, %r6;
         .loc 1 2 0\n ld.shared.u32 %r3, [%r1];\n .loc 1 3 0\n ld.shared.u32 %r4, [%r1+1024];"
    );
    let races = [2, 3].map(|line| finding(ReadWrite, Error, &[1, line], &[InterWarp]));
    assert_finds(&shifted(100, &body), &races.concat());
}

#[test]
fn a_known_note_is_sent_again_when_its_stores_disagree() {
    let stores = |odd: &str| {
        let body = format!(
            "setp.eq.and.u32 %q, %t, 40, %q; selp.u32 %r1, {odd}, %b, %q;
             .loc 1 1 0\n st.shared.u32 [%r7], %b;\n .loc 1 2 0\n st.shared.u32 [%r6], %r1;"
        );
        shifted(100, &body)
    };
    assert_finds(
        &stores("%b"),
        &finding(WriteWrite, Note, &[1, 2], &[InterWarp]),
    );
    assert_finds(
        &stores("0"),
        &finding(WriteWrite, Error, &[1, 2], &[InterWarp]),
    );
}

#[test]
fn a_third_warp_does_not_hide_a_race_within_it() {
    // One lane of each of four warps stores to a word. In the odd block one more lane does.
    for thread in [1, 33, 65, 97] {
        let body = format!(
            "mad.lo.u32 %r8, %b, 4, %s; and.b32 %r1, %t, 31; setp.eq.u32 %q, %b, 90; setp.eq.and.u32 %q, %t, {thread}, %q;
             setp.eq.or.u32 %p, %r1, 0, %q;\n .loc 1 1 0\n @%p st.shared.u32 [%r8], %t; bar.sync 0;"
        );
        let race = finding(WriteWrite, Error, &[1, 1], &[IntraWarp, InterWarp]);
        assert_finds(&kernel(92, 128, "", &body), &race);
    }
}
