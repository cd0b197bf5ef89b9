//! The races in global memory that were found: one for each pair of sites and variable.
//!
//! What is kept of each does not depend on the order in which blocks ran.

use std::cmp::Reverse;

use grace_model::Scope;
use rustc_hash::{FxHashMap, FxHashSet};

use super::harm::{Harm, Writers};

/// How many clusters, from the first on, are always checked against themselves.
pub(super) const EARLY_CLUSTERS: u64 = 2;

/// One side of a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    /// Its cluster's number in the grid.
    pub cluster: u64,
    /// Its thread's number in the cluster.
    pub thread: u32,
    /// Which site.
    pub site: u32,
    /// Where the access starts. Of a range, one word is given.
    pub address: u64,
    /// How many bytes it has.
    pub size: u32,
    pub(super) time: u32,
}

/// Why two accesses race, though their threads seem to be in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    /// The first thread had exited before a barrier that the second has passed.
    ExitBeforeBarrier,
    /// A bulk copy follows an ordinary write, with no proxy fence between them.
    NoProxyFence,
    /// A load through an incoherent cache follows a write.
    StaleCache,
}

/// Everything that was seen of two sites that race on one variable, or outside all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Race {
    /// An example. It is between clusters if any is, and otherwise in the lowest that has one.
    pub sides: [Side; 2],
    /// A number for the variable, or 0.
    pub variable: u32,
    /// False if, every time, the two were stores that agreed, or a write and a read that was over.
    /// Stores whose values vary also do harm if they race with writes that do.
    pub is_harmful: bool,
    /// That of the example, if it has one.
    pub lapse: Option<Lapse>,
    /// Whether the example itself is known to do harm.
    shows_harm: bool,
    /// Whether the two race within a warp, between warps, and between the blocks of a cluster.
    within: [bool; 3],
    /// The same, in the early clusters.
    within_early: [bool; 3],
}

/// Two sites, the lower first, and a variable.
pub(super) type Key = (u32, u32, u32);

/// What is known of a race between clusters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Settled {
    /// The higher cluster of its example.
    pub cluster: u64,
    pub is_harmful: bool,
}

impl Settled {
    pub fn absorb(&mut self, other: Self) {
        self.cluster = self.cluster.min(other.cluster);
        self.is_harmful |= other.is_harmful;
    }
}

impl Race {
    /// `distance` is the narrowest scope that has both threads.
    pub(super) fn new(mut sides: [Side; 2], variable: u32, distance: Scope, harm: Harm) -> Self {
        let is_one_warp = sides[0].thread / 32 == sides[1].thread / 32;
        let in_block = distance == Scope::Block;
        let within = [
            in_block && is_one_warp,
            in_block && !is_one_warp,
            distance == Scope::Cluster,
        ];
        if sides[0].cluster > sides[1].cluster {
            sides.swap(0, 1);
        }
        Self {
            sides,
            variable,
            is_harmful: harm != Harm::None,
            lapse: None,
            shows_harm: harm == Harm::Sure,
            within,
            within_early: within.map(|seen| seen && sides[0].cluster < EARLY_CLUSTERS),
        }
    }

    /// Whether threads of different clusters race.
    pub fn is_between_clusters(&self) -> bool {
        self.sides[0].cluster != self.sides[1].cluster
    }

    /// Whether lanes of one warp race, whether warps of one block do, and whether blocks do. Once
    /// clusters race, only the first two are sure to be checked against themselves, so only their
    /// races count here.
    pub fn scopes(&self) -> [bool; 3] {
        match (self.is_between_clusters(), self.within_early) {
            (true, [intra_warp, inter_warp, _]) => [intra_warp, inter_warp, true],
            (false, _) => self.within,
        }
    }

