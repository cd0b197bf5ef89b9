//! The order in which blocks are run, and what is known of each before it runs.

use grace_ir::flow::{Graph, Liveness, Nested, Node};

use super::slice::Control;
use super::{Block, BlockId, Constant, End, Fact, Op, Program, Slot};
use crate::SiteId;
use crate::prove::domain::Operation;
use crate::prove::limits::{GaveUp, MAX_NESTING, MAX_NOTES};

/// A branch's condition is followed back through at most this many operations.
const MAX_CONDITION_DEPTH: u32 = 8;

/// A loop. Its blocks are its head and those that follow, up to `end`.
#[derive(Clone, Debug)]
pub struct Loop {
    pub end: BlockId,
    /// The blocks whose branches may leave it.
    pub exits: Vec<BlockId>,
}

/// What is known of one block.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// The slots whose values on entry may be read, in order.
    pub live: Vec<Slot>,
    /// The loop that it is the head of. Every cycle passes the head of a loop that holds it.
    pub heads: Option<Loop>,
    /// What holds when its condition is false, and when it is true.
    pub facts: [Vec<Fact>; 2],
    /// Whether a thread can go from here to its exit without a block barrier.
    pub reaches_exit: bool,
    /// The first operation from which it can do so without a barrier of its whole warp either.
    pub slips_away_from: Option<usize>,
    /// Whether its branch may leave a loop.
    pub leaves_loop: bool,
    /// Whether its branch decides if a block barrier is reached.
    pub decides_barrier: bool,
    /// The blocks whose branches decide directly if it runs.
    pub deciders: Vec<BlockId>,
}

/// The notes of each block.
#[derive(Debug)]
pub struct Schedule {
    pub notes: Vec<Notes>,
}

impl Schedule {
    /// Sorts the blocks so that each loop's are together, and edges go forward except to a head.
    pub fn new(program: &mut Program) -> Result<Self, GaveUp> {
        let (mut order, mut loops) = (Vec::new(), Vec::new());
        let mut open = Vec::new();
        for item in program.graph().loop_order(0) {
            match item {
                Nested::Node(block) => order.push(block),
                Nested::Head(_) if open.len() == MAX_NESTING => return Err(GaveUp::TooLarge),
                Nested::Head(block) => {
                    open.push(order.len());
                    order.push(block);
                }
                Nested::End(_) => loops.extend(open.pop().map(|start| start..order.len())),
            }
        }
        program.reorder(&order);

        let control = Control::new(program)?;
        let blocks = program.blocks.iter().zip(control.deciders);
        let notes = blocks.map(|(block, deciders)| Notes {
            facts: [false, true].map(|truth| facts(program, block, truth)),
            deciders,
            ..Notes::default()
        });
        let mut schedule = Self {
            notes: notes.collect(),
        };
        for blocks in loops {
            schedule.add_loop(program, blocks);
        }
        let graph = program.graph();
        schedule.find_live_slots(program, &graph)?;
        schedule.find_exits(program, &graph);
        schedule.find_barrier_deciders(program);
        Ok(schedule)
    }

    fn add_loop(&mut self, program: &Program, blocks: std::ops::Range<BlockId>) {
        let leaves = |&id: &BlockId| {
            let targets = program.blocks[id].end.targets();
            targets.iter().any(|target| !blocks.contains(target))
        };
        let exits: Vec<BlockId> = blocks.clone().filter(leaves).collect();
        for &exit in &exits {
            self.notes[exit].leaves_loop = true;
        }
        let end = blocks.end;
        self.notes[blocks.start].heads = Some(Loop { end, exits });
    }

    fn find_live_slots(&mut self, program: &Program, graph: &Graph) -> Result<(), GaveUp> {
        let mut liveness = Liveness::new(program.widths.len());
        for (node, block) in graph.nodes().zip(&program.blocks) {
            let read = |liveness: &mut Liveness, slot: Slot| {
                if program.constants[slot.index()].is_none() {
                    liveness.read(node, slot.index());
                }
            };
            for op in &block.ops {
                (op.sources(&program.clocks)).for_each(|slot| read(&mut liveness, slot));
                (op.target()).inspect(|slot| liveness.write(node, slot.index()));
            }
            match block.end {
                End::Branch { condition, .. } => read(&mut liveness, condition),
                End::Exit => (program.clocks.iter()).for_each(|&clock| read(&mut liveness, clock)),
                End::Jump(_) | End::Barrier(_) => {}
            }
        }
        let mut total = 0;
        for (slot, live) in liveness.solve(graph) {
            total += live.len();
            if total > MAX_NOTES {
                return Err(GaveUp::TooLarge);
            }
            for node in live {
                self.notes[node as usize].live.push(Slot(slot as u32));
            }
        }
        Ok(())
    }

