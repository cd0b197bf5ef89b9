//! Puts in the module what cooperative groups take from outside it, so that later stages see
//! ordinary PTX.
//!
//! From sm_80 on, tiles wider than a warp keep their barriers in shared memory that the driver
//! reserves. That becomes a variable. Numba's grid barrier is a call into `libcudadevrt`, which
//! has no PTX for these cards. It gets a body.

use std::sync::LazyLock;

use grace_ir::{Description, Event, Matrix, Ordering, describe, observe};
use grace_ptx::{
    Function, FunctionId, Instruction, Module, Operand, Space, Statement, Type, Variable,
};

/// The name of the variable that stands for the reserved shared memory.
pub const TILE_MEMORY: &str = "cooperative_groups_tile_memory";
/// Where `cooperative_groups/details/memory.h` finds that memory, and how much it may use.
const RESERVED: &str = "%reserved_smem_offset_1";
const RESERVED_BYTES: u64 = 288;
/// The widest swizzle repeats after this many bytes.
const SWIZZLE_PERIOD: u64 = 1024;

static GRID_FUNCTIONS: LazyLock<Module> = LazyLock::new(|| {
    grace_ptx::parse(include_str!("groups.ptx")).expect("the grid's functions are valid PTX")
});

/// Supplies what `entry`, and every function that it may call, needs for its groups.
pub fn supply_groups(module: &mut Module, entry: FunctionId) {
    let functions = module.reachable(entry);
    for id in &functions {
        define_grid_function(&mut module.functions[id.index()]);
    }
    // A debug build names the memory for any `this_thread_block()`, but only a tile uses it.
    let any =
        |test: fn(&Instruction) -> bool| module.instructions(&functions).any(|(_, i)| test(i));
    if !any(|i| i.operands.iter().any(is_reserved)) || !any(may_reset_tile_barrier) {
        return;
    }
    // The kernel's own variables come after it, and keep their place in a swizzle's pattern.
    let bytes = match any(may_swizzle) {
        true => SWIZZLE_PERIOD,
        false => RESERVED_BYTES,
    };
    let variable = Variable {
        align: Some(16),
        dims: vec![bytes],
        ..Variable::new(TILE_MEMORY, Space::Shared, Type::B8)
    };
    module.variables.retain(|other| other.name != variable.name);
    module.variables.insert(0, variable);
    for id in functions {
        for statement in &mut module.functions[id.index()].body {
            if let Statement::Instruction(instruction) = statement {
                for operand in instruction.operands.iter_mut().filter(|o| is_reserved(o)) {
                    *operand = Operand::Symbol(TILE_MEMORY.into(), 0);
                }
            }
        }
    }
}

fn is_reserved(operand: &Operand) -> bool {
    matches!(operand, Operand::Special(name) if &**name == RESERVED)
}

/// Whether it is the instruction by which each warp of a new tile clears its bit in the barrier.
fn may_reset_tile_barrier(instruction: &Instruction) -> bool {
    let event = observe(instruction).ok().flatten().map(|seen| seen.event);
    matches!(event, Some(Event::Atomic(atomic))
        if atomic.kept_bits.is_some() && atomic.ordering == Ordering::Release)
}

fn may_swizzle(instruction: &Instruction) -> bool {
    let has_map = |operand: &Operand| matches!(operand, Operand::Indexed(_));
    match describe(instruction) {
        Description::Copy(_) => instruction.operands.iter().any(has_map),
        description => matches!(description, Description::Matrix(Matrix::Product { .. })),
    }
}

/// Gives a body to a declaration of one of [`GRID_FUNCTIONS`]. Its instructions are charged to the
/// declaration's line.
fn define_grid_function(declared: &mut Function) {
    if declared.is_defined || !declared.name.starts_with("cudaCG") {
        return;
    }
    let Some(id) = GRID_FUNCTIONS.find_function(&declared.name) else {
        return;
    };
    let line = declared.line;
    *declared = Function {
        line,
        ..GRID_FUNCTIONS.function(id).clone()
    };
    for statement in &mut declared.body {
        if let Statement::Instruction(instruction) = statement {
            instruction.line = line;
        }
    }
}
