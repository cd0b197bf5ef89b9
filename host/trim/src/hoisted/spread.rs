//! Follows one loaded value to the places where it is used.

use std::collections::BTreeSet;

use grace_ir::flow::Node;
use grace_ir::{Dataflow, describe, written};
use grace_ptx::{Guard, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

use super::body::{Body, Gate};
use super::foresight;

/// A compiler hoists little arithmetic with a load. What takes the value after so many
/// instructions uses it.
const MAX_DEPTH: u32 = 12;
/// The most registers that are followed. A set of them fits in a `u64`.
const MAX_CARRIERS: usize = 64;
/// The most accesses that stand for one load.
const MAX_ACCESSES: usize = 256;

/// A place where the value is used, if a register carries it there.
pub struct Access {
    pub node: Node,
    pub carrier: Reg,
    /// The guard of the instruction at `node`, if it can keep that from using the value.
    pub guard: Option<Guard>,
    /// Before synchronisation: what must hold if the value is to be used after it.
    pub foreseen: Vec<Guard>,
}

#[derive(Default)]
pub struct Spread {
    /// The registers that may hold the value, or something computed from it. The load's is first.
    pub carriers: Vec<Reg>,
    /// The pure instructions that take it from one carrier to another.
    passes: BTreeSet<Node>,
    /// Every other reading of a carrier.
    pub uses: BTreeSet<(Node, Reg)>,
    /// For each statement, the carriers that may be read after it.
    pub live_after: FxHashMap<Node, u64>,
    pub accesses: Vec<Access>,
}

impl Spread {
    /// The spread of what `load` puts in `reg`. Gives `None` if that is an access for every thread.
    pub fn new(body: &Body<'_>, load: Node, reg: Reg) -> Option<Self> {
        let mut spread = Self::default();
        spread.carry(body, reg, 0)?;
        if !spread.may_go_unused(body, load)? {
            return None;
        }
        spread.find_live(body)?;
        spread.place_accesses(body, load)?;
        let count = spread.accesses.len();
        (1..=MAX_ACCESSES).contains(&count).then_some(spread)
    }

    /// The instructions that write a carrier.
    pub fn writers(&self, body: &Body<'_>) -> BTreeSet<Node> {
        let writers = self.carriers.iter().map(|&reg| body.registers.writers(reg));
        writers.flatten().copied().collect()
    }

    /// The carriers whose value this statement passes to its results, each with its gate.
    pub fn passed_by(&self, body: &Body<'_>, node: Node) -> Vec<(Reg, Option<Gate>)> {
        if !self.passes.contains(&node) {
            return Vec::new();
        }
        let mut sources = body.gated_sources(body.registers.at(node));
        sources.retain(|(reg, _)| self.carriers.contains(reg));
        sources
    }

    /// The set that holds just this register, if it is a carrier.
    pub fn bit(&self, reg: Reg) -> u64 {
        let index = self.carriers.iter().position(|&carrier| carrier == reg);
        index.map_or(0, |index| 1 << index)
    }

    fn carry(&mut self, body: &Body<'_>, reg: Reg, depth: u32) -> Option<()> {
        if self.carriers.contains(&reg) {
            return Some(());
        }
        if body.registers.is_formal(reg) || self.carriers.len() == MAX_CARRIERS {
            return None;
        }
        self.carriers.push(reg);
        for &node in body.registers.readers(reg) {
            if self.carriers.len() < MAX_CARRIERS / 2 && may_drop(body, node, reg, depth)? {
                self.passes.insert(node);
                for result in written(body.registers.at(node)) {
                    self.carry(body, result, depth + 1)?;
                }
            } else {
                self.uses.insert((node, reg));
            }
        }
        Some(())
    }

    fn used_at(&self, node: Node) -> impl Iterator<Item = Reg> {
        let uses = self.uses.range((node, Reg(0))..=(node, Reg(u32::MAX)));
        uses.map(|&(_, reg)| reg)
    }

    /// Whether some way from the load, with every gate and guard closed, has no use of the value.
    fn may_go_unused(&self, body: &Body<'_>, load: Node) -> Option<bool> {
        let (mut open, mut seen) = (vec![(load + 1, 1)], FxHashSet::default());
        // Every cycle that the search can enter has a join, so it remembers only those.
        let is_join = |node: Node| body.graph.predecessors(node).len() > 1;
        while let Some((node, mut carrying)) = open.pop() {
            body.spend()?;
            if node == load || node == body.graph.end() || carrying == 0 {
                return Some(true);
            }
            if let Some(instruction) = body.instruction(node) {
                let carries = |reg| carrying & self.bit(reg) != 0;
                let is_certain =
                    |&reg: &Reg| instruction.guard.is_none_or(|guard| guard.reg == reg);
                if self.used_at(node).filter(is_certain).any(carries) {
                    continue;
                }
                let passed = self.passed_by(body, node);
                let passes = (passed.iter()).any(|&(reg, gate)| gate.is_none() && carries(reg));
                let mut results = 0;
                instruction.visit_written(&mut |reg| results |= self.bit(reg));
                carrying = match (passes, instruction.guard) {
                    (true, None) => carrying | results,
                    (true, Some(_)) => carrying,
                    (false, _) => carrying & !results,
                };
            }
            let next = body.graph.successors(node).iter();
            open.extend(
                next.map(|&next| (next, carrying))
                    .filter(|&state| !is_join(state.0) || seen.insert(state)),
            );
        }
        Some(false)
    }

    fn find_live(&mut self, body: &Body<'_>) -> Option<()> {
        for (index, &reg) in self.carriers.iter().enumerate() {
            let readers = body.registers.readers(reg).iter().copied();
            for node in (body.graph).search_back(readers, |node| !body.overwrites(node, reg)) {
                body.spend()?;
                for &before in body.graph.predecessors(node) {
                    *self.live_after.entry(before).or_default() |= 1 << index;
                }
            }
        }
        Some(())
    }

    /// Goes from the load as far as a carrier is live and nothing synchronises.
    fn place_accesses(&mut self, body: &Body<'_>, load: Node) -> Option<()> {
        let (mut open, mut reached) = (vec![load + 1], BTreeSet::from([load + 1]));
        while let Some(node) = open.pop() {
            body.spend()?;
            if self.live_after.contains_key(&node) && !body.may_synchronise(node) {
                let next = body.graph.successors(node).iter();
                open.extend(next.filter(|&&next| reached.insert(next)));
            }
        }
        let mut accesses = Vec::new();
        // The carriers whose marks an earlier access of the same basic block has cleared.
        let mut cleared = FxHashSet::default();
        for node in reached {
            let Some(instruction) = body.instruction(node) else {
                continue;
            };
            let access = |carrier: Reg, foreseen| Access {
                node,
                carrier,
                guard: instruction.guard.filter(|guard| guard.reg != carrier),
                foreseen,
            };
            for carrier in self.used_at(node) {
                let (access, key) = (access(carrier, Vec::new()), (body.block(node), carrier));
                if !cleared.contains(&key) {
                    cleared.extend(access.guard.is_none().then_some(key));
                    accesses.push(access);
                }
            }
            if body.may_synchronise(node) {
                let live = self.live_after.get(&node).copied().unwrap_or(0);
                for &carrier in self
                    .carriers
                    .iter()
                    .filter(|&&reg| live & self.bit(reg) != 0)
                {
                    if !body.overwrites(node, carrier) {
                        let foreseen = foresight::conditions(body, self, node, carrier)?;
                        accesses.push(Access {
                            guard: None,
                            ..access(carrier, foreseen)
                        });
                    }
                }
            }
            for reg in written(instruction) {
                cleared.remove(&(body.block(node), reg));
            }
        }
        self.accesses = accesses;
        Some(())
    }
}

/// Whether the reader of `reg` at `node` only computes something that a thread may yet drop: it
/// has a gate, or leads to one, to a guard or to another basic block.
fn may_drop(body: &Body<'_>, node: Node, reg: Reg, depth: u32) -> Option<bool> {
    body.spend()?;
    let instruction = body.registers.at(node);
    let decides = |node, reg| {
        body.registers
            .at(node)
            .guard
            .is_some_and(|guard| guard.reg == reg)
    };
    if depth == MAX_DEPTH || !describe(instruction).is_pure() || decides(node, reg) {
        return Some(false);
    }
    let sources = body.gated_sources(instruction);
    let is_gated = (sources.iter()).any(|&(source, gate)| source == reg && gate.is_some());
    for result in written(instruction) {
        for &reader in body.registers.readers(result) {
            let is_guarded = body.registers.at(reader).guard.is_some() && !decides(reader, result);
            if is_gated
                || is_guarded
                || body.block(reader) != body.block(node)
                || may_drop(body, reader, result, depth + 1)?
            {
                return Some(true);
            }
        }
    }
    Some(false)
}
