//! Checks, on the emulator, the loads that a proof rests on.

use std::collections::BTreeMap;

use grace_analyze::pipeline::{Expected, Guard};
use grace_check::lanes;
use grace_emulate::{Observer, SharedAccess, Watch};
use grace_ir::{Capture, Pointer, describe};
use grace_ptx::Place;
use grace_report::Unchecked;

use crate::evidence::Evidence;
use crate::places::Source;
use crate::subject::Subject;
use crate::watch::Watcher;

impl Subject {
    /// The loads that a run must check, in order of place.
    pub(crate) fn guards(&self) -> &[Guard] {
        self.plan
            .guards
            .as_ref()
            .map_or(&[], |guards| &guards.loads)
    }

    /// The words that they must give, unless they need only be in range.
    fn expected_words(&self) -> Option<&BTreeMap<u64, u64>> {
        match &self.plan.guards.as_ref()?.expected {
            Expected::InRange => None,
            Expected::Words(words) => Some(words),
        }
    }

    /// Whether a run logs or checks anything but those.
    pub(crate) fn has_probes(&self) -> bool {
        self.needs_watching() && self.guards().is_empty()
    }

    /// What the emulator is to show of a guarded load: each guard's register, and then the address if
    /// that matters. Its id is the index of its first guard.
    pub(crate) fn watch_guards(&self, place: Place) -> Option<Watch> {
        let first = self
            .guards()
            .iter()
            .position(|guard| guard.place == place)?;
        let here = self.guards()[first..]
            .iter()
            .take_while(|guard| guard.place == place);
        let registers = here.map(|guard| guard.register(&self.code.module).cloned());
        let captures = registers.map(|register| register.map(Capture::After));
        let mut captures: Vec<_> = captures.collect::<Option<_>>()?;
        if self.expected_words().is_some() {
            let load = self.code.module.instruction(place)?;
            let space = describe(load).access()?.space;
            captures.push(Capture::Address(load.address()?.clone(), space));
        }
        let id = first as u32;
        Some(Watch::Trace { id, captures })
    }

    /// What to report of a load that has failed its guard.
    pub(crate) fn out_of_range(&self, place: Place) -> Unchecked {
        let (low, high) = (Guard::RANGE.start, Guard::RANGE.end - 1);
        let expected = match self.expected_words() {
            Some(_) => "the value that memory held before the launch".into(),
            None => format!("a number from {low} to {high}"),
        };
        let reason = format!(
            "the kernel was proved safe only if this load gives {expected}, and it gave another; `--no-static` checks it"
        );
        self.unchecked(reason, Some(Source::at(self, place).at))
    }
}

/// Watches nothing but the guarded loads.
pub(crate) struct GuardWatcher<'a> {
    guards: &'a [Guard],
    words: Option<&'a BTreeMap<u64, u64>>,
    out_of_range: Option<Place>,
}

impl<'a> GuardWatcher<'a> {
    pub fn new(subject: &'a Subject) -> Self {
        Self {
            guards: subject.guards(),
            words: subject.expected_words(),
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
        let (values, addresses) = values.split_at(values.len() - usize::from(self.words.is_some()));
        for (guard, row) in self.guards[id as usize..].iter().zip(values) {
            let holds = |lane: usize| match self.words {
                None => guard.admits(row[lane]),
                Some(words) => match Pointer::decode(addresses[0][lane]) {
                    Pointer::Other(address) => {
                        let word = words.get(&guard.key(address.wrapping_add(guard.offset())));
                        word.is_none_or(|&word| guard.gives(row[lane], word))
                    }
                    Pointer::Shared { .. } => true,
                },
            };
            if !lanes(present).all(holds) {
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
