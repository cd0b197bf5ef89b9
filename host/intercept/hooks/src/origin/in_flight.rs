//! Tells which launch sent what arrives in some log buffers.
//!
//! Tables do not carry a launch's number. The launches of one set of buffers run in order, so a
//! finding is from one of those that are not yet known to have ended. The stand-in says when each
//! ends. On a GPU that is learned only when the program waits.

use std::collections::VecDeque;
use std::sync::Mutex;

use grace_cuda::threads::lock;
use grace_journal::Mode;
use grace_report::{Finding, Origin, Report};

use super::LaunchOrigin;
use crate::monitor;

/// The launches that use one set of log buffers.
#[derive(Default)]
pub struct InFlight(Mutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first. On a GPU only the first and the last are kept.
    pending: VecDeque<LaunchOrigin>,
    latest: Option<LaunchOrigin>,
    /// What they have found. The device does not send that again.
    found: Report,
}

fn is_on_gpu() -> bool {
    monitor::get().settings.mode == Mode::Gpu
}

impl InFlight {
    /// Notes a launch that is about to be made. If it starts a new period, this gives the findings
    /// that the device will not send for it.
    pub fn begin(&self, launch: &LaunchOrigin) -> Vec<Finding> {
        let mut state = lock(&self.0);
        if is_on_gpu() {
            state.pending.truncate(1);
        }
        state.pending.push_back(launch.clone());
        match state.latest.replace(launch.clone()) {
            Some(old) if old.period() != launch.period() => state.found.findings.clone(),
            _ => Vec::new(),
        }
    }

    /// Takes back the latest launch, which the driver has refused.
    pub fn cancel(&self) {
        lock(&self.0).pending.pop_back();
    }

    /// The oldest launch that may be running, or else the latest.
    pub fn oldest(&self) -> Option<LaunchOrigin> {
        let state = lock(&self.0);
        state.pending.front().or(state.latest.as_ref()).cloned()
    }

    /// The number of the latest launch, if it may be running.
    pub fn newest(&self) -> Option<u64> {
        lock(&self.0).pending.back().map(|launch| launch.number)
    }

    /// Notes that the launches up to this number have ended, and that all they sent is recorded.
    pub fn end(&self, number: u64) {
        let pending = &mut lock(&self.0).pending;
        if let Some(last) = pending.iter().position(|launch| launch.number == number) {
            pending.drain(..=last);
        }
    }

    /// Whether all that a launch of this period finds would be sent, and be known for its own.
    pub fn suits(&self, period: u64) -> bool {
        let state = lock(&self.0);
        (state.latest.as_ref()).is_none_or(|latest| latest.period() == period)
            || state.pending.is_empty() && state.found.findings.is_empty()
    }

    /// Remembers findings that have just arrived, and says where they came from.
    pub fn attribute(&self, findings: &[Finding]) -> Option<Origin> {
        lock(&self.0).found.merge(Report {
            findings: findings.into(),
            ..Report::default()
        });
        let oldest = self.oldest()?;
        let last_launch = self.newest();
        Some(Origin {
            last_launch: last_launch.filter(|&last| is_on_gpu() && last > oldest.number),
            ..oldest.describe()
        })
    }
}
