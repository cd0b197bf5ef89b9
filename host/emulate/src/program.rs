//! A decoded kernel.

use std::ops::Range;

use grace_ptx::{Place, Shape, Space};
use rustc_hash::FxHashMap;

use crate::execute::access::Access;
use crate::execute::flag_test::FlagTest;
use crate::execute::{Barrier, Collective};
use crate::lanes::Row;
use crate::objects::{Objects, StackArray};
use crate::registers::{Predicate, Slot, Value};
use crate::space::{KERNEL_PARAM_BASE, LOCAL_WINDOW, PARAM_WINDOW, SHARED_WINDOW};
use crate::step::Step;
use crate::undefined::marks::Cell;
use crate::undefined::rule::Rule;

/// A kernel and the functions that it calls, decoded for one launch shape.
pub struct Program {
    pub(crate) shape: Shape,
    /// Blocks in a cluster along x, y and z, and in all.
    pub(crate) cluster: [u32; 3],
    pub(crate) cluster_size: u32,
    /// The code, in the order in which diverged lanes get to run: see `decode::order`.
    pub(crate) ops: Vec<Op>,
    /// Where each op comes from.
    pub(crate) origins: Vec<Origin>,
    /// Where each value of [`Origin::reads`] and [`Origin::writes`] is kept.
    pub(crate) homes: Vec<Home>,
    /// By function id. A function that the kernel cannot reach has none.
    pub(crate) routines: Vec<Option<Routine>>,
    pub(crate) entry: usize,
    pub(crate) constants: Vec<Row>,
    /// How many rows a warp has.
    pub(crate) rows: u32,
    /// How many predicates a warp has.
    pub(crate) predicates: u32,
    pub(crate) shared_bytes: u32,
    /// The bytes of each of the kernel's parameters, in one block.
    pub(crate) params: Vec<Range<usize>>,
    /// The module's `.const` variables.
    pub(crate) const_image: Image,
    /// The generic address of constant address 0.
    pub(crate) const_window: u64,
    /// The module's `.global` variables.
    pub(crate) global_image: Image,
    /// Where the module's `.global` and `.const` variables lie.
    pub(crate) variables: std::sync::Arc<[crate::GlobalVariable]>,
    /// The memory operands that have a generic address and no site.
    pub(crate) generic_accesses: Vec<Place>,
    pub(crate) memory_instructions: Vec<Place>,
    /// By their indices among those, the reads of flags whose values are only compared.
    pub(crate) flag_tests: FxHashMap<u32, FlagTest>,
    /// How many clusters a worker takes at once. Each may cancel those after it.
    pub(crate) clusters_per_claim: u64,
    /// The objects on the stack whose addresses have a tag, by that tag less one.
    pub(crate) stack_arrays: Vec<StackArray>,
    pub(crate) uses_heap: bool,
    pub(crate) uses_workspace: bool,
    pub(crate) choices: Choices,
}

/// What a kernel's polls can do: its volatile, relaxed and acquiring loads, its atomics whose
/// results are read, and its tests of mbarriers.
#[derive(Clone, Copy, Default)]
pub struct Choices {
    /// Whether one may be of global memory.
    pub polls_global: bool,
    /// Whether what a load or an atomic finds may decide what a thread does.
    pub by_flags: bool,
    /// Whether it may decide an address in shared memory, as a ticket does.
    pub by_addresses: bool,
    /// Whether it may decide an address in any memory.
    pub by_any_address: bool,
    /// Whether one that changes nothing may decide an address in global memory. Two threads can
    /// then find the same value, as they cannot with tickets.
    pub by_global_addresses: bool,
    /// Whether a cluster may cancel another, and do its work.
    pub by_cancelling: bool,
    /// Whether any poll does more than take a ticket in shared memory.
    pub may_wait: bool,
    /// Whether a thread may go on after a test of an mbarrier has failed.
    pub by_mbarriers: bool,
}

impl Program {
    /// How the order in which threads run may decide which paths they take.
    pub fn choices(&self) -> Choices {
        self.choices
    }

    /// What the result of the instruction at `place` may decide, as if that were the only poll. This
    /// goes through the whole program.
    pub fn choices_by(&self, place: Place) -> Choices {
        Choices::of_result(self, place)
    }

    /// The module's `.global` and `.const` variables, in the order of their addresses.
    pub fn variables(&self) -> &std::sync::Arc<[crate::GlobalVariable]> {
        &self.variables
    }

    /// The instructions that have a memory operand, or use a texture or a surface. An index here
    /// is the `site` of a [`GlobalAccess`](crate::GlobalAccess).
    pub fn memory_instructions(&self) -> &[Place] {
        &self.memory_instructions
    }

    pub(crate) fn routine(&self, function: usize) -> Option<&Routine> {
        self.routines.get(function)?.as_ref()
    }

    pub(crate) fn kernel(&self) -> &Routine {
        self.routine(self.entry).expect("the entry is decoded")
    }

    #[inline(always)]
    pub(crate) fn cluster_size(&self) -> u32 {
        self.cluster_size
    }

    /// The grid as clusters, and each cluster as blocks.
    pub(crate) fn cluster_shape(&self) -> Shape {
        Shape {
            grid: [0, 1, 2].map(|axis| self.shape.grid[axis] / self.cluster[axis]),
            block: self.cluster,
            shared_bytes: 0,
        }
    }

    /// The index among a cluster's shared words of the first of the block of this rank.
    #[inline(always)]
    pub(crate) fn shared_start(&self, rank: u32) -> usize {
        rank as usize * self.shared_bytes.div_ceil(4) as usize
    }

