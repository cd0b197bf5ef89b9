//! Kernels that lean on one part of the runtime each.

use grace_engine::{Backend, CopyBack, Options};
use grace_launch::{Argument, Launch};
use grace_ptx::Shape;
use grace_report::Kind::{OutOfBounds, ReadWrite, WriteWrite};
use grace_report::Scope::{InterWarp, IntraWarp};
use grace_report::Severity::{Error, Note};
use grace_report::{Kind, Scope, Severity, Verdict};

use crate::{CRAMPED, Summary, check, modes, summary};

/// A kernel with `%t` the thread, `%b` the block, `%s` the address of 4 KiB of shared memory, `%m`
/// that of the thread's own word in it, and `%out` that of its own word in the output.
/// `functions` go before it. Source lines come from `.loc`.
pub fn kernel(blocks: u32, threads: u32, functions: &str, body: &str) -> Launch {
    let ptx = format!(
        ".version 8.3\n.target sm_80\n.address_size 64\n.file 1 \"k.cu\"\n.shared .align 16 .b8 s[4096];\n{functions}
        .visible .entry k(.param .u64 out) {{
            .reg .b32 %t, %b, %s, %m, %r<9>; .reg .b64 %out, %d<4>; .reg .pred %p, %q; .reg .b16 %h; .reg .f32 %f;
            mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %s, s; mad.lo.u32 %m, %t, 4, %s;
            ld.param.u64 %out, [out]; mad.lo.u32 %r0, %b, {threads}, %t; mad.wide.u32 %out, %r0, 4, %out;
            {body}
        }}"
    );
    let shape = Shape {
        grid: [blocks, 1, 1],
        block: [threads, 1, 1],
        shared_bytes: 0,
    };
    let output = Argument::buffer(&vec![0_u32; (blocks * threads) as usize]);
    Launch::new("k.ptx", &ptx, "k", shape, vec![output]).unwrap()
}

pub fn finding(kind: Kind, severity: Severity, lines: &[u32], scopes: &[Scope]) -> Summary {
    vec![(kind, severity, lines.into(), scopes.into())]
}

/// Every backend and mode finds just `expected`, and a clean kernel computes the same in each.
#[track_caller]
pub fn assert_finds(launch: &Launch, expected: &Summary) {
    let plain = check(Backend::Cpu, launch, &Options::default());
    assert_eq!(&summary(&plain.report), expected, "cpu");
    for (index, options) in modes(7).iter().enumerate() {
        let checked = check(Backend::GpuSim, launch, options);
        assert_eq!(&summary(&checked.report), expected, "mode {index}");
        assert_eq!(checked.report.unchecked, [], "mode {index}");
        assert!(
            !expected.is_empty() || checked.buffers == plain.buffers,
            "mode {index}: the output changed"
        );
    }
}

pub fn bytes_sent(launch: &Launch, copy_back: CopyBack) -> u64 {
    let options = Options {
        copy_back,
        prune: false,
        ..Options::default()
    };
    check(Backend::GpuSim, launch, &options)
        .report
        .stats
        .bytes_copied_back
}

/// All threads store the block's number to one place, but thread 40 of block `odd` stores another.
fn agreeing_stores(store: &str, odd: u32) -> Launch {
    let body = format!(
        "setp.eq.u32 %p, %b, {odd}; setp.eq.and.u32 %p, %t, 40, %p; selp.u32 %r1, 255, %b, %p;
         cvt.u16.u32 %h, %r1; cvt.u64.u32 %d1, %r1; shl.b64 %d1, %d1, 32;
         .loc 1 1 0\n {store}; bar.sync 0;"
    );
    kernel(40, 64, "", &body)
}

const STORES: [&str; 5] = [
    "st.shared.u32 [%s], %r1",
    "st.shared.u8 [%s+3], %h",
    "st.shared.v2.u16 [%s+4], {7, %h}",
    "st.shared.u64 [%s+8], %d1",
    "st.shared.v4.u32 [%s+16], {0, %b, 0, %r1}",
];

