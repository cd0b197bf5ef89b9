//! Release and acquire, by an atomic alone or by a fence beside it.
//!
//! A flag carries what was released to it at each level of scope. What goes beyond the cluster is
//! in the [`Shadow`](super::Shadow), where every cluster finds it. The rest stays with the cluster.

use grace_model::{Ordering, Scope};
use rustc_hash::FxHashMap;

use super::grid_clock::GridClock;
use super::grid_flag::{GridFlag, Moments, Released};
use super::shadow::lock;
use super::threads::{Knowledge, LEVELS, Threads, View, level_of, with_thread};
use crate::lanes;

const DEVICE: usize = LEVELS - 1;

/// What is carried at each level of scope.
type ByLevel = [Knowledge; LEVELS];
type ByLane = Vec<(u32, ByLevel)>;

/// One warp's execution of a volatile or atomic instruction. Its lanes take their turns in order.
#[derive(Clone, Copy, Debug)]
pub struct Flags<'a> {
    /// The warp's number in its cluster.
    pub warp: u32,
    /// The lanes that read their flag, and are given what they find.
    pub readers: u32,
    /// What kind of read theirs is.
    pub reading: Reading,
    /// The lanes that write theirs.
    pub writers: u32,
    /// Whether a write keeps what the flag carries, as one that reads and modifies it does.
    pub updates: bool,
    /// Its ordering and its scope.
    pub order: (Ordering, Scope),
    /// Whether the flags are in the cluster's shared memory.
    pub is_shared: bool,
    /// What the offsets count from. No address may stand for a shared flag and a global one.
    pub base: u64,
    /// Each lane's offset.
    pub offsets: &'a [u32; 32],
    /// When they did so, if reads may be backdated.
    pub moments: Option<Moments<'a>>,
}

/// One lane's poll of a flag in global memory, which is backdated to a moment.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Poll {
    thread: u32,
    address: u64,
    order: (Ordering, Scope),
    moment: u64,
}

impl Flags<'_> {
    fn as_poll(&self) -> Option<Poll> {
        let is_poll = self.reading == Reading::Poll && self.writers == 0 && !self.is_shared;
        let lane = self
            .readers
            .is_power_of_two()
            .then(|| self.readers.ilog2())?;
        let moments =
            (self.moments.as_ref()).filter(|it| is_poll && it.backdated & self.readers != 0)?;
        Some(Poll {
            thread: 32 * self.warp + lane,
            address: self.base + u64::from(self.offsets[lane as usize]),
            order: self.order,
            moment: moments.of_lanes[lane as usize],
        })
    }
}

/// What a read of a flag can tell its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It changes nothing, so the thread may be waiting.
    Poll,
    /// It is part of an update.
    Ticket,
    /// Nothing uses its value. So it is sure to find only what its cluster has found there before.
    Unused,
}

/// What a flag or an mbarrier carries to the threads of one cluster.
#[derive(Clone, Default)]
pub(super) struct Carried {
    /// To those of each block, by rank.
    within: Vec<Knowledge>,
    /// To all of them, if their scope goes beyond the block.
    across: Knowledge,
}

impl Carried {
    fn of_block(&mut self, rank: usize) -> &mut Knowledge {
        self.within
            .resize_with(self.within.len().max(rank + 1), Knowledge::default);
        &mut self.within[rank]
    }

    pub fn add(&mut self, rank: usize, given: &ByLevel) {
        self.of_block(rank).join(&given[0]);
        self.across.join(&given[1]);
    }

    pub fn join(&mut self, other: &Self) {
        for (rank, theirs) in other.within.iter().enumerate() {
            self.of_block(rank).join(theirs);
        }
        self.across.join(&other.across);
    }

    /// What a thread of this block finds, by level.
    pub fn found(&self, rank: usize) -> ByLevel {
        let within = self.within.get(rank).cloned().unwrap_or_default();
        [within, self.across.clone(), Knowledge::default()]
    }
}

/// What a cluster keeps of flags, by their addresses.
#[derive(Default)]
pub(super) struct OwnFlags {
    /// Each holds while the flag's [`GridFlag::stores`] is what stands beside it.
    carried: FxHashMap<u64, (u64, Carried)>,
    /// What a warp's lanes have released at an address, which their later writes there carry too.
    released: FxHashMap<(u32, u64), ByLane>,
    /// What their relaxed reads have found there, which their next acquire there takes too.
    observed: FxHashMap<(u32, u64), ByLane>,
    /// The latest state of each flag that its reads have found. No later read finds an older one.
    seen: FxHashMap<u64, Released>,
    /// The latest knowledge that was given to the device, and the same as one clock of the grid.
    latest: (Knowledge, GridClock),
    /// Its latest use of a flag, if that was a poll which would find nothing more by being repeated.
    spin: Option<Poll>,
}

