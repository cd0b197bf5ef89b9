//! The races found so far: one for each pair of sites and variable.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

/// One side of a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Witness {
    /// Which site.
    pub site: u32,
    /// The thread's number in its block, or in its cluster.
    pub thread: u32,
    /// Where the access starts in shared memory.
    pub offset: u32,
}

/// What is missing between two accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Nothing orders them.
    #[default]
    Unordered,
    /// An ordinary write comes before an access by the asynchronous proxy, with no proxy fence.
    WriteWithoutProxyFence,
    /// A load may still be in flight when its buffer is freed.
    LoadInFlight,
    /// A write is handed to another block by an mbarrier operation at the block's scope.
    OutOfScope,
    /// A load has finished before a bulk copy writes over it, with no proxy fence.
    ReadWithoutProxyFence,
    /// A `cp.async` has completed before a matrix product reads it, with no proxy fence.
    CopyWithoutProxyFence,
    /// An access has finished, and its buffer is freed for another block at the block's scope, or
    /// by another thread of its warpgroup.
    FreedOutOfScope,
    /// The address that `tcgen05.alloc` has stored is under a later asynchronous access, with no
    /// proxy fence.
    AddressWithoutProxyFence,
    /// In a kernel that allocates tensor memory, an mbarrier has been set up before another block
    /// uses it, but nothing releases that.
    InitWithoutFence,
    /// In a kernel that invalidates mbarriers, an asynchronous access is to the bytes of one that
    /// was used before, with no proxy fence.
    MbarrierWithoutProxyFence,
    /// An mbarrier is invalidated after a `tcgen05.commit` that may not have arrived yet.
    CommitInFlight,
    /// An mbarrier that was invalidated after such a commit is set up again.
    CommitBeforeReuse,
    /// Its bytes are used in any other way after such a commit.
    UnwaitedCommit,
    /// An asynchronous access is to bytes in which a tensor map was built, and from which it has been
    /// copied, with no proxy fence.
    MapWithoutProxyFence,
}

impl Cause {
    /// Whether real libraries rely on it, so that it is a note.
    pub fn is_tolerated(self) -> bool {
        matches!(
            self,
            Self::ReadWithoutProxyFence
                | Self::CopyWithoutProxyFence
                | Self::FreedOutOfScope
                | Self::AddressWithoutProxyFence
                | Self::InitWithoutFence
                | Self::MbarrierWithoutProxyFence
                | Self::CommitInFlight
                | Self::CommitBeforeReuse
                | Self::MapWithoutProxyFence
        )
    }
}

/// Everything that was seen of two sites that race on one variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Race {
    /// Whether lanes of one warp race.
    pub intra_warp: bool,
    /// Whether threads of different warps race.
    pub inter_warp: bool,
    /// Whether threads of different blocks of a cluster race.
    pub inter_block: bool,
    /// False if, every time, the two were stores that agreed or their cause was tolerated.
    pub harmful: bool,
    /// What the example lacks.
    pub cause: Cause,
    /// The block of the example: the lowest that has one.
    pub block: u64,
    /// An example, harmful if the race is.
    pub accesses: [Witness; 2],
    /// The variable, as [`Rules::variable_at`](crate::Rules::variable_at) numbers it.
    pub variable: u32,
    /// Whether the example's first thread had exited before a barrier that its second has passed.
    pub after_exit: bool,
}

/// Two sites, the lower first, and a variable.
pub(crate) type Key = (u32, u32, u32);

impl Race {
    /// Adds what `other` saw, and keeps the better example.
    pub fn absorb(&mut self, other: &Self) {
        self.intra_warp |= other.intra_warp;
        self.inter_warp |= other.inter_warp;
        self.inter_block |= other.inter_block;
        if (!other.harmful, other.block) < (!self.harmful, self.block) {
            (self.harmful, self.block, self.accesses) =
                (other.harmful, other.block, other.accesses);
            self.after_exit = other.after_exit;
            self.cause = other.cause;
        }
    }

    fn sites(&self) -> Key {
        let [a, b] = self.accesses.map(|access| access.site);
        (a.min(b), a.max(b), self.variable)
    }
}

/// The accesses of the epoch in which a race's example was found.
#[derive(Clone, Debug, Default)]
pub struct Scene {
    /// The accesses that were logged, or as many as there is room for.
    pub accesses: Arc<[Witness]>,
    /// The accesses of that epoch on which the two sites were seen to race, as site and offset.
    pub collisions: FxHashSet<(u32, u32)>,
}

