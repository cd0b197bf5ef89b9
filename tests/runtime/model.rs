//! The rules for which the PTX manual and practice differ, each with its faulty and its correct form.

use grace_engine::{Backend, Options};
use grace_launch::Launch;
use grace_report::Kind::{self, Hang, InFlightAtExit, ReadWrite, WriteWrite};
use grace_report::Severity::{self, Error, Note};
use grace_report::{Check, Verdict};

use crate::kernels::kernel;
use crate::{CRAMPED, check, summary};

/// A finding's kind and severity, and its lines.
pub type Expected<'a> = (Kind, Severity, &'a [u32]);

/// A [`kernel`] for sm_90a, as one cluster of `blocks`. `#N` in `body` starts source line N.
pub fn hopper(blocks: u32, threads: u32, declarations: &str, body: &str) -> Launch {
    let mut parts = body.split('#');
    let first = parts.next().unwrap().to_owned();
    let body = parts.fold(first, |body, part| {
        format!("{body}\n.loc 1 {} 0\n{}", &part[..1], &part[1..])
    });
    let plain = kernel(blocks, threads, declarations, &body);
    let cluster = format!("out) .reqnctapercluster {blocks} {{");
    let ptx = plain
        .ptx
        .replace("sm_80", "sm_90a")
        .replace("out) {", &cluster);
    Launch::new("k.ptx", &ptx, "k", plain.shape, plain.arguments).unwrap()
}

/// Both backends, each with and without the static analyser. Only shared memory is checked, since the
/// kernels load what nothing has stored, and keep it wherever they can in global memory.
pub fn reports(launch: &Launch) -> impl Iterator<Item = grace_report::Report> {
    let pruned = Options {
        checks: vec![Check::Shared],
        ..Options::default()
    };
    let unpruned = Options {
        prune: false,
        seed: 5,
        limits: CRAMPED,
        ..pruned.clone()
    };
    let ways = [
        (Backend::Cpu, pruned.clone()),
        (Backend::Cpu, unpruned.clone()),
        (Backend::GpuSim, pruned),
        (Backend::GpuSim, unpruned),
    ];
    ways.into_iter()
        .map(|(backend, options)| check(backend, launch, &options).report)
}