/// What `lane` has in one of the lists of [`OwnFlags`].
fn of_lane(list: &mut ByLane, lane: u32) -> &mut ByLevel {
    let index = list.iter().position(|(other, _)| *other == lane);
    let index = index.unwrap_or_else(|| {
        list.reserve_exact(1);
        list.push((lane, Default::default()));
        list.len() - 1
    });
    &mut list[index].1
}

fn join_levels(into: &mut ByLevel, from: &ByLevel) {
    into.iter_mut()
        .zip(from)
        .for_each(|(into, from)| into.join(from));
}

impl Threads<'_> {
    /// Lanes have executed a fence.
    pub fn fence(&mut self, warp: u32, lanes: u32, (ordering, scope): (Ordering, Scope)) {
        let state = &mut self.warps[warp as usize];
        let (levels, now) = (..=level_of(scope), state.tick());
        let is_blank = |(_, view): (u32, &View)| view.known.is_empty() && view.fences.is_none();
        if now == 0 && state.views_of(lanes).all(is_blank) {
            return;
        }
        self.changed(warp).update(lanes, |view| {
            let (mut known, own) = (view.known.clone(), with_thread(view.waited, now));
            let fences = view.fences_mut();
            if ordering.acquires() {
                let observed = fences.observed[levels].iter_mut();
                observed.for_each(|observed| known.join(&std::mem::take(observed)));
            }
            if ordering.releases() {
                fences.released[levels].fill((known.clone(), own));
            }
            view.known = known;
        });
    }

    /// Lanes have used flags.
    pub fn use_flags(&mut self, flags: &Flags<'_>) {
        let poll = flags.as_poll();
        if poll.is_some() && poll == self.flags.spin {
            return;
        }
        self.flags.spin = poll.filter(|poll| self.has_past(poll.address));
        if self.rules().excuses_finished_reads && !flags.is_shared && flags.order.1 >= Scope::Device
        {
            self.exchange_finished(flags);
        }
        let all = flags.readers | flags.writers;
        let offsets = lanes(all).map(|lane| flags.offsets[lane]);
        if flags.writers == 0 || offsets.is_sorted_by(|a, b| a < b) {
            // No lane finds what another has written.
            self.read_flags(flags, flags.readers);
            self.write_flags(flags, flags.writers);
        } else {
            for lane in lanes(all) {
                self.read_flags(flags, flags.readers & 1 << lane);
                self.write_flags(flags, flags.writers & 1 << lane);
            }
        }
    }

    /// Whether later writes of a flag can no longer change what a backdated read of it finds.
    fn has_past(&self, address: u64) -> bool {
        let has_past = |all| {
            lock::<FxHashMap<_, _>>(all)
                .get(&address)
                .is_some_and(GridFlag::has_past)
        };
        has_past(&self.shadow.flags)
            && (!self.rules().excuses_finished_reads || has_past(&self.shadow.finished))
    }

    /// Whether other clusters may find what these flags carry.
    fn is_in_grid(&self, flags: &Flags<'_>) -> bool {
        !flags.is_shared && self.rules().orders_clusters
    }

    fn read_flags(&mut self, flags: &Flags<'_>, readers: u32) {
        // Neighbours that find the same keep sharing their view.
        let mut alike: Option<(u32, ByLevel)> = None;
        for lane in lanes(readers) {
            let found = self.find(flags, lane);
            let is_other = |(_, other): &mut (u32, ByLevel)| {
                !std::iter::zip(&*other, &found).all(|(a, b)| a.is_same(b))
            };
            if let Some((lanes, found)) = alike.take_if(is_other) {
                self.take(flags, lanes, &found);
            }
            alike.get_or_insert((0, found)).0 |= 1 << lane;
        }
        if let Some((lanes, found)) = alike {
            self.take(flags, lanes, &found);
        }
    }

    fn take(&mut self, flags: &Flags<'_>, lanes: u32, found: &ByLevel) {
        for (level, found) in found.iter().enumerate() {
            self.observe(flags.warp, lanes, found, level, flags.order.0.acquires());
        }
    }

    /// What a lane's read finds, at the levels that its scope has.
    fn find(&mut self, flags: &Flags<'_>, lane: usize) -> ByLevel {
        let address = flags.base + u64::from(flags.offsets[lane]);
        let is_unused = flags.reading == Reading::Unused;
        if is_unused && !self.flags.seen.contains_key(&address) {
            return ByLevel::default();
        }
        let (mut stores, mut released) = (0, Released::default());
        if self.is_in_grid(flags)
            && let Some(flag) = lock(&self.shadow.flags).get(&address)
        {
            stores = flag.stores;
            if !is_unused {
                released = flag.read(flags.moments, lane);
            }
        }
        let carried = (self.flags.carried.get(&address)).filter(|(then, _)| *then == stores);
        let found = carried.map(|(_, carried)| carried.found(self.rank_of(flags.warp)));
        if released.writes > 0 || found.is_some() {
            let seen = self.flags.seen.entry(address).or_default();
            if released.writes > seen.writes {
                *seen = released;
            }
        }
        let seen = self.flags.seen.get(&address).cloned().unwrap_or_default();
        let (mut found, others, fenced) = (found.unwrap_or_default(), seen.known, seen.fenced);
        let own = others.get(self.shadow.height, self.number).cloned();
        found[DEVICE] = Knowledge {
            own: own.unwrap_or_default(),
            others,
            fenced,
            finished: GridClock::default(),
        };
        let (ordering, scope) = flags.order;
        let key = (flags.warp, address);
        if ordering.acquires()
            && let Some(list) = self.flags.observed.get_mut(&key)
        {
            join_levels(&mut found, of_lane(list, lane as u32));
        }
        found[level_of(scope) + 1..].fill(Knowledge::default());
        if !ordering.acquires()
            && self.rules().has_acquires
            && !found.iter().all(Knowledge::is_empty)
        {
            let list = self.flags.observed.entry(key).or_default();
            join_levels(of_lane(list, lane as u32), &found);
        }
        found
    }

    /// Lanes take what a read has found: at once if it `acquires`, else at their next fence.
    pub(super) fn observe(
        &mut self,
        warp: u32,
        lanes: u32,
        found: &Knowledge,
        level: usize,
        acquires: bool,
    ) {
        if found.is_empty() {
        } else if acquires {
            self.acquire(warp, lanes, found);
        } else {
            let observe = |view: &mut View| view.fences_mut().observed[level].join(found);
            self.changed(warp).update(lanes, observe);
        }
    }

    /// Adds to `into` what these lanes' fences have released at `level`.
    pub(super) fn add_fenced(&self, into: &mut Knowledge, warp: u32, lanes: u32, level: usize) {
        for (lanes, view) in self.warps[warp as usize].views_of(lanes) {
            if let Some(fences) = &view.fences {
                let (known, own) = &fences.released[level];
                into.join(known);
                self.add_own(into, warp, lanes, *own);
            }
        }
    }

    /// What a write by these lanes gives at each level. Each level includes the next.
    pub(super) fn given(
        &mut self,
        warp: u32,
        lanes: u32,
        (ordering, scope): (Ordering, Scope),
    ) -> ByLevel {
        let mut given = ByLevel::default();
        let mut sum = Knowledge::default();
        if ordering.releases() {
            self.release(&mut sum, warp, lanes);
        }
        for level in (0..=level_of(scope)).rev() {
            self.add_fenced(&mut sum, warp, lanes, level);
            given[level] = sum.clone();
        }
        given
    }

    fn write_flags(&mut self, flags: &Flags<'_>, writers: u32) {
        let (warp, (ordering, scope)) = (flags.warp, flags.order);
        for lane in lanes(writers) {
            let address = flags.base + u64::from(flags.offsets[lane]);
            let mut given = self.given(warp, 1 << lane, flags.order);
            if self.rules().has_stores {
                if ordering.releases() && !given[0].is_empty() {
                    let list = self.flags.released.entry((warp, address)).or_default();
                    join_levels(of_lane(list, lane as u32), &given);
                } else if let Some(list) = self.flags.released.get_mut(&(warp, address)) {
                    join_levels(&mut given, of_lane(list, lane as u32));
                    given[level_of(scope) + 1..].fill(Knowledge::default());
                }
            }
            self.write_flag(flags, lane, &given);
        }
    }

    fn write_flag(&mut self, flags: &Flags<'_>, lane: usize, given: &ByLevel) {
        let address = flags.base + u64::from(flags.offsets[lane]);
        let (is_blank, mut stores) = (given[0].is_empty(), 0);
        // Where reads may be backdated, even an update that releases nothing marks a moment.
        if is_blank && flags.updates && flags.moments.is_none() {
            return;
        }
        if self.is_in_grid(flags) {
            if !self.flags.latest.0.is_same(&given[DEVICE]) {
                let Knowledge { own, others, .. } = &given[DEVICE];
                let whole = others.with(self.shadow.height, self.number, own);
                self.flags.latest = (given[DEVICE].clone(), whole);
            }
            let mut all = lock(&self.shadow.flags);
            if is_blank && !all.contains_key(&address) {
                return;
            }
            let flag = all.entry(address).or_default();
            flag.write(flags, lane, [&self.flags.latest.1, &given[DEVICE].fenced]);
            stores = flag.stores;
            if !self.rules().has_narrow_scopes {
                return;
            }
        }
        if is_blank {
            if !flags.updates {
                self.flags.carried.remove(&address);
            }
            return;
        }
        let rank = self.rank_of(flags.warp);
        let (then, carried) = self.flags.carried.entry(address).or_default();
        if !flags.updates || *then != stores {
            (*then, *carried) = (stores, Carried::default());
        }
        carried.add(rank, given);
    }
}
