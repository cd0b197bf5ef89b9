//! The operations of a pipeline's program.

use grace_ptx::{Place, Space};

use crate::SiteId;
use crate::prove::domain::Operation;
use crate::prove::program::Slot;

/// One operation of a pipeline's program.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: Action,
    pub to: Option<Slot>,
    pub from: Vec<Slot>,
    /// Its instruction, if a message may have to name that.
    pub place: Option<Place>,
}

/// What a [`Step`] does. A space of `None` stands for a generic address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Compute(Operation),
    /// Arithmetic of which only this is known: it gives equal results for equal operands.
    Opaque(Opcode),
    Special(Special),
    /// The generic address of its operand, which is in the parameter space.
    ParamToGeneric,
    /// `mapa`, of an address and a rank.
    MapAddress,
    /// From an address.
    Load {
        space: Option<Space>,
        site: Option<SiteId>,
        trust: Trust,
        /// Its place in its instruction's vector.
        element: u8,
        is_integer: bool,
    },
    /// Of its second operand, at the address in its first.
    Store {
        space: Option<Space>,
        site: Option<SiteId>,
    },
    /// A store has put so many bits at its first operand, from the parameter's address in its second.
    CopyArgument {
        space: Option<Space>,
        bits: u8,
    },
    /// Global memory may be written at its operand.
    WriteGlobal,
    /// A flag may be read, by which the thread may come to follow any other.
    ReadFlag,
    /// Makes one local variable unknown, or all of them.
    Forget(Option<u16>),
    /// Its last operand is the mask of the lanes that take part.
    Exchange(Exchange),
    /// The traced instruction with this number. There is an operand for each of its captures, and
    /// then for a wait's token or the destination of a `tensormap.cp_fenceproxy`.
    Event(u32),
    /// It only gives a place to the branch that follows.
    Decide,
    Trap,
}

/// See [`Action::Opaque`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode {
    pub number: u32,
    /// Whether its two operands can be exchanged.
    pub commutes: bool,
}

/// How far two loads from one address in global memory can be taken to agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    /// Always.
    ReadOnly,
    /// Unless the kernel writes there through another pointer. It does not through this one.
    Unwritten,
    /// Only among the lanes that load together.
    Plain,
    /// Never, though in shared memory it is a plain load.
    Volatile,
    /// Never.
    Atomic,
}

/// A value that is the same for a whole block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    BlockIndex(usize),
    ClusterIndex(usize),
    IndexInCluster(usize),
    GridSize(usize),
    Rank,
    /// The address of the global or constant variable with this number.
    Variable(u32),
}

/// See [`Action::Exchange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Its operands are those of `shfl.sync`.
    Shuffle(Shuffle),
    /// The lanes whose predicate is true.
    Ballot,
    /// The lane that `elect.sync` chooses.
    Leader,
}

/// The mode of a `shfl.sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}
