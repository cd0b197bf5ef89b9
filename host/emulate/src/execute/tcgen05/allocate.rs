//! `tcgen05.alloc` and `tcgen05.dealloc`, which may hold their warp.
//!
//! Each block has all 512 columns to itself, and gets the lowest that are free. With
//! `.cta_group::2` a warp waits for one of its peer, as the manual says that it may.

use grace_ir::{ALLOCATION_UNIT, CtaGroup, TENSOR_COLUMNS};

use crate::execute::access::Access;
use crate::execute::resolve::Use;
use crate::execute::{Context, Halt};
use crate::lanes::{self, low_bits};
use crate::registers::Slot;
use crate::step::Flow;

/// Why a warp cannot get past an instruction yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    /// It asks for more columns than are free in one piece.
    Columns { wanted: u32, free: u32 },
    /// Its peer has not come to the same instruction.
    Peer { frees: bool },
    /// Some of its lanes have exited, and hardware waits for them.
    Lanes,
}

impl Hold {
    /// What the warp does, as a phrase, and why that is a hang, as a clause.
    pub fn describe(self) -> [String; 2] {
        match self {
            Self::Columns { wanted, free } => [
                format!("waits for {wanted} columns of tensor memory, of which {free} are free"),
                format!(
                    "`tcgen05.alloc` asks for {wanted} columns, the block holds {} of the {TENSOR_COLUMNS}, and no thread is left to free them",
                    TENSOR_COLUMNS - free
                ),
            ],
            Self::Peer { frees } => {
                let name = if frees {
                    "`tcgen05.dealloc`"
                } else {
                    "`tcgen05.alloc`"
                };
                [
                    format!("waits for its peer block to reach {name}"),
                    format!("only one block of a pair reaches {name} with `.cta_group::2`"),
                ]
            }
            Self::Lanes => [
                "waits at `tcgen05.alloc` for lanes that have exited".into(),
                "only part of a warp reaches `tcgen05.alloc`".into(),
            ],
        }
    }
}

#[derive(Default)]
pub(super) struct Allocator {
    /// A bit for each unit of columns that is allocated.
    taken: u32,
    /// The warp that waits for its peer, and whether it frees.
    waiting: Option<(u32, bool)>,
    /// The warps whose peer has since come, each with the address that the two got.
    answers: Vec<(u32, u32)>,
}

/// An allocation, or a release.
pub struct Request {
    pub group: CtaGroup,
    pub columns: Slot,
    pub target: Target,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// An allocation stores its address here.
    Allocate(Access),
    /// This address is freed.
    Free(Slot),
}

impl Request {
    /// Leaves a reason in [`Activity::hold`](crate::execute::context::Activity) if it must be tried again.
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let lane = lanes::first(lanes);
        let columns = cx.regs.row(self.columns)[lane];
        if !columns.is_power_of_two() || !(ALLOCATION_UNIT..=TENSOR_COLUMNS).contains(&columns) {
            let cause = format!(
                "tensor memory is allocated and freed in powers of two from 32 to 512 columns, not {columns}"
            );
            return Err(Halt::trap(lane, cause));
        }
        let existing = low_bits(cx.launch.program.shape.threads() - 32 * cx.warp) as u32;
        let outcome = match self.target {
            Target::Allocate(_) if lanes != existing => Err(Hold::Lanes),
            _ => {
                let ranks = cx.ranks(lane, self.group)?;
                self.attempt(cx, ranks, lane, columns)
            }
        };
        cx.activity.hold = outcome.err();
        if let (Ok(address), Target::Allocate(result)) = (outcome, &self.target) {
            let result = result.resolve(cx, lane, Use::Write)?;
            result.write(cx.cluster, cx.launch, &address.to_le_bytes());
        }
        Ok(())
    }

    fn attempt(
        &self,
        cx: &mut Context,
        ranks: std::ops::Range<u32>,
        lane: usize,
        columns: u32,
    ) -> Result<u32, Hold> {
        let freed = match self.target {
            Target::Allocate(_) => None,
            Target::Free(address) => Some(cx.regs.row(address)[lane]),
        };
        let (memory, rank, frees) = (&mut cx.cluster.tensor, cx.block.rank, freed.is_some());
        let answers = &mut memory.block(rank).allocator.answers;
        if let Some((_, address)) = answers.extract_if(.., |(warp, _)| *warp == cx.warp).next() {
            return Ok(address);
        }
        let peer = match self.group {
            CtaGroup::One => None,
            CtaGroup::Pair => match memory.block(rank ^ 1).allocator.waiting {
                Some((warp, other)) if other == frees => Some(warp),
                _ => {
                    (memory.block(rank).allocator.waiting).get_or_insert((cx.warp, frees));
                    return Err(Hold::Peer { frees });
                }
            },
        };
        let taken =
            (ranks.clone()).fold(0, |taken, rank| taken | memory.block(rank).allocator.taken);
        let units = |address: u32| {
            (low_bits(columns / ALLOCATION_UNIT) as u32).unbounded_shl(address / ALLOCATION_UNIT)
        };
        let mut starts = (0..=TENSOR_COLUMNS - columns).step_by(ALLOCATION_UNIT as usize);
        let address = freed.or_else(|| starts.find(|&start| units(start) & taken == 0));
        let address = address.ok_or(Hold::Columns {
            wanted: columns,
            free: TENSOR_COLUMNS - taken.count_ones() * ALLOCATION_UNIT,
        })?;
        for rank in ranks.clone() {
            let taken = &mut memory.block(rank).allocator.taken;
            *taken = if frees {
                *taken & !units(address)
            } else {
                *taken | units(address)
            };
        }
        if let Some(warp) = peer {
            (memory.block(rank).allocator.waiting).take_if(|(own, _)| *own == cx.warp);
            let peer = &mut memory.block(rank ^ 1).allocator;
            peer.waiting = None;
            peer.answers.push((warp, address));
        }
        memory.has_changed = true;
        if !frees {
            ranks.for_each(|rank| cx.follow_allocation(rank, address..address + columns));
        }
        Ok(address)
    }
}
