//! What a `tcgen05` instruction accesses and orders.

use grace_analyze::SiteId;
use grace_check::{Effect, Hazard, Issue, Turn, Unit};
use grace_emulate::Factor;
use grace_emulate::tensor_memory::{self, ProductLayout};
use grace_ir::{
    CtaGroup, LeftFactor, ProductOperands, Region, TENSOR_COLUMNS, Tcgen05Event, TensorAccess,
    TensorCopy,
};
use grace_ptx::WARP_SIZE;

use super::Execution;

impl Execution<'_, '_> {
    pub(super) fn tcgen05(&mut self, event: &Tcgen05Event) {
        let (thread, words) = (self.thread, self.words);
        let cluster = &mut self.follower.cluster;
        let operands = |address, columns| (words[address] as u32, words[columns] as u32);
        match *event {
            Tcgen05Event::Allocate {
                group,
                result,
                columns,
                address,
            } => self.allocate(group, words[result], operands(address, columns)),
            Tcgen05Event::Free { address, columns } => {
                let turn = cluster.tensor_turn(thread, operands(address, columns), true);
                if turn.is_first {
                    cluster.tensor_issue(thread, Unit::Allocator);
                }
                cluster.tensor_wait(thread, Unit::Allocator);
                if turn.is_last {
                    cluster.tensor_free(thread, columns_of(turn));
                }
            }
            Tcgen05Event::Relinquish => {
                cluster.tensor_turn(thread, (0, TENSOR_COLUMNS), true);
                cluster.tensor_relinquish(thread);
            }
            Tcgen05Event::Access {
                access,
                address,
                split,
            } => {
                let mut regions = tensor_memory::accessed(access, 0, split, 0);
                let columns = regions.next().map_or(0, |region| region.columns);
                let turn = cluster.tensor_turn(thread, (address.of(words), columns), access.writes);
                if turn.is_last {
                    self.warp_access(access, turn.address, split);
                }
            }
            Tcgen05Event::Wait { for_stores } => cluster.tensor_wait(thread, unit(for_stores)),
            Tcgen05Event::Copy {
                copy,
                shared_base,
                to,
                from,
            } => self.copy_to_tensor(copy, to.of(words), [words[shared_base], words[from]]),
            Tcgen05Event::Shift(group, address) => {
                cluster.tensor_issue(thread, Unit::Shift);
                let region = tensor_memory::shifted(address.of(words));
                for rank in self.ranks(group) {
                    self.use_region(Unit::Shift, rank, region, Effect::Write);
                }
            }
            Tcgen05Event::Product(ref operands) => self.tensor_product(operands),
            Tcgen05Event::Commit { mbarrier, blocks } => {
                cluster.tensor_issue(thread, Unit::Product);
                for pointer in Self::in_blocks(words[mbarrier], words[blocks] as u16) {
                    if let Some(site) = self.traced.site {
                        self.touch(site, pointer, 8, Issue::Tensor(Unit::Product), |_| 0);
                    }
                    if let Some(offset) = self.flatten(pointer) {
                        self.follower.cluster.tensor_commit(thread, offset);
                    }
                }
            }
            Tcgen05Event::Fence { is_before } => cluster.tensor_fence(thread, is_before),
        }
    }

    /// The blocks that the thread's instruction works on.
    fn ranks(&mut self, group: CtaGroup) -> std::ops::Range<u32> {
        let clusters = &self.follower.meaning.clusters;
        let ranks = group.ranks(self.thread / clusters.threads_per_rank());
        if ranks.end > clusters.size() {
            let cause = "`.cta_group::2` was used by a block that has no peer";
            self.follower.give_up(cause, self.evidence);
            return 0..0;
        }
        ranks
    }

    fn use_region(&mut self, unit: Unit, rank: u32, region: Region, effect: Effect) {
        (self.follower.cluster).tensor_access((self.thread, unit), rank, region, effect);
    }

    /// The first lane to be heard of speaks for the warp, since it may go on before the others are.
    fn allocate(&mut self, group: CtaGroup, result: u64, operands: (u32, u32)) {
        let thread = self.thread;
        let turn = self.follower.cluster.tensor_turn(thread, operands, true);
        if turn.is_first {
            let is_pair = self.ranks(group).len() > 1;
            self.follower.cluster.tensor_issue(thread, Unit::Allocator);
            (self.follower.cluster).tensor_allocate(thread, columns_of(turn), is_pair);
            if let Some(site) = self.traced.site {
                self.touch(site, result, 4, Issue::Tensor(Unit::Allocator), |_| 0);
            }
        }
        self.follower.cluster.tensor_wait(thread, Unit::Allocator);
    }

