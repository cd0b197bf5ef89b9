//! Each rule of tensor memory, broken and kept.

use grace_launch::Launch;
use grace_report::Kind::{
    Hang, InFlightAtExit, OutOfBounds, ReadWrite, TensorMemory, UndefinedValue, WriteWrite,
};
use grace_report::Severity::{Error, Note};
use grace_report::Space;

use super::{Kernel, assert_finds, on_both_backends};

/// Warps 0 and 4 of five have the same lanes, and `%q` holds in the latter. Words in capitals stand
/// for instructions. The mbarrier is at 16, and a product takes ones that lie from 1024 on.
fn kernel(body: &str) -> Launch {
    let text = format!(
        "#9 @%first ALLOC [%s], 64; @%leader mbarrier.init.shared.b64 [%s+16], 1;
        mad.lo.u32 %i, %t, 4, %s; st.shared.u32 [%i+1024], 0x3c003c00; fence.proxy.async; MEET
        ld.shared.u32 %base, [%s]; and.b32 %own, %t, 96; mad.lo.u32 %own, %own, 65536, %base;
        add.u32 %i, %s, 1024; shr.u32 %i, %i, 4; mov.b64 %d0, {{%i, 0x4000}}; setp.eq.u32 %q, %w, 4;
        mad.wide.u32 %io, %t, 4, %io; {body}"
    );
    let expanded = [
        ("FINISH", "#9 MEET FREE"),
        ("MEET", "BEFORE bar.sync 0; AFTER"),
        ("BEFORE", "tcgen05.fence::before_thread_sync;"),
        ("AFTER", "tcgen05.fence::after_thread_sync;"),
        (
            "ALLOC",
            "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32",
        ),
        (
            "FREE",
            "@%first tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, 64;",
        ),
        ("STORE", "tcgen05.st.sync.aligned.32x32b.x1.b32"),
        ("LOAD", "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0},"),
        ("WAIT_ST", "tcgen05.wait::st.sync.aligned;"),
        ("WAIT_LD", "tcgen05.wait::ld.sync.aligned;"),
        ("MMA", "@%leader tcgen05.mma.cta_group::1.kind::f16"),
        ("FACTORS", "%d0, %d0, 0x08020010"),
        (
            "COMMIT",
            "@%leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+16];",
        ),
        (
            "AWAIT",
            "{ again: mbarrier.try_wait.parity.shared.b64 %p, [%s+16], 0; @!%p bra again; }",
        ),
    ];
    let text = expanded
        .iter()
        .fold(text, |text, (word, code)| text.replace(word, code));
    Kernel::new(160, &text).launch(&[0; 160])
}

#[test]
fn a_store_is_handed_on_by_a_wait_a_barrier_and_fences() {
    let hand_on = |between| {
        kernel(&format!(
            "#1 @%first STORE [%own], {{%t}}; {between} #2 @%q LOAD [%own]; WAIT_LD WAIT_ST FINISH"
        ))
    };
    assert_finds(&hand_on("WAIT_ST MEET"), &[]);
    for unfenced in [
        "WAIT_ST bar.sync 0; AFTER",
        "WAIT_ST BEFORE bar.sync 0;",
        "WAIT_ST BEFORE AFTER bar.sync 0;",
    ] {
        assert_finds(&hand_on(unfenced), &[(ReadWrite, Note, &[1, 2])]);
    }
    for unordered in ["MEET", "WAIT_ST BEFORE AFTER"] {
        assert_finds(&hand_on(unordered), &[(ReadWrite, Error, &[1, 2])]);
    }
    let report = &on_both_backends(&hand_on("MEET"))[0].report;
    assert!(
        report.findings[0]
            .accesses
            .iter()
            .all(|access| access.space == Some(Space::Tensor))
    );
}

#[test]
fn a_relaxed_flag_between_the_fences_gives_order() {
    let body = "@%leader st.shared.u32 [%s+32], 0; bar.sync 0;
        #1 @%first STORE [%own], {%t}; WAIT_ST BEFORE @%leader st.relaxed.cta.shared.u32 [%s+32], 1;
        again: ld.relaxed.cta.shared.u32 %r1, [%s+32]; setp.eq.u32 %p, %r1, 0; @%p bra again; AFTER
        #2 @%q LOAD [%own]; WAIT_LD FINISH";
    assert_finds(&kernel(body), &[]);
}