    fn find_exits(&mut self, program: &Program, graph: &Graph) {
        let block = |node: Node| &program.blocks[node as usize];
        let exits = || graph.nodes().filter(|&node| block(node).end == End::Exit);
        let syncs = |op: &Op| program.syncs_whole_warp(op);
        let last_barrier = |block: &Block| block.ops.iter().rposition(syncs);
        let warp_barriers: Vec<_> = program.blocks.iter().map(last_barrier).collect();
        let within = graph.filter(|from, _| !matches!(block(from).end, End::Barrier(_)));
        let reaches_exit = within.before(exits());
        let slips_away =
            (within.filter(|_, to| warp_barriers[to as usize].is_none())).before(exits());
        for (node, notes) in graph.nodes().zip(&mut self.notes) {
            notes.reaches_exit = reaches_exit[node as usize];
            notes.slips_away_from =
                slips_away[node as usize].then(|| warp_barriers[node as usize].unwrap_or(0));
        }
    }

    /// The graph with an edge from each block to each whose branch decides directly if it runs.
    pub fn control_dependences(&self) -> Graph {
        let deciders = self.notes.iter().map(|notes| notes.deciders.iter());
        Graph::from_successors(deciders.map(|blocks| blocks.map(|&block| block as Node)))
    }

    fn find_barrier_deciders(&mut self, program: &Program) {
        let graph = self.control_dependences();
        let waits = |&node: &Node| matches!(program.blocks[node as usize].end, End::Barrier(_));
        let deciders = graph
            .nodes()
            .filter(waits)
            .flat_map(|n| graph.successors(n));
        for (notes, decides) in self.notes.iter_mut().zip(graph.after(deciders.copied())) {
            notes.decides_barrier = decides;
        }
    }
}

/// The comparisons that hold when a block's condition is `truth`.
fn facts(program: &Program, block: &Block, truth: bool) -> Vec<Fact> {
    let End::Branch { condition, .. } = block.end else {
        return Vec::new();
    };
    let mut facts = Vec::new();
    let mut work = vec![(condition, truth, block.ops.len(), 0)];
    while let Some((predicate, truth, before, depth)) = work.pop() {
        let written = |op: &Op| op.target() == Some(predicate);
        let Some(at) = block.ops[..before].iter().rposition(written) else {
            continue;
        };
        let Op::Compute {
            operation,
            from: [a, b, _],
            ..
        } = block.ops[at]
        else {
            continue;
        };
        let mut implies = |slot, truth| work.push((slot, truth, at, depth + 1));
        let is_kept = |slot| block.ops[at..].iter().all(|op| op.target() != Some(slot));
        match (operation, truth) {
            _ if depth > MAX_CONDITION_DEPTH => {}
            (Operation::Copy, _) => implies(a, truth),
            (Operation::Xor, _) if program.number(b) == Some(1) => implies(a, !truth),
            (Operation::And, true) | (Operation::Or, false) => {
                implies(a, truth);
                implies(b, truth);
            }
            (Operation::Compare(relation), _) if is_kept(a) && is_kept(b) => {
                let relation = if truth { relation } else { relation.negated() };
                let sides = [(a, relation, b), (b, relation.flipped(), a)];
                facts.extend(sides.map(|(slot, relation, other)| Fact {
                    slot,
                    relation,
                    other,
                }));
            }
            _ => {}
        }
    }
    facts
}

impl Program {
    /// Whether an operation always advances the clock of the whole warp.
    fn syncs_whole_warp(&self, op: &Op) -> bool {
        let Op::Compute {
            to,
            operation,
            from,
        } = op
        else {
            return false;
        };
        self.clocks.last() == Some(to)
            && *operation == Operation::Add
            && self.number(from[1]) == Some(1)
    }

    /// The axes of `%ctaid` that flow into the address of one of `sites`.
    pub fn block_axes_behind(&self, sites: impl Fn(SiteId) -> bool) -> [bool; 3] {
        let mut writers = vec![Vec::new(); self.widths.len()];
        let mut work = Vec::new();
        for op in self.blocks.iter().flat_map(|block| &block.ops) {
            match (op, op.target()) {
                (&Op::Access { site, address, .. }, _) if sites(site) => work.push(address),
                (_, Some(slot)) => writers[slot.index()].push(op),
                _ => {}
            }
        }
        let mut axes = [false; 3];
        while let Some(slot) = work.pop() {
            if let Some(Constant::BlockIndex(axis)) = self.constants[slot.index()] {
                axes[axis] = true;
            }
            let ops = std::mem::take(&mut writers[slot.index()]);
            work.extend(ops.into_iter().flat_map(|op| op.sources(&[])));
        }
        axes
    }
}
