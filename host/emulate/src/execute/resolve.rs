//! Memory one lane and one range of bytes at a time, for the instructions that are not plain
//! loads and stores.

use grace_ir::Pointer;
use grace_ptx::Space;

use super::access::{Access, Target};
use super::context::ClusterState;
use super::launch::LaunchState;
use super::{Context, Halt};
use crate::FaultKind;
use crate::space::{LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW, high_word, shared_base};
use crate::step::Flow;

/// An address that has been resolved to its memory, and checked to be in bounds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Resolved {
    /// By its index among the cluster's shared bytes.
    Shared(usize),
    Global(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

impl Access {
    /// Where the operand points in one lane.
    pub fn pointer(&self, cx: &Context, lane: usize) -> Pointer {
        let address = cx.regs.get(self.base, lane).wrapping_add(self.offset);
        let pointer = cx.pointer(self.target, address);
        if let Pointer::Shared { .. } = pointer {
            self.note_shared(cx);
        }
        pointer
    }

    /// The operand's bytes in one lane.
    pub fn resolve(&self, cx: &Context, lane: usize, usage: Use) -> Flow<Resolved> {
        cx.resolve(lane, self.pointer(cx, lane), (self.size, self.size), usage)
    }
}

/// The pointer `bytes` further on.
pub fn advance(pointer: Pointer, bytes: u64) -> Pointer {
    match pointer {
        Pointer::Shared { rank, offset } => Pointer::Shared {
            rank,
            offset: offset.wrapping_add(bytes as u32),
        },
        Pointer::Other(address) => Pointer::Other(address.wrapping_add(bytes)),
    }
}

impl Context<'_> {
    pub fn pointer(&self, target: Target, address: u64) -> Pointer {
        let rank = match target {
            Target::Shared => self.block.rank,
            Target::Cluster => self.rank_of(address as u32),
            Target::Generic if high_word(address) == high_word(SHARED_WINDOW) => {
                self.rank_of(address as u32)
            }
            Target::Generic | Target::Global => return Pointer::Other(address),
            Target::Local => return Pointer::Other(LOCAL_WINDOW + u64::from(address as u32)),
        };
        let offset = (address as u32).wrapping_sub(shared_base(rank));
        Pointer::Shared { rank, offset }
    }

    /// The block that a shared address names. An address of no block counts as out of bounds in this one.
    #[inline(always)]
    pub fn rank_of(&self, address: u32) -> u32 {
        match address >> RANK_SHIFT {
            rank if rank < self.launch.program.cluster_size() => rank,
            _ => self.block.rank,
        }
    }

    /// Fails unless the cluster has a block of this rank.
    pub fn check_rank(&self, lane: usize, rank: u32) -> Flow {
        if rank >= self.launch.program.cluster_size() {
            let cause = format!("the cluster has no block of rank {rank}");
            return Err(Halt::trap(lane, cause));
        }
        Ok(())
    }

    /// Checks `size` bytes of shared or global memory.
    pub fn resolve(
        &self,
        lane: usize,
        at: Pointer,
        (size, alignment): (u32, u32),
        usage: Use,
    ) -> Flow<Resolved> {
        let program = self.launch.program;
        let (resolved, space, address, offset, limit) = match at {
            Pointer::Shared { rank, offset } => {
                let resolved = Resolved::Shared(program.shared_start(rank) * 4 + offset as usize);
                let limit = program.shared_bytes.into();
                (resolved, Space::Shared, offset as i32 as u64, offset, limit)
            }
            Pointer::Other(address) => {
                let (segment, offset) = (self.launch.segment(high_word(address)), address as u32);
                let (resolved, located) = (Resolved::Global(address), segment.locate(offset));
                let bytes = segment.start().wrapping_add(offset.into());
                let fits = (segment.objects).is_none_or(|objects| objects.hold(bytes, size.into()));
                (
                    resolved,
                    segment.space,
                    located,
                    offset,
                    if fits { segment.len } else { 0 },
                )
            }
        };
        let write = usage == Use::Write;
        let kind = match space {
            Space::Const | Space::Param if write => FaultKind::ReadOnly,
            _ if u64::from(offset) + u64::from(size) > limit => FaultKind::OutOfBounds,
            _ if !offset.is_multiple_of(alignment) => FaultKind::Misaligned,
            _ => {
                if let Resolved::Global(address) = resolved {
                    self.launch.segment(high_word(address)).fetch(offset, size);
                }
                return Ok(resolved);
            }
        };
        Err(Box::new(Halt::Fault {
            lane,
            kind,
            space,
            address,
            size,
            write,
        }))
    }

    /// Checks and reads `N` bytes.
    pub fn fetch<const N: usize>(
        &mut self,
        lane: usize,
        at: Pointer,
        alignment: u32,
    ) -> Flow<[u8; N]> {
        let mut bytes = [0; N];
        let resolved = self.resolve(lane, at, (N as u32, alignment), Use::Read)?;
        resolved.read(self.cluster, self.launch, &mut bytes);
        Ok(bytes)
    }
}

impl Resolved {
    pub fn plus(self, bytes: usize) -> Self {
        match self {
            Self::Shared(index) => Self::Shared(index + bytes),
            Self::Global(address) => Self::Global(address + bytes as u64),
        }
    }

    #[inline(always)]
    pub fn read(self, cluster: &mut ClusterState, launch: &LaunchState, bytes: &mut [u8]) {
        match self {
            Self::Shared(index) => {
                bytes.copy_from_slice(
                    &bytemuck::cast_slice(&cluster.shared)[index..][..bytes.len()],
                );
            }
            Self::Global(address) => {
                let segment = launch.segment(high_word(address));
                cluster.effects.read_global = true;
                cluster.effects.read_host |= segment.mapped;
                segment.read(address as u32 as usize, bytes);
            }
        }
    }

    #[inline(always)]
    pub fn write(self, cluster: &mut ClusterState, launch: &LaunchState, bytes: &[u8]) {
        self.define(cluster, launch, bytes.len());
        match self {
            Self::Shared(index) => {
                bytemuck::cast_slice_mut(&mut cluster.shared)[index..][..bytes.len()]
                    .copy_from_slice(bytes);
            }
            Self::Global(address) => {
                cluster.effects.changed_global = true;
                (launch.segment(high_word(address))).write(address as u32 as usize, bytes);
            }
        }
    }
}
