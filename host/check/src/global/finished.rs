//! Reads that are over by the time a flag is written, though nothing releases them.
//!
//! A block loads its tile, passes a barrier, and sets a relaxed flag. Another sees the flag, and
//! overwrites the tile. The memory model calls that a race, but the loads have their values, and no
//! stale cache can matter to a write. CUB's selection in place relies on it, so it is only a note.

use super::flags::Flags;
use super::grid_clock::GridClock;
use super::rules::Agent;
use super::run::{ThreadId, cluster_of, thread_of};
use super::shadow::lock;
use super::threads::{LEVELS, Threads};
use crate::lanes;

impl Threads<'_> {
    /// Takes from flags in global memory which reads are over, and gives them the same.
    pub(super) fn exchange_finished(&mut self, flags: &Flags<'_>) {
        let (shadow, warp) = (self.shadow, flags.warp);
        let address = |lane: usize| flags.base + u64::from(flags.offsets[lane]);
        let mut all = lock(&shadow.finished);
        let mut found = GridClock::default();
        // A ticket waits for nobody, so what it finds is luck.
        let readers = if flags.updates { 0 } else { flags.readers };
        let carried = lanes(readers).filter_map(|lane| all.get(&address(lane)));
        carried.for_each(|clock| found.join(clock));
        if !found.is_empty() {
            // Lanes that look back at a flag each then pool what they saw by a vote or a shuffle.
            (self.changed(warp)).update(u32::MAX, |view| view.known.finished.join(&found));
        }
        if flags.writers == 0 {
            return;
        }
        let mut known = self.given(warp, flags.writers, flags.order)[LEVELS - 1].clone();
        let views = self.warps[warp as usize].views_of(flags.writers);
        views.for_each(|(_, view)| known.join(&view.known));
        let mut given = known.finished;
        given.join(&known.others);
        let given = given.with(shadow.height, self.number, &known.own);
        for address in lanes(flags.writers).map(address) {
            match (given.is_empty(), flags.updates) {
                (true, true) => {}
                (true, false) => _ = all.remove(&address),
                (false, true) => all.entry(address).or_default().join(&given),
                (false, false) => _ = all.insert(address, given.clone()),
            }
        }
    }

    /// Whether a read by an agent of `other` at `time` is over before what `thread` does now.
    pub(super) fn knows_finished(
        &self,
        thread: ThreadId,
        agent: Agent,
        other: ThreadId,
        time: u32,
    ) -> bool {
        let (finished, theirs) = (
            &self.view_of(thread_of(thread)).known.finished,
            thread_of(other),
        );
        let entry = self.entry(agent as usize, theirs / 32);
        let clock = finished.get(self.shadow.height, cluster_of(other));
        clock.is_some_and(|clock| clock.get(entry, theirs as usize % 32) >= time)
    }
}