#[track_caller]
pub fn assert_gives(launch: &Launch, expected: &[Expected<'_>]) {
    for report in reports(launch) {
        let found = summary(&report);
        let mut found: Vec<Expected<'_>> =
            found.iter().map(|f| (f.0, f.1, f.2.as_slice())).collect();
        found.dedup();
        assert_eq!(
            found, expected,
            "{}: {:#?}",
            report.backend, report.findings
        );
        assert_eq!(report.unchecked, []);
    }
}

/// Waits for a phase of the mbarrier at `[%s+at]`.
pub fn wait(at: u32, parity: u32) -> String {
    format!(
        "{{ again: mbarrier.try_wait.parity.shared.b64 %q, [%s+{at}], {parity}; @!%q bra again; }}"
    )
}

pub fn arrive(at: u32) -> String {
    format!("mbarrier.arrive.shared.b64 _, [%s+{at}];")
}

/// Sets up mbarriers at 4000, 4008 and so on. `%p` then holds in thread 0.
pub fn set_up(counts: &[u32]) -> String {
    let init = |(at, count)| format!("@%p mbarrier.init.shared.b64 [%s+{at}], {count};");
    let inits: String = (4000..).step_by(8).zip(counts).map(init).collect();
    format!(
        "#9 setp.eq.u32 %p, %t, 0; {inits} fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;"
    )
}

/// Copies 16 bytes to the start of shared memory, on the mbarrier at 4000.
pub const FETCH: &str =
    "ld.param.u64 %d1, [out]; mbarrier.arrive.expect_tx.shared.b64 _, [%s+4000], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%d1], 16, [%s+4000];";

/// Thread 0 runs `first`, thread 32 runs `second`, and the others exit.
pub fn two_threads(counts: &[u32], first: &str, second: &str) -> Launch {
    let body = format!(
        "{} @!%p bra second; {first} exit; second: setp.ne.u32 %p, %t, 32; @%p exit; {second}",
        set_up(counts)
    );
    hopper(1, 64, "", &body)
}

/// Thread 0 runs `consumer`, in which `FREE` frees the buffer that thread 32 then refills.
fn refill(consumer: &str) -> Launch {
    let producer = format!("{} #2 {FETCH} #9 {}", wait(4008, 0), wait(4000, 0));
    two_threads(
        &[1, 1, 1],
        &consumer.replace("FREE", &arrive(4008)),
        &producer,
    )
}

const LOAD: &str = "#1 ld.shared.u32 %r1, [%s]; #9 add.u32 %r2, %r1, 1;";
const KEEP: &str = "st.global.u32 [%out], %r2;";

#[test]
fn a_load_must_have_finished_when_its_buffer_is_freed_for_a_bulk_copy() {
    let other_store = "ld.shared.u32 %r3, [%s+64]; st.global.u32 [%out+64], %r3;";
    for (between, severity) in [
        ("", Error),
        ("bar.warp.sync 1;", Error),
        (other_store, Error),
        (KEEP, Note),
        ("st.shared.u32 [%s+64], %r2;", Note),
        ("fence.acq_rel.cta;", Note),
        ("shfl.sync.idx.b32 %r3, %r2, 0, 31, 1;", Note),
        ("setp.eq.u32 %q, %r2, 12345; @%q trap;", Note),
        ("setp.eq.u32 %q, %r2, 12345; selp.u32 %r2, 1, 2, %q;", Error),
    ] {
        let launch = refill(&format!("{LOAD} {between} FREE {KEEP}"));
        assert_gives(&launch, &[(ReadWrite, severity, &[1, 2])]);
    }
    assert_gives(
        &refill(&format!("{LOAD} fence.proxy.async; FREE {KEEP}")),
        &[],
    );
}

#[test]
fn a_load_may_be_in_flight_while_another_buffer_is_freed() {
    let launch = refill(&format!("{LOAD} {} {KEEP} FREE", arrive(4016)));
    assert_gives(&launch, &[(ReadWrite, Note, &[1, 2])]);
}

#[test]
fn a_load_whose_value_the_thread_will_not_use_cannot_be_overtaken() {
    for skip in [format!("@%q {KEEP}"), format!("@!%q bra on; {KEEP} on:")] {
        // At a fixed address the load could be a hoisted one, which is no access at all.
        let load = LOAD.replace("[%s]", "[%m]");
        let launch = refill(&format!("{load} setp.eq.u32 %q, %t, 5; {skip} FREE"));
        assert_gives(&launch, &[(ReadWrite, Note, &[1, 2])]);
    }
}

#[test]
fn a_loop_that_loads_one_turn_ahead_has_its_latest_load_in_flight() {
    let ahead = |first: u32, step: i32| {
        refill(&format!(
            "add.u32 %r4, %s, {first}; mov.u32 %r1, 0; mov.u32 %r5, 0;
             turn: mov.u32 %r2, %r1; #1 ld.shared.u32 %r1, [%r4]; #9 {KEEP} bar.warp.sync 1;
             add.s32 %r4, %r4, {step}; add.u32 %r5, %r5, 1; setp.lt.u32 %q, %r5, 2; @%q bra turn;
             FREE st.global.u32 [%out+68], %r1;"
        ))
    };
    assert_gives(&ahead(0, 64), &[(ReadWrite, Note, &[1, 2])]);
    assert_gives(&ahead(64, -64), &[(ReadWrite, Error, &[1, 2])]);
}

#[test]
fn a_block_barrier_finishes_a_load() {
    let body = format!(
        "{} {LOAD} bar.sync 0; @!%p bra rest; #2 {FETCH} #9 rest: {} {KEEP}",
        set_up(&[1]),
        wait(4000, 0)
    );
    assert_gives(&hopper(1, 64, "", &body), &[(ReadWrite, Note, &[1, 2])]);
}

#[test]
fn an_mbarrier_counts_as_a_block_barrier_only_if_all_arrive_to_wait() {
    let meet = "mbarrier.arrive.shared.b64 %d2, [%s+4008];
        { again: mbarrier.try_wait.shared.b64 %q, [%s+4008], %d2; @!%q bra again; }";
    let free = arrive(4008) + &wait(4008, 0);
    for (between, severity) in [(meet, Note), (&free, Error)] {
        let body = format!(
            "{} {LOAD} {between} @!%p bra rest; #2 {FETCH} #9 rest: {} {KEEP}",
            set_up(&[1, 64]),
            wait(4000, 0)
        );
        assert_gives(&hopper(1, 64, "", &body), &[(ReadWrite, severity, &[1, 2])]);
    }
}

/// A product on line 2 of operands that start at `[%s]`, and the wait for it.
const PRODUCT: &str = "{ .reg .f32 %a<4>; and.b32 %r1, %s, 0x3ffff; shr.u32 %r1, %r1, 4; or.b32 %r1, %r1, 0x80000;
    mov.b32 %r2, 16; mov.b64 %d2, {%r1, %r2}; wgmma.fence.sync.aligned;
    #2 wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%a0, %a1, %a2, %a3}, %d2, %d2, 0, 1, 1, 0, 0;
    #9 wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }";

#[test]
fn a_completed_copy_needs_a_proxy_fence_too_but_a_product_gets_by() {
    let launch = |fence: &str, then: &str| {
        let copy = "#1 cp.async.ca.shared.global [%m], [%out], 4; #9 cp.async.wait_all;";
        hopper(1, 128, "", &format!("{copy} {fence} bar.sync 0; {then}"))
    };
    let store = "setp.ne.u32 %p, %t, 0; @%p exit; #2 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    assert_gives(&launch("", PRODUCT), &[(ReadWrite, Note, &[1, 2])]);
    assert_gives(&launch("", store), &[(ReadWrite, Error, &[1, 2])]);
    assert_gives(&launch("fence.proxy.async;", PRODUCT), &[]);
}

#[test]
fn one_thread_frees_a_buffer_for_its_warpgroup_and_hands_on_nothing_else() {
    let launch = |before: &str, after: &str| {
        let body = format!(
            "{} setp.ge.u32 %q, %t, 128; @%q bra producer; {before} {PRODUCT} @%p {} exit;
             producer: setp.ne.u32 %q, %t, 128; @%q exit; {} #1 {FETCH} #9 {} {after}",
            set_up(&[1, 1]),
            arrive(4008),
            wait(4008, 0),
            wait(4000, 0),
        );
        hopper(1, 160, "", &body)
    };
    assert_gives(&launch("", ""), &[]);
    let read = format!("#4 ld.shared.u32 %r2, [%s+3200]; {KEEP}");
    assert_gives(
        &launch("#3 st.shared.u32 [%m+3000], 1; #9", &read),
        &[(ReadWrite, Error, &[3, 4])],
    );
    let operand = "#3 ld.shared.u32 %r2, [%s]; #9 st.global.u32 [%out], %r2;";
    assert_gives(&launch(operand, ""), &[(ReadWrite, Note, &[1, 3])]);
    let (scale, scaled) = (
        "#3 ld.shared.u32 %r3, [%s]; #9",
        "st.global.u32 [%out], %r3;",
    );
    let with_late_use = |product: &str| {
        let body = format!(
            "{} setp.ge.u32 %q, %t, 128; @%q bra producer; {product} @%p {} {scaled} exit;
             producer: setp.ne.u32 %q, %t, 128; @%q exit; {} #1 {FETCH} #9 {}",
            set_up(&[1, 1]),
            arrive(4008),
            wait(4008, 0),
            wait(4000, 0),
        );
        hopper(1, 160, "", &body)
    };
    let (before, after) = (format!("{scale} {PRODUCT}"), format!("{PRODUCT} {scale}"));
    assert_gives(&with_late_use(&before), &[(ReadWrite, Note, &[1, 3])]);
    assert_gives(&with_late_use(&after), &[(ReadWrite, Error, &[1, 3])]);
    let overwrite = format!("{PRODUCT} setp.eq.u32 %p, %t, 0; #1 @%p st.shared.u32 [%s], 0;");
    assert_gives(&hopper(1, 128, "", &overwrite), &[]);
    let handed_on = format!(
        "setp.lt.u32 %q, %t, 32; setp.ge.u32 %p, %t, 128; @%p bra meet; {PRODUCT} @!%q exit;
         meet: bar.sync 1, 64; setp.eq.u32 %p, %t, 128; #1 @%p st.shared.u32 [%s], 0;"
    );
    assert_gives(&hopper(1, 160, "", &handed_on), &[]);
    let by_another_warpgroup = hopper(1, 256, "", &overwrite);
    assert_gives(&by_another_warpgroup, &[(ReadWrite, Error, &[1, 2])]);
    let unwaited = overwrite.replace("wait_group.sync.aligned 0", "wait_group.sync.aligned 1")
        + "wgmma.wait_group.sync.aligned 0;";
    assert_gives(
        &hopper(1, 128, "", &unwaited),
        &[(ReadWrite, Error, &[1, 2])],
    );
}

/// Block 0 runs `first` and arrives at block 1's mbarrier; block 1 waits and runs `second`. `%r7` is
/// the address of block 1's shared memory.
fn across_blocks(first: &str, [release, acquire]: [&str; 2], second: &str) -> Launch {
    let body = format!(
        "{} mapa.shared::cluster.u32 %r7, %s, 1; @!%p bra end; setp.ne.u32 %q, %b, 0; @%q bra second;
         {first} #9 mbarrier.arrive{release}.shared::cluster.b64 _, [%r7+4000]; bra end;
         second: {} {second} #9 end: barrier.cluster.arrive; barrier.cluster.wait; {KEEP}",
        set_up(&[1]),
        wait(4000, 0).replace(".shared", &format!("{acquire}.shared")),
    );
    hopper(2, 32, "", &body)
}

#[test]
fn an_mbarrier_hands_a_write_to_another_block_only_at_the_clusters_scope() {
    let (release, acquire) = (".release.cluster", ".acquire.cluster");
    let launch = |scopes| {
        across_blocks(
            "#1 st.shared::cluster.u32 [%r7], 1;",
            scopes,
            "#2 ld.shared.u32 %r2, [%s];",
        )
    };
    for scopes in [["", ""], [release, ""], ["", acquire]] {
        assert_gives(&launch(scopes), &[(ReadWrite, Error, &[1, 2])]);
    }
    assert_gives(&launch([release, acquire]), &[]);
}

#[test]
fn an_mbarrier_of_any_scope_frees_a_buffer_whose_reads_have_finished() {
    let launch = |then: &str| {
        let read = format!("#1 ld.shared::cluster.u32 %r2, [%r7]; {then}");
        across_blocks(&read, ["", ""], "#2 st.shared.u32 [%s], 1;")
    };
    assert_gives(&launch(KEEP), &[(ReadWrite, Note, &[1, 2])]);
    assert_gives(&launch(""), &[(ReadWrite, Error, &[1, 2])]);
}

#[test]
fn an_mbarrier_of_any_scope_orders_a_bulk_copy_after_one_that_was_waited_for() {
    let launch = |then: &str| {
        let store = format!(
            "ld.param.u64 %d1, [out]; #1 cp.async.bulk.global.shared::cta.bulk_group [%d1], [%s], 16;
             #9 cp.async.bulk.commit_group; {then}"
        );
        let refill =
            "ld.param.u64 %d1, [out]; mapa.shared::cluster.u32 %r6, %s, 0;
             mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r6+4000], 16;
             #2 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r6], [%d1], 16, [%r6+4000];";
        let last = format!("cp.async.bulk.wait_group 0; {}", wait(4000, 0));
        let body = format!(
            "{} mapa.shared::cluster.u32 %r7, %s, 1; @!%p bra end; setp.ne.u32 %q, %b, 0; @%q bra second;
             {store} mbarrier.arrive.shared::cluster.b64 _, [%r7+4000]; {last} bra end;
             second: {} {refill} #9 end: barrier.cluster.arrive; barrier.cluster.wait;",
            set_up(&[1]),
            wait(4000, 0),
        );
        hopper(2, 32, "", &body)
    };
    assert_gives(&launch("cp.async.bulk.wait_group.read 0;"), &[]);
    assert_gives(&launch(""), &[(ReadWrite, Error, &[1, 2])]);
}