#[test]
fn a_load_whose_value_is_stored_has_finished() {
    let reuse = |between| {
        kernel(&format!(
            "@%first STORE [%own], {{%t}}; WAIT_ST #1 @%first LOAD [%own]; {between} MEET #2 @%q STORE [%own], {{%t}}; WAIT_ST FINISH"
        ))
    };
    assert_finds(
        &reuse("#3 @%first st.global.u32 [%io], %r0;"),
        &[(TensorMemory, Note, &[1])],
    );
    assert_finds(&reuse("WAIT_LD @%first st.global.u32 [%io], %r0;"), &[]);
}

#[test]
fn other_columns_and_other_lanes_do_not_conflict() {
    let body = "@!%q STORE [%own], {%t}; @%q STORE [%own+1], {%t}; WAIT_ST FINISH";
    assert_finds(&kernel(body), &[]);
    assert_finds(
        &kernel("#1 STORE [%own], {%t}; WAIT_ST FINISH"),
        &[(WriteWrite, Error, &[1, 1])],
    );
}

#[test]
fn columns_must_be_allocated_when_they_are_used() {
    assert_finds(
        &kernel("#1 LOAD [%own+64]; WAIT_LD FINISH"),
        &[(OutOfBounds, Error, &[1])],
    );
    let late = "MEET #1 FREE MEET #2 LOAD [%own]; WAIT_LD";
    assert_finds(&kernel(late), &[(OutOfBounds, Error, &[1, 2])]);
    assert_finds(
        &kernel("MEET #1 FREE #2 FREE"),
        &[(OutOfBounds, Error, &[1, 2])],
    );
    for early in [
        "#1 FREE #2 @%q LOAD [%own]; WAIT_LD",
        "#2 @%q LOAD [%own]; WAIT_LD #1 FREE",
    ] {
        assert_finds(&kernel(early), &[(ReadWrite, Error, &[1, 2])]);
    }
}

#[test]
fn columns_must_be_freed() {
    assert_finds(
        &kernel("#1 @%first ALLOC [%s+4], 32; FINISH"),
        &[(TensorMemory, Error, &[1])],
    );
}

#[test]
fn nothing_is_allocated_once_the_right_is_given_up() {
    let body = "#1 @%first tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; MEET FREE #2 @%first ALLOC [%s+4], 64; FINISH";
    assert_finds(&kernel(body), &[(TensorMemory, Error, &[1, 2])]);
}

#[test]
fn a_warp_names_its_own_lanes() {
    let load = |at| kernel(&format!("#1 LOAD [{at}]; WAIT_LD FINISH"));
    assert_finds(&load("%own+0x200000"), &[(OutOfBounds, Error, &[1])]);
    assert_finds(&load("%base"), &[(TensorMemory, Note, &[1])]);
}

#[test]
fn a_sum_needs_columns_that_were_written() {
    let product = |before, adds| {
        kernel(&format!(
            "{before} setp.ne.u32 %p, {adds}, 0; #1 MMA [%base], FACTORS, %p; COMMIT AWAIT FINISH"
        ))
    };
    assert_finds(&product("", 0), &[]);
    assert_finds(&product("", 1), &[(UndefinedValue, Error, &[1])]);
    let clear = |guard| {
        format!(
            "{guard} tcgen05.st.sync.aligned.32x32b.x8.b32 [%own], {{%t, %t, %t, %t, %t, %t, %t, %t}}; WAIT_ST MEET"
        )
    };
    let (all, some) = (clear("@!%q"), clear("@%first"));
    assert_finds(&product(&all, 1), &[]);
    assert_finds(&product(&some, 1), &[(UndefinedValue, Error, &[1])]);
}

#[test]
fn a_product_lasts_until_its_commit_is_waited_for() {
    let product = "setp.ne.u32 %p, 0, 0; #1 MMA [%base], FACTORS, %p;";
    let unwaited = [(WriteWrite, Error, &[1, 2][..])];
    let freed = kernel(&format!("{product} COMMIT MEET #2 FREE AWAIT"));
    assert_finds(&freed, &unwaited);
    let exited = kernel(&format!("{product} MEET #2 FREE"));
    assert_finds(&exited, &[(InFlightAtExit, Error, &[1]), unwaited[0]]);
    let overlapped = kernel(&format!(
        "{product} #2 MMA [%base+4], FACTORS, %p; COMMIT AWAIT FINISH"
    ));
    assert_finds(&overlapped, &[(WriteWrite, Note, &[1, 2])]);
}

