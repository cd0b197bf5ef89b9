//! What a flag in global memory carries to any thread of the device, now and in the past.
//!
//! A spin that ends late finds more than it waited for: at a grid barrier, the arrivals at the next
//! one. That order is luck, so the spin is given only what the flag carried when it could first have ended.

use std::collections::VecDeque;

use super::flags::Flags;
use super::grid_clock::GridClock;

/// When some lanes' use of their flags took place. Moments grow with each use, on any flag.
#[derive(Clone, Copy, Debug)]
pub struct Moments<'a> {
    /// That of this use.
    pub now: u64,
    /// The lanes whose read would have gone the same way at any time since their moment.
    pub backdated: u32,
    /// The lanes whose write has changed a value. No later read there goes back beyond their moment.
    pub changed: u32,
    /// Each of those lanes' moments.
    pub of_lanes: &'a [u64; 32],
}

/// What a flag carries at one time.
#[derive(Clone, Default)]
pub(super) struct Released {
    /// How many writes have led to it, to tell which of two is the later.
    pub writes: u64,
    pub known: GridClock,
    /// See [`Knowledge::fenced`](super::threads::Knowledge::fenced).
    pub fenced: GridClock,
}

#[derive(Default)]
pub(super) struct GridFlag {
    present: Released,
    /// How often a store has ended its release sequence.
    pub stores: u64,
    /// What it carried after each change of its value, with the moment. Oldest first.
    past: VecDeque<(u64, Released)>,
}

impl GridFlag {
    /// A lane's write releases these clocks. Unless it updates, that is all that the flag then carries.
    pub fn write(&mut self, flags: &Flags<'_>, lane: usize, [known, fenced]: [&GridClock; 2]) {
        let change = flags.moments.filter(|it| it.changed >> lane & 1 != 0);
        let present = &mut self.present;
        if change.is_some() && self.past.is_empty() && present.writes > 0 {
            self.past.push_back((0, present.clone()));
        }
        if !flags.updates {
            self.stores += 1;
            (present.known, present.fenced) = Default::default();
        }
        present.writes += 1;
        present.known.join(known);
        present.fenced.join(fenced);
        if let Some(Moments { now, of_lanes, .. }) = change {
            self.past.pop_back_if(|(moment, _)| *moment == now);
            self.past.push_back((now, present.clone()));
            while (self.past.get(1)).is_some_and(|(next, _)| *next <= of_lanes[lane]) {
                self.past.pop_front();
            }
        }
    }

    /// Whether a read that is backdated finds the same from now on, whatever is written.
    pub fn has_past(&self) -> bool {
        !self.past.is_empty()
    }

    /// What a lane's read is sure to find. If the value has never changed, only the present is known.
    pub fn read(&self, moments: Option<Moments<'_>>, lane: usize) -> Released {
        let backdated = moments.filter(|it| it.backdated >> lane & 1 != 0 && self.has_past());
        let Some(moments) = backdated else {
            return self.present.clone();
        };
        match (self.past).partition_point(|(then, _)| *then <= moments.of_lanes[lane]) {
            0 => Released::default(),
            count => self.past[count - 1].1.clone(),
        }
    }
}
