//! One finding for each kind of race in global memory, variable and pair of call paths.

use grace_check::global::{Agent, Lapse, Race, Races, Side, Site};
use grace_ir::Scope as Among;
use grace_ptx::Place;
use grace_report::{Access, Finding, FindingIndex, Fix, Kind, Op, Scope, Severity, Space};

use super::{Builder, frame_lines};
use crate::global::{GlobalSite, GlobalSites, seeds_cas};
use crate::places::{self, Source};

impl Builder<'_> {
    pub(super) fn global_races(&mut self, races: &Races) {
        let Some(sites) = self.subject.global.get() else {
            return;
        };
        let (mut findings, mut index) = (Vec::new(), FindingIndex::default());
        let mut combined: Vec<Race> = Vec::new();
        for mut race in races.sorted() {
            race.is_harmful &= !self.only_seeds_cas(sites, &race);
            let mut finding = self.witness(sites, &race);
            // Accesses are named later. Until then this keeps variables apart.
            finding.accesses[0].symbol = Some(race.variable.to_string());
            match index.find_or_note(&findings, &finding, findings.len()) {
                Some(known) => combined[known].absorb(&race),
                None => {
                    findings.push(finding);
                    combined.push(race);
                }
            }
        }
        let mut findings = Vec::from_iter(
            combined
                .iter()
                .map(|race| self.describe_global(sites, race)),
        );
        findings.sort_by_cached_key(|finding| {
            let lines = finding
                .accesses
                .iter()
                .map(|access| (access.at.file.clone(), access.at.line));
            (lines.clone().min(), lines.max(), finding.kind)
        });
        self.findings.extend(findings);
    }

    /// Says that an instruction reached memory which was taken to need no check.
    pub(super) fn unforeseen(&mut self, place: Place) {
        let reason = "this access reached an allocation that its address did not seem to come from, \
                      so races there were not looked for; `--no-static` looks for them";
        let at = Source::at(self.subject, place).at;
        (self.unchecked).push(self.subject.unchecked(reason.into(), Some(at)));
    }

    /// Whether it is between an atomic, and a plain load of what a `cas` then compares with.
    fn only_seeds_cas(&self, sites: &GlobalSites, race: &Race) -> bool {
        let [a, b] = race.sides.map(|side| side.site);
        [(a, b), (b, a)].into_iter().any(|(load, other)| {
            let [ours, theirs] = [load, other].map(|site| sites.rules.sites[site as usize].atomic);
            let place = sites.all[load as usize].place;
            ours.is_none() && theirs.is_some() && seeds_cas(&self.subject.code.module, place)
        })
    }

    fn global_access(&self, sites: &GlobalSites, side: &Side) -> Access {
        let (site, about) = (
            sites.rules.sites[side.site as usize],
            sites.all[side.site as usize],
        );
        let (block, thread) =
            (self.clusters).locate(self.clusters.first_block(side.cluster), side.thread);
        let source = Source::at(self.subject, about.place);
        Access {
            atomic: site.atomic.is_some() && !about.is_volatile,
            space: Some(Space::Global),
            offset: side.address.cast_signed(),
            size: side.size,
            ..source.visited(self.subject, places::op(site.writes), block, thread)
        }
    }

    /// A finding with just the two sides of a race: a write first, and then the earlier line.
    fn witness(&self, sites: &GlobalSites, race: &Race) -> Finding {
        let mut sides = race.sides.map(|side| self.global_access(sites, &side));
        sides.sort_by_cached_key(|access| (access.op != Op::Write, frame_lines(access)));
        let kind = match sides[1].op == Op::Write {
            true => Kind::WriteWrite,
            false => Kind::ReadWrite,
        };
        self.finding(kind, sides.into(), None)
    }

    fn describe_global(&self, sites: &GlobalSites, race: &Race) -> Finding {
        let mut finding = self.witness(sites, race);
        let scopes = [Scope::IntraWarp, Scope::InterWarp, Scope::InterBlock];
        let scopes = std::iter::zip(race.scopes(), scopes);
        finding.scopes = scopes
            .filter_map(|(seen, scope)| seen.then_some(scope))
            .collect();
        let pair = race.sides.map(|side| {
            (
                sites.rules.sites[side.site as usize],
                sites.all[side.site as usize],
            )
        });
        if !race.is_harmful {
            finding.severity = Severity::Note;
            finding.detail = Some(match finding.kind == Kind::WriteWrite {
                true => SAME_VALUE.into(),
                false if self.only_seeds_cas(sites, race) => SEEDS_CAS.into(),
                false => FINISHED_READ.into(),
            });
            return finding;
        }
        let cause = Cause::of(&pair, race);
        finding.detail = (cause.detail().map(String::from)).or_else(|| self.missed_barrier(race));
        let is_one_line = finding.call_paths().len() == 1;
        let remedy = cause.remedy(finding.kind, is_one_line, sites.polls).into();
        let is_in_order = matches!(race.lapse, Some(Lapse::NoProxyFence | Lapse::StaleCache));
        finding.fix = if is_in_order || cause == Cause::MixedSizes {
            Some(Fix::NoBarrier(remedy))
        } else if !race.is_between_clusters() {
            None
        } else if sites.orders_grid {
            // A barrier may hand the access to the thread that uses the flag. The search will tell.
            Some(Fix::NotFound(remedy))
        } else {
            Some(Fix::NoBarrier(remedy))
        };
        finding
    }

    /// Why a barrier that stands between the two lines does not order them, if a thread missed it.
    fn missed_barrier(&self, race: &Race) -> Option<String> {
        let threads = race
            .sides
            .map(|side| self.clusters.locate(0, side.thread).1);
        (race.lapse == Some(Lapse::ExitBeforeBarrier)).then(|| self.exit_before_barrier(threads))
    }
}

