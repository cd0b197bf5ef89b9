//! Loops whose end is known are leapt over, and yet a fault in any one turn is found.

use grace_launch::Launch;
use grace_ptx::Shape;

use super::{assert_traced, is_proved};

/// Warp 0 hands warp 1 a word through a ring of three, in each turn `%k` of each `%tile`. `%i` counts
/// all turns. The producer runs `fault`, and then does not wait for its slot if `%skip` holds.
fn tiles(tiles: u32, turns: u32, fault: &str) -> Launch {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 8 .b8 s[96];
        .visible .entry k() {{
            .reg .b32 %t, %s, %tile, %k, %i, %stage, %phase, %bar, %r; .reg .pred %p, %skip, %consumes;
            mov.u32 %t, %tid.x; mov.u32 %s, s; setp.eq.u32 %consumes, %t, 32; setp.ne.u32 %skip, 0, 0;
            setp.lt.u32 %p, %t, 6; mad.lo.u32 %bar, %t, 8, %s; @%p mbarrier.init.shared.b64 [%bar], 1;
            bar.sync 0;
            and.b32 %r, %t, 31; setp.ne.u32 %p, %r, 0; @%p ret;
            mov.u32 %tile, 0; mov.u32 %i, 0; mov.u32 %stage, 0; selp.u32 %phase, 0, 1, %consumes;
          tile:
            mov.u32 %k, 0;
          turn:
            mad.lo.u32 %bar, %stage, 8, %s;
            @%consumes bra full;
            {fault}
            @%skip bra fill;
          empty:
            mbarrier.try_wait.parity.shared.b64 %p, [%bar+24], %phase; @!%p bra empty;
          fill:
            st.shared.u32 [%bar+48], %i; mbarrier.arrive.shared.b64 _, [%bar];
            bra next;
          full:
            mbarrier.try_wait.parity.shared.b64 %p, [%bar], %phase; @!%p bra full;
            st.shared.u32 [%bar+48], 0; mbarrier.arrive.shared.b64 _, [%bar+24];
          next:
            add.u32 %stage, %stage, 1; setp.eq.u32 %p, %stage, 3;
            @%p mov.u32 %stage, 0; @%p xor.b32 %phase, %phase, 1;
            add.u32 %i, %i, 1; add.u32 %k, %k, 1; setp.lt.u32 %p, %k, {turns}; @%p bra turn;
            add.u32 %tile, %tile, 1; setp.lt.u32 %p, %tile, {tiles}; @%p bra tile;
        }}"
    );
    let shape = Shape {
        grid: [1; 3],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    Launch::new("k.ptx", &ptx, "k", shape, Vec::new()).unwrap()
}

#[test]
fn more_turns_are_proved_than_the_budget_could_run() {
    // This would take several times the budget. It decides nothing, but that only a run can tell.
    let ballast = "mad.lo.u32 %r, %r, 3, 1;".repeat(400);
    let fault = format!("mov.u32 %r, %stage; {ballast} setp.eq.u32 %skip, %r, 7;");
    for (count, turns) in [(1, 200_000), (400, 500), (40_000, 5)] {
        assert!(
            is_proved(&tiles(count, turns, &fault)),
            "{count} of {turns}"
        );
    }
}

#[test]
fn a_fault_in_the_last_turn_is_found_wherever_the_ring_ends() {
    for turns in 300..307 {
        let fault = format!("setp.eq.u32 %skip, %k, {turns};");
        assert!(is_proved(&tiles(1, turns, &fault)));
        assert_traced(&tiles(1, turns + 1, &fault), "a run may show", false);
    }
}

#[test]
fn a_fault_in_one_turn_of_one_tile_is_found() {
    let fault = "setp.eq.u32 %p, %tile, 50; setp.eq.and.u32 %skip, %k, 150, %p;";
    assert!(is_proved(&tiles(50, 200, fault)) && is_proved(&tiles(60, 150, fault)));
    for (count, turns) in [(51, 151), (80, 200)] {
        assert_traced(&tiles(count, turns, fault), "a run may show", false);
    }
}

#[test]
fn a_fault_that_no_step_leads_to_is_found() {
    // Each is first true in turn 1024.
    for fault in [
        "and.b32 %r, %i, 1024; setp.ne.u32 %skip, %r, 0;",
        "rem.u32 %r, %i, 1025; setp.eq.u32 %skip, %r, 1024;",
        "mul.lo.u32 %r, %i, %i; setp.eq.u32 %skip, %r, 0x100000;",
        "shl.b32 %r, %i, 21; setp.lt.s32 %skip, %r, 0;",
        "add.u32 %r, %i, 0xfffffc00; setp.lt.u32 %skip, %r, 1;",
        "sub.u32 %r, 1023, %i; setp.gt.u32 %skip, %r, 5000;",
        // The count is in shared memory.
        "setp.eq.u32 %p, %i, 0; @%p st.shared.u32 [%s+80], 0;
         ld.shared.u32 %r, [%s+80]; setp.eq.u32 %skip, %r, 1024; add.u32 %r, %r, 1; st.shared.u32 [%s+80], %r;",
        // The address creeps out of bounds.
        "shr.u32 %r, %i, 6; add.u32 %r, %r, %s; st.shared.u8 [%r+80], 0;",
        // Only whether an access is made depends on the turn.
        "setp.eq.u32 %p, %i, 1024; @%p red.shared.add.u32 [%bar+48], 1;",
    ] {
        assert!(is_proved(&tiles(1, 1024, fault)), "{fault}");
        for (count, turns) in [(1, 1025), (1, 1500), (300, 5)] {
            assert_traced(&tiles(count, turns, fault), "a run may show", false);
        }
    }
}
