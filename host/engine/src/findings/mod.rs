//! Turns the evidence of a run into findings.

mod global;
mod misuses;
mod ordering;
mod races;
mod stops;
mod tensor;
mod undefined;

use grace_analyze::SiteId;
use grace_report::{
    Access, Check, Finding, FindingIndex, Kind, Report, Severity, Stats, Unchecked,
};

use crate::Options;
use crate::clusters::Clusters;
use crate::evidence::{Evidence, ThreadAccess};
use crate::places::{self, Source};
use crate::schedules::Trials;
use crate::subject::Subject;

impl Subject {
    /// The report of one run, with what `trials` of other schedules showed. The caller fills in
    /// what ran it.
    pub fn report(&self, evidence: &Evidence, trials: &Trials, options: &Options) -> Report {
        let mut report = report(self, evidence, options);
        trials.add_to(&mut report, self, options);
        evidence.names.apply(&mut report, self.code.kernel());
        report.drop_racing_reads();
        report.traced.extend(self.doubt());
        report.arch = (self.code.module.architecture()).map(|number| format!("sm_{number}"));
        report
    }
}

/// The report of one schedule.
pub(crate) fn report(subject: &Subject, evidence: &Evidence, options: &Options) -> Report {
    let clusters = Clusters::of(subject);
    let mut builder = Builder {
        subject,
        clusters,
        findings: Vec::new(),
        index: FindingIndex::default(),
        unchecked: subject.unmodelled(),
    };
    evidence
        .out_of_bounds
        .iter()
        .for_each(|(&site, access)| builder.out_of_bounds(site, access));
    builder.outliving(&evidence.outliving);
    builder.breaches(&evidence.breaches);
    builder.misuses(&evidence.misuses);
    builder.hazards(&evidence.hazards);
    if let Some(interruption) = &evidence.interruption {
        builder.interruption(interruption, evidence.stall.as_ref(), options);
    }
    builder.undefined(&evidence.undefined);
    builder.races(&evidence.races);
    builder.global_races(&evidence.global_races);
    (evidence.unforeseen).inspect(|&place| builder.unforeseen(place));
    let Builder {
        mut findings,
        mut unchecked,
        ..
    } = builder;
    // How far the higher clusters got is luck, and a report must not depend on the number of cores.
    if let Some(last) = evidence.last_cluster {
        let is_higher = |access: &Access| clusters.number_at(access.block) > last;
        // A race with a lower cluster stays, since it may be what stopped that one.
        findings.retain(|it| it.accesses.is_empty() || !it.accesses.iter().all(is_higher));
    }
    unchecked.extend(
        evidence
            .gaps
            .iter()
            .map(|gap| subject.unchecked(gap.clone(), None)),
    );

    unchecked.extend((evidence.out_of_range).map(|place| subject.out_of_range(place)));
    findings.extend_from_slice(subject.proved_notes());
    unchecked.extend((evidence.missed.iter()).filter_map(|&place| subject.missed(place)));

    if !options.checks.contains(&Check::Shared) {
        findings.retain(|finding| !is_of_shared_check(finding));
    }
    let is_allowed = |finding: &&mut Finding| {
        let mut kinds = options.allow.iter();
        finding.severity == Severity::Error && kinds.any(|kind| kind.covers(finding.kind))
    };
    let mut ran_as_written = true;
    for finding in findings.iter_mut().filter(is_allowed) {
        finding.allow();
        ran_as_written &= finding.kind.is_race() || finding.kind == Kind::UndefinedValue;
    }
    if !ran_as_written {
        let reason = "the kernel did not run as written, so not all of it was checked";
        unchecked.push(subject.unchecked(reason.into(), None));
    }
    findings.sort_by_key(|finding| finding.severity);
    let (thread_instructions, bytes_copied_back) =
        (evidence.thread_instructions, evidence.bytes_copied_back);
    let stats = Stats {
        thread_instructions,
        bytes_copied_back,
        ..subject.stats()
    };
    Report {
        findings,
        unchecked,
        stats,
        checked: options.checks.clone(),
        ..Report::of_launch(subject.name())
    }
}