const SAME_VALUE: &str = "the writes all store the same value";
const FINISHED_READ: &str = "the read is over before the write, as a barrier and then a flag show; \
                             the memory model wants a fence on each side of that flag";
const SEEDS_CAS: &str = "the plain load only gives a compare-and-swap its first guess, which that \
                         then checks; the memory model wants an atomic or a volatile load";

/// What two sites have to do with their race.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    ReadOnlyCache,
    Texture,
    NarrowScope,
    MixedSizes,
    /// One is atomic or volatile.
    HalfAtomic,
    Copy,
    NoProxyFence,
    Unordered,
}

impl Cause {
    fn of(pair: &[(Site, GlobalSite); 2], race: &Race) -> Self {
        let has_copy = pair.iter().any(|(site, _)| site.agent != Agent::Thread);
        let incoherent = pair.iter().find(|(site, _)| site.is_incoherent);
        match (incoherent, pair.map(|(site, _)| site.atomic)) {
            _ if race.lapse == Some(Lapse::NoProxyFence) => Self::NoProxyFence,
            (Some((_, about)), _) if about.is_texture => Self::Texture,
            (Some(_), _) => Self::ReadOnlyCache,
            (None, [Some(a), Some(b)])
                if a.scope.min(b.scope) < Among::Device
                    && a.bytes.zip(b.bytes).is_none_or(|(a, b)| a == b) =>
            {
                Self::NarrowScope
            }
            (None, [Some(_), Some(_)]) => Self::MixedSizes,
            _ if has_copy && !race.is_between_clusters() => Self::Copy,
            (None, [None, None]) => Self::Unordered,
            (None, _) => Self::HalfAtomic,
        }
    }

    fn detail(self) -> Option<&'static str> {
        Some(match self {
            Self::ReadOnlyCache => {
                "the load goes through the read-only cache (`ld.global.nc`, from `__ldg` or a `const \
                 __restrict__` pointer), so it may miss what this launch writes, even after a barrier"
            }
            Self::Texture => "a texture may miss what this launch writes, even after a barrier",
            Self::NarrowScope => {
                "both are atomic, but the scope of one does not include the other's thread"
            }
            Self::MixedSizes => "both are atomic or volatile, but they differ in size",
            Self::HalfAtomic => "only one of the two is atomic or volatile",
            Self::Copy => {
                "an asynchronous copy uses global memory until it is waited for, and \
                 `wait_group.read` does not wait for its writes"
            }
            Self::NoProxyFence => {
                "the bulk copy comes after the write, but may miss it: no `fence.proxy.async` \
                 that covers global memory lies between them"
            }
            Self::Unordered => return None,
        })
    }

    /// What would help, where no barrier of a block or a cluster can.
    fn remedy(self, kind: Kind, is_one_line: bool, polls: bool) -> &'static str {
        match self {
            Self::NarrowScope => {
                "give the atomics the scope of the device, as `atomicAdd` has and `atomicAdd_block` lacks"
            }
            Self::NoProxyFence => {
                "put `fence.proxy.async.global` after the write and before the copy"
            }
            Self::MixedSizes => "use atomics of one size on these bytes",
            Self::ReadOnlyCache | Self::Texture => {
                "write to another buffer, or read in a second launch; a plain load sees a write that \
                 is ordered before it"
            }
            Self::HalfAtomic if polls => {
                "the threads are in different blocks; if a ticket, a flag or a lock is to order \
                 them, put a fence (`__threadfence()`) before it is written and another after it \
                 is read; or else make both accesses atomic, or move the plain one to a launch of \
                 its own"
            }
            Self::HalfAtomic => {
                "the threads are in different blocks; make both accesses atomic, or move the plain \
                 one to a launch of its own"
            }
            Self::Copy | Self::Unordered if polls => {
                "the threads are in different blocks; if a ticket, a flag or a lock is to order \
                 them, put a fence (`__threadfence()`) before it is written and another after it \
                 is read, and wait for the value that shows the order; or else use an atomic, a \
                 `grid.sync()` or a second launch"
            }
            Self::Copy | Self::Unordered if is_one_line && kind == Kind::WriteWrite => {
                "threads of different blocks write the same bytes; use an atomic, or let one thread write"
            }
            Self::Copy | Self::Unordered if is_one_line => {
                "the threads are in different blocks; use an atomic, or write to another buffer"
            }
            Self::Copy | Self::Unordered => {
                "the threads are in different blocks; make the later access in a second launch or \
                 after a `grid.sync()`, write to another buffer, or use atomics"
            }
        }
    }
}
