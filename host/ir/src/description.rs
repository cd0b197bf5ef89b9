//! The families of instructions, and what distinguishes the members of each.
//!
//! A space of `None` stands for a generic address.

use grace_ptx::Type;

use crate::named::named;
use crate::{CtaGroup, Ordering, Packing, Queue, Scope, Space, Tcgen05, Texture};

/// What an instruction does. It depends on the opcode alone, never on the operands or the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Description<'a> {
    /// It computes registers from its own thread's operands.
    Compute(Computation<'a>),
    /// `ld`, `ldu`, `st`, `atom` or `red`.
    Access(Access),
    /// `st.bulk`, which sets a range of shared memory to zero.
    Fill(Option<Space>),
    /// `fence` or `membar`.
    Fence(Fence),
    /// `bar` or `barrier`.
    Barrier(Barrier),
    /// `mbarrier`
    Mbarrier(Mbarrier),
    /// It starts work that completes later: `cp`, `st.async`, `red.async` or a request to cancel.
    Copy(AsyncCopy),
    /// It ends a group of asynchronous operations, or waits for groups.
    Group(Queue, Group),
    /// It loads, stores or multiplies matrices.
    Matrix(Matrix),
    /// It uses tensor memory, or the tensor cores that work there.
    Tcgen05(Tcgen05),
    /// The lanes of a warp exchange values. It orders no memory.
    Collective(Collective),
    /// Control may not reach the next statement.
    Control(Control),
    /// `call`. [`grace_ptx::Instruction::call`] gives its parts.
    Call,
    /// It reads or moves the stack pointer.
    Stack(Stack),
    /// `tensormap`
    TensorMap(TensorMapEdit),
    /// It neither touches shared memory nor orders accesses to it.
    Hint(Hint),
    /// It uses a texture or a surface.
    Texture(Texture),
    /// It may do anything.
    Unknown(Unknown),
}

/// A computation on registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Computation<'a> {
    /// Arithmetic, logic, a comparison or a conversion.
    Arithmetic {
        /// The opcode without its modifiers, for those who compute it.
        name: &'a str,
        /// Whether it reads the carry flag.
        reads_carry: bool,
        /// Whether it writes the carry flag.
        writes_carry: bool,
    },
    /// `mov`
    Move,
    /// `cvta`
    ConvertAddress {
        /// The space that is converted from or to.
        space: Space,
        /// False for `cvta.to`.
        to_generic: bool,
    },
    /// `isspacep`
    IsInSpace(Space),
    /// `mapa`, which gives an address in another block of the cluster.
    MapAddress,
    /// `getctarank`
    RankOfAddress,
}

/// One thread's access at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Whether it reads, writes or does both.
    pub kind: AccessKind,
    /// The space of its address.
    pub space: Option<Space>,
    /// How it takes part in the memory model.
    pub semantics: Semantics,
    /// What a load assumes of other writers.
    pub cache: Cache,
    /// The type of an element, if it is one that the parser knows.
    pub ty: Option<Type>,
    /// How many elements.
    pub vector: u32,
}

/// What an [`Access`] does at its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    /// `ld` or `ldu`.
    Load,
    /// `st`
    Store,
    /// `atom`, which returns the old value.
    Atom(Update),
    /// `red`, which returns nothing and so cannot acquire.
    Red(Update),
}

named! {
    /// How an atomic or a reducing copy makes the new value from the old.
    pub enum Update {
        And = "and",
        Or = "or",
        Xor = "xor",
        Add = "add",
        Min = "min",
        Max = "max",
        Increment = "inc",
        Decrement = "dec",
        Exchange = "exch",
        CompareAndSwap = "cas",
    }
}

/// How an [`Access`] takes part in the memory model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Semantics {
    /// A plain access.
    Weak,
    /// `.volatile`. It races as a plain access does, and orders as a relaxed one.
    Volatile,
    /// `atom`, `red`, or a load or store that names an ordering.
    Atomic(Ordering, Scope),
}

/// What a load assumes of other writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    /// Nothing.
    Coherent,
    /// `.nc`: nothing writes there while the kernel runs.
    ReadOnly,
    /// `.cv`: a cached copy is stale.
    Refetch,
}

/// A fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fence {
    /// It orders the thread's accesses.
    Memory(Ordering, Scope),
    /// `fence.sync_restrict`, which orders only accesses of shared memory, within the cluster.
    SharedMemory(Ordering),
    /// `fence.mbarrier_init`, which releases nothing but its thread's `mbarrier.init`s.
    MbarrierInit,
    /// `fence.proxy.async`, for one space or for all.
    AsyncProxy(Option<Space>),
    /// `fence.proxy.async::generic.sync_restrict`: a proxy fence for shared memory that also
    /// releases or acquires it, within the cluster.
    RestrictedProxy(Ordering),
    /// `fence.proxy.tensormap::generic.release`, which follows ordinary writes to a tensor map.
    MapRelease,
    /// A fence for aliases, or one that acquires a tensor map.
    OtherProxy,
}

