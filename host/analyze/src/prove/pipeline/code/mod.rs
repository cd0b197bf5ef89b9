//! A pipeline cut down to what decides its events.

mod maps;
mod pointers;
mod slice;
mod stores;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use grace_ir::flow::{Graph, Liveness, Nested, Node};
use grace_ptx::{Place, Space};
use rustc_hash::FxHashMap;

use super::{Doubt, Guard};
use crate::prove::domain::Operation;
use crate::prove::program::{
    Action, BlockId, Constant, End, Op, Private, Program, Slot, Step, Trust,
};
use crate::{SiteId, SurveyedKernel, TracedInstructions};
pub use pointers::Field;
use pointers::Writes;
pub use stores::Agreement;

/// Where a thread is: a block, and how many of its operations it has done.
pub type Position = (BlockId, usize);

/// One operation.
#[derive(Clone, Debug)]
pub struct Operator {
    pub step: Step,
    /// Whether its result can reach an address or decide a barrier. Otherwise it only decides
    /// whether some accesses are made, and may as well be unknown.
    pub is_exact: bool,
    /// For a load of a number from global memory: how a run can check its range.
    pub guard: Option<Guard>,
    /// For a load that is likely to give what memory held before the launch: how a run can check that.
    pub foreseeable: Option<Guard>,
    /// For one that is [`Trust::Unwritten`]: the arguments that it reads through, if they are known.
    pub pointers: Option<Vec<Field>>,
}

/// A straight run of operations.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub ops: Vec<Operator>,
    pub end: End,
    /// The instruction of its branch.
    pub place: Option<Place>,
    /// What its branch decides, if that is only whether some accesses are made.
    pub detour: Option<Detour>,
    /// How many loops it is in.
    pub depth: u32,
    /// The registers that may be read after it.
    live_out: Vec<Slot>,
}

/// The code between a branch and the place where its sides meet, if that has no loop and does not
/// synchronise. A thread whose way is not known can be taken to go both ways.
#[derive(Clone, Debug)]
pub struct Detour {
    pub rejoin: BlockId,
    /// The registers that it may write.
    pub written: Vec<Slot>,
}

/// The control-flow graph of a thread. It starts at block 0, and edges go forward except to the
/// head of a loop.
pub struct Code {
    pub blocks: Vec<Block>,
    /// The width of each slot. Registers come first, and then constants.
    pub widths: Vec<u8>,
    /// The value of each slot after the registers.
    pub constants: Vec<Constant>,
    pub writes: Writes,
    pub agreements: BTreeMap<SiteId, Agreement>,
    live: RefCell<FxHashMap<Position, Rc<[Slot]>>>,
}

/// The same while it is being cut down, with the slots of the translated program.
struct Draft<'a> {
    kernel: &'a SurveyedKernel<'a>,
    traced: &'a TracedInstructions,
    /// The last is the only one that exits.
    blocks: Vec<Block>,
    widths: Vec<u8>,
    constants: Vec<Option<Constant>>,
}

impl Code {
    /// Unless it `has_detours`, all that decides whether an access is made is kept.
    pub fn new(
        kernel: &SurveyedKernel<'_>,
        traced: &TracedInstructions,
        has_detours: bool,
    ) -> Result<Self, Doubt> {
        let program = Program::of_pipeline(kernel, traced)
            .map_err(|cause| Doubt::new(cause.to_string(), None))?;
        let mut draft = Draft::new(kernel, traced, program)?;
        draft.pass_traps();
        let writes = draft.classify_loads();
        let agreements = draft.agreements();
        draft.mark_copied_arguments();
        draft.slice(has_detours);
        draft.merge_copies();
        Ok(draft.finish(writes, agreements))
    }

    /// How many slots are registers.
    pub fn registers(&self) -> usize {
        self.widths.len() - self.constants.len()
    }

    /// In order, the registers that may be read from `position` on.
    pub fn live_at(&self, position @ (block, done): Position) -> Rc<[Slot]> {
        let find = || {
            let block = &self.blocks[block];
            let mut live = block.live_out.clone();
            live.extend(block.condition());
            for Operator { step, .. } in block.ops[done..].iter().rev() {
                live.retain(|&slot| Some(slot) != step.to);
                live.extend(&step.from);
            }
            live.retain(|slot| slot.index() < self.registers());
            live.sort_unstable();
            live.dedup();
            live.into()
        };
        Rc::clone(self.live.borrow_mut().entry(position).or_insert_with(find))
    }
}

impl Block {
    fn condition(&self) -> Option<Slot> {
        match self.end {
            End::Branch { condition, .. } => Some(condition),
            End::Jump(_) | End::Barrier(_) | End::Exit => None,
        }
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.ops.iter().map(|op| &op.step)
    }
}

