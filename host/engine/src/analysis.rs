//! What is known of a launch before it runs.

use grace_analyze::Treatment;
use grace_launch::Launch;
use grace_report::{Op, Position, Stats, Unchecked};

use crate::Options;
use crate::places::{self, Source};
use crate::subject::Subject;

/// The static analyser's view of a launch.
#[derive(Clone, Debug)]
pub struct Analysis {
    /// The kernel's name, as mangled.
    pub kernel: String,
    /// Each instruction that may access shared memory.
    pub sites: Vec<SiteSummary>,
    /// What a run would not be able to check.
    pub unchecked: Vec<Unchecked>,
    /// Why the kernel must be traced, if it was not proved safe as a pipeline.
    pub doubt: Option<Unchecked>,
    /// The loads whose values a run must check, for the proof to hold.
    pub guards: Vec<Position>,
    /// The counts of sites.
    pub stats: Stats,
}

/// One site, and what was decided for it.
#[derive(Clone, Debug)]
pub struct SiteSummary {
    /// Where it is in the source.
    pub at: Position,
    /// Its line in the PTX.
    pub ptx_line: u32,
    /// Whether it reads or writes.
    pub op: Op,
    /// Whether it is atomic.
    pub atomic: bool,
    /// The variable that it accesses, as mangled, if that is known.
    pub symbol: Option<String>,
    /// Bytes accessed.
    pub size: u32,
    /// How much checking it needs at run time.
    pub treatment: Treatment,
    /// The index of a site that it is predicted to race with.
    pub predicted_race: Option<usize>,
    /// Why.
    pub reason: String,
}

/// Analyses a launch without running it.
pub fn analyze(launch: &Launch) -> Analysis {
    let subject = Subject::of(launch, &Options::default());
    let Subject { survey, plan, .. } = &subject;
    let sites = survey
        .sites
        .iter()
        .zip(&plan.decisions)
        .map(|(site, decision)| {
            let source = Source::at(&subject, site.place);
            SiteSummary {
                at: source.at,
                ptx_line: source.ptx_line,
                op: places::op(site.writes),
                atomic: site.atomic,
                symbol: site
                    .symbol
                    .map(|index| survey.layout.symbols[index].name.to_string()),
                size: site.size,
                treatment: decision.treatment,
                predicted_race: decision.predicted_race.map(|other| other.index()),
                reason: decision.reason.clone(),
            }
        });
    Analysis {
        kernel: subject.name(),
        sites: sites.collect(),
        unchecked: subject.unmodelled(),
        doubt: subject.doubt(),
        guards: (subject.guards().iter())
            .map(|guard| Source::at(&subject, guard.place).at)
            .collect(),
        stats: subject.stats(),
    }
}
