//! Orders a function's basic blocks so that diverged lanes reconverge.
//!
//! At run time the lanes at the lowest position go first. So every block is placed after all that
//! can lead to it, whatever the order of the text, and a loop is placed in one piece, before its
//! exits. A loop has a single backward jump, at its end, where lanes gather for the next round.

use std::ops::Range;

use grace_ir::flow::{Graph, Nested, Node};
use grace_ptx::{Function, Instruction, Statement};
use rustc_hash::FxHashMap;

/// Statements that are entered only at the first and left only at the last.
#[derive(Clone, Default)]
pub struct BasicBlock {
    pub statements: Range<usize>,
    /// The blocks that its last instruction names.
    pub jumps: Vec<usize>,
    /// Where lanes go that do not jump.
    pub next: Option<usize>,
    /// Whether it stands for the closing brace.
    pub is_end: bool,
}

impl BasicBlock {
    pub fn successors(&self) -> impl Iterator<Item = usize> {
        self.jumps.iter().copied().chain(self.next)
    }

    fn is_branch_to(&self, target: usize) -> bool {
        self.jumps.len() <= 1 && self.successors().any(|successor| successor == target)
    }

    pub fn instructions<'a>(
        &self,
        function: &'a Function,
    ) -> impl Iterator<Item = (usize, &'a Instruction)> + use<'a> {
        (self.statements.clone()).filter_map(|i| Some((i, function.body[i].instruction()?)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Item {
    Block(usize),
    /// The jump back to this block, which heads a loop.
    Latch(usize),
}

/// The blocks that can be reached, in order. The first is the entry, and nothing jumps to it.
pub fn basic_blocks(function: &Function) -> Vec<BasicBlock> {
    let blocks = split(function);
    let item = |nested| match nested {
        Nested::Node(block) | Nested::Head(block) => Item::Block(block as usize),
        Nested::End(head) => Item::Latch(head as usize),
    };
    let items = graph(&blocks).loop_order(0).map(item).collect();
    let items = without_idle_latches(items, &blocks);
    let positions: FxHashMap<Item, usize> = items.iter().copied().zip(0..).collect();
    let resolve = |from: usize, to: usize| match positions[&Item::Block(to)] {
        forward if forward > from => forward,
        back => positions.get(&Item::Latch(to)).copied().unwrap_or(back),
    };
    let place = |(position, item)| match item {
        Item::Block(index) => {
            let mut block = blocks[index].clone();
            for target in block.jumps.iter_mut().chain(&mut block.next) {
                *target = resolve(position, *target);
            }
            block
        }
        Item::Latch(head) => BasicBlock {
            next: Some(positions[&Item::Block(head)]),
            ..BasicBlock::default()
        },
    };
    items.iter().copied().enumerate().map(place).collect()
}

/// The graph that has a node for each block.
pub fn graph(blocks: &[BasicBlock]) -> Graph {
    Graph::from_successors(blocks.iter().map(|b| b.successors().map(|to| to as Node)))
}

/// The blocks in the order of the text, after an empty one.
fn split(function: &Function) -> Vec<BasicBlock> {
    let starting_at = |start| BasicBlock {
        statements: start..start,
        ..BasicBlock::default()
    };
    let mut blocks = vec![starting_at(0)];
    let mut close = |end: usize, jumps: Vec<usize>, falls_through: bool| {
        let index = blocks.len();
        let last = &mut blocks[index - 1];
        (last.statements.end, last.jumps) = (end, jumps);
        last.next = falls_through.then_some(index);
        blocks.push(starting_at(end));
        index
    };
    close(0, Vec::new(), true);
    let mut labelled = FxHashMap::default();
    for (index, statement) in function.body.iter().enumerate() {
        match statement {
            Statement::Label(label) => {
                labelled.insert(label.index(), close(index, Vec::new(), true));
            }
            Statement::Instruction(last) if grace_ir::control(last).is_some() => {
                let labels = last.targets().iter().map(|label| label.index()).collect();
                close(index + 1, labels, last.guard.is_some());
            }
            _ => {}
        }
    }
    let end = close(function.body.len(), Vec::new(), true);
    blocks[end].is_end = true;
    for target in blocks.iter_mut().flat_map(|block| &mut block.jumps) {
        *target = labelled.get(target).copied().unwrap_or(end);
    }
    blocks
}

/// Drops each latch that only a plain branch in the block before it leads to.
fn without_idle_latches(items: Vec<Item>, blocks: &[BasicBlock]) -> Vec<Item> {
    let mut placed = vec![false; blocks.len()];
    let mut backward_jumps = vec![0; blocks.len()];
    let mut previous = None;
    let is_needed = |item: &Item| match (*item, previous.replace(*item)) {
        (Item::Block(index), _) => {
            placed[index] = true;
            for target in blocks[index].successors().filter(|&target| placed[target]) {
                backward_jumps[target] += 1;
            }
            true
        }
        (Item::Latch(head), Some(Item::Block(last))) => {
            backward_jumps[head] > 1 || !blocks[last].is_branch_to(head)
        }
        (Item::Latch(_), _) => true,
    };
    items.into_iter().filter(is_needed).collect()
}
