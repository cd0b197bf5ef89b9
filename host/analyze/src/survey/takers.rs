//! Finds the instructions that wait for a load from shared memory, by taking its value.
//!
//! The hardware holds a thread at the first instruction that needs the value, but `ptxas` may move
//! arithmetic past an mbarrier arrival. So only stores, matrix and warp-level instructions and
//! branches count. A load also stops mattering on a path where none of those will ever take it.

use std::collections::BTreeMap;

use grace_ir::flow::{Graph, Node};
use grace_ptx::{Function, Instruction, Place, Reg, Space, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use super::op::Op;
use super::op_at;
use crate::{Kernel, SiteId};

/// A load whose value an instruction takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Taken {
    /// The load.
    pub site: SiteId,
    /// False if the load has run again since, as in a loop that loads one turn ahead.
    pub is_latest: bool,
}

/// For each instruction that is the first on some path to take the value of a load, those loads.
/// It is empty unless a bulk copy or another block can write shared memory after an mbarrier.
pub(super) fn takers(kernel: &Kernel<'_>) -> BTreeMap<Place, Vec<Taken>> {
    let mut takers = BTreeMap::<Place, Vec<Taken>>::new();
    let can_overtake = |op| match op {
        Op::Bulk { proxy, .. } => proxy,
        Op::MbarrierUpdate { .. } => kernel.cluster_size() > 1,
        _ => false,
    };
    if !kernel.events.iter().any(|event| can_overtake(event.op)) {
        return takers;
    }
    let mut graphs = FxHashMap::default();
    for (site, info) in (0..).map(SiteId).zip(&kernel.sites) {
        let is_load = matches!(
            op_at(kernel, info.place),
            Some(
                Op::Access
                    | Op::Volatile { .. }
                    | Op::Atomic { .. }
                    | Op::Matrix { .. }
                    | Op::Rows { .. }
            )
        );
        if info.writes || !is_load {
            continue;
        }
        let function = kernel.module.function(info.place.function);
        let graph = graphs
            .entry(info.place.function)
            .or_insert_with(|| Graph::new(function));
        for (statement, is_latest) in follow(function, graph, info.place.statement) {
            let place = Place {
                statement,
                ..info.place
            };
            takers
                .entry(place)
                .or_default()
                .push(Taken { site, is_latest });
        }
    }
    takers
}

/// A statement, and whether the path from the load gets there without passing the load again.
type Point = (Node, bool);

/// One path's knowledge of where the value is.
#[derive(Clone)]
struct Path {
    at: Point,
    /// The registers whose contents depend on it.
    holders: FxHashSet<Reg>,
    /// The latest place for a step, unless the path has since forked or may have freed a buffer.
    latest: Option<Point>,
}

/// Follows the value of `load` along every path, to the first instruction that takes it.
fn follow(function: &Function, graph: &Graph, load: Node) -> FxHashSet<Point> {
    let instruction = |node: Node| function.body.get(node as usize)?.instruction();
    let mut holders = FxHashSet::default();
    instruction(load).inspect(|load| load.visit_written(&mut |reg| _ = holders.insert(reg)));
    let mut open = vec![Path {
        at: (load + 1, true),
        holders,
        latest: Some((load, true)),
    }];
    // The registers that have been followed from each place where paths join.
    let mut followed = FxHashMap::<Point, FxHashSet<Reg>>::default();
    let (mut walked, mut needs, mut found) = (Vec::new(), Vec::new(), FxHashSet::default());
    // Where the value has been taken, but not by an instruction that can be a step.
    let mut beyond = Vec::new();
    while let Some(mut path) = open.pop() {
        let (from @ (node, is_latest), holders) = (path.at, &mut path.holders);
        if graph.predecessors(node).len() > 1 {
            let known = followed.entry(from).or_default();
            holders.retain(|&reg| known.insert(reg));
        }
        if holders.is_empty() {
            continue;
        }
        let successors = graph.successors(node);
        let onward = successors
            .iter()
            .map(|&next| (next, is_latest && node != load));
        if let Some(instruction) = instruction(node) {
            let is_decided = instruction
                .guard
                .is_some_and(|guard| holders.contains(&guard.reg));
            let has_value = is_decided || reads_any(instruction, holders);
            let is_taken = has_value && takes_operands(instruction);
            match path.latest {
                _ if !is_taken => {}
                _ if !is_decided && can_be_step(instruction) => _ = found.insert(from),
                Some(before) => _ = found.insert(before),
                None => beyond.extend(onward.clone()),
            }
            let is_final = (is_taken || waits_for_loads(instruction))
                && (is_decided || instruction.guard.is_none());
            if is_taken || is_final {
                needs.push(from);
            }
            if is_final {
                continue;
            }
            instruction.visit_written(&mut |reg| match has_value {
                true => _ = holders.insert(reg),
                false if instruction.guard.is_none() => _ = holders.remove(&reg),
                false => {}
            });
            let may_free = matches!(
                instruction.opcode.name(),
                "mbarrier" | "bar" | "barrier" | "cp" | "call"
            );
            if may_free || successors.len() > 1 {
                path.latest = None;
            } else if instruction.guard.is_none() && can_be_step(instruction) {
                path.latest = Some(from);
            }
        }
        for (at, path) in onward.zip(std::iter::repeat_n(path, successors.len())) {
            walked.push((at, from));
            open.push(Path { at, ..path });
        }
    }
    let needed = leading_to(needs, &mut walked);
    let dropped = walked
        .iter()
        .filter(|(to, from)| needed.contains(from) && !needed.contains(to));
    beyond.extend(dropped.map(|&(to, _)| to));
    found.extend(first_steps(function, graph, beyond, &needed));
    found
}

