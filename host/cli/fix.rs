//! The flags of the search for a verified fix.

use std::time::Duration;

use clap::Args;
use grace_engine::Options;
use grace_launch::Launch;
use grace_report::{Report, Sources};

use crate::run::parse_seconds;

/// Whether to look for barriers that cure the races, and for how long.
#[derive(Args)]
pub struct FixArgs {
    /// Do not look for a barrier that cures each race
    #[arg(long)]
    no_fix: bool,
    /// Look for such barriers for this long [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, conflicts_with = "no_fix")]
    fix_time: Option<Duration>,
}

impl FixArgs {
    /// How long to look, if at all.
    pub fn time(&self) -> Option<Duration> {
        (!self.no_fix).then(|| self.fix_time.unwrap_or(grace_fix::DEFAULT_TIME))
    }

    /// Adds a fix, or the reason why there is none, to each race of `report`.
    pub fn suggest(
        &self,
        launch: &Launch,
        options: &Options,
        sources: &dyn Sources,
        report: &mut Report,
    ) {
        if let Some(time) = self.time() {
            grace_fix::suggest(launch, options, sources, time, report);
        }
    }
}
