//! What the events so far say of a cluster that has not finished.

use grace_check::{Status, ThreadState};
use grace_ir::{Event, Pointer};

use super::Follower;
use crate::evidence::{Stall, Stalled};

/// What a thread did last.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latest {
    pub instruction: Option<u32>,
    /// The atomic that it read, or the mbarrier that it found incomplete.
    pub polled: Option<u64>,
}

impl Follower<'_> {
    /// The state of each thread, unless the cluster has been given up.
    pub fn stall(&self) -> Option<Stall> {
        let states = || self.cluster.states().zip(&self.latest);
        let thread = |(state, latest): (ThreadState, &Latest)| Stalled {
            place: latest
                .instruction
                .filter(|_| state.status != Status::Exited)
                .map(|number| self.meaning.instructions[number as usize].0.place),
            state: self.describe(state, latest),
            pending: state.pending,
        };
        (!self.is_lost).then(|| Stall {
            block: self.block,
            is_deadlock: states().all(|(state, _)| state.status != Status::Running),
            threads: states().map(thread).collect(),
        })
    }

    fn describe(&self, state: ThreadState, latest: &Latest) -> String {
        let event =
            (latest.instruction).map(|number| self.meaning.instructions[number as usize].0.event);
        match (state.status, latest.polled.map(Pointer::decode)) {
            (Status::Exited, _) => "has exited".into(),
            (Status::InWarp(mask), _) => {
                format!("waits at a warp barrier for the lanes {mask:#010x}")
            }
            (Status::InCluster, _) => "waits at the cluster's barrier".into(),
            (Status::AtBarrier { id, .. }, _) => match state.progress.unwrap_or_default() {
                // A barrier counts a warp only once all its lanes are there.
                (0, _) => format!("waits at barrier {id} for the rest of its warp"),
                (arrived, expected) => format!(
                    "waits at barrier {id}, where {arrived} of {expected} threads have arrived"
                ),
            },
            (_, Some(Pointer::Shared { rank, offset })) => {
                let mbarrier = self
                    .cluster
                    .mbarrier(rank * self.meaning.rules.bytes_per_rank() + offset);
                match mbarrier.filter(|_| event.is_some_and(Event::is_mbarrier_wait)) {
                    Some(m) => format!(
                        "waits for phase {} of the mbarrier at shared offset {offset}, which needs {} more arrivals and {} more bytes",
                        m.phases, m.pending, m.bytes
                    ),
                    None => format!("last read the atomic at shared offset {offset}"),
                }
            }
            (_, Some(Pointer::Other(address))) => {
                format!("last read the atomic at address {address:#x}")
            }
            (_, None) => "was running when it was last heard of".into(),
        }
    }
}
