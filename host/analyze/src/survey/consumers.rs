//! Finds the instructions that wait for a load from shared memory, by consuming its value.
//!
//! The hardware holds a thread at the first instruction that needs the value, but `ptxas` may move
//! arithmetic past an mbarrier arrival. So only stores, matrix and warp-level instructions and
//! branches count. A load also stops mattering on a path where none of those will ever consume it.

use std::collections::BTreeMap;

use grace_ir::flow::{Graph, Node};
use grace_ir::{
    AsyncCopy, Collective, Dataflow, Description, Event, Hint, Matrix, Queue, Tcgen05,
    Tcgen05Event, describe, inputs, written,
};
use grace_ptx::{Function, Instruction, Place, Reg, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_at;
use crate::{SiteId, SurveyedKernel};

/// A load whose value an instruction consumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consumed {
    /// The load.
    pub site: SiteId,
    /// False if the load has run again since, as in a loop that loads one turn ahead.
    pub is_latest: bool,
}

/// For each instruction that is the first on some path to consume the value of a load, those loads.
/// It is empty unless a bulk copy or another block can write shared memory after an mbarrier.
pub(super) fn consumers(kernel: &SurveyedKernel<'_>) -> BTreeMap<Place, Vec<Consumed>> {
    let mut consumers = BTreeMap::<Place, Vec<Consumed>>::new();
    let can_overtake = |&(_, event): &(Place, Event)| {
        matches!(event, Event::Bulk(bulk) if bulk.proxy)
            || event.is_mbarrier_update() && kernel.cluster_size() > 1
    };
    if !kernel.events.iter().any(can_overtake) {
        return consumers;
    }
    let mut graphs = FxHashMap::default();
    for (site, info) in (0..).map(SiteId).zip(&kernel.sites) {
        if info.writes || !event_at(kernel, info.place).is_some_and(Event::is_direct_access) {
            continue;
        }
        let function = kernel.module.function(info.place.function);
        let graph = graphs
            .entry(info.place.function)
            .or_insert_with(|| Graph::new(function));
        for (statement, is_latest) in follow(function, graph, info.place.statement, |barrier| {
            barrier.is_block_barrier()
        }) {
            let place = Place {
                statement,
                ..info.place
            };
            consumers
                .entry(place)
                .or_default()
                .push(Consumed { site, is_latest });
        }
    }
    consumers
}

/// The same for each `tcgen05.ld`, up to a wait for it. The loads are given by their places, each as
/// in [`Consumed::is_latest`].
pub(super) fn tensor_consumers(kernel: &SurveyedKernel<'_>) -> BTreeMap<Place, Vec<(Place, bool)>> {
    let (mut consumers, mut graphs) = (BTreeMap::<_, Vec<_>>::new(), FxHashMap::default());
    let is_wait =
        |wait: Description<'_>| wait == Description::Tcgen05(Tcgen05::Wait { for_stores: false });
    for &(load, event) in &kernel.events {
        if !matches!(event, Event::Tcgen05(Tcgen05Event::Access { access, .. }) if !access.writes) {
            continue;
        }
        let function = kernel.module.function(load.function);
        let graph = (graphs.entry(load.function)).or_insert_with(|| Graph::new(function));
        for (statement, is_latest) in follow(function, graph, load.statement, is_wait) {
            let place = Place { statement, ..load };
            consumers.entry(place).or_default().push((load, is_latest));
        }
    }
    consumers
}

/// A statement, and whether the path from the load gets there without passing the load again.
type Point = (Node, bool);

/// One path's knowledge of where the value is.
#[derive(Clone)]
struct Path {
    at: Point,
    /// The registers whose contents depend on it.
    holders: FxHashSet<Reg>,
    /// The latest place that can be traced, unless the path has since forked or may have freed a buffer.
    latest: Option<Point>,
}