#[test]
fn invalidating_an_mbarrier_is_a_write_between_warps() {
    let launch = |threads, between: &str| {
        let body = format!(
            "{} {} #1 {} #9 {between} #2 @%p mbarrier.inval.shared.b64 [%s+4000];",
            set_up(&[threads, 1]),
            arrive(4000),
            wait(4000, 0),
        );
        hopper(1, threads, "", &body)
    };
    assert_gives(&launch(64, ""), &[(ReadWrite, Error, &[1, 2])]);
    assert_gives(&launch(64, "bar.sync 0;"), &[]);
    assert_gives(&launch(32, ""), &[]);
    // As in libcu++, one lane speaks for those that it has met at a `match`.
    let leader = format!(
        "match.any.sync.b32 %r1, 0, -1; setp.eq.u32 %q, %t, 32; @%q {} @!%p exit; {}",
        arrive(4008),
        wait(4008, 0)
    );
    assert_gives(&launch(64, &leader), &[]);
}

/// Thread 0 stores on line 1 and runs `raise`; thread 32 runs `poll` until `%r1` is 2, then `after`,
/// and loads on line 2. `[%d1]` and `[%s+64]` are flags that start as 0.
fn handover(raise: &str, poll: &str, after: &str) -> Launch {
    let body = format!(
        "#9 ld.param.u64 %d1, [out]; setp.eq.u32 %p, %t, 0; @%p st.shared.u64 [%s+64], 0; bar.sync 0;
         @!%p bra second; #1 st.shared.u32 [%s], 7; #3 {raise} exit;
         second: setp.ne.u32 %p, %t, 32; @%p exit;
         again: #4 {poll} setp.ne.u32 %p, %r1, 2; @%p bra again; {after}
         #2 ld.shared.u32 %r2, [%s]; st.global.u32 [%out], %r2;"
    );
    hopper(1, 64, "", &body)
}

