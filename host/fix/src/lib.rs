//! Finds the weakest barriers that cure a race and run least often, and verifies them.
//!
//! Invariant: a fix is given only after the whole launch has run with its barriers in the PTX, and
//! that run was checked completely, lacked the race, had no new finding, and took the same path to
//! each barrier in every thread that the barrier waits for. Every run is on the emulator, since a
//! wrong barrier can hang a GPU.
//!
//! `source` reads where statements begin and end, `places` maps the gaps between them to the PTX,
//! `trials` runs the kernel with barriers in some of them, and `search` chooses which to try.

mod edit;
mod places;
mod search;
mod source;
mod trials;
mod uniformity;
mod visits;

use std::time::{Duration, Instant};

use grace_engine::Options;
use grace_launch::Launch;
use grace_report::{Check, Finding, Fix, Kind, Report, Sources};

use crate::search::Search;

/// How long [`suggest`] should be given, unless the user says otherwise.
pub const DEFAULT_TIME: Duration = Duration::from_secs(5);

/// Sets [`Finding::fix`] for each race that is an error in `report`, which came from checking
/// `launch` with `options` on any backend. It gives up after about `time`.
pub fn suggest(
    launch: &Launch,
    options: &Options,
    sources: &dyn Sources,
    time: Duration,
    report: &mut Report,
) {
    // A trial on the emulator must make no check that the report's own backend did not.
    let mut options = options.clone();
    options
        .checks
        .retain(|check| *check == Check::Shared || report.checked.contains(check));
    // An undefined value is a fault of its own, which no barrier is there to cure.
    options.checks.retain(|check| *check != Check::Undefined);
    let races: Vec<&Finding> = report.findings.iter().filter(|f| f.awaits_fix()).collect();
    if races.is_empty() {
        return;
    }
    let budget = Budget(Instant::now() + time);
    // Races in shared and in global memory have different places for barriers.
    let mut searches = [None, None];
    let fixes = Vec::from_iter(races.iter().map(|race| {
        let is_global = race.is_global();
        let new = || Search::new(launch, &options, sources, report, is_global, budget);
        match searches[usize::from(is_global)].get_or_insert_with(new) {
            Ok(search) => search.fix(race),
            Err(stop) => stop.clone().into(),
        }
    }));
    let races = report.findings.iter_mut().filter(|f| f.awaits_fix());
    for (race, fix) in races.zip(fixes) {
        race.settle_fix(fix);
    }
}

fn is_race(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::ReadWrite | Kind::WriteWrite)
}

/// Why a search ended with no answer.
#[derive(Clone, Debug)]
enum Stop {
    /// The time ran out.
    Late,
    /// The user stopped it.
    Interrupted,
    /// The whole launch would not run in the time that is left.
    TooLarge,
    /// The launch does not run to its end, or is not checked completely, even as it is.
    Unverifiable,
    /// The emulator refused it.
    Failed(String),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

impl From<Stop> for Fix {
    fn from(stop: Stop) -> Self {
        Self::NotFound(match stop {
            Stop::Late => "the search ran out of time".into(),
            Stop::Interrupted => "the search was interrupted".into(),
            Stop::TooLarge => "the launch is too large to verify a fix in the time allowed".into(),
            Stop::Unverifiable => {
                "a fix can be verified only in a launch that ends and is checked completely".into()
            }
            Stop::Failed(cause) => format!("the emulator cannot run this launch: {cause}"),
        })
    }
}

/// When the search must end.
#[derive(Clone, Copy)]
struct Budget(Instant);

impl Budget {
    /// The time that is left, if any is.
    fn left(self) -> Result<Duration, Stop> {
        self.0
            .checked_duration_since(Instant::now())
            .ok_or(Stop::Late)
    }
}
