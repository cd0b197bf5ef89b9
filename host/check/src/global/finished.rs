//! Reads that are over by the time a flag is written, though nothing releases them.
//!
//! A block loads its tile, passes a barrier, and sets a relaxed flag. Another sees the flag, and
//! overwrites the tile. The memory model calls that a race, but the loads have their values, and no
//! stale cache can matter to a write. CUB's selection in place relies on it, so it is only a note.

use super::flags::{Flags, Reading};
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
        let readers = match flags.reading {
            Reading::Poll => flags.readers,
            Reading::Ticket | Reading::Unused => 0,
        };
        for lane in lanes(readers) {
            if let Some(flag) = all.get(&address(lane)) {
                found.join(&flag.read(flags.moments, lane).known);
            }
        }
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
        for lane in lanes(flags.writers) {
            if !given.is_empty() || all.contains_key(&address(lane)) {
                let flag = all.entry(address(lane)).or_default();
                flag.write(flags, lane, [&given, &GridClock::default()]);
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
