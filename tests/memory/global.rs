//! Races in global memory, within one launch.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;

use grace_needs::needs;
use grace_report::{Check, Finding, Fix, Kind, Scope, Space};
use grace_rs::{Argument, Backend, Launch, Options, Ptx, Run, Session, Shape, Verdict};

use crate::support::{BINARY, SHARED, build, check, source};

crate::labelled::cases!("memory", "cu", nvcc:
    block_atomic_across_blocks, cub_scan_and_sort, decoupled_look_back, global_flag_same_value,
    global_histogram_plain_add, global_lane_handoff, global_rows_in_place, global_spin_lock,
    grid_sync_deleted, last_block_done,
);

mod python {
    crate::labelled::cases!("memory", "py", GRACE_PYTHON: triton_split_k_store);
}

const LANE: Scope = Scope::IntraWarp;
const WARP: Scope = Scope::InterWarp;
const BLOCK: Scope = Scope::InterBlock;

/// Each kernel of `sources/global.cu` whose faulty form has an error, with that error's scopes.
const RACY: &[(&str, &[Scope])] = &[
    ("between_lanes", &[LANE]),
    ("between_warps", &[WARP]),
    ("between_blocks", &[BLOCK]),
    ("grid_barrier_comes_early", &[BLOCK]),
    ("grid_barrier_in_loop", &[BLOCK]),
    ("counter_barrier_in_loop", &[BLOCK]),
    ("write_after_late_poll", &[BLOCK]),
    ("ring_of_slots", &[BLOCK]),
    ("flag_is_used_twice", &[BLOCK]),
    ("unused_acquire", &[BLOCK]),
    ("last_block_by_index", &[BLOCK]),
    ("ticket_is_only_kept", &[BLOCK]),
    ("slot_is_read_then_taken", &[BLOCK]),
    ("ticket_without_fences", &[BLOCK]),
    ("cas_with_no_retry", &[LANE, WARP, BLOCK]),
    ("only_global_statements", &[LANE, WARP]),
    ("half_warps", &[LANE]),
    ("neighbouring_bytes", &[LANE]),
    ("vector_over_scalar", &[BLOCK]),
    ("exit_before_barrier", &[WARP]),
    ("fence_before_flag", &[BLOCK]),
    ("fence_after_spin", &[BLOCK]),
    ("write_after_release", &[BLOCK]),
    ("release_without_barrier", &[BLOCK]),
    ("fence_barrier_ticket", &[BLOCK]),
    ("counter_is_reset", &[BLOCK]),
    ("chain_of_blocks", &[BLOCK]),
    ("lock_for_every_thread", &[BLOCK]),
    ("lock_of_block_scope", &[BLOCK]),
    ("flag_in_shared_memory", &[WARP]),
    ("shared_through_another_block", &[WARP]),
    ("atomic_beside_plain", &[LANE, WARP, BLOCK]),
    ("atomics_of_two_sizes", &[BLOCK]),
    ("read_only_cache", &[LANE]),
    ("read_only_cache_in_place", &[LANE, WARP, BLOCK]),
    ("named_barrier", &[WARP]),
    ("mbarrier", &[WARP]),
    ("cluster_barrier", &[BLOCK]),
    ("fence_for_shared_memory", &[BLOCK]),
    ("source_of_copy", &[LANE]),
    ("bulk_store", &[LANE, WARP]),
    ("matrix_store", &[WARP, BLOCK]),
    ("heap_is_reused", &[LANE, WARP]),
    ("variables", &[BLOCK]),
    ("hoisted_load", &[BLOCK]),
    ("one_buffer_from_another", &[LANE]),
    ("shift_without_barrier", &[BLOCK]),
    ("overwritten_value", &[BLOCK]),
];

static PTX: LazyLock<String> = LazyLock::new(|| {
    build(
        "../../memory/sources/global.cu",
        "-ptx -lineinfo -arch=sm_90",
    )
});

fn run_on(backend: Backend, kernel: &str, is_racy: bool, options: &Options) -> Run {
    run_from(&PTX, backend, kernel, is_racy, options)
}

