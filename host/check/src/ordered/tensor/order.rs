//! Decides whether an earlier operation on tensor memory is ordered before a later one.

use grace_model::Region;

use super::super::Cluster;
use super::super::barriers::warp_of;
use super::super::clock::{Time, View};
use super::memory::Record;
use super::{Effect, Hazard, Sighting, TensorWitness, Unit};

impl Record {
    pub(super) fn witness(&self, region: Region) -> TensorWitness {
        TensorWitness {
            operation: self.operation,
            writes: self.effect != Effect::Read,
            region,
        }
    }

    /// Whether it takes an `earlier` product's result as a factor, or copies over it. The manual
    /// does not order those, and no library is known to rely on their order of issue.
    fn takes_result_of(&self, earlier: &Self) -> bool {
        let is_result = earlier.unit == Unit::Product && earlier.effect != Effect::Read;
        is_result && (self.effect == Effect::Read || self.unit == Unit::Copy)
    }

    /// Whether the manual promises that it runs before a `later` one that is issued after it.
    fn is_pipelined_with(&self, later: &Self) -> bool {
        let is_result = |record: &Self| record.effect != Effect::Read;
        match (self.unit, later.unit) {
            (Unit::Product, Unit::Product) => {
                let columns = |record: &Self| (record.region.start, record.region.columns);
                is_result(self) && is_result(later) && columns(self) == columns(later)
            }
            (Unit::Copy | Unit::Shift, Unit::Product)
            | (Unit::Shift, Unit::Copy | Unit::Shift)
            | (Unit::Product, Unit::Shift) => true,
            _ => false,
        }
    }
}

impl Cluster<'_> {
    /// Holds `later` against all that has used the block's memory. Tells whether it is allocated.
    pub(super) fn check(&mut self, later: Record, rank: u32) -> bool {
        let memory = self.memory(rank);
        let (records, unallocated) = (
            std::mem::take(&mut memory.records),
            memory.unallocated(later.region),
        );
        let mut unwaited = Vec::new();
        for earlier in &records {
            if (earlier.effect, later.effect) != (Effect::Read, Effect::Read)
                && let Some(common) = earlier.region.intersect(later.region)
                && let Some(hazard) = self.compare(earlier, &later)
            {
                self.hazard(hazard, [earlier, &later].map(|side| side.witness(common)));
                if hazard == Hazard::UnwaitedStore && earlier.implied.is_none() {
                    unwaited.push(*earlier);
                }
            }
        }
        let memory = self.memory(rank);
        memory.records = records;
        if !unwaited.is_empty() {
            memory.read_back(&later, &unwaited);
        }
        match unallocated {
            None => return true,
            Some((part, None)) => self.hazard(Hazard::Unallocated, [later.witness(part); 2]),
            Some((part, Some(free))) => {
                let (using, freeing) = (later.witness(part), free.witness(part));
                match self.compare(&free, &later) {
                    Some(hazard) => self.hazard(hazard, [freeing, using]),
                    None => self.hazard(Hazard::Freed, [using, freeing]),
                }
            }
        }
        false
    }

    /// What is missing between two conflicting operations, if anything.
    fn compare(&self, earlier: &Record, later: &Record) -> Option<Hazard> {
        let issuer = later.operation.thread;
        // The lanes of a warp wait for each other at its instruction, so what one knows is enough.
        let threads = match later.unit.is_pipelined() {
            true => issuer..issuer + 1,
            false => warp_of(issuer),
        };
        let knows = |time: Time| {
            let view = |thread| &self.threads[self.owner(thread)].view;
            threads.clone().any(|thread| view(thread).has_elapsed(time))
        };
        let are_pipelined = earlier.unit.is_pipelined() && later.unit.is_pipelined();
        let is_done = earlier.done == later.done || earlier.is_done(knows);
        let is_queued = are_pipelined && knows(earlier.issued);
        if !is_done && earlier.is_read_back_by(later) {
            return Some(Hazard::UnwaitedStore);
        } else if !is_done && (!is_queued || later.takes_result_of(earlier)) {
            return Some(Hazard::Race);
        } else if !is_done && !earlier.is_pipelined_with(later) {
            return Some(Hazard::Unpipelined);
        }
        let is_own = warp_of(issuer).contains(&earlier.operation.thread)
            && (are_pipelined || !earlier.unit.is_pipelined());
        let is_fenced = |view: &View| {
            view.has_elapsed(earlier.fenced)
                && (are_pipelined || earlier.is_done(|time| view.has_elapsed(time)))
        };
        let mut fences = threads.filter_map(|thread| self.tensor.after_fence.get(&thread));
        let needs_fences = !is_own && ![earlier.unit, later.unit].contains(&Unit::Allocator);
        (needs_fences && !fences.any(is_fenced)).then_some(Hazard::Unfenced)
    }

    pub(super) fn hazard(&mut self, hazard: Hazard, witnesses: [TensorWitness; 2]) {
        let [one, two] = witnesses.map(|witness| witness.operation.thread);
        let (same_warp, same_block) = (
            warp_of(one).contains(&two),
            self.rank(one) == self.rank(two),
        );
        let sighting = Sighting {
            block: self.block,
            witnesses,
            scopes: [same_warp, same_block && !same_warp, !same_block],
        };
        self.tensor.hazards.add(hazard, sighting);
    }
}
