//! Vector clocks over chains of work.
//!
//! A chain is a run of work in which each piece follows the one before. A piece goes on the end of
//! any chain that it follows, whatever its stream or its graph. So clocks are as long as the work
//! is wide, however many streams come and go.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

/// A moment that later work may be ordered after, such as the end of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// The number of its chain's first epoch.
    chain: u64,
    /// Its place among all epochs, from 1.
    number: u64,
}

impl Epoch {
    /// Its place among all epochs, which tells it from every other.
    pub fn number(self) -> u64 {
        self.number
    }
}

/// A set of epochs that holds, with each one, all that come before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// It holds every epoch up to this number.
    floor: u64,
    /// The latest that it holds of each other chain, in the order of the chains.
    latest: Vec<Epoch>,
}

impl Clock {
    /// Whether it holds `epoch`.
    pub fn knows(&self, epoch: Epoch) -> bool {
        let is_reached = |found: usize| self.latest[found].number >= epoch.number;
        epoch.number <= self.floor || self.find(epoch.chain).is_ok_and(is_reached)
    }

    /// Whether it is plain that it holds all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        other.floor <= self.floor && other.latest.iter().all(|&epoch| self.knows(epoch))
    }

    /// Whether it is plain that it holds every epoch up to this number.
    pub(crate) fn knows_all_until(&self, number: u64) -> bool {
        number <= self.floor
    }

    /// Adds an epoch. It must hold all that comes before that.
    pub fn add(&mut self, epoch: Epoch) {
        match self.find(epoch.chain) {
            _ if epoch.number <= self.floor => {}
            Ok(found) if self.latest[found].number >= epoch.number => {}
            Ok(found) => self.latest[found] = epoch,
            Err(place) => self.latest.insert(place, epoch),
        }
    }

    /// Adds all that `other` holds.
    pub fn join(&mut self, other: &Self) {
        if other.floor > self.floor {
            self.floor = other.floor;
            self.latest.retain(|epoch| epoch.number > other.floor);
        }
        other.latest.iter().for_each(|&epoch| self.add(epoch));
    }

    fn find(&self, chain: u64) -> Result<usize, usize> {
        (self.latest).binary_search_by_key(&chain, |epoch| epoch.chain)
    }
}

/// Gives out epochs, and keeps what the host knows to have ended.
#[derive(Default)]
pub struct Timeline {
    count: u64,
    /// The number of the last epoch of each chain.
    ends: FxHashMap<u64, u64>,
    host: Arc<Clock>,
    /// What the host knew at earlier times, oldest first, for as long as some work holds that.
    former: VecDeque<Weak<Clock>>,
}

impl Timeline {
    /// A new epoch that comes after all of `after`, and is added to that. It goes on the chain of
    /// `beside` if it can, so that a stream keeps its own.
    pub fn tick(&mut self, after: &mut Clock, beside: Option<Epoch>) -> Epoch {
        self.count += 1;
        let is_followed = |&chain: &u64| {
            let end = self.ends.get(&chain);
            end.is_some_and(|&number| after.knows(Epoch { chain, number }))
        };
        let mut chains = beside.iter().chain(&after.latest).map(|epoch| epoch.chain);
        let epoch = Epoch {
            chain: chains.find(is_followed).unwrap_or(self.count),
            number: self.count,
        };
        self.ends.insert(epoch.chain, epoch.number);
        after.add(epoch);
        epoch
    }

    /// What the host knows now. Work that it gives starts after that, and holds it until it has run.
    pub fn host(&self) -> &Arc<Clock> {
        &self.host
    }

    /// The host has waited for all of `ended`. Gives whether that told it anything.
    pub fn host_learns(&mut self, ended: &Clock) -> bool {
        let mut host = Clock::clone(&self.host);
        host.join(ended);
        if host == *self.host {
            return false;
        }
        if (self.ends.iter()).all(|(&chain, &number)| host.knows(Epoch { chain, number })) {
            self.ends.clear();
            host.floor = self.count;
            host.latest.clear();
        }
        let before = std::mem::replace(&mut self.host, host.into());
        self.former.push_back(Arc::downgrade(&before));
        drop(before);
        self.former.retain(|clock| clock.strong_count() > 0);
        true
    }

    /// What all work that is still to run comes after.
    pub fn settled(&self) -> Arc<Clock> {
        let oldest = self.former.iter().find_map(Weak::upgrade);
        oldest.unwrap_or_else(|| self.host.clone())
    }

    /// How many chains it follows.
    pub fn width(&self) -> usize {
        self.ends.len()
    }
}