/// A set of races.
#[derive(Clone, Debug, Default)]
pub struct Races {
    by_sites: FxHashMap<Key, Race>,
    /// Whether a race that is not known to be harmful was added since this was last taken.
    saw_benign: bool,
    /// How often a pair, a scope or a harm has been added.
    discoveries: u64,
    scenes: FxHashMap<Key, Scene>,
    /// The scenes whose epochs are still open, each with its block.
    unfinished: FxHashMap<Key, u64>,
}

impl Races {
    /// The most accesses in a scene.
    const MAX_SCENE: usize = 1 << 16;

    /// Adds a race, and tells whether it is now the example of its two sites.
    fn insert(&mut self, race: &Race) -> bool {
        let (known, is_example) = match self.by_sites.entry(race.sites()) {
            Entry::Occupied(known) => (known.into_mut(), false),
            Entry::Vacant(place) => (place.insert(*race), true),
        };
        let earlier = (known.harmful, known.block);
        let extent = |race: &Race| (race.intra_warp, race.inter_warp, race.harmful);
        let earlier_extent = extent(known);
        known.absorb(race);
        self.discoveries += u64::from(is_example || earlier_extent != extent(known));
        self.saw_benign |= !known.harmful;
        is_example || earlier != (known.harmful, known.block)
    }

    pub(crate) fn add(&mut self, race: &Race, keeps_scenes: bool) {
        let (sites, is_example) = (race.sites(), self.insert(race));
        if !keeps_scenes {
            return;
        }
        if is_example {
            self.scenes.insert(sites, Scene::default());
            self.unfinished.insert(sites, race.block);
        }
        if let Some(scene) = self
            .scenes
            .get_mut(&sites)
            .filter(|_| self.unfinished.get(&sites) == Some(&race.block))
        {
            scene
                .collisions
                .extend(race.accesses.map(|access| (access.site, access.offset)));
        }
    }

    /// Whether an example that was found in `block` still lacks its scene.
    pub(crate) fn awaits_scene(&self, block: u64) -> bool {
        self.unfinished.values().any(|&other| other == block)
    }

    /// Gives the examples that were just found in `block` the accesses of their epoch.
    pub(crate) fn finish_scenes(&mut self, block: u64, accesses: impl Iterator<Item = Witness>) {
        if !self.awaits_scene(block) {
            return;
        }
        let accesses: Arc<[Witness]> = accesses.take(Self::MAX_SCENE).collect();
        for (sites, _) in self.unfinished.extract_if(|_, other| *other == block) {
            self.scenes.entry(sites).or_default().accesses = accesses.clone();
        }
    }

    /// The scene of a race's example, if the rules keep scenes.
    pub fn scene(&self, race: &Race) -> Option<&Scene> {
        self.scenes.get(&race.sites())
    }

    /// A number that grows whenever a pair is added, turns out harmful, or gets a scope in its block.
    pub fn discoveries(&self) -> u64 {
        self.discoveries
    }

    pub(crate) fn take_saw_benign(&mut self) -> bool {
        std::mem::take(&mut self.saw_benign)
    }

    /// Adds another set's races.
    pub fn merge(&mut self, other: &Self) {
        for race in other.by_sites.values() {
            if self.insert(race) {
                self.scenes
                    .extend(other.scene(race).map(|scene| (race.sites(), scene.clone())));
            }
        }
    }

    /// Adds the races of one epoch, as found in `block`.
    pub(crate) fn merge_as(&mut self, other: &Self, block: u64) {
        for race in other.by_sites.values() {
            if self.insert(&Race { block, ..*race }) {
                self.scenes
                    .extend(other.scene(race).map(|scene| (race.sites(), scene.clone())));
            }
        }
    }

    /// The race of two sites on a variable.
    pub(crate) fn between(&self, sites: Key) -> Option<&Race> {
        self.by_sites.get(&sites)
    }

    /// The race of the same sites on the same variable as `race`.
    pub fn like(&self, race: &Race) -> Option<&Race> {
        self.between(race.sites())
    }

    /// The races, in order of their sites.
    pub fn sorted(&self) -> Vec<Race> {
        let mut races: Vec<Race> = self.by_sites.values().copied().collect();
        races.sort_unstable_by_key(Race::sites);
        races
    }
}
