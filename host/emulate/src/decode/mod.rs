//! Turns a module's syntax into ops, once for a launch.
//!
//! `order` and `allocate` prepare a function, `routine` walks it, and `instruction` hands each
//! instruction to the file for its family.

mod allocate;
mod atomic;
mod bits;
mod cancel;
mod choices;
mod compare;
mod control;
mod convert;
mod copy;
mod dependence;
mod emit;
mod flag_test;
mod float;
mod instruction;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod movement;
mod operands;
mod order;
mod routine;
mod small_floats;
mod special;
mod stack;
mod symbols;
mod sync;
mod tcgen05;
mod texture;
mod trace;
mod undefined;
mod variables;
mod video;

use grace_ir::flow::Graph;
use grace_ptx::{FunctionId, Module, Operand, Place, Shape, SharedLayout};
use rustc_hash::FxHashMap;

use crate::Watch;
use crate::lanes::Row;
use crate::program::{Choices, Home, Image, Program, state};
use crate::registers::{Predicate, Slot};
use instruction::{Decoded, Decoder, Refusal};
use symbols::Symbols;
pub use variables::Variables;

/// The rows that hold results from one step of an instruction to the next. They follow [`Slot::RANK`].
pub const SCRATCH_ROWS: u32 = 48;
const MAX_THREADS: u64 = 1024;
/// Far more than any GPU gives a block.
const MAX_SHARED_BYTES: u32 = 8 << 20;
const MAX_CLUSTER_BLOCKS: u128 = 16;

/// Why a kernel cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct DecodeError {
    /// The line in the PTX text.
    pub line: u32,
    /// What is wrong there.
    pub cause: String,
}

impl DecodeError {
    fn new(line: u32, cause: impl Into<String>) -> Self {
        let cause = cause.into();
        Self { line, cause }
    }
}

impl Program {
    /// Decodes `entry` and the functions that it may call, for a launch of this shape.
    ///
    /// `watched` names each instruction that the [`Observer`](crate::Observer) is to
    /// see. An instruction that the emulator cannot execute is no error here: it stops a run that
    /// reaches it. The module's variables start from their initialisers in each run.
    pub fn decode(
        module: &Module,
        entry: FunctionId,
        shape: &Shape,
        watched: impl Fn(Place) -> Option<Watch>,
    ) -> Result<Self, DecodeError> {
        decode(module, None, entry, shape, &watched)
    }

    /// Like [`Program::decode`], with variables that are in the memory that it will run on. They
    /// are matched by name, so `module` may be a rewritten form of the one that was loaded.
    pub fn decode_with(
        module: &Module,
        variables: &Variables,
        entry: FunctionId,
        shape: &Shape,
        watched: impl Fn(Place) -> Option<Watch>,
    ) -> Result<Self, DecodeError> {
        decode(module, Some(variables), entry, shape, &watched)
    }
}

/// A program under construction.
struct Builder<'a> {
    module: &'a Module,
    watched: &'a dyn Fn(Place) -> Option<Watch>,
    symbols: Symbols<'a>,
    constants: FxHashMap<Row, Slot>,
    program: Program,
}

impl Builder<'_> {
    fn constant(&mut self, row: Row) -> Slot {
        *self.constants.entry(row).or_insert_with(|| {
            self.program.constants.push(row);
            Slot::constant(self.program.constants.len() as u32 - 1)
        })
    }
}