const DATA_RACE: Expected<'_> = (ReadWrite, Error, &[1, 2]);

#[test]
fn a_volatile_flag_carries_the_order_of_fences_and_races_only_in_shared_memory() {
    let launch = |flag: &str, fence: &str| {
        let (raise, poll) = (
            format!("{fence} st.volatile.{flag}, 2;"),
            format!("ld.volatile.{flag};"),
        );
        handover(&raise, &poll.replace(" [", " %r1, ["), fence)
    };
    let flag_race: Expected<'_> = (ReadWrite, Error, &[3, 4]);
    assert_gives(&launch("global.u32 [%d1]", "membar.cta;"), &[]);
    assert_gives(&launch("global.u32 [%d1]", ""), &[DATA_RACE]);
    assert_gives(&launch("shared.u32 [%s+64]", "membar.cta;"), &[flag_race]);
    assert_gives(&launch("shared.u32 [%s+64]", ""), &[DATA_RACE, flag_race]);
}

#[test]
fn a_volatile_byte_that_is_never_set_is_a_hang() {
    let launch = handover(
        "membar.cta;",
        "ld.volatile.global.u8 %h, [%d1]; cvt.u32.u16 %r1, %h;",
        "membar.cta;",
    );
    assert!(reports(&launch).all(|report| report.verdict() == Verdict::Hang));
}

