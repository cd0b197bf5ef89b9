//! Works out which probes can run before each barrier, and where their entries are kept.
//!
//! An epoch starts at the kernel's entry or after a barrier, and closes at a barrier or at the
//! kernel's end. An event is a probe that logs, or a warp barrier.

use std::collections::{BTreeMap, BTreeSet};

use grace_analyze::{Site, SurveyedKernel, Sync, sync};
use grace_ir::flow::{Graph, Node};
use grace_ir::{Control, control, describe};
use grace_ptx::{Instruction, Place};
use rustc_hash::FxHashSet;

use super::Divergence;
use crate::exits::{Exits, only_exit_follows};
use crate::probes::{Class, Probes};

/// The most registers that hold the entries of one epoch.
const HELD_REGISTERS: u32 = 12;
/// The longest run of reads that is held. Each of them gets code of its own at the barrier.
const HELD_READS: usize = 16;

/// Where an event's entries are until its epoch closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keeping {
    /// In registers. They go in the column only if the epoch is suspect.
    Held,
    /// In the thread's column.
    Column,
}

/// What may be waiting when an epoch closes at one place.
#[derive(Default)]
pub(crate) struct Close {
    /// The events whose entries are kept, in order.
    pub events: Vec<Node>,
    /// Whether one of them writes.
    pub writes: bool,
}

/// The plan for all of a kernel's epochs.
pub(crate) struct Epochs {
    /// An event that is not here is in no epoch with a write, so it needs no entry.
    pub keeping: BTreeMap<Node, Keeping>,
    /// By the barrier, or by the node for the kernel's end.
    pub closes: BTreeMap<Node, Close>,
    /// The events that can run in an epoch, by the node at which it starts.
    pub starts: BTreeMap<Node, BTreeSet<Node>>,
    /// The ways out for threads that must not join in closing the last epoch.
    pub exits: Exits,
    /// The most entries that a thread holds in registers.
    pub held_rows: u32,
}

impl Epochs {
    /// Gives `None` if the kernel needs the general way after all.
    pub fn plan(
        kernel: &SurveyedKernel<'_>,
        probes: &Probes<'_>,
        flow: &Divergence,
    ) -> Option<Self> {
        let planner = Planner::new(kernel, probes, flow)?;
        let mut epochs = Self {
            keeping: BTreeMap::new(),
            closes: BTreeMap::new(),
            starts: BTreeMap::new(),
            exits: Exits::default(),
            held_rows: 0,
        };
        let end = flow.graph.end();
        let mut origins = Vec::new();
        for &at in flow.barriers.iter().chain([&end]) {
            let (events, starts) = planner.look_back([at]);
            let writes = (events.iter()).any(|&e| planner.site(e).is_some_and(|site| site.writes));
            (epochs.keeping).extend(
                events
                    .iter()
                    .filter(|_| writes)
                    .map(|&e| (e, Keeping::Column)),
            );
            epochs.closes.insert(at, Close { events, writes });
            origins.push(starts);
        }
        for (close, starts) in epochs.closes.values_mut().zip(origins) {
            (close.events).retain(|event| epochs.keeping.contains_key(event));
            for start in starts {
                (epochs.starts.entry(start).or_default()).extend(&close.events);
            }
        }
        epochs.hold(&planner);

        // The host holds back what follows a warp barrier until it has the entries of every lane of
        // the mask. A lane that has exited early sends none, so a long epoch would pile up there.
        let has_warp_barriers = epochs.keeping.keys().any(|&e| planner.site(e).is_none());
        let may_spill = epochs.keeping.keys().any(|&e| planner.repeats[e as usize]);
        if planner.departs_with_events()
            || (has_warp_barriers && may_spill && !flow.departures.is_empty())
        {
            return None;
        }
        if epochs.needs_barrier(&epochs.closes[&end]) {
            epochs.exits = planner.exits_beside_last_barrier()?;
        }
        Some(epochs)
    }

    /// For each place where an epoch closes, the numbers of the probes that can have logged.
    pub fn numbers(&self, kernel: &SurveyedKernel<'_>, probes: &Probes<'_>) -> Vec<Vec<u32>> {
        let function = kernel.entry;
        let number = |&statement: &Node| {
            probes
                .at(Place {
                    function,
                    statement,
                })?
                .number
        };
        let of = |close: &Close| close.events.iter().filter_map(number).collect();
        self.closes.values().map(of).collect()
    }

