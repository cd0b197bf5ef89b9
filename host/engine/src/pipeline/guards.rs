//! Checks, on the emulator, the range of the loads that a proof rests on.

use grace_analyze::pipeline::Guard;
use grace_check::lanes;
use grace_emulate::{Observer, SharedAccess, Watch};
use grace_ir::Capture;
use grace_ptx::Place;
use grace_report::Unchecked;

use crate::evidence::Evidence;
use crate::places::Source;
use crate::subject::Subject;
use crate::watch::Watcher;

impl Subject {
    /// The loads that a run must check, in order of place.
    pub(crate) fn guards(&self) -> &[Guard] {
        self.plan.guards.as_deref().unwrap_or_default()
    }

    /// Whether a run logs or checks anything but those.
    pub(crate) fn has_probes(&self) -> bool {
        self.needs_watching() && self.guards().is_empty()
    }

    /// What the emulator is to show of a guarded load. Its id is the index of its first guard.
    pub(crate) fn watch_guards(&self, place: Place) -> Option<Watch> {
        let first = self
            .guards()
            .iter()
            .position(|guard| guard.place == place)?;
        let here = self.guards()[first..]
            .iter()
            .take_while(|guard| guard.place == place);
        let registers = here.map(|guard| guard.register(&self.code.module).cloned());
        Some(Watch::Trace {
            id: first as u32,
            captures: registers
                .map(|register| register.map(Capture::After))
                .collect::<Option<_>>()?,
        })
    }

    /// What to report of a load that has left its range.
    pub(crate) fn out_of_range(&self, place: Place) -> Unchecked {
        let (low, high) = (Guard::RANGE.start, Guard::RANGE.end - 1);
        let reason = format!(
            "the kernel was proved safe only if this load gives a number from {low} to {high}, and it gave another; `--no-static` checks it"
        );
        self.unchecked(reason, Some(Source::at(self, place).at))
    }
}

/// Watches nothing but the guarded loads.
pub(crate) struct GuardWatcher<'a> {
    guards: &'a [Guard],
    out_of_range: Option<Place>,
}

impl<'a> GuardWatcher<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self {
            guards: subject.guards(),
            out_of_range: None,
        }
    }
}

impl Watcher for GuardWatcher<'_> {
    fn into_evidence(self) -> Evidence {
        Evidence {
            out_of_range: self.out_of_range,
            ..Evidence::default()
        }
    }
}

impl Observer for GuardWatcher<'_> {
    fn trace(&mut self, id: u32, _warp: u32, present: u32, values: &[[u64; 32]]) {
        for (guard, row) in self.guards[id as usize..].iter().zip(values) {
            if !lanes(present).all(|lane| guard.admits(row[lane])) {
                self.out_of_range.get_or_insert(guard.place);
            }
        }
    }

    fn begin_block(&mut self, _block: u64) {}

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        access.lanes
    }

    fn warp_sync(&mut self, _warp: u32, _lanes: u32) {}

    fn block_barrier(&mut self) {}

    fn exit(&mut self, _warp: u32, _lanes: u32) {}

    fn end_block(&mut self) {}
}