#[test]
fn volatile_accesses_that_are_proved_safe_cost_nothing() {
    let body =
        "st.volatile.shared.u32 [%m], %t; membar.gl; bar.sync 0; ld.volatile.shared.u32 %r1, [%s];
        st.volatile.global.u32 [%out], %r1; membar.gl;";
    let report = check(
        Backend::GpuSim,
        &hopper(1, 64, "", body),
        &Options::default(),
    )
    .report;
    assert_eq!(
        (
            report.stats.sites_instrumented,
            report.stats.bytes_copied_back
        ),
        (0, 0)
    );
}

#[test]
fn a_release_is_carried_by_its_own_threads_later_store() {
    let poll = "ld.acquire.cta.shared.u32 %r1, [%s+64];";
    let raise = |first: u32| {
        format!("st.release.cta.shared.u32 [%s+{first}], 1; st.relaxed.cta.shared.u32 [%s+64], 2;")
    };
    assert_gives(&handover(&raise(64), poll, ""), &[]);
    assert_gives(&handover(&raise(68), poll, ""), &[DATA_RACE]);
}

#[test]
fn an_acquire_takes_what_its_own_threads_earlier_read_found() {
    let overwrite = "st.relaxed.cta.shared.u32 [%s+64], 3; ld.acquire.cta.shared.u32 %r1, [%s+64];";
    let launch = handover(
        "st.release.cta.shared.u32 [%s+64], 2;",
        "ld.relaxed.cta.shared.u32 %r1, [%s+64];",
        overwrite,
    );
    assert_gives(&launch, &[]);
}

