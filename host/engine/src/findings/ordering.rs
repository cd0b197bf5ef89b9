//! Findings about order: what a race lacks, barriers whose pairing is in doubt, and early exits.

use std::collections::BTreeMap;

use grace_analyze::SiteId;
use grace_check::{Breach, Breaches, Cause, Race};
use grace_report::{Access, Finding, Kind, Op, Severity};

use super::Builder;
use crate::evidence::Late;
use crate::places::Source;

fn severity(is_tolerated: bool) -> Severity {
    if is_tolerated {
        Severity::Note
    } else {
        Severity::Error
    }
}

impl Builder<'_> {
    /// Why a race is only a note, or what a barrier alone would not cure.
    pub(super) fn explanation(&self, race: &Race) -> Option<&'static str> {
        let [a, b] = race
            .accesses
            .map(|witness| self.subject.checked_site(SiteId(witness.site)));
        let lacks_fence = |one: grace_check::Site, other| {
            one.writes && one.needs_proxy_fence_before(other) && !one.is_copy()
        };
        Some(match race.cause {
            Cause::Unordered if !race.harmful => "the writes all store the same value",
            Cause::Unordered if lacks_fence(a, b) || lacks_fence(b, a) => {
                "an asynchronous operation sees an ordinary write only after `fence.proxy.async`, and lasts until it is waited for"
            }
            Cause::Unordered if [a, b].iter().any(|site| site.proxy || site.is_copy()) => {
                "an asynchronous operation lasts until it is waited for; a barrier does not complete it, and another thread's access needs both"
            }
            Cause::Unordered => return None,
            Cause::WriteWithoutProxyFence => {
                "the write comes first, but an asynchronous operation sees it only after `fence.proxy.async`"
            }
            Cause::LoadInFlight if a.proxy || b.proxy => {
                "the load may still be in flight when its buffer is freed, so the copy can overtake it; put `fence.proxy.async` after the load"
            }
            Cause::LoadInFlight => {
                "the load may still be in flight when its buffer is freed for another block, or by another thread; let its own thread arrive, and use `.cluster` scope between blocks"
            }
            Cause::OutOfScope => {
                "an mbarrier hands a write to another block only if the arrival is `.release.cluster` and the wait is `.acquire.cluster`; the default scope is `.cta`"
            }
            Cause::ReadWithoutProxyFence => {
                "a fence, a barrier or a use of its value follows the load; the PTX manual also wants `fence.proxy.async` before the copy, which CUTLASS and libcu++ omit"
            }
            Cause::CopyWithoutProxyFence => {
                "the `cp.async` has completed before the product starts; the PTX manual also wants `fence.proxy.async` between them, which Triton and CUTLASS omit"
            }
            Cause::AddressWithoutProxyFence => {
                "`tcgen05.alloc` has stored its address before these bytes are used again; the PTX manual also wants `fence.proxy.async` in between, which Triton omits"
            }
            Cause::InitWithoutFence => {
                "the mbarrier is set up before the cluster meets; the PTX manual also wants `fence.mbarrier_init` or a release after that, which CUTLASS omits where it frees tensor memory"
            }
            Cause::MbarrierWithoutProxyFence => {
                "the mbarrier is out of use before its bytes are used again; the PTX manual also wants `fence.proxy.async` in between, which Triton omits"
            }
            Cause::MapWithoutProxyFence => {
                "a tensor map is built in these bytes and copied out before they are used again; the PTX manual also wants `fence.proxy.async` in between, which Triton omits"
            }
            Cause::CommitInFlight => {
                "the commit may arrive after its mbarrier is invalidated, as in Triton; the PTX manual wants a wait for it first"
            }
            Cause::CommitBeforeReuse => {
                "the mbarrier is invalidated and set up again while a `tcgen05.commit` may be on its way, as in Triton; a late arrival would count on the new one, so the PTX manual wants a wait for it first"
            }
            Cause::UnwaitedCommit => {
                "a `tcgen05.commit` arrives at its mbarrier some time after it is issued; wait for that phase before these bytes are used again"
            }
            Cause::FreedOutOfScope => {
                "the first access has finished when its buffer is freed, as in CUTLASS; the PTX manual also wants its own thread to release it, and `.cluster` scope between blocks"
            }
        })
    }

    /// Adds a finding of this severity.
    fn add_once(&mut self, kind: Kind, severity: Severity, accesses: Vec<Access>, detail: &str) {
        let finding = self.finding(kind, accesses, Some(detail.into()));
        self.push(Finding {
            severity,
            ..finding
        });
    }

    /// Adds the accesses that may come after the block that owns their memory has exited.
    pub(super) fn outliving(&mut self, outliving: &BTreeMap<SiteId, Late>) {
        for (&site, &Late { is_tolerated, at }) in outliving {
            let detail = match (is_tolerated, self.subject.checked_site(site).proxy) {
                (true, _) => {
                    "the block may exit while its own copy is in flight; hardware was seen to finish the copy, but the PTX manual wants a wait"
                }
                (false, true) => {
                    "the block that owns this memory may exit while the operation is in flight; it must wait for it first"
                }
                (false, false) => {
                    "the block that owns this memory may exit first; before it does, it must meet the cluster"
                }
            };
            let access = self.access(site, at.block, at.thread, at.offset);
            self.add_once(
                Kind::InFlightAtExit,
                severity(is_tolerated),
                vec![access],
                detail,
            );
        }
    }

    /// Adds the barriers and mbarriers whose use breaks the rules.
    pub(super) fn breaches(&mut self, breaches: &Breaches) {
        let (subject, instructions) = (self.subject, &self.subject.method.traced.all);
        for (&(breach, _), (cluster, operations)) in &breaches.0 {
            let mut operations = operations.to_vec();
            operations.dedup();
            let visits = operations.iter().map(|operation| {
                let (block, thread) = self.clusters.locate(*cluster, operation.thread);
                Source::at(subject, instructions[operation.instruction as usize].place).visited(
                    subject,
                    Op::Wait,
                    block,
                    thread,
                )
            });
            let (kind, detail) = describe(breach);
            self.add_once(
                kind,
                severity(breach.is_tolerated()),
                visits.collect(),
                detail,
            );
        }
    }
}