/// The `goals`, and every point that leads to one. Each edge has its end first.
fn leading_to(mut goals: Vec<Point>, edges: &mut [(Point, Point)]) -> FxHashSet<Point> {
    edges.sort_unstable();
    let mut leading = FxHashSet::default();
    while let Some(point) = goals.pop() {
        if leading.insert(point) {
            let into = &edges[edges.partition_point(|edge| edge.0 < point)..];
            goals.extend(
                into.iter()
                    .take_while(|edge| edge.0 == point)
                    .map(|edge| edge.1),
            );
        }
    }
    leading
}

/// The first places for a step from `starts` on, short of those where the value is still `needed`.
fn first_steps(
    function: &Function,
    graph: &Graph,
    mut starts: Vec<Point>,
    needed: &FxHashSet<Point>,
) -> Vec<Point> {
    let (mut seen, mut found) = (FxHashSet::default(), Vec::new());
    while let Some(point @ (node, is_latest)) = starts.pop() {
        if needed.contains(&point) || !seen.insert(point) {
            continue;
        }
        let instruction = function
            .body
            .get(node as usize)
            .and_then(Statement::instruction);
        let step = instruction.filter(|instruction| can_be_step(instruction));
        found.extend(step.map(|_| point));
        if step.is_none_or(|step| step.guard.is_some()) {
            starts.extend(graph.successors(node).iter().map(|&next| (next, is_latest)));
        }
    }
    found
}

fn reads_any(instruction: &Instruction, registers: &FxHashSet<Reg>) -> bool {
    // A matrix product also reads the accumulator that it writes.
    let inputs = match instruction.opcode.name() {
        "wgmma" => &instruction.operands,
        _ => instruction.sources(),
    };
    let mut reads = false;
    for input in inputs {
        input.visit_registers(&mut |reg| reads |= registers.contains(&reg));
    }
    reads
}

#[rustfmt::skip]
fn takes_operands(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode.name(),
        "st" | "atom" | "red" | "cp" | "mbarrier" | "stmatrix" | "mma" | "wmma" | "wgmma"
        | "shfl" | "vote" | "redux" | "match" | "bra" | "brx" | "call" | "ret" | "exit" | "trap"
    )
}

/// Whether the code that records a step can go in front of it.
fn can_be_step(instruction: &Instruction) -> bool {
    let opcode = &instruction.opcode;
    !matches!(
        opcode.name(),
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "setmaxnreg"
    ) && opcode.space() != Some(Space::Param)
}

/// Whether it is a block's barrier, after which no load is in flight anyway.
fn waits_for_loads(instruction: &Instruction) -> bool {
    let opcode = &instruction.opcode;
    matches!(opcode.name(), "bar" | "barrier") && !opcode.has("warp") && !opcode.has("cluster")
}