#[test]
fn one_block_whose_stores_disagree_is_not_taken_for_the_others() {
    for store in STORES {
        assert_finds(
            &agreeing_stores(store, 37),
            &finding(WriteWrite, Error, &[1, 1], &[IntraWarp, InterWarp]),
        );
    }
}

#[test]
fn stores_that_agree_are_a_note_and_are_sent_once_whatever_their_value() {
    let launch = agreeing_stores(STORES[1], 99);
    assert_finds(
        &launch,
        &finding(WriteWrite, Note, &[1, 1], &[IntraWarp, InterWarp]),
    );
    assert!(bytes_sent(&launch, CopyBack::Suspect) * 5 < bytes_sent(&launch, CopyBack::EveryEpoch));
}

#[test]
fn a_race_in_every_block_does_not_flood_the_ring() {
    for barrier in ["", "bar.sync 0;"] {
        let body = format!(
            ".loc 1 1 0\n st.shared.u32 [%m], %b;\n .loc 1 2 0\n ld.shared.u32 %r1, [%m+4]; {barrier}"
        );
        let launch = kernel(100, 64, "", &body);
        assert_finds(
            &launch,
            &finding(ReadWrite, Error, &[1, 2], &[IntraWarp, InterWarp]),
        );
        assert!(
            bytes_sent(&launch, CopyBack::Suspect) * 10 < bytes_sent(&launch, CopyBack::EveryEpoch)
        );
    }
}

#[test]
fn writes_that_disagree_differently_in_every_block_do_not_flood_it_either() {
    let launch = kernel(
        100,
        64,
        "",
        "mul.lo.u32 %r1, %r0, %r0;\n .loc 1 1 0\n st.shared.u32 [%s], %r1; bar.sync 0;",
    );
    assert_finds(
        &launch,
        &finding(WriteWrite, Error, &[1, 1], &[IntraWarp, InterWarp]),
    );
    assert!(
        bytes_sent(&launch, CopyBack::Suspect) * 10 < bytes_sent(&launch, CopyBack::EveryEpoch)
    );
}

#[test]
fn a_signature_tells_apart_the_masks_of_warp_barriers() {
    // Block 30 alone synchronises its two half-warps separately.
    let body = ".loc 1 1 0\n st.shared.u32 [%m], %t;
        setp.lt.u32 %p, %t, 16; selp.u32 %r1, 0xffff, 0xffff0000, %p; setp.eq.u32 %p, %b, 30; selp.u32 %r1, %r1, -1, %p;
        bar.warp.sync %r1; xor.b32 %r2, %t, 16; mad.lo.u32 %r2, %r2, 4, %s;
        .loc 1 2 0\n ld.shared.u32 %r3, [%r2];";
    assert_finds(
        &kernel(32, 32, "", body),
        &finding(ReadWrite, Error, &[1, 2], &[IntraWarp]),
    );
}

/// Thread 0 stores and exits, after `handover`. Two barriers later thread 33 reads that.
fn exit_before_barriers(handover: &str) -> Launch {
    let body = format!(
        "setp.eq.u32 %p, %t, 0;\n .loc 1 1 0\n @%p st.shared.u32 [%s], %b; {handover} @%p exit;
         bar.sync 0; bar.sync 0; setp.eq.u32 %p, %t, 33; mov.u32 %r1, 0;
         .loc 1 2 0\n @%p ld.shared.u32 %r1, [%s]; st.global.u32 [%out], %r1;"
    );
    kernel(6, 64, "", &body)
}

#[test]
fn what_an_exited_thread_did_stays_in_later_epochs() {
    assert_finds(
        &exit_before_barriers(""),
        &finding(ReadWrite, Error, &[1, 2], &[InterWarp]),
    );
}

#[test]
fn a_warp_barrier_hands_on_what_a_thread_did_before_it_exits() {
    assert_finds(&exit_before_barriers("bar.warp.sync -1;"), &Vec::new());
}

