//! Which ordinary loads may still be in flight.
//!
//! A thread goes on before its load has read memory, and an mbarrier arrival at the block's scope
//! does not wait for it. That matters only against writes from outside the order of the block's own
//! accesses: those of a bulk copy, and of another block. A load has finished once its thread passes a
//! fence or a barrier, or executes an instruction that must wait for the value, such as a store of it.
//! It has also finished once a `wgmma` that its thread issued later has.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Cluster;
use super::barriers::warp_of;
use super::clock::Time;
use super::digest::Parts;
use super::groups::PRODUCTS;

/// How many late finishes are kept for each site and thread. A buffer is refilled long before that.
const MAX_LATE: usize = 32;

/// Which executions of a load an instruction waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executions {
    /// All so far.
    All,
    /// All but the latest, as in a loop that loads one turn ahead.
    Earlier,
}

/// One thread's loads at one site, by the ticks of its clock.
#[derive(Clone, Default)]
struct History {
    /// The first and the last tick of those that may be in flight.
    in_flight: Option<(u32, u32)>,
    /// The same for those that were in flight at a release, each with the tick of their finish.
    late: VecDeque<((u32, u32), u32)>,
}

/// One thread's loads.
#[derive(Clone, Default)]
pub(super) struct Loads {
    by_site: FxHashMap<u32, History>,
    /// The sites that have had a load in flight since all were last finished.
    open: Vec<u32>,
    /// The tick at the thread's latest release.
    pub released: u32,
    /// For its latest products that were issued with a new load in flight: its tick, and theirs.
    products: VecDeque<(u32, Time)>,
    /// Whether it has loaded since its latest product.
    has_loaded: bool,
}

impl Loads {
    pub fn issue(&mut self, site: u32, tick: u32) {
        self.has_loaded = true;
        match &mut self.by_site.entry(site).or_default().in_flight {
            Some((_, last)) => *last = tick,
            none => {
                *none = Some((tick, tick));
                if !self.open.contains(&site) {
                    self.open.push(site);
                }
            }
        }
    }

    /// The tick by which the load that `site` made at `tick` had finished, if it has.
    pub fn finish_of(&self, site: u32, tick: u32) -> Option<u32> {
        let Some(history) = self.by_site.get(&site) else {
            return Some(tick);
        };
        let holds = |(first, last): (u32, u32)| (first..=last).contains(&tick);
        let late = history.late.iter().find(|(ticks, _)| holds(*ticks));
        (!history.in_flight.is_some_and(holds)).then(|| late.map_or(tick, |&(_, finish)| finish))
    }

    /// A product whose end shows that the load at `tick` has finished, and how many are kept after it.
    pub fn product_after(&self, tick: u32) -> Option<(Time, usize)> {
        let index = self.products.partition_point(|&(issued, _)| issued < tick);
        let &(_, product) = self.products.get(index)?;
        Some((product, self.products.len() - 1 - index))
    }

    /// Finishes loads of `site` at the tick `now`, and tells whether there were any.
    fn finish(&mut self, site: u32, which: Executions, now: u32) -> bool {
        let Some(history) = self.by_site.get_mut(&site) else {
            return false;
        };
        let finished = match (history.in_flight, which) {
            (Some(ticks), Executions::All) => {
                history.in_flight = None;
                ticks
            }
            (Some((first, last)), Executions::Earlier) if first < last => {
                history.in_flight = Some((last, last));
                (first, last - 1)
            }
            _ => return false,
        };
        if finished.0 <= self.released {
            if history.late.len() == MAX_LATE {
                history.late.pop_front();
            }
            history.late.push_back((finished, now));
        }
        true
    }

    fn finish_all(&mut self, now: u32) {
        while let Some(site) = self.open.pop() {
            self.finish(site, Executions::All, now);
        }
    }

    /// The tick of the latest load that may be in flight.
    fn latest(&self) -> Option<u32> {
        let in_flight = self
            .open
            .iter()
            .filter_map(|site| self.by_site[site].in_flight);
        in_flight.map(|(_, last)| last).max()
    }
}

impl Cluster<'_> {
    /// The thread executes an instruction that takes the value of the load at `site`.
    pub fn take_value(&mut self, thread: u32, site: u32, which: Executions) {
        let now = self.now(thread).tick;
        if self.threads[thread as usize].loads.finish(site, which, now) {
            // The site's next load must not share a tick with those that have finished.
            self.advance(thread);
        }
    }

    /// The thread issues a product, which ends after the loads that it has in flight.
    pub(super) fn put_product_behind_loads(&mut self, thread: u32) {
        let loads = &mut self.threads[thread as usize].loads;
        if !std::mem::take(&mut loads.has_loaded) || loads.latest().is_none() {
            return;
        }
        let entry = (self.now(thread).tick, self.queue_time(thread, PRODUCTS));
        let products = &mut self.threads[thread as usize].loads.products;
        if products.len() == MAX_LATE {
            products.pop_front();
        }
        products.push_back(entry);
        self.advance(thread);
    }

    /// The thread waits for all its loads.
    pub(super) fn finish_loads(&mut self, thread: u32) {
        let now = self.now(thread).tick;
        let loads = &mut self.threads[thread as usize].loads;
        if !loads.open.is_empty() {
            loads.finish_all(now);
            self.advance(thread);
        }
    }

    /// The thread executes a fence, which also waits for the loads of its warp that it knows of.
    pub(super) fn fence_loads(&mut self, thread: u32) {
        self.finish_loads(thread);
        if !self.follows_loads {
            return;
        }
        for lane in warp_of(thread) {
            let Some(tick) = self.threads[lane as usize].loads.latest() else {
                continue;
            };
            let agent = self.owner(lane) as u32;
            if self.view(thread).known.knows(Time { agent, tick }) {
                self.threads[lane as usize].loads.finish_all(tick);
            }
        }
    }
}

impl Loads {
    /// Its late finishes and its products count only through the loads that they finish.
    pub fn describe(&self, now: Time, parts: &mut Parts<'_>) {
        let Self {
            by_site,
            open,
            released,
            products: _,
            has_loaded,
        } = self;
        let mut in_flight = Vec::from_iter(
            open.iter()
                .filter_map(|site| Some((site, by_site[site].in_flight?))),
        );
        in_flight.sort_unstable();
        parts.plain((open.is_empty(), in_flight.len()));
        parts.plain(*has_loaded && !in_flight.is_empty());
        for (site, (first, last)) in in_flight {
            parts.plain((
                site,
                first < last,
                first <= *released,
                last <= *released,
                last == now.tick,
            ));
            parts.moment(Time { tick: last, ..now });
        }
    }

    /// For the load that `site` made at `tick`, if anything sets it apart from one that finished at
    /// once: a number for how far it has got, and a tick that belongs to that.
    pub fn describe_load(&self, site: u32, tick: u32) -> Option<(usize, u32)> {
        let History { in_flight, late } = self.by_site.get(&site)?;
        let holds = |(first, last): (u32, u32)| (first..=last).contains(&tick);
        if let Some((_, last)) = in_flight.filter(|&ticks| holds(ticks)) {
            return Some((usize::from(tick == last), tick));
        }
        let index = late.iter().position(|(ticks, _)| holds(*ticks))?;
        Some((1 + late.len() - index, late[index].1))
    }
}
