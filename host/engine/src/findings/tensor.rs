//! Findings about tensor memory.

use std::collections::BTreeSet;

use grace_check::{Hazard, Hazards, Sighting, TensorWitness};
use grace_report::{Access, Finding, Kind, Op, Scope, Severity, Space};

use super::{Builder, frame_lines};
use crate::places::{self, Source};

impl Builder<'_> {
    pub(super) fn hazards(&mut self, hazards: &Hazards) {
        let instruction = |side: TensorWitness| side.operation.instruction;
        let races = hazards.iter().filter(|&(hazard, _)| hazard == Hazard::Race);
        let racing: BTreeSet<u32> = races
            .flat_map(|(_, race)| race.witnesses.map(instruction))
            .collect();
        let is_partial = hazards
            .iter()
            .any(|(hazard, _)| hazard == Hazard::PartialWarp);
        let mut findings: Vec<Finding> = Vec::new();
        for (hazard, sighting) in hazards.iter() {
            // What it races with may be the write that it lacks.
            if hazard == Hazard::Unwritten && racing.contains(&instruction(sighting.witnesses[0])) {
                continue;
            }
            // The instruction that lacks some lanes may be the one that frees the columns.
            if hazard == Hazard::Leak && is_partial {
                continue;
            }
            let finding = self.hazard(hazard, sighting);
            let lines =
                |finding: &Finding| Vec::from_iter(finding.accesses.iter().map(frame_lines));
            let is_same = |known: &&mut Finding| {
                known.detail == finding.detail && lines(known) == lines(&finding)
            };
            match findings.iter_mut().find(is_same) {
                Some(known) => {
                    known.scopes.extend(finding.scopes);
                    known.scopes.sort_unstable();
                    known.scopes.dedup();
                }
                None => findings.push(finding),
            }
        }
        findings.into_iter().for_each(|finding| self.push(finding));
    }

    fn hazard(&self, hazard: Hazard, sighting: &Sighting) -> Finding {
        let mut sides = sighting.witnesses.to_vec();
        sides.dedup_by(|one, two| one == two && hazard != Hazard::Race);
        let mut accesses = Vec::from_iter(
            sides
                .iter()
                .map(|side| self.tensor_access(sighting.block, side)),
        );
        let (kind, detail) = describe(hazard);
        let mut scopes = Vec::new();
        let kind = kind.unwrap_or_else(|| {
            accesses.sort_by_key(|access| (access.op != Op::Write, frame_lines(access)));
            let all = [Scope::IntraWarp, Scope::InterWarp, Scope::InterBlock];
            scopes.extend(
                (all.into_iter().zip(sighting.scopes))
                    .filter_map(|(scope, seen)| seen.then_some(scope)),
            );
            match accesses.iter().all(|access| access.op == Op::Write) {
                true => Kind::WriteWrite,
                false => Kind::ReadWrite,
            }
        });
        Finding {
            severity: if hazard.is_tolerated() {
                Severity::Note
            } else {
                Severity::Error
            },
            scopes,
            ..self.finding(kind, accesses, Some(detail.into()))
        }
    }

    fn tensor_access(&self, cluster: u64, side: &TensorWitness) -> Access {
        let (subject, operation) = (self.subject, side.operation);
        let (block, thread) = self.clusters.locate(cluster, operation.thread);
        let place = subject.method.traced.all[operation.instruction as usize].place;
        Access {
            space: Some(Space::Tensor),
            offset: side.region.address().into(),
            size: side.region.columns.saturating_mul(4),
            ..Source::at(subject, place).visited(subject, places::op(side.writes), block, thread)
        }
    }
}

/// The kind of a hazard, unless it is that of a race between its two sides, and what to say of it.
fn describe(hazard: Hazard) -> (Option<Kind>, &'static str) {
    let (outside, misuse) = (Some(Kind::OutOfBounds), Some(Kind::TensorMemory));
    match hazard {
        Hazard::Race => (
            None,
            "an operation on tensor memory lasts until `tcgen05.wait`, or until its `tcgen05.commit` has been waited for; a barrier does not complete it, and another warp's access needs both",
        ),
        Hazard::Unfenced => (
            None,
            "the first is ordered before the second; the PTX manual also wants `tcgen05.fence::before_thread_sync` and `::after_thread_sync` around what orders them, which Triton and CUTLASS omit",
        ),
        Hazard::Unpipelined => (
            None,
            "these are issued in order, which CUTLASS relies on; the PTX manual does not list them as a pair that runs in order, and wants a commit and a wait between them",
        ),
        Hazard::UnwaitedLoad => (
            misuse,
            "the registers of this load are used with no `tcgen05.wait::ld`; the hardware waits for them, which CUTLASS relies on, but the PTX manual wants the wait",
        ),
        Hazard::UnwaitedStore => (
            None,
            "the warp loads what it has just stored, as CUTLASS's stream-K and split-K kernels do; the PTX manual wants `tcgen05.wait::st` between them",
        ),
        Hazard::PartialWarp => (
            misuse,
            "only part of the warp executes this, and the other lanes exit; the PTX manual leaves that undefined, so choose a whole warp and not one thread",
        ),
        Hazard::MixedOperands => (
            misuse,
            "the lanes of a warp give different addresses or counts of columns, which the PTX manual leaves undefined; all must give the same, for the whole warp",
        ),
        Hazard::Growing => (
            misuse,
            "the block allocates more columns than it did before; the PTX manual says that the count should not increase from one allocation to the next",
        ),
        Hazard::Unallocated => (outside, "the block has not allocated these columns"),
        Hazard::Freed => (
            outside,
            "the columns are used after `tcgen05.dealloc` has freed them",
        ),
        Hazard::ForeignLanes => (
            outside,
            "the address names lanes that this cannot reach; warp `w` has the 32 lanes from `w % 4 * 32`, and a product starts at lane 0, or at 16 if it uses half of them",
        ),
        Hazard::UnnamedLanes => (
            misuse,
            "the address names the first warp's lanes; the hardware gives each warp its own, which DeepGEMM relies on, but the PTX manual wants `w % 4 * 32 << 16` added for warp `w`, and a `-G` build checks that",
        ),
        Hazard::Unwritten => (
            Some(Kind::UndefinedValue),
            "the product is added to columns that were never written; give the first `tcgen05.mma` a false `enable-input-d`",
        ),
        Hazard::Leak => (
            misuse,
            "the block exits without freeing these columns, which fails the launch; call `tcgen05.dealloc`",
        ),
        Hazard::Relinquished => (
            misuse,
            "the block allocates after `tcgen05.relinquish_alloc_permit` has given up its right to",
        ),
    }
}
