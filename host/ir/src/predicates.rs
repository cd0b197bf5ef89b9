//! The questions that passes ask of a description.
//!
//! A predicate named `may_…` holds for an unknown instruction, and one named `is_…` does not.

use crate::{
    Access, AccessKind, AsyncCopy, Barrier, Collective, Computation, Control, Description, Hint,
    Matrix, MbarrierAction, Semantics, Space, Tcgen05, TensorMapEdit,
};

/// What an instruction itself does to the memory of one space, through one of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    /// `None` for a generic address.
    pub space: Option<Space>,
    /// Whether it reads there.
    pub reads: bool,
    /// Whether it writes there.
    pub writes: bool,
}

impl Footprint {
    fn may_be_shared(self) -> bool {
        matches!(
            self.space,
            None | Some(Space::Shared | Space::SharedCluster)
        )
    }
}

impl Access {
    /// Whether it changes memory.
    pub fn writes(self) -> bool {
        self.kind != AccessKind::Load
    }

    /// Whether it is atomic. `.volatile` is not.
    pub fn is_atomic(self) -> bool {
        matches!(self.semantics, Semantics::Atomic(..))
    }

    /// Whether it is `.volatile`, in memory that another thread can reach.
    pub fn is_volatile(self) -> bool {
        self.semantics == Semantics::Volatile && self.space != Some(Space::Local)
    }

    /// Its size, if its type is known.
    pub fn bytes(self) -> Option<u32> {
        Some(self.ty?.bytes() * self.vector)
    }
}

impl MbarrierAction {
    /// Whether it is `test_wait` or `try_wait`, which only read the mbarrier.
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Wait { .. })
    }
}

impl Control {
    /// Whether it goes to a label.
    pub fn is_jump(self) -> bool {
        matches!(self, Self::Branch | Self::Switch)
    }

    /// Whether it goes to the function's end.
    pub fn is_end(self) -> bool {
        matches!(self, Self::Return | Self::Exit)
    }
}

