//! Removes every operation and branch that no event depends on, and grades the rest.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use grace_ir::Event;
use grace_ir::flow::{Graph, Node};
use grace_ptx::Space;

use super::{Block, Draft, Operator, Position, graph};
use crate::SiteId;
use crate::prove::program::{Action, BlockId, End, Exchange, Slot, Step};

/// A branch that decides more blocks than this is not taken for a detour.
const MAX_DETOUR: usize = 256;
/// What keeps no branch in the slice. Where code that has one is skipped, it is taken to happen.
const EFFECTS: [Action; 2] = [Action::WriteGlobal, Action::ReadFlag];

/// How much depends on a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    #[default]
    Nothing,
    /// Whether a detour is taken.
    Detour,
    Exact,
}

#[derive(Clone, Copy)]
enum Item {
    Slot(Slot),
    Op(BlockId, usize),
    /// Whether a block runs. If the need is for less than [`Need::Exact`], a detour may be taken
    /// both ways, but any other branch must still be decided.
    Block(BlockId),
}

/// What is needed of each operation and branch.
struct Needs {
    slots: Vec<Need>,
    ops: Vec<Vec<Need>>,
    blocks: Vec<Need>,
    branches: Vec<bool>,
    /// The exchanges whose lanes could meet those of one that is needed. See [`Draft::rivals`].
    rivals: BTreeSet<Position>,
}

fn is_access(event: Event) -> bool {
    event.is_direct_access() || matches!(event, Event::Copy { .. } | Event::Use)
}

