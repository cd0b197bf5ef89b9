//! What changes for the host while one of the program's host functions runs.
//!
//! The function may tell the program's threads that it has started, and they may tell it what they
//! have waited for, in ways that cannot be seen. So the host learns of all that precedes it. An
//! access of its own is an error only if the host has not waited for the other work, and a note if
//! nothing but such a wait, made after the function was given, orders the two.

use grace_process::threads::has_one_thread;
use grace_stand_in_api::{foreseen_runs, guardable_addresses, is_awaited};
use grace_streams::{ByteSet, ByteSetBuilder, Clock};

use super::State;

impl State {
    /// A host function starts, which CUDA orders `after` some work.
    pub(super) fn begin_host_function(&mut self, after: &Clock) {
        self.guard.has_host_function = true;
        self.host_learns(after);
        // The function may fill what a copy behind it reads.
        self.protect_foreseen();
        let (host, mut doubtful) = (self.timeline.host(), ByteSetBuilder::default());
        if after.includes(host) || !is_awaited() {
            return;
        }
        (self.history).visit(guardable_addresses(), |touch, chunks, mask| {
            if host.knows(touch.epoch) && !after.knows(touch.epoch) {
                doubtful.insert_chunks(chunks, mask);
            }
        });
        // Any other thread may use those bytes, and its system calls must not fail.
        let doubtful = doubtful.finish();
        if doubtful.extents().next().is_some() && has_one_thread() {
            self.guard.protect(&self.history, after, [&doubtful]);
            self.host_function = Some(after.clone());
        }
    }

    pub(super) fn end_host_function(&mut self) {
        self.guard.has_host_function = false;
        if self.host_function.take().is_some() {
            self.guard.relax(&self.history, self.timeline.host());
        }
        self.protect_foreseen();
    }

    /// Gives the protection that they now need to the pages of copies and fills that are held back.
    pub(super) fn protect_foreseen(&mut self) {
        let runs = Vec::from_iter(
            foreseen_runs()
                .into_iter()
                .map(|(run, _)| ByteSet::from(run)),
        );
        self.protect(&runs, None);
    }
}
