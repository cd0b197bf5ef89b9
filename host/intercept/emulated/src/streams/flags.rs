//! What a launch learns by polling flags that other work wrote.
//!
//! A lock is a flag that launches may pass in any order. So it orders only what they do while they
//! hold it, unless what one then reads of another's may decide its path or an address.

use grace_emulate::Memory;
use grace_engine::FootprintPart;
use grace_streams::{Clock, Mask};

use super::{Record, State, guard, snapshots};
use crate::watch::WatchedClass;

#[derive(Default)]
pub struct Acquired {
    /// All that the writers came after.
    before_writers: Clock,
    /// The same, with those of the writers that released their own accesses.
    with_writers: Clock,
    /// The writers.
    writers: Vec<u64>,
    /// Whether they might as well have come later, since they only held a lock first.
    is_only_locks: bool,
}

impl Acquired {
    /// What has ended once the launch has.
    pub fn ended(&self) -> Option<&Clock> {
        (!self.is_only_locks).then_some(&self.with_writers)
    }

    /// Whether the flags order an earlier access with a part of the launch, which must acquire.
    pub(super) fn orders(&self, earlier: &Record, part: &FootprintPart) -> bool {
        let is_released = earlier.about.is_released && self.writers.contains(&earlier.work);
        let both_hold_lock =
            earlier.about.follows_flag && earlier.about.is_released && part.precedes_flag;
        part.follows_flag
            && (is_released || self.before_writers.knows(earlier.epoch))
            && (both_hold_lock || !self.is_only_locks)
    }
}

fn reads(part: &FootprintPart) -> bool {
    !part.writes || part.updates
}

/// Whether a part of a launch that has just ended took locks: its atomic updates may wait, and what
/// they update is zero again.
pub fn takes_lock(class: &WatchedClass, part: &FootprintPart, memory: &Memory) -> bool {
    let sites = class.global_sites();
    let is_zero = |(chunk, mask): (u64, &Mask)| {
        let mut bytes = snapshots::read(chunk, memory).into_iter().enumerate();
        bytes.all(|(byte, value)| value == 0 || !mask.has(byte))
    };
    (part.updates && class.polls() && sites.acquires && sites.releases)
        && part.bytes.chunks().all(is_zero)
        && class.choices_by(part.site).by_flags
}

impl State {
    /// What a launch that comes `after` some work learns of the rest.
    pub(super) fn acquired(
        &self,
        class: &WatchedClass,
        (parts, takes_lock): (&[FootprintPart], bool),
        after: &Clock,
    ) -> Acquired {
        let (sites, mut acquired) = (class.global_sites(), Acquired::default());
        let unordered_writers = |part: &FootprintPart| {
            let mut writers = self.history.writers(&part.bytes);
            writers.retain(|writer| !after.knows(writer.epoch));
            writers
        };
        let may_wait = |part: &FootprintPart| class.choices_by(part.site).by_flags;
        let polls = (parts.iter())
            .filter(|part| class.polls() && sites.all[part.site].access.atomic && reads(part));
        let mut polls_host = false;
        for poll in polls {
            if sites.all[poll.site].reaches_host
                && guard::is_in_host_memory(&poll.bytes)
                && may_wait(poll)
            {
                polls_host = true;
                acquired.before_writers.join(self.timeline.host());
            }
            let writers = unordered_writers(poll);
            for writer in writers.iter().filter(|it| it.is_atomic && may_wait(poll)) {
                let piece = &writer.about.piece;
                acquired.before_writers.join(&piece.after);
                acquired.writers.push(writer.work);
                if (piece.launch.iter()).any(|launch| launch.class.global_sites().releases) {
                    acquired.with_writers.join(&piece.done);
                }
            }
        }
        acquired.with_writers.join(&acquired.before_writers);
        let tells_who_was_first = |part: &FootprintPart| {
            let writers = unordered_writers(part);
            !writers.is_empty()
                && !writers.iter().any(|writer| writer.about.takes_lock)
                && (may_wait(part) || class.choices_by(part.site).by_any_address)
        };
        acquired.is_only_locks = takes_lock
            && !polls_host
            && !(parts.iter()).any(|part| reads(part) && tells_who_was_first(part));
        acquired
    }
}