impl Draft<'_> {
    /// Code that is skipped may never have finished, so this only adds behaviour.
    pub(super) fn slice(&mut self, has_detours: bool) {
        // Loops and shuffles of the data hide detours, so those are looked for once they are gone.
        for knows_detours in [false, has_detours] {
            self.sort();
            let rejoins = self.rejoins();
            let needs = self.needs(&rejoins, knows_detours);
            let flow = graph(&self.blocks);
            let effects = EFFECTS
                .map(|action| Vec::from_iter(self.blocks.iter().map(|block| block.effect(action))));
            for (id, block) in self.blocks.iter_mut().enumerate() {
                let mut of_ops = needs.ops[id].iter().copied().enumerate();
                block.ops.retain_mut(|op| {
                    let (index, need) = of_ops.next().unwrap_or_default();
                    op.is_exact = need == Need::Exact;
                    op.step
                        .to
                        .take_if(|slot| needs.slots[slot.index()] == Need::Nothing);
                    if op.step.action == Action::WriteGlobal {
                        op.step.from.clear();
                    }
                    // Only its mask is left, so that the run can check which lanes meet there.
                    let is_rival = need == Need::Nothing && needs.rivals.contains(&(id, index));
                    if is_rival {
                        op.step.from.drain(..op.step.from.len() - 1);
                    }
                    need != Need::Nothing
                        || is_rival
                        || matches!(op.step.action, Action::Event(_) | Action::Trap)
                        || EFFECTS.contains(&op.step.action)
                });
                if matches!(block.end, End::Branch { .. }) && !needs.branches[id] {
                    block.end = End::Jump(rejoins[id] as BlockId);
                    for of_blocks in &effects {
                        let mut skipped = flow.between(id as Node, rejoins[id]);
                        block
                            .ops
                            .extend(skipped.find_map(|node| of_blocks[node as usize].clone()));
                    }
                }
                block.ops.dedup_by(|a, b| {
                    a.step.action == b.step.action && EFFECTS.contains(&a.step.action)
                });
            }
        }
        self.straighten();
    }

    /// Appends to each block the one that it jumps to, if nothing else leads there.
    fn straighten(&mut self) {
        self.sort();
        let flow = graph(&self.blocks);
        for id in 0..self.blocks.len() {
            while let End::Jump(next) = self.blocks[id].end
                && (id + 1..self.blocks.len() - 1).contains(&next)
                && flow.predecessors(next as Node).len() == 1
            {
                let Block {
                    ops, end, place, ..
                } = std::mem::take(&mut self.blocks[next]);
                let block = &mut self.blocks[id];
                block.ops.extend(ops);
                (block.end, block.place) = (end, place);
            }
        }
    }

    /// For each block, the first that all its paths pass. A loop with no way out is given one.
    pub(super) fn rejoins(&self) -> Vec<Node> {
        let flow = graph(&self.blocks);
        let may_end = flow.before([flow.end()]);
        let successors = |id: Node| {
            let way_out = (!may_end[id as usize]).then_some(flow.end());
            flow.successors(id).iter().copied().chain(way_out)
        };
        Graph::from_successors(flow.nodes().map(successors)).post_dominators()
    }

    /// For each branch that starts a detour: where that ends, and its blocks.
    pub(super) fn detours(&self) -> Vec<Option<(BlockId, Vec<BlockId>)>> {
        let (flow, rejoins) = (graph(&self.blocks), self.rejoins());
        let is_quiet = |step: &Step| match step.action {
            Action::Event(number) => is_access(self.traced.all[number as usize].event),
            Action::Exchange(_) | Action::Trap => false,
            Action::Compute(_)
            | Action::Opaque(_)
            | Action::Special(_)
            | Action::ParamToGeneric
            | Action::MapAddress
            | Action::Load { .. }
            | Action::Store { .. }
            | Action::WriteGlobal
            | Action::ReadFlag
            | Action::CopyArgument { .. }
            | Action::Forget(_)
            | Action::Decide => true,
        };
        let goes_forward = |id: BlockId| self.blocks[id].end.targets().iter().all(|&to| to > id);
        let quiet = self.blocks.iter().map(|block| block.steps().all(is_quiet));
        let quiet: Vec<bool> = quiet.collect();
        let detour = |id: BlockId| {
            self.blocks[id].condition().filter(|_| goes_forward(id))?;
            let mut inside = Vec::new();
            for block in flow
                .between(id as Node, rejoins[id])
                .map(|node| node as BlockId)
            {
                inside.push(block);
                (quiet[block] && goes_forward(block) && inside.len() <= MAX_DETOUR).then_some(())?;
            }
            Some((rejoins[id] as BlockId, inside))
        };
        (0..self.blocks.len()).map(detour).collect()
    }

    /// Whether a store may write what a load reads.
    fn may_alias(&self, load: Action, store: Action) -> bool {
        let is_local = |space| matches!(space, None | Some(Space::Local));
        let bounds = |site: SiteId| &self.kernel.sites[site.index()].bounds;
        match (load, store) {
            (Action::Load { space, .. }, Action::Forget(_)) => is_local(space),
            (
                Action::Load { space, site, .. },
                Action::Store {
                    space: to,
                    site: other,
                },
            ) => {
                let both = site.map(bounds).zip(other.map(bounds));
                is_local(space) && is_local(to)
                    || both.is_some_and(|(a, b)| a.start < b.end && b.start < a.end)
            }
            _ => false,
        }
    }

    /// For each block, those whose branches decide directly whether it runs.
    pub(super) fn deciders(&self, rejoins: &[Node]) -> Vec<Vec<BlockId>> {
        let count = self.blocks.len();
        let mut deciders = vec![Vec::new(); count];
        for (id, block) in self.blocks.iter().enumerate() {
            for &target in block
                .end
                .targets()
                .iter()
                .filter(|_| block.condition().is_some())
            {
                let next =
                    |&block: &BlockId| (block + 1 < count).then(|| rejoins[block] as BlockId);
                let chain = std::iter::successors(Some(target), next);
                (chain.take_while(|&block| block != rejoins[id] as BlockId))
                    .for_each(|decided| deciders[decided].push(id));
            }
        }
        deciders
    }

    /// Takes out of `exchanges` those that can change the result of one of this kind in `block`.
    ///
    /// Lanes meet at instructions of one kind, and not only at one instruction. So a lane that has
    /// executed one more shuffle on its way is paired wrongly. A vote also counts the lanes that
    /// take part from elsewhere and never come, whereas a shuffle from such a lane is not followed.
    fn rivals(
        exchanges: &mut Vec<(Exchange, Position)>,
        flow: &Graph,
        kind: Exchange,
        block: BlockId,
    ) -> Vec<Position> {
        let is_earlier = LazyCell::new(|| flow.before([block as Node]));
        let is_rival = |&mut (other, (id, _)): &mut (Exchange, Position)| {
            other == kind
                && match kind {
                    Exchange::Shuffle(_) => is_earlier[id],
                    Exchange::Ballot | Exchange::Leader => true,
                }
        };
        exchanges
            .extract_if(.., is_rival)
            .map(|(_, at)| at)
            .collect()
    }

    fn needs(&self, rejoins: &[Node], knows_detours: bool) -> Needs {
        let count = self.blocks.len();
        let detours = if knows_detours {
            self.detours()
        } else {
            vec![None; count]
        };
        let (deciders, mut writers) = (self.deciders(rejoins), vec![Vec::new(); self.widths.len()]);
        let (mut work, mut stores, mut exchanges) = (Vec::new(), Vec::new(), Vec::new());
        let flow = graph(&self.blocks);
        for (id, block) in self.blocks.iter().enumerate() {
            for (index, step) in block.steps().enumerate() {
                step.to
                    .inspect(|slot| writers[slot.index()].push((id, index)));
                match step.action {
                    // To miss the use of a value only leaves its load in flight for longer.
                    Action::Event(number)
                        if self.traced.all[number as usize].event == Event::Use => {}
                    Action::Event(_) | Action::Trap | Action::CopyArgument { .. } => {
                        work.push((Item::Op(id, index), Need::Exact))
                    }
                    Action::Store { .. } | Action::Forget(_) => stores.push((id, index)),
                    Action::Exchange(kind) => exchanges.push((kind, (id, index))),
                    _ => {}
                }
            }
        }
        let mut needs = Needs {
            slots: vec![Need::Nothing; self.widths.len()],
            ops: (self.blocks.iter())
                .map(|block| vec![Need::Nothing; block.ops.len()])
                .collect(),
            blocks: vec![Need::Nothing; count],
            branches: vec![false; count],
            rivals: BTreeSet::new(),
        };
        while let Some((item, need)) = work.pop() {
            let known = match item {
                Item::Slot(slot) => &mut needs.slots[slot.index()],
                Item::Op(block, index) => &mut needs.ops[block][index],
                Item::Block(block) => &mut needs.blocks[block],
            };
            if *known >= need {
                continue;
            }
            *known = need;
            match item {
                Item::Slot(slot) => {
                    let ops = writers[slot.index()].iter();
                    work.extend(ops.map(|&(block, index)| (Item::Op(block, index), need)));
                }
                Item::Block(block) => {
                    for &decider in &deciders[block] {
                        let need = if detours[decider].is_some() {
                            need
                        } else {
                            Need::Exact
                        };
                        needs.branches[decider] = true;
                        work.push((Item::Block(decider), need));
                        work.extend(
                            self.blocks[decider]
                                .condition()
                                .map(|c| (Item::Slot(c), need)),
                        );
                    }
                }
                Item::Op(block, index) => {
                    let step = &self.blocks[block].ops[index].step;
                    // A register with one writer has no value on the other side of a branch.
                    let is_chosen = match step.to {
                        Some(slot) => writers[slot.index()].len() > 1,
                        None => {
                            !matches!(step.action, Action::Event(_) | Action::CopyArgument { .. })
                        }
                    };
                    work.push((
                        Item::Block(block),
                        if is_chosen { need } else { Need::Detour },
                    ));
                    if let Action::Exchange(kind) = step.action {
                        for at @ (block, index) in Self::rivals(&mut exchanges, &flow, kind, block)
                        {
                            needs.rivals.insert(at);
                            let mask = self.blocks[block].ops[index].step.from.last();
                            work.extend(mask.map(|&mask| (Item::Slot(mask), Need::Exact)));
                            work.push((Item::Block(block), Need::Detour));
                        }
                    }
                    if need == Need::Exact || step.follows_loosely() {
                        work.extend(step.from.iter().map(|&slot| (Item::Slot(slot), need)));
                        stores.retain(|&(block, index)| {
                            let store = self.blocks[block].ops[index].step.action;
                            let is_read = self.may_alias(step.action, store);
                            work.extend(is_read.then_some((Item::Op(block, index), Need::Exact)));
                            !is_read
                        });
                    }
                }
            }
        }
        needs
    }
}

impl Block {
    /// One of its operations with this action, without the operands.
    fn effect(&self, action: Action) -> Option<Operator> {
        let mut op = self.ops.iter().find(|op| op.step.action == action)?.clone();
        op.step.from.clear();
        Some(op)
    }
}

impl Step {
    /// Whether its result is worked out even where only a detour depends on it.
    pub fn follows_loosely(&self) -> bool {
        match self.action {
            Action::Load { space, .. } => space == Some(Space::Param),
            action => !matches!(action, Action::Opaque(_)),
        }
    }
}
