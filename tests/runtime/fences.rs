//! A kernel that is judged by epochs in spite of its fences has the findings that a trace gives.

use grace_engine::{Backend, Options};
use grace_launch::Launch;
use grace_report::Verdict;

use crate::kernels::kernel;
use crate::{check, summary};

/// One of the steps that order, or a near miss.
fn step(random: &mut fastrand::Rng, steps: &[&'static str]) -> &'static str {
    let others = ["", "", "bar.warp.sync -1;", "fence.sc.gpu;"];
    match random.u8(..5) {
        0 => others[random.usize(..others.len())],
        _ => steps[random.usize(..steps.len())],
    }
}

/// The first warp stores and raises a flag in global memory; the second polls it and loads. The
/// fences, the barriers between the steps and an early exit are drawn from `seed`.
fn handover(seed: u64) -> Launch {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut first = [
        "\n.loc 1 1 0\n @%p st.shared.u32 [%s], 7;\n.loc 1 9 0\n",
        step(
            random,
            &["fence.sc.gpu;", "bar.warp.sync -1; fence.sc.cta;"],
        ),
        "@%q red.global.add.u32 [%d1], 1;",
    ]
    .to_vec();
    let mut second = [
        "again: ld.relaxed.gpu.u32 %r1, [%d1]; setp.eq.u32 %q, %r1, 0; @%q bra again;",
        step(random, &["fence.sc.gpu;"]),
        "\n.loc 1 2 0\n @%p ld.shared.u32 %r2, [%s];\n.loc 1 9 0\n",
    ]
    .to_vec();
    // The poll comes before the second warp's barrier only if the flag is raised before the first's.
    if random.bool() {
        let leaves = random.bool();
        let at = if leaves { 3 } else { random.usize(..=3) };
        first.insert(at, if leaves { "exit;" } else { "barrier.sync 0;" });
        second.insert(
            if at == 3 { random.usize(..=3) } else { 0 },
            "barrier.sync 0;",
        );
    }
    let body = format!(
        "mul.wide.u32 %d1, %t, 4; sub.u64 %d1, %out, %d1; and.b32 %r3, %t, 31;
         setp.eq.u32 %p, %r3, 0; setp.ge.u32 %q, %t, 32; @%q bra second;
         setp.eq.u32 %q, %r3, {}; {} exit; second: {}",
        random.u8(..2),
        first.concat(),
        second.concat(),
    );
    kernel(1, 64, "", &body)
}

#[test]
fn sparing_a_trace_changes_no_finding() {
    let mut verdicts = Vec::new();
    for seed in 0..400 {
        let launch = handover(seed);
        let report = |prune| {
            let options = Options {
                prune,
                lockstep_warps: seed % 4 == 0,
                ..Options::default()
            };
            check(Backend::Cpu, &launch, &options).report
        };
        let (spared, traced) = (report(true), report(false));
        assert_eq!(summary(&spared), summary(&traced), "{}", launch.ptx);
        assert_eq!(spared.unchecked, [], "{}", launch.ptx);
        verdicts.push(traced.verdict());
    }
    assert!(verdicts.contains(&Verdict::Clean) && verdicts.contains(&Verdict::Race));
}

#[test]
fn in_lock_step_a_fence_releases_what_other_lanes_did_on_another_path() {
    let body =
        "mul.wide.u32 %d1, %t, 4; sub.u64 %d1, %out, %d1; setp.ge.u32 %q, %t, 32; @%q bra second;
         setp.ne.u32 %p, %t, 0; @%p bra rest;
         st.shared.u32 [%s], 7; shfl.sync.idx.b32 %r1, %t, 0, 31, -1; exit;
         rest: shfl.sync.idx.b32 %r1, %t, 0, 31, -1; st.release.gpu.global.u32 [%d1], 1; exit;
         second: ld.acquire.gpu.u32 %r1, [%d1]; setp.eq.u32 %q, %r1, 0; @%q bra second;
         ld.shared.u32 %r2, [%s];";
    let verdicts = [false, true].map(|lockstep_warps| {
        let options = Options {
            lockstep_warps,
            ..Options::default()
        };
        check(Backend::Cpu, &kernel(1, 64, "", body), &options)
            .report
            .verdict()
    });
    assert_eq!(verdicts, [Verdict::Race, Verdict::Clean]);
}
