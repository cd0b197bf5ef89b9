//! Findings for threads that meet at different barriers, or that a warp barrier's mask lacks.

use std::collections::{BTreeMap, BTreeSet};

use grace_check::{Misuse, Misuses};
use grace_ptx::WARP_SIZE;
use grace_report::{Access, Kind, Op};

use super::Builder;
use crate::places::Source;

/// Threads of one block that met from different barriers: a thread for each barrier's number.
type Encounter = BTreeMap<u32, u32>;

/// Joins the pairs of one block that have a barrier in common. The device records only some pairs
/// when threads arrive at three barriers or more, and they join up to the same encounter.
fn encounters(misuses: &Misuses) -> BTreeMap<(Misuse, u64), Vec<Encounter>> {
    let keys = misuses.0.keys();
    let divergent = keys.filter(|(misuse, _)| *misuse == Misuse::Divergent);
    let divergent: BTreeSet<_> = divergent.flat_map(|(_, barriers)| barriers).collect();
    let mut all = BTreeMap::<_, Vec<Encounter>>::new();
    for (&(misuse, barriers), &(block, threads)) in &misuses.0 {
        // A warp that is split differs from the other warps too, which says nothing more.
        if misuse == Misuse::Mismatched && barriers.iter().any(|at| divergent.contains(at)) {
            continue;
        }
        let known = all.entry((misuse, block)).or_default();
        let mut joined: Encounter = std::iter::zip(barriers, threads).collect();
        let is_linked = |other: &mut Encounter| barriers.iter().any(|at| other.contains_key(at));
        joined.extend(known.extract_if(.., is_linked).flatten());
        known.push(joined);
    }
    all
}

impl Builder<'_> {
    /// Adds a finding for each set of barriers that were confused, with threads of one block.
    pub(super) fn misuses(&mut self, misuses: &Misuses) {
        for ((misuse, block), encounters) in encounters(misuses) {
            for encounter in encounters {
                self.misuse(misuse, block, &encounter);
            }
        }
    }

    fn misuse(&mut self, misuse: Misuse, first_block: u64, encounter: &Encounter) {
        let (subject, instructions) = (self.subject, &self.subject.method.traced.all);
        // A barrier's number may come from the device, where an out-of-bounds write can have changed it.
        let waits = encounter.iter().filter_map(|(&number, &thread)| {
            let source = Source::at(subject, instructions.get(number as usize)?.place);
            let (block, thread) = self.clusters.locate(first_block, thread);
            Some((source.visited(subject, Op::Wait, block, thread), thread))
        });
        let mut waits: Vec<(Access, u32)> = waits.collect();
        waits
            .sort_by_cached_key(|(wait, thread)| (Vec::from_iter(wait.frames().cloned()), *thread));
        // An unrolled loop has many copies of a barrier.
        waits.dedup_by(|(a, one), (b, two)| one == two && a.frames().eq(b.frames()));
        let warps: BTreeSet<u32> = waits.iter().map(|(_, thread)| thread / WARP_SIZE).collect();
        let warps: Vec<String> = warps.iter().map(u32::to_string).collect();
        let (kind, detail) = match misuse {
            Misuse::Divergent => (
                Kind::DivergentBarrier,
                "every lane of a warp must execute the same aligned barrier".into(),
            ),
            Misuse::Mismatched => (
                Kind::MismatchedBarrier,
                format!(
                    "these are warps {} of one block, and every thread of a block must reach the same `__syncthreads`",
                    warps.join(" and ")
                ),
            ),
            Misuse::Mask => (
                Kind::SyncwarpMask,
                "a lane must be in the mask that it gives; this one was not held".into(),
            ),
        };
        self.add(
            kind,
            waits.into_iter().map(|(wait, _)| wait).collect(),
            detail,
        );
    }
}