    /// Lower is better. The shadow never drops a cluster's latest access, so that is preferred.
    /// `is_alone` says that no other cluster can have come between two accesses of one.
    fn rank(&self, is_alone: bool) -> impl Ord + use<> {
        let [a, b] = self.sides;
        let is_between = self.is_between_clusters();
        // Then the order is always the same, so a harmful example can be preferred.
        let is_fixed = is_alone && !is_between;
        let kind = (
            !is_between,
            is_fixed && !(self.is_harmful && self.shows_harm),
            b.cluster,
            a.cluster,
        );
        (
            kind,
            a.address.max(b.address),
            (a.site, b.site),
            Reverse((a.time, b.time)),
            (a.thread, b.thread),
            (a.address, a.size, b.address, b.size),
        )
    }

    /// Adds what `other` saw, and keeps the better example.
    pub fn absorb(&mut self, other: &Self) {
        self.absorb_as(other, true);
    }

    fn absorb_as(&mut self, other: &Self, is_alone: bool) {
        let best = match other.rank(is_alone) < self.rank(is_alone) {
            true => *other,
            false => *self,
        };
        (self.sides, self.lapse) = (best.sides, best.lapse);
        self.shows_harm = best.is_harmful && best.shows_harm;
        self.is_harmful |= other.is_harmful;
        for index in 0..self.within.len() {
            self.within[index] |= other.within[index];
            self.within_early[index] |= other.within_early[index];
        }
    }

    /// Its two sites, each with its variable.
    pub(super) fn sites(&self) -> [(u32, u32); 2] {
        self.sides.map(|side| (side.site, self.variable))
    }

    fn key(&self) -> Key {
        let [a, b] = self.sides.map(|side| side.site);
        (a.min(b), a.max(b), self.variable)
    }

    fn settled(&self) -> Option<Settled> {
        self.is_between_clusters().then_some(Settled {
            cluster: self.sides[1].cluster,
            is_harmful: self.is_harmful,
        })
    }
}

/// A race, with a second example.
///
/// A store by another cluster may come between two of one cluster's, and hide whether they differ.
/// So the usual choice of an example would depend on the other cluster's timing.
#[derive(Clone, Copy, Debug)]
struct Entry {
    race: Race,
    /// The same, with the example to give if one of its sites also races between clusters.
    contested: Race,
}

/// A set of races.
#[derive(Clone, Debug, Default)]
pub struct Races {
    entries: FxHashMap<Key, Entry>,
    pub(super) writers: Writers,
}

impl Races {
    /// Adds a race. If it tells something new of a race between clusters, gives that.
    pub(super) fn add(&mut self, race: &Race) -> Option<(Key, Settled)> {
        self.add_entry(&Entry {
            race: *race,
            contested: *race,
        })
    }

    fn add_entry(&mut self, entry: &Entry) -> Option<(Key, Settled)> {
        let (key, mut before) = (entry.race.key(), None);
        let absorb = |known: &mut Entry| {
            before = known.race.settled();
            known.race.absorb(&entry.race);
            if before.is_none() {
                known.contested.absorb_as(&entry.contested, false);
            }
        };
        let known = self.entries.entry(key).and_modify(absorb).or_insert(*entry);
        let after = known.race.settled();
        Some((key, after.filter(|_| after != before)?))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn settled(&self, key: Key) -> Option<Settled> {
        self.entries.get(&key)?.race.settled()
    }

    /// Adds another set's races.
    pub fn merge(&mut self, other: &Self) {
        (other.entries.values()).for_each(|entry| _ = self.add_entry(entry));
        self.writers.merge(&other.writers);
    }

    /// The races, in order of their sites.
    pub fn sorted(&self) -> Vec<Race> {
        let all = self.entries.values().map(|entry| &entry.race);
        let between = all.filter(|race| race.is_between_clusters());
        let shared = FxHashSet::from_iter(between.flat_map(Race::sites));
        let mut races = Vec::from_iter(self.entries.values().map(|&Entry { race, contested }| {
            let is_contested = race.sites().iter().any(|site| shared.contains(site));
            match is_contested && !race.is_between_clusters() {
                true => contested,
                false => race,
            }
        }));
        self.writers.judge(&mut races);
        (races.iter_mut()).for_each(|race| race.shows_harm = true);
        races.sort_unstable_by_key(Race::key);
        races
    }
}
