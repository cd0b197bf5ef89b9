//! Turns the evidence of a run into findings.

mod ordering;
mod races;
mod stops;

use grace_analyze::SiteId;
use grace_check::{Misuse, Misuses};
use grace_report::{Access, Check, Finding, Kind, Op, Report, Severity, Stats, Unchecked};

use crate::Options;
use crate::analysis::Subject;
use crate::clusters::Clusters;
use crate::evidence::{Evidence, Stray};
use crate::places::{self, Source};

/// The report of one run. The caller fills in what ran it.
pub fn report(subject: &Subject<'_>, evidence: &Evidence, options: &Options) -> Report {
    let clusters = Clusters::of(subject.launch);
    let mut builder = Builder {
        subject,
        clusters,
        findings: Vec::new(),
        unchecked: subject.unmodelled(),
    };
    evidence
        .strays
        .iter()
        .for_each(|(&site, stray)| builder.stray(site, stray));
    builder.outliving(&evidence.outliving);
    builder.breaches(&evidence.breaches);
    builder.misuses(&evidence.misuses);
    if let Some(interruption) = &evidence.interruption {
        builder.interruption(interruption, evidence.stall.as_ref(), options);
    }
    builder.races(&evidence.races);
    let Builder {
        mut findings,
        mut unchecked,
        ..
    } = builder;
    unchecked.extend(
        evidence
            .gaps
            .iter()
            .map(|gap| subject.unchecked(gap.clone(), None)),
    );

    for finding in &mut findings {
        if finding.severity == Severity::Error && options.allow.contains(&finding.kind) {
            finding.severity = Severity::Note;
            finding
                .detail
                .get_or_insert_with(|| "this kind of finding is allowed".into());
            if matches!(finding.kind, Kind::OutOfBounds | Kind::Hang | Kind::Trap) {
                let reason = "the kernel did not run as written, so not all of it was checked";
                unchecked.push(subject.unchecked(reason.into(), None));
            }
        }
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
        checked: vec![Check::Shared],
        ..Report::of_launch(subject.name())
    }
}

struct Builder<'a> {
    subject: &'a Subject<'a>,
    clusters: Clusters,
    findings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
}

/// A file and a line.
fn line_of(access: &Access) -> (String, u32) {
    (access.at.file.clone(), access.at.line)
}

impl Builder<'_> {
    fn finding(&self, kind: Kind, accesses: Vec<Access>, detail: Option<String>) -> Finding {
        Finding {
            accesses,
            detail,
            ..Finding::new(kind, self.subject.name())
        }
    }

    /// Adds an error, unless there is one of that kind at the same lines.
    fn add(&mut self, kind: Kind, accesses: Vec<Access>, detail: String) {
        let finding = self.finding(kind, accesses, Some(detail));
        if !self.findings.iter().any(|known| known.is_same(&finding)) {
            self.findings.push(finding);
        }
    }

    /// The variable that a site's access at `offset` is in, and the offset from its start.
    fn variable(&self, id: SiteId, offset: u32) -> (Option<String>, i64) {
        let kernel = &self.subject.kernel;
        let known = kernel.sites[id.index()]
            .symbol
            .map(|index| &kernel.layout.symbols[index]);
        let symbol = known.or_else(|| kernel.layout.symbol_at(offset));
        let within = offset.wrapping_sub(symbol.map_or(0, |symbol| symbol.bytes.start)) as i32;
        (symbol.map(|symbol| symbol.name.to_string()), within.into())
    }

    fn access(&self, id: SiteId, block: u64, thread: u32, offset: u32) -> Access {
        let Subject { launch, kernel, .. } = self.subject;
        let (site, (symbol, offset)) = (&kernel.sites[id.index()], self.variable(id, offset));
        let visit =
            Source::at(launch, site.place).visited(launch, places::op(site.writes), block, thread);
        Access {
            atomic: site.atomic,
            symbol,
            offset,
            size: site.size,
            ..visit
        }
    }

    fn stray(&mut self, id: SiteId, stray: &Stray) {
        let kernel = &self.subject.kernel;
        let site = &kernel.sites[id.index()];
        let (size, bytes) = (site.size, site.bounds.len());
        let detail = match site.symbol.map(|index| &kernel.layout.symbols[index]) {
            _ if !stray.offset.is_multiple_of(size) => {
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
            vec![self.access(id, stray.block, stray.thread, stray.offset)],
            detail,
        );
    }

    /// Adds one finding for each kind of misuse, with every barrier that it involves.
    fn misuses(&mut self, misuses: &Misuses) {
        let Subject { launch, method, .. } = self.subject;
        let has = |kind| misuses.0.keys().any(|&(misuse, _)| misuse == kind);
        let kinds = [
            (
                Misuse::Divergent,
                Kind::DivergentBarrier,
                "every lane of a warp must execute the same aligned barrier",
            ),
            (
                Misuse::Mismatched,
                Kind::MismatchedBarrier,
                "every thread of a block must reach the same `__syncthreads`",
            ),
            (
                Misuse::Mask,
                Kind::SyncwarpMask,
                "a lane must be in the mask that it gives; this one was not held",
            ),
        ];
        for (misuse, kind, detail) in kinds {
            // A warp that is split differs from the other warps too, which says nothing more.
            if !has(misuse) || (misuse == Misuse::Mismatched && has(Misuse::Divergent)) {
                continue;
            }
            let involved = misuses.0.iter().filter(|((other, _), _)| *other == misuse);
            let waits = involved.map(|(&(_, step), &(block, thread))| {
                let (block, thread) = self.clusters.locate(block, thread);
                Source::at(launch, method.script.steps[step as usize].place).visited(
                    launch,
                    Op::Wait,
                    block,
                    thread,
                )
            });
            let mut waits: Vec<Access> = waits.collect();
            waits.sort_by_key(line_of);
            waits.dedup_by_key(|access| line_of(access));
            self.add(kind, waits, detail.into());
        }
    }
}