fn run_from(ptx: &str, backend: Backend, kernel: &str, is_racy: bool, options: &Options) -> Run {
    let shape = Shape {
        grid: [4, 1, 1],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let mut arguments = Vec::from([4096, 64, 4096].map(|len| Argument::buffer(&vec![0; len])));
    arguments.push(Argument::value(i32::from(is_racy)));
    let launch = Launch::new(&Ptx::load(ptx, backend).unwrap(), kernel, shape, arguments);
    let mut session = Session::open(backend).unwrap();
    session.check(&launch.unwrap(), options).unwrap()
}

fn run(kernel: &str, is_racy: bool) -> Run {
    run_on(Backend::Cpu, kernel, is_racy, &Options::default())
}

fn first_finding(kernel: &str) -> Finding {
    run(kernel, true).report().findings[0].clone()
}

#[needs(nvcc)]
#[test]
fn each_kernel_races_only_in_its_faulty_form_with_or_without_proofs() {
    let unpruned = Options {
        prune: false,
        ..Options::default()
    };
    for &(kernel, scopes) in RACY {
        let (fixed, racy) = (run(kernel, false), run(kernel, true));
        assert_eq!(fixed.verdict(), Verdict::Clean, "{kernel}: {fixed}");
        assert_eq!(racy.verdict(), Verdict::Race, "{kernel}: {racy}");
        let findings = &racy.report().findings;
        assert!(
            findings.iter().all(|finding| finding.scopes == scopes),
            "{kernel}: {racy}"
        );
        assert_eq!(racy.report().unchecked, [], "{kernel}");
        let all = run_on(Backend::Cpu, kernel, true, &unpruned);
        assert_eq!(all.report().findings, *findings, "{kernel}");
    }
}

/// A long launch has little more than that run.
#[needs(nvcc)]
#[test]
fn order_that_is_only_luck_hides_no_race_from_the_ordinary_schedule() {
    let ordinary = Options {
        schedule: Some(0),
        ..Options::default()
    };
    for kernel in [
        "grid_barrier_in_loop",
        "counter_barrier_in_loop",
        "ring_of_slots",
        "flag_is_used_twice",
        "write_after_late_poll",
        "unused_acquire",
        "last_block_by_index",
    ] {
        let racy = run_on(Backend::Cpu, kernel, true, &ordinary);
        assert_eq!(racy.verdict(), Verdict::Race, "{kernel}: {racy}");
    }
}

#[needs(nvcc)]
#[test]
fn a_spin_whose_value_is_kept_is_left_to_the_other_schedules() {
    let verdict = |is_racy| run("count_of_barrier_is_kept", is_racy).verdict();
    assert_eq!([false, true].map(verdict), [Verdict::Clean, Verdict::Race]);
}

#[needs(nvcc)]
#[test]
fn a_debug_build_tells_a_loop_of_cas_from_a_single_try() {
    let ptx = build("../../memory/sources/global.cu", "-ptx -G -arch=sm_90");
    let run = |kernel| run_from(&ptx, Backend::Cpu, kernel, true, &Options::default());
    let looping = run("maximum_by_cas");
    assert_eq!(looping.verdict(), Verdict::Benign, "{looping}");
    assert_eq!(run("cas_with_no_retry").verdict(), Verdict::Race);
    assert_eq!(run("grid_barrier_in_loop").verdict(), Verdict::Race);
}

#[needs(nvcc)]
#[test]
fn stores_of_one_value_the_first_guess_of_a_cas_and_finished_reads_are_notes() {
    for (kernel, kind) in [
        ("same_value", Kind::WriteWrite),
        ("maximum_by_cas", Kind::ReadWrite),
        ("single_cas", Kind::ReadWrite),
        ("shift_without_fences", Kind::ReadWrite),
        ("atomic_poll_without_fences", Kind::ReadWrite),
    ] {
        assert_eq!(run(kernel, false).verdict(), Verdict::Clean);
        let racy = run(kernel, true);
        assert_eq!(racy.verdict(), Verdict::Benign, "{racy}");
        assert_eq!(racy.report().findings[0].kind, kind);
    }
}

#[needs(nvcc)]
#[test]
fn a_finding_has_its_threads_and_the_name_of_its_memory() {
    let finding = first_finding("vector_over_scalar");
    let sides = finding.accesses.iter();
    let sides = sides.map(|it| (it.space, it.block[0], it.thread[0], it.offset, it.size));
    let global = Some(Space::Global);
    assert_eq!(
        Vec::from_iter(sides),
        [(global, 0, 0, 0, 16), (global, 1, 6, 12, 4)]
    );
    assert_eq!(first_finding("variables").variables(), ["total"]);
    let text = run("between_blocks", true).to_string();
    assert!(text.contains("data race on argument 0's buffer"), "{text}");
}

#[needs(nvcc)]
#[test]
fn a_finding_says_what_the_trouble_is() {
    for (kernel, words) in [
        ("read_only_cache", "read-only cache"),
        ("exit_before_barrier", "exited before the barrier"),
        ("atomic_beside_plain", "only one of the two is atomic"),
        ("atomics_of_two_sizes", "differ in size"),
        ("bulk_store", "wait_group.read"),
    ] {
        let detail = first_finding(kernel).detail.unwrap_or_default();
        assert!(detail.contains(words), "{kernel}: {detail}");
    }
}

#[needs(nvcc)]
#[test]
fn a_fix_is_a_barrier_or_else_says_what_would_help() {
    let fix = |kernel| {
        let mut run = run(kernel, true);
        run.suggest_fixes(Run::FIX_TIME * 100);
        run.report().findings[0].fix.clone().unwrap()
    };
    for (kernel, text) in [
        ("between_lanes", "__syncwarp();"),
        ("between_warps", "__syncthreads();"),
        ("only_global_statements", "__syncthreads();"),
        ("release_without_barrier", "__syncthreads();"),
    ] {
        let fix = fix(kernel);
        assert!(
            matches!(&fix, Fix::Verified(new) if new[0].text == text),
            "{kernel}: {fix:?}"
        );
    }
    for (kernel, words) in [
        ("variables", "use an atomic"),
        ("fence_before_flag", "`__threadfence()`"),
        ("ticket_without_fences", "`__threadfence()`"),
        ("vector_over_scalar", "a second launch"),
        ("read_only_cache", "a plain load"),
        ("flag_in_shared_memory", "a fence"),
    ] {
        let fix = fix(kernel);
        assert!(
            matches!(&fix, Fix::NoBarrier(help) if help.contains(words)),
            "{kernel}: {fix:?}"
        );
    }
}

#[needs(nvcc)]
#[test]
fn global_memory_is_left_alone_unless_it_is_checked() {
    let shared = Options {
        checks: vec![Check::Shared],
        ..Options::default()
    };
    for (backend, options) in [
        (Backend::Cpu, shared),
        (Backend::GpuSim, Options::default()),
    ] {
        let run = run_on(backend, "fence_before_flag", true, &options);
        assert_eq!(run.verdict(), Verdict::Clean, "{run}");
        assert_eq!(run.report().checked, [Check::Shared]);
    }
}

#[needs(nvcc)]
#[test]
fn lock_step_orders_the_lanes_of_a_warp_but_not_warps() {
    let lockstep = Options {
        lockstep_warps: true,
        ..Options::default()
    };
    let verdict = |kernel| run_on(Backend::Cpu, kernel, true, &lockstep).verdict();
    assert_eq!(verdict("between_lanes"), Verdict::Clean);
    assert_eq!(verdict("neighbouring_bytes"), Verdict::Race);
    assert_eq!(verdict("between_warps"), Verdict::Race);
}

#[needs(nvcc)]
#[test]
fn findings_are_the_same_on_one_core_and_on_all() {
    let ptx = format!("{}.ptx", *PTX);
    std::fs::copy(&*PTX, &ptx).unwrap();
    for kernel in [
        "read_only_cache_in_place",
        "atomic_beside_plain",
        "same_value",
        "matrix_store",
        "lock_for_every_thread",
        "fence_barrier_ticket",
        "chain_of_blocks",
        "grid_barrier_comes_early",
        "grid_barrier_in_loop",
        "last_block_by_index",
    ] {
        let findings = |prefix: &[&str]| {
            let options = "--backend cpu --no-fix --format json --grid 63 --block 64 --arg i32[40000] \
                           --arg i32[64] --arg i32[4096] --arg i32=1";
            let mut command = Command::new("env");
            command
                .args(prefix)
                .args([BINARY, "run", &ptx, "--kernel", kernel]);
            let output = command.args(options.split(' ')).output().unwrap();
            let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_ne!(report["verdict"], "clean");
            report["findings"].clone()
        };
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let (_, cores) = status.split_once("Cpus_allowed_list:\t").unwrap();
        let first = cores.split(['-', ',', '\n']).next().unwrap();
        assert_eq!(
            findings(&["taskset", "-c", first]),
            findings(&[]),
            "{kernel}"
        );
    }
}

#[needs(nvcc)]
#[test]
fn copies_textures_and_library_objects_race_only_in_their_faulty_forms() {
    const FILE: &str = "../../memory/sources/global_objects.cu";
    let program = build(FILE, &format!("{SHARED} -w -g -lcuda"));
    let fixed = check("--backend cpu", &[&program]);
    fixed.ends(Verdict::Clean, 0).prints("ok\n");

    let racy = check("--backend cpu --no-fix", &[&program, "racy"]);
    racy.ends(Verdict::Race, 1).prints("ok\n");
    let text = std::fs::read_to_string(source(FILE)).unwrap();
    let kernels = text.lines().filter_map(|line| line.strip_prefix("KERNEL("));
    let kernels = BTreeSet::from_iter(kernels.map(|rest| rest.split(')').next().unwrap()));
    let of = |kernel: &str| {
        let mut findings = racy.report.findings.iter();
        let found = findings.find(|it| it.kernel.contains(kernel) && it.is_global());
        found.unwrap_or_else(|| panic!("{kernel} has no finding"))
    };
    assert_eq!(kernels.len(), 12);
    for kernel in kernels {
        let detail = of(kernel).detail.clone().unwrap_or_default();
        assert_eq!(
            detail.contains("fence.proxy.async"),
            kernel.starts_with("proxy_fence"),
            "{kernel}: {detail}"
        );
    }
    let line = 1 + text
        .lines()
        .position(|it| it.ends_with("// unnamed"))
        .unwrap();
    let buffer = of("pointer_in_memory").accesses[0].buffer.as_ref();
    let name = buffer.unwrap().name();
    assert!(
        name.ends_with(&format!("global_objects.cu:{line}")),
        "{name}"
    );
}
