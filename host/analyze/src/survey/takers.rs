//! Finds the instructions that wait for a load from shared memory, by taking its value.
//!
//! The hardware holds a thread at the first instruction that needs the value, but `ptxas` may move
//! arithmetic past an mbarrier arrival. So only stores, atomics and matrix instructions count.

use std::collections::BTreeMap;

use grace_ptx::flow::{Graph, Node};
use grace_ptx::{Function, Instruction, Place, Reg, Space};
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

/// Follows the value of `load` along every path, to the first instruction that takes it. Each comes
/// with whether the path gets there without passing the load again.
fn follow(function: &Function, graph: &Graph, load: Node) -> FxHashSet<(Node, bool)> {
    let instruction = |node: Node| function.body.get(node as usize)?.instruction();
    let mut loaded = FxHashSet::default();
    instruction(load).inspect(|load| load.visit_written(&mut |reg| _ = loaded.insert(reg)));
    let mut open = vec![(load + 1, true, loaded)];
    // The registers that have been followed from each place where paths join.
    let mut followed = FxHashMap::<(Node, bool), FxHashSet<Reg>>::default();
    let mut found = FxHashSet::default();
    while let Some((node, mut is_latest, mut holders)) = open.pop() {
        if graph.predecessors[node as usize].len() > 1 {
            let known = followed.entry((node, is_latest)).or_default();
            holders.retain(|&reg| known.insert(reg));
        }
        if let Some(instruction) = instruction(node) {
            let mut has_value = false;
            // A matrix product also reads the accumulator that it writes.
            let inputs = if instruction.opcode.name() == "wgmma" {
                &instruction.operands
            } else {
                instruction.sources()
            };
            for input in inputs {
                input.visit_registers(&mut |reg| has_value |= holders.contains(&reg));
            }
            let is_taken = has_value && takes_operands(instruction);
            if is_taken {
                // A call or a return waits for its operands, but no step can go among them.
                let is_passed = instruction.opcode.space() == Some(Space::Param);
                found.insert(if is_passed {
                    (load, true)
                } else {
                    (node, is_latest)
                });
            }
            if instruction.guard.is_none() && (is_taken || waits_for_loads(instruction)) {
                continue;
            }
            instruction.visit_written(&mut |reg| match has_value {
                true => _ = holders.insert(reg),
                false if instruction.guard.is_none() => _ = holders.remove(&reg),
                false => {}
            });
            is_latest &= node != load;
        }
        if let Some((&last, others)) = graph.successors[node as usize]
            .split_last()
            .filter(|_| !holders.is_empty())
        {
            open.extend(
                others
                    .iter()
                    .map(|&next| (next, is_latest, holders.clone())),
            );
            open.push((last, is_latest, holders));
        }
    }
    found
}

fn takes_operands(instruction: &Instruction) -> bool {
    let opcode = &instruction.opcode;
    matches!(
        opcode.name(),
        "st" | "atom" | "red" | "stmatrix" | "mma" | "wmma" | "cp"
    ) || opcode.has("mma_async")
}

/// Whether it is a block's barrier, after which no load is in flight anyway.
fn waits_for_loads(instruction: &Instruction) -> bool {
    let opcode = &instruction.opcode;
    matches!(opcode.name(), "bar" | "barrier") && !opcode.has("warp") && !opcode.has("cluster")
}