    /// Whether closing takes a barrier. A column may have been sent ahead, and must then be ended.
    pub fn needs_barrier(&self, close: &Close) -> bool {
        close.writes || self.uses_column(&close.events)
    }

    /// Whether any of these events appends to the column as it runs.
    pub fn uses_column<'e>(&self, events: impl IntoIterator<Item = &'e Node>) -> bool {
        (events.into_iter()).any(|event| self.keeping[event] == Keeping::Column)
    }

    /// Moves to registers the probes that have at most one access to log in an epoch.
    fn hold(&mut self, planner: &Planner<'_>) {
        // Beside a warp barrier the order of the entries matters, and the column keeps that. Beside a
        // loop the column may be sent ahead, and should then show all that the thread has done.
        let fills_column = |&event: &Node| planner.site(event).is_none() || planner.loops(event);
        let in_column: FxHashSet<Node> = (self.closes.values())
            .filter(|close| close.events.iter().any(fills_column))
            .flat_map(|close| close.events.iter().copied())
            .collect();
        let mut starts_of: BTreeMap<Node, Vec<Node>> = BTreeMap::new();
        for (&start, events) in &self.starts {
            (events.iter()).for_each(|&event| starts_of.entry(event).or_default().push(start));
        }

        // For each start, the registers that are taken and the entries that they hold.
        let mut taken: BTreeMap<Node, (u32, u32)> = BTreeMap::new();
        for (event, starts) in starts_of {
            let Some(site) = planner.site(event) else {
                continue;
            };
            let rows = Class::rows(site);
            let registers = 1 + rows * u32::from(Class::of(site).stores());
            let has_room =
                |start| taken.get(start).map_or(0, |t| t.0) + registers <= HELD_REGISTERS;
            if planner.is_short(event) && !in_column.contains(&event) && starts.iter().all(has_room)
            {
                self.keeping.insert(event, Keeping::Held);
                for start in starts {
                    let taken = taken.entry(start).or_default();
                    *taken = (taken.0 + registers, taken.1 + rows);
                    self.held_rows = self.held_rows.max(taken.1);
                }
            }
        }
    }
}

struct Planner<'a> {
    kernel: &'a SurveyedKernel<'a>,
    probes: &'a Probes<'a>,
    flow: &'a Divergence,
    /// The control flow of the threads that do not depart, with no edge out of a barrier.
    within: Graph,
    /// For each node, whether it can run twice in an epoch.
    repeats: Vec<bool>,
    is_event: Vec<bool>,
}

impl<'a> Planner<'a> {
    /// Gives `None` if an event is in a called function.
    fn new(
        kernel: &'a SurveyedKernel<'a>,
        probes: &'a Probes<'a>,
        flow: &'a Divergence,
    ) -> Option<Self> {
        let mut is_event = vec![false; flow.graph.nodes().len()];
        for &function in &kernel.functions {
            for (statement, instruction) in kernel.module.function(function).instructions() {
                let probe = probes.at(Place {
                    function,
                    statement,
                });
                if probe.is_some_and(|probe| probe.number.is_some())
                    || matches!(sync(instruction, &kernel.shape), Some(Sync::Warp { .. }))
                {
                    *is_event
                        .get_mut(statement as usize)
                        .filter(|_| function == kernel.entry)? = true;
                }
            }
        }
        let is_barrier = |node| flow.barriers.binary_search(&node).is_ok();
        let within = (flow.without_departures()).filter(|from, _| !is_barrier(from));
        Some(Self {
            kernel,
            probes,
            flow,
            repeats: within.cycles(),
            within,
            is_event,
        })
    }

    fn place(&self, statement: Node) -> Place {
        let function = self.kernel.entry;
        Place {
            function,
            statement,
        }
    }