/// A barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Barrier {
    /// `bar.warp.sync`
    Warp,
    /// One of the block's sixteen, for all its threads or for a count of them.
    Block {
        /// What the thread does there.
        arrival: Arrival,
        /// Whether the whole warp must be at this instruction.
        aligned: bool,
    },
    /// `barrier.cluster.arrive`
    ClusterArrive(Ordering),
    /// `barrier.cluster.wait`
    ClusterWait,
}

named! {
    /// What a thread does at one of its block's barriers.
    pub enum Arrival {
        Sync = "sync",
        /// It goes on without waiting.
        Arrive = "arrive",
        /// It waits, and gets a reduction of every thread's predicate.
        Reduce = "red",
    }
}

/// An operation on an mbarrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mbarrier {
    /// Which.
    pub action: MbarrierAction,
    /// The space of its address.
    pub space: Option<Space>,
    /// As written, or else the action's default.
    pub ordering: Ordering,
    /// As written, or else the block.
    pub scope: Scope,
}

/// What an [`Mbarrier`] instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierAction {
    /// `init`
    Init,
    /// `inval`
    Invalidate,
    /// `arrive` or `arrive_drop`.
    Arrive {
        /// Whether later phases expect that many fewer arrivals.
        drops: bool,
        /// Whether its operand is a number of bytes to expect, and not of arrivals.
        expects_bytes: bool,
    },
    /// `expect_tx`
    ExpectBytes,
    /// `complete_tx`
    CompleteBytes,
    /// `test_wait` or `try_wait`.
    Wait {
        /// Whether it names the phase by its parity, and not by a token.
        by_parity: bool,
    },
    /// `pending_count`, which only decodes a token.
    PendingCount,
}

/// An asynchronous copy or store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncCopy {
    /// `cp.async`, of up to 16 bytes.
    Small {
        /// The destination's space.
        to: Option<Space>,
        /// The source's space.
        from: Option<Space>,
        /// Whether its last operand is a cache policy.
        has_policy: bool,
    },
    /// `cp.async.mbarrier.arrive`, which arrives once the thread's small copies are done.
    Arrive {
        /// The mbarrier's space.
        space: Option<Space>,
        /// Whether it uses up one of the phase's arrivals.
        counts: bool,
    },
    /// `cp.async.bulk` or `cp.reduce.async.bulk`.
    Bulk(BulkCopy),
    /// `st.async` or `red.async`, which count their bytes on an mbarrier.
    Store {
        /// The space of the destination and of the mbarrier.
        space: Option<Space>,
        /// `None` for a store.
        update: Option<Update>,
        /// How many bytes, if the type is one that the parser knows.
        bytes: Option<u32>,
    },
    /// `clusterlaunchcontrol.try_cancel`, which stores its answer and counts that on an mbarrier.
    Cancel {
        /// The space of the answer and of the mbarrier.
        space: Option<Space>,
        /// Whether every block of the cluster gets the answer.
        is_multicast: bool,
    },
}

/// A copy through the asynchronous proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BulkCopy {
    /// The destination's space.
    pub to: Space,
    /// The source's space.
    pub from: Space,
    /// Whether its global end is a tile of a tensor map.
    pub is_tensor: bool,
    /// `None` unless it reduces into its destination.
    pub update: Option<Update>,
    /// How it is known to be done.
    pub completion: Completion,
    /// Whether an operand names several blocks to copy to.
    pub is_multicast: bool,
    /// Whether its mbarrier may be in the peer of the block that it goes to.
    pub group: CtaGroup,
    /// Which elements of a tensor it moves.
    pub mode: TensorMode,
}

/// How a tensor copy picks its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorMode {
    /// One box.
    Tile,
    /// `gather4` or `scatter4`: four rows, each with a coordinate of its own.
    FourRows,
    /// A column of pixels. A load has a vector of offsets after its mbarrier.
    Im2col,
}

named! {
    /// How a bulk copy is known to be done.
    pub enum Completion {
        Group = "bulk_group",
        Mbarrier = "mbarrier::complete_tx::bytes",
    }
}

named! {
    /// An operation on the groups of a [`Queue`].
    pub enum Group {
        Commit = "commit_group",
        /// Its operand says how many of the latest groups may stay in flight.
        Wait = "wait_group",
        /// It commits, and then waits for every group.
        WaitAll = "wait_all",
    }
}