#[test]
fn threads_that_work_and_then_leave_do_not_share_the_others_exit() {
    let exits = |body: &str| {
        let ptx = grace_engine::instrument(
            &kernel(1, 64, "", body),
            &Options {
                prune: false,
                limits: CRAMPED,
                ..Options::default()
            },
        )
        .unwrap();
        ptx.lines().filter(|line| line.trim() == "exit;").count()
    };
    let work = "setp.gt.u32 %p, %t, 40; @%p bra out; st.shared.u32 [%m], 1;";
    assert_eq!(
        exits(&format!(
            "{work} bar.sync 0; bra end; out: st.global.u32 [%out], 1; end: ret;"
        )),
        1
    );
    assert_eq!(exits(&format!("{work} bar.sync 0; out: ret;")), 1);
    assert_eq!(exits(&format!("bar.sync 0; {work} out: ret;")), 0);
}

#[test]
fn a_grid_that_fits_the_card_at_once_still_does() {
    let resident = |blocks: u32| {
        let launch = kernel(blocks, 256, "", "st.shared.u32 [%m], 1;");
        let ptx = grace_engine::instrument(
            &launch,
            &Options {
                prune: false,
                registers: Some(32),
                ..Options::default()
            },
        );
        ptx.unwrap()
            .lines()
            .find_map(|line| line.strip_prefix(".minnctapersm ")?.parse::<u32>().ok())
    };
    assert_eq!(
        (resident(132 * 8), resident(132 * 8 + 1)),
        (Some(8), Some(6))
    );
}

/// Thread 0 reads thread 1's word in round `odd` of many, while the others of its warp wait.
fn long_epoch(odd: u32) -> Launch {
    let body = format!(
        "setp.gt.u32 %p, %t, 59; @%p exit; st.shared.u32 [%m], %t; bar.warp.sync -1;
         setp.eq.u32 %p, %t, 1;\n .loc 1 1 0\n @%p st.shared.u32 [%m], 5;
         setp.ne.u32 %p, %t, 0; mov.u32 %r1, 0; mov.u32 %r4, 0; @%p bra done;
         again: setp.eq.u32 %q, %r1, {odd}; and.b32 %r2, %r1, 15; mad.lo.u32 %r2, %r2, 4, 8; selp.u32 %r2, 4, %r2, %q;
         add.u32 %r2, %r2, %s;\n .loc 1 2 0\n ld.shared.u32 %r3, [%r2]; add.u32 %r4, %r4, %r3;
         add.u32 %r1, %r1, 1; setp.lt.u32 %q, %r1, 1500; @%q bra again;
         done: bar.warp.sync -1; st.global.u32 [%out], %r4;"
    );
    kernel(3, 64, "", &body)
}

#[test]
fn a_table_that_fills_loses_nothing() {
    assert_finds(
        &long_epoch(700),
        &finding(ReadWrite, Error, &[1, 2], &[IntraWarp]),
    );
    assert_finds(&long_epoch(9999), &Vec::new());
}

#[test]
fn an_access_that_does_not_change_is_logged_once_in_every_epoch() {
    // All read one word a thousand times an epoch. In the last, a thread that the data picks writes it.
    let body = "ld.global.u32 %r5, [%out]; setp.eq.u32 %q, %r5, %t; mov.u32 %r4, 0;
        epoch: mov.u32 %r1, 0;
        again:\n .loc 1 1 0\n ld.volatile.shared.u32 %r2, [%s]; add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 1000; @%p bra again;
        add.u32 %r4, %r4, 1; setp.eq.and.u32 %p, %r4, 3, %q;\n .loc 1 2 0\n @%p st.shared.u32 [%s], 1;
        bar.sync 0; setp.lt.u32 %p, %r4, 3; @%p bra epoch;";
    let report = check(
        Backend::GpuSim,
        &kernel(1, 64, "", body),
        &Options::default(),
    )
    .report;
    assert_eq!(
        summary(&report),
        finding(ReadWrite, Error, &[1, 2], &[IntraWarp, InterWarp])
    );
    assert!(report.stats.bytes_copied_back < 4096, "{:?}", report.stats);
}

