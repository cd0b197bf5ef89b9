//! What each instruction reads and writes, for the watch that looks for hangs.
//!
//! Saying too much is safe: it can only make a hang go unnoticed.

use std::collections::BTreeSet;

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
            shared_address: None,
            synchronises: false,
            takes_ticket: false,
            steers: false,
            polled: None,
            signals: false,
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
            let origin = of(scope, branch.place, instruction);
            if instruction.address().is_some()
                || origin.steers && instruction.opcode.name() != "bra"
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

pub fn of(scope: &Scope, place: Place, instruction: &Instruction) -> Origin {
    let mut origin = Origin::inert(place);
    let Origin { reads, writes, .. } = &mut origin;
    reads.extend(instruction.guard.map(|guard| scope.value_of(guard.reg)));
    for source in instruction.sources() {
        source.visit_registers(&mut |reg| reads.push(scope.value_of(reg)));
        reads.extend(matches!(source, Operand::Special(name) if is_clock(name)).then_some(TIME));
    }
    instruction.visit_written(&mut |reg| writes.push(scope.value_of(reg)));
    let opcode = &instruction.opcode;
    writes.extend(opcode.has("cc").then_some(CARRY));
    let memory: &[u32] = match opcode.space() {
        Some(Space::Shared | Space::SharedCluster) => &[SHARED],
        Some(Space::Global) => &[GLOBAL],
        Some(Space::Local | Space::Param) => &[LOCAL],
        Some(Space::Const | Space::Reg) => &[],
        None => &[SHARED, GLOBAL, LOCAL],
    };
    match opcode.name() {
        "addc" | "subc" | "madc" => reads.push(CARRY),
        "ld" | "ldu" | "ldmatrix" => reads.extend(memory),
        "st" if !opcode.has("async") => writes.extend(memory),
        "atom" | "red" | "st" | "mbarrier" | "stmatrix" | "wmma" => {
            reads.extend(memory);
            writes.extend(memory);
        }
        "cp" | "tensormap" => {
            reads.extend([SHARED, GLOBAL]);
            writes.extend([SHARED, GLOBAL]);
        }
        "wgmma" => reads.extend(writes.iter().chain(&[SHARED])),
        "call" => origin.add_call(instruction),
        "ret" => origin.add_return(scope),
        "alloca" => reads.push(LOCAL),
        "bra" | "brx" | "exit" | "trap" | "bar" | "barrier" | "shfl" | "vote" | "match"
        | "redux" | "elect" => origin.steers = true,
        _ => {}
    }
    if let Some(Base::Reg(reg)) = instruction.address().map(|address| &address.base) {
        origin.shared_address = memory.contains(&SHARED).then(|| scope.value_of(*reg));
    }
    origin.synchronises = matches!(opcode.name(), "bar" | "barrier" | "mbarrier");
    origin.takes_ticket = opcode.name() == "atom"
        && memory == [SHARED]
        && (opcode.has("add") || opcode.has("inc"))
        && instruction.operands.last() != Some(&Operand::int(0));
    origin.signals = match opcode.name() {
        "atom" | "red" => true,
        "st" => is_ordered(instruction) || opcode.has("async"),
        "mbarrier" => !opcode.has("test_wait") && !opcode.has("try_wait"),
        "cp" => opcode.modifiers().any(|m| m.starts_with("mbarrier")),
        _ => false,
    };
    origin
}

/// Whether a load or a store is one by which threads communicate.
pub fn is_ordered(instruction: &Instruction) -> bool {
    let orders = ["volatile", "relaxed", "acquire", "release", "cv"];
    (instruction.opcode.modifiers()).any(|modifier| orders.contains(&modifier))
}
