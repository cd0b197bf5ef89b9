//! A kernel cut down to what decides its shared-memory addresses and its barriers.
//!
//! Calls are inlined, guards become branches, and instructions become a few typed operations.
//! Whatever is not understood gives an unknown value.

mod builder;
mod frame;
mod idioms;
mod inline;
mod integer;
mod memory;
mod schedule;
mod slice;
mod steps;

use grace_ir::flow::{Graph, Node};
use grace_ptx::Place;

use super::domain::{Operation, Range, Relation};
use super::limits::GaveUp;
use crate::{SiteId, SurveyedKernel, TracedInstructions};

pub use inline::Outline;
pub use schedule::{Loop, Notes, Schedule};
pub use steps::{Action, Exchange, Shuffle, Special, Step, Trust};

/// The sizes of the aligned groups of lanes whose warp barriers are counted.
pub const LANE_GROUPS: [usize; 5] = [2, 4, 8, 16, 32];

/// An index into [`Program::blocks`].
pub type BlockId = usize;

/// A register of the program. It has one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u32);

impl Slot {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a slot holds if no operation writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Constant {
    /// Some member of the range, not always the same one.
    Any(Range),
    ThreadIndex(usize),
    BlockIndex(usize),
    GridSize(usize),
    Lane,
}

/// Memory whose contents are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Private {
    /// The local space or the kernel's parameters, by an address in that space.
    Local,
    Param,
    /// The local space, if a generic address leads there.
    Generic,
}

/// One step of a thread.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Compute {
        to: Slot,
        operation: Operation,
        from: [Slot; 3],
    },
    /// The value of a lane of the warp, where all lanes are known to take part.
    Shuffle { to: Slot, value: Slot, lane: Slot },
    /// The result of a barrier's reduction, which all threads share.
    Reduce { to: Slot },
    Load {
        to: Slot,
        space: Private,
        address: Slot,
        offset: i64,
    },
    Store {
        value: Slot,
        space: Private,
        address: Slot,
        offset: i64,
    },
    /// Makes one local variable unknown, or all of them.
    Forget(Option<u16>),
    /// The shared-memory access of a site.
    Access {
        site: SiteId,
        address: Slot,
        offset: i64,
    },
    /// Ends a group of copies.
    Commit,
    /// Waits for all groups of copies but the latest `pending`.
    Wait { pending: u32 },
    /// Follows each barrier in a kernel that has copies, which stay in flight across it.
    Resume,
    /// A warp barrier's mask holds the thread's own lane if the predicate is true.
    CheckMask { place: Place, holds_lane: Slot },
    /// The value that the latest access loads.
    Fetch { to: Slot },
    /// The value that the latest access stores.
    Publish { value: Slot },
    /// Only in the program of a pipeline, which has passes of its own.
    Step(Box<Step>),
}

impl Op {
    /// The slot that it writes.
    pub fn target(&self) -> Option<Slot> {
        match *self {
            Self::Compute { to, .. }
            | Self::Shuffle { to, .. }
            | Self::Reduce { to }
            | Self::Fetch { to }
            | Self::Load { to, .. } => Some(to),
            _ => None,
        }
    }

    /// Whether it matters in itself, and not for a value that it gives.
    fn is_observed(&self) -> bool {
        matches!(
            self,
            Self::Access { .. }
                | Self::Commit
                | Self::Wait { .. }
                | Self::Resume
                | Self::CheckMask { .. }
        )
    }

    /// The slots that it reads. An access reads the `clocks`.
    pub fn sources(&self, clocks: &[Slot]) -> impl Iterator<Item = Slot> {
        let (slots, count) = match *self {
            Self::Compute { from, .. } => (from, 3),
            Self::Shuffle { value, lane, .. } => ([value, lane, lane], 2),
            Self::Store { value, address, .. } => ([value, address, address], 2),
            Self::Load { address, .. } | Self::Access { address, .. } => ([address; 3], 1),
            Self::Publish { value }
            | Self::CheckMask {
                holds_lane: value, ..
            } => ([value; 3], 1),
            Self::Reduce { .. }
            | Self::Fetch { .. }
            | Self::Forget(_)
            | Self::Commit
            | Self::Wait { .. }
            | Self::Step(_)
            | Self::Resume => ([Slot(0); 3], 0),
        };
        let is_access = matches!(self, Self::Access { .. } | Self::Resume);
        let clocks = clocks.iter().copied().filter(move |_| is_access);
        slots.into_iter().take(count).chain(clocks)
    }
}

/// How a block ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum End {
    Jump(BlockId),
    /// Goes to `targets[1]` if the condition is true.
    Branch {
        condition: Slot,
        targets: [BlockId; 2],
    },
    /// Waits for the whole block of threads. Nothing else leads to the block after it.
    Barrier(BlockId),
    #[default]
    Exit,
}

