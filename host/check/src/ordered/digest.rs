//! A digest of a cluster's state that leaves out the absolute times, so that it repeats with a loop.
//!
//! All that the checker ever asks of a time is whether some clock knows it. So for each agent, only
//! the order between the *moments* that may be asked about and the *entries* of clocks matters.
//! Moments with no entry between them form one class, and the digest has each moment and each entry
//! by its class. Two states with one digest then give the same findings for the same events.
//!
//! Each part of the state describes itself by naming all its fields, so a new field cannot be missed.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::clock::{Clock, Time, View};
use super::groups::PRODUCTS;
use super::pairing::Mark;
use super::warpgroups::{warpgroup_of, warps_around};
use super::{Cluster, Status, Thread, WarpArrival};
use crate::clocks::Stamp;

/// The finaliser of SplitMix64. The digest is a sum of such numbers, so their order does not matter.
fn mix(a: u64, b: u64) -> u64 {
    let x = (a.rotate_left(29).wrapping_mul(0xd6e8_feb8_6659_fd93) ^ b)
        .wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn mix_all(words: &[u32]) -> u64 {
    words.iter().fold(0, |key, &word| mix(key, word.into()))
}

/// A state, taken apart. Each time and clock comes with a weight, which stands for its role.
#[derive(Default)]
pub(super) struct Parts<'a> {
    /// All that is not a time, and how many parts there have been.
    plain: u64,
    moments: Vec<(u64, Time)>,
    entries: Vec<(u64, Time)>,
    clocks: Vec<(u64, &'a Clock)>,
}

impl<'a> Parts<'a> {
    pub fn plain(&mut self, value: impl Hash) {
        self.plain = mix(self.plain, FxBuildHasher.hash_one(value));
    }

    fn next_weight(&mut self) -> u64 {
        self.plain = mix(self.plain, 0);
        self.plain | 1
    }

    /// A time that a clock may be asked about.
    pub fn moment(&mut self, time: Time) {
        let weight = self.next_weight();
        self.moments.push((weight, time));
    }

    /// A time that a clock may come to know.
    pub fn entry(&mut self, time: Time) {
        let weight = self.next_weight();
        self.entries.push((weight, time));
    }

    pub fn view(&mut self, view: &'a View) {
        let weight = self.next_weight();
        let clocks = (0..)
            .zip(view.clocks())
            .filter(|(_, clock)| !clock.is_empty());
        self.clocks
            .extend(clocks.map(|(index, clock)| (mix(weight, index) | 1, clock)));
    }

    pub fn marks<'m>(&mut self, marks: impl IntoIterator<Item = &'m Mark>) {
        for Mark { operation, time } in marks {
            self.plain((operation.instruction, operation.thread));
            self.moment(*time);
        }
        self.plain(u64::MAX);
    }
}

/// The moments of one agent, or of several whose ticks are related.
#[derive(Clone, Default)]
struct Scale {
    /// In order.
    moments: Vec<u32>,
    /// For each count of moments, how many classes they make. Until those are counted, it is 1 if an
    /// entry knows just so many.
    classes: Vec<u32>,
}

impl Scale {
    /// How many moments an entry knows.
    fn known_by(&self, tick: u32) -> usize {
        self.moments.partition_point(|&moment| moment <= tick)
    }
}

/// Tells the class of each time.
struct Classes {
    /// For each agent, the index of its scale, and a name that does not depend on when it was made.
    agents: Vec<(usize, u64)>,
    scales: Vec<Scale>,
}

impl Classes {
    fn scale(&mut self, agent: u32) -> &mut Scale {
        &mut self.scales[self.agents[agent as usize].0]
    }

    fn note_entry(&mut self, Time { agent, tick }: Time) {
        let scale = self.scale(agent);
        let known = scale.known_by(tick);
        scale.classes[known] = 1;
    }

    /// A number for the classes that an entry knows, which is 0 if it knows none.
    fn of_entry(&self, Time { agent, tick }: Time) -> u64 {
        let (scale, name) = self.agents[agent as usize];
        let scale = &self.scales[scale];
        match scale.known_by(tick) {
            0 => 0,
            known => mix(name, scale.classes[known].into()),
        }
    }

