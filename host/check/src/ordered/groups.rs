//! Asynchronous operations that a thread commits in groups and waits for, oldest first.

use std::collections::VecDeque;

use grace_model::Queue;

use super::Cluster;
use super::clock::Time;
use super::digest::Parts;
use crate::LANES;

// Indices into a thread's queues.
pub(super) const COPIES: usize = Queue::Copies as usize;
pub(super) const BULK: usize = Queue::Bulk as usize;
pub(super) const PRODUCTS: usize = Queue::Products as usize;
/// Not a queue, but an agent like theirs for the thread's `mbarrier.init`s.
pub(super) const INITS: usize = PRODUCTS + 1;
/// A wait names a literal count of groups to leave. Older groups than this are joined up.
const MAX_GROUPS: usize = 1 << 10;

#[derive(Clone, Default)]
pub(super) struct Groups {
    agent: Option<u32>,
    /// How many times the queue has been cut. What is issued now has the next tick.
    cuts: u32,
    issued: u32,
    /// Of those, how many have been waited for.
    done: u32,
    /// `cuts` and `issued` at the end of each group that is in flight.
    ends: VecDeque<(u32, u32)>,
}

impl Groups {
    /// Whether `time` is that of one of its operations.
    pub fn has(&self, time: Time) -> bool {
        self.agent == Some(time.agent)
    }

    /// The tick of what is issued now.
    pub fn tick(&self) -> u32 {
        self.cuts.saturating_add(1)
    }

    pub fn pending(&self) -> u32 {
        self.issued.wrapping_sub(self.done)
    }
}

impl Cluster<'_> {
    fn groups(&mut self, thread: u32, queue: usize) -> &mut Groups {
        &mut self.threads[thread as usize].queues[queue]
    }

    /// The time of what the thread would issue now.
    pub(super) fn queue_time(&mut self, thread: u32, queue: usize) -> Time {
        let holder = if queue == PRODUCTS {
            thread / LANES as u32 * LANES as u32
        } else {
            thread
        };
        let agent = self
            .groups(holder, queue)
            .agent
            .unwrap_or_else(|| self.new_agent());
        self.groups(holder, queue).agent = Some(agent);
        Time {
            agent,
            tick: self.groups(thread, queue).tick(),
        }
    }

    /// Separates what has been issued from what will be, and gives the time of the former.
    pub(super) fn cut(&mut self, thread: u32, queue: usize) -> Time {
        let time = self.queue_time(thread, queue);
        self.groups(thread, queue).cuts = time.tick;
        time
    }

    /// Counts one operation as in flight.
    pub fn issue(&mut self, thread: u32, queue: Queue) {
        let groups = self.groups(thread, queue as usize);
        groups.issued = groups.issued.wrapping_add(1);
    }

    /// The thread ends a group.
    pub fn commit(&mut self, thread: u32, queue: Queue) {
        let queue = queue as usize;
        let tick = self.cut(thread, queue).tick;
        let groups = self.groups(thread, queue);
        groups.ends.push_back((tick, groups.issued));
        if groups.ends.len() > MAX_GROUPS {
            groups.ends.pop_front();
        }
    }

    /// The thread waits until no more than `pending` of its groups are in flight.
    pub fn wait(&mut self, thread: u32, queue: Queue, pending: u32) {
        let queue = queue as usize;
        let groups = self.groups(thread, queue);
        let finished = groups.ends.len().saturating_sub(pending as usize);
        let Some((tick, done)) = groups.ends.drain(..finished).next_back() else {
            return;
        };
        groups.done = done;
        if queue == PRODUCTS {
            self.threads[thread as usize].unclaimed_products = Some(tick);
        }
        let agent = self.queue_time(thread, queue).agent;
        self.view(thread).known.learn(Time { agent, tick });
    }
}

impl Groups {
    pub fn agent(&self) -> Option<u32> {
        self.agent
    }

    /// The earliest tick that a wait can still hand on.
    pub fn oldest(&self) -> u32 {
        self.ends.front().map_or(self.tick(), |&(tick, _)| tick)
    }

    /// For products: its ticks, which the warps of a warpgroup share, from `floor` on.
    pub fn describe_from(&self, floor: u32, parts: &mut Parts<'_>) {
        parts.plain((self.tick().wrapping_sub(floor), self.ends.len()));
        (self.ends.iter()).for_each(|&(tick, _)| parts.plain(tick.wrapping_sub(floor)));
    }

    /// For any other queue.
    pub fn describe(&self, parts: &mut Parts<'_>) {
        // The counts of operations only go into the report of a hang.
        let Self {
            agent,
            cuts,
            issued: _,
            done: _,
            ends,
        } = self;
        parts.plain((agent.is_some(), ends.len()));
        if let Some(agent) = *agent {
            parts.moment(Time {
                agent,
                tick: self.tick(),
            });
            let ticks = ends.iter().map(|&(tick, _)| tick).chain([*cuts]);
            ticks.for_each(|tick| parts.entry(Time { agent, tick }));
        }
    }
}