impl End {
    pub fn targets(&self) -> &[BlockId] {
        match self {
            Self::Jump(target) | Self::Barrier(target) => std::slice::from_ref(target),
            Self::Branch { targets, .. } => targets,
            Self::Exit => &[],
        }
    }

    /// The targets, as nodes of a graph that has one for each block.
    pub fn successors(&self) -> impl Iterator<Item = Node> {
        self.targets().iter().map(|&target| target as Node)
    }

    pub fn targets_mut(&mut self) -> &mut [BlockId] {
        match self {
            Self::Jump(target) | Self::Barrier(target) => std::slice::from_mut(target),
            Self::Branch { targets, .. } => targets,
            Self::Exit => &mut [],
        }
    }
}

/// A straight run of operations.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub ops: Vec<Op>,
    pub end: End,
}

/// A comparison that holds on one edge of a branch.
#[derive(Clone, Copy, Debug)]
pub struct Fact {
    pub slot: Slot,
    pub relation: Relation,
    pub other: Slot,
}

/// The control-flow graph of a thread. It starts at block 0.
#[derive(Debug, Default)]
pub struct Program {
    pub blocks: Vec<Block>,
    /// The width of each slot.
    pub widths: Vec<u8>,
    /// The value of each slot that is never written.
    pub constants: Vec<Option<Constant>>,
    /// The size of each local variable.
    pub locals: Vec<u64>,
    /// For each of [`LANE_GROUPS`], how many warp barriers that held its whole group a thread has
    /// passed since the last block barrier. Empty if the kernel has no warp barrier.
    pub clocks: Vec<Slot>,
    /// Whether an address or a branch depends on a value from shared memory.
    pub depends_on_shared: bool,
}

impl Program {
    /// Translates and slices a kernel. Values are followed through shared memory only if
    /// `through_shared` is set, since that keeps all the code that computes them.
    pub fn new(
        kernel: &SurveyedKernel<'_>,
        through_shared: bool,
    ) -> Result<(Self, Schedule), GaveUp> {
        let mut program = inline::translate(kernel, None)?;
        program.straighten();
        idioms::simplify(&mut program);
        slice::slice(&mut program, through_shared)?;
        program.straighten();
        let schedule = Schedule::new(&mut program)?;
        Ok((program, schedule))
    }

    /// Translates a pipeline, with a [`Step`] for each of the `traced` instructions. It is not sliced.
    pub fn of_pipeline(
        kernel: &SurveyedKernel<'_>,
        traced: &TracedInstructions,
    ) -> Result<Self, GaveUp> {
        let mut program = inline::translate(kernel, Some(traced))?;
        program.straighten();
        Ok(program)
    }

    /// Whether some operation reads `%ctaid` or `%nctaid` along this axis.
    pub fn reads_grid(&self, axis: usize) -> bool {
        let wanted = [Constant::BlockIndex(axis), Constant::GridSize(axis)].map(Some);
        let ops = self.blocks.iter().flat_map(|block| &block.ops);
        let mut sources = ops.flat_map(|op| op.sources(&[]));
        sources.any(|slot| wanted.contains(&self.constants[slot.index()]))
    }

    /// The number that a slot always holds.
    fn number(&self, slot: Slot) -> Option<u64> {
        match self.constants[slot.index()]? {
            Constant::Any(range) => range.number(),
            _ => None,
        }
    }

    fn new_slot(&mut self, bits: u8, constant: Option<Constant>) -> Slot {
        self.widths.push(bits);
        self.constants.push(constant);
        Slot(self.widths.len() as u32 - 1)
    }

    fn graph(&self) -> Graph {
        Graph::from_successors(self.blocks.iter().map(|block| block.end.successors()))
    }

    /// Keeps the blocks of `order`, in that order.
    fn reorder(&mut self, order: &[Node]) {
        let mut numbers = vec![0; self.blocks.len()];
        for (new, &old) in order.iter().enumerate() {
            numbers[old as usize] = new;
        }
        let take = |&old: &Node| std::mem::take(&mut self.blocks[old as usize]);
        self.blocks = order.iter().map(take).collect();
        for block in &mut self.blocks {
            for target in block.end.targets_mut() {
                *target = numbers[*target];
            }
        }
    }

    /// Drops the blocks that nothing reaches, and puts the rest in reverse postorder.
    fn sort(&mut self) {
        self.reorder(&self.graph().reverse_postorder(0));
    }

    /// Appends to each block the one that it jumps to, if nothing else leads there.
    fn straighten(&mut self) {
        self.sort();
        let graph = self.graph();
        for id in 0..self.blocks.len() {
            while let End::Jump(next) = self.blocks[id].end
                && next > id
                && graph.predecessors(next as Node).len() == 1
            {
                let next = std::mem::take(&mut self.blocks[next]);
                self.blocks[id].ops.extend(next.ops);
                self.blocks[id].end = next.end;
            }
        }
        self.sort();
    }
}