    /// A number for a moment's class.
    fn of_moment(&self, Time { agent, tick }: Time) -> u64 {
        let (scale, name) = self.agents[agent as usize];
        let scale = &self.scales[scale];
        mix(!name, scale.classes[scale.known_by(tick) - 1].into())
    }
}

/// A clock's entries that are above those of its vector, each with the one that it replaces.
fn on_top(clock: &Clock) -> impl Iterator<Item = [Time; 2]> {
    let (vector, recent) = clock.parts();
    recent.iter().filter_map(move |&time| {
        let tick = vector.get(time.agent as usize).copied().unwrap_or(0);
        (time.tick > tick).then_some([time, Time { tick, ..time }])
    })
}

fn entries(vector: &[u32]) -> impl Iterator<Item = Time> {
    let all = (0..).zip(vector).map(|(agent, &tick)| Time { agent, tick });
    all.filter(|time| time.tick != 0)
}

impl Cluster<'_> {
    /// A number that two states share only if they give the same findings for all later events, but
    /// for the threads and offsets of the examples. There must have been no flag, no
    /// tensor memory and no lock-step.
    pub fn digest(&mut self) -> u64 {
        self.forget_common();
        self.shadows.chunks.thin();
        self.merge_claimed_groups();
        let parts = self.parts();
        let mut classes = self.classes(&parts);
        let vectors = parts.clocks.iter().map(|(_, clock)| clock.parts().0);
        let mut vectors =
            FxHashMap::from_iter(vectors.map(|vector| (vector.as_ptr(), (vector, 0))));
        let recent = parts
            .clocks
            .iter()
            .flat_map(|(_, clock)| on_top(clock).map(|[time, _]| time));
        let listed = parts.entries.iter().map(|&(_, time)| time).chain(recent);
        listed.for_each(|time| classes.note_entry(time));
        for (vector, _) in vectors.values() {
            entries(vector).for_each(|time| classes.note_entry(time));
        }
        for Scale { classes, .. } in &mut classes.scales {
            classes[0] = 0;
            (1..classes.len()).for_each(|index| classes[index] += classes[index - 1]);
        }
        for (vector, sum) in vectors.values_mut() {
            *sum =
                entries(vector).fold(0, |sum: u64, time| sum.wrapping_add(classes.of_entry(time)));
        }
        let of_clock = |clock: &Clock| {
            on_top(clock).fold(vectors[&clock.parts().0.as_ptr()].1, |sum, [new, old]| {
                sum.wrapping_add(classes.of_entry(new))
                    .wrapping_sub(classes.of_entry(old))
            })
        };
        let moments = parts
            .moments
            .iter()
            .map(|&(weight, time)| (weight, classes.of_moment(time)));
        let entries = parts
            .entries
            .iter()
            .map(|&(weight, time)| (weight, classes.of_entry(time)));
        let clocks = parts
            .clocks
            .iter()
            .map(|&(weight, clock)| (weight, of_clock(clock)));
        let products = moments
            .chain(entries)
            .chain(clocks)
            .map(|(a, b)| a.wrapping_mul(b));
        products.fold(parts.plain, u64::wrapping_add)
    }

    /// Drops the accesses that every thread knows of.
    fn forget_common(&mut self) {
        // Threads that share a vector are asked together.
        let mut groups = [(); 2].map(|()| FxHashMap::<*const u32, Vec<Clock>>::default());
        for Thread { view, .. } in self
            .threads
            .iter()
            .filter(|thread| thread.status != Status::Exited)
        {
            for (groups, clock) in groups.iter_mut().zip([&view.known, &view.fenced]) {
                groups
                    .entry(clock.parts().0.as_ptr())
                    .or_default()
                    .push(clock.clone());
            }
        }
        self.common = None;
        self.forget_known(|is_fenced, time| {
            groups[usize::from(is_fenced)].values().all(|clocks| {
                let shared = clocks[0].parts().0.get(time.agent as usize);
                shared >= Some(&time.tick) || clocks.iter().all(|clock| clock.knows(time))
            })
        });
    }

    fn parts(&self) -> Parts<'_> {
        let Self {
            // These never change, or follow from the rest.
            rules: _,
            block: _,
            follows_loads: _,
            live: _,
            agents: _,
            // These only save time, or are taken after each event.
            common: _,
            joins: _,
            breaches: _,
            // Only flags and `tcgen05` use these.
            locations: _,
            abroad: _,
            tensor: _,
            threads,
            barriers,
            generations,
            cluster_barrier,
            mbarriers,
            warpgroups,
            lifetimes,
            outliving,
            map_stores,
            // These are described apart.
            shadows: _,
        } = self;
        let mut parts = Parts::default();
        let phases = cluster_barrier.describe(&mut parts);
        let mut floor = 0;
        for (number, thread) in (0..).zip(threads) {
            if number == warpgroup_of(self.rules, number) {
                floor = self.describe_products(number, &mut parts);
                warpgroups
                    .get(&number)
                    .inspect(|groups| groups.describe(floor, &mut parts));
            }
            thread.describe(number, (phases, floor), &mut parts);
        }
        for (key, barrier) in sorted(barriers) {
            parts.plain(key);
            barrier.describe(&mut parts);
        }
        for (key, arrivals) in sorted(generations) {
            parts.plain(key);
            WarpArrival::describe(arrivals, &mut parts);
        }
        for (offset, mbarrier) in sorted(mbarriers) {
            parts.plain(offset);
            mbarrier.describe(&mut parts);
        }
        lifetimes
            .iter()
            .for_each(|lifetime| lifetime.describe(&mut parts));
        (outliving.iter()).for_each(|late| parts.plain((late.access.site, late.is_tolerated)));
        // The others count only through the records that have their times.
        let latest = sorted(map_stores)
            .into_iter()
            .filter(|&(&(_, thread), &time)| time == self.now(thread));
        latest.for_each(|(key, _)| parts.plain(key));
        self.describe_shadows(&mut parts);
        parts
    }

    /// Gives each tick of a warpgroup's open products a class of its own, and returns the first.
    fn describe_products(&self, first: u32, parts: &mut Parts<'_>) -> u32 {
        let Some((floor, latest)) = self.open_products(first) else {
            return 0;
        };
        let warps = warps_around(self.rules, first);
        let mut agents =
            warps.filter_map(|warp| self.threads[warp as usize].queues[PRODUCTS].agent());
        if let Some(agent) = agents.next() {
            for time in (floor..=latest).map(|tick| Time { agent, tick }) {
                parts.moment(time);
                parts.entry(time);
            }
        }
        floor
    }

    fn describe_shadows(&self, parts: &mut Parts<'_>) {
        let mut add = |key: u64, factor: u64, site: u32, thread: u32, stamp: Stamp| {
            let (time, state) = (Time::of(stamp), &self.threads[thread as usize]);
            let is_own = time.agent == thread;
            let key = mix(key, (is_own && time.tick == state.tick).into());
            let key = mix(
                key,
                (self.map_stores.get(&(site, thread)) == Some(&time)).into(),
            );
            let load = state
                .loads
                .describe_load(site, time.tick)
                .filter(|_| is_own);
            let key = mix(key, load.map_or(0, |(progress, _)| progress as u64 + 1));
            let product = load.and_then(|_| state.loads.product_after(time.tick));
            let key = mix(key, product.map_or(0, |(_, later)| later as u64 + 1));
            parts.moments.push(((key | 1).wrapping_mul(factor), time));
            (parts.moments)
                .extend(product.map(|(time, _)| ((mix(key, 2) | 1).wrapping_mul(factor), time)));
            let finish = load.map(|(_, tick)| Time { tick, ..time });
            parts
                .moments
                .extend(finish.map(|time| ((mix(key, 1) | 1).wrapping_mul(factor), time)));
        };
        self.shadows.cells.each_record(|touch, stamp, is_earlier| {
            let key = mix_all(&[
                touch.cell,
                touch.site,
                touch.thread,
                touch.value,
                is_earlier.into(),
            ]);
            add(key, 1, touch.site, touch.thread, stamp);
        });
        let of_chunk: [u64; 64] = std::array::from_fn(|chunk| mix(1, chunk as u64));
        self.shadows.chunks.each_record(|touch, stamp| {
            // A sum, so that it does not matter how the chunks are divided among records.
            let chunks = touch
                .chunks
                .offsets()
                .map(|offset| of_chunk[(offset / crate::chunks::CHUNK % 64) as usize]);
            let key = mix_all(&[touch.chunks.page, touch.site, touch.thread, touch.value]);
            add(
                key,
                chunks.fold(0, u64::wrapping_add),
                touch.site,
                touch.thread,
                stamp,
            );
        });
    }

    /// The scales with their moments, and no entry yet.
    fn classes(&self, parts: &Parts<'_>) -> Classes {
        let mut agents = vec![None; self.agents as usize];
        let mut products = FxHashMap::default();
        for (number, thread) in (0..).zip(&self.threads) {
            agents[number as usize] = Some((number, mix_all(&[0, number])));
            for (queue, groups) in (0..).zip(&thread.queues) {
                let Some(agent) = groups.agent() else {
                    continue;
                };
                let scale = match queue as usize {
                    PRODUCTS => *products
                        .entry(warpgroup_of(self.rules, number))
                        .or_insert(agent),
                    _ => agent,
                };
                agents[agent as usize] = Some((scale, mix_all(&[1, number, queue])));
            }
        }
        for (&offset, mbarrier) in &self.mbarriers {
            agents[mbarrier.agent() as usize] = Some((mbarrier.agent(), mix_all(&[2, offset])));
        }
        let mut scales = vec![Scale::default(); agents.len()];
        for (_, time) in &parts.moments {
            let scale = agents[time.agent as usize].map_or(time.agent, |(scale, _)| scale);
            let moments = &mut scales[scale as usize].moments;
            moments.extend((moments.last() != Some(&time.tick)).then_some(time.tick));
        }
        for Scale { moments, classes } in &mut scales {
            moments.sort_unstable();
            moments.dedup();
            *classes = vec![0; moments.len() + 1];
        }
        // The agents of mbarriers that have been set up anew are counted, if they still matter.
        let mut former = 0;
        let named = (0..).zip(agents).map(|(agent, known)| {
            former += u32::from(known.is_none() && !scales[agent as usize].moments.is_empty());
            let (scale, name) = known.unwrap_or((agent, mix_all(&[3, former])));
            (scale as usize, name)
        });
        Classes {
            agents: named.collect(),
            scales,
        }
    }
}

