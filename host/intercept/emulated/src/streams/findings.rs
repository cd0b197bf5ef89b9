//! Words the races between pieces of work, and puts them in the journal.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::Arc;

use grace_engine::BufferNames;
use grace_hooks::monitor;
use grace_hooks::origin::LaunchOrigin;
use grace_report::{
    Access, Finding, FindingIndex, Fix, Kind, Op, Position, Report, Scope, Severity, Space, Work,
    WorkKind,
};
use grace_stand_in_api::Lane;
use grace_stand_in_api::order::Return;
use grace_streams::Conflict;

use super::{Detail, Piece, Record};
use crate::allocations;

/// Why an access of a dependent launch is not ordered after the launch in front of it.
#[derive(Clone, Copy)]
pub enum Early {
    NoWait,
    ReadOnlyLoad,
}

/// Two accesses that race.
pub(super) struct Race {
    pub conflict: Conflict<Detail>,
    pub later: Arc<Record>,
    /// Set if they would be ordered but for a programmatic dependent launch.
    pub early: Option<Early>,
}

impl Race {
    pub fn new(conflict: Conflict<Detail>, later: &Arc<Record>) -> Self {
        Self {
            conflict,
            later: later.clone(),
            early: None,
        }
    }

    fn finding(&self) -> Finding {
        let records = [&self.conflict.earlier, &self.later];
        let [earlier, later] = records.map(|record| &*record.about.piece);
        let sides = records.map(|record| access(record, &self.conflict.bytes));
        let remedy = remedy(earlier, later, self.early);
        let mut finding = finding(sides, remedy, &later.origin);
        let is_plain_write = |record: &&Arc<Record>| {
            let kind = record.about.piece.kind;
            !record.about.updates && !matches!(kind, WorkKind::Allocation | WorkKind::Free)
        };
        let (is_note, detail) = match self.early {
            _ if self.conflict.is_same_value && records.iter().all(is_plain_write) => (
                true,
                "both leave the same values, so their order does not matter",
            ),
            Some(_) if earlier.launch.iter().any(|launch| !launch.triggers) => (
                true,
                "this access of a programmatic dependent launch may come before any \
                 `griddepcontrol.wait`; the other kernel never triggers, so its blocks have exited \
                 by then, but CUDA does not promise that their writes can be seen",
            ),
            Some(Early::NoWait) => (
                false,
                "a programmatic dependent launch may start before the launch in front of it has \
                 ended, and this access does not follow a `griddepcontrol.wait`",
            ),
            Some(Early::ReadOnlyLoad) => (
                false,
                "a programmatic dependent launch may start before the launch in front of it has \
                 ended, and ptxas may move this `ld.global.nc` to before any `griddepcontrol.wait`",
            ),
            None if earlier.returns == Return::Staged => (
                true,
                "a synchronous copy from pageable memory may return before it has written the \
                 device's, and the other stream does not wait for it; many programs rely on its \
                 being quick",
            ),
            None => return allowed(finding),
        };
        finding.detail = Some(detail.into());
        if is_note {
            (finding.severity, finding.fix) = (Severity::Note, None);
        }
        allowed(finding)
    }
}

/// Makes it a note if the user allows its kind.
fn allowed(mut finding: Finding) -> Finding {
    let mut kinds = monitor::get().options.allow.iter();
    if finding.severity == Severity::Error && kinds.any(|kind| kind.covers(finding.kind)) {
        finding.allow();
        finding.fix = None;
    }
    finding
}

