//! What each instruction reads and writes, for the watch that looks for hangs.
//!
//! Saying too much is safe: it can only make a hang go unnoticed.

use std::collections::BTreeSet;

use grace_ir::{
    Access, AccessKind, AsyncCopy, Cache, Collective, Completion, Computation, Control, Dataflow,
    Description, Matrix, Queue, Semantics, Stack, Tcgen05, Update, describe, inputs, only_reads,
};
use grace_ptx::{Base, Instruction, Operand, Place, Space};

use super::allocate::returned;
use super::order::BasicBlock;
use super::routine::Scope;
use super::special::is_clock;
use crate::program::Origin;
use crate::program::state::{CARRY, GLOBAL, LOCAL, SHARED, TIME};

/// The most inputs that [`absorb_detour`] looks through.
const LONGEST_DETOUR: usize = 64;

impl Origin {
    /// An op that reads and writes nothing of its own.
    pub fn inert(place: Place) -> Self {
        Self {
            place,
            reads: Vec::new(),
            writes: Vec::new(),
            address: None,
            shared_address: None,
            global_address: None,
            only_reads: false,
            synchronises: false,
            takes_ticket: false,
            steers: false,
            polled: None,
            signals: false,
            rule: None,
        }
    }

    fn add_return(&mut self, scope: &Scope) {
        self.steers = true;
        self.reads.push(scope.first_value);
        self.writes.push(scope.first_value);
        (self.reads).extend(returned(scope.function).map(|reg| scope.value_of(reg)));
    }

    fn add_call(&mut self, instruction: &Instruction) {
        self.steers = true;
        self.reads.push(LOCAL);
        let callee = instruction.call().map(|call| call.callee);
        if matches!(callee, Some(Operand::Symbol(name, _)) if &**name == "malloc") {
            self.reads.push(TIME);
        }
    }
}

/// A jump or a return that the text does not spell out.
pub fn of_implied(scope: &Scope, place: Place, returns: bool) -> Origin {
    let mut origin = Origin::inert(place);
    if returns {
        origin.add_return(scope);
    }
    origin
}

/// Treats the branch that ends a block as plain arithmetic, if that is all that lies between it
/// and the place where its paths join. So a wait that only backs off by the clock can be a hang.
pub fn absorb_detour(branch: &mut Origin, scope: &Scope, blocks: &[BasicBlock], from: usize) {
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    let mut frontier: BTreeSet<_> = blocks[from].successors().collect();
    let mut last = from;
    while frontier.len() > 1
        && let Some(index) = frontier.pop_first()
    {
        if index <= last || blocks[index].is_end || reads.len() > LONGEST_DETOUR {
            return;
        }
        for (_, instruction) in blocks[index].instructions(scope.function) {
            let description = describe(instruction);
            let origin = of(scope, branch.place, instruction, description);
            if instruction.address().is_some()
                || origin.steers && description.control() != Some(Control::Branch)
            {
                return;
            }
            reads.extend(origin.reads);
            writes.extend(origin.writes);
        }
        frontier.extend(blocks[index].successors());
        last = index;
    }
    branch.steers = false;
    branch.reads.extend(reads);
    branch.writes.extend(writes);
}

