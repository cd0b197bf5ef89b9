//! Removes every operation and branch that no site and no barrier depends on.

use grace_ir::flow::{Graph, Node};

use super::{BlockId, End, Op, Private, Program, Slot};
use crate::prove::limits::{GaveUp, MAX_NOTES};

/// Which branches decide whether each block runs.
pub struct Control {
    /// The first block that all paths from each block pass, unless they only meet by exiting.
    rejoin: Vec<Option<BlockId>>,
    /// The blocks whose branches each block depends on directly.
    pub deciders: Vec<Vec<BlockId>>,
}

impl Control {
    pub fn new(program: &Program) -> Result<Self, GaveUp> {
        let count = program.blocks.len();
        // The program's graph with one more node, to which the blocks that `exits` accepts lead.
        let ended = |exits: &dyn Fn(BlockId) -> bool| {
            let successors = |id: BlockId| {
                let targets = program.blocks.get(id).map(|block| block.end.successors());
                let end = (id < count && exits(id)).then_some(count as Node);
                targets.into_iter().flatten().chain(end)
            };
            Graph::from_successors((0..=count).map(successors))
        };
        let exits = |id: BlockId| program.blocks[id].end == End::Exit;
        // A loop with no way out is given one, so that every block has a post-dominator.
        let may_end = ended(&exits).before([count as Node]);
        let parents = ended(&|id| exits(id) || !may_end[id]).post_dominators();
        let parent = |&node: &Node| Some(node as BlockId).filter(|&block| block != count);
        let rejoin: Vec<Option<BlockId>> = parents[..count].iter().map(parent).collect();
        let (mut deciders, mut total) = (vec![Vec::new(); count], 0);
        for (id, block) in program.blocks.iter().enumerate() {
            for &target in block.end.targets() {
                let chain = std::iter::successors(Some(target), |&block| rejoin[block]);
                for decided in chain.take_while(|&block| Some(block) != rejoin[id]) {
                    deciders[decided].push(id);
                    total += 1;
                }
            }
            if total > MAX_NOTES {
                return Err(GaveUp::TooLarge);
            }
        }
        Ok(Self { rejoin, deciders })
    }
}

/// Something that the result may depend on.
#[derive(Clone, Copy)]
enum Need {
    Slot(Slot),
    /// Whether a block runs.
    Block(BlockId),
    /// Which way a block's branch goes.
    Branch(BlockId),
    /// The contents of local memory.
    Locals,
    /// The contents of shared memory.
    Shared,
}

struct Needs {
    slots: Vec<bool>,
    blocks: Vec<bool>,
    branches: Vec<bool>,
    locals: bool,
    shared: bool,
}

impl Needs {
    fn flag(&mut self, need: Need) -> &mut bool {
        match need {
            Need::Slot(slot) => &mut self.slots[slot.index()],
            Need::Block(block) => &mut self.blocks[block],
            Need::Branch(block) => &mut self.branches[block],
            Need::Locals => &mut self.locals,
            Need::Shared => &mut self.shared,
        }
    }

    fn find(program: &Program, control: &Control, through_shared: bool) -> Self {
        let mut needs = Self {
            slots: vec![false; program.widths.len()],
            blocks: vec![false; program.blocks.len()],
            branches: vec![false; program.blocks.len()],
            locals: false,
            shared: false,
        };
        let mut work = Vec::new();
        let want = |work: &mut Vec<Need>, &(block, op): &(BlockId, &Op)| {
            work.push(Need::Block(block));
            work.extend(op.sources(&program.clocks).map(Need::Slot));
            match op {
                Op::Load { space, .. } if *space != Private::Param => work.push(Need::Locals),
                Op::Fetch { .. } => work.push(Need::Shared),
                _ => {}
            }
        };
        let mut writers = vec![Vec::new(); program.widths.len()];
        let (mut stores, mut published) = (Vec::new(), Vec::new());
        for (id, block) in program.blocks.iter().enumerate() {
            if matches!(block.end, End::Barrier(_)) {
                work.push(Need::Block(id));
            }
            for op in &block.ops {
                match (op, op.target()) {
                    _ if op.is_observed() => want(&mut work, &(id, op)),
                    (Op::Publish { .. }, _) => published.extend(through_shared.then_some((id, op))),
                    (_, Some(slot)) => writers[slot.index()].push((id, op)),
                    (_, None) => stores.push((id, op)),
                }
            }
        }
        while let Some(need) = work.pop() {
            if std::mem::replace(needs.flag(need), true) {
                continue;
            }
            match need {
                Need::Slot(slot) => writers[slot.index()]
                    .iter()
                    .for_each(|w| want(&mut work, w)),
                Need::Shared => published.iter().for_each(|store| want(&mut work, store)),
                Need::Locals => stores.iter().for_each(|store| want(&mut work, store)),
                Need::Block(id) => {
                    work.extend(control.deciders[id].iter().map(|&b| Need::Branch(b)))
                }
                Need::Branch(id) => {
                    work.push(Need::Block(id));
                    if let End::Branch { condition, .. } = program.blocks[id].end {
                        work.push(Need::Slot(condition));
                    }
                }
            }
        }
        needs
    }
}

/// Cuts a program down. Code that is skipped may never have finished, so this only adds behaviour.
pub fn slice(program: &mut Program, through_shared: bool) -> Result<(), GaveUp> {
    let control = Control::new(program)?;
    let needs = Needs::find(program, &control, through_shared);
    program.depends_on_shared = needs.shared;
    for (id, block) in program.blocks.iter_mut().enumerate() {
        block.ops.retain(|op| match (op, op.target()) {
            _ if op.is_observed() => true,
            (Op::Publish { .. }, _) => needs.shared && through_shared,
            (_, Some(slot)) => needs.slots[slot.index()],
            (_, None) => needs.locals,
        });
        if !needs.branches[id] && !matches!(block.end, End::Barrier(_)) {
            block.end = control.rejoin[id].map_or(End::Exit, End::Jump);
        }
    }
    Ok(())
}