#[test]
fn a_result_is_waited_for_before_it_is_a_factor() {
    let chain = |between: &str, after: &str| {
        kernel(&format!(
            "setp.ne.u32 %p, 0, 0; #1 MMA [%base], FACTORS, %p; {between} setp.ne.u32 %p, 0, 0;
            #2 MMA [%base+32], [%base], %d0, 0x08020010, %p; {after} FINISH"
        ))
    };
    assert_finds(&chain("", "COMMIT AWAIT"), &[(ReadWrite, Error, &[1, 2])]);
    let second_phase =
        "COMMIT { again: mbarrier.try_wait.parity.shared.b64 %p, [%s+16], 1; @!%p bra again; }";
    assert_finds(&chain("COMMIT AWAIT MEET", second_phase), &[]);
}

#[test]
fn an_invalidation_may_overtake_a_commit_and_a_store_may_not() {
    let after_commit = |code: &str| {
        kernel(&format!(
            "setp.eq.u32 %p, %t, 128; #1 COMMIT MEET #2 @%p {code} FINISH"
        ))
    };
    let severities = |code| {
        on_both_backends(&after_commit(code)).map(|checked| {
            let findings = checked.report.findings;
            let race = findings.iter().find(|finding| finding.kind == WriteWrite);
            race.map(|race| race.severity)
        })
    };
    assert_eq!(
        severities("mbarrier.inval.shared.b64 [%s+16];"),
        [Some(Note); 2]
    );
    assert_eq!(severities("st.shared.u32 [%s+20], 0;"), [Some(Error); 2]);
}

#[test]
fn an_mbarrier_that_is_set_up_again_after_a_commit_must_have_been_invalidated() {
    let reuse = |code: &str| {
        let code = code
            .replace("INVAL", "#2 @%p mbarrier.inval.shared.b64 [%s+16];")
            .replace("INIT", "#3 @%p mbarrier.init.shared.b64 [%s+16], 1;");
        kernel(&format!("setp.eq.u32 %p, %t, 128; {code} FINISH"))
    };
    let waited = "COMMIT AWAIT MEET setp.eq.u32 %p, %t, 128; INVAL INIT";
    assert_finds(&reuse(waited), &[]);
    let (invalidated, set_up) = ((WriteWrite, Note, &[1, 2][..]), &[1, 3][..]);
    let notes = [invalidated, (WriteWrite, Note, set_up)];
    assert_finds(&reuse("#1 COMMIT MEET INVAL INIT"), &notes);
    let error = (WriteWrite, Error, set_up);
    for code in ["#1 COMMIT MEET INIT", "INVAL INIT MEET #1 COMMIT MEET INIT"] {
        assert_finds(&reuse(code), &[error]);
    }
    let data = "#1 COMMIT MEET INVAL #3 @%p st.shared.u32 [%s+16], 0;";
    assert_finds(&reuse(data), &[error, invalidated]);
}

#[test]
fn a_warp_may_load_its_own_store_and_that_ends_it_in_those_cells() {
    let read_back = |rest: &str| {
        kernel(&format!(
            "#1 @%first tcgen05.st.sync.aligned.32x32b.x2.b32 [%own], {{%t, %t}}; #2 {rest} MEET #3 FREE"
        ))
    };
    let both = "@%first LOAD [%own]; @%first LOAD [%own+1];";
    assert_finds(&read_back(&format!("WAIT_ST {both} WAIT_LD")), &[]);
    let note = (ReadWrite, Note, &[1, 2][..]);
    assert_finds(&read_back(&format!("{both} WAIT_LD")), &[note]);
    let handed_on = format!("{both} WAIT_LD MEET #4 @%q STORE [%own], {{%t}}; WAIT_ST");
    assert_finds(&read_back(&handed_on), &[note]);

    let freed_early = (WriteWrite, Error, &[1, 3][..]);
    let half = "@%first LOAD [%own+1]; WAIT_LD";
    assert_finds(&read_back(half), &[freed_early, note]);
    let unfinished = [freed_early, (ReadWrite, Error, &[2, 3]), note];
    assert_finds(&read_back(both), &unfinished);
    let by_another = "MEET @%q LOAD [%own]; WAIT_LD WAIT_ST";
    assert_finds(&read_back(by_another), &[(ReadWrite, Error, &[1, 2])]);
    let stored_again = "@%first STORE [%own], {%t}; WAIT_ST";
    assert_finds(&read_back(stored_again), &[(WriteWrite, Error, &[1, 2])]);
}