/// Calls one of two functions through a table. One recurses before its barrier; the other exits.
fn indirect_calls(barrier: &str) -> Launch {
    let functions = format!(
        ".func (.param .b32 r) deep(.param .b64 p, .param .b32 n);
         .func (.param .b32 r) leave(.param .b64 p, .param .b32 n) {{ exit; }}
         .func (.param .b32 r) deep(.param .b64 p, .param .b32 n) {{
             .reg .b64 %a; .reg .b32 %n, %v; .reg .pred %p;
             ld.param.b64 %a, [p]; ld.param.b32 %n, [n]; setp.eq.u32 %p, %n, 0; @%p bra bottom; sub.u32 %n, %n, 1;
             {{ .param .b64 p0; .param .b32 p1; .param .b32 r0; st.param.b64 [p0], %a; st.param.b32 [p1], %n;
                call (r0), deep, (p0, p1); ld.param.b32 %v, [r0]; }}
             st.param.b32 [r], %v; ret;
             bottom: mov.u32 %v, %tid.x;\n .loc 1 1 0\n st.u32 [%a], %v; {barrier} xor.b64 %a, %a, 4;
             .loc 1 2 0\n ld.u32 %v, [%a]; st.param.b32 [r], %v; ret;
         }}
         .global .align 8 .u64 table[2] = {{deep, leave}};"
    );
    let body = "shr.u32 %r1, %t, 6; mov.u64 %d1, table; mad.wide.u32 %d1, %r1, 8, %d1; ld.global.u64 %d1, [%d1];
        cvt.u64.u32 %d2, %m; cvta.shared.u64 %d2, %d2;
        { .param .b64 p0; .param .b32 p1; .param .b32 r0; st.param.b64 [p0], %d2; st.param.b32 [p1], 3;
          form: .callprototype (.param .b32 _) _ (.param .b64 _, .param .b32 _);
          call (r0), %d1, (p0, p1), form; ld.param.b32 %r2, [r0]; }
        st.global.u32 [%out], %r2;";
    kernel(3, 96, &functions, body)
}

#[test]
fn the_state_follows_indirect_and_recursive_calls() {
    assert_finds(&indirect_calls("barrier.sync 0;"), &Vec::new());
    assert_finds(
        &indirect_calls(""),
        &finding(ReadWrite, Error, &[1, 2], &[IntraWarp]),
    );
}

fn run_of_reads(shift: u32) -> Launch {
    let body = format!(
        "add.u32 %r1, %m, {shift};\n .loc 1 1 0\n ld.shared.u32 %r2, [%r1];\n .loc 1 2 0\n ld.shared.u32 %r3, [%r1+128];
         .loc 1 3 0\n ld.shared.u32 %r4, [%r1+256];"
    );
    kernel(2, 32, "", &body)
}

#[test]
fn only_the_read_of_a_run_that_leaves_its_bounds_is_reported() {
    assert_finds(&run_of_reads(4096 - 384), &Vec::new());
    assert_finds(
        &run_of_reads(4096 - 380),
        &finding(OutOfBounds, Error, &[3], &[]),
    );
    assert_finds(
        &run_of_reads(4_u32.wrapping_neg()),
        &finding(OutOfBounds, Error, &[1], &[]),
    );
}

#[test]
fn a_misaligned_access_is_a_fault() {
    let launch = kernel(1, 2, "", ".loc 1 1 0\n st.shared.u64 [%m], 0;");
    assert_finds(&launch, &finding(OutOfBounds, Error, &[1], &[]));
}

#[test]
fn atomics_race_with_each_other_only_on_different_bytes() {
    let body = |second: &str| {
        let body = format!(
            "setp.lt.u32 %p, %t, 32;\n .loc 1 1 0\n @%p red.shared.add.u32 [%s+4], 1;\n .loc 1 2 0\n @!%p {second}, 1;"
        );
        kernel(2, 64, "", &body)
    };
    assert_finds(&body("red.shared.add.u32 [%s+4]"), &Vec::new());
    assert_finds(
        &body("red.shared.add.u64 [%s]"),
        &finding(WriteWrite, Error, &[1, 2], &[InterWarp]),
    );
}

