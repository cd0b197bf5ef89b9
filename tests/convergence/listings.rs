//! The analysis on small listings, each with a twin that differs in what makes it safe.

use crate::flow::hazards;
use crate::sass::Listing;

const SPIN: &str = "BSSY B0, `(out); again:; YIELD; @P0 BRA `(again); BSYNC B0; out:";
const SHUFFLE: &str = "SHFL.BFLY PT, R0, R0, 0x1, 0x1f";

/// The hazards of a kernel that may call `$k$grace_f`. Semicolons end the lines.
fn hazards_of(kernel: &str, callee: &str) -> Vec<String> {
    let text = format!("{kernel}; EXIT; $k$grace_f:; {callee}; RET.REL.NODEC R20 `(k)");
    let lines = text.split(';').map(|line| match line.ends_with(':') {
        true => format!("{line}\n"),
        false => format!("/*here*/ {line} ;\n"),
    });
    let header = ".other k,@\"STO_CUDA_ENTRY STV_DEFAULT\"\nk:\n".to_owned();
    hazards(&Listing::parse(&(header + &lines.collect::<String>())))
}

fn reaches(opcode: &str) -> String {
    format!("a split warp can reach {opcode} at here")
}

#[test]
fn a_callee_must_gather_all_the_lanes_that_entered_it() {
    let kernel = "CALL.REL.NOINC `($k$grace_f); BAR.SYNC 0x0";
    let found = |callee: String| hazards_of(kernel, &callee);
    let both = [
        reaches("BAR.SYNC"),
        "lanes can return apart from grace_f".into(),
    ];
    let (mask, meet) = ("VOTE.ANY R2, PT, PT", "WARPSYNC R2");
    assert_eq!(found(SPIN.into()), both);
    assert_eq!(found(format!("{mask}; {SPIN}; {meet}")), [""; 0]);
    let spilled = format!("{mask}; STL [R1], R2; MOV R2, RZ; {SPIN}; LDL R2, [R1]; {meet}");
    assert_eq!(found(spilled), [""; 0]);

    // The mask is taken too late, is overwritten, or is not used on every path.
    assert_eq!(found(format!("{SPIN}; {mask}; {meet}")), both);
    assert_eq!(found(format!("{mask}; {SPIN}; MOV R2, R4; {meet}")), both);
    let skipped = format!("{mask}; {SPIN}; @P1 BRA `(end); {meet}; end:");
    assert_eq!(found(skipped), both);
}

#[test]
fn an_inlined_wait_needs_a_guard_after_it() {
    let found = |after: &str| hazards_of(&format!("{SPIN}; {after}"), "NOP");
    assert_eq!(found(SHUFFLE), [reaches("SHFL.BFLY")]);
    assert_eq!(found("VOTE.ALL P0, P1"), [reaches("VOTE.ALL")]);
    assert_eq!(found(&format!("WARPSYNC.ALL; {SHUFFLE}")), [""; 0]);
    let guarded = format!("BRA.DIV ~URZ, `(slow); {SHUFFLE}; EXIT; slow:");
    assert_eq!(found(&guarded), [""; 0]);
    assert_eq!(
        found(&format!("{guarded}; {SHUFFLE}")),
        [reaches("SHFL.BFLY")]
    );

    // Part of a warp can shuffle, but cannot load a matrix.
    let part = format!("MOV R2, 0xffff; WARPSYNC R2; {SHUFFLE}; LDSM.16.M88 R0, [R0]");
    assert_eq!(found(&part), [reaches("LDSM.16.M88")]);
}

#[test]
fn lanes_that_skip_a_call_do_not_wait_for_those_that_yield_in_it() {
    let kernel = format!(
        "BSSY B6, `(on); @P0 BRA `(skip); CALL.REL.NOINC `($k$grace_f); skip:; BSYNC B6; on:; {SHUFFLE}"
    );
    let waits = format!("VOTE.ANY R2, PT, PT; {SPIN}; WARPSYNC R2");
    assert_eq!(hazards_of(&kernel, &waits), [reaches("SHFL.BFLY")]);
    assert_eq!(hazards_of(&kernel, "NOP"), [""; 0]);
}

#[test]
fn a_test_that_all_lanes_are_active_is_a_guard() {
    let found = |compared_with: &str| {
        let test = format!("VOTE.ANY R0, PT, PT; ISETP.EQ.U32.AND P0, PT, R0, {compared_with}, PT");
        let kernel = format!("{SPIN}; {test}; @!P0 BRA `(alone); {SHUFFLE}; alone:");
        hazards_of(&kernel, "NOP")
    };
    assert_eq!(found("-0x1"), [""; 0]);
    assert_eq!(found("0x1"), [reaches("SHFL.BFLY")]);
}

#[test]
fn a_guard_holds_for_what_runs_under_the_same_predicate() {
    let found = |after: &str| hazards_of(&format!("{SPIN}; @P1 WARPSYNC.ALL; {after}"), "NOP");
    assert_eq!(found("@P1 BAR.SYNC 0x0"), [""; 0]);
    assert_eq!(found("@!P1 EXIT; BAR.SYNC 0x0"), [""; 0]);
    for after in [
        "BAR.SYNC 0x0",
        "@!P1 BAR.SYNC 0x0",
        "@P1 EXIT; BAR.SYNC 0x0",
        "@!P2 EXIT; BAR.SYNC 0x0",
        "ISETP.EQ.AND P1, PT, R0, RZ, PT; @P1 BAR.SYNC 0x0",
    ] {
        assert_eq!(found(after), [reaches("BAR.SYNC")], "{after}");
    }
}
