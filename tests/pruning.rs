//! Pruning hides nothing: the findings are the same with and without the static analyser.

mod generator;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use grace_analyze::Treatment;
use grace_engine::{Backend, Options, Session};
use grace_ir::Dataflow;
use grace_launch::{Argument, Launch};
use grace_ptx::{Shape, Statement};
use grace_report::{Check, Kind, Report, Scope, Severity, Verdict};

/// How many kernels are generated, unless `GRACE_SEEDS` gives a range such as `0..100000`.
const SEEDS: u64 = 120;

/// A finding without its witness: the lines are those of the PTX, in order.
type Summary = (Kind, Severity, Vec<u32>, Vec<Scope>);

fn findings(launch: &Launch, prune: bool, lockstep_warps: bool) -> BTreeSet<Summary> {
    let options = Options {
        prune,
        lockstep_warps,
        ..Options::default()
    };
    let mut session = Session::open(Backend::Cpu).unwrap();
    let report = session.check(launch, &options).unwrap().report;
    let summaries = report.findings.into_iter().map(|finding| {
        let mut lines: Vec<u32> = finding.accesses.iter().map(|a| a.at.line).collect();
        lines.sort_unstable();
        (finding.kind, finding.severity, lines, finding.scopes)
    });
    summaries.collect()
}

/// Whether a run may have been cut short: one that traces copies ends at an out-of-bounds access, and how
/// far the other blocks have come by then is a matter of timing.
fn ends_early(launch: &Launch, findings: &BTreeSet<Summary>) -> bool {
    launch.ptx.contains("cp.async")
        && findings
            .iter()
            .any(|finding| finding.0 == Kind::OutOfBounds)
}

/// Compares the findings with and without pruning, and tells whether there are any.
fn compare(launch: &Launch, name: &str) -> bool {
    let [found, _] = [false, true].map(|lockstep| {
        let all = findings(launch, false, lockstep);
        let pruned = findings(launch, true, lockstep);
        if !(ends_early(launch, &all) && ends_early(launch, &pruned)) {
            assert_eq!(pruned, all, "{name}, lock-step {lockstep}:\n{}", launch.ptx);
        }
        !all.is_empty()
    });
    found
}

/// How many sites are pruned, and how many there are.
fn pruned(launch: &Launch) -> (usize, usize) {
    let sites = grace_engine::analyze(launch).sites;
    let pruned = sites.iter().filter(|s| s.treatment == Treatment::Pruned);
    (pruned.count(), sites.len())
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests")
        .join(name)
}

/// The benchmark's kernels with small buffers. If `shrink`, their grids and sizes fit those.
fn benchmarks(shrink: bool) -> Vec<(String, Launch)> {
    let scratch = tempfile::tempdir().unwrap();
    let ptx = "kernels.ptx";
    std::fs::copy(folder("bench").join(ptx), scratch.path().join(ptx)).unwrap();
    let entries = std::fs::read_dir(folder("bench")).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|e| e == "toml"));
    paths.sort();
    let load = |path: &PathBuf| {
        let text = std::fs::read_to_string(path).unwrap();
        let lines: Vec<String> = text.lines().map(|line| smaller(line, shrink)).collect();
        let copy = scratch.path().join("launch.toml");
        std::fs::write(&copy, lines.join("\n")).unwrap();
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        (name, Launch::from_file(&copy).unwrap())
    };
    paths.iter().map(load).collect()
}

/// One line of a benchmark's launch file, for a smaller launch.
fn smaller(line: &str, shrink: bool) -> String {
    match line.split_once("len = ") {
        Some((before, after)) => {
            format!(
                "{before}len = 4096{}",
                after.trim_start_matches(char::is_numeric)
            )
        }
        None if shrink && line.starts_with("grid") => "grid = [1, 1, 1]".into(),
        None if shrink && line.contains("{ u32 =") => "{ u32 = 64 },".into(),
        None => line.into(),
    }
}

/// The launch with each of its barriers deleted in turn, and the line of that barrier.
fn mutants(launch: &Launch) -> impl Iterator<Item = (u32, Launch)> {
    let functions = launch.module.reachable(launch.entry).into_iter();
    functions.flat_map(move |id| {
        let instructions = launch.module.function(id).instructions();
        let barriers = instructions.filter(|(_, instruction)| {
            grace_analyze::sync(instruction, &launch.shape).is_some()
                && instruction.destination().is_none()
        });
        barriers.map(move |(statement, barrier)| {
            let mut mutant = launch.clone();
            let body = &mut mutant.module.functions[id.index()].body;
            body[statement as usize] = Statement::Pragma("\"nounroll\"".into());
            (barrier.line, mutant)
        })
    })
}