/// Follows the value of `load` along every path, to the first instruction that consumes it, or
/// that `finishes` all loads.
fn follow(
    function: &Function,
    graph: &Graph,
    load: Node,
    finishes: fn(Description<'_>) -> bool,
) -> FxHashSet<Point> {
    let loaded = function.instruction(load).map(written);
    let mut open = vec![Path {
        at: (load + 1, true),
        holders: loaded.into_iter().flatten().collect(),
        latest: Some((load, true)),
    }];
    // The registers that have been followed from each place where paths join.
    let mut followed = FxHashMap::<Point, FxHashSet<Reg>>::default();
    let (mut walked, mut needs, mut found) = (Vec::new(), Vec::new(), FxHashSet::default());
    // Where the value has been consumed, but not by an instruction that can be traced.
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
        if let Some(instruction) = function.instruction(node) {
            let description = describe(instruction);
            let is_decided = instruction
                .guard
                .is_some_and(|guard| holders.contains(&guard.reg));
            let has_value = is_decided || reads_any(instruction, holders);
            let is_consumed = has_value && consumes_operands(description);
            match path.latest {
                _ if !is_consumed => {}
                _ if !is_decided && can_be_traced(instruction) => _ = found.insert(from),
                Some(before) => _ = found.insert(before),
                None => beyond.extend(onward.clone()),
            }
            let is_final = (is_consumed || finishes(description))
                && (is_decided || instruction.guard.is_none());
            if is_consumed || is_final {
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
            if may_free_buffer(description) || successors.len() > 1 {
                path.latest = None;
            } else if instruction.guard.is_none() && can_be_traced(instruction) {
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
    found.extend(first_traceable(function, graph, beyond, &needed));
    found
}

/// The `goals`, and every point that leads to one. Each edge has its end first.
fn leading_to(mut goals: Vec<Point>, edges: &mut [(Point, Point)]) -> FxHashSet<Point> {
    edges.sort_unstable();
    let mut leading = FxHashSet::default();
    while let Some(point) = goals.pop() {
        if leading.insert(point) {
            let first = edges.partition_point(|edge| edge.0 < point);
            let into = edges[first..].iter().take_while(|edge| edge.0 == point);
            goals.extend(into.map(|edge| edge.1));
        }
    }
    leading
}

/// The first places that can be traced from `starts` on, short of those where the value is still `needed`.
fn first_traceable(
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
        let traced = function.instruction(node).filter(|i| can_be_traced(i));
        found.extend(traced.map(|_| point));
        if traced.is_none_or(|traced| traced.guard.is_some()) {
            starts.extend(graph.successors(node).iter().map(|&next| (next, is_latest)));
        }
    }
    found
}

fn reads_any(instruction: &Instruction, registers: &FxHashSet<Reg>) -> bool {
    let mut reads = false;
    for input in inputs(instruction) {
        input.visit_registers(&mut |reg| reads |= registers.contains(&reg));
    }
    reads
}

/// Whether `ptxas` leaves it on its side of an mbarrier arrival.
fn consumes_operands(description: Description<'_>) -> bool {
    match description {
        Description::Access(access) => access.writes(),
        Description::Matrix(Matrix::Tiles(tiles)) => tiles.writes,
        Description::Matrix(matrix) => matrix != Matrix::Transpose,
        Description::Collective(collective) => collective != Collective::Elect,
        Description::Tcgen05(instruction) => {
            !matches!(instruction, Tcgen05::Access(load) if !load.writes)
        }
        Description::Mbarrier(_)
        | Description::Copy(_)
        | Description::Fill(_)
        | Description::Group(..)
        | Description::Control(_)
        | Description::Call => true,
        Description::Compute(_)
        | Description::Fence(_)
        | Description::Barrier(_)
        | Description::Stack(_)
        | Description::TensorMap(_)
        | Description::Hint(_)
        | Description::Texture(_)
        | Description::Unknown(_) => false,
    }
}

/// Whether it may let another thread or a copy overwrite what was loaded.
fn may_free_buffer(description: Description<'_>) -> bool {
    match description {
        Description::Group(queue, _) => queue != Queue::Products,
        Description::Copy(copy) => !matches!(copy, AsyncCopy::Store { .. }),
        Description::Mbarrier(_)
        | Description::Barrier(_)
        | Description::Call
        | Description::Tcgen05(_)
        | Description::Unknown(_) => true,
        Description::Compute(_)
        | Description::Fill(_)
        | Description::Access(_)
        | Description::Fence(_)
        | Description::Matrix(_)
        | Description::Collective(_)
        | Description::Control(_)
        | Description::Stack(_)
        | Description::TensorMap(_)
        | Description::Hint(_)
        | Description::Texture(_) => false,
    }
}

/// Whether the code that records an event can go in front of it.
fn can_be_traced(instruction: &Instruction) -> bool {
    let description = describe(instruction);
    let passes_argument = (description.access()).is_some_and(|a| a.space == Some(Space::Param));
    !passes_argument
        && !matches!(
            description,
            Description::Control(_) | Description::Call | Description::Hint(Hint::SetRegisterCount)
        )
}
