//! A verdict does not rest on the order that one run happened to take.

use std::collections::BTreeSet;

use grace_emulate::Program;
use grace_engine::{Backend, Options};
use grace_launch::Launch;
use grace_report::{Kind, Report, Verdict};

use crate::kernels::kernel;
use crate::{check, handovers, modes, summary};

const BACKENDS: [Backend; 2] = [Backend::Cpu, Backend::GpuSim];

fn under(backend: Backend, launch: &Launch, schedule: Option<u32>) -> Report {
    let options = Options {
        schedule,
        ..Options::default()
    };
    check(backend, launch, &options).report
}

/// The ordinary schedule misses it, the default finds it, and its replay finds it again.
#[track_caller]
fn assert_needs_another_schedule(launch: &Launch, verdict: Verdict) {
    assert_eq!(
        under(Backend::Cpu, launch, Some(0)).verdict(),
        Verdict::Clean
    );
    let found = under(Backend::Cpu, launch, None);
    assert_eq!(found.verdict(), verdict);
    let replay = found.findings[0].replay.as_deref().unwrap();
    let number = replay.strip_prefix("--schedule ").unwrap().parse().unwrap();
    for backend in BACKENDS {
        let replayed = under(backend, launch, Some(number));
        assert!(
            replayed
                .findings
                .iter()
                .any(|other| other.is_same(&found.findings[0])),
            "{backend:?}"
        );
    }
    assert_eq!(under(Backend::GpuSim, launch, None).verdict(), verdict);
}

#[track_caller]
fn assert_clean(launch: &Launch) {
    for backend in BACKENDS {
        let report = under(backend, launch, None);
        assert_eq!(
            (report.verdict(), &report.warnings),
            (Verdict::Clean, &vec![]),
            "{report:?}"
        );
    }
}

/// Zeroes the first two words, and lets only threads 0 and `other` go on.
fn two_threads(other: u32, body: &str) -> Launch {
    let body = format!(
        "setp.eq.u32 %p, %t, 0; @%p st.shared.v2.u32 [%s], {{0, 0}}; bar.sync 0;
         setp.ne.and.u32 %q, %t, {other}, !%p; @%q exit; {body}"
    );
    kernel(1, 64, "", &body)
}

fn locking(other: u32, acquire: &str) -> Launch {
    let body = format!(
        "again: atom.shared.cas.b32 %r1, [%s], 0, 1; setp.ne.u32 %q, %r1, 0; @%q bra again; {acquire}
         st.shared.u32 [%s+4], %t; fence.sc.cta; atom.shared.exch.b32 %r1, [%s], 0;"
    );
    two_threads(other, &body)
}

#[test]
fn each_thread_comes_second_to_a_lock() {
    for other in [32, 1] {
        assert_needs_another_schedule(&locking(other, "@!%p fence.sc.cta;"), Verdict::Race);
        assert_clean(&locking(other, "fence.sc.cta;"));
    }
}

#[test]
fn a_lock_is_found_taken() {
    let body = "atom.acquire.cta.shared.cas.b32 %r1, [%s], 0, 1; setp.ne.u32 %q, %r1, 0;
        st.shared.u32 [%s+4], %t; @!%q st.release.cta.shared.u32 [%s], 0;";
    assert_needs_another_schedule(&two_threads(32, body), Verdict::Race);
}

#[test]
fn a_wait_with_a_small_limit_gives_up() {
    let polling = |limit: u32, then: &str| {
        let body = format!(
            "@!%p bra reader; st.shared.u32 [%s+4], 1; st.release.cta.shared.u32 [%s], 1; exit;
             reader: mov.u32 %r2, 0;
             again: ld.acquire.cta.shared.u32 %r1, [%s]; add.u32 %r2, %r2, 1; setp.eq.u32 %p, %r1, 0;
             setp.lt.and.u32 %q, %r2, {limit}, %p; @%q bra again; {then} ld.shared.u32 %r1, [%s+4];
             st.global.u32 [%out], %r1;"
        );
        two_threads(32, &body)
    };
    assert_needs_another_schedule(&polling(50, ""), Verdict::Race);
    assert_needs_another_schedule(&polling(1500, ""), Verdict::Race);
    assert_clean(&polling(50, "@%p exit;"));
    assert_clean(&polling(100_000, "@%p trap;"));
}