impl Description<'_> {
    /// The access, if this is one.
    pub fn access(self) -> Option<Access> {
        let Self::Access(access) = self else {
            return None;
        };
        Some(access)
    }

    /// Where control goes, if that may not be to the next statement. A call returns there.
    pub fn control(self) -> Option<Control> {
        let Self::Control(control) = self else {
            return None;
        };
        Some(control)
    }

    /// Whether it is `ld` or `ldu`, in any space and with any semantics.
    pub fn is_load(self) -> bool {
        self.access().is_some_and(|a| a.kind == AccessKind::Load)
    }

    /// Whether it is a synchronous `st`, in any space and with any semantics.
    pub fn is_store(self) -> bool {
        self.access().is_some_and(|a| a.kind == AccessKind::Store)
    }

    /// Whether it does nothing but compute its destination from its own thread's operands. One of
    /// those may still be a special register that changes, such as `%clock`.
    pub fn is_pure(self) -> bool {
        let Self::Compute(computation) = self else {
            return false;
        };
        match computation {
            Computation::Arithmetic {
                reads_carry,
                writes_carry,
                ..
            } => !reads_carry && !writes_carry,
            Computation::Move | Computation::ConvertAddress { .. } | Computation::IsInSpace(_) => {
                true
            }
            // These are defined only for some operands.
            Computation::MapAddress | Computation::RankOfAddress => false,
        }
    }

    /// Whether it branches, calls, leaves or is a barrier, so that straight-line code ends here.
    pub fn ends_run(self) -> bool {
        matches!(self, Self::Control(_) | Self::Call | Self::Barrier(_))
    }

    /// The memory that it accesses, the destination first. A call or an unknown instruction may
    /// read and write any.
    pub fn footprints(self) -> impl Iterator<Item = Footprint> {
        let at = |space, reads, writes| {
            Some(Footprint {
                space,
                reads,
                writes,
            })
        };
        let one = |space, reads, writes| [at(space, reads, writes), None];
        let copy = |to, from, updates| [at(to, updates, true), at(from, true, false)];
        let (shared, global) = (Some(Space::Shared), Some(Space::Global));
        let footprints = match self {
            Self::Access(at) => one(at.space, at.kind != AccessKind::Store, at.writes()),
            Self::Mbarrier(mbarrier) if mbarrier.action == MbarrierAction::PendingCount => {
                [None; 2]
            }
            Self::Mbarrier(mbarrier) => one(mbarrier.space, true, !mbarrier.action.is_wait()),
            Self::Copy(AsyncCopy::Small { to, from, .. }) => copy(to, from, false),
            Self::Copy(AsyncCopy::Bulk(bulk)) => {
                copy(Some(bulk.to), Some(bulk.from), bulk.update.is_some())
            }
            Self::Copy(
                AsyncCopy::Arrive { space, .. }
                | AsyncCopy::Store { space, .. }
                | AsyncCopy::Cancel { space, .. },
            ) => one(space, true, true),
            Self::Fill(space) | Self::Tcgen05(Tcgen05::Allocate { space, .. }) => {
                one(space, false, true)
            }
            Self::Tcgen05(Tcgen05::Commit { .. }) => one(Some(Space::SharedCluster), true, true),
            Self::Tcgen05(Tcgen05::Copy(_) | Tcgen05::Product(_)) => one(shared, true, false),
            Self::Matrix(Matrix::Tiles(tiles)) => one(tiles.space, !tiles.writes, tiles.writes),
            Self::Matrix(Matrix::Fragment(fragment)) => {
                one(fragment.space, !fragment.writes, fragment.writes)
            }
            Self::Matrix(Matrix::Product { .. }) => one(shared, true, false),
            Self::TensorMap(TensorMapEdit::Replace(space)) => one(space, false, true),
            Self::TensorMap(TensorMapEdit::Publish) => copy(global, shared, false),
            Self::Texture(texture) => one(global, texture.reads(), texture.writes()),
            Self::Call | Self::Unknown(_) => one(None, true, true),
            Self::Matrix(
                Matrix::Transpose
                | Matrix::Multiply
                | Matrix::MultiplyFragments
                | Matrix::ProductFence,
            )
            | Self::Tcgen05(
                Tcgen05::Free(_)
                | Tcgen05::Relinquish
                | Tcgen05::Access(_)
                | Tcgen05::Wait { .. }
                | Tcgen05::Shift(_)
                | Tcgen05::Fence { .. },
            )
            | Self::Compute(_)
            | Self::Fence(_)
            | Self::Barrier(_)
            | Self::Group(..)
            | Self::Collective(_)
            | Self::Control(_)
            | Self::Stack(_)
            | Self::Hint(_) => [None; 2],
        };
        footprints.into_iter().flatten()
    }

    /// Whether it may write shared memory.
    pub fn may_write_shared(self) -> bool {
        self.footprints().any(|at| at.writes && at.may_be_shared())
    }

    /// Whether it may write global memory.
    pub fn may_write_global(self) -> bool {
        self.footprints()
            .any(|at| at.writes && matches!(at.space, None | Some(Space::Global)))
    }

    /// Whether it may access shared memory, or is a barrier, a fence or a wait for such accesses.
    pub fn may_affect_races(self) -> bool {
        match self {
            Self::Fence(_)
            | Self::Barrier(_)
            | Self::Mbarrier(_)
            | Self::Copy(_)
            | Self::Group(..)
            | Self::Tcgen05(_)
            | Self::Matrix(Matrix::ProductFence) => true,
            Self::Compute(_)
            | Self::Fill(_)
            | Self::Access(_)
            | Self::Matrix(_)
            | Self::Collective(_)
            | Self::Control(_)
            | Self::Call
            | Self::Stack(_)
            | Self::TensorMap(_)
            | Self::Hint(_)
            | Self::Texture(_)
            | Self::Unknown(_) => self.footprints().any(Footprint::may_be_shared),
        }
    }

    /// Whether it may order its thread's accesses against those of another. It errs towards yes.
    pub fn may_synchronise(self) -> bool {
        match self {
            Self::Access(access) => access.semantics != Semantics::Weak,
            Self::Control(control) => control == Control::Trap,
            Self::Compute(_)
            | Self::Fill(_)
            | Self::Collective(Collective::Shuffle | Collective::Vote)
            | Self::Matrix(Matrix::Multiply) => false,
            Self::Fence(_)
            | Self::Barrier(_)
            | Self::Mbarrier(_)
            | Self::Copy(_)
            | Self::Group(..)
            | Self::Tcgen05(_)
            | Self::Matrix(_)
            | Self::Collective(_)
            | Self::Call
            | Self::Stack(_)
            | Self::TensorMap(_)
            | Self::Hint(_)
            | Self::Texture(_)
            | Self::Unknown(_) => true,
        }
    }

    /// Whether it may hold its thread until others get there. What a callee does is not counted.
    pub fn may_wait_for_threads(self) -> bool {
        match self {
            Self::Barrier(_) | Self::Matrix(_) | Self::Unknown(_) => true,
            Self::Collective(collective) => collective != Collective::ActiveMask,
            Self::Group(queue, _) => queue == crate::Queue::Products,
            Self::TensorMap(edit) => edit == TensorMapEdit::Publish,
            Self::Hint(hint) => hint == Hint::SetRegisterCount,
            Self::Tcgen05(instruction) => instruction.is_aligned(),
            Self::Compute(_)
            | Self::Fill(_)
            | Self::Access(_)
            | Self::Fence(_)
            | Self::Mbarrier(_)
            | Self::Copy(_)
            | Self::Control(_)
            | Self::Call
            | Self::Stack(_)
            | Self::Texture(_) => false,
        }
    }

    /// Like [`Description::may_wait_for_threads`], where any call may.
    pub fn may_wait(self) -> bool {
        self == Self::Call || self.may_wait_for_threads()
    }

    /// Whether it may start, fence or wait for a write that outlasts the instruction, or may let
    /// shared memory be written by another block or another function.
    pub fn may_reach_further(self) -> bool {
        match self {
            Self::Copy(_) | Self::Tcgen05(_) | Self::Call | Self::Unknown(_) => true,
            Self::Compute(computation) => computation == Computation::MapAddress,
            Self::Fence(fence) => matches!(
                fence,
                crate::Fence::AsyncProxy(_) | crate::Fence::RestrictedProxy(_)
            ),
            Self::Group(queue, _) => queue != crate::Queue::Products,
            Self::Access(_)
            | Self::Fill(_)
            | Self::Barrier(_)
            | Self::Mbarrier(_)
            | Self::Matrix(_)
            | Self::Collective(_)
            | Self::Control(_)
            | Self::Stack(_)
            | Self::TensorMap(_)
            | Self::Hint(_)
            | Self::Texture(_) => false,
        }
    }

    /// Whether it is one of the block's sixteen barriers.
    pub fn is_block_barrier(self) -> bool {
        matches!(self, Self::Barrier(Barrier::Block { .. }))
    }

    /// Whether the old contents of its destination may matter when it runs.
    pub fn may_read_destination(self) -> bool {
        match self {
            Self::Unknown(_) => true,
            Self::Matrix(matrix) => matches!(matrix, Matrix::Product { .. }),
            Self::Compute(_)
            | Self::Fill(_)
            | Self::Tcgen05(_)
            | Self::Access(_)
            | Self::Fence(_)
            | Self::Barrier(_)
            | Self::Mbarrier(_)
            | Self::Copy(_)
            | Self::Group(..)
            | Self::Collective(_)
            | Self::Control(_)
            | Self::Call
            | Self::Stack(_)
            | Self::TensorMap(_)
            | Self::Hint(_)
            | Self::Texture(_) => false,
        }
    }
}