/// Compares every mutant of each launch, and counts them and those in which something is found.
fn compare_mutants(launches: &[(String, Launch)]) -> (usize, usize) {
    let (mut total, mut racy) = (0, 0);
    for (name, launch) in launches {
        for (line, mutant) in mutants(launch) {
            total += 1;
            racy += usize::from(compare(&mutant, &format!("{name} without line {line}")));
        }
    }
    (total, racy)
}

fn corpus(wanted: impl Fn(&grace_corpus::Case) -> bool) -> Vec<(String, Launch)> {
    let cases = grace_corpus::cases(&folder("corpus")).unwrap();
    let load = |case: &grace_corpus::Case| {
        (
            case.name.clone(),
            Launch::from_file(case.launch_file()).unwrap(),
        )
    };
    cases.iter().filter(|case| wanted(case)).map(load).collect()
}

#[test]
fn most_of_the_benchmark_needs_no_probe() {
    let (mut with_probes, mut counts) = (Vec::new(), (0, 0));
    for (name, launch) in benchmarks(false) {
        let (pruned, all) = pruned(&launch);
        counts = (counts.0 + pruned, counts.1 + all);
        if pruned < all {
            with_probes.push((name, all - pruned));
        }
    }
    let expected = [("compact", 2), ("counting_sort", 1), ("radix_split", 2)];
    assert_eq!(
        with_probes,
        expected.map(|(name, probes)| (name.to_owned(), probes))
    );
    assert!(counts.0 * 100 >= counts.1 * 80, "{counts:?}");
}

#[test]
fn pruning_hides_nothing_in_the_corpus() {
    let launches = corpus(|case| case.tier != "hang");
    let racy = launches
        .iter()
        .filter(|(name, launch)| compare(launch, name));
    assert!(racy.count() > 20);
}

#[test]
fn pruning_hides_nothing_when_a_barrier_of_the_corpus_is_deleted() {
    let launches = corpus(|case| case.tier == "core" && case.verdict == "clean");
    let (total, racy) = compare_mutants(&launches);
    assert!(total > 50 && 2 * racy > total, "{racy} of {total}");
}

#[test]
fn pruning_hides_nothing_when_a_barrier_of_the_benchmark_is_deleted() {
    let (total, racy) = compare_mutants(&benchmarks(true));
    assert!(total > 50 && 2 * racy > total, "{racy} of {total}");
}