impl Thread {
    /// `phases` are those of the cluster's barrier, and `floor` is its warpgroup's first open tick.
    fn describe<'a>(&'a self, agent: u32, (phases, floor): (u32, u32), parts: &mut Parts<'a>) {
        let Self {
            status,
            view,
            tick,
            fences,
            queues,
            cluster_arrivals,
            missed_barrier,
            instruction,
            barrier_count,
            orders_warp,
            loads,
            unclaimed_products,
        } = self;
        parts.plain((status, missed_barrier));
        match status {
            Status::Exited => return,
            Status::Running => {}
            Status::InWarp(_) | Status::AtBarrier { .. } | Status::InCluster => {
                parts.plain((instruction, barrier_count, orders_warp));
            }
        }
        parts.plain((
            cluster_arrivals.wrapping_sub(phases),
            unclaimed_products.map(|tick| tick - floor),
        ));
        parts.view(view);
        fences.describe(parts);
        loads.describe(Time { agent, tick: *tick }, parts);
        for (queue, groups) in queues.iter().enumerate() {
            match queue {
                PRODUCTS => groups.describe_from(floor, parts),
                _ => groups.describe(parts),
            }
        }
    }
}

fn sorted<K: Ord, V>(map: &FxHashMap<K, V>) -> Vec<(&K, &V)> {
    let mut entries = Vec::from_iter(map);
    entries.sort_unstable_by_key(|&(key, _)| key);
    entries
}