#[test]
fn a_reduction_acquires_nothing() {
    let launch = |update: &str| {
        handover(
            "st.release.cta.shared.u32 [%s+64], 1; st.relaxed.cta.shared.u32 [%s+68], 2;",
            "ld.relaxed.cta.shared.u32 %r1, [%s+68];",
            &format!("{update} [%s+64], 2; fence.acq_rel.cta;"),
        )
    };
    assert_gives(&launch("red.shared.or.b32"), &[DATA_RACE]);
    assert_gives(&launch("atom.shared.or.b32 %r1,"), &[]);
}

#[test]
fn a_barrier_with_a_count_needs_the_warps_that_have_exited() {
    let launch = |threads, live: u32, count: &str| {
        let body = format!(
            "setp.ge.u32 %p, %t, {live}; @%p exit; st.shared.u32 [%m], %t; #1 bar.sync 1{count};"
        );
        hopper(1, threads, "", &body)
    };
    for threads in [64, 96] {
        assert_gives(&launch(threads, 32, ", 64"), &[(Hang, Error, &[1])]);
        assert_gives(&launch(threads, 33, ", 64"), &[]);
        assert_gives(&launch(threads, 32, ""), &[]);
    }
}

#[test]
fn matrix_stores_of_the_same_values_are_a_note() {
    // The second warp stores as `second` says. Thread `odd` has one value of its own.
    let launch = |second: &str, odd: u32| {
        let body = format!(
            "and.b32 %r1, %t, 31; mad.lo.u32 %r4, %r1, 16, %s; mul.lo.u32 %r1, %r1, 0x10003; add.u32 %r2, %r1, 100;
             setp.eq.u32 %p, %t, {odd}; @%p add.u32 %r2, %r2, 1; setp.ge.u32 %p, %t, 32; @%p bra second;
             #1 stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r4], {{%r1, %r2}}; exit; second: #2 {second}"
        );
        hopper(1, 64, "", &body)
    };
    let same = "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r4], {%r1, %r2};";
    let transposed = same.replace("x2", "x2.trans");
    let twice = format!(
        "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r1; movmatrix.sync.aligned.m8n8.trans.b16 %r2, %r2; {transposed}"
    );
    let plain = "mad.lo.u32 %r4, %t, 4, %s; st.shared.u32 [%r4], %r2;";
    for (second, odd, severity) in [
        (same, 99, Note),
        (same, 63, Error),
        (&transposed, 99, Error),
        (&twice, 99, Note),
        (plain, 99, Note),
    ] {
        assert_gives(&launch(second, odd), &[(WriteWrite, severity, &[1, 2])]);
    }
}