    /// What to add to an address in `space` to make it generic. For [`Space::Param`], it must be
    /// the address of a kernel's parameter.
    pub(crate) fn window(&self, space: Space) -> u64 {
        match space {
            Space::Shared | Space::SharedCluster => SHARED_WINDOW,
            Space::Local => LOCAL_WINDOW,
            Space::Const => self.const_window,
            Space::Param => PARAM_WINDOW - KERNEL_PARAM_BASE,
            Space::Global | Space::Reg => 0,
        }
    }

    /// The op that follows an instruction which starts at `pc`, and has nothing but steps.
    pub(crate) fn after_steps(&self, pc: u32) -> u32 {
        let is_part = |op: &&Op| op.instructions == 0 && matches!(op.action, Action::Step(_));
        pc + 1
            + self.ops[pc as usize + 1..]
                .iter()
                .take_while(is_part)
                .count() as u32
    }

    pub(crate) fn place(&self, pc: u32) -> Place {
        self.origins[pc as usize].place
    }
}

/// The first contents of a space's variables.
#[derive(Default)]
pub struct Image {
    pub size: u64,
    /// Offsets, and the bytes there. The rest is zero.
    pub pieces: Vec<(u64, Vec<u8>)>,
    /// Its variables, unless it is one block of bytes.
    pub objects: Option<Objects>,
}

/// An instruction, or one part of it.
pub struct Op {
    pub guard: Predicate,
    /// 1 for an instruction's first op, and otherwise 0.
    pub instructions: u32,
    pub action: Action,
}

pub enum Action {
    Step(Step),
    /// Lanes whose guard holds go to `taken`.
    Branch {
        taken: u32,
        otherwise: u32,
    },
    Control(Box<Control>),
}

/// What may part lanes, or make them wait. Lanes whose guard fails go on to the next op.
pub enum Control {
    Switch {
        index: Slot,
        targets: Vec<u32>,
    },
    Call(Call),
    /// Leaves the function with this id.
    Return(usize),
    Exit,
    Barrier(Barrier),
    Collective(Collective),
    /// A step that all live lanes of the warp take together.
    Aligned(Step),
    ClusterArrive(grace_ir::Ordering),
    ClusterWait,
}

pub struct Call {
    /// The id of the function that calls.
    pub caller: usize,
    /// The address of the function that is called.
    pub callee: Value,
    pub arguments: Vec<Parcel>,
    pub results: Vec<Parcel>,
}

/// Where an argument or a result is kept.
#[derive(Clone)]
pub enum Parcel {
    /// These words of the function's frame.
    Frame(Range<u32>),
    Rows(Vec<Slot>),
    Predicate(Predicate),
}

impl Parcel {
    pub fn words(&self) -> usize {
        match self {
            Self::Frame(words) => words.len(),
            Self::Rows(slots) => slots.len(),
            Self::Predicate(_) => 1,
        }
    }
}

/// A decoded function. It has registers of its own, which are saved only if it is recursive.
pub struct Routine {
    pub start: u32,
    pub params: Vec<Parcel>,
    pub returns: Vec<Parcel>,
    pub frame: Frame,
    pub rows: Range<u32>,
    pub predicates: Range<u32>,
    /// What may be read before it is written, and so is cleared on entry.
    pub unset: Vec<Home>,
    pub is_recursive: bool,
    /// The positions of instructions at which each row and predicate may be live, in order.
    pub lifetimes: Vec<(Cell, Range<u32>)>,
}

/// A function's part of local memory, and the rows that keep track of a call to it.
#[derive(Clone, Copy)]
pub struct Frame {
    pub bytes: u32,
    pub alignment: u32,
    /// The local address of its first byte.
    pub base: Slot,
    /// The local address after its last byte, which `alloca` moves.
    pub top: Slot,
    /// The op that made the call.
    pub link: Slot,
}

/// Where a register is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home {
    Nowhere,
    Rows(Range<u32>),
    Predicate(Predicate),
}

/// What an op stands for in the PTX, and what it depends on.
pub struct Origin {
    pub place: Place,
    /// Indices into [`Program::homes`]. An instruction's first op has them all.
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
    /// The one of `reads` that is its address.
    pub address: Option<u32>,
    /// The same, if that may be in shared memory.
    pub shared_address: Option<u32>,
    /// The same, if that may be in global memory.
    pub global_address: Option<u32>,
    /// Whether it is a volatile or atomic load, or an atomic that is used as one.
    pub only_reads: bool,
    /// Whether it is a barrier or an mbarrier's operation, whose operands decide who meets.
    pub synchronises: bool,
    /// Whether it is an atomic that advances a counter in shared memory, which no thread does to wait.
    pub takes_ticket: bool,
    /// Whether what it reads decides where lanes go next.
    pub steers: bool,
    /// What it reads, if it is the kind of read that waits for another thread's write, and whether
    /// that is an mbarrier.
    pub polled: Option<(Access, bool)>,
    /// Whether it is the kind of write that another thread waits for.
    pub signals: bool,
    /// What it does with undefined values.
    pub rule: Option<Box<Rule>>,
}

/// The indices of [`Program::homes`] that stand for something other than a register.
pub mod state {
    pub const SHARED: u32 = 0;
    pub const GLOBAL: u32 = 1;
    pub const LOCAL: u32 = 2;
    /// Whatever changes by itself, like a clock.
    pub const TIME: u32 = 3;
    pub const CARRY: u32 = 4;
}
