//! The races in global memory that were found: one for each pair of sites and variable.
//!
//! What is kept of each does not depend on the order in which blocks ran.

use std::cmp::Reverse;

use grace_model::Scope;
use rustc_hash::FxHashMap;

/// How many clusters, from the first on, are always checked against themselves.
const EARLY_CLUSTERS: u64 = 2;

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
    pub is_harmful: bool,
    /// That of the example, if it has one.
    pub lapse: Option<Lapse>,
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
    pub(super) fn new(
        mut sides: [Side; 2],
        variable: u32,
        distance: Scope,
        is_harmful: bool,
    ) -> Self {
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
            is_harmful,
            lapse: None,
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
    fn rank(&self) -> impl Ord + use<> {
        let [a, b] = self.sides;
        let is_between = self.is_between_clusters();
        // Within a cluster the order is always the same, so a harmful example can be preferred.
        let kind = (
            !is_between,
            !is_between && !self.is_harmful,
            b.cluster,
            a.cluster,
        );
        let times = Reverse(if is_between { (a.time, b.time) } else { (0, 0) });
        (
            kind,
            a.address.max(b.address),
            (a.site, b.site),
            times,
            (a.thread, b.thread),
            (a.address, a.size, b.address, b.size),
        )
    }

    /// Adds what `other` saw, and keeps the better example.
    pub fn absorb(&mut self, other: &Self) {
        if other.rank() < self.rank() {
            (self.sides, self.lapse) = (other.sides, other.lapse);
        }
        self.is_harmful |= other.is_harmful;
        for index in 0..self.within.len() {
            self.within[index] |= other.within[index];
            self.within_early[index] |= other.within_early[index];
        }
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

/// A set of races.
#[derive(Clone, Debug, Default)]
pub struct Races(FxHashMap<Key, Race>);

impl Races {
    /// Adds a race. If it tells something new of a race between clusters, gives that.
    pub(super) fn add(&mut self, race: &Race) -> Option<(Key, Settled)> {
        let (key, mut before) = (race.key(), None);
        let absorb = |known: &mut Race| {
            before = known.settled();
            known.absorb(race);
        };
        let after = self
            .0
            .entry(key)
            .and_modify(absorb)
            .or_insert(*race)
            .settled();
        Some((key, after.filter(|_| after != before)?))
    }

    pub(super) fn settled(&self, key: Key) -> Option<Settled> {
        self.0.get(&key)?.settled()
    }

    /// Adds another set's races.
    pub fn merge(&mut self, other: &Self) {
        other.0.values().for_each(|race| _ = self.add(race));
    }

    /// The races, in order of their sites.
    pub fn sorted(&self) -> Vec<Race> {
        let mut races = Vec::from_iter(self.0.values().copied());
        races.sort_unstable_by_key(Race::key);
        races
    }
}
