//! A trace that is kept as histories finds what one that is sent as it goes does, and sends little.
//!
//! [`assert_finds`] runs both kinds, and the `cpu` backend.

use grace_engine::{Backend, CopyBack, Options};
use grace_launch::Launch;
use grace_report::Kind::{ReadWrite, WriteWrite};
use grace_report::Scope::{InterBlock, InterWarp, IntraWarp};
use grace_report::Severity::{Error, Note};

use crate::kernels::{assert_finds, bytes_sent, finding, kernel};
use crate::model::{assert_gives, hopper, set_up};
use crate::{check, summary};

/// A [`hopper`] kernel whose grid has several clusters.
fn grid(blocks: u32, cluster: u32, threads: u32, body: &str) -> Launch {
    let (one, all) = (
        hopper(cluster, threads, "", body),
        kernel(blocks, threads, "", ""),
    );
    Launch::new("k.ptx", &one.ptx, "k", all.shape, all.arguments).unwrap()
}

/// Waits for the phase of parity `%r4` of the mbarrier at `[%r3+at]`.
fn wait(at: u32) -> String {
    format!("{{ again: mbarrier.try_wait.parity.shared.b64 %q, [%r3+{at}], %r4; @!%q bra again; }}")
}

/// Warp 0 hands a word for each lane to warp 1, through a ring of two slots.
#[derive(Clone, Copy)]
struct Ring {
    blocks: u32,
    turns: u32,
    /// What warp 0 does before it hands a slot over. `%r1` is the turn, and `%r5` the lane's word.
    giving: &'static str,
    /// What warp 1 does after it has handed it back.
    taken: &'static str,
}

impl Ring {
    const CLEAN: Self = Self {
        blocks: 9,
        turns: 24,
        giving: "",
        taken: "",
    };

    /// `%p` holds only in the last block, in the last turn whose slot is used again.
    fn launch(self) -> Launch {
        let Self {
            blocks,
            turns,
            giving,
            taken,
        } = self;
        let set_up = |at| format!("@%p mbarrier.init.shared.b64 [%s+{at}], 32;");
        let body = format!(
            "#9 setp.eq.u32 %p, %t, 0; {} bar.sync 0; mov.u32 %r1, 0; mov.u32 %r8, 0; and.b32 %r7, %t, 31;
             turn: and.b32 %r2, %r1, 1; mad.lo.u32 %r3, %r2, 8, %s; bfe.u32 %r4, %r1, 1, 1;
             mad.lo.u32 %r5, %r2, 128, %s; mad.lo.u32 %r5, %r7, 4, %r5;
             setp.eq.u32 %p, %b, {}; setp.eq.and.u32 %p, %r1, {}, %p; setp.ge.u32 %q, %t, 32; @%q bra take;
             xor.b32 %r4, %r4, 1; {} #1 st.shared.u32 [%r5], %r1; {giving}
             #9 mbarrier.arrive.shared.b64 _, [%r3+4000]; bra next;
             take: {} #2 ld.shared.u32 %r6, [%r5]; #9 add.u32 %r8, %r8, %r6;
             mbarrier.arrive.shared.b64 _, [%r3+4016]; {taken}
             next: #9 add.u32 %r1, %r1, 1; setp.lt.u32 %q, %r1, {turns}; @%q bra turn; st.global.u32 [%out], %r8;",
            [4000, 4008, 4016, 4024].map(set_up).concat(),
            blocks - 1,
            turns - 3,
            wait(4016),
            wait(4000),
        );
        grid(blocks, 1, 64, &body)
    }
}

const LATE_READ: Ring = Ring {
    taken: "#3 @%p ld.shared.u32 %r6, [%r5]; #9 add.u32 %r8, %r8, %r6;",
    ..Ring::CLEAN
};

#[test]
fn the_bytes_sent_grow_with_neither_the_grid_nor_the_turns() {
    assert_finds(&Ring::CLEAN.launch(), &Vec::new());
    for ring in [Ring::CLEAN, LATE_READ] {
        let sent = |blocks, turns, way| {
            bytes_sent(
                &Ring {
                    blocks,
                    turns,
                    ..ring
                }
                .launch(),
                way,
            )
        };
        assert!(sent(9, 24, CopyBack::Suspect) * 20 < sent(9, 24, CopyBack::EveryEpoch));
        // How many messages the same items take depends on how the warps are split.
        for (blocks, turns) in [(2, 24), (60, 24), (2, 600)] {
            let bytes = sent(blocks, turns, CopyBack::Suspect);
            assert!(
                bytes <= 12 << 10,
                "{blocks} blocks, {turns} turns: {bytes} bytes"
            );
        }
    }
}

#[test]
fn a_race_in_one_late_turn_of_the_last_block_is_found() {
    assert_finds(
        &LATE_READ.launch(),
        &finding(ReadWrite, Error, &[1, 3], &[InterWarp]),
    );
    // The same instructions run in every turn, and only one address differs.
    let strays = Ring {
        giving: "xor.b32 %r6, %r5, 4; selp.u32 %r6, %r6, %r5, %p; #3 ld.shared.u32 %r8, [%r6];",
        ..Ring::CLEAN
    };
    assert_finds(
        &strays.launch(),
        &finding(ReadWrite, Error, &[1, 3], &[IntraWarp]),
    );
}

