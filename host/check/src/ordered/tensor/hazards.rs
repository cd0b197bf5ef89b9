//! What can be wrong with the use of tensor memory.

use std::collections::BTreeMap;

use grace_model::Region;

use crate::Operation;

/// A race in tensor memory, or a breach of its rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hazard {
    /// Nothing orders two operations on the same cells.
    Race,
    /// They are ordered, but not through `tcgen05.fence`s.
    Unfenced,
    /// The later is issued before the earlier is known to be done, and the manual does not list
    /// them as a pair that runs in order.
    Unpipelined,
    /// A load's registers are used with no `wait::ld`.
    UnwaitedLoad,
    /// A warp loads cells that it has stored, with no `wait::st` between.
    UnwaitedStore,
    /// Some lanes of a warp exit without executing an instruction that is for the whole warp.
    PartialWarp,
    /// Two lanes give such an instruction different addresses or counts of columns.
    MixedOperands,
    /// The columns have never been allocated.
    Unallocated,
    /// The columns have been freed, by the second operation.
    Freed,
    /// An address names lanes that the operation cannot reach.
    ForeignLanes,
    /// A warp's address leaves out which quarter of the lanes is its own.
    UnnamedLanes,
    /// A product is added to cells that were not written since they were allocated.
    Unwritten,
    /// The block exits with this allocation.
    Leak,
    /// An allocation follows the second operation, which gave up the right to any.
    Relinquished,
    /// An allocation has more columns than the second operation, which came before it.
    Growing,
}

impl Hazard {
    /// Whether it is a note: real libraries rely on it, or the manual only advises against it.
    pub fn is_tolerated(self) -> bool {
        matches!(
            self,
            Self::Unfenced
                | Self::Unpipelined
                | Self::UnwaitedLoad
                | Self::UnwaitedStore
                | Self::UnnamedLanes
                | Self::Growing
        )
    }
}

/// One operation's part in a hazard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorWitness {
    /// Which instruction and thread. A warp's is its first thread.
    pub operation: Operation,
    /// Whether it writes.
    pub writes: bool,
    /// The cells in question.
    pub region: Region,
}

/// All that was seen of one hazard between two instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// The first block of the lowest cluster that has it.
    pub block: u64,
    /// The example there. A hazard of one operation has that one twice.
    pub witnesses: [TensorWitness; 2],
    /// Whether the two were seen in one warp, in two warps of a block, and in two blocks.
    pub scopes: [bool; 3],
}

/// A hazard, and each side's instruction with whether it writes.
type Key = (Hazard, [(u32, bool); 2]);

/// The hazards that were found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hazards(BTreeMap<Key, Sighting>);

impl Hazards {
    pub(super) fn add(&mut self, hazard: Hazard, sighting: Sighting) {
        let sides = (sighting.witnesses).map(|side| (side.operation.instruction, side.writes));
        let known = self.0.entry((hazard, sides)).or_insert(sighting);
        let scopes = [0, 1, 2].map(|scope| known.scopes[scope] | sighting.scopes[scope]);
        if sighting.block < known.block {
            *known = sighting;
        }
        known.scopes = scopes;
    }

    /// Adds another set's.
    pub fn merge(&mut self, other: &Self) {
        (other.iter()).for_each(|(hazard, &sighting)| self.add(hazard, sighting));
    }

    /// Each of them, the races first.
    pub fn iter(&self) -> impl Iterator<Item = (Hazard, &Sighting)> {
        (self.0.iter()).map(|(&(hazard, _), sighting)| (hazard, sighting))
    }
}