fn graph(blocks: &[Block]) -> Graph {
    Graph::from_successors(blocks.iter().map(|block| block.end.successors()))
}

impl<'a> Draft<'a> {
    fn new(
        kernel: &'a SurveyedKernel<'a>,
        traced: &'a TracedInstructions,
        program: Program,
    ) -> Result<Self, Doubt> {
        let mut draft = Self {
            kernel,
            traced,
            blocks: Vec::new(),
            widths: program.widths,
            constants: program.constants,
        };
        let exit = program.blocks.len();
        for translated in program.blocks {
            let mut block = Block::default();
            for op in translated.ops {
                draft.lower(op, &mut block)?;
            }
            block.end = match translated.end {
                End::Exit => End::Jump(exit),
                end => end,
            };
            draft.blocks.push(block);
        }
        draft.blocks.push(Block::default());
        Ok(draft)
    }

    fn lower(&mut self, op: Op, block: &mut Block) -> Result<(), Doubt> {
        let mut push = |step| {
            block.ops.push(Operator {
                step,
                is_exact: false,
                guard: None,
                foreseeable: None,
                pointers: None,
            });
        };
        let step = |action, to, from: &[Slot]| Step {
            action,
            to,
            from: from.to_vec(),
            place: None,
        };
        match op {
            Op::Step(step) if step.action == Action::Decide => block.place = step.place,
            Op::Step(step) => push(*step),
            Op::Compute {
                to,
                operation,
                from,
            } => {
                let count = operation.operands();
                push(step(Action::Compute(operation), Some(to), &from[..count]));
            }
            Op::Load {
                to,
                space: Private::Param,
                address,
                offset,
            } => {
                let bits = self.widths[address.index()];
                let distance = crate::prove::domain::Range::exact(offset as u64, bits);
                let [distance, sum] = [Some(Constant::Any(distance)), None].map(|constant| {
                    self.widths.push(bits);
                    self.constants.push(constant);
                    Slot(self.widths.len() as u32 - 1)
                });
                push(step(
                    Action::Compute(Operation::Add),
                    Some(sum),
                    &[address, distance],
                ));
                let load = Action::Load {
                    space: Some(Space::Param),
                    site: None,
                    trust: Trust::ReadOnly,
                    element: 0,
                    is_integer: false,
                };
                push(step(load, Some(to), &[sum]));
            }
            Op::Forget(variable) => push(step(Action::Forget(variable), None, &[])),
            // A trap has these, for the sake of the other analysis.
            Op::Commit | Op::Wait { .. } => {}
            _ => {
                return Err(Doubt::new(
                    "the kernel writes a parameter through its address",
                    None,
                ));
            }
        }
        Ok(())
    }

    /// Takes every assertion to hold. A trap ends the launch, so threads that go on instead do all
    /// that they could have done, and more.
    fn pass_traps(&mut self) {
        let traps = |block: &Block| block.steps().any(|step| step.action == Action::Trap);
        let has_events =
            |block: &Block| block.steps().any(|s| matches!(s.action, Action::Event(_)));
        let is_trap: Vec<bool> = self.blocks.iter().map(traps).collect();
        let graph = graph(&self.blocks).filter(|from, _| !is_trap[from as usize]);
        let matters = |&id: &Node| id == graph.end() || has_events(&self.blocks[id as usize]);
        let goes_on = graph.before(graph.nodes().filter(matters));
        let may_trap = graph.before(graph.nodes().filter(|&id| is_trap[id as usize]));
        for block in &mut self.blocks {
            if let End::Branch { targets, .. } = block.end
                && let Some(side) = targets.iter().position(|&to| may_trap[to] && !goes_on[to])
            {
                block.end = End::Jump(targets[1 - side]);
            }
        }
    }

    /// Writes a result straight to the register that it is copied to, if nothing else reads it.
    fn merge_copies(&mut self) {
        let mut reads = vec![0_u32; self.widths.len()];
        for block in &self.blocks {
            let sources = block.steps().flat_map(|step| step.from.iter().copied());
            (sources.chain(block.condition())).for_each(|slot| reads[slot.index()] += 1);
        }
        for block in &mut self.blocks {
            block.ops.dedup_by(|copy, earlier| {
                let is_merged = copy.step.action == Action::Compute(Operation::Copy)
                    && earlier.step.to == Some(copy.step.from[0])
                    && reads[copy.step.from[0].index()] == 1
                    && !matches!(earlier.step.action, Action::Event(_));
                if is_merged {
                    earlier.step.to = copy.step.to;
                }
                is_merged
            });
        }
    }