fn describe(breach: Breach) -> (Kind, &'static str) {
    let (count, ambiguous) = (Kind::BarrierCount, Kind::AmbiguousBarrier);
    match breach {
        Breach::MixedCounts => (
            count,
            "warps that can meet at one barrier give it different counts of threads",
        ),
        Breach::PartialWarp => (
            count,
            "a barrier's count of threads must be a multiple of 32",
        ),
        Breach::OverArrival => (
            count,
            "this makes more arrivals than the mbarrier has pending",
        ),
        Breach::BarrierOvertaken => (
            ambiguous,
            "these arrivals were in different rounds of one barrier, but nothing orders them, so other warps can meet there in another schedule",
        ),
        Breach::PhaseOvertaken => (
            ambiguous,
            "these counted towards different phases of one mbarrier, but the later can come before the earlier phase completes; the phase may expect too few arrivals or bytes, or a wait may be missing",
        ),
        Breach::LateExpectation => (
            ambiguous,
            "the mbarrier's phase can complete before it is told to wait for the copy; do that before an arrival that the phase needs",
        ),
        Breach::EarlyWait => (
            ambiguous,
            "the wait can come while the phase before its own is incomplete, and then succeeds at once, on an older phase of the same parity",
        ),
        Breach::Lapped => (
            ambiguous,
            "the mbarrier's next phase can complete before this wait has seen its own, and the wait then misses it",
        ),
        Breach::LaneLapped => (
            ambiguous,
            "the mbarrier's next phase waits for only some of the lanes that wait here, so the others rely on their warp staying converged; `__syncwarp` after the wait removes the doubt",
        ),
        Breach::Unwaited => (
            ambiguous,
            "the arrivals are in order, but the PTX manual wants a wait to see each phase of an mbarrier complete before the next is arrived at",
        ),
    }
}