/// Whether only the check of shared memory wants it. What stops a kernel, or keeps it from running
/// as written, is reported by every check.
fn is_of_shared_check(finding: &Finding) -> bool {
    let is_global = |access: &Access| access.space == Some(grace_report::Space::Global);
    match finding.kind {
        Kind::ReadWrite | Kind::WriteWrite => !finding.accesses.iter().any(is_global),
        Kind::DivergentBarrier
        | Kind::MismatchedBarrier
        | Kind::SyncwarpMask
        | Kind::AmbiguousBarrier
        | Kind::InFlightAtExit
        | Kind::TensorMemory => true,
        Kind::Hang | Kind::OutOfBounds | Kind::Trap | Kind::BarrierCount | Kind::UndefinedValue => {
            false
        }
    }
}

struct Builder<'a> {
    subject: &'a Subject,
    clusters: Clusters,
    findings: Vec<Finding>,
    /// Of the findings that [`Builder::push`] has added.
    index: FindingIndex,
    unchecked: Vec<Unchecked>,
}

/// The file and the line of each frame, outermost first.
fn frame_lines(access: &Access) -> Vec<(String, u32)> {
    access
        .frames()
        .map(|at| (at.file.clone(), at.line))
        .collect()
}

impl Builder<'_> {
    fn finding(&self, kind: Kind, accesses: Vec<Access>, detail: Option<String>) -> Finding {
        Finding {
            accesses,
            detail,
            ..Finding::new(kind, self.subject.name())
        }
    }

    /// Adds an error, unless it is the same as one that was added.
    fn add(&mut self, kind: Kind, accesses: Vec<Access>, detail: String) {
        self.push(self.finding(kind, accesses, Some(detail)));
    }

    /// Adds a finding. Of two that are the same, the graver and then the earlier is kept.
    fn push(&mut self, finding: Finding) {
        let findings = &mut self.findings;
        match self.index.find_or_note(findings, &finding, findings.len()) {
            Some(known) if finding.severity < findings[known].severity => findings[known] = finding,
            Some(_) => {}
            None => findings.push(finding),
        }
    }

    /// The variable that a site's access at `offset` is in, and the offset from its start.
    fn variable(&self, id: SiteId, offset: u32) -> (Option<String>, i64) {
        let survey = &self.subject.survey;
        let known = survey.sites[id.index()]
            .symbol
            .map(|index| &survey.layout.symbols[index]);
        let symbol = known.or_else(|| survey.layout.symbol_at(offset));
        let within = offset.wrapping_sub(symbol.map_or(0, |symbol| symbol.bytes.start)) as i32;
        (symbol.map(|symbol| symbol.name.to_string()), within.into())
    }

    fn access(&self, id: SiteId, block: u64, thread: u32, offset: u32) -> Access {
        let (subject, survey) = (self.subject, &self.subject.survey);
        let (site, (symbol, offset)) = (&survey.sites[id.index()], self.variable(id, offset));
        let visit = Source::at(subject, site.place).visited(
            subject,
            places::op(site.writes),
            block,
            thread,
        );
        Access {
            atomic: site.atomic,
            space: Some(grace_report::Space::Shared),
            symbol,
            offset,
            size: site.size,
            ..visit
        }
    }

    fn out_of_bounds(&mut self, id: SiteId, access: &ThreadAccess) {
        let survey = &self.subject.survey;
        let site = &survey.sites[id.index()];
        let (size, bytes) = (site.size, site.bounds.len());
        let detail = match site.symbol.map(|index| &survey.layout.symbols[index]) {
            _ if !access.offset.is_multiple_of(size) => {
                format!("the address is not a multiple of {size}")
            }
            Some(symbol) if symbol.is_dynamic => {
                format!("the launch gives {bytes} bytes of dynamic shared memory")
            }
            Some(_) => format!("the variable has {bytes} bytes"),
            None => format!("the block has {bytes} bytes of shared memory"),
        };
        self.add(
            Kind::OutOfBounds,
            vec![self.access(id, access.block, access.thread, access.offset)],
            detail,
        );
    }
}