#[warn(clippy::wildcard_enum_match_arm)]
pub fn of(
    scope: &Scope,
    place: Place,
    instruction: &Instruction,
    description: Description<'_>,
) -> Origin {
    let mut origin = Origin::inert(place);
    let Origin { reads, writes, .. } = &mut origin;
    reads.extend(instruction.guard.map(|guard| scope.value_of(guard.reg)));
    for source in inputs(instruction) {
        source.visit_registers(&mut |reg| reads.push(scope.value_of(reg)));
        reads.extend(matches!(source, Operand::Special(name) if is_clock(name)).then_some(TIME));
    }
    instruction.visit_written(&mut |reg| writes.push(scope.value_of(reg)));
    let footprint = description.footprints().next();
    let memory = footprint.map_or(&[][..], |footprint| states_of(footprint.space));
    let mut touches = |read: &[u32], written: &[u32]| {
        reads.extend(read);
        writes.extend(written);
    };
    let both = &[SHARED, GLOBAL];
    match description {
        Description::Compute(Computation::Arithmetic {
            reads_carry,
            writes_carry,
            ..
        }) => {
            reads.extend(reads_carry.then_some(CARRY));
            writes.extend(writes_carry.then_some(CARRY));
        }
        Description::Access(access) => {
            match access.kind {
                AccessKind::Load => touches(memory, &[]),
                AccessKind::Store => touches(&[], memory),
                AccessKind::Atom(_) | AccessKind::Red(_) => touches(memory, memory),
            }
            origin.signals = access.writes() && is_ordered(access);
            let counts = matches!(
                access.kind,
                AccessKind::Atom(Update::Add | Update::Increment)
            );
            origin.only_reads = is_ordered(access) && only_reads(instruction);
            origin.takes_ticket = counts && !origin.only_reads && memory == [SHARED];
        }
        // A wait lets copies land, so it writes too.
        Description::Mbarrier(mbarrier) => {
            touches(memory, memory);
            origin.synchronises = true;
            origin.signals = !mbarrier.action.is_wait();
        }
        Description::Fill(_) => touches(&[], memory),
        // Tensor memory counts as shared memory here.
        Description::Tcgen05(instruction) => {
            touches(&[SHARED], &[SHARED]);
            origin.signals = matches!(instruction, Tcgen05::Commit { .. });
            origin.steers = matches!(instruction, Tcgen05::Allocate { .. } | Tcgen05::Free(_));
        }
        Description::Copy(AsyncCopy::Store { .. } | AsyncCopy::Cancel { .. }) => {
            touches(memory, memory);
            origin.signals = true;
        }
        Description::Copy(copy) => {
            touches(both, both);
            origin.signals = matches!(copy, AsyncCopy::Arrive { .. })
                || matches!(copy, AsyncCopy::Bulk(bulk) if bulk.completion == Completion::Mbarrier);
        }
        Description::Group(Queue::Copies | Queue::Bulk, _) | Description::TensorMap(_) => {
            touches(both, both);
        }
        Description::Matrix(Matrix::Tiles(tiles)) if tiles.writes => touches(memory, memory),
        Description::Matrix(Matrix::Fragment(_)) => touches(memory, memory),
        Description::Matrix(_) => touches(memory, &[]),
        Description::Texture(texture) if texture.writes() => touches(memory, memory),
        Description::Texture(_) => touches(memory, &[]),
        Description::Call => origin.add_call(instruction),
        Description::Control(Control::Return) => origin.add_return(scope),
        Description::Control(_) => origin.steers = true,
        Description::Barrier(_) => (origin.steers, origin.synchronises) = (true, true),
        Description::Collective(collective) => origin.steers = collective != Collective::ActiveMask,
        Description::Stack(Stack::Allocate) => touches(&[LOCAL], &[]),
        Description::Compute(_)
        | Description::Fence(_)
        | Description::Group(Queue::Products, _)
        | Description::Stack(_)
        | Description::Hint(_) => {}
        // A thread that reaches one of these stops the run.
        Description::Unknown(_) => {}
    }
    if let Some(Base::Reg(reg)) = instruction.address().map(|address| &address.base) {
        origin.address = Some(scope.value_of(*reg));
        origin.shared_address = origin.address.filter(|_| memory.contains(&SHARED));
        origin.global_address = origin.address.filter(|_| memory.contains(&GLOBAL));
    }
    origin
}

/// The memory that an address in `space` may lie in.
fn states_of(space: Option<Space>) -> &'static [u32] {
    match space {
        Some(Space::Shared | Space::SharedCluster) => &[SHARED],
        Some(Space::Global) => &[GLOBAL],
        Some(Space::Local | Space::Param) => &[LOCAL],
        Some(Space::Const | Space::Reg) => &[],
        None => &[SHARED, GLOBAL, LOCAL],
    }
}

/// Whether an access is one by which threads communicate.
pub fn is_ordered(access: Access) -> bool {
    access.semantics != Semantics::Weak || access.cache == Cache::Refetch
}