    fn warp_access(&mut self, access: TensorAccess, address: u32, split: u32) {
        let (thread, unit) = (self.thread, unit(access.writes));
        let per_rank = self.follower.meaning.clusters.threads_per_rank();
        let (rank, warp) = (thread / per_rank, thread % per_rank / WARP_SIZE);
        self.follower.cluster.tensor_issue(thread, unit);
        let effect = if access.writes {
            Effect::Write
        } else {
            Effect::Read
        };
        let named = tensor_memory::named_lanes(access, address);
        for region in tensor_memory::accessed(access, address, split, warp) {
            let hazard = match named {
                Some(lanes) if lanes == region.lanes => None,
                Some(lanes) if lanes >> WARP_SIZE == 0 => Some(Hazard::UnnamedLanes),
                _ => Some(Hazard::ForeignLanes),
            };
            if let Some(hazard) = hazard {
                let lanes = named.unwrap_or(region.lanes);
                let region = Region { lanes, ..region };
                (self.follower.cluster).tensor_misaddressed((thread, unit), region, hazard);
            }
            self.use_region(unit, rank, region, effect);
        }
    }

    fn copy_to_tensor(&mut self, copy: TensorCopy, address: u32, [base, descriptor]: [u64; 2]) {
        self.follower.cluster.tensor_issue(self.thread, Unit::Copy);
        for rank in self.ranks(copy.group) {
            let chunks = tensor_memory::copied_chunks(copy, descriptor);
            self.read_described(self.traced.site, (rank, base), chunks);
            let region = tensor_memory::copied(copy, address);
            self.use_region(Unit::Copy, rank, region, Effect::Write);
        }
    }

    fn tensor_product(&mut self, operands: &ProductOperands) {
        let (words, unit) = (self.words, Unit::Product);
        let layout = match ProductLayout::new(operands.product, words[operands.descriptor] as u32) {
            Ok(layout) => layout,
            Err(error) => return self.follower.give_up(&error.to_string(), self.evidence),
        };
        self.follower.cluster.tensor_issue(self.thread, unit);
        let (base, d) = (words[operands.shared_base], operands.d.of(words));
        if layout.accumulator(d).address() != d {
            let (region, hazard) = (layout.accumulator(d), Hazard::ForeignLanes);
            (self.follower.cluster).tensor_misaddressed((self.thread, unit), region, hazard);
        }
        let skipped = operands
            .zero_columns
            .map_or(0, |mask| layout.column_shift(words[mask]));
        let mut disabled = words[operands.disabled].chunks(4);
        for rank in self.ranks(operands.product.group) {
            let mut site = self.traced.site;
            match operands.a {
                LeftFactor::Shared(a) => {
                    self.read_described(site, (rank, base), layout.chunks(Factor::A, words[a], 0));
                    site = site.map(|SiteId(first)| SiteId(first + 1));
                }
                LeftFactor::Tensor(a) => {
                    let region = layout.left_factor(a.of(words));
                    self.use_region(unit, rank, region, Effect::Read);
                    if operands.product.shifts_a {
                        self.use_region(Unit::Shift, rank, region, Effect::Write);
                    }
                }
            }
            let chunks = layout.chunks(Factor::B, words[operands.b], skipped);
            self.read_described(site, (rank, base), chunks);
            let scales = operands.scales.into_iter().flat_map(|[a, b]| {
                [(Factor::A, a), (Factor::B, b)]
                    .map(|(factor, at)| layout.scales(factor, at.of(words)))
            });
            let metadata = operands.metadata.map(|at| layout.metadata(at.of(words)));
            for region in scales.chain(metadata) {
                self.use_region(unit, rank, region, Effect::Read);
            }
            let masks = disabled.next().unwrap_or_default().iter();
            let kept = masks.rfold(0, |lanes, &mask| lanes << 32 | u128::from(mask as u32));
            let mut result = layout.accumulator(d);
            result.lanes &= !kept;
            let adds = (words[operands.adds] != 0) != operands.is_negated;
            self.use_region(
                unit,
                rank,
                result,
                if adds { Effect::Sum } else { Effect::Write },
            );
        }
    }

    /// Checks the reads of a matrix in the shared memory of the block with this rank.
    fn read_described(
        &mut self,
        site: Option<SiteId>,
        (rank, base): (u32, u64),
        chunks: impl Iterator<Item = u32>,
    ) {
        let Some(site) = site else { return };
        let offsets = chunks.map(|address| address.wrapping_sub(base as u32 % (1 << 18)));
        self.touch_chunks(site, rank, offsets, Issue::Tensor(Unit::Product));
    }
}

/// The columns that a warp allocates or frees.
fn columns_of(turn: Turn) -> Region {
    Region {
        lanes: u128::MAX,
        start: turn.address,
        columns: turn.columns,
    }
}

fn unit(stores: bool) -> Unit {
    if stores { Unit::Store } else { Unit::Load }
}
