//! Breaks the synchronisation of the benchmarks, one instruction at a time.

use grace_engine::Backend;
use grace_launch::Launch;
use grace_report::Verdict;

use super::{BENCHMARKS, check, is_proved, small_benchmark, summary};

/// What to put in the place of one instruction, which is given with its guard and no semicolon.
fn changes(guard: &str, opcode: &str, operands: &[&str]) -> Vec<String> {
    let with =
        |opcode: &str, operands: &[&str]| format!("{guard} {opcode} {};", operands.join(", "));
    let last = |operation: &str, by: i32| {
        let (last, others) = operands.split_last().unwrap();
        let changed = with(opcode, &[others, &["%changed"]].concat());
        format!("{{ .reg .b32 %changed; {operation} %changed, {last}, {by}; {changed} }}")
    };
    let relaxed = || with(&opcode.replace(".shared", ".relaxed.cta.shared"), operands);
    let is = |prefix| opcode.starts_with(prefix);
    let deleted = String::new();
    if is("mbarrier.try_wait") {
        vec![
            with("setp.eq.u32", &[operands[0], "0", "0"]),
            relaxed(),
            last("xor.b32", 1),
        ]
    } else if is("mbarrier.arrive.expect_tx") {
        let plain = with(&opcode.replace(".expect_tx", ""), &operands[..2]);
        vec![
            deleted,
            relaxed(),
            plain,
            last("add.s32", 16),
            last("add.s32", -16),
        ]
    } else if is("mbarrier.arrive") {
        vec![
            deleted,
            relaxed(),
            with(opcode, &[operands, &["2"]].concat()),
        ]
    } else if is("mbarrier.init") {
        vec![deleted, last("add.s32", 1), last("add.s32", -1)]
    } else if opcode.contains("wait_group") {
        let more = operands[0].parse::<u32>().unwrap() + 1;
        vec![deleted, with(opcode, &[&more.to_string()])]
    } else if is("bar.sync") {
        vec![deleted, with("bar.warp.sync", &["-1"])]
    } else if is("barrier.cluster.arrive") {
        vec![deleted, with("barrier.cluster.arrive.relaxed", &[])]
    } else if is("fence.proxy") {
        vec![deleted, with("fence.acq_rel.cta", &[])]
    } else if ["bar", "fence", "commit_group"]
        .iter()
        .any(|word| opcode.split('.').any(|part| part.starts_with(word)))
        || is("mbarrier")
    {
        vec![deleted]
    } else {
        Vec::new()
    }
}

/// Each change to the launch's kernel, as the number of a line of its PTX and what that becomes.
fn edits(launch: &Launch) -> Vec<(usize, String)> {
    let (lines, mut all) = (Vec::from_iter(launch.ptx.lines()), Vec::new());
    for (_, instruction) in launch.kernel().instructions() {
        let (index, opcode) = (instruction.line as usize - 1, instruction.opcode.as_str());
        let Some((before, rest)) = lines[index].split_once(opcode) else {
            continue;
        };
        let (before, guard) = before.split_at(before.rfind('@').unwrap_or(before.len()));
        let (operands, after) = rest.split_once(';').unwrap_or((rest, ""));
        let operands = Vec::from_iter(operands.split(',').map(str::trim));
        let changed = changes(guard, opcode, &operands).into_iter();
        all.extend(changed.map(|text| (index, format!("{before}{text}{after}"))));
    }
    all
}

fn mutant(launch: &Launch, (index, text): &(usize, String)) -> Launch {
    let mut lines = Vec::from_iter(launch.ptx.lines());
    lines[*index] = text;
    let (name, arguments) = (&launch.kernel().name, launch.arguments.clone());
    Launch::new(
        "mutant.ptx",
        &lines.join("\n"),
        name,
        launch.shape,
        arguments,
    )
    .unwrap()
}

/// Holds mutants against `--no-static`, and tells how many have an error.
fn compare(name: &str, launch: &Launch, edits: &[&(usize, String)]) -> usize {
    let has_error = |edit: &&&(usize, String)| {
        let mutant = mutant(launch, edit);
        let [with, without] =
            [true, false].map(|prune| summary(&check(&mutant, Backend::Cpu, prune)));
        assert_eq!(with, without, "{name}, line {}: {}", edit.0 + 1, edit.1);
        !matches!(without.0, Verdict::Clean | Verdict::Benign)
    };
    edits.iter().filter(has_error).count()
}

/// Tries one in `step` of a kernel's mutants. One that is not proved is traced either way, and is run
/// only if `runs_all`. Gives how many were proved, and how many not.
fn try_mutants(name: &str, step: usize, runs_all: bool) -> [usize; 2] {
    let launch = small_benchmark(name);
    let edits = edits(&launch);
    let (proved, traced): (Vec<_>, Vec<_>) =
        (edits.iter().step_by(step)).partition(|edit| is_proved(&mutant(&launch, edit)));
    assert_eq!(compare(name, &launch, &proved), 0);
    println!("{name}: {} proved, {} traced", proved.len(), traced.len());
    if runs_all {
        println!("{name}: {} with an error", compare(name, &launch, &traced));
    }
    [proved.len(), traced.len()]
}

#[test]
fn some_mutants_have_the_findings_of_a_trace() {
    let counts = BENCHMARKS.map(|name| try_mutants(name, 11, false));
    let [proved, traced] = [0, 1].map(|side| counts.iter().map(|both| both[side]).sum::<usize>());
    assert!(proved >= 5 && traced >= 15, "{counts:?}");
}

#[test]
#[ignore = "it takes minutes"]
fn all_mutants_have_the_findings_of_a_trace() {
    std::thread::scope(|scope| {
        for name in BENCHMARKS {
            scope.spawn(move || assert_ne!(try_mutants(name, 1, true), [0, 0]));
        }
    });
}