fn decode(
    module: &Module,
    variables: Option<&Variables>,
    entry: FunctionId,
    shape: &Shape,
    watched: &dyn Fn(Place) -> Option<Watch>,
) -> Result<Program, DecodeError> {
    let layout = SharedLayout::new(module, entry, shape.shared_bytes);
    check_launch(module, entry, shape, &layout)?;
    let mut program = empty_program(module, entry, shape, layout.size);
    let mut builder = Builder {
        module,
        watched,
        symbols: Symbols::place(module, entry, (&layout, variables), &mut program)?,
        constants: FxHashMap::from_iter([(Row::ZERO, Slot::ZERO)]),
        program,
    };
    // Callees come first, so that lanes in a call catch up with those that wait behind it.
    let calls = call_graph(module, &builder.symbols);
    for group in calls.components_from(entry.0).iter().rev() {
        for &function in group {
            builder.add_routine(FunctionId(function), calls.is_cycle(group))?;
        }
    }
    builder.program.choices = Choices::of(&builder.program);
    Ok(builder.program)
}

fn check_launch(
    module: &Module,
    entry: FunctionId,
    shape: &Shape,
    layout: &SharedLayout,
) -> Result<(), DecodeError> {
    let kernel = module.function(entry);
    let count = |extent: [u32; 3]| extent.iter().map(|&n| u128::from(n)).product::<u128>();
    let cause = if !kernel.is_entry || !kernel.is_defined {
        format!("`{}` is not a kernel", kernel.name)
    } else if !(1..=MAX_THREADS.into()).contains(&count(shape.block)) {
        format!("a block must have 1 to {MAX_THREADS} threads")
    } else if !(1..1 << 63).contains(&count(shape.grid)) {
        "the grid has no blocks, or too many".to_owned()
    } else if count(kernel.cluster()) > MAX_CLUSTER_BLOCKS {
        format!("a cluster has at most {MAX_CLUSTER_BLOCKS} blocks")
    } else if (shape.grid.iter().zip(kernel.cluster())).any(|(n, each)| n % each != 0) {
        "the grid is not a whole number of clusters".to_owned()
    } else if layout.size > MAX_SHARED_BYTES {
        format!("{} bytes of shared memory are too many", layout.size)
    } else {
        return Ok(());
    };
    Err(DecodeError::new(kernel.line, cause))
}

fn empty_program(module: &Module, entry: FunctionId, shape: &Shape, shared_bytes: u32) -> Program {
    let mut homes = vec![Home::Nowhere; state::CARRY as usize];
    homes.push(Home::Predicate(Predicate::CARRY));
    let cluster = module.function(entry).cluster();
    Program {
        variables: Default::default(),
        shape: *shape,
        cluster,
        cluster_size: cluster.iter().product(),
        ops: Vec::new(),
        origins: Vec::new(),
        homes,
        routines: module.functions.iter().map(|_| None).collect(),
        entry: entry.index(),
        constants: vec![Row::ZERO],
        rows: 1 + SCRATCH_ROWS,
        predicates: Predicate::RESERVED,
        shared_bytes,
        params: Vec::new(),
        const_image: Image::default(),
        const_window: 0,
        global_image: Image::default(),
        generic_accesses: Vec::new(),
        memory_instructions: Vec::new(),
        flag_tests: FxHashMap::default(),
        clusters_per_claim: 1,
        stack_arrays: Vec::new(),
        uses_heap: false,
        uses_workspace: false,
        choices: Choices::default(),
    }
}

/// An edge from each function to each defined device function that it may call.
fn call_graph(module: &Module, symbols: &Symbols) -> Graph {
    let callable = |name: &str| {
        let id = symbols.function(name)?;
        let function = module.function(id);
        (function.is_defined && !function.is_entry).then_some(id.0)
    };
    let pointed_to = module.address_taken();
    let pointed_to: Vec<_> = pointed_to.iter().filter_map(|n| callable(n)).collect();
    let callees = |function: &grace_ptx::Function| {
        let (mut callees, mut calls_pointers) = (Vec::new(), false);
        for call in function.instructions().filter_map(|(_, i)| i.call()) {
            match call.callee {
                Operand::Symbol(name, _) => callees.extend(callable(name)),
                _ => calls_pointers = true,
            }
        }
        if calls_pointers {
            callees.extend(&pointed_to);
        }
        callees
    };
    Graph::from_successors(module.functions.iter().map(callees))
}