#[test]
fn fragments_that_agree_are_a_note() {
    for (odd, severity) in [(99, Note), (40, Error)] {
        let body = format!(
            "and.b32 %r1, %t, 31; setp.eq.u32 %p, %t, {odd}; selp.u32 %r2, 1, 2, %p;
             #1 wmma.store.d.sync.aligned.row.m16n16k16.shared.f16 [%s], {{%r1, %r1, %r2, %r1}}, 16;"
        );
        assert_gives(
            &hopper(1, 64, "", &body),
            &[(WriteWrite, severity, &[1, 1])],
        );
    }
}

#[test]
fn a_block_may_exit_during_its_own_copy_but_not_during_a_bulk_load() {
    let copy = "#1 cp.async.ca.shared.global [%m], [%out], 4; cp.async.commit_group;";
    assert_gives(&hopper(1, 32, "", copy), &[(InFlightAtExit, Note, &[1])]);
    let load = two_threads(&[1], &format!("#1 {FETCH}"), "");
    assert_gives(&load, &[(InFlightAtExit, Error, &[1])]);
}

/// Thread 32 prints with `format` and the 8-byte `values`, where `%d2` points to "ab" in shared
/// memory. Meanwhile thread 0 writes byte `written` there.
pub fn printing(format: &str, values: &[&str], written: u32) -> Launch {
    let bytes: Vec<String> = format
        .bytes()
        .chain([0])
        .map(|byte| byte.to_string())
        .collect();
    let declarations = format!(
        ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v); .global .b8 text[] = {{{}}};",
        bytes.join(", ")
    );
    let store = |(at, value)| format!("st.local.u64 [list+{at}], {value};");
    let stores: String = (0..).step_by(8).zip(values).map(store).collect();
    let body = format!(
        ".local .align 8 .b8 list[32]; setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [%s], 0x6261; bar.sync 0;
         #1 @%p st.shared.u8 [%s+{written}], 0; setp.ne.u32 %p, %t, 32; @%p exit;
         cvta.shared.u64 %d2, s; {stores} cvta.global.u64 %d1, text; cvta.local.u64 %d3, list;
         #2 {{ .param .b64 f; st.param.b64 [f], %d1; .param .b64 v; st.param.b64 [v], %d3; .param .b32 n;
         call.uni (n), vprintf, (f, v); ld.param.b32 %r1, [n]; }}"
    );
    hopper(1, 64, &declarations, &body)
}

#[test]
fn printf_reads_its_strings_up_to_their_ends() {
    assert_gives(&printing("%s", &["%d2"], 2), &[DATA_RACE]);
    assert_gives(&printing("%s", &["%d2"], 3), &[]);
    assert_gives(&printing("%p%%s", &["%d2", "%d2"], 0), &[]);
    assert_gives(
        &printing("%c%5.1f%lld%-4s", &["65", "0", "0", "%d2"], 0),
        &[DATA_RACE],
    );
    assert_gives(&printing("%.1s", &["%d2"], 1), &[]);
    assert_gives(&printing("%.*s", &["1", "%d2"], 1), &[]);
    assert_gives(&printing("%.*s", &["2", "%d2"], 1), &[DATA_RACE]);
}

/// Kernels whose instrumented form has code that the corpus's lacks.
pub fn unusual() -> Vec<(String, Launch)> {
    let stores = "stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%s], {%t, %b};
        wmma.store.d.sync.aligned.row.m16n16k16.shared.f16 [%s], {%t, %t, %b, %b}, 16;";
    let kernels = [
        ("printing", printing("%s", &["%d2"], 0)),
        ("matrix stores", hopper(1, 64, "", stores)),
        (
            "volatile flag",
            handover(
                "membar.cta; st.volatile.shared.u32 [%s+64], 2;",
                "ld.volatile.shared.u32 %r1, [%s+64];",
                "membar.cta;",
            ),
        ),
    ];
    kernels.map(|(name, launch)| (name.into(), launch)).into()
}