    fn instruction(&self, node: Node) -> Option<&'a Instruction> {
        self.kernel.module.instruction(self.place(node))
    }

    /// The first site of an event; `None` for a warp barrier.
    fn site(&self, event: Node) -> Option<&'a Site> {
        let probe = self.probes.at(self.place(event))?;
        Some(&self.kernel.sites[probe.sites[0].index()])
    }

    /// Whether an event may have new entries each time round a loop that has no barrier.
    fn loops(&self, event: Node) -> bool {
        let probe = self.probes.at(self.place(event));
        self.repeats[event as usize] && probe.is_none_or(|probe| probe.once.is_none())
    }

    fn is_short(&self, event: Node) -> bool {
        (self.probes.at(self.place(event))).is_some_and(|probe| probe.sites.len() <= HELD_READS)
    }

    /// The events that can run in an epoch before one of `goals`, and where that epoch can start.
    fn look_back(&self, goals: impl IntoIterator<Item = Node>) -> (Vec<Node>, Vec<Node>) {
        let (mut events, mut starts) = (Vec::new(), Vec::new());
        for node in self.within.search_back(goals, |_| true) {
            events.extend(self.is_event[node as usize].then_some(node));
            if node == 0 || self.flow.barriers.binary_search(&(node - 1)).is_ok() {
                starts.push(node);
            }
        }
        events.sort_unstable();
        (events, starts)
    }

    /// For each node, whether a thread that has departed may run it.
    fn departed(&self) -> Vec<bool> {
        (self.flow.graph).after(self.flow.departures.iter().map(|&(_, to)| to))
    }

    /// Whether a thread may exit with entries that no barrier has closed. They would stay in all the
    /// later epochs, even if they are only reads.
    fn departs_with_events(&self) -> bool {
        let (before, _) = self.look_back(self.flow.departures.iter().map(|&(from, _)| from));
        let mut after = self.departed().into_iter().zip(&self.is_event);
        !before.is_empty() || after.any(|(departed, &is_event)| departed && is_event)
    }

    /// Lets threads that depart skip the barrier that is added at the kernel's end. Gives `None` if
    /// such a barrier could wait for ever.
    fn exits_beside_last_barrier(&self) -> Option<Exits> {
        let (graph, end) = (&self.flow.graph, self.flow.graph.end());
        // A lane that exits lets the others' collective go ahead. One that waits at a barrier does not.
        let may_end = self.within.before([end]);
        let is_last = (self.within).after((0..end).filter(|&node| may_end[node as usize]));
        let departed = self.departed();
        let may_wait_for_lanes = |node: Node| {
            let instruction = self.instruction(node);
            instruction
                .is_some_and(|i| describe(i).may_wait_for_threads() || self.calls_collective(i))
        };
        let is_apart = |node: usize| departed[node] || (is_last[node] && self.flow.is_apart[node]);
        if (0..end).any(|node| is_apart(node as usize) && may_wait_for_lanes(node)) {
            return None;
        }

        let is_exit = only_exit_follows(self.kernel.module.function(self.kernel.entry));
        let stays = self.flow.without_departures().after([0]);
        let mut exits = Exits::default();
        for from in (0..end).filter(|&node| !is_exit[node as usize]) {
            // `ptxas` would have departing lanes wait at shared code for lanes that wait for them.
            if departed[from as usize] && stays[from as usize] {
                return None;
            }
            let transfer = self.instruction(from).and_then(control);
            for &to in graph.successors(from) {
                let departs = departed[from as usize] || self.flow.departures.contains(&(from, to));
                if !departs || !is_exit[to as usize] {
                    continue;
                }
                if transfer == Some(Control::Switch) {
                    return None;
                }
                // A jump to the very next statement may be taken or not.
                let is_jump = to != from + 1 || graph.successors(from).len() == 1;
                if transfer.is_some_and(|to| to != Control::Trap) && is_jump {
                    exits.jumps.insert(from as usize, 0);
                }
                if to == from + 1 {
                    exits.falls.insert(from as usize, 0);
                }
            }
        }
        Some(exits)
    }

    fn calls_collective(&self, instruction: &Instruction) -> bool {
        let (kernel, module) = (self.kernel, self.kernel.module);
        let callees = kernel.functions.iter().filter(|&&id| id != kernel.entry);
        let mut called = callees.flat_map(|&id| module.function(id).instructions());
        instruction.call().is_some() && called.any(|(_, i)| describe(i).may_wait_for_threads())
    }
}