    /// The reads and writes of the slots that are not constants.
    fn liveness(&self, flow: &Graph) -> Liveness {
        let mut liveness = Liveness::new(self.widths.len());
        for (node, block) in flow.nodes().zip(&self.blocks) {
            let is_register = |slot: &Slot| self.constants[slot.index()].is_none();
            for step in block.steps() {
                let sources = step.from.iter().filter(|slot| is_register(slot));
                sources.for_each(|slot| liveness.read(node, slot.index()));
                step.to.inspect(|slot| liveness.write(node, slot.index()));
            }
            (block.condition().filter(is_register))
                .inspect(|slot| liveness.read(node, slot.index()));
        }
        liveness
    }

    /// Sorts the blocks and numbers the slots that are left.
    fn finish(mut self, writes: Writes, agreements: BTreeMap<SiteId, Agreement>) -> Code {
        self.sort();
        let flow = graph(&self.blocks);
        let mut live_in = vec![Vec::new(); self.blocks.len()];
        let mut numbers = vec![None; self.widths.len()];
        let mut widths = Vec::new();
        for (slot, nodes) in self
            .liveness(&flow)
            .solve(&flow)
            .filter(|(_, nodes)| !nodes.is_empty())
        {
            let register = Slot(widths.len() as u32);
            nodes
                .iter()
                .for_each(|&node| live_in[node as usize].push(register));
            numbers[slot] = Some(register);
            widths.push(self.widths[slot]);
        }
        // Slots that never outlive their block share registers, since a warp's state is often copied.
        let (lasting, mut pools) = (widths.len(), FxHashMap::<u8, Vec<Slot>>::default());
        let mut constants = FxHashMap::default();
        let mut renumbered = Vec::new();
        for block in &self.blocks {
            let (mut taken, mut own) = (FxHashMap::<u8, usize>::default(), FxHashMap::default());
            for slot in block.steps().filter_map(|step| step.to) {
                let bits = self.widths[slot.index()];
                if numbers[slot.index()].is_none() && !own.contains_key(&slot) {
                    let (pool, taken) = (
                        pools.entry(bits).or_default(),
                        taken.entry(bits).or_default(),
                    );
                    if *taken == pool.len() {
                        pool.push(Slot(widths.len() as u32));
                        widths.push(bits);
                    }
                    own.insert(slot, pool[*taken]);
                    *taken += 1;
                }
            }
            renumbered.push(own);
        }
        let mut values = Vec::new();
        for (block, own) in self.blocks.iter_mut().zip(renumbered) {
            let mut renumber = |slot: &mut Slot| {
                *slot = match self.constants[slot.index()] {
                    Some(constant) => *constants.entry(constant).or_insert_with(|| {
                        values.push(constant);
                        widths.push(self.widths[slot.index()]);
                        Slot(widths.len() as u32 - 1)
                    }),
                    None => numbers[slot.index()].unwrap_or_else(|| own[slot]),
                }
            };
            for Operator { step, .. } in &mut block.ops {
                step.from
                    .iter_mut()
                    .chain(&mut step.to)
                    .for_each(&mut renumber);
            }
            if let End::Branch { condition, .. } = &mut block.end {
                renumber(condition);
            }
            let targets = block.end.targets().iter();
            block.live_out = targets.flat_map(|&to| &live_in[to]).copied().collect();
        }
        for (id, detour) in self.detours().into_iter().enumerate() {
            self.blocks[id].detour = detour.map(|(rejoin, inside)| {
                let steps = inside.iter().flat_map(|&id| self.blocks[id].steps());
                let written = steps.filter_map(|step| step.to);
                let written = written.filter(|slot| slot.index() < lasting).collect();
                Detour { rejoin, written }
            });
        }
        Code {
            blocks: self.blocks,
            widths,
            constants: values,
            writes,
            agreements,
            live: RefCell::default(),
        }
    }

    /// Drops the blocks that nothing reaches, and puts each loop's together. The exit stays last.
    fn sort(&mut self) {
        let (exit, mut depth) = (self.blocks.len() - 1, 0);
        let mut order = Vec::new();
        for item in graph(&self.blocks).loop_order(0) {
            match item {
                Nested::Node(block) if block as usize == exit => {}
                Nested::Node(block) => order.push((block as usize, depth)),
                Nested::Head(block) => {
                    depth += 1;
                    order.push((block as usize, depth));
                }
                Nested::End(_) => depth -= 1,
            }
        }
        order.push((exit, 0));
        let mut numbers = vec![0; self.blocks.len()];
        (order.iter().enumerate()).for_each(|(new, &(old, _))| numbers[old] = new);
        let take = |(old, depth): (usize, u32)| {
            let mut block = std::mem::take(&mut self.blocks[old]);
            (block.end.targets_mut().iter_mut()).for_each(|to| *to = numbers[*to]);
            Block { depth, ..block }
        };
        self.blocks = order.into_iter().map(take).collect();
    }
}
