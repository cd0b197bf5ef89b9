//! The bytes of shared memory that one execution of a step touches.

use grace_analyze::{Length, Op, SiteId};
use grace_check::Issue;
use grace_emulate::{Factor, wgmma_reads};
use grace_ptx::{Pointer, WARP_SIZE, digest};

use super::{Execution, issue};
use crate::evidence::ThreadAccess;

/// Warps in a warpgroup.
const WARPGROUP: u32 = 4;

impl Execution<'_, '_> {
    /// Gives the step's accesses to the checker.
    pub(super) fn accesses(&mut self) {
        let Some(site) = self.step.site else { return };
        let (op, words, lane) = (self.step.op, self.words, self.thread % WARP_SIZE);
        let size = self.follower.meaning.sites[site.index()].size;
        match op {
            Op::Access | Op::Volatile { .. } => {
                let stored = self.stored();
                self.touch(site, words[0], size, Issue::Now, |piece| {
                    (stored >> (32 * piece)) as u32
                });
            }
            Op::MbarrierInit => self.touch(site, words[0], size, Issue::Init, |_| words[1] as u32),
            Op::Matrix { lanes } if lane >= lanes => {}
            Op::Matrix { .. } => self.touch(site, words[0], size, Issue::Now, |piece| {
                words.get(1 + piece as usize).map_or(0, |&word| word as u32)
            }),
            Op::Copy => {
                // Two copies agree if they take the same bytes to the same place.
                let distance = words[1].wrapping_sub(words[0]) ^ words[2] << 56;
                let source = (distance.wrapping_mul(grace_ptx::DIGEST_FACTOR) >> 32) as u32;
                self.touch(site, words[0], size, issue(op, None), |_| source);
            }
            Op::Rows {
                rows,
                elements,
                bits,
            } => self.rows(site, rows, elements * bits / 8, bits),
            Op::Bulk { length, .. } => self.bulk(site, length),
            Op::Product if lane == 0 => self.product(site),
            Op::Product => {}
            _ => self.touch(site, words[0], size, Issue::Now, |_| 0),
        }
    }

    /// The bytes of a plain store, from its elements.
    fn stored(&self) -> u128 {
        let bits = self
            .instruction
            .opcode
            .types()
            .last()
            .map_or(64, |ty| ty.bytes().min(8) * 8);
        let elements = self.words[1..].iter().rev();
        elements.fold(0, |stored, &element| {
            stored << bits | u128::from(element & u64::MAX >> (64 - bits))
        })
    }

    /// Which lane takes which element is not specified. Here no lane has a whole row, nor a half
    /// that a kernel's own layout would give it, so a missing warp barrier shows.
    fn rows(&mut self, site: SiteId, rows: u32, row_bytes: u32, bits: u32) {
        let Pointer::Shared { rank, offset } = Pointer::decode(self.words[0]) else {
            return;
        };
        // Two stores agree if they are of one form, and each lane gives both the same.
        let opcode = self.instruction.opcode.modifiers();
        let form = opcode
            .filter(|&modifier| !modifier.starts_with("shared"))
            .flat_map(str::bytes);
        let words = form.map(u64::from).chain(self.words.iter().copied());
        let fragment = words.fold(0, |hash, word| digest(&[hash, word]));
        let fragment = (digest(&[fragment, 0]) >> 32) as u32;
        for (half, shift) in [(0, 5), (1, 13)] {
            let row = (self.thread + shift) % WARP_SIZE;
            let start = u64::from(row * bits) * u64::from(self.words[1] as u32) / 8;
            let offset = offset
                .wrapping_add(start as u32)
                .wrapping_add(half * row_bytes / 2);
            let bytes = if row < rows { row_bytes / 2 } else { 0 };
            self.touch(
                site,
                Pointer::Shared { rank, offset }.encode(),
                bytes,
                Issue::Now,
                |_| fragment,
            );
        }
    }

    fn bulk(&mut self, first: SiteId, length: Length) {
        let (words, bytes) = (self.words, self.bulk_bytes(length));
        let mbarriers: Vec<Option<u32>> = self
            .multicast(words[1])
            .into_iter()
            .map(|at| self.flatten(at))
            .collect();
        for (site, &pointer) in (first.0..).map(SiteId).zip(&words[3..]) {
            let is_destination = self.follower.meaning.sites[site.index()].writes;
            let pointers = if is_destination {
                self.multicast(pointer)
            } else {
                vec![pointer]
            };
            for (pointer, &mbarrier) in pointers.into_iter().zip(&mbarriers) {
                self.touch(site, pointer, bytes, issue(self.step.op, mbarrier), |_| 0);
            }
        }
    }

    fn product(&mut self, first: SiteId) {
        let (base, descriptors) = (self.words[0] as u32, &self.words[1..]);
        let per_rank = self.follower.meaning.clusters.threads_per_rank();
        let (rank, warp) = (self.thread / per_rank, self.thread % per_rank / WARP_SIZE);
        let operands = &[Factor::A, Factor::B][2 - descriptors.len()..];
        for ((site, &descriptor), &operand) in
            (first.0..).map(SiteId).zip(descriptors).zip(operands)
        {
            let Some(chunks) = wgmma_reads(self.instruction, operand, descriptor, warp % WARPGROUP)
            else {
                return self.follower.give_up(
                    "a matrix product had a shape or a layout that is not known",
                    self.evidence,
                );
            };
            for address in chunks {
                // A descriptor has only the low bits of an address, without the block's rank.
                let offset = address.wrapping_sub(base % (1 << 18));
                self.touch(
                    site,
                    Pointer::Shared { rank, offset }.encode(),
                    16,
                    issue(Op::Product, None),
                    |_| 0,
                );
            }
        }
    }

    /// Checks `bytes` from `pointer`, if they are shared memory. `value` gives each piece's word.
    fn touch(
        &mut self,
        id: SiteId,
        pointer: u64,
        bytes: u32,
        issue: Issue,
        value: impl Fn(u32) -> u32,
    ) {
        let (Pointer::Shared { offset, .. }, 1..) = (Pointer::decode(pointer), bytes) else {
            return;
        };
        let meaning = self.follower.meaning;
        let site = &meaning.sites[id.index()];
        let is_inside = offset >= site.bounds.start
            && offset
                .checked_add(bytes)
                .is_some_and(|end| end <= site.bounds.end);
        let Some(start) = self
            .flatten(pointer)
            .filter(|_| is_inside && offset.is_multiple_of(site.size))
        else {
            let (block, thread) = meaning.clusters.locate(self.follower.block, self.thread);
            // Of a range that runs over the end, the first piece that does.
            let over = site.bounds.end.saturating_sub(offset) / site.size * site.size;
            let offset = if site.bounds.contains(&offset) && over < bytes {
                offset + over
            } else {
                offset
            };
            return self.evidence.add_out_of_bounds(
                id,
                ThreadAccess {
                    block,
                    thread,
                    offset,
                },
            );
        };
        let piece = meaning.rules.site(id.0).piece();
        for index in 0..bytes / piece {
            let races = &mut self.evidence.races;
            self.follower.cluster.access(
                self.thread,
                id.0,
                start + index * piece,
                value(index),
                issue,
                races,
            );
        }
    }
}