#[test]
fn every_lane_comes_to_an_instruction_of_its_warp() {
    let free = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, 64;";
    // The lanes that stay away exit before the one that comes, or after it.
    for body in [
        format!("@!%leader exit; #1 {free}"),
        format!("#1 @%leader {free}"),
        "MEET FREE #1 @%leader tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;".into(),
        format!("@!%leader exit; #1 STORE [%own], {{%t}}; WAIT_ST {free}"),
    ] {
        assert_finds(&kernel(&body), &[(TensorMemory, Error, &[1])]);
    }
}

#[test]
fn the_lanes_of_a_warp_give_the_same_operands() {
    let odd = "and.b32 %i, %t, 1;";
    for body in [
        "add.u32 %i, %i, %own; #1 LOAD [%i]; WAIT_LD FINISH",
        "add.u32 %i, %i, %own; #1 @%first STORE [%i], {%t}; WAIT_ST FINISH",
        "shr.u32 %i, 64, %i; #1 @%first tcgen05.dealloc.cta_group::1.sync.aligned.b32 %base, %i;",
    ] {
        let launch = kernel(&format!("{odd} {body}"));
        assert_finds(&launch, &[(TensorMemory, Error, &[1, 1])]);
    }
}

#[test]
fn a_store_races_with_a_pair_that_frees_and_allocates_again() {
    let again = |after: &str| {
        let meet = "barrier.cluster.arrive; barrier.cluster.wait;";
        let alloc = "@%first tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32";
        let free = "@%first tcgen05.dealloc.cta_group::2.sync.aligned.b32 0, 32;";
        // A relaxed flag holds the store back until its block has allocated again, and orders nothing.
        let body = format!(
            "@%leader st.shared.u32 [%s+8], 0; {alloc} [%s], 32; {meet} {free}
            #1 {alloc} [%s+4], 32; @%leader st.relaxed.cta.shared.u32 [%s+8], 1;
            again: ld.relaxed.cta.shared.u32 %r1, [%s+8]; setp.eq.u32 %p, %r1, 0; @%p bra again; {after}
            mov.u32 %own, 0x200000; #2 @!%first tcgen05.st.sync.aligned.32x32b.x1.b32 [%own], {{%t}};
            tcgen05.wait::st.sync.aligned; {meet} #3 {free}"
        );
        Kernel::new(64, &body).in_clusters(2, 2).launch(&[0])
    };
    assert_finds(&again("bar.sync 0;"), &[]);
    assert_finds(&again(""), &[(WriteWrite, Error, &[1, 2])]);
}

#[test]
fn an_allocation_waits_for_columns_and_hangs_if_none_will_be_freed() {
    let take_all = "@%q ALLOC [%s+4], 512;";
    let body = format!(
        "MEET FREE #1 {take_all} @%q tcgen05.dealloc.cta_group::1.sync.aligned.b32 0, 512;"
    );
    // That it is wider than the first is against the manual's advice.
    assert_finds(&kernel(&body), &[(TensorMemory, Note, &[1, 9])]);
    let partial = "setp.ne.u32 %p, %t, 0; @%p exit; ALLOC [%s+4], 32;";
    for (body, cause) in [
        (format!("{take_all} FINISH"), "asks for 512 columns"),
        (partial.into(), "only part of a warp"),
    ] {
        for checked in on_both_backends(&kernel(&body)) {
            let finding = &checked.report.findings[0];
            assert!(
                finding.kind == Hang && finding.detail.as_ref().unwrap().contains(cause),
                "{finding:#?}"
            );
        }
    }
}

#[test]
fn both_blocks_of_a_pair_must_allocate() {
    let body = "setp.eq.u32 %p, %b, 0; @%p tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%s], 32;";
    for checked in on_both_backends(&Kernel::new(32, body).in_clusters(2, 2).launch(&[0])) {
        let detail = checked.report.findings[0].detail.as_ref().unwrap();
        assert!(detail.contains("only one block of a pair"), "{detail}");
    }
}