/// An error, with a write first and then the earlier line, whichever ran first.
fn finding(mut sides: [Access; 2], remedy: String, origin: &LaunchOrigin) -> Finding {
    let kernel = |access: &Access| Some(access.work.as_ref()?.kernel()?.to_owned());
    sides.sort_by_cached_key(|side| {
        let kernel = kernel(side);
        (
            side.op != Op::Write,
            kernel.is_none(),
            side.at.clone(),
            kernel,
        )
    });
    let kind = match sides[1].op {
        Op::Write => Kind::WriteWrite,
        Op::Read | Op::Wait | Op::Trap | Op::Use => Kind::ReadWrite,
    };
    let name = sides.iter().find_map(kernel).unwrap_or_default();
    Finding {
        scopes: vec![Scope::InterLaunch],
        accesses: sides.into(),
        fix: Some(Fix::NoBarrier(remedy)),
        origin: Some(origin.describe()),
        ..Finding::new(kind, name)
    }
}

/// An access that a call of the host's makes or asks for. The launcher finds the call's line, and
/// until then a hash of its stack stands for that.
fn of_host(kind: WorkKind, origin: &LaunchOrigin) -> Access {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((kind, origin.site()));
    Access {
        op: Op::Read,
        atomic: false,
        at: Position {
            file: format!("{hash:x}"),
            line: 0,
            column: 0,
        },
        stack: Vec::new(),
        ptx_line: 0,
        block: [0; 3],
        thread: [0; 3],
        space: Some(Space::Global),
        symbol: None,
        buffer: None,
        work: None,
        offset: 0,
        size: 0,
    }
}

fn placed(access: Access, work: Work, writes: bool, bytes: &Range<u64>) -> Access {
    Access {
        op: if writes { Op::Write } else { Op::Read },
        work: Some(work.into()),
        offset: bytes.start.cast_signed(),
        size: (bytes.end - bytes.start).try_into().unwrap_or(u32::MAX),
        ..access
    }
}

fn name_by_allocation(access: &mut Access) {
    let mut names = BufferNames::default();
    names.allocations = Some(allocations::find);
    names.name(access, None, true);
}

fn access(record: &Record, bytes: &Range<u64>) -> Access {
    let piece = &*record.about.piece;
    let Some(launch) = &piece.launch else {
        let template = of_host(piece.kind, &piece.origin);
        let mut access = placed(template, piece.describe(), record.writes, bytes);
        name_by_allocation(&mut access);
        return access;
    };
    let template = launch.class.global_sites().all[record.about.site]
        .access
        .clone();
    let mut access = placed(template, piece.describe(), record.writes, bytes);
    let kernel = launch.class.analysed.subject.code.kernel();
    launch.names.name(&mut access, Some(kernel), true);
    access
}

impl Piece {
    fn describe(&self) -> Work {
        let kernel = (self.launch.as_ref()).map(|launch| launch.class.analysed.subject.name());
        let stream = match self.lane {
            Lane::Legacy => "the default stream".into(),
            Lane::PerThread(thread) => format!("host thread {thread}'s default stream"),
            Lane::Blocking(number) => format!("stream {number}"),
            Lane::NonBlocking(number) => format!("non-blocking stream {number}"),
            Lane::All => "every stream".into(),
        };
        Work {
            kind: self.kind,
            launch: (kernel.is_some() && !self.is_child).then_some(self.origin.number),
            name: kernel.or_else(|| self.name.clone()),
            stream: Some(match (self.is_child, self.is_in_graph) {
                (true, _) => format!("a kernel's stream, under launch {}", self.origin.number),
                (false, true) => format!("{stream}, in a graph"),
                (false, false) => stream,
            }),
            host_stack: self.origin.site().frames(),
        }
    }

    /// What a sentence about this and `other` calls it.
    fn noun_beside(&self, other: &Self, ordinal: &str) -> String {
        match (self.describe().noun(), other.describe().noun()) {
            (own, others) if own != others => own,
            _ if self.kind == WorkKind::Launch => format!("the {ordinal} launch"),
            _ => format!("the {ordinal}"),
        }
    }
}