#[test]
fn a_wait_with_a_short_time_limit_gives_up() {
    let polling = |nanoseconds: u32, then: &str| {
        let body = format!(
            "@!%p bra reader; st.shared.u32 [%s+4], 1; st.release.cta.shared.u32 [%s], 1; exit;
             reader: mov.u64 %d1, %globaltimer;
             again: nanosleep.u32 20000; ld.acquire.cta.shared.u32 %r1, [%s]; setp.eq.u32 %p, %r1, 0;
             mov.u64 %d2, %globaltimer; sub.u64 %d2, %d2, %d1; setp.lt.and.u64 %q, %d2, {nanoseconds}, %p; @%q bra again;
             {then} ld.shared.u32 %r1, [%s+4]; st.global.u32 [%out], %r1;"
        );
        two_threads(32, &body)
    };
    assert_needs_another_schedule(&polling(5_000_000, ""), Verdict::Race);
    assert_clean(&polling(30_000_000, "@%p trap;"));
}

#[test]
fn tickets_that_choose_addresses_are_taken_in_both_orders() {
    // The two stores meet only if the second warp gets the first ticket.
    let body = "atom.shared.add.u32 %r1, [%s], 1; shr.u32 %r2, %t, 5; add.u32 %r1, %r1, %r2;
        mad.lo.u32 %r1, %r1, 4, %s; st.shared.u32 [%r1+8], %t;";
    assert_needs_another_schedule(&two_threads(32, body), Verdict::Race);
}

#[test]
fn a_large_compaction_gets_no_warning() {
    let body = "setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [%s], 0; bar.sync 0;
        atom.shared.add.u32 %r1, [%s], 1; mad.lo.u32 %r1, %r1, 4, %s; st.shared.u32 [%r1+4], %t;";
    let report = under(Backend::Cpu, &kernel(12_000, 256, "", body), None);
    assert_eq!(
        (report.verdict(), report.warnings),
        (Verdict::Clean, vec![])
    );
}

#[test]
fn a_slow_path_that_waits_for_the_wrong_value_is_a_hang() {
    // If the second thread comes first, it waits for a value that is never stored.
    let body = "@!%p bra waiter; st.relaxed.cta.shared.u32 [%s], 1; exit;
        waiter: ld.relaxed.cta.shared.u32 %r1, [%s]; setp.eq.u32 %q, %r1, 1; @%q exit;
        again: ld.relaxed.cta.shared.u32 %r1, [%s]; setp.ne.u32 %q, %r1, 2; @%q bra again;";
    assert_needs_another_schedule(&two_threads(32, body), Verdict::Hang);
}

#[test]
fn a_phase_that_is_known_to_be_complete_never_fails_a_test() {
    let body = "setp.eq.u32 %p, %t, 0; @%p mbarrier.init.shared.b64 [%s], 1; bar.sync 0;
        @%p mbarrier.arrive.shared.b64 %d1, [%s]; bar.sync 0;
        mbarrier.test_wait.parity.shared.b64 %q, [%s], 0; @!%q trap;";
    assert_clean(&kernel(1, 64, "", body));
}

#[test]
fn the_first_block_can_be_the_last_to_finish() {
    // The last block to count itself races, but only if it is block 0.
    let body = "setp.ne.u32 %p, %t, 0; @%p bra meet; ld.param.u64 %d1, [out];
        atom.global.add.u32 %r1, [%d1], 1; st.shared.u32 [%s], %r1;
        meet: bar.sync 0; ld.shared.u32 %r1, [%s];
        setp.eq.u32 %q, %r1, 2; setp.eq.and.u32 %q, %b, 0, %q; @%q st.shared.u32 [%s+4], %t;";
    assert_needs_another_schedule(&kernel(3, 32, "", body), Verdict::Race);
}

