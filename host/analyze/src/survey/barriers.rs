//! The barriers that epochs can follow.

use grace_ir::{Arrival, Barrier, Description, barrier_operands, describe};
use grace_ptx::{Instruction, Operand, Shape, WARP_SIZE};

/// A barrier for a warp or for the whole block.
#[derive(Clone, Debug, PartialEq)]
pub enum Sync {
    /// A barrier for the whole block, with or without a reduction.
    Block {
        /// Which of the sixteen.
        id: Operand,
    },
    /// `bar.warp.sync`
    Warp {
        /// The lanes that wait for each other.
        mask: Operand,
    },
}

/// The barrier that `instruction` is, if it is one of those.
pub fn sync(instruction: &Instruction, shape: &Shape) -> Option<Sync> {
    let Description::Barrier(barrier) = describe(instruction) else {
        return None;
    };
    let everyone = Operand::int(shape.warps() * WARP_SIZE);
    let (first, count) = barrier_operands(instruction).split_first()?;
    match barrier {
        Barrier::Warp => count.is_empty().then(|| Sync::Warp {
            mask: first.clone(),
        }),
        Barrier::Block { arrival, .. } => {
            let is_for_all = count.is_empty() || count == [everyone];
            (is_for_all && arrival != Arrival::Arrive).then(|| Sync::Block { id: first.clone() })
        }
        Barrier::ClusterArrive(_) | Barrier::ClusterWait => None,
    }
}