/// An instruction on matrices that a warp or a warpgroup holds together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrix {
    /// `ldmatrix` or `stmatrix`.
    Tiles(Tiles),
    /// `wmma.load` or `wmma.store`.
    Fragment(Fragment),
    /// `movmatrix`
    Transpose,
    /// `mma`
    Multiply,
    /// `wmma.mma`
    MultiplyFragments,
    /// `wgmma.mma_async`, which reads factors in shared memory and adds to its destination.
    Product {
        /// M, N and K.
        shape: [u32; 3],
        /// The type of the factors' elements, if it is one that the parser knows.
        factor: Option<Type>,
        /// Whether A stores half of its elements. Its metadata and a selector then follow B.
        is_sparse: bool,
    },
    /// `wgmma.fence`, which orders only registers.
    ProductFence,
}

/// An access to tiles of 8 rows of 16 bytes. Each of the first `8 * count` lanes addresses one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiles {
    /// Whether it is a store.
    pub writes: bool,
    /// The space of the addresses.
    pub space: Option<Space>,
    /// 1, 2 or 4: a register for each tile. A matrix of 16 by 16 bytes is two tiles.
    pub count: u32,
    /// Whether each tile is transposed.
    pub transposes: bool,
    /// What a row holds.
    pub element: TileElement,
}

/// The elements of [`Tiles`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TileElement {
    /// Eight of 16 bits.
    Half,
    /// Sixteen bytes.
    Byte,
    /// Sixteen narrower ones, which are each widened to a byte.
    Packed(Packing),
}

/// A warp's access to one whole operand of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// Whether it is a store.
    pub writes: bool,
    /// The space of its address.
    pub space: Option<Space>,
    /// Which operand.
    pub role: Role,
    /// The product's M, N and K.
    pub shape: [u32; 3],
    /// Whether it is row-major in memory.
    pub by_rows: bool,
    /// The type of an element; `None` if that is narrower than a byte.
    pub ty: Option<Type>,
    /// Bits in an element.
    pub bits: u32,
}

impl Fragment {
    /// How many rows it has in memory, and how many elements each.
    pub fn extents_in_memory(self) -> [u32; 2] {
        let [m, n, k] = self.shape;
        let [height, width] = match self.role {
            Role::A => [m, k],
            Role::B => [k, n],
            Role::Accumulator => [m, n],
        };
        match self.by_rows {
            true => [height, width],
            false => [width, height],
        }
    }
}

named! {
    /// An operand of a matrix product.
    pub enum Role {
        /// The left factor, of M by K elements.
        A = "a",
        /// The right factor, of K by N elements.
        B = "b",
        /// The addend or the result, of M by N elements.
        Accumulator = "c" | "d",
    }
}

named! {
    /// An exchange among the lanes of a warp.
    pub enum Collective {
        Shuffle = "shfl",
        Vote = "vote",
        Match = "match",
        Reduce = "redux",
        Elect = "elect",
        /// It waits for no lane.
        ActiveMask = "activemask",
    }
}

named! {
    /// Where control goes if the instruction's guard holds.
    pub enum Control {
        Branch = "bra",
        Switch = "brx",
        Return = "ret",
        Exit = "exit",
        /// It stops the whole kernel.
        Trap = "trap",
    }
}

named! {
    /// An operation on the stack pointer.
    pub enum Stack {
        Allocate = "alloca",
        Save = "stacksave",
        Restore = "stackrestore",
    }
}

/// A kernel's change to a tensor map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorMapEdit {
    /// `tensormap.replace`, of one field of a map in this space.
    Replace(Option<Space>),
    /// `tensormap.cp_fenceproxy`, by which a warp copies a map from shared to global memory.
    Publish,
}

named! {
    /// An instruction for the caches, the scheduler or a tool.
    pub enum Hint {
        /// A bulk prefetch is one too.
        Prefetch = "prefetch" | "prefetchu" | "applypriority",
        Discard = "discard",
        CreatePolicy = "createpolicy",
        Sleep = "nanosleep",
        /// Warps hand registers to each other.
        SetRegisterCount = "setmaxnreg",
        GridDependency = "griddepcontrol",
        Profile = "pmevent",
        Breakpoint = "brkpt",
    }
}

/// Why an instruction has no other description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// It may be valid PTX. This says what it is, as a noun phrase.
    Unmodelled(&'static str),
    /// It is not valid PTX. This goes on from the opcode: "lacks a shape".
    Malformed(&'static str),
}

impl Unknown {
    /// An opcode whose name is not known.
    pub const NAME: Self = Self::Unmodelled("an unknown instruction");
    /// A known name, with modifiers or operands that are not.
    pub const FORM: Self = Self::Unmodelled("an instruction of an unknown form");

    /// What the instruction is, as a noun phrase.
    pub fn what(self) -> &'static str {
        match self {
            Self::Unmodelled(what) => what,
            Self::Malformed(_) => Self::FORM.what(),
        }
    }
}