#[test]
fn one_late_value_decides_whether_stores_agree() {
    for (giving, severity) in [
        ("#3 st.shared.u32 [%r3+512], %r1;", Note),
        (
            "selp.u32 %r6, %t, %r1, %p; #3 st.shared.u32 [%r3+512], %r6;",
            Error,
        ),
    ] {
        let launch = Ring {
            giving,
            ..Ring::CLEAN
        }
        .launch();
        assert_finds(
            &launch,
            &finding(WriteWrite, severity, &[3, 3], &[IntraWarp]),
        );
    }
}

/// Such a record is all zeros: it is of instruction 0, and at the thread's base.
#[test]
fn a_block_that_differs_only_by_its_first_access_is_not_taken_for_the_others() {
    let body = "setp.eq.u32 %p, %b, 11; #1 @%p st.shared.u32 [%m], %t; #2 ld.shared.u32 %r1, [%m];
        #3 ld.shared.u32 %r2, [%m+4]; #9 barrier.cluster.arrive; barrier.cluster.wait;";
    assert_finds(
        &grid(12, 1, 32, body),
        &finding(ReadWrite, Error, &[1, 3], &[IntraWarp]),
    );
}

#[test]
fn blocks_that_differ_only_by_a_threads_base_are_told_apart() {
    let body = "setp.eq.u32 %p, %b, 11; setp.eq.and.u32 %p, %t, 40, %p; selp.u32 %r1, %s, %m, %p;
        #1 st.shared.u32 [%r1], %t; #9 barrier.cluster.arrive; barrier.cluster.wait;";
    assert_finds(
        &grid(12, 1, 64, body),
        &finding(WriteWrite, Error, &[1, 1], &[InterWarp]),
    );
}

/// Each block reads its neighbour's memory. In cluster `odd`, it does so too early.
fn neighbours(odd: u32) -> Launch {
    let meet = "#9 barrier.cluster.arrive; barrier.cluster.wait;";
    let body = format!(
        "mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, %m, %r1;
         shr.u32 %r1, %b, 2; setp.eq.u32 %p, %r1, {odd}; {meet} #1 st.shared.u32 [%m], %b;
         #2 @%p ld.shared::cluster.u32 %r3, [%r2]; {meet}
         #3 ld.shared::cluster.u32 %r3, [%r2]; st.global.u32 [%out], %r3; {meet}"
    );
    grid(40, 4, 32, &body)
}

#[test]
fn a_race_in_the_last_cluster_is_found() {
    assert_finds(&neighbours(99), &Vec::new());
    assert_finds(
        &neighbours(9),
        &finding(ReadWrite, Error, &[1, 2], &[InterBlock]),
    );
}

/// No two threads have a segment in common, so the set of names fills long before the last block.
#[test]
fn histories_that_never_repeat_lose_nothing() {
    let body = "mov.u32 %r1, 0; mov.u32 %r2, %r0; mov.u32 %r8, 0;
        turn: mad.lo.u32 %r2, %r2, 1664525, 1013904223; bfe.u32 %r3, %r2, 23, 9; bfe.u32 %r4, %r2, 14, 9;
        mad.lo.u32 %r3, %r3, 4, %s; mad.lo.u32 %r4, %r4, 4, %s;
        #1 ld.shared.u32 %r5, [%r3]; #2 ld.shared.u32 %r6, [%r4]; #9 setp.eq.u32 %p, %r0, 255; setp.eq.and.u32 %p, %r1, 99, %p;
        #3 @%p st.shared.u32 [%s+4000], 1; #9 setp.eq.u32 %p, %r1, 99; #4 @%p ld.shared.u32 %r7, [%s+4000];
        #9 barrier.cluster.arrive; barrier.cluster.wait; add.u32 %r1, %r1, 1; setp.lt.u32 %q, %r1, 100; @%q bra turn;";
    assert_gives(&grid(8, 1, 32, body), &[(ReadWrite, Error, &[3, 4])]);
}

/// Thread 0 tests some mbarriers in vain at one instruction, while thread 32 sets the third up again.
#[test]
fn a_failed_test_of_another_mbarrier_is_not_a_repeat() {
    let race = finding(ReadWrite, Error, &[1, 2], &[InterWarp]);
    for (tests, expected) in [(2, Vec::new()), (3, race)] {
        let body = format!(
            "{} setp.eq.u32 %q, %t, 32; #1 @%q mbarrier.init.shared.b64 [%s+4016], 1;
             #9 @!%p ret; mov.u32 %r1, 0;
             next: mad.lo.u32 %r3, %r1, 8, %s; #2 mbarrier.test_wait.parity.shared.b64 %q, [%r3+4000], 0;
             #9 add.u32 %r1, %r1, 1; setp.lt.u32 %q, %r1, {tests}; @%q bra next;",
            set_up(&[1; 3])
        );
        for copy_back in [CopyBack::Suspect, CopyBack::EveryEpoch] {
            // A trial of another schedule would find the race without the instrumented kernel.
            let options = Options {
                copy_back,
                prune: false,
                schedule: Some(0),
                ..Options::default()
            };
            let checked = check(Backend::GpuSim, &grid(2, 1, 64, &body), &options);
            assert_eq!(summary(&checked.report), expected, "{copy_back:?}");
        }
    }
}

/// Kernels whose instrumented form has code that the corpus's lacks.
pub fn unusual() -> Vec<(String, Launch)> {
    vec![
        ("ring".into(), LATE_READ.launch()),
        ("neighbours".into(), neighbours(9)),
    ]
}