#[test]
fn pruning_hides_nothing_in_generated_kernels() {
    let seeds = std::env::var("GRACE_SEEDS").map_or(0..SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("GRACE_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut total, mut racy, mut racy_and_pruned, mut all_pruned) = (0, 0, 0, 0);
    for seed in seeds {
        let launch = generator::launch(seed, false);
        let is_racy = compare(&launch, &format!("seed {seed}"));
        let (pruned, sites) = pruned(&launch);
        total += 1;
        racy += usize::from(is_racy);
        racy_and_pruned += usize::from(is_racy && pruned > 0);
        all_pruned += usize::from(pruned == sites);
    }
    let counts = [racy, racy_and_pruned, all_pruned];
    println!("of {total} kernels, racy, racy with a pruned site, and all pruned: {counts:?}");
    assert!(
        counts.iter().all(|count| count * 5 > total),
        "{counts:?} of {total}"
    );
}

/// A kernel of 64 threads whose `body` finds the generic address of the tile in `%tile`. It is
/// copied a bit at a time through a predicate, which the survey does not follow. `%own` is the
/// shared address of the thread's own word, and `%next` the generic address of the next thread's.
fn with_hidden_address(body: &str) -> Launch {
    let ptx = format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .visible .entry hidden(.param .u64 data) {{
        .shared .align 32 .b8 tile[1024];
        .reg .b32 %t, %own, %r<8>; .reg .b64 %from, %tile, %next, %data, %bit, %x; .reg .pred %p;
        ld.param.u64 %data, [data]; cvta.shared.u64 %from, tile; mov.u64 %tile, 0; mov.u64 %bit, 1;
        copy: and.b64 %x, %from, %bit; setp.ne.u64 %p, %x, 0; @%p or.b64 %tile, %tile, %bit;
        shl.b64 %bit, %bit, 1; setp.ne.u64 %p, %bit, 0; @%p bra copy;
        mov.u32 %t, %tid.x; mov.u32 %own, tile; mad.lo.u32 %own, %t, 4, %own;
        mad.wide.u32 %next, %t, 4, %tile; add.u64 %next, %next, 4;
        {body}
        ret; }}"
    );
    let shape = Shape {
        grid: [2, 1, 1],
        block: [64, 1, 1],
        shared_bytes: 0,
    };
    let arguments = vec![Argument::buffer(&[0_u32; 64])];
    Launch::new("hidden.ptx", &ptx, "hidden", shape, arguments).unwrap()
}

/// The reports of a launch on both emulated backends, by default and with `--no-static`.
fn emulated_reports(launch: &Launch) -> impl Iterator<Item = (bool, Report)> {
    let ways = [Backend::Cpu, Backend::GpuSim].map(|backend| [(backend, true), (backend, false)]);
    ways.into_iter().flatten().map(|(backend, prune)| {
        let options = Options {
            checks: vec![Check::Shared],
            prune,
            ..Options::default()
        };
        let checked = Session::open(backend).unwrap().check(launch, &options);
        (prune, checked.unwrap().report)
    })
}

#[test]
fn a_generic_access_is_checked_though_its_address_is_hidden() {
    let fragment = "{%r0, %r1, %r2, %r3}";
    for access in [
        "ld.u32 %r0, [%next]; st.global.u32 [%data], %r0;",
        "st.u32 [%next], 99;",
        "atom.add.u32 %r0, [%next], 1;",
        // The mbarrier has the kernel traced, and the atomic is then traced though it is no site.
        "atom.acquire.gpu.add.u32 %r0, [%next], 1; @%p mbarrier.inval.shared.b64 [tile+512];",
        &format!("wmma.load.c.sync.aligned.row.m16n16k16.f16 {fragment}, [%tile];"),
    ] {
        for (barrier, verdict) in [("", Verdict::Race), ("bar.sync 0;", Verdict::Clean)] {
            let body = format!("st.shared.u32 [%own], %t; {barrier}\n{access}");
            let launch = with_hidden_address(&body);
            let seen = grace_engine::analyze(&launch).stats.sites;
            for (_, report) in emulated_reports(&launch) {
                assert_eq!(report.verdict(), verdict, "{body}: {report:?}");
                assert_eq!(report.stats.sites, seen + 1, "{body}");
            }
        }
    }
}

#[test]
fn a_hidden_access_at_the_end_of_a_long_launch_is_checked() {
    let mut launch = with_hidden_address(
        "mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; setp.lt.u32 %p, %r1, 12000000; @%p bra again;
        st.shared.u32 [%own], %t; st.u32 [%next], %r1;",
    );
    (launch.shape.grid, launch.shape.block) = ([1; 3], [32, 1, 1]);
    let mut session = Session::open(Backend::GpuSim).unwrap();
    let report = session.check(&launch, &Options::default()).unwrap().report;
    assert_eq!(report.verdict(), Verdict::Race, "{report:?}");
}

#[test]
fn a_hidden_access_that_cannot_be_a_site_is_named() {
    let launch = with_hidden_address("st.v4.u64 [%tile], {%x, %x, %x, %x};");
    for (_, report) in emulated_reports(&launch) {
        assert_eq!(report.verdict(), Verdict::Incomplete);
        let reasons = Vec::from_iter(report.unchecked.iter().map(|gap| &*gap.reason));
        let reason = "`st.v4.u64` reached shared memory by an address that was taken to lie elsewhere, so it was not checked";
        assert_eq!(reasons, [reason]);
    }
}

#[test]
fn a_generic_access_to_global_memory_is_a_site_only_with_no_static() {
    let body = "mad.wide.u32 %data, %t, 4, %data; st.u32 [%data], %t;";
    let with_tile = with_hidden_address(body);
    let ptx = (with_tile.ptx.replace(".shared .align", ".global .align"))
        .replace("cvta.shared", "cvta.global")
        .replace("mov.u32 %own, tile", "mov.u32 %own, 0");
    let (shape, arguments) = (with_tile.shape, with_tile.arguments.clone());
    let without = Launch::new("global.ptx", &ptx, "hidden", shape, arguments).unwrap();
    for (prune, report) in [&with_tile, &without]
        .into_iter()
        .flat_map(emulated_reports)
    {
        assert_eq!(report.verdict(), Verdict::Clean, "{report:?}");
        assert_eq!(report.stats.sites, u64::from(!prune));
    }
}
