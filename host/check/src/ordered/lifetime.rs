//! A block's shared memory lasts until its last thread exits.
//!
//! So another block's access to it, or a copy, must happen before the exit of one of its threads.

use super::Cluster;
use super::clock::{Time, View};
use super::digest::Parts;
use super::groups::{BULK, COPIES};
use crate::{Role, Witness};

/// An access that may come after its memory is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outliving {
    /// The access.
    pub access: Witness,
    /// Whether it is the block's own bulk store or `cp.async`, which hardware was seen to finish.
    pub is_tolerated: bool,
}

#[derive(Clone)]
pub(super) struct Lifetime {
    /// The block's threads that have not exited.
    live: u32,
    /// What the others knew when they did.
    departed: View,
}

impl Lifetime {
    pub fn new(threads: u32) -> Self {
        Self {
            live: threads,
            departed: View::default(),
        }
    }
}

impl Cluster<'_> {
    /// For each site that has one, an access that may come after its memory is gone.
    pub fn outliving(&self) -> &[Outliving] {
        &self.outliving
    }

    fn note_outliving(&mut self, late: Outliving) {
        if !self
            .outliving
            .iter()
            .any(|known| known.access.site == late.access.site)
        {
            self.outliving.push(late);
        }
    }

    pub(super) fn check_alive(&mut self, access: Witness) {
        // A block with no other has a live thread for as long as it has events.
        let rank = || (access.offset / self.rules.bytes_per_rank()) as usize;
        if self.lifetimes.len() > 1 && self.lifetimes[rank()].live == 0 {
            self.note_outliving(Outliving {
                access,
                is_tolerated: false,
            });
        }
    }

    pub(super) fn depart(&mut self, thread: u32) {
        let (rules, owner) = (self.rules, self.owner(thread));
        if self.lifetimes.len() == 1 && !rules.sites.iter().any(|site| site.proxy || site.is_copy())
        {
            return;
        }
        let rank = thread / rules.threads_per_rank();
        let lifetime = &mut self.lifetimes[rank as usize];
        lifetime.departed.join(&self.threads[owner].view);
        lifetime.live -= 1;
        if lifetime.live > 0 {
            return;
        }
        let bytes = rank * rules.bytes_per_rank()..(rank + 1) * rules.bytes_per_rank();
        let late = self
            .shadows
            .stamped(rules, bytes)
            .filter_map(|(access, stamp)| {
                let (site, time) = (rules.site(access.site), Time::of(stamp));
                let is_own = access.thread / rules.threads_per_rank() == rank;
                let may_outlive = !is_own || site.proxy || site.is_copy();
                // An ordinary access may have been executed, and still be on its way.
                let is_over =
                    match site.role == Role::Data && (time.agent as usize) < self.threads.len() {
                        true => lifetime.departed.knows_at_any_scope(time),
                        false => lifetime.departed.has_elapsed(time),
                    };
                let queues = &self.threads[access.thread as usize].queues;
                let is_tolerated = is_own && (queues[COPIES].has(time) || queues[BULK].has(time));
                (may_outlive && !is_over).then_some(Outliving {
                    access,
                    is_tolerated,
                })
            });
        let mut late: Vec<Outliving> = late.collect();
        late.sort_unstable_by_key(|Outliving { access, .. }| {
            (access.site, access.thread, access.offset)
        });
        late.into_iter().for_each(|late| self.note_outliving(late));
    }
}

impl Lifetime {
    pub fn describe<'a>(&'a self, parts: &mut Parts<'a>) {
        let Self { live, departed } = self;
        parts.plain(live);
        parts.view(departed);
    }
}