/// What would order the two.
fn remedy(earlier: &Piece, later: &Piece, early: Option<Early>) -> String {
    let first = earlier.noun_beside(later, "first");
    let second = later.noun_beside(earlier, "second");
    let is_one_call = earlier.origin.is_same_call(&later.origin);
    match early {
        Some(Early::NoWait) => {
            format!("call `cudaGridDependencySynchronize()` in {second} before this access")
        }
        Some(Early::ReadOnlyLoad) => format!(
            "in {second}, read this memory with a plain load after \
             `cudaGridDependencySynchronize()`: not with `__ldg`, nor through a `__restrict__` pointer"
        ),
        None if is_one_call && later.is_child && earlier.is_child => format!(
            "give {first} and {second} to one stream of the device's, or give {second} to \
             `cudaStreamTailLaunch`"
        ),
        None if is_one_call && later.is_child => format!(
            "make the access of {first} before it gives {second}, with a barrier if another \
             thread gives that; or move it to a launch on `cudaStreamTailLaunch`"
        ),
        None if is_one_call && later.is_in_graph => format!(
            "make the node of {second} depend on that of {first}; in a capture, record an event \
             after {first} and wait for it before {second}"
        ),
        None => format!(
            "give both to one stream; or record an event after {first}, and make the other \
             stream wait for it before {second}; or wait for {first} on the host"
        ),
    }
}

/// Records the races that one piece of work has shown.
pub(super) fn report(races: Vec<Race>) {
    let records = races
        .iter()
        .flat_map(|it| [&it.conflict.earlier, &it.later]);
    add(races.iter().map(Race::finding), records);
}

/// Records the races of the host's access at `address`. With each `earlier` access is whether the
/// host has waited for it, though only after it gave the host function that makes this one.
pub(super) fn report_host(
    earlier: &[(Arc<Record>, bool)],
    address: u64,
    writes: bool,
    at: &LaunchOrigin,
) {
    let findings = earlier.iter().map(|(record, is_awaited)| {
        let work = Work {
            kind: WorkKind::Host,
            name: None,
            stream: None,
            launch: None,
            host_stack: at.site().frames(),
        };
        let bytes = address..address + 1;
        let mut host = placed(of_host(WorkKind::Host, at), work, writes, &bytes);
        name_by_allocation(&mut host);
        let remedy = format!(
            "wait for {} first, with `cudaStreamSynchronize` on its stream, an event, or \
             `cudaDeviceSynchronize`",
            record.about.piece.describe().noun()
        );
        let mut finding = finding([access(record, &bytes), host], remedy, at);
        if *is_awaited {
            (finding.severity, finding.fix) = (Severity::Note, None);
            finding.detail = Some(
                "a host function makes this access, and the host waited for the other work only \
                 after it gave that function; so the two race, unless the function waits for the \
                 host's thread"
                    .into(),
            );
        }
        allowed(finding)
    });
    add(findings, earlier.iter().map(|(record, _)| record));
}

fn add<'a>(all: impl Iterator<Item = Finding>, records: impl Iterator<Item = &'a Arc<Record>>) {
    let (mut findings, mut index) = (Vec::<Finding>::new(), FindingIndex::default());
    for finding in all {
        match index.find_or_note(&findings, &finding, findings.len()) {
            Some(known) if finding.severity < findings[known].severity => findings[known] = finding,
            Some(_) => {}
            None => findings.push(finding),
        }
    }
    if findings.is_empty() {
        return;
    }
    let launches = records.filter_map(|record| record.about.piece.launch.as_ref());
    let mut units = Vec::from_iter(launches.map(|launch| &launch.unit));
    units.sort_by_key(|unit| Arc::as_ptr(unit));
    units.dedup_by(|one, other| Arc::ptr_eq(one, other));
    // The journal keeps the PTX of one module with each report.
    for unit in std::iter::once(units.pop()).chain(units.into_iter().map(Some)) {
        let report = Report {
            findings: findings.clone(),
            ..Report::default()
        };
        monitor::get().add(report, unit);
        findings.iter_mut().for_each(|finding| finding.launches = 0);
    }
}