#[test]
fn in_lock_step_lanes_race_only_inside_one_instruction() {
    // Line 1 is a neighbour's exchange, line 2 a store by each lane in turn, line 3 one by two lanes.
    let body = ".loc 1 1 0\n st.shared.u32 [%m], %t; ld.shared.u32 %r1, [%m+4]; mov.u32 %r2, 0;
        again: setp.eq.u32 %p, %t, %r2;\n .loc 1 2 0\n @%p st.shared.u32 [%s+512], %t;
        add.u32 %r2, %r2, 1; setp.lt.u32 %p, %r2, 32; @%p bra again;
        setp.lt.u32 %p, %t, 2;\n .loc 1 3 0\n @%p st.shared.u32 [%s+1024], %t;";
    let launch = kernel(2, 32, "", body);
    assert_eq!(
        summary(&check(Backend::Cpu, &launch, &Options::default()).report).len(),
        3
    );
    for options in modes(0) {
        for backend in [Backend::Cpu, Backend::GpuSim] {
            let report = check(
                backend,
                &launch,
                &Options {
                    lockstep_warps: true,
                    ..options.clone()
                },
            )
            .report;
            assert_eq!(
                summary(&report),
                finding(WriteWrite, Error, &[3, 3], &[IntraWarp])
            );
        }
    }
}

#[test]
fn an_unknown_instruction_is_incomplete_even_if_it_never_runs() {
    let launch = kernel(
        1,
        32,
        "",
        "setp.gt.u32 %p, %t, 99;\n .loc 1 4 0\n @%p frobnicate.b32 [%m];",
    );
    for backend in [Backend::Cpu, Backend::GpuSim] {
        let report = check(backend, &launch, &Options::default()).report;
        assert_eq!(report.verdict(), Verdict::Incomplete);
        assert!(report.unchecked[0].reason.contains("`frobnicate.b32`"));
        assert_eq!(report.unchecked[0].at.as_ref().unwrap().line, 4);
    }
}

#[test]
fn a_fault_in_the_instrumented_kernel_is_charged_to_the_original_line() {
    let launch = kernel(
        1,
        32,
        "",
        "st.shared.u32 [%m], 1; bar.sync 0;\n .loc 1 5 0\n st.global.u32 [%out+4], 1;",
    );
    assert_finds(&launch, &finding(OutOfBounds, Error, &[5], &[]));
}

/// Kernels whose instrumented form has code that the corpus's lacks.
pub fn unusual() -> Vec<(String, Launch)> {
    let stores = STORES
        .iter()
        .map(|store| (store.to_string(), agreeing_stores(store, 0)));
    let wide = "{ .reg .b128 %w; mov.b128 %w, {%d1, %d2}; st.shared.b128 [%s], %w; ld.shared.b128 %w, [%m]; }
        { .reg .b8 %c; ld.shared.u8 %c, [%m]; st.shared.u8 [%m], %c; } st.shared.f32 [s+8], %f; st.f32 [s], 1.5;
        ld.u32 %r1, [s]; ld.u32 %r2, [s+4]; bar.red.popc.u32 %r3, 1, 32, %p; st.shared.u8 [%m], %d1;";
    let others = [
        ("exit", exit_before_barriers("")),
        ("long epoch", long_epoch(0)),
        ("indirect calls", indirect_calls("barrier.sync 0;")),
        ("odd operands", kernel(1, 32, "", wide)),
    ];
    stores
        .chain(others.map(|(name, launch)| (name.into(), launch)))
        .collect()
}

/// On several cores, the higher blocks race while the first is still counting.
#[test]
fn blocks_above_one_that_stops_add_no_findings() {
    let body = "setp.ne.u32 %p, %b, 0; @%p bra RACE; mov.u32 %r1, 0;
        COUNT: add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 200000; @%p bra COUNT;
        st.global.u32 [%out], %r1; trap;
        RACE: st.shared.u32 [%s], %t; ret;";
    let report = check(Backend::Cpu, &kernel(4, 64, "", body), &Options::default()).report;
    let kinds = Vec::from_iter(report.findings.iter().map(|finding| finding.kind));
    assert_eq!(kinds, [Kind::Trap]);
}