#[test]
fn a_grid_barrier_of_more_blocks_than_the_small_card_holds_opens() {
    let body =
        "st.shared.u32 [%m], %t; setp.ne.u32 %p, %t, 0; @%p bra meet; ld.param.u64 %d1, [out];
        red.global.add.u32 [%d1], 1;
        again: ld.volatile.global.u32 %r1, [%d1]; setp.lt.u32 %q, %r1, 12; @%q bra again;
        meet: bar.sync 0; ld.shared.u32 %r1, [%m];";
    assert_clean(&kernel(12, 32, "", body));
}

#[test]
fn a_kernel_with_no_choice_has_no_trial() {
    let choices = |body: &str| {
        let launch = kernel(1, 32, "", body);
        let program = Program::decode(&launch.module, launch.entry, &launch.shape, |_| None);
        let choices = program.unwrap().choices();
        (choices.by_flags, choices.by_mbarriers)
    };
    let test = "mbarrier.test_wait.parity.shared.b64 %p, [%s], %r1;";
    let ticket = "atom.shared.add.u32 %r1, [%s], 1; mad.lo.u32 %r2, %r1, 4, %s;";
    assert_eq!(
        choices(&format!("{ticket} st.shared.u32 [%r2], %t;")),
        (false, false)
    );
    assert_eq!(
        choices(&format!(
            "{ticket} setp.eq.u32 %p, %r1, 0; @%p st.shared.u32 [%m], 1;"
        )),
        (true, false)
    );
    assert_eq!(
        choices(&format!("again: {test} @!%p bra again;")),
        (false, false)
    );
    assert_eq!(
        choices(&format!(
            "again: {test} @%p bra done; bra again; done: ret;"
        )),
        (false, false)
    );
    assert_eq!(
        choices(&format!(
            "again: {test} xor.b32 %r1, %r1, 1; @!%p bra again;"
        )),
        (false, true)
    );
    assert_eq!(choices(test), (false, true));
}

#[test]
fn a_kernel_that_logs_as_it_hangs_has_the_same_dump_on_both_backends() {
    let loops = [
        "again: ld.volatile.shared.u32 %r1, [%s]; setp.eq.u32 %q, %r1, 0; @%q bra again;",
        "again: st.shared.u32 [%m+8], %t; bar.sync 0; ld.shared.u32 %r1, [%s]; bar.sync 0;
         setp.eq.u32 %q, %r1, 0; @%q bra again;",
        "again: ld.acquire.cta.shared.u32 %r1, [%s]; st.shared.u32 [%m+8], %t; fence.sc.cta;
         setp.eq.u32 %q, %r1, 0; @%q bra again;",
    ];
    for body in loops {
        let launch = two_threads(32, body);
        let [cpu, simulated] = BACKENDS.map(|backend| {
            let options = Options {
                prune: false,
                ..Options::default()
            };
            check(backend, &launch, &options).report
        });
        assert_eq!(summary(&cpu)[0].0, Kind::Hang, "{body}");
        assert!(!cpu.findings[0].warps.is_empty() && cpu.findings[0].replay.is_none());
        assert_eq!(simulated.findings, cpu.findings, "{body}");
    }
}

#[test]
fn generated_handovers_have_one_verdict_on_every_backend_and_seed() {
    let mut flaws = BTreeSet::new();
    for seed in 0..100 {
        let handovers::Generated { launch, flaw } = handovers::generate(seed);
        let cpu = check(Backend::Cpu, &launch, &Options::default());
        let expected = match flaw {
            None => Verdict::Clean,
            // Nothing else waits for it, so the block may also exit before it has landed.
            Some("one try of a copy") => Verdict::Fault,
            Some(_) => Verdict::Race,
        };
        let context = |report: &Report| {
            format!(
                "seed {seed}, {flaw:?}:\n{}\n{}",
                launch.ptx,
                report.to_json()
            )
        };
        assert_eq!(cpu.report.verdict(), expected, "{}", context(&cpu.report));
        for other in [seed, seed + 1000] {
            let options = &modes(other)[other as usize % 6];
            let simulated = check(Backend::GpuSim, &launch, options);
            assert_eq!(
                simulated.report.verdict(),
                expected,
                "{}",
                context(&simulated.report)
            );
            assert!(
                flaw.is_some() || simulated.buffers == cpu.buffers,
                "seed {seed}"
            );
        }
        flaws.insert(flaw);
    }
    assert!(flaws.len() > 10, "{flaws:?}");
}
